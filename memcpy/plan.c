/* Questions about a plan. */
#include "memcpy/plan.h"

const entry_plan *plan_find_entry(const plan *plan, const char *name, ferry_error *error) {
    suggestion nearest = {.word = name ? name : ""};
    for (size_t at = 0; at < plan->entries.count; at++) {
        if (strcmp(plan->entries.items[at].name, nearest.word) == 0) {
            return &plan->entries.items[at];
        }
    }
    for (size_t at = 0; at < plan->entries.count; at++) {
        suggestion_offer(&nearest, plan->entries.items[at].name);
    }
    error_format(error, FERRY_ERROR_ARGUMENT, "there is no entry '%s'%s", nearest.word,
                 suggestion_phrase(&nearest).text);
    return NULL;
}

bool plan_set_home(plan *plan, plan_region *region, size_t binding, binding_home home) {
    if (!region->homes) {
        region->homes = ZONE_ARRAY(&plan->zone, uint8_t, region->described.binding_count);
    }
    return region->homes && (region->homes[binding] = (uint8_t)home);
}

bool plan_may_look_up(const plan *plan, const entry_plan *entry, const plan_region *region,
                      size_t binding) {
    const plan_node *node = &entry->nodes.items[region->first_node];
    const ferry_operand *inputs = node->described.inputs;
    if (region->device != plan->devices->cpu || region->described.node_count != 1 ||
        !node->looks_up || binding != 0 || inputs[0].buffer != 0 ||
        entry->tensors.items[region->tensors[inputs[1].buffer]].variable >= 0) {
        return false;
    }
    ferry_operand row = inputs[0];
    row.shape.dims[0] = 1;
    return operand_is_dense(&row);
}

static device_mask memory_bit(const plan *plan, const entry_plan *entry, const plan_node *node) {
    return device_bit(memory_of(plan->devices, plan_node_device(entry, node)));
}

int32_t *plan_first_readers(const plan *plan, const entry_plan *entry, device_mask memories,
                            zone *zone) {
    int32_t *readers = zone_indices(zone, entry->tensors.count);
    for (size_t index = entry->nodes.count; readers && index-- > 0;) {
        const plan_node *node = &entry->nodes.items[index];
        size_t count = memories & memory_bit(plan, entry, node) ? node->described.input_count : 0;
        for (size_t at = 0; at < count; at++) {
            readers[plan_node_tensor(entry, node, &node->described.inputs[at])] = (int32_t)index;
        }
    }
    return readers;
}

device_mask *plan_readers(const plan *plan, const entry_plan *entry, zone *zone) {
    device_mask *readers = ZONE_ARRAY(zone, device_mask, entry->tensors.count);
    for (size_t index = 0; readers && index < entry->nodes.count; index++) {
        const plan_node *node = &entry->nodes.items[index];
        for (size_t at = 0; at < node->described.input_count; at++) {
            const ferry_operand *input = &node->described.inputs[at];
            if (!plan_binds_constant(&entry->regions.items[node->region], (size_t)input->buffer)) {
                readers[plan_node_tensor(entry, node, input)] |= memory_bit(plan, entry, node);
            }
        }
    }
    for (size_t at = 0; readers && at < entry->outputs.count; at++) {
        readers[entry->outputs.items[at].operand.buffer] |= device_bit(plan->devices->cpu);
    }
    return readers;
}

static const plan_residence *find_update(const entry_plan *entry, int32_t variable) {
    for (size_t at = 0; at < entry->residences.count; at++) {
        const plan_residence *residence = &entry->residences.items[at];
        if (residence->variable == variable && residence->updater >= 0) {
            return residence;
        }
    }
    return NULL;
}

uint64_t plan_switch_cost(const plan *plan, const char *from, const char *to) {
    const entry_plan *last = plan_find_entry(plan, from, NULL);
    const entry_plan *next = plan_find_entry(plan, to, NULL);
    uint64_t bytes = 0;
    for (size_t index = 0; index < next->residences.count; index++) {
        const plan_residence *residence = &next->residences.items[index];
        const plan_repair *repairs = residence->repairs.items;
        const plan_residence *update = repairs ? find_update(last, repairs->source) : NULL;
        /* Of the variable that was updated, and of the one that is converted from it, if any. */
        device_mask current[2] = {update ? update->holds : 0, 0};
        bool stale = update && residence->needs & ~current[residence->variable != update->variable];
        for (size_t at = 0; stale && at < residence->repairs.count; at++) {
            const plan_repair *repair = &repairs[at];
            device_mask *target = &current[repair->target != update->variable];
            if (repair_applies(repair, current[repair->source != update->variable], *target)) {
                *target |= device_bit(repair->to);
                bytes += repair->from == repair->to
                             ? 0
                             : plan->variables.items[repair->target].info.size;
            }
        }
    }
    return bytes;
}
