#include "kernels/reference/scalars.h"

/* log(sum(exp(x))) of a line, in two parts: added, a large peak would swallow the rest. */
typedef struct normalizer {
    double peak, log_sum;
} normalizer;

static normalizer normalizer_of(dense x, lines all, int64_t line) {
    double peak = -INFINITY, sum = 0;
    for (int64_t at = 0; at < all.length; at++) {
        peak = real_maximum(peak, load(x, line_index(all, line, at)));
    }
    for (int64_t at = 0; at < all.length; at++) {
        sum += exp(load(x, line_index(all, line, at)) - peak);
    }
    return (normalizer){peak, log(sum)};
}

static double log_probability(normalizer of, double x) {
    return x - of.peak - of.log_sum;
}

static bool normalize(const kernel_call *call, bool logarithm) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    lines all = lines_along(x.shape, INTEGER_OF(call->node, "axis"));
    for (int64_t line = 0; line < all.count; line++) {
        normalizer of = normalizer_of(x, all, line);
        for (int64_t at = 0; at < all.length; at++) {
            int64_t index = line_index(all, line, at);
            double result = log_probability(of, load(x, index));
            store(y, index, logarithm ? result : exp(result));
        }
    }
    return true;
}

bool reference_softmax(const kernel_call *call) {
    return normalize(call, false);
}

bool reference_log_softmax(const kernel_call *call) {
    return normalize(call, true);
}

static bool normalize_grad(const kernel_call *call, bool logarithm) {
    dense dy = dense_input(call, 0), y = dense_input(call, 1), dx = dense_output(call, 0);
    lines all = lines_along(y.shape, INTEGER_OF(call->node, "axis"));
    for (int64_t line = 0; line < all.count; line++) {
        double sum = 0;
        for (int64_t at = 0; at < all.length; at++) {
            int64_t index = line_index(all, line, at);
            sum += logarithm ? load(dy, index) : load(dy, index) * load(y, index);
        }
        for (int64_t at = 0; at < all.length; at++) {
            int64_t index = line_index(all, line, at);
            store(dx, index,
                  logarithm ? load(dy, index) - exp(load(y, index)) * sum
                            : load(y, index) * (load(dy, index) - sum));
        }
    }
    return true;
}

bool reference_softmax_grad(const kernel_call *call) {
    return normalize_grad(call, false);
}

bool reference_log_softmax_grad(const kernel_call *call) {
    return normalize_grad(call, true);
}

bool reference_cross_entropy(const kernel_call *call) {
    dense logits = dense_input(call, 0), labels = dense_input(call, 1);
    dense losses = dense_output(call, 0);
    lines rows = lines_along(logits.shape, logits.shape->rank - 1);
    bool in_range = true;
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t label = load_integer(labels, row);
        in_range &= index_clamp(&label, rows.length);
        normalizer of = normalizer_of(logits, rows, row);
        store(losses, row, -log_probability(of, load(logits, row * rows.length + label)));
    }
    return in_range;
}

bool reference_cross_entropy_grad(const kernel_call *call) {
    dense dy = dense_input(call, 0), logits = dense_input(call, 1), labels = dense_input(call, 2);
    dense dx = dense_output(call, 0);
    lines rows = lines_along(logits.shape, logits.shape->rank - 1);
    bool in_range = true;
    for (int64_t row = 0; row < rows.count; row++) {
        int64_t label = load_integer(labels, row);
        in_range &= index_clamp(&label, rows.length);
        normalizer of = normalizer_of(logits, rows, row);
        for (int64_t at = 0; at < rows.length; at++) {
            double probability = exp(log_probability(of, load(logits, row * rows.length + at)));
            store(dx, row * rows.length + at, load(dy, row) * (probability - (at == label)));
        }
    }
    return in_range;
}
