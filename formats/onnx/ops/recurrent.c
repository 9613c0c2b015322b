/* RNN, GRU and LSTM. The inputs' share of every gate is one product over all steps. The rest is the
 * op `recurrence` for the usual cells, and is unrolled over the sequence for any other. */
#include "formats/onnx/matching.h"
#include "formats/onnx/ops/table.h"
#include "graph/ops/recurrence.h"

#include <string.h>

enum recurrent_input {
    INPUT,
    INPUT_WEIGHTS,
    RECURRENT_WEIGHTS,
    BIASES,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES
};

enum {
    NODES_PER_STEP = 20
};

typedef ferry_value activation(ferry_value x);

/* One direction of a layer. */
typedef struct cell {
    int64_t size;
    activation *activations[3];
    ferry_value low, high; /* what an activation's input is clipped to, if anything */
    ferry_value weights, bias, recurrent, recurrent_bias, peepholes;
    bool option;           /* GRU's "linear_before_reset", or LSTM's "input_forget" */
    ferry_value states[2]; /* hidden, and an LSTM's cell */
} cell;

typedef struct cell_kind {
    int64_t gates;
    size_t state_count, activation_count;
    activation *activations[3];
    const char *option;
    /* `given` is [batch, gates * size], the input's share with its bias. */
    void (*step)(cell *cell, ferry_value given);
    cell_type type; /* with its usual activations */
} cell_kind;

static ferry_value activate(const cell *cell, int which, ferry_value x) {
    return cell->activations[which](is_given(cell->low) ? ferry_clamp(x, cell->low, cell->high)
                                                        : x);
}

/* `x` may be absent. */
static ferry_value gates(const cell *cell, ferry_value x, int axis, int64_t first, int64_t end) {
    return is_given(x) ? ferry_slice(x, axis, first * cell->size, end * cell->size, 1) : x;
}

static ferry_value gate(const cell *cell, ferry_value x, int64_t index) {
    return gates(cell, x, -1, index, index + 1);
}

static ferry_value recurrent_share(const cell *cell, ferry_value x, int64_t first, int64_t end) {
    return ferry_linear(x, gates(cell, cell->recurrent, 0, first, end),
                        gates(cell, cell->recurrent_bias, 0, first, end));
}

static ferry_value whole_recurrent_share(const cell *cell) {
    return ferry_linear(cell->states[0], cell->recurrent, cell->recurrent_bias);
}

static void plain_step(cell *cell, ferry_value given) {
    cell->states[0] = activate(cell, 0, ferry_add(given, whole_recurrent_share(cell)));
}

/* The gates are update, reset, candidate. */
static void gru_step(cell *cell, ferry_value given) {
    ferry_value hidden = cell->states[0];
    ferry_value own =
        cell->option ? whole_recurrent_share(cell) : recurrent_share(cell, hidden, 0, 2);
    ferry_value update = activate(cell, 0, ferry_add(gate(cell, given, 0), gate(cell, own, 0)));
    ferry_value reset = activate(cell, 0, ferry_add(gate(cell, given, 1), gate(cell, own, 1)));
    ferry_value kept = cell->option ? ferry_mul(reset, gate(cell, own, 2))
                                    : recurrent_share(cell, ferry_mul(reset, hidden), 2, 3);
    ferry_value candidate = activate(cell, 1, ferry_add(gate(cell, given, 2), kept));
    cell->states[0] = ferry_add(candidate, ferry_mul(update, ferry_sub(hidden, candidate)));
}

static ferry_value lstm_gate(const cell *cell, ferry_value sums, int64_t index) {
    ferry_value sum = gate(cell, sums, index);
    if (is_given(cell->peepholes)) {
        sum = ferry_add(sum, ferry_mul(gate(cell, cell->peepholes, index), cell->states[1]));
    }
    return activate(cell, 0, sum);
}

/* The gates are input, output, forget, candidate. */
static void lstm_step(cell *cell, ferry_value given) {
    ferry_value sums = ferry_add(given, whole_recurrent_share(cell));
    ferry_value input = lstm_gate(cell, sums, 0);
    ferry_value forget =
        cell->option ? ferry_sub(ferry_scalar(input, 1), input) : lstm_gate(cell, sums, 2);
    ferry_value added = ferry_mul(input, activate(cell, 1, gate(cell, sums, 3)));
    cell->states[1] = ferry_add(ferry_mul(forget, cell->states[1]), added);
    ferry_value output = lstm_gate(cell, sums, 1);
    cell->states[0] = ferry_mul(output, cell->activations[2](cell->states[1]));
}

/* ---- A layer ---- */

typedef struct layer {
    onnx_call *call;
    const cell_kind *kind;
    ferry_value input; /* [steps, batch, features] */
    int64_t steps, batch, size, directions;
    bool batch_first;
} layer;

static void read_activations(const layer *layer, int64_t direction, cell *cell) {
    static activation *const known[] = {ferry_sigmoid, ferry_tanh, ferry_relu};
    const Onnx__Attribute *names = find_attribute(layer->call, "activations", KIND_TEXTS);
    size_t count = layer->kind->activation_count;
    if (names && !call_require(layer->call, names->n_texts >= (size_t)layer->directions * count,
                               "it names too few activations")) {
        names = NULL;
    }
    for (size_t i = 0; i < count; i++) {
        cell->activations[i] = layer->kind->activations[i];
        if (names) {
            ProtobufCBinaryData name = names->texts[(size_t)direction * count + i];
            cell->activations[i] =
                known[choose_word(layer->call, "the activation", name, "Sigmoid Tanh Relu")];
        }
    }
}

/* One direction's part of an input, which must have this shape. */
static ferry_value part_of(const layer *layer, size_t input, int axis, int64_t direction,
                           ferry_shape shape) {
    ferry_value whole = layer->call->inputs[input];
    if (!is_given(whole)) {
        return whole;
    }
    ferry_value part = pick(whole, axis, direction);
    ferry_shape found = ferry_shape_of(part);
    if (length_of(whole, axis) != layer->directions || !shape_equal(&found, &shape)) {
        return call_fail(layer->call, "input %zu needs the shape %s for each direction", input,
                         shape_phrase(&shape).text);
    }
    return part;
}

static void start_cell(const layer *layer, int64_t direction, cell *cell) {
    onnx_call *call = layer->call;
    int64_t width = layer->kind->gates * layer->size;
    cell->size = layer->size;
    cell->option = layer->kind->option && flag_attribute(call, layer->kind->option, false);
    read_activations(layer, direction, cell);
    const Onnx__Attribute *clip = find_attribute(call, "clip", KIND_REAL);
    if (clip) {
        cell->low = ferry_scalar(layer->input, -clip->real);
        cell->high = ferry_scalar(layer->input, clip->real);
    }
    ferry_shape state_shape = FERRY_SHAPE(layer->batch, layer->size);
    for (size_t i = 0; i < layer->kind->state_count; i++) {
        ferry_value first =
            part_of(layer, FIRST_HIDDEN + i, layer->batch_first, direction, state_shape);
        cell->states[i] =
            is_given(first) ? first : ferry_broadcast(ferry_scalar(layer->input, 0), state_shape);
    }
    cell->recurrent =
        part_of(layer, RECURRENT_WEIGHTS, 0, direction, FERRY_SHAPE(width, layer->size));
    cell->peepholes = part_of(layer, PEEPHOLES, 0, direction, FERRY_SHAPE(3 * layer->size));
    ferry_value biases = part_of(layer, BIASES, 0, direction, FERRY_SHAPE(2 * width));
    cell->recurrent_bias = gates(cell, biases, 0, layer->kind->gates, 2 * layer->kind->gates);
    /* Keras's LSTM has one bias, and tf2onnx writes zeros for ONNX's second. */
    if (is_given(biases) && node_is(layer->call->node, "LSTM") &&
        strcmp(or_empty(layer->call->walk->model->file->producer), "tf2onnx") == 0) {
        cell->recurrent_bias = ferry_stop_gradient(cell->recurrent_bias);
    }
    cell->weights =
        part_of(layer, INPUT_WEIGHTS, 0, direction, FERRY_SHAPE(width, length_of(layer->input, 2)));
    cell->bias = gates(cell, biases, 0, 0, layer->kind->gates);
}

/* Returns the step's output. A row that has ended keeps its states, and gives zeros. */
static ferry_value advance(const layer *layer, cell *cell, ferry_value given, int64_t step) {
    ferry_value before[] = {cell->states[0], cell->states[1]};
    layer->kind->step(cell, given);
    ferry_value output = cell->states[0];
    ferry_value lengths = layer->call->inputs[LENGTHS];
    if (!is_given(lengths)) {
        return output;
    }
    lengths = ferry_reshape(lengths, FERRY_SHAPE(layer->batch, 1));
    ferry_value alive = ferry_greater(lengths, ferry_scalar(lengths, (double)step));
    for (size_t i = 0; i < layer->kind->state_count; i++) {
        cell->states[i] = ferry_where(alive, cell->states[i], before[i]);
    }
    return ferry_where(alive, output, ferry_scalar(output, 0));
}

/* This and run_as_op give the outputs of all the steps, and leave the last states in the cell. */
static ferry_value run_unrolled(const layer *layer, cell *cell, bool backwards) {
    ferry_value given = ferry_linear(layer->input, cell->weights, cell->bias);
    ferry_value *outputs = CALL_ARRAY(layer->call, ferry_value, layer->steps);
    for (int64_t i = 0; call_ok(layer->call) && outputs && i < layer->steps; i++) {
        int64_t step = backwards ? layer->steps - 1 - i : i;
        outputs[step] = ferry_unsqueeze(advance(layer, cell, pick(given, 0, step), step), 0);
    }
    return call_ok(layer->call) ? ferry_concat(outputs, (size_t)layer->steps, 0) : FERRY_NONE;
}

static const char *const LOOSE_OPS[CELL_TYPES][7] = {
    [CELL_TANH] = {"matmul", "add", "tanh"},
    [CELL_RELU] = {"matmul", "add", "relu"},
    [CELL_GRU] = {"matmul", "add", "sub", "mul", "sigmoid", "tanh"},
    [CELL_LSTM] = {"matmul", "add", "mul", "sigmoid", "tanh"}};

/* The op's name for the cell, or CELL_TYPES. */
static cell_type type_of_cell(const layer *layer, const cell *cell) {
    const cell_kind *kind = layer->kind;
    if (is_given(cell->low) || is_given(cell->peepholes) ||
        is_given(layer->call->inputs[LENGTHS]) || cell->option != (kind->type == CELL_GRU) ||
        layer->size == 0) {
        return CELL_TYPES;
    }
    if (pin_needs_node(layer->call, "tanh") || pin_needs_node(layer->call, "relu")) {
        return CELL_TYPES;
    }
    if (kind->type == CELL_TANH && cell->activations[0] == ferry_relu) {
        return CELL_RELU;
    }
    for (size_t i = 0; i < kind->activation_count; i++) {
        if (cell->activations[i] != kind->activations[i]) {
            return CELL_TYPES;
        }
    }
    return kind->type;
}

/* All of the sums that does not depend on the states. A GRU's candidate keeps its biases apart. */
static ferry_value given_sums(const layer *layer, const cell *cell, ferry_value input) {
    bool biased = is_given(cell->bias);
    if (layer->kind->type != CELL_GRU) {
        return ferry_linear(input, cell->weights,
                            biased ? ferry_add(cell->bias, cell->recurrent_bias) : FERRY_NONE);
    }
    ferry_value bias = biased ? join(ferry_add(gates(cell, cell->bias, 0, 0, 2),
                                               gates(cell, cell->recurrent_bias, 0, 0, 2)),
                                     gate(cell, cell->bias, 2), 0)
                              : FERRY_NONE;
    return ferry_linear(input, cell->weights, bias);
}

static ferry_value candidate_bias(const layer *layer, const cell *cell) {
    return is_given(cell->bias)
               ? gate(cell, cell->recurrent_bias, 2)
               : ferry_broadcast(ferry_scalar(layer->input, 0), FERRY_SHAPE(layer->size));
}

static ferry_value run_as_op(const layer *layer, cell *cell, cell_type type, bool backwards) {
    ferry_value given =
        given_sums(layer, cell, backwards ? flipped(layer->input, 0) : layer->input);
    ferry_value first = ferry_unsqueeze(cell->states[0], 0);
    first = type == CELL_LSTM ? join(first, ferry_unsqueeze(cell->states[1], 0), 0) : first;
    ferry_value bias = keeps_apart(&cell_rules[type]) ? candidate_bias(layer, cell) : FERRY_NONE;
    op_call whole = {.inputs = (ferry_value[]){given, cell->recurrent, first, bias},
                     .input_count = RECURRENCE_BIAS + (size_t)keeps_apart(&cell_rules[type]),
                     .attributes = ATTRIBUTES(INTEGER(type))};
    ferry_value states = build_stand_in(layer->call, &op_recurrence, &whole, LOOSE_OPS[type]);
    for (size_t i = 0; i < layer->kind->state_count; i++) {
        cell->states[i] = pick(pick(states, 0, (int64_t)i), 0, layer->steps);
    }
    /* As one slice, since the gradient of each is a copy. */
    int64_t all = (int64_t)layer->kind->state_count * (layer->steps + 1);
    states = ferry_reshape(states, FERRY_SHAPE(all, layer->batch, layer->size));
    return backwards ? ferry_slice(states, 0, layer->steps, 0, -1)
                     : ferry_slice(states, 0, 1, layer->steps + 1, 1);
}

/* Adds one direction to the call's outputs: [steps, directions, batch, size], then the states. */
static void run_direction(const layer *layer, int64_t direction, bool backwards) {
    onnx_call *call = layer->call;
    cell cell = {0};
    start_cell(layer, direction, &cell);
    cell_type type = type_of_cell(layer, &cell);
    bool unrolls = type == CELL_TYPES || pin_needs_ops(call, &op_recurrence, LOOSE_OPS[type]);
    if (!call_charge(call, (unrolls ? layer->steps : 1) * NODES_PER_STEP)) {
        return;
    }
    ferry_value outputs =
        unrolls ? run_unrolled(layer, &cell, backwards) : run_as_op(layer, &cell, type, backwards);
    if (!call_ok(call)) {
        return;
    }
    for (size_t i = 0; i <= layer->kind->state_count; i++) {
        int axis = i == 0;
        ferry_value part = ferry_unsqueeze(i == 0 ? outputs : cell.states[i - 1], axis);
        call->outputs[i] = direction == 0 ? part : join(call->outputs[i], part, axis);
    }
}

static void build_layer(onnx_call *call, const cell_kind *kind) {
    int way = choice_attribute(call, "direction", "forward reverse bidirectional");
    layer layer = {call,
                   kind,
                   call->inputs[INPUT],
                   .directions = way == 2 ? 2 : 1,
                   .size = length_of(call->inputs[RECURRENT_WEIGHTS], -1),
                   .batch_first = flag_attribute(call, "layout", false)};
    if (layer.batch_first) {
        layer.input = ferry_transpose(layer.input, 0, 1);
    }
    layer.steps = length_of(layer.input, 0);
    layer.batch = length_of(layer.input, 1);
    if (!call_require(call, rank_of(layer.input) == 3 && layer.steps > 0,
                      "its input must have rank 3, and at least one step") ||
        !call_require(call, integer_attribute(call, "hidden_size", layer.size) == layer.size,
                      "'hidden_size' is not that of its weights")) {
        return;
    }
    for (int64_t direction = 0; direction < layer.directions; direction++) {
        run_direction(&layer, direction, way == 1 || direction == 1);
    }
    for (size_t i = 0; layer.batch_first && i <= kind->state_count; i++) {
        call->outputs[i] =
            ferry_permute(call->outputs[i], i == 0 ? FERRY_AXES(2, 0, 1, 3) : FERRY_AXES(1, 0, 2));
    }
}

static void plain(onnx_call *call) {
    static const cell_kind kind = {1, 1, 1, {ferry_tanh}, NULL, plain_step, CELL_TANH};
    build_layer(call, &kind);
}

static void gru(onnx_call *call) {
    static const cell_kind kind = {
        3, 1, 2, {ferry_sigmoid, ferry_tanh}, "linear_before_reset", gru_step, CELL_GRU};
    build_layer(call, &kind);
}

static void lstm(onnx_call *call) {
    static const cell_kind kind = {
        4, 2, 3, {ferry_sigmoid, ferry_tanh, ferry_tanh}, "input_forget", lstm_step, CELL_LSTM};
    build_layer(call, &kind);
}

/* None of the activations that Ferry has takes an alpha or a beta. */
#define LAYER_ATTRIBUTES                                                                           \
    "activations activation_alpha activation_beta clip direction hidden_size layout"

const onnx_op onnx_recurrent_ops[] = {
    {"GRU", 3, 6, gru, LAYER_ATTRIBUTES " linear_before_reset", .since = 7, .extra_outputs = 1,
     .costly = true},
    {"LSTM", 3, 8, lstm, LAYER_ATTRIBUTES " input_forget", .since = 7, .extra_outputs = 2,
     .costly = true},
    {"RNN", 3, 6, plain, LAYER_ATTRIBUTES, .since = 7, .extra_outputs = 1, .costly = true},
    {0}};
