/* Cutting an entry at the results of its frozen part. Lowering drops whatever is then unused. */
#include "graph/frozen.h"

/* It shares the nodes, so nothing more may be built in either. */
static ferry_entry *copy_entry(const ferry_entry *entry, const char *name) {
    ferry_entry *copy = ferry_entry_create(entry->program, name);
    if (copy) {
        name = copy->name;
        *copy = *entry;
        copy->name = name;
    }
    return copy;
}

/* Sets the flag of each value that those with their flag set are computed from. */
static void mark_sources(const ferry_entry *entry, bool *needed) {
    for (size_t value = entry->values.count; value-- > 0;) {
        const entry_value *known = &entry->values.items[value];
        if (needed[value] && known->buffer != (int32_t)value) {
            needed[known->buffer] = true;
        } else if (needed[value] && known->node >= 0) {
            const entry_node *node = &entry->nodes.items[known->node];
            for (size_t at = 0; at < node->input_count; at++) {
                needed[node->inputs[at]] = true;
            }
        }
    }
}

static const bool *sources_of_results(const frozen_part *part) {
    bool *needed = ZONE_ARRAY(part->map.zone, bool, part->map.entry->values.count);
    for (size_t at = 0; needed && at < part->kept.count; at++) {
        needed[part->kept.items[at]] = true;
    }
    if (needed) {
        mark_sources(part->map.entry, needed);
    }
    return needed;
}

static void give_results(ferry_entry *entry, const frozen_part *part,
                         const frozen_results *results) {
    for (size_t at = 0; at < results->count; at++) {
        (void)VECTOR_PUSH(&entry->program->zone, &entry->outputs,
                          (entry_port){results->items[at].port, part->kept.items[at]});
    }
}

/* Gives the entry lists of its own, with the ports and the state that `needed` marks. */
static void keep_needed(ferry_entry *entry, const bool *needed, size_t data_count, bool all_state) {
    zone *zone = &entry->program->zone;
    ferry_entry whole = *entry;
    entry->inputs.items = NULL, entry->inputs.count = entry->inputs.capacity = 0;
    entry->states.items = NULL, entry->states.count = entry->states.capacity = 0;
    for (size_t at = 0; at < whole.inputs.count; at++) {
        if (at >= data_count || needed[whole.inputs.items[at].value]) {
            (void)VECTOR_PUSH(zone, &entry->inputs, whole.inputs.items[at]);
        }
    }
    for (size_t at = 0; at < whole.states.count; at++) {
        if (all_state || needed[whole.states.items[at].before]) {
            (void)VECTOR_PUSH(zone, &entry->states, whole.states.items[at]);
        }
    }
}

void frozen_extract(const frozen_part *part, const frozen_results *results, const char *name) {
    const bool *needed = sources_of_results(part);
    ferry_entry *entry = needed ? copy_entry(part->map.entry, name) : NULL;
    if (entry) {
        keep_needed(entry, needed, SIZE_MAX, false);
        entry->outputs.items = NULL, entry->outputs.count = entry->outputs.capacity = 0;
        give_results(entry, part, results);
    }
}

void frozen_bypass(const frozen_part *part, const frozen_results *results, const char *name) {
    ferry_entry *entry = name ? copy_entry(part->map.entry, name) : part->map.entry;
    size_t count = part->map.entry->values.count, total = count + results->count;
    bool *needed = ZONE_ARRAY(part->map.zone, bool, total);
    int32_t *inputs = zone_indices(part->map.zone, count);
    entry_value *values = entry ? ZONE_ARRAY(&entry->program->zone, entry_value, total) : NULL;
    if (!needed || !inputs || !values) {
        return;
    }
    /* Each result, and each view of it, becomes a view of a new input. */
    for (size_t at = 0; at < results->count; at++) {
        int32_t input = inputs[part->kept.items[at]] = (int32_t)(count + at);
        values[input] =
            (entry_value){entry->values.items[part->kept.items[at]].layout, input, .node = -1};
    }
    for (size_t at = 0; at < count; at++) {
        values[at] = entry->values.items[at];
        int32_t *buffer = &values[at].buffer;
        *buffer = inputs[*buffer] < 0 ? *buffer : inputs[*buffer];
    }
    entry->values.items = values;
    entry->values.count = entry->values.capacity = total;

    for (size_t at = 0; at < entry->outputs.count; at++) {
        needed[entry->outputs.items[at].value] = true;
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        needed[entry_value_after(entry, &entry->states.items[at])] = true;
    }
    mark_sources(entry, needed);
    keep_needed(entry, needed, part->data_count, true);
    for (size_t at = 0; at < results->count; at++) {
        (void)VECTOR_PUSH(&entry->program->zone, &entry->inputs,
                          (entry_port){results->items[at].port, (int32_t)(count + at)});
    }
}

void frozen_expose(const frozen_part *part, const frozen_results *results) {
    give_results(part->map.entry, part, results);
}

void frozen_mark_variables(const frozen_part *part, bool *read) {
    const ferry_entry *entry = part->map.entry;
    const bool *needed = sources_of_results(part);
    for (size_t at = 0; needed && at < entry->states.count; at++) {
        read[entry->states.items[at].variable] |= needed[entry->states.items[at].before];
    }
}
