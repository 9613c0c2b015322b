/* ferry_onnx_save never drops trained state in silence. */
#include "tests/support/onnx_bench.h"

#include <unistd.h>

static const char MODEL[] = "tests/onnx/tuning/open_batch.onnx";

/* `head` may be NULL, for one that is built in C. */
static void train_under_a_head(onnx_bench *bench, const ferry_onnx *head) {
    bench_feed(bench, FERRY_F32, FERRY_SHAPE(2, 2), (float[]){1, 2, -1, 0});
    bench_feed(bench, FERRY_I64, FERRY_SHAPE(2), (int64_t[]){0, 2});
    ferry_value inputs[2];
    (void)bench_entry(bench, "train", inputs);
    ferry_value features = ferry_onnx_call(bench->model, inputs[0], NULL, FERRY_ONNX_TRAINING);
    features = ferry_slice(features, 1, 0, 2, 1);
    ferry_value logits = head ? ferry_onnx_call(head, features, NULL, FERRY_ONNX_TRAINING)
                              : ferry_dense(features, "mine", 3);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_minimize(ferry_cross_entropy(logits, inputs[1]), &optimizer);
    bench_compile(bench, FERRY_OPTIONS(.devices = "cpu"));
}

START_TEST(another_model_that_trains_is_named) {
    onnx_bench bench;
    bench_open(&bench, MODEL, FERRY_ONNX_OPTIONS(.train = NULL));
    ferry_onnx *head = NULL;
    ASSERT_OK(ferry_onnx_load(MODEL, &FERRY_ONNX_OPTIONS(.prefix = "head."), NULL, &head, &error));
    train_under_a_head(&bench, head);
    const char *path = zone_format(&bench.zone, BUILD_DIRECTORY "/base-%d.onnx", (int)getpid());
    ASSERT_OK(ferry_onnx_save(bench.model, bench.executor, path, &error));
    ck_assert_ptr_nonnull(strstr(bench.hooks.log, "lacks 'head.w', which trains in another model"));
    ck_assert_int_eq(unlink(path), 0);
    ferry_onnx_destroy(head);
    bench_close(&bench);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, another_model_that_trains_is_named);
}
