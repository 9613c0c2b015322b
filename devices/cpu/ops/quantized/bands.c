#include "devices/cpu/ops/quantized/bands.h"

#include "kernels/quantized.h"

#include <string.h>

static const window_axis unit_axis = {1, 1, 1, 1, 1, 0, 0, 1};

band_plan bands_of_rows(int64_t matrices, int64_t rows, int64_t length) {
    return (band_plan){.axes = {{rows, rows, 1, 1, 1, 0, 0, rows}, unit_axis, unit_axis},
                       .images = matrices,
                       .channels = length,
                       .input_size = rows,
                       .output_size = rows};
}

bool bands_of_windows(const ferry_node *node, const ferry_shape *size, band_plan *plan) {
    ferry_shape x = channels_first(node->inputs[0].shape);
    ferry_shape y = channels_first(node->outputs[0].shape);
    geometry geometry;
    if (!geometry_of(node, &x, &y, size, &geometry)) {
        return false;
    }
    if (geometry.taps == 1 && geometry.padded_size == geometry.input_size &&
        geometry.output_size == geometry.input_size) {
        *plan = bands_of_rows(1, x.dims[0] * geometry.input_size, x.dims[1]);
        return true;
    }
    *plan = (band_plan){.images = x.dims[0],
                        .channels = x.dims[1],
                        .input_size = geometry.input_size,
                        .output_size = geometry.output_size};
    /* The first axis that is more than a point moves to the front. */
    int first = 0;
    while (first < SPATIAL_AXES - 1 && geometry.axes[first].padded == 1) {
        first++;
    }
    memcpy(plan->axes, geometry.axes, sizeof plan->axes);
    plan->axes[first] = geometry.axes[0];
    plan->axes[0] = geometry.axes[first];
    return true;
}

/* The padded input that so many windows cover along an axis. */
static int64_t reach_of(const window_axis *axis, int64_t windows) {
    return (windows - 1) * axis->stride + (axis->size - 1) * axis->dilation + 1;
}

/* In elements of the canvas. */
static int64_t step_of(const band_plan *plan, int axis) {
    int64_t step = plan->channels;
    while (++axis < SPATIAL_AXES) {
        step *= plan->axes[axis].padded;
    }
    return step;
}

static geometry band_geometry(const band_plan *plan) {
    geometry band = {.taps = 0};
    memcpy(band.axes, plan->axes, sizeof band.axes);
    band.axes[0].output = plan->rows;
    return band;
}

void plan_bands(cpu_planner *planner, band_plan *plan, int64_t elements, size_t parts) {
    const window_axis *down = &plan->axes[0];
    plan->kernels = planner->runtime->integer;
    /* Neighbouring bands both copy the rows that they share, which should be the lesser part. */
    int64_t shared = larger(0, reach_of(down, 1) - down->stride);
    int64_t rows =
        larger(1, larger(elements / step_of(plan, 0) - shared, 2 * shared) / down->stride);
    int64_t bands = divide_up(down->output, rows);
    if (plan->images % (int64_t)parts != 0) {
        bands = divide_up(bands, (int64_t)parts) * (int64_t)parts;
    }
    int64_t grain = plan->output_size == down->output ? plan->kernels->tile_rows : 1;
    plan->rows = smaller(down->output, divide_up(divide_up(down->output, bands), grain) * grain);
    plan->bands = divide_up(down->output, plan->rows);
    geometry band = band_geometry(plan);
    lattice corners = corner_lattice(&band);
    plan->corners = lattice_offsets(planner->zone, &corners, 1, plan->channels);
    /* Whether elements are wide is not known before the weights are packed. */
    int64_t halves = reach_of(down, plan->rows) * step_of(plan, 0) + INTEGER_SLACK;
    plan->canvases = plan_scratch(planner, planner->runtime->threads, divide_up(halves, 2));
}

int64_t *band_taps(zone *zone, const band_plan *plan) {
    geometry band = band_geometry(plan);
    lattice taps = tap_lattice(&band);
    return lattice_offsets(zone, &taps, 1, plan->channels);
}

typedef struct painter {
    const band_plan *plan;
    canvas_form form;
    char *next;
} painter;

static void paint_padding(painter *painter, int64_t count) {
    if (painter->form.wide) {
        int16_t *halves = (int16_t *)painter->next;
        for (int64_t at = 0; at < count; at++) {
            halves[at] = (int16_t)painter->form.padding;
        }
    } else if (count > 0) {
        memset(painter->next, (uint8_t)painter->form.padding, (size_t)count);
    }
    painter->next += count << painter->form.wide;
}

/* Paints some positions of a padded axis, each with all of the later axes. */
static void paint(painter *painter, int index, const uint8_t *input, span padded) {
    const band_plan *plan = painter->plan;
    const window_axis *axis = &plan->axes[index];
    int64_t step = step_of(plan, index);
    int64_t input_step = plan->channels;
    for (int later = index + 1; later < SPATIAL_AXES; later++) {
        input_step *= plan->axes[later].input;
    }
    int64_t first = smaller(larger(padded.first, axis->before), padded.end);
    int64_t end = larger(first, smaller(padded.end, axis->before + axis->input));
    paint_padding(painter, (first - padded.first) * step);
    if (step == input_step && first < end) {
        plan->kernels->to_canvas(painter->next, input + (first - axis->before) * step,
                                 (end - first) * step, painter->form.flip, painter->form.wide);
        painter->next += (end - first) * step << painter->form.wide;
    } else {
        for (int64_t at = first; at < end; at++) {
            paint(painter, index + 1, input + (at - axis->before) * input_step,
                  (span){0, axis[1].padded});
        }
    }
    paint_padding(painter, (padded.end - end) * step);
}

int64_t band_windows(const cpu_task *task, const band_plan *plan, const uint8_t *image,
                     int64_t band, canvas_form form, integer_windows *windows) {
    const window_axis *down = &plan->axes[0];
    int64_t row = band * plan->rows;
    int64_t rows = smaller(plan->rows, down->output - row);
    int64_t across = plan->axes[1].output * plan->axes[2].output;
    void *canvas = task_scratch(task, plan->canvases, task->worker);
    paint(&(painter){plan, form, canvas}, 0, image,
          (span){row * down->stride, row * down->stride + reach_of(down, rows)});
    *windows = (integer_windows){canvas, plan->corners, .count = rows * across};
    return row * across;
}
