/* Windows that keep their channels apart: depthwise convolutions and max pooling. */
#include "devices/cpu/ops/quantized/bands.h"
#include "devices/cpu/ops/quantized/results.h"

#define TAP_WORK 0.25

enum {
    CANVAS_ELEMENTS = 24576
};

typedef struct plane_plan {
    band_plan bands;
    const int64_t *taps;
    int64_t tap_count;
    /* Of a convolution: */
    result_plan results;
    scratch filters;
} plane_plan;

/* Returns the number of tasks, or 0 to leave the node to another kernel. */
static size_t plan_planes(cpu_planner *planner, const ferry_shape *size, plane_plan *plan) {
    band_plan *bands = &plan->bands;
    if (!bands_of_windows(planner->node, size, bands)) {
        return 0;
    }
    plan->tap_count = bands->axes[0].size * bands->axes[1].size * bands->axes[2].size;
    double work = TAP_WORK * (double)operand_count(&planner->node->outputs[0]) *
                  (double)(plan->tap_count + 1);
    plan_bands(planner, bands, CANVAS_ELEMENTS,
               plan_tasks(planner, bands->images * bands->axes[0].output, work));
    plan->taps = band_taps(planner->zone, bands);
    return plan_slices(planner, bands->images * bands->bands, work);
}

/* Returns the index in the output of the windows' first element. */
static int64_t plane_windows(const cpu_task *task, int64_t item, int32_t padding,
                             integer_windows *windows) {
    const plane_plan *plan = task->plan;
    const band_plan *bands = &plan->bands;
    int64_t image = item / bands->bands;
    const uint8_t *x = task_input(task, 0);
    canvas_form form = {flip_to_unsigned(&task->node->inputs[0]), false, padding};
    int64_t position = band_windows(task, bands, x + image * bands->input_size * bands->channels,
                                    item % bands->bands, form, windows);
    windows->taps = plan->taps;
    windows->tap_count = plan->tap_count;
    return (image * bands->output_size + position) * bands->channels;
}

static span task_bands(const cpu_task *task) {
    const plane_plan *plan = task->plan;
    return task_span(task, plan->bands.images * plan->bands.bands, 1);
}

static void run_max_pool(const cpu_task *task) {
    const plane_plan *plan = task->plan;
    for (span items = task_bands(task); items.first < items.end; items.first++) {
        integer_windows windows;
        int64_t first = plane_windows(task, items.first, 0, &windows);
        plan->bands.kernels->window_max(&windows, plan->bands.channels,
                                        flip_to_unsigned(&task->node->inputs[0]),
                                        (uint8_t *)task_output(task, 0) + first);
    }
}

bool plan_quantized_max_pool(cpu_planner *planner) {
    plane_plan plan = {0};
    size_t tasks = plan_planes(planner, &LIST_OF(planner->node, "size"), &plan);
    if (tasks) {
        plan_dispatch(planner, run_max_pool, tasks, &plan, sizeof plan);
    }
    return tasks;
}

static int32_t padding_of(const cpu_task *task) {
    const ferry_operand *x = &task->node->inputs[PRODUCT_X];
    return values_of(task, x).zero + flip_to_unsigned(x);
}

/* There are so few weights that placing them at each run costs next to nothing. */
static void place_filters(const cpu_task *task) {
    const plane_plan *plan = task->plan;
    integer_values weights = values_of(task, &task->node->inputs[PRODUCT_W]);
    parameters w = parameters_of(task, &task->node->inputs[PRODUCT_W]);
    int16_t *filters = task_scratch(task, plan->filters, 0);
    int32_t *sums = task_scratch(task, plan->results.offsets, 0);
    for (int64_t channel = 0; channel < plan->bands.channels; channel++) {
        weights.zero = zero_at(&w, channel);
        sums[channel] =
            plan->bands.kernels->place_filter(filters, channel, &weights, plan->tap_count);
        weights.bytes += plan->tap_count;
    }
    fill_result_tables(task, &plan->results, plan->bands.channels, padding_of(task));
}

static void run_depthwise(const cpu_task *task) {
    const plane_plan *plan = task->plan;
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->results.epilogue, task);
    int32_t padding = padding_of(task);
    for (span items = task_bands(task); items.first < items.end; items.first++) {
        integer_windows windows;
        int64_t first = plane_windows(task, items.first, padding, &windows);
        integer_results results = results_at(task, &plan->results, 0, first);
        plan->bands.kernels->depthwise(&windows, task_scratch(task, plan->filters, 0),
                                       plan->bands.channels, &results);
        epilogue_finish(epilogue, first, windows.count * plan->bands.channels);
    }
}

bool plan_quantized_depthwise(cpu_planner *planner) {
    plane_plan plan = {0};
    size_t tasks = plan_planes(planner, &planner->node->inputs[PRODUCT_W].shape, &plan);
    if (tasks) {
        int64_t channels = plan.bands.channels;
        plan.results = plan_results(planner, channels);
        plan.filters =
            plan_scratch(planner, 1, (channels + INTEGER_SLACK) * divide_up(plan.tap_count, 2));
        plan_dispatch(planner, place_filters, 1, &plan, sizeof plan);
        plan_dispatch(planner, run_depthwise, tasks, &plan, sizeof plan);
    }
    return tasks;
}
