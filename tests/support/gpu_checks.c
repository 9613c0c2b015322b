#include "tests/support/gpu_checks.h"

#include "diagnostics/cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__SANITIZE_THREAD__)
#define THREAD_SANITIZER 1
#elif defined(__has_feature)
#define THREAD_SANITIZER __has_feature(thread_sanitizer)
#else
#define THREAD_SANITIZER 0
#endif

/* In a process of its own, since the tests fork, and a runtime's threads do not survive that. */
static bool has_device(void) {
    pid_t child = fork();
    if (child == 0) {
        ferry_error error;
        device_set set;
        _exit(devices_open(&set, &FERRY_OPTIONS(.devices = "opencl"), NULL, &error) != FERRY_OK);
    }
    int status = 0;
    return waitpid(child, &status, 0) != child || !WIFEXITED(status) || WEXITSTATUS(status) == 0;
}

bool opencl_can_run(void) {
    bool can = !THREAD_SANITIZER && has_device();
    if (!can) {
        printf("Skipping the tests that run OpenCL: %s.\n",
               THREAD_SANITIZER ? "its runtime is not built for ThreadSanitizer"
                                : "there is no device, or no plugin");
        (void)fflush(stdout);
    }
    return can;
}

void gpu_add_op_cases(gpu_rig *rig, const char *pattern) {
    for (size_t at = 0; at < op_case_count(); at++) {
        if (glob_matches(pattern, op_case_row(at))) {
            (void)rig_add_case(rig, op_case_row(at));
        }
    }
}

static void add_rows(gpu_rig *rig, const char *const *rows, size_t count) {
    for (size_t at = 0; at < count; at++) {
        ck_assert(rig_add_case(rig, rows[at]));
    }
}

void gpu_add_large_products(gpu_rig *rig) {
    static const char *const rows[] = {
        "matmul [2,65,17] [2,17,129] : 0 0",
        "matmul [700,9] [700,66] : 1 0",
        "matmul [2,1,8,300] [3,9,300] : 0 1",
        "matmul [3,5000] [5000,2] : 0 0",
        "matmul [9,2100] [2100,10] : 0 0",
        "conv [2,16,7,6] [18,8,3,3] [18] : [1,1] [1,1] [1,1] [1,1] 2",
        "conv [1,32,4,3] [8,32,3,3] [8] : [1,1] [1,1] [1,1] [1,1] 1",
        "conv_input_grad [2,18,7,6] [18,8,3,3] : [1,1] [1,1] [1,1] [1,1] 2 [7,6]",
        "conv_weight_grad [7,18,7,6] [7,16,7,6] : [1,1] [1,1] [1,1] [1,1] 2 [3,3]",
        "conv [3,9,5,6] [10,9,1,1] [10] : [1,1] [0,0] [0,0] [1,1] 1",
        "dequantized_matmul [9,96] u8[70,102](0,56) : 0 0 0 1 8",
        "dequantized_matmul [9,70] bf16[70,33] : 0 0 0 0 0",
        "conv_input_grad [3,10,5,6] [10,9,1,1] : [1,1] [0,0] [0,0] [1,1] 1 [5,6]",
        "conv_weight_grad [3,10,5,6] [3,9,5,6] : [1,1] [0,0] [0,0] [1,1] 1 [1,1]",
    };
    add_rows(rig, rows, COUNT_OF(rows));
}

void gpu_add_narrow_cases(gpu_rig *rig, ferry_type type) {
    const char *name = ferry_type_name(type);
    const char *const rows[] = {
        "matmul [9,2100] [2100,10] : 0 0",
        "matmul [2,17,9] [2,17,12] : 1 0",
        "matmul [3,50] [2,50] : 0 1",
        "conv [2,16,7,6] [18,8,3,3] [18] : [1,1] [1,1] [1,1] [1,1] 2",
        "conv_input_grad [3,10,5,6] [10,9,1,1] : [1,1] [0,0] [0,0] [1,1] 1 [5,6]",
        "conv_weight_grad [3,10,5,6] [3,9,5,6] : [1,1] [0,0] [0,0] [1,1] 1 [1,1]",
        "dequantized_matmul [9,70] bf16[70,33] : 0 0 0 0 0",
        "dequantized_matmul [9,64] u8[10,68](0,56) : 0 0 0 1 8",
        "dequantized_matmul [4,64] u8[5,32](0,256) f32[5,2](0.01,0.05) u8[](8,9) : 1 32 4 1 0",
        "concat [3,2] [3,5] : 1",
        "tanh [67]",
        "cast [67](edges) : f32",
        "cast [67](-300,300) : i8",
        zone_format(&rig->zone, "cast f32[67](edges) : %s", name),
        zone_format(&rig->zone, "cast f32[4099](-0.0001,0.0001) : %s", name),
        zone_format(&rig->zone, "cast f32[4099](60000,70000) : %s", name),
    };
    rig->float_type = type;
    add_rows(rig, rows, COUNT_OF(rows));
    rig->float_type = FERRY_F32;
}

void gpu_add_large_cases(gpu_rig *rig) {
    static const char *const rows[] = {
        "sum [2,20000](0,2) : [1] 0",
        "mean [1100,2,3,5](0,2) : [0,2] 0",
        "max [3,2,4,2,5] : [0,2,4] 1",
        "argmax [3,1500](ties) : 1 0",
        "argmin [70,40](ties) : 0 0",
        "cumsum [2,1500](0,2) : 1",
        "softmax [3,1500] : 1",
        "log_softmax [2,90,35] : 1",
        "cross_entropy [300,5] i64[300](0,5)",
        "batch_norm [9,2,130](99,101) [2] [2] : 1e-5",
        "batch_norm [5,2,1700](99,101) [2] [2] : 1e-5",
        "batch_norm_grad [5,2,1700] [5,2,1700] [2] [2] [2](0.5,2) : 1e-5",
        "attention [2,70,40] [2,140,40] [2,140,70] [70,140](mask) : 0.2 0",
        "attention [70,8] [70,8] [70,8] : 0.5 1",
        "attention_grad [70,66] [70,65] [100,65] [100,66] [100](mask) : 0.1 1",
        "grouped_attention_grad [2,2,70,8] [2,2,70,8] [2,1,70,8] [2,1,70,8] : 0.3 1",
        "gather_grad [2,1100,2] i32[1100](-30,30) : 1 30",
        "layer_norm_grad [1100,5] [1100,5] [5] : 1e-5",
        "dequantize_blocks u8[8,18](0,256) : 2",
        "dequantize_blocks u8[8,20](0,256) : 3",
        "dequantize_blocks u8[8,22](0,256) : 6",
        "dequantize_blocks u8[8,24](0,256) : 7",
        "dequantize_blocks u8[8,34](0,256) : 8",
        "dequantize_blocks u8[8,144](0,256) : 12",
        "dequantize_blocks u8[8,176](0,256) : 13",
        "dequantize_blocks u8[8,210](0,256) : 14",
        "embedding_grad [600,3] i64[600](0,40) : 50",
        "adam [700] [700] [700] [700](0,2) f32[](0.1,0.5) i64[](1,3) : 0.9 0.999 1e-8 0",
    };
    add_rows(rig, rows, COUNT_OF(rows));
    gpu_add_large_products(rig);
}

/* ---- Fused groups ---- */

#define INNER(trial, op, attributes, ...)                                                          \
    TRIAL_NODE((trial), (op), (attributes), false, __VA_ARGS__)->outputs[0]
#define KEPT(trial, op, ...) TRIAL_NODE((trial), (op), NULL, true, __VA_ARGS__)->outputs[0]

static ferry_operand floats(trial *trial, ferry_shape shape) {
    return trial_input(trial, FERRY_F32, shape, -2, 2);
}

static void add_strided(gpu_rig *rig) {
    const ferry_shape shapes[] = {FERRY_SHAPE(300), FERRY_SHAPE(9, 31), FERRY_SHAPE(3, 4, 5, 6),
                                  FERRY_SHAPE(2, 3, 2, 2, 3, 2, 2, 2)};
    for (size_t at = 0; at < 4 * COUNT_OF(shapes); at++) {
        trial *trial = rig_add(rig, "a strided copy", true);
        (void)KEPT(trial, "copy",
                   trial_strided_input(trial, FERRY_F32, shapes[at % COUNT_OF(shapes)]));
    }
    /* More strides than a kernel has room for among its arguments. */
    trial *trial = rig_add(rig, "a long sum of views", true);
    ferry_operand sum = floats(trial, shapes[2]);
    for (int term = 0; term < 11; term++) {
        sum = INNER(trial, "add", NULL, sum, trial_strided_input(trial, FERRY_F32, shapes[2]));
    }
    (void)KEPT(trial, "neg", sum);
}

static void add_overwriting(gpu_rig *rig) {
    trial *trial = rig_add(rig, "two results, each over an input", true);
    ferry_operand a = floats(trial, FERRY_SHAPE(7, 45)), b = floats(trial, FERRY_SHAPE(7, 45));
    ferry_operand sum = KEPT(trial, "add", a, b);
    ferry_operand less = INNER(trial, "less", NULL, sum, floats(trial, FERRY_SHAPE(45)));
    ferry_operand chosen = KEPT(trial, "where", less, b, sum);
    trial->buffers[sum.buffer].overwrites = a.buffer;
    trial->buffers[chosen.buffer].overwrites = b.buffer;
}

static void add_inner_views(gpu_rig *rig) {
    trial *trial = rig_add(rig, "a mask made of one range, seen two ways", true);
    const ferry_attribute range[] = {INTEGER(FERRY_I64), INTEGER(12)};
    ferry_operand counts = trial_node(trial, "arange", range, false, NULL, 0)->outputs[0];
    ferry_operand down = {FERRY_I64, counts.buffer, FERRY_SHAPE(9, 1), {-1, 0}, .offset = 10};
    ferry_operand mask = INNER(trial, "less", NULL, down, counts);
    ferry_operand step = trial_input(trial, FERRY_I64, FERRY_SCALAR, 1, 9);
    ferry_operand gate = INNER(trial, "dropout", ATTRIBUTES(INTEGER(5), REAL(0.5)),
                               floats(trial, FERRY_SHAPE(3, 1, 12)), step);
    (void)KEPT(trial, "where", mask, gate, floats(trial, FERRY_SHAPE(3, 9, 12)));

    trial = rig_add(rig, "pairs of reals as complex numbers, and back", true);
    ferry_operand reals = INNER(trial, "neg", NULL, floats(trial, FERRY_SHAPE(6, 2)));
    ferry_operand numbers = {FERRY_C64, reals.buffer, FERRY_SHAPE(5), {1}, .offset = 1};
    numbers = INNER(trial, "complex_mul", &INTEGER(1), numbers,
                    trial_input(trial, FERRY_C64, FERRY_SHAPE(5), -2, 2));
    reals = (ferry_operand){FERRY_F32, numbers.buffer, FERRY_SHAPE(2, 5), {1, 2}, .offset = 0};
    (void)KEPT(trial, "mul", reals, floats(trial, FERRY_SHAPE(4, 2, 5)));
}

#define WINDOW(stride, pad)                                                                        \
    LIST(FERRY_SHAPE(stride, stride)), LIST(FERRY_SHAPE(pad, pad)), LIST(FERRY_SHAPE(pad, pad)),   \
        LIST(FERRY_SHAPE(1, 1)), INTEGER(1)

static void add_epilogues(gpu_rig *rig) {
    /* Tiles, tiles in parts, and dot products. */
    static const int64_t sizes[][3] = {{20, 30, 70}, {9, 2100, 10}, {3, 40, 5}};
    for (size_t at = 0; at < 2 * COUNT_OF(sizes); at++) {
        const int64_t *size = sizes[at / 2];
        trial *trial = rig_add(rig, "a product, its bias and its activation", true);
        ferry_operand product = TRIAL_NODE(trial, "matmul", ATTRIBUTES(INTEGER(0), INTEGER(0)),
                                           at % 2, floats(trial, FERRY_SHAPE(size[0], size[1])),
                                           floats(trial, FERRY_SHAPE(size[1], size[2])))
                                    ->outputs[0];
        ferry_operand bias = INNER(trial, "neg", NULL, floats(trial, FERRY_SHAPE(size[2])));
        (void)KEPT(trial, "relu", INNER(trial, "add", NULL, product, bias));
    }
    trial *trial = rig_add(rig, "a convolution that adds to its residual, in place", true);
    ferry_operand residual = floats(trial, FERRY_SHAPE(2, 9, 5, 4));
    ferry_operand y =
        INNER(trial, "conv", ATTRIBUTES(WINDOW(1, 1)), floats(trial, FERRY_SHAPE(2, 3, 5, 4)),
              floats(trial, FERRY_SHAPE(9, 3, 3, 3)), floats(trial, FERRY_SHAPE(9)));
    trial->buffers[KEPT(trial, "add", y, residual).buffer].overwrites = residual.buffer;

    trial = rig_add(rig, "batch norm in parts, whose statistics nothing reads", true);
    y = INNER(trial, "batch_norm", &REAL(1e-5), floats(trial, FERRY_SHAPE(3, 2, 1500)),
              floats(trial, FERRY_SHAPE(2)), floats(trial, FERRY_SHAPE(2)));
    (void)KEPT(trial, "relu", y);
}

/* Two rules, and lengths on both sides of a block's. */
static void add_update_group(gpu_rig *rig) {
    static const int64_t lengths[] = {1, 1025, 0, 1024, 7, 2100};
    trial *trial = rig_add(rig, "a group of updates", true);
    ferry_operand rate = trial_input(trial, FERRY_F32, FERRY_SCALAR, 0.1, 0.2);
    for (size_t at = 0; at < COUNT_OF(lengths); at++) {
        ferry_shape shape = FERRY_SHAPE(lengths[at]);
        const ferry_node *node = TRIAL_NODE(
            trial, "momentum", ATTRIBUTES(REAL(0.9), INTEGER(0), REAL(at % 3 == 1 ? 0.5 : 0)), true,
            floats(trial, shape), floats(trial, shape), floats(trial, shape), rate);
        trial->buffers[node->outputs[0].buffer].overwrites = node->inputs[0].buffer;
    }
}

static ferry_operand with_infinity(trial *trial, ferry_shape shape, int64_t at) {
    ferry_operand values = trial_input(trial, FERRY_F32, shape, 0.5, 2);
    ((float *)trial->data[values.buffer])[at] = INFINITY;
    return values;
}

/* The infinity meets padding, or a key that is out of sight, where the references stay finite. */
static void add_infinities(gpu_rig *rig) {
    for (int64_t channels = 2; channels <= 9; channels += 7) {
        ferry_shape x = FERRY_SHAPE(2, channels, 5, 5), y = FERRY_SHAPE(2, channels, 3, 3);
        ferry_shape w = FERRY_SHAPE(channels, channels, 3, 3);
        trial *trial = rig_add(rig, "an infinity beside padding", false);
        (void)TRIAL_NODE(trial, "conv", ATTRIBUTES(WINDOW(2, 1)), true, floats(trial, x),
                         with_infinity(trial, w, 0));
        (void)TRIAL_NODE(trial, "conv_input_grad",
                         ATTRIBUTES(WINDOW(2, 1), LIST(FERRY_SHAPE(5, 5))), true, floats(trial, y),
                         with_infinity(trial, w, 0));
        (void)TRIAL_NODE(trial, "conv_weight_grad",
                         ATTRIBUTES(WINDOW(2, 1), LIST(FERRY_SHAPE(3, 3))), true,
                         with_infinity(trial, y, 0), floats(trial, x));
    }
    trial *trial = rig_add(rig, "an infinity at a later key", false);
    ferry_shape rows = FERRY_SHAPE(6, 4), keys = FERRY_SHAPE(7, 4);
    (void)TRIAL_NODE(trial, "attention", ATTRIBUTES(REAL(0.5), INTEGER(1)), true,
                     floats(trial, rows), with_infinity(trial, keys, 27),
                     with_infinity(trial, keys, 20));
    (void)TRIAL_NODE(trial, "attention_grad", ATTRIBUTES(REAL(0.5), INTEGER(1)), true,
                     floats(trial, rows), floats(trial, rows), with_infinity(trial, keys, 27),
                     with_infinity(trial, keys, 24));
}

void gpu_add_fused_groups(gpu_rig *rig) {
    add_epilogues(rig);
    add_update_group(rig);
    add_infinities(rig);
    add_strided(rig);
    add_overwriting(rig);
    add_inner_views(rig);
}

/* ---- Indices out of range ---- */

void gpu_check_faults(gpu_rig *rig) {
    static const char *const cases[][2] = {
        {"cross_entropy [19,10] i64[19](-3,14)", "(cross_entropy): label out of range"},
        {"cross_entropy_grad [19] [19,10] i32[19](5,14)", "it must be 0 to 9"},
        {"embedding [7,3] i64[40](-2,7)", "(embedding): index out of range; it must be 0 to 6"},
        {"embedding_grad [11,3] i64[11](edges) : 7", "node 'embedding_grad_0'"},
        {"gather [3,5] i64[11](edges) : 1", "it must be -5 to 4"},
        {"gather_grad [3,20] i32[20](-9,9) : 1 5", "(gather_grad)"},
        {"gather_elements [4,6] i64[4,5](0,9) : 1", "(gather_elements)"},
        {"scatter [4,6] i64[4,5](-9,0) [4,5] : 1 1", "it must be -6 to 5"},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        ck_assert(rig_add_case(rig, cases[at][0]));
        rig_run_faulty(rig, cases[at][1]);
    }
}

void gpu_add_every_kernel(gpu_rig *rig) {
    gpu_add_op_cases(rig, "*");
    gpu_add_large_cases(rig);
    gpu_add_narrow_cases(rig, FERRY_F16);
    gpu_add_narrow_cases(rig, FERRY_BF16);
    gpu_add_fused_groups(rig);
}

void gpu_check_kernels(gpu_rig *rig) {
    gpu_add_every_kernel(rig);
    rig_run(rig);
    gpu_check_faults(rig);
}

/* ---- Whole models ---- */

static void assert_close_state(ferry_executor *got, ferry_executor *expected) {
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(expected, index)); index++) {
        float *ours = malloc(state->size), *theirs = malloc(state->size);
        ASSERT_OK(ferry_read_state(got, state->name, ours, state->size, &error));
        ASSERT_OK(ferry_read_state(expected, state->name, theirs, state->size, &error));
        for (size_t at = 0; state->type == FERRY_F32 && at < state->size / sizeof(float); at++) {
            if (!(fabsf(ours[at] - theirs[at]) <= 1e-4F * fmaxf(1, fabsf(theirs[at])))) {
                ck_abort_msg("%s[%zu] is %g, not %g", state->name, at, ours[at], theirs[at]);
            }
        }
        ck_assert(state->type == FERRY_F32 || memcmp(ours, theirs, state->size) == 0);
        free(ours);
        free(theirs);
    }
}

uint64_t gpu_check_training(const builtin *model, const char *devices, const char *options,
                            const char *black_list) {
    /* Adam would turn the rounding in a gradient near zero into a whole step. */
    ferry_program *program = net_create(model, FERRY_MOMENTUM, NULL);
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL);
    ferry_executor *on_device = compile_for(program, devices, options, black_list);
    for (int step = 0; step < 3; step++) {
        float expected = net_step(on_cpu, step), got = net_step(on_device, step);
        ck_assert_float_eq_tol(got, expected, 1e-5F * expected);
    }
    uint64_t internal = internal_bytes(on_device);
    assert_close_state(on_device, on_cpu);
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
    return internal;
}

void gpu_check_mixed_precision(const builtin *model, const char *device, const char *options,
                               ferry_precision precision) {
    ferry_program *program = net_create(model, FERRY_MOMENTUM, NULL);
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL), *on_device = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = device, .precision = precision, .strict = true),
                           options, &on_device, &error));
    float step = precision == FERRY_PRECISION_F16 ? 0x1p-10F : 0x1p-7F, most = 0;
    for (int at = 0; at < 3; at++) {
        float expected = net_step(on_cpu, at);
        float off = fabsf(net_step(on_device, at) - expected) / expected;
        most = off < most ? most : off;
        ck_assert_float_finite(off);
    }
    ck_assert_msg(most > 1e-6F && most < step, "the losses are off by %g", (double)most);
    ck_assert_uint_eq(internal_bytes(on_device), 0);
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
}
