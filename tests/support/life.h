/* All that a program does with Ferry, as stages that a test can look between, or make fail. */
#ifndef FERRY_TESTS_SUPPORT_LIFE_H
#define FERRY_TESTS_SUPPORT_LIFE_H

#include "tests/support/setups.h"

typedef struct life {
    /* The test sets these. */
    const ferry_hooks *hooks;
    ferry_options options;
    const char *device_options; /* with spaces between */
    const char *checkpoint, *exported;

    ferry_onnx *model;
    ferry_program *program;
    ferry_executor *executor;
    float loss;
} life;

/* One that fails leaves no new object behind, and may be run again. */
typedef struct life_stage {
    const char *name;
    ferry_status (*run)(life *life, ferry_error *error);
} life_stage;

/* Imports a model, builds, compiles, runs, saves in both ways, loads, exports and resets. */
extern const life_stage life_stages[];
extern const size_t life_stage_count;

/* Destroys whatever the stages have made. */
void life_end(life *life);

/* A hash of all state, which is 0 before the compile. */
ferry_status life_digest(const life *life, uint32_t *digest, ferry_error *error);
/* A hash of the two files, as far as they exist. */
uint32_t life_file_digest(const life *life);

#endif
