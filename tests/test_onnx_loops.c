/* Weights that a file keeps inside a loop. */
#include "tests/support/onnx_bench.h"

#include <stdio.h>

START_TEST(a_weight_in_a_loop_trains_and_is_saved) {
    char path[] = BUILD_DIRECTORY "/weight_in_loop.onnx";
    double losses[2][2];
    for (int run = 0; run < 2; run++) {
        onnx_bench bench;
        bench_open(&bench, run ? path : "tuning/weight_in_loop", FERRY_ONNX_OPTIONS(.train = NULL));
        ck_assert_str_eq(bench_trained(&bench), "y/body/kernel ");
        bench_feed(&bench, FERRY_F32, FERRY_SHAPE(1, 3), (float[]){1, 0.5F, -1});
        bench_feed(&bench, FERRY_I64, FERRY_SHAPE(1), (int64_t[]){1});
        bench_add_training(&bench);
        bench_compile(&bench, FERRY_OPTIONS(.threads = 1));
        losses[run][0] = bench_run(&bench, "train", "loss").items[0];
        ASSERT_OK(ferry_onnx_save(bench.model, bench.executor, path, &error));
        losses[run][1] = bench_run(&bench, "train", "loss").items[0];
        bench_close(&bench);
    }
    ck_assert_double_lt(losses[0][1], losses[0][0]);
    ck_assert_double_eq(losses[1][0], losses[0][1]);
    ck_assert_int_eq(remove(path), 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_weight_in_a_loop_trains_and_is_saved);
}
