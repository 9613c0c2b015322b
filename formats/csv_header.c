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
    double first, last, greatest;
    bool whole;               /* they are bare digits */
    bool even;                /* and rise by equal steps */
    bool varied;              /* none equals its neighbour */
    size_t zeros, successors; /* counts; a successor is one more than the number before it */
} progression;

static bool is_digits(csv_cell cell) {
    size_t at = 0;
    while (at < cell.length && cell.text[at] >= '0' && cell.text[at] <= '9') {
        at++;
    }
    return at && at == cell.length;
}

static progression follow_numbers(const csv_record *record) {
    progression run = {.whole = true, .even = true, .varied = true};
    double step = 0;
    for (size_t column = 0; column < record->cells.count; column++) {
        csv_cell cell = record->cells.items[column];
        double number = 0;
        if (!csv_is_number(cell)) {
            continue;
        }
        run.whole &= is_digits(cell) && csv_number(cell, '.', &number);
        step = run.count == 1 ? number - run.last : step;
        run.even &= run.whole && (run.count == 0 || (step > 0 && number - run.last == step));
        run.varied &= run.count == 0 || number != run.last;
        run.zeros += number == 0;
        run.successors += run.count && number == run.last + 1;
        run.greatest = number > run.greatest ? number : run.greatest;
        run.first = run.count++ ? run.first : number;
        run.last = number;
    }
    return run;
}

/* As pandas heads an array, or two that were joined side by side. */
static bool counts_from_zero(progression run) {
    return run.whole && run.zeros + run.successors == run.count &&
           (run.zeros == 1 || (run.zeros == 2 && run.greatest > 1));
}

/* What the rows below the first look like. */
typedef struct body {
    int64_t rows;
    size_t numbers, fractions; /* counts of cells; a fraction has a decimal mark */
    double greatest;
    bool some_even, some_whole; /* row */
    bool named;                 /* the first column has words, or counts the rows */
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
    progression run = follow_numbers(record);
    body->some_even |= run.even;
    body->some_whole |= run.whole;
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
    bool has_corner;                 /* its first cell alone is empty, as above row names */
    bool heads_numbers, heads_words; /* a word stands above a number; a number above a word */
} contrast;

static bool stands_for_nothing(csv_cell cell) {
    static const char *const marks[] = {"",     "na",   "n/a",  "<na>", "nan", "inf",
                                        "-inf", "null", "none", "?",    "-"};
    bool found = cell.length > 1 && cell.text[0] == '#'; /* a spreadsheet's error */
    for (size_t index = 0; index < COUNT_OF(marks); index++) {
        found |= csv_cell_is(cell, marks[index]);
    }
    return found;
}

/* Neither a number, nor a faulty one such as 12%, nor a mark for a missing one. */
static bool is_word(csv_cell cell) {
    bool has_digit = false;
    for (size_t at = 0; at < cell.length; at++) {
        has_digit |= is_digits((csv_cell){cell.text + at, 1});
    }
    if (stands_for_nothing(cell) || csv_is_number(cell)) {
        return false;
    }
    char initial = (char)(cell.text[0] | ('a' - 'A'));
    return !has_digit || (initial >= 'a' && initial <= 'z');
}

/* The next record, in memory that later ones do not reuse. */
static ferry_status keep_next(csv_reader *reader, csv_cursor *cursor, const csv_cell **cells,
                              size_t *count) {
    TRY(csv_next(reader, cursor));
    *count = reader->record.cells.count;
    *cells = zone_copy(reader->zone, reader->record.cells.items, *count * sizeof **cells);
    return *cells ? FERRY_OK : FAIL_MEMORY(reader->error);
}

ferry_status csv_continues_header(csv_reader *reader, csv_cursor row, csv_cursor data,
                                  bool *continues) {
    const csv_cell *cells = NULL;
    size_t count = 0;
    TRY(keep_next(reader, &row, &cells, &count));
    bool has_unit = false;
    bool has_label = false;
    bool names_index = is_word(cells[0]);
    bool has_no_units = true; /* which is written with dashes */
    for (int seen = 0; seen < ROWS_TO_SAMPLE; seen++) {
        TRY(csv_next(reader, &data));
        for (size_t column = 0; column < count; column++) {
            csv_cell cell = cells[column];
            csv_cell below = csv_cell_at(&reader->record, column);
            names_index &= column == 0 || !cell.length;
            has_no_units &= !cell.length || csv_cell_is(cell, "-");
            has_unit |= is_word(cell) && csv_is_number(below);
            has_label |= is_word(cell) && cell.length == below.length &&
                         memcmp(cell.text, below.text, cell.length) == 0;
        }
    }
    *continues = (has_unit || has_no_units || names_index) && !has_label;
    return FERRY_OK;
}

static ferry_status compare_rows(csv_reader *reader, csv_cursor *cursor, progression *run,
                                 contrast *seen) {
    const csv_cell *cells = NULL;
    size_t count = 0;
    TRY(keep_next(reader, cursor, &cells, &count));
    *run = follow_numbers(&reader->record);
    csv_cursor ahead = *cursor;
    TRY(csv_next(reader, &ahead));
    *seen = (contrast){.as_wide = reader->record.cells.count == count,
                       .has_corner = !cells[0].length && csv_cell_at(&reader->record, 0).length};
    for (size_t column = 0; column < count; column++) {
        csv_cell below = csv_cell_at(&reader->record, column);
        seen->has_corner &= column == 0 || cells[column].length;
        seen->heads_numbers |= is_word(cells[column]) && csv_is_number(below);
        seen->heads_words |= csv_is_number(cells[column]) && is_word(below);
    }
    return FERRY_OK;
}

typedef enum verdict {
    IS_DATA,
    IS_HEADER,
    IN_DOUBT
} verdict;

static verdict judge(progression run, contrast seen, const body *body) {
    bool counts = counts_from_zero(run);
    bool above_decimals = run.count > 2 && 2 * body->fractions > body->numbers;
    if (seen.has_corner) {
        return counts || (run.even && run.count > 2) || (body->named && body->rows > 1) ? IS_HEADER
                                                                                        : IN_DOUBT;
    }
    if (!counts) {
        bool like_years = run.even && run.count > 2 && body->fractions && !body->some_even;
        bool like_chosen_columns = run.whole && run.varied && above_decimals && !body->some_whole;
        return like_years || like_chosen_columns || seen.heads_numbers ? IN_DOUBT : IS_DATA;
    }
    if (seen.heads_numbers || seen.heads_words || above_decimals ||
        (run.count > LONG_COUNT && run.greatest > body->greatest)) {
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
    bool may_be = seen.has_corner || seen.heads_numbers || (run.even && run.first == 0) ||
                  (run.whole && run.varied && run.count > 2);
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
    } else if (rows > 0 && body.rows == rows &&
               (verdict == IN_DOUBT || (run.even && run.first == 0))) {
        verdict = IS_HEADER;
    } else if (verdict == IN_DOUBT && options->like && options->like->is_table) {
        verdict = options->like->headings ? IS_HEADER : IS_DATA;
    }
    if (verdict == IS_HEADER) {
        *kind = FIRST_ROW_HEADER;
    } else if (run.count == 1 && counts_from_zero(run) &&
               options->header == FERRY_HEADER_DETECTED) {
        *kind = FIRST_ROW_LONE_ZERO;
    }
    return verdict == IN_DOUBT
               ? FAIL(reader->error, FERRY_ERROR_FILE,
                      "%s, line %zu: these numbers may be a header or a row of data; give "
                      "--header yes or --header no",
                      reader->path, first.line)
               : FERRY_OK;
}
