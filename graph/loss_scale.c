/* Dynamic loss scaling, which keeps small gradients above the floor of f16. The rule is PyTorch's:
 * the scale halves when a step overflows, and doubles after a run of steps that do not. */
#include "graph/ops/collectives.h"
#include "graph/program.h"

#include <ferry/ops.h>

enum {
    STEPS_TO_GROW = 2000
};

ferry_value loss_scale(ferry_entry *entry, const ferry_optimizer *settings) {
    return state_declare(entry, build_name(entry, settings->name, "loss_scale"), FERRY_F32,
                         FERRY_SCALAR, FERRY_FILLED(settings->loss_scale), FERRY_ROLE_SCHEDULE);
}

static void adjust_scale(ferry_value finite, const ferry_optimizer *settings) {
    ferry_entry *entry = finite.entry;
    ferry_value scale = loss_scale(entry, settings);
    ferry_value run = state_declare(entry, build_name(entry, settings->name, "finite_steps"),
                                    FERRY_I64, FERRY_SCALAR, FERRY_FILLED(0), FERRY_ROLE_SCHEDULE);
    ferry_value zero = ferry_scalar(run, 0);
    ferry_value longer = ferry_where(finite, ferry_add(run, ferry_scalar(run, 1)), zero);
    ferry_value grows = ferry_equal(longer, ferry_scalar(run, STEPS_TO_GROW));
    ferry_value factor = ferry_where(grows, ferry_scalar(scale, 2), ferry_scalar(scale, 1));
    factor = ferry_where(finite, factor, ferry_scalar(scale, 0.5));
    /* The bounds keep a long run of either kind from reaching 0 or infinity, for good. */
    ferry_assign(scale, ferry_clamp(ferry_mul(scale, factor), ferry_scalar(scale, LEAST_LOSS_SCALE),
                                    ferry_scalar(scale, 0x1p64)));
    ferry_assign(run, ferry_where(grows, zero, longer));
    ferry_value skipped =
        state_declare(entry, build_name(entry, settings->name, "skipped_steps"), FERRY_I64,
                      FERRY_SCALAR, FERRY_FILLED(0), FERRY_ROLE_ACCUMULATOR);
    ferry_add_(skipped, ferry_where(finite, zero, ferry_scalar(run, 1)));
}

/* An infinity or a NaN in any element reaches the sum, and makes its difference from itself a NaN.
 */
static ferry_value all_finite(ferry_value x) {
    ferry_value sum = ferry_sum(x, FERRY_ALL_AXES, false);
    return ferry_equal(ferry_sub(sum, sum), ferry_scalar(sum, 0));
}

/* Whether no statistic, such as a running variance, has stopped being finite in this step. */
static ferry_value check_statistics(ferry_value finite) {
    ferry_entry *entry = finite.entry;
    for (size_t at = 0; entry_ok(entry) && at < entry->states.count; at++) {
        entry_state state = entry->states.items[at];
        const ferry_state_info *info = &entry->program->variables.items[state.variable]->info;
        ferry_value now = {entry, state.handle};
        if (info->role == FERRY_ROLE_STATE && type_is(info->type, TYPES_FLOAT) &&
            handle_value(now) != state.before) {
            ferry_value was_infinite =
                ferry_logical_not(all_finite(handle_wrap(entry, state.before)));
            finite = ferry_logical_and(finite, ferry_logical_or(all_finite(now), was_infinite));
        }
    }
    return finite;
}

/* Statistics are each rank's own, but the ranks must skip a step together. */
static ferry_value on_every_rank(ferry_value finite) {
    if (!finite.entry->distributed) {
        return finite;
    }
    ferry_value overflow = ferry_cast(ferry_logical_not(finite), FERRY_F32);
    return ferry_equal(build_all_reduce(overflow, "overflow", NULL), ferry_scalar(overflow, 0));
}

void loss_scale_guard(const ferry_value *gradients, size_t count, const ferry_optimizer *settings) {
    ferry_entry *entry = gradients[0].entry;
    ferry_value finite = all_finite(gradients[0]);
    for (size_t at = 1; at < count; at++) {
        finite = ferry_logical_and(finite, all_finite(gradients[at]));
    }
    finite = on_every_rank(check_statistics(finite));
    for (size_t at = 0; entry_ok(entry) && at < entry->states.count; at++) {
        entry_state state = entry->states.items[at];
        ferry_value now = {entry, state.handle};
        if (handle_value(now) != state.before) {
            ferry_assign(now, ferry_where(finite, now, handle_wrap(entry, state.before)));
        }
    }
    adjust_scale(finite, settings);
}
