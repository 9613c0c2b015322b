/* Each line of the result serves as a heap, whose root is the last in order of the best so far. */
#include "kernels/reference/scalars.h"

typedef struct ranking {
    dense x;
    int64_t first, step; /* of the line of x; the heap has the same step */
    bool greatest;
    int64_t *heap;
} ranking;

static bool comes_before(const ranking *line, int64_t a, int64_t b) {
    int64_t at_a = line->first + a * line->step, at_b = line->first + b * line->step;
    bool above = element_beats(line->x, at_a, at_b, true);
    bool below = element_beats(line->x, at_b, at_a, true);
    return above || below ? above == line->greatest : a < b;
}

/* Puts `index` in the place `hole` of a heap of `size`, or as far below it as it belongs. */
static void sink(const ranking *line, int64_t index, int64_t hole, int64_t size) {
    int64_t *heap = line->heap, step = line->step;
    for (int64_t child = 2 * hole + 1; child < size; child = 2 * hole + 1) {
        child +=
            child + 1 < size && comes_before(line, heap[child * step], heap[(child + 1) * step]);
        if (comes_before(line, heap[child * step], index)) {
            break;
        }
        heap[hole * step] = heap[child * step];
        hole = child;
    }
    heap[hole * step] = index;
}

bool reference_arg_top_k(const kernel_call *call) {
    dense x = dense_input(call, 0), y = dense_output(call, 0);
    lines all = lines_along(x.shape, INTEGER_OF(call->node, "axis"));
    lines best = lines_along(y.shape, INTEGER_OF(call->node, "axis"));
    for (int64_t number = 0; best.length > 0 && number < all.count; number++) {
        ranking line = {x, line_index(all, number, 0), all.step, INTEGER_OF(call->node, "greatest"),
                        (int64_t *)y.data + line_index(best, number, 0)};
        for (int64_t at = best.length; at-- > 0;) {
            sink(&line, at, at, best.length);
        }
        for (int64_t at = best.length; at < all.length; at++) {
            if (comes_before(&line, at, line.heap[0])) {
                sink(&line, at, 0, best.length);
            }
        }
        for (int64_t size = best.length; size-- > 1;) {
            int64_t moved = line.heap[size * line.step];
            line.heap[size * line.step] = line.heap[0];
            sink(&line, moved, 0, size);
        }
    }
    return true;
}
