#include "formats/onnx/matching.h"

#include "formats/onnx/ops/table.h"
#include "scheduler/pins.h"

#include <string.h>

enum {
    MOST_ABSORBED = 64,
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

/* ---- Pins on loose nodes ---- */

/* The pattern of a pin that may go by nodes' names, "" for any other, and NULL past the last. */
static const char *pattern_at(const ferry_program *program, size_t index) {
    const struct known_pins *pins = &program->pins;
    if (index < pins->count) {
        return or_empty(pins->items[index].pattern);
    }
    index -= pins->count;
    if (!pins->table || index >= pins->table->requests.count) {
        return NULL;
    }
    const pin_request *request = &pins->table->requests.items[index];
    return request->kind == PIN_ANY || request->kind == PIN_NODE ? request->pattern : "";
}

/* Whether a pin names the node, and would miss an op that the current scope has in its place. A
 * table that names only other nodes of that scope was written with that op there already. */
static bool is_singled_out(const ferry_entry *entry, const char *name, bool is_last) {
    const char *scope = entry_scope(entry), *pattern;
    bool named = false, knows_scope = false;
    for (size_t at = 0; (pattern = pattern_at(entry->program, at)); at++) {
        if (strchr(pattern, '*') && glob_matches(pattern, name) && !glob_matches(pattern, scope)) {
            return true;
        }
        named |= strcmp(pattern, name) == 0;
        knows_scope |= strncmp(pattern, scope, strlen(scope)) == 0;
    }
    return named && (is_last || !knows_scope);
}

bool pin_needs_loose(const onnx_call *call, const char *op) {
    const char *name = pattern_at(call->entry->program, 0)
                           ? zone_format(call->walk->zone, "%s%s", entry_scope(call->entry), op)
                           : NULL;
    return name && is_singled_out(call->entry, name, true);
}

/* ---- Standing in for nodes ---- */

static bool is_among(const int32_t *values, size_t count, int32_t value) {
    for (size_t at = 0; at < count; at++) {
        if (values[at] == value) {
            return true;
        }
    }
    return false;
}

/* Appends the words that `names` lacks. False if they do not fit. */
static bool add_names(char *names, size_t room, const char *words) {
    for (const char *word = or_empty(words); *(word += strspn(word, " "));) {
        size_t length = strcspn(word, " "), used = strlen(names);
        if (!used || word_position(names, word, length) < 0) {
            if (used + length + 2 > room) {
                return false;
            }
            names[used] = ' ';
            used += used > 0;
            memcpy(names + used, word, length);
            names[used + length] = '\0';
        }
        word += length;
    }
    return true;
}

static bool add_node_names(char *names, size_t room, const entry_node *node) {
    const imported_op none = {0}, *from = node->provenance.imported;
    from = from ? from : &none;
    const char *lists[] = {node->op->name, node->op->onnx, node->op->paddle, from->name,
                           from->paddle,   from->part_of,  from->absorbed};
    bool fits = true;
    /* Views and copies go with their neighbours, whatever made them. */
    bool computes = !node->op->view && strcmp(node->op->name, "copy") != 0;
    for (size_t at = 0; computes && at < COUNT_OF(lists); at++) {
        fits &= add_names(names, room, lists[at]);
    }
    return fits;
}

bool match_absorb(const match *match, const int32_t *leaves, size_t count) {
    char names[2048] = "";
    int32_t found[MOST_ABSORBED] = {match->result};
    size_t found_count = 1;
    for (size_t index = 0; index < found_count; index++) {
        const entry_node *node = match_node(match, found[index], NULL);
        if (node && (!add_node_names(names, sizeof names, node) ||
                     (!node->op->view && is_singled_out(match->entry, node->name, index == 0)))) {
            return false;
        }
        for (size_t at = 0; node && at < node->input_count; at++) {
            int32_t input = match_plain(match, node->inputs[at]);
            if (value_at(match, input)->constant || is_among(leaves, count, input) ||
                is_among(leaves, count, node->inputs[at]) || is_among(found, found_count, input)) {
                continue;
            }
            if (found_count == MOST_ABSORBED) {
                return false;
            }
            found[found_count++] = input;
        }
    }
    imported_op_absorb(match->entry, names);
    return true;
}

void recognise(onnx_call *call, size_t first_node) {
    static ferry_value (*const rules[])(const match *match) = {
        recognise_function, recognise_affine, recognise_attention, recognise_rotation};
    match match = {call, call->entry, call->items ? -1 : handle_value(call->outputs[0])};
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
        ferry_value whole = rules[at](&match);
        if (is_given(whole)) {
            call->outputs[0] = whole;
            return;
        }
    }
}
