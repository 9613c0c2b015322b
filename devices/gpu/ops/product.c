#include "devices/gpu/ops/product.h"

#include "base/element.h"
#include "devices/gpu/expressions.h"

#include <math.h>

enum {
    THINNEST_TILE = 8,
    SMALLEST_TILE = 16,
    LARGEST_TILE = 64,
    TILE_MEMORY = sizeof(float) * 2 * TILE_FLOATS / SMALLEST_TILE * (SMALLEST_TILE + TILE_PADDING),
    ENOUGH_ITEMS = 128 * LARGEST_GROUP, /* to keep a large GPU busy */
    LONGEST_SUM = 1024,                 /* of a work-item of a team */
    MOST_PARTS = 256,
    MOST_GATHERED = 1 << 24, /* elements at a time */
    GATHERED_SHARE = 64,     /* nor more than this part of the memory */
    PIECE_GRAIN = 64
};

static int result_count(const product_parameters *p) {
    return p->batches * p->rows * p->columns;
}

static gpu_code product_code(gpu_plan *plan, const gpu_product *product, const char *name,
                             const char *definitions) {
    ferry_type factors = plan->node->outputs->type;
    const char *type = kernel_type(type_is(factors, TYPES_NARROW) ? factors : FERRY_F32);
    return (gpu_code){
        gpu_product_source, name,
        .definitions = text_format(
            plan->zone, "GEOMETRY %s\nFORM %d\nPADDED %d\nFACTOR %s\nLOAD from_%s\n%s",
            product->geometry, (int)product->form, product->padded, type, type, definitions)};
}

void plan_finish_product(gpu_plan *plan, gpu_product product, gpu_place sums, ferry_type type,
                         int parts) {
    bool stored = sums.buffer >= 0 && plan->region->node_count == 1 && !product.p.biased;
    if (stored && !product.padded) {
        return;
    }
    product.p.parts = parts;
    gpu_code code = product_code(plan, &product, "finish_product",
                                 text_format(plan->zone, "STORED %d\nSUM %s\nLOAD_SUM from_%s\n",
                                             stored, kernel_type(type), kernel_type(type)));
    LAUNCH_TO(plan, plan_result(plan), code, result_count(&product.p), 1, product.p, product.left,
              product.right, product.bias, sums);
}

static void launch_dots(gpu_plan *plan, gpu_product product) {
    product_parameters p = product.p;
    int64_t results = result_count(&p);
    p.team = 1;
    while (p.team < LARGEST_GROUP && p.team * 16 < p.depth &&
           (results * p.team < ENOUGH_ITEMS || p.depth / p.team > LONGEST_SUM)) {
        p.team *= 2;
    }
    gpu_code code =
        product_code(plan, &product, "dot_product", p.team > 1 ? "TEAMED 1\n" : "TEAMED 0\n");
    LAUNCH_TO(plan, plan_result(plan), code, results, p.team, p, product.left, product.right,
              product.bias);
}

/* ---- Tiles ---- */

typedef struct tiling {
    int tile, parts, span;
    int64_t groups;
} tiling;

static tiling tiling_of(const product_parameters *p, int tile, int parts) {
    int depth = TILE_FLOATS / tile, span = divide_up(divide_up(p->depth, parts), depth) * depth;
    parts = divide_up(p->depth, span);
    return (tiling){tile, parts, span,
                    (int64_t)parts * p->batches * divide_up(p->rows, tile) *
                        divide_up(p->columns, tile)};
}

/* A rough count of cycles. Large tiles load the least, but a small product has too few of them for
 * the cores. Parts make more, at the price of a second launch. */
static double tiling_cost(const gpu_plan *plan, const gpu_product *product, tiling cut) {
    double cores = plan->gpu->core_count ? (double)plan->gpu->core_count : 1;
    double rounds = (double)cut.span * cut.tile / TILE_FLOATS;
    double round = 18.0 * cut.tile + (product->form == FORM_MATMUL ? 400 : 800);
    double group = 1000 + rounds * round + 250.0 * cut.tile * cut.tile / LANES;
    double joining = 4000 + cut.parts * (20 + result_count(&product->p) / (4 * cores));
    double waves = ceil((double)cut.groups / cores);
    /* A second group on a core hides some of the first one's waits. */
    return group * (0.4 + 0.6 * waves) + (cut.parts > 1 ? joining : 0);
}

static tiling choose_tiling(const gpu_plan *plan, const gpu_product *product) {
    const product_parameters *p = &product->p;
    tiling best = tiling_of(p, LARGEST_TILE, 1);
    for (int tile = LARGEST_TILE; tile >= SMALLEST_TILE; tile /= 2) {
        for (int parts = 1;
             parts <= MOST_PARTS && (parts == 1 || result_count(p) <= MOST_PARTIAL_SUMS / parts);
             parts++) {
            tiling cut = tiling_of(p, tile, parts);
            best = tiling_cost(plan, product, cut) < tiling_cost(plan, product, best) ? cut : best;
        }
    }
    return best;
}

static void launch_tiles(gpu_plan *plan, gpu_product product) {
    product_parameters *p = &product.p;
    tiling cut = choose_tiling(plan, &product);
    bool split = cut.parts > 1;
    p->parts = cut.parts;
    p->span = cut.span;
    gpu_place sums =
        split ? plan_workspace(plan, (int64_t)p->parts * result_count(p), FERRY_F32) : NO_PLACE;
    gpu_code code = product_code(plan, &product, "tiled_product",
                                 text_format(plan->zone, "TILE %d\nSPLIT %d\n", cut.tile, split));
    LAUNCH_TO(plan, split ? plan_plain_result(plan, sums, FERRY_F32) : plan_result(plan), code,
              cut.groups, LANES, *p, product.left, product.right, product.bias);
    if (split) {
        plan_finish_product(plan, product, sums, FERRY_F32, cut.parts);
    }
}

void plan_own_product(gpu_plan *plan, gpu_product product) {
    const product_parameters *p = &product.p;
    if (p->batches && p->depth && p->rows >= THINNEST_TILE && p->columns >= THINNEST_TILE &&
        plan->gpu->limits.local_memory >= TILE_MEMORY) {
        launch_tiles(plan, product);
    } else {
        launch_dots(plan, product);
    }
}

/* ---- Gathered factors ---- */

/* Copies `p.span` of a factor's terms, or else of its columns, from `p.first` on. */
static void gather_factor(gpu_plan *plan, const gpu_product *product, bool left, gpu_place to) {
    product_parameters p = product->p;
    bool of_terms = left || p.right_along_depth;
    int lines = left ? p.rows : of_terms ? p.columns : p.depth;
    gpu_code code = product_code(plan, product, "gather_factor",
                                 text_format(plan->zone, "LEFT %d\nOF_TERMS %d\n", left, of_terms));
    code.generic = true;
    LAUNCH(plan, code, (int64_t)p.batches * lines * p.span, 1, p,
           left ? product->left : product->right, to);
}

bool plan_gathered_product(gpu_plan *plan, gpu_product product) {
    product_parameters *p = &product.p;
    bool of_weights = product.form == FORM_CONV_WEIGHT_GRAD;
    /* The axis that counts all images' positions is cut into pieces of one length. */
    int length = of_weights ? p->depth : p->columns;
    int64_t lines = (int64_t)p->batches * (of_weights ? p->rows + p->columns : p->depth);
    uint64_t share = plan->gpu->capacity / GATHERED_SHARE / sizeof(float);
    int64_t most = share < MOST_GATHERED ? (int64_t)share : MOST_GATHERED;
    if (!lines || !length || lines > most / PIECE_GRAIN) {
        return false;
    }
    int pieces = divide_up(length, (int)(most / lines / PIECE_GRAIN) * PIECE_GRAIN);
    int span =
        pieces > 1 ? divide_up(divide_up(length, pieces), PIECE_GRAIN) * PIECE_GRAIN : length;
    gpu_gemm gemm = {.type = plan->node->outputs->type,
                     .result_type = FERRY_F32,
                     .batches = p->batches,
                     .rows = p->rows,
                     .columns = of_weights ? p->columns : span,
                     .depth = of_weights ? span : p->depth,
                     .right_transposed = of_weights};
    int64_t results = (int64_t)gemm.batches * gemm.rows * gemm.columns;
    if (pieces * results > (of_weights ? MOST_PARTIAL_SUMS : MOST_ELEMENTS) ||
        !plan_wants_blas(plan, &gemm)) {
        return false;
    }
    gemm.left_stride = gemm.rows * gemm.depth;
    gemm.right_stride = gemm.columns * gemm.depth;
    gpu_place sums = plan_workspace(plan, pieces * results, FERRY_F32);
    gpu_place right = plan_workspace(plan, (int64_t)gemm.batches * gemm.right_stride, gemm.type);
    gpu_place left =
        product.form == FORM_CONV
            ? product.left
            : plan_workspace(plan, (int64_t)gemm.batches * gemm.left_stride, gemm.type);
    if (product.form == FORM_CONV_INPUT_GRAD) {
        p->span = p->depth;
        gather_factor(plan, &product, true, left);
    }
    p->span = span;
    size_t before_library = plan->workspace_size;
    for (int piece = 0; piece < pieces; piece++) {
        p->first = piece * span;
        if (of_weights) {
            gather_factor(plan, &product, true, left);
        }
        gather_factor(plan, &product, false, right);
        plan->workspace_size = before_library; /* its calls take turns in the same bytes */
        size_t offset = sums.offset + (size_t)(piece * results) * sizeof(float);
        plan_gemm(plan, gemm, left, right, (gpu_place){sums.buffer, offset});
    }
    p->piece_columns = of_weights ? 0 : span;
    plan_finish_product(plan, product, sums, FERRY_F32, of_weights ? pieces : 1);
    return true;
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
    product_parameters p = {.batches = count_axes(&batches, 0, batches.rank),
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

void plan_matrix_product(gpu_plan *plan, gpu_factor left, gpu_factor right) {
    product_parameters p = matmul_of(left, right);
    gpu_product product = {p, "", left.place, right.place, NO_PLACE, FORM_MATMUL, false};
    ferry_type type = plan->node->outputs->type;
    gpu_gemm gemm = {.type = type,
                     .result_type = type,
                     .batches = p.batches,
                     .rows = p.rows,
                     .columns = p.columns,
                     .depth = p.depth,
                     .left_transposed = left.transposed,
                     .right_transposed = right.transposed,
                     .left_stride = p.left_batches.strides[0],
                     .right_stride = p.right_batches.strides[0]};
    bool evenly_spaced = p.left_batches.rank <= 1 && p.right_batches.rank <= 1;
    if (value_type(type) != FERRY_F32) {
        gpu_code code = product_code(plan, &product, "integer_product",
                                     text_format(plan->zone, "T %s\n", carrier_type(type)));
        code.generic = true;
        LAUNCH_TO(plan, plan_result(plan), code, result_count(&p), 1, p, product.left,
                  product.right);
    } else if (evenly_spaced && plan_wants_blas(plan, &gemm)) {
        gpu_place sums = output_place(plan, 0);
        plan_gemm(plan, gemm, product.left, product.right, sums);
        plan_finish_product(plan, product, sums, type, 1);
    } else {
        plan_own_product(plan, product);
    }
}

static gpu_factor factor_of(const gpu_plan *plan, size_t input, int64_t transposed) {
    return (gpu_factor){plan->node->inputs[input].shape, transposed != 0, input_place(plan, input)};
}

static void plan_matmul(gpu_plan *plan) {
    plan_matrix_product(plan, factor_of(plan, 0, INTEGER_OF(plan->node, "transpose_a")),
                        factor_of(plan, 1, INTEGER_OF(plan->node, "transpose_b")));
}

const gpu_planner product_planners[] = {{"matmul", plan_matmul}, {0}};
