#include "tests/support/fuzz_array.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const columns[] = {NULL, "-1", "label"};
    for (size_t index = 0; index < COUNT_OF(columns); index++) {
        ferry_array_options options = FERRY_ARRAY_OPTIONS(.label_column = columns[index]);
        ferry_array *first_half = open_and_exercise(bytes, size / 2, &options);
        options.like = first_half;
        options.rows = (int64_t)index;
        ferry_array_close(open_and_exercise(bytes, size, &options));
        ferry_array_close(first_half);
    }
    return 0;
}
