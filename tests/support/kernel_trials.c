#include "tests/support/kernel_trials.h"

#include "graph/ops/families.h"
#include "tests/support/sequence_trials.h"
#include "tests/support/trial_parts.h"
#include "tests/support/window_trials.h"

#include <ferry/ops.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define PICK(trial, array) ((array)[trial_draw((trial), 0, COUNT_OF(array) - 1)])

/* Of about `most` elements at most, with the longest axis anywhere. */
static ferry_shape any_shape(trial *trial, int least_rank, int64_t most) {
    ferry_shape shape = {(int32_t)trial_draw(trial, least_rank, 4), {0}};
    int64_t first = trial_draw(trial, 0, 3);
    for (int index = 0; index < shape.rank; index++) {
        int64_t length = trial_length(trial, index + 1 < shape.rank && most > 70 ? 70 : most);
        shape.dims[(first + index) % shape.rank] = length;
        most /= length;
    }
    return shape;
}

/* ---- Elementwise ---- */

static const ferry_attribute *row_attributes(trial *trial, const op_descriptor *op,
                                             ferry_attribute *attributes) {
    for (size_t index = 0; index < op_attribute_count(op); index++) {
        attributes[index] =
            op->attributes[index].kind == FERRY_ATTRIBUTE_REAL ? REAL(0.3) : INTEGER(flip(trial));
    }
    return attributes;
}

static void build_row(trial *trial) {
    static const float special[] = {NAN, INFINITY, -INFINITY, 0.0F, -0.0F, 1, -1, 2, 3};
    simd_row rows[128];
    size_t row_count = 0;
    do {
        rows[row_count] = simd_at(0)->rows[row_count];
    } while (simd_at(0)->rows[++row_count].op);
    for (size_t at = 0; op_at(at); at++) {
        if (op_at(at)->formula && op_at(at)->traits & OP_ELEMENTWISE) {
            rows[row_count++] =
                (simd_row){op_at(at)->name, .input = FERRY_F32, .output = FERRY_F32};
        }
    }
    const simd_row *row = &rows[trial->seed % row_count];
    const op_descriptor *op = op_find(row->op);
    ferry_shape shape = any_shape(trial, 0, 2500);
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    ferry_operand inputs[MAX_ROW_INPUTS];
    for (size_t input = 0; input < op->input_count; input++) {
        ferry_type type = input > 0 && row->output != FERRY_BOOL ? row->output : row->input;
        inputs[input] = flip(trial) ? trial_strided_input(trial, type, shape)
                                    : trial_input(trial, type, shape, -6, 6);
        if (input > 0 && strcmp(row->op, "clamp") == 0 && trial->seed / row_count % 3) {
            inputs[input] = trial_input(trial, type, FERRY_SCALAR, -6, 6);
            scatter_values(trial, &inputs[input], special, COUNT_OF(special), flip(trial));
            continue;
        }
        /* At an infinity, these two are a difference of infinities, which any value may follow. */
        bool undefined = strcmp(row->op, "bce") == 0 || strcmp(row->op, "gelu_grad") == 0;
        scatter_values(trial, &inputs[input], special, undefined ? 1 : COUNT_OF(special),
                       type == FERRY_F32 || type == FERRY_C64 ? 8 : 0);
    }
    row_attributes(trial, op, attributes);
    if (strcmp(row->op, "cast") == 0) {
        attributes[0] = INTEGER(row->output);
    } else if (strcmp(row->op, "dropout") == 0) {
        inputs[1] = trial_input(trial, FERRY_I64, FERRY_SCALAR, 0, 100);
    } else if (strcmp(row->op, "dropout_share") == 0) {
        inputs[1] = trial_input(trial, FERRY_I64, FERRY_SCALAR, 0, 100);
        inputs[2] = trial_input(trial, FERRY_I64, FERRY_SCALAR, 0, 1000);
        attributes[2] = INTEGER(7);
        attributes[3] = INTEGER(21);
    } else if (strcmp(row->op, "full") == 0) {
        attributes[0] = INTEGER(FERRY_F32);
        attributes[1] = LIST(shape);
    }
    trial_node(trial, row->op, attributes, true, inputs, op->input_count);
}

/* ---- Fused groups and segments ---- */

typedef struct value_list {
    ferry_operand items[128];
    int64_t count;
} value_list;

static ferry_operand transposed(ferry_operand matrix) {
    ferry_operand turned = matrix;
    for (int axis = 0; axis < 2; axis++) {
        turned.shape.dims[axis] = matrix.shape.dims[1 - axis];
        turned.strides[axis] = matrix.strides[1 - axis];
    }
    return turned;
}

/* An earlier value at the same index, a view of an input, or something smaller. */
static ferry_operand any_operand(trial *trial, const value_list *values) {
    ferry_operand value = values->items[1];
    int64_t side = value.shape.dims[0];
    switch (trial_draw(trial, 0, 11)) {
    case 0:
        return transposed(value);
    case 1:
        value.shape.dims[0] = 1;
        return value;
    case 2: {
        const ferry_attribute attributes[] = {INTEGER(FERRY_I32), INTEGER(side)};
        ferry_operand iota = trial_node(trial, "arange", attributes, false, NULL, 0)->outputs[0];
        return TRIAL_NODE(trial, "cast", &INTEGER(FERRY_F32), false, iota)->outputs[0];
    }
    case 3:
        value.shape.dims[0] = 1;
        return transposed(TRIAL_NODE(trial, "neg", NULL, false, value)->outputs[0]);
    default:
        return values->items[trial_draw(trial, 0, values->count - 1)];
    }
}

static const ferry_node *any_elementwise(trial *trial, const value_list *values, bool kept) {
    static const char *const unary[] = {"tanh", "sin", "relu", "erf", "copy", "sigmoid"};
    static const char *const binary[] = {"add", "sub", "maximum", "tanh_grad"};
    ferry_operand a = values->items[values->count - 1];
    int64_t kind = trial_draw(trial, 0, 7);
    if (kind < 3) {
        return TRIAL_NODE(trial, PICK(trial, unary), NULL, kept, a);
    }
    if (kind == 3) {
        static const ferry_type types[] = {FERRY_F64, FERRY_F16, FERRY_I8};
        a = TRIAL_NODE(trial, "cast", &INTEGER(PICK(trial, types)), false, a)->outputs[0];
        return TRIAL_NODE(trial, "cast", &INTEGER(FERRY_F32), kept, a);
    }
    ferry_operand b = any_operand(trial, values);
    if (kind == 4) {
        ferry_operand less = TRIAL_NODE(trial, "less", NULL, false, a, b)->outputs[0];
        return TRIAL_NODE(trial, "where", NULL, kept, less, a, b);
    }
    return TRIAL_NODE(trial, PICK(trial, binary), NULL, kept, a, b);
}

static void build_group(trial *trial) {
    int64_t side = trial_length(trial, 50);
    ferry_shape shape = FERRY_SHAPE(side, side);
    value_list values = {.count = 3};
    values.items[0] = floats(trial, shape);
    values.items[1] = trial_strided_input(trial, FERRY_F32, shape);
    values.items[2] = floats(trial, FERRY_SCALAR);
    values.items[2] = operand_broadcast(&values.items[2], &shape);
    for (int64_t left = trial_length(trial, 44); left > 0; left--) {
        bool kept = trial_draw(trial, 0, 5) == 0;
        values.items[values.count] = any_elementwise(trial, &values, kept)->outputs[0];
        values.count++;
    }
    const ferry_node *last =
        TRIAL_NODE(trial, "add", NULL, true, values.items[0], values.items[values.count - 1]);
    trial->buffers[last->outputs[0].buffer].overwrites = flip(trial) ? values.items[0].buffer : -1;
    trial_fuse(trial, 0, FERRY_FUSION_ELEMENTWISE);
}

/* ---- Moving elements ---- */

static void build_copy(trial *trial) {
    static const ferry_type types[] = {FERRY_F32, FERRY_F32, FERRY_I32,
                                       FERRY_U8,  FERRY_F16, FERRY_C64};
    ferry_type type = PICK(trial, types);
    ferry_shape shape = any_shape(trial, 1, 9000);
    TRIAL_NODE(trial, "copy", NULL, true, trial_strided_input(trial, type, shape));

    ferry_operand place = trial_strided_input(trial, type, shape);
    ferry_shape strides = {.rank = shape.rank};
    memcpy(strides.dims, place.strides, sizeof strides.dims);
    int64_t count = 1 + place.offset;
    for (int axis = 0; axis < shape.rank; axis++) {
        count += place.strides[axis] > 0 ? place.strides[axis] * (shape.dims[axis] - 1) : 0;
    }
    ferry_operand base = trial_input(trial, type, FERRY_SHAPE(count), 0, 9);
    const ferry_node *write =
        TRIAL_NODE(trial, "write_view", ATTRIBUTES(INTEGER(place.offset), LIST(strides)), true,
                   base, trial_strided_input(trial, type, shape));
    if (write && flip(trial)) {
        trial->buffers[write->outputs[0].buffer].overwrites = base.buffer;
    }

    int64_t axis = trial_draw(trial, 0, shape.rank - 1);
    ferry_operand first = trial_input(trial, type, shape, 0, 9);
    shape.dims[axis] = trial_draw(trial, 1, 2);
    TRIAL_NODE(trial, "concat", &INTEGER(axis), true, first, trial_input(trial, type, shape, 0, 9),
               first);
}

static void build_embedding(trial *trial) {
    int64_t rows = trial_length(trial, 40);
    ferry_operand table = floats(trial, FERRY_SHAPE(rows, trial_length(trial, 70)));
    ferry_type type = flip(trial) ? FERRY_I64 : FERRY_I32;
    ferry_operand indices = trial_input(trial, type, any_shape(trial, 0, 90), 0, (double)rows);
    ferry_shape shape =
        TRIAL_NODE(trial, "embedding", NULL, true, table, indices)->outputs[0].shape;
    TRIAL_NODE(trial, "embedding_grad", &INTEGER(rows), true, floats(trial, shape), indices);
}

static void build_indexing(trial *trial) {
    static const ferry_type types[] = {FERRY_F32, FERRY_F32, FERRY_U8, FERRY_I64};
    ferry_type type = PICK(trial, types);
    ferry_type index_type = flip(trial) ? FERRY_I64 : FERRY_I32;
    ferry_shape shape = any_shape(trial, 1, 1500);
    int64_t axis = trial_draw(trial, 0, shape.rank - 1);
    double length = (double)shape.dims[axis];
    ferry_operand x = trial_input(trial, type, shape, 0, 99);
    ferry_operand list = trial_input(trial, index_type, FERRY_SHAPE(2, 3), -length, length);
    const ferry_node *gather = TRIAL_NODE(trial, "gather", &INTEGER(axis), true, x, list);
    TRIAL_NODE(trial, "gather_grad", ATTRIBUTES(INTEGER(axis), INTEGER(shape.dims[axis])), true,
               floats(trial, gather->outputs[0].shape), list);

    ferry_shape before = {.rank = shape.rank};
    ferry_shape after = before;
    for (int other = 0; other < shape.rank; other++) {
        before.dims[other] = trial_draw(trial, 0, 2);
        after.dims[other] = trial_draw(trial, 0, 1);
        shape.dims[other] = trial_draw(trial, 1, other == axis ? 9 : shape.dims[other]);
    }
    TRIAL_NODE(trial, "pad", ATTRIBUTES(LIST(before), LIST(after)), true, x,
               trial_input(trial, type, FERRY_SCALAR, 100, 120));
    ferry_operand indices = trial_input(trial, index_type, shape, -length, length);
    TRIAL_NODE(trial, "gather_elements", &INTEGER(axis), true, x, indices);
    TRIAL_NODE(trial, "scatter", ATTRIBUTES(INTEGER(axis), INTEGER(flip(trial))), true, x, indices,
               trial_input(trial, type, shape, 0, 9));
}

/* Runs of several vectors, and samples that many taps read, or none. */
static void build_resample(trial *trial) {
    int64_t samples = trial_length(trial, 12);
    ferry_shape shape = FERRY_SHAPE(trial_length(trial, 70), samples, 1);
    if (flip(trial)) {
        shape = FERRY_SHAPE(3, samples, trial_draw(trial, 2, 150));
    }
    ferry_shape table = FERRY_SHAPE(trial_draw(trial, 1, 4), 0);
    table.dims[1] = trial_length(trial, 20);
    ferry_operand inputs[3] = {floats(trial, shape)};
    inputs[1] = trial_input(trial, flip(trial) ? FERRY_I64 : FERRY_I32, table, 0, (double)samples);
    inputs[2] = floats(trial, table);
    size_t count = 2U + flip(trial);
    const ferry_attribute attributes[] = {INTEGER(1), INTEGER(samples)};
    shape = trial_node(trial, "resample", attributes, true, inputs, count)->outputs[0].shape;
    inputs[0] = floats(trial, shape);
    trial_node(trial, "resample_grad", attributes, true, inputs, count);
}

static void build_scan(trial *trial) {
    static const float ties[] = {2, 2, -2, -2, 2, -2, NAN, -INFINITY};
    ferry_shape shape = any_shape(trial, 1, 5000);
    const ferry_attribute attributes[] = {INTEGER(trial_draw(trial, 0, shape.rank - 1)),
                                          INTEGER(1)};
    ferry_operand x = floats(trial, shape);
    scatter_values(trial, &x, ties, flip(trial) ? 4 : COUNT_OF(ties),
                   ferry_shape_count(&shape) / 8);
    TRIAL_NODE(trial, "argmax", attributes, true, x);
    TRIAL_NODE(trial, "argmin", attributes, true, x);
    TRIAL_NODE(trial, "cumsum", attributes, true, x);
}

/* ---- Products ---- */

static ferry_operand matrices(trial *trial, ferry_type type, ferry_shape batch, int64_t rows,
                              int64_t columns, bool transpose) {
    for (int axis = 0; axis < batch.rank; axis++) {
        batch.dims[axis] = flip(trial) ? batch.dims[axis] : 1;
    }
    batch.dims[batch.rank++] = transpose ? columns : rows;
    batch.dims[batch.rank++] = transpose ? rows : columns;
    return trial_input(trial, type, batch, -1, 1);
}

static void build_matmul(trial *trial) {
    int64_t sizes[3];
    uint64_t longest = trial->seed % 6;
    for (uint64_t index = 0; index < 3; index++) {
        sizes[index] = trial_length(trial, index == longest ? 700 : longest < 3 ? 36 : 90);
    }
    ferry_shape batch = {(int32_t)trial_draw(trial, 0, 2), {2, 3}};
    static const ferry_type types[] = {FERRY_F64, FERRY_F16, FERRY_BF16};
    ferry_type type = trial->seed % 11 < COUNT_OF(types) ? types[trial->seed % 11] : FERRY_F32;
    bool transpose_a = flip(trial);
    bool transpose_b = flip(trial);
    if (trial->seed % 45 == 0) { /* packed in several blocks, and cut into slices */
        batch.rank = 0;
        memcpy(sizes, (int64_t[]){trial_draw(trial, 48, 60), 259, trial_draw(trial, 512, 530)},
               sizeof sizes);
    }
    if (trial->seed % 45 == 1) { /* a weight's gradient, whose depth three or four threads share */
        batch.rank = 0;
        transpose_a = true, transpose_b = false;
        memcpy(sizes, (int64_t[]){trial_draw(trial, 1, 9), 3072, trial_draw(trial, 1, 40)},
               sizeof sizes);
    }
    ferry_operand a = matrices(trial, type, batch, sizes[0], sizes[1], transpose_a);
    ferry_operand b = matrices(trial, type, batch, sizes[1], sizes[2], transpose_b);
    TRIAL_NODE(trial, "matmul", ATTRIBUTES(INTEGER(transpose_a), INTEGER(transpose_b)), true, a, b);
}

/* Bytes under 56 make scales that are finite, and of much the same size. */
static void build_stored_matmul(trial *trial) {
    static const int64_t forms[] = {0,
                                    0,
                                    FERRY_BLOCK_Q4_0,
                                    FERRY_BLOCK_Q4_1,
                                    FERRY_BLOCK_Q5_0,
                                    FERRY_BLOCK_Q5_1,
                                    FERRY_BLOCK_Q8_0,
                                    FERRY_BLOCK_Q4_K,
                                    FERRY_BLOCK_Q5_K,
                                    FERRY_BLOCK_Q6_K};
    size_t form = (size_t)(trial->seed % COUNT_OF(forms));
    int64_t elements = 1, bytes = 1;
    if (forms[form]) {
        (void)ferry_block_size((ferry_block_type)forms[form], &elements, &bytes);
    }
    bool wide = flip(trial), transposed = flip(trial);
    int64_t lines = trial_length(trial, wide ? 40 : 300);
    int64_t blocks = (trial_length(trial, wide ? 600 : 70) + elements - 1) / elements;
    ferry_shape shape = FERRY_SHAPE(lines, blocks * bytes);
    ferry_operand w = forms[form] ? trial_input(trial, FERRY_U8, shape, 0, 56)
                                  : trial_input(trial, form ? FERRY_BF16 : FERRY_F16, shape, -1, 1);
    ferry_operand a =
        floats(trial, FERRY_SHAPE(trial_length(trial, 30), transposed ? blocks * elements : lines));
    TRIAL_NODE(
        trial, "dequantized_matmul",
        ATTRIBUTES(INTEGER(0), INTEGER(0), INTEGER(0), INTEGER(transposed), INTEGER(forms[form])),
        true, a, w);
    if (forms[form]) {
        TRIAL_NODE(trial, "dequantize_blocks", &INTEGER(forms[form]), true,
                   trial_input(trial, FERRY_U8, shape, 0, 256));
    }
}

static void build_attention(trial *trial) {
    int64_t heads = trial_draw(trial, 1, 3);
    bool long_sequence = trial->seed % 8 == 0;
    int64_t queries = long_sequence ? trial_draw(trial, 129, 140) : trial_length(trial, 70);
    int64_t keys = flip(trial) ? queries : trial_length(trial, trial->seed % 8 == 1 ? 300 : 70);
    int64_t depth = trial_length(trial, long_sequence ? 5 : 20);
    int64_t width = trial_length(trial, long_sequence ? 5 : 20);
    bool grouped = trial->seed % 3 == 0;
    int64_t group = grouped ? trial_draw(trial, 1, 3) : 1;
    ferry_operand inputs[5];
    inputs[0] = floats(trial, FERRY_SHAPE(heads, group, queries, width));
    inputs[1] = floats(trial, FERRY_SHAPE(heads, group, queries, depth));
    inputs[2] = floats(trial, FERRY_SHAPE(heads, 1, keys, depth));
    inputs[3] = floats(trial, FERRY_SHAPE(heads, 1, keys, width));
    ferry_shape mask = FERRY_SHAPE(heads, group, queries, keys);
    mask.dims[trial_draw(trial, 0, 4)] = 1;
    inputs[4] = floats(trial, mask);
    scatter_values(trial, &inputs[4], &(float){-INFINITY}, 1, ferry_shape_count(&mask) / 3);
    const ferry_attribute attributes[] = {REAL(0.3), INTEGER(flip(trial))};
    size_t masks = flip(trial);
    trial_node(trial, grouped ? "grouped_attention" : "attention", attributes, true, inputs + 1,
               3 + masks);
    trial_node(trial, grouped ? "grouped_attention_grad" : "attention_grad", attributes, true,
               inputs, 4 + masks);
}

/* ---- Reductions, norms and optimizers ---- */

static void build_reduction(trial *trial) {
    ferry_shape shape = any_shape(trial, 1, 20000);
    ferry_axes axes = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        if (flip(trial) || (!axes.rank && axis + 1 == shape.rank)) {
            axes.dims[axes.rank++] = axis;
        }
    }
    if (trial->seed % 30 == 0) { /* as a bias's gradient is */
        shape = FERRY_SHAPE(trial_draw(trial, 512, 530), trial_draw(trial, 64, 75));
        axes = FERRY_AXES(0);
    }
    const ferry_attribute attributes[] = {LIST(axes), INTEGER(flip(trial))};
    ferry_operand x = trial_input(trial, FERRY_F32, shape, -1, 2);
    scatter_values(trial, &x, not_finite, COUNT_OF(not_finite), trial->seed % 4 == 0);
    TRIAL_NODE(trial, "sum", attributes, true, x);
    TRIAL_NODE(trial, "mean", attributes, true, x);
    TRIAL_NODE(trial, "max", attributes, true, x);
    TRIAL_NODE(trial, "min", attributes, true, x);
}

static void build_softmax(trial *trial) {
    ferry_shape shape = any_shape(trial, 1, 3000);
    ferry_attribute axis = INTEGER(trial_draw(trial, 0, shape.rank - 1));
    double centre = flip(trial) ? 0 : -500;
    ferry_operand x = trial_input(trial, FERRY_F32, shape, centre - 9, centre + 9);
    scatter_values(trial, &x, not_finite, COUNT_OF(not_finite), trial->seed % 3 == 0);
    ferry_operand dy = floats(trial, shape);
    ferry_operand y = TRIAL_NODE(trial, "softmax", &axis, true, x)->outputs[0];
    TRIAL_NODE(trial, "softmax_grad", &axis, true, dy, y);
    y = TRIAL_NODE(trial, "log_softmax", &axis, true, x)->outputs[0];
    TRIAL_NODE(trial, "log_softmax_grad", &axis, true, dy, y);
    double classes = (double)shape.dims[--shape.rank];
    ferry_operand labels =
        trial_input(trial, flip(trial) ? FERRY_I64 : FERRY_I32, shape, 0, classes);
    TRIAL_NODE(trial, "cross_entropy", NULL, true, x, labels);
    TRIAL_NODE(trial, "cross_entropy_grad", NULL, true, floats(trial, shape), x, labels);
}

static void build_norm(trial *trial) {
    ferry_shape shape = any_shape(trial, 2, 5000);
    ferry_attribute epsilon = REAL(1e-2);
    double centre = flip(trial) ? 0 : 10;
    ferry_operand x = trial_input(trial, FERRY_F32, shape, centre - 2, centre + 2);
    ferry_operand dy = floats(trial, shape);
    ferry_operand scale = floats(trial, FERRY_SHAPE(shape.dims[shape.rank - 1]));
    TRIAL_NODE(trial, "layer_norm", &epsilon, true, x, scale, floats(trial, scale.shape));
    TRIAL_NODE(trial, "layer_norm_grad", &epsilon, true, dy, x, scale);
    TRIAL_NODE(trial, "rms_norm", &epsilon, true, x, scale);
    TRIAL_NODE(trial, "rms_norm_grad", &epsilon, true, dy, x, scale);
    scale = floats(trial, FERRY_SHAPE(shape.dims[1]));
    add_leader(trial, "batch_norm", &epsilon,
               (ferry_operand[]){x, scale, floats(trial, scale.shape)}, 3);
    /* Not the node's own statistics, whose last bits differ between the two sides. */
    ferry_operand mean = trial_input(trial, FERRY_F32, scale.shape, centre - 0.1, centre + 0.1);
    ferry_operand variance = trial_input(trial, FERRY_F32, scale.shape, 1, 2);
    TRIAL_NODE(trial, "batch_norm_grad", &epsilon, true, dy, x, scale, mean, variance);
}

/* `gradient` may be NULL, for a binding. */
static void add_update(trial *trial, ferry_shape shape, const ferry_operand *gradient) {
    size_t algorithms = 1;
    while (optimizer_ops[algorithms]) {
        algorithms++;
    }
    const op_descriptor *op = optimizer_ops[trial->seed % algorithms];
    size_t rate = 2 + op->extra_outputs;
    ferry_operand inputs[MAX_UPDATE_INPUTS];
    for (size_t at = 0; at < rate; at++) {
        bool squares = at >= 2 && strcmp(op->slots[at - 2], "variance") == 0;
        inputs[at] = trial_input(trial, FERRY_F32, shape, squares ? 0.01 : -1, 1);
    }
    inputs[1] = gradient ? *gradient : inputs[1];
    inputs[rate] = trial_input(trial, FERRY_F32, FERRY_SCALAR, 0.05, 0.1);
    if (op->input_count > rate + 1) {
        inputs[rate + 1] = trial_input(trial, FERRY_I64, FERRY_SCALAR, 1, 20);
    }
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    for (size_t at = 0; at < op_attribute_count(op); at++) {
        double usual = op->attributes[at].usual;
        attributes[at] = op->attributes[at].range == RANGE_FLAG ? INTEGER(flip(trial))
                         : usual > 0                            ? REAL(fmax(usual, 1e-3))
                                                                : REAL(flip(trial) ? 0.1 : 0);
    }
    const ferry_node *node = trial_node(trial, op->name, attributes, true, inputs, op->input_count);
    for (size_t output = 0; output < node->output_count; output++) {
        if (flip(trial)) {
            trial->buffers[node->outputs[output].buffer].overwrites =
                inputs[output ? output + 1 : 0].buffer;
        }
    }
}

static void build_optimizer(trial *trial) {
    add_update(trial, any_shape(trial, 0, 1000), NULL);
}

/* ---- Products that lead other nodes ---- */

/* Some are small, some are cut into blocks, and some have several blocks each way. */
static void build_led_group(trial *trial) {
    static const int64_t least[][3] = {
        {1, 1, 1}, {130, 2, 400}, {60, 250, 270}, {1, 128, 30}, {30, 510, 130}};
    const int64_t *sizes = least[trial->seed / 4 % COUNT_OF(least)];
    int64_t rows = sizes[0] + trial_draw(trial, 0, 24);
    int64_t columns = sizes[2] + trial_draw(trial, 0, 70);
    bool square = sizes[0] == 1 && flip(trial);
    int64_t depth = square ? columns : sizes[1] + trial_draw(trial, 0, 24);
    bool transposed[] = {flip(trial), flip(trial)};
    ferry_shape batch = {sizes[0] == 1 && flip(trial), {2}};
    if (trial->seed % 16 == 1) { /* as in build_matmul */
        transposed[0] = true, transposed[1] = false;
        batch.rank = 0;
        depth = 3072;
    }
    ferry_operand a = matrices(trial, FERRY_F32, batch, rows, depth, transposed[0]);
    ferry_operand b = matrices(trial, FERRY_F32, batch, depth, columns, transposed[1]);
    ferry_operand product =
        TRIAL_NODE(trial, "matmul", ATTRIBUTES(INTEGER(transposed[0]), INTEGER(transposed[1])),
                   trial_draw(trial, 0, 5) == 0, a, b)
            ->outputs[0];
    if (flip(trial)) {
        add_update(trial, product.shape, &product);
        trial_fuse(trial, 0, trial->inner ? FERRY_FUSION_GRADIENT_UPDATE : FERRY_FUSION_NONE);
        return;
    }
    ferry_operand terms[] = {floats(trial, FERRY_SHAPE(columns)),
                             floats(trial, FERRY_SHAPE(rows, 1)), floats(trial, product.shape),
                             product};
    ferry_operand value = product;
    for (int64_t left = trial_draw(trial, 0, 3); left > 0; left--) {
        value = TRIAL_NODE(trial, "sub", NULL, flip(trial), value, PICK(trial, terms))->outputs[0];
    }
    value = TRIAL_NODE(trial, "maximum", NULL, true, value, terms[2])->outputs[0];
    trial->buffers[value.buffer].overwrites = flip(trial) ? terms[2].buffer : -1;
    trial_fuse(trial, 0, FERRY_FUSION_EPILOGUE);
}

/* Slices are shorter or longer than what is updated at once, and are named often or never. Single
 * elements lie in so many lines that the gradient alone would go by columns. */
static void build_table_update(trial *trial) {
    static const int64_t widths[] = {1, 24, 300, 2100};
    int64_t width = widths[trial->seed / 2 % COUNT_OF(widths)];
    int64_t lines = width == 1 ? 20 : 2;
    int64_t length = trial_draw(trial, 2, 18000 / lines / width + 2);
    int64_t count = trial_length(trial, 12);
    bool gathered = trial->seed % 2;
    ferry_operand indices = trial_input(trial, flip(trial) ? FERRY_I64 : FERRY_I32,
                                        FERRY_SHAPE(count), gathered ? -2 : 0, (double)length);
    const ferry_node *sums =
        gathered ? TRIAL_NODE(trial, "gather_grad", ATTRIBUTES(INTEGER(1), INTEGER(length)), false,
                              floats(trial, FERRY_SHAPE(lines, count, width)), indices)
                 : TRIAL_NODE(trial, "embedding_grad", &INTEGER(length), false,
                              floats(trial, FERRY_SHAPE(count, width)), indices);
    add_update(trial, sums->outputs[0].shape, sums->outputs);
    trial_fuse(trial, 0, FERRY_FUSION_GRADIENT_UPDATE);
}

/* ---- Running ---- */

/* Whatever the alignment of the operands, which the second check changes. */
static bool matches_both(trial *trial, cpu_runtime *runtime) {
    return trial_matches_reference(trial, runtime) && trial_matches_single_nodes(trial, runtime);
}

/* An exact op is no nearer its reference than the leader that it follows. */
static bool matches_as_led(trial *trial, cpu_runtime *runtime) {
    return (trial->inner ? trial_matches_single_nodes : matches_both)(trial, runtime);
}

const kernel_family kernel_families[KERNEL_FAMILY_COUNT] = {
    {"elementwise", 220, build_row, matches_both},
    {"fused", 60, build_group, trial_matches_single_nodes},
    {"copy", 60, build_copy, trial_matches_reference},
    {"embedding", 15, build_embedding, matches_both},
    {"indexing", 40, build_indexing, matches_both},
    {"resample", 30, build_resample, matches_both},
    {"scan", 40, build_scan, matches_both},
    {"matmul", 90, build_matmul, matches_both},
    {"stored", 30, build_stored_matmul, matches_both},
    {"led", 40, build_led_group, trial_matches_single_nodes},
    {"table", 16, build_table_update, trial_matches_single_nodes},
    {"attention", 24, build_attention, matches_both},
    {"masked", 14, build_masked_attention, matches_both},
    {"recurrence", 20, build_recurrence, matches_both},
    {"conv", 96, build_conv, matches_as_led},
    {"winograd", 15, build_winograd, matches_as_led},
    {"stencil", 60, build_stencil, matches_as_led},
    {"pointwise", 20, build_pointwise, matches_as_led},
    {"products", 20, build_products, matches_as_led},
    {"strided", 12, build_strided, matches_as_led},
    {"borders", 8, build_borders, matches_as_led},
    {"bands", 16, build_bands, matches_as_led},
    {"halving", 12, build_halving, matches_both},
    {"pool", 40, build_pool, matches_both},
    {"reduction", 60, build_reduction, matches_both},
    {"softmax", 50, build_softmax, matches_both},
    {"norm", 70, build_norm, matches_as_led},
    {"optimizer", 40, build_optimizer, trial_matches_reference},
};

ferry_status kernel_family_run(const kernel_family *family, cpu_runtime *runtime,
                               ferry_error *error) {
    /* Each set and thread count gets trials of its own. */
    uint64_t first = (uint64_t)runtime->simd->lanes * 100000 + runtime->threads * 1000;
    for (uint64_t seed = first; seed < first + family->trials; seed++) {
        trial trial = {.seed = seed};
        family->build(&trial);
        bool passed = trial.nodes.count > 0 && family->check(&trial, runtime);
        trial_release(&trial);
        if (!passed) {
            return FAIL(error, FERRY_ERROR_INTERNAL, "%s, %s, %zu threads, seed %" PRIu64 ": %s",
                        family->name, runtime->simd->name, runtime->threads, seed,
                        trial.error.message);
        }
    }
    return FERRY_OK;
}
