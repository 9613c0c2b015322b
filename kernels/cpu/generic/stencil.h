/* Depthwise convolution on planes as they lie: see simd_stencil. A tile is one vector wide and
 * several rows high, so each load serves a whole column of taps. */
#ifndef FERRY_KERNELS_CPU_GENERIC_STENCIL_H
#define FERRY_KERNELS_CPU_GENERIC_STENCIL_H

#include "kernels/cpu/generic/pairs.h"
#include "kernels/cpu/generic/reduce.h"

#define UNROLL_ROWS _Pragma("GCC unroll 24")
#define NO_UNROLL _Pragma("GCC unroll 1")

/* Volatile, or the compiler repeats the unaligned load for each use. */
INLINE vec load_once(const float *from) {
    return *(const volatile vec_unaligned *)from;
}

/* ---- The padded copy ---- */

INLINE void split_columns(float *evens, float *odds, vec first, vec second) {
    vec_store(evens, vec_evens(first, second), LANES);
    vec_store(odds, vec_odds(first, second), LANES);
}

INLINE void pad_plane(const simd_stencil *stencil, const float *from, float *to,
                      const bool splits) {
    int64_t width = stencil->width, pitch = stencil->pitch, step = splits ? 2 * LANES : LANES;
    int64_t whole = width / step * step, rest = width - whole;
    for (const float *end = from + stencil->height * width; from < end;
         from += width, to += pitch) {
        for (int64_t at = 0; at < whole; at += step) {
            if (splits) {
                split_columns(to + at / 2, to + (pitch + at) / 2, vec_load(from + at, LANES),
                              vec_load(from + at + LANES, LANES));
            } else {
                vec_store(to + at, vec_load(from + at, LANES), LANES);
            }
        }
        if (rest && splits) {
            split_columns(to + whole / 2, to + (pitch + whole) / 2, vec_load(from + whole, rest),
                          rest > LANES ? vec_load(from + whole + LANES, rest - LANES) : vec_set(0));
        } else if (rest) {
            vec_store(to + whole, vec_load_part(from + whole, rest), LANES);
        }
    }
}

/* Copies as many planes as there is room for, from `first` on, and gives their count. */
static int64_t pad_planes(const stencil_call *call, int64_t first, bool splits) {
    const simd_stencil *stencil = call->stencil;
    int64_t count = at_most(call->planes - first, stencil->at_once);
    for (int64_t plane = 0; plane < count; plane++) {
        const float *from = call->source + (first + plane) * stencil->height * stencil->width;
        float *to = call->padded + plane * stencil->plane_pitch;
        if (splits) {
            pad_plane(stencil, from, to, true);
        } else {
            pad_plane(stencil, from, to, false);
        }
    }
    return count;
}

/* ---- Results ----
 * A row's last vector runs on into the next row, which is then written over it. So the tiles of a
 * band of rows go from right to left, and only the very last stores need a mask. */

/* The planes that are in the padded copy. */
typedef struct stencil_batch {
    const stencil_call *call;
    int64_t first, planes;
    float *end;       /* of their results */
    int64_t *fetched; /* floats of the upcoming array */
} stencil_batch;

INLINE void fetch_upcoming(const stencil_batch *batch, const int vectors) {
    fetch_lines(batch->call->upcoming, *batch->fetched, (int64_t)vectors * LANES);
    *batch->fetched += (int64_t)vectors * LANES;
}

typedef struct stencil_filter {
    const float *taps;
    int64_t step;
    vec bias;
} stencil_filter;

typedef struct stencil_tile {
    const float *corner;
    float *result;
    int64_t result_pitch;
    bool opens, closes; /* its first or its last side / 2 rows are padding */
} stencil_tile;

/* Adds the rows of the source from `first` up to `end`, for one column of taps. */
INLINE void convolve_rows(const float *from, int64_t pitch, const vec *taps, vec *sums,
                          const int side, const int stride, const int rows, const int first,
                          const int end) {
    from += first * pitch;
    UNROLL_ROWS for (int at = first; at < end; at++, from += pitch) {
        vec value = load_once(from);
        UNROLL for (int y = 0; y < side; y++) {
            if (at >= y && (at - y) % stride == 0 && (at - y) / stride < rows) {
                sums[(at - y) / stride] = vec_fma(value, taps[y], sums[(at - y) / stride]);
            }
        }
    }
}

INLINE void fill_stencil_tile(const simd_stencil *stencil, const stencil_filter *filter,
                              stencil_tile tile, const int side, const int stride, const int rows) {
    const int reach = (rows - 1) * stride + side, edge = stride == 1 && side > 3 ? side / 2 : 0;
    int64_t pitch = stencil->pitch;
    vec sums[MOST_STENCIL_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        sums[row] = filter->bias;
    }
    NO_UNROLL for (int64_t x = 0; x < side; x++) {
        const float *from = tile.corner + stencil->columns[x];
        vec taps[MOST_STENCIL_SIDE];
        UNROLL for (int64_t y = 0; y < side; y++) {
            taps[y] = vec_set(filter->taps[(y * side + x) * filter->step]);
        }
        if (!tile.opens) {
            convolve_rows(from, pitch, taps, sums, side, stride, rows, 0, edge);
        }
        convolve_rows(from, pitch, taps, sums, side, stride, rows, edge, reach - edge);
        if (!tile.closes) {
            convolve_rows(from, pitch, taps, sums, side, stride, rows, reach - edge, reach);
        }
    }
    UNROLL for (int row = 0; row < rows; row++, tile.result += tile.result_pitch) {
        vec_store(tile.result, sums[row], LANES);
    }
}

/* Stores the first `count` of the vectors, `stride` apart, but nothing from `end` on. */
static __attribute__((noinline)) void store_last_rows(float *to, int64_t stride, const vec *values,
                                                      int64_t count, const float *end) {
    for (int64_t row = 0; row < count; row++) {
        vec_store(to + row * stride, values[row], end - to - row * stride);
    }
}

INLINE void convolve_batch(const stencil_batch *batch, const int side, const int stride,
                           const int rows) {
    const stencil_call *call = batch->call;
    const simd_stencil *stencil = call->stencil;
    int64_t height = stencil->other_height, width = stencil->other_width;
    int64_t last_band = height > rows ? height - rows : 0;
    for (int64_t index = 0; index < batch->planes; index++) {
        int64_t plane = batch->first + index, taps = (int64_t)side * side;
        stencil_filter filter = {call->second + plane * taps + (stencil->reversed ? taps - 1 : 0),
                                 stencil->reversed ? -1 : 1,
                                 vec_set(call->biases ? call->biases[plane] : 0)};
        for (int64_t band = 0; band < height; band += rows) {
            int64_t y = at_most(band, last_band), top = y * stride - stencil->top;
            const float *from = call->padded + index * stencil->plane_pitch + top * stencil->pitch;
            for (int64_t x = (width - 1) & -LANES; x >= 0; x -= LANES) {
                float *to = call->result + (plane * height + y) * width + x;
                bool whole = height >= rows && batch->end - to >= (rows - 1) * width + LANES;
                vec kept[MOST_STENCIL_ROWS];
                stencil_tile tile = {from + x, whole ? to : (float *)kept, whole ? width : LANES,
                                     top + side / 2 <= 0, top + rows + side / 2 >= stencil->height};
                fetch_upcoming(batch, rows);
                fill_stencil_tile(stencil, &filter, tile, side, stride, rows);
                if (!whole) {
                    store_last_rows(to, width, kept, at_most(height, rows), batch->end);
                }
            }
        }
    }
}

INLINE void convolve_in_bands(const stencil_batch *batch, const int side, const int stride) {
    int64_t height = batch->call->stencil->other_height;
    /* A tall tile loads less for each result, which is worth a few rows that are made twice. */
    int64_t eights = (height + 7) / 8 * 17, fives = (height + 4) / 5 * 11;
    if (height <= 4) {
        convolve_batch(batch, side, stride, 4);
    } else if (fives < eights) {
        convolve_batch(batch, side, stride, 5);
    } else {
        convolve_batch(batch, side, stride, MOST_STENCIL_ROWS);
    }
}

/* Calls `function(batch, side, stride)` with constants. */
#define FOR_FILTER(function, batch)                                                                \
    switch ((batch)->call->stencil->side * (batch)->call->stencil->stride) {                       \
    case 3:                                                                                        \
        function(batch, 3, 1);                                                                     \
        break;                                                                                     \
    case 5:                                                                                        \
        function(batch, 5, 1);                                                                     \
        break;                                                                                     \
    case 2 * 3:                                                                                    \
        function(batch, 3, 2);                                                                     \
        break;                                                                                     \
    case 2 * 5:                                                                                    \
        function(batch, 5, 2);                                                                     \
        break;                                                                                     \
    default:                                                                                       \
        function(batch, MOST_STENCIL_SIDE, 1);                                                     \
    }

/* Pads the planes that follow the batch's, and makes them the batch. False where none is left. */
INLINE bool next_batch(stencil_batch *batch, bool splits) {
    const stencil_call *call = batch->call;
    batch->first += batch->planes;
    if (batch->first == call->planes) {
        return false;
    }
    batch->planes = pad_planes(call, batch->first, splits);
    return true;
}

INLINE float *end_of_results(const stencil_batch *batch) {
    const simd_stencil *stencil = batch->call->stencil;
    return batch->call->result +
           (batch->first + batch->planes) * stencil->other_height * stencil->other_width;
}

static void stencil_convolve(const stencil_call *given) {
    simd_stencil stencil = *given->stencil;
    stencil_call call = *given;
    int64_t fetched = 0;
    call.stencil = &stencil;
    for (stencil_batch batch = {&call, .fetched = &fetched};
         next_batch(&batch, stencil.stride == 2);) {
        batch.end = end_of_results(&batch);
        FOR_FILTER(convolve_in_bands, &batch)
    }
}

/* ---- The input's gradient with a stride of 2 ----
 * Its even and its odd columns each take their own taps of dy, and are interleaved at the end. */

enum {
    SCATTERED_ROWS = 4
};

/* The taps of every other column, from `x` on. The first result's row is even with the padding. */
INLINE void scatter_columns(const simd_stencil *stencil, const float *filter, const float *corner,
                            int64_t x, vec sums[SCATTERED_ROWS], const int side) {
    UNROLL for (int row = 0; row < SCATTERED_ROWS; row++) {
        sums[row] = vec_set(0);
    }
    NO_UNROLL for (; x < side; x += 2) {
        vec values[MOST_STENCIL_SIDE];
        UNROLL for (int64_t at = 0; at < side / 2 + SCATTERED_ROWS / 2; at++) {
            values[at] = load_once(corner + stencil->columns[x] + (at - side / 2) * stencil->pitch);
        }
        UNROLL for (int64_t y = 0; y < side; y++) {
            vec tap = vec_set(filter[y * side + x]);
            UNROLL for (int64_t row = y % 2; row < SCATTERED_ROWS; row += 2) {
                sums[row] = vec_fma(values[(row - y) / 2 + side / 2], tap, sums[row]);
            }
        }
    }
}

INLINE void scatter_batch(const stencil_batch *batch, const int side) {
    const int64_t step = (int64_t)2 * LANES;
    const stencil_call *call = batch->call;
    const simd_stencil *stencil = call->stencil;
    int64_t height = stencil->other_height, width = stencil->other_width;
    for (int64_t index = 0; index < batch->planes; index++) {
        int64_t plane = batch->first + index;
        const float *filter = call->second + plane * side * side;
        for (int64_t y = -(stencil->top % 2); y < height; y += SCATTERED_ROWS) {
            const float *from = call->padded + index * stencil->plane_pitch +
                                (y + stencil->top) / 2 * stencil->pitch;
            for (int64_t x = (width - 1) & -step; x >= 0; x -= step) {
                vec evens[SCATTERED_ROWS], odds[SCATTERED_ROWS];
                fetch_upcoming(batch, 2 * SCATTERED_ROWS);
                scatter_columns(stencil, filter, from + x / 2, stencil->left % 2, evens, side);
                scatter_columns(stencil, filter, from + x / 2, 1 - stencil->left % 2, odds, side);
                UNROLL for (int row = 0; row < SCATTERED_ROWS; row++) {
                    if (y + row < 0 || y + row >= height) {
                        continue;
                    }
                    float *to = call->result + (plane * height + y + row) * width + x;
                    vec_store(to, vec_zip_low(evens[row], odds[row]), batch->end - to);
                    if (x + LANES < width) {
                        vec_store(to + LANES, vec_zip_high(evens[row], odds[row]),
                                  batch->end - to - LANES);
                    }
                }
            }
        }
    }
}

static void stencil_scatter(const stencil_call *given) {
    simd_stencil stencil = *given->stencil;
    stencil_call call = *given;
    int64_t fetched = 0;
    call.stencil = &stencil;
    for (stencil_batch batch = {&call, .fetched = &fetched}; next_batch(&batch, false);) {
        batch.end = end_of_results(&batch);
        if (stencil.side == 3) {
            scatter_batch(&batch, 3);
        } else {
            scatter_batch(&batch, 5);
        }
    }
}

/* ---- The weights' gradient ---- */

enum {
    MOST_TAP_SUMS = 10 /* that stay in registers */
};

/* A column of dy that is one vector wide, and some columns of taps. */
typedef struct tap_columns {
    const float *dy;
    int64_t lanes; /* that are left in dy's rows */
    const float *corner;
    const int64_t *columns;
    float *sums;
} tap_columns;

INLINE void correlate_rows(const simd_stencil *stencil, tap_columns *strip, vec *sums,
                           const int side, const int stride, const int columns, const int rows) {
    vec dy[2];
    UNROLL for (int row = 0; row < rows; row++) {
        dy[row] = vec_load(strip->dy, strip->lanes);
        strip->dy += stencil->other_width;
    }
    const float *from = strip->corner;
    UNROLL for (int at = 0; at < (rows - 1) * stride + side; at++, from += stencil->pitch) {
        UNROLL for (int x = 0; x < columns; x++) {
            vec value = load_once(from + strip->columns[x]);
            UNROLL for (int row = 0; row < rows; row++) {
                int y = at - row * stride;
                if (y >= 0 && y < side) {
                    sums[y * columns + x] = vec_fma(value, dy[row], sums[y * columns + x]);
                }
            }
        }
    }
    strip->corner += (int64_t)rows * stride * stencil->pitch;
}

INLINE void correlate_columns(const stencil_batch *batch, tap_columns strip, int64_t first,
                              const int side, const int stride, const int columns) {
    const simd_stencil *stencil = batch->call->stencil;
    vec sums[MOST_TAP_SUMS];
    UNROLL for (int at = 0; at < side * columns; at++) {
        sums[at] = vec_set(0);
    }
    strip.columns += first;
    int64_t left = stencil->other_height;
    for (; left >= 2; left -= 2) {
        if (first == 0) {
            fetch_upcoming(batch, 2);
        }
        correlate_rows(stencil, &strip, sums, side, stride, columns, 2);
    }
    if (left) {
        correlate_rows(stencil, &strip, sums, side, stride, columns, 1);
    }
    /* The lanes past dy's row have met elements that need not be finite. */
    vec_mask real = vec_lane_numbers() < (int32_t)at_most(strip.lanes, LANES);
    UNROLL for (int64_t at = 0; at < (int64_t)side * columns; at++) {
        float *sum = strip.sums + (at / columns * side + first + at % columns) * LANES;
        vec_store(sum, vec_load(sum, LANES) + (vec)((vec_mask)sums[at] & real), LANES);
    }
}

INLINE vec zeroed_term(const void *context, int64_t at, int64_t left) {
    return plain_term(context, at, left) * 0;
}

static bool all_finite(const float *values, int64_t count) {
    return !isnan(vec_sum(sum_stage(zeroed_term, values, 0, count)));
}

/* Times the padding, an infinity or a NaN of dy would spoil taps that never read it. This leaves
 * the padding out. A NaN ends a sum, so that a step which has diverged is not much slower. */
static void correlate_exactly(const stencil_call *call, int64_t plane) {
    const simd_stencil *stencil = call->stencil;
    int64_t side = stencil->side, size = stencil->other_height * stencil->other_width;
    const float *x = call->source + plane * stencil->height * stencil->width;
    for (int64_t tap = 0; tap < side * side; tap++) {
        float *total = call->result + (plane * side * side + tap) * LANES;
        double sum = *total;
        for (int64_t at = 0; at < size && !isnan(sum); at++) {
            int64_t row = at / stencil->other_width * stencil->stride + tap / side - stencil->top;
            int64_t column =
                at % stencil->other_width * stencil->stride + tap % side - stencil->left;
            if (row >= 0 && row < stencil->height && column >= 0 && column < stencil->width) {
                sum += (double)call->second[plane * size + at] * x[row * stencil->width + column];
            }
        }
        *total = (float)sum;
    }
}

INLINE void correlate_batch(const stencil_batch *batch, const int side, const int stride) {
    const stencil_call *call = batch->call;
    const simd_stencil *stencil = call->stencil;
    const int columns = MOST_TAP_SUMS / side;
    int64_t width = stencil->other_width, size = stencil->other_height * width;
    bool finite = all_finite(call->second + batch->first * size, batch->planes * size);
    for (int64_t index = 0; index < batch->planes; index++) {
        int64_t plane = batch->first + index;
        if (!finite && !all_finite(call->second + plane * size, size)) {
            correlate_exactly(call, plane);
            continue;
        }
        for (int64_t x = 0; x < width; x += LANES) {
            tap_columns strip = {call->second + plane * size + x, width - x,
                                 call->padded + index * stencil->plane_pitch -
                                     stencil->top * stencil->pitch + x,
                                 stencil->columns, call->result + plane * side * side * LANES};
            NO_UNROLL for (int first = 0; first + columns <= side; first += columns) {
                correlate_columns(batch, strip, first, side, stride, columns);
            }
            if (side % columns) {
                correlate_columns(batch, strip, side - 1, side, stride, 1);
            }
        }
    }
}

static void stencil_correlate(const stencil_call *given) {
    simd_stencil stencil = *given->stencil;
    stencil_call call = *given;
    int64_t fetched = 0;
    call.stencil = &stencil;
    for (stencil_batch batch = {&call, .fetched = &fetched};
         next_batch(&batch, stencil.stride == 2);) {
        FOR_FILTER(correlate_batch, &batch)
    }
}

static void stencil_total(float *sums, int64_t count, float *weights) {
    for (int64_t at = 0; at < count; at += LANES) {
        vec_store(weights + at, vec_sums((const vec *)(sums + at * LANES), count - at), count - at);
    }
    memset(sums, 0, (size_t)count * sizeof(vec));
}

#endif
