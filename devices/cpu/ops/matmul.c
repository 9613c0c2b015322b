#include "devices/cpu/ops/matmul.h"

#include "devices/cpu/walk.h"

#include <math.h>
#include <string.h>

/* What fetching one row of `a` or column of `b` costs, in results computed from it. */
#define FETCH_COST 8.0

enum {
    /* A thread's share of a large product is cut into slices this wide, at no cost in packing, so
     * that a fast core can take over from a slow one. */
    SLICE_SIDE = 256,
    /* Dot products win where one side is short, and the depth outweighs the sums across lanes. */
    THIN_SIDE = 12,
    THIN_DEPTH = 128,
    /* Rows this many floats apart, or a multiple, compete for a few of the cache's sets. */
    CLASHING_STRIDE = 512,
    SPACING = 16
};

typedef struct product_plan {
    ferry_operand a, b; /* the first element of each matrix in the batch */
    const ferry_operand *row_bias;
    bool transpose_a, transpose_b, thin;
    int64_t batch;
    gemm whole; /* one product, without its pointers */
    product_grid grid;
    const blas *blas; /* NULL for Ferry's kernels */
    bool respaced;    /* `a` is read from `copy` */
    scratch copy;
} product_plan;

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

static void run_respacing(const cpu_task *task) {
    const product_plan *plan = task->plan;
    const gemm *whole = &plan->whole;
    span depths = task_span(task, whole->depth, 1);
    for (int64_t depth = depths.first; depth < depths.end; depth++) {
        memcpy((float *)task_scratch(task, plan->copy, 0) + depth * whole->a_depths.stride,
               (const float *)task_data(task, &plan->a) + depth * whole->rows,
               (size_t)whole->rows * sizeof(float));
    }
}

static void run_products(const cpu_task *task) {
    const product_plan *plan = task->plan;
    const gemm *whole = &plan->whole;
    size_t cells = plan->grid.row_parts * plan->grid.column_parts;
    size_t cell = task->index % cells;
    span batch = span_part(plan->batch, 1, task->index / cells, task->count / cells);
    span rows = span_part(whole->rows, 2, cell / plan->grid.column_parts, plan->grid.row_parts);
    span columns = span_part(whole->columns, task->simd->lanes, cell % plan->grid.column_parts,
                             plan->grid.column_parts);
    gemm part = *whole;
    part.rows = rows.end - rows.first;
    part.columns = columns.end - columns.first;
    if (plan->row_bias) {
        part.row_bias = (const float *)task_data(task, plan->row_bias) + rows.first;
    }
    ferry_type type = plan->a.type;
    void *a = plan->respaced ? task_scratch(task, plan->copy, 0) : task_data(task, &plan->a);
    for (int64_t matrix = batch.first; matrix < batch.end; matrix++) {
        part.a = element_at(a, type,
                            operand_position(&plan->a, matrix) + rows.first * part.a_rows.stride);
        part.b =
            element_at(task_data(task, &plan->b), type,
                       operand_position(&plan->b, matrix) + columns.first * part.b_column_stride);
        part.c = element_at(task_output(task, 0), type,
                            (matrix * whole->rows + rows.first) * whole->columns + columns.first);
        if (plan->blas) {
            multiply_with_blas(plan, &part);
        } else {
            (plan->thin ? task->simd->multiply_thin : task->simd->multiply)(&part);
        }
    }
}

product_grid product_grid_for(const simd_kernels *simd, int64_t rows, int64_t columns,
                              size_t tasks) {
    product_grid best = {1, 1};
    double least = INFINITY;
    int64_t vectors = divide_up(columns, simd->lanes);
    for (int64_t across = 1; across <= smaller((int64_t)tasks, vectors); across++) {
        int64_t down = smaller((int64_t)tasks / across, divide_up(rows, simd->gemm_rows));
        double height = (double)divide_up(rows, down);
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

static void tune_own_kernels(cpu_planner *planner, product_plan *plan) {
    gemm *whole = &plan->whole;
    size_t cache_size = thread_pool_cache_size(planner->runtime->pool);
    whole->block_rows = (int64_t)(cache_size / 2 / (GEMM_DEPTH * sizeof(float)));
    plan->thin = !plan->transpose_a && plan->transpose_b && whole->depth >= THIN_DEPTH &&
                 smaller(whole->rows, whole->columns) <= THIN_SIDE;
    /* A tile of a transposed `a` takes a few floats from each of its rows, once for every panel. */
    plan->respaced = plan->transpose_a && plan->batch == 1 && whole->rows % CLASHING_STRIDE == 0 &&
                     whole->depth > SPACING && whole->columns >= SLICE_SIDE;
    if (plan->respaced) {
        whole->a_depths.stride += SPACING;
        int64_t count = whole->depth * whole->a_depths.stride;
        plan->copy = plan_scratch(planner, 1, count);
        plan_step(planner, run_respacing, plan_tasks(planner, whole->depth, (double)count), plan,
                  sizeof *plan);
    }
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
    plan->grid =
        product_grid_for(planner->runtime->simd, whole->rows, whole->columns, tasks / batch_parts);
    if (tasks > 1 && !plan->blas && whole->rows >= SLICE_SIDE) {
        int64_t width = whole->columns / (int64_t)plan->grid.column_parts;
        plan->grid.column_parts *= (size_t)larger(1, width / SLICE_SIDE);
    }
    return batch_parts * plan->grid.row_parts * plan->grid.column_parts;
}

bool plan_products(cpu_planner *planner, const ferry_operand *a, bool transpose_a,
                   const ferry_operand *b, bool transpose_b, const ferry_operand *row_bias) {
    product_plan plan = {
        .row_bias = row_bias, .transpose_a = transpose_a, .transpose_b = transpose_b};
    const gemm *whole = &plan.whole;
    lay_out(&plan, a, b);
    double multiplications = (double)whole->rows * (double)whole->columns * (double)whole->depth;
    if (!row_bias && larger(whole->rows, larger(whole->columns, whole->depth)) <= INT32_MAX) {
        plan.blas = runtime_blas(planner->runtime, a->type, multiplications);
    }
    if (!plan.blas && a->type != FERRY_F32) {
        return false;
    }
    if (!plan.blas) {
        tune_own_kernels(planner, &plan);
    }
    size_t tasks = share_out(planner, &plan, multiplications);
    plan_step(planner, run_products, tasks, &plan, sizeof plan);
    return true;
}

bool plan_matmul(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    return plan_products(planner, &node->inputs[0], node->attributes[0].integer, &node->inputs[1],
                         node->attributes[1].integer, NULL);
}
