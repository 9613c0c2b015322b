/* The tuned kernels of the quantised ops against their references, bit for bit, under each
 * instruction set that this processor has. */
#include "kernels/quantized.h"
#include "tests/support/kernel_trials.h"
#include "tests/support/test.h"
#include "tests/support/window_trials.h"

#include <stdlib.h>

static bool flip(trial *trial) {
    return trial_draw(trial, 0, 1);
}

static ferry_type byte_type(trial *trial) {
    return flip(trial) ? FERRY_I8 : FERRY_U8;
}

static int lowest(ferry_type type) {
    return type == FERRY_I8 ? INT8_MIN : 0;
}

/* Within `spread` of the middle of the type's range. With 0, each is one of its two ends, where a
 * sum that can saturate does. */
static ferry_operand levels(trial *trial, ferry_type type, ferry_shape shape, int spread) {
    ferry_operand operand = trial_input(trial, type, shape, 0, 0);
    uint8_t *bytes = trial->data[operand.buffer];
    for (int64_t at = 0; at < ferry_shape_count(&shape); at++) {
        int64_t value = spread ? trial_draw(trial, -spread, spread - 1) : flip(trial) ? 127 : -128;
        bytes[at] = (uint8_t)(value + 128 + lowest(type));
    }
    return operand;
}

static ferry_operand scales(trial *trial, ferry_shape shape, double size) {
    return trial_input(trial, FERRY_F32, shape, size / 2, size);
}

/* The levels, their one scale and their zero point. */
static void add_tensor(trial *trial, ferry_operand *inputs, ferry_shape shape) {
    ferry_type type = byte_type(trial);
    inputs[0] = levels(trial, type, shape, flip(trial) ? 128 : 0);
    inputs[1] = scales(trial, FERRY_SCALAR, 1);
    inputs[2] = levels(trial, type, FERRY_SCALAR, 128);
}

/* A result's scale and zero point, and its `low` and `high`. */
static void add_result(trial *trial, ferry_operand *inputs, ferry_attribute *range, double scale) {
    ferry_type type = byte_type(trial);
    int64_t margin = flip(trial) ? 0 : 100;
    inputs[0] = scales(trial, FERRY_SCALAR, scale);
    inputs[1] = levels(trial, type, FERRY_SCALAR, flip(trial) ? 128 : 20);
    range[0] = INTEGER(lowest(type) + trial_draw(trial, 0, margin));
    range[1] = INTEGER(lowest(type) + 255 - trial_draw(trial, 0, margin));
}

/* ---- Products ---- */

/* Small weights match in twos, a few large ones among them are split off, and with many the matrix
 * is wide. */
static ferry_operand weights(trial *trial, ferry_shape shape, int *spread) {
    static const int spreads[] = {8, 33, 40, 40, 50, 128, 0};
    *spread = spreads[trial_draw(trial, 0, COUNT_OF(spreads) - 1)];
    ferry_operand w = levels(trial, byte_type(trial), shape, *spread);
    int64_t count = ferry_shape_count(&shape);
    for (int64_t left = flip(trial) ? count / 200 : 0; left > 0; left--) {
        ((uint8_t *)trial->data[w.buffer])[trial_draw(trial, 0, count - 1)] =
            (uint8_t)(lowest(w.type) + (flip(trial) ? 255 : 0));
    }
    return w;
}

/* The last three attributes are left to this. */
static void add_product(trial *trial, const char *op, ferry_attribute *attributes, ferry_shape x,
                        ferry_shape w, int64_t columns, int64_t depth) {
    ferry_attribute *range = attributes + op_attribute_count(op_find(op)) - 3;
    ferry_operand inputs[PRODUCT_INPUTS];
    int spread = 0;
    ferry_shape each = flip(trial) ? FERRY_SHAPE(columns) : FERRY_SCALAR;
    add_tensor(trial, inputs, x);
    inputs[PRODUCT_W] = weights(trial, w, &spread);
    ferry_type type = inputs[PRODUCT_W].type;
    inputs[PRODUCT_W_SCALES] = scales(trial, each, 1);
    inputs[PRODUCT_W_ZEROS] = flip(trial) ? levels(trial, type, each, 9)
                                          : trial_input(trial, type, FERRY_SCALAR,
                                                        lowest(type) + 128, lowest(type) + 128);
    int64_t kind = trial_draw(trial, 0, 5); /* sums, two kinds of f32, and otherwise bytes */
    inputs[PRODUCT_BIAS] =
        trial_input(trial, kind == 1 ? FERRY_F32 : FERRY_I32, FERRY_SHAPE(columns), -3000, 3000);
    add_result(trial, inputs + PRODUCT_Y_SCALE, range,
               (spread ? spread : 128) * sqrt((double)depth));
    range[2] = INTEGER(kind == 0);
    bool led = (kind == 1 || kind == 2) && flip(trial);
    const ferry_node *node = trial_node(trial, op, attributes, !led, inputs,
                                        kind > 2 ? PRODUCT_INPUTS : PRODUCT_Y_SCALE);
    ck_assert_ptr_nonnull(node);
    if (led) { /* The epilogue must see each result once. */
        TRIAL_NODE(trial, "neg", NULL, true, node->outputs[0]);
        trial_fuse(trial, 0, FERRY_FUSION_EPILOGUE);
    }
}

static void add_conv(trial *trial, int64_t groups, int64_t channels, int64_t filters,
                     bool pointwise) {
    ferry_attribute attributes[8];
    ferry_shape x = FERRY_SHAPE(trial_draw(trial, 1, 2), groups * channels);
    ferry_shape size;
    trial_window(trial, attributes, &x, &size, pointwise);
    ferry_shape w = {x.rank, {groups * filters, channels}};
    memcpy(w.dims + 2, size.dims, (size_t)size.rank * sizeof *size.dims);
    attributes[4] = INTEGER(groups);
    add_product(trial, "quantized_conv", attributes, channels_last(x), w, w.dims[0],
                channels * ferry_shape_count(&size));
}

static void build_quantized_conv(trial *trial) {
    int64_t groups = flip(trial) ? 1 : trial_draw(trial, 1, 3);
    bool pointwise = trial_draw(trial, 0, 3) == 0;
    int64_t channels = trial_length(trial, pointwise ? 70 : 12);
    add_conv(trial, groups, channels, trial_length(trial, 70 / groups), pointwise);
}

static void build_depthwise(trial *trial) {
    if (flip(trial)) {
        add_conv(trial, trial_length(trial, 140), 1, 1, false);
        return;
    }
    /* 3x3 has a kernel of its own. Some images are large enough to have several bands. */
    int64_t channels = trial_length(trial, 140);
    int64_t stride = trial_draw(trial, 1, 2);
    ferry_attribute ones = LIST(FERRY_SHAPE(1, 1));
    ferry_attribute attributes[8] = {LIST(FERRY_SHAPE(stride, stride)), ones, ones, ones,
                                     INTEGER(channels)};
    add_product(trial, "quantized_conv", attributes, FERRY_SHAPE(1, 23, 18, channels),
                FERRY_SHAPE(channels, 1, 3, 3), channels, 9);
}

static void build_matmul(trial *trial) {
    static const int64_t mosts[][3] = {{20, 70, 70}, {7, 20, 600}, {7, 900, 70}, {300, 70, 9}};
    const int64_t *most = mosts[trial->seed % COUNT_OF(mosts)];
    int64_t rows = trial_length(trial, most[0]);
    int64_t depth = trial_length(trial, most[1]);
    int64_t columns = trial_length(trial, most[2]);
    bool transposed = flip(trial);
    ferry_shape a = FERRY_SHAPE(trial_draw(trial, 1, 2), 1, rows, depth);
    ferry_shape b = FERRY_SHAPE(flip(trial) ? 1 : 3, transposed ? columns : depth,
                                transposed ? depth : columns);
    ferry_attribute attributes[4] = {INTEGER(transposed)};
    add_product(trial, "quantized_matmul", attributes, a, b, columns, depth);
}

/* ---- Dequantising ---- */

/* Levels of this shape in elements, with their parameters and the attributes that describe them. */
static void add_any_form(trial *trial, ferry_operand *inputs, ferry_attribute *attributes,
                         ferry_shape shape, double scale) {
    int64_t bits = shape.dims[shape.rank - 1] % 2 || trial_draw(trial, 0, 3) == 0 ? 8 : 4;
    int64_t axis = trial_draw(trial, -1, shape.rank - 1);
    int64_t block_size = axis < 0 || trial_draw(trial, 0, 2) == 0 ? 0
                         : flip(trial)                            ? 32
                                                                  : trial_length(trial, 40);
    ferry_shape each = axis < 0 ? FERRY_SCALAR : FERRY_SHAPE(shape.dims[axis]);
    if (block_size) {
        each = shape;
        each.dims[axis] = (shape.dims[axis] + block_size - 1) / block_size;
    }
    ferry_type type = byte_type(trial);
    shape.dims[shape.rank - 1] /= 8 / bits;
    inputs[0] = levels(trial, type, shape, 128);
    inputs[1] = scales(trial, each, scale);
    inputs[2] = levels(trial, type, flip(trial) ? each : FERRY_SCALAR, 128);
    attributes[0] = INTEGER(axis);
    attributes[1] = INTEGER(block_size);
    attributes[2] = INTEGER(bits);
}

static int64_t often_even(trial *trial, int64_t most) {
    int64_t length = trial_length(trial, most);
    return length + (trial_draw(trial, 0, 3) ? length % 2 : 0);
}

static void build_dequantize(trial *trial) {
    ferry_shape shape = FERRY_SHAPE(trial_length(trial, 3), trial_length(trial, 40));
    shape.dims[shape.rank++] = often_even(trial, 130);
    ferry_operand inputs[3];
    ferry_attribute attributes[3];
    add_any_form(trial, inputs, attributes, shape, 1);
    trial_node(trial, "dequantize", attributes, true, inputs, 3);
}

static void build_dequantized_matmul(trial *trial) {
    bool deep = flip(trial);
    int64_t depth = often_even(trial, deep ? 600 : 70);
    int64_t columns = often_even(trial, deep ? 40 : 300);
    bool transposed = flip(trial);
    ferry_operand inputs[4] = {
        trial_input(trial, FERRY_F32, FERRY_SHAPE(trial_length(trial, 30), depth), -1, 1)};
    ferry_attribute attributes[5] = {[3] = INTEGER(transposed), INTEGER(0)};
    add_any_form(trial, inputs + 1, attributes,
                 transposed ? FERRY_SHAPE(columns, depth) : FERRY_SHAPE(depth, columns), 0.01);
    trial_node(trial, "dequantized_matmul", attributes, true, inputs, 4);
}

/* Blocks of 4-bit weights along the depth, as MatMulNBits has them. */
static void build_nibble_matmul(trial *trial) {
    int64_t depth = 8 * trial_length(trial, 70);
    int64_t columns = trial_length(trial, 90);
    int64_t block_size = 8 * trial_draw(trial, 1, 12);
    ferry_shape each = FERRY_SHAPE(columns, (depth + block_size - 1) / block_size);
    ferry_type type = byte_type(trial);
    ferry_operand inputs[4];
    inputs[0] = trial_input(trial, FERRY_F32, FERRY_SHAPE(trial_length(trial, 9), depth), -1, 1);
    inputs[1] = levels(trial, type, FERRY_SHAPE(columns, depth / 2), 128);
    inputs[2] = scales(trial, each, 0.01);
    inputs[3] = levels(trial, type, flip(trial) ? each : FERRY_SCALAR, 128);
    trial_node(trial, "dequantized_matmul",
               ATTRIBUTES(INTEGER(1), INTEGER(block_size), INTEGER(4), INTEGER(1), INTEGER(0)),
               true, inputs, 4);
}

/* ---- The others ---- */

static void build_quantize(trial *trial) {
    static const float special[] = {NAN, 0.5F, 1.5F, -2.5F, -0.0F, 3e38F, INFINITY, -INFINITY};
    int64_t count = trial_length(trial, 900);
    ferry_operand inputs[3] = {
        trial_input(trial, FERRY_F32, FERRY_SHAPE(count), flip(trial) ? -150 : 2, 150)};
    int64_t kinds = flip(trial) ? COUNT_OF(special) : 5;
    for (int left = 0; left < 8; left++) {
        ((float *)trial->data[inputs[0].buffer])[trial_draw(trial, 0, count - 1)] =
            special[trial_draw(trial, 0, kinds - 1)];
    }
    ferry_attribute attributes[4] = {INTEGER(-1), INTEGER(0)};
    add_result(trial, inputs + 1, attributes + 2, 2);
    if (flip(trial)) { /* so that there are ties */
        *(float *)trial->data[inputs[1].buffer] = 1;
    }
    trial_node(trial, "quantize", attributes, true, inputs, 3);
    trial_node(trial, "dynamic_quantize", NULL, true, inputs, 1);
}

static void build_sums(trial *trial) {
    ferry_shape shape = FERRY_SHAPE(trial_length(trial, 3), trial_length(trial, 30));
    shape.dims[shape.rank++] = trial_length(trial, 140);
    ferry_operand inputs[8];
    ferry_attribute range[2];
    add_tensor(trial, inputs, shape);
    add_tensor(trial, inputs + 3, shape);
    add_result(trial, inputs + 6, range, 2);
    ck_assert_ptr_nonnull(trial_node(trial, "quantized_add", range, true, inputs, 8));
    ck_assert_ptr_nonnull(trial_node(trial, "quantized_mean", range, true, inputs + 3, 5));
}

static void build_max_pool(trial *trial) {
    ferry_attribute attributes[6];
    ferry_shape x = FERRY_SHAPE(trial_draw(trial, 1, 2), trial_length(trial, 70));
    ferry_shape size;
    trial_window(trial, attributes, &x, &size, false);
    attributes[4] = LIST(size);
    attributes[5] = INTEGER(flip(trial));
    ferry_operand inputs[3];
    add_tensor(trial, inputs, channels_last(x));
    trial_node(trial, "quantized_max_pool", attributes, true, inputs, 3);
}

static void build_transpose(trial *trial) {
    int64_t rows = flip(trial) ? 3 : trial_length(trial, 40);
    int64_t columns = trial_length(trial, 200);
    ferry_operand view = levels(trial, byte_type(trial), FERRY_SHAPE(2, rows, columns), 128);
    view.shape = FERRY_SHAPE(2, columns, rows);
    view.strides[1] = 1;
    view.strides[2] = columns;
    TRIAL_NODE(trial, "copy", NULL, true, view);
}

/* ---- Running ---- */

static const kernel_family families[] = {
    {"conv", 40, build_quantized_conv, trial_matches_reference},
    {"depthwise", 14, build_depthwise, trial_matches_reference},
    {"matmul", 40, build_matmul, trial_matches_reference},
    {"dequantize", 40, build_dequantize, trial_matches_reference},
    {"dequantized_matmul", 16, build_dequantized_matmul, trial_matches_reference},
    {"nibble_matmul", 12, build_nibble_matmul, trial_matches_reference},
    {"quantize", 30, build_quantize, trial_matches_reference},
    {"sums", 16, build_sums, trial_matches_reference},
    {"max_pool", 14, build_max_pool, trial_matches_reference},
    {"transpose", 10, build_transpose, trial_matches_reference},
};

static cpu_runtime *runtime_with(const integer_kernels *kernels, size_t threads) {
    cpu_runtime *runtime = NULL;
    ASSERT_OK(cpu_runtime_create(NULL, threads, &runtime, &error));
    runtime->integer = kernels;
    runtime->simd = kernels == &integer_portable ? &simd_portable : runtime->simd;
    runtime->least_task_work = 1; /* so that small shapes are cut up as large ones are */
    return runtime;
}

START_TEST(kernels_match_their_references) {
    for (size_t set = 0; integer_kernels_at(set); set++) {
        for (size_t threads = 1; threads < 5; threads += 2 + set % 2) {
            cpu_runtime *runtime = runtime_with(integer_kernels_at(set), threads);
            ferry_error error;
            ck_assert_msg(kernel_family_run(&families[_i], runtime, &error) == FERRY_OK,
                          "integer set %zu: %s", set, error.message);
            cpu_runtime_destroy(runtime);
        }
    }
}
END_TEST

/* Each weight up to the largest, throughout a matrix or in one pair of each column, against the
 * largest input. Two of 65 already overflow 16 bits, and four of 33. */
START_TEST(no_sum_saturates) {
    enum {
        DEPTH = 64,
        COLUMNS = 5
    };
    for (size_t set = 0; integer_kernels_at(set); set++) {
        cpu_runtime *runtime = runtime_with(integer_kernels_at(set), 1);
        for (int weight = INT8_MIN; weight <= INT8_MAX; weight++) {
            trial trial = {.seed = 1};
            ferry_operand one = trial_input(&trial, FERRY_F32, FERRY_SCALAR, 1, 1);
            ferry_operand x = trial_input(&trial, FERRY_U8, FERRY_SHAPE(2, DEPTH), 255, 255);
            ferry_operand w = trial_input(&trial, FERRY_I8, FERRY_SHAPE(COLUMNS, DEPTH), 0, 0);
            int64_t count = _i ? DEPTH : 2;
            memset((uint8_t *)trial.data[x.buffer] + DEPTH, 0, DEPTH);
            for (int64_t column = 0; column < COLUMNS; column++) {
                memset((int8_t *)trial.data[w.buffer] + column * DEPTH, weight, (size_t)count);
            }
            const ferry_node *node =
                TRIAL_NODE(&trial, "quantized_matmul",
                           ATTRIBUTES(INTEGER(1), INTEGER(0), INTEGER(0), INTEGER(1)), true, x, one,
                           trial_input(&trial, FERRY_U8, FERRY_SCALAR, 0, 0), w, one,
                           trial_input(&trial, FERRY_I8, FERRY_SCALAR, 0, 0),
                           trial_input(&trial, FERRY_I32, FERRY_SHAPE(COLUMNS), 0, 0));
            ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
            const int32_t *sums = trial.data[node->outputs[0].buffer];
            ck_assert_int_eq(sums[COLUMNS - 1], count * 255 * weight);
            ck_assert_int_eq(sums[COLUMNS], 0);
            trial_release(&trial);
        }
        cpu_runtime_destroy(runtime);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, kernels_match_their_references, 0, COUNT_OF(families));
    tcase_add_loop_test(tests, no_sum_saturates, 0, 2);
}
