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

void gpu_add_large_cases(gpu_rig *rig) {
    static const char *const rows[] = {
        "matmul [2,65,17] [2,17,129] : 0 0",
        "matmul [700,9] [700,66] : 1 0",
        "matmul [2,1,8,300] [3,9,300] : 0 1",
        "matmul [3,5000] [5000,2] : 0 0",
        "conv [2,16,7,6] [18,8,3,3] [18] : [1,1] [1,1] [1,1] [1,1] 2",
        "conv [1,32,4,3] [8,32,3,3] [8] : [1,1] [1,1] [1,1] [1,1] 1",
        "conv_input_grad [2,18,7,6] [18,8,3,3] : [1,1] [1,1] [1,1] [1,1] 2 [7,6]",
        "conv_weight_grad [7,18,7,6] [7,16,7,6] : [1,1] [1,1] [1,1] [1,1] 2 [3,3]",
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
        "layer_norm_grad [1100,5] [1100,5] [5] : 1e-5",
        "embedding_grad [600,3] i64[600](0,40) : 50",
        "adam [700] [700] [700] [700](0,2) f32[](0.1,0.5) i64[](1,3) : 0.9 0.999 1e-8 0",
    };
    for (size_t at = 0; at < COUNT_OF(rows); at++) {
        ck_assert(rig_add_case(rig, rows[at]));
    }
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
    ferry_operand down = {FERRY_I64, counts.buffer, FERRY_SHAPE(9, 1), {-1, 0}, 10};
    ferry_operand mask = INNER(trial, "less", NULL, down, counts);
    ferry_operand step = trial_input(trial, FERRY_I64, FERRY_SCALAR, 1, 9);
    ferry_operand gate = INNER(trial, "dropout", ATTRIBUTES(INTEGER(5), REAL(0.5)),
                               floats(trial, FERRY_SHAPE(3, 1, 12)), step);
    (void)KEPT(trial, "where", mask, gate, floats(trial, FERRY_SHAPE(3, 9, 12)));

    trial = rig_add(rig, "pairs of reals as complex numbers, and back", true);
    ferry_operand reals = INNER(trial, "neg", NULL, floats(trial, FERRY_SHAPE(6, 2)));
    ferry_operand numbers = {FERRY_C64, reals.buffer, FERRY_SHAPE(5), {1}, 1};
    numbers = INNER(trial, "complex_mul", &INTEGER(1), numbers,
                    trial_input(trial, FERRY_C64, FERRY_SHAPE(5), -2, 2));
    reals = (ferry_operand){FERRY_F32, numbers.buffer, FERRY_SHAPE(2, 5), {1, 2}, 0};
    (void)KEPT(trial, "mul", reals, floats(trial, FERRY_SHAPE(4, 2, 5)));
}

void gpu_add_fused_groups(gpu_rig *rig) {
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
