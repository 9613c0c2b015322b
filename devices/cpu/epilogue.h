/* What follows a stage's leader: elementwise nodes, or the update that takes it as its gradient.
 *
 * A leader's planner may take the epilogue. Its tasks must then hand over each element of the first
 * output exactly once, when it is final, and not touch it again, since the epilogue may overwrite
 * it. Where the planner does not, the epilogue runs as a dispatch of its own. */
#ifndef FERRY_DEVICES_CPU_EPILOGUE_H
#define FERRY_DEVICES_CPU_EPILOGUE_H

#include "devices/cpu/fused.h"
#include "devices/cpu/ops/optimizer.h"

enum {
    EPILOGUE_STREAMS = 3
};

struct epilogue {
    const fused_plan *elementwise;
    const ferry_node *update; /* which the leader must take, as its result then has no buffer */
    const cpu_formula *update_plan;
    /* Dense f32 operands that are too large to be found in cache; the written ones last. */
    const ferry_operand *distant[EPILOGUE_STREAMS];
    size_t distant_count, first_written;
};

/* Makes planner->epilogue for a stage that has a leader. `offsets` is as in stage_list. */
void epilogue_offer(cpu_planner *planner, const stage *stage, const size_t *offsets);
/* NULL where there is none. */
const epilogue *epilogue_take(cpu_planner *planner);

/* ---- For tasks ---- */

typedef struct epilogue_run {
    const epilogue *plan;
    const cpu_task *task;
    union {
        fused_run elementwise;
        update_run update;
    };
} epilogue_run;

/* Elements of the leader's output: `rows` runs of `columns`, which start `stride` apart. */
typedef struct rectangle {
    int64_t first, rows, columns, stride;
} rectangle;

/* Returns `run`, or NULL for a NULL `plan`. The calls after it do nothing with a NULL run. */
epilogue_run *epilogue_begin(epilogue_run *run, const epilogue *plan, const cpu_task *task);
/* Hands over elements that lie in the leader's output. */
void epilogue_finish(epilogue_run *run, int64_t first, int64_t count);
/* The same, where an update is to find them at `values`. */
void epilogue_finish_rows(epilogue_run *run, const rectangle *rows, const float *values,
                          int64_t values_stride);
/* Stores what is worth fetching before those rows are handed over, and returns the count. */
size_t epilogue_streams(const epilogue_run *run, const rectangle *rows, simd_stream *streams);

#endif
