#include "devices/gpu/ops/product.h"

#include "devices/gpu/expressions.h"

enum {
    THINNEST_TILE = 8,
    TILE_MEMORY = sizeof(float) * 2 * TILE_DEPTH * (TILE + 1),
    /* Enough to keep a large GPU busy. */
    ENOUGH_GROUPS = 128,
    ENOUGH_ITEMS = ENOUGH_GROUPS * LARGEST_GROUP,
    SHORTEST_PART = 8 * TILE_DEPTH,
    LONGEST_SUM = 1024
};

static int divide_up(int count, int by) {
    return (count + by - 1) / by;
}

static void launch_dots(gpu_plan *plan, product_parameters p, const char *specialize,
                        const gpu_place *places) {
    int64_t results = (int64_t)p.batches * p.rows * p.columns;
    p.team = 1;
    while (p.team < LARGEST_GROUP && p.team * 16 < p.depth &&
           (results * p.team < ENOUGH_ITEMS || p.depth / p.team > LONGEST_SUM)) {
        p.team *= 2;
    }
    gpu_code code = {gpu_product_source, "dot_product",
                     text_format(plan->zone, "%sTEAMED %d\n", specialize, p.team > 1)};
    plan_launch(plan, code, results, p.team, &p, sizeof p, places, 4);
}

/* A weight's gradient has few tiles and a long depth, so the depth is shared out too. */
static void launch_tiles(gpu_plan *plan, product_parameters p, const char *specialize,
                         const gpu_place *places) {
    int tiles = p.batches * divide_up(p.rows, TILE) * divide_up(p.columns, TILE);
    int results = p.batches * p.rows * p.columns;
    int parts = ENOUGH_GROUPS / tiles;
    parts = parts < p.depth / SHORTEST_PART ? parts : p.depth / SHORTEST_PART;
    p.span = divide_up(divide_up(p.depth, parts ? parts : 1), TILE_DEPTH) * TILE_DEPTH;
    p.parts = divide_up(p.depth, p.span);
    gpu_place sums =
        p.parts > 1 ? plan_workspace(plan, (int64_t)p.parts * results, FERRY_F32) : places[3];
    gpu_code code = {gpu_product_source, "tiled_product", specialize};
    LAUNCH(plan, code, (int64_t)tiles * p.parts, LARGEST_GROUP, p, places[0], places[1], places[2],
           sums);
    if (p.parts > 1) {
        plan_sum_of_parts(plan, sums, p.parts, results, places[3]);
    }
}

void plan_own_product(gpu_plan *plan, product_parameters p, const char *known, gpu_place left,
                      gpu_place right, gpu_place bias, gpu_place y) {
    const gpu_place places[] = {left, right, bias, y};
    const char *specialize = text_format(plan->zone, "SPECIALIZE %sp.form = %d\n", known, p.form);
    if (p.batches && p.depth && p.rows >= THINNEST_TILE && p.columns >= THINNEST_TILE &&
        plan->gpu->limits.local_memory >= TILE_MEMORY) {
        launch_tiles(plan, p, specialize, places);
    } else {
        launch_dots(plan, p, specialize, places);
    }
}

/* ---- matmul ---- */

static ferry_shape leading_axes(gpu_factor factor) {
    factor.shape.rank -= 2;
    return factor.shape;
}

/* Where each of the factor's matrices starts, for each of the result's. */
static layout batch_layout(const gpu_factor *factor, const ferry_shape *batches) {
    ferry_operand starts = operand_dense(FERRY_F32, &factor->shape);
    starts.shape.rank -= 2;
    starts = operand_broadcast(&starts, batches);
    return layout_of(batches, starts.strides);
}

/* The length of the factor's rows or columns, as the product sees them. */
static int side(const gpu_factor *factor, bool rows) {
    return (int)factor->shape.dims[factor->shape.rank - (rows != factor->transposed ? 2 : 1)];
}

static product_parameters matmul_of(gpu_factor left, gpu_factor right) {
    ferry_shape batches = leading_axes(left), others = leading_axes(right);
    (void)shape_broadcast(&batches, &others, &batches);
    product_parameters p = {.form = FORM_MATMUL,
                            .batches = count_axes(&batches, 0, batches.rank),
                            .rows = side(&left, true),
                            .columns = side(&right, false),
                            .depth = side(&left, false),
                            .left_along_depth = !left.transposed,
                            .right_along_depth = right.transposed,
                            .left_batches = batch_layout(&left, &batches),
                            .right_batches = batch_layout(&right, &batches)};
    /* Batches that share the right factor are just more rows. */
    if (ferry_shape_count(&others) == 1 && !left.transposed) {
        p.rows *= p.batches;
        p.batches = 1;
        p.left_batches = p.right_batches = (layout){0};
    }
    return p;
}

void plan_product(gpu_plan *plan, gpu_factor left, gpu_factor right, gpu_place y) {
    product_parameters p = matmul_of(left, right);
    gpu_gemm gemm = {p.batches,
                     p.rows,
                     p.columns,
                     p.depth,
                     left.transposed,
                     right.transposed,
                     p.left_batches.strides[0],
                     p.right_batches.strides[0]};
    bool evenly_spaced = p.left_batches.rank <= 1 && p.right_batches.rank <= 1;
    if (!evenly_spaced || !plan_blas(plan, &gemm, left.place, right.place, y)) {
        plan_own_product(plan, p, "", left.place, right.place, NO_PLACE, y);
    }
}

static void plan_matmul(gpu_plan *plan) {
    gpu_factor factors[2];
    for (size_t at = 0; at < 2; at++) {
        factors[at] = (gpu_factor){input_place(plan, at), plan->node->inputs[at].shape,
                                   plan->node->attributes[at].integer != 0};
    }
    const ferry_operand *y = plan->node->outputs;
    if (y->type == FERRY_F32) {
        plan_product(plan, factors[0], factors[1], operand_place(y));
        return;
    }
    product_parameters p = matmul_of(factors[0], factors[1]);
    gpu_code code = {gpu_product_source, "integer_product",
                     text_format(plan->zone, "T %s\n", carrier_type(y->type))};
    LAUNCH(plan, code, count_of(y), 1, p, factors[0].place, factors[1].place, operand_place(y));
}

const gpu_planner product_planners[] = {{"matmul", plan_matmul}, {0}};
