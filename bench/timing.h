/* The C side of the exchange that contestants.py describes. */
#ifndef FERRY_BENCH_TIMING_H
#define FERRY_BENCH_TIMING_H

#include <stdbool.h>

/* One whole step, which returns its loss. It exits on a failure. */
typedef double (*step_function)(void *context);

/* In seconds of CLOCK_MONOTONIC. */
double now(void);

/* Unless `holds`, prints the message and exits. */
void require(bool holds, const char *message);

/* Answers until standard input ends. `facts` is a JSON member, or several, for the first line. */
void serve(step_function step, void *context, const char *facts);

#endif
