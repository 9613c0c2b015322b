/* Weighted sums of samples along one axis. */
#include "kernels/reference/resample.h"

#include "kernels/reference/dense.h"

static bool resample(const kernel_call *call, bool backward) {
    dense from = dense_input(call, 0), to = dense_output(call, 0), indices = dense_input(call, 1);
    int64_t axis = INTEGER_OF(call->node, "axis");
    lines samples = lines_along((backward ? to : from).shape, axis);
    lines results = lines_along((backward ? from : to).shape, axis);
    bool in_range = true;
    dense_clear(to);
    for (int64_t line = 0; line < results.count; line++) {
        for (int64_t at = 0; at < results.length; at++) {
            int64_t result = line_index(results, line, at);
            double sum = -0.0; /* which leaves the sign of a single 0 */
            for (int64_t tap = at; tap < dense_count(indices); tap += results.length) {
                int64_t index = load_integer(indices, tap);
                in_range &= index_clamp(&index, samples.length);
                int64_t sample = line_index(samples, line, index);
                double weight = call->node->input_count > 2 ? load(dense_input(call, 2), tap) : 1;
                if (backward) {
                    store_add(to, sample, weight * load(from, result));
                } else {
                    sum += weight * load(from, sample);
                }
            }
            if (!backward) {
                store(to, result, sum);
            }
        }
    }
    return in_range;
}

bool reference_resample(const kernel_call *call) {
    return resample(call, false);
}

bool reference_resample_grad(const kernel_call *call) {
    return resample(call, true);
}
