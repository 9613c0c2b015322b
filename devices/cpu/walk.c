#include "devices/cpu/walk.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    BLOCK = 32 /* bytes that the compiler moves without a call */
};

ferry_operand walk_merge_axes(const ferry_operand *operand) {
    ferry_operand merged = {
        operand->type, operand->buffer, {0, {1}}, {1}, .offset = operand->offset};
    int32_t rank = 0;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t length = operand->shape.dims[axis];
        if (length == 1) {
            continue;
        }
        if (rank && merged.strides[rank - 1] == length * operand->strides[axis]) {
            merged.shape.dims[rank - 1] *= length;
        } else {
            merged.shape.dims[rank++] = length;
        }
        merged.strides[rank - 1] = operand->strides[axis];
    }
    merged.shape.rank = rank ? rank : 1;
    return merged;
}

INLINE void fill(char *to, const char *from, int64_t count, int64_t size) {
    char block[BLOCK];
    for (int64_t at = 0; at < BLOCK; at += size) {
        memcpy(block + at, from, (size_t)size);
    }
    int64_t at = 0;
    for (; at + BLOCK <= count * size; at += BLOCK) {
        memcpy(to + at, block, BLOCK);
    }
    for (; at < count * size; at += size) {
        memcpy(to + at, block, (size_t)size);
    }
}

INLINE void move_run(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                     int64_t count, int64_t size) {
    if (to_stride == 1 && from_stride == 1 && count >= 4) {
        memcpy(to, from, (size_t)(count * size));
    } else if (to_stride == 1 && from_stride == 0) {
        fill(to, from, count, size);
    } else {
        for (int64_t at = 0; at < count; at++) {
            memcpy(to + at * to_stride * size, from + at * from_stride * size, (size_t)size);
        }
    }
}

INLINE void walk_sized(const ferry_operand *merged, char *data, int64_t first, int64_t count,
                       char *dense, bool gather, int64_t size) {
    const int64_t *dims = merged->shape.dims;
    const int64_t *strides = merged->strides;
    int last = merged->shape.rank - 1;
    int64_t place[FERRY_MAX_RANK] = {0};
    int64_t position = 0;
    for (int axis = last; axis >= 0 && first; axis--) {
        place[axis] = first % dims[axis];
        first /= dims[axis];
        position += place[axis] * strides[axis];
    }
    while (count > 0) {
        int64_t run = dims[last] - place[last] < count ? dims[last] - place[last] : count;
        if (gather) {
            move_run(dense, 1, data + position * size, strides[last], run, size);
        } else {
            move_run(data + position * size, strides[last], dense, 1, run, size);
        }
        dense += run * size;
        count -= run;
        position -= place[last] * strides[last];
        place[last] = 0;
        for (int axis = last - 1; axis >= 0; axis--) {
            position += strides[axis];
            if (++place[axis] < dims[axis]) {
                break;
            }
            position -= dims[axis] * strides[axis];
            place[axis] = 0;
        }
    }
}

INLINE void walk(const ferry_operand *merged, char *data, int64_t first, int64_t count, char *dense,
                 bool gather) {
    switch (ferry_type_size(merged->type)) {
    case 1:
        walk_sized(merged, data, first, count, dense, gather, 1);
        break;
    case 2:
        walk_sized(merged, data, first, count, dense, gather, 2);
        break;
    case 4:
        walk_sized(merged, data, first, count, dense, gather, 4);
        break;
    default:
        walk_sized(merged, data, first, count, dense, gather, 8);
    }
}

void walk_gather(const ferry_operand *merged, const void *data, int64_t first, int64_t count,
                 void *dense) {
    walk(merged, (char *)data, first, count, dense, true);
}

void walk_scatter(const ferry_operand *merged, void *data, int64_t first, int64_t count,
                  const void *dense) {
    walk(merged, data, first, count, (char *)dense, false);
}
