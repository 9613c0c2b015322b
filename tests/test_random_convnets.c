/* Random convolutional networks, with the branches, views and odd sizes of real ones, train to the
 * same bits however they are fused, placed or recomputed. RANDOM_CONVNETS sets how many are tried.
 */
#include "tests/support/setups.h"
#include "tests/support/trial.h"

#include <ferry/train.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_VALUES = 64
};

typedef struct convnet {
    trial dice;
    ferry_entry *entry;
    ferry_value values[MOST_VALUES];
    int count, names;
    char name[16];
} convnet;

static int64_t draw(convnet *net, int64_t low, int64_t high) {
    return trial_draw(&net->dice, low, high);
}

static bool one_in(convnet *net, int64_t chances) {
    return draw(net, 1, chances) == 1;
}

static const char *fresh_name(convnet *net) {
    (void)snprintf(net->name, sizeof net->name, "n%d", net->names++);
    return net->name;
}

static int64_t channels_of(ferry_value x) {
    return ferry_shape_of(x).dims[1];
}

static ferry_axes plane_axes(ferry_value x) {
    return ferry_shape_of(x).rank == 3 ? FERRY_AXES(2) : FERRY_AXES(2, 3);
}

/* One that broadcasts to `x` along some of its axes. */
static ferry_value parameter_for(convnet *net, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = one_in(net, axis == 1 ? 1 + draw(net, 0, 1) : 4) ? shape.dims[axis] : 1;
    }
    return ferry_parameter(net->entry, fresh_name(net), FERRY_F32, shape, FERRY_NORMAL(1, 0.2));
}

static ferry_value activate(convnet *net, ferry_value x) {
    static ferry_value (*const functions[])(ferry_value) = {ferry_relu, ferry_relu, ferry_silu,
                                                            ferry_silu, ferry_gelu, ferry_tanh};
    int64_t choice = draw(net, -3, COUNT_OF(functions));
    if (choice < 0) {
        return ferry_clamp(x, ferry_scalar(x, choice == -1 ? -0.5 : 0), ferry_scalar(x, 1.5));
    }
    return choice < (int64_t)COUNT_OF(functions) ? functions[choice](x) : x;
}

static ferry_value normalise(convnet *net, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    bool several = ferry_shape_count(&shape) > channels_of(x);
    x = ferry_batch_norm_layer(x, fresh_name(net), several && !one_in(net, 8));
    /* A chain can make these means, but cannot then spread them over their planes. */
    return one_in(net, 5) ? ferry_sub(x, ferry_mean(x, plane_axes(x), true)) : x;
}

static ferry_value convolve(convnet *net, ferry_value x, int64_t outputs, int64_t groups,
                            int64_t size, int64_t stride) {
    ferry_window window = FERRY_WINDOW(.size = FERRY_SHAPE(size), .stride = FERRY_SHAPE(stride),
                                       .padding = FERRY_SHAPE(size / 2), .groups = groups);
    if (stride > 1 && size > 1 && one_in(net, 2)) {
        window.padding = FERRY_SHAPE(size / 2 - 1);
        window.padding_after = FERRY_SHAPE(size / 2 + 1);
    }
    return ferry_conv_layer(x, fresh_name(net), outputs, &window, one_in(net, 3));
}

static ferry_value depthwise(convnet *net, ferry_value x) {
    int64_t size = one_in(net, 2) ? 3 : 3 + 2 * draw(net, 0, 2);
    return convolve(net, x, channels_of(x), channels_of(x), size, one_in(net, 5) ? 2 : 1);
}

/* The value itself, unless an earlier one has its shape. */
static ferry_value earlier_like(convnet *net, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    for (int at = (int)draw(net, 0, net->count - 1); at < net->count; at++) {
        ferry_shape other = ferry_shape_of(net->values[at]);
        if (shape_equal(&shape, &other)) {
            return net->values[at];
        }
    }
    return x;
}

static ferry_value rearrange(convnet *net, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    int64_t half = shape.dims[1] / 2;
    switch (draw(net, 0, 3)) {
    case 0:
        return shape.rank == 4 ? ferry_permute(x, FERRY_AXES(0, 1, 3, 2)) : x;
    case 1:
        return ferry_concat((ferry_value[]){earlier_like(net, x), x}, 2, 1);
    case 2:
        return half < 8 ? x : ferry_slice(x, 1, half, 2 * half, 1);
    default:
        return shape.dims[0] < 2 ? x : ferry_slice(x, 0, 1, shape.dims[0], 1);
    }
}

static ferry_value add_layer(convnet *net, ferry_value x) {
    switch (draw(net, 0, 13)) {
    case 0:
    case 1:
        return normalise(net, x);
    case 2:
    case 3:
        return activate(net, x);
    case 4:
        return depthwise(net, x);
    case 5:
        return activate(net, normalise(net, depthwise(net, x)));
    case 6: {
        int64_t outputs = draw(net, 12, 40);
        return normalise(net, convolve(net, x, outputs, 1, one_in(net, 4) ? 3 : 1, 1));
    }
    case 7:
        return ferry_add(x, earlier_like(net, x));
    case 8:
        return ferry_mul(x, ferry_sigmoid(earlier_like(net, x)));
    case 9:
        return ferry_mul(x, ferry_sigmoid(ferry_mean(x, plane_axes(x), true)));
    case 10: {
        ferry_value parameter = parameter_for(net, x);
        return one_in(net, 2) ? ferry_mul(parameter, x) : ferry_add(x, parameter);
    }
    case 11:
        return ferry_dropout(x, fresh_name(net), 0.2);
    default:
        return rearrange(net, x);
    }
}

static ferry_program *random_convnet(uint64_t seed, const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(seed, hooks);
    convnet net = {.dice.seed = seed, .entry = ferry_entry_create(program, "train")};
    ferry_shape shape = {.rank = one_in(&net, 12) ? 3 : 4};
    bool large = one_in(&net, 6);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = axis == 0   ? draw(&net, 1, large ? 12 : 4)
                           : axis == 1 ? draw(&net, 12, 40)
                                       : draw(&net, 2, large ? 40 : 18);
    }
    ferry_value x = ferry_parameter(net.entry, "x", FERRY_F32, shape, FERRY_NORMAL(0, 1));
    ferry_value loss = ferry_scalar(x, 0);
    for (int64_t layers = draw(&net, 4, 14), fixed = draw(&net, 0, 3); net.count < layers;) {
        net.values[net.count++] = x;
        x = net.count == fixed + 1 ? normalise(&net, depthwise(&net, x)) : add_layer(&net, x);
        if (one_in(&net, 12)) {
            ferry_assign(ferry_state(net.entry, fresh_name(&net), FERRY_F32, ferry_shape_of(x),
                                     FERRY_NORMAL(0, 1)),
                         x);
        }
        if (one_in(&net, 10) || net.count == layers) {
            ferry_value head = one_in(&net, 2) ? ferry_mean(x, plane_axes(x), false) : x;
            loss = ferry_add(loss, ferry_mean(ferry_sin(head), FERRY_ALL_AXES, false));
        }
    }
    ferry_optimizer optimizer =
        ferry_optimizer_defaults(one_in(&net, 2) ? FERRY_ADAM : FERRY_MOMENTUM, 0.01);
    optimizer.clip_norm = one_in(&net, 5) ? 0.1 : 0;
    ferry_output(loss, "loss");
    ferry_minimize(loss, &optimizer);
    return program;
}

static ferry_executor *trained(ferry_program *program, ferry_options options) {
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program, options, NULL, &executor, &error));
    for (int step = 0; step < 2; step++) {
        ck_assert_float_finite(run_entry(executor, "train", "loss"));
    }
    return executor;
}

START_TEST(a_convnet_trains_to_the_same_bits_however_it_runs) {
    static const char *const barred[] = {"conv*,batch_norm*,mul", "conv*,batch_norm*,clamp*,silu*",
                                         "adam,momentum"};
    ferry_program *program = random_convnet((uint64_t)_i, NULL);
    size_t threads = 1 + (size_t)_i % 3;
    ferry_executor *plain =
        trained(program, FERRY_OPTIONS(.devices = "cpu", .threads = threads, .no_fusion = true));
    const ferry_options others[] = {FERRY_OPTIONS(.devices = "cpu", .threads = threads),
                                    FERRY_OPTIONS(.devices = "simnpu,cpu", .threads = threads,
                                                  .black_list = barred[_i / 3 % 3])};
    for (size_t at = 0; at < COUNT_OF(others); at++) {
        ferry_executor *other = trained(program, others[at]);
        assert_same_state(other, plain);
        ferry_executor_destroy(other);
    }
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}
END_TEST

/* Several threads also need the scratch that stays with each. */
START_TEST(compiling_survives_any_failed_allocation_and_a_step_makes_none) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = random_convnet(0, &hooks.hooks);
    ferry_executor *executor = NULL;
    for (long failing = 1; !executor; failing++) {
        hooks.failing_allocation = hooks.allocations + failing;
        ferry_status status =
            ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 2), &executor, NULL);
        ck_assert_int_eq(status, hooks.allocations >= hooks.failing_allocation ? FERRY_ERROR_MEMORY
                                                                               : FERRY_OK);
    }
    long before = hooks.allocations;
    ck_assert_float_finite(run_entry(executor, "train", "loss"));
    ck_assert_int_eq(hooks.allocations, before);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, compiling_survives_any_failed_allocation_and_a_step_makes_none);
    const char *count = getenv("RANDOM_CONVNETS");
    tcase_add_loop_test(tests, a_convnet_trains_to_the_same_bits_however_it_runs, 0,
                        count ? (int)strtol(count, NULL, 10) : 18);
}
