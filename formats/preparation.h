/* How a model's training data became its inputs, and what its classes are called. A saved model
 * holds each as JSON in its metadata, which docs/files.md describes. */
#ifndef FERRY_FORMATS_PREPARATION_H
#define FERRY_FORMATS_PREPARATION_H

#include "base/text.h"

#include <ferry/train.h>

#define PREPARATION_KEY "ferry.preparation"
#define CLASSES_KEY "ferry.class_names"

/* Whether numbers are divided by 255. */
typedef enum pixel_choice {
    PIXELS_UNSAID,
    PIXELS_YES,
    PIXELS_NO
} pixel_choice;

typedef VECTOR(double) real_list;

/* Of one input. */
typedef struct preparation {
    const char *input;
    pixel_choice pixels;
    bool bytes;                /* the data was bytes, or images */
    ferry_image_layout layout; /* of the data, where its channels were moved */
    int64_t white; /* of images that were real numbers: 1 or 255, or 0 if they seemed neither */
    real_list mean, deviation;
    ferry_framing framing;
    const ferry_array *table; /* whose headings the data had; or NULL */
    bool pads;                /* its rows were ragged */
    double padding;
} preparation;

typedef VECTOR(preparation) preparation_list;

/* Keys that this release does not know are passed over. */
ferry_status preparations_read(const char *json, zone *zone, preparation_list *list,
                               ferry_error *error);
ferry_status class_names_read(const char *json, zone *zone, text_list *names, ferry_error *error);

/* A lack of memory shows in the zone. */
const char *preparations_write(const preparation_list *list, zone *zone);
const char *class_names_write(const char *const *names, size_t count, zone *zone);

/* Metadata is UTF-8, so any other byte of a name is saved as its character in Latin-1. */
const char *name_as_saved(const char *name, zone *zone);
/* Whether the names would be saved as `saved` has them. */
bool names_are_saved_as(const char *const *names, const char *const *saved, size_t count,
                        zone *zone);

#endif
