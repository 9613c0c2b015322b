/* Attention, one block of queries at a time, so that the weights exist only in cache. The backward
 * pass computes them again. A causal block skips the keys that none of its queries can see. */
#include "devices/cpu/ops/matmul.h"

#include "devices/cpu/walk.h"

#include <string.h>

enum {
    SHORT_SEQUENCE = 128,
    SHORT_BLOCK = 32,
    LONG_BLOCK = 96,
    WEIGHT_WORK = 6
};

typedef struct attention_plan {
    size_t query_input; /* followed by the keys, the values and the mask */
    int64_t heads, queries, keys, key_width, value_width;
    int64_t block;
    float scale;
    bool causal, masked;
    ferry_operand mask; /* broadcast to the weights */
    scratch weights, weight_gradients, mask_row;
} attention_plan;

/* Some queries of one head. */
typedef struct query_block {
    int64_t row; /* among the queries of all heads */
    int64_t rows, columns;
    const float *queries, *keys, *values;
    float *weights; /* rows x columns */
} query_block;

/* A dense matrix, or the transpose of one. */
typedef struct matrix {
    const float *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
} matrix;

static matrix plain(const float *data, int64_t rows, int64_t columns) {
    return (matrix){data, rows, columns, columns, 1};
}

static matrix turned(const float *data, int64_t rows, int64_t columns) {
    return (matrix){data, columns, rows, 1, columns};
}

static void multiply(const cpu_task *task, float *c, matrix a, matrix b, bool add) {
    task->simd->multiply(&(gemm){.rows = a.rows,
                                 .columns = b.columns,
                                 .depth = a.columns,
                                 .a = a.data,
                                 .a_rows.stride = a.row_stride,
                                 .a_depths.stride = a.column_stride,
                                 .b = b.data,
                                 .b_depths.stride = b.row_stride,
                                 .b_column_stride = b.column_stride,
                                 .c = c,
                                 .c_row_stride = b.columns,
                                 .add = add});
}

static query_block weigh(const cpu_task *task, int64_t head, int64_t first) {
    const attention_plan *plan = task->plan;
    query_block block = {.row = head * plan->queries + first,
                         .rows = smaller(plan->block, plan->queries - first),
                         .weights = task_scratch(task, plan->weights, task->index)};
    block.columns = plan->causal ? smaller(plan->keys, first + block.rows) : plan->keys;
    block.queries =
        (const float *)task_input(task, plan->query_input) + block.row * plan->key_width;
    block.keys = (const float *)task_input(task, plan->query_input + 1) +
                 head * plan->keys * plan->key_width;
    block.values = (const float *)task_input(task, plan->query_input + 2) +
                   head * plan->keys * plan->value_width;
    multiply(task, block.weights, plain(block.queries, block.rows, plan->key_width),
             turned(block.keys, block.columns, plan->key_width), false);
    float *mask = plan->masked ? task_scratch(task, plan->mask_row, task->index) : NULL;
    for (int64_t row = 0; row < block.rows; row++) {
        if (mask) {
            walk_gather(&plan->mask, task_data(task, &plan->mask), (block.row + row) * plan->keys,
                        block.columns, mask);
        }
        int64_t visible = plan->causal ? smaller(block.columns, first + row + 1) : block.columns;
        task->simd->attention_weights(block.weights + row * block.columns, block.columns, visible,
                                      plan->scale, mask);
    }
    return block;
}

static void run_forward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    int64_t down = divide_up(plan->queries, plan->block);
    span blocks = task_span(task, plan->heads * down, 1);
    for (int64_t index = blocks.first; index < blocks.end; index++) {
        query_block block = weigh(task, index / down, index % down * plan->block);
        multiply(task, (float *)task_output(task, 0) + block.row * plan->value_width,
                 plain(block.weights, block.rows, block.columns),
                 plain(block.values, block.columns, plan->value_width), false);
    }
}

static void add_gradients(const cpu_task *task, const query_block *block, float *dk, float *dv) {
    const attention_plan *plan = task->plan;
    int64_t rows = block->rows;
    int64_t columns = block->columns;
    float *dq = (float *)task_output(task, 0) + block->row * plan->key_width;
    float *scores = task_scratch(task, plan->weight_gradients, task->index);
    matrix dy = plain((const float *)task_input(task, 0) + block->row * plan->value_width, rows,
                      plan->value_width);
    multiply(task, dv, turned(block->weights, rows, columns), dy, true);
    multiply(task, scores, dy, turned(block->values, columns, plan->value_width), false);
    task->simd->attention_gradient(&(simd_rows){rows, columns, block->weights, scores, scores},
                                   plan->scale);
    multiply(task, dq, plain(scores, rows, columns), plain(block->keys, columns, plan->key_width),
             false);
    multiply(task, dk, turned(scores, rows, columns), plain(block->queries, rows, plan->key_width),
             true);
}

static float *cleared_head(const cpu_task *task, size_t output, int64_t head, int64_t size) {
    return memset((float *)task_output(task, output) + head * size, 0,
                  (size_t)size * sizeof(float));
}

static void run_backward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    span heads = task_span(task, plan->heads, 1);
    for (int64_t head = heads.first; head < heads.end; head++) {
        float *dk = cleared_head(task, 1, head, plan->keys * plan->key_width);
        float *dv = cleared_head(task, 2, head, plan->keys * plan->value_width);
        for (int64_t first = 0; first < plan->queries; first += plan->block) {
            query_block block = weigh(task, head, first);
            add_gradients(task, &block, dk, dv);
        }
    }
}

static bool plan_either(cpu_planner *planner, bool backward) {
    const ferry_node *node = planner->node;
    const ferry_operand *inputs = node->inputs + backward;
    attention_plan plan = {.query_input = backward,
                           .heads = axes_count(&inputs[0].shape, 0, inputs[0].shape.rank - 2),
                           .queries = length_from_end(&inputs[0], 2),
                           .keys = length_from_end(&inputs[1], 2),
                           .key_width = length_from_end(&inputs[1], 1),
                           .value_width = length_from_end(&inputs[2], 1),
                           .scale = (float)REAL_OF(node, "scale"),
                           .causal = INTEGER_OF(node, "causal"),
                           .masked = node->input_count - backward > 3};
    plan.block = smaller(plan.queries, plan.queries <= SHORT_SEQUENCE ? SHORT_BLOCK : LONG_BLOCK);
    if (plan.masked) {
        ferry_shape weights = inputs[0].shape;
        weights.dims[weights.rank - 1] = plan.keys;
        ferry_operand wide = operand_broadcast(&inputs[3], &weights);
        plan.mask = walk_merge_axes(&wide);
    }
    double work = (double)(plan.heads * plan.queries) * (double)plan.keys *
                  ((double)(plan.key_width + plan.value_width) * MULTIPLICATION_WORK + WEIGHT_WORK);
    size_t tasks =
        backward ? plan_tasks(planner, plan.heads, 2 * work)
                 : plan_tasks(planner, plan.heads * divide_up(plan.queries, plan.block), work);
    plan.weights = plan_scratch(planner, tasks, plan.block * plan.keys);
    plan.weight_gradients = plan_scratch(planner, backward ? tasks : 0, plan.block * plan.keys);
    plan.mask_row = plan_scratch(planner, plan.masked ? tasks : 0, plan.keys);
    plan_dispatch(planner, backward ? run_backward : run_forward, tasks, &plan, sizeof plan);
    return true;
}

bool plan_attention(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_attention_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
