/* Choosing one node's device, from what the user asked for and what the devices have refused. */
#ifndef FERRY_SCHEDULER_POLICY_H
#define FERRY_SCHEDULER_POLICY_H

#include "scheduler/pins.h"

/* What the activations in one memory may take. See recompute.c. */
typedef struct activation_budget {
    size_t size; /* or 0 for no bound */
    /* Of the entry that takes the most in this attempt: its bytes, and the time of its repetitions
     * over that of all else. */
    size_t peak;
    double added_work;
    uint64_t plain_need; /* of the attempt that had no bound, or 0 */
    unsigned misses;
    bool close, settled; /* it is not to be loosened; it is not to be changed */
} activation_budget;

/* It outlasts each attempt at a plan, and gathers the constraints that they find. */
typedef struct policy {
    zone zone;
    device_set *devices;
    bool strict, fuse, fold, by_cost;
    ferry_type compute_type; /* of the devices that were given one; else f32 */
    black_list black_list;
    pin_list pins;
    map declined; /* a device, an entry and a node's name, to an index into `reasons` */
    text_list reasons;
    device_mask short_of_memory;
    activation_budget budgets[MAX_DEVICES];
    uint64_t segment_constants[MAX_DEVICES]; /* the bytes of them at which a segment ends, or 0 */
    size_t evicted;                          /* nodes so far, but for updates */
} policy;

/* Release the policy's zone even after a failure. */
ferry_status policy_read(policy *policy, const ferry_program *program, const ferry_options *options,
                         device_set *devices, ferry_error *error);

/* Devices to try before the list, for a node that only serves others. Each may be -1. */
typedef struct neighbours {
    int32_t first, second;
    const char *reason;
} neighbours;

#define NO_NEIGHBOURS ((neighbours){-1, -1, NULL})

/* For a `copy` between a tensor on `source` and a reader on `reader`: whichever side makes fewer
 * bytes cross, or else the earlier in the list. */
neighbours copy_neighbours(const graph *graph, const graph_node *copy, int32_t source,
                           int32_t reader);

/* Appends the node, or the parts of its decomposition, each with its device and reason. */
ferry_status policy_place(policy *policy, graph *graph, const graph_node *node, neighbours nearby,
                          node_vector *placed, ferry_error *error);
/* Appends the node or its parts as this device would run them, or gives FERRY_ERROR_UNSUPPORTED. */
ferry_status policy_try(policy *policy, graph *graph, const graph_node *node, int32_t device,
                        node_vector *parts, ferry_error *error);
/* Whether the device would run the node as it is, and no pin puts it elsewhere. */
bool policy_accepts(policy *policy, const graph *graph, const graph_node *node, int32_t device);
/* Whether a node that has been placed is to run in its device's narrow compute type. */
bool policy_narrows(const policy *policy, const graph *graph, const graph_node *node);
/* The node with `type` in place of f32, and the same tensors. False when out of memory. */
bool narrow_node(zone *zone, const graph_node *node, ferry_type type, graph_node *narrow);
/* Whether the device needs a dense copy of this input first. */
bool needs_dense_copy(const device *device, const graph_node *node, size_t input);

/* Keeps a node off its device from now on. `why` follows the device's name. False when out of
 * memory. */
bool policy_decline(policy *policy, const char *entry, const char *node, int32_t device,
                    const char *why);

#endif
