/* A field is one input of a model, or its labels, with the array that feeds it: how the array's
 * rows fit it, and how they are converted. */
#ifndef FERRY_TRAIN_FIELD_H
#define FERRY_TRAIN_FIELD_H

#include "base/thread_pool.h"
#include "formats/images/image.h"
#include "formats/preparation.h"

/* A row in the array is [outer, channels, inner], with one of the outer two of length 1. */
typedef struct channel_axis {
    int64_t channels;
    bool last;
} channel_axis;

typedef struct field {
    const char *name;
    ferry_type type;
    ferry_shape shape;        /* of a row, as the model takes it */
    const ferry_array *array; /* NULL for synthetic data */
    double low, high;         /* of synthetic data */

    size_t length, size; /* of a row, in elements and in bytes */
    pixel_choice pixels; /* what the user has said */
    float greatest;      /* of bytes that become real numbers; pixels.c says how exact */
    bool scales_bytes;   /* divides by 255 */
    channel_axis axis;
    bool moves_channels;      /* to the other end */
    float *mean, *deviation;  /* by channel, or NULL */
    double *exact_mean;       /* by column, where floats would lose the spread about it; or NULL */
    const preparation *saved; /* in the model's file, or NULL */
    bool is_ready;            /* the array holds what that preparation makes, and not its input */
    frame frame;              /* of images that are decoded */
} field;

static inline bool field_decodes(const field *field) {
    return field->array && ferry_array_describe(field->array)->images;
}

/* Of a row of the array, once any image is decoded. */
ferry_shape field_stored_shape(const field *field);

/* The first six members are set. Binds the shape's open dimensions and sets the sizes, or says how
 * the array does not fit. `role` is "input" or "target", for messages. */
ferry_status field_fit(field *field, ferry_image_layout layout, const char *role,
                       ferry_error *error);
/* Whether the rows have two axes or more, in the array or in the model. */
bool field_holds_images(const field *field);
/* After field_fit, adds the training's mean and deviation, or else those that were saved.
 * `training` may be NULL. */
ferry_status field_normalise(field *field, const ferry_training *training, zone *zone,
                             ferry_error *error);

/* Whether its rows lie in the caller's memory. */
bool field_may_change(const field *field);

/* The floats of scratch space that field_read needs. */
size_t field_scratch_length(const field *field);
/* Converts the listed rows of the array. */
ferry_status field_read(const field *field, const int64_t *rows, size_t count, float *scratch,
                        void *data, ferry_error *error);

/* ---- field_images.c ---- */

/* Each is -1 where a shape does not show it. */
typedef struct picture {
    int64_t height, width, channels;
} picture;

picture picture_of(ferry_shape row);
/* Fills in the resize and the interpolation from what was saved, which may be NULL. */
ferry_framing framing_follow(ferry_framing given, const preparation *saved);
/* Sets `frame`, before field_fit. `like` is the training data's field, or NULL. */
ferry_status field_frame(field *field, const struct field *like, ferry_framing given,
                         ferry_error *error);

typedef struct image_reading {
    thread_pool *pool; /* or NULL */
    unsigned augment;
    uint64_t key; /* with the row, it decides the changes */
} image_reading;

ferry_status field_read_images(const field *field, const int64_t *rows, size_t count,
                               const image_reading *reading, void *data, ferry_error *error);

#endif
