/* Batch norm in three dispatches: two sums for each plane, their totals for each channel, and one
 * affine map. The first and last go through memory in order, so a thread keeps the images that the
 * convolution before it left in its cache. */
#include "devices/cpu/ops/batch_norm.h"

#include "devices/cpu/epilogue.h"

#include <math.h>

enum {
    ELEMENT_WORK = 2,
    PLANE_WORK = 64,
    TOTAL_WORK = 16,
    NEAR_DEVIATIONS = 4,
    LEAST_LOOKAHEAD = 1024,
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
    int64_t together; /* images */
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

static const float *upcoming_planes(const cpu_task *task, const simd_rows *data, int64_t plane) {
    const batch_norm_plan *plan = task->plan;
    int64_t left = (plan->images * plan->channels - plane) * plan->size;
    return data->x + smaller(larger(plan->size, LEAST_LOOKAHEAD), left);
}

/* Its planes count the images that are summed together as one. */
static void run_sums(const cpu_task *task) {
    const batch_norm_plan *plan = task->plan;
    int64_t stride = plan->channels * plan->size;
    span planes = task_span(task, plan->images / plan->together * plan->channels, 1);
    for (int64_t plane = planes.first; plane < planes.end;) {
        int64_t channel = plane % plan->channels;
        int64_t first = (plane - channel) * plan->together + channel;
        simd_rows data = planes_from(task, first, first + planes.end - plane);
        for (size_t input = 0; plan->turned && input <= plan->backward; input++) {
            task->simd->transpose(array_of(task, 1 + input) + plane * plan->size, plan->size,
                                  (const float *)task_input(task, input) + plane, plan->channels,
                                  plan->size, data.rows);
        }
        task->simd->moments(
            &(simd_moments){plan->together,
                            data.rows,
                            plan->size,
                            {data.x, stride},
                            {data.dy, stride},
                            {upcoming_planes(task, &data, first), stride},
                            plan->backward ? (const float *)task_input(task, MEAN) + channel : NULL,
                            (float *)task_scratch(task, plan->sums, 0) + plane,
                            (float *)task_scratch(task, plan->sums, 1) + plane});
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
        task->simd->affine(&data, factors + plane % plan->channels,
                           upcoming_planes(task, &data, plane));
        if (plan->turned) {
            task->simd->transpose((float *)task_output(task, 0) + plane, plan->channels,
                                  data.result, plan->size, data.rows, plan->size);
        }
        epilogue_finish(epilogue, plane * plan->size, data.rows * plan->size);
        plane += data.rows;
    }
}

/* Whether to round the mean costs no more than to round a result of ordinary size. */
static bool is_near_zero(float mean, float variance) {
    return isfinite(variance) && mean * mean <= NEAR_DEVIATIONS * NEAR_DEVIATIONS * variance;
}

/* Where the mean is near zero, the factors follow from the statistics as they are stored. */
static simd_affine factors_from(const channel_totals *given, int64_t channel, double mean,
                                double variance) {
    given->outputs[0][channel] = (float)mean;
    given->outputs[1][channel] = (float)variance;
    if (is_near_zero((float)mean, (float)variance)) {
        mean = (float)mean;
        variance = (float)variance;
    }
    double factor = given->inputs[0][channel] / sqrt(variance + given->epsilon);
    double shift = given->inputs[1][channel] - (mean - (float)mean) * factor;
    return (simd_affine){(float)mean, (float)factor, 0, (float)shift};
}

bool recall_channels(const channel_totals *given, const float *means, const float *variances) {
    for (int64_t channel = 0; channel < given->channels; channel++) {
        if (!is_near_zero(means[channel], variances[channel])) {
            return false;
        }
        given->factors[channel] = factors_from(given, channel, means[channel], variances[channel]);
    }
    return true;
}

/* The squared deviations are those within the planes, and those of the planes' means. */
static simd_affine forward_factors(const channel_totals *given, int64_t channel,
                                   const double totals[2]) {
    double mean = totals[0] / (double)given->images;
    double between = 0;
    for (int64_t image = 0; image < given->images; image++) {
        double deviation = given->sums[image * given->image_stride + channel] - mean;
        between += deviation * deviation;
    }
    double variance = (totals[1] / (double)given->size + between) / (double)given->images;
    return factors_from(given, channel, mean, variance);
}

static simd_affine backward_factors(const channel_totals *given, int64_t channel,
                                    const double totals[2]) {
    double count = (double)(given->images * given->size);
    double inverse = 1 / sqrt(given->inputs[VARIANCE - SCALE][channel] + given->epsilon);
    double factor = given->inputs[0][channel] * inverse;
    given->outputs[0][channel] = (float)(totals[1] * inverse);
    given->outputs[1][channel] = (float)totals[0];
    return (simd_affine){given->inputs[MEAN - SCALE][channel],
                         (float)(-factor * inverse * inverse * totals[1] / count), (float)factor,
                         (float)(-factor * totals[0] / count)};
}

void total_channels(const channel_totals *given) {
    for (int64_t channel = 0; channel < given->channels; channel++) {
        double totals[2] = {0, 0};
        for (int64_t image = 0; image < given->images; image++) {
            totals[0] += given->sums[image * given->image_stride + channel];
            totals[1] += given->seconds[image * given->image_stride + channel];
        }
        given->factors[channel] = given->backward ? backward_factors(given, channel, totals)
                                                  : forward_factors(given, channel, totals);
    }
}

static void run_totals(const cpu_task *task) {
    const batch_norm_plan *plan = task->plan;
    span channels = task_span(task, plan->channels, 1);
    int64_t first = channels.first;
    channel_totals totals = {
        plan->backward,
        plan->epsilon,
        plan->images / plan->together,
        plan->size * plan->together,
        channels.end - first,
        (const float *)task_scratch(task, plan->sums, 0) + first,
        (const float *)task_scratch(task, plan->sums, 1) + first,
        plan->channels,
        .outputs = {(float *)task_output(task, 1) + first, (float *)task_output(task, 2) + first},
        .factors = (simd_affine *)task_scratch(task, plan->factors, 0) + first};
    for (size_t at = 0; at < 2U + plan->backward; at++) {
        totals.inputs[at] = (const float *)task_input(task, 1 + plan->backward + at) + first;
    }
    total_channels(&totals);
}

int64_t images_summed_together(int64_t images, int64_t size) {
    int64_t count = larger(1, smaller(images, MOST_JOINED_FLOATS / size));
    while (images % count) {
        count--;
    }
    return count;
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
    plan.together = images_summed_together(plan.images, plan.size);
    plan.sums = plan_scratch(planner, 2, planes / plan.together);
    plan.factors =
        plan_scratch(planner, 1, plan.channels * (int64_t)(sizeof(simd_affine) / sizeof(float)));
    size_t tasks = plan_slices(planner, planes,
                               (double)planes * (double)(plan.size * ELEMENT_WORK + PLANE_WORK));
    plan_dispatch(planner, run_sums, (size_t)smaller((int64_t)tasks, planes / plan.together), &plan,
                  sizeof plan);
    plan_dispatch(
        planner, run_totals,
        plan_slices(planner, plan.channels, (double)planes / (double)plan.together * TOTAL_WORK),
        &plan, sizeof plan);
    plan_dispatch(planner, run_map, tasks, &plan, sizeof plan);
    return true;
}

bool plan_batch_norm(cpu_planner *planner) {
    return plan_either(planner, false);
}

bool plan_batch_norm_grad(cpu_planner *planner) {
    return plan_either(planner, true);
}
