/* An estimate of a steady step's time, and a search for the placement that makes it least.
 *
 * The estimate adds each node's time on its device and each tensor's time on each link that it
 * crosses, a variable's way back to the next step's readers included. It counts on no overlap. */
#ifndef FERRY_SCHEDULER_COST_H
#define FERRY_SCHEDULER_COST_H

#include "devices/devices.h"
#include "graph/graph.h"

/* Times are whole nanoseconds, so that comparing two placements is exact. */
enum {
    CANNOT_RUN = -1
};

typedef struct cost_model {
    const device_set *devices;
    size_t node_count;
    int64_t (*times)[MAX_DEVICES]; /* for each node; the caller fills in those it knows */
    struct cargo *cargoes;
    size_t cargo_count;
} cost_model;

/* All times start as CANNOT_RUN. False when out of memory. */
bool cost_model_create(cost_model *model, const device_set *devices, const graph *graph,
                       zone *zone);
int64_t cost_of_node(const device_set *devices, const graph_node *node, int32_t device);
/* `places` has a device for each node. */
int64_t cost_of_step(const cost_model *model, const int32_t *places);
/* Changes `places` only for the better. With two devices the result is the best there is; with
 * more, no exchange of nodes between two of them improves on it. */
ferry_status cost_improve(const cost_model *model, int32_t *places, const ferry_hooks *hooks,
                          ferry_error *error);

#endif
