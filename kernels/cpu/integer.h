/* The tuned kernels for quantised tensors. Like those of simd.h, each is written once, in generic/,
 * and compiled for every instruction set in sets/. Every sum is exact, modulo 2^32, and each step
 * in f32 is rounded as in the reference kernels, so all sets give the same bits.
 *
 * Kernels with windows read a canvas: a padded copy of some rows of the input, channels last. They
 * may read up to INTEGER_SLACK elements past the end of a canvas, or of a table of columns. */
#ifndef FERRY_KERNELS_CPU_INTEGER_H
#define FERRY_KERNELS_CPU_INTEGER_H

#include "kernels/kernel.h"

enum {
    INTEGER_SLACK = 64,
    QUAD = 4,        /* depths that one lane multiplies at once */
    SIGN_FLIP = 0x80 /* as an exclusive or, it turns an i8 into the u8 that is 128 more, and back */
};

/* A real x becomes round(x) + zero, clamped to [low, high], and a NaN `low`. The type is u8 or i8.
 */
typedef struct integer_range {
    ferry_type type;
    int32_t zero, low, high;
} integer_range;

/* Bytes that stand for (value - zero) * scale. */
typedef struct integer_values {
    const uint8_t *bytes;
    ferry_type type;
    int32_t zero;
    float scale;
} integer_values;

/* What becomes of rows of sums. Each has its column's offset added. That is an i32 result. Times
 * the column's scale, it is rounded into `range`, or is an f32 result once any bias is added. */
typedef struct integer_results {
    const int32_t *offsets;
    const float *scales, *biases; /* the second may be NULL */
    integer_range range;          /* whose type may also be i32 or f32 */
    void *data;                   /* column 0 of the first row */
    int64_t stride;
} integer_results;

/* Element t of window i is element corners[i] + taps[t] of the canvas. */
typedef struct integer_windows {
    const void *canvas;
    const int64_t *corners, *taps;
    int64_t count, tap_count;
} integer_windows;

/* A matrix of weights. Its depths go through the channels of each tap in turn, and are cut into
 * runs, each of which lies in one piece on the canvas. A run is padded to whole quads. */
typedef struct integer_matrix {
    int64_t columns, channels, runs, run_length;
    int64_t column_stride, channel_stride; /* that of the taps is 1 */
    int64_t flip;                          /* makes a weight an i8 */
} integer_matrix;

/* The start of a packed matrix. */
typedef struct packed_matrix {
    int32_t wide; /* it multiplies a canvas of 16-bit elements, and otherwise one of bytes */
    int32_t column_sums[];
} packed_matrix;

/* Each window, whose taps are the starts of its quads, times some columns of a matrix. */
typedef struct integer_product {
    integer_windows windows;
    const integer_matrix *matrix;
    const packed_matrix *packed;
    int64_t first_column, end_column; /* the first is a multiple of `chunk` */
    /* Each column's zero point, which is taken off its weights; or NULL where all are 0. */
    const int32_t *zeros;
    void *room; /* of product_room bytes */
    integer_results results;
} integer_product;

/* Part of a row of 8-bit or 4-bit values. Element i of the row has scale i / period, and the zero
 * point at that index times `zero_step`. */
typedef struct integer_row {
    const uint8_t *bytes;
    ferry_type type;
    int bits;
    int64_t first, count, period, zero_step;
    const float *scales;
    const uint8_t *zeros;
} integer_row;

typedef struct integer_kernels {
    const char *extension; /* for people: what it needs beyond the f32 set, such as " with VNNI" */
    int64_t lanes;
    int64_t chunk;      /* columns or channels that are finished at once */
    int64_t tile_rows;  /* windows that a product takes at once */
    bool signed_canvas; /* a product's canvas holds i8 values, and otherwise u8 */

    /* Copies bytes to a canvas, each in an exclusive or with `flip`. */
    void (*to_canvas)(void *to, const uint8_t *from, int64_t count, uint8_t flip, bool wide);

    /* In bytes. Both are multiples of 64, as the addresses should be. */
    int64_t (*packed_size)(const integer_matrix *matrix);
    int64_t (*product_room)(const integer_matrix *matrix);
    void (*pack)(const integer_matrix *matrix, const uint8_t *weights, packed_matrix *packed);
    void (*multiply)(const integer_product *product);

    /* Places one channel's weights, less their zero point, among `filters`, and returns their sum.
     * That array has room for whole chunks of channels, and for an even number of taps. */
    int32_t (*place_filter)(int16_t *filters, int64_t channel, const integer_values *weights,
                            int64_t taps);
    /* These two read a canvas of u8 values. The second stores each maximum with `flip`. */
    void (*depthwise)(const integer_windows *windows, const int16_t *filters, int64_t channels,
                      const integer_results *results);
    void (*window_max)(const integer_windows *windows, int64_t channels, uint8_t flip,
                       uint8_t *result);

    /* Rounds x / scale. */
    void (*quantize)(const float *x, float scale, int64_t count, const integer_range *range,
                     uint8_t *result);
    void (*dequantize)(const integer_row *row, float *result);
    void (*add)(const integer_values *a, const integer_values *b, int64_t count,
                const integer_range *range, uint8_t *result);
    /* Rounds each column's sum, which is taken before it is scaled. */
    void (*sum_columns)(const integer_values *x, int64_t rows, int64_t stride, int64_t columns,
                        const integer_range *range, uint8_t *result);
    /* Widens [bounds[0], bounds[1]] to hold each element that is not NaN. */
    void (*widen_bounds)(const float *x, int64_t count, float bounds[2]);
    /* to[j][i] = from[i][j]. */
    void (*transpose)(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                      int64_t rows, int64_t columns);
} integer_kernels;

static inline int64_t matrix_quads(const integer_matrix *matrix) {
    return matrix->runs * ((matrix->run_length + QUAD - 1) / QUAD);
}

/* The sets that this processor can run, best first, then NULL. The last is the portable one. */
const integer_kernels *integer_kernels_at(size_t index);

extern const integer_kernels integer_avx512_vnni, integer_avx_vnni, integer_avx2, integer_neon_dot,
    integer_neon, integer_portable;

#endif
