/* Ranks through the C API. jobs.py runs it under mpirun, bound to no cores.
 *
 * usage: mpi_library ferry|single|multiple, which says who initialises MPI, and at which level. */
#include "devices/ranks/ranks.h"
#include "executor/runner.h"
#include "executor/verify.h"
#include "models/models.h"

#include <ferry/ferry.h>

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require((condition), #condition, __LINE__, "")
#define REQUIRE_OK(call)                                                                           \
    do {                                                                                           \
        ferry_error error = {.message = ""};                                                       \
        require((call) == FERRY_OK, #call, __LINE__, error.message);                               \
    } while (0)
#define REQUIRE_FAILS(call, words)                                                                 \
    do {                                                                                           \
        ferry_error error = {.message = ""};                                                       \
        ferry_status got = (call);                                                                 \
        require(got != FERRY_OK && strstr(error.message, (words)), #call, __LINE__,                \
                error.message);                                                                    \
    } while (0)

static void require(bool holds, const char *what, int line, const char *message) {
    if (!holds) {
        (void)fprintf(stderr, "%s:%d: failed: %s\n%s\n", __FILE__, line, what, message);
        _Exit(EXIT_FAILURE);
    }
}

/* ---- A hand-written loop ---- */

enum {
    BATCH = 12,
    WIDTH = 8,
    HIDDEN = 16,
    STEPS = 6
};

typedef struct loop {
    ferry_ranks *ranks;
    int64_t first, rows; /* of the batch */
    uint64_t seed;
    ferry_optimizer optimizer;
    ferry_options options;
    const ferry_hooks *hooks;
    ferry_executor *executor;
} loop;

static loop plain_loop(ferry_ranks *ranks) {
    int64_t rows = BATCH / ferry_ranks_count(ranks);
    loop made = {ranks, rows * ferry_ranks_index(ranks), rows,
                 .optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.1),
                 .options = FERRY_OPTIONS(.devices = "cpu")};
    made.optimizer.clip_norm = 0.05; /* which every step exceeds */
    return made;
}

static int64_t fed_rows(const loop *loop) {
    return loop->rows ? loop->rows : 1;
}

static void compile(loop *loop) {
    ferry_program *program = ferry_program_create(loop->seed, loop->hooks);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_distribute(entry, loop->ranks, loop->rows, BATCH);
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(fed_rows(loop), WIDTH));
    ferry_value hidden = ferry_tanh(ferry_dense(x, "first", HIDDEN));
    hidden = ferry_relu(ferry_dense(hidden, "second", HIDDEN));
    ferry_value loss = ferry_mse(ferry_dense(hidden, "third", WIDTH), x);
    ferry_value seen = ferry_state(entry, "seen", FERRY_F32, FERRY_SCALAR, FERRY_FILLED(0));
    ferry_add_(seen, ferry_input(entry, "more", FERRY_F32, FERRY_SCALAR));
    ferry_output(ferry_all_reduce(loss, "loss"), "loss");
    ferry_minimize(loss, &loop->optimizer);
    REQUIRE_OK(ferry_compile(program, &loop->options, &loop->executor, &error));
    REQUIRE(loop->executor != NULL);
    ferry_program_destroy(program);
}

/* A rank without rows feeds NaN, which must count for nothing. */
static ferry_status run_step(const loop *loop, int step, float scale, float more, float *loss,
                             ferry_error *error) {
    float x[BATCH * WIDTH];
    for (int64_t at = 0; at < fed_rows(loop) * WIDTH; at++) {
        x[at] = loop->rows ? scale * sinf((float)((loop->first * WIDTH + at) * 7 + step)) : NAN;
    }
    ferry_feed feeds[] = {{"x", x, (size_t)fed_rows(loop) * WIDTH * sizeof *x},
                          {"more", &more, sizeof more}};
    return ferry_run(loop->executor, "train", feeds, 2, &(ferry_fetch){"loss", loss, sizeof *loss},
                     1, error);
}

typedef struct outcome {
    float losses[STEPS];
    float weights[HIDDEN * WIDTH];
} outcome;

static void read_weights(const loop *loop, outcome *outcome) {
    REQUIRE_OK(ferry_read_state(loop->executor, "first.weight", outcome->weights,
                                sizeof outcome->weights, &error));
}

static outcome train(loop loop) {
    outcome outcome;
    compile(&loop);
    for (int step = 0; step < STEPS; step++) {
        REQUIRE_OK(run_step(&loop, step, 1, 1, &outcome.losses[step], &error));
    }
    read_weights(&loop, &outcome);
    ferry_executor_destroy(loop.executor);
    return outcome;
}

static float distance(const float *a, const float *b, size_t count) {
    float most = 0;
    for (size_t at = 0; at < count; at++) {
        most = fabsf(a[at] - b[at]) <= most ? most : fabsf(a[at] - b[at]);
        REQUIRE(!isnan(most));
    }
    return most;
}

static void require_same(const outcome *a, const outcome *b) {
    REQUIRE(distance(a->losses, b->losses, STEPS) < 1e-6F);
    REQUIRE(distance(a->weights, b->weights, COUNT_OF(a->weights)) < 1e-6F);
}

static const struct {
    const char *devices, *option, *black_list;
    ferry_placement placement;
} placements[] = {
    {.devices = "cpu"},
    {.devices = "simnpu,cpu"},
    {"simnpu,cpu", "simnpu.schedule=random:1", .black_list = "momentum"},
    {"simnpu,cpu", "simnpu.mode=segment", .black_list = "tanh_grad"},
    {"simnpu,cpu", "simnpu.unified=1", .black_list = "sum"},
    {"simnpu,simnpu2,cpu", "simnpu.schedule=eager", .black_list = "simnpu:matmul"},
    {"simnpu,cpu", "simnpu.dense=1", .black_list = "*"},
    {.devices = "simnpu,cpu", .placement = FERRY_PLACEMENT_COST},
};

static void place(loop *loop, size_t which) {
    loop->options = FERRY_OPTIONS(.devices = placements[which].devices,
                                  .device_options = &placements[which].option,
                                  .device_option_count = placements[which].option != NULL,
                                  .black_list = placements[which].black_list,
                                  .placement = placements[which].placement);
}

static void any_two_placements_match_one_process(ferry_ranks *ranks) {
    outcome alone = train(plain_loop(NULL));
    loop unclipped = plain_loop(NULL);
    unclipped.optimizer.clip_norm = 0;
    outcome other = train(unclipped);
    REQUIRE(distance(alone.losses, other.losses, STEPS) > 1e-3F);

    size_t count = COUNT_OF(placements);
    for (size_t pair = 0; pair < count * count; pair++) {
        loop loop = plain_loop(ranks);
        place(&loop, ferry_ranks_index(ranks) ? pair / count : pair % count);
        outcome together = train(loop);
        require_same(&together, &alone);
    }
}

/* Rank 1 has the second input ready first, since its CPU computes it. */
static void all_reduces_keep_their_order_whatever_is_ready_first(ferry_ranks *ranks) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "two");
    ferry_distribute(entry, ranks, 1, ferry_ranks_count(ranks));
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SCALAR);
    ferry_output(ferry_all_reduce(ferry_relu(x), "first"), "first");
    ferry_output(ferry_all_reduce(ferry_neg(x), "second"), "second");
    ferry_options options =
        FERRY_OPTIONS(.devices = ferry_ranks_index(ranks) == 1 ? "simnpu,cpu" : "cpu",
                      .black_list = "neg");
    ferry_executor *executor = NULL;
    REQUIRE_OK(ferry_compile(program, &options, &executor, &error));
    float means[2];
    ferry_fetch fetches[] = {{"first", &means[0], sizeof *means},
                             {"second", &means[1], sizeof *means}};
    REQUIRE_OK(ferry_run(executor, "two", &(ferry_feed){"x", &(float){3}, sizeof(float)}, 1,
                         fetches, 2, &error));
    REQUIRE(distance(means, (float[]){3, -3}, 2) < 1e-6F);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static void rows_decide_a_ranks_weight(ferry_ranks *ranks) {
    outcome alone = train(plain_loop(NULL));
    int index = ferry_ranks_index(ranks);
    for (int64_t split = 0; split <= BATCH; split += 4) {
        loop loop = plain_loop(ranks);
        loop.first = index ? split : 0;
        loop.rows = index == 0 ? split : index == 1 ? BATCH - split : 0;
        outcome together = train(loop);
        require_same(&together, &alone);
    }
}

static void an_overflow_on_one_rank_skips_the_step_on_all(ferry_ranks *ranks) {
    loop loop = plain_loop(ranks);
    loop.optimizer.loss_scale = 1024;
    compile(&loop);
    bool faulty = ferry_ranks_index(ranks) == 1;
    /* In a gradient, in a statistic, and nowhere. */
    const float scales[] = {INFINITY, 1, 1};
    const float additions[] = {1, INFINITY, 1};
    const float loss_scales[] = {512, 256, 256};
    for (int step = 0; step < 3; step++) {
        outcome before;
        outcome after;
        float number = 0;
        read_weights(&loop, &before);
        REQUIRE_OK(run_step(&loop, step, faulty ? scales[step] : 1, faulty ? additions[step] : 1,
                            &number, &error));
        read_weights(&loop, &after);
        REQUIRE((distance(before.weights, after.weights, COUNT_OF(after.weights)) > 0) ==
                (step == 2));
        REQUIRE_OK(ferry_read_state(loop.executor, "optimizer.loss_scale", &number, sizeof number,
                                    &error));
        REQUIRE(number == loss_scales[step]);
    }
    ferry_executor_destroy(loop.executor);
}

/* Gives the last loss, a weight before the layer, and the layer's running variance. */
static void train_batch_norm(ferry_ranks *ranks, int64_t first, int64_t rows, float *results) {
    int64_t fed = rows ? rows : 1;
    float x[BATCH];
    for (int64_t at = 0; at < fed; at++) {
        x[at] = sinf((float)(first + at)) + (float)(first + at) / 4;
    }
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_distribute(entry, ranks, rows, BATCH);
    ferry_value input = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(fed, 1));
    ferry_value hidden = ferry_tanh(ferry_dense(input, "first", 1));
    ferry_value loss = ferry_mse(ferry_batch_norm_layer(hidden, "norm", true), input);
    ferry_output(ferry_all_reduce(loss, "loss"), "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_minimize(loss, &optimizer);
    ferry_executor *executor = NULL;
    REQUIRE_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu"), &executor, &error));
    for (int step = 0; step < 3; step++) {
        REQUIRE_OK(ferry_run(executor, "train", &(ferry_feed){"x", x, (size_t)fed * sizeof *x}, 1,
                             &(ferry_fetch){"loss", results, sizeof *results}, 1, &error));
    }
    REQUIRE_OK(ferry_read_state(executor, "first.weight", results + 1, sizeof *results, &error));
    REQUIRE_OK(
        ferry_read_state(executor, "norm.running_var", results + 2, sizeof *results, &error));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* Rank 0 has one row, rank 1 the rest, and any other none. */
static void batch_norm_sees_all_the_ranks_rows(ferry_ranks *ranks) {
    int index = ferry_ranks_index(ranks);
    float alone[3];
    float together[3];
    train_batch_norm(NULL, 0, BATCH, alone);
    train_batch_norm(ranks, index > 0, index == 0 ? 1 : index == 1 ? BATCH - 1 : 0, together);
    REQUIRE(distance(alone, together, COUNT_OF(alone)) < 1e-5F);
}

/* The mean of the ranks' masks is this rank's own only where all of them agree. */
static void ranks_drop_different_elements(ferry_ranks *ranks) {
    float own[1000];
    float mean[COUNT_OF(own)];
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "drop");
    ferry_distribute(entry, ranks, 1, ferry_ranks_count(ranks));
    ferry_value mask =
        ferry_dropout(ferry_full(entry, FERRY_F32, FERRY_SHAPE(COUNT_OF(own)), 1), "drop", 0.5);
    ferry_output(mask, "own");
    ferry_output(ferry_all_reduce(mask, "mask"), "mean");
    ferry_executor *executor = NULL;
    REQUIRE_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu"), &executor, &error));
    ferry_fetch fetches[] = {{"own", own, sizeof own}, {"mean", mean, sizeof mean}};
    REQUIRE_OK(ferry_run(executor, "drop", NULL, 0, fetches, 2, &error));
    double agreeing = 0;
    for (size_t at = 0; at < COUNT_OF(own); at++) {
        agreeing += fabsf(own[at] - mean[at]) < 1e-3F;
    }
    REQUIRE(fabs(agreeing / 1000 - pow(0.5, ferry_ranks_count(ranks) - 1)) < 0.06);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* Of a constant, straight into state, in each type, and larger than one message. */
static void means_of_every_type_reach_state(ferry_ranks *ranks) {
    const ferry_type types[] = {FERRY_F32, FERRY_F64, FERRY_F16, FERRY_BF16};
    enum {
        LENGTH = 300001
    };
    for (size_t at = 0; at < COUNT_OF(types); at++) {
        int index = ferry_ranks_index(ranks);
        ferry_program *program = ferry_program_create(0, NULL);
        ferry_entry *entry = ferry_entry_create(program, "mean");
        ferry_distribute(entry, ranks, index == 0 ? 3 : index == 1, 4);
        ferry_shape shape = FERRY_SHAPE(LENGTH);
        ferry_assign(ferry_state(entry, "kept", types[at], shape, FERRY_FILLED(0)),
                     ferry_all_reduce(ferry_full(entry, types[at], shape, 4 + 4 * index), "mean"));
        ferry_executor *executor = NULL;
        REQUIRE_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu"), &executor, &error));
        REQUIRE_OK(ferry_run(executor, "mean", NULL, 0, NULL, 0, &error));
        size_t size = LENGTH * ferry_type_size(types[at]);
        void *kept = malloc(size);
        REQUIRE_OK(ferry_read_state(executor, "kept", kept, size, &error));
        for (int64_t element = 0; element < LENGTH; element++) {
            REQUIRE(element_real(types[at], kept, element) == 5);
        }
        free(kept);
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
    }
}

static void misuse_is_refused(ferry_ranks *ranks) {
    const char *const complaints[] = {"5 of 4 rows", "before anything is built", "floating-point"};
    for (size_t at = 0; at < COUNT_OF(complaints); at++) {
        ferry_program *program = ferry_program_create(0, NULL);
        ferry_entry *entry = ferry_entry_create(program, "wrong");
        if (at == 1) {
            ferry_full(entry, FERRY_F32, FERRY_SCALAR, 1);
        }
        ferry_distribute(entry, ranks, at ? 1 : 5, 4);
        ferry_all_reduce(ferry_input(entry, "x", FERRY_I64, FERRY_SCALAR), "x");
        REQUIRE_FAILS(ferry_program_status(program, &error), complaints[at]);
        ferry_program_destroy(program);
    }
}

/* ---- The plan ---- */

static void the_verifier_needs_each_wait_of_an_all_reduce(ferry_ranks *ranks) {
    for (size_t which = 0; which < COUNT_OF(placements); which++) {
        loop loop = plain_loop(ranks);
        place(&loop, which);
        compile(&loop);
        const plan *plan = executor_plan(loop.executor);
        const action_vector *actions = &plan->entries.items->actions;
        int removed = 0;
        for (plan_action *action = actions->items; action < actions->items + actions->count;
             action++) {
            for (size_t at = 0; at < action->waits.count; at++) {
                int32_t *waits = action->waits.items;
                int32_t awaited = waits[at];
                if (action->collective || actions->items[awaited].collective) {
                    waits[at] = waits[--action->waits.count];
                    REQUIRE_FAILS(verify_plan(plan, &error), "without waiting");
                    action->waits.count++;
                    waits[at] = awaited;
                    removed++;
                }
            }
        }
        REQUIRE(removed > 0);
        REQUIRE_OK(verify_plan(plan, &error));
        ferry_executor_destroy(loop.executor);
    }
}

/* Not even to reuse its bytes. The loss is fetched, and the weights updated, after the last. */
static void nothing_waits_for_an_all_reduce_until_all_are_issued(ferry_ranks *ranks) {
    for (size_t which = 0; which < COUNT_OF(placements); which++) {
        loop loop = plain_loop(ranks);
        place(&loop, which);
        compile(&loop);
        const action_vector *actions = &executor_plan(loop.executor)->entries.items->actions;
        bool waited = false;
        for (size_t index = 0; index < actions->count; index++) {
            const plan_action *action = &actions->items[index];
            for (size_t at = 0; at < action->waits.count; at++) {
                size_t awaited = (size_t)action->waits.items[at];
                waited |= awaited < index && actions->items[awaited].collective;
            }
            REQUIRE(!waited || !action->collective);
        }
        REQUIRE(waited);
        ferry_executor_destroy(loop.executor);
    }
}

typedef struct counter {
    _Atomic long allocations;
    long failing; /* the number of the one that fails, from 1; or 0 */
} counter;

static void *count_allocation(void *context, size_t size, size_t alignment) {
    counter *counter = context;
    void *memory = NULL;
    return ++counter->allocations == counter->failing || posix_memalign(&memory, alignment, size)
               ? NULL
               : memory;
}

static void free_allocation(void *context, void *memory) {
    (void)context;
    free(memory);
}

static ferry_hooks counting_hooks(counter *counter) {
    return FERRY_HOOKS(.context = counter, .allocate = count_allocation, .free = free_allocation);
}

static void steps_allocate_nothing(ferry_ranks *ranks, counter *counter) {
    ferry_hooks hooks = counting_hooks(counter);
    loop loop = plain_loop(ranks);
    loop.hooks = &hooks;
    compile(&loop);
    long before = counter->allocations;
    float loss = 0;
    for (int step = 0; step < STEPS; step++) {
        REQUIRE_OK(run_step(&loop, step, 1, 1, &loss, &error));
    }
    REQUIRE(counter->allocations == before);
    ferry_executor_destroy(loop.executor);
}

/* ---- Trainers ---- */

static ferry_status create_trainer(ferry_ranks *ranks, const char *model, const ferry_hooks *hooks,
                                   ferry_trainer **trainer, ferry_error *error) {
    const builtin *found = builtin_find(model);
    sized_model sized;
    builtin_size(found, found->sizes, &sized);
    return ferry_trainer_create(&FERRY_TRAINING(.model = &sized.model, .batch = 65, .ranks = ranks),
                                &FERRY_OPTIONS(.devices = "cpu"), hooks, trainer, error);
}

static void a_trainer_matches_one_process(ferry_ranks *ranks) {
    ferry_trainer *trainers[2];
    for (int at = 0; at < 2; at++) {
        REQUIRE_OK(create_trainer(at ? ranks : NULL, "mlp", NULL, &trainers[at], &error));
        REQUIRE_OK(ferry_trainer_run(trainers[at], &FERRY_SCHEDULE(.steps = 5), &error));
    }
    const ferry_progress *together = ferry_trainer_progress(trainers[1]);
    REQUIRE(together->rows == 65 && together->batch == 65);
    REQUIRE(fabs(together->loss - ferry_trainer_progress(trainers[0])->loss) < 1e-5);
    /* They are not bound, so they share out the cores. */
    size_t cores = ferry_trainer_progress(trainers[0])->report->threads;
    size_t share = cores / (size_t)ferry_ranks_count(ranks);
    REQUIRE(together->report->threads == (share ? share : 1));
    ferry_trainer_destroy(trainers[0]);
    ferry_trainer_destroy(trainers[1]);
}

typedef struct sighting {
    uint64_t first_exchanged; /* when the step's first all-reduce ended */
    uint64_t last_product;    /* when its last matmul began */
} sighting;

static void see(void *context, const ferry_span *span) {
    sighting *sighting = context;
    if (strcmp(span->op, "all_reduce") == 0 && !sighting->first_exchanged) {
        sighting->first_exchanged = span->end;
    } else if (strstr(span->op, "matmul")) {
        sighting->last_product = span->start;
    }
}

/* A rank that is ahead has to wait for the others, so one such step on any rank is the proof. */
static void gradients_are_exchanged_during_the_backward_pass(ferry_ranks *ranks) {
    ferry_trainer *trainer = NULL;
    REQUIRE_OK(create_trainer(ranks, "wide", NULL, &trainer, &error));
    int overlapped = 0;
    for (int step = 0; step < 100 && !overlapped; step++) {
        sighting sighting = {0};
        ferry_tracer *tracer = NULL;
        REQUIRE_OK(
            ferry_trace_begin(ferry_trainer_executor(trainer), see, &sighting, &tracer, &error));
        REQUIRE_OK(ferry_trainer_step(trainer, &error));
        REQUIRE_OK(ferry_trace_end(tracer, &error));
        overlapped = sighting.first_exchanged && sighting.first_exchanged < sighting.last_product;
        MPI_Allreduce(MPI_IN_PLACE, &overlapped, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    REQUIRE(overlapped);
    ferry_trainer_destroy(trainer);
}

/* ---- Failures. Each ends its ranks, so they need an MPI that can be joined again. ---- */

static ferry_ranks *join(void) {
    ferry_ranks *ranks = NULL;
    REQUIRE_OK(ferry_ranks_join(NULL, &ranks, &error));
    return ranks;
}

static void different_programs_are_told_apart(void) {
    for (int what = 0; what < 2; what++) {
        loop loop = plain_loop(join());
        if (ferry_ranks_index(loop.ranks) == 1) {
            loop.seed += what == 0;
            loop.optimizer.momentum -= what == 1 ? 0.1 : 0;
        }
        compile(&loop);
        float loss = 0;
        REQUIRE_FAILS(run_step(&loop, 0, 1, 1, &loss, &error), "the ranks differ");
        ferry_executor_destroy(loop.executor);
        ferry_ranks_leave(loop.ranks);
    }
}

/* Each of two entries gives the mean of `x`. */
static ferry_executor *compile_means(ferry_ranks *ranks, int64_t rows, int64_t batch) {
    ferry_program *program = ferry_program_create(0, NULL);
    for (int at = 0; at < 2; at++) {
        ferry_entry *entry = ferry_entry_create(program, at ? "other" : "mean");
        ferry_distribute(entry, ranks, rows, batch);
        ferry_output(ferry_all_reduce(ferry_input(entry, "x", FERRY_F32, FERRY_SCALAR), "x"), "y");
    }
    ferry_executor *executor = NULL;
    REQUIRE_OK(ferry_compile(program, &FERRY_OPTIONS(.devices = "cpu"), &executor, &error));
    ferry_program_destroy(program);
    return executor;
}

static ferry_status run_mean(ferry_executor *executor, const char *entry, size_t size,
                             ferry_error *error) {
    return ferry_run(executor, entry, &(ferry_feed){"x", &(float){1}, size}, 1, NULL, 0, error);
}

static void ranks_must_share_out_one_batch_of_one_entry(void) {
    const char *const complaints[] = {"in the entry 'other'", "add up to 2 times the batch",
                                      "add up to 0 times the batch"};
    for (size_t at = 0; at < COUNT_OF(complaints); at++) {
        ferry_ranks *ranks = join();
        int64_t rows[] = {1, 2, 0};
        ferry_executor *executor = compile_means(ranks, rows[at], ferry_ranks_count(ranks));
        const char *entry = at == 0 && ferry_ranks_index(ranks) == 1 ? "other" : "mean";
        REQUIRE_FAILS(run_mean(executor, entry, sizeof(float), &error), complaints[at]);
        ferry_executor_destroy(executor);
        ferry_ranks_leave(ranks);
    }
}

/* Rank 1 goes on as if nothing had happened, and its second step must not meet the others' first.
 */
static void a_step_that_never_began_fails_every_rank(void) {
    const char *const complaints[] = {"'x'", "there is no entry", "cancelled"};
    for (size_t at = 0; at < COUNT_OF(complaints); at++) {
        ferry_ranks *ranks = join();
        ferry_executor *executor = compile_means(ranks, 1, ferry_ranks_count(ranks));
        if (ferry_ranks_index(ranks) == 1) {
            ferry_cancel(at == 2 ? executor : NULL);
            REQUIRE_FAILS(
                run_mean(executor, at == 1 ? "absent" : "mean", at ? sizeof(float) : 3, &error),
                complaints[at]);
        }
        REQUIRE_FAILS(run_mean(executor, "mean", sizeof(float), &error), "rank 1: ");
        REQUIRE_FAILS(ferry_ranks_agree(ranks, FERRY_OK, &error), complaints[at]);
        ferry_executor_destroy(executor);
        ferry_ranks_leave(ranks);
    }
}

static void a_rank_that_leaves_fails_the_others(void) {
    loop loop = plain_loop(join());
    compile(&loop);
    float loss = 0;
    if (ferry_ranks_index(loop.ranks) != 1) {
        REQUIRE_FAILS(run_step(&loop, 0, 1, 1, &loss, &error), "rank 1 has left");
    }
    ferry_ranks_leave(loop.ranks);
    REQUIRE_OK(ferry_reset(loop.executor, &error));
    REQUIRE_FAILS(run_step(&loop, 0, 1, 1, &loss, &error), "has left its ranks");
    ferry_executor_destroy(loop.executor);
}

/* Each driver call of a few steps fails in turn, on rank 1 alone. */
static void a_failed_step_reaches_every_rank(void) {
    int failures = 0;
    for (int call = 200; call < 400; call++) {
        char option[32];
        (void)snprintf(option, sizeof option, "simnpu.fail=%d", call);
        const char *options[] = {option};
        loop loop = plain_loop(join());
        loop.options = FERRY_OPTIONS(.devices = "simnpu,cpu", .device_options = options,
                                     .device_option_count = ferry_ranks_index(loop.ranks) == 1);
        compile(&loop);
        ferry_error error;
        ferry_status status = FERRY_OK;
        float loss = 0;
        for (int step = 0; step < 100 && status == FERRY_OK; step++) {
            status = run_step(&loop, step, 1, 1, &loss, &error);
        }
        failures += ferry_ranks_agree(loop.ranks, status, &error) == FERRY_ERROR_DEVICE &&
                    strncmp(error.message, "rank 1: simnpu", 14) == 0;
        ferry_executor_destroy(loop.executor);
        ferry_ranks_leave(loop.ranks);
    }
    REQUIRE(failures == 200);
}

/* Each allocation of a trainer's life fails in turn, on rank 1 alone. */
static void a_lack_of_memory_reaches_every_rank(void) {
    ferry_status status = FERRY_ERROR_MEMORY;
    long failing = 0;
    while (status != FERRY_OK) {
        ferry_ranks *ranks = join();
        counter counter = {.failing = ++failing * (ferry_ranks_index(ranks) == 1)};
        ferry_hooks hooks = counting_hooks(&counter);
        ferry_trainer *trainer = NULL;
        ferry_error error;
        status = create_trainer(ranks, "divnet", &hooks, &trainer, &error);
        if (status == FERRY_OK) {
            status = ferry_trainer_run(trainer, &FERRY_SCHEDULE(.steps = 2), &error);
        }
        require(status == FERRY_OK ||
                    (status == FERRY_ERROR_MEMORY && strncmp(error.message, "rank 1: ", 8) == 0),
                "an error from rank 1", __LINE__, error.message);
        ferry_trainer_destroy(trainer);
        ferry_ranks_leave(ranks);
    }
    REQUIRE(failing > 10);
}

/* ---- Threads ---- */

static void a_thread_is_started_only_where_allowed(bool allowed) {
    for (size_t threads = 1; threads <= 2; threads++) {
        loop loop = plain_loop(join());
        loop.options.threads = threads;
        compile(&loop);
        ferry_executor_destroy(loop.executor);
        REQUIRE(loop.ranks->queue.threaded == (allowed && threads > 1));
        ferry_ranks_leave(loop.ranks);
    }
}

int main(int count, char **words) {
    REQUIRE(count == 2);
    bool own_mpi = strcmp(words[1], "ferry") != 0;
    bool multiple = strcmp(words[1], "multiple") == 0;
    int level = 0;
    if (multiple) {
        MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &level);
    } else if (own_mpi) {
        MPI_Init(&count, &words);
    }

    counter counter = {0};
    ferry_hooks hooks = counting_hooks(&counter);
    ferry_ranks *ranks = NULL;
    REQUIRE_OK(ferry_ranks_join(&hooks, &ranks, &error));
    REQUIRE(ferry_ranks_count(ranks) > 1);
    any_two_placements_match_one_process(ranks);
    all_reduces_keep_their_order_whatever_is_ready_first(ranks);
    rows_decide_a_ranks_weight(ranks);
    an_overflow_on_one_rank_skips_the_step_on_all(ranks);
    ranks_drop_different_elements(ranks);
    batch_norm_sees_all_the_ranks_rows(ranks);
    means_of_every_type_reach_state(ranks);
    misuse_is_refused(ranks);
    the_verifier_needs_each_wait_of_an_all_reduce(ranks);
    nothing_waits_for_an_all_reduce_until_all_are_issued(ranks);
    steps_allocate_nothing(ranks, &counter);
    a_trainer_matches_one_process(ranks);
    gradients_are_exchanged_during_the_backward_pass(ranks);
    ferry_ranks_leave(ranks);

    int finalized = 0;
    MPI_Finalized(&finalized);
    REQUIRE(finalized == !own_mpi);
    if (!own_mpi) {
        REQUIRE_FAILS(ferry_ranks_join(NULL, &ranks, &error), "has been finalised");
        return EXIT_SUCCESS;
    }
    different_programs_are_told_apart();
    ranks_must_share_out_one_batch_of_one_entry();
    a_step_that_never_began_fails_every_rank();
    a_rank_that_leaves_fails_the_others();
    a_failed_step_reaches_every_rank();
    a_lack_of_memory_reaches_every_rank();
    a_thread_is_started_only_where_allowed(multiple);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
