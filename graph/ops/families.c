#include "graph/ops/families.h"

#include "base/zone.h"

#include <string.h>

static const op_descriptor *const *const families[] = {
    view_ops,       storage_ops,    source_ops,    arithmetic_ops, function_ops,
    logic_ops,      activation_ops, complex_ops,   matmul_ops,     reduction_ops,
    softmax_ops,    loss_ops,       attention_ops, conv_ops,       pool_ops,
    batch_norm_ops, row_norm_ops,   indexing_ops,  joining_ops,    optimizer_ops,
};

const op_descriptor *op_at(size_t index) {
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (const op_descriptor *const *op = families[family]; *op; op++) {
            if (index-- == 0) {
                return *op;
            }
        }
    }
    return NULL;
}

const op_descriptor *op_find(const char *name) {
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (const op_descriptor *const *op = families[family]; *op; op++) {
            if (strcmp((*op)->name, name) == 0) {
                return *op;
            }
        }
    }
    return NULL;
}
