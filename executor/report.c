/* Describing each entry's plan in the terms of report.h. */
#include "executor/executor.h"
#include "executor/fallbacks.h"

#include <string.h>

typedef struct reporting {
    const plan *plan;
    const entry_plan *entry;
    zone *zone;
    VECTOR(const void *) list; /* the one being made */
} reporting;

/* ADD(pass, type, fields...) appends a struct to the list. */
#define ADD(pass, type, ...) add((pass), &(type){__VA_ARGS__}, sizeof(type))

static void add(reporting *pass, const void *item, size_t size) {
    (void)VECTOR_PUSH(pass->zone, &pass->list, zone_copy(pass->zone, item, size));
}

static const void *end_list(reporting *pass) {
    (void)VECTOR_PUSH(pass->zone, &pass->list, NULL);
    const void *list = pass->list.items;
    memset(&pass->list, 0, sizeof pass->list);
    return list;
}

static const char *device_name(const reporting *pass, int32_t device) {
    return pass->plan->devices->items[device].name;
}

static const void *list_ports(reporting *pass, const graph_port *ports, size_t count) {
    for (size_t at = 0; at < count; at++) {
        const ferry_operand *operand = &ports[at].operand;
        ADD(pass, ferry_tensor_report, ports[at].name, operand->type, operand->shape,
            operand_size(operand));
    }
    return end_list(pass);
}

static const void *list_ops(reporting *pass) {
    for (size_t index = 0; index < pass->entry->regions.count; index++) {
        const region *region = &pass->entry->regions.items[index];
        for (size_t at = 0; at < region->described.node_count; at++) {
            const graph_node *node = &pass->entry->graph->nodes.items[region->first_node + at];
            ADD(pass, ferry_op_report, node->name, node->op->name, device_name(pass, node->device),
                node->reason, node->decomposed_from ? node->decomposed_from->name : NULL,
                node->outputs[0].shape, index);
        }
    }
    return end_list(pass);
}

static const void *list_regions(reporting *pass) {
    for (size_t at = 0; at < pass->entry->regions.count; at++) {
        const region *region = &pass->entry->regions.items[at];
        ADD(pass, ferry_region_report, device_name(pass, region->device),
            region->described.node_count, region->workspace_size);
    }
    return end_list(pass);
}

static const int32_t *first_readers_by_memory(const reporting *pass, zone *scratch) {
    const device_set *devices = pass->plan->devices;
    int32_t memories[MAX_DEVICES];
    /* Not up to the count, which leaves out the ranks' device. */
    for (int32_t at = 0; at < MAX_DEVICES; at++) {
        memories[at] = memory_of(devices, at);
    }
    return graph_first_readers_in(pass->entry->graph, memories, (size_t)devices->count, scratch);
}

static const char *copy_reason(const reporting *pass, const plan_action *action,
                               const plan_buffer *to, const int32_t *readers) {
    const graph *graph = pass->entry->graph;
    size_t devices = (size_t)pass->plan->devices->count;
    int32_t reader = readers[(size_t)to->tensor * devices + (size_t)to->memory];
    if (action->item == TRAFFIC_FETCH) {
        return "an output";
    }
    if (reader >= 0) {
        return zone_format(pass->zone, "read by %s", graph->nodes.items[reader].name);
    }
    if (to->variable >= 0) {
        size_t before = (size_t)graph->tensor_of_variable.items[to->variable];
        reader = readers[before * devices + (size_t)to->memory];
    }
    return reader >= 0 ? zone_format(pass->zone, "updated; read by %s in the next step",
                                     graph->nodes.items[reader].name)
                       : "on its way to another device";
}

static const void *list_copies(reporting *pass, const int32_t *readers, ferry_traffic *traffic) {
    static const char *const kinds[] = {"feed", "fetch", "internal"};
    const entry_plan *entry = pass->entry;
    for (size_t at = 0, transfer = 0; at < entry->actions.count; at++) {
        const plan_action *action = &entry->actions.items[at];
        if (!action_is_transfer(action)) {
            continue;
        }
        const plan_buffer *from = &entry->buffers.items[action->accesses[0].buffer];
        const plan_buffer *to = &entry->buffers.items[action->accesses[1].buffer];
        ADD(pass, ferry_copy_report, plan_buffer_name(entry, to), device_name(pass, from->memory),
            device_name(pass, to->memory), to->size, kinds[action->item],
            copy_reason(pass, action, to, readers), transfer);
        transfer += !action->rides_with_next;
        *traffic_counter(traffic, action) += to->size;
    }
    return end_list(pass);
}

static const void *list_residences(reporting *pass) {
    const graph_module *module = pass->plan->module;
    for (size_t at = 0; at < pass->entry->residences.count; at++) {
        const plan_residence *residence = &pass->entry->residences.items[at];
        if ((size_t)residence->variable >= module->state_count) {
            continue;
        }
        const char *names = NULL;
        for (device_mask left = residence->holds; left; left &= left - 1) {
            const char *name = device_name(pass, first_device(left));
            names = names ? zone_format(pass->zone, "%s,%s", names, name) : name;
        }
        ADD(pass, ferry_residence_report, &module->variables.items[residence->variable].info, names,
            residence->updater < 0 ? NULL : device_name(pass, residence->updater));
    }
    return end_list(pass);
}

static const void *list_memories(reporting *pass) {
    const plan *plan = pass->plan;
    for (int32_t at = 0; at < plan->devices->count; at++) {
        ADD(pass, ferry_memory_report, device_name(pass, at),
            (plan->devices->items[at].info.flags & FERRY_DEVICE_SIMULATED) != 0,
            plan->state_sizes[at], plan->block_sizes[at] - plan->state_sizes[at]);
    }
    return end_list(pass);
}

static const void *list_fallbacks(reporting *pass, zone *scratch) {
    fallback_vector fallbacks = rank_fallbacks(pass->entry, scratch);
    for (size_t at = 0; at < fallbacks.count; at++) {
        add(pass, &fallbacks.items[at], sizeof *fallbacks.items);
    }
    return end_list(pass);
}

static const void *list_bars(reporting *pass, const black_list *items, zone *scratch) {
    const graph *graph = pass->entry->graph;
    for (size_t item = 0; item < items->count; item++) {
        reporting nodes = {.zone = pass->zone};
        map listed = {0};
        for (size_t at = 0; at < graph->bars.count; at++) {
            const graph_bar *bar = &graph->bars.items[at];
            if (bar->item == item && map_find_name(&listed, bar->node) < 0) {
                (void)map_put_name(scratch, &listed, bar->node, 0);
                (void)VECTOR_PUSH(pass->zone, &nodes.list, bar->node);
            }
        }
        ADD(pass, ferry_bar_report, items->items[item].text, end_list(&nodes), listed.count);
    }
    return end_list(pass);
}

static bool report_entry(ferry_executor *executor, runnable_entry *entry, zone *scratch) {
    reporting pass = {&executor->plan, entry->plan, &executor->zone, {0}};
    const graph *graph = entry->plan->graph;
    const int32_t *readers = first_readers_by_memory(&pass, scratch);
    if (!readers) {
        return false;
    }
    ferry_report *report = &entry->report;
    report->entry = graph->name;
    report->inputs = list_ports(&pass, graph->inputs.items, graph->inputs.count);
    report->outputs = list_ports(&pass, graph->outputs.items, graph->outputs.count);
    report->ops = list_ops(&pass);
    report->regions = list_regions(&pass);
    report->copies = list_copies(&pass, readers, &report->traffic);
    report->residences = list_residences(&pass);
    report->memories = list_memories(&pass);
    report->fallbacks = list_fallbacks(&pass, scratch);
    report->bars = list_bars(&pass, &executor->policy.black_list, scratch);
    report->estimated_seconds = graph->estimate;
    report->threads = cpu_runtime_threads(executor->devices.host.runtime);
    return !scratch->failed && !executor->zone.failed;
}

ferry_status executor_report(ferry_executor *executor, ferry_error *error) {
    bool done = true;
    for (size_t at = 0; done && at < executor->module.graph_count; at++) {
        zone scratch = {.hooks = executor->zone.hooks};
        done = report_entry(executor, &executor->entries[at], &scratch);
        zone_release(&scratch);
    }
    return done ? FERRY_OK : FAIL_MEMORY(error);
}
