/* Convolution of small planes, where many taps would fall on the padding: 31% of a 3x3 filter's on
 * 4x4, and 18% on 7x7. Nothing is padded here, and only the taps that meet the input are
 * multiplied.
 *
 * Positions that have the same such taps, in a bundle of several images, make a group of rows of a
 * simd_sparse product. For the weights' gradient each tap is a group, and the positions are the
 * depth. A first dispatch turns the operands so that the depth is dense. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

#include <string.h>

enum {
    MOST_TAPS = 32,        /* the bits of a mask */
    MOST_POSITIONS = 1024, /* of a plane, and of a bundle */
    OWN_POSITIONS = 512,   /* that repay a thread for packing all the weights */
    LONG_PLANE = 144, /* whose rows make long enough runs for the weights' gradient by themselves */
    LEAST_CHANNELS = 48,         /* with fewer, turning the operands takes what is saved */
    DEPTH_BLOCK = 32,            /* channels of the source, whose weights are packed together */
    TAP_ROWS = DEPTH_BLOCK + 1,  /* of a panel, so that taps fall in different sets of the cache */
    ROW_BLOCK = 4 * SPARSE_ROWS, /* channels of x, whose weights' gradients are made together */
    MOST_TURNED = 1 << 22        /* elements of an operand, whose copy adds to the peak of memory */
};

/* Of the arithmetic with padding, the most that may be left. */
#define WORTHWHILE 0.98

/* The source is the operand whose elements are broadcast: dy for the input's gradient, and
 * otherwise x. The columns are the other one's channels, which fill the vectors. */
typedef struct border_plan {
    conv_pass pass;
    bool in_place;           /* the source needs no turning */
    int64_t taps, width;     /* the second of a panel */
    int64_t bundles, images; /* the second in a bundle */
    int64_t channels, source_size, block, blocks;
    int64_t columns, size, panels;
    simd_sparse product;   /* without its operands */
    const int64_t *places; /* of a bundle's positions, in the tile or in a panel of dy */
    const int64_t *weight_places;
    scratch turned, packed; /* the second has dy's panels */
    own_array openings, filters, tiles;
    const epilogue *epilogue;
} border_plan;

static int64_t columns_of(const border_plan *plan, int64_t panel) {
    return smaller(plan->width, plan->columns - panel * plan->width);
}

static int64_t channels_of(const border_plan *plan, int64_t block) {
    return smaller(plan->block, plan->channels - block * plan->block);
}

/* As [bundle][block][image][position][channel], or for the weights' gradient as
 * [bundle][block][channel][position][image]. */
static float *turned_block(const cpu_task *task, int64_t bundle, int64_t block) {
    const border_plan *plan = task->plan;
    if (plan->in_place) {
        return (float *)task_input(task, 1) +
               (bundle * plan->channels + block * plan->block) * plan->source_size;
    }
    return task_scratch(task, plan->turned, (size_t)(bundle * plan->blocks + block));
}

/* One image's planes of a panel. */
static simd_planes panel_planes(const border_plan *plan, int64_t panel, int64_t image,
                                float *canvas, int64_t *first) {
    *first = (image * plan->columns + panel * plan->width) * plan->size;
    return (simd_planes){columns_of(plan, panel), plan->size, plan->size,
                         plan->places + image % plan->images * plan->size, canvas};
}

static void run_turning(const cpu_task *task) {
    const border_plan *plan = task->plan;
    bool weights = plan->pass == CONV_WEIGHT_GRAD;
    int64_t size = plan->source_size;
    int64_t image_size = plan->channels * size;
    span items = task_span(task, plan->in_place ? 0 : plan->bundles * plan->blocks, 1);
    for (int64_t item = items.first; item < items.end; item++) {
        int64_t bundle = item / plan->blocks;
        int64_t block = item % plan->blocks;
        const float *from = (const float *)task_input(task, weights) +
                            bundle * plan->images * image_size + block * plan->block * size;
        float *to = turned_block(task, bundle, block);
        if (weights) {
            task->simd->transpose(to, plan->images, from, image_size, plan->images,
                                  channels_of(plan, block) * size);
        }
        for (int64_t image = 0; !weights && image < plan->images; image++) {
            task->simd->transpose(to + image * size * DEPTH_BLOCK, DEPTH_BLOCK,
                                  from + image * image_size, size, channels_of(plan, block), size);
        }
    }
    items = task_span(task, weights ? plan->bundles * plan->panels : 0, 1);
    for (int64_t item = items.first; item < items.end; item++) {
        float *panel = task_scratch(task, plan->packed, (size_t)item);
        memset(panel, 0, plan->packed.stride);
        for (int64_t image = 0, first = 0; image < plan->images; image++) {
            simd_planes planes =
                panel_planes(plan, item % plan->panels, item / plan->panels * plan->images + image,
                             panel, &first);
            task->simd->spread(&planes, (const float *)task_input(task, 0) + first);
        }
    }
}

/* The weights that join a block's channels to a panel's columns. */
static simd_stream weights_of(const border_plan *plan, const float *weights, int64_t panel,
                              int64_t block) {
    int64_t taps = plan->taps;
    int64_t column = panel * plan->width;
    int64_t channel = block * plan->block;
    if (plan->pass == CONV_INPUT_GRAD) {
        return (simd_stream){weights + (channel * plan->columns + column) * taps,
                             channels_of(plan, block), plan->columns * taps,
                             columns_of(plan, panel) * taps, false};
    }
    return (simd_stream){weights + (column * plan->channels + channel) * taps,
                         columns_of(plan, panel), plan->channels * taps,
                         channels_of(plan, block) * taps, false};
}

/* To [tap][channel][column]. */
static void pack_weights(const cpu_task *task, simd_stream weights, float *packed) {
    const border_plan *plan = task->plan;
    if (plan->pass == CONV_FORWARD) {
        task->simd->spread(&(simd_planes){weights.runs, weights.stride, weights.length,
                                          plan->weight_places, packed},
                           weights.first);
        return;
    }
    task->simd->turn_filters(&weights, plan->taps, packed, TAP_ROWS * plan->width);
}

static void run_positions(const cpu_task *task) {
    const border_plan *plan = task->plan;
    const float *weights = task_input(task, 1);
    const float *bias = task_input(task, 2);
    float *packed = task_own(task, plan->filters);
    float *opening = task_own(task, plan->openings);
    memset(packed, 0, (size_t)(plan->taps * TAP_ROWS * plan->width) * sizeof *packed);
    memset(opening, 0, (size_t)plan->width * sizeof *opening);
    simd_sparse product = plan->product;
    product.b = packed;
    product.c = task_own(task, plan->tiles);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    span items = task_span(task, plan->bundles * plan->panels, 1);
    for (int64_t item = items.first; item < items.end; item++) {
        int64_t bundle = item / plan->panels;
        int64_t panel = item % plan->panels;
        if (bias) {
            memcpy(opening, bias + panel * plan->width,
                   (size_t)columns_of(plan, panel) * sizeof *bias);
        }
        for (int64_t block = 0; block < plan->blocks; block++) {
            int64_t next = (block + 1) % plan->blocks;
            pack_weights(task, weights_of(plan, weights, panel, block), packed);
            product.upcoming = weights_of(plan, weights, (panel + !next) % plan->panels, next);
            product.a = turned_block(task, bundle, block);
            product.most_depths = channels_of(plan, block);
            product.opening = block ? NULL : opening;
            task->simd->multiply_sparse(&product);
        }
        for (int64_t image = 0, first = 0; image < plan->images; image++) {
            simd_planes planes =
                panel_planes(plan, panel, bundle * plan->images + image, product.c, &first);
            store_planes(task, epilogue, &planes, first);
        }
    }
}

static void run_taps(const cpu_task *task) {
    const border_plan *plan = task->plan;
    float *opening = task_own(task, plan->openings);
    memset(opening, 0, (size_t)plan->width * sizeof *opening);
    simd_sparse product = plan->product;
    product.c = task_own(task, plan->tiles);
    span items = task_span(task, plan->panels * plan->blocks, 1);
    for (int64_t item = items.first; item < items.end; item++) {
        int64_t panel = item / plan->blocks;
        int64_t block = item % plan->blocks;
        simd_stream result = weights_of(plan, task_output(task, 0), panel, block);
        result.written = true;
        product.most_rows = channels_of(plan, block);
        for (int64_t bundle = 0; bundle < plan->bundles; bundle++) {
            product.a = turned_block(task, bundle, block);
            product.b = task_scratch(task, plan->packed, (size_t)(bundle * plan->panels + panel));
            product.opening = bundle ? NULL : opening;
            product.upcoming = bundle + 1 < plan->bundles ? (simd_stream){0} : result;
            task->simd->multiply_sparse(&product);
        }
        task->simd->transpose((float *)result.first, result.stride, product.c, plan->width,
                              result.length, result.runs);
    }
}

/* ---- Planning ---- */

/* Of one position's taps with the source. */
typedef struct meetings {
    uint32_t mask;
    int16_t sources[MOST_TAPS];
} meetings;

static void find_meetings(const convolution *shape, meetings *found) {
    bool backward = shape->pass == CONV_INPUT_GRAD;
    for (int64_t output = 0; output < shape->geometry.output_size; output++) {
        for (int64_t tap = 0; tap < shape->geometry.taps; tap++) {
            int64_t input = tap_source(&shape->geometry, output, tap);
            if (input >= 0) {
                found[backward ? input : output].mask |= UINT32_C(1) << tap;
                found[backward ? input : output].sources[tap] =
                    (int16_t)(backward ? output : input);
            }
        }
    }
}

/* The positions that have the mask of position `first`, or 0 if an earlier one has it. */
static int64_t count_alike(const meetings *found, int64_t first, int64_t size) {
    int64_t count = 0;
    for (int64_t at = 0; at < size && (at <= first || count); at++) {
        if (found[at].mask == found[first].mask && (count++, at < first)) {
            return 0;
        }
    }
    return count;
}

/* The rows that the kernel multiplies for so many. */
static int64_t tiled_rows(int64_t rows) {
    int64_t done = 0;
    while (done < rows) {
        done += sparse_tile_rows(rows - done);
    }
    return done;
}

/* The multiplications that a bundle takes, for each column. */
static int64_t count_multiplications(const border_plan *plan, const meetings *found) {
    int64_t count = 0;
    for (int64_t at = 0; at < plan->size; at++) {
        count +=
            __builtin_popcount(found[at].mask) *
            (plan->pass == CONV_WEIGHT_GRAD
                 ? plan->images * tiled_rows(plan->channels)
                 : tiled_rows(plan->images * count_alike(found, at, plan->size)) * plan->channels);
    }
    return count;
}

static void group_positions(zone *zone, const meetings *found, border_plan *plan) {
    size_t count = (size_t)(plan->images * plan->size);
    int64_t *places = ZONE_ARRAY(zone, int64_t, count);
    int64_t *a_rows = ZONE_ARRAY(zone, int64_t, count);
    VECTOR(simd_row_group) groups = {0};
    for (int64_t first = 0, row = 0; first < plan->size && !zone->failed; first++) {
        uint32_t mask = found[first].mask;
        int64_t rows = plan->images * count_alike(found, first, plan->size);
        simd_run *runs = rows ? ZONE_ARRAY(zone, simd_run, (size_t)plan->taps) : NULL;
        if (!runs) {
            continue;
        }
        simd_row_group group = {rows, a_rows + row, runs, 0, row * plan->width};
        /* Each row starts at the source of its first tap, and all rows' taps lie alike from there.
         */
        int lead = mask ? __builtin_ctz(mask) : 0;
        for (int64_t tap = 0; tap < plan->taps; tap++) {
            if (mask >> tap & 1) {
                int64_t distance = found[first].sources[tap] - found[first].sources[lead];
                runs[group.run_count++] =
                    (simd_run){distance * DEPTH_BLOCK, tap * TAP_ROWS * plan->width, DEPTH_BLOCK};
            }
        }
        for (int64_t at = 0; at < (int64_t)count; at++) {
            if (found[at % plan->size].mask == mask) {
                int64_t source = found[at % plan->size].sources[lead];
                a_rows[row] = (at / plan->size * plan->source_size + source) * DEPTH_BLOCK;
                places[at] = row++ * plan->width;
            }
        }
        (void)VECTOR_PUSH(zone, &groups, group);
    }
    lattice weights = {{{1, 0, 1, 1}, {DEPTH_BLOCK, 0, 1, 1}, {plan->taps, 0, TAP_ROWS, 1}}};
    plan->weight_places = lattice_offsets(zone, &weights, 1, plan->width);
    plan->places = places;
    plan->product = (simd_sparse){.groups = groups.items,
                                  .group_count = (int64_t)groups.count,
                                  .most_rows = INT64_MAX,
                                  .c_row_stride = plan->width};
}

static void group_taps(zone *zone, const meetings *found, border_plan *plan) {
    int64_t images = plan->images;
    lattice rows = {{{1, 0, 1, 1}, {1, 0, 1, 1}, {ROW_BLOCK, 0, 1, 1}}};
    const int64_t *a_rows = lattice_offsets(zone, &rows, 1, plan->source_size * images);
    simd_row_group *groups = ZONE_ARRAY(zone, simd_row_group, (size_t)plan->taps);
    for (int64_t tap = 0; tap < plan->taps && !zone->failed; tap++) {
        VECTOR(simd_run) runs = {0};
        for (int64_t at = 0, end = 1; at < plan->size; at = end++) {
            if (!(found[at].mask >> tap & 1)) {
                continue;
            }
            int64_t source = found[at].sources[tap];
            while (end < plan->size && found[end].mask >> tap & 1 &&
                   found[end].sources[tap] == source + end - at) {
                end++;
            }
            simd_run run = {source * images, at * images * plan->width, (end - at) * images};
            if (!VECTOR_PUSH(zone, &runs, run)) {
                return;
            }
        }
        groups[tap] =
            (simd_row_group){ROW_BLOCK, a_rows, runs.items, (int64_t)runs.count, tap * plan->width};
    }
    lattice places = {{{1, 0, 1, 1}, {images, 0, 1, 1}, {plan->size, 0, images, 1}}};
    plan->places = lattice_offsets(zone, &places, 1, plan->width);
    plan->product = (simd_sparse){.groups = groups,
                                  .group_count = plan->taps,
                                  .most_depths = INT64_MAX,
                                  .c_row_stride = plan->taps * plan->width};
}

static border_plan lay_out(const convolution *shape, int64_t width, int64_t threads) {
    const geometry *geometry = &shape->geometry;
    bool backward = shape->pass == CONV_INPUT_GRAD;
    border_plan plan = {.pass = shape->pass,
                        .taps = geometry->taps,
                        .width = width,
                        .channels = backward ? shape->outputs : shape->inputs,
                        .source_size = backward ? geometry->output_size : geometry->input_size,
                        .block = shape->pass == CONV_WEIGHT_GRAD ? ROW_BLOCK : DEPTH_BLOCK,
                        .columns = backward ? shape->inputs : shape->outputs,
                        .size = backward ? geometry->input_size : geometry->output_size};
    bool alone = shape->pass == CONV_WEIGHT_GRAD && plan.size >= LONG_PLANE;
    plan.images = alone ? 1 : smaller(shape->images, MOST_POSITIONS / plan.size);
    if (shape->pass != CONV_WEIGHT_GRAD) { /* so that each thread keeps its own images */
        plan.images = smaller(plan.images,
                              larger(shape->images / threads, divide_up(OWN_POSITIONS, plan.size)));
    }
    while (shape->images % plan.images != 0) {
        plan.images--;
    }
    plan.in_place = shape->pass == CONV_WEIGHT_GRAD && plan.images == 1;
    plan.bundles = shape->images / plan.images;
    plan.blocks = divide_up(plan.channels, plan.block);
    plan.panels = divide_up(plan.columns, width);
    return plan;
}

static bool plan_groups(cpu_planner *planner, const convolution *shape, meetings *found) {
    const geometry *geometry = &shape->geometry;
    bool weights = shape->pass == CONV_WEIGHT_GRAD;
    border_plan plan =
        lay_out(shape, planner->runtime->simd->gemm_columns, (int64_t)planner->runtime->threads);
    find_meetings(shape, found);
    double padded = (double)(shape->images * geometry->output_size * plan.taps) *
                    (double)(plan.channels * plan.columns);
    double work = padded * MULTIPLICATION_WORK;
    /* A thread that waits for the others counts as multiplying. */
    int64_t items = plan.panels * (weights ? plan.blocks : plan.bundles);
    int64_t threads = (int64_t)plan_tasks(planner, INT64_MAX, work);
    double left = (double)count_multiplications(&plan, found) *
                  (double)(plan.bundles * plan.panels * plan.width) *
                  (double)(divide_up(items, threads) * threads) / (double)items;
    /* Starting a run takes half as long as one of its depths. A stride breaks a row into many. */
    const window_axis *across = &geometry->axes[SPATIAL_AXES - 1];
    int64_t run = plan.images * (across->stride == 1 ? across->output : 1);
    left *= weights ? 1 + 0.5 / (double)run : 1;
    if (left > WORTHWHILE * padded) {
        return false;
    }
    (weights ? group_taps : group_positions)(planner->zone, found, &plan);
    int64_t rows = plan.images * plan.size;
    for (int64_t at = 0; at < plan.product.group_count && !planner->zone->failed; at++) {
        const simd_row_group *group = &plan.product.groups[at];
        plan.product.periods += divide_up(group->rows, SPARSE_ROWS) * group->run_count;
    }
    plan.turned = plan_scratch(planner, plan.in_place ? 0 : (size_t)(plan.bundles * plan.blocks),
                               plan.images * plan.source_size * plan.block);
    int64_t room = 0;
    plan.openings = add_own_array(&room, plan.width);
    plan.filters = add_own_array(&room, weights ? 0 : plan.taps * TAP_ROWS * plan.width);
    plan.tiles = add_own_array(&room, (weights ? plan.taps * ROW_BLOCK : rows) * plan.width);
    if (weights) {
        plan.packed =
            plan_scratch(planner, (size_t)(plan.bundles * plan.panels), rows * plan.width);
    }
    plan.epilogue = epilogue_take(planner);
    double turning = 2 * (double)(shape->images * plan.channels * plan.source_size);
    plan_dispatch(planner, run_turning, plan_tasks(planner, plan.bundles * plan.blocks, turning),
                  &plan, sizeof plan);
    size_t tasks = plan_slices(planner, items, work);
    plan_with_room(planner, weights ? run_taps : run_positions, tasks, &plan, sizeof plan, room);
    return true;
}

bool plan_borders(cpu_planner *planner, const convolution *shape) {
    const geometry *geometry = &shape->geometry;
    int64_t size = larger(geometry->input_size, geometry->output_size);
    int64_t turned = shape->images * larger(shape->inputs * geometry->input_size,
                                            shape->outputs * geometry->output_size);
    if (shape->groups > 1 || turned > MOST_TURNED || geometry->taps > MOST_TAPS ||
        size > MOST_POSITIONS || smaller(shape->inputs, shape->outputs) < LEAST_CHANNELS) {
        return false;
    }
    zone passing = {.hooks = planner->zone->hooks};
    meetings *found = ZONE_ARRAY(&passing, meetings, (size_t)size);
    planner->zone->failed |= !found;
    bool planned = found && plan_groups(planner, shape, found);
    zone_release(&passing);
    return planned;
}
