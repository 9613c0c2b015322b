/* Softmax along rows, and what is built on it. A NaN reaches the result through the sum. */
#ifndef FERRY_KERNELS_CPU_GENERIC_SOFTMAX_H
#define FERRY_KERNELS_CPU_GENERIC_SOFTMAX_H

#include "kernels/cpu/generic/functions.h"
#include "kernels/cpu/generic/reduce.h"
#include "kernels/cpu/generic/short_rows.h"

INLINE float row_largest(const float *x, int64_t length) {
    vec best = vec_set(-INFINITY);
    for (int64_t at = 0; at < length; at += LANES) {
        best = vec_above(best, vec_pad(vec_load(x + at, length - at), length - at, -INFINITY));
    }
    return vec_largest(best);
}

typedef struct shifted_row {
    const float *x;
    float largest;
    float *kept; /* takes the exponentials, unless NULL */
} shifted_row;

INLINE vec exponential_term(const void *context, int64_t at, int64_t left) {
    const shifted_row *row = context;
    vec power = vec_decay(vec_load(row->x + at, left) - row->largest);
    if (row->kept) {
        vec_store(row->kept + at, power, left);
    }
    return power;
}

static float sum_exponentials(const float *x, int64_t length, float largest, float *kept) {
    return sum_terms(exponential_term, &(shifted_row){x, largest, kept}, length);
}

INLINE void scale_row(float *x, int64_t length, float factor) {
    for (int64_t at = 0; at < length; at += LANES) {
        vec_store(x + at, vec_load(x + at, length - at) * factor, length - at);
    }
}

static void softmax(const simd_rows *data, bool logarithm) {
    int64_t length = data->length;
    if (length <= SHORT_ROW && !logarithm) {
        short_softmax(data, NULL);
        return;
    }
    for (int64_t row = 0; row < data->rows; row++) {
        const float *x = data->x + row * length;
        float *y = data->result + row * length;
        float largest = row_largest(x, length);
        float sum = sum_exponentials(x, length, largest, logarithm ? NULL : y);
        if (!logarithm) {
            scale_row(y, length, 1 / sum);
            continue;
        }
        float shift = logf(sum);
        for (int64_t at = 0; at < length; at += LANES) {
            vec_store(y + at, vec_load(x + at, length - at) - largest - shift, length - at);
        }
    }
}

static void long_softmax_gradient(const simd_rows *data) {
    int64_t length = data->length;
    for (int64_t row = 0; row < data->rows; row++) {
        const float *y = data->x + row * length;
        const float *dy = data->dy + row * length;
        float *dx = data->result + row * length;
        float dot = sum_terms(product_term, &(factor_pair){y, dy, 0, 0}, length);
        for (int64_t at = 0; at < length; at += LANES) {
            int64_t left = length - at;
            vec_store(dx + at, vec_load(y + at, left) * (vec_load(dy + at, left) - dot), left);
        }
    }
}

static void softmax_gradient(const simd_rows *data, bool logarithm) {
    if (!logarithm && data->length <= SHORT_ROW) {
        short_softmax_gradient(data);
        return;
    }
    if (!logarithm) {
        long_softmax_gradient(data);
        return;
    }
    int64_t length = data->length;
    for (int64_t row = 0; row < data->rows; row++) {
        const float *y = data->x + row * length;
        const float *dy = data->dy + row * length;
        float *dx = data->result + row * length;
        float sum = sum_terms(plain_term, dy, length);
        for (int64_t at = 0; at < length; at += LANES) {
            int64_t left = length - at;
            vec_store(dx + at, vec_load(dy + at, left) - vec_exp(vec_load(y + at, left)) * sum,
                      left);
        }
    }
}

static void cross_entropy(const simd_rows *data, const int64_t *labels) {
    if (data->length <= SHORT_ROW) {
        short_cross_entropy(data, labels);
        return;
    }
    for (int64_t row = 0; row < data->rows; row++) {
        const float *x = data->x + row * data->length;
        float largest = row_largest(x, data->length);
        float sum = sum_exponentials(x, data->length, largest, NULL);
        data->result[row] = logf(sum) + (largest - x[labels[row]]);
    }
}

static void cross_entropy_gradient(const simd_rows *data, const int64_t *labels) {
    int64_t length = data->length;
    if (length <= SHORT_ROW) {
        short_softmax(data, data->dy);
    }
    for (int64_t row = 0; row < data->rows; row++) {
        const float *x = data->x + row * length;
        float *dx = data->result + row * length;
        if (length > SHORT_ROW) {
            float sum = sum_exponentials(x, length, row_largest(x, length), dx);
            scale_row(dx, length, data->dy[row] / sum);
        }
        dx[labels[row]] -= data->dy[row];
    }
}

#endif
