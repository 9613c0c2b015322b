/* Every reader names the files that people give it by mistake. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *bytes, *words;
} mistakes[] = {
    /* The first two have numbers among their words, and so could pass for tables. */
    {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
     "Git LFS pointer"},
    {"<!DOCTYPE html>\n<html><body>\n404\n", "a web page"},
    {"<html>Not found</html>", "a web page"},
    {"PAR1\x15\x04\x15 columns PAR1", "Parquet"},
    {"PK\3\4..........................weights/data.pklFB", "pickled, as by torch.save"},
    {"\x80\x04\x95 a dictionary", "pickled, as by torch.save"}};

START_TEST(each_reader_says_what_the_file_is) {
    const char *path = scratch_text("file", mistakes[_i].bytes), *words = mistakes[_i].words;
    ferry_array *array = NULL;
    ferry_checkpoint *checkpoint = NULL;
    ferry_onnx *model = NULL;
    ASSERT_FAILS(ferry_array_open(path, NULL, NULL, &array, &error), FERRY_ERROR_FILE, words);
    ASSERT_FAILS(ferry_text_open(path, NULL, NULL, NULL, &array, NULL, &error), FERRY_ERROR_FILE,
                 words);
    ASSERT_FAILS(ferry_checkpoint_open(path, NULL, &checkpoint, &error), FERRY_ERROR_FILE, words);
    ASSERT_FAILS(ferry_onnx_load(path, NULL, NULL, &model, &error), FERRY_ERROR_FILE, words);
}
END_TEST

/* A header of 0x280 bytes starts the file as a pickle does. */
START_TEST(weights_are_not_taken_for_a_pickle) {
    char bytes[8 + 0x280 + 1] = "\x80\x02";
    (void)snprintf(bytes + 8, sizeof bytes - 8, "%-640s", "{}");
    const char *path = scratch_write("file", bytes, sizeof bytes - 1);
    ferry_checkpoint *checkpoint = NULL;
    ASSERT_OK(ferry_checkpoint_open(path, NULL, &checkpoint, &error));
    ferry_checkpoint_close(checkpoint);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, each_reader_says_what_the_file_is, 0, (int)COUNT_OF(mistakes));
    tcase_add_test(tests, weights_are_not_taken_for_a_pickle);
}
