/* The frozen part of an entry: what it computes from constants and one row of data alone, and so
 * gives the same for that row in every epoch. */
#ifndef FERRY_GRAPH_FROZEN_H
#define FERRY_GRAPH_FROZEN_H

#include "graph/rows.h"

/* A result of the frozen part that is worth keeping. Its bytes are [outer, rows, run]. */
typedef struct frozen_result {
    const char *node;
    size_t output;
    uint64_t fingerprint; /* of how it is computed, whatever the number of rows */
    size_t outer, run;
    const char *port; /* its name as an input or an output */
} frozen_result;

typedef VECTOR(frozen_result) frozen_results;

typedef struct frozen_part {
    /* The caller sets these, and the first three fields of `map`. */
    row_map map;
    size_t data_count;   /* so many of the first inputs hold data */
    const bool *written; /* from frozen_written */

    struct frozen_value *values; /* NULL where there is no frozen part to speak of */
    index_vector kept;           /* the value of each result */
} frozen_part;

/* For each variable, whether any entry writes it. NULL when out of memory. */
const bool *frozen_written(const ferry_program *program, zone *zone);

/* Each of the rest notes a lack of memory in the map's zone, or else in the program. */
void frozen_analyse(frozen_part *part);
/* Chooses what to keep: where the rest of the entry takes over, unless that is quicker to compute
 * again. The results and their names are in `zone`. */
void frozen_choose(frozen_part *part, zone *zone, frozen_results *results);
/* The share of the entry's arithmetic that its frozen part does. */
double frozen_share(frozen_part *part);
/* Finds the results that another entry chose. False unless this one computes them all alike. */
bool frozen_match(frozen_part *part, const frozen_results *results);

/* ---- frozen_entries.c: each needs `kept` ---- */

/* Adds an entry that computes the results and nothing else. */
void frozen_extract(const frozen_part *part, const frozen_results *results, const char *name);
/* Makes the entry take the results as inputs, in place of the data that only they need. With a
 * name, it changes a new copy of the entry instead. */
void frozen_bypass(const frozen_part *part, const frozen_results *results, const char *name);
/* Makes the entry give the results too. */
void frozen_expose(const frozen_part *part, const frozen_results *results);
/* Sets the flag of each variable that the results depend on. */
void frozen_mark_variables(const frozen_part *part, bool *read);

#endif
