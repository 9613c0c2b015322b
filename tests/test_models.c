/* The built-in models: their sizes, their traffic, and PyTorch's losses on every kind of placement.
 * tests/data/make_models.py made the fixtures. */
#include "base/text.h"
#include "models/models.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>

enum {
    STEPS = 10
};

static ferry_trainer *compile(const char *name, ferry_options options) {
    const builtin *builtin = builtin_find(name);
    sized_model sized;
    builtin_size(builtin, builtin->sizes, &sized);
    ferry_optimizer optimizer = ferry_optimizer_defaults(builtin->optimizer, 0.001);
    ferry_training training =
        FERRY_TRAINING(.model = &sized.model, .optimizer = &optimizer, .batch = builtin->batch);
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &trainer, &error));
    return trainer;
}

static const struct {
    const char *name;
    int64_t parameters;
} sizes[] = {{"divnet", 4482},  {"mlp", 235146},   {"wide", 3159050},  {"dscnn", 23756},
             {"llama", 459392}, {"resnet", 78042}, {"primes", 497910}, {"online", 401418}};

START_TEST(a_barred_optimizer_moves_each_parameter_down_and_up) {
    ferry_trainer *trainer = compile(
        sizes[_i].name, FERRY_OPTIONS(.devices = "simnpu,cpu", .black_list = "sgd,momentum,adam*"));
    const ferry_report *report = ferry_trainer_progress(trainer)->report;
    int64_t parameters = 0;
    for (const ferry_residence_report *const *at = report->residences; *at; at++) {
        parameters += (*at)->state->trained ? ferry_shape_count(&(*at)->state->shape) : 0;
    }
    ck_assert_int_eq(parameters, sizes[_i].parameters);
    ck_assert_uint_eq(report->traffic.internal, 2 * sizeof(float) * (uint64_t)parameters);
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(llama_stays_whole_until_its_complex_product_is_barred) {
    const char *segments = "simnpu.mode=segment";
    ferry_trainer *trainer = compile(
        "llama", FERRY_OPTIONS(.devices = "simnpu,cpu", .device_options = &segments,
                               .device_option_count = 1, .black_list = _i ? "complex_mul" : NULL));
    const ferry_report *report = ferry_trainer_progress(trainer)->report;
    size_t regions = 0;
    while (report->regions[regions]) {
        regions++;
    }
    if (_i) {
        ck_assert(regions > 2 && report->traffic.internal > 0);
        ck_assert_str_eq(report->fallbacks[0]->op, "complex_mul");
    } else {
        ck_assert_uint_le(regions, 2);
        ck_assert_uint_eq(report->traffic.internal, 0);
    }
    ferry_trainer_destroy(trainer);
}
END_TEST

/* ---- Against PyTorch ---- */

static const struct {
    const char *devices;
    const char *options[2];
    const char *black_list;
    bool no_fusion;
} placements[] = {
    {"cpu", {NULL}, NULL, false},
    {"cpu", {NULL}, NULL, true},
    {"simnpu,cpu", {"simnpu.schedule=eager"}, NULL, false},
    {"simnpu,cpu", {"simnpu.schedule=random:1"}, "momentum,adam*", false},
    {"simnpu,cpu", {"simnpu.mode=segment"}, NULL, false},
    {"simnpu,cpu", {"simnpu.mode=segment"}, "complex_mul,batch_norm,embedding,relu_grad", false},
    {"simnpu,cpu", {"simnpu.ops=matmul,conv,relu", "simnpu.dense=1"}, NULL, false},
    {"simnpu,simnpu2,cpu", {"simnpu.ops=matmul,conv", "simnpu2.align=64"}, "add", false}};

static phrase fixture_path(const builtin *model, const char *suffix) {
    phrase path;
    (void)snprintf(path.text, sizeof path.text, "tests/data/%s%s", model->name, suffix);
    return path;
}

static ferry_array *open_fixture(const builtin *model, const char *suffix) {
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(fixture_path(model, suffix).text, NULL, NULL, &array, &error));
    return array;
}

static void load_weights(ferry_trainer *trainer, const char *path) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_checkpoint *weights = NULL;
    ASSERT_OK(ferry_checkpoint_open(path, &hooks.hooks, &weights, &error));
    ASSERT_OK(
        ferry_checkpoint_load_weights(weights, ferry_trainer_executor(trainer), NULL, &error));
    ck_assert_str_eq(hooks.log, ""); /* every name and shape is PyTorch's */
    ferry_checkpoint_close(weights);
}

static void assert_near(double loss, double expected, int step) {
    ck_assert_msg(fabs(loss - expected) <= 2e-5 * expected, "loss %d is %.9g, not %.9g", step + 1,
                  loss, expected);
}

static void follow_pytorch(const builtin *builtin, model_sizes small, double rate, int place) {
    ferry_array *x = open_fixture(builtin, "_x.npy");
    ferry_array *y = open_fixture(builtin, "_y.npy");
    ferry_array *losses = open_fixture(builtin, "_losses.npy");
    double expected[STEPS + 1];
    ASSERT_OK(ferry_array_read(losses, FERRY_F64, expected, sizeof expected, &error));

    sized_model sized;
    builtin_size(builtin, small, &sized);
    ferry_optimizer optimizer = ferry_optimizer_defaults(builtin->optimizer, rate);
    optimizer.weight_decay = 0.1;
    ferry_dataset data = {(const ferry_array *[]){x}, y};
    ferry_training training =
        FERRY_TRAINING(.model = &sized.model, .optimizer = &optimizer, .data = data, .test = data,
                       .batch = 4, .no_shuffle = true);
    const char *const *given = placements[place].options;
    ferry_options options =
        FERRY_OPTIONS(.devices = placements[place].devices, .device_options = given,
                      .device_option_count = given[1] ? 2 : given[0] != NULL,
                      .black_list = placements[place].black_list,
                      .no_fusion = placements[place].no_fusion);
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &options, NULL, &trainer, &error));
    load_weights(trainer, fixture_path(builtin, ".safetensors").text);
    for (int step = 0; step < STEPS; step++) {
        ASSERT_OK(ferry_trainer_step(trainer, &error));
        assert_near(ferry_trainer_progress(trainer)->loss, expected[step], step);
    }
    double loss = 0;
    ASSERT_OK(ferry_trainer_evaluate(trainer, &loss, NULL, &error));
    assert_near(loss, expected[STEPS], STEPS);
    ferry_trainer_destroy(trainer);
    ferry_array_close(x);
    ferry_array_close(y);
    ferry_array_close(losses);
}

START_TEST(llama_gives_pytorchs_losses) {
    model_sizes small = {
        .classes = 24, .width = 16, .blocks = 2, .heads = 2, .length = 8, .hidden = 24};
    follow_pytorch(&llama_model, small, 0.01, _i);
}
END_TEST

START_TEST(dscnn_gives_pytorchs_losses) {
    follow_pytorch(&dscnn_model, (model_sizes){.classes = 5, .width = 6, .blocks = 2}, 0.05, _i);
}
END_TEST

START_TEST(resnet_gives_pytorchs_losses) {
    model_sizes small = {.classes = 5, .width = 3, .blocks = 1, .length = 10};
    follow_pytorch(&resnet_model, small, 0.05, _i);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_barred_optimizer_moves_each_parameter_down_and_up, 0,
                        COUNT_OF(sizes));
    tcase_add_loop_test(tests, llama_stays_whole_until_its_complex_product_is_barred, 0, 2);
    tcase_add_loop_test(tests, llama_gives_pytorchs_losses, 0, COUNT_OF(placements));
    tcase_add_loop_test(tests, dscnn_gives_pytorchs_losses, 0, COUNT_OF(placements));
    tcase_add_loop_test(tests, resnet_gives_pytorchs_losses, 0, COUNT_OF(placements));
}
