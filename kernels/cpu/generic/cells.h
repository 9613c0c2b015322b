/* One step of a recurrent layer, after its product: see simd_step. graph/ops/cells.c defines the
 * cells, and a test holds these to it. */
#ifndef FERRY_KERNELS_CPU_GENERIC_CELLS_H
#define FERRY_KERNELS_CPU_GENERIC_CELLS_H

#include "kernels/cpu/generic/functions.h"

/* One vector of a row's units. */
typedef struct units {
    const simd_step *step;
    int64_t sums, gated, state; /* where they lie in each kind of array */
    int64_t left;
} units;

INLINE vec load_state(units own, const float *states) {
    return vec_load(states + own.state, own.left);
}

INLINE void store_state(units own, float *states, vec value) {
    vec_store(states + own.state, value, own.left);
}

/* Stores the sum, and gives it. */
INLINE vec complete_sum(units own, int64_t part, const bool gated) {
    const simd_step *step = own.step;
    vec sum = vec_load(step->given + own.sums + part * step->size, own.left);
    if (gated) {
        sum += vec_load(step->gated + own.gated + part * step->size, own.left);
    }
    vec_store(step->results + own.sums + part * step->size, sum, own.left);
    return sum;
}

INLINE vec load_sum(units own, int64_t part) {
    return vec_load(own.step->given + own.sums + part * own.step->size, own.left);
}

INLINE void store_sum_gradient(units own, int64_t part, const bool gated, vec gradient) {
    const simd_step *step = own.step;
    vec_store(step->results + own.sums + part * step->size, gradient, own.left);
    if (gated) {
        vec_store(step->gated + own.gated + part * step->size, gradient, own.left);
    }
}

/* Starts the gradient of a state before the step, with what bypasses the weights. */
INLINE void carry(units own, int state, vec carried) {
    store_state(own, own.step->running[state], load_state(own, own.step->outside[state]) + carried);
}

INLINE void plain_forward(units own) {
    vec sum = complete_sum(own, 0, true);
    store_state(own, own.step->after[0],
                own.step->cell == SIMD_RELU_CELL ? (vec)(~(sum < 0) & (vec_mask)sum)
                                                 : vec_tanh(sum));
}

INLINE void plain_backward(units own) {
    vec h = load_state(own, own.step->after[0]), dh = load_state(own, own.step->running[0]);
    store_sum_gradient(own, 0, true,
                       own.step->cell == SIMD_RELU_CELL ? (vec)(~(h <= 0) & (vec_mask)dh)
                                                        : dh * vec_fma(-h, h, vec_set(1)));
    carry(own, 0, vec_set(0));
}

/* A tanh that waits for a gate is taken in a second pass over the row. Until then, the update gate
 * waits in the product's place, and the tanh's operand in the new state's. */
INLINE void gru_gates(units own) {
    vec gates[] = {complete_sum(own, 0, true), complete_sum(own, 1, true)};
    vecs_sigmoid(gates, 2);
    vec_store(own.step->gated + own.gated, gates[0], own.left);
    store_state(own, own.step->after[0],
                vec_fma(gates[1], complete_sum(own, 2, true), complete_sum(own, 3, false)));
}

INLINE void gru_output(units own) {
    const simd_step *step = own.step;
    vec n = vec_tanh(load_state(own, step->after[0]));
    vec update = vec_load(step->gated + own.gated, own.left);
    store_state(own, step->after[0], vec_fma(update, load_state(own, step->before[0]) - n, n));
}

INLINE void gru_backward(units own) {
    vec gates[] = {load_sum(own, 0), load_sum(own, 1)}, a = load_sum(own, 2);
    vecs_sigmoid(gates, 2);
    vec z = gates[0], r = gates[1], n = vec_tanh(vec_fma(r, a, load_sum(own, 3)));
    vec dh = load_state(own, own.step->running[0]), dn = dh * (1.0F - z);
    vec db = dn * vec_fma(-n, n, vec_set(1)), da = db * r;
    store_sum_gradient(own, 0, true, dn * z * (load_state(own, own.step->before[0]) - n));
    store_sum_gradient(own, 1, true, da * a * (1.0F - r));
    store_sum_gradient(own, 2, true, da);
    store_sum_gradient(own, 3, false, db);
    carry(own, 0, dh * z);
}

/* The output gate waits in the new hidden state's place. */
INLINE void lstm_gates(units own) {
    const simd_step *step = own.step;
    vec gates[] = {complete_sum(own, 0, true), complete_sum(own, 1, true),
                   complete_sum(own, 2, true)};
    vec g = vec_tanh(complete_sum(own, 3, true));
    vecs_sigmoid(gates, 3);
    store_state(own, step->after[0], gates[1]);
    store_state(own, step->after[1],
                vec_fma(gates[2], load_state(own, step->before[1]), gates[0] * g));
}

INLINE void lstm_output(units own) {
    float *const *after = own.step->after;
    store_state(own, after[0], load_state(own, after[0]) * vec_tanh(load_state(own, after[1])));
}

INLINE void lstm_backward(units own) {
    const simd_step *step = own.step;
    vec gates[] = {load_sum(own, 0), load_sum(own, 1), load_sum(own, 2)};
    vec squashed[] = {load_sum(own, 3), load_state(own, step->after[1])};
    vecs_tanh(squashed, 2);
    vecs_sigmoid(gates, 3);
    vec i = gates[0], o = gates[1], f = gates[2], g = squashed[0], t = squashed[1];
    vec dt = load_state(own, step->running[0]) * o;
    vec dc = vec_fma(dt, vec_fma(-t, t, vec_set(1)), load_state(own, step->running[1]));
    vec dg = dc * i, kept = dc * f;
    store_sum_gradient(own, 0, true, dg * g * (1.0F - i));
    store_sum_gradient(own, 1, true, dt * t * (1.0F - o));
    store_sum_gradient(own, 2, true, kept * load_state(own, step->before[1]) * (1.0F - f));
    store_sum_gradient(own, 3, true, dg * vec_fma(-g, g, vec_set(1)));
    carry(own, 0, vec_set(0));
    carry(own, 1, kept);
}

INLINE void sweep_units(const simd_step *step, int64_t row, void (*operation)(units)) {
    units own = {step, row * step->sums_stride, row * step->gated_stride, row * step->size, LANES};
    int64_t left = step->size;
    for (; left >= LANES;
         left -= LANES, own.sums += LANES, own.gated += LANES, own.state += LANES) {
        operation(own);
    }
    if (left) {
        own.left = left;
        operation(own);
    }
}

static void step_cells(const simd_step *given, bool backward) {
    const simd_step *step = &(simd_step[]){*given}[0]; /* a copy, which no store can change */
    for (int64_t row = 0; row < step->rows; row++) {
        if (step->cell == SIMD_LSTM_CELL && backward) {
            sweep_units(step, row, lstm_backward);
        } else if (step->cell == SIMD_LSTM_CELL) {
            sweep_units(step, row, lstm_gates);
            sweep_units(step, row, lstm_output);
        } else if (step->cell == SIMD_GRU_CELL && backward) {
            sweep_units(step, row, gru_backward);
        } else if (step->cell == SIMD_GRU_CELL) {
            sweep_units(step, row, gru_gates);
            sweep_units(step, row, gru_output);
        } else if (backward) {
            sweep_units(step, row, plain_backward);
        } else {
            sweep_units(step, row, plain_forward);
        }
    }
}

#endif
