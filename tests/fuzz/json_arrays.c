#include "tests/support/fuzz_array.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const inputs[] = {"input_ids", "attention_mask"};
    /* The last bytes also serve as a list of columns, for a CSV file too. */
    char list[9] = "";
    if (size >= sizeof list) {
        memcpy(list, bytes + size - sizeof list + 1, sizeof list - 1);
    }
    const ferry_array_options all[] = {
        FERRY_ARRAY_OPTIONS(.wanted = FERRY_WANT_INPUTS),
        FERRY_ARRAY_OPTIONS(.wanted = FERRY_WANT_LABELS),
        FERRY_ARRAY_OPTIONS(.wanted = FERRY_WANT_BOTH, .inputs = inputs, .input_count = 2),
        FERRY_ARRAY_OPTIONS(.label_column = "-1", .drop_columns = "1-2"),
        FERRY_ARRAY_OPTIONS(.columns = list)};
    for (size_t index = 0; index < COUNT_OF(all); index++) {
        ferry_array_options options = all[index];
        const uint8_t *line_end = size ? memchr(bytes, '\n', size) : NULL;
        ferry_array *first =
            open_and_exercise(bytes, line_end ? (size_t)(line_end - bytes) : 0, &options);
        ferry_array_close(open_and_exercise(bytes, size, &options));
        options.like = first;
        ferry_array_close(first ? open_and_exercise(bytes, size, &options) : NULL);
        ferry_array_close(first);
    }
    return 0;
}
