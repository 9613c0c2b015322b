/* Arrays whose rows are images: one file, or a folder with a subfolder for each class.
 *
 * For one file, the array's `source` is the image. For a folder it holds the images' paths, and
 * `path_ends` the offset after each. */
#ifndef FERRY_FORMATS_IMAGES_ARRAY_H
#define FERRY_FORMATS_IMAGES_ARRAY_H

#include "formats/array.h"
#include "formats/images/image.h"

/* Each fills in an array that has its name, and the first also its source. */
ferry_status images_load_file(ferry_array *array, ferry_error *error);
ferry_status images_load_folder(ferry_array *array, const ferry_array_options *options,
                                ferry_error *error);
void images_set_count(ferry_array *array, int64_t count);

/* image_read for one row. */
ferry_status images_read(const ferry_array *array, int64_t row, const frame *frame, uint8_t *pixels,
                         ferry_error *error);
/* The greatest image_decoding_size of its rows. */
uint64_t images_decoding_size(const ferry_array *array);
/* Continues a CRC-32 over the bytes of every file. */
ferry_status images_checksum(const ferry_array *array, uint32_t *checksum, ferry_error *error);

#endif
