/* JPEG and PNG files, with their EXIF data, through every way of framing them. */
#include "formats/images/decoder.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if ((unsigned)exif_orientation(bytes, size) > 8) {
        abort();
    }
    (void)image_foreign_format(bytes, size);
    source file = source_in_memory("fuzz", bytes, size);
    bool suspect = false;
    ferry_error error = {FERRY_OK, ""};
    bool passed = image_check(&file, &suspect, &error) == FERRY_OK;
    frame frame = {{7, 5 + (int64_t)(size % 5), 8, FERRY_INTERPOLATION_BILINEAR + size / 5 % 2},
                   size / 10 % 2 ? 1 : 3,
                   size / 20 % 4,
                   size};
    uint8_t *pixels = malloc((size_t)(frame.framing.height * frame.framing.width * frame.channels));
    /* What passes before the first step must not fail in a later one. */
    if (passed ? image_read(&file, &frame, pixels, &error) != FERRY_OK : !*error.message) {
        abort();
    }
    free(pixels);
    return 0;
}
