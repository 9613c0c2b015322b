#include "bench/timing.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    CHECKED_STEPS = 3,
    LEAST_STEPS = 3,
    MOST_STEPS = 1 << 16
};

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void require(bool holds, const char *message) {
    if (!holds) {
        (void)fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

static int compare_durations(const void *a, const void *b) {
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

typedef struct timing {
    double median, mean;
} timing;

static timing time_steps(step_function step, void *context, double seconds, size_t least) {
    static double durations[MOST_STEPS];
    size_t count = 0;
    double start = now();
    double last = start;
    while ((last < start + seconds || count < least) && count < MOST_STEPS) {
        (void)step(context);
        double began = last;
        last = now();
        durations[count++] = last - began;
    }
    qsort(durations, count, sizeof *durations, compare_durations);
    return (timing){durations[count / 2], (last - start) / (double)count};
}

void serve(step_function step, void *context, const char *facts) {
    double first = step(context);
    printf("{%s, \"first_loss_at\": %.6f, \"losses\": [%.9g", facts, now(), first);
    for (int at = 1; at < CHECKED_STEPS; at++) {
        printf(", %.9g", step(context));
    }
    printf("]}\n");
    for (char line[64]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        double seconds = strtod(line, NULL);
        (void)time_steps(step, context, seconds / 10, 1);
        timing taken = time_steps(step, context, seconds, LEAST_STEPS);
        printf("[%.3f, %.3f]\n", 1e6 * taken.median, 1e6 * taken.mean);
    }
}
