/* Where elements lie: through strides, indices and windows. */

FUNCTION int position_in(const layout *of, int index) {
    int position = 0;
#pragma unroll
    for (int axis = 0; axis < LAYOUT_AXES; axis++) {
        if (axis + 1 < of->rank) {
            position += index % of->lengths[axis] * of->strides[axis];
            index /= of->lengths[axis];
        } else if (axis + 1 == of->rank) {
            position += index * of->strides[axis];
        }
    }
    return position;
}

FUNCTION int line_start(line_set lines, int line) {
    return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

/* ---- Indices ---- */

FUNCTION i64 raw_index(GLOBAL const char *indices, index_rule rule, int at) {
    i64 index = rule.wide ? ((GLOBAL const i64 *)indices)[at] : ((GLOBAL const i32 *)indices)[at];
    return rule.from_end && index < 0 ? index + rule.length : index;
}

FUNCTION int clamped_index(GLOBAL const char *indices, index_rule rule, int at) {
    i64 index = raw_index(indices, rule, at);
    return index < 0 ? 0 : index >= rule.length ? rule.length - 1 : (int)index;
}

/* The first kernel to meet an index out of range leaves its number in `fault`. */
FUNCTION int checked_index(GLOBAL const char *indices, index_rule rule, int at, GLOBAL int *fault) {
    int index = clamped_index(indices, rule, at);
    if (index != raw_index(indices, rule, at)) {
        COMPARE_AND_SWAP(fault, 0, rule.fault);
    }
    return index;
}

/* ---- Windows ---- */

FUNCTION int window_taps(const window *slide) {
    return slide->axes[0].size * slide->axes[1].size * slide->axes[2].size;
}

/* The input position that a tap of an output position reads, or -1. */
FUNCTION int window_source(const window *slide, int output, int tap) {
    int source = 0, pitch = 1, padding = 0;
#pragma unroll
    for (int index = WINDOW_AXES - 1; index >= 0; index--) {
        window_axis axis = slide->axes[index];
        int at = output % axis.output * axis.stride + tap % axis.size * axis.dilation - axis.before;
        padding |= at < 0 || at >= axis.input;
        source += padding ? 0 : at * pitch;
        pitch *= axis.input;
        output /= axis.output;
        tap /= axis.size;
    }
    return padding ? -1 : source;
}

/* The output position whose tap reads an input position, or -1. */
FUNCTION int window_target(const window *slide, int input, int tap) {
    int target = 0, pitch = 1, missed = 0;
#pragma unroll
    for (int index = WINDOW_AXES - 1; index >= 0; index--) {
        window_axis axis = slide->axes[index];
        int start = input % axis.input + axis.before - tap % axis.size * axis.dilation;
        missed |= start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output;
        target += missed ? 0 : start / axis.stride * pitch;
        pitch *= axis.output;
        input /= axis.input;
        tap /= axis.size;
    }
    return missed ? -1 : target;
}
