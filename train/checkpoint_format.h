/* What saving and loading agree on. docs/files.md describes the format. */
#ifndef FERRY_TRAIN_CHECKPOINT_FORMAT_H
#define FERRY_TRAIN_CHECKPOINT_FORMAT_H

#include "base/text.h"

#include <ferry/checkpoint.h>

#define FORMAT_KEY "ferry.format"
#define FORMAT_COMPLETE "1"
#define FORMAT_PARTIAL "2"            /* it leaves out weights that are unchanged */
#define ADAPTERS_KEY "ferry.adapters" /* their rank and alpha; no tensor shows the second */

/* The value that the executor's notes have for a key, or NULL. */
const char *checkpoint_own_note(const ferry_executor *executor, const char *key);

/* Whether a model needs the variable for inference. */
static inline bool is_weight(const ferry_state_info *state) {
    return state->role == FERRY_ROLE_PARAMETER || state->role == FERRY_ROLE_STATE;
}

/* Whether a checkpoint at `path` can count on the model's files: they are still where they were,
 * and it replaces none of them. */
bool unchanged_may_be_left_out(const ferry_executor *executor, const char *path);
/* What stands for a variable that has its first value, which must be an imported one. */
ferry_status unchanged_checksum(ferry_executor *executor, size_t index, phrase *digits,
                                ferry_error *error);

/* Fails where ferry_save would over the metadata or the variables' names. It writes no file. */
ferry_status checkpoint_rehearse(ferry_executor *executor, const char *path,
                                 const ferry_save_options *options, ferry_error *error);

#endif
