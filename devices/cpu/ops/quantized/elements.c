/* Quantised ops that take each element once: to and from f32, sums and means. */
#include "devices/cpu/ops/quantized/elements.h"

typedef struct element_plan {
    const integer_kernels *kernels;
    integer_range range; /* of a node that has `low` and `high` */
    scratch bounds;      /* of each task's elements, for a dynamic quantisation */
    size_t parts;
} element_plan;

static size_t tasks_for(const cpu_planner *planner, const ferry_operand *operand) {
    int64_t count = operand_count(operand);
    return plan_tasks(planner, divide_up(count, HEAP_ALIGNMENT), 2 * (double)count);
}

static span task_elements(const cpu_task *task) {
    return task_span(task, operand_count(&task->node->outputs[0]), HEAP_ALIGNMENT);
}

/* Adds the one dispatch of a node that rounds into its `low` and `high`. */
static bool plan_rounding(cpu_planner *planner, cpu_function run, size_t tasks) {
    element_plan plan = {planner->runtime->integer, .range = bounds_of(planner->node)};
    plan_dispatch(planner, run, tasks, &plan, sizeof plan);
    return true;
}

/* ---- quantize and dynamic_quantize ---- */

static void quantize_elements(const cpu_task *task, float scale, const integer_range *range) {
    const element_plan *plan = task->plan;
    span span = task_elements(task);
    plan->kernels->quantize((const float *)task_input(task, 0) + span.first, scale,
                            span.end - span.first, range,
                            (uint8_t *)task_output(task, 0) + span.first);
}

static void run_quantize(const cpu_task *task) {
    const element_plan *plan = task->plan;
    integer_range range = plan->range;
    float scale = complete_range(task, &range);
    quantize_elements(task, scale, &range);
}

bool plan_quantize(cpu_planner *planner) {
    const ferry_operand *inputs = planner->node->inputs;
    return inputs[0].type == FERRY_F32 && inputs[1].type == FERRY_F32 &&
           operand_count(&inputs[1]) == 1 &&
           plan_rounding(planner, run_quantize, tasks_for(planner, inputs));
}

static void find_bounds(const cpu_task *task) {
    const element_plan *plan = task->plan;
    float *bounds = task_scratch(task, plan->bounds, task->index);
    span span = task_elements(task);
    bounds[0] = bounds[1] = 0;
    plan->kernels->widen_bounds((const float *)task_input(task, 0) + span.first,
                                span.end - span.first, bounds);
}

static void quantize_to_bounds(const cpu_task *task) {
    const element_plan *plan = task->plan;
    float least = 0;
    float most = 0;
    for (size_t part = 0; part < plan->parts; part++) {
        const float *bounds = task_scratch(task, plan->bounds, part);
        least = fminf(least, bounds[0]);
        most = fmaxf(most, bounds[1]);
    }
    float scale = most > least ? (most - least) / UINT8_MAX : 1;
    integer_range range = {FERRY_U8, (int32_t)nearest_level(-least / scale, 0, 0, UINT8_MAX), 0,
                           UINT8_MAX};
    quantize_elements(task, scale, &range);
    if (task->index == 0) {
        *(float *)task_output(task, 1) = scale;
        *(uint8_t *)task_output(task, 2) = (uint8_t)range.zero;
    }
}

bool plan_dynamic_quantize(cpu_planner *planner) {
    size_t tasks = tasks_for(planner, planner->node->inputs);
    element_plan plan = {planner->runtime->integer, .bounds = plan_scratch(planner, tasks, 2),
                         .parts = tasks};
    plan_dispatch(planner, find_bounds, tasks, &plan, sizeof plan);
    plan_dispatch(planner, quantize_to_bounds, tasks, &plan, sizeof plan);
    return true;
}

/* ---- dequantize ---- */

dequantizer dequantizer_of(const cpu_task *task, const integer_kernels *kernels,
                           const ferry_operand *operand) {
    ferry_quantization form = operand->quantization;
    ferry_shape shape = unpacked_shape(operand);
    parameters all = parameters_of(task, operand);
    dequantizer made = {.kernels = kernels,
                        .whole = {task_data(task, operand), operand->type, form.bits,
                                  .zero_step = all.zero_step, .scales = all.scales,
                                  .zeros = all.zeros},
                        .length = 1,
                        .step = ferry_shape_count(&shape),
                        .block_size = form.block_size};
    if (form.axis >= 0) {
        made.length = shape.dims[form.axis];
        made.step = axes_count(&shape, form.axis + 1, shape.rank);
    }
    return made;
}

/* Sets the row's length, period and first scale, for the row of elements that holds `index`. */
static int64_t find_row(const dequantizer *from, int64_t index, int64_t *period, int64_t *group) {
    int64_t blocks = from->block_size ? divide_up(from->length, from->block_size) : 0;
    if (from->block_size && from->step > 1) {
        int64_t row = index / from->step;
        *period = 1;
        *group = (row / from->length * blocks + row % from->length / from->block_size) * from->step;
        return from->step;
    }
    *period = from->block_size ? from->block_size : from->step;
    *group = index / (from->length * from->step) * blocks;
    return from->length * from->step;
}

void dequantize_run(const dequantizer *from, int64_t first, int64_t count, float *result) {
    for (int64_t end = first + count; first < end;) {
        integer_row row = from->whole;
        int64_t group = 0;
        int64_t length = find_row(from, first, &row.period, &group);
        row.first = first % length;
        row.count = smaller(end - first, length - row.first);
        row.bytes += (first - row.first) * row.bits / 8;
        row.scales += group;
        row.zeros += group * row.zero_step;
        from->kernels->dequantize(&row, result);
        first += row.count;
        result += row.count;
    }
}

static void run_dequantize(const cpu_task *task) {
    const element_plan *plan = task->plan;
    dequantizer from = dequantizer_of(task, plan->kernels, &task->node->inputs[0]);
    span span = task_elements(task);
    dequantize_run(&from, span.first, span.end - span.first,
                   (float *)task_output(task, 0) + span.first);
}

bool plan_dequantize(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    if (node->inputs[0].quantization.bits > 8) {
        return false;
    }
    element_plan plan = {.kernels = planner->runtime->integer};
    plan_dispatch(planner, run_dequantize, tasks_for(planner, node->outputs), &plan, sizeof plan);
    return true;
}

/* ---- quantized_add and quantized_mean ---- */

static void run_add(const cpu_task *task) {
    const element_plan *plan = task->plan;
    integer_range range = plan->range;
    float scale = complete_range(task, &range);
    span span = task_elements(task);
    integer_values terms[] = {values_of(task, &task->node->inputs[0]),
                              values_of(task, &task->node->inputs[3])};
    for (size_t term = 0; term < COUNT_OF(terms); term++) {
        terms[term].bytes += span.first;
        terms[term].scale /= scale;
    }
    plan->kernels->add(&terms[0], &terms[1], span.end - span.first, &range,
                       (uint8_t *)task_output(task, 0) + span.first);
}

bool plan_quantized_add(cpu_planner *planner) {
    return plan_rounding(planner, run_add, tasks_for(planner, planner->node->outputs));
}

static void run_mean(const cpu_task *task) {
    const element_plan *plan = task->plan;
    const ferry_operand *input = &task->node->inputs[0];
    int64_t positions = input->shape.dims[1];
    int64_t channels = input->shape.dims[2];
    integer_range range = plan->range;
    integer_values x = values_of(task, input);
    x.scale /= complete_range(task, &range) * (float)positions;
    for (span left = task_elements(task); left.first < left.end;) {
        int64_t channel = left.first % channels;
        int64_t count = smaller(left.end - left.first, channels - channel);
        integer_values part = x;
        part.bytes += (left.first - channel) * positions + channel;
        plan->kernels->sum_columns(&part, positions, channels, count, &range,
                                   (uint8_t *)task_output(task, 0) + left.first);
        left.first += count;
    }
}

bool plan_quantized_mean(cpu_planner *planner) {
    return plan_rounding(planner, run_mean, tasks_for(planner, planner->node->inputs));
}
