#include "executor/fallbacks.h"

#include <stdlib.h>
#include <string.h>

/* The op that the node stands for, if it was kept off the first device; else NULL. */
static const op_descriptor *fallen_op(const graph_node *node) {
    if (node->device == 0 || node->cause == PLACED_NEARBY) {
        return NULL;
    }
    return node->decomposed_from ? node->decomposed_from : node->op;
}

/* Marks the tensors that the op's nodes touch, and counts the nodes and the regions. */
static void count_work(const entry_plan *entry, const op_descriptor *op, bool *touched,
                       ferry_fallback_report *report) {
    bool begun = false;  /* the first device has run something */
    bool breaks = false; /* and the op has run since */
    for (size_t index = 0; index < entry->regions.count; index++) {
        const region *region = &entry->regions.items[index];
        size_t before = report->node_count;
        for (size_t at = 0; at < region->described.node_count; at++) {
            const graph_node *node = &entry->graph->nodes.items[region->first_node + at];
            if (fallen_op(node) != op) {
                continue;
            }
            report->node_count++;
            for (size_t input = 0; input < node->input_count; input++) {
                touched[node->inputs[input].buffer] = true;
            }
            for (size_t output = 0; output < node->output_count; output++) {
                touched[node->outputs[output].buffer] = true;
            }
        }
        bool runs = report->node_count > before;
        report->regions += runs || (breaks && region->device == 0);
        breaks = region->device != 0 && (breaks || (runs && begun));
        begun |= region->device == 0;
    }
}

static ferry_fallback_report measure(const entry_plan *entry, const graph_node *first,
                                     bool *touched) {
    const graph *graph = entry->graph;
    ferry_fallback_report report = {.op = fallen_op(first)->name, .reason = first->reason};
    memset(touched, 0, graph->tensors.count * sizeof *touched);
    count_work(entry, fallen_op(first), touched, &report);
    for (size_t at = 0; at < entry->actions.count; at++) {
        const plan_action *action = &entry->actions.items[at];
        if (action_is_transfer(action) && action->item == TRAFFIC_INTERNAL) {
            const plan_buffer *to = &entry->buffers.items[action->accesses[1].buffer];
            bool next_step =
                to->variable >= 0 && touched[graph->tensor_of_variable.items[to->variable]];
            report.size += touched[to->tensor] || next_step ? to->size : 0;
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
    const graph *graph = entry->graph;
    fallback_vector fallbacks = {0};
    map seen = {0};
    bool *touched = ZONE_ARRAY(zone, bool, graph->tensors.count);
    for (size_t at = 0; at < graph->nodes.count && !zone->failed; at++) {
        const op_descriptor *op = fallen_op(&graph->nodes.items[at]);
        if (op && map_find_name(&seen, op->name) < 0) {
            (void)map_put_name(zone, &seen, op->name, 0);
            (void)VECTOR_PUSH(zone, &fallbacks, measure(entry, &graph->nodes.items[at], touched));
        }
    }
    if (fallbacks.count) {
        qsort(fallbacks.items, fallbacks.count, sizeof *fallbacks.items, compare_costs);
    }
    return fallbacks;
}
