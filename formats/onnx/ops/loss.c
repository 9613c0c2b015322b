/* Losses inside a model. Their classes are on axis 1. */
#include "formats/onnx/ops/table.h"

enum reduction {
    REDUCE_MEAN,
    REDUCE_SUM,
    REDUCE_NONE
};

/* A gather would take the label -1 for the last class, and a lookup of zeros refuses it. */
static ferry_value refuse_negative(ferry_value terms, ferry_value labels, int64_t classes) {
    ferry_scope_begin(terms.entry, "labels");
    ferry_value zeros = ferry_full(terms.entry, ferry_type_of(terms), FERRY_SHAPE(classes, 1), 0);
    ferry_value checked = ferry_add(terms, ferry_squeeze(ferry_embedding(zeros, labels), -1));
    ferry_scope_end(terms.entry);
    return checked;
}

static ferry_value loss_of(onnx_call *call, ferry_value log_probabilities) {
    ferry_value labels = ferry_cast(call->inputs[1], FERRY_I64);
    ferry_value zero = ferry_scalar(log_probabilities, 0);
    ferry_value counted = ferry_full(call->entry, FERRY_BOOL, ferry_shape_of(labels), 1);
    const Onnx__Attribute *ignored = find_attribute(call, "ignore_index", KIND_INTEGER);
    if (ignored) {
        counted = ferry_not_equal(
            labels, ferry_constant(call->entry, FERRY_I64, FERRY_SCALAR, &ignored->integer));
        labels = ferry_where(counted, labels, ferry_scalar(labels, 0));
    }
    ferry_value weights = is_given(call->inputs[2]) ? ferry_gather(call->inputs[2], 0, labels)
                                                    : ferry_scalar(zero, 1);
    ferry_value picked = ferry_gather_elements(log_probabilities, 1, ferry_unsqueeze(labels, 1));
    ferry_value terms = ferry_neg(ferry_mul(ferry_squeeze(picked, 1), weights));
    terms = refuse_negative(terms, labels, ferry_shape_of(log_probabilities).dims[1]);
    terms = ferry_where(counted, terms, zero);
    int reduction = choice_attribute(call, "reduction", "mean sum none");
    if (reduction == REDUCE_NONE) {
        return terms;
    }
    ferry_value sum = ferry_sum(terms, FERRY_ALL_AXES, false);
    if (reduction == REDUCE_SUM) {
        return sum;
    }
    return ferry_div(sum, ferry_sum(ferry_where(counted, weights, zero), FERRY_ALL_AXES, false));
}

static void check_labels(onnx_call *call) {
    ferry_shape scores = ferry_shape_of(call->inputs[0]);
    ferry_shape labels = ferry_shape_of(ferry_unsqueeze(call->inputs[1], 1));
    scores.dims[1] = 1;
    call_require(call, shape_equal(&scores, &labels), "it needs one label for each row");
}

static void negative_log_likelihood(onnx_call *call) {
    check_labels(call);
    call->outputs[0] = loss_of(call, call->inputs[0]);
}

static void softmax_cross_entropy(onnx_call *call) {
    check_labels(call);
    call->outputs[1] = ferry_log_softmax(call->inputs[0], 1);
    call->outputs[0] = loss_of(call, call->outputs[1]);
}

const onnx_op onnx_loss_ops[] = {{"NegativeLogLikelihoodLoss", 2, 3, negative_log_likelihood,
                                  .attributes = "ignore_index reduction"},
                                 {"SoftmaxCrossEntropyLoss", 2, 3, softmax_cross_entropy,
                                  "ignore_index reduction", .extra_outputs = 1},
                                 {0}};
