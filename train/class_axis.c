/* Finding the axis of the logits that holds the classes. It is the last, as in a language model, or
 * axis 1, as PyTorch's loss takes it. */
#include "train/trainer.h"

#include "base/layout.h"
#include "formats/array.h"
#include "graph/ops/families.h"
#include "graph/program.h"

#include <inttypes.h>

/* The axis of the bytes' owner that `axis` of the value runs along, or -1. */
static int owners_axis(const ferry_operand *view, int axis, const ferry_operand *owner) {
    for (int other = 0; other < owner->shape.rank; other++) {
        if (owner->shape.dims[other] == view->shape.dims[axis] &&
            owner->strides[other] == view->strides[axis]) {
            return other;
        }
    }
    return -1;
}

/* Whether the axis is that of the outputs of the model's last dense layer or convolution. */
static bool holds_outputs(ferry_value logits, int axis) {
    const ferry_entry *entry = logits.entry;
    for (int32_t value = handle_value(logits); value >= 0;) {
        const ferry_operand *view = entry->values.items[value].layout;
        const entry_value *owner = &entry->values.items[entry->values.items[value].buffer];
        const ferry_shape *shape = &owner->layout->shape;
        axis = owners_axis(view, axis, owner->layout);
        if (axis < 0 || owner->node < 0) {
            return false;
        }
        const entry_node *node = &entry->nodes.items[owner->node];
        int features = node->op->feature_axis;
        if (features) {
            return axis == features + (features < 0 ? shape->rank : 0);
        }
        bool keeps_axes = node->op->traits & OP_ELEMENTWISE || node->op == &op_log_softmax;
        value = -1;
        for (size_t at = node->input_count; keeps_axes && at-- > 0;) {
            int32_t input = node->inputs[at];
            value = shape_equal(&entry->values.items[input].layout->shape, shape) ? input : value;
        }
    }
    return false;
}

/* Whether the labels have a class for each place of the logits but along `axis`. */
static bool labels_fit(const dataset *data, ferry_shape logits, int axis) {
    field trial = *dataset_labels(data);
    trial.type = FERRY_I64;
    return labels_shape(data, shape_without_axis(logits, axis), &trial.shape) &&
           field_fit(&trial, FERRY_IMAGES_AS_MODEL, "target", NULL) == FERRY_OK;
}

ferry_status class_axis_find(const dataset *data, const ferry_training *training,
                             ferry_value logits, const bool *sums_to_one, int *axis,
                             ferry_error *error) {
    ferry_shape shape = ferry_shape_of(logits);
    int given = training->class_axis;
    if (given) {
        *axis = given < 0 ? given + shape.rank : given;
        return *axis >= 1 && *axis < shape.rank
                   ? FERRY_OK
                   : FAIL(error, FERRY_ERROR_ARGUMENT,
                          "the model gives %s, where axis %d cannot hold the classes",
                          shape_phrase(&shape).text, given);
    }
    if (data->like && dataset_labels(data->like)->array) {
        *axis = shape.rank - 1 - data->like->reading.later_axes;
        *axis = *axis < 0 ? 0 : *axis;
        return FERRY_OK;
    }
    int last = shape.rank - 1;
    while (last > 1 && shape.dims[last] == 1) {
        last--;
    }
    *axis = last;
    if (last <= 1 || shape.dims[1] == 1) {
        return FERRY_OK;
    }
    const ferry_array *labels = dataset_labels(data)->array;
    bool first_fits = sums_to_one ? sums_to_one[1] : !labels || labels_fit(data, shape, 1);
    bool last_fits = sums_to_one ? sums_to_one[last] : !labels || labels_fit(data, shape, last);
    if (first_fits != last_fits) {
        *axis = first_fits ? 1 : last;
        int other = first_fits ? last : 1;
        return sums_to_one && shape.dims[1] == shape.dims[last] && holds_outputs(logits, other)
                   ? FAIL(error, FERRY_ERROR_DATA,
                          "%s has its classes on axis %d, but the model's last layer has its "
                          "outputs on axis %d; move them to that axis, or if axis %d is meant, "
                          "give --class-axis %d",
                          labels->info.name, *axis, other, *axis, *axis)
                   : FERRY_OK;
    }
    /* A model in C has its classes last, as ferry_cross_entropy does, unless it shows otherwise. */
    if (holds_outputs(logits, 1)) {
        *axis = 1;
    } else if (first_fits && labels && training->onnx && !holds_outputs(logits, last)) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "the model gives %s, and %s fits both axis 1 and axis %d as that of the "
                    "classes; give --class-axis 1 or --class-axis %d",
                    shape_phrase(&shape).text, labels->info.name, last, last);
    }
    return FERRY_OK;
}
