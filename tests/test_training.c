/* The ready-made loop: batches, the preparation of data, evaluation, and what it refuses. */
#include "tests/support/test.h"
#include "train/shuffle.h"

#include <ferry/train.h>
#include <math.h>

/* Gives its input times a parameter that starts at 1, so a test can read the batch as "logits". */
static ferry_value scale(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)training;
    return ferry_mul(inputs[0],
                     ferry_parameter(entry, "gain", FERRY_F32, FERRY_SHAPE(1), FERRY_FILLED(1)));
}

static ferry_value two_layers(const void *context, ferry_entry *entry, const ferry_value *inputs,
                              bool training) {
    (void)context, (void)entry, (void)training;
    return ferry_dense(ferry_tanh(ferry_dense(inputs[0], "body", 8)), "head", 3);
}

/* A training of one input, with a rate of 0 until a test sets another. */
typedef struct rig {
    ferry_model_input input;
    ferry_model model;
    ferry_optimizer optimizer;
    ferry_array *x, *y;
    ferry_training training;
    ferry_trainer *trainer;
    test_hooks hooks;
} rig;

static const char *const logits = "logits";

static void set_up(rig *rig, ferry_shape row, ferry_loss loss) {
    *rig =
        (struct rig){.input = {"x", FERRY_F32, row, 0, 0},
                     .model = FERRY_MODEL(.inputs = &rig->input, .input_count = 1, .apply = scale),
                     .optimizer = ferry_optimizer_defaults(FERRY_SGD, 0),
                     .training = FERRY_TRAINING(.model = &rig->model, .optimizer = &rig->optimizer,
                                                .loss = loss, .batch = 4, .no_shuffle = true,
                                                .fetches = &logits, .fetch_count = 1)};
    test_hooks_init(&rig->hooks);
}

static ferry_array *wrap(const char *name, ferry_type type, ferry_shape shape, const void *data) {
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_wrap(name, type, shape, data, NULL, &array, &error));
    return array;
}

static void give_data(rig *rig, ferry_array *x, ferry_array *y) {
    ferry_array_close(rig->x);
    ferry_array_close(rig->y);
    rig->x = x;
    rig->y = y;
    rig->training.data = (ferry_dataset){(const ferry_array *const *)&rig->x, y};
}

static ferry_status create(rig *rig, ferry_error *error) {
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = 1);
    return ferry_trainer_create(&rig->training, &options, &rig->hooks.hooks, &rig->trainer, error);
}

static const ferry_progress *step(const rig *rig) {
    ASSERT_OK(ferry_trainer_step(rig->trainer, &error));
    return ferry_trainer_progress(rig->trainer);
}

static void tear_down(rig *rig) {
    ferry_trainer_destroy(rig->trainer);
    give_data(rig, NULL, NULL);
    ck_assert_int_eq(rig->hooks.live, 0);
}

static const float zeros[64];
static const float counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

/* ---- Batches ---- */

START_TEST(scenario_15_a_short_batch_is_not_padded) {
    static const char *const barred[] = {NULL, "sgd", "mse"};
    static const char *const schedules[] = {"simnpu.schedule=eager", "simnpu.schedule=lazy",
                                            "simnpu.schedule=random:3"};
    static const char *const modes[] = {"simnpu.mode=node", "simnpu.mode=segment"};
    float roots[10];
    for (int row = 0; row < 10; row++) {
        roots[row] = sqrtf((float)row + 1);
    }
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE);
    give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(10), roots),
              wrap("y", FERRY_F32, FERRY_SHAPE(10), zeros));
    rig.training.test = rig.training.data;
    const char *chosen[] = {schedules[_i % 3], modes[_i / 3 % 2]};
    ferry_options options = FERRY_OPTIONS(.devices = "simnpu,cpu", .device_options = chosen,
                                          .device_option_count = 2, .black_list = barred[_i / 6]);
    ASSERT_OK(ferry_trainer_create(&rig.training, &options, NULL, &rig.trainer, &error));
    for (int epoch = 0; epoch < 2; epoch++) {
        ck_assert_double_eq_tol(step(&rig)->loss, 2.5, 1e-5);
        ck_assert_double_eq_tol(step(&rig)->loss, 6.5, 1e-5);
        ck_assert_double_eq_tol(step(&rig)->loss, 9.5, 1e-5);
        ck_assert_int_eq(ferry_trainer_progress(rig.trainer)->rows, 2);
        double loss = 0;
        double accuracy = 0;
        ASSERT_OK(ferry_trainer_evaluate(rig.trainer, &loss, &accuracy, &error));
        ck_assert_double_eq_tol(loss, 5.5, 1e-5);
        ck_assert_double_nan(accuracy);
    }
    tear_down(&rig);
}
END_TEST

START_TEST(each_epoch_has_every_row_once_in_a_new_order) {
    float orders[2][2][11]; /* by seed and epoch */
    for (int seed = 0; seed < 2; seed++) {
        rig rig;
        set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE);
        give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(11), counting),
                  wrap("y", FERRY_F32, FERRY_SHAPE(11), counting));
        rig.training.no_shuffle = false;
        rig.training.seed = (uint64_t)seed;
        ASSERT_OK(create(&rig, &error));
        for (int index = 0; index < 6; index++) {
            const ferry_progress *progress = step(&rig);
            ck_assert_double_eq(progress->loss, 0); /* each row still has its own label */
            memcpy(&orders[seed][index / 3][(size_t)(index % 3) * 4], progress->fetches->data,
                   progress->fetches->size);
        }
        tear_down(&rig);
    }
    unsigned seen = 0;
    int moved_by_epoch = 0;
    int moved_by_seed = 0;
    for (int place = 0; place < 11; place++) {
        seen |= 1U << (int)orders[0][1][place];
        moved_by_epoch += orders[0][0][place] != orders[0][1][place];
        moved_by_seed += orders[0][0][place] != orders[1][0][place];
    }
    ck_assert(seen == 0x7ff && moved_by_epoch > 0 && moved_by_seed > 0);
}
END_TEST

START_TEST(a_shuffle_is_a_permutation_of_any_count) {
    static const int64_t counts[] = {1, 2, 63, 64, 65, 256, 257, 5000};
    bool seen[5000] = {false};
    int64_t distinct = 0;
    for (int64_t position = 0; position < counts[_i]; position++) {
        int64_t row = shuffled_row(7, counts[_i], position);
        ck_assert(row >= 0 && row < counts[_i]);
        distinct += !seen[row];
        seen[row] = true;
    }
    ck_assert_int_eq(distinct, counts[_i]);
}
END_TEST

START_TEST(all_orders_of_four_rows_are_equally_likely) {
    int tallies[64] = {0};
    for (uint64_t key = 0; key < 24000; key++) {
        tallies[shuffled_row(key, 4, 0) * 16 + shuffled_row(key, 4, 1) * 4 +
                shuffled_row(key, 4, 2)]++;
    }
    double chi_squared = 0;
    for (size_t order = 0; order < COUNT_OF(tallies); order++) {
        chi_squared += tallies[order] ? pow(tallies[order] - 1000, 2) / 1000 : 0;
    }
    ck_assert_double_lt(chi_squared, 49.7); /* 23 degrees of freedom, at one in a thousand */
}
END_TEST

/* ---- Preparing rows ---- */

static const struct {
    ferry_shape file, model;
    ferry_image_layout layout;
    size_t means;
    float expected[12]; /* times 255, after the means 0, 100, 200 over 255 */
} images[] = {
    {{3, {1, 4, 3}}, {2, {3, 4}}, FERRY_IMAGES_NHWC, 0, {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}},
    {{3, {1, 4, 3}}, {2, {-1, -1}}, FERRY_IMAGES_NHWC, 0, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
    {{3, {1, 3, 4}}, {1, {12}}, FERRY_IMAGES_AS_MODEL, 0, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
    {{3, {1, 3, 4}},
     {3, {1, -1, -1}},
     FERRY_IMAGES_NHWC,
     0,
     {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
    {{4, {1, 2, 2, 3}},
     {3, {3, 2, 2}},
     FERRY_IMAGES_NHWC,
     0,
     {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}},
    {{2, {1, 12}}, {3, {3, 2, 2}}, FERRY_IMAGES_NHWC, 0, {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11}},
    {{4, {1, 2, 2, 3}},
     {3, {2, 2, 3}},
     FERRY_IMAGES_NHWC,
     0,
     {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}},
    {{4, {1, 3, 2, 2}},
     {3, {2, 2, 3}},
     FERRY_IMAGES_NCHW,
     0,
     {0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11}},
    {{4, {1, 2, 2, 3}},
     {3, {3, -1, -1}},
     FERRY_IMAGES_NHWC,
     3,
     {0, 3, 6, 9, -99, -96, -93, -90, -198, -195, -192, -189}},
    {{4, {1, 3, 2, 2}},
     {1, {12}},
     FERRY_IMAGES_AS_MODEL,
     3,
     {0, 1, 2, 3, -96, -95, -94, -93, -192, -191, -190, -189}},
    {{4, {1, 2, 2, 3}},
     {3, {2, 2, 3}},
     FERRY_IMAGES_AS_MODEL,
     3,
     {0, -99, -198, 3, -96, -195, 6, -93, -192, 9, -90, -189}}};

static const uint8_t pixels[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

START_TEST(images_are_scaled_arranged_and_normalised) {
    rig rig;
    set_up(&rig, images[_i].model, FERRY_LOSS_MSE);
    give_data(&rig, wrap("x", FERRY_U8, images[_i].file, pixels),
              wrap("y", FERRY_F32, FERRY_SHAPE(1, 12), zeros));
    rig.training.layout = images[_i].layout;
    rig.training.mean = (double[]){0, 100 / 255.0, 200 / 255.0};
    rig.training.mean_count = images[_i].means;
    rig.training.deviation = (double[]){0.5};
    rig.training.deviation_count = 1;
    ASSERT_OK(create(&rig, &error));
    const float *fed = step(&rig)->fetches->data;
    for (int index = 0; index < 12; index++) {
        ck_assert_float_eq_tol(fed[index], images[_i].expected[index] / 255 / 0.5F, 1e-6F);
    }
    tear_down(&rig);
}
END_TEST

START_TEST(accuracy_counts_every_label_once) {
    static const float scores[] = {1, -1, -1, 1, 1, -1, 1, -1, -1, 1};
    static const int32_t classes[] = {0, 1, 1, 0, 1};
    static const int32_t flags[] = {1, 0, 0, 1, 1, 0, 1, 1, 1, 0};
    rig rig;
    set_up(&rig, FERRY_SHAPE(2), _i ? FERRY_LOSS_BCE : FERRY_LOSS_CROSS_ENTROPY);
    give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(5, 2), scores),
              _i ? wrap("y", FERRY_I32, FERRY_SHAPE(5, 2), flags)
                 : wrap("y", FERRY_I32, FERRY_SHAPE(5, 1), classes));
    rig.training.test = rig.training.data;
    ASSERT_OK(create(&rig, &error));
    double accuracy = 0;
    ASSERT_OK(ferry_trainer_evaluate(rig.trainer, NULL, &accuracy, &error));
    ck_assert_double_eq_tol(accuracy, _i ? 0.7 : 0.8, 1e-12);
    tear_down(&rig);
}
END_TEST

/* ---- Refusals ---- */

START_TEST(data_that_does_not_fit_is_refused_before_training) {
    static const float odd[] = {0, 1.5F, -1, NAN};
    const struct {
        ferry_shape x, y;
        const float *labels;
        ferry_loss loss;
        const char *message;
    } cases[] = {
        {FERRY_SHAPE(4, 5), FERRY_SHAPE(4), zeros, FERRY_LOSS_CROSS_ENTROPY,
         "x has the shape [4, 5], but the model's input 'x' takes rows of [3]"},
        {FERRY_SHAPE(4, 3), FERRY_SHAPE(5), zeros, FERRY_LOSS_CROSS_ENTROPY,
         "y has 5 rows, but x has 4"},
        {FERRY_SHAPE(0, 3), FERRY_SHAPE(0), zeros, FERRY_LOSS_CROSS_ENTROPY, "x has no rows"},
        {FERRY_SHAPE(4, 3), FERRY_SHAPE(4, 2), zeros, FERRY_LOSS_CROSS_ENTROPY,
         "one class for each row"},
        {FERRY_SHAPE(4, 3), FERRY_SHAPE(4), zeros, FERRY_LOSS_MSE, "y has the shape [4]"},
        {FERRY_SHAPE(4, 3), FERRY_SHAPE(4), counting, FERRY_LOSS_CROSS_ENTROPY,
         "label 3 in row 4 is out of range: the model has classes from 0 to 2"},
        {FERRY_SHAPE(1, 3), FERRY_SHAPE(1), odd + 2, FERRY_LOSS_CROSS_ENTROPY,
         "label -1 in row 1 is out of range"},
        {FERRY_SHAPE(2, 3), FERRY_SHAPE(2), odd, FERRY_LOSS_CROSS_ENTROPY,
         "label 1.5 in row 2 is not a class"},
        {FERRY_SHAPE(1, 3), FERRY_SHAPE(1, 3), odd + 1, FERRY_LOSS_MSE, "in row 1 is not finite"},
        {FERRY_SHAPE(1, 3), FERRY_SHAPE(1, 3), counting, FERRY_LOSS_BCE,
         "bce takes targets from 0 to 1"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        rig rig;
        set_up(&rig, FERRY_SHAPE(3), cases[index].loss);
        give_data(&rig, wrap("x", FERRY_F32, cases[index].x, zeros),
                  wrap("y", FERRY_F32, cases[index].y, cases[index].labels));
        ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, cases[index].message);
        tear_down(&rig);
    }
}
END_TEST

START_TEST(images_in_another_layout_are_not_taken_silently) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(3, 2, 2), FERRY_LOSS_MSE);
    give_data(&rig, wrap("x", FERRY_U8, FERRY_SHAPE(1, 2, 2, 3), pixels),
              wrap("y", FERRY_F32, FERRY_SHAPE(1, 12), zeros));
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_DATA, "set the layout to nhwc");
    rig.training.layout = FERRY_IMAGES_NHWC;
    rig.training.deviation = (double[]){0, 1};
    rig.training.deviation_count = 2;
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_ARGUMENT, "do not fit the channels");
    rig.training.deviation_count = 1;
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_ARGUMENT, "not 0");
    tear_down(&rig);
}
END_TEST

START_TEST(a_loss_that_is_not_finite_names_its_cause) {
    const float values[] = {1, 1, 1, 1, 1, _i ? NAN : 1};
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE);
    rig.optimizer.learning_rate = 1e30;
    give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(6), values),
              wrap("y", FERRY_F32, FERRY_SHAPE(6), zeros));
    ASSERT_OK(create(&rig, &error));
    ASSERT_FAILS(ferry_trainer_run(rig.trainer, &FERRY_SCHEDULE(.epochs = 1), &error),
                 FERRY_ERROR_DATA,
                 _i ? "step 2 is not finite (NaN), and neither is row 6 of x"
                    : "step 2 is not finite (infinity); try a lower learning rate");
    tear_down(&rig);
}
END_TEST

/* ---- What trains ---- */

START_TEST(frozen_parameters_stay_and_get_no_slots) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(5), FERRY_LOSS_CROSS_ENTROPY);
    rig.model.apply = two_layers;
    rig.optimizer = ferry_optimizer_defaults(FERRY_ADAM, 0.1);
    rig.training.fetches =
        (const char *[]){"body.weight", "head.bias", "optimizer.step", "tanh", "loss", "tanh"};
    rig.training.fetch_count = 6;
    rig.training.freeze = "body";
    ASSERT_FAILS(create(&rig, &error), FERRY_ERROR_ARGUMENT, "'body' matches no parameter");
    rig.training.train = _i ? "head.*, *.bias" : NULL;
    rig.training.freeze = _i ? "body.b*" : "body.weight";
    ASSERT_OK(create(&rig, &error));
    ck_assert_int_eq(strstr(rig.hooks.log, "its bias 'body.bias' trains") != NULL, !_i);

    const ferry_fetch *fetches = step(&rig)->fetches;
    float body = *(float *)fetches[0].data;
    float head = *(float *)fetches[1].data;
    fetches = step(&rig)->fetches;
    ck_assert(*(float *)fetches[0].data == body && *(float *)fetches[1].data != head);
    ck_assert_int_eq(*(int64_t *)fetches[2].data, 1);
    ck_assert(fetches[3].size == sizeof(float[4][8]) && fetches[5].data == fetches[3].data);
    ck_assert_double_eq(*(float *)fetches[4].data, ferry_trainer_progress(rig.trainer)->loss);
    const ferry_state_info *state = NULL;
    for (size_t index = 0;
         (state = ferry_executor_state(ferry_trainer_executor(rig.trainer), index)); index++) {
        ck_assert(state->role != FERRY_ROLE_SLOT ||
                  !strstr(state->name, _i ? "body" : "body.weight"));
    }
    tear_down(&rig);
}
END_TEST

START_TEST(synthetic_data_can_be_learned_with_no_allocation) {
    rig rig;
    set_up(&rig, FERRY_SHAPE(40), FERRY_LOSS_CROSS_ENTROPY);
    rig.model.apply = two_layers;
    rig.optimizer = ferry_optimizer_defaults(FERRY_ADAM, 0.02);
    rig.training.batch = 32;
    ASSERT_OK(create(&rig, &error));
    long allocations = rig.hooks.allocations;
    ck_assert_double_gt(step(&rig)->loss, 0.9);
    ASSERT_OK(ferry_trainer_run(rig.trainer, &FERRY_SCHEDULE(.epochs = 4), &error));
    ck_assert_int_eq(ferry_trainer_progress(rig.trainer)->steps, 128);
    ck_assert_double_lt(ferry_trainer_progress(rig.trainer)->loss, 0.3);
    ck_assert_int_eq(rig.hooks.allocations, allocations);
    tear_down(&rig);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    ferry_status status = FERRY_ERROR_MEMORY;
    for (long failing = 1; status != FERRY_OK; failing++) {
        rig rig;
        set_up(&rig, FERRY_SHAPE(2), FERRY_LOSS_MSE);
        give_data(&rig, wrap("x", FERRY_U8, FERRY_SHAPE(6, 2), pixels),
                  wrap("y", FERRY_F32, FERRY_SHAPE(6, 2), zeros));
        rig.training.mean = (double[]){0.5};
        rig.training.mean_count = 1;
        rig.training.train = "gain";
        rig.training.pixels = "x";
        rig.hooks.failing_allocation = failing;
        status = create(&rig, NULL);
        ck_assert_int_eq(status, rig.hooks.allocations < failing ? FERRY_OK : FERRY_ERROR_MEMORY);
        tear_down(&rig);
    }
}
END_TEST

/* ---- Skipped steps ---- */

/* The slope of a root at 0 is infinite, whatever the loss scale. */
static ferry_value root(const void *context, ferry_entry *entry, const ferry_value *inputs,
                        bool training) {
    return ferry_sqrt(scale(context, entry, inputs, training));
}

static const struct {
    float second_batch; /* the first has ones */
    double loss_scale;
    int64_t rows, steps, skipped;
    const char *failure; /* or NULL */
} skipping[] = {
    {1, 1, 8, 70, 0, NULL},
    {1, 0x1p20, 8, 70, 6, NULL}, /* a gradient of 2 fits f16 from a scale of 2^14 down */
    {0, 1, 8, 10, 5, NULL},
    {1, 0x1p20, 8, 5, 5, "nothing was trained: each of the 5 steps"},
    {0, 1, 40, 70, 57, "training cannot progress: 29 of the last 32 steps"},
};

START_TEST(skipped_steps_are_counted_and_a_run_that_cannot_progress_fails) {
    float rows[40];
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        rows[row] = row < 4 ? 1 : skipping[_i].second_batch;
    }
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE);
    rig.model.apply = skipping[_i].second_batch ? scale : root;
    rig.optimizer.loss_scale = skipping[_i].loss_scale;
    rig.optimizer.name = ""; /* stands for the usual one */
    give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(skipping[_i].rows), rows),
              wrap("y", FERRY_F32, FERRY_SHAPE(skipping[_i].rows), zeros));
    const char *half = "simnpu.type=f16";
    ferry_options options = FERRY_OPTIONS(.devices = "simnpu,cpu", .precision = FERRY_PRECISION_F16,
                                          .device_options = &half, .device_option_count = 1);
    ASSERT_OK(
        ferry_trainer_create(&rig.training, &options, &rig.hooks.hooks, &rig.trainer, &error));
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = skipping[_i].steps);
    if (skipping[_i].failure) {
        ASSERT_FAILS(ferry_trainer_run(rig.trainer, &schedule, &error), FERRY_ERROR_DATA,
                     skipping[_i].failure);
    } else {
        ASSERT_OK(ferry_trainer_run(rig.trainer, &schedule, &error));
    }
    ck_assert_int_eq(ferry_trainer_progress(rig.trainer)->skipped_steps, skipping[_i].skipped);
    tear_down(&rig);
}
END_TEST

START_TEST(the_learning_rate_is_blamed_only_with_cause) {
    static const struct {
        float value;
        double rate;
        const char *message;
    } cases[] = {
        {-1, 100, "step 1 is not finite (NaN) before any update, though the batch is finite"},
        {0, 0.01, "step 2 is not finite (NaN), though the batch is finite; 'ferry check'"},
        {100, 0.01, "after it rose from 1e+04"}};
    const float values[] = {cases[_i].value};
    rig rig;
    set_up(&rig, FERRY_SHAPE(1), FERRY_LOSS_MSE);
    rig.model.apply = _i < 2 ? root : scale;
    rig.optimizer.learning_rate = cases[_i].rate;
    give_data(&rig, wrap("x", FERRY_F32, FERRY_SHAPE(1), values),
              wrap("y", FERRY_F32, FERRY_SHAPE(1), zeros));
    ASSERT_OK(create(&rig, &error));
    ferry_error why;
    ck_assert_int_eq(ferry_trainer_run(rig.trainer, &FERRY_SCHEDULE(.steps = 50), &why),
                     FERRY_ERROR_DATA);
    ck_assert_msg(strstr(why.message, cases[_i].message) &&
                      !strstr(why.message, "learning rate") == (_i < 2),
                  "%s", why.message);
    tear_down(&rig);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, scenario_15_a_short_batch_is_not_padded, 0, 18);
    tcase_add_test(tests, each_epoch_has_every_row_once_in_a_new_order);
    tcase_add_loop_test(tests, a_shuffle_is_a_permutation_of_any_count, 0, 8);
    tcase_add_test(tests, all_orders_of_four_rows_are_equally_likely);
    tcase_add_loop_test(tests, images_are_scaled_arranged_and_normalised, 0, COUNT_OF(images));
    tcase_add_loop_test(tests, accuracy_counts_every_label_once, 0, 2);
    tcase_add_test(tests, data_that_does_not_fit_is_refused_before_training);
    tcase_add_test(tests, images_in_another_layout_are_not_taken_silently);
    tcase_add_loop_test(tests, a_loss_that_is_not_finite_names_its_cause, 0, 2);
    tcase_add_loop_test(tests, frozen_parameters_stay_and_get_no_slots, 0, 2);
    tcase_add_test(tests, synthetic_data_can_be_learned_with_no_allocation);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_loop_test(tests, the_learning_rate_is_blamed_only_with_cause, 0, 3);
    tcase_add_loop_test(tests, skipped_steps_are_counted_and_a_run_that_cannot_progress_fails, 0,
                        COUNT_OF(skipping));
}
