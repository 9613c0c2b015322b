#include "formats/csv_layout.h"

#include "formats/csv_columns.h"
#include "formats/csv_header.h"
#include "formats/csv_number.h"

#include <string.h>

enum {
    SAMPLE_SIZE = 100 /* the records that decide the layout */
};

typedef struct summary {
    csv_cursor start;
    size_t cells, filled, numbers; /* counts of cells */
    bool starts_empty;
    bool names_label; /* a cell is the label column's heading */
} summary;

typedef struct sample {
    summary records[SAMPLE_SIZE];
    size_t count;
    size_t numbers; /* in records of several cells */
    size_t width;   /* the usual count of filled cells in a row of data */
} sample;

/* `heading` may be NULL. */
static ferry_status take_sample(csv_reader *reader, csv_cursor cursor, const char *heading,
                                sample *sample) {
    *sample = (struct sample){0};
    const csv_record *record = &reader->record;
    while (sample->count < SAMPLE_SIZE) {
        TRY(csv_next(reader, &cursor));
        if (record->cells.count == 0) {
            break;
        }
        summary *entry = &sample->records[sample->count++];
        *entry = (summary){.start = record->start, .starts_empty = !record->cells.items[0].length};
        for (size_t column = 0; column < record->cells.count; column++) {
            csv_cell cell = record->cells.items[column];
            if (column == 0 && cursor.separator == ' ' && csv_cell_is(cell, "#")) {
                continue;
            }
            entry->cells++;
            entry->filled += cell.length > 0;
            entry->numbers += csv_is_number(cell);
            entry->names_label |=
                heading && csv_cell_is(column ? cell : csv_uncommented(cell), heading);
        }
        /* Spaces stand in titles and labels too, so they count only between plain numbers. */
        bool counts = cursor.separator != ' ' || entry->numbers == entry->filled;
        sample->numbers += counts && record->cells.count > 1 ? entry->numbers : 0;
    }
    return FERRY_OK;
}

/* The one that yields the most numbers. A tie goes against the comma, which may be decimal. */
static ferry_status choose_separator(csv_reader *reader, csv_cursor *cursor) {
    size_t most = 0;
    csv_cursor trial = *cursor;
    cursor->separator = ',';
    for (const char *separator = "\t;|, "; *separator; separator++) {
        sample sample;
        trial.separator = *separator;
        /* An open quote is reported later, if it is one with the separator that is chosen. */
        if (take_sample(reader, trial, NULL, &sample) == FERRY_ERROR_MEMORY) {
            return FERRY_ERROR_MEMORY;
        }
        if (sample.numbers > most) {
            most = sample.numbers;
            cursor->separator = *separator;
        }
    }
    return FERRY_OK;
}

static size_t usual_width(const sample *sample) {
    size_t width = 0;
    size_t most = 0;
    for (size_t index = 0; index < sample->count; index++) {
        size_t filled = sample->records[index].filled;
        size_t votes = 0;
        for (size_t other = 0; other < sample->count; other++) {
            votes += sample->records[other].numbers && sample->records[other].filled == filled;
        }
        if (votes > most || (votes && votes == most && filled > width)) {
            most = votes;
            width = filled;
        }
    }
    return width;
}

/* The data starts after the last record of words that comes before a full row with a number. So
 * titles, headers and units are passed over, while a faulty first row is read, and reported. */
static size_t find_first_row(const sample *sample, const summary **header) {
    size_t first = 0;
    *header = NULL;
    for (size_t index = 0; index < sample->count; index++) {
        const summary *record = &sample->records[index];
        bool full = record->filled >= sample->width;
        if (record->numbers && !(record->names_label && !*header)) {
            if (full) {
                break;
            }
            continue;
        }
        first = index + 1;
        bool fits = record->filled + record->starts_empty == sample->width ||
                    record->filled == sample->width ||
                    (record->cells == sample->width && 2 * record->filled > sample->width);
        bool better = !*header || (!(*header)->names_label && (*header)->filled < record->filled);
        if (record->names_label ? record->filled + 1 >= sample->width || fits : fits && better) {
            *header = record;
        }
    }
    return first;
}

/* ---- The decimal mark ---- */

/* Sets `*decimal` where the cell is a number with one mark alone. Returns true where it is one
 * number with a decimal point and another with a decimal comma. */
static bool weigh_cell(csv_cell cell, char *decimal) {
    if (!memchr(cell.text, '.', cell.length) && !memchr(cell.text, ',', cell.length)) {
        return false;
    }
    double number = 0;
    bool with_point = csv_number(cell, '.', &number);
    bool with_comma = csv_number(cell, ',', &number);
    if (with_point != with_comma) {
        *decimal = with_point ? '.' : ',';
    }
    return with_point && with_comma;
}

/* The first number that allows one mark alone decides. If none does, the separator implies a mark,
 * and a number such as 1,234 that would then have thousands is refused. */
static ferry_status find_decimal(csv_reader *reader, csv_layout *layout) {
    csv_cursor cursor = layout->rows;
    char implied = cursor.separator == ';' ? ',' : '.';
    bool in_doubt = false;
    do {
        TRY(csv_next(reader, &cursor));
        for (size_t column = 0; column < reader->record.cells.count; column++) {
            csv_cell cell = reader->record.cells.items[column];
            bool skipped = column < layout->column_count && layout->roles[column] == COLUMN_SKIPPED;
            if (!skipped && weigh_cell(cell, &layout->decimal) &&
                !memchr(cell.text, implied, cell.length) && !in_doubt) {
                in_doubt = true;
                csv_cell_error(
                    reader, column,
                    "'%s' may have decimals or thousands; save the file with no marks "
                    "between thousands, and with decimal points and commas between cells",
                    csv_cell_phrase(cell).text);
            }
            if (layout->decimal) {
                return FERRY_OK;
            }
        }
    } while (reader->record.cells.count);
    layout->decimal = implied;
    return in_doubt ? FERRY_ERROR_FILE : FERRY_OK;
}

static ferry_status lay_out_words(csv_reader *reader, const sample *sample, csv_layout *layout) {
    size_t first = sample->count;
    while (first > 0 && sample->records[first - 1].filled == 1) {
        first--;
    }
    if (first == sample->count) {
        return FAIL(reader->error, FERRY_ERROR_FILE, "%s has no rows of numbers", reader->path);
    }
    *layout = (csv_layout){.rows = sample->records[first].start,
                           .decimal = '.',
                           .roles = zone_indices(reader->zone, 1),
                           .column_count = 1,
                           .has_labels = true,
                           .only_words = true,
                           .may_have_heading = true};
    if (!layout->roles) {
        return FAIL_MEMORY(reader->error);
    }
    layout->roles[0] = COLUMN_LABEL;
    return FERRY_OK;
}

ferry_status csv_find_layout(csv_reader *reader, csv_cursor start,
                             const ferry_array_options *options, csv_layout *layout) {
    *layout = (csv_layout){0};
    if (!start.separator) {
        TRY(choose_separator(reader, &start));
    }
    const char *label = options->label_column;
    long number = 0;
    sample sample;
    TRY(take_sample(reader, start, label && !csv_column_number(label, &number) ? label : NULL,
                    &sample));
    sample.width = usual_width(&sample);
    const summary *header = NULL;
    size_t first = find_first_row(&sample, &header);
    if (first == sample.count && first > 1 && sample.records[0].starts_empty &&
        sample.records[0].cells == 2 && sample.records[1].filled == 2) {
        header = &sample.records[0]; /* of words, beside row names that are words too */
        first = 1;
    }
    if (first == sample.count) {
        return lay_out_words(reader, &sample, layout);
    }
    for (size_t row = header ? (size_t)(header - sample.records) + 1 : first; row < first; row++) {
        bool continues = false;
        TRY(csv_continues_header(reader, sample.records[row].start, sample.records[first].start,
                                 &continues));
        first = continues ? first : row;
    }
    csv_first_row kind = FIRST_ROW_DATA;
    TRY(header ? FERRY_OK
               : csv_judge_first_row(reader, sample.records[first].start, options, &kind));
    layout->starts_with_zero = kind == FIRST_ROW_LONE_ZERO;
    if (kind == FIRST_ROW_HEADER && first + 1 < sample.count) {
        header = &sample.records[first++];
    }
    layout->rows = sample.records[first].start;
    TRY(csv_find_columns(reader, header ? &header->start : NULL, options, layout));
    return find_decimal(reader, layout);
}
