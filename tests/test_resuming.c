/* A run keeps to its own checkpoint, and goes on with the settings that it had. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)entry, (void)training;
    return ferry_dense(inputs[0], "layer", 2);
}

static const ferry_model_input input = {"x", FERRY_F32, {1, {3}}, 0, 1};
static const ferry_model model = {sizeof model, "small", &input, 1, .apply = apply};

static ferry_trainer *create(const ferry_optimizer *optimizer, const ferry_hooks *hooks) {
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&FERRY_TRAINING(.model = &model, .optimizer = optimizer),
                                   &FERRY_OPTIONS(.devices = "cpu", .threads = 1), hooks, &trainer,
                                   &error));
    return trainer;
}

static ferry_status run_to(ferry_trainer *trainer, int64_t steps, const char *path,
                           ferry_error *error) {
    return ferry_trainer_run(trainer, &FERRY_SCHEDULE(.steps = steps, .checkpoint = path), error);
}

static contents checkpoint_after(const ferry_optimizer *optimizer, int64_t steps,
                                 const char *path) {
    ferry_trainer *trainer = create(optimizer, NULL);
    ASSERT_OK(run_to(trainer, steps, path, &error));
    ferry_trainer_destroy(trainer);
    return read_contents(path);
}

/* ---- Whose file it is ---- */

START_TEST(a_checkpoint_is_replaced_only_after_a_resume_or_when_told) {
    const char *path = scratch_text("run", ""); /* as mktemp leaves it */
    contents saved = checkpoint_after(NULL, 3, path);
    ferry_trainer *fresh = create(NULL, NULL);
    ferry_trainer *resumed = create(NULL, NULL);
    ferry_trainer *overtaken = create(NULL, NULL);
    ASSERT_FAILS(run_to(fresh, 1, path, &error), FERRY_ERROR_FILE, "`overwrite`");
    ck_assert(file_holds(path, saved) && ferry_trainer_progress(fresh)->steps == 0);

    ASSERT_OK(ferry_trainer_resume(resumed, path, &error));
    ASSERT_OK(ferry_trainer_resume(overtaken, path, &error));
    ASSERT_OK(run_to(resumed, 10, path, &error));
    ASSERT_OK(run_to(resumed, 20, path, &error));
    saved = read_contents(path);
    ASSERT_FAILS(run_to(overtaken, 4, path, &error), FERRY_ERROR_FILE, "last saved or resumed");
    ck_assert(file_holds(path, saved));

    ASSERT_OK(ferry_trainer_run(
        fresh, &FERRY_SCHEDULE(.steps = 1, .checkpoint = path, .overwrite = true), &error));
    ck_assert_uint_eq(scratch_count(), 1);
    ck_assert(file_holds(path, checkpoint_after(NULL, 1, scratch_path("other"))));
    ferry_trainer_destroy(fresh);
    ferry_trainer_destroy(resumed);
    ferry_trainer_destroy(overtaken);
}
END_TEST

/* Between two saves, and by another name. */
static bool try_to_share(void *context, const ferry_progress *progress) {
    if (progress->steps == 2) {
        ck_assert_int_eq(symlink("run", scratch_path("link")), 0);
        ferry_schedule rival =
            FERRY_SCHEDULE(.steps = 1, .checkpoint = scratch_path("link"), .overwrite = true);
        ASSERT_FAILS(ferry_trainer_run(context, &rival, &error), FERRY_ERROR_FILE, "another run");
    }
    return true;
}

START_TEST(two_runs_cannot_share_a_checkpoint) {
    ferry_trainer *first = create(NULL, NULL);
    ferry_trainer *second = create(NULL, NULL);
    ferry_schedule schedule =
        FERRY_SCHEDULE(.steps = 3, .checkpoint = scratch_path("run"), .checkpoint_every = 1,
                       .after_step = try_to_share, .context = second);
    ASSERT_OK(ferry_trainer_run(first, &schedule, &error));
    ck_assert_int_eq(ferry_trainer_progress(second)->steps, 0);
    ferry_trainer_destroy(first);
    ferry_trainer_destroy(second);
}
END_TEST

START_TEST(a_dying_holder_is_waited_for) {
    const char *path = scratch_path("run");
    ferry_lock *lock = NULL;
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        if (ferry_checkpoint_lock(path, NULL, &lock, NULL) == FERRY_OK &&
            write(ends[1], "", 1) == 1) {
            usleep(100000);
        }
        (void)raise(SIGKILL);
    }
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &(char){0}, 1), 1);
    ASSERT_OK(ferry_checkpoint_lock(path, NULL, &lock, &error));
    ferry_checkpoint_unlock(lock);
    ck_assert(waitpid(child, NULL, 0) == child && scratch_count() == 0);
    close(ends[0]);
}
END_TEST

/* ---- Settings ---- */

START_TEST(every_setting_of_the_optimizer_comes_back) {
    ferry_optimizer given = ferry_optimizer_defaults((ferry_algorithm)_i, 0.03);
    given.momentum = 0.5, given.nesterov = true, given.beta1 = 0.6, given.beta2 = 0.7;
    given.epsilon = 0.01, given.weight_decay = 0.2, given.clip_norm = 0.1, given.loss_scale = 64;
    const char *path = scratch_path("run");
    ferry_algorithm other = _i ? FERRY_SGD : FERRY_ADAM;
    ferry_optimizer restored = ferry_optimizer_defaults(other, 1);
    ASSERT_OK(ferry_optimizer_restore(path, NULL, NULL, &restored, &error));
    ck_assert(restored.algorithm == other && restored.learning_rate == 1);

    (void)checkpoint_after(&given, 3, path);
    ASSERT_OK(ferry_optimizer_restore(path, NULL, NULL, &restored, &error));
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_trainer *trainer = create(&restored, &hooks.hooks);
    ASSERT_OK(ferry_trainer_resume(trainer, path, &error));
    ASSERT_OK(run_to(trainer, 6, path, &error));
    ck_assert(file_holds(path, checkpoint_after(&given, 6, scratch_path("unbroken"))));
    ck_assert_int_eq(hooks.warnings, 0);
    ferry_trainer_destroy(trainer);

    restored.beta2 = 0.8;
    trainer = create(&restored, &hooks.hooks);
    ASSERT_OK(ferry_trainer_resume(trainer, path, &error));
    ck_assert_ptr_nonnull(strstr(hooks.log, "second beta 0.7; going on with 0.8"));
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(a_trainer_with_no_optimizer_changes_no_setting) {
    ferry_optimizer given = ferry_optimizer_defaults(FERRY_ADAM, 0.00001);
    given.weight_decay = _i;
    const char *path = scratch_path("run");
    (void)checkpoint_after(&given, 3, path);
    ferry_trainer *trainer = create(NULL, NULL);
    if (_i) {
        ASSERT_FAILS(ferry_trainer_resume(trainer, path, &error), FERRY_ERROR_FILE,
                     "weight decay 1, and this trainer was compiled for 0");
    } else {
        ASSERT_OK(ferry_trainer_resume(trainer, path, &error));
        ASSERT_OK(run_to(trainer, 6, path, &error));
        ck_assert(file_holds(path, checkpoint_after(&given, 6, scratch_path("unbroken"))));
    }
    ferry_trainer_destroy(trainer);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, a_checkpoint_is_replaced_only_after_a_resume_or_when_told);
    tcase_add_test(tests, two_runs_cannot_share_a_checkpoint);
    tcase_add_test(tests, a_dying_holder_is_waited_for);
    tcase_add_loop_test(tests, every_setting_of_the_optimizer_comes_back, 0, algorithm_count());
    tcase_add_loop_test(tests, a_trainer_with_no_optimizer_changes_no_setting, 0, 2);
}
