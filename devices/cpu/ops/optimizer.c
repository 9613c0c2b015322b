#include "devices/cpu/ops/ops.h"

#include <math.h>

enum {
    GRAIN = 16,
    PLAIN_WORK = 2,
    ADAM_WORK = 6
};

/* The inputs are the parameter, its gradient, the optimizer's slots, and then the rate. */
static simd_update share_of(const cpu_task *task) {
    size_t slots = task->node->output_count - 1;
    span span = task_span(task, operand_count(&task->node->outputs[0]), GRAIN);
    simd_update update = {.count = span.end - span.first,
                          .parameter = (const float *)task_input(task, 0) + span.first,
                          .gradient = (const float *)task_input(task, 1) + span.first,
                          .new_parameter = (float *)task_output(task, 0) + span.first,
                          .rate = *(const float *)task_input(task, 2 + slots)};
    if (slots > 0) {
        update.first = (const float *)task_input(task, 2) + span.first;
        update.new_first = (float *)task_output(task, 1) + span.first;
    }
    if (slots > 1) {
        update.second = (const float *)task_input(task, 3) + span.first;
        update.new_second = (float *)task_output(task, 2) + span.first;
    }
    return update;
}

static void run_sgd(const cpu_task *task) {
    simd_update update = share_of(task);
    update.decay = (float)task->node->attributes[0].real;
    task->simd->sgd(&update);
}

static void run_momentum(const cpu_task *task) {
    const ferry_attribute *attributes = task->node->attributes;
    simd_update update = share_of(task);
    update.momentum = (float)attributes[0].real;
    update.nesterov = attributes[1].integer;
    update.decay = (float)attributes[2].real;
    task->simd->momentum(&update);
}

static void run_either_adam(const cpu_task *task, bool decoupled) {
    const ferry_attribute *attributes = task->node->attributes;
    double beta1 = attributes[0].real;
    double beta2 = attributes[1].real;
    double decay = attributes[3].real;
    double step = element_real(task->node->inputs[5].type, task_input(task, 5), 0);
    simd_update update = share_of(task);
    update.momentum = (float)beta1;
    update.beta2 = (float)beta2;
    update.complement1 = (float)(1 - beta1);
    update.complement2 = (float)(1 - beta2);
    update.epsilon = (float)attributes[2].real;
    update.decay = decoupled ? 0 : (float)decay;
    update.shrink = decoupled ? (float)(1 - update.rate * decay) : 1;
    update.rate = (float)(update.rate / (1 - pow(beta1, step)));
    update.correction = (float)(1 / sqrt(1 - pow(beta2, step)));
    task->simd->adam(&update);
}

static void run_adam(const cpu_task *task) {
    run_either_adam(task, false);
}

static void run_adamw(const cpu_task *task) {
    run_either_adam(task, true);
}

static bool plan_update(cpu_planner *planner, cpu_function run, double work) {
    const ferry_node *node = planner->node;
    if (node->inputs[node->output_count + 1].type != FERRY_F32) {
        return false;
    }
    int64_t count = operand_count(&node->outputs[0]);
    plan_step(planner, run, plan_slices(planner, divide_up(count, GRAIN), (double)count * work),
              NULL, 0);
    return true;
}

bool plan_sgd(cpu_planner *planner) {
    return plan_update(planner, run_sgd, PLAIN_WORK);
}

bool plan_momentum(cpu_planner *planner) {
    return plan_update(planner, run_momentum, PLAIN_WORK);
}

bool plan_adam(cpu_planner *planner) {
    return plan_update(planner, run_adam, ADAM_WORK);
}

bool plan_adamw(cpu_planner *planner) {
    return plan_update(planner, run_adamw, ADAM_WORK);
}
