#include "devices/cpu/ops/matmul.h"

#include "devices/cpu/ops/blocks.h"
#include "devices/cpu/walk.h"

#include <math.h>
#include <string.h>

/* What fetching one row of `a` or column of `b` costs, in results computed from it. */
#define FETCH_COST 8.0

enum {
    /* Dot products win where one side is short, and the depth outweighs the sums across lanes. */
    THIN_SIDE = 12,
    THIN_DEPTH = 128,
    /* Packing both operands pays for a task's part from this size on. */
    BLOCKED_ROWS = 16,
    BLOCKED_VECTORS = 4,
    BLOCKED_MULTIPLICATIONS = 1 << 19,
    /* Or from this many results, where it saves storing them. */
    UNSTORED_RESULTS = 1 << 14,
    OWN_ROWS = 128, /* that repay a core for packing `b` itself */
    /* A core's cache runs ahead of fewer columns than this, into the results of its neighbour. */
    OWN_COLUMNS = 256
};

typedef struct product_plan {
    ferry_operand a, b; /* the first element of each matrix in the batch */
    int64_t batch;
    gemm whole; /* one product, without its pointers */
    product_grid grid;
    size_t slices;                    /* adjacent cells of the grid that are meant for one thread */
    const integer_kernels *quantized; /* to read `b` with, where it has scales; or NULL */
    const blas *blas;                 /* NULL for Ferry's kernels */
    block_plan blocks;
    const epilogue *epilogue;
    scratch wide_a, results;
    bool transpose_a, transpose_b, thin, blocked;
    bool stored;     /* `b` is f16, bf16 or GGUF's blocks */
    bool leading;    /* the third input says how many rows to compute */
    bool narrow;     /* `a` and the result are of 16 bits, and have f32 copies */
    bool in_scratch; /* the results go to `results`, or are unstored, and not to the output */
} product_plan;

static bool is_widened(const product_plan *plan) {
    return plan->quantized || plan->stored;
}

static void multiply_with_blas(const product_plan *plan, const gemm *part) {
    int64_t a_stride = plan->transpose_a ? part->a_depths.stride : part->a_rows.stride;
    int64_t b_stride = plan->transpose_b ? part->b_column_stride : part->b_depths.stride;
    blas_multiply(plan->blas,
                  &(blas_product){plan->a.type, plan->transpose_a, plan->transpose_b, part->rows,
                                  part->columns, part->depth, part->a, part->b, part->c, a_stride,
                                  b_stride, part->c_row_stride});
}

/* The pointer is to doubles where OpenBLAS multiplies f64. */
static float *element_at(void *data, ferry_type type, int64_t index) {
    return (float *)((char *)data + index * (int64_t)ferry_type_size(type));
}

static void multiply_part(const cpu_task *task, const product_part *part) {
    const product_plan *plan = task->plan;
    const gemm *product = &part->product;
    if (plan->blocked) {
        multiply_in_blocks(task, &plan->blocks, part);
        return;
    }
    if (plan->blas) {
        multiply_with_blas(plan, product);
    } else {
        (plan->thin ? task->simd->multiply_thin : task->simd->multiply)(product);
    }
    rectangle finished = {part->first, product->rows, product->columns, product->c_row_stride};
    epilogue_finish_rows(part->epilogue, &finished, product->c, product->c_row_stride);
}

static int64_t leading_rows(const cpu_task *task) {
    int64_t count = *(const int64_t *)task_input(task, 2);
    return larger(0, smaller(count, task->node->outputs->shape.dims[0]));
}

static void clear_later_rows(const cpu_task *task) {
    const int64_t *dims = task->node->outputs->shape.dims;
    int64_t first = leading_rows(task) * dims[1];
    span part = task_span(task, dims[0] * dims[1] - first, SIMD_MAX_LANES);
    memset((float *)task_output(task, 0) + first + part.first, 0,
           (size_t)(part.end - part.first) * sizeof(float));
}

/* Blocks are cut between whole tiles, which also keeps each cache line with one task. */
static int64_t column_grain(const simd_kernels *simd, const product_plan *plan) {
    return plan->slices > 1 ? simd->gemm_columns : simd->lanes;
}

static void run_products(const cpu_task *task) {
    const product_plan *plan = task->plan;
    const gemm *whole = &plan->whole;
    size_t cells = plan->grid.row_parts * plan->grid.column_parts;
    size_t cell = task->index % cells;
    span batch = span_part(plan->batch, 1, task->index / cells, task->count / cells);
    span rows = span_part(plan->leading ? leading_rows(task) : whole->rows, 2,
                          cell / plan->grid.column_parts, plan->grid.row_parts);
    if (rows.first == rows.end) {
        return;
    }
    span columns = span_part(whole->columns, column_grain(task->simd, plan),
                             cell % plan->grid.column_parts, plan->grid.column_parts);
    bool goes_on = task->count == cells && plan->slices > 1 && (cell + 1) % plan->slices != 0;
    epilogue_run epilogue;
    product_part part = {.product = *whole,
                         .columns_after = goes_on ? whole->columns - columns.end : 0,
                         .epilogue = epilogue_begin(&epilogue, plan->epilogue, task)};
    dequantizer weights;
    if (plan->quantized) {
        weights = dequantizer_of(task, plan->quantized, &task->node->inputs[1]);
        part.quantized = &weights;
    }
    stored_floats stored;
    if (plan->stored) {
        stored = task_stored(task, 1);
        part.stored = &stored;
    }
    gemm *product = &part.product;
    product->rows = rows.end - rows.first;
    product->columns = columns.end - columns.first;
    ferry_type type = plan->narrow ? FERRY_F32 : plan->a.type;
    void *a = plan->narrow ? task_scratch(task, plan->wide_a, 0) : task_data(task, &plan->a);
    void *results = plan->in_scratch ? task_scratch(task, plan->results, 0) : task_output(task, 0);
    for (int64_t matrix = batch.first; matrix < batch.end; matrix++) {
        part.first = (matrix * whole->rows + rows.first) * whole->columns + columns.first;
        product->a = element_at(
            a, type, operand_position(&plan->a, matrix) + rows.first * whole->a_rows.stride);
        part.b_first = operand_position(&plan->b, matrix) + columns.first * whole->b_column_stride;
        product->b =
            is_widened(plan) ? NULL : element_at(task_data(task, &plan->b), type, part.b_first);
        product->c = plan->blocks.unstored ? NULL : element_at(results, type, part.first);
        multiply_part(task, &part);
    }
}

product_grid product_grid_for(const simd_kernels *simd, int64_t rows, int64_t columns,
                              size_t tasks) {
    product_grid best = {1, 1};
    double least = INFINITY;
    int64_t vectors = divide_up(columns, simd->lanes);
    for (int64_t across = 1; across <= smaller((int64_t)tasks, vectors); across++) {
        int64_t down = smaller((int64_t)tasks / across, divide_up(rows, simd->gemm_rows));
        double height = ceil((double)rows / (double)down);
        double width = (double)(divide_up(vectors, across) * simd->lanes);
        double cost = height * width + FETCH_COST * (height + width);
        if (cost < least) {
            least = cost;
            best = (product_grid){(size_t)down, (size_t)across};
        }
    }
    return best;
}

static ferry_operand matrices_of(const ferry_operand *operand) {
    ferry_operand matrices = *operand;
    matrices.shape.rank -= 2;
    return matrices;
}

static void lay_out(product_plan *plan, const ferry_operand *a, const ferry_operand *b) {
    ferry_shape batch;
    plan->a = matrices_of(a);
    plan->b = matrices_of(b);
    shape_broadcast(&plan->a.shape, &plan->b.shape, &batch);
    plan->batch = ferry_shape_count(&batch);
    gemm *whole = &plan->whole;
    whole->rows = length_from_end(a, plan->transpose_a ? 1 : 2);
    whole->depth = length_from_end(a, plan->transpose_a ? 2 : 1);
    whole->columns = length_from_end(b, plan->transpose_b ? 2 : 1);
    whole->a_rows.stride = plan->transpose_a ? 1 : whole->depth;
    whole->a_depths.stride = plan->transpose_a ? whole->rows : 1;
    whole->b_depths.stride = plan->transpose_b ? 1 : whole->columns;
    whole->b_column_stride = plan->transpose_b ? whole->depth : 1;
    whole->c_row_stride = whole->columns;
    /* A batch against one matrix is one tall product, which packs that matrix once. */
    if (operand_count(&plan->b) == 1 && !plan->transpose_a) {
        whole->rows *= plan->batch;
        plan->batch = 1;
    }
    ferry_operand wide_a = operand_broadcast(&plan->a, &batch);
    ferry_operand wide_b = operand_broadcast(&plan->b, &batch);
    plan->a = walk_merge_axes(&wide_a);
    plan->b = walk_merge_axes(&wide_b);
}

/* Whether each core is to take its own rows of the batch, as it does in the ops around this one. It
 * then packs all of `b`, but no activations cross between caches. That pays unless `b` is about as
 * large as they are, and the cores write it too. */
static bool keeps_rows(const product_plan *plan, size_t cores) {
    const gemm *whole = &plan->whole;
    double activations = (double)whole->rows * (double)(whole->depth + whole->columns);
    return !plan->transpose_a && whole->rows >= (int64_t)cores * OWN_ROWS &&
           (is_widened(plan) || activations >= 2 * (double)whole->depth * (double)whole->columns);
}

/* Whether packing all of `b` in each core costs less than cutting the results into short runs. */
static bool is_too_narrow_to_cut(const product_plan *plan, size_t cores) {
    const gemm *whole = &plan->whole;
    int64_t rows = whole->rows / (int64_t)cores;
    return !plan->transpose_a && whole->columns < (int64_t)cores * OWN_COLUMNS &&
           rows / 2 >= BLOCKED_ROWS && whole->depth <= 8 * rows;
}

/* Sets the grid, and returns the number of tasks. */
static size_t share_out(const cpu_planner *planner, product_plan *plan, double multiplications) {
    const gemm *whole = &plan->whole;
    double fetches = (double)whole->depth * (double)(whole->rows + whole->columns);
    size_t tasks =
        plan_tasks(planner, INT64_MAX,
                   (double)plan->batch * (multiplications * MULTIPLICATION_WORK + fetches));
    /* Whole matrices are shared out as far as that is even enough. */
    size_t batch = (size_t)plan->batch;
    size_t batch_parts = 1;
    for (size_t parts = 2; parts <= tasks; parts++) {
        if (tasks % parts == 0 && (batch % parts == 0 || batch >= 4 * parts)) {
            batch_parts = parts;
        }
    }
    size_t cells = (size_t)larger(1, (int64_t)(tasks / batch_parts));
    /* Whole rows of a weight stay with one core, as they do in its forward product. */
    bool by_rows = plan->epilogue && plan->epilogue->update && !plan->blas &&
                   whole->rows >= (int64_t)cells * BLOCKED_ROWS;
    by_rows |= keeps_rows(plan, cells) || is_too_narrow_to_cut(plan, cells);
    plan->grid = by_rows
                     ? (product_grid){cells, 1}
                     : product_grid_for(planner->runtime->simd, whole->rows, whole->columns, cells);
    return batch_parts * plan->grid.row_parts * plan->grid.column_parts;
}

/* Returns the number of tasks, which may have grown. */
static size_t tune_own_kernels(cpu_planner *planner, product_plan *plan, size_t tasks) {
    gemm *whole = &plan->whole;
    const simd_kernels *simd = planner->runtime->simd;
    size_t cache_size = thread_pool_cache_size(planner->runtime->pool);
    whole->block_rows = (int64_t)(cache_size / 2 / (GEMM_DEPTH * sizeof(float)));
    plan->thin = !plan->transpose_a && plan->transpose_b && whole->depth >= THIN_DEPTH &&
                 smaller(whole->rows, whole->columns) <= THIN_SIDE;
    int64_t rows = divide_up(whole->rows, (int64_t)plan->grid.row_parts);
    int64_t columns = divide_up(whole->columns, (int64_t)plan->grid.column_parts);
    double results = (double)rows * (double)columns;
    bool unstored =
        plan->epilogue && plan->epilogue->update && whole->depth <= GEMM_DEPTH + TAIL_DEPTH;
    plan->blocked = rows >= (plan->transpose_b ? BLOCKED_ROWS : BLOCKED_ROWS / 2) &&
                    columns >= BLOCKED_VECTORS * simd->lanes &&
                    (results * (double)whole->depth >= BLOCKED_MULTIPLICATIONS ||
                     (unstored && results >= UNSTORED_RESULTS));
    plan->blocked |= is_widened(plan);
    if (!plan->blocked) {
        return tasks;
    }
    /* A task for each block costs no packing, and lets a fast core take over from a slow one. */
    int64_t slices = tasks > 1 ? divide_up(columns, block_width(planner, whole->depth)) : 1;
    plan->slices = (size_t)slices;
    plan->grid.column_parts *= plan->slices;
    int64_t grain = column_grain(simd, plan);
    int64_t widest =
        grain * divide_up(divide_up(whole->columns, grain), (int64_t)plan->grid.column_parts);
    plan->blocks = plan_blocks(planner, widest, whole->depth, unstored, is_widened(plan));
    return tasks * (size_t)slices;
}

/* The plan is large, and layers of one shape have equal ones. */
static void dispatch_products(cpu_planner *planner, const product_plan *plan, size_t tasks) {
    cpu_dispatch dispatch = {run_products, plan_share(planner, plan, sizeof *plan), planner->node,
                             tasks};
    (void)VECTOR_PUSH(planner->zone, &planner->dispatches, dispatch);
}

/* ---- A small weight's gradient ----
 * Its depth counts the batch's rows. Each core sums the rows that it holds, GEMM_DEPTH at a time,
 * and those sums are then added in order, which gives the bits of one product. */

typedef struct joining_plan {
    const epilogue *epilogue;
    scratch sums;
    int64_t parts;
} joining_plan;

static void run_joining(const cpu_task *task) {
    const joining_plan *plan = task->plan;
    int64_t size = operand_count(task->node->outputs);
    span own = task_span(task, size, SIMD_MAX_LANES);
    int64_t count = own.end - own.first;
    float *sums = (float *)task_scratch(task, plan->sums, 0) + own.first, *total = sums;
    if (!plan->epilogue || !plan->epilogue->update) {
        total =
            memcpy((float *)task_output(task, 0) + own.first, sums, (size_t)count * sizeof *sums);
    }
    for (int64_t part = 1; part < plan->parts; part++) {
        task->simd->accumulate(total, sums + part * size, count);
    }
    epilogue_run run;
    epilogue_finish_rows(epilogue_begin(&run, plan->epilogue, task),
                         &(rectangle){own.first, 1, count, count}, total, count);
}

static bool plan_in_depths(cpu_planner *planner, product_plan plan) {
    gemm *whole = &plan.whole;
    int64_t parts = whole->depth / GEMM_DEPTH, size = whole->rows * whole->columns;
    int64_t threads = (int64_t)planner->runtime->threads;
    if (!plan.transpose_a || plan.transpose_b || plan.batch > 1 || plan.blas || plan.narrow ||
        threads == 1 || whole->depth % (GEMM_DEPTH * threads) ||
        size > GEMM_DEPTH / 4 * (whole->rows + whole->columns)) {
        return false;
    }
    joining_plan joining = {plan.epilogue, plan_scratch(planner, 1, parts * size), parts};
    plan.epilogue = NULL;
    plan.results = joining.sums;
    plan.in_scratch = true;
    plan.batch = plan.a.shape.dims[0] = plan.b.shape.dims[0] = parts;
    plan.a.strides[0] = GEMM_DEPTH * whole->rows;
    plan.b.strides[0] = GEMM_DEPTH * whole->columns;
    whole->depth = GEMM_DEPTH;
    size_t tasks = share_out(planner, &plan, (double)size * GEMM_DEPTH);
    dispatch_products(planner, &plan, tune_own_kernels(planner, &plan, tasks));
    plan_dispatch(
        planner, run_joining,
        plan_tasks(planner, divide_up(size, SIMD_MAX_LANES), (double)size * (double)(parts + 4)),
        &joining, sizeof joining);
    return true;
}

/* ---- The ops ---- */

bool plan_matmul(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    const ferry_operand *a = &node->inputs[0];
    product_plan plan = {.transpose_a = INTEGER_OF(node, "transpose_a"),
                         .transpose_b = INTEGER_OF(node, "transpose_b")};
    const gemm *whole = &plan.whole;
    lay_out(&plan, a, &node->inputs[1]);
    double multiplications = (double)whole->rows * (double)whole->columns * (double)whole->depth;
    plan.narrow = plan.stored = type_is(a->type, TYPES_NARROW);
    if (!plan.narrow && larger(whole->rows, larger(whole->columns, whole->depth)) <= INT32_MAX) {
        plan.blas = runtime_blas(planner->runtime, a->type, multiplications);
    }
    if (!plan.blas && a->type == FERRY_F64) {
        return false;
    }
    plan.epilogue = plan.narrow ? NULL : epilogue_take(planner);
    if (plan_in_depths(planner, plan)) {
        return true;
    }
    size_t tasks = share_out(planner, &plan, multiplications);
    tasks = plan.blas ? tasks : tune_own_kernels(planner, &plan, tasks);
    plan.in_scratch = plan.narrow || (plan.epilogue && plan.epilogue->update);
    if (plan.in_scratch && !plan.blocks.unstored) {
        plan.results = plan_scratch(planner, 1, operand_count(&node->outputs[0]));
    }
    if (plan.narrow) {
        plan.wide_a = plan_widened_input(planner);
    }
    dispatch_products(planner, &plan, tasks);
    if (plan.narrow) {
        plan_narrowed_output(planner, plan.results);
    }
    return true;
}

bool plan_dequantized_matmul(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    ferry_operand b = node->inputs[1];
    bool stored = node->input_count == 2;
    b.shape = stored ? shape_of_blocks(b.shape, INTEGER_OF(node, "blocks")) : unpacked_shape(&b);
    product_plan plan = {.transpose_b = INTEGER_OF(node, "transpose_b"),
                         .quantized = stored ? NULL : planner->runtime->integer,
                         .stored = stored,
                         .epilogue = epilogue_take(planner)};
    lay_out(&plan, &node->inputs[0], &b);
    size_t tasks = share_out(planner, &plan, (double)plan.whole.rows * (double)operand_count(&b));
    tasks = tune_own_kernels(planner, &plan, tasks);
    dispatch_products(planner, &plan, tasks);
    return true;
}

bool plan_leading_matmul(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    ferry_operand b = node->inputs[1];
    b.shape = shape_of_blocks(b.shape, INTEGER_OF(node, "blocks"));
    product_plan plan = {.transpose_b = INTEGER_OF(node, "transpose_b"),
                         .stored = b.type != FERRY_F32,
                         .leading = true};
    lay_out(&plan, &node->inputs[0], &b);
    size_t tasks = share_out(planner, &plan, (double)plan.whole.rows * (double)operand_count(&b));
    dispatch_products(planner, &plan, tune_own_kernels(planner, &plan, tasks));
    plan_dispatch(planner, clear_later_rows,
                  plan_tasks(planner, INT64_MAX, (double)operand_count(node->outputs)), NULL, 0);
    return true;
}
