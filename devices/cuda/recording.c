/* Launches as a CUDA graph. They are captured on several streams, its branches, so that the graph
 * orders little more than what touches the same bytes: a weight's gradient may then run beside the
 * next layer's. */
#include "devices/cuda/device.h"

enum {
    FARTHEST_SEARCH = 16 /* launches of a branch; any before them is taken to conflict */
};

/* Launches count from 1 here, and 0 is the start of the graph. */
typedef struct graph_node {
    int branch;
    size_t previous;       /* on its branch */
    size_t done[BRANCHES]; /* the last on each branch that has finished once this one has */
    size_t waits[BRANCHES];
    cuda_event event; /* where another branch waits for it */
    bool awaited;
} graph_node;

typedef struct graph_plan {
    const ferry_recorded_launch *launches;
    size_t count;
    graph_node *nodes;
    size_t tails[BRANCHES];
    bool begun[BRANCHES]; /* it has joined the capture */
} graph_plan;

static size_t last_conflict(const graph_plan *plan, size_t node, int branch) {
    size_t other = plan->tails[branch];
    for (int searched = 0;
         other && searched < FARTHEST_SEARCH &&
         !gpu_launches_conflict(&plan->launches[node - 1], &plan->launches[other - 1]);
         searched++) {
        other = plan->nodes[other].previous;
    }
    return other;
}

static void merge(size_t *done, const graph_node *node) {
    for (int branch = 0; branch < BRANCHES; branch++) {
        done[branch] = node->done[branch] > done[branch] ? node->done[branch] : done[branch];
    }
}

/* The newest branch that the node must follow in any case, or else the one longest unused. */
static int choose_branch(const graph_plan *plan, const size_t *needed) {
    int followed = -1, oldest = 0;
    for (int branch = 0; branch < BRANCHES; branch++) {
        size_t tail = plan->tails[branch];
        if (tail == needed[branch] && (followed < 0 || tail > plan->tails[followed])) {
            followed = branch;
        }
        oldest = tail < plan->tails[oldest] ? branch : oldest;
    }
    return followed < 0 ? oldest : followed;
}

static void place_node(graph_plan *plan, size_t index) {
    graph_node *nodes = plan->nodes, *node = &nodes[index];
    size_t conflicts[BRANCHES];
    for (int branch = 0; branch < BRANCHES; branch++) {
        conflicts[branch] = last_conflict(plan, index, branch);
        merge(node->done, &nodes[conflicts[branch]]);
    }
    node->branch = choose_branch(plan, node->done);
    node->previous = conflicts[node->branch] = plan->tails[node->branch];
    merge(node->done, &nodes[node->previous]);
    for (int branch = 0; branch < BRANCHES; branch++) {
        bool implied = branch == node->branch;
        for (int other = 0; other < BRANCHES; other++) {
            implied |= other != branch && nodes[conflicts[other]].done[branch] >= conflicts[branch];
        }
        node->waits[branch] = implied ? 0 : conflicts[branch];
        nodes[node->waits[branch]].awaited = true;
    }
    plan->tails[node->branch] = node->done[node->branch] = index;
}

/* ---- Capturing ---- */

static ferry_status signal_node(ferry_device *device, graph_node *node, ferry_error *error) {
    TRY(CU(device, error, cuEventCreate, &node->event, EVENT_WITHOUT_TIMING));
    return CU(device, error, cuEventRecord, node->event, device->branches[node->branch]);
}

static ferry_status await_node(ferry_device *device, int branch, const graph_node *node,
                               ferry_error *error) {
    return CU(device, error, cuStreamWaitEvent, device->branches[branch], node->event, 0);
}

static ferry_status capture_node(ferry_device *device, graph_plan *plan, size_t index,
                                 ferry_error *error) {
    graph_node *node = &plan->nodes[index];
    /* A stream joins the capture by waiting for one that is in it. */
    if (node->branch && !node->previous) {
        TRY(await_node(device, node->branch, &plan->nodes[0], error));
        plan->begun[node->branch] = true;
    }
    for (int branch = 0; branch < BRANCHES; branch++) {
        if (node->waits[branch]) {
            TRY(await_node(device, node->branch, &plan->nodes[node->waits[branch]], error));
        }
    }
    const ferry_recorded_launch *launch = &plan->launches[index - 1];
    device->branch = node->branch;
    TRY(gpu_launch_kernel(device, launch->kernel, launch->bindings, launch->workspace, error));
    return node->awaited ? signal_node(device, node, error) : FERRY_OK;
}

static ferry_status capture_nodes(ferry_device *device, graph_plan *plan, ferry_error *error) {
    TRY(signal_node(device, &plan->nodes[0], error));
    for (size_t index = 1; index <= plan->count; index++) {
        TRY(capture_node(device, plan, index, error));
    }
    return FERRY_OK;
}

/* Every branch must lead back to the first before the capture ends, also after a failure. */
static ferry_status join_branches(ferry_device *device, const graph_plan *plan,
                                  ferry_error *error) {
    for (int branch = 1; branch < BRANCHES; branch++) {
        if (plan->begun[branch]) {
            TRY(CU(device, error, cuEventRecord, plan->nodes[0].event, device->branches[branch]));
            TRY(await_node(device, 0, &plan->nodes[0], error));
        }
    }
    return FERRY_OK;
}

/* Relaxed, since a library may load its kernels at their first use, and the user's other threads
 * may go on with CUDA. */
static ferry_status capture(ferry_device *device, graph_plan *plan, cuda_graph_exec *exec,
                            ferry_error *error) {
    TRY(CU(device, error, cuStreamBeginCapture, device->branches[0], CAPTURE_RELAXED));
    ferry_status status = capture_nodes(device, plan, error);
    device->branch = -1;
    ferry_error later;
    ferry_status joined = join_branches(device, plan, status == FERRY_OK ? error : &later);
    status = status == FERRY_OK ? joined : status;
    cuda_graph graph = NULL;
    cuda_enum ended = IN_CONTEXT(device, cuStreamEndCapture, device->branches[0], &graph);
    status = status == FERRY_OK ? cuda_check(device, ended, "cuStreamEndCapture", error) : status;
    status = status == FERRY_OK ? CU(device, error, cuGraphInstantiateWithFlags, exec, graph, 0)
                                : status;
    if (!ended) {
        (void)IN_CONTEXT(device, cuGraphDestroy, graph);
    }
    return status;
}

struct ferry_recording {
    cuda_graph_exec graph;
    bool may_fault; /* one of its kernels takes the fault word */
};

/* Capturing runs nothing, so the fault word is as it was. */
static ferry_status make_graph(ferry_device *device, graph_plan *plan, ferry_recording *recording,
                               ferry_error *error) {
    gpu_runtime *gpu = &device->gpu;
    for (size_t index = 1; index <= plan->count; index++) {
        place_node(plan, index);
    }
    bool unread = gpu->fault_unread;
    gpu->fault_unread = false;
    ferry_status status = capture(device, plan, &recording->graph, error);
    recording->may_fault = gpu->fault_unread;
    gpu->fault_unread = unread;
    for (size_t index = 0; index <= plan->count; index++) {
        if (plan->nodes[index].event) {
            (void)IN_CONTEXT(device, cuEventDestroy, plan->nodes[index].event);
        }
    }
    if (status != FERRY_OK) {
        log_message(&gpu->hooks, FERRY_LOG_WARNING, "cuda will launch %zu kernels one by one: %s",
                    plan->count, error->message);
        return FERRY_ERROR_UNSUPPORTED;
    }
    return FERRY_OK;
}

ferry_status cuda_record(ferry_device *device, const ferry_recorded_launch *launches, size_t count,
                         ferry_recording **recording, ferry_error *error) {
    gpu_runtime *gpu = &device->gpu;
    TRY(cuda_start(device, error));
    TRY(gpu_library_build(gpu, error));
    graph_plan plan = {.launches = launches,
                       .count = count,
                       .nodes = heap_allocate_zeroed(&gpu->hooks, count + 1, sizeof(graph_node))};
    ferry_recording *made = heap_allocate_zeroed(&gpu->hooks, 1, sizeof *made);
    ferry_status status = plan.nodes && made ? FERRY_OK : FAIL_MEMORY(error);
    status = status == FERRY_OK ? make_graph(device, &plan, made, error) : status;
    heap_free(&gpu->hooks, plan.nodes);
    if (status != FERRY_OK) {
        heap_free(&gpu->hooks, made);
        return status;
    }
    *recording = made;
    return FERRY_OK;
}

ferry_status cuda_replay(ferry_device *device, ferry_recording *recording, ferry_error *error) {
    device->gpu.fault_unread |= recording->may_fault;
    return CU(device, error, cuGraphLaunch, recording->graph, cuda_compute_stream(device));
}

void cuda_discard(ferry_device *device, ferry_recording *recording) {
    (void)IN_CONTEXT(device, cuGraphExecDestroy, recording->graph);
    heap_free(&device->gpu.hooks, recording);
}
