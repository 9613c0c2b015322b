/* Devices that compute in f16 or bf16, and loss scaling. */
#include "base/element.h"
#include "tests/support/nets.h"

#include <float.h>
#include <math.h>

static const char *const modes[] = {
    "simnpu.type=f16", "simnpu.type=f16 simnpu.mode=segment simnpu.schedule=eager",
    "simnpu.type=f16 simnpu.mode=fused simnpu.dense=1 simnpu.align=64"};

static ferry_executor *compile_in(ferry_precision precision, ferry_program *program,
                                  const char *options) {
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(
        program, FERRY_OPTIONS(.devices = "simnpu", .precision = precision, .strict = true),
        options, &executor, &error));
    return executor;
}

static ferry_executor *compile_half(ferry_program *program, const char *options) {
    return compile_in(FERRY_PRECISION_F16, program, options);
}

START_TEST(bulk_conversion_agrees_with_that_of_one_element) {
    ferry_type type = _i ? FERRY_BF16 : FERRY_F16;
    bool same = true;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        uint16_t half = (uint16_t)bits;
        uint16_t next = (uint16_t)(bits + 1);
        float wide = 0;
        elements_convert(FERRY_F32, &wide, type, &half, 1);
        double exact = element_real(type, &half, 0);
        same &= isnan(exact) ? isnan(wide) : wide == exact && !signbit(wide) == !signbit(exact);
        /* Each number, the tie with its neighbour, and both sides of that tie. */
        float tie = fabs(exact) == type_clamp(type, DBL_MAX)
                        ? copysignf(_i ? 0x1.ffp127F : 65520, wide)
                        : (float)((exact + element_real(type, &next, 0)) / 2);
        const float numbers[] = {
            wide, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie), wide * 1e9F, wide * 1e-9F};
        for (size_t at = 0; at < COUNT_OF(numbers); at++) {
            uint16_t results[2];
            elements_convert(type, &results[0], FERRY_F32, &numbers[at], 1);
            element_set_real(type, results, 1, numbers[at]);
            same &= results[0] == results[1];
        }
    }
    ck_assert(same);
}
END_TEST

START_TEST(a_half_device_declines_f32_unless_asked) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor = compile_for(program, "simnpu", modes[0], NULL);
    ck_assert_str_eq(op_named(executor, "train", "matmul")->reason,
                     "simnpu has no f32, and f16 precision was not asked for");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(half_the_bytes_cross_and_the_losses_stay_close) {
    static const builtin *const models[] = {&mlp_model, &llama_model, &dscnn_model};
    static const uint64_t parameters[] = {235146, 459392, 23756};
    ferry_program *program = net_create(models[_i], FERRY_SGD, NULL);
    ferry_executor *half = compile_half(program, modes[_i]);
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int step = 0; step < 3; step++) {
        float expected = net_step(cpu, step);
        ck_assert_float_eq_tol(net_step(half, step), expected, 5e-3F * expected);
    }
    /* Each of dscnn's nine batch norms runs on the CPU with its two weights. Its input, its result
     * and their gradients cross, at 32 rows of 64 channels and 25x5 places. */
    uint64_t norms = _i == 2 ? 9 : 0;
    ck_assert_uint_eq(internal_bytes(half),
                      2 * (2 * (parameters[_i] - norms * 2 * 64) + norms * 4 * 32 * 64 * 25 * 5));
    for (const ferry_residence_report *const *at = ferry_executor_report(half, "train")->residences;
         *at; at++) {
        ck_assert_str_eq((*at)->devices, "cpu");
    }
    ferry_executor_destroy(half);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

/* A device that also has f32 keeps the state, the updates, the statistics and the casts. */
START_TEST(bf16_trains_close_to_the_cpu_with_no_loss_scale) {
    static const builtin *const models[] = {&mlp_model, &llama_model, &dscnn_model};
    static const char *const devices[] = {
        "simnpu.type=bf16",     "simnpu.type=bf16 simnpu.mode=segment",
        "simnpu.type=bf16",     "simnpu.type=f32,bf16 simnpu.mode=segment",
        "simnpu.type=bf16,f32", "simnpu.type=f32,f16,bf16 simnpu.mode=fused"};
    ferry_program *program = net_create(models[_i % 3], FERRY_SGD, NULL);
    ferry_executor *narrow = compile_in(FERRY_PRECISION_BF16, program, devices[_i]);
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    bool rounded = false;
    for (int step = 0; step < 2; step++) {
        float expected = net_step(cpu, step), loss = net_step(narrow, step);
        ck_assert_float_eq_tol(loss, expected, 0x1p-7F * expected);
        rounded |= loss != expected;
    }
    ck_assert(rounded);
    ck_assert_int_eq(internal_bytes(narrow) == 0, _i >= 3);
    ck_assert(_i || internal_bytes(narrow) == UINT64_C(4) * 235146);
    ferry_executor_destroy(narrow);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(bf16_has_the_range_of_f32_and_eight_bits) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_value x = scalar_parameter(entry, "x", 259);
    ferry_value mask = ferry_full(entry, FERRY_F32, FERRY_SHAPE(4096), -FLT_MAX);
    ferry_output(times(x, 0x1p20), "large");
    ferry_output(ferry_max(ferry_add(mask, x), FERRY_ALL_AXES, false), "masked");
    ferry_executor *executor = compile_in(FERRY_PRECISION_BF16, program, "simnpu.type=bf16");
    ck_assert_float_eq(run_entry(executor, "run", "large"), 260 * 0x1p20F);
    ck_assert_float_eq(run_entry(executor, "run", "masked"), -0x1.fep127F);
    ferry_executor_destroy(executor);
    executor = compile_for(program, "simnpu", "simnpu.type=bf16", NULL);
    ck_assert_str_eq(op_named(executor, "run", "mul")->reason,
                     "simnpu has no f32, and bf16 precision was not asked for");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_weight_that_an_entry_only_reads_crosses_once_for_each_change) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value w = scalar_parameter(ferry_entry_create(program, "change"), "w", 1);
    ferry_add_(w, ferry_scalar(w, 0x1p-12));
    ferry_output(times(scalar_parameter(ferry_entry_create(program, "read"), "w", 1), 2), "y");
    ferry_executor *executor = compile_half(program, modes[_i]);
    /* Each change is too small for f16, but four add up to its last place. */
    const float results[] = {2, 2, 2 + 0x1p-9F, 2 + 0x1p-9F};
    for (size_t step = 0; step < COUNT_OF(results); step++) {
        run_entry(executor, "change", NULL);
        for (int round = 0; round < 2; round++) {
            uint64_t repair = 0;
            ck_assert_float_eq(run_entry(executor, "read", "y"), results[step]);
            ferry_executor_traffic(executor, NULL, &repair);
            ck_assert_uint_eq(repair + internal_bytes(executor), round ? 0 : 2);
        }
    }
    write_f32(executor, "w", 3);
    ck_assert_float_eq(run_entry(executor, "read", "y"), 6);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(state_written_through_views_keeps_its_digits) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value s = ferry_state(ferry_entry_create(program, "run"), "s", FERRY_F32, FERRY_SHAPE(3),
                                FERRY_FILLED(4097));
    ferry_add_(ferry_slice(s, 0, 0, 1, 1), ferry_scalar(s, 1));
    ferry_add_(ferry_slice(s, 0, 1, 2, 1), ferry_scalar(s, 2));
    ferry_executor *executor = compile_half(program, modes[0]);
    run_entry(executor, "run", NULL);
    float after[3];
    ASSERT_OK(ferry_read_state(executor, "s", after, sizeof after, &error));
    ASSERT_FLOATS(after, 4098, 4099, 4097);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* The small fill is folded into a constant, and the large one is not. */
START_TEST(a_mask_beyond_f16_stays_finite) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_value mask = ferry_full(entry, FERRY_F32, FERRY_SHAPE(_i ? 4096 : 4), -1e9);
    ferry_output(ferry_max(ferry_add(mask, scalar_parameter(entry, "x", 0)), FERRY_ALL_AXES, false),
                 "y");
    ferry_executor *executor = compile_half(program, modes[0]);
    ck_assert_float_eq(run_entry(executor, "run", "y"), -65504);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_divisor_beyond_f16_is_not_rounded_down) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value x = scalar_parameter(ferry_entry_create(program, "run"), "x", 50000);
    ferry_output(ferry_div(x, ferry_scalar(x, 1e6)), "y");
    ferry_executor *executor = compile_half(program, modes[0]);
    ck_assert_float_eq_tol(run_entry(executor, "run", "y"), 0.05F, 1e-4F);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_statistic_that_overflows_skips_the_step) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value y =
        ferry_batch_norm_layer(ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(2, 1)), "norm", true);
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    sgd.loss_scale = 1;
    ferry_minimize(ferry_mean(y, FERRY_ALL_AXES, false), &sgd);
    ferry_executor *executor = compile_half(program, modes[0]);
    ASSERT_OK(ferry_run(executor, "train", &(ferry_feed){"x", (float[]){-3e20F, 3e20F}, 8}, 1, NULL,
                        0, &error));
    ck_assert(read_f32(executor, "norm.running_var") == 1 && read_f32(executor, "norm.bias") == 0);
    ASSERT_OK(
        ferry_run(executor, "train", &(ferry_feed){"x", (float[]){1, 3}, 8}, 1, NULL, 0, &error));
    ck_assert_float_eq_tol(read_f32(executor, "norm.running_var"), 1.1F, 1e-3F);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static ferry_value normalise(ferry_value x, int kind) {
    ferry_value squares = kind == 3 ? ferry_pow(x, ferry_scalar(x, 2)) : ferry_mul(x, x);
    switch (kind) {
    case 0:
        return ferry_batch_norm_layer(x, "norm", true);
    case 1:
        return ferry_batch_norm_inference(
            x, FERRY_NONE, FERRY_NONE, 1e-5,
            ferry_state(x.entry, "mean", FERRY_F32, FERRY_SHAPE(4), FERRY_FILLED(0)),
            ferry_state(x.entry, "variance", FERRY_F32, FERRY_SHAPE(4), FERRY_FILLED(1e6)));
    case 2:
    case 3:
        return ferry_mul(x, ferry_rsqrt(ferry_mean(squares, FERRY_AXES(1), true)));
    case 4:
        return ferry_layer_norm_layer(x, "norm", 1e-5);
    default:
        return ferry_rms_norm_layer(x, "norm", 1e-5);
    }
}

/* The device lacks the norms of rows, so that their decompositions are on offer. */
START_TEST(variances_beyond_f16_train_as_on_the_cpu) {
    static const float rows[] = {900, -300, 50,   700,  -800, 400,  1000, -20,
                                 100, 950,  -600, -900, 500,  -750, 30,   250};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value x = ferry_constant(train, FERRY_F32, FERRY_SHAPE(4, 4), rows);
    ferry_value y = normalise(ferry_dense_no_bias(x, "body", 4), _i);
    ferry_value loss = ferry_mse(y, times(x, 0.001));
    ferry_output(loss, "loss");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    sgd.loss_scale = 32;
    ferry_minimize(loss, &sgd);
    ferry_executor *half = NULL;
    ASSERT_OK(compile_with(
        program, FERRY_OPTIONS(.devices = "simnpu", .precision = FERRY_PRECISION_F16),
        "simnpu.type=f16 simnpu.ops=batch*,m*,add,sub,div,pow,neg,sum,rsqrt,copy", &half, &error));
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    for (int step = 0; step < 5; step++) {
        float expected = run_entry(cpu, "train", "loss");
        ck_assert_float_eq_tol(run_entry(half, "train", "loss"), expected, 5e-3F * expected);
    }
    ck_assert_float_eq(read_f32(half, "optimizer.loss_scale"), 32);
    ck_assert_str_eq(op_named(half, "train", "body/matmul")->device, "simnpu");
    ferry_executor_destroy(half);
    ferry_executor_destroy(cpu);
    ferry_program_destroy(program);
}
END_TEST

/* The gradient is the square of x. */
static ferry_program *create_slope(double loss_scale) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value seen = ferry_state(train, "seen", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(4096));
    /* In f16, a step of 1 would be lost. */
    ferry_assign(seen, ferry_add(ferry_abs(seen), ferry_scalar(seen, 1)));
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SCALAR);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 1);
    optimizer.loss_scale = loss_scale;
    ferry_minimize(ferry_mul(ferry_mul(scalar_parameter(train, "w", 0), x), x), &optimizer);
    return program;
}

static void feed(ferry_executor *executor, float x) {
    ASSERT_OK(ferry_run(executor, "train", &(ferry_feed){"x", &x, sizeof x}, 1, NULL, 0, &error));
}

START_TEST(scaling_saves_small_gradients_and_skips_a_step_that_overflows) {
    ferry_program *plain = create_slope(0);
    ferry_executor *executor = compile_half(plain, modes[_i]);
    feed(executor, 0x1p-14F);
    ck_assert_float_eq(read_f32(executor, "w"), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(plain);

    ferry_program *program = create_slope(32768);
    executor = compile_half(program, modes[_i]);
    feed(executor, 0x1p-14F);
    for (int skipped = 0; skipped <= 2; skipped++) {
        ck_assert_float_eq(read_f32(executor, "optimizer.loss_scale"), (float)(32768 >> skipped));
        ck_assert(read_f32(executor, "w") == -0x1p-28F &&
                  read_f32(executor, "optimizer.velocity.w") == 0x1p-28F &&
                  read_f32(executor, "seen") == 4097);
        feed(executor, 2);
    }
    ck_assert(read_f32(executor, "w") == -4 && read_f32(executor, "seen") == 4098);
    ASSERT_OK(ferry_write_state(executor, "optimizer.finite_steps", &(int64_t){1999}, 8, &error));
    feed(executor, 1);
    ck_assert_float_eq(read_f32(executor, "optimizer.loss_scale"), 16384);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_device_with_f32_too_scales_the_loss_itself) {
    ferry_program *program = create_slope(32768);
    ferry_executor *executor = compile_half(program, "simnpu.type=f32,f16 simnpu.mode=fused");
    feed(executor, 0x1p-14F);
    feed(executor, 2); /* overflows */
    ck_assert_uint_eq(internal_bytes(executor), 0);
    ck_assert(read_f32(executor, "w") == -0x1p-28F && read_f32(executor, "seen") == 4097);
    ck_assert_float_eq(read_f32(executor, "optimizer.loss_scale"), 16384);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bulk_conversion_agrees_with_that_of_one_element, 0, 2);
    tcase_add_loop_test(tests, bf16_trains_close_to_the_cpu_with_no_loss_scale, 0, 6);
    tcase_add_test(tests, bf16_has_the_range_of_f32_and_eight_bits);
    tcase_add_test(tests, a_device_with_f32_too_scales_the_loss_itself);
    tcase_add_test(tests, state_written_through_views_keeps_its_digits);
    tcase_add_loop_test(tests, a_mask_beyond_f16_stays_finite, 0, 2);
    tcase_add_test(tests, a_statistic_that_overflows_skips_the_step);
    tcase_add_loop_test(tests, variances_beyond_f16_train_as_on_the_cpu, 0, 6);
    tcase_add_test(tests, a_divisor_beyond_f16_is_not_rounded_down);
    tcase_add_test(tests, a_half_device_declines_f32_unless_asked);
    tcase_add_loop_test(tests, half_the_bytes_cross_and_the_losses_stay_close, 0, COUNT_OF(modes));
    tcase_add_loop_test(tests, a_weight_that_an_entry_only_reads_crosses_once_for_each_change, 0,
                        COUNT_OF(modes));
    tcase_add_loop_test(tests, scaling_saves_small_gradients_and_skips_a_step_that_overflows, 0,
                        COUNT_OF(modes));
}
