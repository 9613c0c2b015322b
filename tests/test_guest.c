/* Ferry in someone else's process. test_pool.c has the pool's part in this, and test_failures.c has
 * cancelling. */
#include "base/float_mode.h"
#include "base/thread.h"
#include "tests/support/life.h"
#include "tests/support/nets.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"

#include <dlfcn.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Threads, whichever library starts them ---- */

static _Atomic int threads_started;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
FERRY_API int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                             void *(*run)(void *), void *context) {
    __typeof__(pthread_create) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_create");
    threads_started++;
    return real(thread, attributes, run, context);
}

static void note_thread(void *thread) {
    *(long *)thread = gettid();
}

/* ThreadSanitizer starts a thread of its own with the first. */
static number_list settled_threads(void) {
    uv_thread_t thread;
    long number = 0;
    ASSERT_OK(thread_start(&thread, note_thread, &number, &error));
    uv_thread_join(&thread);
    while (tgkill(getpid(), (pid_t)number, 0) == 0) {
        uv_sleep(1);
    }
    return process_threads();
}

/* ---- What belongs to the caller ---- */

typedef struct belongings {
    struct sigaction actions[NSIG];
    sigset_t mask;
    cpu_set_t affinity;
    char locale[256];
    locale_t thread_locale;
    float_mode mode;
    int rounding, traps, flags;
} belongings;

static void take_stock(belongings *own) {
    memset(own, 0, sizeof *own);
    for (int number = 1; number < NSIG; number++) {
        (void)sigaction(number, NULL, &own->actions[number]);
    }
    pthread_sigmask(SIG_BLOCK, NULL, &own->mask);
    sched_getaffinity(0, sizeof own->affinity, &own->affinity);
    (void)snprintf(own->locale, sizeof own->locale, "%s", setlocale(LC_ALL, NULL));
    own->thread_locale = uselocale((locale_t)0);
    own->mode = float_mode_get();
    own->rounding = fegetround();
    own->traps = fegetexcept();
    own->flags = fetestexcept(FE_ALL_EXCEPT);
}

static void assert_untouched(const belongings *before, const char *stage) {
    belongings now;
    take_stock(&now);
    for (int number = 1; number < NSIG; number++) {
        ck_assert_msg(now.actions[number].sa_handler == before->actions[number].sa_handler &&
                          sigismember(&now.mask, number) == sigismember(&before->mask, number),
                      "%s changed signal %d", stage, number);
    }
    ck_assert_msg(CPU_EQUAL(&now.affinity, &before->affinity), "%s changed the affinity", stage);
    ck_assert_msg(strcmp(now.locale, before->locale) == 0 &&
                      now.thread_locale == before->thread_locale,
                  "%s changed the locale", stage);
    ck_assert_msg(now.mode == before->mode && now.rounding == before->rounding &&
                      now.traps == before->traps && now.flags == before->flags,
                  "%s changed the floating-point mode or its flags", stage);
}

static void ignore_signal(int number) {
    (void)number;
}

/* Arm's processors may lack traps, and then refuse them. */
static void be_particular(void) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    (void)signal(SIGPIPE, ignore_signal);
    if (!setlocale(LC_ALL, "de_DE.UTF-8")) {
        puts("skipped: a caller's locale with a decimal comma, as none is installed");
    }
    float_mode_set(FLOAT_MODE_FERRY);
    fesetround(FE_UPWARD);
    feclearexcept(FE_ALL_EXCEPT);
    (void)feenableexcept(FE_ALL_EXCEPT);
}

/* ---- A visit ---- */

typedef struct visit {
    life life;
    const char *table; /* of data, for the trainer */
    uint32_t digest;   /* of all that it computed */
    belongings belongings;
} visit;

static void mix(visit *visit, uint32_t digest) {
    visit->digest = visit->digest * 31 + digest;
}

static ferry_value apply_wide(const void *context, ferry_entry *entry, const ferry_value *inputs,
                              bool training) {
    (void)context, (void)entry;
    ferry_value x = ferry_batch_norm_layer(ferry_dense(inputs[0], "in", 70), "norm", training);
    /* Large enough for OpenBLAS, where the build has it. */
    x = ferry_dense(ferry_cast(ferry_dropout(x, "dropout", 0.1), FERRY_F64), "middle", 70);
    return ferry_dense(ferry_cast(x, FERRY_F32), "out", 2);
}

/* Reads numbers from text, prefetches, saves in the background, evaluates and resumes. */
static void use_trainer(visit *visit) {
    life *life = &visit->life;
    ferry_array *rows = NULL;
    ASSERT_OK(ferry_array_open(visit->table, &FERRY_ARRAY_OPTIONS(.label_column = "y"), life->hooks,
                               &rows, &error));
    ferry_model_input input = {"x", FERRY_F32, FERRY_SHAPE(1), 0, 0};
    ferry_model model =
        FERRY_MODEL(.name = "wide", .inputs = &input, .input_count = 1, .apply = apply_wide);
    ferry_dataset data = {(const ferry_array *[]){rows}, ferry_array_labels(rows)};
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(
        &FERRY_TRAINING(.model = &model, .data = data, .test = data, .batch = 60), &life->options,
        life->hooks, &trainer, &error));
    assert_untouched(&visit->belongings, "making a trainer");
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = 3, .checkpoint = life->checkpoint,
                                             .checkpoint_every = 1, .overwrite = true);
    ASSERT_OK(ferry_trainer_run(trainer, &schedule, &error));
    ASSERT_OK(ferry_trainer_resume(trainer, life->checkpoint, &error));
    uint32_t loss[2];
    double mean = 0;
    ASSERT_OK(ferry_trainer_evaluate(trainer, &mean, NULL, &error));
    memcpy(loss, &mean, sizeof loss);
    mix(visit, loss[0] ^ loss[1] ^ life_file_digest(life));
    ferry_trainer_destroy(trainer);
    ferry_array_close(rows);
    assert_untouched(&visit->belongings, "training");
}

static void pay_visit(void *context) {
    visit *visit = context;
    life *life = &visit->life;
    take_stock(&visit->belongings);
    for (const life_stage *stage = life_stages; stage < life_stages + life_stage_count; stage++) {
        uint32_t state = 0;
        ASSERT_OK(stage->run(life, &error));
        ASSERT_OK(life_digest(life, &state, &error));
        assert_untouched(&visit->belongings, stage->name);
        mix(visit, state ^ life_file_digest(life));
    }
    life_end(life);
    assert_untouched(&visit->belongings, "destroying");
    use_trainer(visit);
}

static visit plan_visit(const char *name, const char *devices, size_t threads) {
    char text[2048] = "x,y\n";
    for (int row = 0; row < 120; row++) {
        size_t length = strlen(text);
        (void)snprintf(text + length, sizeof text - length, "0.%d1e-1,%d\n", row, row % 2);
    }
    char exported[32];
    (void)snprintf(exported, sizeof exported, "%s.onnx", name);
    return (visit){.life = {.options = FERRY_OPTIONS(.devices = devices, .threads = threads,
                                                     .black_list = "momentum,adam"),
                            .checkpoint = scratch_path(name),
                            .exported = scratch_path(exported)},
                   .table = scratch_text("table.csv", text)};
}

static const struct {
    const char *devices;
    size_t threads;
} guests[] = {{"cpu", 1}, {"cpu", 2}, {"simnpu", 2}};

/* Even an inexact result would trap. The first visit is the one that loads OpenBLAS. */
START_TEST(the_callers_settings_stay_and_change_no_result) {
    visit particular = plan_visit("particular", guests[_i].devices, guests[_i].threads);
    visit plain = plan_visit("plain", guests[_i].devices, guests[_i].threads);
    be_particular();
    pay_visit(&particular);
    fesetenv(FE_DFL_ENV);
    ck_assert_ptr_nonnull(setlocale(LC_ALL, "C"));
    pay_visit(&plain);
    ck_assert_uint_eq(particular.digest, plain.digest);
}
END_TEST

START_TEST(every_model_builds_and_compiles_under_traps) {
    belongings own;
    be_particular();
    /* The models' own code rounds. */
    (void)fedisableexcept(FE_INEXACT);
    volatile double third = 1;
    third /= 3;
    take_stock(&own);
    for (const builtin *const *model = builtin_models; *model; model++) {
        ferry_program *program = net_create(*model, FERRY_ADAMW, NULL);
        ferry_options options =
            FERRY_OPTIONS(.devices = "simnpu", .placement = FERRY_PLACEMENT_COST);
        ASSERT_OK(ferry_measure(program, &options, NULL, NULL, &error));
        ferry_program_destroy(program);
        assert_untouched(&own, (*model)->name);
    }
    fesetenv(FE_DFL_ENV);
}
END_TEST

START_TEST(nothing_is_left_behind) {
    visit visit = plan_visit("run", guests[_i].devices, guests[_i].threads);
    test_hooks hooks;
    test_hooks_init(&hooks);
    visit.life.hooks = &hooks.hooks;
    size_t threads = settled_threads().count;
    size_t files = process_open_files();
    threads_started = 0;
    pay_visit(&visit);
    ck_assert_int_eq(threads_started > 0, guests[_i].threads > 1);
    ck_assert(hooks.allocations > 0 && hooks.live == 0);
    ck_assert_uint_eq(process_open_files(), files);
    process_await_threads(threads);
}
END_TEST

/* ---- Neighbours ---- */

START_TEST(two_visits_at_once_give_the_results_of_one) {
    visit visits[3];
    uv_thread_t threads[2];
    for (size_t at = 0; at < 3; at++) {
        visits[at] =
            plan_visit((char[]){(char)('a' + at), 0}, guests[_i].devices, guests[_i].threads);
    }
    for (size_t at = 0; at < 2; at++) {
        ASSERT_OK(thread_start(&threads[at], pay_visit, &visits[at], &error));
    }
    ck_assert(uv_thread_join(&threads[0]) == 0 && uv_thread_join(&threads[1]) == 0);
    pay_visit(&visits[2]);
    ck_assert(visits[0].digest == visits[2].digest && visits[1].digest == visits[2].digest);
}
END_TEST

typedef struct worker {
    ferry_executor *executor;
    float loss;
} worker;

static void train_and_destroy(void *context) {
    worker *worker = context;
    for (int step = 0; step < 10; step++) {
        worker->loss = net_step(worker->executor, step);
    }
    ferry_executor_destroy(worker->executor);
}

/* The model is large enough to keep both pools at work, and the last executor frees the program. */
START_TEST(executors_of_one_program_run_at_once_and_one_is_cancelled_alone) {
    ferry_program *program = net_create(&mlp_model, FERRY_MOMENTUM, NULL);
    ferry_options options = FERRY_OPTIONS(.devices = guests[_i].devices, .black_list = "momentum",
                                          .threads = guests[_i].threads);
    worker workers[3];
    uv_thread_t threads[2];
    for (size_t at = 0; at < 3; at++) {
        ASSERT_OK(ferry_compile(program, &options, &workers[at].executor, &error));
    }
    ferry_program_destroy(program);
    ferry_cancel(workers[2].executor);
    for (size_t at = 0; at < 2; at++) {
        ASSERT_OK(thread_start(&threads[at], train_and_destroy, &workers[at], &error));
    }
    ASSERT_FAILS(net_try_step(workers[2].executor, 0, &workers[2].loss, &error),
                 FERRY_ERROR_CANCELLED, "cancelled");
    train_and_destroy(&workers[2]);
    ck_assert(uv_thread_join(&threads[0]) == 0 && uv_thread_join(&threads[1]) == 0);
    ck_assert(workers[0].loss == workers[2].loss && workers[1].loss == workers[2].loss);
}
END_TEST

/* ---- Rest ---- */

/* Grows whenever a thread that is not among `others` runs at all. */
static long long activity(const number_list *others, size_t *count) {
    number_list threads = process_threads();
    long long total = 0;
    *count = 0;
    for (size_t at = 0; at < threads.count; at++) {
        size_t other = 0;
        while (other < others->count && others->items[other] != threads.items[at]) {
            other++;
        }
        if (other == others->count) {
            total += process_time_used(threads.items[at]);
            ++*count;
        }
    }
    return total;
}

/* A thread that spun or polled would never let its clock stand still, and the test would time out.
 */
START_TEST(an_idle_trainer_uses_no_processor) {
    static const char *const schedules[] = {"simnpu.schedule=lazy", "simnpu.schedule=eager",
                                            "simnpu.latency_us=100"};
    sized_model sized;
    builtin_size(&mlp_model, mlp_model.sizes, &sized);
    ferry_options options =
        FERRY_OPTIONS(.devices = "simnpu", .black_list = "adam", .threads = 3,
                      .device_options = &schedules[_i], .device_option_count = 1);
    number_list others = settled_threads();
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&FERRY_TRAINING(.model = &sized.model), &options, NULL, &trainer,
                                   &error));
    ASSERT_OK(ferry_trainer_step(trainer, &error));
    size_t count = 0;
    for (long long before = -1, now = 0; before != now; now = activity(&others, &count)) {
        before = now;
        uv_sleep(250);
    }
    ck_assert_uint_eq(count, 4); /* two of the pool's, simnpu's, and the one that prefetches */
    ASSERT_OK(ferry_trainer_step(trainer, &error));
    ferry_trainer_destroy(trainer);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, the_callers_settings_stay_and_change_no_result, 0, COUNT_OF(guests));
    tcase_add_test(tests, every_model_builds_and_compiles_under_traps);
    tcase_add_loop_test(tests, nothing_is_left_behind, 0, COUNT_OF(guests));
    tcase_add_loop_test(tests, two_visits_at_once_give_the_results_of_one, 0, COUNT_OF(guests));
    tcase_add_loop_test(tests, executors_of_one_program_run_at_once_and_one_is_cancelled_alone, 0,
                        COUNT_OF(guests));
    tcase_add_loop_test(tests, an_idle_trainer_uses_no_processor, 0, 3);
}
