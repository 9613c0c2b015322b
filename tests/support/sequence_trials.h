/* Trials of attention and of recurrent layers, for kernel_trials.c. */
#ifndef FERRY_TESTS_SUPPORT_SEQUENCE_TRIALS_H
#define FERRY_TESTS_SUPPORT_SEQUENCE_TRIALS_H

#include "tests/support/trial.h"

/* With masks whose hidden keys can be skipped, and with what must stop that. */
void build_masked_attention(trial *trial);
void build_recurrence(trial *trial);

#endif
