/* A chain is a group of FERRY_FUSION_CHANNELS. Its nodes treat each channel alone, so all of them
 * run on a block of channels before any goes on, and the values between them stay in cache.
 *
 * A node is one step, and batch norm two. A step works on a tile, which is the block's planes in
 * one image. Steps run in phases: all steps of a phase take the first image, then the second, and
 * so on. A step that needs a total over the images comes in a later phase than the step that sums
 * it. Each step calls the kernel that its node would call alone, so the bits are the same. */
#ifndef FERRY_DEVICES_CPU_CHAIN_CHAIN_H
#define FERRY_DEVICES_CPU_CHAIN_CHAIN_H

#include "devices/cpu/formula.h"
#include "devices/cpu/ops/convolution/stencil.h"
#include "devices/cpu/thread_scratch.h"

enum {
    MAX_STEPS = 2 * MAX_CHAIN_NODES,
    MAX_STEP_INPUTS = 5,
    MAX_STEP_OUTPUTS = 3,
    MOST_BLOCK_CHANNELS = 64,
    IN_SCRATCH = -1,
    /* A batch norm that is computed again may have its mean and variance as two more inputs. */
    FIRST_REMINDER = 3
};

typedef enum step_kind {
    STEP_NONE,
    STEP_ELEMENTWISE,
    STEP_SUMS,  /* the first half of batch norm or its gradient, which ends in its totals */
    STEP_MAP,   /* the second half */
    STEP_SCALE, /* a product or a sum with one number for each plane, which is such a map too */
    STEP_STENCIL,
    STEP_WEIGHTS, /* a depthwise filter's gradient, which also ends in totals */
    STEP_REDUCTION
} step_kind;

/* Where an operand's part for a tile starts, in floats. */
typedef struct chain_place {
    int32_t buffer; /* a binding, or IN_SCRATCH for the worker's own room */
    int64_t offset, image_stride, channel_stride;
} chain_place;

/* An activation, and perhaps its gradient, that a step runs in one pass: the steps after a map, or
 * this one and the next. Only a clamp has bounds, which are its gradient's or those of a ReLU. */
typedef struct step_join {
    const struct chain_step *function, *gradient; /* or NULL */
    float low, high;
    bool open;
} step_join;

typedef struct chain_step {
    step_kind kind;
    const ferry_node *node;
    size_t phase;
    int64_t size; /* of a plane of its result, or else of its first input */
    chain_place inputs[MAX_STEP_INPUTS], outputs[MAX_STEP_OUTPUTS];
    /* A tile that a later step will want, to be fetched meanwhile. It lies so many channels on. */
    chain_place upcoming;
    int64_t upcoming_channels;
    step_join join;
    bool gates; /* it is a product that runs in one pass with a sum and SiLU's gradient */
    union {
        struct {
            cpu_row row;
            /* For an input with one number for a whole plane, the tile that repeats it, or -1. */
            int64_t repeats[MAX_ROW_INPUTS];
        };
        struct {
            bool backward;
            double epsilon;
            int64_t together;         /* images */
            int64_t moments, factors; /* in the worker's room */
        };
        struct {
            const stencil_layout *layout;
            int64_t padded, sums; /* likewise */
        };
        float divisor;
        bool adds;
    };
} chain_step;

typedef struct chain_plan {
    const chain_step *steps; /* by phase */
    size_t step_count;
    int64_t images, channels;
    int64_t block;       /* channels */
    int64_t zeroed_size; /* floats at the start of a worker's room that begin as zeros */
    thread_scratch rooms;
} chain_plan;

static inline bool is_reminded(const chain_step *step) {
    return step->kind == STEP_SUMS && !step->backward && step->node->input_count > FIRST_REMINDER;
}

/* What a node becomes, with STEP_SUMS for both halves, or STEP_NONE where no chain takes it. */
step_kind chain_step_kind(const cpu_runtime *runtime, const ferry_node *node);
/* Adds the one dispatch of planner->region. */
ferry_status plan_chain(cpu_planner *planner, ferry_error *error);
void join_steps(const simd_kernels *simd, chain_step *steps, size_t count);
void run_chain(const cpu_task *task);

#endif
