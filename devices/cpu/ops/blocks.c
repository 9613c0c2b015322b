/* A block of `b` is packed once, and then meets the rows of `a` a strip at a time. While a strip is
 * multiplied, the cache is asked for the next strip, for a share of the next block, and for what
 * the epilogue is about to read. */
#include "devices/cpu/ops/blocks.h"

#include <string.h>

enum {
    MOST_BLOCK_FLOATS = 65536,
    MOST_BLOCK_COLUMNS = 1024, /* so that a strip's results stay in cache for the epilogue */
    LEAST_STRIP_ROWS = 24,
    CACHE_WAY = 1024 /* floats. Rows that lie a multiple of this apart evict each other. */
};

/* A multiple of both the tile's rows and a transposition's. */
static int64_t strip_rows(const simd_kernels *simd) {
    return larger(LEAST_STRIP_ROWS, 3 * simd->lanes);
}

static int64_t round_up(int64_t count, int64_t multiple) {
    return divide_up(count, multiple) * multiple;
}

int64_t block_width(const cpu_planner *planner, int64_t depth) {
    const simd_kernels *simd = planner->runtime->simd;
    int64_t floats = (int64_t)(thread_pool_cache_size(planner->runtime->pool) / 2 / sizeof(float));
    int64_t columns = smaller(floats, MOST_BLOCK_FLOATS) / smaller(depth, GEMM_DEPTH);
    return round_up(larger(1, smaller(columns, MOST_BLOCK_COLUMNS)), simd->gemm_columns);
}

block_plan plan_blocks(cpu_planner *planner, int64_t columns, int64_t depth, bool unstored,
                       bool widened) {
    const simd_kernels *simd = planner->runtime->simd;
    size_t threads = planner->runtime->threads;
    int64_t blocks = divide_up(columns, block_width(planner, depth));
    block_plan plan = {.columns = round_up(divide_up(columns, blocks), simd->gemm_columns),
                       .unstored = unstored};
    int64_t padded_depth = round_up(smaller(depth, GEMM_DEPTH), simd->lanes);
    plan.packed_columns = plan_scratch(planner, threads, plan.columns * padded_depth);
    plan.packed_rows = plan_scratch(planner, threads, strip_rows(simd) * PACKED_ROW_STRIDE);
    plan.results = plan_scratch(planner, unstored ? threads : 0, strip_rows(simd) * plan.columns);
    plan.dequantized = plan_scratch(planner, widened ? threads : 0,
                                    larger(plan.columns, GEMM_DEPTH) * simd->gemm_columns);
    return plan;
}

/* Some columns and depths of `b`. There are none after the last. */
typedef struct block {
    span columns, depths;
} block;

static int64_t length_of(span span) {
    return span.end - span.first;
}

static block block_at(const block_plan *plan, const product_part *part, int64_t column,
                      int64_t depth) {
    int64_t end = part->product.columns;
    end += column == end ? part->columns_after : 0;
    return (block){{column, smaller(end, column + plan->columns)},
                   {depth, smaller(part->product.depth, depth + GEMM_DEPTH)}};
}

static block block_after(const block_plan *plan, const product_part *part, const block *block) {
    return block->depths.end < part->product.depth
               ? block_at(plan, part, block->columns.first, block->depths.end)
               : block_at(plan, part, block->columns.end, 0);
}

/* A rectangle of a matrix, one of whose strides is 1, as runs along that axis. */
static simd_stream stream_of(const float *matrix, span rows, int64_t row_stride, span columns,
                             int64_t column_stride) {
    const float *first = matrix + rows.first * row_stride + columns.first * column_stride;
    return column_stride == 1
               ? (simd_stream){first, length_of(rows), row_stride, length_of(columns)}
               : (simd_stream){first, length_of(columns), column_stride, length_of(rows)};
}

static simd_stream strip_of(const gemm *product, span rows, span depths) {
    return stream_of(product->a, rows, product->a_rows.stride, depths, product->a_depths.stride);
}

static void pack_strip(const simd_kernels *simd, const gemm *product, span rows, span depths,
                       float *packed) {
    simd_stream strip = strip_of(product, rows, depths);
    if (product->a_depths.stride != 1) {
        simd->transpose(packed, PACKED_ROW_STRIDE, strip.first, strip.stride, strip.runs,
                        strip.length);
        return;
    }
    for (int64_t row = 0; row < strip.runs; row++) {
        memcpy(packed + row * PACKED_ROW_STRIDE, strip.first + row * strip.stride,
               (size_t)strip.length * sizeof(float));
    }
}

/* The bytes of a block of `b`, near enough to ask the cache for them. */
static simd_stream weights_of(const product_part *part, const block *block) {
    const gemm *product = &part->product;
    int64_t row_stride = product->b_depths.stride, column_stride = product->b_column_stride;
    if (!part->stored) {
        return stream_of(product->b, block->depths, row_stride, block->columns, column_stride);
    }
    block_size size = size_of_block(part->stored->blocks);
    size = size.elements ? size : (block_size){1, sizeof(uint16_t)};
    int64_t first =
        part->b_first + block->depths.first * row_stride + block->columns.first * column_stride;
    bool across = column_stride == 1;
    int64_t length = length_of(across ? block->columns : block->depths);
    return (simd_stream){(const void *)(part->stored->bytes + first / size.elements * size.bytes),
                         length_of(across ? block->depths : block->columns),
                         (across ? row_stride : column_stride) / size.elements * size.bytes / 4,
                         divide_up(length, size.elements) * size.bytes / 4 + 1};
}

/* Returns how many streams there are. */
static size_t list_streams(const product_part *part, const block *now, const block *next, span rows,
                           simd_stream *streams) {
    const gemm *product = &part->product;
    size_t count = 0;
    if (rows.end < product->rows) {
        span ahead = {rows.end, smaller(product->rows, rows.end + length_of(rows))};
        streams[count++] = strip_of(product, ahead, now->depths);
    }
    if (length_of(next->columns) > 0 && !part->quantized) {
        simd_stream whole = weights_of(part, next);
        int64_t first = whole.runs * rows.first / product->rows;
        streams[count++] = (simd_stream){whole.first + first * whole.stride,
                                         whole.runs * rows.end / product->rows - first,
                                         whole.stride, whole.length};
    }
    return count;
}

/* The form of MatMulNBits has a kernel of its own, which gives the same floats. */
static bool pack_nibbles(const simd_kernels *simd, const dequantizer *from, const gemm *block,
                         int64_t first, float *packed) {
    const integer_row *all = &from->whole;
    int64_t stride = block->b_column_stride;
    if (all->bits != 4 || stride != from->length || from->step != 1 || !from->block_size ||
        (stride | from->block_size) % WORD_NIBBLES) {
        return false;
    }
    int64_t column = first / stride;
    int64_t group = column * divide_up(stride, from->block_size);
    simd->pack_nibbles(&(simd_nibbles){all->bytes + column * stride / 2,
                                       all->zeros + group * all->zero_step, all->scales + group,
                                       all->type == FERRY_I8, all->zero_step, block->columns,
                                       first % stride, block->depth, stride, from->block_size},
                       packed);
    return true;
}

/* Widens a few of the block's rows or columns at a time, along the axis that is dense. */
static void pack_widened(const cpu_task *task, const block_plan *plan, const product_part *part,
                         gemm block, int64_t first, float *packed) {
    const simd_kernels *simd = task->simd;
    float *room = task_scratch(task, plan->dequantized, task->worker);
    int64_t padded_depth = round_up(block.depth, simd->lanes);
    bool across = block.b_column_stride == 1;
    int64_t lines = across ? block.depth : block.columns;
    int64_t length = across ? block.columns : block.depth;
    int64_t stride = across ? block.b_depths.stride : block.b_column_stride;
    for (int64_t line = 0; line < lines; line += simd->gemm_columns) {
        int64_t count = smaller(simd->gemm_columns, lines - line);
        for (int64_t at = 0; at < count; at++) {
            if (part->stored) {
                simd->widen(part->stored, first + (line + at) * stride, length, room + at * length);
            } else {
                dequantize_run(part->quantized, first + (line + at) * stride, length,
                               room + at * length);
            }
        }
        if (!across) {
            gemm panel = {.columns = count,
                          .depth = length,
                          .b = room,
                          .b_depths.stride = 1,
                          .b_column_stride = length};
            simd->pack_columns(&panel, packed + line * padded_depth);
            continue;
        }
        for (int64_t column = 0; column < length; column += simd->gemm_columns) {
            gemm panel = {.columns = smaller(simd->gemm_columns, length - column),
                          .depth = count,
                          .b = room + column,
                          .b_depths.stride = length,
                          .b_column_stride = 1};
            simd->pack_columns(&panel, packed + column * padded_depth +
                                           line * round_up(panel.columns, simd->lanes));
        }
    }
}

static void multiply_block(const cpu_task *task, const block_plan *plan, const product_part *part,
                           const block *now, const block *next) {
    const simd_kernels *simd = task->simd;
    const gemm *product = &part->product;
    float *packed_columns = task_scratch(task, plan->packed_columns, task->worker);
    float *packed_rows = task_scratch(task, plan->packed_rows, task->worker);
    gemm strip = *product;
    strip.columns = length_of(now->columns);
    strip.depth = length_of(now->depths);
    int64_t first =
        now->columns.first * strip.b_column_stride + now->depths.first * strip.b_depths.stride;
    if (product->b) {
        strip.b += first;
        simd->pack_columns(&strip, packed_columns);
    } else if (part->stored && part->stored->type == FERRY_BF16) {
        simd->pack_bfloats(part->stored->bytes + 2 * (part->b_first + first), &strip,
                           packed_columns);
    } else if (part->stored || !pack_nibbles(simd, part->quantized, &strip, part->b_first + first,
                                             packed_columns)) {
        pack_widened(task, plan, part, strip, part->b_first + first, packed_columns);
    }
    bool in_place = product->a_depths.stride == 1 && product->a_rows.stride % CACHE_WAY != 0;
    strip.a_rows.stride = in_place ? product->a_rows.stride : PACKED_ROW_STRIDE;
    strip.b = packed_columns;
    strip.add = product->add || now->depths.first > 0;
    strip.c_row_stride = plan->unstored ? strip.columns : product->c_row_stride;
    epilogue_run *epilogue = now->depths.end == product->depth ? part->epilogue : NULL;
    for (span rows = {0, 0}; rows.end < product->rows;) {
        rows = (span){rows.end, smaller(product->rows, rows.end + strip_rows(simd))};
        int64_t offset = rows.first * product->c_row_stride + now->columns.first;
        rectangle finished = {part->first + offset, length_of(rows), strip.columns,
                              product->c_row_stride};
        strip.rows = finished.rows;
        strip.c =
            plan->unstored ? task_scratch(task, plan->results, task->worker) : product->c + offset;
        strip.a = in_place ? strip_of(product, rows, now->depths).first : packed_rows;
        if (!in_place) {
            pack_strip(simd, product, rows, now->depths, packed_rows);
        }
        simd_stream streams[SIMD_MAX_STREAMS];
        size_t count = list_streams(part, now, next, rows, streams);
        count += epilogue_streams(epilogue, &finished, streams + count);
        simd->multiply_packed(&strip, streams, count);
        epilogue_finish_rows(epilogue, &finished, strip.c, strip.c_row_stride);
    }
}

void multiply_in_blocks(const cpu_task *task, const block_plan *plan, const product_part *part) {
    for (block now = block_at(plan, part, 0, 0); now.columns.first < part->product.columns;) {
        block next = block_after(plan, part, &now);
        multiply_block(task, plan, part, &now, &next);
        now = next;
    }
}
