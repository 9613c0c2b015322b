/* The common depthwise convolutions, whose filters are small squares. See simd_stencil. */
#include "devices/cpu/ops/convolution/stencil.h"

#include <string.h>

enum {
    SMALL_PLANE = 256,
    PADDED_FLOATS = 2048, /* of the planes that are padded at once */
    CACHED_RESULTS = 4096 /* that an epilogue finds in the first-level cache */
};

/* From these shares of empty lanes, a plane is better taken as one long row, and planes are better
 * put in the lanes. */
#define NARROW_WASTE 0.15
#define MOST_WASTE 0.65

/* ---- The layout ---- */

static bool suits(const window_axis *axis, const window_axis *other) {
    return axis->size == other->size && axis->stride == other->stride && axis->dilation == 1 &&
           axis->size % 2 && axis->size >= 3 && axis->stride <= 2 &&
           axis->size <= (axis->stride == 1 ? MOST_STENCIL_SIDE : 5) && axis->before < axis->size &&
           axis->after < axis->size;
}

/* The zeros that the source needs on either side. */
static int64_t margin_of(const window_axis *axis, bool backward) {
    return !backward           ? larger(axis->before, axis->after)
           : axis->stride == 1 ? axis->size - 1 - smaller(axis->before, axis->after)
                               : (axis->size - smaller(axis->before, axis->after)) / 2;
}

/* The share of a row's vectors that it leaves empty. */
static double waste_of(const simd_kernels *simd, const window_axis *across) {
    return 1 -
           (double)across->output / (double)(divide_up(across->output, simd->lanes) * simd->lanes);
}

static bool keeps_size(const window_axis *axis) {
    return axis->size == 3 && axis->stride == 1 && axis->before == 1 && axis->after == 1;
}

static bool is_narrow(const simd_kernels *simd, const geometry *geometry) {
    return keeps_size(&geometry->axes[1]) && keeps_size(&geometry->axes[2]) &&
           (waste_of(simd, &geometry->axes[2]) > NARROW_WASTE ||
            geometry->axes[2].output <= simd->lanes);
}

/* Each plane adds a vector to the sum of every tap, which a small one does not repay. */
static bool has_too_many_taps(const convolution *shape) {
    return shape->pass == CONV_WEIGHT_GRAD && shape->geometry.axes[2].size == MOST_STENCIL_SIDE &&
           shape->groups > 1 && shape->geometry.output_size <= SMALL_PLANE;
}

bool stencil_suits(const simd_kernels *simd, const convolution *shape) {
    const window_axis *down = &shape->geometry.axes[1], *across = &shape->geometry.axes[2];
    return shape->inputs == 1 && shape->outputs == 1 && shape->geometry.axes[0].padded == 1 &&
           suits(down, across) && suits(across, down) && !has_too_many_taps(shape) &&
           (is_narrow(simd, &shape->geometry) || waste_of(simd, across) < MOST_WASTE);
}

static void narrow_layout(const cpu_planner *planner, stencil_layout *layout) {
    const simd_kernels *simd = planner->runtime->simd;
    simd_stencil *stencil = &layout->stencil;
    size_t count = (size_t)(stencil->width + simd->lanes);
    int32_t *has_left = ZONE_ARRAY(planner->zone, int32_t, count);
    for (size_t at = 0; has_left && at < count; at++) {
        has_left[at] = (int64_t)at % stencil->width ? -1 : 0;
    }
    stencil->has_left = has_left;
    stencil->plane_pitch = divide_up(layout->source_size, simd->lanes) * simd->lanes +
                           divide_up(stencil->width, simd->lanes) * simd->lanes;
    layout->kernel =
        layout->source ? simd->stencils->correlate_narrow : simd->stencils->convolve_narrow;
}

stencil_layout stencil_lay_out(const cpu_planner *planner, const convolution *shape) {
    const simd_kernels *simd = planner->runtime->simd;
    const window_axis *down = &shape->geometry.axes[1], *across = &shape->geometry.axes[2];
    bool backward = shape->pass == CONV_INPUT_GRAD, weights = shape->pass == CONV_WEIGHT_GRAD;
    bool scatters = backward && down->stride == 2, reversed = backward && !scatters;
    int64_t side = down->size, phases = backward ? 1 : down->stride;
    simd_stencil stencil = {.side = side,
                            .stride = down->stride,
                            .top = reversed ? side - 1 - down->before : down->before,
                            .left = reversed ? side - 1 - across->before : across->before,
                            .height = backward ? down->output : down->input,
                            .width = backward ? across->output : across->input,
                            .other_height = backward ? down->input : down->output,
                            .other_width = backward ? across->input : across->output,
                            .reversed = reversed};
    /* The zeros after a row or a plane are also those before the next. */
    int64_t length =
        divide_up(stencil.width, phases) + divide_up(margin_of(across, backward), phases);
    length = divide_up(length, simd->lanes) * simd->lanes;
    stencil.pitch = phases * length;
    stencil.plane_pitch = (stencil.height + margin_of(down, backward)) * stencil.pitch;
    for (int64_t x = 0; x < side; x++) {
        int64_t column = x - stencil.left, odd = column & 1;
        stencil.columns[x] = scatters      ? (odd - column) / 2
                             : phases == 2 ? odd * length + (column - odd) / 2
                                           : column;
    }
    const stencil_kernels *kernels = simd->stencils;
    stencil_layout layout = {stencil,
                             weights    ? kernels->correlate
                             : scatters ? kernels->scatter
                                        : kernels->convolve,
                             .source = weights,
                             .second = !weights,
                             .source_size = stencil.height * stencil.width,
                             .other_size = stencil.other_height * stencil.other_width,
                             .taps = side * side};
    if (is_narrow(simd, &shape->geometry)) {
        narrow_layout(planner, &layout);
    }
    layout.stencil.at_once = larger(1, PADDED_FLOATS / layout.stencil.plane_pitch);
    /* A tile may read past a low plane, for results that it then drops. */
    layout.start = side * stencil.pitch + SIMD_MAX_LANES;
    layout.padded_size = 2 * layout.start + layout.stencil.at_once * layout.stencil.plane_pitch +
                         MOST_STENCIL_ROWS * stencil.pitch;
    layout.work = (double)shape->geometry.input_size +
                  (double)(shape->geometry.output_size * layout.taps) / 3;
    return layout;
}

/* ---- A node alone ---- */

typedef struct stencil_plan {
    stencil_layout layout;
    int64_t images, channels;
    int64_t at_once; /* planes */
    scratch padded, sums;
    const epilogue *epilogue;
} stencil_plan;

static stencil_call begin_calls(const cpu_task *task) {
    const stencil_plan *plan = task->plan;
    float *padded = memset(task_scratch(task, plan->padded, task->worker), 0, plan->padded.stride);
    return (stencil_call){&plan->layout.stencil, .padded = padded + plan->layout.start};
}

static void run_stencil(const cpu_task *task) {
    const stencil_plan *plan = task->plan;
    const stencil_layout *layout = &plan->layout;
    const float *biases = task_input(task, 2);
    stencil_call call = begin_calls(task);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    span planes = task_span(task, plan->images * plan->channels, 1);
    for (int64_t plane = planes.first; plane < planes.end; plane += call.planes) {
        int64_t channel = plane % plan->channels, first = plane * layout->other_size;
        call.planes = smaller(smaller(planes.end - plane, plan->channels - channel), plan->at_once);
        call.source = (const float *)task_input(task, 0) + plane * layout->source_size;
        call.second = (const float *)task_input(task, 1) + channel * layout->taps;
        call.biases = biases ? biases + channel : NULL;
        call.result = (float *)task_output(task, 0) + first;
        call.upcoming = upcoming_operand(task, plan->epilogue, first);
        layout->kernel(&call);
        epilogue_finish(epilogue, first, call.planes * layout->other_size);
    }
}

/* A channel's images are added up in their order, so the bits are those that a chain gives. */
static void run_weight_gradient(const cpu_task *task) {
    const stencil_plan *plan = task->plan;
    const stencil_layout *layout = &plan->layout;
    const float *dy = task_input(task, 0), *x = task_input(task, 1);
    stencil_call call = begin_calls(task);
    call.result = memset(task_scratch(task, plan->sums, task->worker), 0, plan->sums.stride);
    span channels = task_span(task, plan->channels, 1);
    for (int64_t channel = channels.first; channel < channels.end; channel += call.planes) {
        call.planes = smaller(channels.end - channel, plan->at_once);
        for (int64_t image = 0; image < plan->images; image++) {
            int64_t plane = image * plan->channels + channel;
            int64_t next =
                image + 1 < plan->images ? plane + plan->channels : channel + call.planes;
            call.source = x + plane * layout->source_size;
            call.second = dy + plane * layout->other_size;
            call.upcoming = x + next * layout->source_size;
            layout->kernel(&call);
        }
        task->simd->stencils->total(call.result, call.planes * layout->taps,
                                    (float *)task_output(task, 0) + channel * layout->taps);
    }
}

bool plan_stencil(cpu_planner *planner, const convolution *shape) {
    const cpu_runtime *runtime = planner->runtime;
    if (!stencil_suits(runtime->simd, shape)) {
        return false;
    }
    stencil_plan plan = {stencil_lay_out(planner, shape), .images = shape->images,
                         .channels = shape->groups};
    int64_t planes = plan.images * plan.channels;
    double work = (double)planes * plan.layout.work;
    plan.padded = plan_scratch(planner, runtime->threads, plan.layout.padded_size);
    if (shape->pass == CONV_WEIGHT_GRAD) {
        plan.at_once = plan.layout.stencil.at_once;
        plan.sums = plan_scratch(planner, runtime->threads,
                                 plan.at_once * plan.layout.taps * runtime->simd->lanes);
        plan_dispatch(planner, run_weight_gradient, plan_slices(planner, plan.channels, work),
                      &plan, sizeof plan);
        return true;
    }
    plan.epilogue = epilogue_take(planner);
    plan.at_once = divide_up(CACHED_RESULTS, plan.layout.other_size);
    plan_dispatch(planner, run_stencil, plan_slices(planner, planes, work), &plan, sizeof plan);
    return true;
}
