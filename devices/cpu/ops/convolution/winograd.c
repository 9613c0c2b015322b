/* 3x3 convolution with a quarter of the multiplications: see kernels/cpu/winograd.h.
 *
 * A strip is one row of an image's tiles. A task takes its strips a block at a time: it transforms
 * the block's patches, and then makes one band of output channels after another. The input's
 * gradient is the forward pass with the filters reversed, and their two channel axes exchanged. */
#include "devices/cpu/ops/convolution/methods.h"
#include "devices/cpu/ops/matmul.h"

#include <string.h>

enum {
    TAPS = WINOGRAD_TAPS * WINOGRAD_TAPS,
    HALO = WINOGRAD_PATCH - WINOGRAD_TILE,
    LEAST_CHANNELS = 8,
    CHUNK_ROWS = 64, /* input channels whose filters are transformed at once; whole bands */
    /* Tiles in a block: few enough to stay in cache, or else enough to pay for transforming the
     * filters again. */
    CACHED_TILES = 48,
    MOST_TILES = 128,
    TASK_ALLOWANCE = 1 << 17 /* floats of scratch, beyond the size of the inputs */
};

/* Rough cycles for a vector of channels. */
#define PRODUCT_COST 0.6
#define PATCH_COST 150.0
#define TILE_COST 110.0
#define FILTER_COST 90.0

/* The images on one side of the convolution. */
typedef struct side {
    int64_t channels, height, width;
    int64_t top, halo;     /* rows above the image, and below the last tile, that tiles reach */
    const int64_t *places; /* on the canvas, of the elements from the start of a row on */
    scratch canvases, spectra;
} side;

/* How the work is cut up. Task i takes strip part i / band_parts. */
typedef struct division {
    size_t strip_parts, band_parts;
    int64_t block_strips;
    bool kept; /* the filters' whole spectrum is, and otherwise one chunk at a time */
} division;

typedef struct winograd_plan {
    conv_pass pass;
    side in, out;
    int64_t band, strips, down, across;
    division division;
    int64_t canvas_stride, canvas_size;
    int64_t tile_stride, filter_stride; /* between the points of a spectrum */
    scratch filters;
    scratch sums; /* the weights' gradient over each strip part but the first */
    const epilogue *epilogue;
} winograd_plan;

/* ---- Images ---- */

static spectrum tile_spectrum(const cpu_task *task, const side *side, int64_t band) {
    const winograd_plan *plan = task->plan;
    float *spectra = task_scratch(task, side->spectra, task->index);
    return (spectrum){spectra + band * WINOGRAD_POINTS * plan->tile_stride, plan->tile_stride};
}

/* One band of the strips that a block has in one image. */
typedef struct piece {
    winograd_tiles tiles;
    simd_planes planes;
    int64_t offset; /* of the first element, in the images */
    span rows;      /* of the canvas, that the image covers */
} piece;

static piece piece_at(const cpu_task *task, const side *side, span block, int64_t strip,
                      int64_t band, spectrum spectrum) {
    const winograd_plan *plan = task->plan;
    int64_t down = smaller(block.end - strip, plan->down - strip % plan->down);
    int64_t top = strip % plan->down * WINOGRAD_TILE - side->top;
    int64_t channel = band * plan->band;
    int64_t channels = smaller(plan->band, side->channels - channel);
    int64_t size = side->height * side->width;
    span rows = {larger(-top, 0), smaller(down * WINOGRAD_TILE + side->halo, side->height - top)};
    float *canvas = task_scratch(task, side->canvases, task->index);
    spectrum.data += (strip - block.first) * plan->across * plan->band;
    return (piece){{channels, down, plan->across, canvas, plan->canvas_stride, spectrum},
                   {channels, size, (rows.end - rows.first) * side->width, side->places,
                    canvas + rows.first * plan->canvas_stride},
                   (strip / plan->down * side->channels + channel) * size +
                       (top + rows.first) * side->width,
                   rows};
}

/* The margins at the sides stay as this leaves them. */
static void clear_canvas(const cpu_task *task, const side *side) {
    memset(task_scratch(task, side->canvases, task->index), 0, side->canvases.stride);
}

static void clear_rows(const winograd_tiles *tiles, int64_t first, int64_t end) {
    memset(tiles->canvas + first * tiles->canvas_stride, 0,
           (size_t)((end - first) * tiles->canvas_stride) * sizeof(float));
}

static void transform_band(const cpu_task *task, const side *side, const float *images, span block,
                           int64_t band, spectrum spectrum) {
    const winograd_kernels *kernels = task->simd->winograd;
    for (int64_t strip = block.first; strip < block.end;) {
        piece piece = piece_at(task, side, block, strip, band, spectrum);
        clear_rows(&piece.tiles, 0, piece.rows.first);
        clear_rows(&piece.tiles, piece.rows.end, piece.tiles.down * WINOGRAD_TILE + side->halo);
        task->simd->spread(&piece.planes, images + piece.offset);
        (side->halo ? kernels->transform_patches : kernels->transform_gradients)(&piece.tiles);
        strip += piece.tiles.down;
    }
}

static void restore_band(const cpu_task *task, epilogue_run *epilogue, span block, int64_t band,
                         spectrum spectrum) {
    const winograd_plan *plan = task->plan;
    const float *bias = task_input(task, 2);
    for (int64_t strip = block.first; strip < block.end;) {
        piece piece = piece_at(task, &plan->out, block, strip, band, spectrum);
        task->simd->winograd->restore_results(&piece.tiles, bias ? bias + band * plan->band : NULL);
        store_planes(task, epilogue, &piece.planes, piece.offset);
        strip += piece.tiles.down;
    }
}

/* ---- Filters ---- */

/* The filters of one band of output channels, for some input channels. */
typedef struct chunk {
    winograd_filters filters;
    int64_t offset; /* in the weights */
} chunk;

static chunk chunk_at(const cpu_task *task, int64_t band, int64_t row) {
    const winograd_plan *plan = task->plan;
    bool kept = plan->division.kept;
    bool exchanged = plan->pass == CONV_INPUT_GRAD;
    /* Whoever writes to a spectrum has one of its own, but for a band that nobody else takes. */
    size_t owner = !kept                            ? task->index
                   : plan->pass == CONV_WEIGHT_GRAD ? task->index / plan->division.band_parts
                                                    : 0;
    float *data = task_scratch(task, plan->filters, owner);
    winograd_filters filters = {.channels =
                                    smaller(plan->band, plan->out.channels - band * plan->band),
                                .rows = smaller(CHUNK_ROWS, plan->in.channels - row),
                                .channel_stride = exchanged ? TAPS : plan->in.channels * TAPS,
                                .row_stride = exchanged ? plan->out.channels * TAPS : TAPS,
                                .spectrum = {data, plan->filter_stride}};
    if (kept) {
        int64_t index = band * divide_up(plan->in.channels, CHUNK_ROWS) + row / CHUNK_ROWS;
        filters.spectrum.data += index * WINOGRAD_POINTS * plan->filter_stride;
    }
    return (chunk){filters, band * plan->band * filters.channel_stride + row * filters.row_stride};
}

static void transform_chunk(const cpu_task *task, const chunk *chunk) {
    const winograd_plan *plan = task->plan;
    task->simd->winograd->transform_filters(&chunk->filters,
                                            (const float *)task_input(task, 1) + chunk->offset,
                                            plan->pass == CONV_INPUT_GRAD);
}

static int64_t bands_of(const winograd_plan *plan, const side *side) {
    return divide_up(side->channels, plan->band);
}

static void run_filters(const cpu_task *task) {
    const winograd_plan *plan = task->plan;
    span bands = task_span(task, bands_of(plan, &plan->out), 1);
    for (int64_t band = bands.first; band < bands.end; band++) {
        for (int64_t row = 0; row < plan->in.channels; row += CHUNK_ROWS) {
            chunk chunk = chunk_at(task, band, row);
            transform_chunk(task, &chunk);
        }
    }
}

/* ---- Blocks ---- */

static winograd_product product_of(const cpu_task *task, const chunk *chunk, int64_t row) {
    const winograd_plan *plan = task->plan;
    return (winograd_product){.channels = chunk->filters.channels,
                              .a = tile_spectrum(task, &plan->in, row / plan->band),
                              .a_band_stride = WINOGRAD_POINTS * plan->tile_stride};
}

static void convolve_band(const cpu_task *task, epilogue_run *epilogue, span block, int64_t band) {
    const winograd_plan *plan = task->plan;
    spectrum results = tile_spectrum(task, &plan->out, 0);
    for (int64_t row = 0; row < plan->in.channels; row += CHUNK_ROWS) {
        chunk chunk = chunk_at(task, band, row);
        if (!plan->division.kept) {
            transform_chunk(task, &chunk);
        }
        winograd_product product = product_of(task, &chunk, row);
        product.rows = (block.end - block.first) * plan->across;
        product.depth = chunk.filters.rows;
        product.b = chunk.filters.spectrum;
        product.c = results;
        product.add = row > 0;
        task->simd->winograd->multiply(&product);
    }
    restore_band(task, epilogue, block, band, results);
}

static float *weight_sums(const cpu_task *task, size_t part) {
    const winograd_plan *plan = task->plan;
    return part ? task_scratch(task, plan->sums, part - 1) : task_output(task, 0);
}

/* `strips` are all of the task's. */
static void correlate_band(const cpu_task *task, span strips, span block, int64_t band) {
    const winograd_plan *plan = task->plan;
    bool kept = plan->division.kept;
    bool later = block.first > strips.first;
    float *sums = weight_sums(task, task->index / plan->division.band_parts);
    spectrum gradients = tile_spectrum(task, &plan->out, 0);
    transform_band(task, &plan->out, task_input(task, 0), block, band, gradients);
    for (int64_t row = 0; row < plan->in.channels; row += CHUNK_ROWS) {
        chunk chunk = chunk_at(task, band, row);
        winograd_product product = product_of(task, &chunk, row);
        product.turned = true;
        product.rows = chunk.filters.rows;
        product.depth = (block.end - block.first) * plan->across;
        product.b = gradients;
        product.c = chunk.filters.spectrum;
        product.add = kept && later;
        task->simd->winograd->multiply(&product);
        if (!kept || block.end == strips.end) {
            task->simd->winograd->restore_filters(&chunk.filters, sums + chunk.offset,
                                                  !kept && later);
        }
    }
}

static void run_blocks(const cpu_task *task) {
    const winograd_plan *plan = task->plan;
    const division *division = &plan->division;
    bool weights = plan->pass == CONV_WEIGHT_GRAD;
    span strips =
        span_part(plan->strips, 1, task->index / division->band_parts, division->strip_parts);
    span bands = span_part(bands_of(plan, &plan->out), 1, task->index % division->band_parts,
                           division->band_parts);
    epilogue_run room;
    epilogue_run *epilogue = epilogue_begin(&room, plan->epilogue, task);
    clear_canvas(task, &plan->in);
    if (weights) {
        clear_canvas(task, &plan->out);
    }
    for (int64_t strip = strips.first; strip < strips.end; strip += division->block_strips) {
        span block = {strip, smaller(strip + division->block_strips, strips.end)};
        for (int64_t band = 0; band < bands_of(plan, &plan->in); band++) {
            transform_band(task, &plan->in, task_input(task, weights), block, band,
                           tile_spectrum(task, &plan->in, band));
        }
        for (int64_t band = bands.first; band < bands.end; band++) {
            if (weights) {
                correlate_band(task, strips, block, band);
            } else {
                convolve_band(task, epilogue, block, band);
            }
        }
    }
}

static void run_totals(const cpu_task *task) {
    const winograd_plan *plan = task->plan;
    span weights = task_span(task, plan->in.channels * plan->out.channels * TAPS, SIMD_MAX_LANES);
    for (size_t part = 1; part < plan->division.strip_parts; part++) {
        task->simd->accumulate(weight_sums(task, 0) + weights.first,
                               weight_sums(task, part) + weights.first,
                               weights.end - weights.first);
    }
}

/* ---- Planning ---- */

/* An odd number of rows, so that the points of one row do not compete for a set of the cache. */
static int64_t point_stride(const winograd_plan *plan, int64_t rows) {
    return (divide_up(rows, SPECTRUM_ROW_GRAIN) * SPECTRUM_ROW_GRAIN + 1) * plan->band;
}

/* Takes the division, and reserves its scratch. */
static void lay_out(cpu_planner *planner, winograd_plan *plan, division division) {
    size_t tasks = division.strip_parts * division.band_parts;
    bool weights = plan->pass == CONV_WEIGHT_GRAD;
    plan->division = division;
    plan->canvas_size =
        (smaller(division.block_strips, plan->down) * WINOGRAD_TILE + HALO) * plan->canvas_stride;
    plan->tile_stride = point_stride(plan, division.block_strips * plan->across);
    plan->filter_stride = point_stride(plan, smaller(plan->in.channels, CHUNK_ROWS));
    plan->in.canvases = plan_scratch(planner, tasks, plan->canvas_size);
    plan->out.canvases = plan_scratch(planner, tasks, plan->canvas_size);
    int64_t tiles = WINOGRAD_POINTS * plan->tile_stride;
    plan->in.spectra = plan_scratch(planner, tasks, bands_of(plan, &plan->in) * tiles);
    plan->out.spectra = plan_scratch(planner, tasks, tiles);
    int64_t chunk = WINOGRAD_POINTS * plan->filter_stride;
    int64_t chunks = bands_of(plan, &plan->out) * divide_up(plan->in.channels, CHUNK_ROWS);
    plan->filters = division.kept
                        ? plan_scratch(planner, weights ? division.strip_parts : 1, chunks * chunk)
                        : plan_scratch(planner, tasks, chunk);
    plan->sums = plan_scratch(planner, weights ? division.strip_parts - 1 : 0,
                              plan->in.channels * plan->out.channels * TAPS);
}

/* It may take about as much memory as the copies that a direct convolution makes of its inputs. */
static bool fits(const cpu_planner *planner, winograd_plan plan, division division) {
    cpu_planner trial = {0};
    lay_out(&trial, &plan, division);
    int64_t inputs = plan.strips / plan.down * plan.in.height * plan.in.width * plan.in.channels +
                     plan.in.channels * plan.out.channels * TAPS;
    return trial.scratch_size / sizeof(float) <=
           (size_t)inputs + planner->runtime->threads * TASK_ALLOWANCE;
}

/* The cycles of the longest task. */
static double cost_of(const winograd_plan *plan, const division *division) {
    int64_t strips = divide_up(plan->strips, (int64_t)division->strip_parts);
    int64_t lanes = plan->band / BAND_VECTORS;
    int64_t bands = divide_up(bands_of(plan, &plan->out), (int64_t)division->band_parts);
    double vectors = (double)divide_up(smaller(bands * plan->band, plan->out.channels), lanes);
    double filters = vectors * (double)plan->in.channels;
    double blocks = (double)divide_up(strips, division->block_strips);
    /* A kept spectrum must still be fetched for each block. */
    double passes = division->kept ? 1 + blocks / 10 : blocks;
    return (double)(strips * plan->across) *
               ((double)divide_up(plan->in.channels, lanes) * PATCH_COST + vectors * TILE_COST +
                filters * WINOGRAD_POINTS * PRODUCT_COST) +
           passes * filters * FILTER_COST;
}

/* Sets the longest blocks that are of use and fit, or returns false. */
static bool choose_blocks(const cpu_planner *planner, const winograd_plan *plan,
                          division *division) {
    int64_t strips = divide_up(plan->strips, (int64_t)division->strip_parts);
    int64_t tiles = division->kept ? CACHED_TILES : MOST_TILES;
    for (int64_t most = larger(tiles / plan->across, 1); most > 0; most--) {
        division->block_strips = divide_up(strips, divide_up(strips, most));
        if (fits(planner, *plan, *division)) {
            return true;
        }
    }
    return false;
}

/* False where no division is likely to beat a direct convolution. */
static bool choose_division(const cpu_planner *planner, const winograd_plan *plan, division *best) {
    int64_t positions = plan->strips / plan->down * plan->out.height * plan->out.width;
    double products = (double)positions * (double)(TAPS * plan->in.channels);
    size_t tasks = plan_tasks(planner, INT64_MAX,
                              products * (double)plan->out.channels * MULTIPLICATION_WORK / 2);
    double direct = products * (double)divide_up(plan->out.channels, plan->band / BAND_VECTORS) *
                    PRODUCT_COST / (double)tasks;
    double least = direct;
    for (int64_t parts = 1; parts <= smaller((int64_t)tasks, bands_of(plan, &plan->out)); parts++) {
        for (int kept = 0; kept < 2; kept++) {
            division division = {(size_t)smaller((int64_t)tasks / parts, plan->strips),
                                 (size_t)parts, .kept = kept};
            if (choose_blocks(planner, plan, &division) && cost_of(plan, &division) < least) {
                least = cost_of(plan, &division);
                *best = division;
            }
        }
    }
    return least < direct;
}

static bool suits(const window_axis *axis) {
    return axis->size == WINOGRAD_TAPS && axis->stride == 1 && axis->dilation == 1 &&
           axis->before <= HALO && axis->after <= HALO;
}

static void set_places(cpu_planner *planner, const winograd_plan *plan, side *side, int64_t left) {
    int64_t rows = smaller(plan->canvas_size / plan->canvas_stride, side->height);
    lattice places = {{{1, 0, 1, 1},
                       {rows, 0, 1, rows},
                       {side->width, left, 1, plan->canvas_stride / plan->band}}};
    side->places = lattice_offsets(planner->zone, &places, 1, plan->band);
}

bool plan_winograd(cpu_planner *planner, const convolution *shape) {
    const window_axis *y = &shape->geometry.axes[1];
    const window_axis *x = &shape->geometry.axes[2];
    if (shape->groups > 1 || shape->geometry.axes[0].padded > 1 || !suits(y) || !suits(x) ||
        smaller(shape->inputs, shape->outputs) < LEAST_CHANNELS) {
        return false;
    }
    bool backward = shape->pass == CONV_INPUT_GRAD;
    side input = {.channels = shape->inputs, y->input, x->input};
    side output = {.channels = shape->outputs, y->output, x->output};
    winograd_plan plan = {shape->pass, backward ? output : input, backward ? input : output,
                          .band = BAND_VECTORS * planner->runtime->simd->lanes};
    plan.in.top = backward ? HALO - y->before : y->before;
    plan.in.halo = HALO;
    plan.down = divide_up(plan.out.height, WINOGRAD_TILE);
    plan.across = divide_up(plan.out.width, WINOGRAD_TILE);
    plan.strips = shape->images * plan.down;
    plan.canvas_stride = (plan.across * WINOGRAD_TILE + HALO) * plan.band;
    division division = {0};
    if (!choose_division(planner, &plan, &division)) {
        return false;
    }
    lay_out(planner, &plan, division);
    plan.epilogue = epilogue_take(planner);
    set_places(planner, &plan, &plan.in, backward ? HALO - x->before : x->before);
    set_places(planner, &plan, &plan.out, 0);
    double weights = (double)(shape->inputs * shape->outputs * TAPS);
    if (division.kept && shape->pass != CONV_WEIGHT_GRAD) {
        plan_dispatch(planner, run_filters,
                      plan_tasks(planner, bands_of(&plan, &plan.out), 4 * weights), &plan,
                      sizeof plan);
    }
    plan_dispatch(planner, run_blocks, division.strip_parts * division.band_parts, &plan,
                  sizeof plan);
    if (division.strip_parts > 1 && shape->pass == CONV_WEIGHT_GRAD) {
        plan_dispatch(planner, run_totals, plan_tasks(planner, INT64_MAX, weights), &plan,
                      sizeof plan);
    }
    return true;
}
