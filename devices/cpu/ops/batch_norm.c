/* Batch norm in three dispatches: two sums for each plane, their totals for each channel, and one
 * affine map. The first and last go through memory in order, so a thread keeps the images that the
 * convolution before it left in its cache. */
#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/ops.h"

#include <math.h>

enum {
    ELEMENT_WORK = 2,
    PLANE_WORK = 64,
    TOTAL_WORK = 16,
    CACHED_RESULTS = 2048 /* that an epilogue finds in the first-level cache */
};

enum backward_input {
    DY,
    X,
    SCALE,
    MEAN,
    VARIANCE
};

typedef struct batch_norm_plan {
    bool backward;
    double epsilon;
    int64_t images, channels, size;
    /* Planes of one element would waste the vectors, so [rows, channels] is turned into one image
     * of long planes. There is an array for the result, and then one for each input of its size. */
    bool turned;
    scratch arrays, sums, factors;
    const epilogue *epilogue;
} batch_norm_plan;

static float *array_of(const cpu_task *task, size_t array) {
    const batch_norm_plan *plan = task->plan;
    if (plan->turned) {
        return task_scratch(task, plan->arrays, array);
    }
    return array ? (float *)task_input(task, array - 1) : task_output(task, 0);
}

/* The planes from `plane` up to `end` that lie in one image. */
static simd_rows planes_from(const cpu_task *task, int64_t plane, int64_t end) {
    const batch_norm_plan *plan = task->plan;
    int64_t first = plane * plan->size;
    return (simd_rows){smaller(end - plane, plan->channels - plane % plan->channels), plan->size,
                       array_of(task, 1 + (plan->backward ? X : 0)) + first,
                       plan->backward ? array_of(task, 1 + DY) + first : NULL,
                       array_of(task, 0) + first};
}

static void sum_planes(const cpu_task *task, simd_rows *data, int64_t plane) {
    const batch_norm_plan *plan = task->plan;
    for (size_t input = 0; plan->turned && input <= plan->backward; input++) {
        task->simd->transpose(array_of(task, 1 + input) + plane * plan->size, plan->size,
                              (const float *)task_input(task, input) + plane, plan->channels,
                              plan->size, data->rows);
    }
    data->result = (float *)task_scratch(task, plan->sums, 0) + plane;
    float *second = (float *)task_scratch(task, plan->sums, 1) + plane;
    if (plan->backward) {
        const float *means = task_input(task, MEAN);
        task->simd->gradient_moments(data, means + plane % plan->channels, second);
    } else {
        task->simd->moments(data, second);
    }
}

static void run_sums(const cpu_task *task) {
    const batch_norm_plan *plan = task->plan;
    span planes = task_span(task, plan->images * plan->channels, 1);
    for (int64_t plane = planes.first; plane < planes.end;) {
        simd_rows data = planes_from(task, plane, planes.end);
        sum_planes(task, &data, plane);
        plane += data.rows;
    }
}

static void run_map(const cpu_task *task) {
    const batch_norm_plan *plan = task->plan;
    const simd_affine *factors = task_scratch(task, plan->factors, 0);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    int64_t at_once = epilogue ? divide_up(CACHED_RESULTS, plan->size) : plan->channels;
    span planes = task_span(task, plan->images * plan->channels, 1);
    for (int64_t plane = planes.first; plane < planes.end;) {
        simd_rows data = planes_from(task, plane, smaller(plane + at_once, planes.end));
        task->simd->affine(&data, factors + plane % plan->channels);
        if (plan->turned) {
            task->simd->transpose((float *)task_output(task, 0) + plane, plan->channels,
                                  data.result, plan->size, data.rows, plan->size);
        }
        epilogue_finish(epilogue, plane * plan->size, data.rows * plan->size);
        plane += data.rows;
    }
}

static float input_at(const cpu_task *task, size_t input, int64_t channel) {
    return ((const float *)task_input(task, input))[channel];
}

static void set_outputs(const cpu_task *task, int64_t channel, double second, double third) {
    ((float *)task_output(task, 1))[channel] = (float)second;
    ((float *)task_output(task, 2))[channel] = (float)third;
}

/* The squared deviations are those within the planes, and those of the planes' means. */
static simd_affine forward_factors(const cpu_task *task, int64_t channel, const float *sums,
                                   const double totals[2]) {
    const batch_norm_plan *plan = task->plan;
    double mean = totals[0] / (double)plan->images;
    double between = 0;
    for (int64_t image = 0; image < plan->images; image++) {
        double deviation = sums[image * plan->channels] - mean;
        between += deviation * deviation;
    }
    double variance = (totals[1] / (double)plan->size + between) / (double)plan->images;
    double factor = input_at(task, 1, channel) / sqrt(variance + plan->epsilon);
    set_outputs(task, channel, mean, variance);
    double shift = input_at(task, 2, channel) - (mean - (float)mean) * factor;
    return (simd_affine){(float)mean, (float)factor, 0, (float)shift};
}

static simd_affine backward_factors(const cpu_task *task, int64_t channel, const double totals[2]) {
    const batch_norm_plan *plan = task->plan;
    double count = (double)(plan->images * plan->size);
    double inverse = 1 / sqrt(input_at(task, VARIANCE, channel) + plan->epsilon);
    double factor = input_at(task, SCALE, channel) * inverse;
    set_outputs(task, channel, totals[1] * inverse, totals[0]);
    return (simd_affine){input_at(task, MEAN, channel),
                         (float)(-factor * inverse * inverse * totals[1] / count), (float)factor,
                         (float)(-factor * totals[0] / count)};
}

static void run_totals(const cpu_task *task) {
    const batch_norm_plan *plan = task->plan;
    simd_affine *factors = task_scratch(task, plan->factors, 0);
    span channels = task_span(task, plan->channels, 1);
    for (int64_t channel = channels.first; channel < channels.end; channel++) {
        const float *sums = (const float *)task_scratch(task, plan->sums, 0) + channel;
        const float *seconds = (const float *)task_scratch(task, plan->sums, 1) + channel;
        double totals[2] = {0, 0};
        for (int64_t image = 0; image < plan->images; image++) {
            totals[0] += sums[image * plan->channels];
            totals[1] += seconds[image * plan->channels];
        }
        factors[channel] = plan->backward ? backward_factors(task, channel, totals)
                                          : forward_factors(task, channel, sums, totals);
    }
}

static bool plan_either(cpu_planner *planner, bool backward) {
    const ferry_shape *shape = &planner->node->inputs[0].shape;
    batch_norm_plan plan = {.backward = backward,
                            .epsilon = REAL_OF(planner->node, "epsilon"),
                            .images = shape->dims[0],
                            .channels = shape->dims[1],
                            .size = axes_count(shape, 2, shape->rank)};
    if (plan.size == 1) {
        plan.turned = true;
        plan.size = plan.images;
        plan.images = 1;
        plan.arrays = plan_scratch(planner, 2U + backward, plan.channels * plan.size);
    } else {
        plan.epilogue = epilogue_take(planner);
    }
    int64_t planes = plan.images * plan.channels;
    plan.sums = plan_scratch(planner, 2, planes);
    plan.factors =
        plan_scratch(planner, 1, plan.channels * (int64_t)(sizeof(simd_affine) / sizeof(float)));
    size_t tasks = plan_slices(planner, planes,
                               (double)planes * (double)(plan.size * ELEMENT_WORK + PLANE_WORK));
    plan_dispatch(planner, run_sums, tasks, &plan, sizeof plan);
    plan_dispatch(planner, run_totals,
                  plan_slices(planner, plan.channels, (double)planes * TOTAL_WORK), &plan,
                  sizeof plan);
    plan_dispatch(planner, run_map, tasks, &plan, sizeof plan);
    return true;
}

bool plan_batch_norm(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_batch_norm_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
