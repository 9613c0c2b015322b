/* Recurrent layers. Rows of the batch never meet, so each task takes some through all the steps and
 * waits for no other. The weights are packed once for all of them, and for good if frozen. */
#include "graph/ops/recurrence.h"
#include "devices/cpu/ops/matmul.h"
#include "devices/cpu/packing.h"
#include "devices/cpu/thread_scratch.h"

#include <string.h>

enum {
    MOST_ROWS = 48 /* that go through the steps together */
};

typedef struct recurrence_plan {
    recurrence layer;
    simd_cell cell;
    bool backward;
    bool spills; /* the weights do not stay in a core's own cache */
    packed_input weights;
    /* Rows of the weights' share of a step's sums, or backward of its gradient, and then rows of
     * what that gives to the hidden state. */
    thread_scratch room;
    int64_t gated_stride, through_stride;
} recurrence_plan;

/* From the hidden state to the sums, or backward from the sums' gradient to the state's. */
static gemm product_of(const recurrence_plan *plan) {
    int64_t size = plan->layer.size, gated = plan->layer.cell->gates * size;
    return (gemm){.columns = plan->backward ? size : gated,
                  .depth = plan->backward ? gated : size,
                  .a_rows.stride = plan->backward ? plan->gated_stride : size,
                  .a_depths.stride = 1,
                  .c_row_stride = plan->backward ? plan->through_stride : plan->gated_stride,
                  .roomy = true};
}

typedef struct weight_layout {
    const simd_kernels *simd;
    int64_t offset, columns, depth, depth_stride, column_stride;
} weight_layout;

static void pack_weights(const void *given, const void *buffer, void *packed) {
    const weight_layout *layout = given;
    gemm product = {.columns = layout->columns,
                    .depth = layout->depth,
                    .b = (const float *)buffer + layout->offset,
                    .b_depths.stride = layout->depth_stride,
                    .b_column_stride = layout->column_stride};
    layout->simd->pack_columns(&product, packed);
}

static packed_input plan_weights(cpu_planner *planner, const recurrence_plan *plan) {
    gemm product = product_of(plan);
    weight_layout layout = {planner->runtime->simd,
                            planner->node->inputs[RECURRENCE_WEIGHTS].offset,
                            product.columns,
                            product.depth,
                            .depth_stride = plan->backward ? plan->layer.size : 1,
                            .column_stride = plan->backward ? 1 : plan->layer.size};
    int64_t count = divide_up(product.depth, SIMD_MAX_LANES) * SIMD_MAX_LANES *
                    divide_up(product.columns, SIMD_MAX_LANES) * SIMD_MAX_LANES;
    return plan_pack(
        planner, RECURRENCE_WEIGHTS,
        &(ferry_packing){(size_t)count * sizeof(float), pack_weights, &layout, sizeof layout});
}

static void multiply(const cpu_task *task, float *to, const float *from, int64_t rows,
                     const simd_upcoming *upcoming) {
    const recurrence_plan *plan = task->plan;
    gemm product = product_of(plan);
    product.rows = rows;
    product.a = from;
    product.b = task_packed(task, plan->weights);
    product.packed_depth = product.depth;
    product.packed_columns = product.columns;
    product.c = to;
    task->simd->sequences->multiply_small(&product, plan->spills ? &(simd_upcoming){0} : upcoming);
}

static simd_step step_of(const cpu_task *task, int64_t step, span rows, float *room) {
    const recurrence_plan *plan = task->plan;
    const recurrence *layer = &plan->layer;
    bool backward = plan->backward;
    float *given = backward ? task_output(task, RECURRENCE_OUT_SUM_GRADIENTS)
                            : (float *)task_input(task, RECURRENCE_GIVEN);
    float *sums = backward ? (float *)task_input(task, RECURRENCE_SUMS)
                           : task_output(task, RECURRENCE_OUT_SUMS);
    float *states = backward ? (float *)task_input(task, RECURRENCE_STATES)
                             : task_output(task, RECURRENCE_OUT_STATES);
    simd_step made = {plan->cell,
                      rows.end - rows.first,
                      layer->size,
                      layer->cell->gates * layer->size,
                      layer->cell->sums * layer->size,
                      plan->gated_stride,
                      .given = given + given_index(layer, step, rows.first),
                      .sums = sums + sums_index(layer, step, rows.first),
                      .gated = room,
                      .kept = backward ? given + gated_index(layer, step, rows.first) : NULL,
                      .bias = backward ? NULL : task_input(task, RECURRENCE_BIAS)};
    for (int64_t state = 0; state < layer->cell->states; state++) {
        int64_t before = state_index(layer, state, step, rows.first);
        made.before[state] = states + before;
        made.after[state] = states + state_index(layer, state, step + 1, rows.first);
        if (backward) {
            made.outside[state] =
                (const float *)task_input(task, RECURRENCE_STATE_GRADIENTS) + before;
            made.running[state] = (float *)task_output(task, RECURRENCE_OUT_FIRST_GRADIENTS) +
                                  first_index(layer, state, rows.first);
        }
    }
    return made;
}

static void expect(simd_upcoming *upcoming, const float *array, int64_t length) {
    if (array) {
        upcoming->arrays[upcoming->count] = array;
        upcoming->lengths[upcoming->count++] = length;
    }
}

/* The cells would wait for memory, which is idle during the product before them. */
static simd_upcoming operands_of(const simd_step *step, bool backward) {
    simd_upcoming upcoming = {0};
    int64_t sums = step->rows * step->sums_stride, given = step->rows * step->given_stride;
    int64_t states = step->rows * step->size;
    expect(&upcoming, backward ? step->given : step->sums, backward ? given : sums);
    expect(&upcoming, step->kept, given);
    for (size_t state = 0; state < MOST_STATES && !backward; state++) {
        expect(&upcoming, step->after[state], states);
    }
    upcoming.written = upcoming.count;
    if (step->given != step->sums) {
        expect(&upcoming, backward ? step->sums : step->given, backward ? sums : given);
    }
    for (size_t state = 0; state < MOST_STATES && backward; state++) {
        /* An LSTM's gradient needs no hidden state. */
        expect(&upcoming, state || step->cell != SIMD_LSTM_CELL ? step->before[state] : NULL,
               states);
        expect(&upcoming, step->outside[state], states);
    }
    return upcoming;
}

static void go_forward(const cpu_task *task, span rows, float *room) {
    const recurrence *layer = &((const recurrence_plan *)task->plan)->layer;
    const float *first = task_input(task, RECURRENCE_FIRST);
    float *states = task_output(task, RECURRENCE_OUT_STATES);
    for (int64_t state = 0; state < layer->cell->states; state++) {
        memcpy(states + state_index(layer, state, 0, rows.first),
               first + first_index(layer, state, rows.first),
               (size_t)((rows.end - rows.first) * layer->size) * sizeof *states);
    }
    for (int64_t at = 0; at < layer->steps; at++) {
        simd_step step = step_of(task, at, rows, room);
        simd_upcoming upcoming = operands_of(&step, false);
        multiply(task, step.gated, step.before[0], step.rows, &upcoming);
        task->simd->sequences->step_cells(&step, false);
    }
}

static void go_backward(const cpu_task *task, span rows, float *room) {
    const recurrence_plan *plan = task->plan;
    const recurrence *layer = &plan->layer;
    float *through = room + (rows.end - rows.first) * plan->gated_stride;
    const float *outside = task_input(task, RECURRENCE_STATE_GRADIENTS);
    float *running = task_output(task, RECURRENCE_OUT_FIRST_GRADIENTS);
    for (int64_t state = 0; state < layer->cell->states; state++) {
        memcpy(running + first_index(layer, state, rows.first),
               outside + state_index(layer, state, layer->steps, rows.first),
               (size_t)((rows.end - rows.first) * layer->size) * sizeof *running);
    }
    simd_step step = step_of(task, layer->steps - 1, rows, room);
    for (int64_t at = layer->steps; at-- > 0;) {
        task->simd->sequences->step_cells(&step, true);
        step = step_of(task, larger(at - 1, 0), rows, room);
        simd_upcoming upcoming = operands_of(&step, true);
        multiply(task, through, step.gated, step.rows, &upcoming);
        for (int64_t row = 0; row < step.rows; row++) {
            task->simd->accumulate(step.running[0] + row * step.size,
                                   through + row * plan->through_stride, step.size);
        }
    }
}

static void run_layer(const cpu_task *task) {
    const recurrence_plan *plan = task->plan;
    float *room = thread_scratch_take(task, &plan->room);
    span own = task_span(task, plan->layer.batch, 1);
    size_t parts = (size_t)divide_up(own.end - own.first, MOST_ROWS);
    for (size_t index = 0; index < parts; index++) {
        span part = span_part(own.end - own.first, 1, index, parts);
        (plan->backward ? go_backward : go_forward)(
            task, (span){own.first + part.first, own.first + part.end}, room);
    }
    thread_scratch_give_back(task, &plan->room, room);
}

static bool plan_either(cpu_planner *planner, bool backward) {
    static const simd_cell cells[CELL_TYPES] = {[CELL_TANH] = SIMD_TANH_CELL,
                                                [CELL_RELU] = SIMD_RELU_CELL,
                                                [CELL_GRU] = SIMD_GRU_CELL,
                                                [CELL_LSTM] = SIMD_LSTM_CELL};
    recurrence_plan plan = {.layer = recurrence_of(planner->node, backward),
                            .cell = cells[INTEGER_OF(planner->node, "cell")],
                            .backward = backward};
    double work = op_cost(op_of_node(planner->node), planner->node) * MULTIPLICATION_WORK;
    size_t tasks = plan_tasks(planner, plan.layer.batch, work);
    int64_t gated = plan.layer.cell->gates * plan.layer.size;
    int64_t rows = smaller(MOST_ROWS, divide_up(plan.layer.batch, (int64_t)tasks));
    plan.gated_stride = divide_up(gated, SIMD_MAX_LANES) * SIMD_MAX_LANES | ROW_PADDING;
    plan.spills = (size_t)(gated * plan.layer.size) * sizeof(float) >
                  thread_pool_cache_size(planner->runtime->pool) / 4 * 3;
    plan.weights = plan_weights(planner, &plan);
    plan.through_stride = divide_up(plan.layer.size, SIMD_MAX_LANES) * SIMD_MAX_LANES;
    plan.room =
        plan_thread_scratch(planner, rows * (plan.gated_stride + backward * plan.through_stride));
    plan_dispatch(planner, run_layer, tasks, &plan, sizeof plan);
    return true;
}

bool plan_recurrence(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_recurrence_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
