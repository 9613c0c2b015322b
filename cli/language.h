/* What the commands do differently for a language model. */
#ifndef FERRY_CLI_LANGUAGE_H
#define FERRY_CLI_LANGUAGE_H

#include "cli/session.h"

enum {
    LANGUAGE_BATCH = 4
};

/* Whether MODEL is a folder or a GGUF file, or a part of such a folder. It may be NULL. */
bool is_language_model(const char *model);

/* Sets `language`, and `sized` to its model. */
ferry_status language_open(session *session, ferry_error *error);

#endif
