/* What saving and loading agree on. docs/files.md describes the format. */
#ifndef FERRY_TRAIN_CHECKPOINT_FORMAT_H
#define FERRY_TRAIN_CHECKPOINT_FORMAT_H

#include <ferry/checkpoint.h>

#define FORMAT_KEY "ferry.format"
#define FORMAT_VERSION "1"

/* Whether a model needs the variable for inference. */
static inline bool is_weight(const ferry_state_info *state) {
    return state->role == FERRY_ROLE_PARAMETER || state->role == FERRY_ROLE_STATE;
}

/* Fails where ferry_save would over the metadata or the variables' names. It touches no file. */
ferry_status checkpoint_rehearse(ferry_executor *executor, const char *path,
                                 const ferry_save_options *options, ferry_error *error);

#endif
