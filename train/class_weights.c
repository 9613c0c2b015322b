/* What cross_entropy adds to the labels: smoothing, and a weight for each class. */
#include "train/trainer.h"

#include "base/element.h"

#include <inttypes.h>
#include <math.h>
#include <zlib.h>

static ferry_status count_classes(const dataset *data, zone *zone, double *counts,
                                  ferry_error *error) {
    const field *labels = dataset_labels(data);
    const label_reading *reading = &data->reading;
    float *scratch = ZONE_ARRAY(zone, float, field_scratch_length(labels));
    void *row = zone_allocate(zone, labels->size, 1);
    if (!scratch || !row) {
        return FAIL_MEMORY(error);
    }
    for (int64_t member = 0; member < data->rows; member++) {
        TRY(dataset_read_labels(data, member, scratch, row, error));
        for (int64_t at = 0; at < (int64_t)labels->length; at++) {
            double label = element_real(labels->type, row, at);
            if (reading->probabilities) {
                counts[at / reading->stride % data->classes] += label;
            } else if (label != IGNORED_LABEL) {
                counts[(int64_t)label - reading->from_one]++;
            }
        }
    }
    return FERRY_OK;
}

/* As scikit-learn's "balanced". A class that no row has keeps the weight 1. */
static ferry_status balance(const dataset *data, zone *zone, double *weights, ferry_error *error) {
    TRY(count_classes(data, zone, weights, error));
    double total = 0, present = 0;
    for (int64_t at = 0; at < data->classes; at++) {
        total += weights[at];
        present += weights[at] > 0;
    }
    for (int64_t at = 0; at < data->classes; at++) {
        weights[at] = weights[at] > 0 ? total / (present * weights[at]) : 1;
    }
    return FERRY_OK;
}

static ferry_status take_weights(const dataset *data, const ferry_training *training,
                                 double *weights, ferry_error *error) {
    if (training->class_weight_count != (size_t)data->classes) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "there are %zu class weights, but the model has %" PRId64 " classes",
                    training->class_weight_count, data->classes);
    }
    bool valid = true, any = false;
    for (int64_t at = 0; at < data->classes; at++) {
        weights[at] = training->class_weights[at];
        valid &= weights[at] >= 0 && weights[at] < 1e30;
        any |= weights[at] > 0;
    }
    return valid && any ? FERRY_OK
                        : FAIL(error, FERRY_ERROR_ARGUMENT,
                               "class weights must be finite and not negative, and not all 0");
}

ferry_status class_weights_check(const ferry_training *training, ferry_error *error) {
    TRY(LIST_NOT_NULL(training->class_weights, training->class_weight_count, error));
    if (!(training->label_smoothing >= 0 && training->label_smoothing <= 1)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "label smoothing is from 0 to 1, such as 0.1");
    }
    if (training->class_weight_count && training->balance_classes) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "class weights are either given or balanced");
    }
    bool any =
        training->label_smoothing > 0 || training->class_weight_count || training->balance_classes;
    return any && training->loss != FERRY_LOSS_CROSS_ENTROPY
               ? FAIL(error, FERRY_ERROR_ARGUMENT,
                      "label smoothing and class weights need the loss cross_entropy")
               : FERRY_OK;
}

ferry_status class_weights_choose(dataset *data, const ferry_training *training, zone *zone,
                                  ferry_error *error) {
    label_reading *reading = &data->reading;
    reading->smoothing = training->label_smoothing;
    if (data->like) {
        reading->class_weights = data->like->reading.class_weights;
    } else if (training->class_weight_count || training->balance_classes) {
        double *weights = ZONE_ARRAY(zone, double, (size_t)data->classes);
        if (!weights) {
            return FAIL_MEMORY(error);
        }
        TRY(training->balance_classes ? balance(data, zone, weights, error)
                                      : take_weights(data, training, weights, error));
        reading->class_weights = weights;
    }
    reading->ignores |= reading->class_weights && !reading->probabilities;
    return FERRY_OK;
}

const char *class_weights_describe(const dataset *data, const char *loss, zone *zone) {
    const label_reading *reading = &data->reading;
    if (reading->smoothing > 0) {
        loss = zone_format(zone, "%s with --label-smoothing %g", loss, reading->smoothing);
    }
    if (loss && reading->class_weights) {
        loss = zone_format(zone, "%s with --class-weights of the CRC %08lx", loss,
                           crc32_z(0, (const Bytef *)reading->class_weights,
                                   (size_t)data->classes * sizeof *reading->class_weights));
    }
    return loss;
}
