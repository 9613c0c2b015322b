#include "scheduler/cost.h"

#include "scheduler/min_cut.h"

#include <math.h>
#include <string.h>

/* A tensor that is new at each step, and so must reach every device that wants it. */
typedef struct cargo {
    size_t size;
    bool on_host;       /* it is fed or fetched */
    index_vector nodes; /* that make or read it */
} cargo;

/* ---- Rates ---- */

static double or_else(double declared, double usual) {
    return declared > 0 ? declared : usual;
}

/* What a device leaves out is taken from a modest one of its kind. A simulated device runs on the
 * CPU, and so at its speed. */
static ferry_rates rates_of(const device_set *devices, int32_t index) {
    const ferry_device_info *info = &devices->items[index].info;
    bool on_cpu = info->kind == FERRY_KIND_CPU || info->flags & FERRY_DEVICE_SIMULATED;
    double threads = (double)cpu_runtime_threads(devices->host.runtime);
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

int64_t cost_of_node(const device_set *devices, const graph_node *node, int32_t device) {
    ferry_rates rates = rates_of(devices, device);
    double bytes = 0;
    for (size_t at = 0; at < node->input_count; at++) {
        bytes += (double)operand_size(&node->inputs[at]);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        bytes += (double)operand_size(&node->outputs[at]);
    }
    ferry_node described = graph_describe(node, node->inputs, node->outputs);
    bool launched = devices->items[device].info.granularity != FERRY_GRANULARITY_SEGMENT;
    return nanoseconds(
        (launched ? rates.launch_seconds : 0) +
        fmax(op_cost(node->op, &described) / rates.flops, bytes / rates.memory_bandwidth));
}

/* Between the device and the host, either way. */
static int64_t cost_of_link(const device_set *devices, const cargo *cargo, int32_t device) {
    if (device == devices->cpu) {
        return 0;
    }
    ferry_rates rates = rates_of(devices, device);
    double bytes = memory_of(devices, device) == device ? (double)cargo->size : 0;
    return nanoseconds(rates.link_seconds + bytes / rates.link_bandwidth);
}

/* ---- The model ---- */

bool cost_model_create(cost_model *model, const device_set *devices, const graph *graph,
                       zone *zone) {
    *model = (cost_model){devices, graph->nodes.count,
                          zone_allocate(zone, graph->nodes.count, sizeof *model->times),
                          ZONE_ARRAY(zone, cargo, graph->tensors.count), graph->tensors.count};
    /* Where each tensor travels as: itself, a variable's new value, or -1 if it never changes. */
    int32_t *cargoes = zone_indices(zone, graph->tensors.count);
    if (zone->failed) {
        return false;
    }
    for (int32_t at = 0; (size_t)at < graph->tensors.count; at++) {
        const graph_tensor *tensor = &graph->tensors.items[at];
        model->cargoes[at] = (cargo){.size = tensor->size, .on_host = tensor->fed};
        cargoes[at] = tensor->variable < 0 ? at : -1;
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        cargoes[graph->updates.items[at].before] = graph->updates.items[at].after.buffer;
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        int32_t cargo = cargoes[graph->outputs.items[at].operand.buffer];
        if (cargo >= 0) {
            model->cargoes[cargo].on_host = true;
        }
    }
    for (int32_t index = 0; (size_t)index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            int32_t cargo =
                cargoes[at < node->input_count ? node->inputs[at].buffer
                                               : node->outputs[at - node->input_count].buffer];
            (void)(cargo >= 0 && VECTOR_PUSH(zone, &model->cargoes[cargo].nodes, index));
        }
        for (int device = 0; device < MAX_DEVICES; device++) {
            model->times[index][device] = CANNOT_RUN;
        }
    }
    return !zone->failed;
}

int64_t cost_of_step(const cost_model *model, const int32_t *places) {
    int64_t total = 0;
    for (size_t node = 0; node < model->node_count; node++) {
        total += model->times[node][places[node]];
    }
    for (const cargo *cargo = model->cargoes; cargo < model->cargoes + model->cargo_count;
         cargo++) {
        device_mask stops = cargo->on_host ? device_bit(model->devices->cpu) : 0;
        for (size_t at = 0; at < cargo->nodes.count; at++) {
            stops |= device_bit(places[cargo->nodes.items[at]]);
        }
        for (device_mask left = stops & (stops - 1) ? stops : 0; left; left &= left - 1) {
            total += cost_of_link(model->devices, cargo, first_device(left));
        }
    }
    return total;
}

/* ---- The search ----
 * Sharing nodes out between two devices, with all others held still, is a minimum cut: the source
 * stands for the first device, and the sink for the second. */

typedef struct exchange {
    const cost_model *model;
    const int32_t *places;
    int32_t pair[2];
    int32_t *vertices; /* for each node that may go either way, or -1 */
    network network;
} exchange;

/* A cargo costs each device that it visits a link, unless it visits just one. With no third, that
 * is both links for each of the two that it visits, less a constant. */
static void connect_cargo(exchange *exchange, const cargo *cargo) {
    const device_set *devices = exchange->model->devices;
    device_mask fixed = cargo->on_host ? device_bit(devices->cpu) : 0;
    for (size_t at = 0; at < cargo->nodes.count; at++) {
        int32_t node = cargo->nodes.items[at];
        fixed |= exchange->vertices[node] < 0 ? device_bit(exchange->places[node]) : 0;
    }
    bool third = fixed & ~(device_bit(exchange->pair[0]) | device_bit(exchange->pair[1]));
    for (int side = 0; side < 2 && cargo->nodes.count; side++) {
        if (fixed & device_bit(exchange->pair[side])) {
            continue;
        }
        int64_t cost = cost_of_link(devices, cargo, exchange->pair[side]) +
                       (third ? 0 : cost_of_link(devices, cargo, exchange->pair[1 - side]));
        network *network = &exchange->network;
        int32_t visited = network->vertex_count++;
        network_connect(network, side ? NETWORK_SOURCE : visited, side ? visited : NETWORK_SINK,
                        cost);
        for (size_t at = 0; at < cargo->nodes.count; at++) {
            int32_t vertex = exchange->vertices[cargo->nodes.items[at]];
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
        int64_t first = model->times[node][exchange->pair[0]];
        int64_t second = model->times[node][exchange->pair[1]];
        if ((places[node] == exchange->pair[0] || places[node] == exchange->pair[1]) &&
            first != CANNOT_RUN && second != CANNOT_RUN) {
            int32_t vertex = exchange->vertices[node] = exchange->network.vertex_count++;
            network_connect(&exchange->network, vertex, NETWORK_SINK, first);
            network_connect(&exchange->network, NETWORK_SOURCE, vertex, second);
        }
    }
    for (size_t at = 0; at < model->cargo_count; at++) {
        connect_cargo(exchange, &model->cargoes[at]);
    }
    const bool *with_sink = network_cut(&exchange->network);
    for (size_t node = 0; with_sink && node < model->node_count; node++) {
        if (exchange->vertices[node] >= 0) {
            places[node] = exchange->pair[with_sink[exchange->vertices[node]]];
        }
    }
    return with_sink ? places : NULL;
}

ferry_status cost_improve(const cost_model *model, int32_t *places, const ferry_hooks *hooks,
                          ferry_error *error) {
    int32_t count = model->devices->count;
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
