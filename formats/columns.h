/* Choosing by name among a table's columns, or among the arrays of a file that has several. */
#ifndef FERRY_FORMATS_COLUMNS_H
#define FERRY_FORMATS_COLUMNS_H

#include "base/text.h"
#include "formats/array.h"

typedef struct column_list {
    const char *path;
    const char *noun;       /* "column", "array" or "key" */
    const text_list *names; /* the last columns may lack one */
    size_t count;
} column_list;

/* Lists the columns that the options' `columns` and `drop_columns` leave, in the order of the
 * former. */
ferry_status columns_choose(const column_list *list, const ferry_array_options *options, zone *zone,
                            index_vector *chosen, ferry_error *error);
/* How many have the name: exactly, or if none has, in another case. `*column` is the last. */
size_t columns_find(const text_list *names, const char *wanted, size_t *column);
/* Fails with the nearest name, or else with the first few. */
ferry_status columns_refuse(const column_list *list, const char *wanted, ferry_error *error);
/* "'a', 'b', 'c'", of those in `some`, or of all if that is NULL. */
phrase columns_phrase(const column_list *list, const index_vector *some);

/* ---- keys.c: files whose arrays have names ---- */

typedef enum key_kind {
    KEY_ARRAY,
    KEY_NUMBER,
    KEY_TEXT /* or anything else that holds no numbers */
} key_kind;

typedef struct key_choice {
    index_vector inputs; /* for each input that is wanted, its key; or the columns of a table */
    bool is_table;
    int32_t labels; /* or -1 */
} key_choice;

/* Matches the keys with what the options want. `kinds` is NULL where all are arrays. */
ferry_status keys_match(const column_list *keys, const key_kind *kinds,
                        const ferry_array_options *options, zone *zone, key_choice *choice,
                        ferry_error *error);

/* Of `file`'s arrays, which follow it or are itself. */
typedef struct key_target {
    int32_t key; /* -1 for a table */
    ferry_array *array;
    bool is_labels; /* the loss takes it, or an input that is named so */
} key_target;

typedef VECTOR(key_target) key_targets;

/* Makes an empty array for each choice, and names it after its key. The first is `file` itself. */
ferry_status keys_make_arrays(ferry_array *file, const column_list *keys, const key_choice *choice,
                              const ferry_array_options *options, zone *zone, key_targets *targets,
                              ferry_error *error);

#endif
