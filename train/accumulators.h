/* Summing gradients over the parts of a batch, in variables that are zero between steps. */
#ifndef FERRY_TRAIN_ACCUMULATORS_H
#define FERRY_TRAIN_ACCUMULATORS_H

#include <ferry/executor.h>

/* Adds the gradients of `share` * `loss` to the sums. */
void accumulate(ferry_value loss, double share, const ferry_optimizer *optimizer);
/* The same for a batch's last part. It then updates by the sums, and zeroes them. */
void accumulate_and_update(ferry_value loss, double share, const ferry_optimizer *optimizer);
/* Forgets a step that did not finish. */
ferry_status accumulators_clear(ferry_executor *executor, const ferry_hooks *hooks,
                                ferry_error *error);

#endif
