/* A small run with every kind of state, for the tests of checkpoints. */
#ifndef FERRY_TESTS_SUPPORT_SMALL_RUN_H
#define FERRY_TESTS_SUPPORT_SMALL_RUN_H

#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <ferry/train.h>
#include <sys/types.h>

extern const ferry_model small_model;

#define SMALL(...) FERRY_TRAINING(.model = &small_model, .batch = 4, __VA_ARGS__)
#define ON_CPU FERRY_OPTIONS(.devices = "cpu", .threads = 1)

ferry_trainer *create_trainer(ferry_training training, ferry_options options,
                              const ferry_hooks *hooks);
ferry_trainer *create_small(void);
/* Replaces whatever is at `path`, which may be NULL. */
ferry_status run_to(ferry_trainer *trainer, int64_t steps, const char *path, ferry_error *error);
contents checkpoint_after(int64_t steps, const char *path);
contents state_of(ferry_trainer *trainer);
bool has_state(ferry_trainer *trainer, contents expected);
/* The child's status, as waitpid gives it. */
int wait_for(pid_t child);

#endif
