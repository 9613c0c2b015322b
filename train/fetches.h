/* Making a tensor of a finished entry an output, by the name that a plan shows. */
#ifndef FERRY_TRAIN_FETCHES_H
#define FERRY_TRAIN_FETCHES_H

#include "base/text.h"

#include <ferry/train.h>

#define LOSS_OUTPUT "loss"
#define LOGITS_OUTPUT "logits"
/* Not "logits", which the model may have given to an output of its own. */
#define TEST_OUTPUT "what the loss takes"

/* Where a fetched tensor has the rows of a full batch. */
typedef struct fetch_layout {
    ferry_shape shape;
    int axis;
    size_t run; /* the bytes of one row that lie together; 0 where it has no rows */
} fetch_layout;

/* The value of an input, of a variable as the step finds it, or of a node's first result; or -1. */
int32_t fetch_find(const ferry_entry *entry, suggestion *search);
/* Gives the entry of `logits` an output for each of the training's fetches that it lacks, or with
 * `layouts`, for those of them that have rows. */
ferry_status output_fetches(const ferry_training *training, const fetch_layout *layouts,
                            ferry_value logits, ferry_error *error);

#endif
