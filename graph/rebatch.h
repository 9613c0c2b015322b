/* Building a model for other rows than those it was written for.
 *
 * The model is first built in a trace: an entry of the same program, which is never compiled. The
 * rows are followed through that, and its nodes are then built again in the real entry. This is how
 * a file with a fixed batch takes another, and how a part or a rank takes its share of a batch.
 * Whatever the model worked out from the size of its batch is in the trace already, so a share gets
 * the whole batch's numbers. */
#ifndef FERRY_GRAPH_REBATCH_H
#define FERRY_GRAPH_REBATCH_H

#include "graph/rows.h"

typedef struct rebatch_input {
    int32_t traced, given;
} rebatch_input;

typedef struct rebatch {
    /* The caller sets these. */
    ferry_entry *entry;
    zone *zone;
    int64_t traced_rows, rows;
    /* An i64 scalar, where the rows are so many of the traced ones, from this one on. With id 0
     * they are a whole batch of another size. */
    ferry_value first_row;
    bool in_parts; /* other runs of this process take other rows, so nothing can be synchronized */
    bool defers_state; /* a later part makes the model's writes to its state */

    ferry_entry *trace;
    VECTOR(rebatch_input) inputs;
    const char *one_by_one; /* afterwards: a node that runs once for each row, or NULL */
} rebatch;

/* Makes the trace, which is NULL if the program has an error. */
void rebatch_begin(rebatch *rebatch);
/* What stands in the trace for a value of the entry, which may have the rows on its first axis. */
ferry_value rebatch_input_of(rebatch *rebatch, ferry_value value, bool has_rows);
/* Builds what `results`, which are values of the trace, depend on, and replaces each with its value
 * in the entry. `runs`, unless NULL, gets each one's rows_run in the trace, or 0.
 *
 * Where there is no proof, it builds nothing and returns false, and `reason` can follow "because".
 * Any other failure sticks to the program. */
bool rebatch_finish(rebatch *rebatch, ferry_value *results, int64_t *runs, size_t count,
                    ferry_error *reason);

/* ---- rebatch_needs.c: what has to be built, and whether it may be ---- */

typedef struct value_need {
    bool live; /* as it is: with its rows if it has any, and else whole */
    /* A value without rows may have an axis as long as the batch, as a first hidden state does, and
     * meet the rows along it. If so, this is where. */
    row_place place;
    bool
        derived; /* its node can be built for the new rows; otherwise they are cut from the whole */
} value_need;

typedef struct rebatch_needs {
    row_map map;
    value_need *values;
    /* Constants that hold a shape get the new batch's, since the model computes with that. */
    bool new_shapes;
} rebatch_needs;

/* `roots` are the values that must be built. */
bool rebatch_find_needs(const rebatch *rebatch, const index_vector *roots, rebatch_needs *needs,
                        ferry_error *reason);
/* Whether a value without rows is derived for this place. */
bool needs_derive(const rebatch_needs *needs, int32_t value, row_place place);
/* Whether it is a constant that is the same for each row at this place. */
bool needs_is_uniform(rebatch_needs *needs, int32_t value, row_place place);

#endif
