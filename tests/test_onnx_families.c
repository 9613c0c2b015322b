/* Each family of networks, from both of PyTorch's exporters, trains to PyTorch's losses. */
#include "tests/support/onnx_bench.h"

#include <math.h>
#include <stdio.h>

enum {
    STEPS = 6
};

static const char *const FAMILIES[] = {"mlp", "resnet", "mobilenet",  "sensor",
                                       "gru", "lstm",   "transformer"};

typedef enum export_kind {
    SCRIPT,  /* dynamo=False, with an open batch */
    SINGLE,  /* dynamo=False, opset 14, at a batch of 1 */
    DYNAMO,  /* optimize=False, in evaluation mode, at a batch of 2 */
    DEFAULT, /* no options, in evaluation mode, at a batch of 1 */
} export_kind;

static void check_losses(const char *family, export_kind kind, int steps, ferry_options placement) {
    static const char *const names[] = {"script", "single", "dynamo", "default"};
    char name[64];
    (void)snprintf(name, sizeof name, "families/%s.%s", family, names[kind]);
    onnx_bench bench;
    /* These files have no marks, so nothing shows what a tensor outside a layer is. */
    const char *train = kind == DEFAULT ? "+position,+expand" : "+position,+summary";
    bench_open(&bench, name,
               FERRY_ONNX_OPTIONS(.train = strcmp(family, "transformer") == 0 ? train : NULL,
                                  .freeze = strstr(name, "sensor.default") ? "clamp_2" : NULL));
    bench_feed_family(&bench, family);
    bench_add_training(&bench);
    bench_compile(&bench, placement);
    numbers expected = family_numbers(family, "losses");
    for (int step = 0; step < steps; step++) {
        double loss = bench_run(&bench, "train", "loss").items[0];
        double wanted = expected.items[(kind >= DYNAMO ? STEPS : 0) + step];
        ck_assert_msg(fabs(loss - wanted) <= 2e-5 * wanted, "%s, step %d: %.9g, not %.9g", name,
                      step + 1, loss, wanted);
    }
    ck_assert_msg(!strstr(bench.hooks.log, "pieces"), "%s was not rebuilt: %s", name,
                  bench.hooks.log);
    bench_close(&bench);
}

START_TEST(exports_that_keep_the_parameters_train_alike) {
    check_losses(FAMILIES[_i / DEFAULT], (export_kind)(_i % DEFAULT), STEPS,
                 FERRY_OPTIONS(.threads = 1));
}
END_TEST

/* The default export folds batch norm, and makes initializers of buffers and of zero states. So
 * but for the MLP it is the same function with other parameters. */
START_TEST(default_exports_start_alike) {
    check_losses(FAMILIES[_i], DEFAULT, _i == 0 ? STEPS : 1, FERRY_OPTIONS(.threads = 1));
}
END_TEST

START_TEST(a_device_with_few_ops_trains_alike) {
    const char *options[] = {"simnpu.ops=matmul,conv,relu", "simnpu.dense=1"};
    check_losses(FAMILIES[_i], SCRIPT, STEPS,
                 FERRY_OPTIONS(.devices = "simnpu,cpu", .device_options = options,
                               .device_option_count = COUNT_OF(options)));
}
END_TEST

START_TEST(a_barred_optimizer_trains_alike) {
    check_losses(FAMILIES[_i], DYNAMO, STEPS,
                 FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = "momentum"));
}
END_TEST

void add_tests(TCase *tests) {
    int count = (int)COUNT_OF(FAMILIES);
    tcase_add_loop_test(tests, exports_that_keep_the_parameters_train_alike, 0, count * DEFAULT);
    tcase_add_loop_test(tests, default_exports_start_alike, 0, count);
    tcase_add_loop_test(tests, a_device_with_few_ops_trains_alike, 0, count);
    tcase_add_loop_test(tests, a_barred_optimizer_trains_alike, 0, count);
}
