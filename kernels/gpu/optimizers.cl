/* The optimizers. Each output may take the place of its input. */

#ifndef OPTIMIZER_HELPERS
#define OPTIMIZER_HELPERS
FUNCTION float decayed(float gradient, float parameter, float weight_decay) {
    return weight_decay != 0 ? gradient + weight_decay * parameter : gradient;
}
#endif

#ifdef WANT_sgd
KERNEL NAME(BUFFER(parameters), BUFFER(gradients), BUFFER(rate), BUFFER(new_parameters),
            optimizer_parameters p) {
    BIND(const float, parameters);
    BIND(const float, gradients);
    BIND(const float, rate);
    BIND(float, new_parameters);
    int at = ITEM_INDEX;
    if (at < p.count) {
        float parameter = parameters[at];
        new_parameters[at] = parameter - *rate * decayed(gradients[at], parameter, p.weight_decay);
    }
}
#endif

#ifdef WANT_momentum
KERNEL NAME(BUFFER(parameters), BUFFER(gradients), BUFFER(velocities), BUFFER(rate),
            BUFFER(new_parameters), BUFFER(new_velocities), optimizer_parameters p) {
    BIND(const float, parameters);
    BIND(const float, gradients);
    BIND(const float, velocities);
    BIND(const float, rate);
    BIND(float, new_parameters);
    BIND(float, new_velocities);
    int at = ITEM_INDEX;
    if (at < p.count) {
        float parameter = parameters[at];
        float gradient = decayed(gradients[at], parameter, p.weight_decay);
        float velocity = p.keep[0] * velocities[at] + gradient;
        float direction = p.nesterov ? gradient + p.keep[0] * velocity : velocity;
        new_parameters[at] = parameter - *rate * direction;
        new_velocities[at] = velocity;
    }
}
#endif

#ifdef WANT_adam
KERNEL NAME(BUFFER(parameters), BUFFER(gradients), BUFFER(means), BUFFER(variances), BUFFER(rate),
            BUFFER(step_count), BUFFER(new_parameters), BUFFER(new_means), BUFFER(new_variances),
            optimizer_parameters p) {
    BIND(const float, parameters);
    BIND(const float, gradients);
    BIND(const float, means);
    BIND(const float, variances);
    BIND(const float, rate);
    BIND(const i64, step_count);
    BIND(float, new_parameters);
    BIND(float, new_means);
    BIND(float, new_variances);
    /* In f32, 1 - pow(0.999, t) would lose four of its seven digits. */
    SHARED float corrections[2];
    if (LOCAL_INDEX == 0) {
        corrections[0] = -expm1((float)*step_count * p.logarithm[0]);
        corrections[1] = -expm1((float)*step_count * p.logarithm[1]);
    }
    BARRIER;
    int at = ITEM_INDEX;
    if (at < p.count) {
        float parameter = parameters[at], gradient = gradients[at];
        if (p.decoupled) {
            parameter *= 1 - *rate * p.weight_decay;
        } else {
            gradient = decayed(gradient, parameter, p.weight_decay);
        }
        float mean = p.keep[0] * means[at] + p.blend[0] * gradient;
        float variance = p.keep[1] * variances[at] + p.blend[1] * gradient * gradient;
        float direction = mean / corrections[0] / (sqrt(variance / corrections[1]) + p.epsilon);
        new_parameters[at] = parameter - *rate * direction;
        new_means[at] = mean;
        new_variances[at] = variance;
    }
}
#endif
