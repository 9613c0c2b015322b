#include "devices/cpu/ops/convolution/windows.h"

#include "devices/cpu/ops/matmul.h"

#include <string.h>

const float *windows_data(const cpu_task *task, const windows *windows, int64_t group) {
    const float *data =
        windows->copied ? task_scratch(task, windows->copy, 0) : task_input(task, windows->input);
    return data + group * windows->group_stride;
}

int64_t run_in_image(const windows *windows, int64_t row, int64_t end) {
    return smaller(end - row, windows->positions - row % windows->positions);
}

void list_rows(const windows *windows, span rows, int64_t *offsets) {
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
    int64_t planes, size, padded_size, width;
    const int64_t *rows; /* where each of a plane's starts in the copy */
} padding_plan;

static void run_padding(const cpu_task *task) {
    const padding_plan *plan = task->plan;
    const float *source = task_input(task, plan->input);
    float *copy = task_scratch(task, plan->copy, 0);
    span planes = task_span(task, plan->planes, 1);
    int64_t rows = plan->size / plan->width;
    int64_t at_once = divide_up(2048, plan->padded_size); /* so that the zeros stay in cache */
    for (int64_t plane = planes.first; plane < planes.end;) {
        int64_t end = smaller(plane + at_once, planes.end);
        memset(copy + plane * plan->padded_size, 0,
               (size_t)((end - plane) * plan->padded_size) * sizeof(float));
        for (; plane < end; plane++) {
            simd_rows data = {rows, plan->width, source + plane * plan->size, NULL,
                              copy + plane * plan->padded_size};
            task->simd->place_rows(&data, plan->rows);
        }
    }
}

windows plan_source(cpu_planner *planner, size_t input, const lattice *places, int64_t groups) {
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
        lattice rows = *places;
        plan.width = rows.axes[SPATIAL_AXES - 1].count;
        rows.axes[SPATIAL_AXES - 1].count = 1;
        plan.rows = lattice_offsets(planner->zone, &rows, 1, 1);
        plan.copy = windows.copy = plan_scratch(planner, 1, plan.planes * plan.padded_size);
        double work = 2 * (double)(plan.planes * plan.padded_size);
        plan_step(planner, run_padding, plan_tasks(planner, plan.planes, work), &plan, sizeof plan);
    }
    return windows;
}

void set_corners(cpu_planner *planner, windows *windows, int64_t images, const lattice *corners) {
    windows->positions = lattice_count(corners);
    windows->rows = images * windows->positions;
    windows->corners = lattice_offsets(planner->zone, corners, 1, 1);
}

windows plan_input_windows(cpu_planner *planner, const convolution *shape, size_t input) {
    lattice places = input_lattice(&shape->geometry);
    lattice corners = corner_lattice(&shape->geometry);
    lattice taps = tap_lattice(&shape->geometry);
    windows windows = plan_source(planner, input, &places, shape->groups);
    set_corners(planner, &windows, shape->images, &corners);
    windows.depth = shape->inputs * shape->geometry.taps;
    windows.depths = lattice_offsets(planner->zone, &taps, shape->inputs, 1);
    return windows;
}

size_t product_tasks(const cpu_planner *planner, const windows *windows, int64_t groups,
                     int64_t columns) {
    double results = (double)windows->rows * (double)(groups * larger(columns, SIMD_MAX_LANES));
    return plan_tasks(planner, INT64_MAX,
                      results * ((double)windows->depth * MULTIPLICATION_WORK + 2));
}
