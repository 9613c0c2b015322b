#include "formats/csv_header.h"

#include "formats/csv_number.h"

#include <string.h>

enum {
    ROWS_TO_SAMPLE = 100,
    LONG_COUNT = 16 /* of headings: a row of data that counts so far has rivals in its values */
};

/* How a record's numbers run. */
typedef struct progression {
    size_t count;
    double first, last;
    bool even; /* they are bare digits, and rise by equal steps */
} progression;

static bool is_digits(csv_cell cell) {
    size_t at = 0;
    while (at < cell.length && cell.text[at] >= '0' && cell.text[at] <= '9') {
        at++;
    }
    return at && at == cell.length;
}

static progression follow_numbers(const csv_record *record) {
    progression run = {.even = true};
    double step = 0;
    for (size_t column = 0; column < record->cells.count; column++) {
        csv_cell cell = record->cells.items[column];
        double number = 0;
        if (!csv_is_number(cell)) {
            continue;
        }
        run.even &= is_digits(cell) && csv_number(cell, '.', &number);
        step = run.count == 1 ? number - run.last : step;
        run.even &= run.count == 0 || (step > 0 && number - run.last == step);
        run.first = run.count++ ? run.first : number;
        run.last = number;
    }
    return run;
}

/* What the rows below the first look like. */
typedef struct body {
    int64_t rows;
    size_t numbers, fractions; /* counts of cells; a fraction has a decimal mark */
    double greatest;
    bool some_even; /* row */
    bool named;     /* the first column has words, or counts the rows */
} body;

static void weigh_row(const csv_record *record, body *body) {
    for (size_t column = 0; column < record->cells.count; column++) {
        csv_cell cell = record->cells.items[column];
        double number = 0;
        if (csv_number(cell, '.', &number) || csv_number(cell, ',', &number)) {
            body->numbers++;
            body->fractions +=
                memchr(cell.text, '.', cell.length) || memchr(cell.text, ',', cell.length);
            body->greatest = number > body->greatest ? number : body->greatest;
        }
    }
    double name = 0;
    csv_cell cell = csv_cell_at(record, 0);
    body->named &= cell.length && (!csv_number(cell, '.', &name) || name == (double)body->rows);
    body->some_even |= follow_numbers(record).even;
}

/* Counts at most `most` rows. */
static ferry_status survey(csv_reader *reader, csv_cursor cursor, int64_t most, body *body) {
    *body = (struct body){.named = true};
    for (; body->rows < most; body->rows++) {
        TRY(csv_next(reader, &cursor));
        if (reader->record.cells.count == 0) {
            break;
        }
        if (body->rows < ROWS_TO_SAMPLE) {
            weigh_row(&reader->record, body);
        }
    }
    return FERRY_OK;
}

/* How the first record's cells stand to those of the second. */
typedef struct contrast {
    bool as_wide;
    bool has_corner; /* its first cell alone is empty, as above row names */
    bool clashes;    /* a word stands above a number, or a number above a word */
} contrast;

static bool stands_for_nothing(csv_cell cell) {
    static const char *const marks[] = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"};
    bool found = false;
    for (size_t index = 0; index < COUNT_OF(marks); index++) {
        found |= csv_cell_is(cell, marks[index]);
    }
    return found;
}

static ferry_status compare_rows(csv_reader *reader, csv_cursor *cursor, progression *run,
                                 contrast *seen) {
    TRY(csv_next(reader, cursor));
    *run = follow_numbers(&reader->record);
    size_t count = reader->record.cells.count;
    const csv_cell *cells =
        zone_copy(reader->zone, reader->record.cells.items, count * sizeof *cells);
    if (!cells) {
        return FAIL_MEMORY(reader->error);
    }
    csv_cursor ahead = *cursor;
    TRY(csv_next(reader, &ahead));
    *seen = (contrast){.as_wide = reader->record.cells.count == count,
                       .has_corner = !cells[0].length && csv_cell_at(&reader->record, 0).length};
    for (size_t column = 0; column < count; column++) {
        csv_cell below = csv_cell_at(&reader->record, column);
        seen->has_corner &= column == 0 || cells[column].length;
        seen->clashes |= !stands_for_nothing(cells[column]) && !stands_for_nothing(below) &&
                         csv_is_number(cells[column]) != csv_is_number(below);
    }
    return FERRY_OK;
}

typedef enum verdict {
    IS_DATA,
    IS_HEADER,
    IN_DOUBT
} verdict;

static verdict judge(progression run, contrast seen, const body *body) {
    bool counts = run.even && run.first == 0 && run.last + 1 == (double)run.count;
    if (seen.has_corner) {
        return counts || (run.even && run.count > 2) || (body->named && body->rows > 1) ? IS_HEADER
                                                                                        : IN_DOUBT;
    }
    if (!counts) {
        return run.even && run.count > 2 && body->fractions && !body->some_even ? IN_DOUBT
                                                                                : IS_DATA;
    }
    if (seen.clashes || (run.count > 2 && 2 * body->fractions > body->numbers) ||
        (run.count > LONG_COUNT && run.last > body->greatest)) {
        return IS_HEADER;
    }
    return run.count > 1 || body->fractions == body->numbers ? IN_DOUBT : IS_DATA;
}

ferry_status csv_judge_first_row(csv_reader *reader, csv_cursor first,
                                 const ferry_array_options *options, csv_first_row *kind) {
    progression run;
    contrast seen;
    body body;
    csv_cursor cursor = first;
    *kind = FIRST_ROW_DATA;
    TRY(compare_rows(reader, &cursor, &run, &seen));
    bool may_be = seen.has_corner || (run.even && (run.first == 0 || run.count > 2));
    if (!seen.as_wide || options->header == FERRY_HEADER_NO ||
        (!may_be && options->header != FERRY_HEADER_YES)) {
        return FERRY_OK;
    }
    int64_t rows = options->rows;
    TRY(survey(reader, cursor,
               rows < ROWS_TO_SAMPLE || rows == INT64_MAX ? ROWS_TO_SAMPLE : rows + 1, &body));
    verdict verdict = options->header == FERRY_HEADER_YES ? IS_HEADER : judge(run, seen, &body);
    if (rows > 0 && body.rows + 1 == rows) {
        verdict = IS_DATA;
    } else if (rows > 0 && body.rows == rows && (verdict == IN_DOUBT || run.first == 0)) {
        verdict = IS_HEADER;
    } else if (verdict == IN_DOUBT && options->like && options->like->is_table) {
        verdict = options->like->headings ? IS_HEADER : IS_DATA;
    }
    if (verdict == IS_HEADER) {
        *kind = FIRST_ROW_HEADER;
    } else if (run.count == 1 && options->header == FERRY_HEADER_DETECTED) {
        *kind = FIRST_ROW_LONE_ZERO;
    }
    return verdict == IN_DOUBT
               ? FAIL(reader->error, FERRY_ERROR_FILE,
                      "%s, line %zu: these numbers may be a header or a row of data; give "
                      "--header yes or --header no",
                      reader->path, first.line)
               : FERRY_OK;
}
