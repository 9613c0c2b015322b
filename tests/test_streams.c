/* Frozen weights that stream from their file, to keep a memory within its limit. */
#include "executor/runner.h"
#include "executor/verify.h"
#include "tests/support/scratch.h"
#include "tests/support/streamed_net.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    FEW_ROWS = 4,    /* their activations are smaller than a weight */
    MANY_ROWS = 128, /* and theirs larger */
    STEPS = 3
};

static ferry_options limited(ferry_options options, const ferry_memory_limit *limit) {
    options.memory_limits = limit;
    options.memory_limit_count = 1;
    return options;
}

static ferry_executor *compile_within(ferry_program *program, uint64_t size, size_t threads) {
    ferry_executor *executor = NULL;
    ferry_memory_limit limit = {"cpu", size};
    ferry_options options = limited(FERRY_OPTIONS(.devices = "cpu", .threads = threads), &limit);
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    return executor;
}

/* From the message of a compile that fails. */
static uint64_t least_need(ferry_program *program) {
    ferry_executor *executor = NULL;
    ferry_memory_limit limit = {"cpu", 1};
    ferry_options options = limited(FERRY_OPTIONS(.devices = "cpu", .threads = 1), &limit);
    ferry_error error;
    ck_assert_int_eq(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_MEMORY);
    return strtoull(strpbrk(error.message, "123456789"), NULL, 10);
}

static uint64_t streamed(const ferry_executor *executor) {
    return ferry_executor_report(executor, "train")->streamed;
}

static const ferry_residence_report *residence_of(const ferry_executor *executor,
                                                  const char *name) {
    const ferry_residence_report *const *at = ferry_executor_report(executor, "train")->residences;
    while (strcmp((*at)->state->name, name) != 0) {
        at++;
    }
    return *at;
}

static float step(ferry_executor *executor, int number) {
    float loss = 0;
    ASSERT_OK(streamed_net_step(executor, number, &loss, &error));
    return loss;
}

static void assert_same_steps(ferry_executor *first, ferry_executor *second) {
    for (int number = 0; number < STEPS; number++) {
        float loss = step(first, number);
        ck_assert_float_gt(loss, 0);
        ck_assert_float_eq(step(second, number), loss);
    }
    assert_same_state(first, second);
}

/* ---- The host ---- */

START_TEST(as_many_weights_stream_as_the_limit_needs_with_the_same_bits) {
    ferry_program *program = streamed_net_create(FEW_ROWS, NULL);
    ferry_executor *whole = compile_within(program, UINT32_MAX, 1);
    uint64_t most = memory_need(whole, 0), least = least_need(program), before = 0;
    ck_assert_uint_eq(streamed(whole), 0);
    ck_assert_uint_lt(least, most / 4);
    for (uint64_t quarter = 1; quarter <= 4; quarter++) {
        uint64_t limit = most - (most - least) * quarter / 4;
        ferry_executor *executor = compile_within(program, limit, 1);
        ck_assert_uint_le(memory_need(executor, 0), limit);
        ck_assert_uint_gt(streamed(executor), 0);
        ck_assert_uint_ge(streamed(executor), before);
        ck_assert(quarter > 1 ||
                  streamed(executor) < (uint64_t)STREAMED_LAYERS * STREAMED_LAYER_SIZE);
        before = streamed(executor);
        ASSERT_OK(ferry_reset(whole, &error));
        assert_same_steps(whole, executor);
        ferry_executor_destroy(executor);
    }
    ferry_executor_destroy(whole);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_step_reads_only_what_it_needs_and_allocates_nothing) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = streamed_net_create(FEW_ROWS, &hooks.hooks);
    ferry_executor *executor = compile_within(program, least_need(program), 1);
    const uint64_t row = STREAMED_WIDTH * sizeof(float);
    /* The rows that are looked up, and each of two parts once forward and once backward. */
    ck_assert_uint_le(residence_of(executor, "table")->streamed, (FEW_ROWS + 4 * 33) * row);
    ck_assert_str_eq(residence_of(executor, "w0")->devices, "file");
    ck_assert_uint_eq(residence_of(executor, "w0")->streamed, 2 * (uint64_t)STREAMED_LAYER_SIZE);
    ck_assert_uint_eq(residence_of(executor, "levels")->streamed, STREAMED_LAYER_SIZE / 4);
    ck_assert_ptr_nonnull(op_named(executor, "train", "quantized_matmul"));
    long allocations = hooks.allocations;
    (void)step(executor, 0);
    (void)step(executor, 1);
    ck_assert_int_eq(hooks.allocations, allocations);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}
END_TEST

START_TEST(a_streamed_weight_can_be_written_and_reset) {
    static const float zeros[STREAMED_WORDS * STREAMED_WIDTH];
    static float tenths[STREAMED_WIDTH * STREAMED_WIDTH];
    for (size_t at = 0; at < COUNT_OF(tenths); at++) {
        tenths[at] = (float)(at % 7) / 10 - 0.3F;
    }
    ferry_program *program = streamed_net_create(FEW_ROWS, NULL);
    ferry_executor *pair[] = {compile_within(program, UINT32_MAX, 2),
                              compile_within(program, least_need(program) + 32768, 2)};
    float first = step(pair[0], 0);
    for (size_t at = 0; at < 2; at++) {
        ASSERT_OK(ferry_reset(pair[at], &error));
        ASSERT_OK(ferry_write_state(pair[at], "w1", tenths, sizeof tenths, &error));
    }
    assert_same_steps(pair[0], pair[1]);
    ASSERT_OK(ferry_write_state(pair[1], "table", zeros, sizeof zeros, &error));
    ck_assert_float_eq(step(pair[1], 0), 0);
    ASSERT_OK(ferry_reset(pair[1], &error));
    ck_assert_float_eq(step(pair[1], 0), first);
    ferry_executor_destroy(pair[0]);
    ferry_executor_destroy(pair[1]);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(each_failure_to_allocate_is_reported) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = streamed_net_create(FEW_ROWS, &hooks.hooks);
    ferry_memory_limit limit = {"cpu", 3 * least_need(program)};
    ferry_options options = limited(FERRY_OPTIONS(.devices = "cpu", .threads = 1), &limit);
    ferry_executor *executor = NULL;
    for (long live = hooks.live, count = 1; !executor; count += 3) {
        ck_assert_int_eq(hooks.live, live);
        hooks.failing_allocation = hooks.allocations + count;
        ferry_status status = ferry_compile(program, &options, &executor, NULL);
        ck_assert_int_eq(status, executor ? FERRY_OK : FERRY_ERROR_MEMORY);
    }
    ck_assert_uint_gt(streamed(executor), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Accelerators ---- */

#define ON_THE_CPU PINS({"gather", "cpu"})

START_TEST(an_accelerator_streams_what_is_cheaper_than_its_activations) {
    ferry_program *program = streamed_net_create(MANY_ROWS, NULL);
    ferry_executor *whole = compile_on(program, &setups[_i], FERRY_OPTIONS(ON_THE_CPU));
    bool shares = setup_shares(&setups[_i], 0);
    size_t memory = shares ? 2 : 0;
    ferry_memory_limit limit = {shares ? "cpu" : setups[_i].first, memory_need(whole, memory)};
    ferry_executor *executor = NULL;
    do { /* Shorter segments may be enough at first. */
        ferry_executor_destroy(executor);
        limit.size -= 4 * (uint64_t)STREAMED_LAYER_SIZE;
        executor = compile_on(program, &setups[_i], limited(FERRY_OPTIONS(ON_THE_CPU), &limit));
        ck_assert_uint_le(memory_need(executor, memory), limit.size);
    } while (!streamed(executor));
    const ferry_op_report *const *op = ferry_executor_report(executor, "train")->ops;
    for (; *op; op++) {
        ck_assert_msg(!strstr((*op)->reason, "memory"), "%s %s", (*op)->name, (*op)->reason);
    }
    assert_same_steps(whole, executor);
    ferry_executor_destroy(executor);
    ferry_executor_destroy(whole);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(it_falls_back_where_that_is_faster_unless_it_may_not) {
    ferry_program *program = streamed_net_create(FEW_ROWS, NULL);
    ferry_memory_limit limit = {"simnpu", 6 * (uint64_t)STREAMED_LAYER_SIZE};
    ferry_options free = limited(FERRY_OPTIONS(.devices = "simnpu"), &limit);
    ferry_executor *fallen = NULL, *held = NULL, *whole = NULL;
    ASSERT_OK(compile_with(program, free, "simnpu.bandwidth=100M", &fallen, &error));
    ck_assert_uint_eq(streamed(fallen), 0);
    ck_assert_ptr_nonnull(ferry_executor_report(fallen, "train")->fallbacks[0]);
    limit.size += STREAMED_TABLE_SIZE;
    ferry_options pinned =
        limited(FERRY_OPTIONS(.devices = "simnpu", PINS({"matmul", "simnpu"})), &limit);
    ASSERT_OK(compile_with(program, pinned, "simnpu.bandwidth=100M", &held, &error));
    ck_assert_uint_gt(streamed(held), 0);
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = "simnpu"), NULL, &whole, &error));
    assert_same_steps(whole, held);
    ck_assert_uint_ge(internal_bytes(held), streamed(held));
    ferry_executor_destroy(fallen);
    ferry_executor_destroy(held);
    ferry_executor_destroy(whole);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(copies_in_f16_stream_with_the_same_bits) {
    ferry_program *program = streamed_net_create(MANY_ROWS, NULL);
    ferry_options options =
        FERRY_OPTIONS(.devices = "simnpu", .precision = FERRY_PRECISION_F16, ON_THE_CPU);
    ferry_executor *whole = NULL, *executor = NULL;
    ASSERT_OK(compile_with(program, options, "simnpu.type=f16", &whole, &error));
    ferry_memory_limit limit = {"simnpu",
                                memory_need(whole, 0) - 2 * (uint64_t)STREAMED_LAYER_SIZE};
    ASSERT_OK(
        compile_with(program, limited(options, &limit), "simnpu.type=f16", &executor, &error));
    ck_assert_uint_gt(streamed(executor), 0);
    assert_same_steps(whole, executor);
    ferry_executor_destroy(executor);
    ferry_executor_destroy(whole);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Files that change ---- */

typedef struct vandal {
    int file;
    bool cuts;
} vandal;

static ferry_status spoil(void *context, const observed_action *observed, ferry_error *error) {
    (void)observed, (void)error;
    const vandal *vandal = context;
    /* The clock of a file is coarser than this test is quick. */
    struct timespec times[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    ck_assert(vandal->cuts ? ftruncate(vandal->file, 100) == 0
                           : pwrite(vandal->file, "spoilt", 6, STREAMED_TABLE_SIZE + 9000) == 6);
    ck_assert_int_eq(futimens(vandal->file, times), 0);
    return FERRY_OK;
}

/* The file is open for writing, so Ferry gets no lease on it. */
START_TEST(a_file_that_changes_during_a_step_fails_it) {
    ferry_program *program = streamed_net_create(FEW_ROWS, NULL);
    ferry_executor *executor = compile_within(program, least_need(program), 1);
    vandal vandal = {open(scratch_path("weights"), O_WRONLY | O_CLOEXEC), _i};
    (void)step(executor, 0);
    executor_observe(executor, (step_observer){spoil, &vandal, false});
    float loss = 0;
    ASSERT_FAILS(streamed_net_step(executor, 1, &loss, &error), FERRY_ERROR_FILE,
                 "weights was rewritten");
    ck_assert_int_ne(streamed_net_step(executor, 2, &loss, NULL), FERRY_OK);
    (void)close(vandal.file);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* ---- The verifier. test_verifier.c removes reads, uploads and waits. ---- */

static bool is_rejected(const plan *plan) {
    ferry_error error;
    return verify_plan(plan, &error) == FERRY_ERROR_INTERNAL;
}

static void spoil_read(const plan *plan, const entry_plan *entry, plan_buffer *buffer) {
    const plan_buffer original = *buffer;
    buffer->first += HEAP_ALIGNMENT;
    ck_assert(is_rejected(plan));
    *buffer = original;
    buffer->size -= sizeof(float);
    ck_assert(is_rejected(plan));
    *buffer = original;
    for (buffer->tensor = 0; (size_t)buffer->tensor < entry->tensors.count; buffer->tensor += 5) {
        ck_assert(buffer->tensor == original.tensor || is_rejected(plan));
    }
    *buffer = original;
    plan_variable *variable = &plan->variables.items[entry->tensors.items[buffer->tensor].variable];
    variable->slotless = false;
    ck_assert(is_rejected(plan));
    variable->slotless = true;
}

START_TEST(the_verifier_rejects_a_read_of_other_bytes) {
    ferry_program *program = streamed_net_create(FEW_ROWS, NULL);
    ferry_executor *executor = compile_within(program, least_need(program), 1);
    const plan *plan = executor_plan(executor);
    const entry_plan *entry = plan->entries.items;
    int reads = 0;
    for (size_t at = 0; at < entry->actions.count; at++) {
        const plan_action *action = &entry->actions.items[at];
        if (action->kind == ACTION_READ) {
            spoil_read(plan, entry, &entry->buffers.items[action->accesses->buffer]);
            reads++;
        }
    }
    ck_assert_int_ge(reads, STREAMED_LAYERS);
    for (size_t index = 0; index < entry->regions.count; index++) {
        const plan_region *region = &entry->regions.items[index];
        for (size_t at = 0; at < region->described.binding_count; at++) {
            if (plan_binds_stream(region, at)) {
                region->homes[at] ^= HOME_STREAMED ^ HOME_LOOKED_UP;
                ck_assert(is_rejected(plan));
                region->homes[at] ^= HOME_STREAMED ^ HOME_LOOKED_UP;
            }
        }
    }
    ck_assert(!is_rejected(plan));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, as_many_weights_stream_as_the_limit_needs_with_the_same_bits);
    tcase_add_test(tests, a_step_reads_only_what_it_needs_and_allocates_nothing);
    tcase_add_test(tests, a_streamed_weight_can_be_written_and_reset);
    tcase_add_test(tests, each_failure_to_allocate_is_reported);
    add_setup_test(tests, an_accelerator_streams_what_is_cheaper_than_its_activations);
    tcase_add_test(tests, it_falls_back_where_that_is_faster_unless_it_may_not);
    tcase_add_test(tests, copies_in_f16_stream_with_the_same_bits);
    tcase_add_loop_test(tests, a_file_that_changes_during_a_step_fails_it, 0, 2);
    tcase_add_test(tests, the_verifier_rejects_a_read_of_other_bytes);
}
