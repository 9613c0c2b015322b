/* One step of a recurrent layer, beside its product: see simd_step. graph/ops/cells.c defines the
 * cells, and a test holds these to it.
 *
 * A row takes a few passes, each with one function at most, so that its constants stay in
 * registers. */
#ifndef FERRY_KERNELS_CPU_GENERIC_CELLS_H
#define FERRY_KERNELS_CPU_GENERIC_CELLS_H

#include "kernels/cpu/generic/functions.h"

/* `results` become a function of `x`, plus any `terms`. */
typedef struct activation {
    float *results;
    const float *x, *terms;
    int64_t count;
} activation;

INLINE void activate_vectors(activation of, int64_t at, void (*function)(vec *, int), const int n,
                             int64_t left) {
    vec x[CHAINS];
    EACH(chain, n) {
        int64_t own = at + chain * LANES;
        x[chain] = vec_load(of.x + own, left);
        if (of.terms) {
            x[chain] += vec_load(of.terms + own, left);
        }
    }
    function(x, n);
    EACH(chain, n) {
        vec_store(of.results + at + chain * LANES, x[chain], left);
    }
}

INLINE void activate(activation of, void (*function)(vec *, int)) {
    int64_t at = 0;
    for (; at + CHAIN_FLOATS <= of.count; at += CHAIN_FLOATS) {
        activate_vectors(of, at, function, CHAINS, LANES);
    }
    for (; at < of.count; at += LANES) {
        activate_vectors(of, at, function, 1, of.count - at);
    }
}

static __attribute__((noinline)) void sigmoids(float *results, const float *x, const float *terms,
                                               int64_t count) {
    activate((activation){results, x, terms, count}, vecs_sigmoid);
}

static __attribute__((noinline)) void tanhs(float *results, const float *x, const float *terms,
                                            int64_t count) {
    activate((activation){results, x, terms, count}, vecs_tanh);
}

/* Loops over a row's units. Part p of an array of gates begins p * size floats in. */
#define EACH_UNIT for (int64_t at = 0; at < size; at += LANES)
#define GET(array, part) vec_load((array) + (part)*size + at, size - at)
#define PUT(array, part, value) vec_store((array) + (part)*size + at, (value), size - at)

INLINE vec tanh_slope(vec result) {
    return vec_fma(-result, result, vec_set(1));
}

INLINE void plain_forward(simd_step row, int64_t size) {
    EACH_UNIT {
        vec sum = GET(row.given, 0) + GET(row.gated, 0);
        PUT(row.sums, 0, sum);
        PUT(row.after[0], 0, (vec)(~(sum < 0) & (vec_mask)sum));
    }
    if (row.cell == SIMD_TANH_CELL) {
        tanhs(row.after[0], row.sums, NULL, size);
    }
}

INLINE void plain_backward(simd_step row, int64_t size) {
    EACH_UNIT {
        vec h = GET(row.after[0], 0), dh = GET(row.running[0], 0);
        vec ds = row.cell == SIMD_TANH_CELL ? dh * tanh_slope(h) : (vec)(~(h <= 0) & (vec_mask)dh);
        PUT(row.gated, 0, ds);
        PUT(row.given, 0, ds);
        PUT(row.running[0], 0, GET(row.outside[0], 0));
    }
}

INLINE void gru_forward(simd_step row, int64_t size) {
    sigmoids(row.sums, row.given, row.gated, 2 * size);
    EACH_UNIT {
        vec a = GET(row.bias, 0) + GET(row.gated, 2);
        PUT(row.sums, 2, a);
        PUT(row.gated, 0, vec_fma(GET(row.sums, 1), a, GET(row.given, 2)));
    }
    tanhs(row.sums + 3 * size, row.gated, NULL, size);
    EACH_UNIT {
        vec n = GET(row.sums, 3);
        PUT(row.after[0], 0, vec_fma(GET(row.sums, 0), GET(row.before[0], 0) - n, n));
    }
}

INLINE void gru_backward(simd_step row, int64_t size) {
    EACH_UNIT {
        vec z = GET(row.sums, 0), r = GET(row.sums, 1), n = GET(row.sums, 3);
        vec dh = GET(row.running[0], 0), dn = dh * (1.0F - z), db = dn * tanh_slope(n), da = db * r;
        vec gradients[] = {dn * z * (GET(row.before[0], 0) - n), da * GET(row.sums, 2) * (1.0F - r),
                           da};
        EACH(gate, 3) {
            PUT(row.gated, gate, gradients[gate]);
            PUT(row.kept, gate, gradients[gate]);
            PUT(row.given, gate, gate < 2 ? gradients[gate] : db);
        }
        PUT(row.running[0], 0, GET(row.outside[0], 0) + dh * z);
    }
}

INLINE void lstm_forward(simd_step row, int64_t size) {
    tanhs(row.sums + 3 * size, row.given + 3 * size, row.gated + 3 * size, size);
    sigmoids(row.sums, row.given, row.gated, 3 * size);
    EACH_UNIT {
        vec added = GET(row.sums, 0) * GET(row.sums, 3);
        PUT(row.after[1], 0, vec_fma(GET(row.sums, 2), GET(row.before[1], 0), added));
    }
    tanhs(row.gated, row.after[1], NULL, size);
    EACH_UNIT {
        PUT(row.after[0], 0, GET(row.sums, 1) * GET(row.gated, 0));
    }
}

INLINE void lstm_backward(simd_step row, int64_t size) {
    tanhs(row.gated, row.after[1], NULL, size);
    EACH_UNIT {
        vec i = GET(row.sums, 0), o = GET(row.sums, 1), f = GET(row.sums, 2), g = GET(row.sums, 3);
        vec t = GET(row.gated, 0), dt = GET(row.running[0], 0) * o;
        vec dc = vec_fma(dt, tanh_slope(t), GET(row.running[1], 0)), dg = dc * i, kept = dc * f;
        vec gradients[] = {dg * g * (1.0F - i), dt * t * (1.0F - o),
                           kept * GET(row.before[1], 0) * (1.0F - f), dg * tanh_slope(g)};
        vec dh = GET(row.outside[0], 0);
        kept += GET(row.outside[1], 0);
        EACH(gate, 4) {
            PUT(row.gated, gate, gradients[gate]);
            PUT(row.given, gate, gradients[gate]);
        }
        PUT(row.running[0], 0, dh);
        PUT(row.running[1], 0, kept);
    }
}

#undef EACH_UNIT
#undef GET
#undef PUT

INLINE float *later(const float *array, int64_t floats) {
    return array ? (float *)array + floats : NULL;
}

static void step_cells(const simd_step *step, bool backward) {
    for (int64_t index = 0, size = step->size; index < step->rows; index++) {
        simd_step row = *step;
        row.given += index * step->given_stride;
        row.kept = later(row.kept, index * step->given_stride);
        row.sums += index * step->sums_stride;
        row.gated += index * step->gated_stride;
        EACH(state, 2) {
            row.before[state] = later(row.before[state], index * size);
            row.after[state] = later(row.after[state], index * size);
            row.outside[state] = later(row.outside[state], index * size);
            row.running[state] = later(row.running[state], index * size);
        }
        if (row.cell == SIMD_LSTM_CELL) {
            backward ? lstm_backward(row, size) : lstm_forward(row, size);
        } else if (row.cell == SIMD_GRU_CELL) {
            backward ? gru_backward(row, size) : gru_forward(row, size);
        } else {
            backward ? plain_backward(row, size) : plain_forward(row, size);
        }
    }
}

#endif
