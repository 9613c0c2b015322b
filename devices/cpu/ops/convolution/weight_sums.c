/* The weights' gradient of any convolution: the transposed windows times dy. */
#include "devices/cpu/ops/convolution/windows.h"

typedef struct weight_plan {
    windows windows;
    int64_t groups, columns;
    size_t position_parts, depth_parts;
    /* [group][depth][column], for each part of the positions. A row has whole vectors. */
    scratch sums;
    int64_t sum_stride;
    const int64_t *places; /* of the rows of a tile, which holds one panel of dy's channels */
    own_array tiles;
} weight_plan;

static void load_dy_tile(const cpu_task *task, float *tile, int64_t group, span rows,
                         span columns) {
    const weight_plan *plan = task->plan;
    int64_t positions = plan->windows.positions;
    for (int64_t row = rows.first, run = 0; row < rows.end; row += run) {
        int64_t plane = (row / positions * plan->groups + group) * plan->columns + columns.first;
        run = run_in_image(&plan->windows, row, rows.end);
        simd_planes planes = {columns.end - columns.first, positions, run, plan->places,
                              tile + plan->places[row - rows.first]};
        task->simd->spread(&planes, (const float *)task_input(task, 0) + plane * positions +
                                        row % positions);
    }
}

static void run_weight_sums(const cpu_task *task) {
    const weight_plan *plan = task->plan;
    const windows *windows = &plan->windows;
    size_t part = task->index / plan->depth_parts;
    span rows = span_part(windows->rows, 1, part, plan->position_parts);
    span depths = span_part(windows->depth, 1, task->index % plan->depth_parts, plan->depth_parts);
    float *sums = task_scratch(task, plan->sums, part);
    float *tile = task_own(task, plan->tiles);
    int64_t panel = task->simd->gemm_columns;
    window_reader reader = windows_open(task, windows);
    int64_t offsets[MOST_LISTED_ROWS];
    gemm product = {.rows = depths.end - depths.first,
                    .a_rows.offsets = windows->depths + depths.first,
                    .a_depths.offsets = offsets,
                    .b = tile,
                    .b_depths.stride = panel,
                    .b_column_stride = 1,
                    .c_row_stride = plan->sum_stride};
    for (int64_t row = rows.first; row < rows.end; row += MOST_LISTED_ROWS, product.add = true) {
        span chunk = {row, smaller(row + MOST_LISTED_ROWS, rows.end)};
        list_rows(&reader, chunk, offsets);
        product.depth = chunk.end - chunk.first;
        for (int64_t group = 0; group < plan->groups; group++) {
            product.a = reader.data + group * windows->group_stride;
            for (int64_t column = 0; column < plan->columns; column += panel) {
                product.columns = smaller(panel, plan->sum_stride - column);
                product.c =
                    sums + (group * windows->depth + depths.first) * plan->sum_stride + column;
                load_dy_tile(task, tile, group, chunk,
                             (span){column, smaller(column + panel, plan->columns)});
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
        int64_t first = (group * depth + depths.first) * plan->sum_stride;
        float *total = (float *)task_scratch(task, plan->sums, 0) + first;
        for (size_t part = 1; part < plan->position_parts; part++) {
            task->simd->accumulate(total, (float *)task_scratch(task, plan->sums, part) + first,
                                   (depths.end - depths.first) * plan->sum_stride);
        }
        float *to = (float *)task_output(task, 0) + group * plan->columns * depth + depths.first;
        task->simd->transpose(to, depth, total, plan->sum_stride, depths.end - depths.first,
                              plan->columns);
    }
}

bool plan_weight_sums(cpu_planner *planner, const convolution *shape) {
    weight_plan plan = {.windows = plan_input_windows(planner, shape, 1),
                        .groups = shape->groups,
                        .columns = shape->outputs};
    const windows *windows = &plan.windows;
    const simd_kernels *simd = planner->runtime->simd;
    int64_t tile_rows = smaller(windows->rows, MOST_LISTED_ROWS);
    lattice tile = {{{1, 0, 1, 1}, {1, 0, 1, 1}, {tile_rows, 0, 1, tile_rows}}};
    plan.places = lattice_offsets(planner->zone, &tile, 1, simd->gemm_columns);
    plan.sum_stride = divide_up(plan.columns, simd->lanes) * simd->lanes;
    size_t tasks = product_tasks(planner, windows, plan.groups, plan.columns);
    /* Parts of the positions keep each thread on its own images, but each needs a copy of the
     * weights. They are taken as far as those copies stay small beside the activations. */
    int64_t weights = windows->depth * plan.sum_stride;
    int64_t affordable = windows->rows * (shape->inputs + shape->outputs) / (4 * weights);
    plan.position_parts =
        (size_t)larger(1, smaller(smaller(affordable, windows->rows), (int64_t)tasks));
    while (tasks % plan.position_parts != 0) {
        plan.position_parts--;
    }
    plan.depth_parts = (size_t)smaller((int64_t)(tasks / plan.position_parts), windows->depth);
    if (tasks > 1 &&
        plan.depth_parts == 1) { /* so that a fast core can take over from a slow one */
        int64_t slices = smaller(affordable / 2, windows->rows / MOST_LISTED_ROWS) / (int64_t)tasks;
        plan.position_parts *= (size_t)larger(1, smaller(slices, MOST_SLICES));
    }
    tasks = plan.position_parts * plan.depth_parts;
    plan.sums = plan_scratch(planner, plan.position_parts, plan.groups * weights);
    int64_t room = 0;
    plan.tiles = add_own_array(&room, tile_rows * simd->gemm_columns);
    plan_with_room(planner, run_weight_sums, tasks, &plan, sizeof plan, room);
    double work = (double)(plan.groups * weights) * (double)(plan.position_parts + 1);
    plan_dispatch(planner, run_weight_totals,
                  plan_tasks(planner, divide_up(windows->depth, SIMD_MAX_LANES), work), &plan,
                  sizeof plan);
    return true;
}
