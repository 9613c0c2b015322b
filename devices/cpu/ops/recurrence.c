/* Recurrent layers. Rows of the batch never meet, so each task takes some through all the steps and
 * waits for no other. The weights are packed once for all of them, and for good if frozen. */
#include "graph/ops/recurrence.h"
#include "devices/cpu/formula.h"
#include "devices/cpu/ops/matmul.h"
#include "devices/cpu/packing.h"

#include <string.h>

typedef struct recurrence_plan {
    recurrence layer;
    bool backward;
    const cpu_formula *formulas[MOST_STAGES]; /* NULL past the last */
    packed_input weights;
    scratch carried, spare;
} recurrence_plan;

static void copy_floats(float *to, const float *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

/* From the hidden state to the sums, or backward from the sums' gradient to the state's. */
static gemm product_of(const recurrence_plan *plan) {
    int64_t size = plan->layer.size, gated = plan->layer.cell->gates * size;
    int64_t width = plan->layer.cell->sums * size;
    return (gemm){.columns = plan->backward ? size : gated,
                  .depth = plan->backward ? gated : size,
                  .a_rows.stride = plan->backward ? width : size,
                  .a_depths.stride = 1,
                  .c_row_stride = plan->backward ? size : width,
                  .add = true};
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

static void add_product(const cpu_task *task, float *to, const float *from, int64_t rows) {
    const recurrence_plan *plan = task->plan;
    gemm product = product_of(plan);
    product.rows = rows;
    product.a = from;
    product.b = task_packed(task, plan->weights);
    product.packed_depth = product.depth;
    product.packed_columns = product.columns;
    product.c = to;
    task->simd->multiply(&product);
}

static void run_stages(const cpu_task *task, float *const *slots) {
    const recurrence_plan *plan = task->plan;
    for (size_t index = 0; index < MOST_STAGES && plan->formulas[index]; index++) {
        const cell_stage *stage = &plan->layer.cell->stages[plan->backward][index];
        size_t count = stage->op.input_count + 1 + stage->op.extra_outputs;
        float *places[SIMD_PLACES];
        for (size_t at = 0; at < SIMD_ARRAYS; at++) {
            places[at] = slots[stage->slots[at < count ? at : 0]];
        }
        const cpu_formula *formula = plan->formulas[index];
        task->simd->evaluate(&formula->code, formula->scalars, places, plan->layer.size);
    }
}

static void find_sums(const recurrence *layer, const float *sums, float **slots) {
    for (int64_t gate = 0; gate < layer->cell->sums; gate++) {
        slots[gate] = (float *)sums + gate * layer->size;
    }
}

static void find_states(const recurrence *layer, const float *states, int64_t step, int64_t row,
                        float **slots) {
    for (int64_t state = 0; state < layer->cell->states; state++) {
        slots[SLOT_BEFORE + state] = (float *)states + state_index(layer, state, step, row);
        slots[SLOT_AFTER + state] = (float *)states + state_index(layer, state, step + 1, row);
    }
}

static void run_forward(const cpu_task *task) {
    const recurrence *layer = &((const recurrence_plan *)task->plan)->layer;
    const float *given = task_input(task, RECURRENCE_GIVEN);
    const float *first = task_input(task, RECURRENCE_FIRST);
    float *states = task_output(task, RECURRENCE_OUT_STATES);
    float *sums = task_output(task, RECURRENCE_OUT_SUMS);
    span rows = task_span(task, layer->batch, 1);
    int64_t count = rows.end - rows.first;
    for (int64_t state = 0; state < layer->cell->states; state++) {
        copy_floats(states + state_index(layer, state, 0, rows.first),
                    first + first_index(layer, state, rows.first), count * layer->size);
    }
    for (int64_t step = 0; step < layer->steps; step++) {
        int64_t at = sums_index(layer, step, rows.first);
        copy_floats(sums + at, given + at, count * layer->cell->sums * layer->size);
        add_product(task, sums + at, states + state_index(layer, 0, step, rows.first), count);
        for (int64_t row = rows.first; row < rows.end; row++) {
            float *slots[SLOT_COUNT] = {0};
            find_sums(layer, sums + sums_index(layer, step, row), slots + SLOT_SUM);
            find_states(layer, states, step, row, slots);
            run_stages(task, slots);
        }
    }
}

/* Sets the running gradients to those that the states before `step` get from outside the layer. */
static void take_gradients(const cpu_task *task, int64_t step, int64_t row) {
    const recurrence *layer = &((const recurrence_plan *)task->plan)->layer;
    const float *given = task_input(task, RECURRENCE_STATE_GRADIENTS);
    float *running = task_output(task, RECURRENCE_OUT_FIRST_GRADIENTS);
    for (int64_t state = 0; state < layer->cell->states; state++) {
        copy_floats(running + first_index(layer, state, row),
                    given + state_index(layer, state, step, row), layer->size);
    }
}

static void run_backward(const cpu_task *task) {
    const recurrence_plan *plan = task->plan;
    const recurrence *layer = &plan->layer;
    const float *sums = task_input(task, RECURRENCE_SUMS);
    float *gradients = task_output(task, RECURRENCE_OUT_SUM_GRADIENTS);
    float *running = task_output(task, RECURRENCE_OUT_FIRST_GRADIENTS);
    float *slots[SLOT_COUNT] = {[SLOT_CARRIED] = task_scratch(task, plan->carried, task->index),
                                [SLOT_SPARE] = task_scratch(task, plan->spare, task->index)};
    span rows = task_span(task, layer->batch, 1);
    for (int64_t row = rows.first; row < rows.end; row++) {
        take_gradients(task, layer->steps, row);
    }
    for (int64_t step = layer->steps; step-- > 0;) {
        for (int64_t row = rows.first; row < rows.end; row++) {
            find_sums(layer, sums + sums_index(layer, step, row), slots + SLOT_SUM);
            find_sums(layer, gradients + sums_index(layer, step, row), slots + SLOT_SUM_GRADIENT);
            find_states(layer, task_input(task, RECURRENCE_STATES), step, row, slots);
            for (int64_t state = 0; state < layer->cell->states; state++) {
                slots[SLOT_AFTER_GRADIENT + state] = running + first_index(layer, state, row);
            }
            run_stages(task, slots);
            take_gradients(task, step, row);
            if (layer->cell->carried >= 0) {
                task->simd->accumulate(running + first_index(layer, layer->cell->carried, row),
                                       slots[SLOT_CARRIED], layer->size);
            }
        }
        add_product(task, running + first_index(layer, 0, rows.first),
                    gradients + sums_index(layer, step, rows.first), rows.end - rows.first);
    }
}

static bool plan_either(cpu_planner *planner, bool backward) {
    recurrence_plan plan = {.layer = recurrence_of(planner->node, backward), .backward = backward};
    const cell_stage *stages = plan.layer.cell->stages[backward];
    for (size_t at = 0; at < MOST_STAGES && stages[at].op.formula; at++) {
        plan.formulas[at] = cpu_formula_for(planner->zone, planner->runtime->simd, &stages[at].op,
                                            &(ferry_node){0});
    }
    double work = op_cost(op_of_node(planner->node), planner->node) * MULTIPLICATION_WORK;
    size_t tasks = plan_tasks(planner, plan.layer.batch, work);
    plan.weights = plan_weights(planner, &plan);
    plan.carried = plan_scratch(planner, tasks * backward, plan.layer.size);
    plan.spare = plan_scratch(planner, tasks * backward, plan.layer.size);
    plan_dispatch(planner, backward ? run_backward : run_forward, tasks, &plan, sizeof plan);
    return true;
}

bool plan_recurrence(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_recurrence_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
