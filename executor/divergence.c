#include "executor/divergence.h"

#include "base/element.h"
#include "executor/runner.h"

#include <math.h>

/* Minus infinity passes, since masks hold it, but an optimizer's slot is never a mask. */
static bool has_diverged(ferry_type type, bool may_mask, const void *data, size_t size) {
    type = type == FERRY_C64 ? FERRY_F32 : type;
    size_t element = type_is(type, TYPES_FLOAT) ? ferry_type_size(type) : 0;
    int64_t count = element ? (int64_t)(size / element) : 0;
    bool sound = true;
    for (int64_t index = 0; index < count; index++) {
        double number = type == FERRY_F32 && (uintptr_t)data % sizeof(float) == 0
                            ? ((const float *)data)[index]
                            : element_real(type, data, index);
        sound &= (may_mask ? number : fabs(number)) < INFINITY;
    }
    return !sound;
}

typedef struct search {
    const plan_variable *variable;
    bool found;
} search;

static bool search_piece(void *context, const void *piece, size_t offset, size_t size) {
    (void)offset;
    search *work = context;
    work->found = has_diverged(work->variable->initial.type,
                               work->variable->info.role != FERRY_ROLE_SLOT, piece, size);
    return !work->found;
}

static bool begins_unbounded(const plan_variable *variable) {
    const stored_elements *initial = &variable->initial;
    size_t size = (size_t)ferry_shape_count(&variable->info.shape) * ferry_type_size(initial->type);
    search work = {variable, false};
    return initial->data && mapped_file_scan(initial->file, initial->data, size, search_piece,
                                             &work, NULL) == FERRY_OK
               ? work.found
               : !(variable->initializer.first < INFINITY);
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
        const plan_variable *variable = &plan->variables.items[at];
        suspects[at] = variable->info.trained || (suspects[at] && !begins_unbounded(variable));
    }
    return suspects;
}

ferry_status divergence_check(const ferry_state_info *state, const void *data, const char *path,
                              ferry_error *error) {
    if (has_diverged(state->type, state->role != FERRY_ROLE_SLOT, data, state->size)) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s is left as it was, because '%s' is no longer finite; try a lower learning "
                    "rate, or normalise the data",
                    path, state->name);
    }
    return FERRY_OK;
}
