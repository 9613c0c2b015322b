#include "scheduler/cost.h"

#include "scheduler/min_cut.h"

#include <math.h>
#include <string.h>

/* ---- Rates ---- */

static double or_else(double declared, double usual) {
    return declared > 0 ? declared : usual;
}

/* What a device leaves out is taken from a modest one of its kind. A simulated device runs on the
 * CPU, and so at its speed. */
static ferry_rates rates_of(const device_set *devices, int32_t index) {
    const ferry_device_info *info = &devices->items[index].info;
    bool on_cpu = info->kind == FERRY_KIND_CPU || info->flags & FERRY_DEVICE_SIMULATED;
    double threads = (double)cpu_runtime_threads(devices->services.runtime);
    return (ferry_rates){
        .flops = or_else(info->rates.flops, on_cpu ? 4e10 * threads : 1e12),
        .memory_bandwidth = or_else(info->rates.memory_bandwidth, on_cpu ? 3e10 : 1e11),
        .launch_seconds = or_else(info->rates.launch_seconds, index == devices->cpu ? 1e-7 : 5e-6),
        .link_bandwidth = or_else(info->rates.link_bandwidth, 8e9),
        .link_seconds = or_else(info->rates.link_seconds, 2e-5)};
}

/* Bounded, so that the sum over any graph fits. */
static int64_t nanoseconds(double seconds) {
    return (int64_t)fmin(ceil(seconds * 1e9), 1e12);
}

int64_t cost_of_work(const device_set *devices, const op_descriptor *op, const ferry_node *node,
                     int32_t device) {
    ferry_rates rates = rates_of(devices, device);
    double bytes = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        bytes += (double)operand_size(&node->inputs[at]);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        bytes += (double)operand_size(&node->outputs[at]);
    }
    bool launched = devices->items[device].info.granularity != FERRY_GRANULARITY_SEGMENT;
    return nanoseconds((launched ? rates.launch_seconds : 0) +
                       fmax(op_cost(op, node) / rates.flops, bytes / rates.memory_bandwidth));
}

int64_t cost_of_node(const device_set *devices, const graph_node *node, int32_t device) {
    ferry_node described = graph_describe(node, node->inputs, node->outputs);
    return cost_of_work(devices, node->op, &described, device);
}

int64_t cost_of_link(const device_set *devices, size_t size, int32_t device) {
    if (device == devices->cpu) {
        return 0;
    }
    ferry_rates rates = rates_of(devices, device);
    double bytes = memory_of(devices, device) == device ? (double)size : 0;
    return nanoseconds(rates.link_seconds + bytes / rates.link_bandwidth);
}

/* ---- Links ----
 * A payload is a tensor that is new at each step, and so must reach every device that wants it. */

typedef struct traffic {
    const device_set *devices;
    const graph *graph;
    /* For each tensor. */
    int32_t *payloads; /* what it travels as: itself, a variable's new value, or -1 for nothing */
    bool *on_host;     /* it is fed or fetched */
    device_mask *holders;
} traffic;

static bool traffic_create(traffic *traffic, const device_set *devices, const graph *graph,
                           zone *zone) {
    size_t count = graph->tensors.count;
    *traffic =
        (struct traffic){devices, graph, zone_indices(zone, count), ZONE_ARRAY(zone, bool, count),
                         ZONE_ARRAY(zone, device_mask, count)};
    if (zone->failed) {
        return false;
    }
    for (int32_t at = 0; (size_t)at < count; at++) {
        traffic->on_host[at] = graph->tensors.items[at].fed;
        traffic->payloads[at] = graph->tensors.items[at].variable < 0 ? at : -1;
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        traffic->payloads[graph->updates.items[at].before] = graph->updates.items[at].after.buffer;
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        int32_t payload = traffic->payloads[graph->outputs.items[at].operand.buffer];
        if (payload >= 0) {
            traffic->on_host[payload] = true;
        }
    }
    return true;
}

/* `operand` counts the node's inputs, then its outputs. */
static int32_t payload_of(const traffic *traffic, const graph_node *node, size_t operand) {
    return traffic
        ->payloads[operand < node->input_count ? node->inputs[operand].buffer
                                               : node->outputs[operand - node->input_count].buffer];
}

static int64_t cost_of_traffic(const traffic *traffic, const int32_t *places) {
    const graph *graph = traffic->graph;
    for (size_t payload = 0; payload < graph->tensors.count; payload++) {
        traffic->holders[payload] =
            traffic->on_host[payload] ? device_bit(traffic->devices->cpu) : 0;
    }
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            int32_t payload = payload_of(traffic, node, at);
            if (payload >= 0) {
                traffic->holders[payload] |= device_bit(places[index]);
            }
        }
    }
    int64_t total = 0;
    for (size_t payload = 0; payload < graph->tensors.count; payload++) {
        device_mask holders = traffic->holders[payload];
        for (device_mask left = holders & (holders - 1) ? holders : 0; left; left &= left - 1) {
            total += cost_of_link(traffic->devices, graph->tensors.items[payload].size,
                                  first_device(left));
        }
    }
    return total;
}

bool cost_of_links(const device_set *devices, const graph *graph, const int32_t *places,
                   zone *scratch, int64_t *cost) {
    traffic traffic;
    *cost = devices->count > 1 && traffic_create(&traffic, devices, graph, scratch)
                ? cost_of_traffic(&traffic, places)
                : 0;
    return !scratch->failed;
}

/* ---- The search ----
 * Sharing nodes out between two devices, with all others held still, is a minimum cut: the source
 * stands for the first device, and the sink for the second. */

typedef struct cost_model {
    traffic traffic;
    size_t node_count;
    const node_times *times;
    index_vector *users; /* for each payload, the nodes that make or read it */
} cost_model;

static bool model_create(cost_model *model, const device_set *devices, const graph *graph,
                         const node_times *times, zone *zone) {
    *model = (cost_model){.node_count = graph->nodes.count,
                          .times = times,
                          .users = ZONE_ARRAY(zone, index_vector, graph->tensors.count)};
    if (!traffic_create(&model->traffic, devices, graph, zone)) {
        return false;
    }
    for (int32_t index = 0; (size_t)index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            int32_t payload = payload_of(&model->traffic, node, at);
            (void)(payload >= 0 && VECTOR_PUSH(zone, &model->users[payload], index));
        }
    }
    return !zone->failed;
}

static int64_t cost_of_step(const cost_model *model, const int32_t *places) {
    int64_t total = cost_of_traffic(&model->traffic, places);
    for (size_t node = 0; node < model->node_count; node++) {
        total += model->times[node].on[places[node]];
    }
    return total;
}

typedef struct exchange {
    const cost_model *model;
    const int32_t *places;
    int32_t pair[2];
    int32_t *vertices; /* for each node that may go either way, or -1 */
    network network;
} exchange;

/* A payload costs each device that it visits a link, unless it visits just one. With no third, that
 * is both links for each of the two that it visits, less a constant. */
static void connect_payload(exchange *exchange, size_t payload) {
    const traffic *traffic = &exchange->model->traffic;
    const device_set *devices = traffic->devices;
    const index_vector *users = &exchange->model->users[payload];
    size_t size = traffic->graph->tensors.items[payload].size;
    device_mask fixed = traffic->on_host[payload] ? device_bit(devices->cpu) : 0;
    for (size_t at = 0; at < users->count; at++) {
        int32_t node = users->items[at];
        fixed |= exchange->vertices[node] < 0 ? device_bit(exchange->places[node]) : 0;
    }
    bool third = fixed & ~(device_bit(exchange->pair[0]) | device_bit(exchange->pair[1]));
    for (int side = 0; side < 2 && users->count; side++) {
        if (fixed & device_bit(exchange->pair[side])) {
            continue;
        }
        int64_t cost = cost_of_link(devices, size, exchange->pair[side]) +
                       (third ? 0 : cost_of_link(devices, size, exchange->pair[1 - side]));
        network *network = &exchange->network;
        int32_t visited = network->vertex_count++;
        network_connect(network, side ? NETWORK_SOURCE : visited, side ? visited : NETWORK_SINK,
                        cost);
        for (size_t at = 0; at < users->count; at++) {
            int32_t vertex = exchange->vertices[users->items[at]];
            if (vertex >= 0) {
                network_connect(network, side ? visited : vertex, side ? vertex : visited,
                                UNCUTTABLE);
            }
        }
    }
}

/* The best placement that moves nodes between the pair alone, or NULL when out of memory. */
static int32_t *best_exchange(exchange *exchange, zone *zone) {
    const cost_model *model = exchange->model;
    exchange->network = (network){.zone = zone, .vertex_count = 2};
    exchange->vertices = zone_indices(zone, model->node_count);
    int32_t *places = zone_copy(zone, exchange->places, model->node_count * sizeof *places);
    if (zone->failed) {
        return NULL;
    }
    for (size_t node = 0; node < model->node_count; node++) {
        int64_t first = model->times[node].on[exchange->pair[0]];
        int64_t second = model->times[node].on[exchange->pair[1]];
        if ((places[node] == exchange->pair[0] || places[node] == exchange->pair[1]) &&
            first != CANNOT_RUN && second != CANNOT_RUN) {
            int32_t vertex = exchange->vertices[node] = exchange->network.vertex_count++;
            network_connect(&exchange->network, vertex, NETWORK_SINK, first);
            network_connect(&exchange->network, NETWORK_SOURCE, vertex, second);
        }
    }
    for (size_t at = 0; at < model->traffic.graph->tensors.count; at++) {
        connect_payload(exchange, at);
    }
    const bool *with_sink = network_cut(&exchange->network);
    for (size_t node = 0; with_sink && node < model->node_count; node++) {
        if (exchange->vertices[node] >= 0) {
            places[node] = exchange->pair[with_sink[exchange->vertices[node]]];
        }
    }
    return with_sink ? places : NULL;
}

static ferry_status search(const cost_model *model, int32_t *places, const ferry_hooks *hooks,
                           ferry_error *error) {
    int32_t count = model->traffic.devices->count;
    int64_t least = cost_of_step(model, places);
    /* It ends once every pair has been tried since the last gain. */
    for (int32_t turn = 0, idle = 0; idle < count * count;
         turn = (turn + 1) % (count * count), idle++) {
        exchange exchange = {
            .model = model, .places = places, .pair = {turn / count, turn % count}};
        if (exchange.pair[0] >= exchange.pair[1]) {
            continue;
        }
        zone scratch = {.hooks = hooks};
        const int32_t *found = best_exchange(&exchange, &scratch);
        if (found && cost_of_step(model, found) < least) {
            memcpy(places, found, model->node_count * sizeof *places);
            least = cost_of_step(model, places);
            idle = 0;
        }
        zone_release(&scratch);
        if (!found) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

ferry_status cost_improve(const device_set *devices, const graph *graph, const node_times *times,
                          int32_t *places, zone *scratch, ferry_error *error) {
    cost_model model;
    if (!model_create(&model, devices, graph, times, scratch)) {
        return FAIL_MEMORY(error);
    }
    return search(&model, places, scratch->hooks, error);
}
