/* Packs a matrix of weights into panels of columns. A panel is a list of slices, and a slice holds
 * one quad of depths for each of the panel's columns.
 *
 * Without a dot-product instruction, bytes multiply fastest into sums of 16 bits, which can
 * overflow. So a panel's slices are matched in twos whose weights prove that no input can make them
 * overflow, and each slice says which quad it is for. A slice that finds no match is split into
 * two that add up to it. Where that makes too many slices, the matrix is "wide" instead: its slices
 * stay in order, and are multiplied as 16-bit numbers into sums of 32. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_PACKING_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_PACKING_H

#include "kernels/cpu/generic/integer_vector.h"

enum {
    PANEL = TILE_VECTORS * LANES,
    SLICE_SIZE = PANEL * QUAD,
    /* The most that the positive weights in one 16-bit sum may add up to, and so the negative ones:
     * 255 * 128 < 2^15. */
    MOST_LOAD = 128,
    MOST_WAITING = 12,
    PACKED_ALIGNMENT = 64
};

/* Where the parts of a packed matrix lie, in bytes. */
typedef struct packed_layout {
    int64_t panels, quads;
    int64_t capacity;    /* in slices */
    int64_t starts;      /* int32_t: each panel's first slice, and then the end of the last */
    int64_t slice_quads; /* int32_t: each slice's quad */
    int64_t slices, size;
} packed_layout;

INLINE packed_layout layout_of(const integer_matrix *matrix) {
    packed_layout layout = {.panels = (matrix->columns + PANEL - 1) / PANEL,
                            .quads = matrix_quads(matrix)};
    /* Beyond about this many, matched slices are no faster than wide ones. */
    layout.capacity = layout.panels * (layout.quads + (HAS_DOT ? 0 : layout.quads * 3 / 8 + 1));
    int64_t word = sizeof(int32_t);
    layout.starts = (int64_t)sizeof(packed_matrix) + layout.panels * PANEL * word;
    layout.slice_quads = layout.starts + (layout.panels + 1) * word;
    layout.slices =
        round_up(layout.slice_quads + (HAS_DOT ? 0 : layout.capacity * word), PACKED_ALIGNMENT);
    layout.size = round_up(layout.slices + layout.capacity * SLICE_SIZE, PACKED_ALIGNMENT);
    return layout;
}

static int64_t packed_size(const integer_matrix *matrix) {
    return layout_of(matrix).size;
}

typedef struct slice {
    int8_t weights[SLICE_SIZE];
    int32_t quad;
    /* For each two neighbouring weights, the sum of the positive ones; then of the negative. */
    int16_t loads[SLICE_SIZE];
} slice;

typedef struct packer {
    int8_t *slices;
    int32_t *slice_quads; /* NULL where slices stay in order */
    int64_t count, capacity;
    slice waiting[MOST_WAITING]; /* for a match */
    int waiting_count;
} packer;

static void append_slice(packer *packer, const slice *slice) {
    if (packer->count < packer->capacity) {
        memcpy(packer->slices + packer->count * SLICE_SIZE, slice->weights, SLICE_SIZE);
        if (packer->slice_quads) {
            packer->slice_quads[packer->count] = slice->quad;
        }
    }
    packer->count++;
}

static void weigh_slice(slice *slice) {
    for (int64_t pair = 0; pair < SLICE_SIZE / 2; pair++) {
        int16_t first = (int16_t)slice->weights[2 * pair];
        int16_t second = (int16_t)slice->weights[2 * pair + 1];
        int16_t positive = (int16_t)((first > 0 ? first : 0) + (second > 0 ? second : 0));
        slice->loads[pair] = positive;
        slice->loads[SLICE_SIZE / 2 + pair] = (int16_t)(positive - first - second);
    }
}

static bool quads_fit(const slice *first, const slice *second) {
    int16_t most = 0;
    for (int at = 0; at < SLICE_SIZE; at++) {
        int16_t load = (int16_t)(first->loads[at] + second->loads[at]);
        most = (int16_t)(load > most ? load : most);
    }
    return most <= MOST_LOAD;
}

static const slice no_slice;

static void append_match(packer *packer, int waiting, const slice *match) {
    append_slice(packer, &packer->waiting[waiting]);
    append_slice(packer, match);
    memmove(&packer->waiting[waiting], &packer->waiting[waiting + 1],
            (size_t)(--packer->waiting_count - waiting) * sizeof(slice));
}

static bool pair_fits(const slice *slice, int64_t pair, int first, int second) {
    int positive = (first > 0 ? first : 0) + (second > 0 ? second : 0);
    return slice->loads[pair] + positive <= MOST_LOAD &&
           slice->loads[SLICE_SIZE / 2 + pair] + positive - first - second <= MOST_LOAD;
}

/* Moves out of `whole` the weights that keep it from fitting with `match`, and returns them. */
static slice split_slice(slice *whole, const slice *match) {
    slice rest = {.quad = whole->quad};
    for (int64_t pair = 0; pair < SLICE_SIZE / 2; pair++) {
        int8_t *kept = &whole->weights[2 * pair];
        for (int at = 0; at < 2 && !pair_fits(match, pair, kept[0], kept[1]); at++) {
            if (at == 1 || !pair_fits(match, pair, kept[0], 0)) {
                rest.weights[2 * pair + at] = kept[at];
                kept[at] = 0;
            }
        }
    }
    weigh_slice(whole);
    weigh_slice(&rest);
    return rest;
}

/* A split costs one slice more, whichever slice it makes room for. What it leaves is mostly zeros,
 * and so is soon matched. */
static void match_slice(packer *packer, slice next) {
    for (weigh_slice(&next);;) {
        bool fits_alone = quads_fit(&next, &no_slice);
        for (int waiting = 0; fits_alone && waiting < packer->waiting_count; waiting++) {
            if (quads_fit(&packer->waiting[waiting], &next)) {
                append_match(packer, waiting, &next);
                return;
            }
        }
        if (fits_alone && packer->waiting_count < MOST_WAITING) {
            packer->waiting[packer->waiting_count++] = next;
            return;
        }
        slice rest = split_slice(&next, packer->waiting_count ? packer->waiting : &no_slice);
        if (packer->waiting_count) {
            append_match(packer, 0, &next);
        } else {
            packer->waiting[packer->waiting_count++] = next;
        }
        next = rest;
    }
}

static void match_the_rest(packer *packer) {
    while (packer->waiting_count > 1) {
        slice last = packer->waiting[--packer->waiting_count];
        slice rest = split_slice(&last, packer->waiting);
        append_match(packer, 0, &last);
        if (memcmp(rest.weights, no_slice.weights, SLICE_SIZE) != 0) {
            match_slice(packer, rest);
        }
    }
    if (packer->waiting_count) {
        append_match(packer, 0, &no_slice);
    }
}

/* `weights` is the panel's first column. */
static void pack_panel(packer *packer, const integer_matrix *matrix, const uint8_t *weights,
                       int64_t width, int32_t *column_sums) {
    vec_bits sums[TILE_VECTORS] = {{0}};
    int64_t stride = matrix->column_stride;
    int64_t channel = 0;
    /* In a wide matrix, the even bytes of a quad are its first two depths. */
    bool wide = !HAS_DOT && !packer->slice_quads;
    slice slice = {.quad = 0};
    for (int64_t run = 0; run < matrix->runs; run++) {
        for (int64_t left = matrix->run_length; left > 0; left -= QUAD, slice.quad++) {
            const uint8_t *from[QUAD] = {weights, weights, weights, weights};
            uint32_t present = 0;
            for (int64_t depth = 0; depth < at_most(left, QUAD); depth++) {
                int64_t place = wide ? depth % 2 * 2 + depth / 2 : depth;
                from[place] = weights + channel * matrix->channel_stride;
                present |= 0xffU << place * 8;
                if (++channel == matrix->channels) {
                    channel = 0;
                    weights++;
                }
            }
            uint32_t flips = (uint32_t)matrix->flip * 0x01010101;
            for (int64_t column = 0, at = 0; column < width; column++, at += stride) {
                uint32_t quad = from[0][at] | (uint32_t)from[1][at] << 8 |
                                (uint32_t)from[2][at] << 16 | (uint32_t)from[3][at] << 24;
                quad = (quad ^ flips) & present;
                memcpy(slice.weights + column * QUAD, &quad, QUAD);
            }
            UNROLL for (int at = 0; at < TILE_VECTORS * QUAD; at++) {
                vec_bits quads = (vec_bits)ivec_load(slice.weights + (int64_t)(at / QUAD) * CHUNK);
                sums[at / QUAD] += (vec_bits)((ivec)(quads << (at % QUAD * 8)) >> 24);
            }
            if (HAS_DOT || wide) {
                append_slice(packer, &slice);
            } else {
                match_slice(packer, slice);
            }
        }
    }
    if (!HAS_DOT) {
        match_the_rest(packer);
    }
    memcpy(column_sums, sums, sizeof sums);
}

/* Returns false where there is no room for matched slices. */
static bool pack_panels(const integer_matrix *matrix, const uint8_t *weights, packed_matrix *packed,
                        bool matched) {
    packed_layout layout = layout_of(matrix);
    int32_t *starts = (int32_t *)((char *)packed + layout.starts);
    packer packer = {.slices = (int8_t *)packed + layout.slices,
                     .slice_quads =
                         matched ? (int32_t *)((char *)packed + layout.slice_quads) : NULL,
                     .capacity = layout.capacity};
    starts[0] = 0;
    for (int64_t panel = 0; panel < layout.panels && packer.count <= layout.capacity; panel++) {
        int64_t column = panel * PANEL;
        pack_panel(&packer, matrix, weights + column * matrix->column_stride,
                   at_most(matrix->columns - column, PANEL), packed->column_sums + column);
        starts[panel + 1] = (int32_t)packer.count;
    }
    return packer.count <= layout.capacity;
}

static void pack(const integer_matrix *matrix, const uint8_t *weights, packed_matrix *packed) {
    packed->wide = !pack_panels(matrix, weights, packed, !HAS_DOT);
    if (packed->wide) {
        pack_panels(matrix, weights, packed, false);
    }
}

#endif
