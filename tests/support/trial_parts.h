/* What the builders of kernel trials share. */
#ifndef FERRY_TESTS_SUPPORT_TRIAL_PARTS_H
#define FERRY_TESTS_SUPPORT_TRIAL_PARTS_H

#include "base/random.h"
#include "tests/support/trial.h"

#include <math.h>

static inline bool flip(trial *trial) {
    return trial_draw(trial, 0, 1);
}

static inline ferry_operand floats(trial *trial, ferry_shape shape) {
    return trial_input(trial, FERRY_F32, shape, -2, 2);
}

static inline void scatter_values(trial *trial, const ferry_operand *operand, const float *values,
                                  size_t count, int64_t times) {
    int64_t last = (int64_t)(trial->buffers[operand->buffer].size / sizeof(float)) - 1;
    for (int64_t time = 0; time < times; time++) {
        int64_t at = trial_draw(trial, 0, last);
        ((float *)trial->data[operand->buffer])[at] =
            values[trial_draw(trial, 0, (int64_t)count - 1)];
    }
}

static const float not_finite[] = {NAN, INFINITY, -INFINITY, -INFINITY};

/* In a third of the trials the node leads an epilogue, which must see each result once. */
static inline const ferry_node *add_leader(trial *trial, const char *op,
                                           const ferry_attribute *attributes,
                                           const ferry_operand *inputs, size_t count) {
    bool alone = random_bits(trial->seed, UINT64_MAX) % 3 != 0;
    const ferry_node *node = trial_node(trial, op, attributes, alone, inputs, count);
    if (!alone) {
        TRIAL_NODE(trial, "sub", NULL, true, floats(trial, node->outputs[0].shape),
                   node->outputs[0]);
        trial_fuse(trial, trial->nodes.count - 2, FERRY_FUSION_EPILOGUE);
    }
    return node;
}

#endif
