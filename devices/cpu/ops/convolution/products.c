/* 1x1 filters, as large matrix products. The positions of all images make one
 * axis, which is cut into pieces: the columns of a forward product or of the input's gradient, and
 * the depth of the weights' gradient.
 *
 * A block of one operand is packed, and then meets the other a strip of rows at a time. Meanwhile
 * the cache is asked for all that comes next, which another core may hold.
 *
 * Filters two wide whose windows tile the input have such an input gradient too, with a row for
 * each channel and tap. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

enum {
    STRIP_VECTORS = 3, /* a strip's rows are a multiple of a tile's, and of a transposition's */
    LEAST_STRIP = 24,
    LEAST_CHANNELS = 8, /* on each side, that repay packing */
    OWN_COLUMNS = 192,  /* that repay a thread for reading all the weights */
    LEAST_COLUMNS = 64,
    MOST_KEPT_ROWS = 336, /* whose sums are kept from one block of the depth to the next */
    MOST_SLICES = 4,
    CACHE_WAY = 1024 /* floats. Rows that lie a multiple of this apart evict each other. */
};

/* A piece is some whole images, or a part of one. */
typedef struct pieces {
    int64_t images, size;
    size_t bundles, cuts; /* of the images, and of each */
} pieces;

typedef struct piece {
    span images, positions;
} piece;

typedef struct product_plan {
    pieces pieces;
    int64_t rows, others; /* channels: those that make strips, and those that are packed */
    size_t row_parts, other_parts;
    size_t position_parts; /* of the weights' gradient, each with sums of its own */
    /* For the input's gradient, the weights' columns make the strips. For the weights' gradient,
     * x does, and the sums are its transposition. */
    bool transposed;
    bool direct;  /* the results need no copying out */
    bool by_rows; /* a thread keeps some rows of the weights, and not some images */
    int64_t patch_rows, patches_across; /* 0, but for filters that are two wide */
    int64_t strip, result_stride;
    own_array blocks, strips, results;
    scratch parts;
    const epilogue *epilogue;
} product_plan;

static int64_t count_pieces(const pieces *pieces) {
    return (int64_t)(pieces->bundles * pieces->cuts);
}

static piece piece_at(const pieces *pieces, int64_t index) {
    return (piece){
        span_part(pieces->images, 1, (size_t)index / pieces->cuts % pieces->bundles,
                  pieces->bundles),
        span_part(pieces->size, SIMD_MAX_LANES, (size_t)index % pieces->cuts, pieces->cuts)};
}

static int64_t width_of(const piece *piece) {
    return length_of(piece->images) * length_of(piece->positions);
}

/* An operand's planes. */
typedef struct planes {
    const float *data;
    int64_t channels, size;
    bool written;
} planes;

/* Of one of the piece's images, with a run for each channel. */
static simd_stream runs_of(const planes *planes, const piece *piece, int64_t image, span channels) {
    int64_t plane = (piece->images.first + image) * planes->channels + channels.first;
    return (simd_stream){.first = planes->data + plane * planes->size + piece->positions.first,
                         .runs = length_of(channels),
                         .stride = planes->size,
                         .length = length_of(piece->positions),
                         .written = planes->written};
}

typedef struct stream_list {
    simd_stream items[3 + EPILOGUE_STREAMS];
    size_t count;
} stream_list;

static void expect(stream_list *list, simd_stream stream) {
    list->items[list->count] = stream;
    list->count += stream.runs > 0 && stream.length > 0;
}

static void expect_planes(stream_list *list, const planes *planes, const piece *piece,
                          span channels) {
    simd_stream stream = runs_of(planes, piece, 0, channels);
    if (stream.length == planes->size) {
        stream.length *= stream.runs;
        stream.runs = length_of(piece->images);
        stream.stride *= planes->channels;
    }
    expect(list, stream);
}

/* The share of `whole` that falls to `part` of `all`. */
static span share_of(span whole, span part, span all) {
    return (span){whole.first + length_of(whole) * (part.first - all.first) / length_of(all),
                  whole.first + length_of(whole) * (part.end - all.first) / length_of(all)};
}

static span strip_from(const product_plan *plan, int64_t row, span rows) {
    return (span){row, smaller(rows.end, row + plan->strip)};
}

/* ---- The forward pass, and the input's gradient ---- */

typedef struct block {
    piece piece;
    span rows, others;
} block;

/* Blocks are counted along the depth first. */
static block block_at(const product_plan *plan, int64_t index) {
    size_t part = (size_t)index / plan->other_parts, count = (size_t)count_pieces(&plan->pieces);
    return (block){
        piece_at(&plan->pieces, (int64_t)(plan->by_rows ? part : part / plan->row_parts)),
        span_part(plan->rows, LEAST_STRIP / STRIP_VECTORS,
                  (plan->by_rows ? part / count : part) % plan->row_parts, plan->row_parts),
        span_part(plan->others, SIMD_MAX_LANES, (size_t)index % plan->other_parts,
                  plan->other_parts)};
}

static simd_stream weights_of(const cpu_task *task, span rows, span depths) {
    const product_plan *plan = task->plan;
    span down = plan->transposed ? depths : rows, across = plan->transposed ? rows : depths;
    int64_t stride = plan->transposed ? plan->rows : plan->others;
    return (simd_stream){.first = (const float *)task_input(task, 1) + down.first * stride +
                                  across.first,
                         .runs = length_of(down),
                         .stride = stride,
                         .length = length_of(across)};
}

static void take_weights(const cpu_task *task, simd_stream weights, gemm *strip) {
    const product_plan *plan = task->plan;
    float *copy = task_own(task, plan->strips);
    strip->a = copy;
    strip->a_rows.stride = PACKED_ROW_STRIDE;
    if (plan->transposed) {
        task->simd->transpose(copy, PACKED_ROW_STRIDE, weights.first, weights.stride, weights.runs,
                              weights.length);
    } else if (weights.stride % CACHE_WAY == 0) {
        task->simd->copy_runs(&weights, copy, PACKED_ROW_STRIDE, NULL);
    } else {
        strip->a = weights.first;
        strip->a_rows.stride = weights.stride;
    }
}

static void interleave(float *restrict to, const float *evens, const float *odds, int64_t count) {
    int64_t at = 0;
    for (; at + 4 <= count; at += 4) { /* which the compiler turns into shuffles */
        for (int64_t lane = 0; lane < 4; lane++) {
            to[2 * (at + lane)] = evens[at + lane];
            to[2 * (at + lane) + 1] = odds[at + lane];
        }
    }
    for (; at < count; at++) {
        to[2 * at] = evens[at];
        to[2 * at + 1] = odds[at];
    }
}

/* Each two rows of results are the left and right halves of one row of a channel's patches. */
static void store_patches(const cpu_task *task, const piece *piece, span rows,
                          const float *results) {
    const product_plan *plan = task->plan;
    int64_t size = plan->pieces.size, across = plan->patches_across, height = plan->patch_rows;
    int64_t first_line = piece->positions.first / across;
    for (int64_t row = rows.first; row < rows.end; row += 2) {
        int64_t tap_row = row / 2 % height;
        const float *from = results + (row - rows.first) * plan->result_stride;
        for (int64_t image = piece->images.first; image < piece->images.end; image++) {
            float *plane =
                (float *)task_output(task, 0) + (image * plan->rows + row - 2 * tap_row) * size;
            for (int64_t line = first_line, at = piece->positions.first; at < piece->positions.end;
                 line++) {
                int64_t count = smaller((line + 1) * across, piece->positions.end) - at;
                interleave(plane + 2 * (at + (line * (height - 1) + tap_row) * across), from,
                           from + plan->result_stride, count);
                from += count;
                at += count;
            }
        }
    }
}

static void store_strip(const cpu_task *task, epilogue_run *epilogue, const piece *piece, span rows,
                        const float *results) {
    const product_plan *plan = task->plan;
    if (plan->patch_rows) {
        store_patches(task, piece, rows, results);
        return;
    }
    const float *bias = task_input(task, 2);
    planes y = {task_output(task, 0), plan->rows, plan->pieces.size, true};
    for (int64_t image = 0; image < length_of(piece->images); image++) {
        simd_stream to = runs_of(&y, piece, image, rows), from = to;
        from.first = results + image * y.size;
        from.stride = plan->result_stride;
        if (!plan->direct) {
            task->simd->copy_runs(&from, (float *)to.first, y.size,
                                  bias ? bias + rows.first : NULL);
        }
        epilogue_finish_rows(epilogue, &(rectangle){to.first - y.data, to.runs, to.length, y.size},
                             NULL, y.size);
    }
}

static void expect_results(const cpu_task *task, stream_list *list, const piece *next,
                           const piece *piece, span rows) {
    const product_plan *plan = task->plan;
    planes y = {task_output(task, 0), plan->rows, plan->pieces.size, true};
    if (plan->direct) { /* these are being written already */
        expect_planes(list, &y, rows.end < plan->rows ? piece : next,
                      strip_from(plan, rows.end % plan->rows, (span){0, plan->rows}));
    } else {
        expect_planes(list, &y, piece, rows);
    }
    for (size_t at = 0; plan->epilogue && at < plan->epilogue->distant_count; at++) {
        y.data = task_data(task, plan->epilogue->distant[at]);
        y.written = at >= plan->epilogue->first_written;
        if (y.data != task_output(task, 0)) {
            expect_planes(list, &y, piece, rows);
        }
    }
}

static void multiply_block(const cpu_task *task, epilogue_run *epilogue, const block *now,
                           const block *next) {
    const product_plan *plan = task->plan;
    planes x = {task_input(task, 0), plan->others, plan->pieces.size, false};
    float *packed = task_own(task, plan->blocks);
    gemm strip = {.columns = width_of(&now->piece),
                  .depth = length_of(now->others),
                  .b = packed,
                  .c_row_stride = plan->result_stride,
                  .add = now->others.first > 0,
                  .roomy = true};
    for (int64_t image = 0; image < length_of(now->piece.images); image++) {
        simd_stream runs = runs_of(&x, &now->piece, image, now->others);
        task->simd->pack_runs(&runs, image * x.size, strip.columns, packed);
    }
    bool last = now->others.end == plan->others;
    for (span rows = {0, now->rows.first}; rows.end < now->rows.end;) {
        rows = strip_from(plan, rows.end, now->rows);
        stream_list list = {.count = 0};
        expect(&list, rows.end < now->rows.end
                          ? weights_of(task, strip_from(plan, rows.end, now->rows), now->others)
                          : weights_of(task, strip_from(plan, next->rows.first, next->rows),
                                       next->others));
        if (last) {
            expect_results(task, &list, &next->piece, &now->piece, rows);
        }
        expect_planes(&list, &x, &next->piece, share_of(next->others, rows, now->rows));
        take_weights(task, weights_of(task, rows, now->others), &strip);
        strip.rows = length_of(rows);
        strip.c = (float *)task_own(task, plan->results) +
                  (plan->other_parts > 1 ? rows.first - now->rows.first : 0) * plan->result_stride;
        if (plan->direct) {
            planes y = {task_output(task, 0), plan->rows, x.size, true};
            strip.c = (float *)runs_of(&y, &now->piece, 0, rows).first;
        }
        task->simd->multiply_packed(&strip, list.items, list.count);
        if (last) {
            store_strip(task, epilogue, &now->piece, rows, strip.c);
        }
    }
}

static void run_products(const cpu_task *task) {
    const product_plan *plan = task->plan;
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    int64_t depths = (int64_t)plan->other_parts;
    span items = task_span(task, count_pieces(&plan->pieces) * (int64_t)plan->row_parts, 1);
    for (int64_t index = items.first * depths; index < items.end * depths; index++) {
        block now = block_at(plan, index), next = block_at(plan, index + 1);
        multiply_block(task, epilogue, &now, &next);
    }
}

/* ---- The weights' gradient ---- */

/* Makes one run of each channel's positions. Returns where they start, and sets their stride. */
static const float *gather(const cpu_task *task, const planes *planes, const piece *piece,
                           span channels, int64_t *stride) {
    const product_plan *plan = task->plan;
    float *copy = task_own(task, plan->strips);
    if (length_of(piece->images) == 1 && planes->size % CACHE_WAY != 0) {
        *stride = planes->size;
        return runs_of(planes, piece, 0, channels).first;
    }
    for (int64_t image = 0; image < length_of(piece->images); image++) {
        simd_stream runs = runs_of(planes, piece, image, channels);
        task->simd->copy_runs(&runs, copy + image * planes->size, PACKED_ROW_STRIDE, NULL);
    }
    *stride = PACKED_ROW_STRIDE;
    return copy;
}

static void pack_channels(const cpu_task *task, const planes *planes, const block *block,
                          float *packed) {
    const simd_kernels *simd = task->simd;
    gemm panel = {.depth = width_of(&block->piece), .b_depths.stride = 1};
    for (int64_t first = block->others.first; first < block->others.end; first += panel.columns) {
        panel.columns = smaller(simd->gemm_columns, block->others.end - first);
        panel.b = gather(task, planes, &block->piece, (span){first, first + panel.columns},
                         &panel.b_column_stride);
        simd->pack_columns(&panel, packed);
        packed += simd->gemm_columns * divide_up(panel.depth, simd->lanes) * simd->lanes;
    }
}

/* `strip` has the sums of the block's first row and column. */
static void sum_block(const cpu_task *task, const block *now, const block *next, gemm strip) {
    const product_plan *plan = task->plan;
    planes a = {task_input(task, plan->transposed), plan->rows, plan->pieces.size, false};
    planes b = {task_input(task, !plan->transposed), plan->others, a.size, false};
    strip.b = task_own(task, plan->blocks);
    strip.columns = length_of(now->others);
    strip.depth = width_of(&now->piece);
    pack_channels(task, &b, now, (float *)strip.b);
    for (span rows = {0, now->rows.first}; rows.end < now->rows.end;) {
        rows = strip_from(plan, rows.end, now->rows);
        stream_list list = {.count = 0};
        bool more = rows.end < now->rows.end;
        expect_planes(&list, &a, more ? &now->piece : &next->piece,
                      strip_from(plan, more ? rows.end : now->rows.first, now->rows));
        expect_planes(&list, &b, &next->piece, share_of(next->others, rows, now->rows));
        strip.rows = length_of(rows);
        strip.a = gather(task, &a, &now->piece, rows, &strip.a_rows.stride);
        task->simd->multiply_packed(&strip, list.items, list.count);
        strip.c += strip.rows * strip.c_row_stride;
    }
}

static void run_sums(const cpu_task *task) {
    const product_plan *plan = task->plan;
    size_t cells = task->count / plan->position_parts, across = cells / plan->row_parts;
    size_t part = task->index / cells, cell = task->index % cells;
    span pieces = span_part(count_pieces(&plan->pieces), 1, part, plan->position_parts);
    span parts = span_part((int64_t)plan->other_parts, 1, cell % across, across);
    float *own = part_of_sums(task, plan->parts, part);
    float *sums = plan->transposed ? task_own(task, plan->results) : own;
    block now = {.rows = span_part(plan->rows, 2, cell / across, plan->row_parts)}, next = now;
    for (size_t other = (size_t)parts.first; other < (size_t)parts.end; other++) {
        now.others = span_part(plan->others, task->simd->gemm_columns, other, plan->other_parts);
        gemm strip = {.c = sums + now.rows.first * plan->result_stride + now.others.first,
                      .c_row_stride = plan->result_stride,
                      .roomy = plan->transposed};
        for (int64_t index = pieces.first; index < pieces.end; index++, strip.add = true) {
            bool last = index + 1 == pieces.end;
            bool turning = last && other + 1 < (size_t)parts.end;
            now.piece = piece_at(&plan->pieces, index);
            next.piece = piece_at(&plan->pieces, turning ? pieces.first : index + 1);
            next.others = span_part(plan->others, task->simd->gemm_columns, other + turning,
                                    plan->other_parts);
            sum_block(task, &now, &next, strip);
        }
        if (plan->transposed) {
            task->simd->transpose(own + now.others.first * plan->rows + now.rows.first, plan->rows,
                                  strip.c, strip.c_row_stride, length_of(now.rows),
                                  length_of(now.others));
        }
    }
}

/* ---- Planning ---- */

/* Pieces of at most `most` positions, which is a multiple of SIMD_MAX_LANES. Returns the widest. */
static int64_t cut_pieces(pieces *pieces, int64_t most) {
    pieces->bundles = (size_t)divide_up(pieces->images, larger(1, most / pieces->size));
    pieces->cuts = (size_t)divide_up(pieces->size, most);
    return smaller(most, pieces->size * divide_up(pieces->images, (int64_t)pieces->bundles));
}

/* The same, but narrower where `parts` times as many pieces do not divide among the tasks. */
static int64_t cut_evenly(pieces *pieces, int64_t most, int64_t parts, int64_t tasks) {
    for (int64_t tried = most; tried >= larger(most / 2, LEAST_COLUMNS); tried -= SIMD_MAX_LANES) {
        int64_t widest = cut_pieces(pieces, tried), count = count_pieces(pieces) * parts;
        if (count % tasks == 0 || count >= 8 * tasks) {
            return widest;
        }
    }
    return cut_pieces(pieces, most);
}

static int64_t round_up(int64_t count, int64_t multiple) {
    return divide_up(count, multiple) * multiple;
}

/* The floats that a task should keep in its core's own cache. */
static int64_t room_of(const cpu_planner *planner) {
    return (int64_t)(thread_pool_cache_size(planner->runtime->pool) / sizeof(float)) / 2;
}

static void add_products(cpu_planner *planner, product_plan *plan, double work) {
    int64_t tasks = (int64_t)plan_tasks(planner, INT64_MAX, work);
    int64_t positions = plan->pieces.images * plan->pieces.size;
    int64_t depths = divide_up(plan->others, GEMM_DEPTH);
    int64_t depth =
        round_up(divide_up(round_up(plan->others, SIMD_MAX_LANES), depths), SIMD_MAX_LANES);
    int64_t parts = smaller(divide_up(tasks, larger(1, positions / OWN_COLUMNS)),
                            divide_up(plan->rows, plan->strip));
    plan->by_rows = parts > 1;
    parts *= depths > 1 ? divide_up(plan->rows, parts * MOST_KEPT_ROWS) : 1;
    int64_t kept = depths > 1 ? divide_up(plan->rows, parts) + plan->strip : plan->strip;
    int64_t most = smaller(room_of(planner) / (depth + kept), GEMM_DEPTH);
    most = larger(most / SIMD_MAX_LANES * SIMD_MAX_LANES, LEAST_COLUMNS);
    int64_t width = round_up(cut_evenly(&plan->pieces, most, parts, tasks), SIMD_MAX_LANES);
    plan->row_parts = (size_t)parts;
    plan->other_parts = (size_t)depths;
    plan->direct = (int64_t)plan->pieces.bundles == plan->pieces.images &&
                   planner->node->input_count == 2 && !plan->patch_rows &&
                   plan->pieces.size % planner->runtime->simd->lanes == 0;
    plan->result_stride = plan->direct ? plan->pieces.size : width | SIMD_MAX_LANES;
    int64_t room = 0;
    plan->strips = add_own_array(&room, plan->strip * PACKED_ROW_STRIDE);
    plan->results = add_own_array(&room, plan->direct ? 0 : kept * plan->result_stride);
    plan->blocks = add_own_array(&room, depth * width);
    plan->epilogue = plan->patch_rows ? NULL : epilogue_take(planner);
    plan_with_room(planner, run_products,
                   plan_slices(planner, count_pieces(&plan->pieces) * parts, work), plan,
                   sizeof *plan, room);
}

static void add_sums(cpu_planner *planner, product_plan *plan, double work) {
    const simd_kernels *simd = planner->runtime->simd;
    int64_t tasks = (int64_t)plan_tasks(planner, INT64_MAX, work);
    /* Parts of the positions keep each thread on its own images, but each needs a copy of the
     * weights. They are taken as far as those copies stay small beside the activations. */
    int64_t weights = plan->rows * plan->others;
    int64_t affordable =
        plan->pieces.images * plan->pieces.size * (plan->rows + plan->others) / (2 * weights);
    int64_t parts = larger(1, smaller(affordable, tasks));
    int64_t depth = cut_evenly(&plan->pieces, GEMM_DEPTH, 1, parts);
    int64_t count = count_pieces(&plan->pieces);
    while (tasks % parts || (count % parts && count < 6 * parts)) {
        parts--;
    }
    /* Packing takes more than gathering, and with enough positions that repays turning the sums. */
    if (affordable > 4 && plan->others > plan->rows) {
        plan->transposed = true;
        plan->others = plan->rows;
        plan->rows = weights / plan->others;
    }
    int64_t cells = tasks / parts, panels = divide_up(plan->others, simd->gemm_columns);
    /* Whole rows stay with one core as far as they go round, as they do in the update. */
    int64_t down = smaller(cells, divide_up(plan->rows, plan->strip));
    int64_t across = smaller(cells / down, panels);
    int64_t widest = larger(1, room_of(planner) * 3 / 4 / depth / simd->gemm_columns);
    plan->row_parts = (size_t)down;
    plan->other_parts = (size_t)smaller(round_up(divide_up(panels, widest), across), panels);
    if (tasks > 1 && cells == 1) { /* so that a fast core can take over from a slow one */
        parts *= larger(1, smaller(smaller(affordable / 8, count / 2) / tasks, MOST_SLICES));
    }
    plan->position_parts = (size_t)parts;
    plan->result_stride = plan->transposed ? round_up(plan->others, simd->lanes) : plan->others;
    int64_t width = divide_up(panels, (int64_t)plan->other_parts) * simd->gemm_columns;
    int64_t room = 0;
    plan->strips =
        add_own_array(&room, larger(plan->strip, simd->gemm_columns) * PACKED_ROW_STRIDE);
    plan->results = add_own_array(&room, plan->transposed ? plan->rows * plan->result_stride : 0);
    plan->blocks = add_own_array(&room, width * round_up(depth, simd->lanes));
    plan->parts = plan_scratch(planner, plan->position_parts - 1, weights);
    plan_with_room(planner, run_sums, plan->position_parts * plan->row_parts * (size_t)across, plan,
                   sizeof *plan, room);
    plan_totals(planner, plan->parts, plan->position_parts);
}

static bool tiles_in_pairs(const geometry *geometry) {
    for (const window_axis *axis = geometry->axes; axis < geometry->axes + SPATIAL_AXES; axis++) {
        if (axis->stride != axis->size || axis->dilation != 1 || axis->before != 0 ||
            axis->input != axis->output * axis->size) {
            return false;
        }
    }
    return geometry->axes[0].size == 1 && geometry->axes[2].size == 2;
}

bool plan_as_products(cpu_planner *planner, const convolution *shape) {
    const simd_kernels *simd = planner->runtime->simd;
    const geometry *geometry = &shape->geometry;
    int64_t size = geometry->output_size;
    bool backward = shape->pass == CONV_INPUT_GRAD, weights = shape->pass == CONV_WEIGHT_GRAD;
    product_plan plan = {.pieces = {shape->images, size},
                         .rows = backward ? shape->inputs * geometry->taps : shape->outputs,
                         .others = backward ? shape->outputs : shape->inputs,
                         .transposed = backward,
                         .strip = larger(LEAST_STRIP, STRIP_VECTORS * simd->lanes)};
    int64_t least = smaller(plan.rows, plan.others);
    if (backward && tiles_in_pairs(geometry)) {
        plan.patch_rows = geometry->axes[1].size;
        plan.patches_across = geometry->axes[2].output;
    } else if (geometry->taps > 1 || geometry->input_size != size ||
               geometry->padded_size != size) {
        return false;
    }
    if (shape->groups > 1 || (weights ? least < simd->lanes
                                      : least < LEAST_CHANNELS || size < simd->lanes ||
                                            shape->images * size < LEAST_COLUMNS)) {
        return false;
    }
    double work = (double)(shape->images * size) *
                  ((double)(plan.rows * plan.others) * MULTIPLICATION_WORK + (double)plan.rows);
    (weights ? add_sums : add_products)(planner, &plan, work);
    return true;
}
