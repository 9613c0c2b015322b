#include "graph/ops/window.h"

#include "base/hooks.h"

/* The most that a stride, padding or dilation may be. Times any length, it still fits 62 bits. */
#define MAX_WINDOW_NUMBER (INT64_C(1) << 22)

#define NOT_SPATIAL "needs [batch, channels] and 1 to 3 spatial axes, not shape %s"

static bool is_spatial(const ferry_shape *shape) {
    return shape->rank >= 3 && shape->rank <= 2 + MAX_SPATIAL_AXES;
}

ferry_status check_spatial(op_inference *inference, const ferry_shape *shape) {
    return is_spatial(shape) ? FERRY_OK
                             : INFERENCE_FAIL(inference, NOT_SPATIAL, shape_phrase(shape).text);
}

static ferry_status check_window(op_inference *inference, int rank, const ferry_shape *size) {
    TRY(check_list(inference, "strides", "the strides", rank, 1, MAX_WINDOW_NUMBER));
    TRY(check_list(inference, "pads_before", "the padding", rank, 0, MAX_WINDOW_NUMBER));
    TRY(check_list(inference, "pads_after", "the padding", rank, 0, MAX_WINDOW_NUMBER));
    TRY(check_list(inference, "dilations", "the dilations", rank, 1, MAX_WINDOW_NUMBER));
    size_t bytes;
    if (size->rank != rank || !shape_checked_size(FERRY_F32, size, &bytes) || bytes == 0) {
        return INFERENCE_FAIL(inference, "%s is not the size of a window over %d axes",
                              shape_phrase(size).text, rank);
    }
    return FERRY_OK;
}

ferry_status infer_window(op_inference *inference, const ferry_shape *input,
                          const ferry_shape *size, bool ceil_mode, ferry_shape *output) {
    TRY(check_window(inference, input->rank - 2, size));
    *output = *input;
    for (int axis = 0; axis < size->rank; axis++) {
        int64_t stride = LIST_OF(inference, "strides").dims[axis];
        int64_t end = LIST_OF(inference, "pads_before").dims[axis] + input->dims[axis + 2];
        int64_t padded = end + LIST_OF(inference, "pads_after").dims[axis];
        int64_t extent = (size->dims[axis] - 1) * LIST_OF(inference, "dilations").dims[axis] + 1;
        int64_t room = padded - extent + (ceil_mode ? stride - 1 : 0);
        if (room < 0) {
            return INFERENCE_FAIL(inference,
                                  "a window that spans %" PRId64 " does not fit axis %d of shape "
                                  "%s, which is %" PRId64 " long with its padding",
                                  extent, axis + 2, shape_phrase(input).text, padded);
        }
        int64_t last = room / stride;
        output->dims[axis + 2] = ceil_mode && last * stride >= end ? last : last + 1;
    }
    return FERRY_OK;
}

ferry_status infer_from_size(op_inference *inference, const char *name, int64_t first,
                             int64_t second, ferry_shape *shape) {
    int rank = inference->inputs[0].shape.rank;
    TRY(check_list(inference, name, "the size", rank - 2, 0, MAX_TENSOR_SIZE));
    *shape = (ferry_shape){rank, {first, second}};
    for (int axis = 2; axis < rank; axis++) {
        shape->dims[axis] = LIST_OF(inference, name).dims[axis - 2];
    }
    size_t bytes;
    if (!shape_checked_size(inference->inputs[0].type, shape, &bytes)) {
        return INFERENCE_FAIL(inference, "the shape %s is too large", shape_phrase(shape).text);
    }
    return FERRY_OK;
}

ferry_shape spatial_size(ferry_shape shape) {
    ferry_shape size = {0};
    for (int axis = 2; axis < shape.rank; axis++) {
        size.dims[size.rank++] = shape.dims[axis];
    }
    return size;
}

ferry_value build_with_size(const op_gradient *gradient, const op_descriptor *op, size_t input,
                            const ferry_value *operands) {
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    size_t last = op_attribute_count(op) - 1;
    memcpy(attributes, gradient->forward.attributes, last * sizeof *attributes);
    attributes[last] = LIST(spatial_size(ferry_shape_of(gradient->forward.inputs[input])));
    return build_node(NULL, op, operands, op->input_count, attributes, NULL);
}

/* `usual` stands in for an empty list. */
static bool complete_list(ferry_value x, const char *op, const char *noun, ferry_shape usual,
                          ferry_shape *list) {
    int rank = rank_of(x) - 2;
    ferry_shape given = list->rank == 0 ? usual : *list;
    if (given.rank != 1 && given.rank != rank) {
        build_fail(x.entry, op,
                   "the window's %s needs one number, or one for each of %d axes, not %d", noun,
                   rank, given.rank);
        return false;
    }
    *list = (ferry_shape){.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        list->dims[axis] = given.dims[given.rank == 1 ? 0 : axis];
        if (list->dims[axis] < -MAX_WINDOW_NUMBER || list->dims[axis] > MAX_WINDOW_NUMBER) {
            build_fail(x.entry, op, "the window's %s %s is too large", noun,
                       shape_phrase(&given).text);
            return false;
        }
    }
    return true;
}

bool window_complete(ferry_value x, const char *op, const ferry_window *given, bool needs_size,
                     bool stride_is_size, ferry_window *options) {
    ferry_shape shape = ferry_shape_of(x), one = FERRY_SHAPE(1);
    *options = (ferry_window){0};
    if (!is_spatial(&shape)) {
        build_fail(x.entry, op, NOT_SPATIAL, shape_phrase(&shape).text);
        return false;
    }
    if (!copy_sized_struct(options, sizeof *options, given)) {
        build_fail(x.entry, op, "the window must come from FERRY_WINDOW, as this release has it");
        return false;
    }
    options->groups += options->groups == 0;
    return (!needs_size || complete_list(x, op, "size", FERRY_SCALAR, &options->size)) &&
           complete_list(x, op, "stride", stride_is_size ? options->size : one, &options->stride) &&
           complete_list(x, op, "padding", FERRY_SHAPE(0), &options->padding) &&
           complete_list(x, op, "padding", options->padding, &options->padding_after) &&
           complete_list(x, op, "dilation", one, &options->dilation);
}
