/* Checking a data set's labels against the model's result, and deciding how they are read. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* ---- Shapes ---- */

/* A model may fold further axes into its first one. Each row's labels are then taken flat. */
bool labels_shape(const dataset *data, ferry_shape all, ferry_shape *row) {
    int64_t count = ferry_shape_count(&all);
    int64_t rows = dataset_full_share(data);
    int64_t first = all.rank > 0 ? all.dims[0] : 1;
    *row = first == rows && all.rank > 0 ? shape_without_axis(all, 0) : FERRY_SHAPE(count / rows);
    /* Steps before rows, as recurrent layers give them, would meet other rows' labels. */
    const ferry_array *labels = dataset_labels(data)->array;
    bool rows_second = labels && rows > 1 && first != rows && all.rank > 1 && all.dims[1] == rows &&
                       labels->info.shape.rank > 1 && labels->info.shape.dims[1] == first;
    return count > 0 && first % rows == 0 && !rows_second;
}

static ferry_status refuse_result(const dataset *data, ferry_value logits, bool has_classes,
                                  ferry_error *error) {
    ferry_shape shape = ferry_shape_of(logits);
    return FAIL(error, FERRY_ERROR_PROGRAM,
                "the model gives %s %s for %" PRId64
                " rows, but the loss takes real numbers with the rows first%s",
                ferry_type_name(ferry_type_of(logits)), shape_phrase(&shape).text,
                dataset_full_share(data),
                has_classes ? ", for each of two classes or more; for one, use bce or mse" : "");
}

/* `all` is the shape of a batch's labels. */
static ferry_status fit_field(dataset *data, const ferry_training *training, ferry_value logits,
                              ferry_shape all, ferry_error *error) {
    field *labels = dataset_labels(data);
    bool has_classes = training->loss == FERRY_LOSS_CROSS_ENTROPY;
    if (!labels_shape(data, all, &labels->shape)) {
        return refuse_result(data, logits, has_classes, error);
    }
    if (labels->array && array_row_length(labels->array) != ferry_shape_count(&labels->shape)) {
        const ferry_array_info *info = &labels->array->info;
        ferry_shape result = ferry_shape_of(logits);
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s has the shape %s, but the model gives %s for a batch, and %s", info->name,
                    shape_phrase(&info->shape).text, shape_phrase(&result).text,
                    has_classes ? "cross_entropy takes one class for each row of logits, or a "
                                  "probability for each logit"
                                : "the loss takes a target for each element of that");
    }
    const ferry_array_info *stored = ferry_array_describe(labels->array);
    if (stored && stored->ragged && stored->padding == IGNORED_LABEL && labels->type != FERRY_I64) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s has rows of different lengths, and only cross_entropy with a class for "
                    "each position can leave their padding out",
                    stored->name);
    }
    TRY(field_fit(labels, training->layout, "target", error));
    return pixels_decide(data, labels, training, error);
}

/* ---- Classes and targets ---- */

typedef struct label_range {
    double least, greatest;
    int64_t least_row, greatest_row; /* counted from 1 */
    int64_t ignored;
    bool fractional;
} label_range;

static ferry_status widen_range(const field *labels, bool classes, int64_t index, double label,
                                label_range *range, ferry_error *error) {
    int64_t row = index / (int64_t)labels->length + 1;
    if (!isfinite(label) || (classes && label != floor(label))) {
        return FAIL(error, FERRY_ERROR_DATA, "%s: the label %.9g in row %" PRId64 " is not %s",
                    labels->array->info.name, label, row,
                    classes ? "a class's number; for real targets, use the loss mse" : "finite");
    }
    range->fractional |= label != floor(label);
    if (label < range->least) {
        range->least = label;
        range->least_row = row;
    }
    if (label > range->greatest) {
        range->greatest = label;
        range->greatest_row = row;
    }
    return FERRY_OK;
}

static ferry_status measure_labels(const field *labels, bool classes, label_range *range,
                                   ferry_error *error) {
    int64_t total = ferry_shape_count(&labels->array->info.shape);
    *range = (label_range){.least = INFINITY, .greatest = -INFINITY};
    double chunk[1024];
    for (int64_t first = 0; first < total; first += (int64_t)COUNT_OF(chunk)) {
        size_t count =
            total - first < (int64_t)COUNT_OF(chunk) ? (size_t)(total - first) : COUNT_OF(chunk);
        TRY(array_read_elements(labels->array, first, count, FERRY_F64, chunk, error));
        for (size_t index = 0; index < count; index++) {
            double label = chunk[index];
            bool known = label >= range->least && label <= range->greatest &&
                         ((range->fractional && !classes) || label == floor(label));
            if (classes && label == IGNORED_LABEL) {
                range->ignored++;
            } else if (!known) {
                TRY(widen_range(labels, classes, first + (int64_t)index, label, range, error));
            }
        }
    }
    return FERRY_OK;
}

static ferry_status check_words(const ferry_array *labels, ferry_loss loss, double classes,
                                ferry_error *error) {
    const ferry_array_info *info = &labels->info;
    if ((double)info->class_count > classes) {
        phrase model;
        (void)snprintf(model.text, sizeof model.text, "the model has %.0f classes", classes);
        return FAIL(
            error, FERRY_ERROR_DATA, "%s has %zu different labels, from '%s' to '%s', but %s%s%s",
            info->name, info->class_count, info->class_names[0],
            info->class_names[info->class_count - 1],
            loss == FERRY_LOSS_MSE ? "mse takes numbers, and words have no order" : model.text,
            labels->look_alikes ? "; " : "", labels->look_alikes ? labels->look_alikes : "");
    }
    if (labels->look_alikes && (double)info->class_count != classes) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s; spell them alike, or give --classes %zu to keep them apart",
                    labels->look_alikes, info->class_count);
    }
    return FERRY_OK;
}

/* Only where they fit in no other way are classes taken to count from 1 unasked. */
static bool counts_from_one(const dataset *data, const ferry_training *training,
                            const label_range *range, double classes) {
    if (dataset_labels(data)->array->info.class_count) {
        return false;
    }
    const dataset *like = data->like;
    if (like && dataset_labels(like)->array && !like->reading.probabilities) {
        return like->reading.from_one;
    }
    return training->classes_from_one ||
           (range->least == 1 && range->greatest == classes && !range->fractional);
}

static ferry_status check_range(dataset *data, const ferry_training *training, ferry_error *error) {
    const field *labels = dataset_labels(data);
    const char *name = labels->array->info.name;
    label_reading *reading = &data->reading;
    double classes = data->classes ? (double)data->classes : 2;
    label_range range;
    TRY(check_words(labels->array, training->loss, classes, error));
    TRY(measure_labels(labels, data->classes > 0, &range, error));
    reading->ignores = range.ignored > 0;
    if (range.ignored == reading->terms * data->all_rows) {
        return FAIL(error, FERRY_ERROR_DATA, "%s: every label is -100, so none counts", name);
    }
    if (training->loss == FERRY_LOSS_MSE || labels->scales_bytes) {
        return FERRY_OK;
    }
    reading->from_one = counts_from_one(data, training, &range, classes);
    double first = reading->from_one;
    bool low = range.least < first;
    if (!low && range.greatest <= classes + first - 1) {
        return FERRY_OK;
    }
    bool would_fit = !reading->from_one && range.least >= 1 && range.greatest == classes;
    return FAIL(
        error, FERRY_ERROR_DATA,
        "%s: the label %.9g in row %" PRId64 " is out of range: %s from %.0f to %.0f%s", name,
        low ? range.least : range.greatest, low ? range.least_row : range.greatest_row,
        data->classes ? "the model has classes" : "bce takes targets", first, classes + first - 1,
        would_fit ? "; if they count from 1, give --classes-from-one" : "");
}

/* ---- Probabilities ---- */

/* The first place at which a row's labels are no distribution along an axis. */
typedef struct bad_sum {
    int64_t row; /* counted from 1, or 0 while there is none */
    double sum;  /* NaN for a negative label */
} bad_sum;

static void add_up(const field *labels, const void *numbers, int64_t classes, int64_t stride,
                   int64_t row, bad_sum *bad) {
    const double rounding = 0.05; /* as of a table with two decimals */
    for (int64_t term = 0; !bad->row && term < (int64_t)labels->length / classes; term++) {
        int64_t first = term / stride * classes * stride + term % stride;
        double sum = 0;
        for (int64_t which = 0; which < classes; which++) {
            double label = element_real(labels->type, numbers, first + which * stride);
            sum += label >= 0 ? label : NAN;
        }
        *bad = fabs(sum - 1) <= rounding ? *bad : (bad_sum){row + 1, sum};
    }
}

/* `bad` has a place for each axis of the logits. */
static ferry_status find_bad_sums(const dataset *data, const ferry_shape *logits, zone *zone,
                                  bad_sum *bad, ferry_error *error) {
    const field *labels = dataset_labels(data);
    float *scratch = ZONE_ARRAY(zone, float, field_scratch_length(labels));
    void *numbers = zone_allocate(zone, labels->size, 1);
    if (!scratch || !numbers) {
        return FAIL_MEMORY(error);
    }
    for (int64_t row = 0; row < data->all_rows; row++) {
        TRY(field_read(labels, &row, 1, scratch, numbers, error));
        for (int axis = logits->rank > 1; axis < logits->rank; axis++) {
            add_up(labels, numbers, logits->dims[axis], shape_count_after(logits, axis), row,
                   &bad[axis]);
        }
    }
    return FERRY_OK;
}

static ferry_status fit_probabilities(dataset *data, const ferry_training *training,
                                      ferry_value logits, zone *zone, int *axis,
                                      ferry_error *error) {
    ferry_shape shape = ferry_shape_of(logits);
    bad_sum bad[FERRY_MAX_RANK] = {{0}};
    bool sums_to_one[FERRY_MAX_RANK];
    TRY(fit_field(data, training, logits, shape, error));
    TRY(find_bad_sums(data, &shape, zone, bad, error));
    for (size_t at = 0; at < COUNT_OF(bad); at++) {
        sums_to_one[at] = !bad[at].row;
    }
    TRY(class_axis_find(data, training, logits, sums_to_one, axis, error));
    if (sums_to_one[*axis] || shape.dims[*axis] < 2) {
        return FERRY_OK;
    }
    phrase fault = {"are not all from 0 to 1"};
    if (!isnan(bad[*axis].sum)) {
        (void)snprintf(fault.text, sizeof fault.text, "add up to %.6g, not 1", bad[*axis].sum);
    }
    return FAIL(error, FERRY_ERROR_DATA,
                "%s has a label for each logit, which cross_entropy takes as probabilities, but "
                "those in row %" PRId64 " %s; for labels that do not exclude each other use the "
                "loss bce, and for real targets mse",
                dataset_labels(data)->array->info.name, bad[*axis].row, fault.text);
}

/* ---- Each loss's labels ---- */

static ferry_status fit_classes(dataset *data, const ferry_training *training, ferry_value logits,
                                zone *zone, ferry_error *error) {
    field *labels = dataset_labels(data);
    label_reading *reading = &data->reading;
    ferry_shape shape = ferry_shape_of(logits);
    int axis = 0;
    if (ferry_shape_count(&shape) < 2 * dataset_full_share(data)) {
        return refuse_result(data, logits, true, error);
    }
    reading->probabilities =
        labels->array &&
        array_row_length(labels->array) * dataset_full_share(data) == ferry_shape_count(&shape);
    TRY(reading->probabilities ? fit_probabilities(data, training, logits, zone, &axis, error)
                               : class_axis_find(data, training, logits, NULL, &axis, error));
    data->classes = shape.dims[axis];
    reading->later_axes = shape.rank - 1 - axis;
    reading->stride = shape_count_after(&shape, axis);
    if (data->classes < 2) {
        return refuse_result(data, logits, true, error);
    }
    if (reading->probabilities) {
        return FERRY_OK;
    }
    labels->type = FERRY_I64;
    return fit_field(data, training, logits, shape_without_axis(shape, axis), error);
}

static ferry_status fit_labels(dataset *data, const ferry_training *training, ferry_value logits,
                               zone *zone, ferry_error *error) {
    field *labels = dataset_labels(data);
    label_reading *reading = &data->reading;
    bool has_classes = training->loss == FERRY_LOSS_CROSS_ENTROPY;
    labels->type = ferry_type_of(logits);
    if (!type_is(labels->type, TYPES_FLOAT)) {
        return refuse_result(data, logits, has_classes, error);
    }
    TRY(has_classes ? fit_classes(data, training, logits, zone, error)
                    : fit_field(data, training, logits, ferry_shape_of(logits), error));
    reading->terms = (int64_t)labels->length / (reading->probabilities ? data->classes : 1);
    if (labels->array && !reading->probabilities) {
        TRY(check_range(data, training, error));
    }
    if (labels->array && reading->from_one && !data->like && !training->classes_from_one) {
        log_message(zone->hooks, FERRY_LOG_INFO,
                    "%s counts its classes from 1, so the label 1 is the model's class 0",
                    labels->array->info.name);
    }
    reading->binary = training->loss == FERRY_LOSS_BCE;
    reading->ignores |= has_classes && training->next_row && !data->like;
    return class_weights_choose(data, training, zone, error);
}

ferry_status dataset_fit_result(dataset *data, const ferry_training *training, ferry_value logits,
                                zone *zone, ferry_error *error) {
    if (!dataset_has_labels(data)) {
        data->reading.terms = 1;
        return FERRY_OK;
    }
    return dataset_labels(data)->size ? FERRY_OK : fit_labels(data, training, logits, zone, error);
}
