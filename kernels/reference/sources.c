#include "base/random.h"
#include "kernels/reference/dense.h"

void reference_full(const kernel_row *row) {
    dense y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        if (dense_is_float(y)) {
            store(y, at, REAL_OF(row->node, "real"));
        } else {
            store_integer(y, at, INTEGER_OF(row->node, "integer"));
        }
    }
}

void reference_arange(const kernel_row *row) {
    dense y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        store_integer(y, at, row->first + at);
    }
}

void reference_cast(const kernel_row *row) {
    elements_convert(row->node->outputs[0].type, row->output, row->node->inputs[0].type,
                     row->inputs[0], row->count);
}

/* An element's index in the tensor that a share was cut from. */
static uint64_t dropout_position(const kernel_row *row, int64_t at) {
    const ferry_node *node = row->node;
    uint64_t index = (uint64_t)(row->first + at);
    if (node->input_count < 3) {
        return index;
    }
    uint64_t gaps = index / (uint64_t)INTEGER_OF(node, "length");
    return index + ((const uint64_t *)row->inputs[2])[at] +
           gaps * (uint64_t)INTEGER_OF(node, "gap");
}

void reference_dropout(const kernel_row *row) {
    dense x = row_input(row, 0), y = row_output(row);
    const int64_t *step = row->inputs[1];
    uint64_t key = (uint64_t)INTEGER_OF(row->node, "key");
    double probability = REAL_OF(row->node, "probability");
    for (int64_t at = 0; at < row->count; at++) {
        uint64_t stream = random_bits(key, (uint64_t)step[at]);
        bool kept = random_uniform(stream, dropout_position(row, at)) >= probability;
        store(y, at, load(x, at) * (kept ? 1 / (1 - probability) : 0));
    }
}
