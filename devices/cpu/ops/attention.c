/* Attention, one block of queries at a time, so that the weights exist only in cache. The backward
 * pass computes them again. A causal block skips the keys that none of its queries can see. Keys
 * and values are packed once for all the blocks, and all the heads, that share them. */
#include "devices/cpu/ops/matmul.h"

#include "devices/cpu/walk.h"

#include <string.h>

enum {
    SHORT_SEQUENCE = 128,
    SHORT_BLOCK = 32,
    CAUSAL_BLOCK = 48,
    LONG_BLOCK = 96,
    WEIGHT_WORK = 6,
    ROW_PADDING = 16 /* so that a column of the weights falls in many sets of the cache */
};

/* The forward op's inputs, and the backward op's outputs. */
enum {
    QUERY,
    KEY,
    VALUE,
    MASK
};

typedef struct attention_plan {
    size_t query_input;
    int64_t heads, group; /* of queries: in all, and for each head of keys */
    int64_t queries, keys;
    int64_t widths[MASK];
    int64_t block, stride; /* of the weights' rows */
    float scale;
    bool causal, masked;
    /* Groups are too few to share out, so each head has gradients of its own, to be summed. */
    bool apart;
    ferry_operand mask; /* broadcast to the weights */
    scratch weights, weight_gradients, mask_row;
    scratch packed[MASK], packed_turned[MASK], own_gradients[MASK];
} attention_plan;

/* Some queries of one head. */
typedef struct query_block {
    int64_t row; /* among the queries of all heads */
    int64_t rows, columns;
} query_block;

typedef struct matrix {
    float *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    int64_t packed_rows, packed_columns; /* of the whole, where `data` is packed */
} matrix;

static matrix turned(matrix of) {
    return (matrix){of.data, of.columns, of.rows, of.column_stride, of.row_stride, 0, 0};
}

static gemm product_of(matrix c, matrix a, matrix b, bool add) {
    return (gemm){.rows = a.rows,
                  .columns = b.columns,
                  .depth = b.rows,
                  .a = a.data,
                  .a_rows.stride = a.row_stride,
                  .a_depths.stride = a.column_stride,
                  .b = b.data,
                  .b_depths.stride = b.row_stride,
                  .b_column_stride = b.column_stride,
                  .packed_depth = b.packed_rows,
                  .packed_columns = b.packed_columns,
                  .c = c.data,
                  .c_row_stride = c.row_stride,
                  .add = add};
}

static void multiply(const cpu_task *task, matrix c, matrix a, matrix b, bool add) {
    gemm product = product_of(c, a, b, add);
    task->simd->multiply(&product);
}

static matrix dense_rows(const void *data, int64_t first, int64_t rows, int64_t width) {
    return (matrix){(float *)data + first * width, rows, width, width, 1, 0, 0};
}

/* The block's rows of an array that has one for each query. */
static matrix rows_of(const query_block *block, const void *data, int64_t width) {
    return dense_rows(data, block->row, block->rows, width);
}

static matrix like_weights(const cpu_task *task, const query_block *block, scratch room) {
    const attention_plan *plan = task->plan;
    return (matrix){
        task_scratch(task, room, task->worker), block->rows, block->columns, plan->stride, 1, 0, 0};
}

/* ---- Keys and values ---- */

static void pack(const cpu_task *task, int64_t head, size_t input, bool turn) {
    const attention_plan *plan = task->plan;
    matrix whole = dense_rows(task_input(task, plan->query_input + input),
                              head / plan->group * plan->keys, plan->keys, plan->widths[input]);
    gemm product = product_of(whole, whole, turn ? turned(whole) : whole, false);
    scratch room = turn ? plan->packed_turned[input] : plan->packed[input];
    task->simd->pack_columns(&product, task_scratch(task, room, task->worker));
}

/* Those that the block sees. */
static matrix packed(const cpu_task *task, const query_block *block, size_t input, bool turn) {
    const attention_plan *plan = task->plan;
    int64_t width = plan->widths[input];
    return turn ? (matrix){task_scratch(task, plan->packed_turned[input], task->worker), width,
                           block->columns, .packed_rows = width, plan->keys}
                : (matrix){task_scratch(task, plan->packed[input], task->worker), block->columns,
                           width, .packed_rows = plan->keys, width};
}

/* ---- Both passes ---- */

static query_block weigh(const cpu_task *task, int64_t head, int64_t first) {
    const attention_plan *plan = task->plan;
    query_block block = {head * plan->queries + first, smaller(plan->block, plan->queries - first),
                         plan->keys};
    if (plan->causal) {
        block.columns = smaller(plan->keys, first + block.rows);
    }
    matrix weights = like_weights(task, &block, plan->weights);
    multiply(task, weights,
             rows_of(&block, task_input(task, plan->query_input), plan->widths[QUERY]),
             packed(task, &block, KEY, true), false);
    float *mask = plan->masked ? task_scratch(task, plan->mask_row, task->worker) : NULL;
    for (int64_t row = 0; row < block.rows; row++) {
        if (mask) {
            walk_gather(&plan->mask, task_data(task, &plan->mask), (block.row + row) * plan->keys,
                        block.columns, mask);
        }
        int64_t visible = plan->causal ? smaller(block.columns, first + row + 1) : block.columns;
        task->simd->attention_weights(weights.data + row * plan->stride, block.columns, visible,
                                      plan->scale, mask);
    }
    return block;
}

static void run_forward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    int64_t down = divide_up(plan->queries, plan->block);
    span blocks = task_span(task, plan->heads * down, 1);
    for (int64_t index = blocks.first; index < blocks.end; index++) {
        if (index == blocks.first || index % (down * plan->group) == 0) {
            pack(task, index / down, KEY, true);
            pack(task, index / down, VALUE, false);
        }
        query_block block = weigh(task, index / down, index % down * plan->block);
        multiply(task, rows_of(&block, task_output(task, 0), plan->widths[VALUE]),
                 like_weights(task, &block, plan->weights), packed(task, &block, VALUE, false),
                 false);
    }
}

static void add_gradients(const cpu_task *task, const query_block *block, matrix dk, matrix dv) {
    const attention_plan *plan = task->plan;
    matrix weights = like_weights(task, block, plan->weights);
    matrix scores = like_weights(task, block, plan->weight_gradients);
    matrix dy = rows_of(block, task_input(task, 0), plan->widths[VALUE]);
    multiply(task, dv, turned(weights), dy, true);
    multiply(task, scores, dy, packed(task, block, VALUE, true), false);
    for (int64_t at = 0; at < block->rows * plan->stride; at += plan->stride) {
        task->simd->attention_gradient(
            &(simd_rows){1, block->columns, weights.data + at, scores.data + at, scores.data + at},
            plan->scale);
    }
    multiply(task, rows_of(block, task_output(task, QUERY), plan->widths[QUERY]), scores,
             packed(task, block, KEY, false), false);
    multiply(task, dk, turned(scores),
             rows_of(block, task_input(task, plan->query_input), plan->widths[QUERY]), true);
}

/* Where a head adds its share of the keys' or the values' gradient. The first to do so clears it.
 */
static matrix gradient_for(const cpu_task *task, size_t output, int64_t head) {
    const attention_plan *plan = task->plan;
    int64_t width = plan->widths[output];
    matrix sums = plan->apart ? dense_rows(task_scratch(task, plan->own_gradients[output], 0),
                                           head * plan->keys, plan->keys, width)
                              : dense_rows(task_output(task, output),
                                           head / plan->group * plan->keys, plan->keys, width);
    if (plan->apart || head % plan->group == 0) {
        memset(sums.data, 0, (size_t)(plan->keys * width) * sizeof(float));
    }
    return sums;
}

static void run_backward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    span heads = task_span(task, plan->heads, plan->apart ? 1 : plan->group);
    for (int64_t head = heads.first; head < heads.end; head++) {
        if (head == heads.first || head % plan->group == 0) {
            pack(task, head, KEY, true);
            pack(task, head, KEY, false);
            pack(task, head, VALUE, true);
        }
        matrix dk = gradient_for(task, KEY, head), dv = gradient_for(task, VALUE, head);
        for (int64_t first = 0; first < plan->queries; first += plan->block) {
            query_block block = weigh(task, head, first);
            add_gradients(task, &block, dk, dv);
        }
    }
}

static void run_group_sums(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    for (size_t output = KEY; output <= VALUE; output++) {
        int64_t size = plan->keys * plan->widths[output];
        span part = task_span(task, size, SIMD_MAX_LANES);
        const float *own = task_scratch(task, plan->own_gradients[output], 0);
        for (int64_t head = 0; head < plan->heads; head += plan->group) {
            float *sums = (float *)task_output(task, output) + head / plan->group * size;
            simd_rows terms = {plan->group, size, .x = own + head * size + part.first,
                               .result = sums + part.first};
            task->simd->reduce_columns(SIMD_SUM, &terms, part.end - part.first, 1);
        }
    }
}

/* ---- Planning ---- */

static int64_t whole_vectors(int64_t count) {
    return divide_up(count, SIMD_MAX_LANES) * SIMD_MAX_LANES;
}

static void plan_room(cpu_planner *planner, attention_plan *plan, bool backward) {
    size_t threads = planner->runtime->threads;
    plan->stride = whole_vectors(plan->keys) | ROW_PADDING;
    plan->weights = plan_scratch(planner, threads, plan->block * plan->stride);
    plan->weight_gradients = plan_scratch(planner, threads * backward, plan->block * plan->stride);
    plan->mask_row = plan_scratch(planner, threads * plan->masked, plan->keys);
    for (size_t input = KEY; input <= VALUE; input++) {
        int64_t width = plan->widths[input],
                size = whole_vectors(plan->keys) * whole_vectors(width);
        plan->packed[input] = plan_scratch(planner, threads * (backward == (input == KEY)), size);
        plan->packed_turned[input] =
            plan_scratch(planner, threads * (backward || input == KEY), size);
        plan->own_gradients[input] =
            plan_scratch(planner, plan->apart, plan->heads * plan->keys * width);
    }
}

static bool plan_either(cpu_planner *planner, bool backward) {
    const ferry_node *node = planner->node;
    const ferry_operand *inputs = node->inputs + backward;
    int leading = inputs[QUERY].shape.rank - 2;
    int64_t groups = axes_count(&inputs[KEY].shape, 0, leading);
    attention_plan plan = {.query_input = backward,
                           .heads = axes_count(&inputs[QUERY].shape, 0, leading),
                           .queries = length_from_end(&inputs[QUERY], 2),
                           .keys = length_from_end(&inputs[KEY], 2),
                           .scale = (float)REAL_OF(node, "scale"),
                           .causal = INTEGER_OF(node, "causal"),
                           .masked = node->input_count - backward > MASK};
    plan.group = plan.heads / groups;
    for (size_t input = QUERY; input <= VALUE; input++) {
        plan.widths[input] = length_from_end(&inputs[input], 1);
    }
    plan.block = smaller(plan.queries, plan.queries <= SHORT_SEQUENCE ? SHORT_BLOCK
                                       : plan.causal                  ? CAUSAL_BLOCK
                                                                      : LONG_BLOCK);
    if (plan.masked) {
        ferry_shape weights = inputs[QUERY].shape;
        weights.dims[weights.rank - 1] = plan.keys;
        ferry_operand wide = operand_broadcast(&inputs[MASK], &weights);
        plan.mask = walk_merge_axes(&wide);
    }
    double work =
        (double)(plan.heads * plan.queries) * (double)plan.keys *
        ((double)(plan.widths[KEY] + plan.widths[VALUE]) * MULTIPLICATION_WORK + WEIGHT_WORK);
    size_t tasks =
        backward ? plan_tasks(planner, plan.heads, 2 * work)
                 : plan_tasks(planner, plan.heads * divide_up(plan.queries, plan.block), work);
    plan.apart = backward && divide_up(plan.heads, (int64_t)tasks) * 8 <
                                 divide_up(groups, (int64_t)tasks) * plan.group * 7;
    plan_room(planner, &plan, backward);
    plan_dispatch(planner, backward ? run_backward : run_forward, tasks, &plan, sizeof plan);
    if (plan.apart) {
        plan_dispatch(planner, run_group_sums, tasks, &plan, sizeof plan);
    }
    return true;
}

bool plan_attention(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_attention_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
