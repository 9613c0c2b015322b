/* A pass over the test rows or the validation rows. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "devices/ranks/ranks.h"

#include <math.h>
#include <string.h>

static ferry_status add_up_classes(ferry_trainer *trainer, ferry_error *error) {
    for (int64_t at = 0; at < trainer->progress.class_count; at++) {
        ferry_class_score *score = &trainer->scores[at];
        rank_note sums = {{(double)score->labels, (double)score->right}};
        TRY(ranks_add_up(trainer->ranks, "a class's score", &sums, error));
        *score = (ferry_class_score){(int64_t)sums.numbers[0], (int64_t)sums.numbers[1]};
    }
    return FERRY_OK;
}

static ferry_status pass_over(ferry_trainer *trainer, split *split, double *loss, double *accuracy,
                              ferry_error *error) {
    /* The result is that of the model which rank 0 saves. */
    TRY(ranks_meet(trainer->ranks, "an evaluation", error));
    TRY(replicas_compare_state(trainer, error));
    TRY(replicas_copy_state(trainer, true, error));
    memset(trainer->scores, 0, (size_t)trainer->progress.class_count * sizeof *trainer->scores);
    int64_t steps = dataset_steps(&split->data);
    double total = 0, counted = 0, mass = 0;
    int64_t right = 0;
    for (int64_t step = 0, first = 0; step < steps;) {
        const batch *batch = NULL;
        const ferry_report *ran = NULL;
        double mean = 0;
        TRY(batches_take(&split->batches, step, first, step + 1 < steps ? step + 1 : -1, &batch,
                         error));
        TRY(split_run(trainer, split, batch, &ran, &mean, error));
        if (!isfinite(mean)) {
            return blame_row(&split->data, batch, mean, 0, error)
                       ? FERRY_ERROR_DATA
                       : blame_model(trainer, mean, 0, NAN, error);
        }
        if (batch->share.weight) {
            total += mean * (double)batch->row_count * batch->mass / (double)batch->batch_rows;
            right += loss_count_right(split_ran_data(split), split_ran_batch(split, batch),
                                      trainer->loss_type, split_runner(split, batch)->asked[0].data,
                                      trainer->scores);
        }
        counted += is_last_part(batch) ? (double)batch->counted : 0;
        mass += is_last_part(batch) ? batch->mass : 0;
        step += is_last_part(batch);
        first = is_last_part(batch) ? 0 : first + batch->row_count;
    }
    rank_note sums = {{total, (double)right}};
    TRY(ranks_add_up(trainer->ranks, "the end of an evaluation", &sums, error));
    if (counted == 0) {
        return FAIL(error, FERRY_ERROR_DATA, "every label of the rows that are held out is -100");
    }
    if (loss) {
        *loss = mass > 0 ? sums.numbers[0] / mass : 0;
    }
    if (accuracy) {
        *accuracy = trainer->loss == FERRY_LOSS_MSE || trainer->loss == FERRY_LOSS_MODEL
                        ? NAN
                        : sums.numbers[1] / counted;
    }
    return add_up_classes(trainer, error);
}

static ferry_status evaluate(ferry_trainer *trainer, split *split, const char *noun, double *loss,
                             double *accuracy, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_status status = FERRY_OK;
    if (split->data.rows) {
        status = pass_over(trainer, split, loss, accuracy, error);
    } else {
        status = FAIL(error, FERRY_ERROR_ARGUMENT, "the trainer has no %s data", noun);
    }
    return ferry_ranks_agree(trainer->ranks, status, error);
}

ferry_status ferry_trainer_evaluate(ferry_trainer *trainer, double *loss, double *accuracy,
                                    ferry_error *error) {
    TRY(NOT_NULL(trainer, error));
    trainer->test.cache.last_use = trainer->evaluations++ == 0; /* most runs test once */
    return evaluate(trainer, &trainer->test, "test", loss, accuracy, error);
}

ferry_status ferry_trainer_validate(ferry_trainer *trainer, double *loss, double *accuracy,
                                    ferry_error *error) {
    TRY(NOT_NULL(trainer, error));
    return evaluate(trainer, &trainer->validation, "validation", loss, accuracy, error);
}
