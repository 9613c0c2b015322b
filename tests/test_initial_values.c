/* Large variables are filled in parts, on several threads. No element may depend on that. */
#include "base/element.h"
#include "base/random.h"
#include "tests/support/setups.h"

#include <stdlib.h>

enum {
    SEED = 7,
    COUNT = (1 << 19) + 4099 /* a whole part, and a short one */
};

static const struct {
    ferry_type type;
    ferry_initializer initializer;
} cases[] = {{FERRY_F32, {FERRY_INITIALIZER_UNIFORM, -0.25, 0.5, NULL}},
             {FERRY_F32, {FERRY_INITIALIZER_UNIFORM, 0, 1e-39, NULL}}, /* denormals */
             {FERRY_F64, {FERRY_INITIALIZER_NORMAL, 1, 2, NULL}},
             {FERRY_C64, {FERRY_INITIALIZER_UNIFORM, 1, 2, NULL}},
             {FERRY_C64, {FERRY_INITIALIZER_CONSTANT, 3, 0, NULL}},
             {FERRY_I32, {FERRY_INITIALIZER_CONSTANT, -5, 0, NULL}}};

static void fill_one_by_one(ferry_type type, ferry_initializer given, void *data) {
    bool constant = given.kind == FERRY_INITIALIZER_CONSTANT;
    bool pairs = type == FERRY_C64 && !constant;
    uint64_t key = random_key(SEED, "w");
    for (size_t at = 0; at < (pairs ? 2U : 1U) * (size_t)COUNT; at++) {
        double draw = given.kind == FERRY_INITIALIZER_NORMAL
                          ? given.second * random_normal(key, at)
                          : (given.second - given.first) * random_uniform(key, at);
        element_set_real(pairs ? FERRY_F32 : type, data, (int64_t)at,
                         given.first + (constant ? 0 : draw));
    }
}

START_TEST(each_element_depends_on_its_index_alone) {
    ferry_type type = cases[_i].type;
    ferry_program *program = ferry_program_create(SEED, NULL);
    size_t size = COUNT * ferry_type_size(type);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_output(ferry_state(entry, "w", type, FERRY_SHAPE(COUNT), cases[_i].initializer), "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(
        ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu", .threads = 3), &executor, &error));
    void *got = calloc(COUNT, sizeof(double));
    void *expected = calloc(COUNT, sizeof(double));
    ck_assert(got && expected);
    ASSERT_OK(ferry_read_state(executor, "w", got, size, &error));
    fill_one_by_one(type, cases[_i].initializer, expected);
    ck_assert(memcmp(got, expected, size) == 0);
    free(got);
    free(expected);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_element_depends_on_its_index_alone, 0, COUNT_OF(cases));
}
