#include "memcpy/readers.h"

device_mask *find_readers(const graph *graph, const device_set *devices, zone *zone) {
    device_mask *readers = ZONE_ARRAY(zone, device_mask, graph->tensors.count);
    for (size_t index = 0; readers && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            readers[node->inputs[at].buffer] |= device_bit(memory_of(devices, node->device));
        }
    }
    for (size_t at = 0; readers && at < graph->outputs.count; at++) {
        readers[graph->outputs.items[at].operand.buffer] |= device_bit(devices->cpu);
    }
    return readers;
}
