/* The flags of the optimizer. */
#ifndef FERRY_CLI_OPTIMIZER_H
#define FERRY_CLI_OPTIMIZER_H

#include "cli/arguments.h"

/* A flag comes before the checkpoint of a resume, and that before `usual` and its defaults.
 * The default rate is the algorithm's usual one times `rate_share`. */
ferry_status optimizer_choose(const arguments *given, ferry_algorithm usual, double rate_share,
                              ferry_optimizer *optimizer, ferry_error *error);
/* For ferry_training.schedule_epochs. */
int64_t optimizer_epochs(const arguments *given);

#endif
