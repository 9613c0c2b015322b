/* The compiler, beside ferry_compile. */
#ifndef FERRY_EXECUTOR_COMPILE_H
#define FERRY_EXECUTOR_COMPILE_H

#include <ferry/executor.h>

/* What ferry_compile would take of the host's memory. */
typedef struct measurement {
    uint64_t need, limit; /* the second is 0 for none */
    size_t activations;   /* roughly, among the need */
    size_t budget;        /* for those, with which to begin a compile that recomputes */
    double added_work;    /* the time of the repeated nodes, over that of the rest */
} measurement;

/* Unless it `recomputes`, no node is repeated for the sake of the host's limit. */
ferry_status compile_measure(ferry_program *program, const ferry_options *options, bool recomputes,
                             measurement *measured, ferry_error *error);
/* As ferry_compile and then ferry_program_destroy, but it frees the graph as early as it can. */
ferry_status compile_and_destroy(ferry_program *program, const ferry_options *options,
                                 ferry_executor **executor, ferry_error *error);

#endif
