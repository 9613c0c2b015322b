/* The two example plugins are linked into this program, from unchanged sources. */
#include "tests/support/nets.h"

static void count_linked(void *count, const ferry_device_listing *listing) {
    if (listing->name && strcmp(listing->name, "acme") == 0) {
        ck_assert(!listing->file && listing->info);
        ++*(int *)count;
    }
}

START_TEST(a_linked_device_is_found_and_trains) {
    int count = 0;
    ASSERT_OK(ferry_list_devices(NULL, NULL, count_linked, &count, &error));
    ck_assert_int_eq(count, 1);
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *linked = compile_for(program, "acme", NULL, NULL);
    ferry_executor *plain = compile_for(program, "cpu", NULL, NULL);
    ck_assert_str_eq(op_named(linked, "train", "matmul")->device, "acme");
    for (int step = 0; step < 3; step++) {
        ck_assert_float_eq_tol(net_step(linked, step), net_step(plain, step), 1e-5F);
    }
    ferry_executor_destroy(plain);
    ferry_executor_destroy(linked);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_linked_op_needs_no_registering) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "add");
    ferry_value terms[] = {scalar_parameter(entry, "a", 2), scalar_parameter(entry, "b", 3)};
    ferry_value sum = FERRY_NONE;
    ferry_apply(entry, "add_custom", terms, 2, NULL, 0, &sum, 1);
    ferry_output(sum, "sum");
    ferry_executor *executor = compile_for(program, "cpu", NULL, NULL);
    ck_assert_float_eq(run_entry(executor, "add", "sum"), 5);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_linked_device_is_found_and_trains);
    tcase_add_test(tests, a_linked_op_needs_no_registering);
}
