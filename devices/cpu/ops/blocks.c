/* A block of `b` is packed once, and then meets the rows of `a` a strip at a time. While a strip is
 * multiplied, the cache is asked for the next strip, for a share of the next block, and for what
 * the epilogue is about to read. */
#include "devices/cpu/ops/blocks.h"

#include <string.h>

enum {
    MOST_BLOCK_FLOATS = 65536,
    MOST_BLOCK_COLUMNS = 1024, /* so that a strip's results stay in cache for the epilogue */
    LEAST_STRIP_ROWS = 24,
    PACKED_AT_ONCE = 4096, /* floats, which the first-level cache holds beside their source */
    OVERRUN = 512,         /* floats that are fetched past the end of a walk in order */
    CACHE_WAY = 1024       /* floats. Rows that lie a multiple of this apart evict each other. */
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

/* Returns its offset. */
static int64_t add_array(int64_t *floats, int64_t count) {
    int64_t offset = *floats;
    *floats += round_up(count, SIMD_MAX_LANES);
    return offset;
}

block_plan plan_blocks(cpu_planner *planner, int64_t columns, int64_t depth, bool unstored,
                       bool widened) {
    const simd_kernels *simd = planner->runtime->simd;
    int64_t blocks = divide_up(columns, block_width(planner, depth));
    block_plan plan = {.columns = round_up(divide_up(columns, blocks), simd->gemm_columns),
                       .unstored = unstored};
    int64_t tail = depth % GEMM_DEPTH <= TAIL_DEPTH ? depth % GEMM_DEPTH : 0;
    int64_t padded_depth = round_up(smaller(depth, GEMM_DEPTH + tail), simd->lanes);
    /* The cache runs ahead of a walk by rows, and would take lines from another thread's arrays. So
     * each thread's lie together, and end with the one that is walked in order. */
    int64_t floats = 0;
    plan.results = add_array(&floats, unstored ? strip_rows(simd) * plan.columns : 0);
    plan.dequantized =
        add_array(&floats, widened ? larger(plan.columns, GEMM_DEPTH) * simd->gemm_columns : 0);
    plan.packed_rows = add_array(&floats, strip_rows(simd) * PACKED_ROW_STRIDE);
    plan.packed_columns = add_array(&floats, plan.columns * padded_depth + OVERRUN);
    plan.room = plan_thread_scratch(planner, floats);
    return plan;
}

/* What all the blocks of a part have in common. */
typedef struct block_run {
    const simd_kernels *simd;
    const block_plan *plan;
    const product_part *part;
    float *room;
} block_run;

/* ---- Packing ---- */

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
    int64_t left = part->product.depth - depth;
    return (block){{column, smaller(end, column + plan->columns)},
                   {depth, depth + (left <= GEMM_DEPTH + TAIL_DEPTH ? left : GEMM_DEPTH)}};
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
               ? (simd_stream){first, length_of(rows), row_stride, length_of(columns), false}
               : (simd_stream){first, length_of(columns), column_stride, length_of(rows), false};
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
                         divide_up(length, size.elements) * size.bytes / 4 + 1, false};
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
static void pack_widened(const block_run *run, gemm block, int64_t first, float *packed) {
    const product_part *part = run->part;
    const simd_kernels *simd = run->simd;
    float *room = run->room + run->plan->dequantized;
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

static void pack_block(const block_run *run, const block *block, float *packed) {
    const product_part *part = run->part;
    const simd_kernels *simd = run->simd;
    gemm b = part->product;
    b.columns = length_of(block->columns);
    b.depth = length_of(block->depths);
    int64_t first =
        block->columns.first * b.b_column_stride + block->depths.first * b.b_depths.stride;
    if (b.b) {
        b.b += first;
        simd->pack_columns(&b, packed);
    } else if (part->stored && part->stored->type == FERRY_BF16) {
        simd->pack_bfloats(part->stored->bytes + 2 * (part->b_first + first), &b, packed);
    } else if (part->stored ||
               !pack_nibbles(simd, part->quantized, &b, part->b_first + first, packed)) {
        pack_widened(run, b, part->b_first + first, packed);
    }
}

/* ---- Multiplying ---- */

typedef struct stream_list {
    simd_stream items[SIMD_MAX_STREAMS + 1];
    size_t count;
} stream_list;

/* The runs that fall to `part` of `whole`. */
static simd_stream share_of(simd_stream stream, span part, int64_t whole) {
    int64_t first = stream.runs * part.first / whole;
    stream.first += first * stream.stride;
    stream.runs = stream.runs * part.end / whole - first;
    return stream;
}

static void add_stream(stream_list *list, simd_stream stream) {
    list->items[list->count] = stream;
    list->count += stream.runs > 0 && stream.length > 0;
}

static span strip_from(const simd_kernels *simd, const gemm *product, int64_t row) {
    return (span){row, smaller(product->rows, row + strip_rows(simd))};
}

static void list_operands(const simd_kernels *simd, const product_part *part, const block *now,
                          const block *next, span rows, stream_list *list) {
    const gemm *product = &part->product;
    bool last = length_of(next->columns) == 0;
    if (rows.end < product->rows) {
        add_stream(list, strip_of(product, strip_from(simd, product, rows.end), now->depths));
    } else if (!last) {
        add_stream(list, strip_of(product, strip_from(simd, product, 0), next->depths));
    }
    if (!last && !part->quantized) {
        add_stream(list, share_of(weights_of(part, next), rows, product->rows));
    }
}

/* The first strip packs the block as it goes, a few panels at a time, so that each arrives behind
 * the arithmetic of those before it. Weights that are slow to widen are packed all at once. */
static void pack_and_multiply(const block_run *run, const block *whole, gemm strip,
                              const stream_list *streams) {
    const product_part *part = run->part;
    const simd_kernels *simd = run->simd;
    int64_t columns = strip.columns, padded_depth = round_up(strip.depth, simd->lanes);
    int64_t width =
        part->product.b ? round_up(PACKED_AT_ONCE / padded_depth, simd->gemm_columns) : columns;
    for (span taken = {0, 0}; taken.end < columns;) {
        taken = (span){taken.end, smaller(columns, taken.end + width)};
        int64_t first = whole->columns.first + taken.first, end = first + length_of(taken);
        pack_block(run, &(block){{first, end}, whole->depths}, (float *)strip.b);
        stream_list list = {.count = 0};
        if (taken.end < columns) {
            block ahead = {{end, smaller(whole->columns.end, end + width)}, whole->depths};
            add_stream(&list, weights_of(part, &ahead));
        }
        for (size_t at = 0; at < streams->count; at++) {
            add_stream(&list, share_of(streams->items[at], taken, columns));
        }
        strip.columns = length_of(taken);
        simd->multiply_packed(&strip, list.items, list.count);
        strip.b += strip.columns * padded_depth;
        strip.c += strip.columns;
    }
}

/* Some rows against at most GEMM_DEPTH depths of a block. `strip` holds all but `a`. */
static void multiply_strip(const block_run *run, const block *block, span rows, gemm strip,
                           const stream_list *streams) {
    const gemm *product = &run->part->product;
    strip.depth = length_of(block->depths);
    strip.add = product->add || block->depths.first > 0;
    if (product->a_depths.stride == 1 && product->a_rows.stride % CACHE_WAY != 0) {
        strip.a = strip_of(product, rows, block->depths).first;
    } else {
        float *packed = run->room + run->plan->packed_rows;
        pack_strip(run->simd, product, rows, block->depths, packed);
        strip.a = packed;
        strip.a_rows.stride = PACKED_ROW_STRIDE;
    }
    if (rows.first == 0) {
        pack_and_multiply(run, block, strip, streams);
    } else {
        run->simd->multiply_packed(&strip, streams->items, streams->count);
    }
}

static void multiply_block(const block_run *run, const block *now, const block *next) {
    const product_part *part = run->part;
    const gemm *product = &part->product;
    gemm strip = *product;
    strip.columns = length_of(now->columns);
    strip.c_row_stride = run->plan->unstored ? strip.columns : product->c_row_stride;
    epilogue_run *epilogue = now->depths.end == product->depth ? part->epilogue : NULL;
    int64_t cut = smaller(now->depths.end, now->depths.first + GEMM_DEPTH);
    block body = {now->columns, {now->depths.first, cut}};
    block tail = {now->columns, {cut, now->depths.end}};
    for (span rows = {0, 0}; rows.end < product->rows;) {
        rows = strip_from(run->simd, product, rows.end);
        int64_t offset = rows.first * product->c_row_stride + now->columns.first;
        rectangle finished = {part->first + offset, length_of(rows), strip.columns,
                              product->c_row_stride};
        strip.rows = finished.rows;
        strip.b = run->room + run->plan->packed_columns;
        strip.c = run->plan->unstored ? run->room + run->plan->results : product->c + offset;
        stream_list streams = {.count = 0};
        list_operands(run->simd, part, now, next, rows, &streams);
        streams.count += epilogue_streams(epilogue, &finished, streams.items + streams.count);
        multiply_strip(run, &body, rows, strip, &streams);
        if (length_of(tail.depths) > 0) {
            strip.b += run->plan->columns * GEMM_DEPTH;
            streams.count = 0;
            multiply_strip(run, &tail, rows, strip, &streams);
        }
        epilogue_finish_rows(epilogue, &finished, strip.c, strip.c_row_stride);
    }
}

void multiply_in_blocks(const cpu_task *task, const block_plan *plan, const product_part *part) {
    block_run run = {task->simd, plan, part, thread_scratch_take(task, &plan->room)};
    for (block now = block_at(plan, part, 0, 0); now.columns.first < part->product.columns;) {
        block next = block_after(plan, part, &now);
        multiply_block(&run, &now, &next);
        now = next;
    }
    thread_scratch_give_back(task, &plan->room, run.room);
}
