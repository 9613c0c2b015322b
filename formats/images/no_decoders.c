/* Stands in for jpeg.c and png.c in a build without their libraries. */
#include "formats/images/decoder.h"

ferry_status decode_jpeg(decoding *job) {
    return FAIL(job->error, FERRY_ERROR_UNSUPPORTED,
                "%s is an image, and this Ferry was built without libjpeg and libpng",
                job->source->path);
}

ferry_status decode_png(decoding *job) {
    return decode_jpeg(job);
}
