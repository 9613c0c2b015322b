/* The mock driver's streams, events and graphs. */
#include "tests/gpu/mock_driver.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MOST_STREAMS = 32,
    UNJOINED = 904
};

/* For each stream, the last node that it captured and that must come first, counted from 1. */
typedef struct dependencies {
    size_t nodes[MOST_STREAMS];
} dependencies;

typedef struct graph_node {
    cuda_enum (*work)(const void *call);
    void *call;
    dependencies after;
    bool done;
} graph_node;

/* An executable graph is one of these too. */
struct CUgraph_st {
    graph_node *nodes;
    size_t count;
    int owners;
};

struct CUstream_st {
    int number;
    cuda_graph capture;
    dependencies after;
};

struct CUevent_st {
    unsigned flags;
    double milliseconds; /* 0 until it is recorded */
    cuda_graph capture;
    dependencies after;
};

static cuda_stream streams[MOST_STREAMS];

cuda_enum cuStreamCreate(cuda_stream *stream, unsigned flags) {
    BEGIN()
    REQUIRE(flags == STREAM_NON_BLOCKING)
    int number = 0;
    while (streams[number]) {
        number++;
    }
    *stream = streams[number] = mock_create(sizeof **stream);
    (*stream)->number = number;
    return 0;
}

cuda_enum cuStreamDestroy_v2(cuda_stream stream) {
    streams[stream->number] = NULL;
    return mock_destroy(stream);
}

cuda_enum cuStreamSynchronize(cuda_stream stream) {
    BEGIN()
    return stream && !stream->capture ? 0 : INVALID;
}

cuda_enum cuStreamWaitEvent(cuda_stream stream, cuda_event event, unsigned flags) {
    BEGIN()
    REQUIRE(stream && event && !flags && (!stream->capture || stream->capture == event->capture))
    stream->capture = event->capture;
    for (int at = 0; event->capture && at < MOST_STREAMS; at++) {
        size_t *own = &stream->after.nodes[at];
        *own = event->after.nodes[at] > *own ? event->after.nodes[at] : *own;
    }
    return 0;
}

cuda_enum mock_enqueue(cuda_stream stream, cuda_enum (*work)(const void *call), const void *call,
                       size_t size) {
    REQUIRE(stream)
    cuda_graph graph = stream->capture;
    if (!graph) {
        mock_cuda.submissions++;
        return work(call);
    }
    graph_node *nodes = realloc(graph->nodes, (graph->count + 1) * sizeof *nodes);
    REQUIRE(nodes)
    graph->nodes = nodes;
    nodes[graph->count++] = (graph_node){work, memcpy(malloc(size), call, size), stream->after, 0};
    stream->after.nodes[stream->number] = graph->count;
    return 0;
}

/* ---- Events ---- */

cuda_enum cuEventCreate(cuda_event *event, unsigned flags) {
    BEGIN()
    REQUIRE(flags == EVENT_WITHOUT_TIMING || flags == EVENT_WITH_TIMING)
    *event = mock_create(sizeof **event);
    (*event)->flags = flags;
    return 0;
}

cuda_enum cuEventDestroy_v2(cuda_event event) {
    return mock_destroy(event);
}

cuda_enum cuEventRecord(cuda_event event, cuda_stream stream) {
    BEGIN()
    REQUIRE(stream && event)
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    event->capture = stream->capture;
    event->after = stream->after;
    return 0;
}

cuda_enum cuEventSynchronize(cuda_event event) {
    BEGIN()
    return event && !event->capture ? 0 : INVALID;
}

cuda_enum cuEventElapsedTime(float *milliseconds, cuda_event start, cuda_event end) {
    BEGIN()
    REQUIRE(start->flags == EVENT_WITH_TIMING && end->flags == EVENT_WITH_TIMING)
    REQUIRE(start->milliseconds > 0 && end->milliseconds > 0)
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return 0;
}

/* ---- Graphs ---- */

cuda_enum cuStreamBeginCapture_v2(cuda_stream stream, cuda_enum mode) {
    BEGIN()
    REQUIRE(!stream->capture && mode == CAPTURE_RELAXED)
    stream->capture = mock_create(sizeof *stream->capture);
    stream->capture->owners = 1;
    return 0;
}

/* Every stream that joined the capture must have been waited for. */
cuda_enum cuStreamEndCapture(cuda_stream stream, cuda_graph *graph) {
    REQUIRE(mock_cuda.pushed == 1 && stream->capture)
    *graph = stream->capture;
    dependencies joined = stream->after;
    cuda_enum result = 0;
    for (int at = 0; at < MOST_STREAMS; at++) {
        if (streams[at] && streams[at]->capture == *graph) {
            result = streams[at]->after.nodes[at] > joined.nodes[at] ? UNJOINED : result;
            *streams[at] = (struct CUstream_st){.number = at};
        }
    }
    if (result) {
        (void)cuGraphDestroy(*graph);
        *graph = NULL;
    }
    return result;
}

cuda_enum cuGraphInstantiateWithFlags(cuda_graph_exec *exec, cuda_graph graph,
                                      unsigned long long flags) {
    BEGIN()
    REQUIRE(!flags)
    graph->owners++;
    *exec = (cuda_graph_exec)graph;
    return 0;
}

cuda_enum cuGraphDestroy(cuda_graph graph) {
    if (--graph->owners) {
        return 0;
    }
    for (size_t at = 0; at < graph->count; at++) {
        free(graph->nodes[at].call);
    }
    free(graph->nodes);
    return mock_destroy(graph);
}

cuda_enum cuGraphExecDestroy(cuda_graph_exec exec) {
    return cuGraphDestroy((cuda_graph)exec);
}

static bool is_ready(cuda_graph graph, const graph_node *node) {
    bool ready = !node->done;
    for (int at = 0; at < MOST_STREAMS; at++) {
        ready &= !node->after.nodes[at] || graph->nodes[node->after.nodes[at] - 1].done;
    }
    return ready;
}

/* Always the latest node that may run. */
cuda_enum cuGraphLaunch(cuda_graph_exec exec, cuda_stream stream) {
    BEGIN()
    REQUIRE(stream && !stream->capture)
    cuda_graph graph = (cuda_graph)exec;
    mock_cuda.submissions++;
    for (size_t at = 0; at < graph->count; at++) {
        graph->nodes[at].done = false;
    }
    for (size_t turn = 0; turn < graph->count; turn++) {
        size_t next = graph->count - 1;
        while (!is_ready(graph, &graph->nodes[next])) {
            next--;
        }
        mock_cuda.reordered += next > turn;
        graph->nodes[next].done = true;
        REQUIRE(!graph->nodes[next].work(graph->nodes[next].call))
    }
    return 0;
}
