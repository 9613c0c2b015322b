/* The mean and the deviation of each column of a table, over the rows that train. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/array.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* Welford's way, which loses nothing to a large mean. `deviation` first sums the squares. */
static ferry_status measure(const dataset *data, const field *given, zone *zone, double *mean,
                            double *deviation, ferry_error *error) {
    field field = *given;
    field.type = FERRY_F64;
    field.size = field.length * sizeof(double);
    float *scratch = ZONE_ARRAY(zone, float, field_scratch_length(&field));
    double *numbers = ZONE_ARRAY(zone, double, field.length);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (int64_t member = 0; member < data->rows; member++) {
        int64_t row = dataset_row(data, member);
        TRY(field_read(&field, &row, 1, scratch, numbers, error));
        for (size_t column = 0; column < field.length; column++) {
            if (!isfinite(numbers[column])) {
                return FAIL(error, FERRY_ERROR_DATA,
                            "%s: column %zu of row %" PRId64 " is not finite, so it has no mean",
                            field.array->info.name, column + 1, row + 1);
            }
            double step = numbers[column] - mean[column];
            mean[column] += step / (double)(member + 1);
            deviation[column] += step * (numbers[column] - mean[column]);
        }
    }
    for (size_t column = 0; column < field.length; column++) {
        double spread = sqrt(deviation[column] / (double)data->rows);
        /* A column that is constant, but for rounding, becomes zeros. */
        deviation[column] =
            spread >= fmax(FLT_MIN, 16 * DBL_EPSILON * fabs(mean[column])) ? spread : 1;
    }
    return FERRY_OK;
}

static ferry_status standardise(const dataset *data, field *field, zone *zone, ferry_error *error) {
    struct zone scratch = {.hooks = zone->hooks};
    double *mean = ZONE_ARRAY(&scratch, double, field->length);
    double *deviation = ZONE_ARRAY(&scratch, double, field->length);
    ferry_status status = measure(data, field, &scratch, mean, deviation, error);
    if (status == FERRY_OK) {
        status = field_normalise(field,
                                 &FERRY_TRAINING(.mean = mean, .mean_count = field->length,
                                                 .deviation = deviation,
                                                 .deviation_count = field->length),
                                 zone, error);
    }
    zone_release(&scratch);
    return status;
}

static bool has_columns(const field *field) {
    return field->array && !field_decodes(field) && !field->array->info.ragged &&
           type_is(field->type, TYPES_FLOAT) && !field_holds_images(field);
}

ferry_status dataset_standardise(dataset *data, const ferry_training *training, zone *zone,
                                 ferry_error *error) {
    if (training->mean_count || training->deviation_count) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "give --standardise, or --mean and --std");
    }
    bool any = false;
    for (size_t index = 0; index < data->input_count; index++) {
        field *field = &data->fields[index];
        const struct field *like = data->like ? &data->like->fields[index] : NULL;
        if (like && has_columns(like) && like->length != field->length) {
            return FAIL(error, FERRY_ERROR_DATA, "%s has %zu columns, but %s has %zu",
                        field->array->info.name, field->length, like->array->info.name,
                        like->length);
        }
        if (like && has_columns(like)) {
            field->axis = like->axis;
            field->mean = like->mean;
            field->exact_mean = like->exact_mean;
            field->deviation = like->deviation;
        } else if (!like && has_columns(field)) {
            TRY(standardise(data, field, zone, error));
        }
        any |= field->mean != NULL;
    }
    return any ? FERRY_OK
               : FAIL(error, FERRY_ERROR_ARGUMENT,
                      "--standardise needs an input whose rows are one list of real numbers; for "
                      "images and signals, give --mean and --std");
}
