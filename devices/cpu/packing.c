#include "devices/cpu/packing.h"

static bool is_on_offer(const cpu_planner *planner, const ferry_operand *operand) {
    return planner->constants && operand->constant;
}

static size_t count_readers(const ferry_region *region, int32_t buffer) {
    size_t count = 0;
    for (size_t index = 0; index < region->node_count; index++) {
        for (size_t at = 0; at < region->nodes[index]->input_count; at++) {
            count += region->nodes[index]->inputs[at].buffer == buffer;
        }
    }
    return count;
}

const void *plan_constant(const cpu_planner *planner, size_t input) {
    const ferry_operand *operand = &planner->node->inputs[input];
    return is_on_offer(planner, operand)
               ? planner->constants->read(planner->constants, operand->buffer)
               : NULL;
}

bool plan_pack_once(const cpu_planner *planner, size_t input, const ferry_packing *packing) {
    const ferry_operand *operand = &planner->node->inputs[input];
    return is_on_offer(planner, operand) && count_readers(planner->region, operand->buffer) == 1 &&
           planner->constants->pack(planner->constants, operand->buffer, packing);
}

typedef struct packing_step {
    ferry_packing packing;
    int32_t buffer;
    scratch room;
} packing_step;

static void run_packing(const cpu_task *task) {
    const packing_step *step = task->plan;
    step->packing.pack(step->packing.layout, task->buffers[step->buffer],
                       task_scratch(task, step->room, 0));
}

packed_input plan_pack(cpu_planner *planner, size_t input, const ferry_packing *packing) {
    int32_t buffer = planner->node->inputs[input].buffer;
    if (plan_pack_once(planner, input, packing)) {
        return (packed_input){.buffer = buffer};
    }
    packing_step step = {
        *packing, buffer,
        plan_scratch(planner, 1, divide_up((int64_t)packing->size, sizeof(float)))};
    step.packing.layout = zone_copy(planner->zone, packing->layout, packing->layout_size);
    plan_step(planner, run_packing, 1, &step, sizeof step);
    return (packed_input){-1, step.room};
}
