#include "scheduler/black_list.h"

#include "graph/ops/collectives.h"
#include "graph/program.h"

#include "base/map.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VARIABLE "CUSTOM_DEVICE_BLACK_LIST"

/* ---- Names of ops ---- */

/* Takes the next word of a list with spaces between. */
static bool next_word(const char **words, phrase *word) {
    const char *start = *words ? *words + strspn(*words, " ") : "";
    size_t length = strcspn(start, " ");
    *words = start + length;
    length = length < sizeof word->text ? length : sizeof word->text - 1;
    memcpy(word->text, start, length);
    word->text[length] = '\0';
    return length > 0;
}

static bool matches_with(const char *pattern, const char *name, const char *suffix) {
    char joined[sizeof(phrase) + 8];
    (void)snprintf(joined, sizeof joined, "%s%s", name, suffix);
    return glob_matches(pattern, joined);
}

typedef struct directions {
    bool forward, backward;
} directions;

static void match_names(const char *pattern, const char *names, directions *named) {
    bool glob = strchr(pattern, '*');
    for (phrase name; next_word(&names, &name);) {
        text_lower(name.text);
        if (!glob && strncmp(pattern, name.text, strlen(name.text)) != 0) {
            continue;
        }
        named->forward |=
            matches_with(pattern, name.text, "") || matches_with(pattern, name.text, "_");
        named->backward |=
            matches_with(pattern, name.text, "_grad") || matches_with(pattern, name.text, "_grad_");
    }
}

bool names_op(const char *pattern, const char *names) {
    directions named = {0};
    match_names(pattern, names, &named);
    return named.forward || named.backward;
}

static directions match_imported(const char *pattern, const imported_op *op) {
    directions named = {0};
    /* The name of an op from another domain follows the last dot. */
    const char *dot = strrchr(op->name, '.');
    match_names(pattern, op->name, &named);
    match_names(pattern, dot ? dot + 1 : NULL, &named);
    match_names(pattern, op->paddle, &named);
    match_names(pattern, op->part_of, &named);
    return named;
}

static void add_matches(zone *zone, const op_descriptor *op, const imported_op *imported,
                        directions named, op_selection *selection) {
    (void)(named.forward && VECTOR_PUSH(zone, selection, (op_match){op, imported, false}));
    (void)(named.backward && VECTOR_PUSH(zone, selection, (op_match){op, imported, true}));
}

static void select_by_names(zone *zone, const char *pattern, const op_descriptor *op,
                            const char *names, op_selection *selection) {
    directions named = {0};
    match_names(pattern, names, &named);
    add_matches(zone, op, NULL, named, selection);
}

bool select_ops(zone *zone, const op_table *ops, const char *pattern, op_selection *selection) {
    size_t before = selection->count;
    const op_descriptor *op = NULL;
    for (size_t at = 0; (op = op_table_at(ops, at)); at++) {
        select_by_names(zone, pattern, op, op->name, selection);
    }
    /* Where another framework gives one of Ferry's names to a different op, Ferry's wins. */
    bool own_name = selection->count > before && !strchr(pattern, '*');
    for (size_t at = 0; !own_name && (op = op_table_at(ops, at)); at++) {
        select_by_names(zone, pattern, op, op->onnx, selection);
        select_by_names(zone, pattern, op, op->paddle, selection);
    }
    return !zone->failed;
}

/* A loose op may have been a part of the gradient too. */
bool select_absorbing(zone *zone, const ferry_program *program, const char *pattern,
                      op_selection *selection) {
    for (size_t at = 0; at != IMPORTED_COUNT(program); at++) {
        directions named = {0};
        match_names(pattern, program->imported.items[at]->absorbed, &named);
        named.backward |= named.forward;
        add_matches(zone, NULL, program->imported.items[at], named, selection);
    }
    return !zone->failed;
}

bool select_imported(zone *zone, const ferry_program *program, const char *pattern,
                     bool with_gradients, op_selection *selection) {
    for (size_t at = 0; at != IMPORTED_COUNT(program); at++) {
        directions named = match_imported(pattern, program->imported.items[at]);
        named.backward |= named.forward && with_gradients;
        add_matches(zone, NULL, program->imported.items[at], named, selection);
    }
    return !zone->failed;
}

bool selection_covers(const op_selection *selection, const op_descriptor *op,
                      const provenance *provenance) {
    for (size_t at = 0; at < selection->count; at++) {
        const op_match *match = &selection->items[at];
        const op_descriptor *own = match->gradient ? provenance->gradient_of : op;
        if (match->imported
                ? match->imported == provenance->imported && match->gradient == provenance->backward
                : own && (match->op == own || match->op == own->variant_of)) {
            return true;
        }
    }
    return false;
}

static bool names_importable_op(const char *pattern) {
    for (size_t at = 0; imported_op_at(at); at++) {
        directions named = match_imported(pattern, imported_op_at(at));
        if (named.forward || named.backward) {
            return true;
        }
    }
    return false;
}

static void offer_names(suggestion *nearest, const char *names) {
    for (phrase name; next_word(&names, &name);) {
        suggestion_offer(nearest, name.text);
    }
}

static phrase suggest_op(const op_table *ops, const char *word) {
    suggestion nearest = {.word = word};
    for (size_t at = 0; op_table_at(ops, at); at++) {
        offer_names(&nearest, op_table_at(ops, at)->name);
    }
    for (size_t at = 0; op_table_at(ops, at); at++) {
        offer_names(&nearest, op_table_at(ops, at)->onnx);
        offer_names(&nearest, op_table_at(ops, at)->paddle);
    }
    for (size_t at = 0; imported_op_at(at); at++) {
        offer_names(&nearest, imported_op_at(at)->name);
        offer_names(&nearest, imported_op_at(at)->paddle);
    }
    return suggestion_phrase(&nearest);
}

/* ---- Lists ---- */

/* A device that exists but is not in this run's list is no error: one black list serves many. */
static ferry_status select_devices(device_set *devices, const char *pattern, device_mask *mask,
                                   ferry_error *error) {
    suggestion nearest = {.word = pattern};
    for (int32_t at = 0; at < devices->cpu; at++) {
        const device *device = &devices->items[at];
        if (glob_matches(pattern, device->name) || glob_matches(pattern, device->alias)) {
            *mask |= device_bit(at);
        }
        suggestion_offer(&nearest, device->name);
    }
    if (*mask || strchr(pattern, '*') || strcmp(pattern, "npu") == 0 ||
        strcmp(pattern, "gpu") == 0) {
        return FERRY_OK;
    }
    if (strcmp(pattern, "cpu") == 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "nothing can be barred from the cpu");
    }
    const registered_driver *driver = NULL;
    TRY(registry_find(&devices->registry, pattern, &driver, error));
    return driver ? FERRY_OK
                  : FAIL(error, FERRY_ERROR_ARGUMENT, "there is no device '%s'%s", pattern,
                         suggestion_phrase(&nearest).text);
}

/* Ferry's own ops have gradient ops with names of their own, so `conv` leaves those where they are.
 * Any other name, and ONNX's `Conv` too, takes an imported node's gradient along. */
static bool takes_gradients(const char *typed, const char *lowered) {
    if (!op_find(lowered)) {
        return true;
    }
    for (size_t at = 0; imported_op_at(at); at++) {
        if (strcmp(imported_op_at(at)->name, typed) == 0) {
            return true;
        }
    }
    return false;
}

static ferry_status add_item(zone *zone, const ferry_program *program, device_set *devices,
                             const char *text, black_list *list, ferry_error *error) {
    text_list parts = {0};
    if (!text_split(zone, text, ':', &parts)) {
        return FAIL_MEMORY(error);
    }
    if (parts.count != (strchr(text, ':') ? 2 : 1)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is not of the form OP or DEVICE:OP", text);
    }
    char *op = parts.items[parts.count - 1];
    const char *typed = zone_string(zone, op);
    if (!typed) {
        return FAIL_MEMORY(error);
    }
    text_lower(parts.items[0]);
    text_lower(op);
    black_list_item item = {.text = text};
    TRY(select_devices(devices, parts.count == 2 ? parts.items[0] : "*", &item.devices, error));
    const op_table *ops = &devices->registry.ops;
    (void)select_ops(zone, ops, op, &item.ops);
    (void)select_imported(zone, program, op, takes_gradients(typed, op), &item.ops);
    (void)select_absorbing(zone, program, op, &item.ops);
    /* A plan lists all_reduce too, though it never runs on an accelerator. */
    bool known = item.ops.count || names_importable_op(op) || strcmp(op, op_all_reduce.name) == 0;
    if (!known) {
        /* One black list serves many models, so it may name a plugin's op that this one lacks. */
        TRY(registry_search(&devices->registry, error));
        (void)select_ops(zone, ops, op, &item.ops);
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (!known && !item.ops.count) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' names no op%s", typed,
                    suggest_op(ops, op).text);
    }
    return VECTOR_PUSH(zone, list, item) ? FERRY_OK : FAIL_MEMORY(error);
}

ferry_status black_list_read(zone *zone, const ferry_program *program, device_set *devices,
                             const char *given, black_list *list, ferry_error *error) {
    text_list items = {0};
    (void)text_split(zone, getenv(VARIABLE), ',', &items);
    size_t from_environment = items.count;
    if (!text_split(zone, given, ',', &items) || zone->failed) {
        return FAIL_MEMORY(error);
    }
    map warned = {0};
    for (size_t at = 0; at < items.count; at++) {
        ferry_status status = add_item(zone, program, devices, items.items[at], list, error);
        if (status != FERRY_ERROR_ARGUMENT) {
            TRY(status);
        } else if (at >= from_environment) {
            return FAIL(error, status, "in the black list, %s", error->message);
        } else if (map_find_name(&warned, items.items[at]) < 0) {
            log_message(zone->hooks, FERRY_LOG_WARNING, "in " VARIABLE ", %s", error->message);
            (void)map_put_name(zone, &warned, items.items[at], 0);
        }
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

bool black_list_bars(const black_list_item *item, int32_t device, const op_descriptor *op,
                     const provenance *provenance) {
    return item->devices & device_bit(device) && selection_covers(&item->ops, op, provenance);
}
