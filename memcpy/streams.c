/* Choosing the constants that stream: each step brings them into the arena for the launches that
 * read them, so that they take no memory in between. */
#include "graph/custom.h"
#include "memcpy/arena.h"
#include "memcpy/passes.h"
#include "scheduler/cost.h"

#include <stdlib.h>

/* A constant, together with its copy in f16. The sums are over all entries. */
typedef struct candidate {
    int32_t variable;
    size_t size, largest_read;
    double bytes_read;
    double gain; /* the nanoseconds that streaming saves over falling back */
    bool needs_slot, must_stay;
} candidate;

static int32_t origin_of(const plan *plan, const entry_plan *entry, int32_t tensor) {
    int32_t variable = entry->tensors.items[tensor].variable;
    return variable < 0 ? -1 : plan_origin(plan, variable);
}

/* ---- What a launch reads ---- */

byte_span plan_streamed_span(const plan *plan, const plan_region *region, size_t binding) {
    byte_span whole = {0, region->described.buffers[binding].size};
    if (region->device != plan->devices->cpu) {
        return whole;
    }
    byte_span span = {whole.end, 0};
    for (size_t index = 0; index < region->described.node_count; index++) {
        const ferry_node *node = region->described.nodes[index];
        for (const ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
             input++) {
            if ((size_t)input->buffer == binding && operand_size(input)) {
                byte_span own = operand_span(input);
                span.first = own.first < span.first ? own.first : span.first;
                span.end = larger(span.end, own.end);
            }
        }
    }
    return span.end ? (byte_span){span.first - span.first % HEAP_ALIGNMENT, span.end} : whole;
}

static bool is_looked_up(const plan *plan, const entry_plan *entry, const plan_region *region,
                         size_t binding) {
    return plan_may_look_up(plan, entry, region, binding) &&
           operand_size(region->described.nodes[0]->outputs) <
               operand_size(region->described.nodes[0]->inputs);
}

/* ---- Candidates ---- */

/* The nodes that read the binding would run on the CPU, and their other operands would cross. */
static void weigh_fallback(const plan *plan, const entry_plan *entry, const plan_region *region,
                           size_t binding, candidate *weighed) {
    const device_set *devices = plan->devices;
    for (size_t index = 0; index < region->described.node_count; index++) {
        const ferry_node *node = region->described.nodes[index];
        int64_t links = 0;
        bool reads = false;
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            const ferry_operand *operand =
                at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
            reads |= (size_t)operand->buffer == binding;
            links += operand->constant
                         ? 0
                         : cost_of_link(devices, operand_size(operand), region->device);
        }
        const op_descriptor *op = reads ? op_of_node(node) : NULL;
        if (op) {
            weighed->gain += (double)(links + cost_of_work(devices, op, node, devices->cpu) -
                                      cost_of_work(devices, op, node, region->device));
            weighed->must_stay |= entry->nodes.items[(size_t)region->first_node + index].pinned;
        }
    }
}

/* Only the CPU is known to be able to pack at each launch. */
static bool could_stream(const plan *plan, const plan_region *region, size_t binding,
                         int32_t memory) {
    return memory_of(plan->devices, region->device) == memory && !region->collective &&
           plan_home(region, binding) <=
               (region->device == plan->devices->cpu ? HOME_PACKED : HOME_CONSTANTS);
}

static void weigh(const plan *plan, const entry_plan *entry, const plan_region *region,
                  size_t binding, candidate *weighed) {
    byte_span span = plan_streamed_span(plan, region, binding);
    size_t size = is_looked_up(plan, entry, region, binding)
                      ? operand_size(region->described.nodes[0]->outputs)
                      : span.end - span.first;
    weighed->size = larger(weighed->size, region->described.buffers[binding].size);
    weighed->largest_read = larger(weighed->largest_read, size);
    weighed->bytes_read += (double)size;
    if (memory_of(plan->devices, region->device) != plan->devices->cpu) {
        weighed->gain -= (double)cost_of_link(plan->devices, size, region->device);
        weigh_fallback(plan, entry, region, binding, weighed);
    }
}

static void survey(const plan *plan, const entry_plan *entry, int32_t memory, candidate *all) {
    for (size_t index = 0; index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            int32_t variable = origin_of(plan, entry, region->tensors[at]);
            if (variable < 0 || !plan->variables.items[variable].constant) {
                continue;
            }
            if (could_stream(plan, region, at, memory)) {
                weigh(plan, entry, region, at, &all[variable]);
            } else {
                all[variable].needs_slot |= !plan_binds_constant(region, at);
            }
        }
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        int32_t variable = origin_of(plan, entry, entry->outputs.items[at].operand.buffer);
        if (variable >= 0) {
            all[variable].needs_slot = true;
        }
    }
}

/* Those that are read the fewest times come first, and then the largest. */
static int compare_candidates(const void *a, const void *b) {
    const candidate *first = a;
    const candidate *second = b;
    double times = first->bytes_read / (double)first->size;
    double other_times = second->bytes_read / (double)second->size;
    if (times != other_times) {
        return times < other_times ? -1 : 1;
    }
    if (first->size != second->size) {
        return first->size > second->size ? -1 : 1;
    }
    return first->variable - second->variable;
}

/* Moves the candidates that may stream to the front, in order, and counts them. Those of pinned
 * nodes stream at any cost, unless it is enough that others fall back. */
static size_t rank(const plan *plan, const policy *policy, int32_t memory, uint64_t excess,
                   candidate *all) {
    size_t count = 0;
    uint64_t falling = 0;
    for (size_t at = 0; at < plan->variables.count; at++) {
        falling += all[at].must_stay || all[at].gain > 0 ? 0 : all[at].size;
    }
    for (int32_t at = 0; (size_t)at < plan->variables.count; at++) {
        const plan_variable *variable = &plan->variables.items[at];
        bool helps = memory == plan->devices->cpu
                         ? stored_on_disk(&variable->initial)
                         : policy->strict || all[at].gain > 0 ||
                               (all[at].must_stay && (!excess || falling < excess));
        if (helps && all[at].size && !all[at].needs_slot && variable->info.size >= LEAST_SLOTLESS) {
            all[at].variable = at;
            all[count++] = all[at];
        }
    }
    qsort(all, count, sizeof *all, compare_candidates);
    return count;
}

/* ---- The choice ---- */

static void bind_streams(plan *plan, const entry_plan *entry, int32_t memory) {
    for (size_t index = 0; index < entry->regions.count; index++) {
        plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            int32_t variable = origin_of(plan, entry, region->tensors[at]);
            if (variable >= 0 && plan->variables.items[variable].streams & device_bit(memory) &&
                could_stream(plan, region, at, memory)) {
                (void)plan_set_home(plan, region, at,
                                    is_looked_up(plan, entry, region, at) ? HOME_LOOKED_UP
                                                                          : HOME_STREAMED);
            }
        }
    }
}

ferry_status plan_streams(plan *plan, const policy *policy, int32_t memory, uint64_t excess,
                          uint64_t *available, zone *scratch, ferry_error *error) {
    candidate *all = ZONE_ARRAY(scratch, candidate, plan->variables.count);
    if (!all) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < plan->entries.count; at++) {
        survey(plan, &plan->entries.items[at], memory, all);
    }
    size_t count = rank(plan, policy, memory, excess, all);
    uint64_t room = 0; /* that the reads may add to the arena */
    *available = 0;
    for (const candidate *next = all; next < all + count; next++) {
        if (excess && (*available < room || *available - room < excess)) {
            plan->variables.items[next->variable].streams |= device_bit(memory);
            room = next->largest_read > room ? next->largest_read : room;
        }
        *available += next->size;
    }
    for (size_t at = 0; excess && count && at < plan->entries.count; at++) {
        bind_streams(plan, &plan->entries.items[at], memory);
    }
    return plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
