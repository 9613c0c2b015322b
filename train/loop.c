/* Steps, and the loop that saves as it goes. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "devices/ranks/ranks.h"
#include "executor/runner.h"
#include "formats/atomic_file.h"
#include "train/accumulators.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Copies that a change of entry needs are a step's own if they come back in every step. */
static void count_traffic(const ferry_executor *executor, bool recurring, ferry_traffic *total) {
    ferry_traffic traffic;
    uint64_t repair = 0;
    ferry_executor_traffic(executor, &traffic, &repair);
    total->feed += traffic.feed;
    total->fetch += traffic.fetch;
    total->internal += traffic.internal + (recurring ? repair : 0);
}

/* Adds a part to `step`. The first with a row to blame for its loss fills in `divergence`. */
static ferry_status train_part(ferry_trainer *trainer, const batch *part, ferry_progress *step,
                               ferry_error *divergence, ferry_error *error) {
    split *split = &trainer->training;
    const runner *whole = split_last_runner(split, part);
    const runner *runner = split_runner(split, part);
    double loss = 0;
    trainer->sums_pending = step->part_report != NULL;
    TRY(split_run(trainer, split, part, &step->report, &loss, error));
    TRY(runner_join(trainer, runner, whole, part, error));
    if (part->share.weight && !isfinite(loss) && divergence->status == FERRY_OK &&
        !blame_row(&split->data, part, loss, step->steps, divergence)) {
        divergence->status = FERRY_OK;
    }
    const ferry_progress *before = &trainer->progress;
    count_traffic(trainer->executor, before->rows == part->batch_rows && before->parts > 1,
                  &step->traffic);
    if (part->share.weight) {
        step->loss += loss * ((double)part->row_count / (double)part->batch_rows);
    }
    step->rows = part->batch_rows;
    step->positions = split->buckets.positions;
    step->parts++;
    step->fetches = whole->asked;
    step->fetched = whole->tensors;
    trainer->sums_pending &= runner != whole;
    return FERRY_OK;
}

/* Sums the ranks' losses. If that is not finite, a rank that can blame a row has the word. */
static ferry_status end_step(ferry_trainer *trainer, const batch *last, ferry_progress *step,
                             const ferry_error *divergence, ferry_error *error) {
    rank_note sums = {{step->loss, divergence->status != FERRY_OK}};
    TRY(ranks_add_up(trainer->ranks, "the end of a step", &sums, error));
    step->loss = sums.numbers[0];
    element_set_real(trainer->loss_type,
                     split_last_runner(&trainer->training, last)->fetches[0].data, 0, step->loss);
    double before = trainer->progress.loss;
    trainer->progress = *step;
    if (divergence->status != FERRY_OK) {
        return FAIL(error, divergence->status, "%s", divergence->message);
    }
    if (sums.numbers[1] > 0) {
        return ferry_ranks_agree(trainer->ranks, FERRY_OK, error);
    }
    if (!isfinite(step->loss)) {
        return blame_model(trainer, step->loss, step->steps, before, error);
    }
    bool goes_on = (step->steps - 1) % step->steps_per_epoch != 0;
    trainer->epoch_loss = (goes_on ? trainer->epoch_loss : 0) + step->loss * (double)step->rows;
    trainer->epoch_rows = (goes_on ? trainer->epoch_rows : 0) + (double)step->rows;
    trainer->least_loss = fmin(trainer->least_loss, step->loss);
    return FERRY_OK;
}

static ferry_status take_step(ferry_trainer *trainer, ferry_error *error) {
    TRY(replicas_compare_state(trainer, error));
    if (trainer->sums_pending) {
        TRY(accumulators_clear(trainer->executor, &trainer->hooks, error));
    }
    ferry_progress step = trainer->progress;
    int64_t present = trainer->repeat_batch ? 0 : step.steps;
    int64_t epoch_end = (step.steps / step.steps_per_epoch + 1) * step.steps_per_epoch;
    trainer->training.cache.last_use = trainer->last_step && trainer->last_step <= epoch_end;
    step.steps++;
    step.loss = 0;
    step.parts = 0;
    step.traffic = (ferry_traffic){0};
    ferry_error divergence;
    divergence.status = FERRY_OK;
    const batch *part = NULL;
    do {
        TRY(batches_take(&trainer->training.batches, present,
                         part ? part->first + part->row_count : 0,
                         trainer->repeat_batch ? 0 : step.steps, &part, error));
        TRY(train_part(trainer, part, &step, &divergence, error));
    } while (!is_last_part(part));
    TRY(end_step(trainer, part, &step, &divergence, error));
    return skips_count_step(trainer, error);
}

ferry_status ferry_trainer_step(ferry_trainer *trainer, ferry_error *error) {
    TRY(NOT_NULL(trainer, error));
    bool whole = false;
    TRY(stream_fill(&trainer->stream, trainer->progress.steps, &whole, error));
    if (!whole) {
        return FAIL(error, FERRY_ERROR_CANCELLED, "the stream has not given a whole batch yet");
    }
    STEP_FLOAT_MODE();
    ferry_status status = take_step(trainer, error);
    return status == FERRY_OK ? FERRY_OK : ferry_ranks_agree(trainer->ranks, status, error);
}

/* ---- The loop ---- */

static ferry_status finish_save(ferry_saving **saving, ferry_error *error) {
    ferry_saving *finished = *saving;
    *saving = NULL;
    return ferry_save_finish(finished, error);
}

static bool is_save_due(const ferry_trainer *trainer, const ferry_schedule *schedule,
                        uint64_t last_save, const ferry_saving *saving) {
    const uint64_t minute = 60000000000;
    const ferry_progress *progress = &trainer->progress;
    if (schedule->checkpoint_every) {
        return progress->steps % schedule->checkpoint_every == 0;
    }
    return !saving && (trainer->stream.next_row ? uv_hrtime() - last_save >= minute
                                                : progress->steps % progress->steps_per_epoch == 0);
}

/* A stream that ends, or gives a bad row, has left the state whole, so that is saved. */
static ferry_status await_rows(ferry_trainer *trainer, const ferry_schedule *schedule,
                               ferry_saving **saving, bool *whole, ferry_error *error) {
    ferry_status status = stream_fill(&trainer->stream, trainer->progress.steps, whole, error);
    if (!*whole && schedule->checkpoint) {
        TRY(finish_save(saving, error));
        TRY(trainer_start_save(trainer, schedule, saving, error));
    }
    return status;
}

static ferry_status run_steps(ferry_trainer *trainer, const ferry_schedule *schedule, int64_t end,
                              ferry_saving **saving, ferry_error *error) {
    ferry_progress *progress = &trainer->progress;
    uint64_t began = uv_hrtime(), last_save = began;
    TRY(schedule->log ? log_begin(trainer, schedule->log, error) : FERRY_OK);
    progress->stopped_early =
        progress->steps < end && epochs_are_stale(trainer, schedule->patience);
    if (progress->steps >= end && schedule->checkpoint && file_is_absent(schedule->checkpoint)) {
        TRY(trainer_start_save(trainer, schedule, saving, error));
    }
    for (bool going = progress->steps < end && !progress->stopped_early; going;) {
        TRY(await_rows(trainer, schedule, saving, &going, error));
        if (!going) {
            break;
        }
        TRY(ferry_trainer_step(trainer, error));
        if (progress->steps % progress->steps_per_epoch == 0) {
            TRY(epochs_end_one(trainer, began, error));
            TRY(schedule->log ? log_epoch(trainer, schedule->log, error) : FERRY_OK);
            progress->stopped_early =
                progress->steps < end && epochs_are_stale(trainer, schedule->patience);
            began = uv_hrtime();
        }
        rank_note stops = {
            {schedule->after_step && !schedule->after_step(schedule->context, progress),
             progress->stopped_early}};
        TRY(ranks_add_up(trainer->ranks, "a vote on stopping", &stops, error));
        progress->stopped_early = stops.numbers[1] > 0;
        going = stops.numbers[0] == 0 && !progress->stopped_early && progress->steps < end;
        if (ferry_save_is_done(*saving)) {
            TRY(finish_save(saving, error));
        }
        if (schedule->checkpoint &&
            (!going || is_save_due(trainer, schedule, last_save, *saving))) {
            last_save = uv_hrtime();
            TRY(finish_save(saving, error));
            TRY(trainer_start_save(trainer, schedule, saving, error));
        }
    }
    TRY(ferry_wait(trainer->executor, error));
    TRY(skips_look(trainer, error));
    return progress->steps < end ? FERRY_OK : skips_require_progress(trainer, error);
}

/* The checkpoint, if this rank has one, is locked. */
static ferry_status run_and_save(ferry_trainer *trainer, const ferry_schedule *schedule,
                                 int64_t end, ferry_error *error) {
    file_version before = {0};
    if (schedule->checkpoint) {
        TRY(trainer_check_save(trainer, schedule, error));
        TRY(file_find_version(schedule->checkpoint, &before, error));
    }
    ferry_saving *saving = NULL;
    trainer->last_step = end;
    executor_watch_files(trainer->executor, true);
    ferry_status status = run_steps(trainer, schedule, end, &saving, error);
    executor_watch_files(trainer->executor, false);
    trainer->last_step = 0;
    ferry_status saved = finish_save(&saving, status == FERRY_OK ? error : NULL);
    status = status == FERRY_OK ? saved : status;
    file_version after;
    if (schedule->checkpoint && file_find_version(schedule->checkpoint, &after, NULL) == FERRY_OK &&
        !file_versions_equal(before, after)) {
        saved = trainer_own_file(trainer, after, status == FERRY_OK ? error : NULL);
    }
    return status == FERRY_OK ? saved : status;
}

static ferry_status run(ferry_trainer *trainer, const ferry_schedule *given, ferry_error *error) {
    if (!given) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a run needs a schedule");
    }
    ferry_schedule schedule;
    int64_t end = 0;
    if (!copy_sized_struct(&schedule, sizeof schedule, given) || schedule.steps < 0 ||
        schedule.epochs < 0 || schedule.checkpoint_every < 0 || schedule.patience < 0 ||
        __builtin_mul_overflow(schedule.epochs, trainer->progress.steps_per_epoch, &end) ||
        __builtin_add_overflow(end, schedule.steps, &end)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the schedule's counts are negative or too large");
    }
    if (schedule.patience && !trainer->validation.data.rows) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "stopping early needs rows for validation");
    }
    char label[64];
    (void)snprintf(label, sizeof label, "a run to step %" PRId64, end);
    TRY(ranks_meet(trainer->ranks, label, error));
    schedule.checkpoint = ferry_ranks_index(trainer->ranks) == 0 ? schedule.checkpoint : NULL;
    schedule.log = ferry_ranks_index(trainer->ranks) == 0 ? schedule.log : NULL;
    ferry_lock *lock = NULL;
    if (schedule.checkpoint && !schedule.lock) {
        TRY(ferry_checkpoint_lock(schedule.checkpoint, &trainer->hooks, &lock, error));
    }
    ferry_status status = run_and_save(trainer, &schedule, end, error);
    ferry_checkpoint_unlock(lock);
    return status;
}

ferry_status ferry_trainer_run(ferry_trainer *trainer, const ferry_schedule *schedule,
                               ferry_error *error) {
    TRY(NOT_NULL(trainer, error));
    return ferry_ranks_agree(trainer->ranks, run(trainer, schedule, error), error);
}
