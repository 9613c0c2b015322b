/* A number for each step, to be printed as JSON. A long run's go to a temporary file, so that its
 * memory does not grow. */
#ifndef FERRY_CLI_HISTORY_H
#define FERRY_CLI_HISTORY_H

#include "cli/output.h"

#include <stdio.h>

/* Start from {json_array()}. */
typedef struct history {
    json_t *recent; /* NULL when out of memory */
    FILE *earlier;  /* their text, with a comma after each; or NULL */
    off_t size;     /* of that text */
} history;

void history_add(history *history, double number);
/* As print_json, with the numbers under a first key. The object has others. */
ferry_status print_json_with(const char *key, const history *history, json_t *object,
                             ferry_error *error);
void history_release(history *history);

#endif
