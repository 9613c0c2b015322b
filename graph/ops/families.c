#include "graph/ops/families.h"

#include "base/zone.h"
#include "graph/ops/recurrence.h"
#include "graph/ops/resample.h"

#include <string.h>

static const op_family families[] = {
    {"Views", view_ops},
    {"Storage", storage_ops},
    {"Sources, casts and dropout", source_ops},
    {"Arithmetic", arithmetic_ops},
    {"Functions", function_ops},
    {"Inverse functions", inverse_ops},
    {"Comparisons and logic", logic_ops},
    {"Activations", activation_ops},
    {"Complex numbers", complex_ops},
    {"Products", matmul_ops},
    {"Reductions", reduction_ops},
    {"Ranking", ranking_ops},
    {"Softmax", softmax_ops},
    {"Losses", loss_ops},
    {"Attention", attention_ops},
    {"Convolution", conv_ops},
    {"Pooling", pool_ops},
    {"Batch norm", batch_norm_ops},
    {"Layer norm and RMS norm", row_norm_ops},
    {"Indexing", indexing_ops},
    {"Joining and padding", joining_ops},
#ifndef FERRY_WITHOUT_IMPORTER /* no builder makes these */
    {"Hard swish", hard_swish_ops},
    {"Resampling", resample_ops},
    {"Recurrent layers", recurrence_ops},
#endif
    {"Quantisation", quantize_ops},
    {"Ops on quantised tensors", quantized_ops},
    {"Optimizers", optimizer_ops},
};

const op_family *op_family_at(size_t index) {
    return index < COUNT_OF(families) ? &families[index] : NULL;
}

const op_descriptor *op_at(size_t index) {
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (const op_descriptor *const *op = families[family].ops; *op; op++) {
            if (index-- == 0) {
                return *op;
            }
        }
    }
    return NULL;
}

const op_descriptor *op_find(const char *name) {
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (const op_descriptor *const *op = families[family].ops; *op; op++) {
            if (strcmp((*op)->name, name) == 0) {
                return *op;
            }
        }
    }
    return NULL;
}
