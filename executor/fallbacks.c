#include "executor/fallbacks.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

/* The op that the node stands for, if it was kept off the first device; else NULL. */
static const char *fallen_op(const plan_node *node) {
    if (!node->kept_off_first) {
        return NULL;
    }
    return node->decomposed_from ? node->decomposed_from : node->described.op;
}

/* Marks the tensors that the op's nodes touch, and counts the nodes and the regions. */
static void count_work(const entry_plan *entry, const char *op, bool *touched,
                       ferry_fallback_report *report) {
    bool begun = false;  /* the first device has run something */
    bool breaks = false; /* and the op has run since */
    for (size_t index = 0; index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        size_t before = report->node_count;
        for (size_t at = 0; at < region->described.node_count; at++) {
            const plan_node *node = &entry->nodes.items[(size_t)region->first_node + at];
            if (!fallen_op(node) || strcmp(fallen_op(node), op) != 0) {
                continue;
            }
            report->node_count++;
            for (size_t input = 0; input < node->described.input_count; input++) {
                touched[region->tensors[node->described.inputs[input].buffer]] = true;
            }
            for (size_t output = 0; output < node->described.output_count; output++) {
                touched[region->tensors[node->described.outputs[output].buffer]] = true;
            }
        }
        bool runs = report->node_count > before;
        report->regions += runs || (breaks && region->device == 0);
        breaks = region->device != 0 && (breaks || (runs && begun));
        begun |= region->device == 0;
    }
}

static ferry_fallback_report measure(const entry_plan *entry, const plan_node *first,
                                     bool *touched) {
    ferry_fallback_report report = {.op = fallen_op(first), .reason = first->reason};
    memset(touched, 0, entry->tensors.count * sizeof *touched);
    count_work(entry, fallen_op(first), touched, &report);
    /* A variable's new value is read in the next step by what reads its old one in this. */
    for (size_t at = 0; at < entry->updates.count; at++) {
        touched[entry->updates.items[at].after] |= touched[entry->updates.items[at].before];
    }
    for (size_t at = 0; at < entry->actions.count; at++) {
        const plan_action *action = &entry->actions.items[at];
        if (action_is_transfer(action) && action->item == TRAFFIC_INTERNAL) {
            const plan_buffer *to = &entry->buffers.items[action->accesses[1].buffer];
            report.size += touched[to->tensor] ? to->size : 0;
        }
    }
    return report;
}

static int compare_costs(const void *a, const void *b) {
    const ferry_fallback_report *first = a;
    const ferry_fallback_report *second = b;
    if (first->size != second->size) {
        return first->size > second->size ? -1 : 1;
    }
    if (first->regions != second->regions) {
        return first->regions > second->regions ? -1 : 1;
    }
    return strcmp(first->op, second->op);
}

fallback_vector rank_fallbacks(const entry_plan *entry, zone *zone) {
    fallback_vector fallbacks = {0};
    map seen = {0};
    bool *touched = ZONE_ARRAY(zone, bool, entry->tensors.count);
    for (size_t at = 0; at < entry->nodes.count && !zone->failed; at++) {
        const char *op = fallen_op(&entry->nodes.items[at]);
        if (op && map_find_name(&seen, op) < 0) {
            (void)map_put_name(zone, &seen, op, 0);
            (void)VECTOR_PUSH(zone, &fallbacks, measure(entry, &entry->nodes.items[at], touched));
        }
    }
    if (fallbacks.count) {
        qsort(fallbacks.items, fallbacks.count, sizeof *fallbacks.items, compare_costs);
    }
    return fallbacks;
}
