/* The verifier. It trusts no pass and calls none: from a plan's addresses and waits alone, it
 * proves that running the plan gives each node the tensors that it names, at every step. */
#ifndef FERRY_EXECUTOR_VERIFY_H
#define FERRY_EXECUTOR_VERIFY_H

#include "memcpy/plan.h"

/* Gives FERRY_ERROR_INTERNAL, and names the first fault, if the plan is wrong. */
ferry_status verify_plan(const plan *plan, ferry_error *error);

/* Each region's nodes find their operands, and buffers, workspaces and slots lie where they may. */
ferry_status verify_structure(const plan *plan, const entry_plan *entry, zone *scratch,
                              ferry_error *error);
ferry_status verify_slots(const plan *plan, zone *scratch, ferry_error *error);
/* Each repetition is true to its original, and each sliced product has all its classes. */
ferry_status verify_rewrites(const entry_plan *entry, zone *scratch, ferry_error *error);
/* Whatever ran or was written before, the repairs leave each variable where the entry needs it. */
ferry_status verify_repairs(const plan *plan, const entry_plan *entry, zone *scratch,
                            ferry_error *error);

#define REJECT(error, ...) FAIL((error), FERRY_ERROR_INTERNAL, __VA_ARGS__)

#endif
