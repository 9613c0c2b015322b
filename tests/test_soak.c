/* A long run gives right results in flat memory. `make test` runs a short one, and `make soak` sets
 * SOAK_STEPS to a million.
 *
 * A linear model learns known weights, and is knocked off them again and again. The CPU, and simnpu
 * with its optimizer barred, do so side by side, and must agree to the bit on every step. */
#include "base/random.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"
#include "tests/support/setups.h"

#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROWS = 4,
    WIDTH = 2,
    STEPS_PER_SWITCH = 10,
    STEPS_PER_WRITE = 500,
    STEPS_PER_SAVE = 2000,
    SAVES_TO_SETTLE = 2, /* one of each kind */
    /* The C library keeps some freed memory, and touches its stacks' pages when it first needs
     * them. */
    HEAP_SLACK = 4 << 10,
    RESIDENT_SLACK = 128 << 10
};

/* ck_assert writes to a file whenever it passes. */
#define REQUIRE(run, condition)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            ck_abort_msg("step %" PRId64 ": %s: %s", (run)->step, #condition,                      \
                         (run)->error.message);                                                    \
        }                                                                                          \
    } while (0)

static const float target[WIDTH] = {2, -3};

typedef struct soak {
    test_hooks hooks;
    ferry_executor *executors[2];
    const char *path;
    int64_t step, updates;
    ferry_error error;
} soak;

static ferry_value add_entry(ferry_program *program, const char *name) {
    ferry_entry *entry = ferry_entry_create(program, name);
    ferry_value w = ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(WIDTH, 1), FERRY_FILLED(0));
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(ROWS, WIDTH));
    ferry_value y = ferry_input(entry, "y", FERRY_F32, FERRY_SHAPE(ROWS, 1));
    ferry_value loss = ferry_mse(ferry_matmul(x, w), y);
    ferry_output(loss, "loss");
    return loss;
}

static void start(soak *soak) {
    test_hooks_init(&soak->hooks);
    ferry_program *program = ferry_program_create(0, &soak->hooks.hooks);
    (void)add_entry(program, "test");
    ferry_value loss = add_entry(program, "train");
    ferry_value updates =
        ferry_state(loss.entry, "updates", FERRY_I64, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_add_(updates, ferry_scalar(updates, 1));
    ferry_optimizer momentum = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.05);
    ferry_minimize(loss, &momentum);
    for (int at = 0; at < 2; at++) {
        ferry_options options = FERRY_OPTIONS(.devices = at ? "simnpu" : "cpu", .threads = 2,
                                              .black_list = "momentum", .no_fusion = true);
        ASSERT_OK(ferry_compile(program, &options, &soak->executors[at], &error));
    }
    ck_assert_str_eq(op_named(soak->executors[1], "train", "matmul")->device, "simnpu");
    ck_assert_str_eq(op_named(soak->executors[1], "train", "momentum")->device, "cpu");
    ferry_program_destroy(program);
}

static void step(soak *soak) {
    float x[ROWS][WIDTH];
    float y[ROWS] = {0};
    for (int at = 0; at < ROWS * WIDTH; at++) {
        float number = (float)(2 * random_uniform((uint64_t)soak->step, (uint64_t)at) - 1);
        x[at / WIDTH][at % WIDTH] = number;
        y[at / WIDTH] += number * target[at % WIDTH];
    }
    bool trains = soak->step % STEPS_PER_SWITCH != 0;
    ferry_feed feeds[] = {{"x", x, sizeof x}, {"y", y, sizeof y}};
    float losses[2] = {0};
    for (int at = 0; at < 2; at++) {
        ferry_fetch fetch = {"loss", &losses[at], sizeof *losses};
        REQUIRE(soak, ferry_run(soak->executors[at], trains ? "train" : "test", feeds, 2, &fetch, 1,
                                &soak->error) == FERRY_OK);
    }
    REQUIRE(soak, losses[0] == losses[1]);
    /* The weights have just been written, far from the target. */
    REQUIRE(soak, soak->step % STEPS_PER_WRITE != 1 || losses[0] > 1e-3F);
    soak->updates += trains;
}

static void check_state(soak *soak, ferry_executor *executor) {
    float w[WIDTH];
    int64_t updates = 0;
    ferry_error *error = &soak->error;
    REQUIRE(soak, ferry_read_state(executor, "w", w, sizeof w, error) == FERRY_OK);
    REQUIRE(soak,
            ferry_read_state(executor, "updates", &updates, sizeof updates, error) == FERRY_OK);
    REQUIRE(soak, updates == soak->updates);
    REQUIRE(soak, fabsf(w[0] - target[0]) < 1e-3F && fabsf(w[1] - target[1]) < 1e-3F);
}

/* Saves one executor, in the background every other time, and loads the file into the other. */
static void hand_over(soak *soak, int from) {
    ferry_executor *to = soak->executors[!from];
    ferry_error *error = &soak->error;
    ferry_saving *saving = NULL;
    ferry_checkpoint *checkpoint = NULL;
    ferry_status status =
        from ? ferry_save_start(soak->executors[from], soak->path, NULL, &saving, error)
             : ferry_save(soak->executors[from], soak->path, NULL, error);
    REQUIRE(soak, status == FERRY_OK && ferry_reset(to, error) == FERRY_OK);
    REQUIRE(soak, ferry_save_finish(saving, error) == FERRY_OK);
    REQUIRE(soak,
            ferry_checkpoint_open(soak->path, &soak->hooks.hooks, &checkpoint, error) == FERRY_OK);
    REQUIRE(soak, ferry_checkpoint_restore(checkpoint, to, error) == FERRY_OK);
    ferry_checkpoint_close(checkpoint);
    check_state(soak, to);
}

static void run_until_save(soak *soak) {
    long allocations = soak->hooks.allocations;
    for (int64_t end = soak->step + STEPS_PER_SAVE; soak->step < end;) {
        float w[WIDTH] = {(float)(10 + soak->step % 7), 20};
        for (int at = 0; at < 2; at++) {
            REQUIRE(soak, ferry_write_state(soak->executors[at], "w", w, sizeof w, &soak->error) ==
                              FERRY_OK);
        }
        do {
            soak->step++;
            step(soak);
        } while (soak->step % STEPS_PER_WRITE);
        check_state(soak, soak->executors[0]);
        check_state(soak, soak->executors[1]);
    }
    REQUIRE(soak, soak->hooks.allocations == allocations);
    hand_over(soak, soak->step / STEPS_PER_SAVE % 2 == 0);
}

typedef struct footprint {
    long blocks; /* from the hooks */
    size_t heap, files;
    long long resident;
} footprint;

static footprint footprint_of(const soak *soak) {
    struct mallinfo2 heap = mallinfo2();
    return (footprint){soak->hooks.live, heap.uordblks + heap.hblkhd, process_open_files(),
                       process_resident_size()};
}

START_TEST(results_stay_right_and_memory_stays_flat) {
    const char *asked = getenv("SOAK_STEPS");
    int64_t steps =
        asked ? strtoll(asked, NULL, 10) : (int64_t)2 * SAVES_TO_SETTLE * STEPS_PER_SAVE;
    ck_assert_msg(steps > (int64_t)SAVES_TO_SETTLE * STEPS_PER_SAVE,
                  "SOAK_STEPS is too few to show anything");
    soak soak = {.path = scratch_path("checkpoint")};
    start(&soak);
    size_t threads = process_threads().count;
    footprint settled = {0};
    for (int save = 0; save < SAVES_TO_SETTLE; save++) {
        run_until_save(&soak);
        settled = footprint_of(&soak);
    }
    footprint now = settled;
    while (soak.step < steps) {
        run_until_save(&soak);
        now = footprint_of(&soak);
        REQUIRE(&soak, now.blocks == settled.blocks && now.files == settled.files);
        /* A sanitizer holds on to what is freed, and has its own check for leaks. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
        REQUIRE(&soak, now.heap <= settled.heap + HEAP_SLACK);
        REQUIRE(&soak, now.resident <= settled.resident + RESIDENT_SLACK);
#endif
    }
    process_await_threads(threads);
    if (asked) {
        printf("%" PRId64
               " steps on each; the heap went from %zu bytes to %zu, and resident memory "
               "from %lld to %lld\n",
               soak.step, settled.heap, now.heap, settled.resident, now.resident);
    }
    ferry_executor_destroy(soak.executors[0]);
    ferry_executor_destroy(soak.executors[1]);
    ck_assert_int_eq(soak.hooks.live, 0);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    if (getenv("SOAK_STEPS")) {
        tcase_set_timeout(tests, 3600);
    }
    tcase_add_test(tests, results_stay_right_and_memory_stays_flat);
}
