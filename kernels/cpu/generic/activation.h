/* See simd_activation. */
#ifndef FERRY_KERNELS_CPU_GENERIC_ACTIVATION_H
#define FERRY_KERNELS_CPU_GENERIC_ACTIVATION_H

#include "kernels/cpu/generic/elementwise.h"
#include "kernels/cpu/generic/norm.h"

typedef struct activated {
    vec y, dx;
} activated;

INLINE void store_activated(const simd_activation *to, int64_t at, activated values, int64_t left,
                            const bool backward) {
    vec_store(to->y + at, values.y, left);
    if (backward) {
        vec_store(to->dx + at, values.dx, left);
    }
}

/* ---- A clamp, after batch norm's affine map ---- */

INLINE activated clamp_at(const simd_rows *rows, const simd_affine *factor,
                          const simd_activation *clamp, int64_t at, const bool backward,
                          const bool open) {
    vec x = affine_vector(rows, factor, at, LANES, false);
    vec low = vec_set(clamp->low), high = vec_set(clamp->high);
    vec_mask passes = (open ? low < x : low <= x) & (x <= high);
#if defined(__x86_64__) /* where these take the same zero as a comparison would */
    vec y = vec_below(high, vec_above(low, x));
#else
    vec y = between(x, low, high);
#endif
    return (activated){y, backward ? (vec)(passes & (vec_mask)vec_load(clamp->dy + at, LANES)) : y};
}

/* A row's last vector overlaps the one before, and is made first. */
INLINE void clamp_rows(simd_rows rows, const simd_affine *factors, simd_activation clamp,
                       const bool backward, const bool open) {
    for (int64_t row = 0; row < rows.rows; row++) {
        simd_affine factor = factors[row];
        int64_t at = row * rows.length, last = at + rows.length - LANES;
        activated ending = clamp_at(&rows, &factor, &clamp, last, backward, open);
        for (; at + LINE - LANES < last; at += LINE) {
            fetch_lines(clamp.upcoming, at, 1);
            UNROLL for (int64_t part = 0; part < LINE; part += LANES) {
                store_activated(&clamp, at + part,
                                clamp_at(&rows, &factor, &clamp, at + part, backward, open), LANES,
                                backward);
            }
        }
        fetch_lines(clamp.upcoming, at, 1);
        for (; at < last; at += LANES) {
            store_activated(&clamp, at, clamp_at(&rows, &factor, &clamp, at, backward, open), LANES,
                            backward);
        }
        store_activated(&clamp, last, ending, LANES, backward);
    }
}

static void affine_clamp(const simd_rows *data, const simd_affine *factors,
                         const simd_activation *clamp) {
    if (!clamp->dy) {
        clamp_rows(*data, factors, *clamp, false, false);
    } else if (clamp->open) {
        clamp_rows(*data, factors, *clamp, true, true);
    } else {
        clamp_rows(*data, factors, *clamp, true, false);
    }
}

/* ---- SiLU, whose gradient takes the same exponential ---- */

INLINE void silu_at(const float *from, const simd_activation *silu, int64_t first, int64_t left,
                    const int n, const bool backward) {
    vec divisors[CHAINS];
    EACH(at, n) {
        divisors[at] = -vec_load(from + first + at * LANES, left);
    }
    vecs_exp_plus_one(divisors, n);
    EACH(at, n) {
        int64_t own = first + at * LANES;
        vec x = vec_load(from + own, left), gate = 1.0F / divisors[at];
        vec slope = gate * vec_fma(x, 1.0F - gate, vec_set(1));
        activated values = {x / divisors[at],
                            backward ? vec_load(silu->dy + own, left) * slope : x};
        store_activated(silu, own, values, left, backward);
    }
}

INLINE void silu_row(const float *x, int64_t count, simd_activation silu, const bool backward) {
    int64_t at = 0;
    for (; at + CHAIN_FLOATS <= count; at += CHAIN_FLOATS) {
        fetch_lines(silu.upcoming, at, CHAIN_FLOATS);
        silu_at(x, &silu, at, LANES, CHAINS, backward);
    }
    for (; at < count; at += LANES) {
        silu_at(x, &silu, at, count - at, 1, backward);
    }
}

static void activate_silu(const float *x, int64_t count, const simd_activation *silu) {
    if (silu->dy) {
        silu_row(x, count, *silu, true);
    } else {
        silu_row(x, count, *silu, false);
    }
}

/* ---- SiLU's gradient after that of a gate ---- */

INLINE void gated_slope_at(const simd_rows *rows, const simd_affine *factor, int64_t first,
                           int64_t left, const int n) {
    vec slopes[CHAINS];
    EACH(at, n) {
        slopes[at] = vec_load(rows->x + first + at * LANES, left);
    }
    vecs_silu_slope(slopes, n);
    EACH(at, n) {
        int64_t own = first + at * LANES;
        vec dy = vec_load(rows->dy + own, left) * factor->dy_factor + factor->shift;
        vec_store(rows->result + own, dy * slopes[at], left);
    }
}

static void gated_silu_gradient(const simd_rows *data, const simd_affine *factors,
                                const float *const upcoming[2]) {
    simd_rows rows = *data;
    const float *first = upcoming[0], *second = upcoming[1];
    for (int64_t row = 0; row < rows.rows; row++) {
        int64_t at = row * rows.length, end = at + rows.length;
        for (; at + CHAIN_FLOATS <= end; at += CHAIN_FLOATS) {
            fetch_lines(first, at, CHAIN_FLOATS);
            fetch_lines(second, at, CHAIN_FLOATS);
            gated_slope_at(&rows, &factors[row], at, LANES, CHAINS);
        }
        for (; at + LANES + LANES <= end; at += LANES + LANES) {
            fetch_lines(first, at, LANES + LANES);
            fetch_lines(second, at, LANES + LANES);
            gated_slope_at(&rows, &factors[row], at, LANES, 2);
        }
        for (; at < end; at += LANES) {
            gated_slope_at(&rows, &factors[row], at, end - at, 1);
        }
    }
}

#endif
