/* Complex arithmetic. Only the product is an op; the rest is built on real pairs, so that a device
 * needs no complex type. */
#include "graph/ops/rules.h"

bool is_complex(ferry_value x) {
    return ferry_type_of(x) == FERRY_C64;
}

static ferry_value pair_of(ferry_value like, float real, float imaginary) {
    return ferry_constant(like.entry, FERRY_F32, FERRY_SHAPE(2), (float[]){real, imaginary});
}

/* One part of each pair, on a last axis of length 1. */
static ferry_value part_of(ferry_value pairs, int part) {
    return ferry_slice(pairs, -1, part, part + 1, 1);
}

/* As in PyTorch, a complex gradient is the gradient of the real pair. */
static void complex_mul_gradient(op_gradient *gradient) {
    bool conjugate = INTEGER_OF(&gradient->forward, "conjugate");
    ferry_value dy = gradient->output_gradients[0], a = gradient->forward.inputs[0],
                b = gradient->forward.inputs[1];
    if (gradient->wanted[0]) {
        gradient->input_gradients[0] = complex_mul(dy, b, !conjugate);
    }
    if (gradient->wanted[1]) {
        gradient->input_gradients[1] =
            conjugate ? complex_mul(a, dy, true) : complex_mul(dy, a, true);
    }
}

/* (p, q) * (r, s) = (p, q) * r + (q, p) * (-s, s), which is elementwise throughout. */
static void decompose_complex_mul(op_call *call) {
    if (rank_of(call->inputs[0]) == FERRY_MAX_RANK || rank_of(call->inputs[1]) == FERRY_MAX_RANK) {
        return;
    }
    ferry_value a = ferry_view_as_real(call->inputs[0]), b = ferry_view_as_real(call->inputs[1]);
    float sign = INTEGER_OF(call, "conjugate") ? -1 : 1;
    ferry_value crossed = ferry_mul(part_of(b, 1), pair_of(b, -sign, sign));
    ferry_value straight = ferry_mul(a, part_of(b, 0));
    call->outputs[0] =
        ferry_view_as_complex(ferry_add(straight, ferry_mul(flipped(a, -1), crossed)));
}

static const op_descriptor op_complex_mul = {
    .name = "complex_mul",
    .summary = "(a, b) -> a * b, or with `conjugate` a times the conjugate of b.",
    ELEMENTWISE(2, TYPES_COMPLEX),
    .attributes = {A_FLAG("conjugate")},
    .gradient = complex_mul_gradient,
    .decompose = decompose_complex_mul,
    .row = reference_complex_mul,
    .tolerance = TOLERANCE_ROUNDING,
};

ferry_value complex_mul(ferry_value a, ferry_value b, bool conjugate_b) {
    return BUILD(&op_complex_mul, ATTRIBUTES(INTEGER(conjugate_b)), a, b);
}

ferry_value complex_by_parts(ferry_value (*builder)(ferry_value a, ferry_value b), ferry_value a,
                             ferry_value b) {
    ferry_value pairs = ferry_view_as_real(a);
    return ferry_view_as_complex(builder(pairs, ferry_view_as_real(b)));
}

static ferry_value greater_part(ferry_value pairs) {
    return ferry_stop_gradient(ferry_max(ferry_abs(pairs), FERRY_AXES(-1), true));
}

static ferry_value squared_length(ferry_value pairs) {
    return ferry_sum(ferry_mul(pairs, pairs), FERRY_AXES(-1), true);
}

/* This and complex_abs divide by the greater part first, so that no square overflows. */
ferry_value complex_div(ferry_value a, ferry_value b) {
    ferry_value pairs = ferry_view_as_real(b);
    ferry_value size = greater_part(pairs);
    ferry_value unit = ferry_div(pairs, size);
    ferry_value inverse = ferry_div(ferry_div(unit, squared_length(unit)), size);
    return complex_mul(a, ferry_view_as_complex(inverse), true);
}

ferry_value complex_abs(ferry_value x) {
    ferry_value pairs = ferry_view_as_real(x);
    ferry_value size = greater_part(pairs);
    ferry_value zero = is_zero(size), one = ferry_scalar(size, 1);
    ferry_value square = squared_length(ferry_div(pairs, ferry_where(zero, one, size)));
    return ferry_squeeze(ferry_mul(size, ferry_sqrt(ferry_where(zero, one, square))), -1);
}

ferry_value ferry_conj(ferry_value x) {
    if (!is_complex(x)) {
        return ferry_clone(x);
    }
    ferry_value pairs = ferry_view_as_real(x);
    return ferry_view_as_complex(ferry_mul(pairs, pair_of(x, 1, -1)));
}

ferry_value complex_from_real(ferry_value x) {
    ferry_value is_real = ferry_constant(x.entry, FERRY_BOOL, FERRY_SHAPE(2), (uint8_t[]){1, 0});
    return ferry_view_as_complex(only_where(is_real, ferry_unsqueeze(x, -1)));
}

ferry_value complex_real_part(ferry_value x) {
    return ferry_clone(ferry_squeeze(part_of(ferry_view_as_real(x), 0), -1));
}

const op_descriptor *const complex_ops[] = {
    &op_complex_mul,
    NULL,
};
