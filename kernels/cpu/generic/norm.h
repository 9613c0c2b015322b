/* Normalisation. A variance always comes from deviations, since the mean of
 * the squares loses it where the mean is large. */
#ifndef FERRY_KERNELS_CPU_GENERIC_NORM_H
#define FERRY_KERNELS_CPU_GENERIC_NORM_H

#include "kernels/cpu/generic/canvas.h"
#include "kernels/cpu/generic/reduce.h"
#include "kernels/cpu/moments.h"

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

/* Folds, as fold_terms makes them, of a term and of its product with x's deviation from a centre.
 * The term is dy, or else that deviation. */
typedef struct moment_folds {
    vec plain, weighted;
} moment_folds;

typedef struct moment_terms {
    const float *x, *dy, *upcoming;
    int64_t ahead; /* in that */
    float centre;
} moment_terms;

INLINE void add_moments(moment_folds *sums, const moment_terms *terms, int64_t at, int64_t left,
                        const bool backward) {
    vec deviation = vec_pad(vec_load(terms->x + at, left) - terms->centre, left, 0);
    vec term = backward ? vec_load(terms->dy + at, left) : deviation;
    *sums = (moment_folds){sums->plain + term, vec_fma(term, deviation, sums->weighted)};
}

INLINE void add_run(moment_folds sums[SUM_CHAINS], const moment_terms *terms, int64_t at,
                    int64_t end, const bool backward) {
    for (; at + CHAINS_LENGTH <= end; at += CHAINS_LENGTH) {
        fetch_lines(terms->upcoming, terms->ahead + at, CHAINS_LENGTH);
        UNROLL for (int64_t chain = 0; chain < SUM_CHAINS; chain++) {
            add_moments(&sums[chain], terms, at + chain * LANES, LANES, backward);
        }
    }
    if (at == end) {
        return;
    }
    fetch_lines(terms->upcoming, terms->ahead + at, CHAINS_LENGTH);
    UNROLL for (int chain = 0; chain < SUM_CHAINS - 1; chain++) {
        if (at + LANES <= end) {
            add_moments(&sums[chain], terms, at, LANES, backward);
            at += LANES;
        }
    }
    if (at < end) {
        add_moments(&sums[SUM_CHAINS - 1], terms, at, (end - at) & (LANES - 1), backward);
    }
}

_Static_assert((int)MOST_JOINED_FLOATS <= (int)STAGE_LENGTH, "several images make one stage");

INLINE moment_folds fold_moments(const simd_moments *data, int64_t channel, float centre,
                                 const bool backward) {
    int64_t size = data->size, first = channel * size;
    double plain = 0;
    double weighted = 0;
    for (int64_t at = 0; at < size; at += STAGE_LENGTH) {
        moment_folds sums[SUM_CHAINS] = {0};
        for (int64_t image = 0; image < data->images; image++) {
            moment_terms terms = {
                data->x.first + image * data->x.image_stride + first,
                backward ? data->dy.first + image * data->dy.image_stride + first : NULL,
                data->upcoming.first, image * data->upcoming.image_stride + first, centre};
            add_run(sums, &terms, at, at_most(size, at + STAGE_LENGTH), backward);
        }
        moment_folds stage = {(sums[0].plain + sums[1].plain) + (sums[2].plain + sums[3].plain),
                              (sums[0].weighted + sums[1].weighted) +
                                  (sums[2].weighted + sums[3].weighted)};
        if (size <= STAGE_LENGTH) {
            return stage;
        }
        plain += vec_sum(stage.plain);
        weighted += vec_sum(stage.weighted);
    }
    return (moment_folds){{(float)plain}, {(float)weighted}};
}

static __attribute__((noinline)) void fold_deviations(const simd_moments *data, int64_t channel,
                                                      float centre, vec *plain, vec *squares) {
    moment_folds folds = fold_moments(data, channel, centre, false);
    *plain = folds.plain;
    *squares = folds.weighted;
}

/* A guess at the mean, from three elements that lie far apart. It is one of them if all are equal.
 */
INLINE float guess_centre(const simd_moments *data, int64_t channel) {
    const float *x = data->x.first + channel * data->size;
    int64_t stride = data->x.image_stride;
    float middle = x[data->images / 2 * stride + data->size * 9 / 16];
    float early = x[data->size * 5 / 16],
          late = x[(data->images - 1) * stride + data->size * 13 / 16];
    float centre = middle + ((early - middle) + (late - middle)) * (1.0F / 3);
    return isfinite(centre) ? centre : 0;
}

/* The deviations from a guess give both moments in one pass. Where the guess is so far off that the
 * variance would lose two bits, a second pass starts from the mean that the first has found. */
static void deviation_moments(const simd_moments *data, int64_t first, int64_t channels) {
    float count = (float)(data->images * data->size);
    float centres[LANES] = {0};
    vec plain[LANES], squares[LANES];
    for (int64_t at = 0; at < channels; at++) {
        centres[at] = guess_centre(data, first + at);
    }
    for (int64_t at = 0; at < channels; at++) {
        fold_deviations(data, first + at, centres[at], &plain[at], &squares[at]);
    }
    for (bool again = true, final = false; again; final = true) {
        vec error = vec_sums(plain, channels) / count, means = vec_load(centres, LANES) + error;
        vec excess = error * error * count, spread = vec_sums(squares, channels) - excess;
        vec_mask poor =
            ~((excess <= 3 * spread) & (spread < INFINITY)) & (vec_abs(means) < INFINITY);
        vec_store(data->sums + first, means, channels);
        vec_store(data->seconds + first, vec_above(vec_set(0), spread), channels);
        again = !final && vec_sum((vec)(poor & (vec_mask)vec_set(1))) > 0;
        for (int64_t at = 0; again && at < channels; at++) {
            if (poor[at]) {
                centres[at] = means[at];
                fold_deviations(data, first + at, centres[at], &plain[at], &squares[at]);
            }
        }
    }
}

static void gradient_moments(const simd_moments *data, int64_t first, int64_t channels) {
    vec plain[LANES], weighted[LANES];
    for (int64_t at = 0; at < channels; at++) {
        moment_folds folds = fold_moments(data, first + at, data->means[first + at], true);
        plain[at] = folds.plain;
        weighted[at] = folds.weighted;
    }
    vec_store(data->sums + first, vec_sums(plain, channels), channels);
    vec_store(data->seconds + first, vec_sums(weighted, channels), channels);
}

static void moments(const simd_moments *data) {
    for (int64_t first = 0; first < data->channels; first += LANES) {
        (data->dy.first ? gradient_moments
                        : deviation_moments)(data, first, at_most(data->channels - first, LANES));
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
