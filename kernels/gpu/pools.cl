/* Pools. A gradient gathers from the outputs that read each input, so it needs no atomics. */

#ifdef WANT_max_pool
/* For elements of type T, whose least is START. It stores the winner's position if LOCATES. */
KERNEL NAME(BUFFER(x), BUFFER(y), pool_parameters p) {
    BIND(const T, x);
    SPECIALIZE(pool_parameters);
    int at = ITEM_INDEX, best = -1;
    if (at >= p.count) {
        return;
    }
    x += at / p.slide.outputs * p.slide.inputs;
    for (int tap = 0; tap < window_taps(&p.slide); tap++) {
        int source = window_source(&p.slide, at % p.slide.outputs, tap);
        best = source >= 0 && (best < 0 || BEATS(x[source], x[best])) ? source : best;
    }
#if LOCATES
    BIND(i64, y);
    y[at] = best;
#else
    BIND(T, y);
    y[at] = best < 0 ? START : x[best];
#endif
}
#endif

#ifdef WANT_max_pool_grad
KERNEL NAME(BUFFER(dy), BUFFER(winners), BUFFER(dx), pool_parameters p) {
    BIND(const float, dy);
    BIND(const i64, winners);
    BIND(float, dx);
    SPECIALIZE(pool_parameters);
    int at = ITEM_INDEX;
    if (at >= p.count) {
        return;
    }
    int start = at / p.slide.inputs * p.slide.outputs, input = at % p.slide.inputs;
    float sum = 0;
    for (int tap = 0; tap < window_taps(&p.slide); tap++) {
        int target = window_target(&p.slide, input, tap);
        sum += target >= 0 && winners[start + target] == input ? dy[start + target] : 0.0f;
    }
    dx[at] = sum;
}
#endif

#ifndef POOL_HELPERS
#define POOL_HELPERS
/* How many taps of an output's window count, which is a product over the axes. */
FUNCTION float pool_divisor(const pool_parameters *p, int output) {
    int count = 1;
#pragma unroll
    for (int index = WINDOW_AXES - 1; index >= 0; index--) {
        window_axis axis = p->slide.axes[index];
        int low = p->count_padding ? -axis.before : 0;
        int end = p->count_padding ? axis.input + axis.after : axis.input;
        int inside = 0;
        for (int tap = 0; tap < axis.size; tap++) {
            int at = output % axis.output * axis.stride + tap * axis.dilation - axis.before;
            inside += at >= low && at < end;
        }
        count *= inside;
        output /= axis.output;
    }
    return count ? (float)count : 1.0f;
}
#endif

#ifdef WANT_average_pool
KERNEL NAME(BUFFER(x), BUFFER(y), pool_parameters p) {
    BIND(const float, x);
    BIND(float, y);
    SPECIALIZE(pool_parameters);
    int at = ITEM_INDEX;
    if (at >= p.count) {
        return;
    }
    int start = at / p.slide.outputs * p.slide.inputs, output = at % p.slide.outputs;
    float sum = 0;
    for (int tap = 0; tap < window_taps(&p.slide); tap++) {
        int source = window_source(&p.slide, output, tap);
        sum += source >= 0 ? x[start + source] : 0.0f;
    }
    y[at] = sum / pool_divisor(&p, output);
}
#endif

#ifdef WANT_average_pool_grad
KERNEL NAME(BUFFER(dy), BUFFER(dx), pool_parameters p) {
    BIND(const float, dy);
    BIND(float, dx);
    SPECIALIZE(pool_parameters);
    int at = ITEM_INDEX;
    if (at >= p.count) {
        return;
    }
    int start = at / p.slide.inputs * p.slide.outputs;
    float sum = 0;
    for (int tap = 0; tap < window_taps(&p.slide); tap++) {
        int target = window_target(&p.slide, at % p.slide.inputs, tap);
        sum += target >= 0 ? dy[start + target] / pool_divisor(&p, target) : 0.0f;
    }
    dx[at] = sum;
}
#endif
