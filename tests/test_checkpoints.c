/* Checkpoints: what they hold, and what they refuse. */
#include "tests/support/small_run.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* ---- Resuming ---- */

static ferry_options on_simnpu(int variant, const char **options) {
    static const char *const schedules[] = {"simnpu.schedule=eager", "simnpu.schedule=lazy",
                                            "simnpu.schedule=random:5"};
    options[0] = schedules[variant % 3];
    options[1] = variant / 3 % 2 ? "simnpu.mode=segment" : "simnpu.mode=node";
    return FERRY_OPTIONS(.devices = "simnpu,cpu", .device_options = options,
                         .device_option_count = 2, .black_list = variant < 6 ? "adam" : NULL,
                         .threads = 1);
}

START_TEST(scenario_16_a_new_process_goes_on_bit_for_bit) {
    const char *options[2];
    ferry_options placement = on_simnpu(_i, options);
    const char *halves = scratch_path("halves");
    const char *whole = scratch_path("whole");
    pid_t child = fork();
    if (child == 0) {
        _exit((int)run_to(create_trainer(SMALL(.seed = 1), placement, NULL), 5, halves, NULL));
    }
    ck_assert_int_eq(wait_for(child), 0);

    ferry_trainer *unbroken = create_trainer(SMALL(.seed = 1), placement, NULL);
    ferry_trainer *resumed = create_trainer(SMALL(.seed = 1), placement, NULL);
    ferry_trainer *moved = create_small();
    ASSERT_OK(run_to(unbroken, 5, NULL, &error));
    ASSERT_OK(ferry_trainer_resume(resumed, halves, &error));
    ASSERT_OK(ferry_trainer_resume(moved, halves, &error));
    ck_assert(has_state(moved, state_of(unbroken)));

    ASSERT_OK(run_to(unbroken, 10, whole, &error));
    ASSERT_OK(run_to(resumed, 10, halves, &error));
    ASSERT_OK(run_to(moved, 10, NULL, &error));
    ck_assert(file_holds(halves, read_contents(whole)));
    ck_assert_double_eq_tol(ferry_trainer_progress(moved)->loss,
                            ferry_trainer_progress(unbroken)->loss, 1e-5);
    ferry_trainer_destroy(unbroken);
    ferry_trainer_destroy(resumed);
    ferry_trainer_destroy(moved);
}
END_TEST

START_TEST(a_run_with_other_settings_is_refused_and_changes_nothing) {
    const char *path = scratch_path("run");
    (void)checkpoint_after(3, path);
    ferry_model renamed = small_model;
    renamed.name = "large";
    ferry_model wider = small_model;
    wider.inputs = &(ferry_model_input){"x", FERRY_F32, FERRY_SHAPE(5), 0, 1};
    ferry_optimizer adamw = ferry_optimizer_defaults(FERRY_ADAMW, 0.001);
    const struct {
        ferry_training training;
        const char *message;
    } cases[] = {{SMALL(.seed = 2), "its seed is '1', not '2'"},
                 {SMALL(.seed = 1, .no_shuffle = true), "its order of rows is 'shuffled'"},
                 {SMALL(.seed = 1, .optimizer = &adamw), "its optimizer is 'adam', not 'adamw'"},
                 {SMALL(.seed = 1, .loss = FERRY_LOSS_MSE), "its loss is 'cross_entropy'"},
                 {SMALL(.seed = 1, .freeze = "body.*"), "its set of trained tensors"},
                 {FERRY_TRAINING(.model = &small_model, .seed = 1), "its batch is '4', not '32'"},
                 {FERRY_TRAINING(.model = &renamed, .seed = 1, .batch = 4), "its model is 'small'"},
                 {FERRY_TRAINING(.model = &wider, .seed = 1, .batch = 4),
                  "'body.weight' (f32 [4, 3], not f32 [4, 5])"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ferry_trainer *trainer = create_trainer(cases[index].training, ON_CPU, NULL);
        contents before = state_of(trainer);
        ASSERT_FAILS(ferry_trainer_resume(trainer, path, &error), FERRY_ERROR_FILE,
                     cases[index].message);
        ck_assert(has_state(trainer, before) && ferry_trainer_progress(trainer)->steps == 0);
        ferry_trainer_destroy(trainer);
    }
}
END_TEST

START_TEST(the_rate_comes_back_unless_another_is_asked_for) {
    const char *path = scratch_path("run");
    ferry_trainer *trainer = create_small();
    float rate = 0.25F;
    ASSERT_OK(ferry_write_state(ferry_trainer_executor(trainer), "optimizer.learning_rate", &rate,
                                sizeof rate, &error));
    ASSERT_OK(run_to(trainer, 1, path, &error));
    ferry_trainer_destroy(trainer);

    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, _i ? 0.5 : 0.001);
    trainer = create_trainer(SMALL(.seed = 1, .optimizer = &adam), ON_CPU, NULL);
    ASSERT_OK(ferry_trainer_resume(trainer, path, &error));
    ASSERT_OK(ferry_read_state(ferry_trainer_executor(trainer), "optimizer.learning_rate", &rate,
                               sizeof rate, &error));
    ck_assert_float_eq(rate, _i ? 0.5F : 0.25F);
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(damage_to_any_byte_is_found) {
    contents saved = checkpoint_after(2, scratch_path("run"));
    const char *path = scratch_write("damaged", saved.bytes, saved.size);
    int file = open(path, O_WRONLY);
    ferry_checkpoint *checkpoint = NULL;
    for (size_t at = 0; at < saved.size; at++) {
        char flipped = (char)(saved.bytes[at] ^ 1 << at % 8);
        bool refused = pwrite(file, &flipped, 1, (off_t)at) == 1 &&
                       ferry_checkpoint_open(path, NULL, &checkpoint, NULL) == FERRY_ERROR_FILE;
        if (!refused || pwrite(file, saved.bytes + at, 1, (off_t)at) != 1) {
            ck_abort_msg("damage to byte %zu went unnoticed", at);
        }
    }
    ASSERT_OK(ferry_checkpoint_open(path, NULL, &checkpoint, &error));
    ferry_checkpoint_close(checkpoint);
    for (off_t size = (off_t)saved.size - 1; size >= 0; size -= 37) {
        ck_assert_int_eq(ftruncate(file, size), 0);
        ASSERT_FAILS(ferry_checkpoint_open(path, NULL, &checkpoint, &error), FERRY_ERROR_FILE,
                     "truncated");
    }
    close(file);
    strstr(saved.bytes + 8, "ferry.format\":\"1")[15] = '3';
    ASSERT_FAILS(ferry_checkpoint_open(scratch_write("newer", saved.bytes, saved.size), NULL,
                                       &checkpoint, &error),
                 FERRY_ERROR_FILE, "format version 3");
}
END_TEST

START_TEST(a_header_that_lies_is_refused) {
    static const char *const cases[][2] = {
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[4294967296,4294967296],\"data_offsets\":[0,0]}}",
         "bad shape"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[1,1,1,1,1,1,1,1,2],\"data_offsets\":[0,2]}}",
         "bad shape"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[-2,0]}}", "bad offsets"},
        {"{\"a\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,2]}}", "bad offsets"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[1,2]}}", "follows a gap"},
        {"{\"a\":{\"dtype\":\"F8_E4M3\",\"shape\":[2],\"data_offsets\":[0,2]}}",
         "unknown type 'F8_E4M3'"},
        {"{\"__metadata__\":{\"a\":1}}", "not a string"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]},\"a\":2}", "duplicate"},
        {"{\"a\":{\"dtype\":\"U8\",\"dtype\":\"I8\"}}", "duplicate"},
        {"{\"a\":{\"dtype\":\"U8\",\"shape\":[2.0],\"data_offsets\":[0,2]}}", "bad shape"},
        {"{\"a\":1,}", "at byte 7 of its header"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        char bytes[256] = {(char)strlen(cases[index][0])};
        int size = 8 + sprintf(bytes + 8, "%s..", cases[index][0]);
        ferry_checkpoint *checkpoint = NULL;
        ASSERT_FAILS(ferry_checkpoint_open(scratch_write("lie", bytes, (size_t)size), NULL,
                                           &checkpoint, &error),
                     FERRY_ERROR_FILE, cases[index][1]);
    }
}
END_TEST

/* ---- Contents ---- */

START_TEST(the_callers_metadata_is_kept_beside_the_position) {
    const char *path = scratch_path("run");
    ferry_trainer *trainer = create_small();
    ferry_metadata note = {"board", "caf\xc3\xa9 \"7\"\n"};
    ferry_schedule schedule = FERRY_SCHEDULE(.epochs = 1, .steps = 2, .checkpoint = path,
                                             .metadata = &note, .metadata_count = 1);
    ASSERT_OK(ferry_trainer_run(trainer, &schedule, &error));
    ferry_checkpoint *checkpoint = NULL;
    ASSERT_OK(ferry_checkpoint_open(path, NULL, &checkpoint, &error));
    ck_assert_str_eq(ferry_checkpoint_metadata(checkpoint, "board"), note.value);
    ck_assert_str_eq(ferry_checkpoint_metadata(checkpoint, "ferry.epoch"), "1");
    ck_assert_str_eq(ferry_checkpoint_metadata(checkpoint, "ferry.row"), "8");
    ck_assert_ptr_null(ferry_checkpoint_metadata(checkpoint, "absent"));
    ferry_checkpoint_close(checkpoint);
    ferry_trainer_destroy(trainer);
}
END_TEST

static const struct {
    ferry_metadata note;
    const char *complaint;
} bad_notes[] = {{{"board", "caf\xe9"}, "UTF-8"},
                 {{"board", NULL}, "a key and a value"},
                 {{"ferry.step", "1"}, "the name is taken"},
                 {{"ferry.checksum", "1"}, "the name is taken"}};

START_TEST(bad_metadata_is_refused_before_the_first_step) {
    ferry_trainer *trainer = create_small();
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = 3, .checkpoint = scratch_path("run"),
                                             .metadata = &bad_notes[_i].note, .metadata_count = 1);
    ASSERT_FAILS(ferry_trainer_run(trainer, &schedule, &error), FERRY_ERROR_ARGUMENT,
                 bad_notes[_i].complaint);
    ck_assert_int_eq(ferry_trainer_progress(trainer)->steps, 0);
    ck_assert_uint_eq(scratch_count(), 0);
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(a_run_with_no_step_left_saves_only_where_there_is_no_file) {
    contents expected = checkpoint_after(2, scratch_path("unbroken"));
    ferry_trainer *trainer = create_small();
    ASSERT_OK(run_to(trainer, 2, NULL, &error));
    ASSERT_OK(run_to(trainer, 2, scratch_path("run"), &error));
    ck_assert(file_holds(scratch_path("run"), expected));
    ASSERT_OK(run_to(trainer, 2, scratch_text("other", "old"), &error));
    ck_assert_str_eq(read_contents(scratch_path("other")).bytes, "old");
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(weights_from_python_load_by_name_and_misfits_are_reported) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(1, 3));
    ferry_output(ferry_dense_no_bias(ferry_dense(x, "layer", 2), "head", 1), "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &ON_CPU, &executor, &error));

    ferry_checkpoint *file = NULL;
    size_t loaded = 0;
    ASSERT_OK(ferry_checkpoint_open("tests/fuzz/safetensors/python.safetensors", &hooks.hooks,
                                    &file, &error));
    ASSERT_OK(ferry_checkpoint_load_weights(file, executor, &loaded, &error));
    float weight[6];
    ASSERT_OK(ferry_read_state(executor, "layer.weight", weight, sizeof weight, &error));
    ck_assert(loaded == 1 && weight[1] == 1 && weight[5] == 5 && hooks.warnings == 3);
    ck_assert_ptr_nonnull(strstr(hooks.log, "missing, and left as they were (1): 'head.weight'"));
    ck_assert_ptr_nonnull(strstr(hooks.log, "extra, and not used (1): 'unused'"));
    ck_assert_ptr_nonnull(strstr(hooks.log, "'layer.bias' (f32 [5], not f32 [2])"));

    ferry_trainer *other = create_small();
    ASSERT_FAILS(ferry_checkpoint_load_weights(file, ferry_trainer_executor(other), NULL, &error),
                 FERRY_ERROR_FILE, "fits none");
    ferry_trainer_destroy(other);
    ferry_checkpoint_close(file);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_weight_that_seems_renamed_or_transposed_is_not_passed_over) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "run");
    ferry_parameter(entry, "layer.bias", FERRY_F32, FERRY_SHAPE(5), FERRY_FILLED(9));
    ferry_output(ferry_parameter(entry, _i ? "layer.weight" : "MatMul_7", FERRY_F32,
                                 FERRY_SHAPE(3, 2), FERRY_FILLED(0)),
                 "y");
    ferry_executor *executor = NULL;
    ferry_checkpoint *file = NULL;
    size_t loaded = 0;
    ASSERT_OK(ferry_compile(program, &ON_CPU, &executor, &error));
    ASSERT_OK(
        ferry_checkpoint_open("tests/fuzz/safetensors/python.safetensors", NULL, &file, &error));
    ASSERT_FAILS(ferry_checkpoint_load_weights(file, executor, NULL, &error), FERRY_ERROR_FILE,
                 "[3, 2], but its 'layer.weight' [2, 3] would go unused");
    ASSERT_OK(ferry_checkpoint_load_some_weights(file, executor, &loaded, &error));
    ck_assert_uint_eq(loaded, 1);
    ferry_checkpoint_close(file);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(weights_alone_have_the_statistics_but_not_the_optimizer) {
    const char *path = scratch_path("weights");
    ferry_trainer *trainer = create_small();
    ASSERT_OK(ferry_save(ferry_trainer_executor(trainer), path,
                         &FERRY_SAVE_OPTIONS(.weights_only = true), &error));
    const char *header = read_contents(path).bytes + 8;
    ck_assert(strstr(header, "norm.running_var") && !strstr(header, "optimizer"));
    ASSERT_FAILS(ferry_trainer_resume(trainer, path, &error), FERRY_ERROR_FILE,
                 "not a checkpoint of a training run");
    ferry_trainer_destroy(trainer);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, scenario_16_a_new_process_goes_on_bit_for_bit, 0, 8);
    tcase_add_test(tests, a_run_with_other_settings_is_refused_and_changes_nothing);
    tcase_add_loop_test(tests, the_rate_comes_back_unless_another_is_asked_for, 0, 2);
    tcase_add_test(tests, damage_to_any_byte_is_found);
    tcase_add_test(tests, a_header_that_lies_is_refused);
    tcase_add_test(tests, the_callers_metadata_is_kept_beside_the_position);
    tcase_add_loop_test(tests, bad_metadata_is_refused_before_the_first_step, 0,
                        COUNT_OF(bad_notes));
    tcase_add_test(tests, a_run_with_no_step_left_saves_only_where_there_is_no_file);
    tcase_add_test(tests, weights_from_python_load_by_name_and_misfits_are_reported);
    tcase_add_loop_test(tests, a_weight_that_seems_renamed_or_transposed_is_not_passed_over, 0, 2);
    tcase_add_test(tests, weights_alone_have_the_statistics_but_not_the_optimizer);
}
