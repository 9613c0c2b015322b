#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>

static void *counted_allocate(void *context, size_t size, size_t alignment) {
    test_hooks *hooks = context;
    void *memory = NULL;
    if (++hooks->allocations == hooks->failing_allocation ||
        posix_memalign(&memory, alignment, size) != 0) {
        return NULL;
    }
    hooks->live++;
    return memory;
}

static void counted_free(void *context, void *memory) {
    ((test_hooks *)context)->live--;
    free(memory);
}

static void keep_message(void *context, ferry_log_level level, const char *message) {
    test_hooks *hooks = context;
    size_t length = strlen(hooks->log);
    hooks->warnings += level == FERRY_LOG_WARNING;
    (void)snprintf(hooks->log + length, sizeof hooks->log - length, "%s\n", message);
}

void test_hooks_init(test_hooks *hooks) {
    *hooks = (test_hooks){.hooks = FERRY_HOOKS(.context = hooks, .allocate = counted_allocate,
                                               .free = counted_free, .log = keep_message)};
}

bool is_emulated(void) {
    return getenv("EMULATOR") != NULL;
}

int main(int argc, char **argv) {
    unsetenv("CUSTOM_DEVICE_BLACK_LIST");
    unsetenv("FERRY_PLUGIN_PATH");
    unsetenv("FERRY_SYNC");
    const char *slash = argc > 0 ? strrchr(argv[0], '/') : NULL;
    Suite *suite = suite_create(slash ? slash + 1 : "test");
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 300); /* catches a hang; no test measures speed */
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
