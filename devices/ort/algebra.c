#include "devices/ort/algebra.h"

static ferry_shape joint_shape(ferry_shape a, ferry_shape b) {
    (void)shape_broadcast(&a, &b, &a);
    return a;
}

ort_value ort_unary(ort_model *model, const char *op, ort_value x) {
    return ORT_NODE(model, op, x.type, x.shape, x);
}

ort_value ort_binary(ort_model *model, const char *op, ort_value a, ort_value b) {
    return ORT_NODE(model, op, a.type, joint_shape(a.shape, b.shape), a, b);
}

ort_value ort_compare(ort_model *model, const char *op, ort_value a, ort_value b) {
    return ORT_NODE(model, op, FERRY_BOOL, joint_shape(a.shape, b.shape), a, b);
}

/* More providers have Equal than IsNaN. */
ort_value ort_is_nan(ort_model *model, ort_value x) {
    return ort_unary(model, "Not", ort_compare(model, "Equal", x, x));
}

ort_value ort_where(ort_model *model, ort_value condition, ort_value a, ort_value b) {
    ferry_shape shape = joint_shape(condition.shape, joint_shape(a.shape, b.shape));
    return ORT_NODE(model, "Where", a.type, shape, condition, a, b);
}

ort_value ort_cast(ort_model *model, ort_value x, ferry_type type) {
    if (x.type != type) {
        x = ORT_NODE(model, "Cast", type, x.shape, x);
        ort_set_integer(model, "to", ort_type_number(type));
    }
    return x;
}

ort_value ort_as_number(ort_model *model, ort_value x) {
    return x.type == FERRY_BOOL ? ort_cast(model, x, FERRY_I32) : x;
}

ort_value ort_reduce(ort_model *model, const char *op, ort_value x, ferry_shape axes) {
    ferry_shape shape = x.shape;
    for (int at = 0; at < axes.rank; at++) {
        shape.dims[axes.dims[at]] = 1;
    }
    return shape_equal(&shape, &x.shape)
               ? x
               : ORT_NODE(model, op, x.type, shape, x, ort_list(model, axes));
}

/* ---- Quantisation ---- */

static ort_value convert(ort_model *model, const char *op, ferry_type type, ort_value x,
                         const ort_form *form) {
    ort_value y = ORT_NODE(model, op, type, x.shape, x, form->scales, form->zero_points);
    if (form->scales.shape.rank) {
        ort_set_integer(model, "axis", form->axis);
    }
    return y;
}

ort_value ort_quantize(ort_model *model, ort_value x, const ort_form *form) {
    ort_value levels = convert(model, "QuantizeLinear", form->zero_points.type, x, form);
    levels.form = form->scales.shape.rank ? NULL : zone_copy(model->zone, form, sizeof *form);
    return levels;
}

ort_value ort_dequantize(ort_model *model, ort_value levels, const ort_form *form) {
    return convert(model, "DequantizeLinear", FERRY_F32, levels, form);
}

static ort_value to_move(ort_model *model, ort_value x) {
    return x.form ? ort_dequantize(model, x, x.form) : x;
}

static ort_value moved(ort_model *model, ort_value y, const ort_form *form) {
    return form ? ort_quantize(model, y, form) : y;
}

ort_value ort_own_value(ort_model *model, ort_value x) {
    bool taken = !x.computed || map_find_name(&model->output_names, x.name) >= 0;
    return taken ? moved(model, to_move(model, x), x.form) : x;
}

/* ---- Moving elements ---- */

static ort_value give_shape(ort_model *model, const char *op, ort_value x, ferry_shape shape) {
    ort_value from = to_move(model, x);
    return moved(model, ORT_NODE(model, op, from.type, shape, from, ort_list(model, shape)),
                 x.form);
}

ort_value ort_reshape(ort_model *model, ort_value x, ferry_shape shape) {
    if (shape_equal(&x.shape, &shape)) {
        return x;
    }
    return x.data ? ort_constant(model, x.type, shape, x.data)
                  : give_shape(model, "Reshape", x, shape);
}

ort_value ort_flatten(ort_model *model, ort_value x) {
    return ort_reshape(model, x, SHAPE_OF(ferry_shape_count(&x.shape)));
}

ort_value ort_expand(ort_model *model, ort_value x, ferry_shape shape) {
    return ferry_shape_count(&x.shape) == ferry_shape_count(&shape)
               ? ort_reshape(model, x, shape)
               : give_shape(model, "Expand", x, shape);
}

ort_value ort_transpose(ort_model *model, ort_value x, ferry_shape order) {
    if (x.transposition) {
        for (int axis = 0; axis < order.rank; axis++) {
            order.dims[axis] = x.transposition->order.dims[order.dims[axis]];
        }
        x = x.transposition->source;
    }
    ferry_shape shape = x.shape;
    bool moves = false;
    for (int axis = 0; axis < order.rank; axis++) {
        shape.dims[axis] = x.shape.dims[order.dims[axis]];
        moves |= order.dims[axis] != axis;
    }
    if (moves) {
        ort_transposition made = {x, order};
        ort_value from = to_move(model, x);
        ort_value y = ORT_NODE(model, "Transpose", from.type, shape, from);
        ort_set_integers(model, "perm", order.dims, order.rank);
        x = moved(model, y, x.form);
        x.transposition = zone_copy(model->zone, &made, sizeof made);
    }
    return x;
}

ort_value ort_slice(ort_model *model, ort_value x, ferry_shape shape, const int64_t *starts,
                    const int64_t *steps) {
    ferry_shape firsts = {0}, ends = {0}, axes = {0}, strides = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t first = starts ? starts[axis] : 0;
        int64_t step = steps ? steps[axis] : 1;
        if (shape.dims[axis] == x.shape.dims[axis] && step == 1) {
            continue;
        }
        int64_t end = first + (shape.dims[axis] - 1) * step + (step < 0 ? -1 : 1);
        firsts.dims[firsts.rank++] = first;
        /* A negative end counts from the axis's own. */
        ends.dims[ends.rank++] = end < 0 ? end - x.shape.dims[axis] : end;
        axes.dims[axes.rank++] = axis;
        strides.dims[strides.rank++] = step;
    }
    if (!axes.rank) {
        return x;
    }
    ort_value from = to_move(model, x);
    return moved(model,
                 ORT_NODE(model, "Slice", from.type, shape, from, ort_list(model, firsts),
                          ort_list(model, ends), ort_list(model, axes), ort_list(model, strides)),
                 x.form);
}
