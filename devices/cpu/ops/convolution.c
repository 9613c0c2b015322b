/* Convolution as a matrix product whose left operand is never built: with a row for each position
 * and a column for each channel and tap, it is read from the padded input through two tables. The
 * output channels fill the vectors, so narrow images waste nothing, and a tile of the result is
 * transposed on its way out. */
#include "devices/cpu/ops/matmul.h"
#include "devices/cpu/ops/planes.h"
#include "devices/cpu/walk.h"

#include <string.h>

enum {
    GROUPS_ATTRIBUTE = 4,
    CHUNK_ROWS = 240, /* a multiple of every set's lanes, and of the rows of a tile */
    CHUNK_COLUMNS = 192,
    GRADIENT_COLUMNS = 64,
    MOST_PHASES = 4096, /* each takes a step and tables of its own */
    WIDE_PLANE = 96     /* positions that fill vectors well enough, whatever the remainder */
};

/* The left operand of one group: row r, column k lies at
 * r / positions * image_stride + corners[r % positions] + depths[k]. */
typedef struct windows {
    size_t input;
    bool copied; /* to `copy`, since it needs padding */
    scratch copy;
    int64_t positions, rows, depth;
    int64_t image_stride, group_stride;
    const int64_t *corners, *depths;
} windows;

typedef struct convolution {
    geometry geometry;
    int64_t images, groups;
    int64_t inputs, outputs; /* channels in a group */
} convolution;

static const float *windows_data(const cpu_task *task, const windows *windows, int64_t group) {
    const float *data =
        windows->copied ? task_scratch(task, windows->copy, 0) : task_input(task, windows->input);
    return data + group * windows->group_stride;
}

/* The rows from `row` on that lie in one image, up to `end`. */
static int64_t run_in_image(const windows *windows, int64_t row, int64_t end) {
    return smaller(end - row, windows->positions - row % windows->positions);
}

static void list_rows(const windows *windows, span rows, int64_t *offsets) {
    for (int64_t row = rows.first; row < rows.end;) {
        const int64_t *corners = windows->corners + row % windows->positions;
        int64_t image = row / windows->positions * windows->image_stride;
        int64_t run = run_in_image(windows, row, rows.end);
        for (int64_t at = 0; at < run; at++) {
            *offsets++ = image + corners[at];
        }
        row += run;
    }
}

/* ---- Padding ---- */

typedef struct padding_plan {
    size_t input;
    scratch copy;
    int64_t planes, size, padded_size;
    ferry_operand places;
} padding_plan;

static void run_padding(const cpu_task *task) {
    const padding_plan *plan = task->plan;
    const float *source = task_input(task, plan->input);
    float *copy = task_scratch(task, plan->copy, 0);
    span planes = task_span(task, plan->planes, 1);
    int64_t at_once = divide_up(4096, plan->padded_size); /* so that the zeros stay in cache */
    for (int64_t plane = planes.first; plane < planes.end; plane += at_once) {
        int64_t count = smaller(at_once, planes.end - plane);
        memset(copy + plane * plan->padded_size, 0,
               (size_t)(count * plan->padded_size) * sizeof(float));
        walk_scatter(&plan->places, copy + plan->places.offset, plane * plan->size,
                     count * plan->size, source + plane * plan->size);
    }
}

/* Starts the windows over an input whose elements go to `places`, with a step to copy them there
 * unless they fill the box. */
static windows plan_source(cpu_planner *planner, size_t input, const lattice *places,
                           int64_t groups) {
    const ferry_shape *shape = &planner->node->inputs[input].shape;
    padding_plan plan = {.input = input,
                         .planes = shape->dims[0] * shape->dims[1],
                         .size = lattice_count(places),
                         .padded_size = lattice_extent(places)};
    windows windows = {.input = input,
                       .copied = plan.size != plan.padded_size,
                       .image_stride = shape->dims[1] * plan.padded_size,
                       .group_stride = shape->dims[1] / groups * plan.padded_size};
    if (windows.copied) {
        ferry_operand points = lattice_operand(places, plan.planes);
        plan.places = walk_merge_axes(&points);
        plan.copy = windows.copy = plan_scratch(planner, 1, plan.planes * plan.padded_size);
        double work = 2 * (double)(plan.planes * plan.padded_size);
        plan_step(planner, run_padding, plan_tasks(planner, plan.planes, work), &plan, sizeof plan);
    }
    return windows;
}

static void set_tables(cpu_planner *planner, windows *windows, int64_t images,
                       const lattice *corners, const lattice *taps, int64_t channels) {
    windows->positions = lattice_count(corners);
    windows->rows = images * windows->positions;
    windows->depth = channels * lattice_count(taps);
    windows->corners = lattice_offsets(planner->zone, corners, 1, 1);
    windows->depths = lattice_offsets(planner->zone, taps, channels, 1);
}

static windows plan_input_windows(cpu_planner *planner, const convolution *shape, size_t input) {
    lattice places = input_lattice(&shape->geometry);
    lattice corners = corner_lattice(&shape->geometry);
    lattice taps = tap_lattice(&shape->geometry);
    windows windows = plan_source(planner, input, &places, shape->groups);
    set_tables(planner, &windows, shape->images, &corners, &taps, shape->inputs);
    return windows;
}

/* ---- Windows times weights: the forward pass, and each phase of the input's gradient ---- */

typedef struct sweep_plan {
    windows windows;
    int64_t groups, columns;
    bool turned; /* the weights are in `turned_weights`, and otherwise the second input */
    scratch turned_weights;
    int64_t weight_group_stride, weight_column_stride;
    gemm_axis weight_depths;
    int64_t plane_size;    /* of the output */
    const int64_t *places; /* of each position in a plane, or NULL where they fill it */
    product_grid grid;
    int64_t tile_stride;
    scratch tiles;
} sweep_plan;

static void store_tile(const cpu_task *task, const float *tile, int64_t group, span rows,
                       span columns) {
    const sweep_plan *plan = task->plan;
    int64_t width = columns.end - columns.first;
    for (int64_t row = rows.first, run = 0; row < rows.end; row += run) {
        int64_t image = row / plan->windows.positions;
        int64_t position = row % plan->windows.positions;
        int64_t plane = (image * plan->groups + group) * plan->columns + columns.first;
        float *to = (float *)task_output(task, 0) + plane * plan->plane_size;
        const float *from = tile + (row - rows.first) * plan->tile_stride;
        run = run_in_image(&plan->windows, row, rows.end);
        if (!plan->places) {
            task->simd->transpose(to + position, plan->plane_size, from, plan->tile_stride, run,
                                  width);
            continue;
        }
        for (int64_t column = 0; column < width; column++, to += plan->plane_size) {
            for (int64_t at = 0; at < run; at++) {
                to[plan->places[position + at]] = from[at * plan->tile_stride + column];
            }
        }
    }
}

static void sweep_tile(const cpu_task *task, int64_t group, span rows, const int64_t *offsets,
                       span columns) {
    const sweep_plan *plan = task->plan;
    const float *weights =
        plan->turned ? task_scratch(task, plan->turned_weights, 0) : task_input(task, 1);
    const float *bias = task_input(task, 2);
    gemm product = {.rows = rows.end - rows.first,
                    .columns = columns.end - columns.first,
                    .depth = plan->windows.depth,
                    .a = windows_data(task, &plan->windows, group),
                    .a_rows.offsets = offsets,
                    .a_depths.offsets = plan->windows.depths,
                    .b = weights + group * plan->weight_group_stride +
                         columns.first * plan->weight_column_stride,
                    .b_depths = plan->weight_depths,
                    .b_column_stride = plan->weight_column_stride,
                    .c = task_scratch(task, plan->tiles, task->index),
                    .c_row_stride = plan->tile_stride,
                    .column_bias = bias ? bias + group * plan->columns + columns.first : NULL};
    task->simd->multiply(&product);
    store_tile(task, product.c, group, rows, columns);
}

static void run_sweep(const cpu_task *task) {
    const sweep_plan *plan = task->plan;
    size_t across = plan->grid.column_parts;
    span rows = span_part(plan->windows.rows, 1, task->index / across, plan->grid.row_parts);
    span columns = span_part(plan->columns, task->simd->lanes, task->index % across, across);
    for (int64_t row = rows.first; row < rows.end; row += CHUNK_ROWS) {
        span chunk = {row, smaller(row + CHUNK_ROWS, rows.end)};
        int64_t offsets[CHUNK_ROWS];
        list_rows(&plan->windows, chunk, offsets);
        for (int64_t group = 0; group < plan->groups; group++) {
            for (int64_t column = columns.first; column < columns.end; column += CHUNK_COLUMNS) {
                sweep_tile(task, group, chunk, offsets,
                           (span){column, smaller(column + CHUNK_COLUMNS, columns.end)});
            }
        }
    }
}

static size_t product_tasks(const cpu_planner *planner, const windows *windows, int64_t groups,
                            int64_t columns) {
    double results = (double)windows->rows * (double)(groups * larger(columns, SIMD_MAX_LANES));
    return plan_tasks(planner, INT64_MAX,
                      results * ((double)windows->depth * MULTIPLICATION_WORK + 2));
}

static void reserve_tiles(cpu_planner *planner, sweep_plan *plan, int64_t rows) {
    plan->tile_stride =
        divide_up(smaller(plan->columns, CHUNK_COLUMNS), SIMD_MAX_LANES) * SIMD_MAX_LANES;
    plan->tiles = plan_scratch(planner, planner->runtime->threads,
                               smaller(rows, CHUNK_ROWS) * plan->tile_stride);
}

static void add_sweep(cpu_planner *planner, sweep_plan *plan) {
    plan->grid =
        product_grid_for(planner->runtime->simd, plan->windows.rows, plan->columns,
                         product_tasks(planner, &plan->windows, plan->groups, plan->columns));
    plan_step(planner, run_sweep, plan->grid.row_parts * plan->grid.column_parts, plan,
              sizeof *plan);
}

static void plan_general(cpu_planner *planner, const convolution *shape) {
    sweep_plan plan = {.windows = plan_input_windows(planner, shape, 0),
                       .groups = shape->groups,
                       .columns = shape->outputs,
                       .weight_depths.stride = 1,
                       .plane_size = shape->geometry.output_size};
    plan.weight_column_stride = plan.windows.depth;
    plan.weight_group_stride = plan.windows.depth * shape->outputs;
    reserve_tiles(planner, &plan, plan.windows.rows);
    add_sweep(planner, &plan);
}

/* ---- The input's gradient ---- */

typedef struct turning_plan {
    int64_t filters, inputs, taps;
    scratch turned;
} turning_plan;

/* From [filter][input][tap] to [filter][tap][input]. */
static void run_turning(const cpu_task *task) {
    const turning_plan *plan = task->plan;
    span filters = task_span(task, plan->filters, 1);
    for (int64_t filter = filters.first; filter < filters.end; filter++) {
        int64_t first = filter * plan->inputs * plan->taps;
        task->simd->transpose((float *)task_scratch(task, plan->turned, 0) + first, plan->inputs,
                              (const float *)task_input(task, 1) + first, plan->taps, plan->inputs,
                              plan->taps);
    }
}

/* The input elements that are equal modulo the strides are reached by the same taps. Their gradient
 * is a convolution of the padded dy with those taps, backwards and with no stride. */
typedef struct phase {
    lattice places;        /* in the input */
    lattice weights;       /* the taps, in the filter */
    lattice corners, taps; /* in the padded dy */
} phase;

/* Where dy lies among the zeros that the taps can reach. */
static lattice_axis padded_dy(const window_axis *axis) {
    int64_t lead = larger((axis->size - 1) * axis->dilation - axis->before, 0) / axis->stride;
    int64_t length = larger(axis->output, (axis->input - 1 + axis->before) / axis->stride + 1);
    return (lattice_axis){axis->output, lead, 1, lead + length};
}

static void set_phase_axis(phase *phase, int index, const window_axis *axis, int64_t remainder) {
    lattice_axis dy = padded_dy(axis);
    lattice_axis weights = {0, 0, 1, axis->size};
    for (int64_t tap = 0; tap < axis->size; tap++) {
        if ((remainder + axis->before - tap * axis->dilation) % axis->stride == 0) {
            weights.first = weights.count == 0 ? tap : weights.first;
            weights.step = weights.count == 1 ? tap - weights.first : weights.step;
            weights.count++;
        }
    }
    int64_t count = divide_up(axis->input - remainder, axis->stride);
    int64_t first = (remainder + axis->before - weights.first * axis->dilation) / axis->stride;
    phase->places.axes[index] = (lattice_axis){count, remainder, axis->stride, axis->input};
    phase->weights.axes[index] = weights;
    phase->corners.axes[index] = (lattice_axis){count, 0, 1, dy.extent};
    phase->taps.axes[index] = (lattice_axis){
        weights.count, dy.first + first, -weights.step * axis->dilation / axis->stride, dy.extent};
}

static int64_t phases_along(const window_axis *axis) {
    return smaller(axis->stride, axis->input);
}

static void add_phase(cpu_planner *planner, const convolution *shape, sweep_plan *plan,
                      int64_t number) {
    phase phase;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const window_axis *axis = &shape->geometry.axes[index];
        set_phase_axis(&phase, index, axis, number % phases_along(axis));
        number /= phases_along(axis);
    }
    set_tables(planner, &plan->windows, shape->images, &phase.corners, &phase.taps, shape->outputs);
    plan->weight_depths.offsets =
        lattice_offsets(planner->zone, &phase.weights, shape->outputs, shape->inputs);
    if (plan->windows.positions < plan->plane_size) {
        plan->places = lattice_offsets(planner->zone, &phase.places, 1, 1);
    }
    add_sweep(planner, plan);
}

static bool plan_general_input_grad(cpu_planner *planner, const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    lattice places;
    int64_t phases = 1;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        places.axes[index] = padded_dy(&geometry->axes[index]);
        phases *= phases_along(&geometry->axes[index]);
    }
    if (phases > MOST_PHASES) {
        return false;
    }
    sweep_plan plan = {.windows = plan_source(planner, 0, &places, shape->groups),
                       .groups = shape->groups,
                       .columns = shape->inputs,
                       .turned = geometry->taps > 1,
                       .weight_group_stride = shape->outputs * geometry->taps * shape->inputs,
                       .weight_column_stride = 1,
                       .plane_size = geometry->input_size};
    if (plan.turned) {
        int64_t count = shape->groups * plan.weight_group_stride;
        plan.turned_weights = plan_scratch(planner, 1, count);
        turning_plan turning = {shape->groups * shape->outputs, shape->inputs, geometry->taps,
                                plan.turned_weights};
        plan_step(planner, run_turning, plan_tasks(planner, turning.filters, 4 * (double)count),
                  &turning, sizeof turning);
    }
    reserve_tiles(planner, &plan, shape->images * geometry->input_size);
    for (int64_t number = 0; number < phases && !planner->zone->failed; number++) {
        add_phase(planner, shape, &plan, number);
    }
    return true;
}

/* ---- The weights' gradient: the transposed windows times dy ---- */

typedef struct weight_plan {
    windows windows;
    int64_t groups, columns;
    size_t position_parts, depth_parts;
    scratch sums; /* [group][depth][column], for each part of the positions */
    scratch tiles;
} weight_plan;

static void load_dy_tile(const cpu_task *task, float *tile, int64_t group, span rows,
                         span columns) {
    const weight_plan *plan = task->plan;
    int64_t positions = plan->windows.positions;
    for (int64_t row = rows.first, run = 0; row < rows.end; row += run) {
        int64_t plane = (row / positions * plan->groups + group) * plan->columns + columns.first;
        run = run_in_image(&plan->windows, row, rows.end);
        task->simd->transpose(tile + (row - rows.first) * GRADIENT_COLUMNS, GRADIENT_COLUMNS,
                              (const float *)task_input(task, 0) + plane * positions +
                                  row % positions,
                              positions, columns.end - columns.first, run);
    }
}

static void run_weight_sums(const cpu_task *task) {
    const weight_plan *plan = task->plan;
    const windows *windows = &plan->windows;
    size_t part = task->index / plan->depth_parts;
    span rows = span_part(windows->rows, 1, part, plan->position_parts);
    span depths = span_part(windows->depth, 1, task->index % plan->depth_parts, plan->depth_parts);
    float *sums = task_scratch(task, plan->sums, part);
    float *tile = task_scratch(task, plan->tiles, task->index);
    int64_t offsets[GEMM_DEPTH];
    gemm product = {.rows = depths.end - depths.first,
                    .a_rows.offsets = windows->depths + depths.first,
                    .a_depths.offsets = offsets,
                    .b = tile,
                    .b_depths.stride = GRADIENT_COLUMNS,
                    .b_column_stride = 1,
                    .c_row_stride = plan->columns};
    for (int64_t row = rows.first; row < rows.end; row += GEMM_DEPTH, product.add = true) {
        span chunk = {row, smaller(row + GEMM_DEPTH, rows.end)};
        list_rows(windows, chunk, offsets);
        product.depth = chunk.end - chunk.first;
        for (int64_t group = 0; group < plan->groups; group++) {
            product.a = windows_data(task, windows, group);
            for (int64_t column = 0; column < plan->columns; column += GRADIENT_COLUMNS) {
                product.columns = smaller(GRADIENT_COLUMNS, plan->columns - column);
                product.c = sums + (group * windows->depth + depths.first) * plan->columns + column;
                load_dy_tile(task, tile, group, chunk, (span){column, column + product.columns});
                task->simd->multiply(&product);
            }
        }
    }
}

static void run_weight_totals(const cpu_task *task) {
    const weight_plan *plan = task->plan;
    int64_t depth = plan->windows.depth;
    span depths = task_span(task, depth, SIMD_MAX_LANES);
    for (int64_t group = 0; group < plan->groups; group++) {
        int64_t first = (group * depth + depths.first) * plan->columns;
        float *total = (float *)task_scratch(task, plan->sums, 0) + first;
        for (size_t part = 1; part < plan->position_parts; part++) {
            task->simd->accumulate(total, (float *)task_scratch(task, plan->sums, part) + first,
                                   (depths.end - depths.first) * plan->columns);
        }
        float *to = (float *)task_output(task, 0) + group * plan->columns * depth + depths.first;
        task->simd->transpose(to, depth, total, plan->columns, depths.end - depths.first,
                              plan->columns);
    }
}

static void plan_general_weight_grad(cpu_planner *planner, const convolution *shape) {
    weight_plan plan = {.windows = plan_input_windows(planner, shape, 1),
                        .groups = shape->groups,
                        .columns = shape->outputs};
    const windows *windows = &plan.windows;
    size_t tasks = product_tasks(planner, windows, plan.groups, plan.columns);
    /* Parts of the positions keep each thread on its own images, but each needs a copy of the
     * weights. They are taken as far as those copies stay small beside the activations. */
    int64_t weights = windows->depth * plan.columns;
    int64_t affordable = windows->rows * (shape->inputs + shape->outputs) / (4 * weights);
    plan.position_parts =
        (size_t)larger(1, smaller(smaller(affordable, windows->rows), (int64_t)tasks));
    while (tasks % plan.position_parts != 0) {
        plan.position_parts--;
    }
    plan.depth_parts = (size_t)smaller((int64_t)(tasks / plan.position_parts), windows->depth);
    tasks = plan.position_parts * plan.depth_parts;
    plan.sums = plan_scratch(planner, plan.position_parts, plan.groups * weights);
    plan.tiles =
        plan_scratch(planner, tasks, smaller(windows->rows, GEMM_DEPTH) * GRADIENT_COLUMNS);
    plan_step(planner, run_weight_sums, tasks, &plan, sizeof plan);
    double work = (double)(plan.groups * weights) * (double)(plan.position_parts + 1);
    plan_step(planner, run_weight_totals,
              plan_tasks(planner, divide_up(windows->depth, SIMD_MAX_LANES), work), &plan,
              sizeof plan);
}

/* ---- Choosing a method ---- */

static bool describe(const ferry_node *node, const ferry_operand *x, const ferry_operand *y,
                     const ferry_operand *weights, convolution *shape) {
    shape->images = x->shape.dims[0];
    shape->groups = node->attributes[GROUPS_ATTRIBUTE].integer;
    shape->inputs = x->shape.dims[1] / shape->groups;
    shape->outputs = y->shape.dims[1] / shape->groups;
    return geometry_of(node, &x->shape, &y->shape, &weights->shape, &shape->geometry);
}

static bool is_depthwise(const convolution *shape) {
    return shape->groups > 1 && shape->inputs == 1 && shape->outputs == 1;
}

/* Then each image is a plain product with the weights, with its positions along the vectors. */
static bool is_wide_pointwise(const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    int64_t size = geometry->input_size;
    return shape->groups == 1 && geometry->taps == 1 && geometry->output_size == size &&
           geometry->padded_size == size &&
           (size >= WIDE_PLANE || (size > SIMD_MAX_LANES && size % SIMD_MAX_LANES == 0));
}

static bool plan_pointwise(cpu_planner *planner, const convolution *shape, bool backward) {
    const ferry_node *node = planner->node;
    int64_t channels = backward ? shape->outputs : shape->inputs;
    ferry_operand images = operand_dense(
        FERRY_F32, &(ferry_shape){3, {shape->images, channels, shape->geometry.input_size}});
    ferry_operand weights =
        operand_dense(FERRY_F32, &(ferry_shape){2, {shape->outputs, shape->inputs}});
    images.buffer = node->inputs[0].buffer;
    images.offset = node->inputs[0].offset;
    weights.buffer = node->inputs[1].buffer;
    weights.offset = node->inputs[1].offset;
    return plan_products(planner, &weights, backward, &images, false,
                         node->input_count > 2 ? &node->inputs[2] : NULL);
}

bool plan_conv(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    convolution shape;
    if (!describe(node, &node->inputs[0], &node->outputs[0], &node->inputs[1], &shape)) {
        return false;
    }
    if (is_wide_pointwise(&shape)) {
        return plan_pointwise(planner, &shape, false);
    }
    if (is_depthwise(&shape)) {
        plan_depthwise(planner, &shape.geometry);
    } else {
        plan_general(planner, &shape);
    }
    return true;
}

bool plan_conv_input_grad(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    convolution shape;
    if (!describe(node, &node->outputs[0], &node->inputs[0], &node->inputs[1], &shape)) {
        return false;
    }
    if (is_wide_pointwise(&shape)) {
        return plan_pointwise(planner, &shape, true);
    }
    if (is_depthwise(&shape)) {
        plan_depthwise_input_grad(planner, &shape.geometry);
        return true;
    }
    return plan_general_input_grad(planner, &shape);
}

bool plan_conv_weight_grad(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    convolution shape;
    if (!describe(node, &node->inputs[1], &node->inputs[0], &node->outputs[0], &shape)) {
        return false;
    }
    if (is_depthwise(&shape)) {
        plan_depthwise_weight_grad(planner, &shape.geometry);
    } else {
        plan_general_weight_grad(planner, &shape);
    }
    return true;
}
