/* Keeping the ranks' trainers alike: checking that they begin so, and handing out rank 0's state.
 */
#include "devices/ranks/ranks.h"
#include "executor/runner.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <zlib.h>

static bool is_alone(const ferry_trainer *trainer) {
    return ferry_ranks_count(trainer->ranks) == 1;
}

PRINTF_LIKE(3)
static ferry_status compare(const ferry_trainer *trainer, ferry_error *error, const char *format,
                            ...) {
    ferry_error label;
    va_list values;
    va_start(values, format);
    error_format_list(&label, FERRY_OK, format, values);
    va_end(values);
    return ranks_meet(trainer->ranks, label.message, error);
}

/* The optimizer's other settings are compared by each all-reduce. */
ferry_status replicas_compare_settings(ferry_trainer *trainer, ferry_error *error) {
    if (is_alone(trainer)) {
        return FERRY_OK;
    }
    traits run;
    TRY(trainer_describe_run(trainer, &trainer->zone, &run, error));
    for (const trait *trait = run.items; trait < run.items + COUNT_OF(run.items); trait++) {
        TRY(compare(trainer, error, "the %s '%s'", trait->noun, trait->value));
    }
    const char *test = "none";
    if (trainer->test.data.rows) {
        TRY(dataset_identify(&trainer->test.data, &trainer->zone, &test, error));
    }
    TRY(compare(trainer, error, "the test data '%s'", test));
    const ferry_optimizer *optimizer = &trainer->optimizer;
    TRY(compare(trainer, error, "the learning rate %.9g", optimizer->learning_rate));
    TRY(compare(trainer, error, "the weight decay %.9g", optimizer->weight_decay));
    TRY(compare(trainer, error, "the loss scale %.9g", optimizer->loss_scale));
    return compare(trainer, error, "%s batches", trainer->repeat_batch ? "repeated" : "fresh");
}

typedef ferry_status (*variable_task)(ferry_trainer *trainer, const ferry_state_info *state,
                                      zone *scratch, ferry_error *error);

/* Only a rank that splits its batches has accumulators. */
static ferry_status for_variables(ferry_trainer *trainer, bool statistics_only, variable_task task,
                                  ferry_error *error) {
    const ferry_state_info *state = NULL;
    for (size_t at = 0; !is_alone(trainer) && (state = ferry_executor_state(trainer->executor, at));
         at++) {
        if (statistics_only ? state->role == FERRY_ROLE_STATE
                            : state->role != FERRY_ROLE_ACCUMULATOR) {
            zone scratch = {.hooks = &trainer->hooks};
            ferry_status status = task(trainer, state, &scratch, error);
            zone_release(&scratch);
            TRY(status);
        }
    }
    return FERRY_OK;
}

static ferry_status compare_variable(ferry_trainer *trainer, const ferry_state_info *state,
                                     zone *scratch, ferry_error *error) {
    const void *data = NULL;
    TRY(executor_view_state(trainer->executor, state, scratch, &data, error));
    return compare(trainer, error, "'%s' of %zu bytes with the CRC %08lx", state->name, state->size,
                   crc32_z(0, data, state->size));
}

ferry_status replicas_compare_state(ferry_trainer *trainer, ferry_error *error) {
    if (!trainer->state_compared) {
        TRY(for_variables(trainer, false, compare_variable, error));
        trainer->state_compared = true;
    }
    return FERRY_OK;
}

static ferry_status copy_variable(ferry_trainer *trainer, const ferry_state_info *state,
                                  zone *scratch, ferry_error *error) {
    if (ferry_ranks_index(trainer->ranks) == 0) {
        const void *own = NULL;
        TRY(executor_view_state(trainer->executor, state, scratch, &own, error));
        return ranks_broadcast(trainer->ranks, state->name, (void *)own, state->size, error);
    }
    void *data = zone_allocate(scratch, state->size, 1);
    if (!data) {
        return FAIL_MEMORY(error);
    }
    TRY(ranks_broadcast(trainer->ranks, state->name, data, state->size, error));
    return ferry_write_state(trainer->executor, state->name, data, state->size, error);
}

ferry_status replicas_copy_state(ferry_trainer *trainer, bool statistics_only, ferry_error *error) {
    return for_variables(trainer, statistics_only, copy_variable, error);
}
