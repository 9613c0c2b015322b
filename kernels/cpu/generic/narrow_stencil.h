/* 3x3 depthwise convolution on planes whose rows would waste lanes: see simd_stencil.has_left. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NARROW_STENCIL_H
#define FERRY_KERNELS_CPU_GENERIC_NARROW_STENCIL_H

#include "kernels/cpu/generic/stencil.h"

enum {
    NARROW_SIDE = 3,
    NARROW_TAPS = NARROW_SIDE * NARROW_SIDE
};

/* Copies as many planes as there is room for, from `first` on, and gives their count. */
static int64_t pad_narrow_planes(const stencil_call *call, int64_t first) {
    const simd_stencil *stencil = call->stencil;
    int64_t count = at_most(call->planes - first, stencil->at_once);
    int64_t size = stencil->height * stencil->width, whole = size & -LANES;
    int64_t pitch = stencil->plane_pitch;
    const float *from = call->source + first * size;
    for (float *to = call->padded, *end = to + count * pitch; to < end; to += pitch, from += size) {
        _Pragma("GCC unroll 2") for (int64_t at = 0; at < whole; at += LANES) {
            vec_store(to + at, load_once(from + at), LANES);
        }
        if (whole < size) {
            vec_store(to + whole, vec_load_part(from + whole, size - whole), LANES);
        }
    }
    return count;
}

/* A vector of a padded plane, as it moves along. */
typedef struct narrow_place {
    const float *middle;
    const int32_t *has_left;
    int64_t width, column, step; /* the last is what a move adds to the column */
} narrow_place;

/* Zero for the elements that start a row, or with an `offset` of 1 those that end one. */
INLINE vec where_left(const narrow_place *place, int offset, vec value) {
    vec mask = vec_load((const float *)place->has_left + place->column + offset, LANES);
    return (vec)((vec_mask)value & (vec_mask)mask);
}

INLINE void load_rows(const narrow_place *place, vec rows[NARROW_SIDE]) {
    UNROLL for (int y = 0; y < NARROW_SIDE; y++) {
        rows[y] = load_once(place->middle + (y - 1) * place->width);
    }
}

INLINE void move_on(narrow_place *place) {
    int64_t column = place->column + place->step;
    place->middle += LANES;
    place->column = column < place->width ? column : column - place->width;
}

INLINE vec column_sum(const vec rows[NARROW_SIDE], const vec *taps) {
    return vec_fma(rows[2], taps[NARROW_TAPS - NARROW_SIDE],
                   vec_fma(rows[1], taps[NARROW_SIDE], rows[0] * taps[0]));
}

/* Each column of the filter is summed in place, and the outer two are then moved a lane, which
 * takes a third of the loads. A result thus waits for the vector after its own. */
typedef struct pipeline {
    vec left;    /* the left column's last sums */
    vec partial; /* the last results, but for the right column */
    vec right;
} pipeline;

/* Takes in the next vector, and gives the results of the one before. */
INLINE vec advance(narrow_place *place, pipeline *state, const vec taps[NARROW_TAPS], vec bias) {
    vec rows[NARROW_SIDE];
    load_rows(place, rows);
    vec right = where_left(place, 0, column_sum(rows, taps + 2));
    vec result = state->partial + vec_next(state->right, right);
    vec left = column_sum(rows, taps);
    vec middle = bias;
    UNROLL for (int y = 0; y < NARROW_SIDE; y++) {
        middle = vec_fma(rows[y], taps[y * NARROW_SIDE + 1], middle);
    }
    vec partial = middle + where_left(place, 0, vec_previous(state->left, left));
    *state = (pipeline){left, partial, right};
    move_on(place);
    return result;
}

static void narrow_convolve(const stencil_call *given) {
    stencil_call call = *given;
    const simd_stencil *stencil = call.stencil;
    int64_t size = stencil->height * stencil->width;
    narrow_place start = {call.padded, stencil->has_left, stencil->width, 0,
                          LANES % stencil->width};
    for (int64_t plane = 0, end = 0; plane < call.planes; plane++) {
        if (plane == end) {
            end += pad_narrow_planes(given, plane);
            start.middle = call.padded;
        }
        const float *filter = call.second + plane * NARROW_TAPS;
        vec taps[NARROW_TAPS], bias = vec_set(call.biases ? call.biases[plane] : 0);
        if (stencil->reversed) {
            UNROLL for (int tap = 0; tap < NARROW_TAPS; tap++) {
                taps[tap] = vec_set(filter[NARROW_TAPS - 1 - tap]);
            }
        } else {
            UNROLL for (int tap = 0; tap < NARROW_TAPS; tap++) {
                taps[tap] = vec_set(filter[tap]);
            }
        }
        narrow_place place = start;
        pipeline state = {{0}, {0}, {0}};
        int64_t at = plane * size;
        advance(&place, &state, taps, bias);
        for (int64_t last = at + size - LANES; at < last; at += LANES) {
            fetch_lines(call.upcoming, at, 1);
            vec_store(call.result + at, advance(&place, &state, taps, bias), LANES);
        }
        /* The last vector may run on into the next plane, which is then written over it. */
        vec_store(call.result + at, state.partial + vec_next(state.right, vec_set(0)),
                  end * size - at);
        start.middle += stencil->plane_pitch;
    }
}

/* `dy` holds the vectors before the place, there, and after it. */
INLINE void correlate_at(narrow_place *place, const vec dy[3], vec sums[NARROW_TAPS]) {
    vec rows[NARROW_SIDE];
    load_rows(place, rows);
    vec columns[NARROW_SIDE] = {where_left(place, 1, vec_next(dy[1], dy[2])), dy[1],
                                where_left(place, 0, vec_previous(dy[0], dy[1]))};
    UNROLL for (int tap = 0; tap < NARROW_TAPS; tap++) {
        sums[tap] = vec_fma(rows[tap / NARROW_SIDE], columns[tap % NARROW_SIDE], sums[tap]);
    }
    move_on(place);
}

static void narrow_correlate(const stencil_call *given) {
    stencil_call call = *given;
    const simd_stencil *stencil = call.stencil;
    int64_t size = stencil->height * stencil->width;
    narrow_place start = {call.padded, stencil->has_left, stencil->width, 0,
                          LANES % stencil->width};
    /* What a mask drops is multiplied by zero, so x has to be finite too. */
    bool finite =
        all_finite(call.second, call.planes * size) && all_finite(call.source, call.planes * size);
    for (int64_t plane = 0, end = 0; plane < call.planes;
         plane++, start.middle += stencil->plane_pitch) {
        const float *dy = call.second + plane * size;
        if (plane == end) {
            end += pad_narrow_planes(given, plane);
            start.middle = call.padded;
        }
        if (!finite && !(all_finite(dy, size) && all_finite(call.source + plane * size, size))) {
            correlate_exactly(given, plane);
            continue;
        }
        narrow_place place = start;
        vec near[3] = {{0}, {0}, vec_load(dy, size)}, sums[NARROW_TAPS];
        UNROLL for (int tap = 0; tap < NARROW_TAPS; tap++) {
            sums[tap] = vec_set(0);
        }
        for (int64_t at = LANES; at < size + LANES; at += LANES) {
            fetch_lines(call.upcoming, plane * size + at, 1);
            near[0] = near[1];
            near[1] = near[2];
            near[2] = at < size ? vec_load(dy + at, size - at) : vec_set(0);
            correlate_at(&place, near, sums);
        }
        UNROLL for (int64_t tap = 0; tap < NARROW_TAPS; tap++) {
            float *sum = call.result + (plane * NARROW_TAPS + tap) * LANES;
            vec_store(sum, vec_load(sum, LANES) + sums[tap], LANES);
        }
    }
}

static const stencil_kernels stencils = {stencil_convolve, stencil_scatter,  stencil_correlate,
                                         narrow_convolve,  narrow_correlate, stencil_total};

#endif
