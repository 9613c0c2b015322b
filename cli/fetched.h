/* Showing the tensors of --fetch. */
#ifndef FERRY_CLI_FETCHED_H
#define FERRY_CLI_FETCHED_H

#include "cli/output.h"

#include <ferry/ferry.h>

/* The mean of the fetch's elements at the last step; NaN where it has none. */
double fetched_mean(const ferry_progress *progress, size_t fetch);
/* One line: the last step's shape, range and first elements. */
void print_fetched(const ferry_progress *progress, size_t fetch);
/* The last step's shape and elements, and `means`, which it takes. */
json_t *fetched_json(const ferry_progress *progress, size_t fetch, json_t *means);

#endif
