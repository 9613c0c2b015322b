/* Checking a data set against the model and the loss, before anything is compiled. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/array.h"
#include "train/synthetic.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static ferry_status count_rows(dataset *data, ferry_error *error) {
    const ferry_array *first = data->fields[0].array;
    for (size_t index = 0; index < data->field_count; index++) {
        const ferry_array *array = data->fields[index].array;
        if (!array) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no data for '%s'",
                        data->fields[index].name);
        }
        if (array->info.shape.rank == 0 || array_rows(array) == 0) {
            return FAIL(error, FERRY_ERROR_DATA, "%s has no rows", array->info.name);
        }
        if (array_rows(array) != array_rows(first)) {
            return FAIL(error, FERRY_ERROR_DATA, "%s has %" PRId64 " rows, but %s has %" PRId64,
                        array->info.name, array_rows(array), first->info.name, array_rows(first));
        }
    }
    data->rows = array_rows(first);
    data->batch = data->batch < data->rows ? data->batch : data->rows;
    return FERRY_OK;
}

static ferry_status name_fields(dataset *data, const ferry_dataset *arrays,
                                const ferry_model *model, zone *zone, ferry_error *error) {
    data->field_count = model->input_count + 1;
    data->fields = ZONE_ARRAY(zone, field, data->field_count);
    if (!data->fields) {
        return FAIL_MEMORY(error);
    }
    field *labels = dataset_labels(data);
    *labels = (field){.name = "labels", .array = arrays->labels};
    for (size_t index = 0; index < model->input_count; index++) {
        const ferry_model_input *input = &model->inputs[index];
        if (!input->name || input->shape.rank >= FERRY_MAX_RANK) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "an input needs a name, and a rank below %d",
                        FERRY_MAX_RANK);
        }
        data->fields[index] = (field){.name = zone_string(zone, input->name),
                                      .type = input->type,
                                      .shape = input->shape,
                                      .array = arrays->inputs ? arrays->inputs[index] : NULL,
                                      .low = input->low,
                                      .high = input->high};
        labels->name = strcmp(input->name, labels->name) ? labels->name : "labels of the loss";
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* The mean and deviation go to the inputs of real numbers, or to the images if some are. */
static ferry_status normalise_inputs(dataset *data, const ferry_training *training, zone *zone,
                                     ferry_error *error) {
    bool normalised = training->mean_count + training->deviation_count == 0;
    for (int images = 1; images >= 0 && !normalised; images--) {
        for (field *field = data->fields; field != dataset_labels(data); field++) {
            if (type_is(field->type, TYPES_FLOAT) && field_holds_images(field) == images) {
                TRY(field_normalise(field, training, zone, error));
                normalised = true;
            }
        }
    }
    return normalised ? FERRY_OK
                      : FAIL(error, FERRY_ERROR_ARGUMENT,
                             "the model has no floating-point input for a mean or a deviation");
}

ferry_status dataset_fit_inputs(dataset *data, const ferry_dataset *arrays,
                                const trained_model *model, zone *zone, ferry_error *error) {
    const ferry_training *training = model->training;
    data->ranks = training->ranks;
    data->seed = training->seed;
    data->batch = training->batch ? training->batch : model_usual_batch(model);
    if (data->batch < 1 || data->batch > INT32_MAX) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a batch has from 1 to %d rows", INT32_MAX);
    }
    data->rows = data->batch * SYNTHETIC_BATCHES;
    TRY(name_fields(data, arrays, &model->described, zone, error));
    if (arrays->inputs || arrays->labels) {
        TRY(count_rows(data, error));
    }
    for (field *field = data->fields; field != dataset_labels(data); field++) {
        TRY(field_fit(field, training->layout, "input", error));
    }
    return normalise_inputs(data, training, zone, error);
}

/* ---- Labels ---- */

typedef struct label_range {
    double least, greatest;
    int64_t least_row, greatest_row; /* counted from 1 */
} label_range;

static ferry_status measure_labels(const field *labels, bool whole, label_range *range,
                                   ferry_error *error) {
    const ferry_array *array = labels->array;
    int64_t total = ferry_shape_count(&array->info.shape);
    *range = (label_range){INFINITY, -INFINITY, 0, 0};
    double chunk[1024];
    for (int64_t first = 0; first < total; first += (int64_t)COUNT_OF(chunk)) {
        size_t count =
            total - first < (int64_t)COUNT_OF(chunk) ? (size_t)(total - first) : COUNT_OF(chunk);
        TRY(array_read_elements(array, first, count, FERRY_F64, chunk, error));
        for (size_t index = 0; index < count; index++) {
            double label = chunk[index];
            bool valid = isfinite(label) && (!whole || label == floor(label));
            if (valid && label >= range->least && label <= range->greatest) {
                continue;
            }
            int64_t row = (first + (int64_t)index) / (int64_t)labels->length + 1;
            if (!valid) {
                return FAIL(
                    error, FERRY_ERROR_DATA, "%s: the label %.9g in row %" PRId64 " is not %s",
                    array->info.name, label, row,
                    whole ? "a class's number; for real targets, use the loss mse" : "finite");
            }
            if (label < range->least) {
                range->least = label;
                range->least_row = row;
            }
            if (label > range->greatest) {
                range->greatest = label;
                range->greatest_row = row;
            }
        }
    }
    return FERRY_OK;
}

static ferry_status check_labels(dataset *data, ferry_loss loss, ferry_error *error) {
    field *labels = dataset_labels(data);
    const ferry_array_info *info = &labels->array->info;
    double limit = loss == FERRY_LOSS_CROSS_ENTROPY ? (double)data->classes - 1 : 1;
    if (loss != FERRY_LOSS_MSE && (double)info->class_count > limit + 1) {
        return FAIL(
            error, FERRY_ERROR_DATA,
            "%s has %zu different labels, from '%s' to '%s', but the model has %.0f classes",
            info->name, info->class_count, info->class_names[0],
            info->class_names[info->class_count - 1], limit + 1);
    }
    label_range range;
    TRY(measure_labels(labels, loss == FERRY_LOSS_CROSS_ENTROPY, &range, error));
    /* Bytes are an image to scale, unless they are single numbers or a mask of 0 and 1. */
    labels->scales_bytes = labels->scales_bytes && labels->length > 1 && range.greatest > 1;
    if (loss == FERRY_LOSS_MSE || labels->scales_bytes ||
        (range.least >= 0 && range.greatest <= limit)) {
        return FERRY_OK;
    }
    bool low = range.least < 0;
    return FAIL(error, FERRY_ERROR_DATA,
                "%s: the label %.9g in row %" PRId64 " is out of range: %s from 0 to %.0f",
                info->name, low ? range.least : range.greatest,
                low ? range.least_row : range.greatest_row,
                loss == FERRY_LOSS_BCE ? "bce takes targets" : "the model has classes", limit);
}

/* A model may fold further axes into its first one. Each row's labels are then taken flat. */
static bool shape_labels(const dataset *data, ferry_shape all, ferry_shape *row) {
    int64_t count = ferry_shape_count(&all);
    int64_t rows = dataset_full_share(data);
    *row = FERRY_SHAPE(count / rows);
    if (all.rank > 0 && all.dims[0] == rows) {
        *row = (ferry_shape){.rank = all.rank - 1};
        memcpy(row->dims, all.dims + 1, (size_t)row->rank * sizeof *row->dims);
    }
    return count > 0 && count % rows == 0;
}

ferry_status dataset_fit_labels(dataset *data, const ferry_training *training, ferry_value logits,
                                ferry_error *error) {
    field *labels = dataset_labels(data);
    ferry_shape result = ferry_shape_of(logits);
    ferry_shape all = result;
    labels->type = ferry_type_of(logits);
    bool has_classes = training->loss == FERRY_LOSS_CROSS_ENTROPY;
    if (has_classes && all.rank > 0) {
        data->classes = all.dims[--all.rank];
        labels->type = FERRY_I64;
    }
    if (!type_is(ferry_type_of(logits), TYPES_FLOAT) || !shape_labels(data, all, &labels->shape) ||
        (has_classes && data->classes < 2)) {
        return FAIL(error, FERRY_ERROR_PROGRAM,
                    "the model gives %s %s for %" PRId64 " rows, but the loss takes real numbers%s",
                    ferry_type_name(ferry_type_of(logits)), shape_phrase(&result).text,
                    dataset_full_share(data),
                    has_classes ? ", for each of two classes or more; for one, use bce or mse"
                                : " for each row");
    }
    if (labels->array && array_row_length(labels->array) != ferry_shape_count(&labels->shape)) {
        const ferry_array_info *info = &labels->array->info;
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s has the shape %s, but the model gives %s for a batch, and %s", info->name,
                    shape_phrase(&info->shape).text, shape_phrase(&result).text,
                    has_classes ? "cross_entropy takes one class for each row of that"
                                : "the loss takes a target for each element of that");
    }
    TRY(field_fit(labels, training->layout, "target", error));
    return labels->array ? check_labels(data, training->loss, error) : FERRY_OK;
}
