/* A Loop or a Scan in the flat list of nodes. It is unrolled while the graph is built, since its
 * length may depend on shapes. It becomes, in this order:
 *
 * - slots for the pass's index, and for each value that the loop carries;
 * - the body, once, which for a Scan begins by gathering each scanned input's item;
 * - the driver, which has the node's op. It fills the slots and walks the body, pass after pass;
 * - a slot for each result, and for one that the passes collect, a ConcatFromSequence.
 *
 * The index guards the slots and the body, and has a value only while the driver runs. So no walk
 * builds a slot's node, whose inputs only say what the slot depends on. */
#ifndef FERRY_FORMATS_ONNX_LOOP_H
#define FERRY_FORMATS_ONNX_LOOP_H

#include "formats/onnx/call.h"

/* The inputs of a Loop's driver. The last is a result of the body. */
enum loop_control {
    LOOP_LIMIT,
    LOOP_STARTS,
    LOOP_GOES_ON
};

typedef struct loop_input {
    int32_t tensor;
    int64_t axis;
} loop_input;

typedef struct loop_output {
    int32_t first;  /* of a carried value: what it starts as */
    int32_t source; /* its slot, or `first` if it never changes; or the tensor to collect */
    int32_t result;
    bool backwards; /* later passes come first in the collection */
} loop_output;

typedef struct onnx_loop {
    size_t first_node, end_node; /* of the body */
    size_t edge_count;           /* likewise */
    int32_t index;
    int32_t index_from_end; /* of a Scan */
    int32_t truth;          /* of a Loop: the condition as its body sees it */
    loop_input *scanned;
    loop_output *outputs; /* those that are carried come first */
    size_t scanned_count, carried_count, output_count;
} onnx_loop;

extern const onnx_op onnx_loop_slot;

#endif
