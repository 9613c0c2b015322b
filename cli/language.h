/* What the commands do differently for a language model. */
#ifndef FERRY_CLI_LANGUAGE_H
#define FERRY_CLI_LANGUAGE_H

#include "cli/session.h"

/* Of the optimizer's usual rate, at which a pretrained model's own weights would forget. */
#define LANGUAGE_RATE_SHARE 0.05

/* Sets `language`, and `sized` to its model. */
ferry_status language_open(session *session, ferry_error *error);

/* Whether --output is for all of a language model, as a Hugging Face folder. */
bool writes_language_folder(const arguments *given);

/* The speeds of the latest steps. Start from zero. */
typedef struct token_meter {
    float rates[1024];
    size_t count;
    uint64_t last; /* in nanoseconds */
} token_meter;

/* Call it before the first step, with no tokens, and after each. */
void token_meter_add(token_meter *meter, int64_t tokens);
/* The median step's tokens a second, or NaN if there was none. */
double token_meter_median(const token_meter *meter);

/* Adds the keys that only a language model has to a result for --json, and returns that. */
json_t *with_language_keys(const session *session, json_t *result, double token_rate);

#endif
