#include "kernels/reference/scalars.h"

/* The input with its reduced axes moved to the end, so that each result has `length` consecutive
 * elements of `layout`. */
typedef struct reduction {
    dense x, y;
    ferry_operand layout;
    int64_t length;
} reduction;

static reduction reduction_of(const kernel_call *call) {
    reduction all = {dense_input(call, 0), dense_output(call, 0), call->node->inputs[0], 1};
    const ferry_shape *axes = &LIST_OF(call->node, "axes");
    ferry_operand source = operand_dense(all.x.type, all.x.shape);
    int kept = source.shape.rank - axes->rank;
    for (int axis = 0, reduced = 0; axis < source.shape.rank; axis++) {
        bool is_reduced = reduced < axes->rank && axes->dims[reduced] == axis;
        int place = is_reduced ? kept + reduced++ : axis - reduced;
        all.layout.shape.dims[place] = source.shape.dims[axis];
        all.layout.strides[place] = source.strides[axis];
        all.length *= is_reduced ? source.shape.dims[axis] : 1;
    }
    return all;
}

static int64_t term_index(const reduction *all, int64_t result, int64_t term) {
    return operand_position(&all->layout, result * all->length + term);
}

static double fold_reals(const reduction *all, int64_t result, double total, real_operation real) {
    for (int64_t term = 0; term < all->length; term++) {
        total = real(total, load(all->x, term_index(all, result, term)));
    }
    return total;
}

static bool fold(const kernel_call *call, int start, real_operation real,
                 integer_operation integer) {
    reduction all = reduction_of(call);
    for (int64_t result = 0; result < dense_count(all.y); result++) {
        if (dense_is_float(all.x)) {
            store(all.y, result, fold_reals(&all, result, start, real));
            continue;
        }
        int64_t total = start;
        for (int64_t term = 0; term < all.length; term++) {
            total = integer(all.x.type, total, load_integer(all.x, term_index(&all, result, term)));
        }
        store_integer(all.y, result, total);
    }
    return true;
}

bool reference_sum(const kernel_call *call) {
    return fold(call, 0, real_add, integer_add);
}

bool reference_prod(const kernel_call *call) {
    return fold(call, 1, real_mul, integer_mul);
}

bool reference_mean(const kernel_call *call) {
    reduction all = reduction_of(call);
    for (int64_t result = 0; result < dense_count(all.y); result++) {
        store(all.y, result, fold_reals(&all, result, 0, real_add) / (double)all.length);
    }
    return true;
}

static bool find_extremes(const kernel_call *call, bool greatest) {
    reduction all = reduction_of(call);
    for (int64_t result = 0; result < dense_count(all.y); result++) {
        if (all.length == 0) {
            store_extreme(all.y, result, !greatest);
            continue;
        }
        int64_t best = term_index(&all, result, 0);
        for (int64_t term = 1; term < all.length; term++) {
            int64_t index = term_index(&all, result, term);
            best = element_beats(all.x, index, best, greatest) ? index : best;
        }
        dense_copy(all.y, result, all.x, best, 1);
    }
    return true;
}

bool reference_max(const kernel_call *call) {
    return find_extremes(call, true);
}

bool reference_min(const kernel_call *call) {
    return find_extremes(call, false);
}

static bool locate_extremes(const kernel_call *call, bool greatest) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    lines all = lines_along(x.shape, INTEGER_OF(call->node, "axis"));
    for (int64_t line = 0; line < all.count; line++) {
        int64_t first = line_index(all, line, 0), best = 0;
        for (int64_t at = 1; at < all.length; at++) {
            if (element_beats(x, first + at * all.step, first + best * all.step, greatest)) {
                best = at;
            }
        }
        store_integer(y, line, best);
    }
    return true;
}

bool reference_argmax(const kernel_call *call) {
    return locate_extremes(call, true);
}

bool reference_argmin(const kernel_call *call) {
    return locate_extremes(call, false);
}

bool reference_cumsum(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    lines all = lines_along(x.shape, INTEGER_OF(call->node, "axis"));
    for (int64_t line = 0; line < all.count; line++) {
        double real = 0;
        int64_t integer = 0;
        for (int64_t at = 0; at < all.length; at++) {
            int64_t index = line_index(all, line, at);
            if (dense_is_float(x)) {
                real += load(x, index);
                store(y, index, real);
            } else {
                integer = integer_add(x.type, integer, load_integer(x, index));
                store_integer(y, index, integer);
            }
        }
    }
    return true;
}
