/* A training run's progress on standard error: a bar that moves on a terminal, and a few lines
 * anywhere else. */
#ifndef FERRY_CLI_PROGRESS_H
#define FERRY_CLI_PROGRESS_H

#include <ferry/ferry.h>

typedef struct meter {
    int64_t first_step, last_step;
    int64_t steps_per_line;
    bool on_terminal;
    bool drawn;             /* a bar stands on the current line */
    double start, drawn_at; /* in seconds */
    double loss_sum;        /* over the rows since the last line that was kept */
    double rows;
    double mean_loss; /* as last shown */
} meter;

meter meter_start(const ferry_progress *progress, int64_t last_step);
void meter_step(meter *meter, const ferry_progress *progress);
/* Leaves the cursor at the start of a line. Returns the seconds since the start. */
double meter_stop(meter *meter);

#endif
