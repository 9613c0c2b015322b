/* The optimizers, for several parameters in one launch. Each output may take the place of its input.
 *
 * UPDATE_BUFFERS lists the buffers of all parameters. CHOOSE finds the parameter that `element`
 * of their row is in, and calls TAKE(start, end) and POINT(array, index, buffer) for it. The
 * op is RULE, and keeps SLOTS tensors beside each parameter. */

#ifndef OPTIMIZER_HELPERS
#define OPTIMIZER_HELPERS
/* One element of a parameter and of each of its slots. */
typedef struct element_state {
    float values[3];
} element_state;

FUNCTION float decayed(float gradient, float parameter, float weight_decay) {
    return weight_decay != 0 ? gradient + weight_decay * parameter : gradient;
}

FUNCTION element_state sgd_rule(const optimizer_parameters *p, element_state old, float gradient,
                                float rate, const float *corrections) {
    old.values[0] -= rate * decayed(gradient, old.values[0], p->weight_decay);
    return old;
}

FUNCTION element_state momentum_rule(const optimizer_parameters *p, element_state old,
                                     float gradient, float rate, const float *corrections) {
    gradient = decayed(gradient, old.values[0], p->weight_decay);
    float velocity = p->keep[0] * old.values[1] + gradient;
    float direction = p->nesterov ? gradient + p->keep[0] * velocity : velocity;
    element_state updated = {{old.values[0] - rate * direction, velocity}};
    return updated;
}

FUNCTION element_state adam_rule(const optimizer_parameters *p, element_state old, float gradient,
                                 float rate, const float *corrections) {
    float parameter = old.values[0];
    if (p->decoupled) {
        parameter *= 1 - rate * p->weight_decay;
    } else {
        gradient = decayed(gradient, parameter, p->weight_decay);
    }
    float mean = p->keep[0] * old.values[1] + p->blend[0] * gradient;
    float variance = p->keep[1] * old.values[2] + p->blend[1] * gradient * gradient;
    float direction = mean / corrections[0] / (sqrt(variance / corrections[1]) + p->epsilon);
    element_state updated = {{parameter - rate * direction, mean, variance}};
    return updated;
}

#define TAKE(start, end) (element -= (start), count = (end) - (start))
#define AFTER(end) (((end) + UPDATE_BLOCK - 1) / UPDATE_BLOCK * UPDATE_BLOCK)
#define POINT(array, index, name) array[index] = (GLOBAL float *)(name##_block + name##_offset)
#endif

#ifdef WANT_update
KERNEL NAME(UPDATE_BUFFERS, optimizer_parameters p) {
    /* In the op's order: the parameter, its gradient, the slots, the rate, and Adam's step. */
    GLOBAL const float *inputs[SLOTS + 4];
    GLOBAL float *outputs[SLOTS + 1];
    int element = ITEM_INDEX / LANES * UPDATE_BLOCK + ITEM_INDEX % LANES, count = 0;
    CHOOSE;
    /* One in the gap before a parameter has a negative index. */
    if (element < 0) {
        return;
    }
    float rate = *inputs[SLOTS + 2], corrections[2] = {1, 1};
#if SLOTS == 2
    /* In f32, 1 - pow(0.999, t) would lose four of its seven digits. */
    FOR_EACH(at, 2) {
        corrections[at] = -expm1((float)*(GLOBAL const i64 *)inputs[SLOTS + 3] * p.logarithm[at]);
    }
#endif
    /* All loads come first, since the compiler cannot move them past a store that might alias. */
    element_state states[UPDATES_PER_ITEM] = {{{0}}};
    float gradients[UPDATES_PER_ITEM] = {0};
    FOR_EACH(turn, UPDATES_PER_ITEM) {
        int at = element + turn * LANES;
        if (at < count) {
            gradients[turn] = inputs[1][at];
            FOR_EACH(slot, SLOTS + 1) {
                states[turn].values[slot] = inputs[slot ? slot + 1 : 0][at];
            }
        }
    }
    FOR_EACH(turn, UPDATES_PER_ITEM) {
        int at = element + turn * LANES;
        if (at < count) {
            element_state updated = RULE(&p, states[turn], gradients[turn], rate, corrections);
            FOR_EACH(slot, SLOTS + 1) {
                outputs[slot][at] = updated.values[slot];
            }
        }
    }
}
#endif
