/* The optimizers. */
#include "devices/gpu/plan.h"

#include <math.h>

#define CODE(name) ((gpu_code){gpu_optimizers_source, (name), NULL})

static void plan_sgd(gpu_plan *plan) {
    optimizer_parameters p = {count_of(plan->node->outputs),
                              .weight_decay = (float)plan->node->attributes[0].real};
    LAUNCH(plan, CODE("sgd"), p.count, 1, p, input_place(plan, 0), input_place(plan, 1),
           input_place(plan, 2), output_place(plan, 0));
}

static void plan_momentum(gpu_plan *plan) {
    const ferry_attribute *attributes = plan->node->attributes;
    optimizer_parameters p = {count_of(plan->node->outputs), .keep = {(float)attributes[0].real},
                              .nesterov = attributes[1].integer != 0,
                              .weight_decay = (float)attributes[2].real};
    LAUNCH(plan, CODE("momentum"), p.count, 1, p, input_place(plan, 0), input_place(plan, 1),
           input_place(plan, 2), input_place(plan, 3), output_place(plan, 0),
           output_place(plan, 1));
}

static void adam(gpu_plan *plan, bool decoupled) {
    const ferry_attribute *attributes = plan->node->attributes;
    optimizer_parameters p = {count_of(plan->node->outputs), .decoupled = decoupled,
                              .epsilon = (float)attributes[2].real,
                              .weight_decay = (float)attributes[3].real};
    for (int at = 0; at < 2; at++) {
        double beta = attributes[at].real;
        if (beta < 0) {
            plan->refusal = "a beta is negative";
        }
        p.keep[at] = (float)beta;
        p.blend[at] = (float)(1 - beta);
        p.logarithm[at] = (float)log(beta);
    }
    LAUNCH(plan, CODE("adam"), p.count, 1, p, input_place(plan, 0), input_place(plan, 1),
           input_place(plan, 2), input_place(plan, 3), input_place(plan, 4), input_place(plan, 5),
           output_place(plan, 0), output_place(plan, 1), output_place(plan, 2));
}

static void plan_adam(gpu_plan *plan) {
    adam(plan, false);
}

static void plan_adamw(gpu_plan *plan) {
    adam(plan, true);
}

const gpu_planner optimizer_planners[] = {
    {"sgd", plan_sgd}, {"momentum", plan_momentum}, {"adam", plan_adam}, {"adamw", plan_adamw}, {0},
};
