/* The first row decides what the keys are. Each that is wanted then fills one array, in one pass.
 */
#include "formats/json_arrays.h"

#include "base/layout.h"
#include "formats/columns.h"
#include "formats/csv_classes.h"
#include "formats/json_lines.h"
#include "formats/ragged.h"

#include <string.h>

enum {
    MAX_KEYS = 1 << 16,
    LONGEST_TEXT = 1024, /* of a key or a label, in bytes */
    LABELS_PADDING = -100
};

bool json_arrays_recognises(const unsigned char *start, size_t size) {
    char seen[2] = "";
    size_t count = 0;
    /* White space, a byte-order mark and the high bytes of UTF-16 are passed over. */
    for (size_t at = 0; at < size && count < sizeof seen; at++) {
        seen[count] = (char)start[at];
        count += start[at] > ' ' && (start[at] < 0x80 || count);
    }
    /* Rows below a comment are refused as JSON, and not read as a table of words. */
    if (memmem(start, size, "\n{\"", 3)) {
        return true;
    }
    return count == sizeof seen && ((seen[0] == '{' && strchr("\"}", seen[1])) ||
                                    (seen[0] == '[' && strchr("{[]-0123456789", seen[1])));
}

/* An array being filled. */
typedef struct filling {
    key_target target;
    key_kind kind;
    ragged_writer writer; /* a number or a table's row is one position */
    bool knows_item, is_ragged;
    csv_classes classes;
} filling;

typedef struct reading {
    source text;
    json_lines lines;
    size_t first_line;
    zone zone;
    text_list names;
    map places; /* of the names */
    VECTOR(key_kind) kinds;
    json_reader *values; /* of the present row, by key */
    key_choice choice;
    VECTOR(filling) fillings;
    VECTOR(double) numbers; /* of one value */
    csv_reader words;
    ferry_error *error;
} reading;

#define FAIL_KEY(reading, key, format, ...)                                                        \
    FAIL_LINE(&(reading)->lines, (reading)->error, "%s " format, describe_key(reading, key).text,  \
              __VA_ARGS__)

static phrase describe_key(const reading *reading, int32_t key) {
    return reading->lines.has_values ? (phrase){"the row"}
                                     : columns_phrase(&(column_list){.names = &reading->names},
                                                      &(index_vector){&key, 1, 1});
}

/* ---- Keys ---- */

static ferry_status add_key(reading *reading, const char *name, json_reader value) {
    char first = json_kind(value);
    key_kind kind = first == '[' ? KEY_ARRAY : first == '"' || first == '{' ? KEY_TEXT : KEY_NUMBER;
    char *kept = zone_string(&reading->zone, name);
    if (reading->names.count == MAX_KEYS) {
        return FAIL_LINE(&reading->lines, reading->error, "the limit is %d keys", MAX_KEYS);
    }
    return kept &&
                   map_put_name(&reading->zone, &reading->places, kept,
                                (int32_t)reading->names.count) &&
                   VECTOR_PUSH(&reading->zone, &reading->names, kept) &&
                   VECTOR_PUSH(&reading->zone, &reading->kinds, kind)
               ? FERRY_OK
               : FAIL_MEMORY(reading->error);
}

/* Sets `values`, or while there are none, adds the keys. */
static ferry_status take_members(reading *reading, json_reader row) {
    if (reading->lines.has_values && reading->values) {
        reading->values[0] = row;
        return FERRY_OK;
    }
    if (reading->lines.has_values) {
        return add_key(reading, "", row);
    }
    if (reading->values) {
        memset(reading->values, 0, reading->names.count * sizeof *reading->values);
    }
    while (json_next(&row)) {
        char name[LONGEST_TEXT + 1];
        size_t size = 0;
        (void)json_copy_text(json_take(&row), name, LONGEST_TEXT, &size);
        name[size] = '\0';
        json_reader value = json_take(&row);
        int32_t key = map_find_name(&reading->places, name);
        if (key >= 0 && (!reading->values || reading->values[key].at)) {
            return FAIL_KEY(reading, key, "%s", "comes twice");
        }
        if (!reading->values) {
            TRY(add_key(reading, name, value));
        } else if (key >= 0) {
            reading->values[key] = value;
        }
    }
    return FERRY_OK;
}

/* ---- Values ---- */

static ferry_status refuse_value(const reading *reading, int32_t key, json_reader value) {
    char first = json_kind(value);
    if (!value.at || !first) {
        return FAIL_KEY(reading, key, "%s",
                        value.at ? "has a null, where a number is needed" : "is missing");
    }
    if (first == '{') {
        return FAIL_KEY(reading, key, "%s",
                        "holds an object, where numbers are needed; from pandas, save with "
                        "orient='records' and lines=True");
    }
    if (first == '"') {
        return FAIL_KEY(reading, key, "holds text, where numbers are needed%s",
                        reading->choice.is_table ? "; --drop-columns leaves a column out, and "
                                                   "--label-column names the labels"
                                                 : "");
    }
    return FAIL_KEY(reading, key, "%s",
                    first == '[' ? "has a list, where a number is needed"
                                 : "has a number that is not finite");
}

static ferry_status take_number(reading *reading, int32_t key, json_reader value) {
    char first = json_kind(value);
    double number = first == 't';
    if (first != 't' && first != 'f' &&
        (!first || strchr("\"[{", first) ||
         !json_read_real(&(json_reader){value.at, value.end, NULL}, &number))) {
        return refuse_value(reading, key, value);
    }
    if (reading->numbers.count == MAX_ROW_SIZE / sizeof number) {
        return FAIL_KEY(reading, key, "%s", "is beyond the limit of 1 GiB a row");
    }
    return VECTOR_PUSH(&reading->zone, &reading->numbers, number) ? FERRY_OK
                                                                  : FAIL_MEMORY(reading->error);
}

static int64_t count_items(json_reader list, json_reader *first) {
    int64_t count = 0;
    (void)json_enter(&list, '[');
    for (*first = (json_reader){0}; json_next(&list); count++) {
        json_reader item = json_take(&list);
        *first = count ? *first : item;
    }
    return count;
}

/* From the first item that any row has. */
static ferry_status find_item_shape(const reading *reading, filling *filling, json_reader item) {
    ferry_shape *shape = &filling->writer.item;
    for (filling->knows_item = true; json_kind(item) == '['; shape->rank++) {
        if (shape->rank == FERRY_MAX_RANK - 2) {
            return FAIL_KEY(reading, filling->target.key, "is beyond the limit of %d axes",
                            FERRY_MAX_RANK - 1);
        }
        shape->dims[shape->rank] = count_items(item, &item);
    }
    return FERRY_OK;
}

/* A list on this axis of the row. Only the first may have any length. */
static ferry_status take_list(reading *reading, filling *filling, json_reader list, int axis,
                              int64_t *length) {
    int32_t key = filling->target.key;
    const ferry_shape *item = &filling->writer.item;
    char first = json_kind(list);
    if (first != '[') {
        TRY(first && !strchr("\"{", first) ? FERRY_OK : refuse_value(reading, key, list));
        return FAIL_KEY(reading, key, "%s", "has a number, where a list is needed");
    }
    (void)json_enter(&list, '[');
    for (*length = 0; json_next(&list); ++*length) {
        json_reader value = json_take(&list);
        int64_t inner = 0;
        TRY(filling->knows_item ? FERRY_OK : find_item_shape(reading, filling, value));
        TRY(axis < item->rank ? take_list(reading, filling, value, axis + 1, &inner)
                              : take_number(reading, key, value));
        if (axis < item->rank && inner != item->dims[axis]) {
            return FAIL_KEY(reading, key,
                            "has an inner list of %lld, where the first has %lld; only the "
                            "outermost list may differ in length",
                            (long long)inner, (long long)item->dims[axis]);
        }
    }
    return FERRY_OK;
}

/* As a table's cell, which has no spaces around it and has its quotes doubled. */
static ferry_status take_word(reading *reading, filling *filling, json_reader value) {
    int32_t key = filling->target.key;
    char text[LONGEST_TEXT], doubled[2 * LONGEST_TEXT];
    size_t size = 0, length = 0;
    if (json_kind(value) != '"') {
        return FAIL_KEY(reading, key, "is not a word, as it is on line %zu", reading->first_line);
    }
    bool fits = json_copy_text(value, text, sizeof text, &size) && !memchr(text, 0, size);
    size_t first = 0;
    while (size && text[size - 1] == ' ') {
        size--;
    }
    while (first < size && text[first] == ' ') {
        first++;
    }
    if (!fits || !size) {
        return FAIL_KEY(reading, key, "must be a word of 1 to %d bytes", LONGEST_TEXT);
    }
    for (size_t at = first; at < size; at++) {
        doubled[length] = doubled[length + 1] = text[at];
        length += text[at] == '"' ? 2 : 1;
    }
    bool is_new = map_find(&filling->classes.index, doubled, length) < 0;
    csv_cell word = {is_new ? zone_copy(&reading->zone, doubled, length) : doubled, length};
    reading->words.record.line = reading->lines.line;
    if (!word.text) {
        return FAIL_MEMORY(reading->error);
    }
    return csv_classes_add(&filling->classes, &reading->words, word, (size_t)key);
}

static ferry_status fill_row(reading *reading, filling *filling) {
    int32_t key = filling->target.key;
    ragged_writer *writer = &filling->writer;
    const index_vector *columns = &reading->choice.inputs;
    int64_t length = 1;
    reading->numbers.count = 0;
    if (key < 0) {
        for (size_t at = 0; at < columns->count; at++) {
            TRY(take_number(reading, columns->items[at], reading->values[columns->items[at]]));
        }
    } else if (filling->kind == KEY_TEXT) {
        return take_word(reading, filling, reading->values[key]);
    } else if (filling->kind == KEY_NUMBER) {
        TRY(take_number(reading, key, reading->values[key]));
    } else {
        TRY(take_list(reading, filling, reading->values[key], 0, &length));
    }
    filling->is_ragged |= writer->rows && length != writer->longest;
    return ragged_append(writer, reading->numbers.items, length, reading->error);
}

/* ---- Arrays ---- */

static ferry_status start_arrays(reading *reading, ferry_array *array,
                                 const ferry_array_options *options) {
    zone *zone = &reading->zone;
    column_list keys = {reading->text.path, "key", &reading->names, reading->names.count};
    key_targets targets = {0};
    TRY(keys_match(&keys, reading->kinds.items, options, zone, &reading->choice, reading->error));
    TRY(keys_make_arrays(array, &keys, &reading->choice, options, zone, &targets, reading->error));
    for (const key_target *target = targets.items; target < targets.items + targets.count;
         target++) {
        key_kind kind = target->key < 0 ? KEY_NUMBER : reading->kinds.items[target->key];
        ferry_shape item =
            target->key < 0 ? FERRY_SHAPE((int64_t)reading->choice.inputs.count) : FERRY_SCALAR;
        filling made = {*target, kind == KEY_TEXT && !target->is_labels ? KEY_NUMBER : kind,
                        .writer = ragged_start(target->array, FERRY_F64, item)};
        (void)VECTOR_PUSH(zone, &reading->fillings, made);
    }
    reading->values = ZONE_ARRAY(zone, json_reader, reading->names.count);
    return zone->failed ? FAIL_MEMORY(reading->error) : FERRY_OK;
}

static ferry_status read_rows(reading *reading, ferry_array *array,
                              const ferry_array_options *options) {
    json_lines *lines = &reading->lines;
    json_reader row;
    TRY(json_lines_start(&reading->text, &array->hooks, lines, reading->error));
    json_lines_allow_values(lines);
    TRY(json_lines_next(lines, &row, reading->error));
    reading->first_line = lines->line;
    TRY(row.at ? take_members(reading, row) : FERRY_OK);
    if (!reading->names.count) {
        return FAIL(reading->error, FERRY_ERROR_FILE, "%s has no rows of numbers",
                    reading->text.path);
    }
    TRY(start_arrays(reading, array, options));
    while (row.at) {
        TRY(take_members(reading, row));
        for (size_t at = 0; at < reading->fillings.count; at++) {
            TRY(fill_row(reading, &reading->fillings.items[at]));
        }
        TRY(json_lines_next(lines, &row, reading->error));
    }
    return FERRY_OK;
}

static bool keep_headings(const reading *reading, const ferry_array *like, ferry_array *array) {
    const index_vector *columns = &reading->choice.inputs;
    const char **headings = ZONE_ARRAY(&array->zone, const char *, columns->count);
    for (size_t at = 0; headings && at < columns->count; at++) {
        headings[at] = zone_string(&array->zone, like && like->headings
                                                     ? like->headings[at]
                                                     : reading->names.items[columns->items[at]]);
    }
    array->headings = headings;
    array->is_table = true;
    return !array->zone.failed;
}

static ferry_status finish_array(reading *reading, filling *filling, ferry_status status,
                                 const ferry_array_options *options) {
    ferry_array *array = filling->target.array;
    ferry_error *error = reading->error;
    TRY(ragged_finish(&filling->writer, status, filling->target.is_labels ? LABELS_PADDING : 0,
                      error));
    if (filling->is_ragged) {
        array->assumes_padding = !filling->target.is_labels;
        return FERRY_OK;
    }
    /* Rows of one length lie as a dense array's do. */
    array_header header = array->header;
    source_close(&array->row_offsets);
    array->info.ragged = false;
    array->info.padding = 0;
    if (filling->kind == KEY_TEXT) {
        return csv_classes_finish(&filling->classes, &reading->words, options, array);
    }
    header.shape = filling->kind == KEY_ARRAY ? header.shape : shape_without_axis(header.shape, 1);
    if (filling->target.key < 0 && !keep_headings(reading, options->like, array)) {
        return FAIL_MEMORY(error);
    }
    return array_set_header(array, &header, error);
}

ferry_status json_arrays_load(ferry_array *array, const ferry_array_options *options,
                              ferry_error *error) {
    reading reading = {array->source, .zone.hooks = &array->hooks, .error = error};
    reading.words = (csv_reader){reading.text.path, .zone = &reading.zone, .error = error};
    array->source = (source){0};
    ferry_status status = read_rows(&reading, array, options);
    for (size_t at = 0; at < reading.fillings.count; at++) {
        status = finish_array(&reading, &reading.fillings.items[at], status, options);
    }
    source_close(&reading.text);
    zone_release(&reading.zone);
    return status;
}
