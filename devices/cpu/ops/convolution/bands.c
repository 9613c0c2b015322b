/* Dense convolution of rows that fill vectors, a band at a time: see kernels/cpu/bands.h.
 *
 * The source is the operand that goes to the canvas, and the planes are the other one's: the
 * result, or for the weights' gradient what the source is multiplied with. With a stride of 2, the
 * canvas holds the even and the odd columns apart, as two phases. */
#include "kernels/cpu/bands.h"
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

enum {
    /* Of a band. So many of a few planes stay in the first-level cache. */
    MOST_POSITIONS = 1024,
    LEAST_POSITIONS = 768,       /* of all images, that repay packing the weights */
    LEAST_SPOTS = 12,            /* of a band that is cut for the sake of the threads */
    LEAST_CORRELATED_SPOTS = 32, /* that repay the sums across the lanes */
    LEAST_BLOCK = 8,             /* channels that repay reading the planes again */
    SHALLOW = 64,                /* channels times taps */
    BANDS_PER_THREAD = 4,
    LINE_FLOATS = 16
};

/* A sweep loses about as much time on each result as so many more multiplications would take. */
#define TRANSPOSING_DEPTH 12.0
#define TAPS_APART 0.55 /* of the speed */
/* Of the time that the threads take for a dispatch, the least in which they should work. */
#define EVEN_ENOUGH 0.85

/* How much of the room that `count` takes, in whole groups of `unit`, it fills. */
static double filled(int64_t count, int64_t unit) {
    return (double)count / (double)(divide_up(count, unit) * unit);
}

enum {
    IMAGES,
    ROWS,
    COLUMNS,
    BAND_AXES
};

typedef struct band_plan {
    conv_pass pass;
    window_axis down, across; /* from the source to the planes */
    int64_t images, groups;
    int64_t channels, planes; /* of a group */
    int64_t taps, block;      /* the second counts the channels on the canvas at once */
    int64_t parts[BAND_AXES]; /* into which the bands cut each axis */
    /* The canvas is [channel][image][phase][row][pitch], from `margin` on. */
    int64_t phases, pitch, phase_size, channel_size, margin, most_spots;
    const int64_t *depths;
    size_t position_parts, plane_parts; /* of the weights' gradient */
    own_array canvases, spots, packed;
    scratch weights;
    const epilogue *epilogue;
} band_plan;

typedef struct band {
    int64_t group;
    span along[BAND_AXES];
} band;

static int64_t bands_in_group(const band_plan *plan) {
    return plan->parts[IMAGES] * plan->parts[ROWS] * plan->parts[COLUMNS];
}

/* The last part of a row takes the columns that make no whole vector. */
static band band_at(const band_plan *plan, int64_t lanes, int64_t index) {
    int64_t width = plan->across.output;
    int64_t lengths[BAND_AXES] = {plan->images, plan->down.output, width / lanes * lanes};
    band band;
    for (int axis = COLUMNS; axis >= 0; axis--) {
        size_t parts = (size_t)plan->parts[axis];
        band.along[axis] =
            span_part(lengths[axis], axis == COLUMNS ? lanes : 1, (size_t)index % parts, parts);
        index /= plan->parts[axis];
    }
    band.along[COLUMNS].end += band.along[COLUMNS].end == lengths[COLUMNS] ? width % lanes : 0;
    band.group = index;
    return band;
}

/* Rows of the canvas from one window to the next. Those that no window reads are left out. */
static int64_t row_stride(const band_plan *plan) {
    return plan->down.size > 1 ? plan->down.stride : 1;
}

static int64_t reach_of(const window_axis *axis) {
    return (axis->size - 1) * axis->dilation;
}

static int64_t canvas_rows(const band_plan *plan, int64_t rows) {
    return (rows - 1) * row_stride(plan) + reach_of(&plan->down) + 1;
}

static const float *source_plane(const cpu_task *task, const band *band, int64_t image,
                                 int64_t channel) {
    const band_plan *plan = task->plan;
    return (const float *)task_input(task, plan->pass == CONV_WEIGHT_GRAD) +
           ((image * plan->groups + band->group) * plan->channels + channel) * plan->down.input *
               plan->across.input;
}

static float *canvas_of(const cpu_task *task) {
    const band_plan *plan = task->plan;
    return (float *)task_own(task, plan->canvases) + plan->margin;
}

static void fill_canvas(const cpu_task *task, const band *band, span channels) {
    const band_plan *plan = task->plan;
    const window_axis *down = &plan->down, *across = &plan->across;
    band_copy copy = {.planes = length_of(channels),
                      .height = down->input,
                      .width = across->input,
                      .first_row = band->along[ROWS].first * down->stride - down->before,
                      .row_step = down->stride / row_stride(plan),
                      .rows = canvas_rows(plan, length_of(band->along[ROWS])),
                      .step = across->stride,
                      .pitch = plan->pitch,
                      .canvas_stride = plan->channel_size};
    for (int64_t image = 0; image < length_of(band->along[IMAGES]); image++) {
        copy.source = source_plane(task, band, band->along[IMAGES].first + image, channels.first);
        for (int64_t phase = 0; phase < plan->phases; phase++) {
            copy.first_column =
                band->along[COLUMNS].first * across->stride - across->before + phase;
            copy.canvas = canvas_of(task) + (image * plan->phases + phase) * plan->phase_size;
            task->simd->bands->copy(&copy);
        }
    }
}

/* What filling the canvas will read, or where that is no one stream, its first image. */
static band_stream stream_of(const cpu_task *task, const band *band, span channels) {
    const band_plan *plan = task->plan;
    const window_axis *down = &plan->down, *across = &plan->across;
    int64_t top = larger(band->along[ROWS].first * down->stride - down->before, 0);
    int64_t bottom = (band->along[ROWS].end - 1) * down->stride - down->before + reach_of(down) + 1;
    int64_t rows = smaller(bottom, down->input) - top;
    int64_t left = smaller(band->along[COLUMNS].first * across->stride, across->input);
    if (rows <= 0 || (rows > 1 && plan->parts[COLUMNS] > 1)) {
        return (band_stream){{0}, 0};
    }
    bool adjacent = length_of(channels) == plan->groups * plan->channels;
    simd_stream stream = {
        source_plane(task, band, band->along[IMAGES].first, channels.first) + top * across->input +
            left,
        length_of(channels) * (adjacent ? length_of(band->along[IMAGES]) : 1),
        down->input * across->input,
        (rows - 1) * across->input + length_of(band->along[COLUMNS]) * across->stride, false};
    return (band_stream){stream, 0};
}

static int64_t plane_size(const band_plan *plan) {
    return plan->down.output * plan->across.output;
}

/* Where the plane starts among the operand's elements. */
static int64_t plane_start(const band_plan *plan, const band *band, int64_t image, int64_t plane) {
    return ((image * plan->groups + band->group) * plan->planes + plane) * plane_size(plan);
}

/* A row's last vector is moved back to end with it. The weights' gradient needs such spots last. */
static band_product list_spots(const cpu_task *task, const band *band) {
    const band_plan *plan = task->plan;
    int64_t lanes = task->simd->lanes, width = length_of(band->along[COLUMNS]);
    int64_t rows = length_of(band->along[IMAGES]) * length_of(band->along[ROWS]);
    band_spot *spots = task_own(task, plan->spots);
    band_product product = {.canvas = canvas_of(task),
                            .depths = plan->depths,
                            .spots = spots,
                            .count = rows * divide_up(width, lanes),
                            .whole = rows * (width / lanes),
                            .shared_lanes = lanes - width % lanes,
                            .stride = plane_size(plan)};
    band_spot *moved = spots + product.whole;
    for (int64_t image = 0; image < length_of(band->along[IMAGES]); image++) {
        band_spot row = {image * plan->phases * plan->phase_size,
                         plane_start(plan, band, band->along[IMAGES].first + image, 0) +
                             band->along[ROWS].first * plan->across.output +
                             band->along[COLUMNS].first};
        for (int64_t left = length_of(band->along[ROWS]); left > 0; left--) {
            for (int64_t at = 0; at + lanes <= width; at += lanes) {
                *spots++ = (band_spot){row.canvas + at, row.plane + at};
            }
            if (width % lanes) {
                *(plan->pass == CONV_WEIGHT_GRAD ? moved++ : spots++) =
                    (band_spot){row.canvas + width - lanes, row.plane + width - lanes};
            }
            row.canvas += row_stride(plan) * plan->pitch;
            row.plane += plan->across.output;
        }
    }
    return product;
}

/* Shares the stream among `calls` calls of a kernel. */
static void expect(band_product *product, band_stream *upcoming, int64_t calls) {
    product->upcoming = upcoming;
    product->lines = upcoming->stream.runs * (upcoming->stream.length / LINE_FLOATS + 1) / calls;
}

/* ---- The forward pass, and the input's gradient ---- */

/* Each tile of planes gets its biases and then its weights, with the planes side by side. */
static void run_packing(const cpu_task *task) {
    const band_plan *plan = task->plan;
    const float *bias = task_input(task, 2);
    int64_t width = task->simd->bands->convolved_planes, taps = plan->taps;
    int64_t tiles = divide_up(plan->planes, width);
    bool backward = plan->pass == CONV_INPUT_GRAD;
    span items = task_span(task, plan->groups * tiles, 1);
    for (int64_t item = items.first; item < items.end; item++) {
        int64_t group = item / tiles, first = item % tiles * width;
        for (int64_t lane = 0; lane < width; lane++) {
            int64_t plane = smaller(first + lane, plan->planes - 1);
            const float *from = (const float *)task_input(task, 1) +
                                group * plan->planes * plan->channels * taps +
                                plane * (backward ? 1 : plan->channels) * taps;
            float *to = (float *)task_scratch(task, plan->weights, (size_t)item) + lane;
            *to = bias ? bias[group * plan->planes + plane] : 0;
            int64_t runs = backward ? plan->channels : 1, stride = plan->planes * taps;
            int64_t length = backward ? taps : plan->channels * taps;
            for (int64_t run = 0; run < runs; run++) {
                for (int64_t at = 0; at < length; at++) {
                    *(to += width) = from[run * stride + at];
                }
            }
        }
    }
}

static void finish_planes(const band_plan *plan, epilogue_run *epilogue, const band *band,
                          span planes) {
    int64_t width = plan->across.output, size = plane_size(plan);
    int64_t at_once = plan->parts[COLUMNS] == 1 ? length_of(band->along[ROWS]) : 1;
    for (int64_t image = band->along[IMAGES].first; image < band->along[IMAGES].end; image++) {
        for (int64_t row = band->along[ROWS].first; row < band->along[ROWS].end; row += at_once) {
            rectangle finished = {plane_start(plan, band, image, planes.first) + row * width +
                                      band->along[COLUMNS].first,
                                  length_of(planes), at_once * length_of(band->along[COLUMNS]),
                                  size};
            epilogue_finish_rows(epilogue, &finished, NULL, size);
        }
    }
}

static void run_bands(const cpu_task *task) {
    const band_plan *plan = task->plan;
    const band_kernels *kernels = task->simd->bands;
    int64_t lanes = task->simd->lanes, width = kernels->convolved_planes;
    int64_t tiles = divide_up(plan->planes, width), count = plan->groups * bands_in_group(plan);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    span bands = task_span(task, count, 1), channels = {0, plan->channels};
    for (int64_t index = bands.first; index < bands.end; index++) {
        band next = band_at(plan, lanes, (index + 1) % count), band = band_at(plan, lanes, index);
        band_stream upcoming = stream_of(task, &next, channels);
        band_product product = list_spots(task, &band);
        product.depth = plan->channels * plan->taps;
        expect(&product, &upcoming, tiles);
        fill_canvas(task, &band, channels);
        for (int64_t tile = 0; tile < tiles; tile++) {
            span planes = {tile * width, smaller((tile + 1) * width, plan->planes)};
            product.planes = length_of(planes);
            kernels->convolve(
                &product, task_scratch(task, plan->weights, (size_t)(band.group * tiles + tile)),
                (float *)task_output(task, 0) + planes.first * product.stride);
            if (epilogue) {
                finish_planes(plan, epilogue, &band, planes);
            }
        }
    }
}

/* ---- The weights' gradient ---- */

static span block_at(const band_plan *plan, int64_t first) {
    return (span){first, smaller(first + plan->block, plan->channels)};
}

/* Adds one band's share to `weights`, or starts them with it. */
static void correlate(const cpu_task *task, int64_t index, span planes, float *weights, bool add) {
    const band_plan *plan = task->plan;
    const band_kernels *kernels = task->simd->bands;
    int64_t lanes = task->simd->lanes, width = kernels->correlated_planes;
    int64_t depth = plan->channels * plan->taps;
    band next = band_at(plan, lanes, (index + 1) % (plan->groups * bands_in_group(plan)));
    band band = band_at(plan, lanes, index);
    band_product product = list_spots(task, &band);
    product.packed = task_own(task, plan->packed);
    for (int64_t channel = 0; channel < plan->channels; channel += plan->block) {
        bool last = channel + plan->block >= plan->channels;
        band_stream upcoming =
            stream_of(task, last ? &next : &band, block_at(plan, last ? 0 : channel + plan->block));
        expect(&product, &upcoming, divide_up(length_of(planes), width));
        fill_canvas(task, &band, block_at(plan, channel));
        product.depth = length_of(block_at(plan, channel)) * plan->taps;
        for (int64_t plane = planes.first; plane < planes.end; plane += width) {
            product.planes = smaller(width, planes.end - plane);
            kernels->correlate(
                &product, (const float *)task_input(task, 0) + plane * product.stride,
                weights + (band.group * plan->planes + plane) * depth + channel * plan->taps, depth,
                add);
        }
    }
}

static void run_correlation(const cpu_task *task) {
    const band_plan *plan = task->plan;
    size_t part = task->index / plan->plane_parts;
    span bands = span_part(bands_in_group(plan), 1, part, plan->position_parts);
    span planes = span_part(plan->planes, task->simd->bands->correlated_planes,
                            task->index % plan->plane_parts, plan->plane_parts);
    float *weights = part_of_sums(task, plan->weights, part);
    for (int64_t group = 0; group < plan->groups; group++) {
        for (int64_t index = bands.first; index < bands.end; index++) {
            correlate(task, group * bands_in_group(plan) + index, planes, weights,
                      index > bands.first);
        }
    }
}

/* ---- Planning ---- */

/* With no stride, the input's gradient is a convolution of dy with the taps backwards. */
static window_axis reversed(window_axis axis) {
    return (window_axis){.input = axis.output,
                         .output = axis.input,
                         .size = axis.size,
                         .stride = 1,
                         .dilation = axis.dilation,
                         .before = reach_of(&axis) - axis.before};
}

static bool is_plain(const window_axis *axis) {
    return axis->size == 1 && axis->stride == 1 && axis->input == axis->output;
}

static band_plan describe(const convolution *shape) {
    const window_axis *axes = shape->geometry.axes;
    band_plan plan = {.pass = shape->pass,
                      .down = axes[1],
                      .across = axes[2],
                      .images = shape->images,
                      .groups = shape->groups,
                      .channels = shape->inputs,
                      .planes = shape->outputs,
                      .taps = shape->geometry.taps};
    if (is_plain(&plan.down) && is_plain(&plan.across)) { /* a plane is one long row */
        plan.across.input = plan.across.output = shape->geometry.input_size;
        plan.down.input = plan.down.output = 1;
    }
    if (shape->pass == CONV_INPUT_GRAD) {
        plan.down = reversed(plan.down);
        plan.across = reversed(plan.across);
        plan.channels = shape->outputs;
        plan.planes = shape->inputs;
    }
    plan.phases = plan.across.size > 1 ? plan.across.stride : 1;
    return plan;
}

/* Sizes the canvas for the largest band. Returns that band's positions. */
static int64_t measure(band_plan *plan, int64_t lanes) {
    const window_axis *across = &plan->across;
    int64_t images = divide_up(plan->images, plan->parts[IMAGES]);
    int64_t rows = divide_up(plan->down.output, plan->parts[ROWS]);
    int64_t width =
        divide_up(across->output / lanes, plan->parts[COLUMNS]) * lanes + across->output % lanes;
    plan->pitch = divide_up(width + reach_of(across) / across->stride, lanes) * lanes;
    plan->phase_size = canvas_rows(plan, rows) * plan->pitch;
    /* An odd number of lines, so that channels fall in different sets of the cache. */
    plan->channel_size =
        (divide_up(images * plan->phases * plan->phase_size, LINE_FLOATS) | 1) * LINE_FLOATS;
    plan->most_spots = images * rows * divide_up(width, lanes);
    return images * rows * width;
}

/* Cuts whichever axis then adds the least to the canvases. False where a band is one vector. */
static bool cut_further(band_plan *plan, int64_t lanes) {
    int64_t lengths[BAND_AXES] = {plan->images, plan->down.output, plan->across.output / lanes};
    int64_t rows = divide_up(lengths[ROWS], plan->parts[ROWS]);
    int64_t vectors = divide_up(lengths[COLUMNS], plan->parts[COLUMNS]);
    int axis = plan->parts[IMAGES] < lengths[IMAGES]                               ? IMAGES
               : rows > 1 && (rows > 2 * reach_of(&plan->down) || vectors <= rows) ? ROWS
                                                                                   : COLUMNS;
    int64_t length = divide_up(lengths[axis], plan->parts[axis]);
    if (length > 1) {
        plan->parts[axis] = divide_up(lengths[axis], length - 1);
    }
    return length > 1;
}

/* The bands are as large as the caches allow, and then shrink until `tasks` share them evenly. */
static bool cut_bands(const cpu_planner *planner, band_plan *plan, int64_t tasks) {
    int64_t lanes = planner->runtime->simd->lanes;
    int64_t room =
        (int64_t)(thread_pool_cache_size(planner->runtime->pool) / sizeof(float)) * 3 / 8;
    bool weights = plan->pass == CONV_WEIGHT_GRAD;
    int64_t channels = weights ? smaller(plan->channels, LEAST_BLOCK) : plan->channels;
    plan->parts[IMAGES] = plan->parts[ROWS] = plan->parts[COLUMNS] = 1;
    while (measure(plan, lanes) > MOST_POSITIONS || channels * plan->channel_size > room) {
        if (!cut_further(plan, lanes)) {
            return false;
        }
    }
    for (band_plan finer = *plan;; *plan = finer) {
        int64_t count = bands_in_group(plan) * (weights ? 1 : plan->groups);
        if (count % tasks == 0 || count >= (int64_t)2 * BANDS_PER_THREAD * tasks ||
            !cut_further(&finer, lanes) ||
            measure(&finer, lanes) < (weights ? LEAST_CORRELATED_SPOTS : LEAST_SPOTS) * lanes) {
            break;
        }
    }
    plan->block = divide_up(plan->channels, divide_up(plan->channels, room / plan->channel_size));
    return true;
}

/* Returns the floats of a thread's room. */
static int64_t lay_out_canvas(cpu_planner *planner, band_plan *plan) {
    const window_axis *down = &plan->down, *across = &plan->across;
    int64_t *depths = ZONE_ARRAY(planner->zone, int64_t, (size_t)(plan->block * plan->taps));
    for (int64_t at = 0; depths && at < plan->block * plan->taps; at++) {
        int64_t tap =
            plan->pass == CONV_INPUT_GRAD ? plan->taps - 1 - at % plan->taps : at % plan->taps;
        int64_t column = tap % across->size * across->dilation;
        depths[at] = at / plan->taps * plan->channel_size +
                     column % across->stride * plan->phase_size +
                     tap / across->size * down->dilation * plan->pitch + column / across->stride;
    }
    plan->depths = depths;
    /* So that the source's first column starts a vector. */
    int64_t lead = divide_up(larger(across->before, 0), across->stride);
    plan->margin = (LINE_FLOATS - lead % LINE_FLOATS) % LINE_FLOATS;
    const simd_kernels *simd = planner->runtime->simd;
    int64_t packed = plan->pass == CONV_WEIGHT_GRAD ? simd->bands->correlated_planes : 0;
    int64_t room = 0;
    plan->spots =
        add_own_array(&room, plan->most_spots * (int64_t)(sizeof(band_spot) / sizeof(float)));
    plan->packed = add_own_array(&room, plan->most_spots * packed * simd->lanes);
    plan->canvases = add_own_array(&room, plan->margin + plan->block * plan->channel_size);
    return room;
}

static bool add_convolution(cpu_planner *planner, band_plan *plan, double work) {
    int64_t tasks = (int64_t)plan_tasks(planner, INT64_MAX, work);
    if (!cut_bands(planner, plan, tasks)) {
        return false;
    }
    int64_t count = plan->groups * bands_in_group(plan);
    if (filled(count, tasks) < EVEN_ENOUGH || plan->most_spots < LEAST_SPOTS / 2) {
        return false;
    }
    int64_t width = planner->runtime->simd->bands->convolved_planes;
    int64_t tiles = plan->groups * divide_up(plan->planes, width);
    int64_t tile_size = (1 + plan->channels * plan->taps) * width;
    int64_t room = lay_out_canvas(planner, plan);
    plan->weights = plan_scratch(planner, (size_t)tiles, tile_size);
    plan->epilogue = epilogue_take(planner);
    plan_dispatch(planner, run_packing, plan_tasks(planner, tiles, 2 * (double)(tiles * tile_size)),
                  plan, sizeof *plan);
    plan_with_room(planner, run_bands, plan_slices(planner, count, work), plan, sizeof *plan, room);
    return true;
}

static bool add_correlation(cpu_planner *planner, band_plan *plan, double work) {
    int64_t tasks = (int64_t)plan_tasks(planner, INT64_MAX, work);
    /* Parts of the positions keep each thread on its own images, but each needs a copy of the
     * weights. They are taken as far as those copies stay small beside the activations. */
    int64_t weights = operand_count(planner->node->outputs);
    int64_t affordable = plan->images * plane_size(plan) * plan->groups *
                         (plan->channels + plan->planes) / (4 * weights);
    int64_t parts = larger(1, smaller(affordable, tasks));
    if (!cut_bands(planner, plan, parts) || plan->most_spots < LEAST_CORRELATED_SPOTS) {
        return false;
    }
    int64_t count = bands_in_group(plan);
    while (parts > count || tasks % parts || filled(count, parts) < EVEN_ENOUGH) {
        parts--;
    }
    int64_t tiles = divide_up(plan->planes, planner->runtime->simd->bands->correlated_planes);
    plan->plane_parts = (size_t)smaller(tasks / parts, tiles);
    if (tasks > 1 && parts == tasks) { /* so that a fast core can take over from a slow one */
        int64_t slices = smaller(smaller(affordable / 2, count) / tasks, BANDS_PER_THREAD);
        parts *= larger(1, slices);
    }
    plan->position_parts = (size_t)parts;
    int64_t room = lay_out_canvas(planner, plan);
    plan->weights = plan_scratch(planner, plan->position_parts - 1, weights);
    plan_with_room(planner, run_correlation, plan->position_parts * plan->plane_parts, plan,
                   sizeof *plan, room);
    plan_totals(planner, plan->weights, plan->position_parts);
    return true;
}

/* Whether it is likely to beat a sweep, or for the weights' gradient plan_weight_sums. */
static bool is_worthwhile(const simd_kernels *simd, const band_plan *plan) {
    double depth = (double)(plan->channels * plan->taps);
    bool weights = plan->pass == CONV_WEIGHT_GRAD;
    const window_axis *across = &plan->across;
    double useful = filled(across->output, simd->lanes) *
                    filled(plan->planes, weights ? simd->bands->correlated_planes
                                                 : simd->bands->convolved_planes);
    double otherwise = filled(plan->planes, simd->lanes) * depth / (depth + TRANSPOSING_DEPTH);
    /* Where neighbouring taps share few lines of the canvas, the cache gives it too slowly. */
    bool apart = weights ? across->size == 1 || (across->stride > 1 && depth > SHALLOW)
                         : across->size == 2 && across->stride == 2;
    return useful * (apart ? TAPS_APART : 1) >= otherwise;
}

bool plan_in_bands(cpu_planner *planner, const convolution *shape) {
    const simd_kernels *simd = planner->runtime->simd;
    const window_axis *axes = shape->geometry.axes;
    if (!is_plain(&axes[0]) || axes[0].input > 1 || axes[2].stride > 2 ||
        (shape->pass == CONV_INPUT_GRAD && (axes[1].stride > 1 || axes[2].stride > 1))) {
        return false;
    }
    band_plan plan = describe(shape);
    int64_t positions = plan.images * plane_size(&plan);
    if (plan.across.output < simd->lanes || positions < LEAST_POSITIONS ||
        !is_worthwhile(simd, &plan)) {
        return false;
    }
    double work = (double)positions * (double)(plan.groups * plan.planes) *
                  ((double)(plan.channels * plan.taps) * MULTIPLICATION_WORK + 1);
    return (shape->pass == CONV_WEIGHT_GRAD ? add_correlation : add_convolution)(planner, &plan,
                                                                                 work);
}
