/* Counting the steps that loss scaling skips, which the losses alone do not show. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "graph/program.h"

#include <inttypes.h>
#include <math.h>

enum {
    STEPS_BETWEEN_LOOKS = 32
};

ferry_status skips_watch(ferry_trainer *trainer, ferry_error *error) {
    const ferry_optimizer *optimizer = &trainer->optimizer;
    if (optimizer->loss_scale > 0) {
        trainer->skips = (skip_watch){
            .scale_name = zone_format(&trainer->zone, "%s.loss_scale", optimizer->name),
            .count_name = zone_format(&trainer->zone, "%s.skipped_steps", optimizer->name),
            .scale = optimizer->loss_scale};
    }
    return trainer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status skips_look(ferry_trainer *trainer, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    skip_watch *watch = &trainer->skips;
    if (!watch->scale_name || !watch->steps) {
        return FERRY_OK;
    }
    int64_t skipped = 0;
    float scale = 0;
    TRY(ferry_read_state(trainer->executor, watch->count_name, &skipped, sizeof skipped, error));
    TRY(ferry_read_state(trainer->executor, watch->scale_name, &scale, sizeof scale, error));
    if (skipped) {
        TRY(ferry_write_state(trainer->executor, watch->count_name, &(int64_t){0}, sizeof skipped,
                              error));
    }
    trainer->progress.skipped_steps += skipped;
    /* A skip that halves the scale is how the scale finds its level. */
    double futile = (double)skipped - fmax(0, log2(watch->scale / scale));
    int64_t steps = watch->steps;
    watch->steps = 0;
    watch->scale = scale;
    if (scale <= LEAST_LOSS_SCALE && 2 * futile > STEPS_BETWEEN_LOOKS) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "training cannot progress: %" PRId64 " of the last %" PRId64
                    " steps were skipped, since a gradient or a statistic is not finite even at "
                    "the least loss scale; 'ferry check' names the node, and --precision f32 "
                    "avoids an overflow",
                    skipped, steps);
    }
    return FERRY_OK;
}

ferry_status skips_count_step(ferry_trainer *trainer, ferry_error *error) {
    return ++trainer->skips.steps < STEPS_BETWEEN_LOOKS ? FERRY_OK : skips_look(trainer, error);
}

ferry_status skips_require_progress(const ferry_trainer *trainer, ferry_error *error) {
    const ferry_progress *progress = &trainer->progress;
    if (progress->steps && progress->skipped_steps == progress->steps) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "nothing was trained: each of the %" PRId64
                    " steps overflowed and was skipped, while the loss scale fell to %g; take more "
                    "steps, or use --precision f32",
                    progress->steps, trainer->skips.scale);
    }
    return FERRY_OK;
}
