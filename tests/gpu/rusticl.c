/* `make test-rusticl`: the opencl plugin on a second runtime, whose compiler is slow. */
#include "tests/support/gpu_jobs.h"

START_TEST(kernels_match_the_references) {
    gpu_rig rig;
    rig_open(&rig, "opencl", NULL);
    ck_assert_ptr_nonnull(strstr(rig.device->info.description, "rusticl"));
    gpu_add_op_cases(&rig, "relu *");
    gpu_add_op_cases(&rig, "matmul [70*");
    rig_run(&rig);
    gpu_check_faults(&rig);
    rig_close(&rig);
}
END_TEST

START_TEST(a_barred_optimizer_trains) {
    ck_assert_uint_eq(gpu_check_training(&divnet_model, "opencl", NULL, NULL), 0);
    ck_assert_uint_eq(gpu_check_training(&divnet_model, "opencl", NULL, "momentum"), 0);
    ck_assert_uint_gt(gpu_check_training(&divnet_model, "discrete", NULL, "momentum"), 0);
    gpu_check_overlapped_steps("discrete", NULL);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, kernels_match_the_references);
    tcase_add_test(tests, a_barred_optimizer_trains);
}
