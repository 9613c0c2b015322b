/* The compiler, beside ferry_compile. */
#ifndef FERRY_EXECUTOR_COMPILE_H
#define FERRY_EXECUTOR_COMPILE_H

#include <ferry/executor.h>

/* The bytes that ferry_compile would take on the host, and the most that it may, or 0. */
ferry_status compile_measure(ferry_program *program, const ferry_options *options, uint64_t *need,
                             uint64_t *limit, ferry_error *error);
/* As ferry_compile and then ferry_program_destroy, but it frees the graph as early as it can. */
ferry_status compile_and_destroy(ferry_program *program, const ferry_options *options,
                                 ferry_executor **executor, ferry_error *error);

#endif
