/* A step's plan, for people and for programs. */
#ifndef FERRY_CLI_PLAN_H
#define FERRY_CLI_PLAN_H

#include "cli/output.h"
#include <ferry/ferry.h>

/* The elements of the variables that the entry trains. */
uint64_t count_trained(const ferry_report *report);
uint64_t count_recomputed(const ferry_report *report);
json_t *plan_json(const ferry_progress *progress);

#endif
