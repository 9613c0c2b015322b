/* The cells of recurrent layers, and the reference kernels that run their formulas. */
#include "graph/formula.h"
#include "graph/ops/recurrence.h"
#include "kernels/reference/dense.h"

#define STAGE(inputs, outputs, text, ...)                                                          \
    {                                                                                              \
        {.name = "cell",                                                                           \
         .formula = (text),                                                                        \
         .input_count = (inputs),                                                                  \
         .extra_outputs = (outputs)-1},                                                            \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

#define SUM(index) (SLOT_SUM + (index))
#define DSUM(index) (SLOT_SUM_GRADIENT + (index))

const cell_rule cell_rules[CELL_TYPES] = {
    [CELL_TANH] = {.sums = 1,
                   .gates = 1,
                   .states = 1,
                   .carried = -1,
                   .stages = {{STAGE(1, 1, "(s) -> tanh(s)", SUM(0), SLOT_AFTER)},
                              {STAGE(2, 1, "(h, dh) -> dh * (1 - h * h)", SLOT_AFTER,
                                     SLOT_AFTER_GRADIENT, DSUM(0))}}},
    [CELL_RELU] = {.sums = 1,
                   .gates = 1,
                   .states = 1,
                   .carried = -1,
                   .stages = {{STAGE(1, 1, "(s) -> relu(s)", SUM(0), SLOT_AFTER)},
                              {STAGE(2, 1, "(h, dh) -> h <= 0 ? 0 : dh", SLOT_AFTER,
                                     SLOT_AFTER_GRADIENT, DSUM(0))}}},
    [CELL_GRU] =
        {.sums = 4,
         .gates = 3,
         .states = 1,
         .carried = 0,
         .stages = {{STAGE(4, 3, "(z, r, a, b) -> s = sigmoid(r); sigmoid(z), s, tanh(b + s * a)",
                           SUM(0), SUM(1), SUM(2), SUM(3), SUM(0), SUM(1), SUM(3)),
                     STAGE(3, 1, "(z, n, h) -> n + z * (h - n)", SUM(0), SUM(3), SLOT_BEFORE,
                           SLOT_AFTER)},
                    {STAGE(4, 3,
                           "(z, n, h, dh) -> dn = dh * (1 - z); "
                           "dn * z * (h - n), dn * (1 - n * n), dh * z",
                           SUM(0), SUM(3), SLOT_BEFORE, SLOT_AFTER_GRADIENT, DSUM(0), DSUM(3),
                           SLOT_CARRIED),
                     STAGE(3, 2, "(r, a, db) -> da = db * r; da * a * (1 - r), da",
                           SUM(1), SUM(2), DSUM(3), DSUM(1), DSUM(2))}}},
    [CELL_LSTM] = {.sums = 4,
                   .gates = 4,
                   .states = 2,
                   .carried = 1,
                   .stages = {{STAGE(4, 4,
                                     "(i, o, f, g) -> sigmoid(i), sigmoid(o), sigmoid(f), tanh(g)",
                                     SUM(0), SUM(1), SUM(2), SUM(3), SUM(0), SUM(1), SUM(2),
                                     SUM(3)),
                               STAGE(5, 2,
                                     "(i, o, f, g, c) -> c' = f * c + i * g; o * tanh(c'), c'",
                                     SUM(0), SUM(1), SUM(2), SUM(3), SLOT_BEFORE + 1, SLOT_AFTER,
                                     SLOT_AFTER + 1)},
                              {STAGE(4, 2,
                                     "(o, c, dh, dc) -> t = tanh(c); dt = dh * o; "
                                     "dt * t * (1 - o), dc + dt * (1 - t * t)",
                                     SUM(1), SLOT_AFTER + 1, SLOT_AFTER_GRADIENT,
                                     SLOT_AFTER_GRADIENT + 1, DSUM(1), SLOT_SPARE),
                               STAGE(5, 4,
                                     "(i, f, g, c, dc) -> dg = dc * i; kept = dc * f; "
                                     "dg * g * (1 - i), kept * c * (1 - f), dg * (1 - g * g), kept",
                                     SUM(0), SUM(2), SUM(3), SLOT_BEFORE + 1, SLOT_SPARE, DSUM(0),
                                     DSUM(2), DSUM(3), SLOT_CARRIED)}}},
};

recurrence recurrence_of(const ferry_node *node, bool backward) {
    const ferry_shape *sums = &node->inputs[backward ? RECURRENCE_SUMS : RECURRENCE_GIVEN].shape;
    return (recurrence){&cell_rules[INTEGER_OF(node, "cell")], sums->dims[0], sums->dims[1],
                        node->inputs[RECURRENCE_WEIGHTS].shape.dims[1]};
}

/* ---- The reference kernels ---- */

typedef struct pass {
    const kernel_call *call;
    recurrence layer;
    const cell_stage *stages;
    size_t stage_count;
    formula formulas[MOST_STAGES];
} pass;

static void begin(pass *pass, const kernel_call *call, bool backward) {
    pass->call = call;
    pass->layer = recurrence_of(call->node, backward);
    pass->stages = pass->layer.cell->stages[backward];
    pass->stage_count = 0;
    for (size_t at = 0; at < MOST_STAGES && pass->stages[at].op.formula; at++) {
        (void)formula_read(&pass->stages[at].op, NULL, &pass->formulas[pass->stage_count++]);
    }
}

static void run_stages(const pass *pass, double *slots) {
    for (size_t at = 0; at < pass->stage_count; at++) {
        const cell_stage *stage = &pass->stages[at];
        const ferry_formula *plain = &pass->formulas[at].plain;
        double values[FERRY_MAX_TERMS] = {0};
        for (size_t index = 0; index < plain->term_count; index++) {
            values[index] = index < stage->op.input_count ? slots[stage->slots[index]]
                            : plain->terms[index].op
                                ? formula_apply(&pass->formulas[at], index, values)
                                : plain->terms[index].number;
        }
        for (size_t output = 0; output <= stage->op.extra_outputs; output++) {
            slots[stage->slots[stage->op.input_count + output]] = values[plain->outputs[output]];
        }
    }
}

static void step_forward(const pass *pass, int64_t step, int64_t row, int64_t unit) {
    const recurrence *layer = &pass->layer;
    dense weights = dense_input(pass->call, RECURRENCE_WEIGHTS);
    dense states = dense_output(pass->call, RECURRENCE_OUT_STATES);
    double slots[SLOT_COUNT] = {0};
    for (int64_t gate = 0; gate < layer->cell->sums; gate++) {
        int64_t column = gate * layer->size + unit;
        int64_t given = gate < layer->cell->gates ? column : column - layer->size;
        double sum = keeps_apart(layer->cell) && gate + 1 == layer->cell->gates
                         ? load(dense_input(pass->call, RECURRENCE_BIAS), unit)
                         : load(dense_input(pass->call, RECURRENCE_GIVEN),
                                given_index(layer, step, row) + given);
        for (int64_t k = 0; gate < layer->cell->gates && k < layer->size; k++) {
            sum += load(states, state_index(layer, 0, step, row) + k) *
                   load(weights, column * layer->size + k);
        }
        slots[SLOT_SUM + gate] = sum;
    }
    for (int64_t state = 0; state < layer->cell->states; state++) {
        slots[SLOT_BEFORE + state] = load(states, state_index(layer, state, step, row) + unit);
    }
    run_stages(pass, slots);
    for (int64_t gate = 0; gate < layer->cell->sums; gate++) {
        store(dense_output(pass->call, RECURRENCE_OUT_SUMS),
              sums_index(layer, step, row) + gate * layer->size + unit, slots[SLOT_SUM + gate]);
    }
    for (int64_t state = 0; state < layer->cell->states; state++) {
        store(states, state_index(layer, state, step + 1, row) + unit, slots[SLOT_AFTER + state]);
    }
}

bool reference_recurrence(const kernel_call *call) {
    pass pass;
    begin(&pass, call, false);
    const recurrence *layer = &pass.layer;
    for (int64_t row = 0; row < layer->batch; row++) {
        for (int64_t state = 0; state < layer->cell->states; state++) {
            dense_copy(dense_output(call, RECURRENCE_OUT_STATES), state_index(layer, state, 0, row),
                       dense_input(call, RECURRENCE_FIRST), first_index(layer, state, row),
                       layer->size);
        }
        for (int64_t at = 0; at < layer->steps * layer->size; at++) {
            step_forward(&pass, at / layer->size, row, at % layer->size);
        }
    }
    return true;
}

/* The first states' gradients hold those of the states after the step, and then those before it. */
static void step_backward(const pass *pass, int64_t step, int64_t row, int64_t unit) {
    const recurrence *layer = &pass->layer;
    dense states = dense_input(pass->call, RECURRENCE_STATES);
    dense running = dense_output(pass->call, RECURRENCE_OUT_FIRST_GRADIENTS);
    int64_t first_sum = sums_index(layer, step, row) + unit;
    double slots[SLOT_COUNT] = {0};
    for (int64_t gate = 0; gate < layer->cell->sums; gate++) {
        slots[SLOT_SUM + gate] =
            load(dense_input(pass->call, RECURRENCE_SUMS), first_sum + gate * layer->size);
    }
    for (int64_t state = 0; state < layer->cell->states; state++) {
        slots[SLOT_BEFORE + state] = load(states, state_index(layer, state, step, row) + unit);
        slots[SLOT_AFTER + state] = load(states, state_index(layer, state, step + 1, row) + unit);
        slots[SLOT_AFTER_GRADIENT + state] = load(running, first_index(layer, state, row) + unit);
    }
    run_stages(pass, slots);
    dense gradients = dense_output(pass->call, RECURRENCE_OUT_SUM_GRADIENTS);
    for (int64_t gate = 0; gate < layer->cell->gates; gate++) {
        int64_t column = gate * layer->size + unit;
        store(gradients, given_index(layer, step, row) + column,
              slots[SLOT_SUM_GRADIENT + sum_of_given(layer->cell, gate)]);
        store(gradients, gated_index(layer, step, row) + column, slots[SLOT_SUM_GRADIENT + gate]);
    }
    for (int64_t state = 0; state < layer->cell->states; state++) {
        store(running, first_index(layer, state, row) + unit,
              load(dense_input(pass->call, RECURRENCE_STATE_GRADIENTS),
                   state_index(layer, state, step, row) + unit) +
                  (state == layer->cell->carried ? slots[SLOT_CARRIED] : 0));
    }
}

static void add_through_weights(const pass *pass, int64_t step, int64_t row, int64_t unit) {
    const recurrence *layer = &pass->layer;
    dense gradients = dense_output(pass->call, RECURRENCE_OUT_SUM_GRADIENTS);
    double sum = 0;
    for (int64_t column = 0; column < layer->cell->gates * layer->size; column++) {
        sum += load(gradients, gated_index(layer, step, row) + column) *
               load(dense_input(pass->call, RECURRENCE_WEIGHTS), column * layer->size + unit);
    }
    store_add(dense_output(pass->call, RECURRENCE_OUT_FIRST_GRADIENTS),
              first_index(layer, 0, row) + unit, sum);
}

bool reference_recurrence_grad(const kernel_call *call) {
    pass pass;
    begin(&pass, call, true);
    const recurrence *layer = &pass.layer;
    for (int64_t row = 0; row < layer->batch; row++) {
        for (int64_t state = 0; state < layer->cell->states; state++) {
            dense_copy(dense_output(call, RECURRENCE_OUT_FIRST_GRADIENTS),
                       first_index(layer, state, row),
                       dense_input(call, RECURRENCE_STATE_GRADIENTS),
                       state_index(layer, state, layer->steps, row), layer->size);
        }
        for (int64_t step = layer->steps; step-- > 0;) {
            for (int64_t unit = 0; unit < layer->size; unit++) {
                step_backward(&pass, step, row, unit);
            }
            for (int64_t unit = 0; unit < layer->size; unit++) {
                add_through_weights(&pass, step, row, unit);
            }
        }
    }
    return true;
}
