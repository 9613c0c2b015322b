#include "formats/csv_columns.h"

#include "base/map.h"
#include "formats/columns.h"
#include "formats/csv_number.h"

#include <stdlib.h>
#include <string.h>

bool csv_column_number(const char *text, long *number) {
    char *end = NULL;
    *number = strtol(text, &end, 10);
    return end != text && !*end;
}

static phrase shown(const char *heading) {
    return csv_cell_phrase((csv_cell){heading, strlen(heading)});
}

/* NumPy's savetxt puts "# " before a header. */
static ferry_status read_headings(csv_reader *reader, csv_cursor cursor, text_list *headings) {
    TRY(csv_next(reader, &cursor));
    for (size_t column = 0; column < reader->record.cells.count; column++) {
        csv_cell cell = reader->record.cells.items[column];
        if (column == 0 && cursor.separator == ' ' && csv_cell_is(cell, "#")) {
            continue;
        }
        char *heading = csv_cell_string(reader->zone, column ? cell : csv_uncommented(cell));
        if (!heading || !VECTOR_PUSH(reader->zone, headings, heading)) {
            return FAIL_MEMORY(reader->error);
        }
    }
    return FERRY_OK;
}

/* As pandas and R write row names, and as pandas heads them once it has read such a file. */
static bool heads_row_names(const text_list *headings, size_t column) {
    size_t unheaded = 0;
    while (unheaded <= column && unheaded < headings->count && !*headings->items[unheaded]) {
        unheaded++;
    }
    return column < unheaded ||
           (column < headings->count && glob_matches("Unnamed: 0*", headings->items[column]));
}

/* R's write.table gives row names no cell in the header, and nor does pandas between spaces. */
static ferry_status add_corner(csv_reader *reader, text_list *headings) {
    size_t count = headings->count;
    if (count == 0 || !*headings->items[0] || reader->record.cells.count != count + 1 ||
        !csv_cell_at(&reader->record, count).length) {
        return FERRY_OK;
    }
    if (!VECTOR_PUSH(reader->zone, headings, "")) {
        return FAIL_MEMORY(reader->error);
    }
    memmove(headings->items + 1, headings->items, count * sizeof *headings->items);
    headings->items[0] = "";
    return FERRY_OK;
}

/* ---- The label column ---- */

static ferry_status find_numbered(const csv_reader *reader, const char *wanted, long number,
                                  const text_list *headings, size_t count, size_t *column) {
    size_t headed = 0;
    bool is_heading = columns_find(headings, wanted, &headed) == 1;
    bool in_range = number != 0 && number <= (long)count && number >= -(long)count;
    *column = !in_range ? headed : (size_t)(number > 0 ? number - 1 : (long)count + number);
    if (!in_range && !is_heading) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s has no column %s: they count from 1 to %zu, or from -1 for the last",
                    reader->path, wanted, count);
    }
    if (heads_row_names(headings, *column) && is_heading) {
        *column = headed;
    }
    if (heads_row_names(headings, *column)) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s: column %s holds the rows' names, and not labels; it counts as a column, "
                    "so the next is --label-column %zu",
                    reader->path, wanted, *column + 2);
    }
    if (is_heading && headed != *column) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s has a column headed '%s' and another of that number; count from the end, "
                    "with --label-column -%zu for the one or --label-column -%zu for the other",
                    reader->path, wanted, count - headed, count - *column);
    }
    return FERRY_OK;
}

static ferry_status find_label_column(const csv_reader *reader, const ferry_array_options *options,
                                      const text_list *headings, size_t count, size_t *column) {
    const char *wanted = options->label_column;
    const char *known = options->like ? options->like->label_heading : NULL;
    long number = 0;
    if (csv_column_number(wanted, &number)) {
        return known && *known && columns_find(headings, known, column) == 1
                   ? FERRY_OK
                   : find_numbered(reader, wanted, number, headings, count, column);
    }
    size_t matches = columns_find(headings, wanted, column);
    if (matches > 1) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s has %zu columns headed '%s'; give the label column's number", reader->path,
                    matches, wanted);
    }
    suggestion nearest = {.word = wanted};
    for (size_t index = 0; !matches && index < headings->count; index++) {
        suggestion_offer(&nearest, headings->items[index]);
    }
    return matches ? FERRY_OK
                   : FAIL(reader->error, FERRY_ERROR_FILE, "%s has no column headed '%s'%s",
                          reader->path, wanted,
                          headings->count ? suggestion_phrase(&nearest).text
                                          : "; with no header, give the column's number");
}

/* ---- Roles ---- */

/* The reader's record is the first row. */
static ferry_status assign_roles(csv_reader *reader, const text_list *headings,
                                 const ferry_array_options *options, csv_layout *layout) {
    size_t count = reader->record.cells.count;
    layout->column_count = count = count > headings->count ? count : headings->count;
    size_t label = count;
    if (options->label_column) {
        TRY(find_label_column(reader, options, headings, count, &label));
        layout->has_labels = true;
        layout->label_heading = label < headings->count ? headings->items[label] : NULL;
    }
    layout->roles = ZONE_ARRAY(reader->zone, int32_t, count);
    const char **placed = ZONE_ARRAY(reader->zone, const char *, count);
    if (!layout->roles || !placed) {
        return FAIL_MEMORY(reader->error);
    }
    index_vector chosen = {0};
    if (!layout->has_labels || options->wanted != FERRY_WANT_LABELS) {
        TRY(columns_choose(&(column_list){reader->path, "column", headings, count}, options,
                           reader->zone, &chosen, reader->error));
    }
    for (size_t column = 0; column < count; column++) {
        layout->roles[column] = column == label ? COLUMN_LABEL : COLUMN_SKIPPED;
    }
    size_t last = 0;
    for (size_t at = 0; at < chosen.count; at++) {
        size_t column = (size_t)chosen.items[at];
        const char *heading = column < headings->count ? headings->items[column] : "";
        if (column != label && !*heading && !csv_cell_at(&reader->record, column).length) {
            layout->roles[column] = COLUMN_EMPTY;
        } else if (column != label && !heads_row_names(headings, column)) {
            placed[layout->row_length] = heading;
            layout->roles[last = column] = (int32_t)layout->row_length++;
        }
    }
    if (!layout->row_length && (options->columns || options->drop_columns)) {
        return FAIL(reader->error, FERRY_ERROR_FILE, "%s has no column left for the model's input",
                    reader->path);
    }
    layout->headings = headings->count ? placed : NULL;
    if (!layout->has_labels && headings->count && layout->row_length == 1 &&
        !csv_is_number(csv_cell_at(&reader->record, last))) {
        layout->roles[last] = COLUMN_LABEL;
        layout->row_length = 0;
        layout->has_labels = layout->only_words = true;
    }
    return FERRY_OK;
}

/* ---- The training data's order ---- */

enum {
    TAKEN = INT32_MAX
};

static const char *key_of(zone *zone, const char *heading, bool exact) {
    char *key = exact ? NULL : zone_string(zone, heading);
    if (key) {
        text_lower(key);
    }
    return key ? key : heading;
}

/* Stores the place that each heading has in `like`, or -1. Returns whether each of those is filled
 * just once. */
static bool match_headings(zone *zone, const ferry_array *like, const csv_layout *layout,
                           bool exact, int32_t *moved) {
    map places = {0};
    for (int32_t place = 0; place < array_row_length(like); place++) {
        map_put_name(zone, &places, key_of(zone, like->headings[place], exact), place);
    }
    int64_t filled = 0;
    bool repeated = false;
    for (size_t place = 0; place < layout->row_length; place++) {
        const char *key = key_of(zone, layout->headings[place], exact);
        moved[place] = map_find_name(&places, key);
        repeated |= moved[place] == TAKEN;
        if (moved[place] >= 0) {
            map_put_name(zone, &places, key, TAKEN);
            filled++;
        }
    }
    return !repeated && filled == array_row_length(like);
}

/* The first of its headings that the table lacks, or NULL. */
static const char *find_unmatched(zone *zone, const ferry_array *like, const csv_layout *layout) {
    map own = {0};
    for (size_t place = 0; place < layout->row_length; place++) {
        map_put_name(zone, &own, key_of(zone, layout->headings[place], false), 0);
    }
    for (int64_t place = 0; place < array_row_length(like); place++) {
        if (map_find_name(&own, key_of(zone, like->headings[place], false)) < 0) {
            return like->headings[place];
        }
    }
    return NULL;
}

static ferry_status refuse_headings(const csv_reader *reader, const ferry_array *like,
                                    const csv_layout *layout, const int32_t *moved) {
    const char *lacked = find_unmatched(reader->zone, like, layout);
    const char *advice = "columns are matched by their headings, so make those the same";
    if (reader->zone->failed) {
        return FAIL_MEMORY(reader->error);
    }
    if (!lacked) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s and %s have unlike headers, in which a heading is repeated; %s",
                    reader->path, like->info.name, advice);
    }
    for (size_t place = 0; place < layout->row_length; place++) {
        if (moved[place] < 0) {
            return FAIL(reader->error, FERRY_ERROR_FILE,
                        "%s has a column headed '%s', where %s has '%s'; %s", reader->path,
                        shown(layout->headings[place]).text, like->info.name, shown(lacked).text,
                        advice);
        }
    }
    return FAIL(reader->error, FERRY_ERROR_FILE, "%s has a column headed '%s', and %s has none; %s",
                like->info.name, shown(lacked).text, reader->path, advice);
}

/* Where both tables have a header, columns take the places of `like`, and any others are skipped.
 * A lone column has no other to be mistaken for. */
static ferry_status follow_order(csv_reader *reader, const ferry_array *like, csv_layout *layout) {
    zone *zone = reader->zone;
    if (!like || !like->headings || !layout->headings || layout->only_words ||
        array_has_headings(like, layout->headings, layout->row_length)) {
        return FERRY_OK;
    }
    int32_t *moved = ZONE_ARRAY(zone, int32_t, layout->row_length);
    bool matched = moved && (match_headings(zone, like, layout, true, moved) ||
                             match_headings(zone, like, layout, false, moved));
    if (!moved || zone->failed) {
        return FAIL_MEMORY(reader->error);
    }
    if (!matched) {
        return refuse_headings(reader, like, layout, moved);
    }
    for (size_t column = 0; column < layout->column_count; column++) {
        int32_t role = layout->roles[column];
        layout->roles[column] = role < 0 ? role : moved[role] < 0 ? COLUMN_SKIPPED : moved[role];
    }
    layout->row_length = (size_t)array_row_length(like);
    memcpy(layout->headings, like->headings, layout->row_length * sizeof *layout->headings);
    return FERRY_OK;
}

ferry_status csv_find_columns(csv_reader *reader, const csv_cursor *header,
                              const ferry_array_options *options, csv_layout *layout) {
    text_list headings = {0};
    TRY(header ? read_headings(reader, *header, &headings) : FERRY_OK);
    csv_cursor cursor = layout->rows;
    TRY(csv_next(reader, &cursor));
    TRY(add_corner(reader, &headings));
    TRY(assign_roles(reader, &headings, options, layout));
    return follow_order(reader, options->like, layout);
}
