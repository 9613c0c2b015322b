/* Depthwise convolution and pooling, a block of planes at a time: see simd_window. */
#include "devices/cpu/ops/convolution/methods.h"

#include <math.h>
#include <string.h>

typedef struct planes_plan {
    /* A block never spans two images. Pooling has no weights, so it sees one long image. */
    int64_t images, channels;
    simd_window window; /* without `planes` and `canvas` */
    int64_t canvas_size;
    size_t source; /* the input that is spread on the canvas */
    float padding;
    bool weighted; /* by the second input, with an optional bias in the third */
    const float *source_divisors, *result_divisors;
    simd_sources sources;
    size_t tasks;
    scratch canvases, weights, winners;
    const epilogue *epilogue; /* only of the scattering */
} planes_plan;

typedef struct block {
    simd_window window;
    int64_t plane, channel; /* of the first lane */
} block;

/* ---- Running ---- */

static void fill(float *values, int64_t count, float value) {
    if (value == 0) {
        memset(values, 0, (size_t)count * sizeof *values);
        return;
    }
    for (int64_t at = 0; at < count; at++) {
        values[at] = value;
    }
}

static span blocks_of(const cpu_task *task) {
    const planes_plan *plan = task->plan;
    return task_span(task, plan->images * divide_up(plan->channels, task->simd->lanes), 1);
}

static block block_at(const cpu_task *task, int64_t index) {
    const planes_plan *plan = task->plan;
    int64_t lanes = task->simd->lanes;
    int64_t across = divide_up(plan->channels, lanes);
    block block = {.window = plan->window, .channel = index % across * lanes};
    block.plane = index / across * plan->channels + block.channel;
    block.window.planes = smaller(lanes, plan->channels - block.channel);
    block.window.canvas = task_scratch(task, plan->canvases, task->index);
    return block;
}

/* Spreads each of the task's blocks on its canvas, and calls `visit`. The padding is laid once,
 * since every block covers the same places. */
static void visit_blocks(const cpu_task *task, void (*visit)(const cpu_task *, const block *)) {
    const planes_plan *plan = task->plan;
    const float *source = task_input(task, plan->source);
    fill(task_scratch(task, plan->canvases, task->index), plan->canvas_size, plan->padding);
    span blocks = blocks_of(task);
    for (int64_t index = blocks.first; index < blocks.end; index++) {
        block block = block_at(task, index);
        task->simd->window_spread(&block.window, source + block.plane * block.window.source_size,
                                  plan->source_divisors);
        visit(task, &block);
    }
}

static float *result_of(const cpu_task *task, const block *block) {
    return (float *)task_output(task, 0) + block->plane * block->window.result_size;
}

static const float *dy_of(const cpu_task *task, const block *block) {
    return (const float *)task_input(task, 0) + block->plane * block->window.result_size;
}

/* A vector for each tap. */
static const float *weights_of(const cpu_task *task, const block *block) {
    const planes_plan *plan = task->plan;
    int64_t taps = block->window.tap_count;
    float *weights = task_scratch(task, plan->weights, task->index);
    task->simd->transpose(weights, task->simd->lanes,
                          (const float *)task_input(task, 1) + block->channel * taps, taps,
                          block->window.planes, taps);
    return weights;
}

static void sum_block(const cpu_task *task, const block *block) {
    const planes_plan *plan = task->plan;
    const float *weights = plan->weighted ? weights_of(task, block) : NULL;
    const float *bias = plan->weighted ? task_input(task, 2) : NULL;
    task->simd->window_sum(&block->window, result_of(task, block), weights,
                           bias ? bias + block->channel : NULL, plan->result_divisors);
}

static void run_sum(const cpu_task *task) {
    visit_blocks(task, sum_block);
}

/* The input's gradient is summed on the canvas, so that a stride costs no products with zeros. */
static void run_scattering(const cpu_task *task) {
    const planes_plan *plan = task->plan;
    int64_t size = plan->window.source_size;
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    span blocks = blocks_of(task);
    for (int64_t index = blocks.first; index < blocks.end; index++) {
        block block = block_at(task, index);
        const simd_window *window = &block.window;
        fill(window->canvas, plan->canvas_size, 0);
        task->simd->window_scatter(window, dy_of(task, &block), weights_of(task, &block));
        store_planes(task, epilogue,
                     &(simd_planes){window->planes, size, size, window->places, window->canvas},
                     block.plane * size);
    }
}

static void add_weight_gradient(const cpu_task *task, const block *block) {
    const planes_plan *plan = task->plan;
    float *sums = task_scratch(task, plan->weights, task->index);
    task->simd->window_weight_gradient(&block->window, dy_of(task, block),
                                       sums + block->channel * block->window.tap_count);
}

static void run_weight_gradient(const cpu_task *task) {
    const planes_plan *plan = task->plan;
    memset(task_scratch(task, plan->weights, task->index), 0, plan->weights.stride);
    visit_blocks(task, add_weight_gradient);
}

static void run_weight_totals(const cpu_task *task) {
    const planes_plan *plan = task->plan;
    int64_t lanes = task->simd->lanes;
    int64_t taps = plan->window.tap_count;
    float *sums = task_scratch(task, plan->weights, 0);
    for (size_t part = 1; part < plan->tasks; part++) {
        task->simd->accumulate(sums, task_scratch(task, plan->weights, part),
                               (int64_t)(plan->weights.stride / sizeof(float)));
    }
    for (int64_t channel = 0; channel < plan->channels; channel += lanes) {
        task->simd->transpose((float *)task_output(task, 0) + channel * taps, taps,
                              sums + channel * taps, lanes, taps,
                              smaller(lanes, plan->channels - channel));
    }
}

static void max_block(const cpu_task *task, const block *block) {
    task->simd->window_max(&block->window, result_of(task, block));
}

static void run_max(const cpu_task *task) {
    visit_blocks(task, max_block);
}

static void max_gradient_block(const cpu_task *task, const block *block) {
    const planes_plan *plan = task->plan;
    float *dx = (float *)task_output(task, 0) + block->plane * block->window.source_size;
    task->simd->window_max_gradient(&block->window, &plan->sources, dy_of(task, block), dx,
                                    task_scratch(task, plan->winners, task->index));
}

static void run_max_gradient(const cpu_task *task) {
    visit_blocks(task, max_gradient_block);
}

/* ---- Planning ---- */

static planes_plan lay_out(cpu_planner *planner, const lattice *places, const lattice *corners,
                           const lattice *taps, bool weighted) {
    const ferry_shape *shape = &planner->node->inputs[0].shape;
    int64_t lanes = planner->runtime->simd->lanes;
    planes_plan plan = {.images = weighted ? shape->dims[0] : 1,
                        .channels = shape->dims[1] * (weighted ? 1 : shape->dims[0]),
                        .window = {.source_size = lattice_count(places),
                                   .result_size = lattice_count(corners),
                                   .tap_count = lattice_count(taps),
                                   .places = lattice_offsets(planner->zone, places, 1, lanes),
                                   .corners = lattice_offsets(planner->zone, corners, 1, lanes),
                                   .taps = lattice_offsets(planner->zone, taps, 1, lanes)},
                        .canvas_size = lattice_extent(places) * lanes,
                        .weighted = weighted};
    int64_t blocks = plan.images * divide_up(plan.channels, lanes);
    double work = (double)plan.window.result_size * (2 + (double)plan.window.tap_count / 2) +
                  2 * (double)plan.window.source_size;
    plan.tasks = plan_tasks(planner, blocks, (double)(blocks * lanes) * work);
    plan.canvases = plan_scratch(planner, plan.tasks, plan.canvas_size);
    return plan;
}

/* The input lies on the canvas, and each result is a window's. */
static planes_plan forward_plan(cpu_planner *planner, const geometry *geometry, bool weighted) {
    lattice places = input_lattice(geometry);
    lattice corners = corner_lattice(geometry);
    lattice taps = tap_lattice(geometry);
    return lay_out(planner, &places, &corners, &taps, weighted);
}

/* dy lies on the canvas, with zeros between its elements where there is a stride. Each result is an
 * input element's, whose taps run backwards. */
static planes_plan backward_plan(cpu_planner *planner, const geometry *geometry, bool weighted) {
    lattice places;
    lattice corners;
    lattice taps;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        const window_axis *axis = &geometry->axes[index];
        int64_t reach = (axis->size - 1) * axis->dilation;
        int64_t extent = axis->padded + reach;
        places.axes[index] = (lattice_axis){axis->output, reach, axis->stride, extent};
        corners.axes[index] = (lattice_axis){axis->input, axis->before, 1, extent};
        taps.axes[index] = (lattice_axis){axis->size, reach, -axis->dilation, extent};
    }
    return lay_out(planner, &places, &corners, &taps, weighted);
}

/* A backward plan's taps meet those zeros too. Up to so many places for each element of dy, times
 * the lanes, it still beats the reference kernel. */
enum {
    MOST_SPARSENESS = 200
};

static double sparseness(const geometry *geometry) {
    double places = 1;
    for (int index = 0; index < SPATIAL_AXES; index++) {
        places *= (double)geometry->axes[index].stride;
    }
    return places;
}

static void add_weighted(cpu_planner *planner, cpu_function run, planes_plan plan) {
    plan.weights =
        plan_scratch(planner, plan.tasks, plan.window.tap_count * planner->runtime->simd->lanes);
    plan_dispatch(planner, run, plan.tasks, &plan, sizeof plan);
}

static void plan_depthwise_weight_grad(cpu_planner *planner, const geometry *geometry) {
    planes_plan plan = forward_plan(planner, geometry, true);
    int64_t lanes = planner->runtime->simd->lanes;
    plan.source = 1;
    plan.weights =
        plan_scratch(planner, plan.tasks, divide_up(plan.channels, lanes) * lanes * geometry->taps);
    plan_dispatch(planner, run_weight_gradient, plan.tasks, &plan, sizeof plan);
    plan_dispatch(planner, run_weight_totals, 1, &plan, sizeof plan);
}

bool plan_depthwise(cpu_planner *planner, const convolution *shape) {
    if (shape->groups == 1 || shape->inputs > 1 || shape->outputs > 1) {
        return false;
    }
    if (shape->pass == CONV_WEIGHT_GRAD) {
        plan_depthwise_weight_grad(planner, &shape->geometry);
    } else if (shape->pass == CONV_FORWARD) {
        add_weighted(planner, run_sum, forward_plan(planner, &shape->geometry, true));
    } else if (sparseness(&shape->geometry) == 1) {
        add_weighted(planner, run_sum, backward_plan(planner, &shape->geometry, true));
    } else {
        planes_plan plan = forward_plan(planner, &shape->geometry, true);
        plan.epilogue = epilogue_take(planner);
        add_weighted(planner, run_scattering, plan);
    }
    return true;
}

/* ---- Pooling ---- */

/* The taps of a window that land in [low, end) of the input's coordinates. */
static span taps_within(const window_axis *axis, int64_t window, int64_t low, int64_t end) {
    int64_t start = window * axis->stride - axis->before;
    return (span){divide_up(larger(low - start, 0), axis->dilation),
                  smaller(axis->size, divide_up(larger(end - start, 0), axis->dilation))};
}

/* False too where a window holds nothing but padding, which the reference kernel defines. */
static bool pool_geometry(const ferry_node *node, bool backward, geometry *geometry) {
    const ferry_shape *first = &node->inputs[0].shape;
    const ferry_shape *result = &node->outputs[0].shape;
    if (!geometry_of(node, backward ? result : first, backward ? first : result,
                     &LIST_OF(node, "size"), geometry) ||
        geometry->padded_size > INT32_MAX) {
        return false;
    }
    for (const window_axis *axis = geometry->axes; axis < geometry->axes + SPATIAL_AXES; axis++) {
        for (int64_t window = 0; window < axis->output; window++) {
            span taps = taps_within(axis, window, 0, axis->input);
            if (taps.first >= taps.end) {
                return false;
            }
        }
    }
    return true;
}

/* Gives the first tap of a window that counts, and how many do. */
static int64_t count_taps(const geometry *geometry, int64_t window, bool padding, int64_t *first) {
    int64_t count = 1;
    int64_t stride = 1;
    *first = 0;
    for (int index = SPATIAL_AXES - 1; index >= 0; index--) {
        const window_axis *axis = &geometry->axes[index];
        span taps = taps_within(axis, window % axis->output, padding ? -axis->before : 0,
                                axis->input + (padding ? axis->after : 0));
        count *= taps.end - taps.first;
        *first += taps.first * stride;
        stride *= axis->size;
        window /= axis->output;
    }
    return count;
}

static bool plan_average(cpu_planner *planner, bool backward) {
    geometry geometry;
    if (!pool_geometry(planner->node, backward, &geometry) ||
        (backward &&
         sparseness(&geometry) > MOST_SPARSENESS * (double)planner->runtime->simd->lanes)) {
        return false;
    }
    planes_plan plan = (backward ? backward_plan : forward_plan)(planner, &geometry, false);
    bool padding = INTEGER_OF(planner->node, "count_padding");
    float *divisors = ZONE_ARRAY(planner->zone, float, (size_t)geometry.output_size);
    for (int64_t window = 0, first = 0; divisors && window < geometry.output_size; window++) {
        divisors[window] = (float)count_taps(&geometry, window, padding, &first);
    }
    *(backward ? &plan.source_divisors : &plan.result_divisors) = divisors;
    plan_dispatch(planner, run_sum, plan.tasks, &plan, sizeof plan);
    return true;
}

bool plan_average_pool(cpu_planner *planner) {
    return plan_average(planner, false);
}

bool plan_average_pool_grad(cpu_planner *planner) {
    return plan_average(planner, true);
}

static simd_sources find_sources(zone *zone, const geometry *geometry) {
    lattice corners = corner_lattice(geometry);
    lattice taps = tap_lattice(geometry);
    for (int index = 0; index < SPATIAL_AXES; index++) {
        corners.axes[index].first = -geometry->axes[index].before;
        corners.axes[index].extent = taps.axes[index].extent = geometry->axes[index].input;
    }
    int64_t *first_taps = ZONE_ARRAY(zone, int64_t, (size_t)geometry->output_size + SIMD_MAX_LANES);
    simd_sources sources = {lattice_offsets(zone, &corners, 1, 1),
                            lattice_offsets(zone, &taps, 1, 1), first_taps};
    for (int64_t window = 0, first = 0; window < geometry->output_size && !zone->failed; window++) {
        count_taps(geometry, window, false, &first);
        first_taps[window] = sources.taps[first];
    }
    return sources;
}

static bool plan_maximum(cpu_planner *planner, bool backward) {
    geometry geometry;
    if (!pool_geometry(planner->node, backward, &geometry)) {
        return false;
    }
    if (plan_halving(planner, &geometry, backward)) {
        return true;
    }
    planes_plan plan = forward_plan(planner, &geometry, false);
    plan.padding = -INFINITY;
    if (backward) {
        plan.source = 1;
        int64_t lanes = planner->runtime->simd->lanes;
        plan.winners = plan_scratch(planner, plan.tasks, (geometry.output_size + lanes) * lanes);
        plan.sources = find_sources(planner->zone, &geometry);
    }
    plan_dispatch(planner, backward ? run_max_gradient : run_max, plan.tasks, &plan, sizeof plan);
    return true;
}

bool plan_max_pool(cpu_planner *planner) {
    return plan_maximum(planner, false);
}

bool plan_max_pool_grad(cpu_planner *planner) {
    return plan_maximum(planner, true);
}
