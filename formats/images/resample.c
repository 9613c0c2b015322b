#include "formats/images/resample.h"

#include "formats/images/window.h"

#include <math.h>
#include <string.h>

/* A pixel's channels, and then whatever follows them. */
typedef float lanes __attribute__((vector_size(4 * sizeof(float))));

enum {
    SPARE_LANES = 3
};

/* ---- Filters ---- */

static double weight_at(double distance, bool cubic) {
    double x = fabs(distance);
    if (!cubic) {
        return x < 1 ? 1 - x : 0;
    }
    /* Keys' kernel, with a = -1/2. */
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/* `whole` is the axis' length where it is stored backwards, and otherwise 0. */
static taps make_taps(const span *span, int64_t index, bool cubic, int64_t whole, zone *zone) {
    double scale = (double)span->length / (double)span->resized;
    double stretch = scale > 1 ? scale : 1;
    double reach = cubic ? 2 * stretch : stretch;
    double centre = ((double)(span->first + index) + 0.5) * scale;
    int64_t low = (int64_t)(centre - reach + 0.5);
    int64_t high = (int64_t)(centre + reach + 0.5);
    low = low > 0 ? low : 0;
    high = high < span->length ? high : span->length;
    taps made = {(size_t)(whole ? whole - span->start - high : span->start + low),
                 (size_t)(high - low), ZONE_ARRAY(zone, float, (size_t)(high - low))};
    double total = 0;
    for (int64_t at = low; at < high; at++) {
        total += weight_at(((double)at + 0.5 - centre) / stretch, cubic);
    }
    for (int64_t at = low; made.weights && at < high; at++) {
        made.weights[whole ? high - 1 - at : at - low] =
            (float)(weight_at(((double)at + 0.5 - centre) / stretch, cubic) / total);
    }
    return made;
}

/* `stride` is along the upright image's axis. Moves `*origin` to where the first result goes. */
static axis_filter make_filter(const span *span, bool cubic, int64_t whole, ptrdiff_t stride,
                               uint8_t **origin, zone *zone) {
    axis_filter filter = {ZONE_ARRAY(zone, taps, (size_t)span->kept), (size_t)span->kept,
                          .stride = whole ? -stride : stride};
    *origin += whole ? (span->kept - 1) * stride : 0;
    for (int64_t index = 0; filter.items && index < span->kept; index++) {
        taps made = make_taps(span, whole ? span->kept - 1 - index : index, cubic, whole, zone);
        filter.items[index] = made;
        filter.begin = filter.items[0].first;
        filter.end = made.first + made.count;
        filter.widest = made.count > filter.widest ? made.count : filter.widest;
    }
    return filter;
}

void resampler_start(resampler *state, stored_image image, const frame *frame, uint8_t *pixels,
                     zone *zone) {
    int turn = image.orientation;
    bool transposed = turn >= 5;
    bool columns_backwards = turn == 2 || turn == 3 || turn == 7 || turn == 8;
    bool rows_backwards = turn == 3 || turn == 4 || turn == 6 || turn == 7;
    bool cubic = frame->framing.interpolation == FERRY_INTERPOLATION_BICUBIC;
    window part = transposed ? window_choose(image.height, image.width, frame)
                             : window_choose(image.width, image.height, frame);
    ptrdiff_t across = part.flipped ? -frame->channels : frame->channels;
    ptrdiff_t down = (ptrdiff_t)frame->framing.width * frame->channels;
    size_t channels = (size_t)frame->channels;
    *state = (resampler){
        .stored_width = (size_t)image.width, .channels = channels, .transposed = transposed};
    state->origin = pixels + (part.flipped ? down + across : 0);
    state->columns = make_filter(transposed ? &part.down : &part.across, cubic,
                                 columns_backwards ? image.width : 0, transposed ? down : across,
                                 &state->origin, zone);
    state->rows = make_filter(transposed ? &part.across : &part.down, cubic,
                              rows_backwards ? image.height : 0, transposed ? across : down,
                              &state->origin, zone);
    size_t read = (state->columns.end - state->columns.begin) * channels;
    size_t written = state->columns.count * channels;
    size_t longer = read > written ? read : written;
    state->ring_width = transposed ? read : written;
    state->ring = zone_allocate(zone, state->rows.widest, state->ring_width);
    state->wide = ZONE_ARRAY(zone, float, read + SPARE_LANES);
    state->sums = ZONE_ARRAY(zone, float, longer + SPARE_LANES);
    state->bytes = zone_allocate(zone, longer, 1);
}

/* ---- The two passes ---- */

static void round_to_bytes(const float *restrict sums, uint8_t *restrict bytes, size_t count) {
    for (size_t at = 0; at < count; at++) {
        float level = sums[at] + 0.5F;
        int16_t whole = (int16_t)(int32_t)level;
        bytes[at] = (uint8_t)(whole < 0 ? 0 : whole > UINT8_MAX ? UINT8_MAX : whole);
    }
}

static void widen(const uint8_t *restrict bytes, float *restrict numbers, size_t count) {
    for (size_t at = 0; at < count; at++) {
        numbers[at] = bytes[at];
    }
}

static void add_weighted(const uint8_t *restrict bytes, float weight, float *restrict sums,
                         size_t count) {
    for (size_t at = 0; at < count; at++) {
        sums[at] += weight * (float)bytes[at];
    }
}

/* `from` starts at the first column that is read. It may be `to`. */
static void resize_row(const resampler *state, const uint8_t *from, uint8_t *to) {
    axis_filter columns = state->columns;
    size_t channels = state->channels;
    float *sums = state->sums;
    widen(from, state->wide, (columns.end - columns.begin) * channels);
    for (size_t index = 0; index < columns.count; index++) {
        taps taps = columns.items[index];
        const float *next = state->wide + (taps.first - columns.begin) * channels;
        lanes sum = {0};
        for (size_t tap = 0; tap < taps.count; tap++, next += channels) {
            lanes pixel;
            memcpy(&pixel, next, sizeof pixel);
            sum += pixel * taps.weights[tap];
        }
        memcpy(sums + index * channels, &sum, sizeof sum);
    }
    round_to_bytes(sums, to, columns.count * channels);
}

static uint8_t *ring_row(const resampler *state, size_t row) {
    return state->ring + row % state->rows.widest * state->ring_width;
}

static void make_row(const resampler *state, const taps *taps, uint8_t *to) {
    size_t channels = state->channels;
    memset(state->sums, 0, state->ring_width * sizeof *state->sums);
    for (size_t tap = 0; tap < taps->count; tap++) {
        add_weighted(ring_row(state, taps->first + tap), taps->weights[tap], state->sums,
                     state->ring_width);
    }
    if (!state->transposed && state->columns.stride > 0) {
        round_to_bytes(state->sums, to, state->ring_width);
        return;
    }
    round_to_bytes(state->sums, state->bytes, state->ring_width);
    if (state->transposed) {
        resize_row(state, state->bytes, state->bytes);
    }
    for (size_t index = 0; index < state->columns.count; index++) {
        memcpy(to + (ptrdiff_t)index * state->columns.stride, state->bytes + index * channels,
               channels);
    }
}

bool resampler_take(resampler *state, const uint8_t *row) {
    size_t index = state->taken++;
    if (index < state->rows.begin) {
        return true;
    }
    row += state->columns.begin * state->channels;
    if (state->transposed) {
        memcpy(ring_row(state, index), row, state->ring_width);
    } else {
        resize_row(state, row, ring_row(state, index));
    }
    for (; state->made < state->rows.count; state->made++) {
        const taps *next = &state->rows.items[state->made];
        if (next->first + next->count > state->taken) {
            return true;
        }
        make_row(state, next, state->origin + (ptrdiff_t)state->made * state->rows.stride);
    }
    return false;
}
