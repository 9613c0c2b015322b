#include "devices/cpu/epilogue.h"

_Static_assert(EPILOGUE_STREAMS + 2 <= SIMD_MAX_STREAMS, "a product has two streams of its own");

enum {
    /* A step has many operands, so one of even this share of the cache is seldom found there. */
    DISTANT_SHARE = 16
};

static void list_distant(epilogue *epilogue, const ferry_operand *operand, int64_t count) {
    bool wanted = epilogue->distant_count < EPILOGUE_STREAMS && operand->type == FERRY_F32 &&
                  operand_count(operand) == count && operand_is_dense(operand);
    for (size_t at = 0; at < epilogue->distant_count; at++) {
        wanted &= epilogue->distant[at]->buffer != operand->buffer;
    }
    if (wanted) {
        epilogue->distant[epilogue->distant_count++] = operand;
    }
}

static void find_distant_operands(epilogue *epilogue, const stage *stage, const size_t *offsets) {
    int64_t count = operand_count(stage->leader->outputs);
    for (size_t index = 0; index < stage->nodes.count; index++) {
        const ferry_node *node = stage->nodes.items[index];
        for (size_t input = 0; input < node->input_count; input++) {
            if (!stage_writes(stage, node->inputs[input].buffer)) {
                list_distant(epilogue, &node->inputs[input], count);
            }
        }
    }
    /* An update writes over its inputs. */
    epilogue->first_written = epilogue->update ? 0 : epilogue->distant_count;
    for (size_t index = 0; index < stage->nodes.count && !epilogue->update; index++) {
        const ferry_operand *output = stage->nodes.items[index]->outputs;
        if (offsets[output->buffer] != NOT_STORED) {
            list_distant(epilogue, output, count);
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
    size_t cache_size = thread_pool_cache_size(planner->runtime->pool);
    if (operand_size(stage->leader->outputs) >= cache_size / DISTANT_SHARE) {
        find_distant_operands(&made, stage, offsets);
    }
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
    size_t count = 0;
    for (size_t at = 0; run && at < run->plan->distant_count; at++) {
        const float *data = task_data(run->task, run->plan->distant[at]);
        /* The leader itself brings in an output that shares its bytes. */
        if (run->plan->update || data != task_output(run->task, 0)) {
            streams[count++] = (simd_stream){data + rows->first, rows->rows, rows->stride,
                                             rows->columns, at >= run->plan->first_written};
        }
    }
    return count;
}
