/* Under any limit that can be met, recomputation gives the bits of a plan that keeps everything. */
#include "base/text.h"
#include "executor/runner.h"
#include "executor/verify.h"
#include "models/models.h"
#include "tests/support/script.h"

#include <ferry/train.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS = 192,
    WIDTH = 16,
    BLOCKS = 12,
    ACTIVATION = sizeof(float) * ROWS * WIDTH
};

typedef struct site {
    dice dice;
    int index; /* blocks of one index share their variables */
} site;

typedef ferry_value (*block)(ferry_value x, site *site);

#define NAME(word) (name_at(site, (word)).text)

static phrase name_at(const site *site, const char *word) {
    phrase name;
    (void)snprintf(name.text, sizeof name.text, "%s%d", word, site->index);
    return name;
}

static ferry_value plain_block(ferry_value x, site *site) {
    return ferry_tanh(ferry_dense(x, NAME("dense"), ferry_shape_of(x).dims[1]));
}

/* State that is read, and then written, long before the gradient needs the product. */
static ferry_value times_moving_state(ferry_value x, const site *site) {
    ferry_value gain =
        ferry_state(x.entry, NAME("gain"), FERRY_F32, FERRY_SHAPE(WIDTH), FERRY_FILLED(1));
    ferry_value y = ferry_add(x, gain);
    ferry_mul_(gain, ferry_scalar(x, 0.75));
    return ferry_mul(ferry_sigmoid(y), ferry_add(x, gain));
}

static ferry_value random_block(ferry_value x, site *site) {
    ferry_value y = ferry_dense(x, NAME("dense"), WIDTH);
    switch (roll(&site->dice, 7)) {
    case 0:
        y = ferry_relu(ferry_batch_norm_layer(y, NAME("norm"), true));
        break;
    case 1:
        y = ferry_dropout(ferry_gelu(y), "drop", 0.25);
        break;
    case 2:
        y = ferry_mul(ferry_silu(y), ferry_dense(x, NAME("gate"), WIDTH));
        break;
    case 3:
        y = ferry_layer_norm_layer(y, NAME("norm"), 1e-5);
        break;
    case 4:
        y = ferry_clone(ferry_tanh(y));
        ferry_mul_(ferry_slice(y, 1, 0, WIDTH, 2), ferry_scalar(y, -2));
        break;
    case 5:
        y = times_moving_state(y, site);
        break;
    default:
        y = ferry_sub(y, ferry_mean(ferry_softmax(y, 0), FERRY_AXES(0), true));
    }
    return roll(&site->dice, 2) ? ferry_add(x, y) : y;
}

static ferry_program *network(block layer, int blocks, int64_t rows, uint64_t seed,
                              const ferry_hooks *hooks) {
    site site = {.dice.seed = seed};
    ferry_program *program = ferry_program_create(seed, hooks);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x =
        ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(rows, WIDTH), FERRY_NORMAL(0, 1));
    for (int at = 0; at < blocks; at++) {
        char name[24];
        (void)snprintf(name, sizeof name, "block%d", at);
        ferry_scope_begin(entry, name);
        site.index = seed % 4 == 0 ? at % 3 : at;
        x = layer(x, &site);
        ferry_scope_end(entry);
    }
    ferry_value loss = ferry_mean(ferry_log1p(ferry_abs(x)), FERRY_ALL_AXES, false);
    ferry_optimizer optimizer = ferry_optimizer_defaults(seed % 2 ? FERRY_ADAM : FERRY_SGD, 0.001);
    optimizer.clip_norm = seed % 3 == 2;
    ferry_output(loss, "loss");
    ferry_minimize(loss, &optimizer);
    return program;
}

typedef struct placing {
    const char *devices, *device_options, *black_list, *limited;
} placing;

static const placing placings[] = {
    {"cpu", NULL, NULL, "cpu"},
    {"simnpu,cpu", "simnpu.unified=1", "dropout", "cpu"},
    {"simnpu,cpu", "simnpu.schedule=random:1", "matmul,add,mul,batch_norm", "cpu"},
    {"simnpu,cpu", "simnpu.mode=segment", "matmul,add,mul,gelu", "cpu"},
    {"simnpu,cpu", "simnpu.mode=fused simnpu.schedule=lazy", "layer_norm,softmax", "simnpu"},
};

/* A limit of 0 is none. */
static ferry_status try_within(ferry_program *program, const placing *placing, uint64_t limit,
                               ferry_executor **executor, ferry_error *error) {
    ferry_options options =
        FERRY_OPTIONS(.devices = placing->devices, .black_list = placing->black_list, .threads = 1,
                      .memory_limits = &(ferry_memory_limit){placing->limited, limit},
                      .memory_limit_count = limit > 0);
    return compile_with(program, options, placing->device_options, executor, error);
}

static const ferry_memory_report *memory_in(const ferry_executor *executor, const char *device) {
    const ferry_memory_report *const *memory = ferry_executor_report(executor, "train")->memories;
    while (strcmp((*memory)->device, device) != 0) {
        memory++;
    }
    return *memory;
}

static uint64_t need_in(const ferry_executor *executor, const char *device) {
    return memory_in(executor, device)->state_size + memory_in(executor, device)->activation_size;
}

static ferry_executor *within(ferry_program *program, const placing *placing, uint64_t limit) {
    ferry_executor *executor = NULL;
    ASSERT_OK(try_within(program, placing, limit, &executor, &error));
    ck_assert(!limit || need_in(executor, placing->limited) <= limit);
    return executor;
}

static uint64_t least_need(ferry_program *program, const placing *placing) {
    ferry_executor *executor = NULL;
    ferry_error error;
    ck_assert_int_eq(try_within(program, placing, 1, &executor, &error), FERRY_ERROR_MEMORY);
    ck_assert_msg(strstr(error.message, "cpu needs "), "%s", error.message);
    return strtoull(strstr(error.message, "cpu needs ") + strlen("cpu needs "), NULL, 10);
}

/* Of this op, or of any. */
static size_t repetitions(const ferry_report *report, const char *op) {
    size_t count = 0;
    for (const ferry_op_report *const *node = report->ops; *node; node++) {
        count += (*node)->recomputed && (!op || strcmp((*node)->op, op) == 0);
    }
    return count;
}

static size_t repeated(const ferry_executor *executor, const char *op) {
    return repetitions(ferry_executor_report(executor, "train"), op);
}

static void assert_same_steps(ferry_executor *first, ferry_executor *second) {
    ASSERT_OK(ferry_reset(second, &error));
    for (int step = 0; step < 3; step++) {
        float loss = run_entry(first, "train", "loss");
        ck_assert_float_finite(loss);
        ck_assert_float_eq(loss, run_entry(second, "train", "loss"));
    }
    assert_same_state(first, second);
}

START_TEST(any_limit_gives_the_same_bits) {
    const placing *placing = &placings[_i];
    const char *given = getenv("RANDOM_PROGRAMS");
    uint64_t seeds = given ? strtoull(given, NULL, 10) : 4;
    size_t count = 0;
    for (uint64_t seed = 100 * (uint64_t)_i; seed < 100 * (uint64_t)_i + seeds; seed++) {
        ferry_program *program = network(random_block, BLOCKS, ROWS, seed, NULL);
        ferry_executor *on_cpu = within(program, &placings[0], 0);
        ferry_executor *plain = within(program, placing, 0);
        uint64_t most = need_in(plain, placing->limited);
        uint64_t least = strcmp(placing->limited, "cpu") == 0
                             ? least_need(program, placing)
                             : most - memory_in(plain, "simnpu")->activation_size / 3;
        ck_assert_uint_eq(repeated(plain, NULL), 0);
        for (uint64_t part = 0; part < 3; part++) {
            ferry_executor *tight = within(program, placing, least + (most - least) * part / 3);
            assert_same_steps(tight, on_cpu);
            count += repeated(tight, NULL);
            ferry_executor_destroy(tight);
        }
        ferry_executor_destroy(plain);
        ferry_executor_destroy(on_cpu);
        ferry_program_destroy(program);
    }
    ck_assert_uint_gt(count, seeds);
}

START_TEST(an_accelerator_recomputes_before_it_gives_up_nodes) {
    const placing placing = {"simnpu,cpu", NULL, NULL, "simnpu"};
    ferry_program *program = network(plain_block, 16, ROWS, 1, NULL);
    ferry_executor *plain = within(program, &placing, 0);
    ferry_executor *tight =
        within(program, &placing, need_in(plain, "simnpu") - 6 * (uint64_t)ACTIVATION);
    const ferry_report *report = ferry_executor_report(tight, "train");
    ck_assert_uint_gt(repetitions(report, "matmul"), 0);
    ck_assert_ptr_null(*report->fallbacks);
    ck_assert_uint_eq(report->traffic.internal, 0);
    assert_same_steps(tight, plain);
    ferry_executor_destroy(tight);
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}

/* Keeping every eighth of 64 results takes 16 at once, for one more forward pass. */
START_TEST(a_chain_needs_about_the_root_of_its_length) {
    ferry_program *program = network(plain_block, 64, ROWS, 1, NULL);
    ferry_executor *plain = within(program, placings, 0);
    uint64_t state = memory_in(plain, "cpu")->state_size;
    ferry_executor *tight = within(program, placings, state + 19 * (uint64_t)ACTIVATION);
    ferry_executor *loose = within(program, placings, need_in(plain, "cpu") - ACTIVATION);
    ck_assert_uint_le(repeated(tight, "matmul"), 64);
    ck_assert_uint_le(repeated(loose, "matmul"), 3);
    ck_assert_uint_le(least_need(program, placings), state + 12 * (uint64_t)ACTIVATION);
    assert_same_steps(tight, plain);
    ferry_executor_destroy(loose);
    ferry_executor_destroy(tight);
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}

START_TEST(clipping_keeps_no_activation_longer) {
    size_t sizes[2];
    for (uint64_t clips = 0; clips < 2; clips++) {
        ferry_program *program = network(plain_block, 16, ROWS, 3 + 2 * clips, NULL);
        ferry_executor *executor = within(program, placings, 0);
        sizes[clips] = memory_in(executor, "cpu")->activation_size;
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
    }
    ck_assert_uint_le(sizes[1], sizes[0] + ACTIVATION);
}

/* It keeps a result of each kind: of a product, and of what is nearly free. */
static ferry_value gated(ferry_value x, const site *site, int64_t width) {
    x = ferry_layer_norm(x, -1, FERRY_NONE, FERRY_NONE, 1e-5);
    ferry_value gate = ferry_silu(ferry_dense(x, NAME("gate"), 4 * width));
    return ferry_dense(ferry_mul(gate, ferry_dense(x, NAME("up"), 4 * width)), NAME("down"), width);
}

static ferry_value gated_block(ferry_value x, site *site) {
    return gated(x, site, WIDTH);
}

static ferry_value wide_block(ferry_value x, site *site) {
    return gated(x, site, 8 * (int64_t)WIDTH);
}

START_TEST(the_cheapest_go_first) {
    ferry_program *program = network(gated_block, 8, ROWS, 1, NULL);
    ferry_executor *plain = within(program, placings, 0);
    uint64_t activations = memory_in(plain, "cpu")->activation_size;
    ferry_executor *tight = within(program, placings, need_in(plain, "cpu") - activations / 8);
    ck_assert_uint_gt(repeated(tight, NULL), 0);
    ck_assert_uint_eq(repeated(tight, "matmul"), 0);
    ferry_executor_destroy(tight);
    ferry_executor_destroy(plain);
    ferry_program_destroy(program);
}

/* A block would keep 18 arrays of the size of its input. It keeps that input, and 8 more. */
START_TEST(a_large_step_keeps_nothing_that_is_nearly_free) {
    const int64_t rows = 800;
    ferry_program *program = network(wide_block, 6, rows, 1, NULL);
    ferry_executor *thinned = within(program, placings, 0);
    ck_assert_uint_eq(repeated(thinned, "matmul"), 0);
    ck_assert_uint_ge(repeated(thinned, "silu"), 5);
    ck_assert_uint_ge(repeated(thinned, "layer_norm"), 4);
    ck_assert_uint_le(memory_in(thinned, "cpu")->activation_size,
                      (6 * 9 + 24) * (size_t)rows * 8 * WIDTH * sizeof(float));
    /* An accelerator with room to spare keeps everything. */
    ferry_executor *kept = within(program, &(placing){"simnpu,cpu", .limited = "cpu"}, 0);
    ck_assert_uint_eq(repeated(kept, NULL), 0);
    assert_same_steps(thinned, kept);
    ferry_executor_destroy(kept);
    ferry_executor_destroy(thinned);
    ferry_program_destroy(program);
}

static ferry_value activated_block(ferry_value x, site *site) {
    x = ferry_gelu(ferry_silu(ferry_dense(x, NAME("up"), 4 * (int64_t)WIDTH)));
    return ferry_dense(x, NAME("down"), WIDTH);
}

static ferry_value normed_block(ferry_value x, site *site) {
    return ferry_relu(
        ferry_batch_norm_layer(ferry_dense(x, NAME("dense"), WIDTH), NAME("norm"), true));
}

/* Their products are so narrow that the other nodes take a good share of the time. */
START_TEST(a_step_of_little_arithmetic_is_thinned_only_to_halve_a_large_peak) {
    ferry_program *program =
        network(_i == 2 ? normed_block : activated_block, 40, _i ? 1 << 17 : 1 << 11, 1, NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program,
                            &FERRY_OPTIONS(.devices = "cpu", .threads = 1, .plan_only = true),
                            &executor, &error));
    ck_assert_int_eq(repeated(executor, NULL) > 0, _i == 1);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* The accelerator runs the gradient's nodes one by one. */
START_TEST(a_joined_clamp_has_the_same_bits) {
    static const float x[] = {-1, -0.0F, 0, 1e-30F, 3, 6, 6.0000005F, INFINITY, -INFINITY, NAN};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value input = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(COUNT_OF(x)));
    ferry_value y =
        ferry_clamp(input, ferry_scalar(input, _i == 2 ? -1 : 0), ferry_scalar(input, 6));
    ferry_value both[] = {_i ? ferry_relu(y) : y, FERRY_NONE};
    ferry_gradients(ferry_sum(times(both[0], -2), FERRY_ALL_AXES, false), &input, 1, &both[1]);
    ferry_output(ferry_concat(both, 2, 0), "both");
    uint32_t results[2][2 * COUNT_OF(x)];
    for (int joins = 0; joins < 2; joins++) {
        ferry_executor *executor = compile_for(program, joins ? "cpu" : "simnpu,cpu", NULL, NULL);
        ASSERT_OK(ferry_run(executor, "train", &(ferry_feed){"x", x, sizeof x}, 1,
                            &(ferry_fetch){"both", results[joins], sizeof *results}, 1, &error));
        ck_assert_ptr_nonnull(op_named(executor, "train", joins ? "clamp_grad" : "where"));
        for (const ferry_op_report *const *op = ferry_executor_report(executor, "train")->ops; *op;
             op++) {
            ck_assert(!joins || _i == 2 || !strstr((*op)->op, "relu"));
        }
        ferry_executor_destroy(executor);
    }
    ck_assert_mem_eq(results[0], results[1], sizeof *results);
    ferry_program_destroy(program);
}

/* ---- The trainer's choice ---- */

static ferry_trainer *trainer_within(const builtin *model, int64_t batch, double share) {
    sized_model sized;
    builtin_size(model, model->sizes, &sized);
    ferry_training training = FERRY_TRAINING(.model = &sized.model, .batch = batch);
    ferry_memory_limit limit = {"cpu", 0};
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = 1, .memory_limits = &limit);
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &trainer, &error));
    if (share < 1) {
        const ferry_memory_report *memory = *ferry_trainer_progress(trainer)->report->memories;
        limit.size = memory->state_size + (uint64_t)(share * (double)memory->activation_size);
        options.memory_limit_count = 1;
        ferry_trainer_destroy(trainer);
        ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &trainer, &error));
    }
    return trainer;
}

START_TEST(a_batch_that_cannot_be_split_is_recomputed) {
    ferry_trainer *both[] = {trainer_within(&dscnn_model, 8, 0.6),
                             trainer_within(&dscnn_model, 8, 1)};
    const ferry_progress *tight = ferry_trainer_progress(both[0]);
    ck_assert_ptr_null(tight->part_report);
    ck_assert_uint_gt(repetitions(tight->report, "batch_norm"), 0);
    for (int step = 0; step < 2; step++) {
        ASSERT_OK(ferry_trainer_step(both[0], &error));
        ASSERT_OK(ferry_trainer_step(both[1], &error));
        ck_assert_double_eq(tight->loss, ferry_trainer_progress(both[1])->loss);
    }
    assert_same_state(ferry_trainer_executor(both[0]), ferry_trainer_executor(both[1]));
    ferry_trainer_destroy(both[0]);
    ferry_trainer_destroy(both[1]);
}

START_TEST(parts_come_before_recomputation) {
    ferry_trainer *trainer = trainer_within(&llama_model, 16, 0.7);
    const ferry_progress *progress = ferry_trainer_progress(trainer);
    ck_assert_int_gt(progress->parts, 1);
    ck_assert_uint_eq(repetitions(progress->report, NULL), 0);
    ferry_trainer_destroy(trainer);
}

/* ---- The verifier ---- */

static bool is_rejected(const ferry_executor *executor) {
    ferry_error error;
    return verify_plan(executor_plan(executor), &error) == FERRY_ERROR_INTERNAL &&
           (strstr(error.message, "computed again") || strstr(error.message, "repeats nothing"));
}

static void mutate_repetition(const ferry_executor *executor, entry_plan *entry, plan_node *node) {
    const ferry_node intact = node->described;
    node->described.op = strcmp(intact.op, "neg") == 0 ? "exp" : "neg";
    ck_assert(is_rejected(executor));
    node->described = intact;

    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    for (size_t at = 0; at < intact.attribute_count; at++) {
        node->described.attributes =
            memcpy(attributes, intact.attributes, intact.attribute_count * sizeof *attributes);
        attributes[at].integer ^= 1;
        ck_assert(is_rejected(executor));
    }
    node->described = intact;

    /* It stands for another value; or it reads one, as it would after an update. */
    plan_tensor *result = &entry->tensors.items[plan_node_tensor(entry, node, intact.outputs)];
    int32_t repeats = result->repeats;
    result->repeats = repeats + 1;
    ck_assert(is_rejected(executor));
    result->repeats = repeats;
    for (size_t at = 0; at < intact.input_count; at++) {
        plan_tensor *input =
            &entry->tensors.items[plan_node_tensor(entry, node, &intact.inputs[at])];
        repeats = input->repeats;
        input->repeats = 0;
        ck_assert(!repeats || is_rejected(executor));
        input->repeats = repeats;
    }
}

START_TEST(the_verifier_rejects_a_false_repetition) {
    ferry_program *program = network(random_block, BLOCKS, ROWS, 3, NULL);
    ferry_executor *executor = within(program, placings, least_need(program, placings));
    entry_plan *entry = executor_plan(executor)->entries.items;
    ck_assert_uint_gt(repeated(executor, NULL), 10);
    for (size_t at = 0; at < entry->nodes.count; at++) {
        if (entry->nodes.items[at].repeated) {
            mutate_repetition(executor, entry, &entry->nodes.items[at]);
        }
    }
    ASSERT_OK(verify_plan(executor_plan(executor), &error));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

START_TEST(any_allocation_may_fail) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = network(random_block, 4, ROWS, 3, &hooks.hooks);
    uint64_t limit = least_need(program, placings);
    hooks.allocations = 0;
    ferry_executor *executor = within(program, placings, limit);
    ck_assert_uint_gt(repeated(executor, NULL), 0);
    ferry_executor_destroy(executor);
    for (long failing = 1, count = hooks.allocations; failing <= count;
         failing += 1 + count / 300) {
        hooks.allocations = 0;
        hooks.failing_allocation = failing;
        ASSERT_FAILS(try_within(program, placings, limit, &executor, &error), FERRY_ERROR_MEMORY,
                     "memory");
    }
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, any_limit_gives_the_same_bits, 0, COUNT_OF(placings));
    tcase_add_test(tests, an_accelerator_recomputes_before_it_gives_up_nodes);
    tcase_add_test(tests, a_chain_needs_about_the_root_of_its_length);
    tcase_add_test(tests, clipping_keeps_no_activation_longer);
    tcase_add_test(tests, the_cheapest_go_first);
    tcase_add_test(tests, a_large_step_keeps_nothing_that_is_nearly_free);
    tcase_add_loop_test(tests, a_step_of_little_arithmetic_is_thinned_only_to_halve_a_large_peak, 0,
                        3);
    tcase_add_loop_test(tests, a_joined_clamp_has_the_same_bits, 0, 3);
    tcase_add_test(tests, a_batch_that_cannot_be_split_is_recomputed);
    tcase_add_test(tests, parts_come_before_recomputation);
    tcase_add_test(tests, the_verifier_rejects_a_false_repetition);
    tcase_add_test(tests, any_allocation_may_fail);
}
