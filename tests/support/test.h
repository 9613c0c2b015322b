/* What every test program shares. Each tests/test_NAME.c is a program that defines add_tests. */
#ifndef FERRY_TESTS_SUPPORT_TEST_H
#define FERRY_TESTS_SUPPORT_TEST_H

#include "base/zone.h"

#include <check.h>
#include <ferry/ferry.h>

void add_tests(TCase *tests);

/* Each evaluates `call`, which passes `&error` to Ferry. */
#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        ferry_error error = {FERRY_OK, ""};                                                        \
        ferry_status outcome = (call);                                                             \
        ck_assert_msg(outcome == FERRY_OK, "%s: %s", #call, error.message);                        \
    } while (0)

#define ASSERT_FAILS(call, expected_status, words)                                                 \
    do {                                                                                           \
        ferry_error error = {FERRY_OK, ""};                                                        \
        ferry_status outcome = (call);                                                             \
        ck_assert_msg(outcome == (expected_status) && strstr(error.message, (words)),              \
                      "%s gave status %d, \"%s\"", #call, (int)outcome, error.message);            \
    } while (0)

/* Hooks that count, can fail one allocation, and keep the log. */
typedef struct test_hooks {
    ferry_hooks hooks;
    _Atomic long allocations; /* asked for so far */
    _Atomic long live;
    long failing_allocation; /* counted from 1; 0 for none */
    int warnings;
    char log[4096];
} test_hooks;

void test_hooks_init(test_hooks *hooks);

/* Under an emulator, where arithmetic is a hundred times slower, a test may try fewer cases. */
bool is_emulated(void);

/* Tests run in the project's root. BUILD_DIRECTORY is a string that names the build's folder. */

static inline int algorithm_count(void) {
    int count = 0;
    while (ferry_algorithm_name((ferry_algorithm)count)) {
        count++;
    }
    return count;
}

#endif
