/* `make test-oclgrind`: every kernel on Oclgrind, which logs each race, each access out of bounds
 * and each barrier that only some work-items reach. */
#include "tests/support/gpu_checks.h"

static void open_simulator(gpu_rig *rig) {
    rig_open(rig, "opencl", "opencl.blas=never opencl.cache=0");
    ck_assert_ptr_nonnull(strstr(rig->device->info.description, "Oclgrind"));
    rig->guard = 0;
}

START_TEST(kernels_are_clean) {
    gpu_rig rig;
    open_simulator(&rig);
    gpu_check_kernels(&rig);
    rig_close(&rig);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, kernels_are_clean);
}
