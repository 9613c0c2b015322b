/* With 1x1 filters each image is a plain product with the weights, with its positions along the
 * vectors, so nothing is padded or transposed. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

enum {
    /* Every strip of positions reads all the weights. Beyond this many, and with small planes, it
     * is better that they stay in cache and the images pass by. */
    MOST_WEIGHTS = 1 << 18,
    WIDE_PLANE = 256,
    /* With so many channels and positions, a sweep's transposes cost less than an eighth. */
    SWEPT_CHANNELS = 96,
    SWEPT_POSITIONS = 128,
    /* Positions of an image that are taken together: at least, and where the epilogue should find
     * this many results in cache. */
    LEAST_PIECE = 4 * SIMD_MAX_LANES,
    CACHED_PIECE = 256,
    CACHED_RESULTS = 1 << 15
};

typedef struct pointwise_plan {
    simd_mixing image; /* without its pointers */
    int64_t images;
    size_t pieces; /* of an image */
    scratch panels;
    const epilogue *epilogue;
} pointwise_plan;

/* The piece's positions, as elements of images with `channels` planes. */
static span piece_at(const pointwise_plan *plan, int64_t piece, int64_t channels) {
    int64_t size = plan->image.stride;
    int64_t image = piece / (int64_t)plan->pieces * channels * size;
    span positions = span_part(size, SIMD_MAX_LANES, (size_t)piece % plan->pieces, plan->pieces);
    return (span){image + positions.first, image + positions.end};
}

static void run_pointwise(const cpu_task *task) {
    const pointwise_plan *plan = task->plan;
    simd_mixing mixing = plan->image;
    mixing.weights = task_input(task, 1);
    mixing.bias = task_input(task, 2);
    mixing.panel = task_scratch(task, plan->panels, task->worker);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    span pieces = task_span(task, plan->images * (int64_t)plan->pieces, 1);
    for (int64_t piece = pieces.first; piece < pieces.end; piece++) {
        span from = piece_at(plan, piece, mixing.depth);
        int64_t to = piece_at(plan, piece, mixing.rows).first;
        mixing.count = from.end - from.first;
        mixing.x = (const float *)task_input(task, 0) + from.first;
        mixing.result = (float *)task_output(task, 0) + to;
        mixing.upcoming = upcoming_operand(task, plan->epilogue, to);
        mixing.next_x = piece_at(plan, piece + 1, mixing.depth).first - from.first;
        mixing.next_result = piece_at(plan, piece + 1, mixing.rows).first - to;
        task->simd->mix_channels(&mixing);
        epilogue_finish_rows(epilogue, &(rectangle){to, mixing.rows, mixing.count, mixing.stride},
                             NULL, mixing.stride);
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
    bool wasteful = 8 * (divide_up(size, simd->lanes) * simd->lanes - size) > size &&
                    smaller(shape->inputs, shape->outputs) >= SWEPT_CHANNELS &&
                    shape->images * size >= SWEPT_POSITIONS;
    if (shape->pass == CONV_WEIGHT_GRAD || !plain || !fills_vectors || wasteful ||
        plan.image.rows < MIXING_ROWS || (weights > MOST_WEIGHTS && size < WIDE_PLANE)) {
        return false;
    }
    double work = (double)(plan.images * size) *
                  ((double)weights * MULTIPLICATION_WORK + (double)plan.image.rows);
    int64_t threads = (int64_t)plan_tasks(planner, INT64_MAX, work);
    /* Whole images are shared out as far as that is even enough. */
    bool whole = plan.images % threads == 0 || plan.images >= 8 * threads;
    int64_t pieces = larger(whole ? 1 : smaller(threads, size / LEAST_PIECE),
                            size / larger(CACHED_RESULTS / plan.image.rows, CACHED_PIECE));
    plan.pieces = (size_t)larger(pieces, 1);
    int64_t count = plan.images * (int64_t)plan.pieces;
    if (count < threads) {
        return false;
    }
    plan.panels =
        plan_scratch(planner, planner->runtime->threads, plan.image.depth * simd->gemm_columns);
    plan.epilogue = epilogue_take(planner);
    plan_dispatch(planner, run_pointwise, plan_slices(planner, count, work), &plan, sizeof plan);
    return true;
}
