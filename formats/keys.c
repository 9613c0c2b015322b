/* Matching the named arrays of a file with a model's inputs and with the labels. */
#include "formats/columns.h"

#include <stdio.h>
#include <string.h>

/* Globs, in lower case. The second kind for labels counts only where there is none of the first. */
static const char *const label_names[] = {"labels", "label", "targets", "target", NULL};
static const char *const other_label_names[] = {"y", "y_*", "*_y", "*_label", "*_labels", NULL};
static const char *const input_names[] = {"x",        "x_*",    "*_x",      "data",  "inputs",
                                          "features", "images", "*_images", "input", NULL};

typedef struct matching {
    const column_list *keys;
    const key_kind *kinds;
    const ferry_array_options *options;
    zone *zone;
    index_vector left; /* the keys that may still be an input */
    size_t input_count;
    ferry_error *error;
} matching;

static const char *name_of(const matching *matching, int32_t key) {
    return matching->keys->names->items[key];
}

static bool is_usual(const char *name, const char *const *globs) {
    phrase lower;
    (void)snprintf(lower.text, sizeof lower.text, "%s", name);
    text_lower(lower.text);
    while (*globs && !glob_matches(*globs, lower.text)) {
        globs++;
    }
    return *globs != NULL;
}

/* Of `among`, or of all the keys if that is NULL. */
static index_vector find_usual(const matching *matching, const index_vector *among,
                               const char *const *globs) {
    index_vector found = {0};
    for (size_t at = 0; at < (among ? among->count : matching->keys->count); at++) {
        int32_t key = among ? among->items[at] : (int32_t)at;
        if (is_usual(name_of(matching, key), globs)) {
            (void)VECTOR_PUSH(matching->zone, &found, key);
        }
    }
    return found;
}

static void remove_key(index_vector *keys, int32_t key) {
    size_t count = 0;
    for (size_t at = 0; at < keys->count; at++) {
        keys->items[count] = keys->items[at];
        count += keys->items[at] != key;
    }
    keys->count = count;
}

/* As numpy.savez names the arrays that it is given without names. */
static bool are_numbered(const column_list *keys) {
    bool all = true;
    for (size_t at = 0; all && at < keys->count; at++) {
        phrase name;
        (void)snprintf(name.text, sizeof name.text, "arr_%zu", at);
        all = strcmp(keys->names->items[at], name.text) == 0;
    }
    return all;
}

static bool has_only_columns(const matching *matching) {
    bool all = matching->kinds && matching->input_count == 1;
    for (size_t at = 0; all && at < matching->left.count; at++) {
        all = matching->kinds[matching->left.items[at]] != KEY_ARRAY;
    }
    return all;
}

/* ---- Labels ---- */

static ferry_status find_labels(const matching *matching, int32_t *labels) {
    const column_list *keys = matching->keys;
    const ferry_array_options *options = matching->options;
    bool alone = options->wanted == FERRY_WANT_LABELS;
    index_vector found = {0};
    if (options->label_column) {
        TRY(columns_choose(keys, &FERRY_ARRAY_OPTIONS(.columns = options->label_column),
                           matching->zone, &found, matching->error));
    } else if (alone && (options->columns || keys->count == 1)) {
        found = matching->left;
    } else if (are_numbered(keys) && keys->count == (alone ? 2 : matching->input_count + 1)) {
        (void)VECTOR_PUSH(matching->zone, &found, (int32_t)keys->count - 1);
    } else {
        found = find_usual(matching, NULL, label_names);
        /* In a table, y may well be a coordinate. */
        if (!found.count && (!has_only_columns(matching) || keys->count == 2)) {
            found = find_usual(matching, NULL, other_label_names);
        }
    }
    *labels = found.count == 1 ? found.items[0] : -1;
    if (matching->zone->failed) {
        return FAIL_MEMORY(matching->error);
    }
    if (found.count == 1 || (options->wanted == FERRY_WANT_INPUTS && !options->label_column)) {
        return FERRY_OK;
    }
    return FAIL(matching->error, FERRY_ERROR_FILE,
                "%s does not show which %s holds the labels, of %s; name it with --label-column, "
                "or as --labels FILE:NAME",
                keys->path, keys->noun, columns_phrase(keys, found.count ? &found : NULL).text);
}

/* ---- Inputs ---- */

static ferry_status choose_table(const matching *matching, key_choice *choice) {
    const ferry_array *like = matching->options->like;
    choice->is_table = true;
    if (!like || !like->headings) {
        choice->inputs = matching->left;
        return FERRY_OK;
    }
    for (int64_t place = 0; place < array_row_length(like); place++) {
        size_t key = 0;
        if (columns_find(matching->keys->names, like->headings[place], &key) != 1) {
            return FAIL(matching->error, FERRY_ERROR_FILE, "%s has a column '%s', and %s has none",
                        like->info.name, like->headings[place], matching->keys->path);
        }
        (void)VECTOR_PUSH(matching->zone, &choice->inputs, (int32_t)key);
    }
    return FERRY_OK;
}

/* -1 if there is none. An input may also be the labels, as an autoencoder's is. */
static int32_t find_by_name(const matching *matching, const char *input, int32_t labels) {
    size_t key = 0;
    index_vector found = {0};
    if (columns_find(matching->keys->names, input, &key) == 1) {
        (void)VECTOR_PUSH(matching->zone, &found, (int32_t)key);
    } else if (is_usual(input, label_names)) {
        found = find_usual(matching, NULL, label_names);
    }
    bool is_left = found.count == 1 && found.items[0] == labels && !matching->options->columns;
    for (size_t at = 0; found.count == 1 && at < matching->left.count; at++) {
        is_left |= matching->left.items[at] == found.items[0];
    }
    return is_left ? found.items[0] : -1;
}

static ferry_status refuse_input(const matching *matching, const char *input) {
    const column_list *keys = matching->keys;
    if (matching->input_count == 1) {
        return FAIL(matching->error, FERRY_ERROR_FILE,
                    "%s does not show which %s is the input%s%s%s, of %s; name it as FILE:NAME",
                    keys->path, keys->noun, input ? " '" : "", input ? input : "", input ? "'" : "",
                    columns_phrase(keys, matching->left.count ? &matching->left : NULL).text);
    }
    return FAIL(matching->error, FERRY_ERROR_FILE,
                "%s has no %s for the input '%s'; it has %s. To give it one of another name, use "
                "%s=FILE:NAME",
                keys->path, keys->noun, input, columns_phrase(keys, NULL).text, input);
}

static ferry_status choose_arrays(matching *matching, key_choice *choice) {
    const ferry_array_options *options = matching->options;
    index_vector *left = &matching->left;
    size_t unmatched = 0;
    for (size_t at = 0; at < matching->input_count; at++) {
        int32_t key =
            options->input_count ? find_by_name(matching, options->inputs[at], choice->labels) : -1;
        unmatched += key < 0;
        remove_key(left, key);
        (void)VECTOR_PUSH(matching->zone, &choice->inputs, key);
    }
    for (size_t at = left->count; matching->kinds && !options->columns && at-- > 0;) {
        remove_key(left, matching->kinds[left->items[at]] == KEY_TEXT ? left->items[at] : -1);
    }
    index_vector usual = find_usual(matching, left, input_names);
    if (matching->input_count == 1 && usual.count == 1 && !options->columns) {
        *left = usual;
    }
    bool in_order = left->count == unmatched && (matching->input_count == 1 || options->columns ||
                                                 are_numbered(matching->keys));
    for (size_t at = 0, next = 0; !matching->zone->failed && at < choice->inputs.count; at++) {
        if (choice->inputs.items[at] < 0 && !in_order) {
            return refuse_input(matching, options->input_count ? options->inputs[at] : NULL);
        }
        choice->inputs.items[at] =
            choice->inputs.items[at] < 0 ? left->items[next++] : choice->inputs.items[at];
    }
    return FERRY_OK;
}

ferry_status keys_match(const column_list *keys, const key_kind *kinds,
                        const ferry_array_options *options, zone *zone, key_choice *choice,
                        ferry_error *error) {
    matching matching = {keys,
                         kinds,
                         options,
                         zone,
                         .input_count = options->input_count ? options->input_count : 1,
                         .error = error};
    *choice = (key_choice){.labels = -1};
    TRY(columns_choose(keys, options, zone, &matching.left, error));
    TRY(find_labels(&matching, &choice->labels));
    if (options->wanted == FERRY_WANT_LABELS) {
        return FERRY_OK;
    }
    bool gives_labels = options->wanted == FERRY_WANT_BOTH || options->label_column;
    /* Labels that nobody wants are still no input, unless they are chosen as one. */
    if (matching.left.count > 1 && (gives_labels || !options->columns)) {
        remove_key(&matching.left, choice->labels);
    }
    bool is_table =
        has_only_columns(&matching) && matching.left.count &&
        (matching.left.count > 1 || options->columns || (options->like && options->like->headings));
    TRY(is_table ? choose_table(&matching, choice) : choose_arrays(&matching, choice));
    for (size_t at = 0; gives_labels && !options->label_column && at < choice->inputs.count; at++) {
        if (choice->inputs.items[at] == choice->labels &&
            (matching.input_count == 1 || !is_usual(options->inputs[at], label_names))) {
            return FAIL(error, FERRY_ERROR_FILE,
                        "%s: '%s' would be both an input and the labels; name the labels with "
                        "--label-column, or give --labels",
                        keys->path, name_of(&matching, choice->labels));
        }
    }
    choice->labels = gives_labels ? choice->labels : -1;
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status keys_make_arrays(ferry_array *file, const column_list *keys, const key_choice *choice,
                              const ferry_array_options *options, zone *zone, key_targets *targets,
                              ferry_error *error) {
    size_t inputs = choice->is_table ? 1 : choice->inputs.count;
    file->others = (ferry_array **)zone_allocate(&file->zone, inputs, sizeof(ferry_array *));
    for (size_t at = 0; file->others && at < inputs + (choice->labels >= 0); at++) {
        key_target target = {at == inputs       ? choice->labels
                             : choice->is_table ? -1
                                                : choice->inputs.items[at],
                             file, at == inputs};
        target.is_labels |= at < options->input_count && is_usual(options->inputs[at], label_names);
        const char *key = target.key < 0 ? "" : keys->names->items[target.key];
        const char *name = zone_format(&file->zone, "%s%s%s", keys->path, *key ? ":" : "", key);
        if (!name) {
            break;
        }
        if (at > 0) {
            ferry_array **made = at == inputs ? &file->labels : &file->others[file->other_count++];
            TRY(array_create(name, &file->hooks, made, error));
            target.array = *made;
        } else {
            file->info.name = name;
        }
        (void)VECTOR_PUSH(zone, targets, target);
    }
    return zone->failed || file->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
