#include "formats/csv_text.h"

#include "formats/csv.h"
#include "formats/encoding.h"

#include <stdio.h>
#include <string.h>

/* ---- Encodings ---- */

bool csv_recognises(const unsigned char *start, size_t size) {
    size_t controls = 0;
    for (size_t index = 0; index < size; index++) {
        controls += start[index] < ' ' && (start[index] < '\t' || start[index] > '\r');
    }
    return controls * 20 <= size || encoding_is_utf16(start, size);
}

static bool skip_word(csv_cursor *cursor, const char *word) {
    size_t length = strlen(word);
    bool found = (size_t)(cursor->end - cursor->at) >= length && !memcmp(cursor->at, word, length);
    cursor->at += found ? length : 0;
    return found;
}

ferry_status csv_start(source *source, const ferry_hooks *hooks, csv_cursor *cursor,
                       ferry_error *error) {
    if (source->size > CSV_MAX_SIZE) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is beyond the limit of 16 GiB for a CSV file",
                    source->path);
    }
    *cursor = (csv_cursor){.line = 1};
    TRY(encoding_open(source, hooks, &cursor->at, &cursor->end, error));
    csv_cursor after = *cursor;
    if (skip_word(&after, "sep=") && after.at < after.end && *after.at &&
        strchr(",;|\t ", *after.at)) {
        after.separator = *after.at++;
        *cursor = after;
    }
    return FERRY_OK;
}

/* ---- Records ---- */

static bool is_blank(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\0' || byte == '\x1a'; /* DOS's end of file */
}

static bool is_line_end(char byte) {
    return byte == '\n' || byte == '\r';
}

static bool at_separator(const csv_cursor *cursor) {
    return *cursor->at == cursor->separator || (cursor->separator == ' ' && *cursor->at == '\t');
}

static bool at_cell_end(const csv_cursor *cursor) {
    return cursor->at == cursor->end || is_line_end(*cursor->at) || at_separator(cursor);
}

static void skip_blanks(csv_cursor *cursor) {
    while (cursor->at < cursor->end && is_blank(*cursor->at) &&
           (cursor->separator == ' ' || !at_separator(cursor))) {
        cursor->at++;
    }
}

static bool skip_line_end(csv_cursor *cursor) {
    bool found = skip_word(cursor, "\r\n") || skip_word(cursor, "\n") || skip_word(cursor, "\r");
    cursor->line += found;
    return found;
}

static csv_cell trimmed(const char *start, const char *end) {
    static const char no_break_space[] = {'\xc2', '\xa0'};
    for (;;) {
        bool pair = end - start >= 2;
        if (start < end && is_blank(*start)) {
            start++;
        } else if (start < end && is_blank(end[-1])) {
            end--;
        } else if (pair && memcmp(start, no_break_space, 2) == 0) {
            start += 2;
        } else if (pair && memcmp(end - 2, no_break_space, 2) == 0) {
            end -= 2;
        } else {
            return (csv_cell){start, (size_t)(end - start)};
        }
    }
}

/* Moves past the closing quote. False if there is none. */
static bool skip_quoted(csv_cursor *cursor) {
    while (cursor->at < cursor->end) {
        if (!skip_line_end(cursor) && !skip_word(cursor, "\"\"") && *cursor->at++ == '"') {
            return true;
        }
    }
    return false;
}

/* Stops at the separator or line end that follows. */
static ferry_status read_cell(csv_reader *reader, csv_cursor *cursor, csv_cell *cell) {
    skip_blanks(cursor);
    const char *start = cursor->at;
    if (start < cursor->end && *start == '"') {
        cursor->at++;
        if (!skip_quoted(cursor)) {
            return FAIL_CELL(reader, reader->record.cells.count, "the quote is never closed");
        }
        *cell = trimmed(start + 1, cursor->at - 1);
        while (!at_cell_end(cursor) && is_blank(*cursor->at)) {
            cursor->at++;
        }
        if (at_cell_end(cursor)) {
            return FERRY_OK;
        }
        /* More follows the quote, as in a title, so it is all taken as it stands. */
    }
    while (!at_cell_end(cursor)) {
        cursor->at++;
    }
    *cell = trimmed(start, cursor->at);
    return FERRY_OK;
}

static ferry_status read_record(csv_reader *reader, csv_cursor *cursor) {
    csv_record *record = &reader->record;
    record->line = cursor->line;
    record->start = *cursor;
    size_t filled = 0;
    for (bool more = true; more;) {
        csv_cell cell;
        TRY(read_cell(reader, cursor, &cell));
        if (record->cells.count == CSV_MAX_COLUMNS) {
            return FAIL_CELL(reader, record->cells.count, "the limit is %d columns",
                             CSV_MAX_COLUMNS);
        }
        if (!VECTOR_PUSH(reader->zone, &record->cells, cell)) {
            return FAIL_MEMORY(reader->error);
        }
        filled = cell.length ? record->cells.count : filled;
        more = cursor->at < cursor->end && at_separator(cursor);
        cursor->at += more;
    }
    skip_line_end(cursor);
    record->cells.count = filled;
    return FERRY_OK;
}

ferry_status csv_next(csv_reader *reader, csv_cursor *cursor) {
    enum {
        RESIDENT_SIZE = 4 << 20
    };
    ptrdiff_t stretch = (cursor->end - cursor->at) / RESIDENT_SIZE;
    reader->record.cells.count = 0;
    while (cursor->at < cursor->end && reader->record.cells.count == 0) {
        TRY(read_record(reader, cursor));
    }
    if ((cursor->end - cursor->at) / RESIDENT_SIZE != stretch) {
        source_forget_pages(reader->text);
    }
    return FERRY_OK;
}

/* ---- Cells ---- */

csv_cell csv_cell_at(const csv_record *record, size_t column) {
    return column < record->cells.count ? record->cells.items[column] : (csv_cell){"", 0};
}

static int lower(char byte) {
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

bool csv_cell_is(csv_cell cell, const char *word) {
    size_t index = 0;
    while (index < cell.length && word[index] && lower(word[index]) == lower(cell.text[index])) {
        index++;
    }
    return index == cell.length && !word[index];
}

char *csv_cell_string(zone *zone, csv_cell cell) {
    char *text = zone_allocate(zone, cell.length + 1, 1);
    for (size_t from = 0, to = 0; text && from < cell.length; from++) {
        text[to++] = (char)(cell.text[from] ? cell.text[from] : ' ');
        from += cell.text[from] == '"' && from + 1 < cell.length && cell.text[from + 1] == '"';
    }
    return text;
}

csv_cell csv_uncommented(csv_cell cell) {
    bool marked = cell.length > 2 && cell.text[0] == '#' && cell.text[1] == ' ';
    return marked ? (csv_cell){cell.text + 2, cell.length - 2} : cell;
}

phrase csv_cell_phrase(csv_cell cell) {
    enum {
        SHOWN = 60
    };
    phrase words;
    (void)snprintf(words.text, sizeof words.text, "%.*s%s",
                   cell.length < SHOWN ? (int)cell.length : SHOWN, cell.text,
                   cell.length > SHOWN ? "..." : "");
    return words;
}

void csv_cell_error(const csv_reader *reader, size_t column, const char *format, ...) {
    ferry_error fault;
    va_list arguments;
    va_start(arguments, format);
    error_format_list(&fault, FERRY_ERROR_FILE, format, arguments);
    va_end(arguments);
    error_format(reader->error, FERRY_ERROR_FILE, "%s, line %zu, column %zu: %s", reader->path,
                 reader->record.line, column + 1, fault.message);
}
