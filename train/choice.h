/* Which parameters a training's `train` and `freeze` choose. The calls come in this order. */
#ifndef FERRY_TRAIN_CHOICE_H
#define FERRY_TRAIN_CHOICE_H

#include "base/zone.h"

#include <ferry/train.h>

/* Before the model is applied, so that a layer knows whether it is frozen. */
ferry_status choice_begin(const ferry_training *training, ferry_program *program,
                          ferry_error *error);
/* Once the parameters are declared: each glob must match one. */
ferry_status choice_check_globs(const ferry_program *program, zone *zone, ferry_error *error);
/* Once the updates are built: each tensor that was named outright must have one. */
ferry_status choice_check_trained(const ferry_training *training, const ferry_program *program,
                                  ferry_error *error);

#endif
