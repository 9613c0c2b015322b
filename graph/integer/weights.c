/* Products and lookups read weights as they are stored, so that the f32 weights are never made. */
#include "graph/integer/rewriting.h"

bool widens_weights(const graph_node *node) {
    return node->op == &op_dequantize_blocks ||
           (node->op == &op_cast && node->inputs->constant &&
            type_is(node->inputs->type, TYPES_NARROW) && node->outputs->type == FERRY_F32);
}

typedef struct stored_matrix {
    const graph_node *widener;
    ferry_operand weights; /* dense */
    bool transposed;       /* they hold the matrix's columns as their rows */
} stored_matrix;

static ferry_operand turned(ferry_operand matrix) {
    ferry_operand before = matrix;
    for (int axis = 0; axis < 2; axis++) {
        matrix.shape.dims[axis] = before.shape.dims[1 - axis];
        matrix.strides[axis] = before.strides[1 - axis];
    }
    return matrix;
}

/* Finds what a dense f32 matrix was widened from. It may be some rows of a larger one. */
static bool find_stored(const rewriting *pass, const ferry_operand *real, stored_matrix *found) {
    const graph_node *node = producer_of(pass, real, &op_dequantize_blocks);
    node = node ? node : producer_of(pass, real, &op_cast);
    if (!node || !widens_weights(node) || real->type != FERRY_F32 || real->shape.rank != 2) {
        return false;
    }
    ferry_operand weights = node->inputs[0];
    if (!operand_is_dense(&weights)) {
        bool whole = shape_equal(&weights.shape, &real->shape);
        *found = (stored_matrix){node, whole ? turned(weights) : weights, true};
        return whole && operand_is_dense(&found->weights);
    }
    int64_t elements = 1, length = 1; /* of a block, the second in the weights' own type */
    if (node->op == &op_dequantize_blocks) {
        (void)ferry_block_size((ferry_block_type)INTEGER_OF(node, "blocks"), &elements, &length);
    }
    const int64_t *dims = real->shape.dims;
    weights.offset += real->offset / elements * length;
    *found = (stored_matrix){
        node, operand_reshaped(&weights, FERRY_SHAPE(dims[0], dims[1] / elements * length)), false};
    return real->offset % elements == 0 && dims[1] % elements == 0;
}

bool rewrite_stored_product(rewriting *pass, const graph_node *node) {
    stored_matrix w;
    if (INTEGER_OF(node, "transpose_a") || node->outputs->shape.rank != 2 ||
        !find_stored(pass, &node->inputs[1], &w)) {
        return false;
    }
    graph_node *product =
        EMIT(pass, node, &op_dequantized_matmul, *node->outputs, node->inputs[0], w.weights);
    INTEGER_OF(product, "transpose_b") ^= w.transposed;
    INTEGER_OF(product, "blocks") = w.widener->op == &op_cast ? 0 : INTEGER_OF(w.widener, "blocks");
    return true;
}

bool rewrite_stored_lookup(rewriting *pass, const graph_node *node) {
    stored_matrix table;
    if ((node->op == &op_gather && INTEGER_OF(node, "axis") != 0) ||
        !find_stored(pass, &node->inputs[0], &table) || table.transposed) {
        return false;
    }
    ferry_shape shape = shape_with(node->outputs->shape, -1, table.weights.shape.dims[1]);
    ferry_operand rows = new_tensor_for(pass, node, table.weights.type, shape);
    EMIT(pass, node, node->op, rows, table.weights, node->inputs[1]);
    graph_node *real = EMIT(pass, table.widener, table.widener->op, *node->outputs, rows);
    real->name = node->name;
    add_suffix(pass, real, "widen");
    return true;
}
