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

typedef struct packing_dispatch {
    ferry_packing packing;
    int32_t buffer;
    scratch room;
} packing_dispatch;

static void run_packing(const cpu_task *task) {
    const packing_dispatch *dispatch = task->plan;
    dispatch->packing.pack(dispatch->packing.layout, task->buffers[dispatch->buffer],
                           task_scratch(task, dispatch->room, 0));
}

packed_input plan_pack(cpu_planner *planner, size_t input, const ferry_packing *packing) {
    int32_t buffer = planner->node->inputs[input].buffer;
    if (plan_pack_once(planner, input, packing)) {
        return (packed_input){.buffer = buffer};
    }
    packing_dispatch dispatch = {
        *packing, buffer,
        plan_scratch(planner, 1, divide_up((int64_t)packing->size, sizeof(float)))};
    dispatch.packing.layout = zone_copy(planner->zone, packing->layout, packing->layout_size);
    plan_dispatch(planner, run_packing, 1, &dispatch, sizeof dispatch);
    return (packed_input){-1, dispatch.room};
}
