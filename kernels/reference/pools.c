#include "kernels/reference/scalars.h"
#include "kernels/reference/window.h"

/* `x` and `y` have the shapes of the forward op's input and result. */
static window pool_window(const kernel_call *call, dense x, dense y) {
    return window_of(call->node, x.shape, y.shape, LIST_OF(call->node, "size").dims);
}

/* Where in the input the channel of result `at` starts. */
static int64_t channel_start(const window *geometry, int64_t at) {
    return at / geometry->outputs * geometry->inputs;
}

/* The position in its channel of the element that result `at` takes, or -1. */
static int64_t greatest_source(const window *geometry, dense x, int64_t at) {
    int64_t start = channel_start(geometry, at), best = -1;
    for (int64_t tap = 0; tap < geometry->taps; tap++) {
        int64_t source = window_source(geometry, at % geometry->outputs, tap);
        if (source >= 0 && (best < 0 || element_beats(x, start + source, start + best, true))) {
            best = source;
        }
    }
    return best;
}

bool reference_max_pool(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    window geometry = pool_window(call, x, y);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        int64_t best = greatest_source(&geometry, x, at);
        if (best < 0) {
            store_extreme(y, at, false);
        } else {
            dense_copy(y, at, x, channel_start(&geometry, at) + best, 1);
        }
    }
    return true;
}

bool reference_argmax_pool(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    window geometry = pool_window(call, x, y);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        store_integer(y, at, greatest_source(&geometry, x, at));
    }
    return true;
}

bool reference_max_pool_grad(const kernel_call *call) {
    dense dy = dense_input(call, 0), x = dense_input(call, 1), dx = dense_output(call, 0);
    window geometry = pool_window(call, x, dy);
    dense_clear(dx);
    for (int64_t at = 0, count = dense_count(dy); at < count; at++) {
        int64_t best = greatest_source(&geometry, x, at);
        if (best >= 0) {
            store_add(dx, channel_start(&geometry, at) + best, load(dy, at));
        }
    }
    return true;
}

static double divisor(const kernel_call *call, const window *geometry, int64_t position) {
    bool count_padding = INTEGER_OF(call->node, "count_padding");
    int64_t count = 0;
    for (int64_t tap = 0; tap < geometry->taps; tap++) {
        int64_t source = window_source(geometry, position, tap);
        count += source >= 0 || (count_padding && source == WINDOW_IN_PADDING);
    }
    return count ? (double)count : 1;
}

bool reference_average_pool(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    window geometry = pool_window(call, x, y);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        int64_t position = at % geometry.outputs;
        double sum = 0;
        for (int64_t tap = 0; tap < geometry.taps; tap++) {
            int64_t source = window_source(&geometry, position, tap);
            sum += source >= 0 ? load(x, channel_start(&geometry, at) + source) : 0;
        }
        store(y, at, sum / divisor(call, &geometry, position));
    }
    return true;
}

bool reference_average_pool_grad(const kernel_call *call) {
    dense dy = dense_input(call, 0), dx = dense_output(call, 0);
    window geometry = pool_window(call, dx, dy);
    dense_clear(dx);
    for (int64_t at = 0, count = dense_count(dy); at < count; at++) {
        int64_t position = at % geometry.outputs;
        double share = load(dy, at) / divisor(call, &geometry, position);
        for (int64_t tap = 0; tap < geometry.taps; tap++) {
            int64_t source = window_source(&geometry, position, tap);
            if (source >= 0) {
                store_add(dx, channel_start(&geometry, at) + source, share);
            }
        }
    }
    return true;
}
