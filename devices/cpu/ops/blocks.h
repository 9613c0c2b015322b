/* One task's part of a large f32 product, cut into blocks that fit the caches. */
#ifndef FERRY_DEVICES_CPU_OPS_BLOCKS_H
#define FERRY_DEVICES_CPU_OPS_BLOCKS_H

#include "devices/cpu/epilogue.h"
#include "devices/cpu/ops/quantized/elements.h"
#include "devices/cpu/ops/stored.h"
#include "devices/cpu/thread_scratch.h"

enum {
    /* So few depths after the last whole GEMM_DEPTH belong to its block. Alone, they would leave
     * the cache no time to fetch what the epilogue reads. */
    TAIL_DEPTH = GEMM_DEPTH / 4
};

typedef struct block_plan {
    int64_t columns; /* of `b`, that are packed at once */
    /* Each result goes to the epilogue and is not needed after, so it stays in `results`. */
    bool unstored;
    thread_scratch room; /* with these arrays at so many floats from its start */
    int64_t packed_columns, packed_rows, results;
    int64_t dequantized; /* a few lines of `b`, where that is not f32 */
} block_plan;

/* A rectangle of a product's result. */
typedef struct product_part {
    gemm product;          /* without tables or a bias */
    int64_t first;         /* the index of its first element in the node's output */
    int64_t columns_after; /* to its right, which this thread is likely to take next */
    epilogue_run *epilogue;
    /* Where one of these is not NULL, it gives `b`, from its element `b_first`. */
    const dequantizer *quantized;
    const stored_floats *stored;
    int64_t b_first;
} product_part;

/* The most columns that a block of this depth should have. */
int64_t block_width(const cpu_planner *planner, int64_t depth);
/* For parts of up to `columns` columns. Only a depth of at most GEMM_DEPTH + TAIL_DEPTH can be
 * `unstored`. */
block_plan plan_blocks(cpu_planner *planner, int64_t columns, int64_t depth, bool unstored,
                       bool widened);
/* Gives the bits of simd_kernels.multiply, and hands each few rows to the epilogue at once. */
void multiply_in_blocks(const cpu_task *task, const block_plan *plan, const product_part *part);

#endif
