#include "executor/divergence.h"

#include "base/element.h"
#include "executor/runner.h"

#include <math.h>
#include <string.h>

/* Initial data may lie unaligned in a model's file. */
static float float_at(const void *data, int64_t index) {
    float number = 0;
    memcpy(&number, (const char *)data + (size_t)index * sizeof number, sizeof number);
    return number;
}

/* Minus infinity passes, since masks hold it, but an optimizer's slot is never a mask. */
static bool has_diverged(const ferry_state_info *state, const void *data) {
    bool pairs = state->type == FERRY_C64;
    ferry_type type = pairs ? FERRY_F32 : state->type;
    int64_t count = type_is(type, TYPES_FLOAT) ? ferry_shape_count(&state->shape) << pairs : 0;
    bool may_mask = state->role != FERRY_ROLE_SLOT;
    bool sound = true;
    for (int64_t index = 0; index < count; index++) {
        double number = type == FERRY_F32 ? float_at(data, index) : element_real(type, data, index);
        sound &= (may_mask ? number : fabs(number)) < INFINITY;
    }
    return !sound;
}

static bool begins_unbounded(const ferry_state_info *state, const ferry_initializer *initializer) {
    return initializer->kind == FERRY_INITIALIZER_DATA ? has_diverged(state, initializer->data)
                                                       : !(initializer->first < INFINITY);
}

const bool *divergence_suspects(const ferry_executor *executor, zone *zone) {
    const plan *plan = executor_plan(executor);
    bool *suspects = ZONE_ARRAY(zone, bool, plan->variables.count);
    for (size_t index = 0; suspects && index < plan->entries.count; index++) {
        const entry_plan *entry = &plan->entries.items[index];
        for (size_t at = 0; at < entry->residences.count; at++) {
            const plan_residence *residence = &entry->residences.items[at];
            suspects[residence->variable] |= residence->updater >= 0;
        }
    }
    for (size_t at = 0; suspects && at < plan->state_count; at++) {
        const ferry_state_info *state = &plan->variables.items[at].info;
        const ferry_initializer *initializer = &plan->variables.items[at].initializer;
        suspects[at] = state->trained || (suspects[at] && !begins_unbounded(state, initializer));
    }
    return suspects;
}

ferry_status divergence_check(const ferry_state_info *state, const void *data, const char *path,
                              ferry_error *error) {
    if (has_diverged(state, data)) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s is left as it was, because '%s' is no longer finite; try a lower learning "
                    "rate, or normalise the data",
                    path, state->name);
    }
    return FERRY_OK;
}
