#include "formats/onnx/matching.h"

#include "formats/onnx/ops/table.h"

#include <string.h>

enum {
    MOST_INSPECTED = 256 /* values behind a constant, each as often as it is read */
};

static const entry_value *value_at(const match *match, int32_t value) {
    return &match->entry->values.items[value];
}

const entry_node *match_node(const match *match, int32_t value, const char *op) {
    int32_t index = value < 0 ? -1 : value_at(match, value)->node;
    const entry_node *node = index < 0 ? NULL : &match->entry->nodes.items[index];
    bool fits = node && !node->op->custom && node->first_output == value &&
                (!op || strcmp(node->op->name, op) == 0);
    return fits ? node : NULL;
}

int32_t match_plain(const match *match, int32_t value) {
    const entry_node *copy = match_node(match, value, "copy");
    return copy ? copy->inputs[0] : value;
}

int32_t match_input(const match *match, int32_t value, const char *op, size_t input) {
    const entry_node *node = match_node(match, value, op);
    return node && input < node->input_count ? match_plain(match, node->inputs[input]) : -1;
}

const ferry_shape *match_shape(const match *match, int32_t value) {
    static const ferry_shape scalar = {0};
    return value < 0 ? &scalar : &value_at(match, value)->layout->shape;
}

const program_variable *match_variable(const match *match, int32_t value) {
    const ferry_entry *entry = match->entry;
    size_t low = 0, high = entry->states.count; /* they are in the order of their values */
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const entry_state *state = &entry->states.items[middle];
        if (state->before == value) {
            return entry->program->variables.items[state->variable];
        }
        low = state->before < value ? middle + 1 : low;
        high = state->before < value ? high : middle;
    }
    return NULL;
}

/* False unless the constant is quick to compute. */
/* NOLINTNEXTLINE(misc-no-recursion): `budget` bounds it */
static bool inspect(const match *match, int32_t value, int *budget, bool *measured) {
    const entry_value *known = value_at(match, value);
    bool quick = --*budget >= 0 && ferry_shape_count(&known->layout->shape) <= FERRY_MAX_RANK;
    *measured |= known->shape_of != 0;
    const entry_node *node = known->node < 0 ? NULL : &match->entry->nodes.items[known->node];
    for (size_t at = 0; quick && node && at < node->input_count; at++) {
        quick = inspect(match, node->inputs[at], budget, measured);
    }
    return quick;
}

double match_constant(const match *match, int32_t value, bool *measured) {
    int budget = MOST_INSPECTED;
    if (value < 0 || !value_at(match, value)->constant ||
        ferry_shape_count(match_shape(match, value)) != 1 ||
        !inspect(match, value, &budget, measured)) {
        return NAN;
    }
    /* Not build_evaluate, which may add a node and so move the others. */
    ferry_entry *entry = match->entry;
    const ferry_operand *layout = value_at(match, value)->layout;
    const void *buffer = NULL;
    ferry_status status = evaluate_buffer(entry, value, &entry->program->zone, &entry->evaluated,
                                          &buffer, &entry->program->error);
    return status == FERRY_OK ? element_real(layout->type, buffer, layout->offset) : NAN;
}

double match_literal(const match *match, int32_t value) {
    if (value >= 0 && !value_at(match, value)->constant && match_shape(match, value)->rank == 0) {
        const program_variable *variable = match_variable(match, value);
        bool fixed = variable && variable->fixed && variable->initial.data;
        return fixed ? element_real(variable->initial.type, variable->initial.data, 0) : NAN;
    }
    bool measured = false;
    double number = match_constant(match, value, &measured);
    return measured ? NAN : number;
}

bool match_is_near(double number, double wanted) {
    return fabs(number - wanted) <= 1e-6 * fabs(wanted);
}

void recognise(onnx_call *call, size_t first_node) {
    static ferry_value (*const rules[])(const match *match) = {
        recognise_function, recognise_affine, recognise_attention, recognise_rotation};
    absorbed_values absorbed;
    match match = {call, call->entry, call->items ? -1 : handle_value(call->outputs[0]), &absorbed};
    if (match.result < 0) {
        return;
    }
    const entry_value *result = value_at(&match, match.result);
    ferry_type type = result->layout->type;
    /* Loose ops of 16 bits round at every stage, which one op would not. */
    if (result->constant || result->node < (int64_t)first_node ||
        (type != FERRY_F32 && type != FERRY_F64) || operand_size(result->layout) == 0) {
        return;
    }
    for (size_t at = 0; at < COUNT_OF(rules) && call_ok(call); at++) {
        size_t first = call->entry->nodes.count;
        ferry_value whole = rules[at](&match);
        if (is_given(whole)) {
            call->outputs[0] = whole;
            match_note_stand_ins(&match, first);
            return;
        }
    }
}
