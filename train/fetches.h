/* Making a tensor of a finished entry an output, by the name that a plan shows. */
#ifndef FERRY_TRAIN_FETCHES_H
#define FERRY_TRAIN_FETCHES_H

#include <ferry/train.h>

#define LOSS_OUTPUT "loss"
#define LOGITS_OUTPUT "logits"

/* Gives the entry of `logits` an output for each of the training's fetches that it lacks. */
ferry_status output_fetches(const ferry_training *training, ferry_value logits, ferry_error *error);

#endif
