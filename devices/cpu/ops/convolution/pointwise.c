/* With 1x1 filters each image is a plain product with the weights, with its positions along the
 * vectors, so nothing is padded or transposed. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

enum {
    /* Every strip of positions reads all the weights. Beyond this many, and with small planes, it
     * is better that they stay in cache and the images pass by. */
    MOST_WEIGHTS = 1 << 18,
    WIDE_PLANE = 256,
    LEAST_PIECE = 4 * SIMD_MAX_LANES
};

typedef struct pointwise_plan {
    simd_mixing image; /* without its pointers */
    int64_t images;
    size_t pieces; /* of an image */
    scratch panels;
} pointwise_plan;

static void run_pointwise(const cpu_task *task) {
    const pointwise_plan *plan = task->plan;
    simd_mixing mixing = plan->image;
    mixing.weights = task_input(task, 1);
    mixing.bias = task_input(task, 2);
    mixing.panel = task_scratch(task, plan->panels, task->index);
    span pieces = task_span(task, plan->images * (int64_t)plan->pieces, 1);
    for (size_t piece = (size_t)pieces.first; piece < (size_t)pieces.end; piece++) {
        int64_t image = (int64_t)(piece / plan->pieces);
        span positions =
            span_part(mixing.stride, SIMD_MAX_LANES, piece % plan->pieces, plan->pieces);
        mixing.count = positions.end - positions.first;
        mixing.x = (const float *)task_input(task, 0) + image * mixing.depth * mixing.stride +
                   positions.first;
        mixing.result =
            (float *)task_output(task, 0) + image * mixing.rows * mixing.stride + positions.first;
        task->simd->mix_channels(&mixing);
    }
}

bool plan_pointwise(cpu_planner *planner, const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    const simd_kernels *simd = planner->runtime->simd;
    int64_t size = geometry->input_size;
    int64_t weights = shape->inputs * shape->outputs;
    bool backward = shape->pass == CONV_INPUT_GRAD;
    pointwise_plan plan = {.image = {.rows = backward ? shape->inputs : shape->outputs,
                                     .depth = backward ? shape->outputs : shape->inputs,
                                     .stride = size,
                                     .weight_row_stride = backward ? 1 : shape->inputs,
                                     .weight_depth_stride = backward ? shape->inputs : 1},
                           .images = shape->images};
    bool plain = shape->groups == 1 && geometry->taps == 1 && geometry->output_size == size &&
                 geometry->padded_size == size;
    bool fills_vectors =
        size >= 2 * simd->lanes && (size >= 3 * simd->lanes || size % simd->lanes == 0);
    if (shape->pass == CONV_WEIGHT_GRAD || !plain || !fills_vectors ||
        plan.image.rows < MIXING_ROWS || (weights > MOST_WEIGHTS && size < WIDE_PLANE)) {
        return false;
    }
    int64_t tasks =
        (int64_t)plan_tasks(planner, INT64_MAX,
                            (double)(plan.images * size) *
                                ((double)weights * MULTIPLICATION_WORK + (double)plan.image.rows));
    /* Whole images are shared out as far as that is even enough. */
    bool whole = plan.images % tasks == 0 || plan.images >= 8 * tasks;
    plan.pieces = (size_t)(whole ? 1 : larger(smaller(tasks, size / LEAST_PIECE), 1));
    if (plan.images * (int64_t)plan.pieces < tasks) {
        return false;
    }
    plan.panels = plan_scratch(planner, (size_t)tasks, plan.image.depth * simd->gemm_columns);
    plan_step(planner, run_pointwise, (size_t)tasks, &plan, sizeof plan);
    return true;
}
