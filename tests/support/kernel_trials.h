/* Seeded random trials of every tuned kernel, at awkward sizes. */
#ifndef FERRY_TESTS_SUPPORT_KERNEL_TRIALS_H
#define FERRY_TESTS_SUPPORT_KERNEL_TRIALS_H

#include "tests/support/trial.h"

typedef struct kernel_family {
    const char *name;
    uint64_t trials;
    void (*build)(trial *trial);
    bool (*check)(trial *trial, cpu_runtime *runtime);
} kernel_family;

enum {
    KERNEL_FAMILY_COUNT = 28
};

extern const kernel_family kernel_families[KERNEL_FAMILY_COUNT];

/* The error names the seed and the element that is off. */
ferry_status kernel_family_run(const kernel_family *family, cpu_runtime *runtime,
                               ferry_error *error);

#endif
