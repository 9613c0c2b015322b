/* Graphs of very many tiny nodes: the bytes that they take, and the work that a step is. */
#include "devices/simnpu/shadow.c" /* NOLINT(bugprone-suspicious-include): for its tree's height */
#include "executor/compile.h"
#include "executor/runner.h"
#include "tests/support/setups.h"

#include <stdlib.h>

enum {
    NODES = 20000
};

typedef struct usage {
    size_t live, peak, allocations;
} usage;

static void *allocate(void *context, size_t size, size_t alignment) {
    usage *usage = context;
    (void)alignment; /* never more than this */
    size_t *block = aligned_alloc(HEAP_ALIGNMENT, align_up(size, HEAP_ALIGNMENT) + HEAP_ALIGNMENT);
    *block = size;
    usage->allocations++;
    usage->live += size;
    usage->peak = usage->live > usage->peak ? usage->live : usage->peak;
    return (char *)block + HEAP_ALIGNMENT;
}

/* What is freed is spoiled, so that an executor which still read its graph would go wrong. */
static void release(void *context, void *memory) {
    size_t *block = (size_t *)((char *)memory - HEAP_ALIGNMENT);
    ((usage *)context)->live -= *block;
    explicit_bzero(memory, *block);
    free(block);
}

/* A chain of so many nodes, or half as many branches and the sums that join them. */
static ferry_program *create(const ferry_hooks *hooks, int nodes, bool branches, bool trains) {
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_value w = ferry_parameter(entry, "w", FERRY_F32, FERRY_SCALAR, FERRY_DATA(&(float){1}));
    ferry_value *parts = calloc((size_t)nodes, sizeof *parts);
    ferry_value y = w;
    for (int at = 0; branches && at < nodes / 2; at++) {
        parts[at] = times(w, at + 2);
    }
    for (int at = 0; at < nodes / 2; at++) {
        y = branches ? ferry_add(y, parts[at]) : ferry_tanh(ferry_mul(y, w));
    }
    free(parts);
    ferry_output(y, "y");
    if (trains) {
        ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 1e-9);
        ferry_minimize(y, &sgd);
    }
    return program;
}

/* The bounds leave room for a sanitizer's zones. */
START_TEST(many_nodes_take_few_bytes) {
    static const size_t most_megabytes[] = {42, 50, 95, 62, 55, 66, 138, 76};
    usage usage = {0};
    ferry_hooks hooks = FERRY_HOOKS(.context = &usage, .allocate = allocate, .free = release);
    ferry_program *program = create(&hooks, NODES, _i & 1, _i & 2);
    ferry_executor *executor = compile_for(program, _i & 4 ? "simnpu" : "cpu", NULL, NULL);
    size_t allocations = usage.allocations;
    ck_assert(run_entry(executor, "step", "y") > 0);
    ck_assert_uint_eq(usage.allocations, allocations);
    ck_assert_uint_lt(usage.peak, most_megabytes[_i] * 1000000);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_uint_eq(usage.live, 0);
}
END_TEST

START_TEST(equal_products_share_their_plan) {
    usage usage = {0};
    ferry_hooks hooks = FERRY_HOOKS(.context = &usage, .allocate = allocate, .free = release);
    ferry_program *program = ferry_program_create(0, &hooks);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_value w = ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(4, 4), FERRY_FILLED(0.25));
    ferry_value y = w;
    for (int at = 0; at < NODES; at++) {
        y = ferry_matmul(y, w);
    }
    y = ferry_sum(y, FERRY_ALL_AXES, false);
    ferry_output(y, "y");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 1e-9);
    ferry_minimize(y, &sgd);
    ferry_executor *executor = compile_for(program, "cpu", NULL, NULL);
    ck_assert(run_entry(executor, "step", "y") == 4);
    ck_assert_uint_lt(usage.peak, 150000000);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* As the trainer compiles. */
START_TEST(a_program_that_is_compiled_once_is_freed_early) {
    size_t peaks[2];
    for (int early = 0; early < 2; early++) {
        usage usage = {0};
        ferry_hooks hooks = FERRY_HOOKS(.context = &usage, .allocate = allocate, .free = release);
        ferry_program *program = create(&hooks, NODES, true, true);
        ferry_executor *executor = NULL;
        ferry_options options = FERRY_OPTIONS(.devices = _i ? "simnpu" : "cpu", .threads = 1);
        ASSERT_OK(
            (early ? compile_and_destroy : ferry_compile)(program, &options, &executor, &error));
        ferry_program_destroy(early ? NULL : program);
        ck_assert_float_eq_tol(run_entry(executor, "step", "y"), 5.0015e7F, 5e4F);
        ferry_executor_destroy(executor);
        ck_assert_uint_eq(usage.live, 0);
        peaks[early] = usage.peak;
    }
    ck_assert_uint_lt(peaks[1], peaks[0]);
}
END_TEST

START_TEST(an_executor_keeps_nothing_of_the_graph) {
    usage usage = {0};
    ferry_hooks hooks = FERRY_HOOKS(.context = &usage, .allocate = allocate, .free = release);
    ferry_program *program = create(&hooks, 200, true, true);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, "add");
    size_t before = usage.live;
    ferry_program_destroy(program);
    size_t freed = before - usage.live;
    ferry_program *again = create(&hooks, 200, true, true);
    ck_assert_uint_ge(freed, (usage.live - (before - freed)) / 2);
    ferry_program_destroy(again);
    ck_assert(run_entry(executor, "step", "y") == 5151);
    ASSERT_OK(ferry_reset(executor, &error));
    ck_assert(read_f32(executor, "w") == 1);
    ck_assert_str_eq(op_named(executor, "step", "add_2")->reason, "barred by 'add'");
    ferry_executor_destroy(executor);
    ck_assert_uint_eq(usage.live, 0);
}
END_TEST

/* The calls of a step: its actions, and their waits. */
static size_t count_calls(int nodes, const char *options) {
    ferry_program *program = create(NULL, nodes, true, false);
    ferry_executor *executor = compile_for(program, "simnpu", options, "mul");
    const action_vector *actions = &executor_plan(executor)->entries.items->actions;
    size_t calls = actions->count;
    for (size_t at = 0; at < actions->count; at++) {
        calls += actions->items[at].waits.count;
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    return calls;
}

START_TEST(a_step_makes_calls_in_proportion_to_its_branches) {
    const char *options = _i ? "simnpu.unified=1" : NULL;
    ck_assert_uint_le(count_calls(NODES, options), 11 * count_calls(NODES / 10, options));
}
END_TEST

static size_t height(const span *tree) {
    size_t left = tree ? 1 + height(tree->left) : 0;
    size_t right = tree ? 1 + height(tree->right) : 0;
    return left > right ? left : right;
}

static void write_bytes(shadow *shadow, size_t offset, size_t size) {
    ferry_binding bytes = {NULL, offset, size, 1};
    ASSERT_OK(shadow_check(shadow, &bytes, TOUCH_WRITE, &(progress){0}, &error));
    shadow_note(shadow, &bytes, TOUCH_WRITE, FERRY_QUEUE_COMPUTE, 0);
}

/* An access costs the tree's height, and one for each span that it covers. */
START_TEST(simnpu_finds_bytes_in_logarithmic_time) {
    shadow shadow;
    ck_assert(shadow_create(&shadow, NULL, 0, false));
    for (size_t at = 0; at < NODES; at++) {
        write_bytes(&shadow, (_i ? NODES - 1 - at : at) * HEAP_ALIGNMENT, sizeof(float));
    }
    ck_assert_uint_eq(shadow.count, 2 * (size_t)NODES);
    ck_assert_uint_le(height(shadow.root), 50);
    write_bytes(&shadow, 0, (size_t)NODES * HEAP_ALIGNMENT);
    ck_assert(shadow.count == 2 && height(shadow.root) == 2);
    shadow_destroy(&shadow);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, many_nodes_take_few_bytes, 0, 8);
    tcase_add_loop_test(tests, a_program_that_is_compiled_once_is_freed_early, 0, 2);
    tcase_add_test(tests, equal_products_share_their_plan);
    tcase_add_test(tests, an_executor_keeps_nothing_of_the_graph);
    tcase_add_loop_test(tests, a_step_makes_calls_in_proportion_to_its_branches, 0, 2);
    tcase_add_loop_test(tests, simnpu_finds_bytes_in_logarithmic_time, 0, 2);
}
