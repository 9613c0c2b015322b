/* Converting rows of an array for a model. */
#include "formats/array.h"
#include "train/field.h"

#include "base/element.h"

#include <string.h>

static bool is_prepared(const field *field) {
    return field->scales_bytes || field->mean || field->moves_channels;
}

bool field_may_change(const field *field) {
    return field->array && field->array->source.memory && !field->array->source.owned;
}

size_t field_scratch_length(const field *field) {
    return field->array && !field_decodes(field) && is_prepared(field) ? 2 * field->length : 0;
}

/* Divides, where a product would be quicker, to get the very floats that NumPy and PyTorch do. */
static void scale_bytes(float *row, size_t length) {
    enum {
        LANES = 8 /* a fixed count lets any optimising build use vectors */
    };
    size_t index = 0;
    for (; index + LANES <= length; index += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            row[index + lane] /= 255;
        }
    }
    for (; index < length; index++) {
        row[index] /= 255;
    }
}

static void arrange_channels(const field *field, const float *from, float *to) {
    size_t channels = (size_t)field->axis.channels;
    size_t pixels = field->length / channels;
    bool from_last = field->axis.last;
    bool to_last = from_last != field->moves_channels;
    for (size_t channel = 0; channel < channels; channel++) {
        float mean = field->mean ? field->mean[channel] : 0;
        float deviation = field->mean ? field->deviation[channel] : 1;
        const float *read = from + (from_last ? channel : channel * pixels);
        float *written = to + (to_last ? channel : channel * pixels);
        size_t read_step = from_last ? channels : 1;
        size_t written_step = to_last ? channels : 1;
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            written[pixel * written_step] = (read[pixel * read_step] - mean) / deviation;
        }
    }
}

static ferry_status read_exactly(const field *field, const int64_t *rows, size_t count, double *row,
                                 char *data, ferry_error *error) {
    for (size_t index = 0; index < count; index++) {
        TRY(ferry_array_read_rows(field->array, &rows[index], 1, FERRY_F64, row,
                                  field->length * sizeof *row, error));
        for (size_t at = 0; at < field->length; at++) {
            row[at] = (row[at] - field->exact_mean[at]) / field->deviation[at];
        }
        elements_convert(field->type, data + index * field->size, FERRY_F64, row,
                         (int64_t)field->length);
    }
    return FERRY_OK;
}

ferry_status field_read(const field *field, const int64_t *rows, size_t count, float *scratch,
                        void *data, ferry_error *error) {
    if (field_decodes(field)) {
        return field_read_images(field, rows, count, &(image_reading){0}, data, error);
    }
    if (field->exact_mean) {
        return read_exactly(field, rows, count, (void *)scratch, data, error);
    }
    if (!is_prepared(field)) {
        return ferry_array_read_rows(field->array, rows, count, field->type, data,
                                     count * field->size, error);
    }
    for (size_t index = 0; index < count; index++) {
        float *row = scratch;
        TRY(ferry_array_read_rows(field->array, &rows[index], 1, FERRY_F32, row,
                                  field->length * sizeof *row, error));
        if (field->scales_bytes) {
            scale_bytes(row, field->length);
        }
        if (field->mean || field->moves_channels) {
            row += field->length;
            arrange_channels(field, scratch, row);
        }
        elements_convert(field->type, (char *)data + index * field->size, FERRY_F32, row,
                         (int64_t)field->length);
    }
    return FERRY_OK;
}
