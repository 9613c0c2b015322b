/* Normalisation. A variance always comes from a second pass over the deviations, since the mean of
 * the squares loses it where the mean is large. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NORM_H
#define FERRY_KERNELS_CPU_GENERIC_NORM_H

#include "kernels/cpu/generic/canvas.h"
#include "kernels/cpu/generic/reduce.h"

enum {
    CACHED_LENGTH = 4096 /* floats that the first-level cache surely keeps for a second pass */
};

/* Rows are summed several at a time, so that short ones do not wait for their sums and roots. */
INLINE int64_t rows_at_once(int64_t length) {
    return at_most(CACHED_LENGTH / length + 1, LANES);
}

/* A lane for each row. */
typedef struct row_statistics {
    vec means, factors;
} row_statistics;

static row_statistics statistics_of(const simd_norm *norm, int64_t first, int64_t rows) {
    int64_t length = norm->data.length;
    const float *x = norm->data.x + first * length;
    vec means = norm->centred ? sum_rows(x, rows, length) / (float)length : vec_set(0);
    vec squares[LANES];
    for (int64_t row = 0; row < rows; row++, x += length) {
        squares[row] =
            fold_terms(product_term, &(factor_pair){x, x, means[row], means[row]}, length);
    }
    return (row_statistics){means,
                            1 / vec_sqrt(vec_sums(squares, rows) / (float)length + norm->epsilon)};
}

static void normalise(const simd_norm *norm) {
    int64_t length = norm->data.length;
    const float *scale = norm->scale;
    const float *bias = norm->bias;
    for (int64_t first = 0, rows = 0; first < norm->data.rows; first += rows) {
        rows = at_most(norm->data.rows - first, rows_at_once(length));
        row_statistics found = statistics_of(norm, first, rows);
        for (int64_t row = 0; row < rows; row++) {
            const float *x = norm->data.x + (first + row) * length;
            float *y = norm->data.result + (first + row) * length;
            float mean = found.means[row];
            float factor = found.factors[row];
            for (int64_t at = 0; at < length; at += LANES) {
                int64_t left = length - at;
                fetch_lines(x, rows * length + at, 1);
                vec value = (vec_load(x + at, left) - mean) * factor * vec_load(scale + at, left);
                vec_store(y + at, bias ? value + vec_load(bias + at, left) : value, left);
            }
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

INLINE norm_row norm_row_at(const simd_norm *norm, int64_t index, float mean) {
    int64_t at = index * norm->data.length;
    return (norm_row){{norm->data.dy + at, norm->scale, 0, 0}, norm->data.x + at, mean};
}

INLINE void finish_row_gradient(const simd_norm *norm, const norm_row *row, float factor,
                                float level, float slope) {
    float *dx = norm->data.result + (row->x - norm->data.x);
    float *scale_gradient = norm->scale_gradient;
    float *bias_gradient = norm->bias_gradient;
    for (int64_t at = 0, length = norm->data.length; at < length; at += LANES) {
        int64_t left = length - at;
        vec normal = (vec_load(row->x + at, left) - row->mean) * factor;
        vec gradient = vec_load(row->scaled.a + at, left);
        vec scaled = product_term(&row->scaled, at, left);
        vec_store(dx + at, (scaled - level - normal * slope) * factor, left);
        add_to(scale_gradient + at, gradient * normal, left);
        if (bias_gradient) {
            add_to(bias_gradient + at, gradient, left);
        }
    }
}

static void normalise_gradient(const simd_norm *norm) {
    int64_t length = norm->data.length;
    for (int64_t first = 0, rows = 0; first < norm->data.rows; first += rows) {
        rows = at_most(norm->data.rows - first, rows_at_once(2 * length));
        row_statistics found = statistics_of(norm, first, rows);
        vec plain[LANES];
        vec projected[LANES];
        for (int64_t index = 0; index < rows; index++) {
            norm_row row = norm_row_at(norm, first + index, found.means[index]);
            plain[index] =
                norm->centred ? fold_terms(product_term, &row.scaled, length) : vec_set(0);
            projected[index] = fold_terms(projection_term, &row, length);
        }
        vec levels = vec_sums(plain, rows) / (float)length;
        vec slopes = vec_sums(projected, rows) * found.factors / (float)length;
        for (int64_t index = 0; index < rows; index++) {
            norm_row row = norm_row_at(norm, first + index, found.means[index]);
            finish_row_gradient(norm, &row, found.factors[index], levels[index], slopes[index]);
        }
    }
}

/* ---- Batch norm ---- */

/* Folds, as fold_terms makes them, of the deviations d of `a`, and of d times those of `b`. */
typedef struct moment_folds {
    vec plain, weighted;
} moment_folds;

INLINE void add_moments(moment_folds *sums, const factor_pair *pair, int64_t at, int64_t left) {
    vec first = vec_pad(vec_load(pair->a + at, left) - pair->a_centre, left, 0);
    vec second = vec_pad(vec_load(pair->b + at, left) - pair->b_centre, left, 0);
    *sums = (moment_folds){sums->plain + first, vec_fma(first, second, sums->weighted)};
}

/* Takes both sums in one pass, and meanwhile asks the cache for as much of `upcoming`. */
INLINE moment_folds fold_moments(factor_pair pair, int64_t length, const float *upcoming,
                                 int64_t ahead) {
    double plain = 0;
    double weighted = 0;
    for (int64_t at = 0; at < length;) {
        int64_t end = at_most(length, at + STAGE_LENGTH);
        moment_folds sums[SUM_CHAINS] = {0};
        for (; at + CHAINS_LENGTH <= end; at += CHAINS_LENGTH) {
            fetch_lines(upcoming, ahead + at, CHAINS_LENGTH);
            UNROLL for (int64_t chain = 0; chain < SUM_CHAINS; chain++) {
                add_moments(&sums[chain], &pair, at + chain * LANES, LANES);
            }
        }
        for (; at < end; at += LANES) {
            fetch_lines(upcoming, ahead + at, 1);
            add_moments(sums, &pair, at, end - at);
        }
        moment_folds stage = {(sums[0].plain + sums[1].plain) + (sums[2].plain + sums[3].plain),
                              (sums[0].weighted + sums[1].weighted) +
                                  (sums[2].weighted + sums[3].weighted)};
        if (length <= STAGE_LENGTH) {
            return stage;
        }
        plain += vec_sum(stage.plain);
        weighted += vec_sum(stage.weighted);
    }
    return (moment_folds){{(float)plain}, {(float)weighted}};
}

/* What the deviations add up to is what rounding took from the first estimate of the mean. */
static void moments(const simd_rows *data, float *deviations, const float *upcoming) {
    int64_t length = data->length;
    int64_t at_once = rows_at_once(length);
    for (int64_t first = 0; first < data->rows; first += at_once) {
        const float *x = data->x + first * length;
        int64_t rows = at_most(data->rows - first, at_once);
        vec means = sum_rows(x, rows, length) / (float)length;
        vec squares[LANES];
        vec residues[LANES];
        for (int64_t row = 0; row < rows; row++, x += length) {
            moment_folds folds = fold_moments((factor_pair){x, x, means[row], means[row]}, length,
                                              upcoming, x - data->x);
            squares[row] = folds.weighted;
            residues[row] = folds.plain;
        }
        vec error = vec_sums(residues, rows) / (float)length;
        vec spread = vec_sums(squares, rows) - error * error * (float)length;
        /* An infinite mean stays as it is. */
        vec_store(data->result + first, vec_select(vec_is_nan(error), means, means + error), rows);
        vec_store(deviations + first, vec_above(vec_set(0), spread), rows);
    }
}

static void gradient_moments(const simd_rows *data, const float *means, float *products,
                             const float *upcoming) {
    int64_t length = data->length;
    for (int64_t first = 0; first < data->rows; first += LANES) {
        int64_t rows = at_most(data->rows - first, LANES);
        vec plain[LANES];
        vec weighted[LANES];
        for (int64_t row = 0; row < rows; row++) {
            int64_t at = (first + row) * length;
            factor_pair pair = {data->dy + at, data->x + at, 0, means[first + row]};
            moment_folds folds = fold_moments(pair, length, upcoming, at);
            weighted[row] = folds.weighted;
            plain[row] = folds.plain;
        }
        vec_store(data->result + first, vec_sums(plain, rows), rows);
        vec_store(products + first, vec_sums(weighted, rows), rows);
    }
}

INLINE vec affine_vector(const simd_rows *rows, const simd_affine *factor, int64_t at, int64_t left,
                         const bool backward) {
    vec value = vec_fma(vec_load(rows->x + at, left) - factor->mean, vec_set(factor->x_factor),
                        vec_set(factor->shift));
    return backward ? vec_fma(vec_load(rows->dy + at, left), vec_set(factor->dy_factor), value)
                    : value;
}

/* A row's last vector overlaps the one before, and is made first, since the result may be an input.
 * Where it is not, a row that is shorter than a vector runs on into the next. */
INLINE void affine_rows(simd_rows rows, const simd_affine *factors, const float *upcoming,
                        const bool backward) {
    int64_t count = rows.rows * rows.length;
    bool in_place = rows.result == rows.x || rows.result == rows.dy;
    for (int64_t row = 0; row < rows.rows; row++) {
        simd_affine factor = factors[row];
        int64_t at = row * rows.length, last = at + rows.length - LANES;
        if (last < at) {
            vec_store(rows.result + at, affine_vector(&rows, &factor, at, count - at, backward),
                      in_place ? rows.length : count - at);
            continue;
        }
        vec ending = affine_vector(&rows, &factor, last, LANES, backward);
        _Pragma("GCC unroll 2") for (; at + LINE - LANES < last; at += LINE) {
            fetch_lines(upcoming, at, 1);
            UNROLL for (int64_t part = 0; part < LINE; part += LANES) {
                vec_store(rows.result + at + part,
                          affine_vector(&rows, &factor, at + part, LANES, backward), LANES);
            }
        }
        fetch_lines(upcoming, at, 1);
        for (; at < last; at += LANES) {
            vec_store(rows.result + at, affine_vector(&rows, &factor, at, LANES, backward), LANES);
        }
        vec_store(rows.result + last, ending, LANES);
    }
}

static void affine(const simd_rows *data, const simd_affine *factors, const float *upcoming) {
    if (data->dy) {
        affine_rows(*data, factors, upcoming, true);
    } else {
        affine_rows(*data, factors, upcoming, false);
    }
}

#endif
