/* A field is one input of a model, or its labels, with the array that feeds it: how the array's
 * rows fit it, and how they are converted. */
#ifndef FERRY_TRAIN_FIELD_H
#define FERRY_TRAIN_FIELD_H

#include "base/zone.h"

#include <ferry/train.h>

/* A row in the array is [outer, channels, inner], with one of the outer two of length 1. */
typedef struct channel_axis {
    int64_t channels;
    bool last;
} channel_axis;

/* What the user has said of a field. */
typedef enum pixel_choice {
    PIXELS_UNSAID,
    PIXELS_YES,
    PIXELS_NO
} pixel_choice;

typedef struct field {
    const char *name;
    ferry_type type;
    ferry_shape shape;        /* of a row, as the model takes it */
    const ferry_array *array; /* NULL for synthetic data */
    double low, high;         /* of synthetic data */

    size_t length, size; /* of a row, in elements and in bytes */
    pixel_choice pixels;
    float greatest;    /* of bytes that become real numbers; pixels.c says how exact */
    bool scales_bytes; /* divides by 255 */
    channel_axis axis;
    bool moves_channels;     /* to the other end */
    float *mean, *deviation; /* by channel, or NULL */
} field;

/* The first six members are set. Binds the shape's open dimensions and sets the sizes, or says how
 * the array does not fit. `role` is "input" or "target", for messages. */
ferry_status field_fit(field *field, ferry_image_layout layout, const char *role,
                       ferry_error *error);
/* Whether the rows have two axes or more, in the array or in the model. */
bool field_holds_images(const field *field);
/* After field_fit, adds the training's mean and deviation. */
ferry_status field_normalise(field *field, const ferry_training *training, zone *zone,
                             ferry_error *error);

/* Whether its rows lie in the caller's memory. */
bool field_may_change(const field *field);

/* The floats of scratch space that field_read needs. */
size_t field_scratch_length(const field *field);
/* Converts the listed rows of the array. */
ferry_status field_read(const field *field, const int64_t *rows, size_t count, float *scratch,
                        void *data, ferry_error *error);

#endif
