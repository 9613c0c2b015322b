/* Marks a product that takes only some of a loss's classes. */
#ifndef FERRY_GRAPH_SLICE_H
#define FERRY_GRAPH_SLICE_H

#include <stdint.h>

/* Packed, since every node has one. */
typedef struct __attribute__((packed)) node_slice {
    uint16_t series; /* from 1: its nodes together stand for one product. 0 for any other node. */
    uint8_t axis;    /* of its second input, that has the classes */
    int32_t classes; /* of the whole product */
} node_slice;

#endif
