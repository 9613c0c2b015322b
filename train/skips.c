/* Noticing that loss scaling skips every step, which the losses alone do not show. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "graph/program.h"

#include <math.h>

enum {
    STEPS_BETWEEN_LOOKS = 32 /* enough for a scale of 32,768 to fall to the least */
};

ferry_status skips_watch(ferry_trainer *trainer, ferry_error *error) {
    const ferry_optimizer *optimizer = &trainer->optimizer;
    if (optimizer->loss_scale > 0) {
        trainer->scale_name = zone_format(&trainer->zone, "%s.loss_scale", optimizer->name);
        trainer->finite_steps_name =
            zone_format(&trainer->zone, "%s.finite_steps", optimizer->name);
    }
    return trainer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* Says how the run is stuck, or gives NULL, when its last step was skipped. A few skips are how the
 * scale finds its level. */
static const char *describe_skips(const ferry_trainer *trainer, float scale) {
    DEFAULT_FLOAT_MODE();
    if (scale <= LEAST_LOSS_SCALE) {
        return "steps overflow and are skipped even at the least loss scale";
    }
    double halvings = log2(trainer->optimizer.loss_scale / scale);
    return round(halvings) == (double)trainer->progress.steps
               ? "every step so far has overflowed and been skipped"
               : NULL;
}

ferry_status skips_check(ferry_trainer *trainer, bool ending, ferry_error *error) {
    int64_t steps = trainer->progress.steps;
    if (!trainer->scale_name || !steps || (!ending && steps % STEPS_BETWEEN_LOOKS)) {
        return FERRY_OK;
    }
    int64_t finite_steps = 0;
    float scale = 0;
    TRY(ferry_read_state(trainer->executor, trainer->finite_steps_name, &finite_steps,
                         sizeof finite_steps, error));
    TRY(ferry_read_state(trainer->executor, trainer->scale_name, &scale, sizeof scale, error));
    const char *stuck = finite_steps ? NULL : describe_skips(trainer, scale);
    if (stuck) {
        log_message(&trainer->hooks, FERRY_LOG_WARNING,
                    "%s; the likely cause is a value beyond f16's 65,504, such as the batch "
                    "variance of inputs that are not normalised",
                    stuck);
        trainer->scale_name = NULL;
    }
    return FERRY_OK;
}
