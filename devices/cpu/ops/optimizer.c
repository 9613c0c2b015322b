/* An update's inputs are the parameter, its gradient, the optimizer's slots, and then the rate. */
#include "devices/cpu/ops/optimizer.h"

#include "devices/cpu/ops/ops.h"

#include <math.h>
#include <string.h>

enum {
    GRAIN = 16,
    PLAIN_WORK = 2,
    ADAM_WORK = 6
};

/* Which is also how many outputs follow the parameter. */
enum {
    SGD_SLOTS,
    MOMENTUM_SLOTS,
    ADAM_SLOTS
};

static void read_adam(const cpu_task *task, const ferry_node *node, simd_update *update) {
    const ferry_attribute *attributes = node->attributes;
    bool decoupled = strcmp(node->op, "adamw") == 0;
    double beta1 = attributes[0].real;
    double beta2 = attributes[1].real;
    double decay = attributes[3].real;
    double step = element_real(node->inputs[5].type, task_data(task, &node->inputs[5]), 0);
    update->momentum = (float)beta1;
    update->beta2 = (float)beta2;
    update->complement1 = (float)(1 - beta1);
    update->complement2 = (float)(1 - beta2);
    update->epsilon = (float)attributes[2].real;
    update->decay = decoupled ? 0 : (float)decay;
    update->shrink = decoupled ? (float)(1 - update->rate * decay) : 1;
    update->rate = (float)(update->rate / (1 - pow(beta1, step)));
    update->correction = (float)(1 / sqrt(1 - pow(beta2, step)));
}

update_run update_begin(const cpu_task *task, const ferry_node *node) {
    size_t slots = node->output_count - 1;
    simd_update update = {.parameter = task_data(task, &node->inputs[0]),
                          .new_parameter = task_data(task, &node->outputs[0]),
                          .rate = *(const float *)task_data(task, &node->inputs[2 + slots])};
    if (slots == SGD_SLOTS) {
        update.decay = (float)node->attributes[0].real;
        return (update_run){task->simd->sgd, update};
    }
    update.first = task_data(task, &node->inputs[2]);
    update.new_first = task_data(task, &node->outputs[1]);
    if (slots == MOMENTUM_SLOTS) {
        update.momentum = (float)node->attributes[0].real;
        update.nesterov = node->attributes[1].integer;
        update.decay = (float)node->attributes[2].real;
        return (update_run){task->simd->momentum, update};
    }
    update.second = task_data(task, &node->inputs[3]);
    update.new_second = task_data(task, &node->outputs[2]);
    read_adam(task, node, &update);
    return (update_run){task->simd->adam, update};
}

void update_apply(const update_run *run, const float *gradient, int64_t first, int64_t count) {
    simd_update update = run->whole;
    update.count = count;
    update.gradient = gradient;
    update.parameter += first;
    update.new_parameter += first;
    if (update.first) {
        update.first += first;
        update.new_first += first;
    }
    if (update.second) {
        update.second += first;
        update.new_second += first;
    }
    run->kernel(&update);
}

static void run_update(const cpu_task *task) {
    span span = task_span(task, operand_count(&task->node->outputs[0]), GRAIN);
    update_run run = update_begin(task, task->node);
    update_apply(&run, (const float *)task_input(task, 1) + span.first, span.first,
                 span.end - span.first);
}

bool update_is_tuned(const ferry_node *node) {
    return tuned_planner(node) == plan_update &&
           node->inputs[node->output_count + 1].type == FERRY_F32;
}

bool plan_update(cpu_planner *planner) {
    const ferry_node *node = planner->node;
    if (!update_is_tuned(node)) {
        return false;
    }
    int64_t count = operand_count(&node->outputs[0]);
    double work = node->output_count - 1 == ADAM_SLOTS ? ADAM_WORK : PLAIN_WORK;
    plan_step(planner, run_update,
              plan_slices(planner, divide_up(count, GRAIN), (double)count * work), NULL, 0);
    return true;
}
