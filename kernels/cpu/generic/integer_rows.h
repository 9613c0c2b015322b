/* Quantised elements, one at a time: to and from f32, sums, and transposition. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_ROWS_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_ROWS_H

#include "kernels/cpu/generic/integer_vector.h"

enum {
    FLOAT_SIZE = sizeof(float)
};

/* Part of a chunk of floats, with zeros past the end. */
INLINE vec load_floats(const float *chunk, int64_t part, int64_t left) {
    left -= part * LANES;
    return left > 0 ? (vec)ivec_load_left(chunk + part * LANES, left * FLOAT_SIZE) : vec_of(0);
}

/* Part of a chunk of values, less their zero point. */
INLINE ivec load_centred(const integer_values *values, int64_t at, int64_t part, int64_t left) {
    int32_t flip = flip_of(values->type);
    left -= part * LANES;
    ivec bytes = left > 0 ? ivec_widen_left(values->bytes + at + part * LANES, left) : ivec_set(0);
    return (bytes ^ flip) - (values->zero + flip);
}

/* Calls `chunk` with `at` and `left` for each chunk, so that whole ones have no tests. */
#define EACH_CHUNK(count, chunk, ...)                                                              \
    do {                                                                                           \
        int64_t at = 0;                                                                            \
        for (; !COMPACT && at + CHUNK <= (count); at += CHUNK) {                                   \
            chunk(at, CHUNK, __VA_ARGS__);                                                         \
        }                                                                                          \
        for (; at < (count); at += CHUNK) {                                                        \
            chunk(at, (count)-at, __VA_ARGS__);                                                    \
        }                                                                                          \
    } while (0)

INLINE void quantize_chunk(int64_t at, int64_t left, const float *x, float scale,
                           const rounding *rounding, uint8_t *result) {
    vec reals[4];
    UNROLL for (int part = 0; part < 4; part++) {
        reals[part] = load_floats(x + at, part, left) / scale;
    }
    store_rounded(result + at, reals, rounding, left);
}

static void quantize(const float *x, float scale, int64_t count, const integer_range *range,
                     uint8_t *result) {
    const rounding rounding = rounding_of(range);
    EACH_CHUNK(count, quantize_chunk, x, scale, &rounding, result);
}

INLINE void add_chunk(int64_t at, int64_t left, const integer_values terms[2],
                      const rounding *rounding, uint8_t *result) {
    vec reals[4];
    UNROLL for (int part = 0; part < 4; part++) {
        reals[part] = vec_from(load_centred(&terms[0], at, part, left)) * terms[0].scale +
                      vec_from(load_centred(&terms[1], at, part, left)) * terms[1].scale;
    }
    store_rounded(result + at, reals, rounding, left);
}

static void add(const integer_values *a, const integer_values *b, int64_t count,
                const integer_range *range, uint8_t *result) {
    const integer_values terms[2] = {*a, *b};
    const rounding rounding = rounding_of(range);
    EACH_CHUNK(count, add_chunk, terms, &rounding, result);
}

INLINE void sum_chunk(int64_t at, int64_t left, const integer_values *x, int64_t rows,
                      int64_t stride, const rounding *rounding, uint8_t *result) {
    vec reals[4];
    UNROLL for (int part = 0; part < 4; part++) {
        ivec sum = {0};
        for (int64_t row = 0; row < rows; row++) {
            sum = ivec_add(sum, load_centred(x, row * stride + at, part, left));
        }
        reals[part] = vec_from(sum) * x->scale;
    }
    store_rounded(result + at, reals, rounding, left);
}

static void sum_columns(const integer_values *x, int64_t rows, int64_t stride, int64_t columns,
                        const integer_range *range, uint8_t *result) {
    const rounding rounding = rounding_of(range);
    EACH_CHUNK(columns, sum_chunk, x, rows, stride, &rounding, result);
}

static void widen_bounds(const float *x, int64_t count, float bounds[2]) {
    vec lows[4];
    vec highs[4];
    UNROLL for (int part = 0; part < 4; part++) {
        lows[part] = vec_of(bounds[0]);
        highs[part] = vec_of(bounds[1]);
    }
    int64_t at = 0;
    for (; at + CHUNK <= count; at += CHUNK) {
        UNROLL for (int part = 0; part < 4; part++) {
            vec values = load_floats(x + at, part, CHUNK) + 0; /* which makes a NaN quiet */
            lows[part] = vec_at_most(values, lows[part]);
            highs[part] = vec_at_least(values, highs[part]);
        }
    }
    vec low = vec_at_most(vec_at_most(lows[0], lows[1]), vec_at_most(lows[2], lows[3]));
    vec high = vec_at_least(vec_at_least(highs[0], highs[1]), vec_at_least(highs[2], highs[3]));
    for (; at < count; at++) {
        low = vec_at_most(vec_of(x[at] + 0), low);
        high = vec_at_least(vec_of(x[at] + 0), high);
    }
    for (int lane = 0; lane < LANES; lane++) {
        bounds[0] = low[lane] < bounds[0] ? low[lane] : bounds[0];
        bounds[1] = high[lane] > bounds[1] ? high[lane] : bounds[1];
    }
}

/* ---- To f32. An exclusive or with `flip` makes values unsigned, and adds it to them. ---- */

/* A vector of elements, from an even one where they have 4 bits. */
INLINE ivec load_elements(const uint8_t *bytes, int64_t at, const int bits) {
    if (bits == 8) {
        return ivec_widen(bytes + at);
    }
    static const int32_t shifts[] = {0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
    static const int32_t second[] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
    const uint8_t *from = bytes + (at >> 1);
    ivec both = LANES == 4 ? ivec_set(from[0] | from[1] << 8) : ivec_repeat(from);
    if (LANES == 16) {
        both ^= ivec_load(second) & (both ^ ivec_repeat(from + 4));
    }
    return both >> ivec_load(shifts) & 0xf;
}

/* A zero point, with what an element's `flip` adds. */
INLINE int32_t zero_of(const integer_row *row, int64_t group, int32_t flip) {
    int32_t sign = flip_of(row->type);
    return (row->zeros[group * row->zero_step] ^ sign) - sign + flip;
}

INLINE void store_reals(float *to, ivec elements, ivec zeros, vec scales) {
    ivec_store_left(to, (ivec)(vec_from(elements - zeros) * scales), CHUNK);
}

/* Each takes whole vectors from element `at` while it can, and returns where it stopped. */
INLINE int64_t dequantize_each(const integer_row *row, int64_t at, float *result, int32_t flip,
                               const int bits) {
    int32_t sign = flip_of(row->type);
    ivec zeros = ivec_set(zero_of(row, 0, flip));
    for (; at + LANES <= row->first + row->count; at += LANES, result += LANES) {
        zeros = row->zero_step ? (ivec_widen(row->zeros + at) ^ sign) + (flip - sign) : zeros;
        store_reals(result, load_elements(row->bytes, at, bits) ^ flip, zeros,
                    (vec)ivec_load(row->scales + at));
    }
    return at;
}

INLINE int64_t dequantize_blocks(const integer_row *row, int64_t at, float *result, int32_t flip,
                                 const int bits) {
    int64_t end = row->first + row->count;
    for (int64_t group = at / row->period;; group++) {
        int64_t next = (group + 1) * row->period;
        int64_t stop = at_most(end, next);
        ivec zeros = ivec_set(zero_of(row, group, flip));
        vec scales = vec_of(row->scales[group]);
        for (; at + CHUNK <= stop; at += CHUNK, result += CHUNK) {
            UNROLL for (int64_t part = 0; part < CHUNK; part += LANES) {
                store_reals(result + part, load_elements(row->bytes, at + part, bits) ^ flip, zeros,
                            scales);
            }
        }
        for (; at + LANES <= stop; at += LANES, result += LANES) {
            store_reals(result, load_elements(row->bytes, at, bits) ^ flip, zeros, scales);
        }
        if (at != next || at == end) {
            return at;
        }
    }
}

INLINE void dequantize_row(const integer_row row, float *result, const int bits) {
    int32_t flip = flip_of(row.type) >> (8 - bits);
    int64_t end = row.first + row.count;
    for (int64_t at = row.first; at < end; at++) {
        if (bits == 8 || at % 2 == 0) {
            float *to = result + (at - row.first);
            at = row.period == 1 ? dequantize_each(&row, at, to, flip, bits)
                                 : dequantize_blocks(&row, at, to, flip, bits);
        }
        if (at < end) {
            int32_t value = bits == 8 ? row.bytes[at] : row.bytes[at >> 1] >> (at & 1) * 4 & 0xf;
            int64_t group = at / row.period;
            result[at - row.first] =
                (float)((value ^ flip) - zero_of(&row, group, flip)) * row.scales[group];
        }
    }
}

static void dequantize(const integer_row *row, float *result) {
    if (row->bits == 8) {
        dequantize_row(*row, result, 8);
    } else {
        dequantize_row(*row, result, 4);
    }
}

/* ---- Transposition ---- */

INLINE void interleave(uint8_t *restrict to, int64_t to_stride, const uint8_t *restrict from,
                       int64_t from_stride, const int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column++) {
        for (int64_t row = 0; row < rows; row++) {
            to[column * to_stride + row] = from[row * from_stride + column];
        }
    }
}

static void transpose(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    if (rows == 3 && to_stride == 3) { /* the colours of a picture, which the compiler shuffles */
        interleave(to, 3, from, from_stride, 3, columns);
        return;
    }
    int64_t row = 0;
    for (; row + 8 <= rows; row += 8) {
        interleave(to + row, to_stride, from + row * from_stride, from_stride, 8, columns);
    }
    for (; row < rows; row++) {
        interleave(to + row, to_stride, from + row * from_stride, from_stride, 1, columns);
    }
}

#endif
