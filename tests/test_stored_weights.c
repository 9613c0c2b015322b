/* Weights of 16 bits and in GGUF's blocks: their values, and that no f32 copy of them is made. */
#include "base/element.h"
#include "base/float_mode.h"
#include "kernels/cpu/simd.h"
#include "kernels/stored.h"
#include "tests/support/gpu_checks.h"
#include "tests/support/setups.h"
#include "tests/support/values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SAMPLE = 512, /* elements of each type in the fixture */
    INPUTS = 256,
    OUTPUTS = 1200,
    ROWS = 3,
    BLOCK_TYPES = 8
};

typedef struct sample {
    ferry_type type;
    ferry_block_type blocks; /* where the type is u8 */
    size_t size;
    uint8_t bytes[2 * SAMPLE];
    float values[SAMPLE];
} sample;

/* Each block type, with the gguf package's values; then f16 and bf16. */
static sample sample_at(int index) {
    static const ferry_block_type types[BLOCK_TYPES] = {
        FERRY_BLOCK_Q4_0, FERRY_BLOCK_Q4_1, FERRY_BLOCK_Q5_0, FERRY_BLOCK_Q5_1,
        FERRY_BLOCK_Q8_0, FERRY_BLOCK_Q4_K, FERRY_BLOCK_Q5_K, FERRY_BLOCK_Q6_K};
    sample made = {index == BLOCK_TYPES ? FERRY_F16 : FERRY_BF16, .size = sizeof made.bytes};
    if (index >= BLOCK_TYPES) {
        for (int at = 0; at < SAMPLE; at++) {
            element_set_real(made.type, made.bytes, at, sin(at));
            made.values[at] = (float)element_real(made.type, made.bytes, at);
        }
        return made;
    }
    FILE *file = fopen("tests/fixtures/blocks.bin", "rb");
    ck_assert_ptr_nonnull(file);
    for (int at = 0; at <= index; at++) {
        int64_t elements = 0, bytes = 0;
        ck_assert(ferry_block_size(types[at], &elements, &bytes));
        made = (sample){FERRY_U8, types[at], .size = (size_t)(SAMPLE / elements * bytes)};
        ck_assert(fread(made.bytes, made.size, 1, file) &&
                  fread(made.values, sizeof made.values, 1, file));
    }
    ck_assert_int_eq(fclose(file), 0);
    return made;
}

START_TEST(blocks_hold_what_the_gguf_package_reads) {
    sample given = sample_at(_i);
    ferry_entry *entry = scratch_begin();
    ferry_value bytes =
        ferry_constant(entry, FERRY_U8, FERRY_SHAPE((int64_t)given.size), given.bytes);
    assert_floats(elements_of(ferry_dequantize_blocks(bytes, given.blocks)), given.values, SAMPLE);
    scratch_end(entry);
    static const int64_t runs[][2] = {{0, SAMPLE}, {5, 3}, {31, 2}, {45, 400}, {256, 33}};
    for (size_t set = 0; simd_at(set); set++) {
        for (size_t run = 0; run < COUNT_OF(runs); run++) {
            float got[SAMPLE];
            simd_at(set)->widen(&(stored_floats){given.bytes, FERRY_U8, given.blocks}, runs[run][0],
                                runs[run][1], got);
            assert_floats(got, given.values + runs[run][0], (size_t)runs[run][1]);
        }
    }
}
END_TEST

static bool same_float(float a, float b) {
    return isnan(a) ? isnan(b) : bits_of_float(a) == bits_of_float(b);
}

/* Every number of 16 bits, and for the way back the floats on and beside each tie. */
START_TEST(sixteen_bits_convert_as_the_reference_does) {
    enum {
        COUNT = 1 << 16
    };
    static uint16_t all[COUNT], got[COUNT], expected[COUNT];
    static float wide[COUNT], exact[COUNT];
    ferry_type type = _i ? FERRY_BF16 : FERRY_F16;
    for (int at = 0; at < COUNT; at++) {
        all[at] = (uint16_t)at;
    }
    float_mode previous = float_mode_enter();
    elements_convert(FERRY_F32, exact, type, all, COUNT);
    size_t wrong = 0;
    for (size_t set = 0; simd_at(set); set++) {
        simd_at(set)->widen(&(stored_floats){(const uint8_t *)all, type, 0}, 0, COUNT, wide);
        for (int at = 0; at < COUNT; at++) {
            wrong += !same_float(wide[at], exact[at]);
        }
        for (uint32_t beside = 0; beside < 3; beside++) {
            for (int at = 0; at < COUNT; at++) {
                float tie = exact[at] / 2 + exact[(at + 1) % COUNT] / 2;
                wide[at] = float_from_bits(bits_of_float(tie) + beside - 1);
            }
            simd_at(set)->narrow(type, wide, COUNT, got);
            elements_convert(type, expected, FERRY_F32, wide, COUNT);
            for (int at = 0; at < COUNT; at++) {
                wrong +=
                    got[at] != expected[at] && !same_float((float)element_real(type, got, at),
                                                           (float)element_real(type, expected, at));
            }
        }
    }
    float_mode_set(previous);
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

/* ---- In programs ---- */

typedef struct outcome {
    float looked_up[ROWS * INPUTS], product[ROWS * OUTPUTS], gradient[ROWS * INPUTS];
    size_t memory;
} outcome;

/* A table that is tied to a dense layer, and some of its rows as another. */
static ferry_program *tied_layers(const sample *given, bool stored) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_type type = stored ? given->type : FERRY_F32;
    int64_t length = type == FERRY_U8 ? (int64_t)given->size / (SAMPLE / INPUTS) : INPUTS;
    ferry_value w = ferry_state(entry, "w", type, FERRY_SHAPE(OUTPUTS, length), FERRY_FILLED(0));
    w = type == FERRY_U8 ? ferry_dequantize_blocks(w, given->blocks) : ferry_cast(w, FERRY_F32);
    ferry_value ids = ferry_state(entry, "ids", FERRY_I64, FERRY_SHAPE(ROWS), FERRY_FILLED(0));
    ferry_output(ferry_embedding(w, ids), "looked_up");
    ferry_value x =
        ferry_parameter(entry, "x", FERRY_F32, FERRY_SHAPE(ROWS, INPUTS), FERRY_UNIFORM(-1, 1));
    ferry_value y = ferry_linear(x, w, FERRY_NONE);
    ferry_output(y, "product");
    ferry_value some = ferry_linear(x, ferry_slice(w, 0, 1, OUTPUTS - 4, 1), FERRY_NONE);
    ferry_value loss = ferry_add(ferry_sum(y, FERRY_AXES(0, 1), false),
                                 ferry_sum(ferry_abs(some), FERRY_AXES(0, 1), false));
    ferry_value gradient;
    ferry_gradients(loss, &x, 1, &gradient);
    ferry_output(gradient, "gradient");
    return program;
}

static void run_tied_layers(const sample *given, bool stored, const char *devices, outcome *got) {
    static uint8_t weights[sizeof(float) * OUTPUTS * INPUTS];
    size_t size = stored ? given->size : sizeof given->values;
    size_t copies = OUTPUTS * INPUTS / SAMPLE;
    for (size_t at = 0; at < copies; at++) {
        memcpy(weights + at * size, stored ? (const void *)given->bytes : given->values, size);
    }
    ferry_program *program = tied_layers(given, stored);
    /* The simulated NPU has no types of 16 bits by default. */
    bool strict = given->type == FERRY_U8 || !strstr(devices, "simnpu");
    ferry_options options = FERRY_OPTIONS(.devices = devices, .threads = 1, .strict = strict);
    ferry_executor *executor = NULL;
    size_t alignment = 0;
    ASSERT_OK(ferry_measure(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 1), &got->memory,
                            &alignment, &error));
    ASSERT_OK(compile_with(program, options, NULL, &executor, &error));
    const int64_t ids[ROWS] = {OUTPUTS - 1, 0, 7};
    ASSERT_OK(ferry_write_state(executor, "w", weights, copies * size, &error));
    ASSERT_OK(ferry_write_state(executor, "ids", ids, sizeof ids, &error));
    ferry_fetch fetches[] = {{"looked_up", got->looked_up, sizeof got->looked_up},
                             {"product", got->product, sizeof got->product},
                             {"gradient", got->gradient, sizeof got->gradient}};
    ASSERT_OK(ferry_run(executor, "step", NULL, 0, fetches, COUNT_OF(fetches), &error));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static void assert_near(const float *got, const float *expected, int64_t count) {
    ferry_operand like = operand_dense(FERRY_F32, &FERRY_SHAPE(count));
    ck_assert_double_le(op_case_deviation(&like, got, expected), 1e-5);
}

static void check_tied_layers(int index, const char *devices) {
    static outcome got, expected;
    sample given = sample_at(index);
    run_tied_layers(&given, false, "cpu", &expected);
    run_tied_layers(&given, true, devices, &got);
    assert_floats(got.looked_up, expected.looked_up, COUNT_OF(got.looked_up));
    assert_near(got.product, expected.product, COUNT_OF(got.product));
    assert_near(got.gradient, expected.gradient, COUNT_OF(got.gradient));
    ck_assert_uint_lt(got.memory, sizeof(float) * OUTPUTS * INPUTS);
}

START_TEST(layers_read_their_weights_as_stored) {
    check_tied_layers(_i, "cpu");
    check_tied_layers(_i, "simnpu,cpu");
}
END_TEST

/* Its inputs are small whole numbers, so that no type rounds the product. */
START_TEST(a_device_with_narrow_types_multiplies_stored_weights) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_value w = ferry_state(step, "w", FERRY_F16, FERRY_SHAPE(64, 64), FERRY_FILLED(3));
    ferry_value x = ferry_state(step, "x", FERRY_F32, FERRY_SHAPE(2, 64), FERRY_FILLED(2));
    ferry_value y = ferry_linear(x, ferry_cast(w, FERRY_F32), FERRY_NONE);
    ferry_output(ferry_max(y, FERRY_ALL_AXES, false), "most");
    ferry_executor *executor = NULL;
    ferry_options options =
        FERRY_OPTIONS(.devices = "simnpu", .strict = true,
                      .precision = _i ? FERRY_PRECISION_F16 : FERRY_PRECISION_F32);
    ASSERT_OK(compile_with(program, options, _i == 2 ? "simnpu.type=f16" : "simnpu.type=f32,f16",
                           &executor, &error));
    ck_assert_str_eq(op_named(executor, "step", "dequantized_matmul")->device, "simnpu");
    ck_assert_float_eq(run_entry(executor, "step", "most"), 2 * 3 * 64);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(such_layers_stay_on_a_gpu_device) {
    setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable", 1);
    check_tied_layers(_i ? BLOCK_TYPES + 1 : BLOCK_TYPES - 1, "opencl,cpu");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, blocks_hold_what_the_gguf_package_reads, 0, BLOCK_TYPES);
    tcase_add_loop_test(tests, sixteen_bits_convert_as_the_reference_does, 0, 2);
    tcase_add_loop_test(tests, layers_read_their_weights_as_stored, 0, BLOCK_TYPES + 2);
    tcase_add_loop_test(tests, a_device_with_narrow_types_multiplies_stored_weights, 0, 3);
    if (opencl_can_run()) {
        tcase_add_loop_test(tests, such_layers_stay_on_a_gpu_device, 0, 2);
    }
}
