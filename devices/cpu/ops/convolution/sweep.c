/* Windows times weights: the forward pass of any convolution, and its input's gradient. The output
 * channels fill the vectors, so narrow images waste nothing, and a tile of the result is transposed
 * on its way out.
 *
 * A row of the windows is a cell of the result. In the forward pass that is one position. In the
 * gradient it is a box as large as the strides, each of whose positions is a phase with taps of its
 * own, so that no zeros are multiplied. */
#include "devices/cpu/ops/convolution/windows.h"
#include "devices/cpu/ops/matmul.h"

#include <string.h>

enum {
    CHUNK_ROWS = 240, /* a multiple of every set's lanes, and of the rows of a tile */
    CHUNK_COLUMNS = 192,
    CHUNK_POSITIONS = 8 * CHUNK_ROWS,
    MOST_PHASES = 4096 /* each takes tables of its own */
};

_Static_assert((int)CHUNK_ROWS <= MOST_LISTED_ROWS, "a chunk is listed at once");

typedef struct phase {
    int64_t depth;
    const int64_t *depths; /* as in `windows` */
    gemm_axis weight_depths;
} phase;

typedef struct sweep_plan {
    windows windows;
    int64_t groups, columns;
    bool turned; /* the weights are in `turned_weights`, and otherwise the second input */
    scratch turned_weights;
    int64_t weight_group_stride, weight_column_stride;
    const phase *phases; /* those that have taps */
    int64_t phase_count;
    /* A line is the fewest cells whose positions are adjacent in a plane. */
    int64_t line_cells, line_positions, plane_size;
    product_grid grid;
    /* A tile has a row for each cell, with `chunk_columns` floats for each phase. Those without
     * taps share one more such slot, which holds zeros. */
    int64_t chunk_rows, chunk_columns, tile_stride;
    const int64_t *places; /* in the tile, of the positions from the start of a line on */
    own_array offsets, tiles;
    const epilogue *epilogue;
} sweep_plan;

typedef struct sweep_run {
    window_reader reader;
    float *tile;
    int64_t *offsets;
    epilogue_run *epilogue;
} sweep_run;

static void store_tile(const cpu_task *task, const sweep_run *sweep, int64_t group, span rows,
                       span columns) {
    const sweep_plan *plan = task->plan;
    for (int64_t row = rows.first, run = 0; row < rows.end; row += run) {
        run = run_in_image(&plan->windows, row, rows.end);
        int64_t image = row / plan->windows.positions;
        int64_t first = row % plan->windows.positions / plan->line_cells * plan->line_positions;
        int64_t plane = (image * plan->groups + group) * plan->columns + columns.first;
        simd_planes planes = {
            columns.end - columns.first, plan->plane_size,
            smaller(run / plan->line_cells * plan->line_positions, plan->plane_size - first),
            plan->places, sweep->tile + (row - rows.first) * plan->tile_stride};
        store_planes(task, sweep->epilogue, &planes, plane * plan->plane_size + first);
    }
}

static void sweep_tile(const cpu_task *task, const sweep_run *sweep, int64_t group, span rows,
                       span columns) {
    const sweep_plan *plan = task->plan;
    const float *weights =
        plan->turned ? task_scratch(task, plan->turned_weights, 0) : task_input(task, 1);
    const float *bias = task_input(task, 2);
    gemm product = {.rows = rows.end - rows.first,
                    .columns = columns.end - columns.first,
                    .a = sweep->reader.data + group * plan->windows.group_stride,
                    .a_rows.offsets = sweep->offsets,
                    .b = weights + group * plan->weight_group_stride +
                         columns.first * plan->weight_column_stride,
                    .b_column_stride = plan->weight_column_stride,
                    .c_row_stride = plan->tile_stride,
                    .roomy = true,
                    .column_bias = bias ? bias + group * plan->columns + columns.first : NULL};
    for (int64_t index = 0; index < plan->phase_count; index++) {
        const phase *phase = &plan->phases[index];
        product.depth = phase->depth;
        product.a_depths.offsets = phase->depths;
        product.b_depths = phase->weight_depths;
        product.c = sweep->tile + index * plan->chunk_columns;
        task->simd->multiply(&product);
    }
    store_tile(task, sweep, group, rows, columns);
}

static void run_sweep(const cpu_task *task) {
    const sweep_plan *plan = task->plan;
    size_t across = plan->grid.column_parts;
    span rows =
        span_part(plan->windows.rows, plan->line_cells, task->index / across, plan->grid.row_parts);
    span columns = span_part(plan->columns, task->simd->lanes, task->index % across, across);
    epilogue_run epilogue;
    sweep_run sweep = {windows_open(task, &plan->windows), task_own(task, plan->tiles),
                       task_own(task, plan->offsets),
                       epilogue_begin(&epilogue, plan->epilogue, task)};
    if (plan->tile_stride > plan->phase_count * plan->chunk_columns) {
        memset(sweep.tile, 0, (size_t)(plan->chunk_rows * plan->tile_stride) * sizeof(float));
    }
    for (int64_t row = rows.first; row < rows.end; row += plan->chunk_rows) {
        span chunk = {row, smaller(row + plan->chunk_rows, rows.end)};
        list_rows(&sweep.reader, chunk, sweep.offsets);
        for (int64_t group = 0; group < plan->groups; group++) {
            for (int64_t first = columns.first; first < columns.end; first += plan->chunk_columns) {
                sweep_tile(task, &sweep, group, chunk,
                           (span){first, smaller(first + plan->chunk_columns, columns.end)});
            }
        }
    }
}

/* `phases` counts those without taps too. Returns the places, for the caller to fill. */
static int64_t *lay_out_tiles(cpu_planner *planner, sweep_plan *plan, int64_t phases) {
    const simd_kernels *simd = planner->runtime->simd;
    int64_t slots = larger(plan->phase_count + (plan->phase_count < phases), 1);
    int64_t rows = smaller(smaller(CHUNK_ROWS, CHUNK_POSITIONS / phases), plan->windows.rows);
    int64_t panels = larger(CHUNK_COLUMNS / slots / simd->gemm_columns, 1);
    plan->chunk_rows = larger(rows / plan->line_cells, 1) * plan->line_cells;
    plan->chunk_columns =
        smaller(panels * simd->gemm_columns, divide_up(plan->columns, simd->lanes) * simd->lanes);
    plan->tile_stride = slots * plan->chunk_columns;
    int64_t *places = ZONE_ARRAY(planner->zone, int64_t, (size_t)(plan->chunk_rows * phases));
    plan->places = places;
    return places;
}

static void add_sweep(cpu_planner *planner, sweep_plan *plan) {
    plan->grid =
        product_grid_for(planner->runtime->simd, plan->windows.rows, plan->columns,
                         product_tasks(planner, &plan->windows, plan->groups, plan->columns));
    if (plan->grid.row_parts > 1) { /* so that a fast core can take over from a slow one */
        int64_t chunks =
            plan->windows.rows / (int64_t)plan->grid.row_parts / (2 * plan->chunk_rows);
        plan->grid.row_parts *= (size_t)larger(1, smaller(chunks, MOST_SLICES));
    }
    size_t tasks = plan->grid.row_parts * plan->grid.column_parts;
    plan->epilogue = epilogue_take(planner);
    int64_t room = 0;
    plan->offsets =
        add_own_array(&room, plan->chunk_rows * (int64_t)(sizeof(int64_t) / sizeof(float)));
    plan->tiles = add_own_array(&room, plan->chunk_rows * plan->tile_stride);
    plan_with_room(planner, run_sweep, tasks, plan, sizeof *plan, room);
}

static void plan_forward(cpu_planner *planner, const convolution *shape) {
    windows windows = plan_input_windows(planner, shape, 0);
    phase only = {windows.depth, windows.depths, {.stride = 1}};
    sweep_plan plan = {.windows = windows,
                       .groups = shape->groups,
                       .columns = shape->outputs,
                       .weight_group_stride = windows.depth * shape->outputs,
                       .weight_column_stride = windows.depth,
                       .phases = zone_copy(planner->zone, &only, sizeof only),
                       .phase_count = 1,
                       .line_cells = 1,
                       .line_positions = 1,
                       .plane_size = shape->geometry.output_size};
    int64_t *places = lay_out_tiles(planner, &plan, 1);
    for (int64_t row = 0; places && row < plan.chunk_rows; row++) {
        places[row] = row * plan.tile_stride;
    }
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

static int64_t phases_along(const window_axis *axis) {
    return smaller(axis->stride, axis->input);
}

static int64_t cells_along(const window_axis *axis) {
    return divide_up(axis->input, axis->stride);
}

/* Where dy lies among the zeros that the taps can reach. */
static lattice_axis padded_dy(const window_axis *axis) {
    int64_t lead = larger((axis->size - 1) * axis->dilation - axis->before, 0) / axis->stride;
    int64_t reach = cells_along(axis) + (phases_along(axis) - 1 + axis->before) / axis->stride;
    return (lattice_axis){axis->output, lead, 1, lead + larger(axis->output, reach)};
}

/* The input elements that are equal modulo the stride are reached by the same taps. Their gradient
 * is a convolution of the padded dy with those taps, backwards and with no stride. Gives the taps
 * in the filter and in dy. */
static void find_taps(const window_axis *axis, int64_t remainder, lattice_axis *weights,
                      lattice_axis *taps) {
    lattice_axis dy = padded_dy(axis);
    *weights = (lattice_axis){0, 0, 1, axis->size};
    for (int64_t tap = 0; tap < axis->size; tap++) {
        if ((remainder + axis->before - tap * axis->dilation) % axis->stride == 0) {
            weights->first = weights->count == 0 ? tap : weights->first;
            weights->step = weights->count == 1 ? tap - weights->first : weights->step;
            weights->count++;
        }
    }
    int64_t first = (remainder + axis->before - weights->first * axis->dilation) / axis->stride;
    *taps = (lattice_axis){weights->count, dy.first + first,
                           -weights->step * axis->dilation / axis->stride, dy.extent};
}

static phase phase_of(zone *zone, const convolution *shape, int64_t number) {
    lattice weights;
    lattice taps;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const window_axis *axis = &shape->geometry.axes[index];
        find_taps(axis, number % phases_along(axis), &weights.axes[index], &taps.axes[index]);
        number /= phases_along(axis);
    }
    return (phase){shape->outputs * lattice_count(&taps),
                   lattice_offsets(zone, &taps, shape->outputs, 1),
                   {.offsets = lattice_offsets(zone, &weights, shape->outputs, shape->inputs)}};
}

/* Sets the plan's phases. Returns each one's slot in a cell, or -1 where it has no taps. */
static const int32_t *list_phases(zone *zone, const convolution *shape, int64_t count,
                                  sweep_plan *plan) {
    phase *phases = ZONE_ARRAY(zone, phase, (size_t)count);
    int32_t *slots = zone_indices(zone, (size_t)count);
    for (int64_t number = 0; number < count && !zone->failed; number++) {
        phase phase = phase_of(zone, shape, number);
        if (phase.depth) {
            slots[number] = (int32_t)plan->phase_count;
            phases[plan->phase_count++] = phase;
        }
    }
    plan->phases = phases;
    return slots;
}

/* With any stride, a line is one cell along the first axis that is longer than 1. */
static void set_lines(const geometry *geometry, int64_t phases, sweep_plan *plan) {
    const window_axis *axis = geometry->axes;
    while (phases > 1 && axis->input == 1) {
        axis++;
    }
    plan->line_cells = phases > 1 ? plan->windows.positions / cells_along(axis) : 1;
    plan->line_positions = phases > 1 ? plan->plane_size / axis->input * phases_along(axis) : 1;
}

static int64_t place_of(const geometry *geometry, const sweep_plan *plan, const int32_t *slots,
                        int64_t position) {
    int64_t cell = 0;
    int64_t number = 0;
    int64_t cells = 1;
    int64_t phases = 1;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const window_axis *axis = &geometry->axes[index];
        cell += position % axis->input / axis->stride * cells;
        number += position % axis->input % axis->stride * phases;
        cells *= cells_along(axis);
        phases *= phases_along(axis);
        position /= axis->input;
    }
    return cell * plan->tile_stride +
           (slots[number] < 0 ? plan->phase_count : slots[number]) * plan->chunk_columns;
}

static void add_turning(cpu_planner *planner, const convolution *shape, sweep_plan *plan) {
    int64_t count = shape->groups * plan->weight_group_stride;
    plan->turned = true;
    plan->turned_weights = plan_scratch(planner, 1, count);
    turning_plan turning = {shape->groups * shape->outputs, shape->inputs, shape->geometry.taps,
                            plan->turned_weights};
    plan_dispatch(planner, run_turning, plan_tasks(planner, turning.filters, 4 * (double)count),
                  &turning, sizeof turning);
}

static bool plan_backward(cpu_planner *planner, const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    lattice dy;
    lattice corners;
    int64_t phases = 1;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        const window_axis *axis = &geometry->axes[index];
        dy.axes[index] = padded_dy(axis);
        corners.axes[index] = (lattice_axis){cells_along(axis), 0, 1, dy.axes[index].extent};
        phases *= phases_along(axis);
    }
    if (phases > MOST_PHASES) {
        return false;
    }
    sweep_plan plan = {.windows = plan_windows(planner, 0, &dy, &corners, shape->groups),
                       .groups = shape->groups,
                       .columns = shape->inputs,
                       .weight_group_stride = shape->outputs * geometry->taps * shape->inputs,
                       .weight_column_stride = 1,
                       .plane_size = geometry->input_size};
    plan.windows.depth = shape->outputs * geometry->taps + phases; /* of all phases, for the work */
    if (geometry->taps > 1) {
        add_turning(planner, shape, &plan);
    }
    const int32_t *slots = list_phases(planner->zone, shape, phases, &plan);
    set_lines(geometry, phases, &plan);
    int64_t *places = lay_out_tiles(planner, &plan, phases);
    int64_t count =
        smaller(plan.chunk_rows / plan.line_cells * plan.line_positions, plan.plane_size);
    for (int64_t position = 0; position < count && !planner->zone->failed; position++) {
        places[position] = place_of(geometry, &plan, slots, position);
    }
    add_sweep(planner, &plan);
    return true;
}

bool plan_sweep(cpu_planner *planner, const convolution *shape) {
    if (shape->pass == CONV_INPUT_GRAD) {
        return plan_backward(planner, shape);
    }
    plan_forward(planner, shape);
    return true;
}
