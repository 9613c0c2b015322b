/* Dynamic loss scaling, which keeps small gradients above the floor of f16. The rule is PyTorch's:
 * the scale halves when a step overflows, and doubles after a run of steps that do not. */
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
    ferry_assign(scale, ferry_clamp(ferry_mul(scale, factor), ferry_scalar(scale, 0x1p-14),
                                    ferry_scalar(scale, 0x1p64)));
    ferry_assign(run, ferry_where(grows, zero, longer));
}

void loss_scale_guard(const ferry_value *gradients, size_t count, const ferry_optimizer *settings) {
    ferry_entry *entry = gradients[0].entry;
    ferry_value total = FERRY_NONE;
    for (size_t at = 0; at < count; at++) {
        ferry_value sum = ferry_cast(ferry_sum(gradients[at], FERRY_ALL_AXES, false), FERRY_F32);
        total = at ? ferry_add(total, sum) : sum;
    }
    /* An infinity or a NaN in any gradient reaches the total, and makes this difference a NaN. */
    ferry_value finite = ferry_equal(ferry_sub(total, total), ferry_scalar(total, 0));
    for (size_t at = 0; entry_ok(entry) && at < entry->states.count; at++) {
        entry_state state = entry->states.items[at];
        ferry_value now = {entry, state.handle};
        if (handle_value(now) != state.before) {
            ferry_assign(now, ferry_where(finite, now, handle_wrap(entry, state.before)));
        }
    }
    adjust_scale(finite, settings);
}
