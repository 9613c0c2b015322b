#include "scheduler/pins.h"

#include "graph/ops/families.h"
#include "graph/program.h"
#include "scheduler/loose_pins.h"

#include <string.h>

/* ---- Matching ---- */

/* A node, before or after lowering. */
typedef struct candidate {
    const char *entry;
    const char *name;
    const op_descriptor *op;
    const provenance *provenance;
    bool inserted;
} candidate;

bool pin_is_glob(const pin *pin) {
    return pin->kind == PIN_ANY && strchr(pin->pattern, '*');
}

/* An entry such as "train:cached" is cut from "train", and takes its pins. */
bool pin_is_for_entry(const pin *pin, const char *entry) {
    size_t length = pin->entry ? strlen(pin->entry) : 0;
    return !pin->entry ||
           (strncmp(pin->entry, entry, length) == 0 && (!entry[length] || entry[length] == ':'));
}

/* Unless the line says `op`, a glob is over the names of nodes alone. */
bool pin_names_ops(pin_kind kind, const char *pattern) {
    return kind == PIN_OP || (kind == PIN_ANY && !strpbrk(pattern, "*/"));
}

static bool applies(const pin *pin, const candidate *node) {
    return pin_is_for_entry(pin, node->entry) && (pin->kind != PIN_COPY || node->inserted);
}

/* The first pin that matches, or -1. With `takers`, it also tells each pin that matches, and has
 * decided no node yet, which pin took this one. */
static int32_t match(const pin_list *pins, const candidate *node, int32_t *takers) {
    int32_t named = map_find_name(&pins->names, node->name);
    int32_t first = -1;
    size_t general = 0;
    while ((named >= 0 || general < pins->general.count) && (first < 0 || takers)) {
        bool by_name =
            named >= 0 && (general == pins->general.count || named < pins->general.items[general]);
        int32_t index = by_name ? named : pins->general.items[general++];
        const pin *pin = &pins->items[index];
        named = by_name ? pin->next : named;
        if (applies(pin, node) &&
            (by_name || (pin_is_glob(pin) && glob_matches(pin->pattern, node->name)) ||
             selection_covers(&pin->ops, node->op, node->provenance))) {
            first = first < 0 ? index : first;
            if (takers && takers[index] != index) {
                takers[index] = first;
            }
        }
    }
    return first;
}

const pin *pins_find(const pin_list *pins, const graph *graph, const graph_node *node) {
    candidate wanted = {graph->name, node->name, node->op, &node->provenance, node->inserted};
    int32_t index = match(pins, &wanted, NULL);
    const pin *passed = HAS_IMPORTER ? loose_pins_find(pins, graph->name, node, index) : NULL;
    return passed || index < 0 ? passed : &pins->items[index];
}

/* ---- Checking ---- */

/* Parts of a decomposition and inserted copies are named "NODE/...". */
static bool is_derived_from(const char *name, const char *node) {
    size_t length = strlen(node);
    return strncmp(name, node, length) == 0 && name[length] == '/' && !strchr(name, '*');
}

static ferry_status report_unmatched(const ferry_program *program, const pin *pin,
                                     ferry_error *error) {
    suggestion nearest = {.word = pin->pattern};
    const char *whole = NULL;
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        bool inside = pin_is_for_entry(pin, entry->name);
        for (size_t at = 0; inside && at < entry->nodes.count; at++) {
            const entry_node *node = &entry->nodes.items[at];
            if (!node->op->view) {
                suggestion_offer(&nearest, pin->kind == PIN_OP ? node->op->name : node->name);
                whole = is_derived_from(pin->pattern, node->name) ? node->name : whole;
            }
        }
    }
    error_format(error, FERRY_ERROR_PLACEMENT, "%sthe pin '%s' matches no node%s%s%s", pin->place,
                 pin->pattern, pin->entry ? " of the entry '" : "", pin->entry ? pin->entry : "",
                 pin->entry ? "'" : "");
    if (whole) {
        return FAIL(error, FERRY_ERROR_PLACEMENT, "%s; the parts of '%s' go where it is pinned",
                    error->message, whole);
    }
    return FAIL(error, FERRY_ERROR_PLACEMENT, "%s%s", error->message,
                suggestion_phrase(&nearest).text);
}

/* The scopes of all imported nodes, provided that some op stands in for loose ones. */
static map regrouped_scopes(zone *zone, const ferry_program *program) {
    map scopes = {0};
    bool any = false;
    for (size_t at = 0; at != IMPORTED_COUNT(program); at++) {
        any |= *program->imported.items[at]->absorbed != '\0';
    }
    for (size_t index = 0; any && index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->nodes.count; at++) {
            const entry_node *node = &entry->nodes.items[at];
            const char *end = node->provenance.imported ? strrchr(node->name, '/') : NULL;
            (void)(end && map_put(zone, &scopes, node->name, (size_t)(end - node->name), 0));
        }
    }
    return scopes;
}

static bool is_within(const map *scopes, const char *name) {
    const char *end = strchr(name, '/');
    while (end && map_find(scopes, name, (size_t)(end - name)) < 0) {
        end = strchr(end + 1, '/');
    }
    return end;
}

/* What an imported node becomes may change from one version of Ferry to the next. So a table that
 * was written for an imported model holds as long as most of its `node` lines do, or name parts of
 * nodes that the model has. */
static bool is_outdated(zone *zone, const ferry_program *program, const pin_list *pins,
                        const int32_t *takers) {
    size_t lines = 0;
    size_t unmatched = 0;
    size_t foreign = 0;
    map scopes = regrouped_scopes(zone, program);
    const pin *first = NULL;
    for (size_t at = pins->count; at-- > 0;) {
        lines += pins->items[at].kind == PIN_NODE;
        if (pins->items[at].kind == PIN_NODE && takers[at] < 0) {
            first = &pins->items[at];
            unmatched++;
            foreign += !is_within(&scopes, first->pattern);
        }
    }
    if (!first || IMPORTED_COUNT(program) == 0 || 2 * foreign >= lines) {
        return false;
    }
    log_message(zone->hooks, FERRY_LOG_WARNING,
                "%sthe model has no node '%s', and %zu such lines in all are ignored; write the "
                "table again to place every node",
                first->place, first->pattern, unmatched);
    return true;
}

/* Looks at the nodes as they were built, so that folding or dead code cannot make a pin wrong. */
static ferry_status check_pins(zone *zone, const ferry_program *program, pin_list *pins,
                               ferry_error *error) {
    int32_t *takers = zone_indices(zone, pins->count);
    if (!takers) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        bool quantized = false;
        for (size_t at = 0; at < entry->nodes.count; at++) {
            const entry_node *node = &entry->nodes.items[at];
            candidate built = {entry->name, node->name, node->op, &node->provenance, false};
            (void)(node->op->view || match(pins, &built, takers));
            /* After a node that may widen, it may yet become one of the ops that a plan shows. */
            quantized |=
                node->op->quantization || node->op->traits & OP_WIDENS || node->op == &op_cast;
            for (const op_descriptor *const *op = quantized_ops; quantized && *op; op++) {
                built.op = *op;
                (void)((*op)->variant_of != node->op || match(pins, &built, takers));
            }
        }
    }
    if (HAS_IMPORTER && !loose_pins_pass(zone, program, pins, takers)) {
        return FAIL_MEMORY(error);
    }
    bool outdated = is_outdated(zone, program, pins, takers);
    for (size_t at = 0; at < pins->count; at++) {
        const pin *pin = &pins->items[at];
        if (takers[at] < 0 && pin->kind != PIN_COPY && !(outdated && pin->kind == PIN_NODE)) {
            return report_unmatched(program, pin, error);
        }
        /* The usual slip: a line added at the end of a table that already names every node. */
        const struct pin *taker = takers[at] < 0 ? pin : &pins->items[takers[at]];
        if (pin->line && taker != pin && taker->device != pin->device) {
            log_message(zone->hooks, FERRY_LOG_WARNING,
                        "%s'%s' has no effect, because earlier pins such as '%s' decide its nodes",
                        pin->place, pin->pattern, taker->pattern);
        }
    }
    return FERRY_OK;
}

/* ---- Reading ---- */

static ferry_status check_entry(const ferry_program *program, const pin *pin, ferry_error *error) {
    if (!pin->entry || map_find_name(&program->entry_names, pin->entry) >= 0) {
        return FERRY_OK;
    }
    suggestion nearest = {.word = pin->entry};
    for (size_t at = 0; at < program->entries.count; at++) {
        suggestion_offer(&nearest, program->entries.items[at]->name);
    }
    return FAIL(error, FERRY_ERROR_PLACEMENT,
                "%sthe pin '%s' is for an entry '%s', and there is none%s", pin->place,
                pin->pattern, pin->entry, suggestion_phrase(&nearest).text);
}

static ferry_status read_pin(zone *zone, const ferry_program *program, const pin_request *given,
                             const char *file, const device_set *devices, pin *pin,
                             ferry_error *error) {
    if (!given->pattern || !given->device) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a pin needs a pattern and a device");
    }
    *pin = (struct pin){.kind = given->kind,
                        .pattern = zone_string(zone, given->pattern),
                        .entry = given->entry ? zone_string(zone, given->entry) : NULL,
                        .place = file ? zone_format(zone, "%s, line %zu: ", file, given->line) : "",
                        .line = given->line};
    char *op = zone_string(zone, given->pattern);
    char *device = zone_string(zone, given->device);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    text_lower(op);
    text_lower(device);
    pin->device = devices_find(devices, device);
    if (pin->device < 0) {
        suggestion nearest = {.word = device};
        for (int32_t at = 0; at < devices->count; at++) {
            suggestion_offer(&nearest, devices->items[at].name);
        }
        return FAIL(error, FERRY_ERROR_PLACEMENT,
                    "%sthe pin '%s' is to '%s', which is not in the device list%s", pin->place,
                    given->pattern, given->device, suggestion_phrase(&nearest).text);
    }
    /* A pin must be met, so a name that Ferry's ops have asks nothing of any other op. */
    if (pin_names_ops(pin->kind, op) && select_ops(zone, &devices->registry.ops, op, &pin->ops) &&
        !pin->ops.count) {
        (void)select_imported(zone, program, op, true, &pin->ops);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static bool index_pins(zone *zone, pin_list *pins) {
    for (size_t at = pins->count; at-- > 0;) {
        pin *pin = &pins->items[at];
        if (pin->kind != PIN_OP && !pin_is_glob(pin)) {
            pin->next = map_find_name(&pins->names, pin->pattern);
            (void)map_put_name(zone, &pins->names, pin->pattern, (int32_t)at);
        }
    }
    for (size_t at = 0; at < pins->count; at++) {
        if (pin_is_glob(&pins->items[at]) || pins->items[at].ops.count) {
            (void)VECTOR_PUSH(zone, &pins->general, (int32_t)at);
        }
    }
    return !zone->failed;
}

ferry_status pins_read(zone *zone, const ferry_program *program, const ferry_options *options,
                       const device_set *devices, pin_list *pins, ferry_error *error) {
    const ferry_assignment *table = options->assignment;
    size_t lines = table ? table->requests.count : 0;
    if (!options->pin_count && !lines) {
        return FERRY_OK;
    }
    pins->items = ZONE_ARRAY(zone, pin, options->pin_count + lines);
    if (!pins->items) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < options->pin_count; at++) {
        pin_request request = {PIN_ANY, options->pins[at].pattern, options->pins[at].device, NULL,
                               0};
        TRY(read_pin(zone, program, &request, NULL, devices, &pins->items[pins->count++], error));
    }
    for (size_t at = 0; at < lines; at++) {
        pin *pin = &pins->items[pins->count++];
        TRY(read_pin(zone, program, &table->requests.items[at], table->name, devices, pin, error));
        TRY(check_entry(program, pin, error));
    }
    if (!index_pins(zone, pins)) {
        return FAIL_MEMORY(error);
    }
    return check_pins(zone, program, pins, error);
}
