/* Rows of text, through a tokenizer that composes and a template that trims. */
#include "formats/text/tokenizer.h"
#include "tests/support/fuzz_array.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const folders[] = {"tests/data/text/qwen2", "tests/data/text/llama3"};
    static ferry_tokenizer *tokenizers[COUNT_OF(folders)];
    for (size_t index = 0; index < COUNT_OF(folders); index++) {
        ferry_array *array = NULL;
        ferry_error error = {FERRY_OK, ""};
        if ((!tokenizers[index] &&
             ferry_tokenizer_open(folders[index], NULL, &tokenizers[index], NULL) != FERRY_OK) ||
            array_create("fuzz", NULL, &array, NULL) != FERRY_OK) {
            abort();
        }
        source file = source_in_memory("fuzz", bytes, size);
        ferry_text_counts counts = {0};
        ferry_status status = text_read(&file, tokenizers[index], &FERRY_TEXT_OPTIONS(.length = 64),
                                        array, &counts, &error);
        if (status == FERRY_OK ? counts.rows != array_rows(array) : status != FERRY_ERROR_FILE) {
            abort();
        }
        if (status == FERRY_OK) {
            exercise_array(array);
            exercise_array(array->labels);
        }
        source_close(&file);
        ferry_array_close(array);
    }
    return 0;
}
