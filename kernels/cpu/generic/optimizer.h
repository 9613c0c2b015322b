/* Optimizers, by PyTorch's formulas. Each copies its arguments first, so that the compiler need not
 * reload them after every store. */
#ifndef FERRY_KERNELS_CPU_GENERIC_OPTIMIZER_H
#define FERRY_KERNELS_CPU_GENERIC_OPTIMIZER_H

#include "kernels/cpu/generic/vector.h"

INLINE vec decayed_gradient(const simd_update *update, vec parameter, int64_t at) {
    vec gradient = vec_load(update->gradient + at, update->count - at);
    return update->decay != 0 ? vec_fma(parameter, vec_set(update->decay), gradient) : gradient;
}

static void sgd(const simd_update *arguments) {
    simd_update update = *arguments;
    for (int64_t at = 0; at < update.count; at += LANES) {
        vec parameter = vec_load(update.parameter + at, update.count - at);
        vec step = decayed_gradient(&update, parameter, at);
        vec_store(update.new_parameter + at, vec_fma(step, vec_set(-update.rate), parameter),
                  update.count - at);
    }
}

static void momentum(const simd_update *arguments) {
    simd_update update = *arguments;
    vec factor = vec_set(update.momentum);
    for (int64_t at = 0; at < update.count; at += LANES) {
        int64_t left = update.count - at;
        vec parameter = vec_load(update.parameter + at, left);
        vec gradient = decayed_gradient(&update, parameter, at);
        vec velocity = vec_fma(vec_load(update.first + at, left), factor, gradient);
        vec step = update.nesterov ? vec_fma(velocity, factor, gradient) : velocity;
        vec_store(update.new_first + at, velocity, left);
        vec_store(update.new_parameter + at, vec_fma(step, vec_set(-update.rate), parameter), left);
    }
}

static void adam(const simd_update *arguments) {
    simd_update update = *arguments;
    for (int64_t at = 0; at < update.count; at += LANES) {
        int64_t left = update.count - at;
        vec parameter = vec_load(update.parameter + at, left);
        vec gradient = decayed_gradient(&update, parameter, at);
        vec mean = vec_fma(vec_load(update.first + at, left), vec_set(update.momentum),
                           gradient * update.complement1);
        vec variance = vec_fma(vec_load(update.second + at, left), vec_set(update.beta2),
                               gradient * gradient * update.complement2);
        vec spread =
            vec_fma(vec_sqrt(variance), vec_set(update.correction), vec_set(update.epsilon));
        vec_store(update.new_first + at, mean, left);
        vec_store(update.new_second + at, variance, left);
        vec_store(update.new_parameter + at,
                  vec_fma(mean / spread, vec_set(-update.rate), parameter * update.shrink), left);
    }
}

#endif
