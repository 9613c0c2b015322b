/* Batch norm and its neighbours, run channel by channel, give the bits of one node at a time. */
#include "tests/support/setups.h"
#include "tests/support/trial.h"

#include <ferry/train.h>
#include <math.h>
#include <stdlib.h>

/* ---- Chains made by hand ---- */

static bool flip(trial *trial) {
    return trial_draw(trial, 0, 1);
}

/* A value that few chains keep. */
#define INNER(trial, op, attributes, ...)                                                          \
    TRIAL_NODE((trial), (op), (attributes), trial_draw((trial), 0, 7) == 0, __VA_ARGS__)->outputs

static ferry_operand floats(trial *trial, ferry_shape shape) {
    return trial_input(trial, FERRY_F32, shape, -2, 2);
}

static ferry_operand number(trial *trial, float value) {
    ferry_operand scalar = floats(trial, FERRY_SCALAR);
    *(float *)trial->data[scalar.buffer] = value;
    return scalar;
}

typedef struct norm_layer {
    ferry_operand x, scale, mean, variance, normal, y;
    int64_t activation;
} norm_layer;

static void normalise(trial *trial, norm_layer *layer) {
    layer->scale = floats(trial, FERRY_SHAPE(layer->x.shape.dims[1]));
    const ferry_operand *outputs = INNER(trial, "batch_norm", &REAL(1e-3), layer->x, layer->scale,
                                         floats(trial, layer->scale.shape));
    layer->normal = outputs[0];
    layer->mean = outputs[1];
    layer->variance = outputs[2];
    layer->activation = trial_draw(trial, 0, 3);
}

static void activate(trial *trial, norm_layer *layer, bool kept) {
    static const float highs[] = {1, 1, 1, 1, 0.5F, NAN};
    const ferry_node *node =
        layer->activation < 2
            ? TRIAL_NODE(trial, "clamp", NULL, kept, layer->normal, number(trial, 0),
                         number(trial, highs[trial_draw(trial, 0, COUNT_OF(highs) - 1)]))
            : TRIAL_NODE(trial, layer->activation == 2 ? "silu" : "relu", NULL, kept,
                         layer->normal);
    layer->y = node->outputs[0];
}

/* Repeats the activation, before or after its gradient, and then goes back through the norm. */
static const ferry_node *go_back(trial *trial, norm_layer *layer, ferry_operand dy, bool last) {
    bool early = layer->activation == 3 || flip(trial);
    if (early) {
        activate(trial, layer, !last);
    }
    const ferry_attribute bounds[] = {REAL(0), REAL(1), INTEGER(layer->activation)};
    dy = layer->activation < 2    ? *INNER(trial, "clamp_grad", bounds, dy, layer->normal)
         : layer->activation == 2 ? *INNER(trial, "silu_grad", NULL, dy, layer->normal)
                                  : *INNER(trial, "relu_grad", NULL, dy, layer->y);
    if (!early) {
        activate(trial, layer, !last);
    }
    return TRIAL_NODE(trial, "batch_norm_grad", &REAL(1e-3), last, dy, layer->x, layer->scale,
                      layer->mean, layer->variance);
}

/* An inverted residual block between its 1x1 convolutions, forward or backward. */
static void build_chain(trial *trial) {
    bool large = trial->seed % 7 == 0;
    int64_t taps = flip(trial) ? 3 : 5, stride = trial_draw(trial, 1, 2);
    int64_t channels = large ? 5 : trial_length(trial, trial->seed % 7 == 1 ? 150 : 20);
    int64_t height = large ? trial_draw(trial, 30, 40) : trial_draw(trial, 1, 7);
    int64_t width = stride * (large ? trial_draw(trial, 16, 32) : trial_draw(trial, 6, 10));
    ferry_shape padding = FERRY_SHAPE(taps / 2, taps / 2);
    ferry_attribute window[] = {
        LIST(FERRY_SHAPE(stride, stride)), LIST(padding),     LIST(padding),
        LIST(FERRY_SHAPE(1, 1)),           INTEGER(channels), LIST(FERRY_SHAPE(height, width))};
    ferry_shape shape = FERRY_SHAPE(trial_draw(trial, 1, 4), channels, height, width);
    ferry_operand weights = floats(trial, FERRY_SHAPE(channels, 1, taps, taps));
    ferry_operand gates =
        floats(trial, FERRY_SHAPE(flip(trial) ? shape.dims[0] : 1, channels, 1, 1));
    norm_layer first = {.x = floats(trial, shape)}, second;
    normalise(trial, &first);
    if (trial->seed % 2) {
        activate(trial, &first, false);
        second.x =
            *INNER(trial, "conv", window, first.y, weights, floats(trial, first.scale.shape));
        normalise(trial, &second);
        activate(trial, &second, flip(trial));
        ferry_operand gated = TRIAL_NODE(trial, "mul", NULL, true, second.y, gates)->outputs[0];
        TRIAL_NODE(trial, flip(trial) ? "mean" : "sum",
                   ATTRIBUTES(LIST(FERRY_SHAPE(2, 3)), INTEGER(flip(trial))), true, gated);
    } else {
        shape.dims[2] = (height + stride - 1) / stride;
        shape.dims[3] = width / stride;
        second.x = floats(trial, shape);
        ferry_operand dy = *INNER(trial, "add", NULL, floats(trial, shape), gates);
        normalise(trial, &second);
        dy = go_back(trial, &second, dy, false)->outputs[0];
        ferry_operand dx = *INNER(trial, "conv_input_grad", window, dy, weights);
        dx = go_back(trial, &first, dx, true)->outputs[0];
        trial->buffers[dx.buffer].overwrites = flip(trial) ? first.x.buffer : -1;
        window[5] = LIST(FERRY_SHAPE(taps, taps));
        TRIAL_NODE(trial, "conv_weight_grad", window, true, dy, first.y);
    }
    trial_fuse(trial, 0, FERRY_FUSION_CHANNELS);
}

/* The way back through a gate and SiLU, whose input was kept. The last node could run at once, but
 * writes over what another needs after the norm's totals. */
static void build_gated_gradient(trial *trial) {
    ferry_shape shape = FERRY_SHAPE(trial_draw(trial, 1, 3), trial_length(trial, 20),
                                    trial_draw(trial, 1, 9), trial_draw(trial, 2, 20));
    ferry_shape each = FERRY_SHAPE(shape.dims[0], shape.dims[1], 1, 1);
    ferry_operand vector = trial_input(trial, FERRY_F32, FERRY_SHAPE(shape.dims[1]), 1, 2);
    ferry_operand skipped = floats(trial, shape), dy = floats(trial, shape);
    dy = *INNER(trial, "mul", NULL, dy, floats(trial, each));
    dy = *INNER(trial, "add", NULL, dy, floats(trial, each));
    dy = *INNER(trial, "silu_grad", NULL, dy, floats(trial, shape));
    dy = *INNER(trial, "batch_norm_grad", &REAL(1e-3), dy, floats(trial, shape), vector, vector,
                vector);
    TRIAL_NODE(trial, "add", NULL, true, dy, skipped);
    int32_t negated = TRIAL_NODE(trial, "neg", NULL, true, skipped)->outputs->buffer;
    trial->buffers[negated].overwrites = skipped.buffer;
    trial_fuse(trial, 0, FERRY_FUSION_CHANNELS);
}

static cpu_runtime *runtime_for(size_t set, size_t threads) {
    cpu_runtime *runtime = NULL;
    setenv("FERRY_CPU_ISA", simd_at(set)->name, 1);
    ASSERT_OK(cpu_runtime_create(NULL, threads, &runtime, &error));
    runtime->least_task_work = 1;
    return runtime;
}

START_TEST(a_chain_gives_the_bits_of_its_nodes) {
    for (size_t set = 0; simd_at(set) && (set == 0 || !is_emulated()); set++) {
        cpu_runtime *runtime = runtime_for(set, (size_t)_i);
        for (uint64_t seed = 1000 * (uint64_t)_i, end = seed + 72; seed < end; seed++) {
            trial trial = {.seed = seed};
            (end - seed > 16 ? build_chain : build_gated_gradient)(&trial);
            ck_assert_msg(trial_matches_single_nodes(&trial, runtime), "%s, seed %d: %s",
                          simd_at(set)->name, (int)seed, trial.error.message);
            trial_release(&trial);
        }
        cpu_runtime_destroy(runtime);
    }
}
END_TEST

/* The sums start from a guess at the mean. Channel c has its outlier in element c, so some guesses
 * meet theirs, and the last two channels are constant and hold an infinity. */
START_TEST(a_variance_is_accurate_whatever_its_first_guess) {
    const int64_t size = 600, channels = size + 2;
    for (size_t set = 0; simd_at(set) && (set == 0 || !is_emulated()); set++) {
        cpu_runtime *runtime = runtime_for(set, 1);
        trial trial = {0};
        ferry_operand x =
            trial_input(&trial, FERRY_F32, FERRY_SHAPE(1, channels, size), 1e4, 1e4 + 1);
        ferry_operand scale = floats(&trial, FERRY_SHAPE(channels));
        float *values = trial.data[x.buffer];
        for (int64_t at = 0; at < size; at++) {
            values[at * size + at] += 3000;
            values[size * size + at] = 0.1F;
        }
        values[channels * size - 1] = INFINITY;
        const ferry_operand *outputs =
            TRIAL_NODE(&trial, "batch_norm", &REAL(0), true, x, scale, scale)->outputs;
        ck_assert_int_eq(trial_run(&trial, runtime), FERRY_OK);
        const float *means = trial.data[outputs[1].buffer],
                    *variances = trial.data[outputs[2].buffer];
        double worst = 0;
        for (int64_t channel = 0; channel < size; channel++, values += size) {
            double sum = 0, squares = 0;
            for (int64_t at = 0; at < size; at++) {
                sum += values[at] - 1e4;
                squares += (values[at] - 1e4) * (values[at] - 1e4);
            }
            double variance = (squares - sum * sum / (double)size) / (double)size;
            worst = fmax(worst, fabs(variances[channel] / variance - 1));
        }
        ck_assert_double_lt(worst, 3e-6);
        ck_assert(means[size] == 0.1F && variances[size] == 0);
        ck_assert(means[size + 1] == INFINITY && isnan(variances[size + 1]));
        trial_release(&trial);
        cpu_runtime_destroy(runtime);
    }
}
END_TEST

/* ---- Chains that the scheduler forms ---- */

static ferry_value normalised(ferry_value x, const char *name, bool gated) {
    x = ferry_batch_norm_layer(x, name, true);
    return gated ? ferry_silu(x) : ferry_clamp(x, ferry_scalar(x, 0), ferry_scalar(x, 6));
}

static ferry_value inverted_residual(ferry_value x, int64_t stride, bool gated) {
    const int64_t wide = 32;
    ferry_window pointwise = FERRY_WINDOW(.size = FERRY_SHAPE(1));
    ferry_window depthwise =
        FERRY_WINDOW(.size = FERRY_SHAPE(gated ? 5 : 3), .stride = FERRY_SHAPE(stride),
                     .padding = FERRY_SHAPE(gated ? 2 : 1), .groups = wide);
    ferry_value y =
        normalised(ferry_conv_layer(x, "expand", wide, &pointwise, false), "first", gated);
    y = normalised(ferry_conv_layer(y, "depthwise", wide, &depthwise, false), "second", gated);
    if (gated) {
        ferry_value means = ferry_mean(y, FERRY_AXES(2, 3), true);
        y = ferry_mul(y, ferry_sigmoid(ferry_conv_layer(means, "gate", wide, &pointwise, true)));
    }
    y = ferry_conv_layer(y, "project", ferry_shape_of(x).dims[1], &pointwise, false);
    y = ferry_batch_norm_layer(y, "third", true);
    return stride == 1 ? ferry_add(x, y) : y;
}

/* The input's mean puts some channels too far from zero for their statistics to be recalled. */
static ferry_program *network(int64_t images, bool gated) {
    ferry_program *program = ferry_program_create(1, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x =
        ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(images, 8, 32, 32), FERRY_NORMAL(3, 1));
    for (int at = 0; at < 3; at++) {
        ferry_scope_begin(entry, (const char *[]){"a", "b", "c"}[at]);
        x = inverted_residual(x, at == 2 ? 2 : 1, gated);
        ferry_scope_end(entry);
    }
    ferry_value loss = ferry_mean(ferry_abs(x), FERRY_ALL_AXES, false);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_ADAM, 0.01);
    ferry_output(loss, "loss");
    ferry_minimize(loss, &optimizer);
    return program;
}

/* The most nodes of this op in one region. */
static size_t most_in_a_region(const ferry_report *report, const char *op) {
    size_t most = 0, count = 0;
    for (const ferry_op_report *const *node = report->ops; *node; node++) {
        count = node > report->ops && node[-1]->region == (*node)->region ? count : 0;
        count += strcmp((*node)->op, op) == 0;
        most = count > most ? count : most;
    }
    return most;
}

/* The larger batch has enough activations to be worth repeating its norms. */
START_TEST(a_network_trains_to_the_same_bits_in_chains) {
    bool gated = _i % 2, large = _i / 2;
    ferry_program *program = network(large ? 24 : 2, gated);
    ferry_executor *chained = NULL, *plain = NULL;
    ASSERT_OK(
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 2), &chained, &error));
    ASSERT_OK(ferry_compile(program,
                            &FERRY_OPTIONS(.devices = "cpu", .threads = 2, .no_fusion = true),
                            &plain, &error));
    const ferry_report *report = ferry_executor_report(chained, "train");
    ck_assert_uint_eq(most_in_a_region(report, "batch_norm_grad"), 2);
    ck_assert_uint_eq(most_in_a_region(ferry_executor_report(plain, "train"), "batch_norm_grad"),
                      1);
    size_t repeated = 0;
    for (const ferry_op_report *const *node = report->ops; *node; node++) {
        repeated += (*node)->recomputed;
    }
    ck_assert_int_eq(repeated > 0, large);
    for (int step = 0; step < 2; step++) {
        float loss = run_entry(chained, "train", "loss");
        ck_assert_float_finite(loss);
        ck_assert_float_eq(loss, run_entry(plain, "train", "loss"));
    }
    assert_same_state(chained, plain);
    ferry_executor_destroy(chained);
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_chain_gives_the_bits_of_its_nodes, 1, 4);
    tcase_add_test(tests, a_variance_is_accurate_whatever_its_first_guess);
    tcase_add_loop_test(tests, a_network_trains_to_the_same_bits_in_chains, 0,
                        is_emulated() ? 2 : 4);
}
