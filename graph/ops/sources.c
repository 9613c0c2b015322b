/* Ops that make a tensor from nothing, or change its type. */
#include "base/float_mode.h"
#include "graph/ops/rules.h"

static ferry_status infer_type(op_inference *inference, uint32_t types) {
    int64_t type = INTEGER_OF(inference, "type");
    if (type < 0 || type > FERRY_C64) {
        return INFERENCE_FAIL(inference, "%" PRId64 " is not a type", type);
    }
    if (!type_is((ferry_type)type, types)) {
        return INFERENCE_FAIL(inference, "cannot give %s", ferry_type_name((ferry_type)type));
    }
    inference->outputs[0].type = (ferry_type)type;
    return FERRY_OK;
}

static ferry_status infer_source(op_inference *inference, uint32_t types,
                                 const ferry_shape *shape) {
    TRY(infer_type(inference, types));
    size_t size;
    if (!shape_checked_size(inference->outputs[0].type, shape, &size)) {
        return INFERENCE_FAIL(inference, "the shape %s is negative or too large",
                              shape_phrase(shape).text);
    }
    inference->outputs[0].shape = *shape;
    return FERRY_OK;
}

static ferry_status infer_full(op_inference *inference) {
    return infer_source(inference, TYPES_REAL, &LIST_OF(inference, "shape"));
}

const op_descriptor op_full = {
    .name = "full",
    .onnx = "ConstantOfShape",
    .paddle = "fill_constant full_like fill_any_like fill fill_any",
    .summary = "() -> a tensor of `type`, a ferry_type, and `shape`. Each element is `real` for "
               "a floating-point type, and `integer` for any other.",
    .attributes = {AN_INTEGER("type"), A_LIST("shape"), A_REAL("real"), AN_INTEGER("integer")},
    .traits = OP_ELEMENTWISE | OP_FILL | OP_REPEATS,
    .infer = infer_full,
    .resize = resize_shape,
    .row = reference_full,
};

ferry_value ferry_full(ferry_entry *entry, ferry_type type, ferry_shape shape, double number) {
    DEFAULT_FLOAT_MODE();
    if (type == FERRY_C64) {
        return complex_from_real(ferry_full(entry, FERRY_F32, shape, number));
    }
    if (ferry_type_size(type) && !type_is(type, TYPES_FLOAT)) {
        union {
            uint64_t u64;
            uint32_t u32;
            uint16_t u16;
        } element = {0};
        element_set_real(type, &element, 0, number);
        return ferry_full_integer(entry, type, shape, element_integer(type, &element, 0));
    }
    return build_node(entry, &op_full, NULL, 0,
                      ATTRIBUTES(INTEGER(type), LIST(shape), REAL(number), INTEGER(0)), NULL);
}

ferry_value ferry_full_integer(ferry_entry *entry, ferry_type type, ferry_shape shape,
                               int64_t number) {
    DEFAULT_FLOAT_MODE();
    if (!ferry_type_size(type) || !type_is(type, TYPES_INTEGER | TYPES_BOOL)) {
        return ferry_full(entry, type, shape, (double)number);
    }
    return build_node(entry, &op_full, NULL, 0,
                      ATTRIBUTES(INTEGER(type), LIST(shape), REAL(0), INTEGER(number)), NULL);
}

static ferry_status infer_arange(op_inference *inference) {
    return infer_source(inference, TYPES_NUMBER, &FERRY_SHAPE(INTEGER_OF(inference, "count")));
}

static const op_descriptor op_arange = {
    .name = "arange",
    .onnx = "Range",
    .summary = "() -> 0, 1, ..., `count` - 1, cast from i64 to `type`.",
    .attributes = {AN_INTEGER("type"), AN_INTEGER("count")},
    .traits = OP_ELEMENTWISE | OP_FILL,
    .infer = infer_arange,
    .row = reference_arange,
};

ferry_value ferry_arange(ferry_entry *entry, ferry_type type, int64_t count) {
    return build_node(entry, &op_arange, NULL, 0, ATTRIBUTES(INTEGER(type), INTEGER(count)), NULL);
}

static ferry_status infer_cast(op_inference *inference) {
    inference->outputs[0].shape = inference->inputs[0].shape;
    return infer_type(inference, TYPES_REAL);
}

static void cast_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        ferry_cast(gradient->output_gradients[0], ferry_type_of(gradient->forward.inputs[0]));
}

const op_descriptor op_cast = {
    .name = "cast",
    .onnx = "CastLike",
    .summary = "(x) -> x as `type`. A float is rounded to the nearest. A float made an integer "
               "is cut towards zero and saturates, with 0 for NaN. An integer made narrower "
               "wraps. Anything but zero is true.",
    .input_count = 1,
    .attributes = {AN_INTEGER("type")},
    .types = TYPES_REAL,
    .traits = OP_ELEMENTWISE,
    .infer = infer_cast,
    .bounds = bounds_unchanged,
    .gradient = cast_gradient,
    .row = reference_cast,
};

ferry_value ferry_cast(ferry_value x, ferry_type type) {
    if (ferry_type_of(x) == type) {
        return x;
    }
    if (type == FERRY_C64) {
        return complex_from_real(ferry_cast(x, FERRY_F32));
    }
    if (is_complex(x)) {
        return ferry_cast(complex_real_part(x), type);
    }
    return BUILD(&op_cast, ATTRIBUTES(INTEGER(type)), x);
}

static ferry_status infer_dropout(op_inference *inference) {
    TRY(check_type(inference, 1, "step", FERRY_TYPE_BIT(FERRY_I64)));
    TRY(check_shape(inference, 1, "step", &FERRY_SCALAR));
    return infer_broadcast(inference);
}

/* The mask is computed again, not kept. */
static void dropout_gradient(op_gradient *gradient) {
    const op_call *forward = &gradient->forward;
    ferry_value inputs[] = {gradient->output_gradients[0], forward->inputs[1],
                            forward->inputs[forward->input_count - 1]};
    gradient->input_gradients[0] =
        build_node(NULL, gradient->op, inputs, forward->input_count, forward->attributes, NULL);
}

/* Some of a batch's rows draw the numbers that they would in the whole. */
static void resize_dropout(op_resizing *resizing) {
    if (!resizing->first_row.id || ferry_shape_count(&resizing->shape) == 0) {
        return;
    }
    ferry_value x = resizing->inputs[0];
    bool has_offset = resizing->op == &op_dropout_share;
    if (has_offset && INTEGER_OF(resizing, "gap")) {
        build_fail(x.entry, resizing->op->name, "a share cannot be split again");
        return;
    }
    int64_t row = resizing->inner * count_of(x, resizing->axis + 1, rank_of(x));
    resizing->op = &op_dropout_share;
    op_name_attributes(resizing->op, resizing->attributes, resizing->attributes);
    INTEGER_OF(resizing, "length") = row * resizing->rows_after;
    INTEGER_OF(resizing, "gap") = row * (resizing->rows_before - resizing->rows_after);
    ferry_value offset =
        ferry_mul(resizing->first_row, ferry_full_integer(x.entry, FERRY_I64, FERRY_SCALAR, row));
    resizing->inputs[2] = has_offset ? ferry_add(resizing->inputs[2], offset) : offset;
    resizing->input_count = 3;
}

const op_descriptor op_dropout = {
    .name = "dropout",
    .paddle = "dropout_nd",
    .summary = "(x, step) -> x * (u >= `probability` ? 1 / (1 - `probability`) : 0), where step "
               "is an i64 scalar. For the element with row-major index i, u = (r(r(`key`, step), "
               "i) >> 11) / 2^53, and r(s, n) is output n, from 0, of SplitMix64 seeded with s.",
    .input_count = 2,
    .attributes = {AN_INTEGER("key"), A_REAL_IN("probability", RANGE_UP_TO_ONE)},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_dropout,
    .resize = resize_dropout,
    .gradient = dropout_gradient,
    .row = reference_dropout,
    .tolerance = TOLERANCE_ROUNDING,
};

static ferry_status infer_dropout_share(op_inference *inference) {
    TRY(check_type(inference, 2, "offset", FERRY_TYPE_BIT(FERRY_I64)));
    if (!broadcasts_to(&inference->inputs[2].shape, &inference->inputs[0].shape)) {
        return INFERENCE_FAIL(inference, "the offset must broadcast to the shape of x");
    }
    if (INTEGER_OF(inference, "length") < 1 || INTEGER_OF(inference, "gap") < 0) {
        return INFERENCE_FAIL(inference, "the length must be positive, and the gap not negative");
    }
    return infer_dropout(inference);
}

const op_descriptor op_dropout_share = {
    .name = "dropout_share",
    .summary = "(x, step, offset) -> as `dropout`, for an x that is cut from a larger tensor: i + "
               "offset + floor(i / `length`) * `gap` stands for i. The offset is i64, and "
               "broadcasts to x. Whatever names `dropout` names this op too.",
    .input_count = 3,
    .attributes = {AN_INTEGER("key"), A_REAL_IN("probability", RANGE_UP_TO_ONE),
                   AN_INTEGER("length"), AN_INTEGER("gap")},
    .types = TYPES_FLOAT,
    .traits = OP_ELEMENTWISE,
    .infer = infer_dropout_share,
    .resize = resize_dropout,
    .variant_of = &op_dropout,
    .gradient = dropout_gradient,
    .row = reference_dropout,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value ferry_dropout(ferry_value x, const char *name, double probability) {
    if (!build_ok(x) || probability == 0) {
        return ferry_clone(x);
    }
    if (!name) {
        return build_fail(x.entry, "dropout", "needs a name, which decides its mask");
    }
    uint64_t key = build_random_key(x.entry, build_name(x.entry, name, "mask"));
    return BUILD(&op_dropout, ATTRIBUTES(INTEGER((int64_t)key), REAL(probability)), x,
                 build_random_step(x.entry));
}

const op_descriptor *const source_ops[] = {
    &op_full, &op_arange, &op_cast, &op_dropout, &op_dropout_share, NULL,
};
