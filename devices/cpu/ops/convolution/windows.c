#include "devices/cpu/ops/convolution/windows.h"

#include "devices/cpu/ops/matmul.h"

#include <string.h>

/* `copy` holds the zeros already. */
static void pad_planes(const cpu_task *task, const windows *windows, span planes, float *copy) {
    const float *source = task_input(task, windows->input);
    simd_rows data = {.rows = windows->size / windows->width, .length = windows->width};
    for (int64_t plane = planes.first; plane < planes.end; plane++) {
        data.x = source + plane * windows->size;
        data.result = copy + (plane - planes.first) * windows->padded_size;
        task->simd->place_rows(&data, windows->row_places);
    }
}

static void run_padding(const cpu_task *task) {
    const windows *windows = task->plan;
    span planes = task_span(task, windows->rows / windows->positions * windows->channels, 1);
    int64_t at_once = divide_up(2048, windows->padded_size); /* so that the zeros stay in cache */
    for (int64_t plane = planes.first; plane < planes.end; plane += at_once) {
        int64_t end = smaller(plane + at_once, planes.end);
        float *copy = (float *)task_scratch(task, windows->copy, 0) + plane * windows->padded_size;
        memset(copy, 0, (size_t)((end - plane) * windows->padded_size) * sizeof(float));
        pad_planes(task, windows, (span){plane, end}, copy);
    }
}

window_reader windows_open(const cpu_task *task, const windows *windows) {
    window_reader reader = {task, windows, task_input(task, windows->input), 0, 0};
    if (windows->row_places) {
        reader.data = task_scratch(task, windows->copy, windows->ring ? task->worker : 0);
    }
    return reader;
}

/* Returns the image's offset. */
static int64_t reach_image(window_reader *reader, int64_t image) {
    const windows *windows = reader->windows;
    int64_t stride = windows->channels * windows->padded_size;
    if (!windows->ring) {
        return image * stride;
    }
    int64_t offset = image % windows->ring * stride;
    if (image >= reader->next_image) {
        float *copy =
            (float *)task_scratch(reader->task, windows->copy, reader->task->worker) + offset;
        if (reader->padded++ < windows->ring) {
            memset(copy, 0, (size_t)stride * sizeof(float));
        }
        pad_planes(reader->task, windows,
                   (span){image * windows->channels, (image + 1) * windows->channels}, copy);
        reader->next_image = image + 1;
    }
    return offset;
}

int64_t run_in_image(const windows *windows, int64_t row, int64_t end) {
    return smaller(end - row, windows->positions - row % windows->positions);
}

void list_rows(window_reader *reader, span rows, int64_t *offsets) {
    const windows *windows = reader->windows;
    for (int64_t row = rows.first; row < rows.end;) {
        const int64_t *corners = windows->corners + row % windows->positions;
        int64_t image = reach_image(reader, row / windows->positions);
        int64_t run = run_in_image(windows, row, rows.end);
        for (int64_t at = 0; at < run; at++) {
            *offsets++ = image + corners[at];
        }
        row += run;
    }
}

static void plan_padding(cpu_planner *planner, windows *windows, lattice rows, int64_t images) {
    size_t threads = planner->runtime->threads;
    int64_t ring = (MOST_LISTED_ROWS - 1) / windows->positions + 2;
    int64_t image_size = windows->channels * windows->padded_size;
    rows.axes[SPATIAL_AXES - 1].count = 1;
    windows->row_places = lattice_offsets(planner->zone, &rows, 1, 1);
    if (ring * (int64_t)threads <= images) {
        windows->ring = ring;
        windows->copy = plan_scratch(planner, threads, ring * image_size);
        return;
    }
    windows->copy = plan_scratch(planner, 1, images * image_size);
    size_t tasks =
        plan_tasks(planner, images * windows->channels, 2 * (double)(images * image_size));
    plan_dispatch(planner, run_padding, tasks, windows, sizeof *windows);
}

windows plan_windows(cpu_planner *planner, size_t input, const lattice *places,
                     const lattice *corners, int64_t groups) {
    const ferry_shape *shape = &planner->node->inputs[input].shape;
    windows windows = {.input = input,
                       .positions = lattice_count(corners),
                       .rows = shape->dims[0] * lattice_count(corners),
                       .corners = lattice_offsets(planner->zone, corners, 1, 1),
                       .channels = shape->dims[1],
                       .group_stride = shape->dims[1] / groups * lattice_extent(places),
                       .size = lattice_count(places),
                       .padded_size = lattice_extent(places),
                       .width = places->axes[SPATIAL_AXES - 1].count};
    if (windows.size != windows.padded_size) {
        plan_padding(planner, &windows, *places, shape->dims[0]);
    }
    return windows;
}

windows plan_input_windows(cpu_planner *planner, const convolution *shape, size_t input) {
    lattice places = input_lattice(&shape->geometry);
    lattice corners = corner_lattice(&shape->geometry);
    lattice taps = tap_lattice(&shape->geometry);
    windows windows = plan_windows(planner, input, &places, &corners, shape->groups);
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
