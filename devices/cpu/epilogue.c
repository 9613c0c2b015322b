#include "devices/cpu/epilogue.h"

_Static_assert(EPILOGUE_STREAMS + 2 <= SIMD_MAX_STREAMS, "a product has two streams of its own");

static bool is_listed(const epilogue *epilogue, const ferry_operand *operand) {
    bool listed = false;
    for (size_t at = 0; at < epilogue->distant_count; at++) {
        listed |= epilogue->distant[at]->buffer == operand->buffer;
    }
    return listed;
}

static void find_distant_inputs(epilogue *epilogue, const stage *stage, size_t cache_size) {
    const ferry_operand *result = &stage->leader->outputs[0];
    if (operand_size(result) < cache_size) {
        return;
    }
    for (size_t index = 0; index < stage->nodes.count; index++) {
        const ferry_node *node = stage->nodes.items[index];
        for (const ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
             input++) {
            if (epilogue->distant_count < EPILOGUE_STREAMS && input->type == FERRY_F32 &&
                operand_count(input) == operand_count(result) && operand_is_dense(input) &&
                !stage_writes(stage, input->buffer) && !is_listed(epilogue, input)) {
                epilogue->distant[epilogue->distant_count++] = input;
            }
        }
    }
}

void epilogue_offer(cpu_planner *planner, const stage *stage, const size_t *offsets) {
    epilogue made = {0};
    if (stage_updates(stage)) {
        made.update = stage->nodes.items[0];
        made.update_plan = update_plan(planner, made.update);
    } else {
        made.elementwise = fused_plan_for(planner, stage, offsets);
    }
    find_distant_inputs(&made, stage, thread_pool_cache_size(planner->runtime->pool));
    planner->epilogue = zone_copy(planner->zone, &made, sizeof made);
}

const epilogue *epilogue_take(cpu_planner *planner) {
    const epilogue *taken = planner->epilogue;
    planner->epilogue = NULL;
    return taken;
}

epilogue_run *epilogue_begin(epilogue_run *run, const epilogue *plan, const cpu_task *task) {
    if (!plan) {
        return NULL;
    }
    run->plan = plan;
    run->task = task;
    if (plan->update) {
        update_begin(&run->update, plan->update_plan, task, plan->update);
    } else {
        fused_begin(&run->elementwise, plan->elementwise, task);
    }
    return run;
}

void epilogue_finish(epilogue_run *run, int64_t first, int64_t count) {
    if (run) {
        fused_apply(&run->elementwise, first, count);
    }
}

void epilogue_finish_rows(epilogue_run *run, const rectangle *rows, const float *values,
                          int64_t values_stride) {
    bool adjacent = rows->columns == rows->stride && rows->columns == values_stride;
    int64_t runs = adjacent ? 1 : rows->rows;
    int64_t length = adjacent ? rows->rows * rows->columns : rows->columns;
    for (int64_t at = 0; run && at < runs; at++) {
        int64_t first = rows->first + at * rows->stride;
        if (run->plan->update) {
            update_apply(&run->update, values + at * values_stride, first, length);
        } else {
            epilogue_finish(run, first, length);
        }
    }
}

size_t epilogue_streams(const epilogue_run *run, const rectangle *rows, simd_stream *streams) {
    size_t count = run ? run->plan->distant_count : 0;
    for (size_t at = 0; at < count; at++) {
        const float *data = task_data(run->task, run->plan->distant[at]);
        streams[at] = (simd_stream){data + rows->first, rows->rows, rows->stride, rows->columns};
    }
    return count;
}
