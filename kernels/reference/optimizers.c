#include "kernels/reference/dense.h"

static double decayed(double gradient, double parameter, double weight_decay) {
    return weight_decay != 0 ? gradient + weight_decay * parameter : gradient;
}

bool reference_sgd(const kernel_call *call) {
    dense parameters = dense_input(call, 0), gradients = dense_input(call, 1);
    double rate = load(dense_input(call, 2), 0);
    double weight_decay = call->node->attributes[0].real;
    for (int64_t at = 0, count = dense_count(parameters); at < count; at++) {
        double parameter = load(parameters, at);
        double gradient = decayed(load(gradients, at), parameter, weight_decay);
        store(dense_output(call, 0), at, parameter - rate * gradient);
    }
    return true;
}

bool reference_momentum(const kernel_call *call) {
    dense parameters = dense_input(call, 0), gradients = dense_input(call, 1);
    dense velocities = dense_input(call, 2);
    double rate = load(dense_input(call, 3), 0);
    const ferry_attribute *attributes = call->node->attributes;
    double momentum = attributes[0].real, weight_decay = attributes[2].real;
    bool nesterov = attributes[1].integer;
    for (int64_t at = 0, count = dense_count(parameters); at < count; at++) {
        double parameter = load(parameters, at);
        double gradient = decayed(load(gradients, at), parameter, weight_decay);
        double velocity = momentum * load(velocities, at) + gradient;
        double direction = nesterov ? gradient + momentum * velocity : velocity;
        store(dense_output(call, 0), at, parameter - rate * direction);
        store(dense_output(call, 1), at, velocity);
    }
    return true;
}

static bool adam(const kernel_call *call, bool decoupled) {
    dense parameters = dense_input(call, 0), gradients = dense_input(call, 1);
    dense means = dense_input(call, 2), variances = dense_input(call, 3);
    double rate = load(dense_input(call, 4), 0), step = load(dense_input(call, 5), 0);
    const ferry_attribute *attributes = call->node->attributes;
    double beta1 = attributes[0].real, beta2 = attributes[1].real;
    double epsilon = attributes[2].real, weight_decay = attributes[3].real;
    double correction1 = 1 - pow(beta1, step), correction2 = 1 - pow(beta2, step);
    for (int64_t at = 0, count = dense_count(parameters); at < count; at++) {
        double parameter = load(parameters, at), gradient = load(gradients, at);
        if (decoupled) {
            parameter *= 1 - rate * weight_decay;
        } else {
            gradient = decayed(gradient, parameter, weight_decay);
        }
        double mean = beta1 * load(means, at) + (1 - beta1) * gradient;
        double variance = beta2 * load(variances, at) + (1 - beta2) * gradient * gradient;
        double direction = mean / correction1 / (sqrt(variance / correction2) + epsilon);
        store(dense_output(call, 0), at, parameter - rate * direction);
        store(dense_output(call, 1), at, mean);
        store(dense_output(call, 2), at, variance);
    }
    return true;
}

bool reference_adam(const kernel_call *call) {
    return adam(call, false);
}

bool reference_adamw(const kernel_call *call) {
    return adam(call, true);
}
