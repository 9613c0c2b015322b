/* How a run went, for a terminal: its loss curve, and the accuracy of each class. */
#ifndef FERRY_CLI_SUMMARY_H
#define FERRY_CLI_SUMMARY_H

#include "cli/session.h"

enum {
    CURVE_COLUMNS = 60
};

/* The losses of a run's steps, in columns that double their span as it goes. Start from zero. */
typedef struct curve {
    int64_t steps, span;
    double sums[CURVE_COLUMNS];
} curve;

void curve_add(curve *curve, double loss);
/* Draws the epochs, or where there are few, the steps. */
void print_curve(const curve *curve, const ferry_progress *progress);

/* Each is of the last evaluation. */
void print_class_scores(const session *session, const char *rows);
json_t *json_class_scores(const session *session);

json_t *json_epochs(const ferry_progress *progress);

#endif
