/* Labels and bytes mean what their owner meant. tests/data/make_labels.py has PyTorch's side. */
#include "formats/array.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>

static ferry_value scale(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)training;
    const ferry_model_input *input = context;
    return ferry_mul(inputs[0],
                     ferry_parameter(entry, "gains", FERRY_F32, input->shape, FERRY_FILLED(1)));
}

/* A model that multiplies each row by gains. It is tested on its training data, unless told not. */
typedef struct rig {
    ferry_model_input input;
    ferry_model model;
    ferry_optimizer optimizer;
    ferry_array *x, *y, *test_x, *test_y;
    ferry_training training;
    ferry_options options;
    ferry_trainer *trainer;
} rig;

static void set_up(rig *rig, ferry_shape row, ferry_loss loss, ferry_array *x, ferry_array *y) {
    static const char *const fetches[] = {"x", "labels"};
    *rig = (struct rig){.input = {"x", FERRY_F32, row, 0, 0},
                        .model = FERRY_MODEL(.inputs = &rig->input, .input_count = 1,
                                             .apply = scale, .context = &rig->input),
                        .optimizer = ferry_optimizer_defaults(FERRY_SGD, 2),
                        .x = x,
                        .y = y,
                        .training = FERRY_TRAINING(.model = &rig->model, .loss = loss, .batch = 4,
                                                   .optimizer = &rig->optimizer, .no_shuffle = true,
                                                   .fetches = fetches),
                        .options = FERRY_OPTIONS(.devices = "cpu", .threads = 2)};
}

static ferry_status create(rig *rig, ferry_error *error) {
    ferry_trainer_destroy(rig->trainer);
    rig->training.data = (ferry_dataset){(const ferry_array *const *)&rig->x, rig->y};
    rig->training.test =
        (ferry_dataset){(const ferry_array *const *)(rig->test_x ? &rig->test_x : &rig->x),
                        rig->test_y ? rig->test_y : rig->y};
    return ferry_trainer_create(&rig->training, &rig->options, NULL, &rig->trainer, error);
}

static const ferry_progress *step(const rig *rig) {
    ASSERT_OK(ferry_trainer_step(rig->trainer, &error));
    return ferry_trainer_progress(rig->trainer);
}

static double test_loss(const rig *rig) {
    double loss = 0;
    ASSERT_OK(ferry_trainer_evaluate(rig->trainer, &loss, NULL, &error));
    return loss;
}

static void tear_down(rig *rig) {
    ferry_trainer_destroy(rig->trainer);
    ferry_array_close(rig->x);
    ferry_array_close(rig->y);
    ferry_array_close(rig->test_x);
    ferry_array_close(rig->test_y);
}

static ferry_array *wrap(ferry_type type, ferry_shape shape, const void *data) {
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_wrap("array", type, shape, data, NULL, &array, &error));
    return array;
}

static ferry_array *table(const char *text) {
    ferry_array *array = NULL;
    ASSERT_OK(array_open_memory("t.csv", text, strlen(text), NULL, NULL, &array, &error));
    return array;
}

static ferry_array *fixture(const char *name, const char *suffix) {
    char path[96];
    (void)snprintf(path, sizeof path, "tests/data/labels/%s%s.npy", name, suffix);
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    return array;
}

/* ---- Against PyTorch ---- */

static const struct {
    const char *name;
    ferry_shape row;
    int class_axis;
} kinds[] = {{"from_one", {1, {36}}, 0},   {"trailing_ones", {3, {36, 1, 1}}, 0},
             {"one_hot", {1, {36}}, 0},    {"one_hot", {2, {36, 1}}, 0},
             {"ignored", {2, {9, 4}}, 0},  {"channels_first", {3, {3, 4, 3}}, 0},
             {"square", {2, {6, 6}}, 1},   {"soft_first", {2, {6, 6}}, 0},
             {"soft_last", {2, {6, 6}}, 0}};

/* Lowers the limit until the batch is split. */
static void split_batches(rig *rig, ferry_memory_limit *limit) {
    rig->options.memory_limits = limit;
    rig->options.memory_limit_count = 1;
    for (; ferry_trainer_progress(rig->trainer)->parts == 1; limit->size -= 128) {
        ASSERT_OK(create(rig, &error));
    }
}

START_TEST(each_kind_of_label_trains_as_in_pytorch) {
    rig rig;
    set_up(&rig, kinds[_i / 3].row, FERRY_LOSS_CROSS_ENTROPY, fixture("x", ""),
           fixture(kinds[_i / 3].name, ""));
    rig.training.class_axis = kinds[_i / 3].class_axis;
    rig.options.devices = _i % 3 == 1 ? "simnpu,cpu" : "cpu";
    ASSERT_OK(create(&rig, &error));
    ferry_memory_limit limit = {"cpu", 8192};
    if (_i % 3 == 2) {
        split_batches(&rig, &limit);
    }
    double expected[6];
    ferry_array *results = fixture(kinds[_i / 3].name, "_results");
    ASSERT_OK(ferry_array_read(results, FERRY_F64, expected, sizeof expected, &error));
    ferry_array_close(results);
    double got[6];
    for (int index = 0; index < 4; index++) {
        got[index] = step(&rig)->loss;
    }
    ASSERT_OK(ferry_trainer_evaluate(rig.trainer, &got[4], &got[5], &error));
    for (size_t index = 0; index < COUNT_OF(got); index++) {
        ck_assert_double_eq_tol(got[index], expected[index], 1e-5);
    }
    tear_down(&rig);
}
END_TEST

/* ---- Classes ---- */

static const float zeros[1024];

START_TEST(a_batch_in_which_no_label_counts_changes_nothing) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(2), FERRY_LOSS_CROSS_ENTROPY, table("1,3\n1,3\n1,3\n1,3\n1,3\n"),
           table("-100\n-100\n-100\n-100\n1\n"));
    ASSERT_OK(create(&rig, &error));
    ck_assert_double_eq(step(&rig)->loss, 0);
    ck_assert_double_eq_tol(step(&rig)->loss, log1p(exp(-2)), 1e-6);
    tear_down(&rig);
}
END_TEST

START_TEST(test_labels_and_a_resume_count_as_the_training_labels_do) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(3), FERRY_LOSS_CROSS_ENTROPY, table("1,0,0\n0,0,0\n"),
           table("1\n2\n"));
    rig.test_y = table("1\n3\n");
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, "give --classes-from-one");
    rig.training.classes_from_one = true;
    ASSERT_OK(create(&rig, &error));
    double expected = (log(exp(1) + 2) - 1 + log(3)) / 2;
    ck_assert_double_eq_tol(test_loss(&rig), expected, 1e-6);
    const char *path = scratch_path("run");
    ASSERT_OK(
        ferry_trainer_run(rig.trainer, &FERRY_SCHEDULE(.steps = 1, .checkpoint = path), &error));

    ferry_array *low = rig.y;
    ferry_array *high = rig.test_y;
    rig.training.classes_from_one = false;
    rig.test_y = NULL;
    ASSERT_OK(create(&rig, &error));
    ASSERT_FAILS(ferry_trainer_resume(rig.trainer, path, &error), FERRY_ERROR_FILE,
                 "numbering of classes is 'from 1");
    rig.y = high;
    rig.test_y = low;
    ASSERT_OK(create(&rig, &error));
    ck_assert_double_eq_tol(test_loss(&rig), expected, 1e-6);
    tear_down(&rig);
}
END_TEST

START_TEST(two_classes_from_one_are_the_targets_of_bce) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_BCE, table("-1\n1\n"), table("1\n2\n"));
    ASSERT_OK(create(&rig, &error));
    ck_assert_double_eq_tol(step(&rig)->loss, log1p(exp(-1)), 1e-6);
    tear_down(&rig);
}
END_TEST

START_TEST(two_series_that_may_both_have_a_heading_are_refused) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE, table("0\n7\n"), table("0\n5\n"));
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, "give --header yes or --header no");
    tear_down(&rig);
}
END_TEST

START_TEST(labels_that_mean_something_else_are_refused) {
    static const struct {
        const char *labels, *test_labels;
        ferry_loss loss;
        const char *message;
    } cases[] = {
        {"-100\n-100\n-100\n", NULL, FERRY_LOSS_CROSS_ENTROPY, "every label is -100"},
        {"1,0,0,0\n1,0,1,0\n1,0,0,0\n", NULL, FERRY_LOSS_CROSS_ENTROPY, "row 2 add up to 2"},
        {"2,-1,0,0\n1,0,0,0\n1,0,0,0\n", NULL, FERRY_LOSS_CROSS_ENTROPY, "not all from 0 to 1"},
        {"1\n2\n4\n", "0\n1\n2\n", FERRY_LOSS_CROSS_ENTROPY, "has classes from 1 to 4"},
        {"y\ncat\nCat\ndog\n", NULL, FERRY_LOSS_CROSS_ENTROPY, "give --classes 3"},
        {"y\nant\nbee\ncow\n", "y\nbee\ncow\ncow\n", FERRY_LOSS_CROSS_ENTROPY, "as `like`"},
        {"y\nlow\nmid\nhigh\n", NULL, FERRY_LOSS_MSE, "words have no order"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        rig rig;
        int64_t width = cases[index].loss == FERRY_LOSS_MSE ? 1 : 4;
        set_up(&rig, FERRY_SHAPE(width), cases[index].loss,
               wrap(FERRY_F32, FERRY_SHAPE(3, width), zeros), table(cases[index].labels));
        rig.test_y = cases[index].test_labels ? table(cases[index].test_labels) : NULL;
        ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, cases[index].message);
        tear_down(&rig);
    }
}
END_TEST

/* `context` says whether the result is transposed. */
static ferry_value dense(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)entry, (void)training;
    ferry_value logits = ferry_dense(inputs[0], "head", 6);
    return context ? ferry_transpose(logits, 1, 2) : logits;
}

START_TEST(the_last_layer_tells_two_axes_of_one_length_apart) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(6, 6), FERRY_LOSS_CROSS_ENTROPY, fixture("x", ""),
           fixture("square", ""));
    rig.model.apply = dense;
    ASSERT_OK(create(&rig, &error));
    double transposed = step(&rig)->loss;
    rig.model.context = NULL;
    ASSERT_OK(create(&rig, &error));
    ck_assert_double_eq_tol(step(&rig)->loss, transposed, 1e-6);
    tear_down(&rig);
}
END_TEST

START_TEST(probabilities_across_the_last_layers_outputs_are_refused) {
    static const float first_rows[36] = {1, 1, 1, 1, 1, 1};
    rig rig;
    set_up(&rig, FERRY_SHAPE(6, 6), FERRY_LOSS_CROSS_ENTROPY,
           wrap(FERRY_F32, FERRY_SHAPE(1, 6, 6), zeros),
           wrap(FERRY_F32, FERRY_SHAPE(1, 6, 6), first_rows));
    rig.model.apply = dense;
    ASSERT_OK(create(&rig, &error));
    rig.model.context = NULL;
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, "give --class-axis 1");
    rig.training.class_axis = 1;
    ASSERT_OK(create(&rig, &error));
    tear_down(&rig);
}
END_TEST

static ferry_value steps_first(const void *context, ferry_entry *entry, const ferry_value *inputs,
                               bool training) {
    return ferry_transpose(scale(context, entry, inputs, training), 0, 1);
}

START_TEST(logits_with_their_rows_second_are_refused) {
    rig rig;
    int64_t steps = _i ? 8 : 3;
    set_up(&rig, FERRY_SHAPE(steps, 2), FERRY_LOSS_CROSS_ENTROPY,
           wrap(FERRY_F32, FERRY_SHAPE(4, steps, 2), zeros),
           wrap(FERRY_F32, FERRY_SHAPE(4, steps), zeros));
    rig.model.apply = steps_first;
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_PROGRAM, "with the rows first");
    tear_down(&rig);
}
END_TEST

/* ---- Imported models ---- */

static ferry_onnx *import(rig *rig, const char *path) {
    ferry_onnx *onnx = NULL;
    ASSERT_OK(ferry_onnx_load(path, NULL, NULL, &onnx, &error));
    rig->training.model = NULL;
    rig->training.onnx = onnx;
    return onnx;
}

START_TEST(an_axis_of_classes_that_nothing_shows_must_be_given) {
    rig rig;
    set_up(&rig, FERRY_SCALAR, FERRY_LOSS_CROSS_ENTROPY, fixture("x", ""), fixture("square", ""));
    ferry_onnx *onnx = import(&rig, "tests/data/labels/softmax.onnx");
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, "give --class-axis 1 or --class-axis 2");
    rig.training.class_axis = 3;
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_ARGUMENT, "axis 3 cannot hold the classes");
    rig.training.class_axis = 1;
    ASSERT_OK(create(&rig, &error));
    tear_down(&rig);
    ferry_onnx_destroy(onnx);
}
END_TEST

START_TEST(probabilities_meet_the_loss_as_in_their_framework) {
    static const struct {
        const char *path;
        ferry_loss loss;
        const char *taken;
    } cases[] = {{"tests/data/labels/sigmoid.onnx", FERRY_LOSS_BCE, "logits"},
                 {"tests/data/labels/sigmoid.onnx", FERRY_LOSS_MSE, "y"},
                 {"tests/data/labels/keras.onnx", FERRY_LOSS_CROSS_ENTROPY, "logits"},
                 {"tests/data/labels/softmax.onnx", FERRY_LOSS_CROSS_ENTROPY, "y"}};
    rig rig;
    set_up(&rig, FERRY_SCALAR, cases[_i].loss, fixture("x", ""), fixture("soft_last", ""));
    ferry_onnx *onnx = import(&rig, cases[_i].path);
    ASSERT_OK(create(&rig, &error));
    double by_default = step(&rig)->loss;
    for (int at = 0; at < 2; at++) {
        rig.training.loss_input = at ? "logits" : "y";
        ASSERT_OK(create(&rig, &error));
        ck_assert_int_eq(step(&rig)->loss == by_default,
                         strcmp(rig.training.loss_input, cases[_i].taken) == 0);
    }
    tear_down(&rig);
    ferry_onnx_destroy(onnx);
}
END_TEST

/* ---- Bytes ---- */

static const struct {
    ferry_shape row;
    uint8_t greatest;
    float divisor; /* 0 where the run must stop */
} bytes[] = {{{1, {4}}, 5, 1},        {{1, {4}}, 1, 1},       {{2, {4, 4}}, 1, 1},
             {{2, {4, 4}}, 200, 255}, {{1, {784}}, 255, 255}, {{1, {768}}, 255, 255},
             {{1, {784}}, 5, 1},      {{1, {4}}, 90, 0},      {{1, {300}}, 255, 0},
             {{2, {4, 4}}, 5, 0}};

static float first_fed(const rig *rig, size_t field) {
    return *(const float *)step(rig)->fetches[field].data;
}

START_TEST(only_pixels_are_divided_by_255) {
    size_t field = (size_t)_i % 2;
    const char *name = field ? "labels" : "x";
    uint8_t data[784] = {bytes[_i / 2].greatest};
    ferry_shape row = bytes[_i / 2].row;
    ferry_shape shape = {row.rank + 1, {1, row.dims[0], row.dims[1]}};
    ferry_array *arrays[] = {wrap(FERRY_U8, shape, data), wrap(FERRY_F32, shape, zeros)};
    rig rig;
    set_up(&rig, row, FERRY_LOSS_MSE, arrays[field], arrays[1 - field]);
    rig.training.fetch_count = 2;
    if (bytes[_i / 2].divisor) {
        ASSERT_OK(create(&rig, &error));
        ck_assert_float_eq(first_fed(&rig, field), data[0] / bytes[_i / 2].divisor);
    } else {
        ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA,
                     field ? "--not-pixels 'labels'" : "--not-pixels 'x'");
    }
    rig.training.pixels = name;
    ASSERT_OK(create(&rig, &error));
    ck_assert_float_eq(first_fed(&rig, field), data[0] / 255.0F);
    rig.training.pixels = NULL;
    rig.training.not_pixels = name;
    ASSERT_OK(create(&rig, &error));
    ck_assert_float_eq(first_fed(&rig, field), data[0]);
    rig.training.not_pixels = "y";
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_ARGUMENT, "and not by 'y'");
    tear_down(&rig);
}
END_TEST

START_TEST(test_data_comes_to_the_range_of_the_training_data) {
    static const uint8_t bright[4] = {255}, dark[4] = {51};
    static const float wide[4] = {255}, narrow[4] = {1};
    static const struct {
        const void *training, *test;
        double fed;
    } cases[] = {{bright, dark, 0.2},
                 {bright, wide, 1},
                 {bright, narrow, 1},
                 {wide, dark, 51},
                 {narrow, dark, 0.2}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ferry_shape shape = FERRY_SHAPE(1, 2, 2);
        const void *training = cases[index].training;
        const void *test = cases[index].test;
        rig rig;
        set_up(&rig, FERRY_SHAPE(2, 2), FERRY_LOSS_MSE,
               wrap(training == bright ? FERRY_U8 : FERRY_F32, shape, training),
               wrap(FERRY_F32, shape, zeros));
        rig.test_x = wrap(test == dark ? FERRY_U8 : FERRY_F32, shape, test);
        ASSERT_OK(create(&rig, &error));
        ck_assert_double_eq_tol(sqrt(4 * test_loss(&rig)), cases[index].fed, 1e-5);
        tear_down(&rig);
    }
}
END_TEST

START_TEST(small_counts_in_test_data_are_not_taken_for_pixels) {
    static const float flags[4] = {1};
    static const uint8_t counts[4] = {2};
    ferry_shape shape = FERRY_SHAPE(1, 4);
    rig rig;
    set_up(&rig, FERRY_SHAPE(4), FERRY_LOSS_MSE, wrap(FERRY_F32, shape, flags),
           wrap(FERRY_F32, shape, zeros));
    rig.test_x = wrap(FERRY_U8, shape, counts);
    ASSERT_OK(create(&rig, &error));
    ck_assert_double_eq_tol(test_loss(&rig), 1, 1e-5);
    tear_down(&rig);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, each_kind_of_label_trains_as_in_pytorch, 0, 3 * COUNT_OF(kinds));
    tcase_add_test(tests, a_batch_in_which_no_label_counts_changes_nothing);
    tcase_add_test(tests, test_labels_and_a_resume_count_as_the_training_labels_do);
    tcase_add_test(tests, two_classes_from_one_are_the_targets_of_bce);
    tcase_add_test(tests, two_series_that_may_both_have_a_heading_are_refused);
    tcase_add_test(tests, labels_that_mean_something_else_are_refused);
    tcase_add_test(tests, the_last_layer_tells_two_axes_of_one_length_apart);
    tcase_add_test(tests, probabilities_across_the_last_layers_outputs_are_refused);
    tcase_add_loop_test(tests, logits_with_their_rows_second_are_refused, 0, 2);
    tcase_add_test(tests, an_axis_of_classes_that_nothing_shows_must_be_given);
    tcase_add_loop_test(tests, probabilities_meet_the_loss_as_in_their_framework, 0, 4);
    tcase_add_loop_test(tests, only_pixels_are_divided_by_255, 0, 2 * COUNT_OF(bytes));
    tcase_add_test(tests, test_data_comes_to_the_range_of_the_training_data);
    tcase_add_test(tests, small_counts_in_test_data_are_not_taken_for_pixels);
}
