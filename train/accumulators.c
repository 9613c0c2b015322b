#include "train/accumulators.h"

#include "graph/program.h"

#include <ferry/ops.h>

static ferry_value accumulator_of(ferry_value parameter) {
    ferry_entry *entry = parameter.entry;
    if (!build_ok(parameter)) {
        return parameter;
    }
    const ferry_state_info *info =
        ferry_program_state(entry->program, (size_t)handle_of(parameter)->variable);
    return state_declare(entry, build_name(entry, "parts.gradient", info->name), info->type,
                         info->shape, FERRY_FILLED(0), FERRY_ROLE_ACCUMULATOR);
}

/* The share goes on the loss, so that each row's gradient is as large as in the whole batch, and
 * the same loss scale suits it. */
static gradient_list sum_gradients(ferry_value loss, double share,
                                   const ferry_optimizer *optimizer) {
    ferry_entry *entry = loss.entry;
    ferry_value weighted = ferry_name(ferry_mul(loss, ferry_scalar(loss, share)), "parts/share");
    gradient_list list = trainable_gradients(weighted, optimizer);
    ferry_scope_begin(entry, "parts");
    for (size_t at = 0; at < list.count; at++) {
        entry->precise = true;
        list.gradients[at] = ferry_add(accumulator_of(list.parameters[at]), list.gradients[at]);
        entry->precise = false;
    }
    ferry_scope_end(entry);
    return list;
}

void accumulate(ferry_value loss, double share, const ferry_optimizer *optimizer) {
    gradient_list list = sum_gradients(loss, share, optimizer);
    for (size_t at = 0; at < list.count; at++) {
        ferry_assign(accumulator_of(list.parameters[at]), list.gradients[at]);
    }
}

void accumulate_and_update(ferry_value loss, double share, const ferry_optimizer *optimizer) {
    gradient_list list = sum_gradients(loss, share, optimizer);
    ferry_apply_gradients(list.parameters, list.gradients, list.count, optimizer);
    /* After the update, which undoes all earlier writes if a scaled gradient has overflowed. */
    ferry_scope_begin(loss.entry, "parts");
    for (size_t at = 0; at < list.count; at++) {
        loss.entry->precise = true;
        ferry_fill_(accumulator_of(list.parameters[at]), 0);
        loss.entry->precise = false;
    }
    ferry_scope_end(loss.entry);
}

ferry_status accumulators_clear(ferry_executor *executor, const ferry_hooks *hooks,
                                ferry_error *error) {
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        if (state->role == FERRY_ROLE_ACCUMULATOR && state->size) {
            void *zeros = heap_allocate_zeroed(hooks, 1, state->size);
            if (!zeros) {
                return FAIL_MEMORY(error);
            }
            ferry_status status =
                ferry_write_state(executor, state->name, zeros, state->size, error);
            heap_free(hooks, zeros);
            TRY(status);
        }
    }
    return FERRY_OK;
}
