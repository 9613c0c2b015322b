/* An op that stands in for loose ones keeps their names, and gives way to them where the program
 * expects a pin that picks one. */
#include "formats/onnx/matching.h"

#include "scheduler/pins.h"

#include <string.h>

/* ---- The pins that a program expects ---- */

static bool expect_pin(ferry_program *program, pin_kind kind, const char *pattern) {
    zone *zone = &program->zone;
    char *node = zone_string(zone, or_empty(pattern)), *op = zone_string(zone, or_empty(pattern));
    if (zone->failed) {
        return false;
    }
    text_lower(op);
    return (kind == PIN_OP || kind == PIN_COPY || VECTOR_PUSH(zone, &program->node_pins, node)) &&
           (!pin_names_ops(kind, op) || VECTOR_PUSH(zone, &program->op_pins, op));
}

ferry_status ferry_onnx_expect_pins(ferry_program *program, const ferry_options *options,
                                    ferry_error *error) {
    if (!program) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the program is NULL");
    }
    ferry_options own;
    TRY(options_read(options, &own, error));
    program->node_pins.count = program->op_pins.count = 0;
    bool kept = true;
    for (size_t at = 0; kept && at < own.pin_count; at++) {
        kept = expect_pin(program, PIN_ANY, own.pins[at].pattern);
    }
    for (size_t at = 0; kept && own.assignment && at < own.assignment->requests.count; at++) {
        const pin_request *line = &own.assignment->requests.items[at];
        kept = expect_pin(program, line->kind, line->pattern);
    }
    return kept ? FERRY_OK : FAIL_MEMORY(error);
}

/* Whether a pin names the node or its gradient, and would miss an op that the current scope has in
 * its place. A table that names only other nodes of that scope was written with that op there. */
static bool is_singled_out(const onnx_call *call, const char *name, bool is_last) {
    const text_list *pins = &call->entry->program->node_pins;
    const char *scope = entry_scope(call->entry);
    const char *gradient = pins->count ? zone_format(call->walk->zone, "%s_grad/", name) : NULL;
    bool named = false, knows_scope = false;
    for (size_t at = 0; gradient && at < pins->count; at++) {
        const char *pattern = pins->items[at];
        if (strchr(pattern, '*') && !glob_matches(pattern, scope) &&
            (glob_matches(pattern, name) || glob_matches(pattern, gradient))) {
            return true;
        }
        named |= strcmp(pattern, name) == 0 || strncmp(pattern, gradient, strlen(gradient)) == 0;
        knows_scope |= strncmp(pattern, scope, strlen(scope)) == 0;
    }
    return named && (is_last || !knows_scope);
}

/* Whether a pin is on an op of one of these names. One on the whole op means that it is wanted. */
static bool is_op_pinned(const ferry_program *program, const char *whole, const char *names) {
    bool named = false;
    for (size_t at = 0; at < program->op_pins.count; at++) {
        if (names_op(program->op_pins.items[at], whole)) {
            return false;
        }
        named |= names_op(program->op_pins.items[at], names);
    }
    return named;
}

bool pin_needs_node(const onnx_call *call, const char *op) {
    const char *name = zone_format(call->walk->zone, "%s%s", entry_scope(call->entry), op);
    return name && is_singled_out(call, name, true);
}

/* ---- Names of ops ---- */

typedef struct op_names {
    char text[2048]; /* with spaces between */
    bool overflowed;
} op_names;

/* Appends the words that are not there yet. */
static void add_names(op_names *names, const char *words) {
    for (const char *word = or_empty(words); *(word += strspn(word, " "));) {
        size_t length = strcspn(word, " "), used = strlen(names->text);
        names->overflowed |= used + length + 2 > sizeof names->text;
        if (!names->overflowed && (!used || word_position(names->text, word, length) < 0)) {
            names->text[used] = ' ';
            used += used > 0;
            memcpy(names->text + used, word, length);
            names->text[used + length] = '\0';
        }
        word += length;
    }
}

static void add_op_names(op_names *names, const op_descriptor *op) {
    add_names(names, op->name);
    add_names(names, op->onnx);
    add_names(names, op->paddle);
}

/* Views and copies go with their neighbours, whatever made them. */
static bool computes(const entry_node *node) {
    return node && !node->op->view && strcmp(node->op->name, "copy") != 0;
}

static void add_node_names(op_names *names, const entry_node *node) {
    const imported_op *from = node->provenance.imported;
    add_op_names(names, node->op);
    if (from) {
        add_names(names, from->name);
        add_names(names, from->paddle);
        add_names(names, from->part_of);
        add_names(names, from->absorbed);
    }
}

/* Notes that the nodes from `first` on stand in for the one of this name. */
static void note_stand_ins(ferry_entry *entry, const char *loose, bool built, size_t first) {
    for (size_t at = first; loose && at < entry->nodes.count; at++) {
        const entry_node *node = &entry->nodes.items[at];
        stand_in_link link = {entry->name, loose, node->name, built};
        (void)(computes(node) &&
               VECTOR_PUSH(&entry->program->zone, &entry->program->stand_ins, link));
    }
}

/* ---- For nodes that were built ---- */

bool match_is_result(const match *match, int32_t value) {
    const onnx_walk *walk = match->call->walk;
    for (size_t at = 0; at < walk->result_count; at++) {
        const onnx_value *result = &walk->values[walk->results[at]];
        if (is_given(result->tensor) && !result->items && handle_value(result->tensor) == value) {
            return true;
        }
    }
    return false;
}

static bool is_among(const int32_t *values, size_t count, int32_t value) {
    for (size_t at = 0; at < count; at++) {
        if (values[at] == value) {
            return true;
        }
    }
    return false;
}

/* Lists the values from the result back to the leaves. False if there are too many. */
static bool find_absorbed(const match *match, const int32_t *leaves, size_t count) {
    absorbed_values *found = match->absorbed;
    *found = (absorbed_values){{match->result}, 1};
    for (size_t index = 0; index < found->count; index++) {
        const entry_node *node = match_node(match, found->items[index], NULL);
        for (size_t at = 0; node && at < node->input_count; at++) {
            int32_t input = node->inputs[at];
            if (match->entry->values.items[input].constant || is_among(leaves, count, input) ||
                is_among(found->items, found->count, input)) {
                continue;
            }
            if (found->count == COUNT_OF(found->items)) {
                return false;
            }
            found->items[found->count++] = input;
        }
    }
    return true;
}

bool match_absorb(const match *match, const char *whole, const int32_t *leaves, size_t count) {
    op_names names = {.text = ""};
    bool possible = find_absorbed(match, leaves, count);
    for (size_t at = 0; possible && at < match->absorbed->count; at++) {
        int32_t value = match->absorbed->items[at];
        const entry_node *node = match_node(match, value, NULL);
        possible = !match_is_result(match, value) &&
                   !(computes(node) && is_singled_out(match->call, node->name, at == 0));
        if (computes(node)) {
            add_node_names(&names, node);
        }
    }
    if (!possible || names.overflowed || is_op_pinned(match->entry->program, whole, names.text)) {
        return false;
    }
    imported_op_absorb(match->entry, names.text);
    return true;
}

void match_note_stand_ins(const match *match, size_t first) {
    for (size_t at = 0; at < match->absorbed->count; at++) {
        const entry_node *node = match_node(match, match->absorbed->items[at], NULL);
        note_stand_ins(match->entry, computes(node) ? node->name : NULL, true, first);
    }
}

/* ---- For nodes that are never built ---- */

static op_names names_of(const char *const *ops) {
    op_names names = {.text = ""};
    for (; *ops; ops++) {
        add_op_names(&names, op_find(*ops));
    }
    return names;
}

bool pin_needs_ops(const onnx_call *call, const op_descriptor *whole, const char *const *ops) {
    return is_op_pinned(call->entry->program, whole->name, names_of(ops).text);
}

void note_unbuilt(const onnx_call *call, const char *op) {
    ferry_entry *entry = call->entry;
    if (entry_ok(entry)) {
        const char *name = zone_format(&entry->program->zone, "%s%s", entry_scope(entry), op);
        note_stand_ins(entry, name, false, entry->nodes.count - 1);
    }
}

ferry_value build_stand_in(const onnx_call *call, const op_descriptor *whole, const op_call *given,
                           const char *const *ops) {
    provenance outer = call->entry->provenance;
    imported_op_absorb(call->entry, names_of(ops).text);
    ferry_value y =
        build_node(NULL, whole, given->inputs, given->input_count, given->attributes, NULL);
    call->entry->provenance = outer;
    for (; *ops; ops++) {
        note_unbuilt(call, *ops);
    }
    return y;
}
