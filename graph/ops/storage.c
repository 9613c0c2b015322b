/* The kernels that views need: making a view dense, and writing through one. */
#include "graph/ops/storage.h"

#include "graph/build.h"
#include "graph/ops/axes.h"
#include "graph/ops/families.h"

#include <ferry/ops.h>

#include <stdlib.h>
#include <string.h>

/* ---- copy ---- */

static ferry_status infer_copy(op_inference *inference) {
    inference->outputs[0] = inference->inputs[0];
    return FERRY_OK;
}

static void copy_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = gradient->output_gradients[0];
}

static bool has_room_for_pairs(ferry_value x) {
    return ferry_type_of(x) == FERRY_C64 && ferry_shape_of(x).rank < FERRY_MAX_RANK;
}

static void decompose_copy(op_call *call) {
    if (has_room_for_pairs(call->inputs[0])) {
        ferry_value pairs = BUILD(&op_copy, NULL, ferry_view_as_real(call->inputs[0]));
        call->outputs[0] = ferry_view_as_complex(pairs);
    }
}

static void copy_row(const kernel_row *row) {
    memmove(row->output, row->inputs[0],
            (size_t)row->count * ferry_type_size(row->node->outputs[0].type));
}

const op_descriptor op_copy = {
    .name = "copy",
    .paddle = "assign contiguous",
    .summary = "The elements of x, dense. Its input may have any strides on every device.",
    .input_count = 1,
    .types = TYPES_ALL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_copy,
    .bounds = bounds_unchanged,
    .gradient = copy_gradient,
    .decompose = decompose_copy,
    .row = copy_row,
};

/* ---- Places: an offset and strides over a dense base ---- */

static ferry_operand place_of(const ferry_attribute *attributes, ferry_type type,
                              const ferry_shape *shape) {
    ferry_operand place = {
        type, 0, *shape, {0}, .offset = attribute_named(attributes, "offset")->integer};
    memcpy(place.strides, attribute_named(attributes, "strides")->list.dims,
           (size_t)shape->rank * sizeof *place.strides);
    return place;
}

/* Whether the place names elements of a base of `count`, none of them twice: each stride must
 * step over all that the smaller ones span. */
static bool place_fits(const ferry_operand *place, int64_t count) {
    int64_t spans[FERRY_MAX_RANK];
    int64_t low = place->offset;
    int64_t high = place->offset;
    for (int axis = 0; axis < place->shape.rank && low >= 0 && high < count; axis++) {
        if (place->strides[axis] < -count || place->strides[axis] > count ||
            __builtin_mul_overflow(place->shape.dims[axis] - 1, place->strides[axis],
                                   &spans[axis]) ||
            spans[axis] < -count || spans[axis] > count) {
            return false;
        }
        *(spans[axis] < 0 ? &low : &high) += spans[axis];
    }
    if (low < 0 || high >= count) {
        return false;
    }
    for (int axis = 0; axis < place->shape.rank; axis++) {
        int64_t within = 0;
        for (int other = 0; other < place->shape.rank; other++) {
            if (other != axis && llabs(place->strides[other]) <= llabs(place->strides[axis])) {
                within += llabs(spans[other]);
            }
        }
        if (place->shape.dims[axis] > 1 && llabs(place->strides[axis]) <= within) {
            return false;
        }
    }
    return true;
}

static ferry_status check_place(const op_inference *inference, const ferry_shape *shape) {
    const ferry_operand *base = &inference->inputs[0];
    ferry_operand place = place_of(inference->attributes, base->type, shape);
    size_t size = 0;
    if (!shape_checked_size(base->type, shape, &size) ||
        LIST_OF(inference, "strides").rank != shape->rank || size == 0 ||
        !place_fits(&place, ferry_shape_count(&base->shape))) {
        return INFERENCE_FAIL(inference,
                              "the offset and strides do not name %s distinct elements "
                              "of %s",
                              shape_phrase(shape).text, shape_phrase(&base->shape).text);
    }
    return FERRY_OK;
}

/* The axis of a place of this shape that runs along the whole of an axis of the base, while its
 * other axes stay at one index of that; or AXIS_MOVED. */
static int axis_of_place(const ferry_node *node, const ferry_shape *shape, int base_axis) {
    ferry_operand base = operand_dense(node->inputs[0].type, &node->inputs[0].shape);
    ferry_operand place = place_of(node->attributes, base.type, shape);
    int64_t length = base.shape.dims[base_axis], stride = base.strides[base_axis];
    int64_t low = place.offset % (length * stride), high = low;
    int found = AXIS_MOVED;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t span = (shape->dims[axis] - 1) * place.strides[axis];
        if (length > 1 && shape->dims[axis] == length && place.strides[axis] == stride) {
            found = axis;
        } else if (place.strides[axis] % (length * stride) != 0) {
            *(span < 0 ? &low : &high) += span;
        }
    }
    return low >= 0 && high < stride ? found : AXIS_MOVED;
}

/* What steps over the base's axis with the rows takes steps of another size. */
static void resize_place(op_resizing *resizing, int base_axis) {
    const ferry_operand *input = &resizing->whole->inputs[0];
    int64_t block =
        input->shape.dims[base_axis] * operand_dense(input->type, &input->shape).strides[base_axis];
    int64_t resized = block / resizing->rows_before * resizing->rows_after;
    int64_t *offset = &INTEGER_OF(resizing, "offset");
    *offset = *offset / block * resized + *offset % block;
    ferry_shape *strides = &LIST_OF(resizing, "strides");
    for (int axis = 0; axis < strides->rank; axis++) {
        if (strides->dims[axis] % block == 0) {
            strides->dims[axis] = strides->dims[axis] / block * resized;
        }
    }
}

/* The axis of the base that axis_of_place pairs with this one, or AXIS_MOVED. */
static int axis_of_base(const ferry_node *node, const ferry_shape *shape, int axis) {
    for (int base_axis = 0; base_axis < node->inputs[0].shape.rank; base_axis++) {
        if (axis_of_place(node, shape, base_axis) == axis) {
            return base_axis;
        }
    }
    return AXIS_MOVED;
}

/* ---- read_view ---- */

static ferry_status infer_read_view(op_inference *inference) {
    const ferry_shape *shape = &LIST_OF(inference, "shape");
    inference->outputs[0] = (ferry_operand){.type = inference->inputs[0].type, .shape = *shape};
    return check_place(inference, shape);
}

static bool view_place(const ferry_operand *input, const ferry_attribute *attributes,
                       ferry_operand *result) {
    *result = place_of(attributes, result->type, &result->shape);
    result->offset += input->offset;
    return operand_is_dense(input);
}

static void read_view_gradient(op_gradient *gradient) {
    ferry_value base = gradient->forward.inputs[0];
    const ferry_attribute *attributes = gradient->forward.attributes;
    ferry_operand place =
        place_of(attributes, ferry_type_of(base), &attribute_named(attributes, "shape")->list);
    ferry_value zeros = ferry_full(base.entry, place.type, ferry_shape_of(base), 0);
    gradient->input_gradients[0] = build_write_view(zeros, &place, gradient->output_gradients[0]);
}

static int read_view_axes(const op_axis *query) {
    return axis_of_place(query->node, shape_after(query), query->axis);
}

static void resize_read_view(op_resizing *resizing) {
    const ferry_node *whole = resizing->whole;
    resize_place(resizing, axis_of_base(whole, &whole->outputs[0].shape, resizing->axis));
    resize_shape(resizing);
}

static const op_descriptor op_read_view = {
    .name = "read_view",
    .paddle = "as_strided",
    .summary = "Element (i, j, ...) is the one of x whose row-major index is offset + "
               "i * strides[0] + j * strides[1] + ... No element may be named twice.",
    .input_count = 1,
    .attributes = {{"offset", FERRY_ATTRIBUTE_INTEGER},
                   {"strides", FERRY_ATTRIBUTE_LIST},
                   {"shape", FERRY_ATTRIBUTE_LIST}},
    .types = TYPES_ALL,
    .infer = infer_read_view,
    .axes = read_view_axes,
    .resize = resize_read_view,
    .view = view_place,
    .gradient = read_view_gradient,
};

/* ---- write_view ---- */

static ferry_status infer_write_view(op_inference *inference) {
    const ferry_operand *source = &inference->inputs[1];
    if (source->type != inference->inputs[0].type) {
        return INFERENCE_FAIL(inference, "cannot write %s into %s", ferry_type_name(source->type),
                              ferry_type_name(inference->inputs[0].type));
    }
    inference->outputs[0] = inference->inputs[0];
    return check_place(inference, &source->shape);
}

static void write_view_gradient(op_gradient *gradient) {
    const ferry_attribute *attributes = gradient->forward.attributes;
    ferry_value whole = gradient->output_gradients[0];
    ferry_shape shape = ferry_shape_of(gradient->forward.inputs[1]);
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] =
            BUILD(&op_read_view,
                  ATTRIBUTES(*attribute_named(attributes, "offset"),
                             *attribute_named(attributes, "strides"), LIST(shape)),
                  whole);
    }
    if (gradient->wanted[0]) {
        ferry_operand place = place_of(attributes, ferry_type_of(whole), &shape);
        ferry_value zeros = ferry_full(whole.entry, place.type, shape, 0);
        gradient->input_gradients[0] = build_write_view(whole, &place, zeros);
    }
}

static void decompose_write_view(op_call *call) {
    if (!has_room_for_pairs(call->inputs[0]) || !has_room_for_pairs(call->inputs[1])) {
        return;
    }
    ferry_shape shape = ferry_shape_of(call->inputs[1]);
    ferry_operand place = place_of(call->attributes, FERRY_F32, &shape);
    place.offset *= 2;
    for (int axis = 0; axis < shape.rank; axis++) {
        place.strides[axis] *= 2;
    }
    place.shape.dims[shape.rank] = 2;
    place.strides[place.shape.rank++] = 1;
    ferry_value base = ferry_view_as_real(call->inputs[0]);
    ferry_value source = ferry_view_as_real(call->inputs[1]);
    call->outputs[0] = ferry_view_as_complex(build_write_view(base, &place, source));
}

static bool write_view_reference(const kernel_call *call) {
    const ferry_operand *base = &call->node->inputs[0];
    const ferry_operand *source = &call->node->inputs[1];
    char *result = kernel_data(call, &call->node->outputs[0]);
    if (result != kernel_data(call, base)) {
        operand_gather(base, call->buffers[base->buffer], result);
    }
    ferry_operand place = place_of(call->node->attributes, source->type, &source->shape);
    const char *from = kernel_data(call, source);
    int64_t size = (int64_t)ferry_type_size(source->type);
    for (int64_t at = ferry_shape_count(&source->shape); at-- > 0;) {
        memcpy(result + (place.offset + operand_position(&place, at)) * size,
               from + operand_position(source, at) * size, (size_t)size);
    }
    return true;
}

static int write_view_axes(const op_axis *query) {
    const ferry_shape *source = &query->node->inputs[1].shape;
    if (query->input == 1) {
        return axis_of_base(query->node, source, query->axis);
    }
    return axis_of_place(query->node, source, query->axis) < 0 ? AXIS_MOVED : query->axis;
}

static void resize_write_view(op_resizing *resizing) {
    resize_place(resizing, resizing->axis);
}

static const op_descriptor op_write_view = {
    .name = "write_view",
    .paddle = "set_value set_value_with_tensor",
    .summary = "Inputs: base, source. The base, in which element (i, j, ...) of the source "
               "replaces the one whose row-major index is offset + i * strides[0] + "
               "j * strides[1] + ... No element is named twice.",
    .input_count = 2,
    .attributes = {{"offset", FERRY_ATTRIBUTE_INTEGER}, {"strides", FERRY_ATTRIBUTE_LIST}},
    .types = TYPES_ALL,
    .traits = OP_STRIDED,
    .overwrites = {1},
    .infer = infer_write_view,
    .axes = write_view_axes,
    .resize = resize_write_view,
    .gradient = write_view_gradient,
    .decompose = decompose_write_view,
    .reference = write_view_reference,
};

ferry_value build_write_view(ferry_value base, const ferry_operand *place, ferry_value source) {
    if (ferry_shape_count(&place->shape) == 0) {
        return base;
    }
    ferry_shape strides = {.rank = place->shape.rank};
    for (int axis = 0; axis < strides.rank; axis++) {
        strides.dims[axis] = place->shape.dims[axis] > 1 ? place->strides[axis] : 0;
    }
    return BUILD(&op_write_view, ATTRIBUTES(INTEGER(place->offset), LIST(strides)), base, source);
}

const op_descriptor *const storage_ops[] = {&op_copy, &op_read_view, &op_write_view, NULL};
