/* A product of as many rows as the step has a use for. */
#include "graph/ops/quantize.h"
#include "graph/ops/rules.h"

static ferry_status infer_leading_matmul(op_inference *inference) {
    const ferry_operand *a = &inference->inputs[0], *b = &inference->inputs[1];
    ferry_shape weights = b->shape;
    bool transposed = INTEGER_OF(inference, "transpose_b");
    uint32_t narrow = a->type == FERRY_F32 ? TYPES_NARROW : 0;
    TRY(INTEGER_OF(inference, "blocks") && narrow
            ? check_blocks(inference, 1, &weights)
            : check_type(inference, 1, "weights", FERRY_TYPE_BIT(a->type) | narrow));
    TRY(check_type(inference, 2, "count", FERRY_TYPE_BIT(FERRY_I64)));
    TRY(check_shape(inference, 2, "count", &FERRY_SCALAR));
    if (a->shape.rank != 2 || weights.rank != 2 || a->shape.dims[1] != weights.dims[transposed]) {
        return INFERENCE_FAIL(inference, "cannot multiply %s by %s%s", shape_phrase(&a->shape).text,
                              shape_phrase(&weights).text, transposed ? " transposed" : "");
    }
    return infer_output(inference, 0, &FERRY_SHAPE(a->shape.dims[0], weights.dims[!transposed]));
}

static ferry_value leading_rows(const op_call *call, ferry_value x) {
    ferry_value rows = ferry_unsqueeze(ferry_arange(call->entry, FERRY_I64, length_of(x, 0)), 1);
    return only_where(ferry_less(rows, call->inputs[2]), x);
}

static ferry_value real_weights(const op_call *call) {
    ferry_value b = call->inputs[1];
    return ferry_type_of(b) == FERRY_U8
               ? ferry_dequantize_blocks(b, (ferry_block_type)INTEGER_OF(call, "blocks"))
               : ferry_cast(b, ferry_type_of(call->inputs[0]));
}

static void decompose_leading_matmul(op_call *call) {
    call->outputs[0] = leading_rows(call, matrix_product(call->inputs[0], false, real_weights(call),
                                                         INTEGER_OF(call, "transpose_b")));
}

static void leading_matmul_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value a = call->inputs[0], dy = leading_rows(call, gradient->output_gradients[0]);
    bool transposed = INTEGER_OF(call, "transpose_b");
    gradient->input_gradients[0] = matrix_product(dy, false, real_weights(call), !transposed);
    if (gradient->wanted[1]) {
        ferry_value db = matrix_product(transposed ? dy : a, true, transposed ? a : dy, false);
        gradient->input_gradients[1] = ferry_cast(db, ferry_type_of(call->inputs[1]));
    }
}

static double leading_matmul_cost(const ferry_node *node) {
    return 2 * (double)ferry_shape_count(&node->outputs[0].shape) *
           (double)node->inputs[0].shape.dims[1];
}

const op_descriptor op_leading_matmul = {
    .name = "leading_matmul",
    .summary = "(a [M, K], b, count) -> the first `count` rows of the `matmul` of a and b, and "
               "then rows of zeros. The count is an i64 scalar. Where a is f32, b may also be f16 "
               "or bf16, or with `blocks` as in `dequantize_blocks`.",
    .input_count = 3,
    .attributes = {A_FLAG("transpose_b"), AN_INTEGER("blocks")},
    .types = FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64),
    .infer = infer_leading_matmul,
    .gradient = leading_matmul_gradient,
    .decompose = decompose_leading_matmul,
    .variant_of = &op_matmul,
    .reference = reference_leading_matmul,
    .cost = leading_matmul_cost,
    .tolerance = TOLERANCE_SUM,
};
