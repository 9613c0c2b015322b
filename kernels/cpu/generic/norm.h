/* Normalisation. A variance always comes from a second pass over the deviations, since the mean of
 * the squares loses it where the mean is large. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NORM_H
#define FERRY_KERNELS_CPU_GENERIC_NORM_H

#include "kernels/cpu/generic/reduce.h"

INLINE float row_mean(const float *x, int64_t length) {
    return sum_terms(plain_term, x, length) / (float)length;
}

INLINE float squared_deviations(const float *x, int64_t length, float mean) {
    return sum_terms(product_term, &(factor_pair){x, x, mean, mean}, length);
}

INLINE float inverse_deviation(const simd_norm *norm, const float *x, float mean) {
    int64_t length = norm->data.length;
    return 1 / sqrtf(squared_deviations(x, length, mean) / (float)length + norm->epsilon);
}

static void normalise(const simd_norm *norm) {
    int64_t length = norm->data.length;
    const float *scale = norm->scale;
    const float *bias = norm->bias;
    for (int64_t row = 0; row < norm->data.rows; row++) {
        const float *x = norm->data.x + row * length;
        float *y = norm->data.result + row * length;
        float mean = norm->centred ? row_mean(x, length) : 0;
        float factor = inverse_deviation(norm, x, mean);
        for (int64_t at = 0; at < length; at += LANES) {
            int64_t left = length - at;
            vec value = (vec_load(x + at, left) - mean) * factor * vec_load(scale + at, left);
            vec_store(y + at, bias ? value + vec_load(bias + at, left) : value, left);
        }
    }
}

typedef struct norm_row {
    factor_pair scaled; /* dy and the scale */
    const float *x;
    float mean;
} norm_row;

INLINE vec projection_term(const void *context, int64_t at, int64_t left) {
    const norm_row *row = context;
    return product_term(&row->scaled, at, left) * (vec_load(row->x + at, left) - row->mean);
}

INLINE void add_to(float *sums, vec value, int64_t left) {
    vec_store(sums, vec_load(sums, left) + value, left);
}

static void normalise_gradient(const simd_norm *norm) {
    int64_t length = norm->data.length;
    float *scale_gradient = norm->scale_gradient;
    float *bias_gradient = norm->bias_gradient;
    for (int64_t index = 0; index < norm->data.rows; index++) {
        const float *x = norm->data.x + index * length;
        const float *dy = norm->data.dy + index * length;
        float *dx = norm->data.result + index * length;
        norm_row row = {{dy, norm->scale, 0, 0}, x, norm->centred ? row_mean(x, length) : 0};
        float factor = inverse_deviation(norm, x, row.mean);
        float level =
            norm->centred ? sum_terms(product_term, &row.scaled, length) / (float)length : 0;
        float slope = sum_terms(projection_term, &row, length) * factor / (float)length;
        for (int64_t at = 0; at < length; at += LANES) {
            int64_t left = length - at;
            vec normal = (vec_load(x + at, left) - row.mean) * factor;
            vec gradient = vec_load(dy + at, left);
            vec scaled = product_term(&row.scaled, at, left);
            vec_store(dx + at, (scaled - level - normal * slope) * factor, left);
            add_to(scale_gradient + at, gradient * normal, left);
            if (bias_gradient) {
                add_to(bias_gradient + at, gradient, left);
            }
        }
    }
}

static void moments(const simd_rows *data) {
    for (int64_t row = 0; row < data->rows; row++) {
        const float *x = data->x + row * data->length;
        float mean = row_mean(x, data->length);
        data->result[2 * row] = mean;
        data->result[2 * row + 1] = squared_deviations(x, data->length, mean);
    }
}

static void gradient_moments(const simd_rows *data, const float *means) {
    for (int64_t row = 0; row < data->rows; row++) {
        factor_pair pair = {data->dy + row * data->length, data->x + row * data->length, 0,
                            means[row]};
        data->result[2 * row] = sum_terms(plain_term, pair.a, data->length);
        data->result[2 * row + 1] = sum_terms(product_term, &pair, data->length);
    }
}

static void affine(const simd_rows *data, const simd_affine *factors) {
    simd_rows rows = *data;
    for (int64_t row = 0; row < rows.rows; row++) {
        simd_affine factor = factors[row];
        int64_t end = (row + 1) * rows.length;
        for (int64_t at = row * rows.length; at < end; at += LANES) {
            vec value = vec_fma(vec_load(rows.x + at, end - at) - factor.mean,
                                vec_set(factor.x_factor), vec_set(factor.shift));
            if (rows.dy) {
                value = vec_fma(vec_load(rows.dy + at, end - at), vec_set(factor.dy_factor), value);
            }
            vec_store(rows.result + at, value, end - at);
        }
    }
}

#endif
