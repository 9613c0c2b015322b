#include "formats/npz.h"
#include "tests/support/fuzz_array.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    for (ferry_wanted wanted = FERRY_WANT_INPUTS;
         npz_recognises(bytes, size) && wanted <= FERRY_WANT_LABELS; wanted++) {
        ferry_array_close(open_and_exercise(bytes, size, &FERRY_ARRAY_OPTIONS(.wanted = wanted)));
    }
    return 0;
}
