#include "kernels/reference/dense.h"
#include "kernels/reference/quantized.h"

/* Element (row, column) of one matrix of a batch, after any transposition. */
typedef struct matrix {
    dense array;
    int64_t first, row_step, column_step;
} matrix;

static matrix matrix_of(const kernel_call *call, size_t input, int64_t batch) {
    dense array = dense_input(call, input);
    ferry_shape wide = call->node->outputs[0].shape;
    int64_t rows = array.shape->dims[array.shape->rank - 2];
    int64_t columns = array.shape->dims[array.shape->rank - 1];
    wide.dims[wide.rank - 2] = rows;
    wide.dims[wide.rank - 1] = columns;
    ferry_operand layout = operand_dense(array.type, array.shape);
    ferry_operand batches = operand_broadcast(&layout, &wide);
    batches.shape.rank -= 2;
    int64_t first = operand_position(&batches, batch);
    bool transposed = INTEGER_OF(call->node, input ? "transpose_b" : "transpose_a");
    return transposed ? (matrix){array, first, 1, columns} : (matrix){array, first, columns, 1};
}

static int64_t matrix_index(const matrix *of, int64_t row, int64_t column) {
    return of->first + row * of->row_step + column * of->column_step;
}

static double real_dot(const matrix *a, int64_t row, const matrix *b, int64_t column,
                       int64_t depth) {
    double sum = 0;
    for (int64_t at = 0; at < depth; at++) {
        sum +=
            load(a->array, matrix_index(a, row, at)) * load(b->array, matrix_index(b, at, column));
    }
    return sum;
}

static int64_t integer_dot(const matrix *a, int64_t row, const matrix *b, int64_t column,
                           int64_t depth) {
    uint64_t sum = 0;
    for (int64_t at = 0; at < depth; at++) {
        sum += (uint64_t)load_integer(a->array, matrix_index(a, row, at)) *
               (uint64_t)load_integer(b->array, matrix_index(b, at, column));
    }
    return (int64_t)sum;
}

bool reference_matmul(const kernel_call *call) {
    dense y = dense_output(call, 0);
    const ferry_shape *left = &call->node->inputs[0].shape;
    int64_t depth = left->dims[left->rank - (INTEGER_OF(call->node, "transpose_a") ? 2 : 1)];
    int64_t rows = y.shape->dims[y.shape->rank - 2], columns = y.shape->dims[y.shape->rank - 1];
    for (int64_t batch = 0; batch < axes_count(y.shape, 0, y.shape->rank - 2); batch++) {
        matrix a = matrix_of(call, 0, batch), b = matrix_of(call, 1, batch);
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++) {
                int64_t at = (batch * rows + row) * columns + column;
                if (dense_is_float(y)) {
                    store(y, at, real_dot(&a, row, &b, column, depth));
                } else {
                    store_integer(y, at, integer_dot(&a, row, &b, column, depth));
                }
            }
        }
    }
    return true;
}

/* The product of a node with fewer rows. */
bool reference_leading_matmul(const kernel_call *call) {
    ferry_node node = *call->node;
    ferry_operand inputs[] = {node.inputs[0], node.inputs[1]}, output = node.outputs[0];
    ferry_attribute attributes[] = {
        {.name = "transpose_a"},
        {.name = "transpose_b", .integer = INTEGER_OF(&node, "transpose_b")},
        {.name = "blocks", .integer = INTEGER_OF(&node, "blocks")}};
    int64_t rows = load_integer(dense_input(call, 2), 0);
    (void)index_clamp(&rows, output.shape.dims[0] + 1);
    inputs[0].shape.dims[0] = output.shape.dims[0] = rows;
    node.inputs = inputs;
    node.outputs = &output;
    node.attributes = attributes;
    dense_clear(dense_output(call, 0));
    kernel_call fewer = {&node, call->buffers};
    return inputs[1].type == output.type ? reference_matmul(&fewer)
                                         : reference_stored_matmul(&fewer);
}
