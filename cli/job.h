/* What comes before and after any command, for this process alone or as a rank of --distributed. */
#ifndef FERRY_CLI_JOB_H
#define FERRY_CLI_JOB_H

#include "cli/arguments.h"

/* Fills in `ranks` and `assignment`. End the job even after a failure. */
ferry_status job_begin(arguments *arguments, ferry_error *error);
void job_end(arguments *arguments);

/* They print on rank 0 alone. */
const ferry_hooks *job_hooks(const arguments *arguments);

/* `conclude` for all ranks together. Rank 0 prints the first failure of any. */
int job_conclude(const arguments *arguments, ferry_status status, ferry_error *error);

#endif
