/* EXIF data is a TIFF file, whose first directory has the orientation. Cameras and editors often
 * leave it malformed, and viewers then show the image as it is stored. So nothing here is an error.
 */
#include "formats/images/decoder.h"

#include <string.h>

enum {
    ORIENTATION_TAG = 0x112,
    TYPE_LONG = 4,
    ENTRY_SIZE = 12
};

typedef struct tiff {
    const unsigned char *bytes;
    size_t size;
    bool big_endian;
} tiff;

/* 0 past the end. */
static uint32_t number_at(const tiff *file, uint64_t offset, unsigned width) {
    uint32_t number = 0;
    for (unsigned at = 0; offset + width <= file->size && at < width; at++) {
        number = number << 8 | file->bytes[offset + (file->big_endian ? at : width - 1 - at)];
    }
    return number;
}

int exif_orientation(const unsigned char *bytes, size_t size) {
    static const char prefix[6] = "Exif";
    size_t skipped = size >= sizeof prefix && memcmp(bytes, prefix, 5) == 0 ? sizeof prefix : 0;
    tiff file = {bytes + skipped, size - skipped, size > skipped && bytes[skipped] == 'M'};
    if (number_at(&file, 2, 2) != 42) {
        return 0;
    }
    uint64_t directory = number_at(&file, 4, 4);
    uint64_t entry = directory + 2;
    for (uint32_t left = number_at(&file, directory, 2); left > 0; left--, entry += ENTRY_SIZE) {
        if (number_at(&file, entry, 2) == ORIENTATION_TAG) {
            bool is_long = number_at(&file, entry + 2, 2) == TYPE_LONG;
            uint32_t orientation = number_at(&file, entry + 8, is_long ? 4 : 2);
            return orientation <= 8 ? (int)orientation : 0;
        }
    }
    return 0;
}
