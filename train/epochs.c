/* The record of a run's epochs, and the weights of the best one. A checkpoint holds both. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "executor/runner.h"
#include "train/checkpoint_format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BEST_PREFIX "best."

enum {
    MOST_SAVED_EPOCHS = 10000, /* the latest */
    HEAD_WORDS = 4,
    EPOCH_WORDS = 4,
    WORD_SIZE = 17 /* the bits of a double in hexadecimal, and a space */
};

/* ---- The best weights ---- */

void best_declare(ferry_entry *entry, const bool *written) {
    for (size_t at = 0, count = entry->program->variables.count; at < count; at++) {
        const ferry_state_info *info = ferry_program_state(entry->program, at);
        const char *name = written[at] && is_weight(info)
                               ? zone_format(&entry->program->zone, BEST_PREFIX "%s", info->name)
                               : NULL;
        if (name) {
            state_declare(entry, name, info->type, info->shape, FERRY_FILLED(0), FERRY_ROLE_SLOT);
        }
    }
}

static ferry_status copy_best(ferry_trainer *trainer, bool to_best, ferry_error *error) {
    const ferry_state_info *best = NULL;
    for (size_t at = 0; (best = ferry_executor_state(trainer->executor, at)); at++) {
        if (at < trainer->first_best) {
            continue;
        }
        const char *own = best->name + strlen(BEST_PREFIX);
        void *bytes = heap_allocate(&trainer->hooks, best->size);
        if (!bytes) {
            return FAIL_MEMORY(error);
        }
        ferry_status status = ferry_read_state(trainer->executor, to_best ? own : best->name, bytes,
                                               best->size, error);
        if (status == FERRY_OK) {
            status = ferry_write_state(trainer->executor, to_best ? best->name : own, bytes,
                                       best->size, error);
        }
        heap_free(&trainer->hooks, bytes);
        TRY(status);
    }
    return FERRY_OK;
}

ferry_status ferry_trainer_restore_best(ferry_trainer *trainer, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(trainer, error));
    if (trainer->first_best == SIZE_MAX) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the trainer was made without `keep_best`");
    }
    return trainer->progress.best_epoch ? copy_best(trainer, false, error) : FERRY_OK;
}

/* ---- The record ---- */

static bool add_epoch(ferry_trainer *trainer, ferry_epoch epoch) {
    bool added = VECTOR_PUSH(&trainer->zone, &trainer->epochs, epoch);
    trainer->progress.epochs = trainer->epochs.items;
    trainer->progress.epoch_count = trainer->epochs.count;
    return added;
}

ferry_status epochs_end_one(ferry_trainer *trainer, uint64_t began, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_progress *progress = &trainer->progress;
    ferry_epoch epoch = {progress->steps / progress->steps_per_epoch,
                         trainer->epoch_loss / trainer->epoch_rows, NAN, NAN, 0};
    if (trainer->validation.data.rows) {
        trainer->validation.cache.last_use = trainer->training.cache.last_use;
        TRY(ferry_trainer_validate(trainer, &epoch.validation_loss, &epoch.validation_accuracy,
                                   error));
        if (!progress->best_epoch || epoch.validation_loss < trainer->best_loss) {
            TRY(copy_best(trainer, true, error));
            progress->best_epoch = epoch.number;
            trainer->best_loss = epoch.validation_loss;
        }
    }
    epoch.seconds = (double)(uv_hrtime() - began) / 1e9;
    return add_epoch(trainer, epoch) ? FERRY_OK : FAIL_MEMORY(error);
}

bool epochs_are_stale(const ferry_trainer *trainer, int64_t patience) {
    const ferry_progress *progress = &trainer->progress;
    return patience && progress->best_epoch &&
           progress->steps / progress->steps_per_epoch - progress->best_epoch >= patience;
}

/* ---- In a checkpoint. It has no times, so that equal runs save equal bytes. ---- */

static char *put_words(char *next, const double *numbers, size_t count) {
    for (size_t at = 0; at < count; at++, next += WORD_SIZE) {
        uint64_t bits = 0;
        memcpy(&bits, &numbers[at], sizeof bits);
        (void)snprintf(next, WORD_SIZE + 1, "%016" PRIx64 " ", bits);
    }
    return next;
}

static const char *take_words(const char *next, double *numbers, size_t count) {
    for (size_t at = 0; at < count; at++, next += WORD_SIZE) {
        uint64_t bits = strtoull(next, NULL, 16);
        memcpy(&numbers[at], &bits, sizeof bits);
    }
    return next;
}

const char *epochs_describe(const ferry_trainer *trainer, zone *zone) {
    size_t all = trainer->epochs.count, count = all < MOST_SAVED_EPOCHS ? all : MOST_SAVED_EPOCHS;
    char *text = zone_allocate(zone, (HEAD_WORDS + EPOCH_WORDS * count) * WORD_SIZE + 1, 1);
    if (text) {
        char *next = put_words(text,
                               (double[]){trainer->epoch_loss, trainer->epoch_rows,
                                          (double)trainer->progress.best_epoch, trainer->best_loss},
                               HEAD_WORDS);
        for (size_t at = all - count; at < all; at++) {
            const ferry_epoch *epoch = &trainer->epochs.items[at];
            next = put_words(next,
                             (double[]){(double)epoch->number, epoch->loss, epoch->validation_loss,
                                        epoch->validation_accuracy},
                             EPOCH_WORDS);
        }
    }
    return text;
}

static int64_t count_up_to(double number, int64_t most) {
    return number >= 1 && number <= (double)most ? (int64_t)number : 0;
}

ferry_status epochs_restore(ferry_trainer *trainer, const char *text, ferry_error *error) {
    ferry_progress *progress = &trainer->progress;
    size_t words = text ? strlen(text) / WORD_SIZE : 0;
    double head[HEAD_WORDS] = {0};
    text = words < HEAD_WORDS ? NULL : take_words(text, head, HEAD_WORDS);
    int64_t done = progress->steps / progress->steps_per_epoch;
    trainer->epoch_loss = head[0];
    trainer->epoch_rows = head[1];
    progress->best_epoch = count_up_to(head[2], done);
    trainer->best_loss = head[3];
    progress->epoch_count = trainer->epochs.count = 0;
    for (size_t left = text ? (words - HEAD_WORDS) / EPOCH_WORDS : 0; left > 0; left--) {
        double saved[EPOCH_WORDS];
        text = take_words(text, saved, EPOCH_WORDS);
        if (!add_epoch(trainer, (ferry_epoch){count_up_to(saved[0], done), saved[1], saved[2],
                                              saved[3], NAN})) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}
