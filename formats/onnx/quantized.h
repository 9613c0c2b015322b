/* What the stored tensors of a quantised model are, and whether they make sense. */
#ifndef FERRY_FORMATS_ONNX_QUANTIZED_H
#define FERRY_FORMATS_ONNX_QUANTIZED_H

#include "formats/onnx/call.h"

/* What an input of a quantised op is. An op's `parts` has one of these letters for each. The nth
 * levels go with the nth scales and zero points, leaving out those of the result. */
enum quantized_part {
    PART_OTHER = '.',
    PART_LEVELS = 'q',
    PART_SCALES = 's',
    PART_BLOCK_SCALES = 'b',
    PART_RESULT_SCALES = 'r', /* the result's zero points follow */
    PART_ZERO_POINTS = 'z'
};

/* For an op with any number of inputs, the last three letters repeat. */
char node_part(const onnx_node *node, size_t input);

/* The nth input that is neither scales nor zero points, or MANY. */
static inline size_t node_operand(const onnx_node *node, size_t position) {
    for (size_t i = 0; i < node->input_count; i++) {
        char part = node_part(node, i);
        if ((part == PART_LEVELS || part == PART_OTHER) && position-- == 0) {
            return i;
        }
    }
    return MANY;
}

static inline bool part_is_scales(char part) {
    return part == PART_SCALES || part == PART_BLOCK_SCALES || part == PART_RESULT_SCALES;
}

/* Sets each tensor's `part`, and checks the scales that the file stores. */
ferry_status onnx_find_quantized(ferry_onnx *model, ferry_error *error);

/* Whether an initializer that has a `part` becomes a frozen variable, which stays in its file. The
 * others are small, and become literals that the compiler can look at. */
bool quantized_is_weight(const onnx_tensor *tensor);

/* The first `count` elements of 4 bits in `bytes`, one to a byte of `unpacked`. */
void unpack_nibbles(const uint8_t *bytes, bool is_signed, int64_t count, uint8_t *unpacked);

/* A QLinearSoftmax or QLinearSigmoid reads levels, and a loss needs their real values. This gives
 * those a tensor, which is no part of the file. */
ferry_status onnx_add_real_logits(ferry_onnx *model, ferry_error *error);
/* The name of that tensor for such a node, or NULL. */
const char *onnx_real_logits(const ferry_onnx *model, const onnx_node *node);

/* Whether ONNX Runtime may overflow on the model where it adds two products of bytes in 16 bits. */
ferry_status onnx_may_saturate(const ferry_onnx *model, bool *may, ferry_error *error);

#endif
