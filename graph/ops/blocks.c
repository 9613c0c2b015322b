/* Weights in GGUF's blocks, which hold their own scales. kernels/stored.h defines each type. */
#include "graph/ops/quantize.h"
#include "kernels/stored.h"

bool ferry_block_size(ferry_block_type type, int64_t *elements, int64_t *bytes) {
    block_size size = size_of_block(type);
    if (elements) {
        *elements = size.elements;
    }
    if (bytes) {
        *bytes = size.bytes;
    }
    return size.bytes > 0;
}

ferry_status check_blocks(op_inference *inference, size_t index, ferry_shape *shape) {
    const ferry_shape *bytes = &inference->inputs[index].shape;
    int64_t type = INTEGER_OF(inference, "blocks");
    block_size size = size_of_block(type);
    TRY(check_type(inference, index, "blocks", FERRY_TYPE_BIT(FERRY_U8)));
    TRY(check_rank(inference, index, "blocks", 1));
    if (!size.bytes) {
        return INFERENCE_FAIL(inference, "%" PRId64 " is not a type of block", type);
    }
    int64_t length = bytes->dims[bytes->rank - 1];
    if (length % size.bytes || length / size.bytes > INT64_MAX / size.elements) {
        return INFERENCE_FAIL(inference,
                              "rows of %" PRId64 " bytes are not whole blocks of %" PRId64 " bytes",
                              length, size.bytes);
    }
    *shape = shape_of_blocks(*bytes, type);
    return FERRY_OK;
}

static ferry_status infer_dequantize_blocks(op_inference *inference) {
    inference->outputs[0].type = FERRY_F32;
    return check_blocks(inference, 0, &inference->outputs[0].shape);
}

const op_descriptor op_dequantize_blocks = {
    .name = "dequantize_blocks",
    .summary = "(bytes [..., B]) -> the f32 elements [..., N] of the GGUF blocks that each row "
               "holds. `blocks` is their `ferry_block_type`, which is GGUF's number for the type.",
    .input_count = 1,
    .attributes = {AN_INTEGER("blocks")},
    .types = FERRY_TYPE_BIT(FERRY_U8),
    .traits = OP_WIDENS,
    .infer = infer_dequantize_blocks,
    .axes = axes_but_last,
    .reference = reference_dequantize_blocks,
};

ferry_value ferry_dequantize_blocks(ferry_value bytes, ferry_block_type type) {
    return BUILD(&op_dequantize_blocks, ATTRIBUTES(INTEGER(type)), bytes);
}
