/* Products of matrices. */
#include "graph/ops/rules.h"

/* The rows (0) or columns (1) of an operand, once transposed if it is to be. */
static int64_t side(const ferry_shape *shape, bool transpose, int which) {
    return shape->dims[shape->rank - 2 + (transpose ? 1 - which : which)];
}

/* `a` and `b` are the operands' shapes, of rank 2 or more. */
static bool batches_broadcast(ferry_shape a, ferry_shape b, ferry_shape *batches) {
    a.rank -= 2;
    b.rank -= 2;
    return shape_broadcast(&a, &b, batches);
}

static ferry_status infer_matmul(op_inference *inference) {
    const ferry_shape *a = &inference->inputs[0].shape, *b = &inference->inputs[1].shape;
    bool transpose_a = INTEGER_OF(inference, "transpose_a");
    bool transpose_b = INTEGER_OF(inference, "transpose_b");
    TRY(check_same_types(inference, 0, 2));
    TRY(check_rank(inference, 0, "first operand", 2));
    TRY(check_rank(inference, 1, "second operand", 2));
    ferry_shape shape;
    if (side(a, transpose_a, 1) != side(b, transpose_b, 0) || !batches_broadcast(*a, *b, &shape)) {
        return INFERENCE_FAIL(inference, "cannot multiply %s%s by %s%s", shape_phrase(a).text,
                              transpose_a ? " transposed" : "", shape_phrase(b).text,
                              transpose_b ? " transposed" : "");
    }
    shape.dims[shape.rank++] = side(a, transpose_a, 0);
    shape.dims[shape.rank++] = side(b, transpose_b, 1);
    return infer_output(inference, 0, &shape);
}

static void matmul_gradient(op_gradient *gradient) {
    ferry_value dy = gradient->output_gradients[0], a = gradient->forward.inputs[0],
                b = gradient->forward.inputs[1];
    bool transpose_a = INTEGER_OF(&gradient->forward, "transpose_a");
    bool transpose_b = INTEGER_OF(&gradient->forward, "transpose_b");
    if (gradient->wanted[0]) {
        ferry_value da = transpose_a ? matrix_product(b, transpose_b, dy, true)
                                     : matrix_product(dy, false, b, !transpose_b);
        gradient->input_gradients[0] = build_sum_to(da, ferry_shape_of(a));
    }
    if (gradient->wanted[1]) {
        ferry_value db = transpose_b ? matrix_product(dy, true, a, transpose_a)
                                     : matrix_product(a, !transpose_a, dy, false);
        gradient->input_gradients[1] = build_sum_to(db, ferry_shape_of(b));
    }
}

static double matmul_cost(const ferry_node *node) {
    return 2 * (double)ferry_shape_count(&node->outputs[0].shape) *
           (double)side(&node->inputs[0].shape, INTEGER_OF(node, "transpose_a"), 1);
}

static int matmul_axes(const op_axis *query) {
    int first = shape_before(query)->rank - 2, input = (int)query->input;
    if (query->axis < first) {
        return axes_aligned(query);
    }
    bool transposed = INTEGER_OF(query->node, input ? "transpose_b" : "transpose_a");
    int kept = first + (transposed ? 1 - input : input);
    return query->axis == kept ? shape_after(query)->rank - 2 + input : AXIS_COMBINED;
}

const op_descriptor op_matmul = {
    .name = "matmul",
    .onnx = "Gemm",
    .paddle = "matmul_v2 legacy_matmul matmul_with_flatten bmm",
    .summary = "(a [..., M, K], b [..., K, N]) -> their product [..., M, N]. Both have rank 2 or "
               "more, and their leading axes broadcast. With `transpose_a`, a is stored as "
               "[..., K, M]; with `transpose_b`, b is stored as [..., N, K].",
    .input_count = 2,
    .attributes = {A_FLAG("transpose_a"), A_FLAG("transpose_b")},
    .types = TYPES_NUMBER,
    .feature_axis = -1,
    .infer = infer_matmul,
    .axes = matmul_axes,
    .gradient = matmul_gradient,
    .reference = reference_matmul,
    .cost = matmul_cost,
    .tolerance = TOLERANCE_SUM,
};

/* Whether `x` is not dense, but would be with its last two axes swapped. */
static bool is_transposed(ferry_value x) {
    if (rank_of(x) < 2) {
        return false;
    }
    ferry_operand layout = build_layout(x), swapped = layout;
    for (int axis = layout.shape.rank - 2, other = axis + 1; axis < layout.shape.rank;
         axis++, other--) {
        swapped.shape.dims[axis] = layout.shape.dims[other];
        swapped.strides[axis] = layout.strides[other];
    }
    return !operand_is_dense(&layout) && operand_is_dense(&swapped);
}

static ferry_value untransposed(ferry_value x, bool *transpose) {
    if (!is_transposed(x)) {
        return x;
    }
    *transpose = !*transpose;
    return ferry_transpose(x, -2, -1);
}

ferry_value matrix_product(ferry_value a, bool transpose_a, ferry_value b, bool transpose_b) {
    a = untransposed(a, &transpose_a);
    b = untransposed(b, &transpose_b);
    return BUILD(&op_matmul, ATTRIBUTES(INTEGER(transpose_a), INTEGER(transpose_b)), a, b);
}

/* [..., K] by one matrix, as a single product of all rows. That is faster than a product for each
 * batch, and the matrix's gradient needs no sum over batches. */
static ferry_value rows_product(ferry_value x, ferry_value matrix, bool transpose) {
    if (rank_of(x) == 2) {
        return matrix_product(x, false, matrix, transpose);
    }
    ferry_value rows =
        ferry_reshape(x, FERRY_SHAPE(count_of(x, 0, rank_of(x) - 1), length_of(x, -1)));
    ferry_value product = matrix_product(rows, false, matrix, transpose);
    return ferry_reshape(product, shape_with(ferry_shape_of(x), -1, length_of(product, 1)));
}

ferry_value ferry_matmul(ferry_value a, ferry_value b) {
    if (!OPERANDS_OK("matmul", a, b)) {
        return FERRY_NONE;
    }
    ferry_shape left = ferry_shape_of(a), right = ferry_shape_of(b);
    if (left.rank == 0 || right.rank == 0 ||
        length_of(a, -1) != length_of(b, right.rank == 1 ? 0 : -2)) {
        return build_fail(a.entry, "matmul", "cannot multiply %s by %s", shape_phrase(&left).text,
                          shape_phrase(&right).text);
    }
    if (right.rank == 1) {
        return ferry_squeeze(rows_product(a, ferry_unsqueeze(b, 1), false), -1);
    }
    if (right.rank == 2) {
        return rows_product(a, b, false);
    }
    if (left.rank == 1) {
        return ferry_squeeze(matrix_product(ferry_unsqueeze(a, 0), false, b, false), -2);
    }
    return matrix_product(a, false, b, false);
}

ferry_value ferry_linear(ferry_value x, ferry_value weight, ferry_value bias) {
    if (!OPERANDS_OK("matmul", x, weight)) {
        return FERRY_NONE;
    }
    ferry_shape input = ferry_shape_of(x), weights = ferry_shape_of(weight);
    if (input.rank == 0 || weights.rank != 2 || length_of(x, -1) != weights.dims[1]) {
        return build_fail(
            x.entry, "matmul",
            "a weight [outputs, inputs] of shape %s does not fit an input of shape %s",
            shape_phrase(&weights).text, shape_phrase(&input).text);
    }
    ferry_value product = rows_product(x, weight, true);
    return bias.id ? ferry_add(product, bias) : product;
}

const op_descriptor *const matmul_ops[] = {
    &op_matmul,
    &op_leading_matmul,
    NULL,
};
