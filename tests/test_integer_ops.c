/* Random programs in the QDQ form. Every scale is a power of two, so floats are exact too, and the
 * integer ops that the compiler finds must give the very bits of the program as it was written. */
#include "base/random.h"
#include "graph/ops/rules.h"
#include "tests/support/test.h"

#include <ferry/ferry.h>

enum {
    PROGRAMS = 300,
    STEPS = 7,
    MOST_ELEMENTS = 1024
};

typedef struct drawing {
    ferry_entry *entry;
    uint64_t seed, draws;
    ferry_value results[STEPS + 1];
    size_t result_count;
} drawing;

/* A real tensor, and the scale of its levels. */
typedef struct activation {
    ferry_value real;
    float scale;
} activation;

static int64_t draw(drawing *program, int64_t count) {
    return (int64_t)(random_bits(program->seed, program->draws++) >> 8) % count;
}

static ferry_value integers(drawing *program, ferry_type type, ferry_shape shape, int64_t low,
                            int64_t count) {
    int32_t room[MOST_ELEMENTS];
    for (int64_t at = 0; at < ferry_shape_count(&shape); at++) {
        element_set_integer(type, room, at, low + draw(program, count));
    }
    return ferry_constant(program->entry, type, shape, room);
}

static ferry_value real_constant(const drawing *program, float number) {
    return ferry_constant(program->entry, FERRY_F32, FERRY_SCALAR, &number);
}

/* Few forms are drawn, so that a tensor is often quantised again in the form that it had. */
static activation fake_quantize(drawing *program, ferry_value x) {
    float scale = draw(program, 3) ? 0.25F : 0.125F;
    ferry_value zero = draw(program, 4) ? integers(program, FERRY_U8, FERRY_SCALAR, 120, 1)
                                        : integers(program, FERRY_I8, FERRY_SCALAR, -9, 20);
    ferry_value scales = real_constant(program, scale);
    ferry_value levels = ferry_quantize(x, scales, zero, 0, 0, 0);
    return (activation){ferry_dequantize(levels, scales, zero, 0, 0, false), scale};
}

/* Draws weights, and a bias that may be in the units of their sums, in others, real or absent. */
static ferry_value draw_weights(drawing *program, activation x, ferry_shape shape, int axis,
                                ferry_value *bias) {
    ferry_shape channels = FERRY_SHAPE(shape.dims[axis]);
    bool own_axis = draw(program, 5);
    axis = own_axis ? axis : !axis;
    ferry_shape groups = draw(program, 2) ? FERRY_SHAPE(shape.dims[axis]) : FERRY_SCALAR;
    float scales[MOST_ELEMENTS], units[MOST_ELEMENTS];
    for (int64_t at = 0; at < ferry_shape_count(&groups); at++) {
        scales[at] = draw(program, 2) ? 0.0625F : 0.03125F;
        units[at] = scales[at] * x.scale;
    }
    ferry_value levels = integers(program, FERRY_I32, channels, -200, 400);
    int64_t kind = own_axis ? draw(program, 5) : 4;
    ferry_value unit = kind < 2 ? ferry_constant(program->entry, FERRY_F32, groups, units)
                                : real_constant(program, 0.03125F);
    *bias = kind < 3    ? ferry_dequantize(levels, unit, FERRY_NONE, 0, 0, false)
            : kind == 3 ? ferry_mul(ferry_cast(levels, FERRY_F32), unit)
                        : FERRY_NONE;
    levels = integers(program, FERRY_I8, shape, -12, 25);
    return ferry_dequantize(levels, ferry_constant(program->entry, FERRY_F32, groups, scales),
                            integers(program, FERRY_I8, groups, -2, 5), axis, 0, false);
}

static ferry_value convolve(drawing *program, activation x) {
    int64_t channels = length_of(x.real, 1), groups = draw(program, 2) ? channels : 1;
    int64_t size = draw(program, 2) ? 3 : 1, filters = groups > 1 ? channels : 1 + draw(program, 4);
    ferry_value bias;
    ferry_value w =
        draw_weights(program, x, FERRY_SHAPE(filters, channels / groups, size, size), 0, &bias);
    return ferry_conv(x.real, w, bias,
                      &FERRY_WINDOW(.padding = FERRY_SHAPE(size / 2), .groups = groups));
}

static ferry_value multiply(drawing *program, activation x) {
    int64_t depth = length_of(x.real, -1), columns = 1 << draw(program, 3);
    ferry_value bias;
    if (draw(program, 2)) {
        ferry_value w = draw_weights(program, x, FERRY_SHAPE(columns, depth), 0, &bias);
        return ferry_linear(x.real, w, bias);
    }
    ferry_value y =
        ferry_matmul(x.real, draw_weights(program, x, FERRY_SHAPE(depth, columns), 1, &bias));
    return bias.id ? ferry_add(bias, y) : y;
}

static ferry_value view(drawing *program, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    int axis = (int)draw(program, 4), other = (int)draw(program, 4);
    switch (draw(program, 4)) {
    case 0:
        return ferry_transpose(x, axis, other);
    case 1:
        return ferry_slice(x, axis, shape.dims[axis] / 2, shape.dims[axis], 1);
    case 2:
        return flipped(x, axis);
    default:
        return ferry_reshape(
            x, shape_with(shape_with(shape, axis, shape.dims[other]), other, shape.dims[axis]));
    }
}

static bool is_power_of_two(int64_t number) {
    return (number & (number - 1)) == 0;
}

static ferry_value draw_op(drawing *program, activation x, activation earlier) {
    ferry_shape shape = ferry_shape_of(x.real), other = ferry_shape_of(earlier.real);
    int64_t choice = draw(program, 10);
    if (choice < 3) {
        return convolve(program, x);
    }
    if (choice < 5 && shape_broadcast(&shape, &other, &other)) {
        return ferry_add(x.real, earlier.real);
    }
    if (choice == 5 && shape.dims[2] > 1 && shape.dims[3] > 1) {
        return ferry_max_pool(x.real, &FERRY_WINDOW(.size = FERRY_SHAPE(2)));
    }
    if (choice == 6 && is_power_of_two(shape_count_after(&shape, 1))) {
        return ferry_mean(x.real, FERRY_AXES(2, 3), true);
    }
    if (choice == 7) {
        return ferry_gather(x.real, 1,
                            integers(program, FERRY_I32, FERRY_SHAPE(2), 0, shape.dims[1]));
    }
    return choice == 8 ? multiply(program, x) : x.real;
}

static void draw_program(drawing *program, ferry_value input) {
    activation x = fake_quantize(program, input), earlier = x;
    for (int step = 0; step < STEPS; step++) {
        activation seen = {draw(program, 4) ? x.real : view(program, x.real), x.scale};
        ferry_value y = draw_op(program, seen, earlier);
        if (!draw(program, 8)) {
            program->results[program->result_count++] = y;
        }
        y = draw(program, 5) ? y : view(program, y);
        int64_t kind = draw(program, 4);
        y = kind == 0   ? ferry_relu(y)
            : kind == 1 ? ferry_clamp(y, real_constant(program, -1.3F), real_constant(program, 6))
                        : y;
        earlier = draw(program, 2) ? x : earlier;
        x = fake_quantize(program, y);
    }
    program->results[program->result_count++] = x.real;
}

static ferry_value joined(const drawing *program) {
    ferry_value parts[STEPS + 1];
    for (size_t at = 0; at < program->result_count; at++) {
        parts[at] = ferry_reshape(program->results[at], FERRY_SHAPE(-1));
    }
    return ferry_concat(parts, program->result_count, 0);
}

/* Adds to `counts` how many nodes of each of `ops` the program compiles to. */
static void check_program(uint64_t seed, const char *const *ops, int *counts) {
    static float got[(STEPS + 1) * MOST_ELEMENTS];
    ferry_shape shape = FERRY_SHAPE(2, 3, 4, 4);
    float input[2 * 3 * 4 * 4];
    for (size_t at = 0; at < COUNT_OF(input); at++) {
        input[at] = (float)(40 * random_uniform(~seed, at) - 20);
    }
    ferry_program *program = ferry_program_create(0, NULL),
                  *written = ferry_program_create(0, NULL);
    drawing compiled = {ferry_entry_create(program, "run"), .seed = seed};
    drawing evaluated = {ferry_entry_create(written, "run"), .seed = seed};
    draw_program(&compiled, ferry_input(compiled.entry, "x", FERRY_F32, shape));
    draw_program(&evaluated, ferry_constant(evaluated.entry, FERRY_F32, shape, input));
    ferry_value y = joined(&compiled);
    ferry_output(y, "y");
    size_t count = (size_t)length_of(y, 0);
    const float *expected = build_evaluate(joined(&evaluated));
    ferry_executor *executor = NULL;
    ferry_options options = FERRY_OPTIONS(.devices = seed % 4 ? "cpu" : "simnpu,cpu", .threads = 1);
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    ASSERT_OK(ferry_run(executor, "run", &(ferry_feed){"x", input, sizeof input}, 1,
                        &(ferry_fetch){"y", got, count * sizeof *got}, 1, &error));
    for (size_t at = 0; at < count; at++) {
        if (got[at] != expected[at]) {
            ck_abort_msg("seed %d: element %zu is %g, not %g", (int)seed, at, got[at],
                         expected[at]);
        }
    }
    for (const ferry_op_report *const *op = ferry_executor_report(executor, "run")->ops; *op;
         op++) {
        for (size_t at = 0; ops[at]; at++) {
            counts[at] += strcmp((*op)->op, ops[at]) == 0;
        }
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ferry_program_destroy(written);
}

START_TEST(integer_ops_give_the_bits_of_the_program_as_written) {
    static const char *const ops[] = {"quantized_conv",
                                      "quantized_matmul",
                                      "dequantized_matmul",
                                      "quantized_add",
                                      "quantized_mean",
                                      "quantized_max_pool",
                                      NULL};
    int counts[COUNT_OF(ops)] = {0};
    for (uint64_t seed = 0; seed < PROGRAMS; seed++) {
        check_program(seed, ops, counts);
    }
    for (size_t at = 0; ops[at]; at++) {
        ck_assert_msg(counts[at] >= 5, "only %d of %s", counts[at], ops[at]);
    }
}

/* The weights come first, as in a file, and meet floats, so each must be widened. */
START_TEST(weights_are_widened_one_at_a_time) {
    enum {
        LAYERS = 8,
        WIDTH = 64
    };
    ferry_program *program = ferry_program_create(0, NULL);
    drawing built = {ferry_entry_create(program, "run"), .seed = 0};
    ferry_value x = ferry_input(built.entry, "x", FERRY_F32, FERRY_SHAPE(1, WIDTH, 1));
    ferry_value weights[LAYERS];
    for (int at = 0; at < LAYERS; at++) {
        ferry_value levels = ferry_state(built.entry, (char[]){(char)('a' + at), 0}, FERRY_I8,
                                         FERRY_SHAPE(WIDTH, WIDTH, 1), FERRY_FILLED(1));
        weights[at] = ferry_dequantize(levels, real_constant(&built, 2), FERRY_NONE, 0, 0, false);
    }
    for (int at = 0; at < LAYERS; at++) {
        x = ferry_conv(x, weights[at], FERRY_NONE, NULL);
    }
    ferry_output(x, "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 1), &executor, &error));
    int held = 0, widened = 0;
    for (const ferry_op_report *const *op = ferry_executor_report(executor, "run")->ops; *op;
         op++) {
        bool widens = strcmp((*op)->op, "dequantize") == 0;
        widened += widens;
        held += widens - (strcmp((*op)->op, "conv") == 0);
        ck_assert_int_le(held, 1);
    }
    ck_assert_int_eq(widened, LAYERS);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, weights_are_widened_one_at_a_time);
    tcase_add_test(tests, integer_ops_give_the_bits_of_the_program_as_written);
}
