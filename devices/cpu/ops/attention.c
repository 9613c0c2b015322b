/* Attention, one block of queries at a time, so that the weights exist only in cache. The backward
 * pass computes them again. A block skips the last keys where none of its queries can see them.
 * Keys and values are packed once for all the blocks, and all the heads, that share them. */
#include "devices/cpu/ops/matmul.h"

#include "devices/cpu/thread_scratch.h"
#include "devices/cpu/walk.h"

#include <math.h>
#include <string.h>

enum {
    /* Queries in a block. Where later ones see more keys, a smaller block skips more. */
    LARGE_BLOCK = 72,
    SMALL_BLOCK = 24,
    LONG_SEQUENCE = 256, /* beyond which a block is never that small */
    WEIGHT_WORK = 6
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
    int64_t stride;    /* of the weights' rows */
    int64_t gradients; /* from the weights to their gradients, or 0 in the forward pass */
    float scale;
    bool causal, masked;
    /* Groups are too few to share out, so each head has gradients of its own, to be summed. */
    bool apart;
    ferry_operand masks; /* the first element of each head's */
    int64_t mask_stride;
    bool mask_is_flat;
    thread_scratch room;                                /* which begins with the weights */
    int64_t lengths, packed[MASK], packed_turned[MASK]; /* in that */
    scratch own_gradients[MASK];
} attention_plan;

/* A task, at one head. */
typedef struct attending {
    const cpu_task *task;
    const attention_plan *plan;
    const sequence_kernels *kernels;
    float *room;
    int64_t head;
    span queries;
    const float *mask;
    int64_t *lengths; /* for each query, up to the last key that it sees */
    bool skips;       /* by those */
} attending;

/* Some queries of one head. */
typedef struct query_block {
    int64_t first, rows, columns;
} query_block;

typedef struct matrix {
    float *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    int64_t packed_rows, packed_columns; /* of the whole, where `data` is packed */
    bool roomy;
} matrix;

static matrix turned(matrix of) {
    return (matrix){of.data, of.columns, of.rows, of.column_stride, .column_stride = of.row_stride};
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
                  .add = add,
                  .roomy = c.roomy};
}

static void multiply(const attending *run, matrix c, matrix a, matrix b, bool add) {
    gemm product = product_of(c, a, b, add);
    run->kernels->multiply_small(&product, NULL);
}

static matrix dense_rows(const void *data, int64_t first, int64_t rows, int64_t width) {
    return (matrix){(float *)data + first * width, rows, width, width, .column_stride = 1};
}

/* The block's rows of an array that has one for each query. */
static matrix rows_of(const attending *run, const query_block *block, const void *data,
                      size_t like) {
    return dense_rows(data, run->head * run->plan->queries + block->first, block->rows,
                      run->plan->widths[like]);
}

static matrix queries_of(const attending *run, const query_block *block) {
    return rows_of(run, block, task_input(run->task, run->plan->query_input), QUERY);
}

static matrix like_weights(const attending *run, const query_block *block, int64_t offset) {
    return (matrix){run->room + offset, block->rows, block->columns,
                    run->plan->stride,  1,           .roomy = true};
}

/* ---- Keys and values ---- */

static matrix keys_or_values(const attending *run, size_t input) {
    const attention_plan *plan = run->plan;
    return dense_rows(task_input(run->task, plan->query_input + input),
                      run->head / plan->group * plan->keys, plan->keys, plan->widths[input]);
}

/* One tile's queries would read a copy only once. */
static bool is_read_in_place(const attending *run, bool turn) {
    return !turn && run->plan->queries * run->plan->group <= run->task->simd->gemm_rows;
}

static float *room_for(const attending *run, size_t input, bool turn) {
    return run->room + (turn ? run->plan->packed_turned[input] : run->plan->packed[input]);
}

static void pack(const attending *run, size_t input, bool turn) {
    matrix whole = keys_or_values(run, input);
    gemm product = product_of(whole, whole, turn ? turned(whole) : whole, false);
    if (!is_read_in_place(run, turn)) {
        run->task->simd->pack_columns(&product, room_for(run, input, turn));
    }
}

/* Those that the block sees. */
static matrix packed(const attending *run, const query_block *block, size_t input, bool turn) {
    int64_t width = run->plan->widths[input], keys = run->plan->keys;
    float *room = room_for(run, input, turn);
    if (is_read_in_place(run, turn)) {
        return dense_rows(keys_or_values(run, input).data, 0, block->columns, width);
    }
    return turn ? (matrix){room, width, block->columns, .packed_rows = width, keys}
                : (matrix){room, block->columns, width, .packed_rows = keys, width};
}

/* ---- Which keys a block skips ---- */

static int64_t causal_length(const attention_plan *plan, int64_t query) {
    return plan->causal ? smaller(plan->keys, query + 1) : plan->keys;
}

static double norm_of(const attending *run, matrix of) {
    return sqrt((double)run->kernels->sum_squares(of.data, of.rows * of.columns));
}

/* A masked key can still spoil the result with a NaN, an infinity or a huge score. */
static bool has_modest_operands(const attending *run) {
    query_block all = {0, run->plan->queries, 0};
    double scores = norm_of(run, queries_of(run, &all)) * norm_of(run, keys_or_values(run, KEY));
    double values = norm_of(run, keys_or_values(run, VALUE));
    if (run->plan->gradients) {
        values *= norm_of(run, rows_of(run, &all, task_input(run->task, 0), VALUE));
    }
    return scores * fmax(fabs((double)run->plan->scale), 1e-20) < MODEST_SCORE && values < 1e30;
}

static void move_to(attending *run, int64_t head, span queries) {
    const attention_plan *plan = run->plan;
    attending last = *run;
    run->head = head;
    run->queries = queries;
    if (!plan->masked) {
        return;
    }
    run->mask =
        (const float *)task_data(run->task, &plan->masks) + operand_position(&plan->masks, head);
    bool known = run->mask == last.mask && last.queries.first <= queries.first &&
                 last.queries.end >= queries.end;
    int64_t skipped = 0;
    for (int64_t query = queries.first; query < queries.end && !plan->mask_is_flat; query++) {
        int64_t length = causal_length(plan, query);
        if (!known) {
            bool repeats = query > queries.first && !plan->mask_stride && !plan->causal;
            run->lengths[query] =
                repeats
                    ? run->lengths[query - 1]
                    : run->kernels->unmasked_length(run->mask + query * plan->mask_stride, length);
        }
        skipped += length - run->lengths[query];
    }
    /* The check costs about as much as a few rows, and a few columns. */
    run->skips = skipped >= 4 * (plan->queries + plan->keys) && has_modest_operands(run);
}

static int64_t length_for(const attending *run, int64_t query) {
    return run->skips ? run->lengths[query] : causal_length(run->plan, query);
}

/* The block that ends at this query. */
static query_block block_before(const attending *run, int64_t end) {
    span own = run->queries;
    bool tapers = length_for(run, own.first) < length_for(run, own.end - 1);
    int64_t most = tapers && run->plan->queries <= LONG_SEQUENCE ? SMALL_BLOCK : LARGE_BLOCK;
    int64_t tile = run->task->simd->gemm_rows, count = own.end - own.first;
    int64_t size = smaller(most, divide_up(divide_up(count, divide_up(count, most)), tile) * tile);
    query_block block = {.first = own.first + (end - 1 - own.first) / size * size};
    block.rows = end - block.first;
    for (int64_t query = block.first; query < end; query++) {
        block.columns = larger(block.columns, length_for(run, query));
    }
    return block;
}

/* ---- Both passes ---- */

static attending begin(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    float *room = thread_scratch_take(task, &plan->room);
    return (attending){task, plan, task->simd->sequences, room,
                       .lengths = (int64_t *)(void *)(room + plan->lengths)};
}

/* In the backward pass, the weights' gradients are there before, and become those of the scores. */
static matrix weigh(const attending *run, const query_block *block) {
    const attention_plan *plan = run->plan;
    matrix weights = like_weights(run, block, 0);
    multiply(run, weights, queries_of(run, block), packed(run, block, KEY, true), false);
    run->kernels->attention_weights(
        &(simd_scores){block->rows, block->columns, plan->stride, weights.data, plan->gradients,
                       plan->scale, .visible = causal_length(plan, block->first),
                       .mask = run->mask ? run->mask + block->first * plan->mask_stride : NULL,
                       plan->mask_stride, plan->mask_is_flat});
    return weights;
}

static void run_forward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    attending run = begin(task);
    int64_t down = divide_up(plan->queries, SMALL_BLOCK);
    span own = task_span(task, plan->heads * down, 1);
    for (int64_t head = own.first / down; head * down < own.end; head++) {
        move_to(&run, head,
                (span){larger(0, own.first - head * down) * SMALL_BLOCK,
                       smaller(plan->queries, (own.end - head * down) * SMALL_BLOCK)});
        if (head == own.first / down || head % plan->group == 0) {
            pack(&run, KEY, true);
            pack(&run, VALUE, false);
        }
        for (int64_t end = run.queries.end; end > run.queries.first;) {
            query_block block = block_before(&run, end);
            multiply(&run, rows_of(&run, &block, task_output(task, 0), VALUE), weigh(&run, &block),
                     packed(&run, &block, VALUE, false), false);
            end = block.first;
        }
    }
    thread_scratch_give_back(task, &plan->room, run.room);
}

/* Adds the block's share to the keys' or the values' gradient, unless it is the first. */
static void add_share(const attending *run, size_t output, matrix a, matrix b, bool first) {
    const attention_plan *plan = run->plan;
    int64_t width = plan->widths[output];
    matrix sums = plan->apart ? dense_rows(task_scratch(run->task, plan->own_gradients[output], 0),
                                           run->head * plan->keys, plan->keys, width)
                              : dense_rows(task_output(run->task, output),
                                           run->head / plan->group * plan->keys, plan->keys, width);
    if (first) {
        memset(sums.data + a.rows * width, 0,
               (size_t)((plan->keys - a.rows) * width) * sizeof(float));
    }
    multiply(run, sums, a, b, !first);
}

static void differentiate(const attending *run, const query_block *block, bool first) {
    matrix scores = like_weights(run, block, run->plan->gradients);
    matrix dy = rows_of(run, block, task_input(run->task, 0), VALUE);
    multiply(run, scores, dy, packed(run, block, VALUE, true), false);
    add_share(run, VALUE, turned(weigh(run, block)), dy, first);
    multiply(run, rows_of(run, block, task_output(run->task, QUERY), QUERY), scores,
             packed(run, block, KEY, false), false);
    add_share(run, KEY, turned(scores), queries_of(run, block), first);
}

static void run_backward(const cpu_task *task) {
    const attention_plan *plan = task->plan;
    attending run = begin(task);
    span heads = task_span(task, plan->heads, plan->apart ? 1 : plan->group);
    for (int64_t head = heads.first; head < heads.end; head++) {
        move_to(&run, head, (span){0, plan->queries});
        if (head == heads.first || head % plan->group == 0) {
            pack(&run, KEY, true);
            pack(&run, KEY, false);
            pack(&run, VALUE, true);
        }
        bool first = plan->apart || head % plan->group == 0;
        for (int64_t end = plan->queries; end > 0; first = false) {
            query_block block = block_before(&run, end);
            differentiate(&run, &block, first);
            end = block.first;
        }
    }
    thread_scratch_give_back(task, &plan->room, run.room);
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

/* Gives where the array begins. */
static int64_t reserve(int64_t *size, int64_t floats) {
    *size += whole_vectors(floats);
    return *size - whole_vectors(floats);
}

static void plan_room(cpu_planner *planner, attention_plan *plan, bool backward) {
    plan->stride = whole_vectors(plan->keys) | ROW_PADDING;
    int64_t block = smaller(plan->queries, LARGE_BLOCK) * plan->stride, size = block;
    plan->gradients = backward ? reserve(&size, block) : 0;
    plan->lengths = reserve(&size, plan->masked ? 2 * plan->queries : 0);
    for (size_t input = KEY; input <= VALUE; input++) {
        int64_t width = plan->widths[input], all = whole_vectors(plan->keys) * whole_vectors(width);
        plan->packed[input] = reserve(&size, backward == (input == KEY) ? all : 0);
        plan->packed_turned[input] = reserve(&size, backward || input == KEY ? all : 0);
        plan->own_gradients[input] =
            plan_scratch(planner, plan->apart, plan->heads * plan->keys * width);
    }
    plan->room = plan_thread_scratch(planner, size);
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
    if (plan.masked) {
        ferry_shape weights = inputs[QUERY].shape;
        weights.dims[weights.rank - 1] = plan.keys;
        ferry_operand wide = operand_broadcast(&inputs[MASK], &weights);
        plan.mask_stride = plan.queries > 1 ? wide.strides[leading] : 0;
        plan.mask_is_flat = plan.keys == 1 || wide.strides[leading + 1] == 0;
        wide.shape.rank = leading;
        plan.masks = walk_merge_axes(&wide);
    }
    double work =
        (double)(plan.heads * plan.queries) * (double)plan.keys *
        ((double)(plan.widths[KEY] + plan.widths[VALUE]) * MULTIPLICATION_WORK + WEIGHT_WORK);
    size_t tasks =
        backward ? plan_tasks(planner, plan.heads, 2 * work)
                 : plan_tasks(planner, plan.heads * divide_up(plan.queries, SMALL_BLOCK), work);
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
