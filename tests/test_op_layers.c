/* Layers and ops in compiled programs, on the CPU and on the simulated NPU. */
#include "base/layout.h"
#include "tests/support/test.h"

#include <math.h>

static ferry_executor *compile_with(ferry_program *program, const ferry_options *options) {
    ferry_executor *executor;
    ASSERT_OK(ferry_compile(program, options, &executor, &error));
    return executor;
}

static ferry_executor *on_cpu(ferry_program *program) {
    return compile_with(program, &FERRY_OPTIONS(.devices = "cpu"));
}

static void run(ferry_executor *executor, const char *entry, const void *x, size_t x_size, void *y,
                size_t y_size) {
    ASSERT_OK(ferry_run(executor, entry, &(ferry_feed){"x", x, x_size}, 1,
                        &(ferry_fetch){"y", y, y_size}, 1, &error));
}

typedef struct declared {
    const char *name, *shape;
    ferry_state_role role;
    double mean, deviation;
} declared;

static void check_variable(ferry_executor *executor, size_t index, const declared *expected) {
    static float numbers[8192];
    const ferry_state_info *info = ferry_executor_state(executor, index);
    ck_assert(info && info->size <= sizeof numbers);
    ck_assert_str_eq(info->name, expected->name);
    phrase shape = shape_phrase(&info->shape);
    ck_assert_str_eq(shape.text, expected->shape);
    ck_assert_int_eq(info->role, expected->role);
    ASSERT_OK(ferry_read_state(executor, info->name, numbers, info->size, &error));
    double squares = 0;
    int64_t count = ferry_shape_count(&info->shape);
    for (int64_t at = 0; at < count; at++) {
        squares += pow(numbers[at] - expected->mean, 2);
    }
    /* Four standard errors of a normal sample's deviation. */
    ck_assert_double_le(fabs(sqrt(squares / (double)count) - expected->deviation),
                        4 * expected->deviation / sqrt(2 * (double)count));
}

START_TEST(layers_declare_pytorchs_parameters) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value tokens = ferry_input(entry, "x", FERRY_I64, FERRY_SHAPE(2, 6, 5));
    ferry_value x = ferry_embedding(ferry_embedding_table(entry, "words", 300, 16, 0.02), tokens);
    x = ferry_conv_layer(x, "conv", 200, &FERRY_WINDOW(.size = FERRY_SHAPE(3, 1), .groups = 2),
                         true);
    x = ferry_dense(ferry_batch_norm_layer(x, "batch", true), "dense", 400);
    x = ferry_dense_no_bias(ferry_layer_norm_layer(x, "layer", 1e-5), "head", 10);
    ferry_output(ferry_rms_norm_layer(x, "rms", 1e-5), "y");
    /* Uniform within 1 / sqrt(inputs) has the deviation 1 / sqrt(3 * inputs). */
    const declared variables[] = {
        {"words.weight", "[300, 16]", FERRY_ROLE_PARAMETER, 0, 0.02},
        {"conv.weight", "[200, 3, 3, 1]", FERRY_ROLE_PARAMETER, 0, 1 / sqrt(3 * 9)},
        {"conv.bias", "[200]", FERRY_ROLE_PARAMETER, 0, 1 / sqrt(3 * 9)},
        {"batch.weight", "[200]", FERRY_ROLE_PARAMETER, 1, 0},
        {"batch.bias", "[200]", FERRY_ROLE_PARAMETER, 0, 0},
        {"batch.running_mean", "[200]", FERRY_ROLE_STATE, 0, 0},
        {"batch.running_var", "[200]", FERRY_ROLE_STATE, 1, 0},
        {"dense.weight", "[400, 16]", FERRY_ROLE_PARAMETER, 0, 1 / sqrt(3 * 16)},
        {"dense.bias", "[400]", FERRY_ROLE_PARAMETER, 0, 1 / sqrt(3 * 16)},
        {"layer.weight", "[400]", FERRY_ROLE_PARAMETER, 1, 0},
        {"layer.bias", "[400]", FERRY_ROLE_PARAMETER, 0, 0},
        {"head.weight", "[10, 400]", FERRY_ROLE_PARAMETER, 0, 1 / sqrt(3 * 400)},
        {"rms.weight", "[10]", FERRY_ROLE_PARAMETER, 1, 0},
    };
    ferry_executor *executor = on_cpu(program);
    for (size_t index = 0; index < COUNT_OF(variables); index++) {
        check_variable(executor, index, &variables[index]);
    }
    ck_assert_ptr_null(ferry_executor_state(executor, COUNT_OF(variables)));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

enum {
    DROPOUT_COUNT = 4000
};

static int differences(const float *a, const float *b) {
    int count = 0;
    for (int at = 0; at < DROPOUT_COUNT; at++) {
        count += a[at] != b[at];
    }
    return count;
}

/* Two independent masks that each drop a quarter differ in 3/8 of their places. */
static void assert_independent(const float *a, const float *b) {
    ck_assert_double_eq_tol(differences(a, b), DROPOUT_COUNT * 0.375, 130);
}

START_TEST(dropout_masks_are_independent_and_reach_the_gradient) {
    static float x[DROPOUT_COUNT], zeros[DROPOUT_COUNT], previous[DROPOUT_COUNT];
    static float y[3][DROPOUT_COUNT];
    ferry_program *program = ferry_program_create(7, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value input = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(DROPOUT_COUNT));
    ferry_value rows[] = {ferry_dropout(input, "first", 0.25), ferry_dropout(input, "second", 0.25),
                          FERRY_NONE};
    ferry_gradients(ferry_sum(rows[0], FERRY_ALL_AXES, false), &input, 1, &rows[2]);
    ferry_output(ferry_concat(rows, 3, 0), "y");
    ferry_executor *executor = on_cpu(program);
    for (int at = 0; at < DROPOUT_COUNT; at++) {
        x[at] = 1;
    }
    for (int step = 0; step < 3; step++) {
        run(executor, "train", x, sizeof x, y, sizeof y);
        ck_assert_double_eq_tol(differences(y[0], zeros), DROPOUT_COUNT * 0.75, 120);
        ck_assert_int_eq(differences(y[0], y[2]), 0);
        assert_independent(y[0], y[1]);
        if (step > 0) {
            assert_independent(y[0], previous);
        }
        memcpy(previous, y[0], sizeof previous);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static void train(ferry_value loss, ferry_algorithm algorithm) {
    ferry_optimizer optimizer = ferry_optimizer_defaults(algorithm, 0.05);
    optimizer.weight_decay = 0.01;
    optimizer.epsilon = 1e-3; /* keeps Adam from magnifying the rounding of a gradient near 0 */
    ferry_output(loss, "y");
    ferry_minimize(loss, &optimizer);
}

static const int64_t tokens[2][4] = {{3, 1, 4, 1}, {5, 2, 6, 5}};

/* The losses of some steps, which must fall, and match the CPU's. */
static void assert_follows_cpu(ferry_program *program, ferry_executor *executor, double tolerance) {
    ferry_executor *cpu = on_cpu(program);
    float losses[4], expected;
    for (size_t step = 0; step < COUNT_OF(losses); step++) {
        run(cpu, "train", tokens, sizeof tokens, &expected, sizeof expected);
        run(executor, "train", tokens, sizeof tokens, &losses[step], sizeof(float));
        ck_assert_double_le(fabsf(losses[step] - expected), tolerance * expected);
    }
    ck_assert_float_lt(losses[3], losses[0]);
    ferry_executor_destroy(cpu);
}

static ferry_value rotated(ferry_value x) {
    ferry_value turns =
        ferry_parameter(x.entry, "turns", FERRY_F32, FERRY_SHAPE(4, 4, 2), FERRY_UNIFORM(-1, 1));
    ferry_value pairs = ferry_view_as_complex(ferry_view(x, FERRY_SHAPE(2, 4, 4, 2)));
    pairs = ferry_mul(pairs, ferry_view_as_complex(turns));
    return ferry_view(ferry_view_as_real(pairs), ferry_shape_of(x));
}

START_TEST(a_device_of_primitives_runs_every_compound_op) {
    static const char *const primitives[] = {
        "simnpu.ops=copy,full,arange,cast,add,sub,mul,div,neg,sign,maximum,exp,log,sqrt,tanh,erf,"
        "equal,"
        "less,less_equal,where,matmul,sum,max,embedding,embedding_grad,gather_elements"};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value ids = ferry_input(entry, "x", FERRY_I64, FERRY_SHAPE(2, 4));
    ferry_value table = ferry_embedding_table(entry, "words", 7, 8, 1);
    ferry_value x = ferry_rms_norm_layer(ferry_embedding(table, ids), "rms", 1e-5);
    x = ferry_attention(rotated(x), x, x, FERRY_NONE, 0.35, true);
    x = ferry_gelu(ferry_layer_norm_layer(x, "layer", 1e-5));
    x = ferry_silu(ferry_batch_norm_layer(ferry_relu(x), "batch", true));
    train(ferry_cross_entropy(ferry_linear(x, table, FERRY_NONE), ids), (ferry_algorithm)_i);
    ferry_executor *executor =
        compile_with(program, &FERRY_OPTIONS(.devices = "simnpu", .device_options = primitives,
                                             .device_option_count = 1, .strict = true));
    assert_follows_cpu(program, executor, 1e-4);
    ck_assert_uint_eq(ferry_executor_report(executor, "train")->traffic.internal, 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* The labels are computed, so that only a kernel can find the fault. */
START_TEST(a_label_out_of_range_fails_the_step_decomposed_or_not) {
    static const char *const options[] = {
        "simnpu.schedule=lazy", "simnpu.ops=copy,sub,neg,less,where,log_softmax,gather_elements"};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value labels = ferry_neg(ferry_input(entry, "x", FERRY_I64, FERRY_SCALAR));
    ferry_value logits = ferry_state(entry, "logits", FERRY_F32, FERRY_SHAPE(3), FERRY_FILLED(0));
    ferry_output(ferry_cross_entropy_each(logits, labels), "y");
    ferry_executor *executor =
        compile_with(program, &FERRY_OPTIONS(.devices = "simnpu", .device_options = &options[_i],
                                             .device_option_count = 1, .strict = true));
    for (int64_t label = -1; label <= 3; label++) {
        int64_t x = -label;
        float loss;
        ferry_status status = ferry_run(executor, "train", &(ferry_feed){"x", &x, sizeof x}, 1,
                                        &(ferry_fetch){"y", &loss, sizeof loss}, 1, NULL);
        ck_assert_int_eq(status, label >= 0 && label < 3 ? FERRY_OK : FERRY_ERROR_DATA);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, layers_declare_pytorchs_parameters);
    tcase_add_test(tests, dropout_masks_are_independent_and_reach_the_gradient);
    tcase_add_loop_test(tests, a_device_of_primitives_runs_every_compound_op, FERRY_SGD,
                        algorithm_count());
    tcase_add_loop_test(tests, a_label_out_of_range_fails_the_step_decomposed_or_not, 0, 2);
}
