/* How a model wants its photos prepared, where its file has no record of Ferry's own.
 * docs/files.md gives the rules. */
#ifndef FERRY_FORMATS_ONNX_PHOTOS_H
#define FERRY_FORMATS_ONNX_PHOTOS_H

#include "formats/preparation.h"

/* The ways in which models take a pixel's bytes. */
typedef enum pixel_range {
    PIXELS_UNKNOWN,
    PIXELS_IMAGENET, /* divided by 255, less ImageNet's mean, over its deviation */
    PIXELS_CENTRED,  /* from -1 to 1 */
    PIXELS_UNIT,     /* from 0 to 1 */
    PIXELS_BYTES     /* from 0 to 255 */
} pixel_range;

/* ---- photo_choice.c ---- */

/* Settles the preparation of an input that takes images of so many channels, and logs how. With
 * `told`, the user has given the normalisation, and `*chosen` is NULL unless a file states more. */
ferry_status onnx_choose_photo_preparation(const ferry_onnx *model, const char *input,
                                           int64_t channels, bool told, zone *zone,
                                           const preparation **chosen, ferry_error *error);

/* ---- photo_statements.c ---- */

typedef struct photo_statement {
    const char *source; /* a file's path, or a phrase; NULL if nothing states anything */
    pixel_range range;  /* or PIXELS_UNKNOWN, and `stated` has the numbers */
    preparation stated;
    bool is_bgr;
} photo_statement;

/* From the model's metadata, or else from the configuration files beside it. */
ferry_status photo_statement_find(const ferry_onnx *model, zone *zone, photo_statement *found,
                                  ferry_error *error);

/* ---- photo_clues.c ---- */

/* What the nodes that first read an input show. A number is NaN where they do not show it. */
typedef struct photo_clues {
    double scale, shift;    /* the model first computes scale * x + shift, on average */
    double least, greatest; /* of the data that its quantiser was calibrated on */
    double mean, deviation; /* of the data that its first batch norm was trained on */
    double gain;            /* the deviation of its first convolution's result, for data of 1 */
    bool is_deep;           /* as published networks are */
    bool takes_patches;     /* as a vision transformer does */
    bool channels_last;
} photo_clues;

/* The model's files must be entered. */
photo_clues photo_clues_find(const ferry_onnx *model, const char *input);

#endif
