/* Matrix products. */
#include "formats/onnx/ops/table.h"

static void transpose_input(onnx_call *call, size_t input, const char *flag) {
    if (flag_attribute(call, flag, false)) {
        call->inputs[input] = ferry_transpose(call->inputs[input], 0, 1);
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
    {"Gemm", 2, 3, general_product, "alpha beta transA transB", .costly = true},
    {"MatMul", 2, 2, .binary = ferry_matmul, .costly = true},
    {0}};
