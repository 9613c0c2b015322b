/* Checkpoints: what they hold, what they refuse, and that no failure loses the last one. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ferry/train.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

/* ---- libuv's file calls, which these definitions stand in front of ---- */

static struct {
    _Atomic int count;
    int failing; /* counted from 1 */
    bool kills;  /* the process, in place of failing */
    bool holds;  /* each sync, until `release` is posted */
    uv_sem_t release;
    char trace[4096];
} calls;

static bool must_fail(const char *name) {
    size_t length = strlen(calls.trace);
    (void)snprintf(calls.trace + length, sizeof calls.trace - length, "%s ", name);
    if (calls.holds && strcmp(name, "fsync") == 0) {
        uv_sem_wait(&calls.release);
    }
    bool fails = ++calls.count == calls.failing;
    if (fails && calls.kills) {
        (void)raise(SIGKILL);
    }
    return fails;
}

static void fail_call(int number) {
    calls.count = 0;
    calls.failing = number;
    calls.trace[0] = '\0';
}

#define LIST(...) __VA_ARGS__
#define INTERPOSE(name, parameters, arguments)                                                     \
    int uv_fs_##name(uv_loop_t *loop, uv_fs_t *req, LIST parameters, uv_fs_cb cb) {                \
        __typeof__(uv_fs_##name) *real = NULL;                                                     \
        *(void **)&real = dlsym(RTLD_NEXT, "uv_fs_" #name);                                        \
        return must_fail(#name) ? UV_ENOSPC : real(loop, req, LIST arguments, cb);                 \
    }

INTERPOSE(open, (const char *path, int flags, int mode), (path, flags, mode))
INTERPOSE(stat, (const char *path), (path))
INTERPOSE(fstat, (uv_file file), (file))
INTERPOSE(fchmod, (uv_file file, int mode), (file, mode))
INTERPOSE(ftruncate, (uv_file file, int64_t offset), (file, offset))
INTERPOSE(fsync, (uv_file file), (file))
INTERPOSE(rename, (const char *path, const char *new_path), (path, new_path))
INTERPOSE(read, (uv_file file, const uv_buf_t bufs[], unsigned nbufs, int64_t offset),
          (file, bufs, nbufs, offset))
/* At most 1,000 bytes at a time, so that writes are short, and a failure can fall between two. */
INTERPOSE(write, (uv_file file, const uv_buf_t bufs[], unsigned nbufs, int64_t offset),
          (file, &(uv_buf_t){bufs->base, bufs->len < 1000 ? bufs->len : 1000}, nbufs, offset))

/* The linker puts this one in front of the C library's. */
int real_close(int file) __asm__("__real_close");
int watched_close(int file) __asm__("__wrap_close");

int watched_close(int file) {
    if (must_fail("close")) {
        errno = ENOSPC;
        return -1;
    }
    return real_close(file);
}

/* ---- A small run with every kind of state ---- */

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)entry;
    ferry_value x =
        ferry_batch_norm_layer(ferry_dense_no_bias(inputs[0], "body", 4), "norm", training);
    return ferry_dense(ferry_dropout(ferry_tanh(x), "dropout", 0.25), "layer", 2);
}

static const ferry_model_input input = {"x", FERRY_F32, {1, {3}}, 0, 1};
static const ferry_model model = {sizeof model, "small", &input, 1, apply, NULL};
#define SMALL(...) FERRY_TRAINING(.model = &model, .batch = 4, __VA_ARGS__)
#define ON_CPU FERRY_OPTIONS(.devices = "cpu", .threads = 1)

static ferry_trainer *create(ferry_training training, ferry_options options,
                             const ferry_hooks *hooks) {
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &options, hooks, &trainer, &error));
    return trainer;
}

static ferry_trainer *create_small(void) {
    return create(SMALL(.seed = 1), ON_CPU, NULL);
}

static ferry_status run_to(ferry_trainer *trainer, int64_t steps, const char *path,
                           ferry_error *error) {
    return ferry_trainer_run(
        trainer, &FERRY_SCHEDULE(.steps = steps, .checkpoint = path, .overwrite = true), error);
}

static contents checkpoint_after(int64_t steps, const char *path) {
    ferry_trainer *trainer = create_small();
    ASSERT_OK(run_to(trainer, steps, path, &error));
    ferry_trainer_destroy(trainer);
    return read_contents(path);
}

static contents state_of(ferry_trainer *trainer) {
    const char *path = scratch_path("state");
    ASSERT_OK(ferry_save(ferry_trainer_executor(trainer), path, NULL, &error));
    return read_contents(path);
}

static bool has_state(ferry_trainer *trainer, contents expected) {
    (void)state_of(trainer);
    return file_holds(scratch_path("state"), expected);
}

static int wait_for(pid_t child) {
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}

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
        _exit((int)run_to(create(SMALL(.seed = 1), placement, NULL), 5, halves, NULL));
    }
    ck_assert_int_eq(wait_for(child), 0);

    ferry_trainer *unbroken = create(SMALL(.seed = 1), placement, NULL);
    ferry_trainer *resumed = create(SMALL(.seed = 1), placement, NULL);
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
    ferry_model renamed = model;
    renamed.name = "large";
    ferry_model wider = model;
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
                 {FERRY_TRAINING(.model = &model, .seed = 1), "its batch is '4', not '32'"},
                 {FERRY_TRAINING(.model = &renamed, .seed = 1, .batch = 4), "its model is 'small'"},
                 {FERRY_TRAINING(.model = &wider, .seed = 1, .batch = 4),
                  "'body.weight' (f32 [4, 3], not f32 [4, 5])"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ferry_trainer *trainer = create(cases[index].training, ON_CPU, NULL);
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
    trainer = create(SMALL(.seed = 1, .optimizer = &adam), ON_CPU, NULL);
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
    strstr(saved.bytes + 8, "ferry.format\":\"1")[15] = '2';
    ASSERT_FAILS(ferry_checkpoint_open(scratch_write("newer", saved.bytes, saved.size), NULL,
                                       &checkpoint, &error),
                 FERRY_ERROR_FILE, "format version 2");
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

/* ---- Failures while saving ---- */

START_TEST(a_save_syncs_then_renames_then_syncs_the_folder) {
    const char *path = scratch_text("run", "old");
    const char *link = scratch_path("link");
    ck_assert(chmod(path, 0600) == 0 && symlink("run", link) == 0);
    ferry_trainer *trainer = create_small();
    fail_call(0);
    ASSERT_OK(ferry_save(ferry_trainer_executor(trainer), link, NULL, &error));
    ck_assert_msg(strstr(calls.trace, "write fsync rename close open fsync close"), "%s",
                  calls.trace);
    struct stat status;
    ck_assert(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600 && status.st_size > 3);
    ck_assert(lstat(link, &status) == 0 && S_ISLNK(status.st_mode));
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(links_are_followed_to_a_file_that_is_not_there_yet) {
    const char *first = scratch_path("first");
    char *second = realpath(scratch_text("second", ""), NULL);
    ck_assert(second && unlink(second) == 0);
    ck_assert(symlink(second, first) == 0 && symlink("run", second) == 0);
    contents saved = checkpoint_after(1, first);
    ck_assert(file_holds(scratch_path("run"), saved));
    struct stat status;
    ck_assert(lstat(first, &status) == 0 && S_ISLNK(status.st_mode));
    ck_assert(lstat(second, &status) == 0 && S_ISLNK(status.st_mode));
    free(second);
    ck_assert(symlink("loop", scratch_path("loop")) == 0);
    ASSERT_FAILS(ferry_save_check(scratch_path("loop"), &error), FERRY_ERROR_FILE, "links");
    ck_assert(symlink("absent/run", scratch_path("astray")) == 0);
    ASSERT_FAILS(ferry_save_check(scratch_path("astray"), &error), FERRY_ERROR_FILE,
                 "cannot write");
}
END_TEST

START_TEST(each_call_of_a_save_may_find_the_disk_full) {
    const char *path = scratch_path("run");
    contents new = checkpoint_after(2, path);
    contents old = checkpoint_after(1, path);
    int failures = 0;
    for (int failing = 1; failing == 1 || calls.count >= calls.failing; failing++) {
        fail_call(0);
        ferry_trainer *trainer = create_small();
        scratch_write("run", old.bytes, old.size);
        fail_call(failing);
        ferry_error error = {FERRY_OK, ""};
        ferry_status status = run_to(trainer, 2, path, &error);
        ferry_trainer_destroy(trainer);
        failures += status != FERRY_OK;
        ck_assert(status == FERRY_OK ||
                  (strstr(error.message, path) && strstr(error.message, "no space left")));
        bool renamed = status == FERRY_OK || strstr(error.message, "sync its folder");
        ck_assert_msg(file_holds(path, renamed ? new : old), "after %s", calls.trace);
    }
    ck_assert_int_ge(failures, 15);
    ck_assert_uint_eq(scratch_count(), 1);
}
END_TEST

START_TEST(each_call_of_a_resume_may_fail) {
    const char *path = scratch_path("run");
    contents saved = checkpoint_after(2, path);
    ferry_trainer *trainer = create_small();
    ASSERT_OK(run_to(trainer, 2, NULL, &error));
    contents expected = state_of(trainer);
    int failures = 0;
    for (int failing = 1, made = 1; made + 1 >= failing; failing++) {
        ASSERT_OK(ferry_reset(ferry_trainer_executor(trainer), &error));
        fail_call(failing);
        ferry_error error = {FERRY_OK, ""};
        ferry_status status = ferry_trainer_resume(trainer, path, &error);
        made = calls.count;
        fail_call(0);
        failures += status != FERRY_OK;
        ck_assert(status == FERRY_OK ? has_state(trainer, expected)
                                     : strstr(error.message, "no space left") != NULL);
    }
    ck_assert(failures >= 20 && file_holds(path, saved));
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(scenario_17_a_kill_at_any_call_leaves_a_whole_checkpoint) {
    const char *path = scratch_path("run");
    contents new = checkpoint_after(2, path);
    contents old = checkpoint_after(1, path);
    int kept_old = 0;
    for (int failing = 1, status = 1; status != 0; failing++) {
        scratch_write("run", old.bytes, old.size);
        pid_t child = fork();
        if (child == 0) {
            fail_call(failing);
            calls.kills = true;
            _exit((int)run_to(create_small(), 2, path, NULL));
        }
        status = wait_for(child);
        ck_assert(status == 0 || WTERMSIG(status) == SIGKILL);
        ferry_trainer *trainer = create_small();
        ASSERT_OK(ferry_trainer_resume(trainer, path, &error));
        bool is_old = ferry_trainer_progress(trainer)->steps == 1;
        ck_assert(file_holds(path, is_old ? old : new));
        kept_old += is_old;
        ferry_trainer_destroy(trainer);
    }
    ck_assert(kept_old >= 15 && file_holds(path, new));
    ck_assert_uint_eq(scratch_count(), 1);
}
END_TEST

START_TEST(training_goes_on_while_a_save_waits_for_the_disk) {
    ferry_trainer *trainer =
        create(SMALL(.seed = 1), FERRY_OPTIONS(.devices = "cpu", .threads = 2), NULL);
    contents before = state_of(trainer);
    ck_assert_int_eq(uv_sem_init(&calls.release, 0), 0);
    calls.holds = true;
    ferry_saving *saving = NULL;
    ASSERT_OK(ferry_save_start(ferry_trainer_executor(trainer), scratch_path("run"), NULL, &saving,
                               &error));
    ASSERT_OK(run_to(trainer, 3, NULL, &error));
    ferry_trainer_destroy(trainer);
    ck_assert(!ferry_save_is_done(saving));
    uv_sem_post(&calls.release);
    uv_sem_post(&calls.release);
    ASSERT_OK(ferry_save_finish(saving, &error));
    ck_assert(file_holds(scratch_path("run"), before));
}
END_TEST

START_TEST(a_good_file_is_not_replaced_by_nan_or_by_two_writers) {
    const char *path = scratch_path("run");
    contents old = checkpoint_after(1, path);
    ferry_trainer *trainer = create_small();
    ferry_executor *executor = ferry_trainer_executor(trainer);
    int rival = open(scratch_path("run.partial"), O_WRONLY | O_CREAT, 0600);
    ck_assert_int_eq(flock(rival, LOCK_EX), 0);
    ASSERT_FAILS(ferry_save(executor, path, NULL, &error), FERRY_ERROR_FILE,
                 "another run is writing");
    close(rival);
    ASSERT_FAILS(ferry_save(executor, scratch_path("."), NULL, &error), FERRY_ERROR_FILE,
                 "not a regular file");
    ASSERT_OK(
        ferry_write_state(executor, "layer.bias", (float[]){0, NAN}, 2 * sizeof(float), &error));
    ASSERT_FAILS(ferry_save(executor, path, NULL, &error), FERRY_ERROR_DATA,
                 "'layer.bias' is no longer finite");
    ck_assert(file_holds(path, old));
    ferry_trainer_destroy(trainer);
}
END_TEST

/* Each variable in turn, saved on the caller's thread and in the background. */
START_TEST(ruined_slots_and_statistics_do_not_replace_a_good_file) {
    const char *path = scratch_path("run");
    contents old = checkpoint_after(1, path);
    const float number = (const float[]){NAN, INFINITY, -INFINITY}[_i % 3];
    ferry_trainer *trainer = create(
        SMALL(.seed = 1), FERRY_OPTIONS(.devices = "cpu", .threads = 1 + (size_t)_i / 3), NULL);
    ferry_executor *executor = ferry_trainer_executor(trainer);
    const ferry_state_info *state = NULL;
    int refused = 0;
    for (size_t at = 0; (state = ferry_executor_state(executor, at)); at++) {
        if (state->role == FERRY_ROLE_SLOT ||
            (state->role != FERRY_ROLE_SCHEDULE && !(number < 0))) {
            float values[16] = {0, number};
            ferry_saving *saving = NULL;
            ASSERT_OK(ferry_reset(executor, &error));
            ASSERT_OK(ferry_write_state(executor, state->name, values, state->size, &error));
            ASSERT_OK(ferry_save_start(executor, path, NULL, &saving, &error));
            ASSERT_FAILS(ferry_save_finish(saving, &error), FERRY_ERROR_DATA, state->name);
            refused++;
        }
    }
    ck_assert_int_eq(refused, number < 0 ? 10 : 17); /* 5 weights, 10 slots and 2 statistics */
    ck_assert(file_holds(path, old));
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(state_that_rightly_holds_infinities_is_saved) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "step");
    ferry_value bound = ferry_state(entry, "bound", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_value mask = ferry_state(entry, "mask", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_assign(mask, ferry_neg(bound));
    ferry_add_(ferry_state(entry, "least", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(INFINITY)), bound);
    ferry_add_(
        ferry_state(entry, "listed", FERRY_F32, FERRY_SCALAR, FERRY_DATA(&(float){INFINITY})),
        bound);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &ON_CPU, &executor, &error));
    ASSERT_OK(ferry_write_state(executor, "bound", &(float){INFINITY}, sizeof(float), &error));
    ASSERT_OK(ferry_run(executor, "step", NULL, 0, NULL, 0, &error));
    ASSERT_OK(ferry_save(executor, scratch_path("run"), NULL, &error));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_ruined_model_does_not_replace_an_onnx_file) {
    ferry_onnx *onnx = NULL;
    ASSERT_OK(ferry_onnx_load("tests/abi/releases/1.0.0/stored/mlp.script.onnx", NULL, NULL, &onnx,
                              &error));
    ferry_trainer *trainer = create(FERRY_TRAINING(.onnx = onnx), ON_CPU, NULL);
    ferry_executor *executor = ferry_trainer_executor(trainer);
    const ferry_state_info *weight = ferry_executor_state(executor, 0);
    void *nans = memset(malloc(weight->size), 0xff, weight->size);
    ASSERT_OK(ferry_write_state(executor, weight->name, nans, weight->size, &error));
    const char *path = scratch_text("model.onnx", "old");
    ASSERT_FAILS(ferry_onnx_save(onnx, executor, path, &error), FERRY_ERROR_DATA,
                 "no longer finite");
    ck_assert_str_eq(read_contents(path).bytes, "old");
    free(nans);
    ferry_trainer_destroy(trainer);
    ferry_onnx_destroy(onnx);
}
END_TEST

START_TEST(each_allocation_of_a_save_and_a_resume_may_fail) {
    const char *path = scratch_path("run");
    (void)checkpoint_after(1, path);
    ferry_status status = FERRY_ERROR_MEMORY;
    for (long failing = 1; status != FERRY_OK; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        ferry_trainer *trainer = create(SMALL(.seed = 1), ON_CPU, &hooks.hooks);
        hooks.failing_allocation = hooks.allocations + failing;
        status = ferry_trainer_resume(trainer, path, NULL);
        status = status == FERRY_OK ? run_to(trainer, 2, path, NULL) : status;
        ck_assert_int_eq(status, hooks.allocations < hooks.failing_allocation ? FERRY_OK
                                                                              : FERRY_ERROR_MEMORY);
        ferry_trainer_destroy(trainer);
        ck_assert_int_eq(hooks.live, 0);
    }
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
    tcase_add_test(tests, a_save_syncs_then_renames_then_syncs_the_folder);
    tcase_add_test(tests, links_are_followed_to_a_file_that_is_not_there_yet);
    tcase_add_test(tests, each_call_of_a_save_may_find_the_disk_full);
    tcase_add_test(tests, each_call_of_a_resume_may_fail);
    tcase_add_test(tests, scenario_17_a_kill_at_any_call_leaves_a_whole_checkpoint);
    tcase_add_test(tests, training_goes_on_while_a_save_waits_for_the_disk);
    tcase_add_test(tests, a_good_file_is_not_replaced_by_nan_or_by_two_writers);
    tcase_add_loop_test(tests, ruined_slots_and_statistics_do_not_replace_a_good_file, 0, 6);
    tcase_add_test(tests, state_that_rightly_holds_infinities_is_saved);
    tcase_add_test(tests, a_ruined_model_does_not_replace_an_onnx_file);
    tcase_add_test(tests, each_allocation_of_a_save_and_a_resume_may_fail);
}
