#include "kernels/stored.h"

#include "kernels/reference/dense.h"
#include "kernels/reference/quantized.h"

static __attribute__((noinline)) void widen(const stored_floats *from, int64_t first, int64_t count,
                                            float *to) {
    widen_stored(from, first, count, to);
}

bool reference_dequantize_blocks(const kernel_call *call) {
    stored_floats x = stored_input(call, 0);
    dense y = dense_output(call, 0);
    widen(&x, 0, dense_count(y), y.data);
    return true;
}

/* Adds a row of `a`, times some columns of `w`, to their sums. */
static void add_products(const kernel_call *call, int64_t row, int64_t column, int64_t count,
                         double *sums) {
    dense a = dense_input(call, 0);
    stored_floats w = stored_input(call, 1);
    int64_t depth = a.shape->dims[1], columns = call->node->outputs->shape.dims[1];
    bool transposed = INTEGER_OF(call->node, "transpose_b");
    float run[BLOCK_LENGTH] = {0};
    for (int64_t inner = 0; !transposed && inner < depth; inner++) {
        widen(&w, inner * columns + column, count, run);
        for (int64_t at = 0; at < count; at++) {
            sums[at] += load(a, row * depth + inner) * run[at];
        }
    }
    for (int64_t at = 0; transposed && at < count; at++) {
        for (int64_t first = 0; first < depth; first += BLOCK_LENGTH) {
            int64_t length = block_length(depth, first);
            widen(&w, (column + at) * depth + first, length, run);
            for (int64_t inner = 0; inner < length; inner++) {
                sums[at] += load(a, row * depth + first + inner) * run[inner];
            }
        }
    }
}

bool reference_stored_matmul(const kernel_call *call) {
    dense y = dense_output(call, 0);
    int64_t columns = y.shape->dims[1];
    for (int64_t row = 0; row < y.shape->dims[0]; row++) {
        for (int64_t first = 0; first < columns; first += BLOCK_LENGTH) {
            double sums[BLOCK_LENGTH] = {0};
            add_products(call, row, first, block_length(columns, first), sums);
            for (int64_t at = 0; at < block_length(columns, first); at++) {
                store(y, row * columns + first + at, sums[at]);
            }
        }
    }
    return true;
}
