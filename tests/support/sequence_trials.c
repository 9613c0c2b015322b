#include "tests/support/sequence_trials.h"

#include "graph/ops/recurrence.h"

#include <float.h>
#include <math.h>

static ferry_operand floats(trial *trial, ferry_shape shape, double bound) {
    return trial_input(trial, FERRY_F32, shape, -bound, bound);
}

static float *data_of(const trial *trial, const ferry_operand *operand) {
    return trial->data[operand->buffer];
}

/* Each matrix hides some last keys, and if it `tapers`, each query's later ones. */
static ferry_operand mask_of(trial *trial, ferry_shape shape, bool tapers, float hiding) {
    ferry_operand mask = floats(trial, shape, 2);
    int64_t queries = shape.dims[2], keys = shape.dims[3], length = 0;
    for (int64_t row = 0; row < ferry_shape_count(&shape) / keys; row++) {
        length = row % queries ? length : trial_draw(trial, 1, keys / 2);
        for (int64_t key = 0; key < keys; key++) {
            if (key >= length || (tapers && key > row % queries)) {
                data_of(trial, &mask)[row * keys + key] = hiding;
            }
        }
    }
    return mask;
}

void build_masked_attention(trial *trial) {
    enum {
        CLEAN,
        SPOILT_KEY,
        SPOILT_VALUE,
        SPOILT_MASK,
        HIDDEN_ROW,
        CAUSAL,
        FEW_QUERIES,
        KINDS
    };
    static const float hiding[] = {-INFINITY, -FLT_MAX, -1e9F};
    int kind = (int)(trial->seed % KINDS);
    int64_t queries = kind == FEW_QUERIES ? trial_draw(trial, 1, 3) : trial_draw(trial, 25, 80);
    int64_t keys = trial_draw(trial, 40, kind == FEW_QUERIES ? 300 : 50);
    int64_t width = trial->seed % 4 ? SIMD_MAX_LANES : 5, group = trial_draw(trial, 1, 2);
    ferry_operand inputs[] = {floats(trial, FERRY_SHAPE(2, group, queries, width), 2),
                              floats(trial, FERRY_SHAPE(2, group, queries, width), 2),
                              floats(trial, FERRY_SHAPE(2, 1, keys, width), 2),
                              floats(trial, FERRY_SHAPE(2, 1, keys, width), 2),
                              {0}};
    bool tapers = trial_draw(trial, 0, 1);
    inputs[4] = mask_of(trial, FERRY_SHAPE(2, 1, tapers || kind == HIDDEN_ROW ? queries : 1, keys),
                        tapers, kind == HIDDEN_ROW ? -FLT_MAX : hiding[trial_draw(trial, 0, 2)]);
    if (kind == SPOILT_KEY || kind == SPOILT_VALUE) {
        data_of(trial, &inputs[kind == SPOILT_KEY ? 2 : 3])[keys * width - 1] = NAN;
    } else if (kind == SPOILT_MASK) {
        data_of(trial, &inputs[4])[0] = NAN;
    }
    /* Where every key has the same finite mask, none is hidden. */
    for (int64_t key = 0; kind == HIDDEN_ROW && key < keys; key++) {
        data_of(trial, &inputs[4])[key] = -FLT_MAX;
    }
    const ferry_attribute attributes[] = {REAL(0.3), INTEGER(kind == CAUSAL)};
    trial_node(trial, "grouped_attention", attributes, true, inputs + 1, 4);
    trial_node(trial, "grouped_attention_grad", attributes, true, inputs, 5);
}

void build_recurrence(trial *trial) {
    cell_type type = (cell_type)(trial->seed % CELL_TYPES);
    const cell_rule *cell = &cell_rules[type];
    bool tall = trial->seed % 5 == 0, wide = trial->seed % 5 == 1;
    int64_t steps = trial_draw(trial, 1, 3), batch = tall ? 50 : trial_length(trial, wide ? 3 : 9);
    int64_t size = wide ? 160 : trial_length(trial, tall ? 9 : 33);
    ferry_shape sums = FERRY_SHAPE(steps, batch, cell->sums * size);
    ferry_shape states = FERRY_SHAPE(cell->states, steps + 1, batch, size);
    ferry_operand weights =
        floats(trial, FERRY_SHAPE(cell->gates * size, size), 1 / sqrt((double)size));
    ferry_operand inputs[] = {floats(trial, FERRY_SHAPE(steps, batch, cell->gates * size), 3),
                              weights, floats(trial, FERRY_SHAPE(cell->states, batch, size), 1),
                              floats(trial, FERRY_SHAPE(size), 1)};
    const ferry_node *forward = trial_node(trial, "recurrence", &INTEGER(type), true, inputs,
                                           RECURRENCE_BIAS + (size_t)keeps_apart(cell));
    const ferry_node *backward =
        TRIAL_NODE(trial, "recurrence_grad", &INTEGER(type), true, floats(trial, states, 1),
                   weights, floats(trial, states, 1), floats(trial, sums, 1));
    if (!keeps_apart(cell) && trial_draw(trial, 0, 1)) {
        trial->buffers[forward->outputs[RECURRENCE_OUT_SUMS].buffer].overwrites = inputs->buffer;
        trial->buffers[backward->outputs->buffer].overwrites =
            backward->inputs[RECURRENCE_SUMS].buffer;
    }
}
