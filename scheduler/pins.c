#include "scheduler/pins.h"

#include "graph/program.h"

#include <string.h>

static bool pin_matches(const pin *pin, const char *name, const op_descriptor *op,
                        const op_descriptor *gradient_of) {
    return glob_matches(pin->pattern, name) || selection_covers(&pin->ops, op, gradient_of);
}

/* Looks at the nodes as they were built, so that folding or dead code cannot make a pin wrong. */
static ferry_status check_pin(const ferry_program *program, const pin *pin, ferry_error *error) {
    suggestion nearest = {.word = pin->pattern};
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->nodes.count; at++) {
            const entry_node *node = &entry->nodes.items[at];
            if (!node->op->view && pin_matches(pin, node->name, node->op, node->gradient_of)) {
                return FERRY_OK;
            }
        }
    }
    for (size_t index = 0; index < program->entries.count; index++) {
        const ferry_entry *entry = program->entries.items[index];
        for (size_t at = 0; at < entry->nodes.count; at++) {
            if (!entry->nodes.items[at].op->view) {
                suggestion_offer(&nearest, entry->nodes.items[at].name);
            }
        }
    }
    return FAIL(error, FERRY_ERROR_PLACEMENT, "the pin '%s' matches no node%s", pin->pattern,
                suggestion_phrase(&nearest).text);
}

static ferry_status read_pin(zone *zone, const ferry_pin *given, const device_set *devices,
                             pin *pin, ferry_error *error) {
    if (!given->pattern || !given->device) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a pin needs a pattern and a device");
    }
    *pin = (struct pin){.pattern = zone_string(zone, given->pattern)};
    char *op = zone_string(zone, given->pattern);
    char *device = zone_string(zone, given->device);
    if (!pin->pattern || !op || !device) {
        return FAIL_MEMORY(error);
    }
    text_lower(op);
    text_lower(device);
    pin->device = devices_find(devices, device);
    if (pin->device < 0) {
        return FAIL(error, FERRY_ERROR_PLACEMENT,
                    "the pin '%s' is to '%s', which is not in the device list", given->pattern,
                    given->device);
    }
    /* A glob is over the names of nodes alone. */
    return strchr(op, '*') || select_ops(zone, &devices->registry.ops, op, &pin->ops)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

ferry_status pins_read(zone *zone, const ferry_program *program, const ferry_options *options,
                       const device_set *devices, pin_list *pins, ferry_error *error) {
    for (size_t at = 0; at < options->pin_count; at++) {
        pin pin;
        TRY(read_pin(zone, &options->pins[at], devices, &pin, error));
        TRY(check_pin(program, &pin, error));
        if (!VECTOR_PUSH(zone, pins, pin)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

const pin *pins_find(const pin_list *pins, const graph_node *node) {
    for (size_t at = 0; at < pins->count; at++) {
        if (pin_matches(&pins->items[at], node->name, node->op, node->gradient_of)) {
            return &pins->items[at];
        }
    }
    return NULL;
}
