/* Windows times weights: the forward pass of any convolution, and each phase of its input's
 * gradient. The output channels fill the vectors, so narrow images waste nothing, and a tile of the
 * result is transposed on its way out. */
#include "devices/cpu/ops/convolution/windows.h"
#include "devices/cpu/ops/matmul.h"

enum {
    CHUNK_ROWS = 240, /* a multiple of every set's lanes, and of the rows of a tile */
    CHUNK_COLUMNS = 192,
    MOST_PHASES = 4096 /* each takes a step and tables of its own */
};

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

static void plan_forward(cpu_planner *planner, const convolution *shape) {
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

static bool plan_backward(cpu_planner *planner, const convolution *shape) {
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

bool plan_sweep(cpu_planner *planner, const convolution *shape) {
    if (shape->pass == CONV_INPUT_GRAD) {
        return plan_backward(planner, shape);
    }
    plan_forward(planner, shape);
    return true;
}
