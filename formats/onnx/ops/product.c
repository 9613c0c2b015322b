/* Matrix products. */
#include "formats/onnx/ops/table.h"

static void follow_product(onnx_call *call) {
    int ranks[] = {rank_of(call->inputs[0]), rank_of(call->inputs[1])};
    int rank = ranks[0] > ranks[1] ? ranks[0] : ranks[1];
    size_t side = call->input_rows[0].present ? 0 : 1;
    size_t other = 1 - side;
    rows_take(call, side, 0);
    rows_mix(call, side == 0 || ranks[1] == 1 ? ranks[side] - 1 : ranks[1] - 2);
    rows_shift(call, 0, rank - ranks[side]);
    if (call->rows.axis < rank - 2) {
        rows_match(call, other, call->rows.axis - (rank - ranks[other]), true);
    } else if (side == 1 && ranks[0] == 1) {
        rows_shift(call, 0, -1);
    }
    if (ranks[1] >= 2 && rank_of(call->inputs[2]) < 2) {
        rows_keep_repeats(call, 1, 1);
    }
}

static void stacked_product(onnx_call *call) {
    follow_product(call);
    call->outputs[0] = ferry_matmul(call->inputs[0], call->inputs[1]);
}

static void transpose_input(onnx_call *call, size_t input, const char *flag) {
    if (flag_attribute(call, flag, false)) {
        call->inputs[input] = ferry_transpose(call->inputs[input], 0, 1);
        call->input_rows[input].axis = 1 - call->input_rows[input].axis;
    }
}

static void general_product(onnx_call *call) {
    ferry_value *inputs = call->inputs;
    if (!call_require(call, rank_of(inputs[0]) == 2 && rank_of(inputs[1]) == 2,
                      "it multiplies matrices only")) {
        return;
    }
    transpose_input(call, 0, "transA");
    transpose_input(call, 1, "transB");
    follow_product(call);
    rows_match(call, 2, call->rows.axis - (2 - rank_of(inputs[2])), true);
    double alpha = real_attribute(call, "alpha", 1);
    double beta = real_attribute(call, "beta", 1);
    call_require(call, type_is(ferry_type_of(inputs[0]), TYPES_FLOAT) || (alpha == 1 && beta == 1),
                 "Ferry does not scale a product of integers");
    ferry_value product = times(ferry_matmul(inputs[0], inputs[1]), alpha);
    if (is_given(inputs[2]) && beta != 0) {
        ferry_shape shape = ferry_shape_of(product);
        product = ferry_add(product, times(inputs[2], beta));
        ferry_shape grown = ferry_shape_of(product);
        call_require(call, shape_equal(&shape, &grown), "its bias is larger than its product");
    }
    call->outputs[0] = product;
}

const onnx_op onnx_product_ops[] = {
    {"Gemm", 2, 3, general_product, "alpha beta transA transB", .rows = ROWS_OWN, .costly = true},
    {"MatMul", 2, 2, stacked_product, .rows = ROWS_OWN, .costly = true},
    {0}};
