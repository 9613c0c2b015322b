/* Normalisation. A variance always comes from a second pass over the deviations, since the mean of
 * the squares loses it where the mean is large. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NORM_H
#define FERRY_KERNELS_CPU_GENERIC_NORM_H

#include "kernels/cpu/generic/canvas.h"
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

/* ---- Batch norm ---- */

enum {
    CACHED_LENGTH = 4096 /* floats that the first-level cache surely keeps for a second pass */
};

INLINE vec centred_product(const void *context, int64_t at, int64_t left) {
    const factor_pair *pair = context;
    return vec_load(pair->a + at, left) * (vec_load(pair->b + at, left) - pair->b_centre);
}

typedef struct centred_row {
    const float *x;
    float mean;
    int64_t ahead; /* to a later row, which there is time to ask for, since this one is in cache */
} centred_row;

INLINE vec centred_square(const void *context, int64_t at, int64_t left) {
    const centred_row *row = context;
    fetch_lines(row->x, row->ahead + at, 1);
    vec deviation = vec_load(row->x + at, left) - row->mean;
    return deviation * deviation;
}

INLINE vec centred_term(const void *context, int64_t at, int64_t left) {
    const centred_row *row = context;
    return vec_load(row->x + at, left) - row->mean;
}

/* What the deviations add up to is what rounding took from the first estimate of the mean. */
static void moments(const simd_rows *data, float *deviations) {
    int64_t length = data->length;
    int64_t at_once = at_most(CACHED_LENGTH / length + 1, LANES);
    for (int64_t first = 0; first < data->rows; first += at_once) {
        const float *x = data->x + first * length;
        int64_t rows = at_most(data->rows - first, at_once);
        vec means = sum_rows(x, rows, length) / (float)length;
        vec squares[LANES];
        vec residues[LANES];
        for (int64_t row = 0; row < rows; row++, x += length) {
            centred_row centred = {x, means[row], at_once * length};
            squares[row] = fold_terms(centred_square, &centred, length);
            residues[row] = fold_terms(centred_term, &centred, length);
        }
        vec error = vec_sums(residues, rows) / (float)length;
        vec spread = vec_sums(squares, rows) - error * error * (float)length;
        /* An infinite mean stays as it is. */
        vec_store(data->result + first, vec_select(vec_is_nan(error), means, means + error), rows);
        vec_store(deviations + first, vec_above(vec_set(0), spread), rows);
    }
}

static void gradient_moments(const simd_rows *data, const float *means, float *products) {
    int64_t length = data->length;
    for (int64_t first = 0; first < data->rows; first += LANES) {
        int64_t rows = at_most(data->rows - first, LANES);
        vec plain[LANES];
        vec weighted[LANES];
        for (int64_t row = 0; row < rows; row++) {
            int64_t at = (first + row) * length;
            factor_pair pair = {data->dy + at, data->x + at, 0, means[first + row]};
            weighted[row] = fold_terms(centred_product, &pair, length);
            plain[row] = fold_terms(plain_term, pair.a, length);
        }
        vec_store(data->result + first, vec_sums(plain, rows), rows);
        vec_store(products + first, vec_sums(weighted, rows), rows);
    }
}

INLINE void affine_vector(const simd_rows *rows, const simd_affine *factor, int64_t at,
                          int64_t left, const bool backward) {
    vec value = vec_fma(vec_load(rows->x + at, left) - factor->mean, vec_set(factor->x_factor),
                        vec_set(factor->shift));
    if (backward) {
        value = vec_fma(vec_load(rows->dy + at, left), vec_set(factor->dy_factor), value);
    }
    vec_store(rows->result + at, value, left);
}

/* A row's last vector runs on into the next row, which is then written over it. */
INLINE void affine_rows(simd_rows rows, const simd_affine *factors, const bool backward) {
    int64_t count = rows.rows * rows.length;
    for (int64_t row = 0; row < rows.rows; row++) {
        simd_affine factor = factors[row];
        int64_t at = row * rows.length;
        int64_t end = at + rows.length;
        _Pragma("GCC unroll 4") for (int64_t whole = at_most(end, count - LANES + 1); at < whole;
                                     at += LANES) {
            affine_vector(&rows, &factor, at, LANES, backward);
        }
        if (at < end) {
            affine_vector(&rows, &factor, at, end - at, backward);
        }
    }
}

static void affine(const simd_rows *data, const simd_affine *factors) {
    if (data->dy) {
        affine_rows(*data, factors, true);
    } else {
        affine_rows(*data, factors, false);
    }
}

#endif
