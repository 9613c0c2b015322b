/* Softmax over rows too short to fill vectors, as a classifier's are. Each lane takes a row. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SHORT_ROWS_H
#define FERRY_KERNELS_CPU_GENERIC_SHORT_ROWS_H

#include "kernels/cpu/generic/functions.h"

enum {
    SHORT_ROW = 12
};

/* Up to LANES rows, from `first` on. */
typedef struct row_group {
    int64_t first, rows, length;
} row_group;

INLINE row_group row_group_at(const simd_rows *data, int64_t first) {
    return (row_group){first, at_most(data->rows - first, LANES), data->length};
}

/* Spare lanes repeat the last row. */
INLINE void load_lanes(const row_group *group, const float *matrix, vec columns[SHORT_ROW]) {
    const float *rows = matrix + group->first * group->length;
    for (int64_t column = 0; column < group->length; column++) {
        vec lanes = vec_set(0);
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] = rows[at_most(lane, group->rows - 1) * group->length + column];
        }
        columns[column] = lanes;
    }
}

INLINE void store_lanes(const row_group *group, float *matrix, const vec columns[SHORT_ROW]) {
    float *rows = matrix + group->first * group->length;
    for (int64_t column = 0; column < group->length; column++) {
        for (int64_t lane = 0; lane < group->rows; lane++) {
            rows[lane * group->length + column] = columns[column][lane];
        }
    }
}

/* Stores e^(x - largest) for each element, and returns each row's sum of them. */
static vec exponentiate_lanes(const row_group *group, const float *x, vec powers[SHORT_ROW],
                              vec *largest) {
    load_lanes(group, x, powers);
    vec best = vec_set(-INFINITY);
    for (int64_t column = 0; column < group->length; column++) {
        best = vec_above(best, powers[column]);
    }
    vec sum = vec_set(0);
    for (int64_t column = 0; column < group->length; column++) {
        powers[column] = vec_decay(powers[column] - best);
        sum += powers[column];
    }
    *largest = best;
    return sum;
}

/* Each row's softmax, times its factor where there are any. */
static void short_softmax(const simd_rows *data, const float *factors) {
    for (int64_t first = 0; first < data->rows; first += LANES) {
        row_group group = row_group_at(data, first);
        vec powers[SHORT_ROW], largest;
        vec factor = factors ? vec_load(factors + first, group.rows) : vec_set(1);
        factor /= exponentiate_lanes(&group, data->x, powers, &largest);
        for (int64_t column = 0; column < group.length; column++) {
            powers[column] *= factor;
        }
        store_lanes(&group, data->result, powers);
    }
}

static void short_softmax_gradient(const simd_rows *data) {
    for (int64_t first = 0; first < data->rows; first += LANES) {
        row_group group = row_group_at(data, first);
        vec y[SHORT_ROW], dy[SHORT_ROW];
        load_lanes(&group, data->x, y);
        load_lanes(&group, data->dy, dy);
        vec dot = vec_set(0);
        for (int64_t column = 0; column < group.length; column++) {
            dot = vec_fma(y[column], dy[column], dot);
        }
        for (int64_t column = 0; column < group.length; column++) {
            y[column] *= dy[column] - dot;
        }
        store_lanes(&group, data->result, y);
    }
}

static void short_cross_entropy(const simd_rows *data, const int64_t *labels) {
    for (int64_t first = 0; first < data->rows; first += LANES) {
        row_group group = row_group_at(data, first);
        vec powers[SHORT_ROW], largest;
        vec logarithm = vec_log(exponentiate_lanes(&group, data->x, powers, &largest));
        for (int64_t lane = 0, row = first; lane < group.rows; lane++, row++) {
            data->result[row] =
                logarithm[lane] + (largest[lane] - data->x[row * data->length + labels[row]]);
        }
    }
}

#endif
