#include "tests/support/window_trials.h"

#include "tests/support/trial_parts.h"

#include <string.h>

/* Sets the four attributes that every window starts with, and the spatial axes of x and `size`. */
void trial_window(trial *trial, ferry_attribute *attributes, ferry_shape *x, ferry_shape *size,
                  bool pointwise) {
    static const int64_t longest[] = {0, 130, 18, 6};
    int32_t rank = (int32_t)trial_draw(trial, 1, 3);
    for (int index = 0; index < 4; index++) {
        attributes[index] = LIST(((ferry_shape){rank, {0}}));
    }
    x->rank = 2 + rank;
    size->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        int64_t taps = pointwise ? 1 : trial_draw(trial, 1, rank == 3 ? 2 : 4);
        int64_t dilation = flip(trial) ? 1 : trial_draw(trial, 1, 3);
        int64_t most_padding = flip(trial) || pointwise ? 0 : taps;
        attributes[0].list.dims[axis] = flip(trial) || pointwise ? 1 : trial_draw(trial, 1, 4);
        attributes[1].list.dims[axis] = trial_draw(trial, 0, most_padding);
        attributes[2].list.dims[axis] = trial_draw(trial, 0, most_padding);
        attributes[3].list.dims[axis] = dilation;
        size->dims[axis] = taps;
        x->dims[2 + axis] = (taps - 1) * dilation + trial_length(trial, longest[rank]);
    }
}

static ferry_shape spatial_axes(const ferry_shape *shape) {
    ferry_shape axes = {.rank = shape->rank - 2};
    memcpy(axes.dims, shape->dims + 2, (size_t)axes.rank * sizeof *axes.dims);
    return axes;
}

/* With `spoilt`, some trials have an infinity or a NaN, which must reach only what reads it. */
static void add_conv_nodes(trial *trial, ferry_attribute attributes[6], ferry_shape x_shape,
                           ferry_shape size, int64_t filters, int64_t groups, bool spoilt) {
    attributes[4] = INTEGER(groups);
    ferry_shape w_shape = {
        x_shape.rank,
        {filters, x_shape.dims[1] / groups, size.dims[0], size.dims[1], size.dims[2]}};
    ferry_operand operands[3];
    operands[0] = floats(trial, x_shape);
    operands[1] = floats(trial, w_shape);
    operands[2] = floats(trial, FERRY_SHAPE(filters));
    const ferry_node *conv = add_leader(trial, "conv", attributes, operands, 2U + flip(trial));
    ferry_operand dy = floats(trial, conv->outputs[0].shape);
    if (spoilt) {
        scatter_values(trial, &operands[0], not_finite, COUNT_OF(not_finite), trial->seed % 4 == 1);
        scatter_values(trial, &dy, not_finite, COUNT_OF(not_finite), trial->seed % 4 == 3);
    }
    attributes[5] = LIST(spatial_axes(&x_shape));
    add_leader(trial, "conv_input_grad", attributes, (ferry_operand[]){dy, operands[1]}, 2);
    attributes[5] = LIST(size);
    TRIAL_NODE(trial, "conv_weight_grad", attributes, true, dy, operands[0]);
}

void build_conv(trial *trial) {
    static const struct {
        int64_t groups, inputs, outputs;
    } mosts[] = {{1, 20, 20}, {3, 6, 6}, {40, 1, 1}, {1, 40, 40}, {1, 2, 210}, {1, 210, 2}};
    size_t kind = (size_t)(trial->seed % COUNT_OF(mosts));
    int64_t groups = trial_length(trial, mosts[kind].groups);
    int64_t inputs = trial_length(trial, mosts[kind].inputs);
    int64_t filters = groups * trial_length(trial, mosts[kind].outputs);
    ferry_shape x_shape = FERRY_SHAPE(trial_draw(trial, 1, 3), groups * inputs);
    ferry_shape size;
    ferry_attribute attributes[6];
    trial_window(trial, attributes, &x_shape, &size, kind == 3);
    add_conv_nodes(trial, attributes, x_shape, size, filters, groups, true);
}

/* A square filter over images. The padding centres it where `most_padding` is negative. */
static void add_square_conv(trial *trial, ferry_shape x_shape, int64_t filters, int64_t groups,
                            int64_t taps, int64_t stride, int64_t most_padding) {
    ferry_attribute attributes[6] = {LIST(FERRY_SHAPE(stride, stride)), LIST(FERRY_SHAPE(0, 0)),
                                     LIST(FERRY_SHAPE(0, 0)), LIST(FERRY_SHAPE(1, 1))};
    bool centred = most_padding < 0 || flip(trial);
    for (int axis = 0; axis < 2; axis++) {
        int64_t before = centred ? taps / 2 : trial_draw(trial, 0, most_padding);
        int64_t after = centred ? taps / 2 : trial_draw(trial, 0, most_padding);
        int64_t *length = &x_shape.dims[2 + axis];
        attributes[1].list.dims[axis] = before;
        attributes[2].list.dims[axis] = after;
        *length = *length + before + after < taps ? taps : *length;
    }
    bool may_be_winograd = taps == 3 && groups == 1;
    add_conv_nodes(trial, attributes, x_shape, FERRY_SHAPE(taps, taps), filters, groups,
                   !may_be_winograd);
}

/* Several blocks of tiles, or several bands or chunks of channels. */
void build_winograd(trial *trial) {
    static const struct {
        int64_t images, side, inputs, outputs;
    } leasts[] = {{2, 18, 9, 9}, {1, 7, 62, 12}, {1, 7, 12, 62}, {1, 4, 28, 28}, {7, 6, 13, 13}};
    size_t kind = (size_t)(trial->seed % COUNT_OF(leasts));
    ferry_shape x_shape =
        FERRY_SHAPE(leasts[kind].images, leasts[kind].inputs, leasts[kind].side, leasts[kind].side);
    for (int axis = 0; axis < 4; axis++) {
        x_shape.dims[axis] += trial_draw(trial, 0, axis ? 6 : 1);
    }
    add_square_conv(trial, x_shape, leasts[kind].outputs + trial_draw(trial, 0, 7), 1, 3, 1, 2);
}

void build_stencil(trial *trial) {
    int64_t channels = trial_length(trial, 19);
    int64_t taps = 3 + (int64_t)(trial->seed % 5 / 2) * 2,
            stride = 1 + (int64_t)(trial->seed % 5 % 2);
    int64_t side = trial->seed % 9 ? 18 : 50; /* large planes are padded one at a time */
    ferry_shape x_shape = FERRY_SHAPE(trial_draw(trial, 1, 3), side > 18 ? 2 : channels);
    for (; x_shape.rank < 4; x_shape.rank++) {
        x_shape.dims[x_shape.rank] =
            side > 18 ? trial_draw(trial, 33, side) : trial_length(trial, side);
    }
    add_square_conv(trial, x_shape, x_shape.dims[1], x_shape.dims[1], taps, stride, taps - 1);
}

void build_pointwise(trial *trial) {
    ferry_shape x_shape = FERRY_SHAPE(trial_draw(trial, 1, 4), trial_draw(trial, 6, 21));
    x_shape.dims[x_shape.rank++] = trial_draw(trial, 3, 18);
    x_shape.dims[x_shape.rank++] = trial_draw(trial, 7, 18);
    add_square_conv(trial, x_shape, trial_draw(trial, 6, 21), 1, 1, 1, 0);
}

/* Pieces of several images, or parts of one, and channels that take several blocks. */
void build_products(trial *trial) {
    static const struct {
        int64_t images, size, inputs, outputs;
    } leasts[] = {{4, 16, 48, 48},  {4, 16, 260, 48}, {4, 16, 48, 260}, {1, 500, 48, 48},
                  {3, 512, 24, 16}, {9, 90, 16, 24},  {5, 1, 30, 70},   {1, 1024, 16, 16},
                  {4, 16, 1024, 8}, {1, 250, 800, 8}};
    size_t kind = (size_t)(trial->seed % COUNT_OF(leasts));
    ferry_shape x_shape =
        FERRY_SHAPE(leasts[kind].images, leasts[kind].inputs, 1, leasts[kind].size);
    if (trial->seed / COUNT_OF(leasts) % 2) {
        x_shape.dims[1] += trial_draw(trial, 1, 9);
        x_shape.dims[3] += leasts[kind].size > 1 ? trial_draw(trial, 1, 9) : 0;
    }
    add_square_conv(trial, x_shape, leasts[kind].outputs + trial_draw(trial, 0, 9), 1, 1, 1, 0);
}

/* Rows of cells that take several chunks, and channels that take several panels. */
void build_strided(trial *trial) {
    if (trial->seed % 4 == 1) { /* patches two wide, in pieces of several images or parts of one */
        ferry_shape size = FERRY_SHAPE(trial_draw(trial, 1, 3), 2), none = FERRY_SHAPE(0, 0);
        ferry_attribute attributes[6] = {LIST(size), LIST(none), LIST(none),
                                         LIST(FERRY_SHAPE(1, 1))};
        bool large = trial->seed % 8 == 1;
        ferry_shape shape = FERRY_SHAPE(large ? 1 : 4, trial_draw(trial, 4, 15), 0, 0);
        shape.dims[2] = size.dims[0] * (large ? 45 : trial_draw(trial, 4, 6));
        shape.dims[3] = 2 * (large ? 13 : trial_draw(trial, 4, 9));
        add_conv_nodes(trial, attributes, shape, size, trial_draw(trial, 8, 12), 1, true);
        return;
    }
    bool wide = trial->seed % 3 == 0;
    ferry_shape x_shape = FERRY_SHAPE(2, wide ? trial_draw(trial, 65, 70) : trial_length(trial, 5));
    for (; x_shape.rank < 4; x_shape.rank++) {
        x_shape.dims[x_shape.rank] = wide ? trial_draw(trial, 4, 9) : trial_draw(trial, 30, 45);
    }
    int64_t taps = trial_draw(trial, 1, 4);
    add_square_conv(trial, x_shape, trial_length(trial, 5), 1, taps, trial_draw(trial, 2, 3), 2);
}

/* Tiny planes, with channels that end within blocks and panels; or planes so long that their images
 * make several bundles. */
void build_borders(trial *trial) {
    static const struct { int64_t side, stride; } longs[] = {{12, 1}, {23, 3}};
    size_t kind = (size_t)(trial->seed % 8);
    if (kind < COUNT_OF(longs)) {
        add_square_conv(trial, FERRY_SHAPE(2, 48, longs[kind].side, longs[kind].side), 48, 1, 3,
                        longs[kind].stride, -1);
        return;
    }
    ferry_shape x_shape = FERRY_SHAPE(trial_draw(trial, 3, 5));
    if (kind == 2) { /* one axis, with a dilation and uneven padding */
        ferry_attribute attributes[6] = {LIST(FERRY_SHAPE(1)), LIST(FERRY_SHAPE(5)),
                                         LIST(FERRY_SHAPE(2)), LIST(FERRY_SHAPE(2))};
        add_conv_nodes(trial, attributes, FERRY_SHAPE(6, 48, 5), FERRY_SHAPE(4), 64, 1, true);
        return;
    }
    for (; x_shape.rank < 4; x_shape.rank++) {
        x_shape.dims[x_shape.rank] =
            x_shape.rank == 1 ? trial_draw(trial, 50, 66) : trial_draw(trial, 1, 3);
    }
    int64_t filters = trial_draw(trial, 50, 66);
    add_square_conv(trial, x_shape, filters, 1, kind % 2 ? 3 : 4, kind < 6 ? 1 : 2, 2);
}

/* Rows that fill vectors, in bands of several images, of some rows, or of some columns. */
void build_bands(trial *trial) {
    if (trial->seed % 16 == 0) { /* more channels than a canvas holds */
        add_square_conv(trial, FERRY_SHAPE(1, 90, 16, 64), 4, 1, 3, 1, -1);
        return;
    }
    if (trial->seed % 16 == 2) { /* six bands, too small to cut, where there may be seven threads */
        add_square_conv(trial, FERRY_SHAPE(6, 2, 4, 64), 4, 1, 3, 1, -1);
        return;
    }
    static const int64_t leasts[][3] = {{9, 6, 28}, {1, 28, 46}, {1, 1, 2100}, {1, 3, 1100}};
    const int64_t *least = leasts[trial->seed % COUNT_OF(leasts)];
    int64_t groups = trial_draw(trial, 0, 3) ? 1 : 2;
    ferry_shape x_shape =
        FERRY_SHAPE(least[0] + flip(trial), groups * trial_draw(trial, 1, 3), 0, 0);
    ferry_shape size = FERRY_SHAPE(0, 0);
    ferry_attribute attributes[6] = {LIST(size), LIST(size), LIST(size), LIST(size)};
    for (int axis = 0; axis < 2; axis++) {
        int64_t taps = size.dims[axis] = trial_draw(trial, 1, axis ? 4 : 2);
        int64_t stride = attributes[0].list.dims[axis] = trial_draw(trial, 0, 3) ? 1 : 2;
        attributes[1].list.dims[axis] = trial_draw(trial, 0, axis ? taps : 1);
        attributes[2].list.dims[axis] = trial_draw(trial, 0, axis ? taps : 0);
        int64_t dilation = attributes[3].list.dims[axis] = trial_draw(trial, 1, 2);
        x_shape.dims[2 + axis] = (least[1 + axis] - 1) * stride + 1 + (taps - 1) * dilation;
    }
    add_conv_nodes(trial, attributes, x_shape, size, groups * trial_draw(trial, 2, 9), groups,
                   true);
}

void build_halving(trial *trial) {
    static const float special[] = {2, 2, 2, 2, NAN, -INFINITY, -INFINITY};
    bool wide = trial->seed % 2;
    ferry_shape stride = FERRY_SHAPE(wide ? 2 : trial_draw(trial, 1, 2), 2);
    ferry_shape size = wide ? FERRY_SHAPE(3, 3) : stride, padding = FERRY_SHAPE(wide, wide);
    const ferry_attribute attributes[] = {LIST(stride),  LIST(padding),
                                          LIST(padding), LIST(FERRY_SHAPE(1, 1)),
                                          LIST(size),    INTEGER(!wide && flip(trial))};
    ferry_shape shape = FERRY_SHAPE(2, 3, trial_draw(trial, 2, 5), 0);
    shape.dims[3] = trial_draw(trial, 32, 70);
    for (int axis = 2; wide && axis < 4; axis++) {
        shape.dims[axis] += shape.dims[axis] % 2;
    }
    ferry_operand x = floats(trial, shape);
    scatter_values(trial, &x, special, COUNT_OF(special), ferry_shape_count(&shape));
    shape = TRIAL_NODE(trial, "max_pool", attributes, true, x)->outputs[0].shape;
    TRIAL_NODE(trial, "max_pool_grad", attributes, true, floats(trial, shape), x);
}

void build_pool(trial *trial) {
    ferry_shape x_shape = FERRY_SHAPE(trial_length(trial, 13), 3);
    ferry_shape size;
    ferry_attribute attributes[8];
    trial_window(trial, attributes, &x_shape, &size, false);
    attributes[4] = LIST(size);
    attributes[5] = INTEGER(flip(trial));
    attributes[6] = INTEGER(flip(trial));
    attributes[7] = LIST(spatial_axes(&x_shape));
    ferry_operand x = floats(trial, x_shape);
    const ferry_node *average = TRIAL_NODE(trial, "average_pool", attributes, true, x);
    ferry_operand dy = floats(trial, average->outputs[0].shape);
    TRIAL_NODE(trial, "average_pool_grad", attributes, true, dy);
    x = floats(trial, x_shape);
    scatter_values(trial, &x, not_finite, COUNT_OF(not_finite), ferry_shape_count(&x_shape) / 2);
    TRIAL_NODE(trial, "max_pool", attributes, true, x);
    TRIAL_NODE(trial, "max_pool_grad", attributes, true, dy, x);
}
