#include "formats/gzip.h"
#include "tests/support/fuzz_array.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (gzip_recognises(bytes, size)) {
        ferry_array_close(open_and_exercise(bytes, size, NULL));
    }
    return 0;
}
