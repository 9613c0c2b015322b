/* Ops that read or write where indices point. */
#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/ops.h"

#include <ferry/ops.h>

#include <string.h>

enum {
    COLUMNS = 256,
    FEWEST_LINES = 16,
    INDEX_WORK = 8, /* of reading an index and reaching its place */
    UPDATED_AT_ONCE = 2048
};

/* The first input, or its gradient, as [outer, length, inner]. The second input holds the indices.
 */
typedef struct indexing_plan {
    int64_t outer, length, inner;
    int64_t size;  /* of an element, in bytes */
    bool from_end; /* negative indices count from there */
    /* For single elements: the start of each row of the indices, and the step along it, in the
     * first input but for the indexed axis. */
    ferry_operand rows;
    int64_t width, step;
    int64_t grain; /* of rows that may name the same element */
    /* For an update: the first index that names each slice, and then for each index the next that
     * names the same one; or -1. */
    const epilogue *epilogue;
    scratch chains;
} indexing_plan;

typedef struct indices {
    const cpu_task *task;
    const void *data;
    ferry_type type;
    int64_t length, wrap;
} indices;

static indices indices_of(const cpu_task *task) {
    const indexing_plan *plan = task->plan;
    const ferry_operand *given = &task->node->inputs[1];
    return (indices){task, task_data(task, given), given->type, plan->length,
                     plan->from_end ? plan->length : 0};
}

static inline int64_t index_at(const indices *indices, int64_t at) {
    int64_t index = indices->type == FERRY_I64 ? ((const int64_t *)indices->data)[at]
                                               : ((const int32_t *)indices->data)[at];
    index += index < 0 ? indices->wrap : 0;
    return task_index(indices->task, FERRY_I64, &index, 0, indices->length);
}

/* Without a call, for the commonest size. */
static inline void copy_bytes(char *to, const char *from, int64_t size) {
    if (size == sizeof(float)) {
        memcpy(to, from, sizeof(float));
    } else {
        memcpy(to, from, (size_t)size);
    }
}

static indexing_plan plan_along(const ferry_operand *table, int64_t axis, bool from_end) {
    const ferry_shape *shape = &table->shape;
    return (indexing_plan){.outer = axes_count(shape, 0, axis),
                           .length = shape->dims[axis],
                           .inner = axes_count(shape, axis + 1, shape->rank),
                           .size = (int64_t)ferry_type_size(table->type),
                           .from_end = from_end};
}

/* ---- Whole slices ---- */

static void run_slices(const cpu_task *task) {
    const indexing_plan *plan = task->plan;
    indices indices = indices_of(task);
    int64_t count = operand_count(&task->node->inputs[1]);
    int64_t size = plan->inner * plan->size;
    span slices = task_span(task, plan->outer * count, 1);
    char *result = task_output(task, 0);
    for (int64_t outer = slices.first / count; outer * count < slices.end; outer++) {
        const char *table = (const char *)task_input(task, 0) + outer * plan->length * size;
        int64_t end = smaller(slices.end - outer * count, count);
        for (int64_t at = larger(slices.first - outer * count, 0); at < end; at++) {
            copy_bytes(result + (outer * count + at) * size, table + index_at(&indices, at) * size,
                       size);
        }
    }
}

/* Along the last axis, as reflected padding goes, each index is checked once for many lines. */
static inline void move_columns(const cpu_task *task, bool adds) {
    const indexing_plan *plan = task->plan;
    indices indices = indices_of(task);
    int64_t count = operand_count(&task->node->inputs[1]), places[COLUMNS];
    const float *from = task_input(task, 0);
    float *to = task_output(task, 0);
    span lines = task_span(task, plan->outer, 1);
    if (adds) {
        memset(to + lines.first * plan->length, 0,
               (size_t)((lines.end - lines.first) * plan->length) * sizeof *to);
    }
    for (int64_t first = 0; first < count; first += COLUMNS) {
        int64_t width = smaller(COLUMNS, count - first);
        for (int64_t at = 0; at < width; at++) {
            places[at] = index_at(&indices, first + at);
        }
        for (int64_t line = lines.first; line < lines.end; line++) {
            int64_t table = line * plan->length, picked = line * count + first;
            for (int64_t at = 0; at < width; at++) {
                if (adds) {
                    to[table + places[at]] += from[picked + at];
                } else {
                    to[picked + at] = from[table + places[at]];
                }
            }
        }
    }
}

static void run_columns(const cpu_task *task) {
    move_columns(task, false);
}

static void run_column_sums(const cpu_task *task) {
    move_columns(task, true);
}

static bool plan_columns(cpu_planner *planner, const indexing_plan *plan, cpu_function run) {
    const ferry_node *node = planner->node;
    bool fits = plan->inner == 1 && plan->outer >= FEWEST_LINES && node->outputs->type == FERRY_F32;
    if (fits) {
        double work = 2 * (double)plan->outer * (double)operand_count(&node->inputs[1]);
        plan_dispatch(planner, run, plan_tasks(planner, plan->outer, work), plan, sizeof *plan);
    }
    return fits;
}

static bool plan_slice_reads(cpu_planner *planner, int64_t axis, bool from_end) {
    const ferry_node *node = planner->node;
    indexing_plan plan = plan_along(&node->inputs[0], axis, from_end);
    if (plan_columns(planner, &plan, run_columns)) {
        return true;
    }
    int64_t slices = plan.outer * operand_count(&node->inputs[1]);
    size_t tasks = plan_tasks(planner, slices, (double)slices * (double)(plan.inner + INDEX_WORK));
    plan_dispatch(planner, run_slices, tasks, &plan, sizeof plan);
    return true;
}

/* A task owns some slices of the result, so no two add to one, and the order is the indices'. */
static void run_slice_sums(const cpu_task *task) {
    const indexing_plan *plan = task->plan;
    indices indices = indices_of(task);
    int64_t count = operand_count(&task->node->inputs[1]);
    int64_t width = plan->inner;
    float *table = task_output(task, 0);
    span own = task_span(task, plan->outer * plan->length, 1);
    memset(table + own.first * width, 0, (size_t)((own.end - own.first) * width) * sizeof(float));
    for (int64_t outer = own.first / plan->length; outer * plan->length < own.end; outer++) {
        const float *dy =
            (const float *)task_data(task, task->node->inputs) + outer * count * width;
        for (int64_t at = 0; at < count; at++, dy += width) {
            int64_t slice = outer * plan->length + index_at(&indices, at);
            if (slice < own.first || slice >= own.end) {
                continue;
            }
            if (width == 1) {
                table[slice] += *dy;
            } else {
                task->simd->accumulate(table + slice * width, dy, width);
            }
        }
    }
}

static void run_chaining(const cpu_task *task) {
    const indexing_plan *plan = task->plan;
    indices indices = indices_of(task);
    int64_t *firsts = task_scratch(task, plan->chains, 0), *nexts = firsts + plan->length;
    memset(firsts, -1, (size_t)plan->length * sizeof *firsts);
    for (int64_t at = operand_count(&task->node->inputs[1]); at-- > 0;) {
        int64_t *first = &firsts[index_at(&indices, at)];
        nexts[at] = *first;
        *first = at;
    }
}

/* The same sums, a few at a time, so that a table's gradient is never stored. */
static void run_slice_updates(const cpu_task *task) {
    const indexing_plan *plan = task->plan;
    const int64_t *firsts = task_scratch(task, plan->chains, 0), *nexts = firsts + plan->length;
    const float *dy = task_input(task, 0);
    int64_t count = operand_count(&task->node->inputs[1]), width = plan->inner;
    span own = task_span(task, operand_count(task->node->outputs), SIMD_MAX_LANES);
    _Alignas(HEAP_ALIGNMENT) float sums[UPDATED_AT_ONCE];
    epilogue_run run;
    epilogue_begin(&run, plan->epilogue, task);
    bool zeros = false;
    for (int64_t first = own.first, end; first < own.end; first = end) {
        end = smaller(own.end, first + UPDATED_AT_ONCE);
        if (!zeros) {
            memset(sums, 0, sizeof sums);
        }
        zeros = true;
        for (int64_t slice = first / width; slice * width < end; slice++) {
            span part = {larger(first, slice * width), smaller(end, (slice + 1) * width)};
            for (int64_t at = firsts[slice % plan->length]; at >= 0; at = nexts[at]) {
                int64_t term = (slice / plan->length * count + at - slice) * width + part.first;
                task->simd->accumulate(sums + (part.first - first), dy + term,
                                       part.end - part.first);
                zeros = false;
            }
        }
        epilogue_finish_rows(&run, &(rectangle){first, 1, end - first, 0}, sums, 0);
    }
}

static bool plan_slice_sums(cpu_planner *planner, int64_t axis, bool from_end) {
    const ferry_node *node = planner->node;
    indexing_plan plan = plan_along(&node->outputs[0], axis, from_end);
    double work = (double)(operand_count(&node->inputs[0]) + operand_count(&node->outputs[0]));
    if (planner->epilogue && planner->epilogue->update) {
        plan.epilogue = epilogue_take(planner);
        plan.chains = plan_scratch(planner, 1, 2 * (plan.length + operand_count(&node->inputs[1])));
        plan_dispatch(planner, run_chaining, 1, &plan, sizeof plan);
        plan_dispatch(
            planner, run_slice_updates,
            plan_slices(planner, divide_up(operand_count(node->outputs), SIMD_MAX_LANES), work),
            &plan, sizeof plan);
        return true;
    }
    if (plan_columns(planner, &plan, run_column_sums)) {
        return true;
    }
    plan_dispatch(planner, run_slice_sums, plan_tasks(planner, plan.outer * plan.length, work),
                  &plan, sizeof plan);
    return true;
}

bool plan_embedding(cpu_planner *planner) {
    return plan_slice_reads(planner, 0, false);
}

bool plan_embedding_grad(cpu_planner *planner) {
    return plan_slice_sums(planner, 0, false);
}

bool plan_gather(cpu_planner *planner) {
    return plan_slice_reads(planner, INTEGER_OF(planner->node, "axis"), true);
}

bool plan_gather_grad(cpu_planner *planner) {
    return plan_slice_sums(planner, INTEGER_OF(planner->node, "axis"), true);
}

/* ---- Single elements ---- */

typedef enum element_move {
    READ,
    REPLACE,
    ADD
} element_move;

static inline void move_elements(const cpu_task *task, element_move move) {
    const indexing_plan plan = *(const indexing_plan *)task->plan;
    indices indices = indices_of(task);
    const char *from = task_input(task, move == READ ? 0 : 2);
    char *to = task_output(task, 0);
    span rows = task_span(task, operand_count(&plan.rows), plan.grain);
    for (int64_t row = rows.first; row < rows.end; row++) {
        int64_t start = operand_position(&plan.rows, row);
        for (int64_t at = row * plan.width; at < (row + 1) * plan.width; at++, start += plan.step) {
            int64_t place = start + index_at(&indices, at) * plan.inner;
            if (move == READ) {
                copy_bytes(to + at * plan.size, from + place * plan.size, plan.size);
            } else if (move == REPLACE) {
                copy_bytes(to + place * plan.size, from + at * plan.size, plan.size);
            } else {
                ((float *)to)[place] += ((const float *)from)[at];
            }
        }
    }
}

static void run_reads(const cpu_task *task) {
    move_elements(task, READ);
}

static void run_replacements(const cpu_task *task) {
    move_elements(task, REPLACE);
}

static void run_additions(const cpu_task *task) {
    move_elements(task, ADD);
}

static void plan_elements(cpu_planner *planner, cpu_function run) {
    const ferry_node *node = planner->node;
    const ferry_shape *shape = &node->inputs[1].shape;
    int64_t axis = INTEGER_OF(node, "axis");
    indexing_plan plan = plan_along(&node->inputs[0], axis, true);
    plan.rows = operand_dense(node->inputs[0].type, &node->inputs[0].shape);
    plan.rows.shape = *shape;
    plan.rows.strides[axis] = 0;
    int last = --plan.rows.shape.rank;
    plan.width = shape->dims[last];
    plan.step = plan.rows.strides[last];
    plan.grain = run == run_reads ? 1 : axes_count(shape, axis, last);
    size_t tasks = plan_tasks(planner, operand_count(&plan.rows) / plan.grain,
                              (double)ferry_shape_count(shape) * INDEX_WORK);
    plan_dispatch(planner, run, tasks, &plan, sizeof plan);
}

bool plan_gather_elements(cpu_planner *planner) {
    plan_elements(planner, run_reads);
    return true;
}

bool plan_scatter(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    int64_t mode = INTEGER_OF(node, "mode");
    bool adds = mode == FERRY_SCATTER_ADD && node->outputs[0].type == FERRY_F32;
    if (!adds && mode != FERRY_SCATTER_REPLACE) {
        return false;
    }
    plan_move(planner, &node->inputs[0], &node->outputs[0]);
    plan_elements(planner, adds ? run_additions : run_replacements);
    return true;
}
