/* For `make test-gpu`: the plugins' checks and training, on the device GPU_DEVICE. GPU_PART may
 * name one part, so that several can run at once. */
#include "tests/support/gpu_jobs.h"
#include "tests/support/onnx_bench.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const FAMILIES[] = {"mlp", "resnet", "mobilenet", "sensor", "gru", "lstm"};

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
    (void)gpu_check_training(model, name(), NULL, "momentum");
    (void)gpu_check_training(model, name(), NULL, "momentum,relu,softmax");
}
END_TEST

/* To PyTorch's losses, with the optimizer barred and not. */
START_TEST(an_imported_model_trains) {
    const char *family = FAMILIES[_i / 2];
    char file[64];
    (void)snprintf(file, sizeof file, "families/%s.script", family);
    onnx_bench bench;
    bench_open(&bench, file, FERRY_ONNX_OPTIONS(.train = NULL));
    bench_feed_family(&bench, family);
    bench_add_training(&bench);
    bench_compile(&bench, FERRY_OPTIONS(.devices = name(), .black_list = _i % 2 ? "momentum" : NULL,
                                        .strict = true));
    numbers expected = family_numbers(family, "losses");
    for (int step = 0; step < 6; step++) {
        ck_assert_double_eq_tol(bench_run(&bench, "train", "loss").items[0], expected.items[step],
                                2e-5 * expected.items[step]);
    }
    bench_close(&bench);
}
END_TEST

/* An OpenCL device is made to copy, also where it shares the host's memory. */
START_TEST(steps_overlap) {
    gpu_check_overlapped_steps(strcmp(name(), "opencl") == 0 ? "discrete" : name(), NULL);
}
END_TEST

START_TEST(adapters_train) {
    static const ferry_precision precisions[] = {FERRY_PRECISION_F32, FERRY_PRECISION_BF16,
                                                 FERRY_PRECISION_F16};
    char option[64];
    (void)snprintf(option, sizeof option, "%s.blas=always", name());
    gpu_check_adapters(name(), option, _i % 2, precisions[_i / 2]);
}
END_TEST

START_TEST(rewritten_graphs_give_the_cpus_results) {
    (_i ? gpu_check_saving_memory : gpu_check_decomposed_ops)(name(), NULL);
}
END_TEST

static bool is_wanted(const char *part) {
    const char *wanted = getenv("GPU_PART");
    return !wanted || strcmp(wanted, part) == 0;
}

void add_tests(TCase *tests) {
    int models = 0;
    while (builtin_models[models]) {
        models++;
    }
    if (is_wanted("kernels")) {
        tcase_add_loop_test(tests, kernels_match_the_references, 0, 2);
    }
    if (is_wanted("models")) {
        tcase_add_loop_test(tests, a_model_trains, 0, models);
    }
    if (is_wanted("jobs")) {
        tcase_add_test(tests, steps_overlap);
        tcase_add_loop_test(tests, adapters_train, 0, 6);
        tcase_add_loop_test(tests, rewritten_graphs_give_the_cpus_results, 0, 2);
    }
    if (is_wanted("imported")) {
        tcase_add_loop_test(tests, an_imported_model_trains, 0, 2 * (int)COUNT_OF(FAMILIES));
    }
}
