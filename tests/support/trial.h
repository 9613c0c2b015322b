/* A region made by hand, run by the CPU's kernels and compared with the reference kernels.
 *
 * Each buffer ends at a page that cannot be touched and starts after guard bytes, so an access past
 * its end crashes, a write before it is seen, and its alignment is whatever its size leaves. This
 * needs no test framework, so that it also runs under an emulator. */
#ifndef FERRY_TESTS_SUPPORT_TRIAL_H
#define FERRY_TESTS_SUPPORT_TRIAL_H

#include "devices/cpu/runtime.h"
#include "graph/build.h"

enum {
    TRIAL_BINDINGS = 96, /* the buffers after these are inner ones */
    TRIAL_BUFFERS = 320
};

typedef struct trial_group {
    size_t first, end; /* nodes */
    ferry_fusion fusion;
} trial_group;

/* Start from {.seed = ...}. */
typedef struct trial {
    uint64_t seed, draws;
    zone zone;
    VECTOR(const ferry_node *) nodes;
    VECTOR(trial_group) groups;
    ferry_buffer buffers[TRIAL_BUFFERS];
    void *data[TRIAL_BUFFERS];
    size_t bindings, inner;
    size_t workspace_size; /* of the last run */
    ferry_error error;     /* the first failure */
} trial;

void trial_release(trial *trial);

/* From `low` to `high`, both included. */
int64_t trial_draw(trial *trial, int64_t low, int64_t high);
/* A length up to `most`, often one beside a multiple of a vector's lanes. */
int64_t trial_length(trial *trial, int64_t most);

/* A dense binding, uniform in [low, high). */
ferry_operand trial_input(trial *trial, ferry_type type, ferry_shape shape, double low,
                          double high);
/* The same shape through random strides: transposed, stepped, reversed or repeated. */
ferry_operand trial_strided_input(trial *trial, ferry_type type, ferry_shape shape);

/* Appends a node, whose outputs are bindings where `kept`. NULL where its shape rule refuses. */
const ferry_node *trial_node(trial *trial, const char *op, const ferry_attribute *attributes,
                             bool kept, const ferry_operand *inputs, size_t input_count);
#define TRIAL_NODE(trial, op, attributes, kept, ...)                                               \
    trial_node((trial), (op), (attributes), (kept), (const ferry_operand[]){__VA_ARGS__},          \
               sizeof((const ferry_operand[]){__VA_ARGS__}) / sizeof(ferry_operand))

/* Makes a group of the nodes from `first` on. */
void trial_fuse(trial *trial, size_t first, ferry_fusion fusion);

/* Runs the nodes into `data`: each group as a region, and each run of other nodes as a segment. */
ferry_status trial_run(trial *trial, cpu_runtime *runtime);
/* Each returns false, with the reason in `error`. The first compares each kept output with the
 * reference kernels', within the op's tolerance or less. The second compares it bit for bit with
 * that of a launch for each node, which gets dense inputs and overwrites none. */
bool trial_matches_reference(trial *trial, cpu_runtime *runtime);
bool trial_matches_single_nodes(trial *trial, cpu_runtime *runtime);

#endif
