/* Quantised convolutions and matrix products: bands of windows times packed weights. */
#include "devices/cpu/ops/matmul.h"
#include "devices/cpu/ops/quantized/bands.h"
#include "devices/cpu/ops/quantized/results.h"
#include "devices/cpu/packing.h"

#define INTEGER_MULTIPLICATION_WORK (MULTIPLICATION_WORK / 2)

enum {
    LEAST_CANVAS = 12288,    /* elements */
    EPILOGUE_RESULTS = 32768 /* that are made before an epilogue takes them */
};

/* The layout of a ferry_packing. A convolution has a matrix for each group. */
typedef struct weight_layout {
    const integer_kernels *kernels;
    integer_matrix matrix;
    int64_t matrices, offset;
} weight_layout;

typedef struct product_plan {
    band_plan bands;
    weight_layout weights;
    int64_t groups;
    ferry_operand x_starts, w_starts; /* of each image, and of the weights that it meets */
    packed_input packed;
    int64_t packed_size; /* of one matrix */
    const int64_t *quads;
    size_t column_parts;
    result_plan results;
    scratch zeros; /* whether any is not 0, and then that of each column */
    scratch rooms;
} product_plan;

static int64_t matrix_size(const integer_matrix *matrix) {
    return matrix->columns * matrix->runs * matrix->run_length;
}

static void pack_weights(const void *layout, const void *constant, void *packed) {
    const weight_layout *weights = layout;
    const integer_matrix *matrix = &weights->matrix;
    int64_t packed_size = weights->kernels->packed_size(matrix);
    for (int64_t index = 0; index < weights->matrices; index++) {
        weights->kernels->pack(
            matrix, (const uint8_t *)constant + weights->offset + index * matrix_size(matrix),
            (packed_matrix *)((char *)packed + index * packed_size));
    }
}

/* ---- Running ---- */

static const packed_matrix *matrix_at(const cpu_task *task, int64_t index) {
    const product_plan *plan = task->plan;
    return (const packed_matrix *)((const char *)task_packed(task, plan->packed) +
                                   index * plan->packed_size);
}

static canvas_form form_of(const cpu_task *task) {
    const product_plan *plan = task->plan;
    const ferry_operand *x = &task->node->inputs[PRODUCT_X];
    bool is_signed = plan->weights.kernels->signed_canvas;
    return (canvas_form){is_signed ? flip_to_signed(x) : flip_to_unsigned(x), false,
                         values_of(task, x).zero + flip_to_unsigned(x) -
                             (is_signed ? SIGN_FLIP : 0)};
}

/* The packed weights are i8, and keep their zero points. */
static void fill_tables(const cpu_task *task) {
    const product_plan *plan = task->plan;
    const integer_matrix *matrix = &plan->weights.matrix;
    parameters w = parameters_of(task, &task->node->inputs[PRODUCT_W]);
    uint32_t depth = (uint32_t)(matrix->runs * matrix->run_length);
    uint32_t *sums = task_scratch(task, plan->results.offsets, 0);
    int32_t *zeros = task_scratch(task, plan->zeros, 0);
    int32_t any = 0;
    for (int64_t index = 0; index < plan->weights.matrices; index++) {
        const int32_t *column_sums = matrix_at(task, index)->column_sums;
        int64_t first = index * matrix->columns;
        int64_t channel = first % plan->results.channels;
        for (int64_t column = 0; column < matrix->columns; column++) {
            int32_t zero = zero_at(&w, channel + column) - (int32_t)matrix->flip;
            sums[first + column] = (uint32_t)column_sums[column] - depth * (uint32_t)zero;
            zeros[1 + first + column] = zero;
            any |= zero;
        }
    }
    zeros[0] = any;
    fill_result_tables(task, &plan->results, plan->weights.matrices * matrix->columns,
                       form_of(task).padding);
}

static void multiply_columns(const cpu_task *task, integer_product *product, span columns,
                             epilogue_run *epilogue, int64_t first) {
    const product_plan *plan = task->plan;
    int64_t rows = product->windows.count;
    int64_t chunk = plan->weights.kernels->chunk;
    int64_t width =
        epilogue ? divide_up(divide_up(EPILOGUE_RESULTS, rows), chunk) * chunk : columns.end;
    for (; columns.first < columns.end; columns.first += width) {
        product->first_column = columns.first;
        product->end_column = smaller(columns.end, columns.first + width);
        plan->weights.kernels->multiply(product);
        rectangle finished = {first + columns.first, rows, product->end_column - columns.first,
                              product->results.stride};
        epilogue_finish_rows(epilogue, &finished, NULL, finished.stride);
    }
}

static void multiply_band(const cpu_task *task, int64_t item, span columns,
                          epilogue_run *epilogue) {
    const product_plan *plan = task->plan;
    const band_plan *bands = &plan->bands;
    const integer_matrix *matrix = &plan->weights.matrix;
    int64_t image = item / bands->bands;
    const uint8_t *x = task_input(task, PRODUCT_X);
    const int32_t *zeros = task_scratch(task, plan->zeros, 0);
    int64_t first_matrix = operand_position(&plan->w_starts, image) / matrix_size(matrix);
    canvas_form form = form_of(task);
    integer_windows windows = {0};
    int64_t position = 0;
    for (int64_t group = 0; group < plan->groups; group++) {
        const packed_matrix *packed = matrix_at(task, first_matrix + group);
        if (group == 0 || form.wide != packed->wide) {
            form.wide = packed->wide;
            position = band_windows(task, bands, x + operand_position(&plan->x_starts, image),
                                    item % bands->bands, form, &windows);
        }
        int64_t column = (first_matrix + group) * matrix->columns;
        int64_t first = (image * bands->output_size + position) * plan->results.channels +
                        group * matrix->columns;
        integer_product product = {
            .windows = {(const char *)windows.canvas + (group * matrix->channels << form.wide),
                        windows.corners, plan->quads, windows.count, matrix_quads(matrix)},
            .matrix = matrix,
            .packed = packed,
            .zeros = zeros[0] ? zeros + 1 + column : NULL,
            .room = task_scratch(task, plan->rooms, task->worker),
            .results = results_at(task, &plan->results, column, first)};
        multiply_columns(task, &product, columns, epilogue, first);
    }
}

static void run_product(const cpu_task *task) {
    const product_plan *plan = task->plan;
    size_t row_parts = task->count / plan->column_parts;
    span items =
        span_part(plan->bands.images * plan->bands.bands, 1, task->index % row_parts, row_parts);
    span columns = span_part(plan->weights.matrix.columns, plan->weights.kernels->chunk,
                             task->index / row_parts, plan->column_parts);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->results.epilogue, task);
    for (; items.first < items.end; items.first++) {
        multiply_band(task, items.first, columns, epilogue);
    }
}

/* ---- Planning ---- */

static const int64_t *quad_offsets(zone *zone, const product_plan *plan) {
    const integer_matrix *matrix = &plan->weights.matrix;
    const int64_t *taps = band_taps(zone, &plan->bands);
    int64_t *quads = ZONE_ARRAY(zone, int64_t, (size_t)matrix_quads(matrix));
    int64_t count = 0;
    for (int64_t run = 0; taps && quads && run < matrix->runs; run++) {
        for (int64_t at = 0; at < matrix->run_length; at += QUAD) {
            quads[count++] = taps[run * (matrix->run_length / matrix->channels)] + at;
        }
    }
    return quads;
}

/* Returns the number of tasks. */
static size_t share_out(cpu_planner *planner, product_plan *plan) {
    band_plan *bands = &plan->bands;
    const integer_matrix *matrix = &plan->weights.matrix;
    int64_t rows = bands->images * bands->output_size;
    int64_t weights = plan->groups * matrix_size(matrix);
    /* Reading the weights costs about as much as multiplying a few rows by them. */
    double work = (double)weights * (double)(rows + 4) * INTEGER_MULTIPLICATION_WORK;
    product_grid grid = product_grid_for(planner->runtime->simd, rows, matrix->columns,
                                         plan_tasks(planner, INT64_MAX, work));
    plan->column_parts = (size_t)smaller(
        (int64_t)grid.column_parts, divide_up(matrix->columns, planner->runtime->integer->chunk));
    size_t row_parts = grid.row_parts * grid.column_parts / plan->column_parts;
    /* Each band reads all of the weights, so more of them call for a larger one. */
    int64_t cache_size = (int64_t)thread_pool_cache_size(planner->runtime->pool);
    plan_bands(planner, bands, larger(LEAST_CANVAS, smaller(weights, cache_size / 4)), row_parts);
    size_t slices = plan_slices(planner, INT64_MAX, work) / plan->column_parts;
    return plan->column_parts *
           (size_t)smaller(bands->images * bands->bands, (int64_t)larger((int64_t)slices, 1));
}

static bool plan_product(cpu_planner *planner, product_plan *plan) {
    const integer_kernels *kernels = planner->runtime->integer;
    const ferry_operand *w = &planner->node->inputs[PRODUCT_W];
    weight_layout *weights = &plan->weights;
    if (matrix_size(&weights->matrix) > INT32_MAX) {
        return false;
    }
    weights->kernels = kernels;
    weights->matrix.flip = flip_to_signed(w);
    weights->matrices = operand_count(w) / matrix_size(&weights->matrix);
    weights->offset = w->offset;
    plan->packed_size = kernels->packed_size(&weights->matrix);
    plan->packed = plan_pack(planner, PRODUCT_W,
                             &(ferry_packing){(size_t)(weights->matrices * plan->packed_size),
                                              pack_weights, weights, sizeof *weights});
    size_t tasks = share_out(planner, plan);
    int64_t columns = weights->matrices * weights->matrix.columns;
    plan->quads = quad_offsets(planner->zone, plan);
    plan->results = plan_results(planner, columns);
    plan->zeros = plan_scratch(planner, 1, 1 + columns + INTEGER_SLACK);
    plan->rooms = plan_scratch(planner, planner->runtime->threads,
                               kernels->product_room(&weights->matrix) / (int64_t)sizeof(float));
    plan_dispatch(planner, fill_tables, 1, plan, sizeof *plan);
    plan_dispatch(planner, run_product, tasks, plan, sizeof *plan);
    return true;
}

bool plan_quantized_conv(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    const ferry_shape *w = &node->inputs[PRODUCT_W].shape;
    product_plan plan = {.groups = INTEGER_OF(node, "groups")};
    const band_plan *bands = &plan.bands;
    if (w->dims[1] == 1 && w->dims[0] == plan.groups) {
        return plan_quantized_depthwise(planner);
    }
    if (!bands_of_windows(node, w, &plan.bands)) {
        return false;
    }
    int64_t taps = axes_count(w, 2, w->rank);
    const window_axis *line = &bands->axes[SPATIAL_AXES - 1];
    int64_t run_taps = plan.groups == 1 && line->dilation == 1 ? line->size : 1;
    plan.weights.matrix = (integer_matrix){.columns = w->dims[0] / plan.groups,
                                           .channels = w->dims[1],
                                           .runs = taps / run_taps,
                                           .run_length = run_taps * w->dims[1],
                                           .column_stride = w->dims[1] * taps,
                                           .channel_stride = taps};
    plan.x_starts = (ferry_operand){.shape = FERRY_SHAPE(bands->images),
                                    .strides = {bands->input_size * bands->channels}};
    plan.w_starts = (ferry_operand){.shape = FERRY_SHAPE(bands->images)};
    return plan_product(planner, &plan);
}

/* The operand's matrix for each of the result's. */
static ferry_operand starts_of(const ferry_operand *operand, ferry_shape result) {
    ferry_operand matrices = operand_dense(operand->type, &operand->shape);
    matrices.shape.rank -= 2;
    result.rank -= 2;
    return operand_broadcast(&matrices, &result);
}

bool plan_quantized_matmul(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    const ferry_operand *y = &node->outputs[0];
    int64_t depth = length_from_end(&node->inputs[PRODUCT_X], 1);
    int64_t columns = length_from_end(y, 1);
    int64_t rows = length_from_end(y, 2);
    bool transposed = INTEGER_OF(node, "transpose_b");
    product_plan plan = {.groups = 1,
                         .x_starts = starts_of(&node->inputs[PRODUCT_X], y->shape),
                         .w_starts = starts_of(&node->inputs[PRODUCT_W], y->shape),
                         .weights.matrix = {.columns = columns,
                                            .channels = depth,
                                            .runs = 1,
                                            .run_length = depth,
                                            .column_stride = transposed ? depth : 1,
                                            .channel_stride = transposed ? 1 : columns}};
    int64_t batch = operand_count(&plan.x_starts);
    /* A batch against one matrix is one tall product. */
    plan.bands = operand_count(&node->inputs[PRODUCT_W]) == depth * columns
                     ? bands_of_rows(1, batch * rows, depth)
                     : bands_of_rows(batch, rows, depth);
    return plan_product(planner, &plan);
}
