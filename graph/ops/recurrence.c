/* The part of a recurrent layer that must go step by step. The inputs' share of the gates comes
 * before it, and the weights' gradient after it, each as one product over all the steps. */
#include "graph/ops/recurrence.h"

#include "graph/formula.h"
#include "graph/ops/rules.h"
#include "graph/program.h"

/* ---- Shapes ---- */

typedef struct layer_shapes {
    const cell_rule *cell;
    ferry_shape sums, states, first, gradients;
} layer_shapes;

static ferry_status infer_layer(op_inference *inference, bool backward, layer_shapes *shapes) {
    const ferry_shape *given =
        &inference->inputs[backward ? RECURRENCE_SUMS : RECURRENCE_GIVEN].shape;
    const ferry_shape *weights = &inference->inputs[RECURRENCE_WEIGHTS].shape;
    int64_t type = INTEGER_OF(inference, "cell");
    TRY(check_same_types(inference, 0, inference->input_count));
    if (type < 0 || type >= CELL_TYPES) {
        return INFERENCE_FAIL(inference, "there is no cell %" PRId64, type);
    }
    const cell_rule *cell = &cell_rules[type];
    int64_t parts = backward ? cell->sums : cell->gates;
    if (given->rank != 3 || weights->rank != 2 || given->dims[0] < 1 || weights->dims[1] < 1 ||
        given->dims[0] == INT64_MAX || given->dims[2] % parts != 0 ||
        given->dims[2] / parts != weights->dims[1] ||
        weights->dims[0] != cell->gates * weights->dims[1]) {
        return INFERENCE_FAIL(inference, "sums of shape %s do not fit weights of shape %s",
                              shape_phrase(given).text, shape_phrase(weights).text);
    }
    int64_t steps = given->dims[0], batch = given->dims[1], size = weights->dims[1];
    *shapes = (layer_shapes){cell, FERRY_SHAPE(steps, batch, cell->sums * size),
                             FERRY_SHAPE(cell->states, steps + 1, batch, size),
                             FERRY_SHAPE(cell->states, batch, size),
                             FERRY_SHAPE(1 + keeps_apart(cell), steps, batch, cell->gates * size)};
    return FERRY_OK;
}

static ferry_status infer_recurrence(op_inference *inference) {
    layer_shapes shapes;
    TRY(infer_layer(inference, false, &shapes));
    TRY(check_shape(inference, RECURRENCE_FIRST, "first states", &shapes.first));
    if (keeps_apart(shapes.cell) != (inference->input_count > RECURRENCE_BIAS)) {
        return INFERENCE_FAIL(inference, "a GRU needs a bias, and no other cell takes one");
    }
    if (keeps_apart(shapes.cell)) {
        TRY(check_shape(inference, RECURRENCE_BIAS, "bias", &FERRY_SHAPE(shapes.first.dims[2])));
    }
    TRY(infer_output(inference, RECURRENCE_OUT_STATES, &shapes.states));
    return infer_output(inference, RECURRENCE_OUT_SUMS, &shapes.sums);
}

static ferry_status infer_recurrence_grad(op_inference *inference) {
    layer_shapes shapes;
    TRY(infer_layer(inference, true, &shapes));
    TRY(check_shape(inference, RECURRENCE_STATE_GRADIENTS, "gradient", &shapes.states));
    TRY(check_shape(inference, RECURRENCE_STATES, "states", &shapes.states));
    TRY(infer_output(inference, RECURRENCE_OUT_SUM_GRADIENTS, &shapes.gradients));
    return infer_output(inference, RECURRENCE_OUT_FIRST_GRADIENTS, &shapes.first);
}

/* Only the batch, which is the last axis but one of all but the weights and the bias. */
static int recurrence_axes(const op_axis *query) {
    bool batch = query->input != RECURRENCE_WEIGHTS && query->axis == shape_before(query)->rank - 2;
    return batch ? shape_after(query)->rank - 2 : AXIS_COMBINED;
}

static double cost_of(const ferry_node *node, bool backward) {
    enum {
        GATE_WORK = 10
    };
    recurrence layer = recurrence_of(node, backward);
    return (double)layer.steps * (double)layer.batch * (double)(layer.cell->gates * layer.size) *
           (2 * (double)layer.size + GATE_WORK);
}

static double recurrence_cost(const ferry_node *node) {
    return cost_of(node, false);
}

static double recurrence_grad_cost(const ferry_node *node) {
    return cost_of(node, true);
}

/* ---- Unrolling ---- */

/* A device that lacks the op leaves a longer layer to the next one. */
static bool may_unroll(const op_call *call, int64_t steps) {
    enum {
        MOST_UNROLLED = 50000
    };
    if (steps > MOST_UNROLLED && entry_ok(call->entry)) {
        error_format(&call->entry->program->error, FERRY_ERROR_UNSUPPORTED,
                     "a recurrent layer of more than %d steps cannot be unrolled", MOST_UNROLLED);
    }
    return entry_ok(call->entry);
}

static const cell_rule *cell_of(const op_call *call) {
    return &cell_rules[INTEGER_OF(call, "cell")];
}

static int64_t size_of(const op_call *call) {
    return length_of(call->inputs[RECURRENCE_WEIGHTS], 1);
}

static ferry_value item(ferry_value x, int64_t index) {
    return ferry_squeeze(ferry_slice(x, 0, index, index + 1, 1), 0);
}

static ferry_value stacked(const ferry_value *items, int64_t count, ferry_shape shape) {
    return ferry_reshape(ferry_concat(items, (size_t)count, 0), shape);
}

static ferry_value parts_of(const op_call *call, ferry_value x, int64_t first, int64_t end) {
    return ferry_slice(x, -1, first * size_of(call), end * size_of(call), 1);
}

/* The sums that the weights add to. */
static ferry_value gated(const op_call *call, ferry_value sums) {
    return parts_of(call, sums, 0, cell_of(call)->gates);
}

/* Those that the given shares go into. */
static ferry_value with_given(const op_call *call, ferry_value sums) {
    int64_t gates = cell_of(call)->gates;
    if (!keeps_apart(cell_of(call))) {
        return sums;
    }
    ferry_value parts[] = {parts_of(call, sums, 0, gates - 1),
                           parts_of(call, sums, gates, gates + 1)};
    return ferry_concat(parts, COUNT_OF(parts), -1);
}

static void split_sums(const op_call *call, ferry_value sums, ferry_value *slots) {
    ferry_split(sums, -1, NULL, (size_t)cell_of(call)->sums, slots + SLOT_SUM);
}

static void build_stages(const op_call *call, bool backward, ferry_value *slots) {
    const cell_stage *stages = cell_of(call)->stages[backward];
    for (const cell_stage *stage = stages; stage < stages + MOST_STAGES && stage->op.formula;
         stage++) {
        ferry_value inputs[sizeof stage->slots];
        op_call part = {call->entry, inputs, stage->op.input_count, NULL, {{0}}};
        for (size_t at = 0; at < part.input_count; at++) {
            inputs[at] = slots[stage->slots[at]];
        }
        formula_decompose(&stage->op, &part);
        for (size_t at = 0; at <= stage->op.extra_outputs; at++) {
            slots[stage->slots[part.input_count + at]] = part.outputs[at];
        }
    }
}

static ferry_value step_sums(const op_call *call, ferry_value given, ferry_value hidden) {
    ferry_value own = matrix_product(hidden, false, call->inputs[RECURRENCE_WEIGHTS], true);
    if (!keeps_apart(cell_of(call))) {
        return ferry_add(given, own);
    }
    int64_t last = cell_of(call)->gates - 1;
    ferry_value parts[] = {
        ferry_add(parts_of(call, given, 0, last), parts_of(call, own, 0, last)),
        ferry_add(call->inputs[RECURRENCE_BIAS], parts_of(call, own, last, last + 1)),
        parts_of(call, given, last, last + 1)};
    return ferry_concat(parts, COUNT_OF(parts), 1);
}

static void decompose_recurrence(op_call *call) {
    ferry_value given = call->inputs[RECURRENCE_GIVEN];
    int64_t steps = length_of(given, 0), count = cell_of(call)->states;
    if (!may_unroll(call, steps)) {
        return;
    }
    ferry_value *sums = build_allocate(call->entry, (size_t)steps, sizeof *sums);
    ferry_value *states =
        build_allocate(call->entry, (size_t)(steps + 1), (size_t)count * sizeof *states);
    if (!sums || !states) {
        return;
    }
    for (int64_t state = 0; state < count; state++) {
        states[state * (steps + 1)] = item(call->inputs[RECURRENCE_FIRST], state);
    }
    for (int64_t step = 0; step < steps && build_ok(given); step++) {
        ferry_value slots[SLOT_COUNT] = {{0}};
        split_sums(call, step_sums(call, item(given, step), states[step]), slots);
        for (int64_t state = 0; state < count; state++) {
            slots[SLOT_BEFORE + state] = states[state * (steps + 1) + step];
        }
        build_stages(call, false, slots);
        sums[step] = ferry_concat(slots + SLOT_SUM, (size_t)cell_of(call)->sums, 1);
        for (int64_t state = 0; state < count; state++) {
            states[state * (steps + 1) + step + 1] = slots[SLOT_AFTER + state];
        }
    }
    call->outputs[RECURRENCE_OUT_STATES] =
        stacked(states, count * (steps + 1),
                FERRY_SHAPE(count, steps + 1, length_of(given, 1), size_of(call)));
    call->outputs[RECURRENCE_OUT_SUMS] = stacked(
        sums, steps, shape_with(ferry_shape_of(given), -1, cell_of(call)->sums * size_of(call)));
}

/* Gives the gradient of the step's sums, and moves those of the states to before it. */
static ferry_value unroll_backward(const op_call *call, int64_t step, ferry_value *slots) {
    const cell_rule *cell = cell_of(call);
    split_sums(call, item(call->inputs[RECURRENCE_SUMS], step), slots);
    for (int64_t state = 0; state < cell->states; state++) {
        ferry_value all = item(call->inputs[RECURRENCE_STATES], state);
        slots[SLOT_BEFORE + state] = item(all, step);
        slots[SLOT_AFTER + state] = item(all, step + 1);
    }
    build_stages(call, true, slots);
    ferry_value sums = ferry_concat(slots + SLOT_SUM_GRADIENT, (size_t)cell->sums, 1);
    ferry_value *running = slots + SLOT_AFTER_GRADIENT;
    for (int64_t state = 0; state < cell->states; state++) {
        ferry_value own = item(item(call->inputs[RECURRENCE_STATE_GRADIENTS], state), step);
        running[state] = state == cell->carried ? ferry_add(own, slots[SLOT_CARRIED]) : own;
    }
    running[0] = ferry_add(running[0], matrix_product(gated(call, sums), false,
                                                      call->inputs[RECURRENCE_WEIGHTS], false));
    return sums;
}

static void decompose_recurrence_grad(op_call *call) {
    ferry_value forward = call->inputs[RECURRENCE_SUMS], slots[SLOT_COUNT] = {{0}};
    int64_t steps = length_of(forward, 0), count = cell_of(call)->states;
    if (!may_unroll(call, steps)) {
        return;
    }
    ferry_value *sums = build_allocate(call->entry, (size_t)steps, sizeof *sums);
    if (!sums) {
        return;
    }
    for (int64_t state = 0; state < count; state++) {
        slots[SLOT_AFTER_GRADIENT + state] =
            item(item(call->inputs[RECURRENCE_STATE_GRADIENTS], state), steps);
    }
    for (int64_t step = steps; step-- > 0 && build_ok(forward);) {
        sums[step] = unroll_backward(call, step, slots);
    }
    ferry_value all = ferry_unsqueeze(stacked(sums, steps, ferry_shape_of(forward)), 0);
    call->outputs[RECURRENCE_OUT_SUM_GRADIENTS] =
        keeps_apart(cell_of(call))
            ? ferry_concat((ferry_value[]){with_given(call, all), gated(call, all)}, 2, 0)
            : all;
    call->outputs[RECURRENCE_OUT_FIRST_GRADIENTS] =
        stacked(slots + SLOT_AFTER_GRADIENT, count,
                FERRY_SHAPE(count, length_of(forward, 1), size_of(call)));
}

/* ---- The ops ---- */

static const op_descriptor op_recurrence_grad = {
    .name = "recurrence_grad",
    .summary =
        "(the states' gradient, weights, states, gates) -> (d [D, T, B, G * H], the gradient "
        "of `first`) for `recurrence`. The first of the D is the gradient of `given`, and "
        "the last that of h @ weights^T. D is 2 for a GRU, and otherwise 1.",
    .input_count = 4,
    .extra_outputs = 1,
    .attributes = {AN_INTEGER("cell")},
    .types = TYPES_FLOAT,
    .overwrites = {[RECURRENCE_OUT_SUM_GRADIENTS] = 1 + RECURRENCE_SUMS},
    .infer = infer_recurrence_grad,
    .axes = recurrence_axes,
    .gradient = gradient_of_gradient,
    .decompose = decompose_recurrence_grad,
    .reference = reference_recurrence_grad,
    .cost = recurrence_grad_cost,
    .tolerance = TOLERANCE_SUM,
};

static ferry_value as_matrix(ferry_value x) {
    return ferry_reshape(x, FERRY_SHAPE(count_of(x, 0, rank_of(x) - 1), length_of(x, -1)));
}

/* What a gradient of the sums gives to the hidden states that went into them. */
static ferry_value states_share(const op_call *call, ferry_value dsums) {
    ferry_value hidden = ferry_matmul(gated(call, dsums), call->inputs[RECURRENCE_WEIGHTS]);
    return ferry_pad(ferry_unsqueeze(hidden, 0), FERRY_SHAPE(0, 0, 0, 0),
                     FERRY_SHAPE(cell_of(call)->states - 1, 1, 0, 0), FERRY_PAD_CONSTANT,
                     ferry_scalar(hidden, 0));
}

/* From a gradient of the gates themselves, that of their sums. */
static ferry_value through_gates(const op_call *call, ferry_value dgates) {
    if (cell_of(call)->sums == 1) {
        return dgates;
    }
    ferry_value gates[MOST_SUMS] = {{0}}, d[MOST_SUMS] = {{0}}, one = ferry_scalar(dgates, 1);
    split_sums(call, call->outputs[RECURRENCE_OUT_SUMS], gates);
    split_sums(call, dgates, d);
    d[3] = ferry_mul(d[3], ferry_sub(one, ferry_mul(gates[3], gates[3])));
    if (keeps_apart(cell_of(call))) {
        d[1] = ferry_add(d[1], ferry_mul(d[3], gates[2]));
        d[2] = ferry_add(d[2], ferry_mul(d[3], gates[1]));
    }
    for (int64_t at = 0; at + 1 < cell_of(call)->gates; at++) {
        d[at] = ferry_mul(d[at], ferry_mul(gates[at], ferry_sub(one, gates[at])));
    }
    return ferry_concat(d, MOST_SUMS, -1);
}

static void recurrence_gradient(op_gradient *gradient) {
    const op_call *call = &gradient->forward;
    ferry_value states = call->outputs[RECURRENCE_OUT_STATES];
    ferry_value dstates = gradient->output_gradients[RECURRENCE_OUT_STATES];
    ferry_value direct = gradient->output_gradients[RECURRENCE_OUT_SUMS];
    if (direct.id) {
        direct = through_gates(call, direct);
        ferry_value share = states_share(call, direct);
        dstates = dstates.id ? ferry_add(dstates, share) : share;
    }
    ferry_value inputs[] = {dstates, call->inputs[RECURRENCE_WEIGHTS], states,
                            call->outputs[RECURRENCE_OUT_SUMS]};
    ferry_value results[MAX_OP_OUTPUTS];
    ferry_value both = build_node(NULL, &op_recurrence_grad, inputs, 4, call->attributes, results);
    ferry_value dgiven = item(both, 0), dgated = item(both, keeps_apart(cell_of(call)));
    if (direct.id) {
        dgiven = ferry_add(dgiven, with_given(call, direct));
        dgated = ferry_add(dgated, gated(call, direct));
    }
    gradient->input_gradients[RECURRENCE_GIVEN] = dgiven;
    gradient->input_gradients[RECURRENCE_FIRST] = results[RECURRENCE_OUT_FIRST_GRADIENTS];
    if (gradient->wanted[RECURRENCE_WEIGHTS]) {
        ferry_value before = ferry_slice(item(states, 0), 0, 0, -1, 1);
        gradient->input_gradients[RECURRENCE_WEIGHTS] =
            matrix_product(as_matrix(dgated), true, as_matrix(before), false);
    }
    if (call->input_count > RECURRENCE_BIAS && gradient->wanted[RECURRENCE_BIAS]) {
        int64_t gates = cell_of(call)->gates;
        gradient->input_gradients[RECURRENCE_BIAS] =
            parts_of(call, ferry_sum(as_matrix(dgated), FERRY_AXES(0), false), gates - 1, gates);
    }
}

const op_descriptor op_recurrence = {
    .name = "recurrence",
    .summary =
        "(given [T, B, G * H], weights [G * H, H], first [K, B, H], a GRU's bias [H]) -> (states "
        "[K, T + 1, B, H], gates [T, B, S * H]). The states begin as `first`, and the first of the "
        "K is h. At each step, p = h @ weights^T, and s = given + p, each in G parts. `cell` 0 "
        "gives h = tanh(s), 1 gives relu(s), and their gate is s. 2 is a GRU, with G = 3 and the "
        "gates z = sigmoid(s0), r = sigmoid(s1), a = p2 + bias and n = tanh(given2 + r * a): h = n "
        "+ z * (h - n). 3 is an LSTM, with K = 2 and the gates i, o, f = sigmoid(s0, s1, s2) and g "
        "= tanh(s3): c = f * c + i * g, and h = o * tanh(c).",
    .input_count = 3,
    .optional_inputs = 1,
    .extra_outputs = 1,
    .attributes = {AN_INTEGER("cell")},
    .types = TYPES_FLOAT,
    .overwrites = {[RECURRENCE_OUT_SUMS] = 1 + RECURRENCE_GIVEN},
    .infer = infer_recurrence,
    .axes = recurrence_axes,
    .gradient = recurrence_gradient,
    .decompose = decompose_recurrence,
    .reference = reference_recurrence,
    .cost = recurrence_cost,
    .tolerance = TOLERANCE_SUM,
};

const op_descriptor *const recurrence_ops[] = {&op_recurrence_grad, &op_recurrence, NULL};
