/* Cutting ordered nodes into regions, and describing each as its device will see it. */
#include "scheduler/scheduler.h"

typedef struct cutting {
    const graph *graph;
    const device_set *devices;
    const uint64_t *segment_constants;
    /* For each tensor. */
    const int32_t *producers;
    const int32_t *partners;
    const bool *results;
    int32_t *last_readers;
    device_mask *devices_using;
    int32_t *buffers; /* its index in the region being described, or -1 */
    index_vector tensors;
} cutting;

static void find_uses(const cutting *pass) {
    for (size_t index = 0; index < pass->graph->nodes.count; index++) {
        const graph_node *node = &pass->graph->nodes.items[index];
        device_mask user = device_bit(node->device);
        for (size_t at = 0; at < node->input_count; at++) {
            pass->last_readers[node->inputs[at].buffer] = (int32_t)index;
            pass->devices_using[node->inputs[at].buffer] |= user;
        }
        for (size_t at = 0; at < node->output_count; at++) {
            pass->devices_using[node->outputs[at].buffer] |= user;
        }
    }
}

/* Whether the node overwrites a variable that a node from `first` on has read. */
static bool overwrites_since(const cutting *pass, const graph_node *node, size_t first) {
    for (size_t at = 0; at < node->output_count; at++) {
        int32_t before = pass->partners[node->outputs[at].buffer];
        if (before >= 0 && pass->last_readers[before] >= (int32_t)first) {
            return true;
        }
    }
    return false;
}

static uint64_t constant_bytes(const graph *graph, const graph_node *node) {
    uint64_t size = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t tensor = node->inputs[at].buffer;
        size += graph_is_constant(graph, tensor) ? graph->tensors.items[tensor].size : 0;
    }
    return size;
}

static size_t region_end(const cutting *pass, size_t first) {
    const graph_node *nodes = pass->graph->nodes.items;
    const ferry_device_info *info = &pass->devices->items[nodes[first].device].info;
    size_t end = first + 1;
    uint64_t most = pass->segment_constants[nodes[first].device];
    uint64_t held = constant_bytes(pass->graph, &nodes[first]);
    for (; end < pass->graph->nodes.count && nodes[end].device == nodes[first].device; end++) {
        uint64_t added = constant_bytes(pass->graph, &nodes[end]);
        if (most && added && held && held + added > most) {
            break;
        }
        held += added;
        bool joins =
            info->granularity == FERRY_GRANULARITY_SEGMENT
                ? info->flags & FERRY_DEVICE_IN_PLACE || !overwrites_since(pass, &nodes[end], first)
                : nodes[end].group == nodes[first].group;
        if (!joins) {
            break;
        }
    }
    return end;
}

/* ---- Buffers ---- */

static void number(cutting *pass, zone *scratch, int32_t tensor) {
    if (pass->buffers[tensor] < 0) {
        pass->buffers[tensor] = (int32_t)pass->tensors.count;
        (void)VECTOR_PUSH(scratch, &pass->tensors, tensor);
    }
}

/* Numbers what the region reads, then what it hands on, then what stays inside it. */
static size_t number_buffers(cutting *pass, zone *scratch, size_t first, size_t end) {
    const graph_node *nodes = pass->graph->nodes.items;
    pass->tensors.count = 0;
    for (size_t index = first; index < end; index++) {
        for (size_t at = 0; at < nodes[index].input_count; at++) {
            int32_t tensor = nodes[index].inputs[at].buffer;
            if (pass->producers[tensor] < (int32_t)first) {
                number(pass, scratch, tensor);
            }
        }
    }
    size_t binding_count = 0;
    for (int round = 0; round < 2; round++) {
        binding_count = pass->tensors.count;
        for (size_t index = first; index < end; index++) {
            for (size_t at = 0; at < nodes[index].output_count; at++) {
                int32_t tensor = nodes[index].outputs[at].buffer;
                /* A device that takes one node at a time has nowhere to keep an unused output. */
                if (round || end - first == 1 || pass->results[tensor] ||
                    pass->last_readers[tensor] >= (int32_t)end) {
                    number(pass, scratch, tensor);
                }
            }
        }
    }
    return binding_count;
}

/* ---- Outputs that take an input's bytes ---- */

/* Whether a tensor that an earlier region left in the arena has no use after this node. Copies to
 * or from it would have to be waited for, so one that crosses is left alone. */
static bool is_dead(const cutting *pass, const region *region, size_t index, int32_t tensor) {
    return pass->producers[tensor] >= 0 && !pass->results[tensor] &&
           pass->last_readers[tensor] <= (int32_t)index &&
           pass->devices_using[tensor] == device_bit(region->device);
}

/* Whether the nodes of a fused group, which take turns tile by tile, have read each element of the
 * tensor by the time that this node writes the same element. */
static bool is_read_in_step(const cutting *pass, const region *region, size_t index,
                            int32_t tensor) {
    const graph_node *nodes = pass->graph->nodes.items;
    for (const graph_node *node = &nodes[region->first_node]; node < &nodes[index]; node++) {
        for (size_t at = 0; at < node->input_count; at++) {
            if (node->inputs[at].buffer == tensor &&
                !(graph_reads_same_index(pass->graph, node, at) &&
                  shape_equal(&node->outputs[0].shape, &nodes[index].outputs[0].shape))) {
                return false;
            }
        }
    }
    return true;
}

static bool is_taken(const ferry_region *described, int32_t buffer) {
    bool taken = false;
    for (size_t at = 0; at < described->binding_count; at++) {
        taken |= described->buffers[at].overwrites == buffer;
    }
    return taken;
}

/* Whether the node is the first of a led group whose output could hold the leader's result
 * meanwhile. It then takes no other bytes, so that the result needs none of its own. */
static bool holds_result(const cutting *pass, const region *region, size_t index) {
    const graph_node *nodes = pass->graph->nodes.items;
    const graph_node *leader = &nodes[region->first_node];
    size_t bindings = region->described.binding_count;
    int32_t result = leader->outputs[0].buffer;
    if (!graph_is_leader(leader) || (size_t)pass->buffers[result] < bindings ||
        pass->last_readers[result] < 0) {
        return false;
    }
    for (size_t at = (size_t)pass->last_readers[result]; at <= index; at++) {
        const ferry_operand *output = &nodes[at].outputs[0];
        if ((size_t)pass->buffers[output->buffer] < bindings &&
            pass->partners[output->buffer] < 0 &&
            operand_size(output) == operand_size(leader->outputs)) {
            return at == index;
        }
    }
    return false;
}

/* In a chain, the device keeps each writer behind the readers of what it overwrites. */
static int32_t choose_overwritten_in_chain(const cutting *pass, const region *region,
                                           size_t index) {
    const graph_node *node = &pass->graph->nodes.items[index];
    const graph_node *first = &pass->graph->nodes.items[region->first_node];
    for (size_t at = node->input_count; at-- > 0;) {
        const ferry_operand *input = &node->inputs[at];
        int32_t read = pass->buffers[input->buffer];
        bool safe = !region->described.buffers[read].written &&
                    !is_taken(&region->described, read) &&
                    is_dead(pass, region, index, input->buffer);
        for (const graph_node *reader = first; reader <= node; reader++) {
            for (size_t other = 0; other < reader->input_count; other++) {
                const ferry_operand *same = &reader->inputs[other];
                safe &= same->buffer != input->buffer ||
                        (graph_is_whole(pass->graph, same) &&
                         shape_equal(&same->shape, &node->outputs->shape));
            }
        }
        if (safe) {
            return read;
        }
    }
    return -1;
}

static int32_t choose_overwritten(const cutting *pass, const region *region, size_t index,
                                  size_t output) {
    const graph_node *node = &pass->graph->nodes.items[index];
    const ferry_device_info *info = &pass->devices->items[region->device].info;
    int32_t tensor = node->outputs[output].buffer;
    if (pass->partners[tensor] >= 0) {
        return pass->buffers[pass->partners[tensor]];
    }
    if (region->described.fusion == FERRY_FUSION_CHANNELS) {
        bool bound = (size_t)pass->buffers[tensor] < region->described.binding_count;
        return bound && !output ? choose_overwritten_in_chain(pass, region, index) : -1;
    }
    if (!(info->flags & FERRY_DEVICE_IN_PLACE) || info->granularity == FERRY_GRANULARITY_SEGMENT ||
        !(node->op->traits & OP_ELEMENTWISE || node->op->overwrites[output]) ||
        (size_t)pass->buffers[tensor] >= region->described.binding_count ||
        holds_result(pass, region, index)) {
        return -1;
    }
    for (int32_t read = 0; !region->described.buffers[read].written; read++) {
        int32_t input = region->tensors[read];
        if (is_dead(pass, region, index, input) && is_read_in_step(pass, region, index, input) &&
            graph_can_overwrite(pass->graph, node, output, input) &&
            !is_taken(&region->described, read)) {
            return read;
        }
    }
    return -1;
}

/* ---- Regions ---- */

static bool describe(cutting *pass, zone *scratch, size_t end, region *region) {
    const graph *graph = pass->graph;
    size_t first = region->first_node;
    size_t binding_count = number_buffers(pass, scratch, first, end);
    size_t count = pass->tensors.count;
    ferry_buffer *buffers = ZONE_ARRAY(scratch, ferry_buffer, count);
    region->tensors = zone_copy(scratch, pass->tensors.items, count * sizeof(int32_t));
    if (scratch->failed) {
        return false;
    }
    ferry_fusion fusion = end - first > 1 ? graph->nodes.items[first].fusion : FERRY_FUSION_NONE;
    region->described = (ferry_region){
        sizeof(ferry_region), NULL, end - first, buffers, count, binding_count, .fusion = fusion};
    for (size_t at = 0; at < count; at++) {
        int32_t tensor = region->tensors[at];
        buffers[at] = (ferry_buffer){graph->tensors.items[tensor].size,
                                     pass->producers[tensor] >= (int32_t)first, -1};
    }
    for (size_t index = first; index < end; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->output_count; at++) {
            buffers[pass->buffers[node->outputs[at].buffer]].overwrites =
                choose_overwritten(pass, region, index, at);
        }
    }
    for (size_t at = 0; at < count; at++) {
        pass->buffers[region->tensors[at]] = -1;
    }
    return true;
}

ferry_status schedule_regions(const policy *policy, const graph *graph, zone *scratch,
                              region_vector *regions, ferry_error *error) {
    size_t count = graph->tensors.count;
    cutting pass = {.graph = graph,
                    .devices = policy->devices,
                    .segment_constants = policy->segment_constants,
                    .producers = graph_producers(graph, scratch),
                    .partners = graph_partners(graph, scratch),
                    .results = graph_results(graph, scratch),
                    .last_readers = zone_indices(scratch, count),
                    .devices_using = ZONE_ARRAY(scratch, device_mask, count),
                    .buffers = zone_indices(scratch, count)};
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    find_uses(&pass);
    for (size_t first = 0, end = 0; first < graph->nodes.count; first = end) {
        region region = {.device = graph->nodes.items[first].device, .first_node = first};
        end = region_end(&pass, first);
        if (!describe(&pass, scratch, end, &region) || !VECTOR_PUSH(scratch, regions, region)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}
