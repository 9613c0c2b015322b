/* What the members of ferry_optimizer mean. */
#ifndef FERRY_GRAPH_OPTIMIZER_SETTINGS_H
#define FERRY_GRAPH_OPTIMIZER_SETTINGS_H

#include "graph/op.h"

/* Copies and checks them, and fills in the name. */
bool optimizer_read(ferry_entry *entry, const ferry_optimizer *given, ferry_optimizer *own);
/* The op of settings that have been read, with its attributes for a parameter of this decay. */
const op_descriptor *optimizer_op(ferry_optimizer *settings, double weight_decay,
                                  ferry_attribute *attributes);
/* Equal for settings that train alike. */
uint64_t optimizer_hash(const ferry_optimizer *settings);

size_t group_count(const ferry_group *groups);
/* The index of the group that a parameter is in, or FERRY_MAX_GROUPS. */
size_t group_of(const ferry_group *groups, const char *parameter);

static inline bool optimizer_has_schedule(const ferry_optimizer *settings) {
    return settings->schedule != FERRY_RATE_CONSTANT || settings->warmup_steps > 0;
}

/* What a schedule multiplies the rate by, when so many steps are `done`. */
ferry_value schedule_factor(const ferry_optimizer *settings, ferry_value done);

#endif
