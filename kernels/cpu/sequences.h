/* The tuned kernels of attention and of recurrent layers, under the terms of simd.h. */
#ifndef FERRY_KERNELS_CPU_SEQUENCES_H
#define FERRY_KERNELS_CPU_SEQUENCES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_UPCOMING = 8,
    /* Floats between rows that are read side by side, beyond a multiple of twice as many, so that
     * they fall in different sets of the cache. */
    ROW_PADDING = 16
};

/* A key gets a weight of exactly 0 where its mask is at most HIDING_MASK, another key's is above
 * -MODEST_SCORE, and no score is further than MODEST_SCORE from 0. */
#define HIDING_MASK (-1e8F)
#define MODEST_SCORE 1e7F

/* The scores of some queries, in rows that have room for whole vectors. */
typedef struct simd_scores {
    int64_t rows, columns, stride;
    float *scores;
    int64_t gradients; /* from the scores to the weights' gradients, laid out alike; or 0 */
    float scale;
    int64_t visible;   /* the keys that the first query sees; each later one sees one more */
    const float *mask; /* or NULL */
    int64_t mask_stride;
    bool mask_is_flat; /* it has one number for a row */
} simd_scores;

typedef enum simd_cell {
    SIMD_TANH_CELL,
    SIMD_RELU_CELL,
    SIMD_GRU_CELL,
    SIMD_LSTM_CELL
} simd_cell;

/* Some rows at one step of a recurrent layer. All but `gated` have dense rows, and `given` may be
 * `sums`.
 *
 * Forward, `sums` become the gates, from `given` and `gated`, the weights' share, which is used up.
 * `after` become the new states.
 *
 * Backward, `given` and `gated` become the gradients of those, and so does a GRU's `kept`, of the
 * second. `running` holds the gradients of the states after the step. It becomes those before it,
 * which begin as `outside`, but for what comes through the weights. */
typedef struct simd_step {
    simd_cell cell;
    int64_t rows, size, given_stride, sums_stride, gated_stride;
    float *given, *sums, *gated, *kept;
    const float *bias; /* a GRU's */
    const float *before[2], *outside[2];
    float *after[2], *running[2];
} simd_step;

/* What a product asks the cache for as it goes: some arrays, or else each next panel of `b`. */
typedef struct simd_upcoming {
    const float *arrays[MOST_UPCOMING];
    int64_t lengths[MOST_UPCOMING];
    int count, written; /* the first so many are to be written */
} simd_upcoming;

struct gemm;

typedef struct sequence_kernels {
    /* `multiply`, with no table or bias, of a `b` that is packed or has dense rows.
     * `upcoming` may be NULL. */
    void (*multiply_small)(const struct gemm *product, const simd_upcoming *upcoming);
    /* In place: the softmax of scale * scores + mask, or zeros for a row that is masked throughout.
     * Any gradients become those of the scores. */
    void (*attention_weights)(const simd_scores *block);
    /* The keys up to the last that a row of a mask does not hide, if the scores are modest. */
    int64_t (*unmasked_length)(const float *mask, int64_t length);
    float (*sum_squares)(const float *x, int64_t length);
    void (*step_cells)(const simd_step *step, bool backward);
} sequence_kernels;

#endif
