#include "kernels/reference/scalars.h"

enum order {
    LESS = 1 << 0,
    EQUAL = 1 << 1,
    GREATER = 1 << 2,
    UNORDERED = 1 << 3 /* a NaN is involved */
};

static enum order order_at(dense a, dense b, int64_t at) {
    if (dense_is_float(a)) {
        double x = load(a, at), y = load(b, at);
        return x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
    }
    int64_t x = load_integer(a, at), y = load_integer(b, at);
    return x == y ? EQUAL : integer_less(a.type, x, y) ? LESS : GREATER;
}

static void compare(const kernel_row *row, unsigned accepted) {
    dense a = row_input(row, 0), b = row_input(row, 1);
    uint8_t *y = row->output;
    for (int64_t at = 0; at < row->count; at++) {
        y[at] = (order_at(a, b, at) & accepted) != 0;
    }
}

void reference_equal(const kernel_row *row) {
    compare(row, EQUAL);
}

void reference_not_equal(const kernel_row *row) {
    compare(row, LESS | GREATER | UNORDERED);
}

void reference_less(const kernel_row *row) {
    compare(row, LESS);
}

void reference_less_equal(const kernel_row *row) {
    compare(row, LESS | EQUAL);
}

void reference_logical_and(const kernel_row *row) {
    const uint8_t *a = row->inputs[0], *b = row->inputs[1];
    uint8_t *y = row->output;
    for (int64_t at = 0; at < row->count; at++) {
        y[at] = a[at] && b[at];
    }
}

void reference_logical_or(const kernel_row *row) {
    const uint8_t *a = row->inputs[0], *b = row->inputs[1];
    uint8_t *y = row->output;
    for (int64_t at = 0; at < row->count; at++) {
        y[at] = a[at] || b[at];
    }
}

void reference_logical_not(const kernel_row *row) {
    const uint8_t *x = row->inputs[0];
    uint8_t *y = row->output;
    for (int64_t at = 0; at < row->count; at++) {
        y[at] = !x[at];
    }
}

void reference_where(const kernel_row *row) {
    const uint8_t *condition = row->inputs[0];
    dense if_true = row_input(row, 1), if_false = row_input(row, 2), y = row_output(row);
    for (int64_t at = 0; at < row->count; at++) {
        dense_copy(y, at, condition[at] ? if_true : if_false, at, 1);
    }
}
