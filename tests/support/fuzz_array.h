/* What the fuzzers of the data formats share. */
#ifndef FERRY_TESTS_SUPPORT_FUZZ_ARRAY_H
#define FERRY_TESTS_SUPPORT_FUZZ_ARRAY_H

#include "formats/array.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* An array that opens must give its first and last rows in its own type. */
static inline void exercise_array(const ferry_array *array) {
    int64_t length = array_row_length(array);
    if (array_rows(array) == 0 || length > 1 << 16) {
        return;
    }
    int64_t rows[] = {array_rows(array) - 1, 0};
    const ferry_type types[] = {array->info.type, FERRY_F32, FERRY_I64};
    for (size_t index = 0; index < COUNT_OF(types); index++) {
        size_t size = COUNT_OF(rows) * (size_t)length * ferry_type_size(types[index]);
        void *data = malloc(size ? size : 1);
        ferry_error error;
        ferry_status status =
            ferry_array_read_rows(array, rows, COUNT_OF(rows), types[index], data, size, &error);
        free(data);
        if (status != FERRY_OK && (index == 0 || status != FERRY_ERROR_DATA)) {
            abort();
        }
    }
}

/* NULL where the bytes are refused, which must come with a message. */
static inline ferry_array *open_and_exercise(const uint8_t *bytes, size_t size,
                                             const ferry_array_options *options) {
    ferry_array *array = NULL;
    ferry_error error = {FERRY_OK, ""};
    if (array_open_memory("fuzz", bytes, size, options, NULL, &array, &error) != FERRY_OK) {
        bool lacks_library = error.status == FERRY_ERROR_UNSUPPORTED;
        if ((error.status != FERRY_ERROR_FILE && !lacks_library) || !*error.message) {
            abort();
        }
        return NULL;
    }
    for (size_t index = 0; ferry_array_input(array, index); index++) {
        exercise_array(ferry_array_input(array, index));
    }
    if (array->labels) {
        exercise_array(array->labels);
    }
    return array;
}

#endif
