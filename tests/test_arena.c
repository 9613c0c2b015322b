/* Running in the caller's memory, and programs that no memory could hold. */
#include "devices/cpu/plan.h"
#include "tests/support/nets.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    STEPS = 3,
    FENCE = 4096,
    POISON = 0xff /* a NaN in every floating-point type */
};

static ferry_options options_for(const char *devices) {
    return FERRY_OPTIONS(.devices = devices, .black_list = "momentum", .threads = 2);
}

static const struct {
    const char *devices, *option;
} placements[] = {{"cpu", NULL},
                  {"simnpu", "simnpu.schedule=lazy"},
                  {"simnpu", "simnpu.unified=1"},
                  {"simnpu", "simnpu.align=1024"}};

static bool is_poison(const unsigned char *bytes, size_t size) {
    return bytes[0] == POISON && memcmp(bytes, bytes + 1, size - 1) == 0;
}

START_TEST(an_arena_of_the_measured_size_gives_the_same_bits) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_options options = options_for(placements[_i].devices);
    options.device_options = &placements[_i].option;
    options.device_option_count = placements[_i].option != NULL;
    ferry_executor *usual = NULL;
    ASSERT_OK(ferry_compile(program, &options, &usual, &error));

    size_t size = 0;
    size_t alignment = 0;
    ASSERT_OK(ferry_measure(program, &options, &size, &alignment, &error));
    ck_assert_uint_eq(alignment, _i == 3 ? 1024 : 64);
    unsigned char *memory = NULL;
    ck_assert_int_eq(posix_memalign((void **)&memory, FENCE, size + (size_t)2 * FENCE), 0);
    memset(memory, POISON, size + (size_t)2 * FENCE);
    ferry_executor *executor = NULL;

    char words[64];
    (void)snprintf(words, sizeof words, "has %zu bytes, but the program needs %zu", size - 1, size);
    options.arena = memory + FENCE;
    options.arena_size = size - 1;
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_MEMORY, words);
    size_t again = 0;
    ASSERT_OK(ferry_measure(program, &options, &again, NULL, &error));
    ck_assert_uint_eq(again, size);
    ferry_options sized = options;
    sized.arena = NULL;
    ASSERT_OK(ferry_measure(program, &sized, &again, NULL, &error));
    ck_assert_uint_eq(again, size);
    (void)snprintf(words, sizeof words, "not aligned to %zu bytes", alignment);
    options.arena = memory + FENCE + alignment / 2;
    options.arena_size = size;
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_ARGUMENT, words);
    ck_assert(is_poison(memory, size + (size_t)2 * FENCE));

    options.arena = memory + FENCE;
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    for (int step = 0; step < STEPS; step++) {
        ck_assert_float_eq(net_step(executor, step), net_step(usual, step));
    }
    assert_same_state(executor, usual);
    ferry_executor_destroy(executor);
    ck_assert(is_poison(memory, FENCE) && is_poison(memory + FENCE + size, FENCE));
    ck_assert(!is_poison(memory + FENCE, size));
    free(memory);
    ferry_executor_destroy(usual);
    ferry_program_destroy(program);
}
END_TEST

static void *allocate_little(void *most, size_t size, size_t alignment) {
    void *memory = NULL;
    return size <= *(size_t *)most && posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

START_TEST(with_an_arena_the_allocator_gives_nothing_large) {
    size_t most = 256 << 10;
    ferry_hooks hooks = FERRY_HOOKS(.context = &most, .allocate = allocate_little, .free = release);
    ferry_program *program = net_create(&mlp_model, FERRY_MOMENTUM, &hooks);
    ferry_options options = options_for("cpu");
    ferry_executor *executor = NULL;
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_MEMORY,
                 "cannot allocate");
    size_t alignment = 0;
    size_t size = 0;
    ASSERT_OK(ferry_measure(program, &options, &size, &alignment, &error));
    options.arena = aligned_alloc(alignment, size);
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_ARGUMENT,
                 "an address and a size");
    options.arena_size = size;
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    ck_assert_float_gt(net_step(executor, 0), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    free(options.arena);
}
END_TEST

START_TEST(a_trainer_splits_its_batch_to_fit_the_arena) {
    sized_model sized;
    builtin_size(&divnet_model, divnet_model.sizes, &sized);
    ferry_training training = FERRY_TRAINING(.model = &sized.model, .batch = 512);
    static _Alignas(64) char arena[256 << 10];
    double losses[2][STEPS];
    for (int bounded = 0; bounded < 2; bounded++) {
        ferry_options options = options_for("cpu");
        options.arena = bounded ? arena : NULL;
        options.arena_size = bounded ? sizeof arena : 0;
        ferry_trainer *trainer = NULL;
        ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &trainer, &error));
        for (int step = 0; step < STEPS; step++) {
            ASSERT_OK(ferry_trainer_step(trainer, &error));
            losses[bounded][step] = ferry_trainer_progress(trainer)->loss;
            ck_assert_double_eq_tol(losses[bounded][step], losses[0][step], 1e-5);
        }
        ck_assert_int_eq(ferry_trainer_progress(trainer)->parts > 1, bounded);
        ferry_trainer_destroy(trainer);
    }
}
END_TEST

/* Each tensor fits in 32 bits, and five of them would wrap around to a size that does too. */
START_TEST(what_cannot_be_addressed_is_refused) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "large");
    ferry_shape gibibyte = FERRY_SHAPE(1 << 28);
    for (char name[] = "a"; *name <= 'e'; ++*name) {
        ferry_output(_i ? ferry_input(entry, name, FERRY_F32, gibibyte)
                        : ferry_state(entry, name, FERRY_F32, gibibyte, FERRY_FILLED(0)),
                     name);
    }
    ferry_options options = options_for("cpu");
    size_t size = 0;
    if (SIZE_MAX > UINT32_MAX) {
        ASSERT_OK(ferry_measure(program, &options, &size, NULL, &error));
        ck_assert_uint_gt(size, UINT32_MAX);
    } else {
        ferry_executor *executor = NULL;
        ASSERT_FAILS(ferry_measure(program, &options, &size, NULL, &error), FERRY_ERROR_MEMORY,
                     "a 32-bit program can address");
        ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_MEMORY,
                     "a 32-bit program can address");
    }
    /* In 32 bits, this one's size would wrap around to 0. */
    int64_t side = SIZE_MAX > UINT32_MAX ? INT64_C(1) << 31 : 1 << 15;
    ferry_input(entry, "larger", FERRY_F32, FERRY_SHAPE(side, side));
    ASSERT_FAILS(ferry_program_status(program, &error), FERRY_ERROR_PROGRAM, "too large");
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_workspace_never_wraps_around) {
    int64_t quarter = (int64_t)(SIZE_MAX / 4 / sizeof(float) + 1);
    cpu_planner long_part = {0};
    cpu_planner many_parts = {0};
    cpu_planner many_arrays = {0};
    (void)plan_scratch(&long_part, 1, 4 * quarter);
    (void)plan_scratch(&many_parts, 4, quarter);
    for (int array = 0; array < 4; array++) {
        (void)plan_scratch(&many_arrays, 1, quarter);
    }
    ck_assert(long_part.scratch_size > PTRDIFF_MAX && many_parts.scratch_size > PTRDIFF_MAX &&
              many_arrays.scratch_size > PTRDIFF_MAX);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, an_arena_of_the_measured_size_gives_the_same_bits, 0,
                        COUNT_OF(placements));
    tcase_add_test(tests, with_an_arena_the_allocator_gives_nothing_large);
    tcase_add_test(tests, a_trainer_splits_its_batch_to_fit_the_arena);
    tcase_add_loop_test(tests, what_cannot_be_addressed_is_refused, 0, 2);
    tcase_add_test(tests, a_workspace_never_wraps_around);
}
