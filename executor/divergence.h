/* Finding state that training has ruined, so that it never replaces a good file. */
#ifndef FERRY_EXECUTOR_DIVERGENCE_H
#define FERRY_EXECUTOR_DIVERGENCE_H

#include "base/zone.h"

#include <ferry/executor.h>

/* For each of the executor's variables, whether it can diverge: an optimizer or an entry updates
 * it, and it does not begin at infinity, as a running minimum does. NULL when out of memory. */
const bool *divergence_suspects(const ferry_executor *executor, zone *zone);

/* Fails if such a variable's `data` has diverged, and says that the file at `path` is kept. */
ferry_status divergence_check(const ferry_state_info *state, const void *data, const char *path,
                              ferry_error *error);

#endif
