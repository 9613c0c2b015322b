/* How a region becomes a flat list of dispatches. A planner makes every decision about its node
 * once, and leaves dispatches that only compute. */
#ifndef FERRY_DEVICES_CPU_PLAN_H
#define FERRY_DEVICES_CPU_PLAN_H

#include "base/layout.h"
#include "base/map.h"
#include "devices/cpu/runtime.h"
#include "graph/custom.h"

#include <stdatomic.h>

/* One of a dispatch's tasks, which may run at the same time, on any thread. */
typedef struct cpu_task {
    const void *plan;
    const ferry_node *node;
    void *const *buffers;
    char *scratch; /* shared by the dispatches of one node */
    const simd_kernels *simd;
    atomic_bool *clamped; /* set where an index was out of range */
    size_t index, count;
    size_t worker; /* below the number of threads; tasks that run at once have different ones */
} cpu_task;

typedef void (*cpu_function)(const cpu_task *task);

typedef struct cpu_dispatch {
    cpu_function run;
    const void *plan;
    const ferry_node *node;
    size_t tasks;
} cpu_dispatch;

typedef struct epilogue epilogue;

/* What the kernels of one zone have in common. */
typedef struct cpu_shared {
    map copies;       /* that plan_share has made */
    map formula_keys; /* from an op and its attributes, to an index of the next */
    VECTOR(const struct cpu_formula *) formulas;
} cpu_shared;

/* A failed allocation is remembered by the zone, so a planner only has to stop. */
typedef struct cpu_planner {
    zone *zone; /* lives as long as the kernel */
    cpu_shared *shared;
    cpu_runtime *runtime;
    const ferry_region *region;
    const ferry_constants *constants; /* or NULL */
    const ferry_node *node;
    const epilogue *epilogue; /* on offer to the node; see epilogue.h */
    VECTOR(cpu_dispatch) dispatches;
    size_t scratch_size; /* of this node so far */
} cpu_planner;

/* Arrays in the workspace, in bytes from cpu_task.scratch. */
typedef struct scratch {
    size_t offset, stride;
} scratch;

/* Adds a dispatch, and keeps a copy of `plan` for it. */
void plan_dispatch(cpu_planner *planner, cpu_function run, size_t tasks, const void *plan,
                   size_t size);
/* A copy that lives as long as the kernel, and is shared by all that keep the same bytes. */
const void *plan_share(const cpu_planner *planner, const void *bytes, size_t size);
/* Reserves `parts` aligned arrays, usually one, or one for each task or worker. */
scratch plan_scratch(cpu_planner *planner, size_t parts, int64_t floats);
/* How many tasks should share `items`, which take about `work` in all: at most one for each thread.
 * The unit of work is one pass over one float in cache. */
size_t plan_tasks(const cpu_planner *planner, int64_t items, double work);
/* The same for a dispatch whose tasks have no cost of their own. A large one gets a few for each
 * thread, so that a fast core can take over from a slow one. */
size_t plan_slices(const cpu_planner *planner, int64_t items, double work);

/* ---- For tasks ---- */

typedef struct span {
    int64_t first, end;
} span;

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}

/* Part `index` of `parts` even parts of `count` items, cut at multiples of `grain`. */
static inline span span_part(int64_t count, int64_t grain, size_t index, size_t parts) {
    if (parts == 1) {
        return (span){0, count};
    }
    int64_t grains = divide_up(count, grain);
    return (span){smaller(count, grains * (int64_t)index / (int64_t)parts * grain),
                  smaller(count, grains * (int64_t)(index + 1) / (int64_t)parts * grain)};
}

static inline span task_span(const cpu_task *task, int64_t count, int64_t grain) {
    return span_part(count, grain, task->index, task->count);
}

static inline void *task_data(const cpu_task *task, const ferry_operand *operand) {
    return kernel_data(&(kernel_call){task->node, task->buffers}, operand);
}

/* NULL for an optional input that is absent. */
static inline const void *task_input(const cpu_task *task, size_t input) {
    return input < task->node->input_count ? task_data(task, &task->node->inputs[input]) : NULL;
}

static inline void *task_output(const cpu_task *task, size_t output) {
    return task->buffers[task->node->outputs[output].buffer];
}

static inline void *task_scratch(const cpu_task *task, scratch room, size_t part) {
    return task->scratch + room.offset + part * room.stride;
}

static inline int64_t operand_count(const ferry_operand *operand) {
    return ferry_shape_count(&operand->shape);
}

/* The product of the axes from `first` up to `end`. */
static inline int64_t axes_count(const ferry_shape *shape, int64_t first, int64_t end) {
    int64_t count = 1;
    for (int64_t axis = first; axis < end; axis++) {
        count *= shape->dims[axis];
    }
    return count;
}

/* The length of the axis that is `back` from the end, where 1 is the last. */
static inline int64_t length_from_end(const ferry_operand *operand, int back) {
    return operand->shape.dims[operand->shape.rank - back];
}

/* Element `at` of i64 or i32 indices, brought into [0, end). */
static inline int64_t task_index(const cpu_task *task, ferry_type type, const void *indices,
                                 int64_t at, int64_t end) {
    int64_t index =
        type == FERRY_I64 ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
    if (index >= 0 && index < end) {
        return index;
    }
    atomic_store(task->clamped, true);
    return index < 0 ? 0 : end - 1;
}

#endif
