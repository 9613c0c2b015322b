#include "formats/json_lines.h"

#include "formats/csv.h"
#include "formats/encoding.h"
#include "formats/gzip.h"
#include "formats/mistaken.h"

#include <string.h>

enum {
    MOST_RESIDENT = 1 << 20
};

void json_lines_error(const json_lines *lines, ferry_error *error, const char *format, ...) {
    ferry_error fault;
    va_list arguments;
    va_start(arguments, format);
    error_format_list(&fault, FERRY_ERROR_FILE, format, arguments);
    va_end(arguments);
    error_format(error, FERRY_ERROR_FILE, "%s, line %zu: %s", lines->text->path, lines->line,
                 fault.message);
}

static void advance(json_lines *lines, const char *to) {
    for (; lines->at < to; lines->at++) {
        if (lines->at - lines->resident > MOST_RESIDENT) {
            source_forget_pages(lines->text);
            lines->resident = lines->at;
        }
        bool ends_pair = lines->at + 1 < lines->end && lines->at[1] == '\n';
        lines->next_line += *lines->at == '\n' || (*lines->at == '\r' && !ends_pair);
    }
}

static bool take(json_lines *lines, const char *text) {
    size_t length = strlen(text);
    bool found = (size_t)(lines->end - lines->at) >= length && !memcmp(lines->at, text, length);
    advance(lines, lines->at + (found ? length : 0));
    return found;
}

/* Files that were joined with cat have a byte-order mark at each start. */
static void take_space(json_lines *lines) {
    while (take(lines, "\n") || take(lines, " ") || take(lines, "\r") || take(lines, "\t") ||
           take(lines, "\xef\xbb\xbf")) {
    }
}

ferry_status json_lines_start(source *source, const ferry_hooks *hooks, json_lines *lines,
                              ferry_error *error) {
    unsigned char start[MISTAKEN_START_SIZE];
    size_t size = source->size < sizeof start ? (size_t)source->size : sizeof start;
    TRY(size ? source_read(source, 0, start, size, error) : FERRY_OK);
    if (mistaken_file(start, size)) {
        return fail_mistaken(source, "not JSON", error);
    }
    if (gzip_recognises(start, size)) {
        TRY(gzip_unpack(source, CSV_MAX_SIZE + 1, hooks, source, error));
    }
    if (source->size > CSV_MAX_SIZE) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is beyond the limit of %d GiB for text",
                    source->path, (int)(CSV_MAX_SIZE >> 30));
    }
    *lines = (json_lines){.text = source, .line = 1, .next_line = 1};
    TRY(encoding_open(source, hooks, &lines->at, &lines->end, error));
    lines->resident = lines->at;
    take_space(lines);
    json_lines inside = *lines;
    inside.in_array = take(&inside, "[");
    take_space(&inside);
    if (inside.in_array && inside.at < inside.end && (*inside.at == '{' || *inside.at == ']')) {
        *lines = inside;
    }
    return FERRY_OK;
}

void json_lines_allow_values(json_lines *lines) {
    lines->has_values = !lines->in_array && lines->at < lines->end && *lines->at == '[';
    json_reader first = {lines->at, lines->end, lines->text};
    if (lines->has_values && !json_check_value(&first)) {
        json_lines after = *lines;
        after.at = first.at;
        take_space(&after);
        lines->in_array = after.at == after.end && take(lines, "[");
    }
}

static ferry_status refuse_row(const json_lines *lines, json_reader stop, const char *fault,
                               ferry_error *error) {
    size_t left = (size_t)(stop.end - stop.at);
    if ((left >= 3 && !memcmp(stop.at, "NaN", 3)) ||
        (left >= 8 && !memcmp(stop.at, "Infinity", 8))) {
        return FAIL_LINE(lines, error, "NaN and Infinity are not finite numbers");
    }
    json_lines ahead = *lines;
    advance(&ahead, stop.at);
    if (!left) {
        return FAIL_LINE(lines, error, "the file ends inside this row");
    }
    if (ahead.next_line == lines->line) {
        return FAIL_LINE(lines, error, "this is not JSON: %s at byte %zu of the row", fault,
                         (size_t)(stop.at - lines->at) + 1);
    }
    return FAIL_LINE(lines, error, "this row does not end, or is not JSON: %s on line %zu", fault,
                     ahead.next_line);
}

ferry_status json_lines_next(json_lines *lines, json_reader *row, ferry_error *error) {
    *row = (json_reader){0};
    take_space(lines);
    (void)take(lines, ",");
    take_space(lines);
    if (lines->in_array && take(lines, "]")) {
        lines->in_array = false;
        take_space(lines);
    }
    lines->line = lines->next_line;
    if (lines->at == lines->end) {
        source_forget_pages(lines->text);
        return lines->in_array ? FAIL_LINE(lines, error, "the file ends inside the list of rows")
                               : FERRY_OK;
    }
    if (*lines->at != '{' && !lines->has_values) {
        return FAIL_LINE(lines, error, "a row must be a JSON object, which starts with '{'");
    }
    json_reader value = {lines->at, lines->end, lines->text};
    const char *fault = json_check_value(&value);
    if (fault) {
        return refuse_row(lines, value, fault, error);
    }
    *row = (json_reader){lines->at + !lines->has_values, value.at, lines->text};
    advance(lines, value.at);
    return FERRY_OK;
}
