/* A scene: rows of the case table as one region, in one of the forms that a device may meet.
 *
 * Its text is rows with "; " between. An input written `$N` is the result of row N, from 0. The
 * last row's results are bound, and so are those of a row that starts with `!`. */
#ifndef FERRY_DIAGNOSTICS_CONFORM_SCENE_H
#define FERRY_DIAGNOSTICS_CONFORM_SCENE_H

#include "devices/devices.h"
#include "diagnostics/cases.h"
#include "diagnostics/sample.h"

enum {
    MAX_SCENE_ROWS = 12
};

/* Layouts and values are those of the inputs that the region reads. */
typedef enum variant {
    VARIANT_PLAIN,
    VARIANT_EMPTY,    /* a new first axis of length 0 */
    VARIANT_LONG,     /* a new first axis, long enough for many tiles */
    VARIANT_OFFSET,   /* dense, but as badly aligned as the device allows */
    VARIANT_STRIDED,  /* column-major, with gaps */
    VARIANT_REVERSED, /* negative strides */
    VARIANT_REPEATED, /* a new first axis, with a stride of 0 */
    VARIANT_IN_PLACE,
    VARIANT_IN_PLACE_LAST, /* over the last input that will do, where that is not the first */
    VARIANT_LARGE,
    VARIANT_NAN,
    VARIANT_INFINITY,
    VARIANT_BAD_INDEX,
    VARIANT_CONSTANTS, /* the weights of a product, and all that is quantised but activations */
    VARIANT_USED,      /* the kernel has been launched before */
    VARIANT_QUEUED,
    VARIANT_COUNT
} variant;

const char *variant_name(variant variant);

typedef struct scene {
    variant variant;
    op_case *rows[MAX_SCENE_ROWS];
    size_t row_count;
    bool takes_type; /* some input has the floating-point type that was asked for */
    ferry_buffer *buffers;
    sample whole; /* its buffers are not in a region's order, and have no values yet */
} scene;

/* Gives FERRY_ERROR_UNSUPPORTED where the variant means nothing for these rows, or the device has
 * declared that it takes no such thing. It calls no driver. */
ferry_status scene_read(zone *zone, const device_set *set, const char *text, ferry_type float_type,
                        variant variant, scene *scene, ferry_error *error);
/* Makes the scene's region, with its inputs' values. False when out of memory. */
bool scene_fill(zone *zone, scene *scene, sample *filled);

/* ---- variants.c. Each of the first three says whether the variant applies. ---- */

bool vary_shapes(variant variant, op_case *row);
/* Sets the input's strides and offset, and the size of its buffer. */
bool vary_layout(variant variant, const ferry_device_info *info, const op_case *row,
                 ferry_operand *input, size_t *size);
/* `data` is the input's dense elements, or NULL only to ask. */
bool vary_values(variant variant, const op_case *row, size_t input, void *data);

#endif
