/* `make test-gpu`: the plugins' checks and the built-in models, on the device GPU_DEVICE. */
#include "tests/support/gpu_checks.h"

#include <stdio.h>
#include <stdlib.h>

static const char *name(void) {
    return getenv("GPU_DEVICE");
}

START_TEST(kernels_match_the_references) {
    char option[64];
    (void)snprintf(option, sizeof option, "%s.blas=%s", name(), _i ? "always" : "never");
    gpu_rig rig;
    rig_open(&rig, name(), option);
    gpu_check_kernels(&rig);
    rig_close(&rig);
}
END_TEST

START_TEST(a_model_trains) {
    const builtin *model = builtin_models[_i];
    ck_assert_uint_eq(gpu_check_training(model, name(), NULL, NULL), 0);
    (void)gpu_check_training(model, name(), NULL, "momentum,relu,softmax");
}
END_TEST

void add_tests(TCase *tests) {
    int models = 0;
    while (builtin_models[models]) {
        models++;
    }
    tcase_add_loop_test(tests, kernels_match_the_references, 0, 2);
    tcase_add_loop_test(tests, a_model_trains, 0, models);
}
