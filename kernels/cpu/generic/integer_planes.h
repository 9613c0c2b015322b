/* Windows that keep their channels apart: depthwise filters and pooling. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_PLANES_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_PLANES_H

#include "kernels/cpu/generic/integer_vector.h"

enum {
    FILTER_STEP = 2 * CHUNK /* the weights of two taps, for a chunk of channels */
};

#if COMPACT
#define UNROLL_TAPS
#else
#define UNROLL_TAPS _Pragma("GCC unroll 4")
#endif

/* Each chunk of channels has four vectors of arranged pairs for every two taps, dealt out as by
 * ivec_pair_bytes. */
static int32_t place_filter(int16_t *filters, int64_t channel, const integer_values *weights,
                            int64_t taps) {
    uint64_t within = (uint64_t)channel % CHUNK;
    uint64_t lane = within % 16 / 4 * LANES + within / 16 * 4 + within % 4;
    int16_t *to = filters + (channel - (int64_t)within) * round_up(taps, 2) + 2 * lane;
    to -= PAIRS_APART ? lane % LANES : 0;
    uint8_t flip = flip_of(weights->type);
    int32_t zero = weights->zero + flip;
    const uint8_t *bytes = weights->bytes;
    int32_t sum = 0;
    for (int64_t tap = 0; tap < taps; tap += 2, to += FILTER_STEP) {
        int32_t first = (bytes[tap] ^ flip) - zero;
        int32_t second = tap + 1 < taps ? (bytes[tap + 1] ^ flip) - zero : 0;
        to[0] = (int16_t)first;
        to[PAIRS_APART ? LANES : 1] = (int16_t)second;
        sum += first + second;
    }
    return sum;
}

INLINE void add_two_taps(ivec sums[4], ivec first, ivec second, const int16_t *filters) {
    ivec pairs[4];
    ivec_pair_bytes((ivec_bytes)first, (ivec_bytes)second, pairs);
    UNROLL for (int64_t part = 0; part < 4; part++) {
        sums[part] = ivec_add_pair(sums[part], pairs[part], ivec_load(filters + part * 2 * LANES));
    }
}

INLINE void filter_windows(const integer_windows windows, const int16_t *filters, int64_t channels,
                           const integer_results results, const int64_t taps, const bool bytes) {
    const rounding rounding = rounding_of(&results.range);
    for (int64_t row = 0; row < windows.count; row++) {
        const uint8_t *x = (const uint8_t *)windows.canvas + windows.corners[row];
        const int16_t *filter = filters;
        for (int64_t channel = 0; channel < channels; channel += CHUNK, x += CHUNK) {
            ivec sums[4] = {{0}};
            UNROLL_TAPS for (int64_t tap = 0; tap + 1 < taps; tap += 2) {
                add_two_taps(sums, ivec_load(x + windows.taps[tap]),
                             ivec_load(x + windows.taps[tap + 1]), filter);
                filter += FILTER_STEP;
            }
            if (taps % 2) {
                add_two_taps(sums, ivec_load(x + windows.taps[taps - 1]), ivec_set(0), filter);
                filter += FILTER_STEP;
            }
            ivec_restore_order(sums);
            const column_terms terms = terms_at(&results, channel);
            finish_chunk(&results, &rounding, &terms, sums, row, channel, channels - channel,
                         bytes);
        }
    }
}

static void depthwise(const integer_windows *windows, const int16_t *filters, int64_t channels,
                      const integer_results *results) {
    if (!results_are_bytes(results)) {
        filter_windows(*windows, filters, channels, *results, windows->tap_count, false);
    } else if (!COMPACT && windows->tap_count == 9) {
        filter_windows(*windows, filters, channels, *results, 9, true);
    } else {
        filter_windows(*windows, filters, channels, *results, windows->tap_count, true);
    }
}

static void window_max(const integer_windows *shared, int64_t channels, uint8_t flip,
                       uint8_t *result) {
    const integer_windows windows = *shared;
    for (int64_t row = 0; row < windows.count; row++, result += channels) {
        const uint8_t *x = (const uint8_t *)windows.canvas + windows.corners[row];
        for (int64_t channel = 0; channel < channels; channel += CHUNK, x += CHUNK) {
            ivec_bytes most = {0};
            for (int64_t tap = 0; tap < windows.tap_count; tap++) {
                ivec_bytes bytes = (ivec_bytes)ivec_load(x + windows.taps[tap]);
                ivec_bytes greater = (ivec_bytes)(bytes > most);
                most = (greater & bytes) | (~greater & most);
            }
            ivec_store_left(result + channel, (ivec)(most ^ flip), channels - channel);
        }
    }
}

#endif
