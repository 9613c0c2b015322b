/* A model's dense layers, and the adapters that join them as it is built. */
#ifndef FERRY_GRAPH_ADAPTERS_H
#define FERRY_GRAPH_ADAPTERS_H

#include "base/map.h"

#include <ferry/lora.h>

/* What the names of A and B add to their layer's, as in PEFT. */
#define ADAPTER_DOWN ".lora_A.weight"
#define ADAPTER_UP ".lora_B.weight"

/* A dense layer, and its adapter if the rank is not 0. */
typedef ferry_adapter adapter;

/* A model's dense layers, in the order in which it first uses them. Start from {zone}. */
typedef struct adapter_set {
    zone *zone;
    VECTOR(adapter) layers;
    map index;
    const char *output_layer; /* the one whose product is the model's last; or NULL */
    double dropout;           /* of the adapters' inputs, in training */
    bool stabilized;          /* the scale is alpha over the rank's root, not over the rank */
} adapter_set;

/* Lists a layer, once for each name. False if the name has another shape, or when out of memory. */
bool adapters_list_layer(adapter_set *set, const char *name, int64_t inputs, int64_t outputs);
/* NULL unless the layer has an adapter. `set` may be NULL. */
const adapter *adapters_find(const adapter_set *set, const char *layer);
/* What A starts as, which is PEFT's choice. B starts as zeros. */
ferry_initializer adapter_initial_down(const adapter *adapter);

/* What ferry_adapt does in a program. */
typedef struct adapter_use {
    adapter_set *set; /* or NULL */
    bool lists;       /* it adds each layer to the set, and builds nothing */
    bool training;
    size_t nodes; /* how many the entry had when it listed the last layer */
} adapter_use;

/* Ends the listing of the layers that `entry` has used, and finds the output's. */
void adapters_end_listing(ferry_entry *entry);

#endif
