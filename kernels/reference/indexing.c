#include "kernels/reference/scalars.h"

#include <ferry/ops.h>

/* Index `at`, counted from the start and brought into range. Clears `in_range` if it was not. */
static int64_t index_at(dense indices, int64_t at, int64_t length, bool from_end, bool *in_range) {
    int64_t index = load_integer(indices, at);
    index += from_end && index < 0 ? length : 0;
    *in_range &= index_clamp(&index, length);
    return index;
}

/* Moves whole slices out of `table`, or with `backward` adds them into it. */
static bool move_slices(const kernel_call *call, int64_t axis, bool from_end, bool backward) {
    dense table = backward ? dense_output(call, 0) : dense_input(call, 0);
    dense slices = backward ? dense_input(call, 0) : dense_output(call, 0);
    dense indices = dense_input(call, 1);
    int64_t length = table.shape->dims[axis], count = dense_count(indices);
    int64_t width = axes_count(table.shape, axis + 1, table.shape->rank);
    int64_t slice_count = axes_count(table.shape, 0, axis) * count;
    bool in_range = true;
    if (backward) {
        dense_clear(table);
    }
    for (int64_t slice = 0; slice < slice_count; slice++) {
        int64_t index = index_at(indices, slice % count, length, from_end, &in_range);
        int64_t start = (slice / count * length + index) * width;
        if (backward) {
            for (int64_t at = 0; at < width; at++) {
                store_add(table, start + at, load(slices, slice * width + at));
            }
        } else {
            dense_copy(slices, slice * width, table, start, width);
        }
    }
    return in_range;
}

bool reference_embedding(const kernel_call *call) {
    return move_slices(call, 0, false, false);
}

bool reference_embedding_grad(const kernel_call *call) {
    return move_slices(call, 0, false, true);
}

bool reference_gather(const kernel_call *call) {
    return move_slices(call, INTEGER_OF(call->node, "axis"), true, false);
}

bool reference_gather_grad(const kernel_call *call) {
    return move_slices(call, INTEGER_OF(call->node, "axis"), true, true);
}

/* Finds the element of the first input that each index names. */
typedef struct locator {
    dense indices;
    ferry_operand across; /* the input's strides, but for `axis`, over the indices' shape */
    int64_t length, step;
    bool in_range;
} locator;

static locator locator_of(const kernel_call *call) {
    const ferry_operand *x = &call->node->inputs[0];
    int64_t axis = INTEGER_OF(call->node, "axis");
    locator finder = {dense_input(call, 1), operand_dense(x->type, &x->shape), x->shape.dims[axis],
                      axes_count(&x->shape, axis + 1, x->shape.rank), true};
    finder.across.shape = *finder.indices.shape;
    finder.across.strides[axis] = 0;
    return finder;
}

static int64_t locate(locator *finder, int64_t at) {
    return operand_position(&finder->across, at) +
           index_at(finder->indices, at, finder->length, true, &finder->in_range) * finder->step;
}

bool reference_gather_elements(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    locator finder = locator_of(call);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        dense_copy(y, at, x, locate(&finder, at), 1);
    }
    return finder.in_range;
}

bool reference_scatter(const kernel_call *call) {
    static const struct {
        real_operation real;
        integer_operation integer;
    } operations[] = {
        [FERRY_SCATTER_REPLACE] = {NULL, NULL},
        [FERRY_SCATTER_ADD] = {real_add, integer_add},
        [FERRY_SCATTER_MUL] = {real_mul, integer_mul},
        [FERRY_SCATTER_MAX] = {real_maximum, integer_maximum},
        [FERRY_SCATTER_MIN] = {real_minimum, integer_minimum},
    };
    dense updates = dense_input(call, 2), y = dense_output(call, 0);
    int64_t mode = INTEGER_OF(call->node, "mode");
    real_operation real = operations[mode].real;
    locator finder = locator_of(call);
    dense_copy(y, 0, dense_input(call, 0), 0, dense_count(y));
    for (int64_t at = 0, count = dense_count(updates); at < count; at++) {
        int64_t target = locate(&finder, at);
        if (!real) {
            dense_copy(y, target, updates, at, 1);
        } else {
            combine(y, target, y, target, updates, at, real, operations[mode].integer);
        }
    }
    return finder.in_range;
}
