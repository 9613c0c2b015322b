/* The loss and the accuracy of a batch, by its data set's reading of the labels. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/layout.h"
#include "graph/build.h"

enum {
    MANY_CLASSES = 4096 /* from which the compiler slices a loss whose logits are not fetched */
};

static bool fetches_choices(const dataset *data) {
    return data->classes >= MANY_CLASSES;
}

static ferry_value with_classes_last(ferry_value logits, int axis) {
    ferry_axes order = {.rank = ferry_shape_of(logits).rank};
    for (int at = 0; at < order.rank; at++) {
        order.dims[at] = at == order.rank - 1 ? axis : at + (at >= axis);
    }
    return axis == order.rank - 1 ? logits : ferry_permute(logits, order);
}

/* The weights make the mean over a part's labels its share of the mean over those of the whole
 * batch that count. An ignored label's term may be infinite, so a weight of 0 is not enough.
 * The compiler computes no logits for a row that is dropped from the terms and from any `choices`.
 */
static ferry_value weighted_mean(ferry_value terms, ferry_value weights, ferry_value *choices) {
    weights = ferry_reshape(weights, ferry_shape_of(terms));
    ferry_value zero = ferry_scalar(terms, 0);
    ferry_value counted = ferry_greater(weights, zero);
    terms = ferry_where(counted, terms, zero);
    if (choices) {
        *choices = ferry_where(counted, *choices, ferry_scalar(*choices, 0));
    }
    return ferry_mean(ferry_mul(terms, weights), FERRY_ALL_AXES, false);
}

static ferry_value times(ferry_value x, double factor) {
    return ferry_mul(x, ferry_scalar(x, factor));
}

static ferry_value class_weights(const dataset *data, ferry_value logits) {
    ferry_type type = ferry_type_of(logits);
    void *weights = build_allocate(logits.entry, (size_t)data->classes, ferry_type_size(type));
    if (weights) {
        elements_convert(type, weights, FERRY_F64, data->reading.class_weights, data->classes);
    }
    return ferry_constant(logits.entry, type, FERRY_SHAPE(data->classes), weights);
}

/* Each term's loss against `shares` of the classes, which are last; or against all of them. */
static ferry_value soft_terms(const dataset *data, ferry_value logits, const ferry_value *shares) {
    ferry_value terms = ferry_log_softmax(logits, -1);
    terms = shares ? ferry_mul(*shares, terms) : terms;
    terms = data->reading.class_weights ? ferry_mul(terms, class_weights(data, logits)) : terms;
    return ferry_neg(ferry_sum(terms, FERRY_AXES(-1), false));
}

static ferry_value class_terms(const dataset *data, ferry_value logits, ferry_value classes) {
    ferry_value terms = ferry_cross_entropy_each(logits, classes);
    return data->reading.class_weights
               ? ferry_mul(terms, ferry_gather(class_weights(data, logits), 0, classes))
               : terms;
}

ferry_value loss_build(ferry_loss loss, const dataset *data, ferry_value logits, ferry_value labels,
                       ferry_value *judged) {
    const label_reading *reading = &data->reading;
    ferry_shape shape = ferry_shape_of(logits);
    if (loss != FERRY_LOSS_CROSS_ENTROPY) {
        ferry_value target = ferry_reshape(labels, shape);
        return loss == FERRY_LOSS_MSE ? ferry_mse(logits, target) : ferry_bce(logits, target);
    }
    int axis = shape.rank - 1 - reading->later_axes;
    if (axis < 0) {
        return ferry_cross_entropy(logits, labels); /* which reports the shapes */
    }
    logits = with_classes_last(logits, axis);
    ferry_value terms;
    if (reading->probabilities) {
        ferry_value shares = with_classes_last(ferry_reshape(labels, shape), axis);
        terms = soft_terms(data, logits, &shares);
    } else {
        terms = class_terms(data, logits, ferry_reshape(labels, shape_without_axis(shape, axis)));
    }
    if (reading->smoothing > 0) {
        terms = ferry_add(
            times(terms, 1 - reading->smoothing),
            times(soft_terms(data, logits, NULL), reading->smoothing / (double)data->classes));
    }
    ferry_value *choices = fetches_choices(data) ? judged : NULL;
    if (choices) {
        *choices = ferry_argmax(logits, -1, false);
    }
    if (!reading->ignores) {
        return ferry_mean(terms, FERRY_ALL_AXES, false);
    }
    ferry_value weights =
        ferry_input(labels.entry, LABEL_WEIGHTS, FERRY_F32, ferry_shape_of(labels));
    return weighted_mean(terms, ferry_cast(weights, ferry_type_of(terms)), choices);
}

static int64_t likeliest_class(const dataset *data, ferry_type type, const void *numbers,
                               int64_t term) {
    int64_t stride = data->reading.stride;
    int64_t first = term / stride * data->classes * stride + term % stride;
    int64_t best = 0;
    for (int64_t other = 1; other < data->classes; other++) {
        if (element_real(type, numbers, first + other * stride) >
            element_real(type, numbers, first + best * stride)) {
            best = other;
        }
    }
    return best;
}

int64_t loss_count_right(const dataset *data, const batch *batch, ferry_type type,
                         const void *judged, ferry_class_score *scores) {
    const field *field = dataset_labels(data);
    const void *labels = batch->feeds[data->field_count - 1].data;
    int64_t right = 0;
    if (!dataset_has_labels(data)) {
        return 0;
    }
    for (int64_t term = 0; term < batch->row_count * data->reading.terms; term++) {
        if (!data->classes) {
            right += (element_real(type, judged, term) > 0) ==
                     (element_real(field->type, labels, term) > 0.5);
        } else if (!data->reading.ignores || batch->weights[term] > 0) {
            int64_t label = data->reading.probabilities
                                ? likeliest_class(data, field->type, labels, term)
                                : element_integer(field->type, labels, term);
            bool is_right =
                label == (fetches_choices(data) ? ((const int64_t *)judged)[term]
                                                : likeliest_class(data, type, judged, term));
            right += is_right;
            scores[label].labels++;
            scores[label].right += is_right;
        }
    }
    return right;
}
