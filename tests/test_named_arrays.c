/* .npz files and JSON Lines, and the choice of columns. tests/data/make_rows.py writes the files.
 */
#include "tests/support/process.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <stdio.h>
#include <zlib.h>

#define ROWS_FOLDER "tests/data/rows/"

typedef struct example {
    const char *file; /* its text, unless it is the name of one in that folder */
    ferry_array_options options;
    const char *expected; /* the inputs and the labels, or after "!", words of the error */
} example;

#define BOTH .wanted = FERRY_WANT_BOTH
#define INPUTS(...)                                                                                \
    .inputs = (const char *const[]){__VA_ARGS__},                                                  \
    .input_count = COUNT_OF(((const char *const[]){__VA_ARGS__}))
#define X "4x3: 0 0.5 1 1.5 2 2.5 3 3.5 4 4.5 5 5.5"
#define Y "4: 2 0 1 0"
#define TABLE "id,when,a,b,c,kind\nr1,2024-01-30,1,2,3,cat\nr2,,4,5,6,dog\n"
#define RECORDS                                                                                    \
    "{\"id\":\"r1\",\"x\":1,\"y\":2,\"label\":\"b\\\"\"}\n{\"label\":\"a\",\"y\":4,\"x\":3}\n"

static const example archives[] = {
    {"stored.npz", {BOTH}, X " | " Y},
    {"stored.npz", {INPUTS("input")}, X},
    {"stored.npz", {.wanted = FERRY_WANT_LABELS}, Y},
    {"stored.npz", {INPUTS("y", "X")}, Y " | " X},
    {"stored.npz", {.label_column = "x", INPUTS("x")}, X " | " X},
    {"stored.npz", {BOTH, INPUTS("x", "y")}, "!'y' would be both an input and the labels"},
    {"stored.npz:class_names", {.rows = 0}, "!stored.npz:class_names holds NumPy's type '<U1'"},
    {"compressed.npz", {BOTH, INPUTS("pixel_values")}, X " | " Y},
    {"compressed.npz", {INPUTS("features", "mask")}, "!no array for the input 'mask'"},
    {"unnamed.npz", {BOTH}, X " | " Y},
    {"unnamed.npz", {INPUTS("a", "b")}, X " | " Y},
    {"splits.npz", {BOTH}, "!which array holds the labels, of 'y_train', 'y_test'"},
    {"splits.npz",
     {.label_column = "y_train"},
     "!which array is the input, of 'x_train', 'x_test'"},
    {"splits.npz:x_train", {.label_column = "y_train"}, X " | " Y},
    {"splits.npz:y_test", {.wanted = FERRY_WANT_LABELS}, "4: 0 1 0 2"},
    {"splits.npz:y_train,x_train", {INPUTS("a", "b")}, Y " | " X},
    {"splits.npz:x_trian", {.rows = 0}, "!no array 'x_trian'; did you mean 'x_train'?"},
    {"sheet.xlsx", {.rows = 0}, "!save a spreadsheet as CSV"},
};

static const example texts[] = {
    /* JSON Lines */
    {"{\"ids\":[1,2],\"labels\":[7,8]}\n{\"ids\":[],\"labels\":[]}\n{\"ids\":[3],\"labels\":[9]}",
     {BOTH},
     "ragged 3x2: 1 2 0 0 3 0 | ragged 3x2: 7 8 -100 -100 9 -100"},
    {"{\"a\":[1],\"label\":[2],\"text\":\"t\"}\n{\"a\":[3,4],\"label\":[5,6],\"more\":null}",
     {INPUTS("labels", "a")},
     "ragged 2x2: 2 -100 5 6 | ragged 2x2: 1 0 3 4"},
    {"{\"x\":[],\"y\":1}\n{\"x\":[[1,2],[3,4e0]],\"y\":true}",
     {BOTH},
     "ragged 2x2x2: 0 0 0 0 1 2 3 4 | 2: 1 1"},
    {"\xef\xbb\xbf[\r\n {\"v\": [1.5,\r\n -2]},\r\n {\"v\": [3, 4]}\r\n]",
     {.rows = 0},
     "2x2: 1.5 -2 3 4"},
    {"[1,2]\n\n[3]\n", {.rows = 0}, "ragged 2x2: 1 2 3 0"},
    {"[[1,2],\n[3,4]]\n", {.rows = 0}, "2x2: 1 2 3 4"},
    {"[4, 5]", {.wanted = FERRY_WANT_LABELS}, "2: 4 5"},
    {RECORDS, {BOTH, .drop_columns = "id"}, "2x2: 1 2 3 4 | a/b\" 2: 1 0"},
    {RECORDS, {.columns = "Y,x", INPUTS("x")}, "2x2: 2 1 4 3"},
    {RECORDS, {BOTH}, "!line 1: 'id' holds text, where numbers are needed; --drop-columns"},
    {"{\"x\":1,\"y\":2,\"z\":3}", {BOTH}, "!which key holds the labels, of 'x', 'y', 'z'"},
    {"{\"x\":1,\"y\":2,\"z\":3}", {INPUTS("x")}, "1x3: 1 2 3"},
    {"{\"a\":[1],\"idx\":0}",
     {INPUTS("tokens")},
     "!which key is the input 'tokens', of 'a', 'idx'"},
    {"{\"a\":[1],\"idx\":0}", {INPUTS("a", "mask")}, "!no key for the input 'mask'"},
    {"{\"a\":[1]}\n{\"b\":[1]}", {.rows = 0}, "!line 2: 'a' is missing"},
    {"{\"a\":[1]}\n{\"a\":[1],\"a\":[2]}", {.rows = 0}, "!line 2: 'a' comes twice"},
    {"{\"a\":[1]}\r\r{\"a\":[null]}", {.rows = 0}, "!line 3: 'a' has a null"},
    {"{\"a\":[1]}\n{\"a\":[NaN]}", {.rows = 0}, "!line 2: NaN and Infinity are not finite"},
    {"{\"a\":[1e999]}", {.rows = 0}, "!'a' has a number that is not finite"},
    {"{\"a\":[1]}\n{\"a\":2}", {.rows = 0}, "!line 2: 'a' has a number, where a list is needed"},
    {"{\"a\":[[1],[2,3]]}", {.rows = 0}, "!an inner list of 2, where the first has 1"},
    {"{\"a\":[[[[[[[[1]]]]]]]]}", {.rows = 0}, "!beyond the limit of 7 axes"},
    {"{\"a\":[1]}\n{\"a\":[1", {.rows = 0}, "!line 2: the file ends inside this row"},
    {"{\"a\":[1],\"label\":\"x\"}\n{\"a\":[1],\"label\":2}",
     {BOTH},
     "!line 2: 'label' is not a word"},
    {"{\"a\":{\"0\":1},\"b\":{\"0\":2}}", {.rows = 0}, "!orient='records'"},
    {"// rows\n{\"a\":[1]}", {.rows = 0}, "!line 1: a row must be a JSON object"},
    {"{\"label\":\" a \"}\n{\"label\":\"a\"}", {.wanted = FERRY_WANT_LABELS}, "a 2: 0 0"},
    {"[]", {.rows = 0}, "!has no rows of numbers"},
    /* CSV */
    {TABLE, {.label_column = "kind"}, "!give --drop-columns 'id'"},
    {TABLE,
     {.label_column = "kind", .drop_columns = "ID, when"},
     "2x3: 1 2 3 4 5 6 | cat/dog 2: 0 1"},
    {TABLE, {.label_column = "kind", .columns = "c,a,kind"}, "2x2: 3 1 6 4 | cat/dog 2: 0 1"},
    {TABLE, {.columns = "3-5", .drop_columns = "-2"}, "2x2: 1 2 4 5"},
    {TABLE, {.label_column = "kind", .wanted = FERRY_WANT_LABELS}, "2x0: | cat/dog 2: 0 1"},
    {TABLE, {.columns = "kind"}, "cat/dog 2: 0 1"},
    {TABLE, {.drop_columns = "wen"}, "!has no column 'wen'; did you mean 'when'?"},
    {TABLE, {.drop_columns = "*"}, "!no column left"},
    {"f1,f2,g\n1,2,3\n", {.columns = "f*"}, "1x2: 1 2"},
    {"\"a, b\",c\n1,2\n", {.drop_columns = "a, b"}, "1x1: 2"},
    {"v1.2;a;b\n1.2;0,5;1,5\n", {.drop_columns = "1"}, "1x2: 0.5 1.5"},
    {"r1,1.5,2\nr2,3.5,4\n", {.drop_columns = "1"}, "2x2: 1.5 2 3.5 4"},
    {"r1,1.5,2\nr2,3.5,4\n", {.drop_columns = "id"}, "!with no header, give a number"},
    {",0,1,2\n0,1.5,2.5,3.5\n", {.columns = "2"}, "!with -1 for the one or -3 for the other"},
    {"[mm],[s]\n1,2\n", {.rows = 0}, "1x2: 1 2"},
};

static void print_array(FILE *text, const ferry_array *array) {
    const ferry_array_info *info = ferry_array_describe(array);
    double numbers[64];
    size_t count = (size_t)ferry_shape_count(&info->shape);
    ck_assert_uint_le(count, COUNT_OF(numbers));
    ASSERT_OK(ferry_array_read(array, FERRY_F64, numbers, count * sizeof *numbers, &error));
    (void)fprintf(text, "%s%s", ftell(text) ? " | " : "", info->ragged ? "ragged " : "");
    for (size_t at = 0; at < info->class_count; at++) {
        (void)fprintf(text, "%s%s", info->class_names[at], at + 1 < info->class_count ? "/" : " ");
    }
    for (int axis = 0; axis < info->shape.rank; axis++) {
        (void)fprintf(text, "%d%s", (int)info->shape.dims[axis],
                      axis + 1 < info->shape.rank ? "x" : ":");
    }
    for (size_t at = 0; at < count; at++) {
        (void)fprintf(text, " %g", numbers[at]);
    }
}

static void expect_arrays(const ferry_array *array, const char *expected) {
    char seen[512];
    FILE *text = fmemopen(seen, sizeof seen, "w");
    for (size_t index = 0; ferry_array_input(array, index); index++) {
        print_array(text, ferry_array_input(array, index));
    }
    if (ferry_array_labels(array)) {
        print_array(text, ferry_array_labels(array));
    }
    (void)fclose(text);
    ck_assert_str_eq(seen, expected);
}

/* It also fails each allocation in turn. */
static void try_example(const char *path, const example *example) {
    ferry_array_options options = example->options;
    options.struct_size = sizeof options;
    test_hooks hooks;
    for (long failing = 1; failing == 1 || hooks.allocations >= failing - 1; failing++) {
        ferry_array *array = NULL;
        ferry_error fault = {FERRY_OK, ""};
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_status status = ferry_array_open(path, &options, &hooks.hooks, &array, &fault);
        if (status == FERRY_OK) {
            expect_arrays(array, example->expected);
        } else if (hooks.allocations < failing || *example->expected != '!') {
            ck_assert_msg(hooks.allocations >= failing
                              ? status == FERRY_ERROR_MEMORY
                              : *example->expected == '!' &&
                                    strstr(fault.message, example->expected + 1),
                          "%s", fault.message);
        }
        ferry_array_close(array);
        ck_assert_int_eq(hooks.live, 0);
    }
}

static bool has_libzip(void) {
    ferry_array *array = NULL;
    ferry_status status = ferry_array_open(ROWS_FOLDER "stored.npz", NULL, NULL, &array, NULL);
    ferry_array_close(array);
    if (status == FERRY_ERROR_UNSUPPORTED) {
        (void)puts("Skipped: there is no libzip.");
    }
    return status != FERRY_ERROR_UNSUPPORTED;
}

START_TEST(archives_give_their_arrays_by_name) {
    size_t open_files = process_open_files();
    for (size_t at = 0, count = has_libzip() ? COUNT_OF(archives) : 0; at < count; at++) {
        char path[128];
        (void)snprintf(path, sizeof path, ROWS_FOLDER "%s", archives[at].file);
        try_example(path, &archives[at]);
    }
    ck_assert_uint_eq(process_open_files(), open_files);
}
END_TEST

START_TEST(texts_give_their_arrays_and_columns_by_name) {
    try_example(scratch_text("rows.txt", texts[_i].file), &texts[_i]);
}
END_TEST

START_TEST(no_damage_to_an_archive_changes_its_numbers) {
    contents file = read_contents(_i ? ROWS_FOLDER "compressed.npz" : ROWS_FOLDER "stored.npz");
    for (size_t at = 4, count = has_libzip() ? file.size : 0; at < count; at += 3) {
        file.bytes[at] ^= 0x10;
        const char *path = scratch_write("damaged.npz", file.bytes, at % 2 ? file.size : at + 1);
        file.bytes[at] ^= 0x10;
        ferry_array *array = NULL;
        ferry_error error = {FERRY_OK, ""};
        if (ferry_array_open(path, &FERRY_ARRAY_OPTIONS(BOTH), NULL, &array, &error) == FERRY_OK) {
            expect_arrays(array, X " | " Y);
        } else {
            ck_assert_msg(strstr(error.message, "damaged.npz"), "%s", error.message);
        }
        ferry_array_close(array);
    }
}
END_TEST

START_TEST(test_rows_follow_the_training_table_in_either_format) {
    ferry_array *like = NULL;
    ASSERT_OK(ferry_array_open(scratch_text("train.csv", TABLE),
                               &FERRY_ARRAY_OPTIONS(.label_column = "kind", .columns = "b,a"), NULL,
                               &like, &error));
    ferry_array_options options = {.label_column = "kind", .like = like, .drop_columns = "id"};
    example test = {NULL, options, "1x2: 8 7 | cat/dog 1: 1"};
    try_example(scratch_text("test.csv", "kind,note,a,b\ndog,fine,7,8\n"), &test);
    try_example(scratch_text("test.jsonl", "{\"a\":7,\"note\":\"\",\"b\":8,\"kind\":\"dog\"}"),
                &test);
    test.expected = "!has a column 'b', and";
    try_example(scratch_text("short.jsonl", "{\"a\":7,\"c\":8,\"kind\":\"dog\"}"), &test);
    ferry_array_close(like);
}
END_TEST

START_TEST(a_long_gzipped_file_takes_no_memory) {
    enum {
        COUNT = 40000
    };
    const char *path = scratch_path("long.jsonl.gz");
    gzFile file = gzopen(path, "wb1");
    for (int row = 0; row < COUNT; row++) {
        ck_assert_int_gt(gzprintf(file, "{\"x\":[%d,1,2,3,4,5,6,7%s]}\n", row, row % 2 ? ",8" : ""),
                         0);
    }
    ck_assert_int_eq(gzclose(file), Z_OK);
    ferry_array *array = NULL;
    long long before = process_resident_size();
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
#ifndef __SANITIZE_ADDRESS__
    ck_assert_int_lt(process_resident_size() - before, COUNT * 8 * 8 / 2);
#endif
    (void)before;
    int32_t last[2][9];
    ASSERT_OK(ferry_array_read_rows(array, (int64_t[]){COUNT - 2, COUNT - 1}, 2, FERRY_I32, last,
                                    sizeof last, &error));
    ck_assert(last[0][0] == COUNT - 2 && last[0][8] == 0 && last[1][8] == 8);
    ferry_array_close(array);
}
END_TEST

START_TEST(bad_offsets_of_a_ragged_array_are_refused) {
    ferry_array *array = NULL;
    const uint8_t bytes[3] = {0};
    ASSERT_FAILS(ferry_array_wrap_ragged("r", FERRY_U8, FERRY_SHAPE(2, -1), bytes,
                                         (int64_t[]){0, 3, 2}, 0, NULL, &array, &error),
                 FERRY_ERROR_ARGUMENT, "less than the one before");
    ASSERT_FAILS(ferry_array_wrap_ragged("r", FERRY_U8, FERRY_SHAPE(2, 1), bytes,
                                         (int64_t[]){0, 1, 3}, 0, NULL, &array, &error),
                 FERRY_ERROR_ARGUMENT, "a row of the length 2");
    ASSERT_FAILS(ferry_array_wrap_ragged("r", FERRY_U8, FERRY_SHAPE(2, -1), bytes,
                                         (int64_t[]){0, 1, 3}, -100, NULL, &array, &error),
                 FERRY_ERROR_ARGUMENT, "cannot be its padding");
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);

    tcase_add_test(tests, archives_give_their_arrays_by_name);
    tcase_add_loop_test(tests, texts_give_their_arrays_and_columns_by_name, 0, COUNT_OF(texts));
    tcase_add_loop_test(tests, no_damage_to_an_archive_changes_its_numbers, 0, 2);
    tcase_add_test(tests, test_rows_follow_the_training_table_in_either_format);
    tcase_add_test(tests, a_long_gzipped_file_takes_no_memory);
    tcase_add_test(tests, bad_offsets_of_a_ragged_array_are_refused);
}
