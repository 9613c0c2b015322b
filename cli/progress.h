/* Progress on standard error: a line that moves on a terminal, and a few lines anywhere else. */
#ifndef FERRY_CLI_PROGRESS_H
#define FERRY_CLI_PROGRESS_H

#include <ferry/ferry.h>

typedef struct status_line {
    bool on_terminal;
    bool drawn;      /* it stands on the terminal's current line */
    double drawn_at; /* in seconds */
} status_line;

status_line status_start(void);
/* Whether it has been silent for long enough to be shown again. */
bool status_is_due(const status_line *line);
/* On a terminal, the next one is drawn over it unless it is `kept`. */
void status_show(status_line *line, const char *text, bool kept);
/* Leaves the cursor at the start of a line. */
void status_stop(status_line *line);

/* ---- A training run's ---- */

typedef struct meter {
    int64_t first_step, last_step;
    int64_t steps_per_line;
    status_line line;
    double start;    /* in seconds */
    double loss_sum; /* over the rows since the last line that was kept */
    double rows;
    double mean_loss; /* as last shown */
} meter;

meter meter_start(const ferry_progress *progress, int64_t last_step);
void meter_step(meter *meter, const ferry_progress *progress);
/* Leaves the cursor at the start of a line. Returns the seconds since the start. */
double meter_stop(meter *meter);

#endif
