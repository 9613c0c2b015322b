/* No failure while saving or resuming loses the last checkpoint. */
#include "tests/support/small_run.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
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
    ck_assert(failures >= 7 && file_holds(path, saved));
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
        create_trainer(SMALL(.seed = 1), FERRY_OPTIONS(.devices = "cpu", .threads = 2), NULL);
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
    ferry_trainer *trainer = create_trainer(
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
    ferry_trainer *trainer = create_trainer(FERRY_TRAINING(.onnx = onnx), ON_CPU, NULL);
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
        ferry_trainer *trainer = create_trainer(SMALL(.seed = 1), ON_CPU, &hooks.hooks);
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
