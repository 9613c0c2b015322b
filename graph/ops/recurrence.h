/* Recurrent layers. A cell is a few formulas, from which come the reference kernels and the
 * decompositions. */
#ifndef FERRY_GRAPH_OPS_RECURRENCE_H
#define FERRY_GRAPH_OPS_RECURRENCE_H

#include "graph/op.h"

/* The attribute "cell". */
typedef enum cell_type {
    CELL_TANH,
    CELL_RELU,
    CELL_GRU,
    CELL_LSTM,
    CELL_TYPES
} cell_type;

enum {
    MOST_SUMS = 4,
    MOST_STATES = 2, /* the hidden one, and an LSTM's memory */
    MOST_STAGES = 2
};

/* What one step's formulas read and write. Each is [batch, size]. A sum's slot comes to hold its
 * gate, which is what the backward pass is given. */
enum cell_slot {
    SLOT_SUM,
    SLOT_SUM_GRADIENT = SLOT_SUM + MOST_SUMS,
    SLOT_BEFORE = SLOT_SUM_GRADIENT + MOST_SUMS, /* the states */
    SLOT_AFTER = SLOT_BEFORE + MOST_STATES,
    SLOT_AFTER_GRADIENT = SLOT_AFTER + MOST_STATES,
    SLOT_CARRIED = SLOT_AFTER_GRADIENT + MOST_STATES, /* the gradient that bypasses the weights */
    SLOT_SPARE,
    SLOT_COUNT
};

typedef struct cell_stage {
    op_descriptor op;  /* only a formula and its counts; the formula is NULL past the last stage */
    uint8_t slots[10]; /* of its inputs, and then of its outputs */
} cell_stage;

typedef struct cell_rule {
    /* The weights add to the first `gates` of the sums. Where there is one sum more, the last gate
     * keeps its shares apart: that of the weights and a bias, and then the given one. */
    int64_t sums, gates;
    int64_t states;
    int64_t carried; /* the state before the step whose gradient has SLOT_CARRIED added, or -1 */
    cell_stage stages[2][MOST_STAGES]; /* forward and backward */
} cell_rule;

extern const cell_rule cell_rules[CELL_TYPES];

static inline bool keeps_apart(const cell_rule *cell) {
    return cell->sums > cell->gates;
}

/* The sum that a gate's given share goes into. */
static inline int64_t sum_of_given(const cell_rule *cell, int64_t gate) {
    return gate + 1 < cell->gates ? gate : cell->sums - 1;
}

/* The operands of `recurrence`, and of `recurrence_grad`. Both have the weights second. */
enum {
    RECURRENCE_GIVEN = 0,
    RECURRENCE_WEIGHTS = 1,
    RECURRENCE_FIRST = 2,
    RECURRENCE_BIAS = 3,
    RECURRENCE_OUT_STATES = 0,
    RECURRENCE_OUT_SUMS = 1,

    RECURRENCE_STATE_GRADIENTS = 0,
    RECURRENCE_STATES = 2,
    RECURRENCE_SUMS = 3,
    RECURRENCE_OUT_SUM_GRADIENTS = 0,
    RECURRENCE_OUT_FIRST_GRADIENTS = 1
};

/* A node's sizes. */
typedef struct recurrence {
    const cell_rule *cell;
    int64_t steps, batch, size;
} recurrence;

recurrence recurrence_of(const ferry_node *node, bool backward);

/* Where a row's sums begin at a step. */
static inline int64_t sums_index(const recurrence *layer, int64_t step, int64_t row) {
    return (step * layer->batch + row) * layer->cell->sums * layer->size;
}

/* The same among what is given, and its gradient. */
static inline int64_t given_index(const recurrence *layer, int64_t step, int64_t row) {
    return (step * layer->batch + row) * layer->cell->gates * layer->size;
}

/* And among the gradient of the weights' share, which follows that where they differ. */
static inline int64_t gated_index(const recurrence *layer, int64_t step, int64_t row) {
    return given_index(layer, step + (keeps_apart(layer->cell) ? layer->steps : 0), row);
}

/* Where one of a row's states is before a step. */
static inline int64_t state_index(const recurrence *layer, int64_t state, int64_t step,
                                  int64_t row) {
    return ((state * (layer->steps + 1) + step) * layer->batch + row) * layer->size;
}

/* The same among the first states. */
static inline int64_t first_index(const recurrence *layer, int64_t state, int64_t row) {
    return (state * layer->batch + row) * layer->size;
}

bool reference_recurrence(const kernel_call *call);
bool reference_recurrence_grad(const kernel_call *call);

extern const op_descriptor op_recurrence;
extern const op_descriptor *const recurrence_ops[];

#endif
