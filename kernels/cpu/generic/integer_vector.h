/* Helpers over the wrappers of sets/integer_wrapper.h. A chunk is four vectors of sums, which make
 * one vector of bytes. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_VECTOR_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_VECTOR_H

#include "kernels/cpu/integer.h"

#include <string.h>

enum {
    CHUNK = 4 * LANES
};

/* Adding this to a small float rounds it to an integer, which the sum's low bits then hold. */
#define ROUNDER 0x1.8p23F
#define ROUNDER_BITS 0x4b400000

typedef int32_t ivec_unaligned __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

INLINE int64_t at_most(int64_t count, int64_t limit) {
    return count < limit ? count : limit;
}

INLINE int64_t round_up(int64_t count, int64_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

INLINE ivec ivec_set(int32_t value) {
    return (ivec){0} + value;
}

INLINE vec vec_of(float value) {
    return value - (vec){0};
}

INLINE vec vec_from(ivec values) {
    return __builtin_convertvector(values, vec);
}

/* Modulo 2^32. */
INLINE ivec ivec_add(ivec a, ivec b) {
    return (ivec)((vec_bits)a + (vec_bits)b);
}

INLINE ivec ivec_load(const void *from) {
    return *(const ivec_unaligned *)from;
}

/* The four bytes at `from`, in every lane. */
INLINE ivec ivec_repeat(const void *from) {
    int32_t bytes = 0;
    memcpy(&bytes, from, sizeof bytes);
    return ivec_set(bytes);
}

/* Copies fewer bytes than a vector has, with no call. */
INLINE void copy_few(void *to, const void *from, int64_t count) {
    int64_t at = 0;
    UNROLL for (int size = CHUNK / 2; size > 0; size /= 2) {
        if (count & size) {
            memcpy((char *)to + at, (const char *)from + at, (size_t)size);
            at += size;
        }
    }
}

/* These take the number of bytes that are left. */
INLINE ivec ivec_load_left(const void *from, int64_t left) {
    if (__builtin_expect(left >= CHUNK, 1)) {
        return ivec_load(from);
    }
    ivec part = {0};
    memcpy(&part, from, (size_t)left);
    return part;
}

INLINE void ivec_store_left(void *to, ivec value, int64_t left) {
    if (__builtin_expect(left >= CHUNK, 1)) {
        *(ivec_unaligned *)to = value;
    } else {
        ivec copy = value;
        copy_few(to, &copy, left);
    }
}

INLINE ivec ivec_widen_left(const uint8_t *from, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        return ivec_widen(from);
    }
    uint8_t part[LANES] = {0};
    memcpy(part, from, (size_t)left);
    return ivec_widen(part);
}

INLINE uint8_t flip_of(ferry_type type) {
    return type == FERRY_I8 ? SIGN_FLIP : 0;
}

/* An integer_range in vectors. */
typedef struct rounding {
    vec low, high;
    ivec shift;
    ivec_bytes flip;
} rounding;

INLINE rounding rounding_of(const integer_range *range) {
    return (rounding){vec_of((float)(range->low - range->zero)),
                      vec_of((float)(range->high - range->zero)),
                      ivec_set(range->zero + flip_of(range->type) - ROUNDER_BITS),
                      (ivec_bytes){0} + flip_of(range->type)};
}

/* Rounds a chunk of reals. */
INLINE void store_rounded(uint8_t *to, const vec reals[4], const rounding *rounding, int64_t left) {
    ivec values[4];
    UNROLL for (int part = 0; part < 4; part++) {
        vec clamped = vec_at_most(vec_at_least(reals[part], rounding->low), rounding->high);
        values[part] = (ivec)(clamped + ROUNDER) + rounding->shift;
    }
    ivec_store_left(to, (ivec)(ivec_narrow(values) ^ rounding->flip), left);
}

/* The offsets and scales of a chunk of columns. */
typedef struct column_terms {
    ivec offsets[4];
    vec scales[4];
} column_terms;

INLINE column_terms terms_at(const integer_results *results, int64_t column) {
    column_terms terms;
    UNROLL for (int64_t part = 0; part < 4; part++) {
        terms.offsets[part] = ivec_load(results->offsets + column + part * LANES);
        terms.scales[part] = (vec)ivec_load(results->scales + column + part * LANES);
    }
    return terms;
}

/* Turns a chunk of one row's sums into results. `bytes` says that their type is u8 or i8. */
INLINE void finish_chunk(const integer_results *results, const rounding *rounding,
                         const column_terms *terms, const ivec sums[4], int64_t row, int64_t column,
                         int64_t left, const bool bytes) {
    int64_t first = row * results->stride + column;
    vec reals[4];
    UNROLL for (int64_t part = 0; part < 4; part++) {
        int64_t at = column + part * LANES;
        /* Where the compiler knows that half is left, it then does half the work. */
        int64_t from = __builtin_constant_p(left) && part * LANES >= left ? 0 : part;
        ivec sum = ivec_add(sums[from], terms->offsets[from]);
        reals[part] = vec_from(sum) * terms->scales[from];
        if (!bytes && part * LANES < left) {
            vec real =
                results->biases ? reals[part] + (vec)ivec_load(results->biases + at) : reals[part];
            ivec_store_left((int32_t *)results->data + first + part * LANES,
                            results->range.type == FERRY_I32 ? sum : (ivec)real,
                            (left - part * LANES) * (int64_t)sizeof(int32_t));
        }
    }
    if (bytes) {
        store_rounded((uint8_t *)results->data + first, reals, rounding, left);
    }
}

INLINE bool results_are_bytes(const integer_results *results) {
    return results->range.type == FERRY_U8 || results->range.type == FERRY_I8;
}

#endif
