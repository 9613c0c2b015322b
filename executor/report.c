/* Describing each entry's plan in the terms of report.h. */
#include "executor/executor.h"
#include "executor/fallbacks.h"

#include <string.h>

typedef struct reporting {
    const plan *plan;
    const entry_plan *entry;
    zone *zone;
    VECTOR(const void *) list;           /* the one being made */
    const int32_t *readers[MAX_DEVICES]; /* for each tensor, its first in that memory */
    uint64_t *streamed;                  /* for each tensor, the bytes that a step reads */
    int32_t *befores;                    /* for each variable, its tensor when a step begins */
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

static const void *list_ports(reporting *pass, const plan_port *ports, size_t count) {
    for (size_t at = 0; at < count; at++) {
        const ferry_operand *operand = &ports[at].operand;
        ADD(pass, ferry_tensor_report, ports[at].name, operand->type, operand->shape,
            operand_size(operand));
    }
    return end_list(pass);
}

/* A chunked update has the shape of its parameter. */
static ferry_shape result_shape(const reporting *pass, const plan_node *node) {
    const entry_plan *entry = pass->entry;
    if (!entry->regions.items[node->region].chunks) {
        return node->described.outputs->shape;
    }
    int32_t parameter = plan_node_tensor(entry, node, node->described.inputs);
    return pass->plan->variables.items[entry->tensors.items[parameter].variable].info.shape;
}

static const void *list_ops(reporting *pass) {
    for (size_t at = 0; at < pass->entry->nodes.count; at++) {
        const plan_node *node = &pass->entry->nodes.items[at];
        ADD(pass, ferry_op_report, node->described.name, node->described.op,
            device_name(pass, plan_node_device(pass->entry, node)), node->reason,
            node->decomposed_from, result_shape(pass, node), (size_t)node->region, node->repeated);
    }
    return end_list(pass);
}

static const void *list_regions(reporting *pass) {
    for (size_t at = 0; at < pass->entry->regions.count; at++) {
        const plan_region *region = &pass->entry->regions.items[at];
        ADD(pass, ferry_region_report, device_name(pass, region->device),
            region->described.node_count, region->workspace_size);
    }
    return end_list(pass);
}

static const char *copy_reason(const reporting *pass, const plan_action *action,
                               const plan_buffer *to) {
    const plan_node *nodes = pass->entry->nodes.items;
    int32_t reader = pass->readers[to->memory][to->tensor];
    if (action->item == TRAFFIC_FETCH) {
        return "an output";
    }
    if (reader >= 0) {
        return zone_format(pass->zone, "%sread by %s",
                           pass->streamed[to->tensor] ? "streams; " : "",
                           nodes[reader].described.name);
    }
    if (to->variable >= 0) {
        reader = pass->readers[to->memory][pass->befores[to->variable]];
    }
    return reader >= 0 ? zone_format(pass->zone, "updated; read by %s in the next step",
                                     nodes[reader].described.name)
                       : "on its way to another device";
}

static const void *list_copies(reporting *pass, ferry_traffic *traffic) {
    static const char *const kinds[] = {"feed", "fetch", "internal"};
    const entry_plan *entry = pass->entry;
    /* Late copies are the step's last. */
    for (size_t at = 0, transfer = 0, count = entry->actions.count; at < 2 * count; at++) {
        const plan_action *action = &entry->actions.items[at % count];
        if (!action_is_transfer(action) || action->late != (at >= count)) {
            continue;
        }
        const plan_buffer *from = &entry->buffers.items[action->accesses[0].buffer];
        const plan_buffer *to = &entry->buffers.items[action->accesses[1].buffer];
        /* The first chunk stands for all. */
        if (!to->first) {
            const char *reason = copy_reason(pass, action, to);
            ADD(pass, ferry_copy_report, plan_buffer_name(pass->plan, entry, to),
                device_name(pass, from->memory), device_name(pass, to->memory),
                entry->tensors.items[to->tensor].size, kinds[action->item],
                action->chunks && reason
                    ? zone_format(pass->zone, "%s; in %d chunks", reason, action->chunks)
                    : reason,
                transfer);
        }
        transfer += !action->joins_next;
        *traffic_counter(traffic, action) += to->size;
    }
    return end_list(pass);
}

static uint64_t count_streamed(const reporting *pass) {
    const entry_plan *entry = pass->entry;
    uint64_t total = 0;
    for (size_t at = 0; at < entry->actions.count; at++) {
        const plan_action *action = &entry->actions.items[at];
        const plan_region *region =
            action->kind == ACTION_LAUNCH ? &entry->regions.items[action->item] : NULL;
        bool looks_up = region && plan_home(region, 0) == HOME_LOOKED_UP;
        if (looks_up || action->kind == ACTION_READ) {
            int32_t written = looks_up ? region->described.nodes[0]->outputs->buffer : 0;
            const plan_buffer *to = &entry->buffers.items[action->accesses[written].buffer];
            pass->streamed[looks_up ? region->tensors[0] : to->tensor] += to->size;
            total += to->size;
        }
    }
    return total;
}

static const void *list_residences(reporting *pass, zone *scratch) {
    const entry_plan *entry = pass->entry;
    plan_residence *all = ZONE_ARRAY(scratch, plan_residence, entry->tensors.count);
    for (size_t at = 0; all && at < entry->residences.count; at++) {
        all[entry->residences.items[at].before] = entry->residences.items[at];
    }
    for (size_t index = 0; all && index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            if (plan_binds_constant(region, at)) {
                all[region->tensors[at]].updater = -1;
                all[region->tensors[at]].holds |=
                    plan_binds_stream(region, at)
                        ? 0
                        : device_bit(memory_of(pass->plan->devices, region->device));
            }
        }
    }
    for (size_t at = 0; all && at < entry->tensors.count; at++) {
        size_t variable = (size_t)entry->tensors.items[at].variable;
        if ((!all[at].holds && !pass->streamed[at]) || variable >= pass->plan->state_count) {
            continue;
        }
        const char *names = NULL;
        for (device_mask left = all[at].holds; left; left &= left - 1) {
            const char *name = device_name(pass, first_device(left));
            names = names ? zone_format(pass->zone, "%s,%s", names, name) : name;
        }
        const plan_variable *declared = &pass->plan->variables.items[variable];
        if (!names) {
            names = stored_on_disk(&declared->initial)
                        ? "file"
                        : device_name(pass, pass->plan->devices->cpu);
        }
        ADD(pass, ferry_residence_report, &declared->info, names,
            all[at].updater < 0 ? NULL : device_name(pass, all[at].updater), pass->streamed[at]);
    }
    return end_list(pass);
}

static const void *list_memories(reporting *pass) {
    const plan *plan = pass->plan;
    for (int32_t at = 0; at < plan->devices->count; at++) {
        ADD(pass, ferry_memory_report, device_name(pass, at),
            (plan->devices->items[at].info.flags & FERRY_DEVICE_SIMULATED) != 0,
            plan->state_sizes[at] + plan->constant_sizes[at],
            plan->block_sizes[at] - plan->state_sizes[at],
            (plan->devices->items[at].info.flags & FERRY_DEVICE_EMULATED) != 0);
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

static const void *list_bars(reporting *pass, zone *scratch) {
    const entry_plan *entry = pass->entry;
    for (size_t item = 0; item < pass->plan->black_list.count; item++) {
        reporting nodes = {.zone = pass->zone};
        map listed = {0};
        for (size_t at = 0; at < entry->bars.count; at++) {
            const plan_bar *bar = &entry->bars.items[at];
            if (bar->item == item && map_find_name(&listed, bar->node) < 0) {
                (void)map_put_name(scratch, &listed, bar->node, 0);
                (void)VECTOR_PUSH(pass->zone, &nodes.list, bar->node);
            }
        }
        ADD(pass, ferry_bar_report, pass->plan->black_list.items[item], end_list(&nodes),
            listed.count);
    }
    return end_list(pass);
}

static size_t count_loss_slices(const entry_plan *entry) {
    size_t count = 0;
    int32_t first = 0;
    for (size_t at = 0; at < entry->nodes.count; at++) {
        first = first ? first : entry->nodes.items[at].slice.series;
        count += first && entry->nodes.items[at].slice.series == first;
    }
    return count;
}

static bool report_all(reporting pass, zone *scratch, ferry_report *report) {
    const entry_plan *entry = pass.entry;
    for (int32_t memory = 0; memory < pass.plan->devices->count; memory++) {
        pass.readers[memory] = plan_first_readers(pass.plan, entry, device_bit(memory), scratch);
    }
    pass.streamed = ZONE_ARRAY(scratch, uint64_t, entry->tensors.count);
    pass.befores = zone_indices(scratch, pass.plan->variables.count);
    if (scratch->failed) {
        return false;
    }
    for (size_t at = 0; at < entry->residences.count; at++) {
        pass.befores[entry->residences.items[at].variable] = entry->residences.items[at].before;
    }
    report->entry = entry->name;
    report->streamed = count_streamed(&pass);
    report->inputs = list_ports(&pass, entry->inputs.items, entry->inputs.count);
    report->outputs = list_ports(&pass, entry->outputs.items, entry->outputs.count);
    report->ops = list_ops(&pass);
    report->regions = list_regions(&pass);
    report->copies = list_copies(&pass, &report->traffic);
    report->residences = list_residences(&pass, scratch);
    report->memories = list_memories(&pass);
    report->fallbacks = list_fallbacks(&pass, scratch);
    report->bars = list_bars(&pass, scratch);
    report->estimated_seconds = entry->estimate;
    report->threads = pass.plan->threads;
    report->loss_slices = count_loss_slices(entry);
    return !scratch->failed && !pass.zone->failed;
}

bool report_entry(const plan *plan, const entry_plan *entry, zone *zone, ferry_report *report) {
    struct zone scratch = {.hooks = zone->hooks};
    bool done = report_all((reporting){plan, entry, .zone = zone}, &scratch, report);
    zone_release(&scratch);
    return done;
}
