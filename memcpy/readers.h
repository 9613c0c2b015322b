/* Which memories want a tensor. */
#ifndef FERRY_MEMCPY_READERS_H
#define FERRY_MEMCPY_READERS_H

#include "devices/devices.h"
#include "graph/graph.h"

/* For each tensor, the memories in which it is read in a step. The host reads the outputs. */
device_mask *find_readers(const graph *graph, const device_set *devices, zone *zone);

/* Every copy has the host at one end, so what lies in two memories passes through the host's. */
static inline device_mask with_host_between(device_mask memories, const device_set *devices) {
    return memories & (memories - 1) ? memories | device_bit(devices->cpu) : memories;
}

#endif
