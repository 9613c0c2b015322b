/* Reading an assignment table. */
#include "base/float_mode.h"
#include "formats/assignment.h"
#include "formats/encoding.h"

#include <string.h>
#include <strings.h>

typedef struct reader {
    ferry_assignment *table;
    const char *at, *end;
    size_t line;
    const char *entry; /* that the lines are for now, or NULL for all */
    text_buffer scratch;
    ferry_error *error;
} reader;

typedef struct word {
    const char *text;
    bool quoted; /* so it is no keyword */
} word;

enum {
    MOST_WORDS = 3
};

PRINTF_LIKE(2) static void describe_fault(const reader *reader, const char *format, ...) {
    ferry_error why;
    va_list arguments;
    va_start(arguments, format);
    error_format_list(&why, FERRY_ERROR_FILE, format, arguments);
    va_end(arguments);
    error_format(reader->error, FERRY_ERROR_FILE, "%s, line %zu: %s", reader->table->name,
                 reader->line, why.message);
}

#define FAIL_LINE(reader, ...) (describe_fault((reader), __VA_ARGS__), FERRY_ERROR_FILE)

/* ---- Words ---- */

static bool skip(reader *reader, const char *text) {
    size_t length = strlen(text);
    bool found = (size_t)(reader->end - reader->at) >= length && !memcmp(reader->at, text, length);
    reader->at += found ? length : 0;
    return found;
}

/* Beside spaces and tabs, what pasting and joining files bring: the no-break, narrow, zero-width
 * and ideographic spaces, a byte-order mark, a form feed and DOS's end of file. */
static bool skip_blank(reader *reader) {
    static const char *const blanks[] = {" ",      "\t",     "\u00a0", "\xa0", "\u202f",
                                         "\u200b", "\u3000", "\ufeff", "\f",   "\x1a"};
    for (size_t at = 0; at < COUNT_OF(blanks); at++) {
        if (skip(reader, blanks[at])) {
            return true;
        }
    }
    return false;
}

static bool at_line_end(const reader *reader) {
    return reader->at == reader->end || *reader->at == '\n' || *reader->at == '\r';
}

/* The quote that closes the one here, or NULL. Editors curl them, in UTF-8 or Windows-1252. */
static const char *skip_opening_quote(reader *reader) {
    static const char *const pairs[][2] = {{"\"", "\""},         {"'", "'"},
                                           {"\u201c", "\u201d"}, {"\u2018", "\u2019"},
                                           {"\x93", "\x94"},     {"\x91", "\x92"}};
    for (size_t at = 0; at < COUNT_OF(pairs); at++) {
        if (skip(reader, pairs[at][0])) {
            return pairs[at][1];
        }
    }
    return NULL;
}

static void keep(reader *reader, const char *bytes, size_t count) {
    for (size_t at = 0; at < count; at++) {
        (void)VECTOR_PUSH(&reader->table->zone, &reader->scratch, bytes[at]);
    }
}

/* A byte that is not UTF-8 is taken for Latin-1. */
static ferry_status take_character(reader *reader) {
    unsigned char first = (unsigned char)*reader->at;
    if (first < ' ' && first != '\t') {
        return FAIL_LINE(reader, "it holds the byte 0x%02x, which is not text; save it as UTF-8",
                         first);
    }
    size_t length = utf8_length(reader->at, reader->end);
    char bytes[4];
    keep(reader, length ? reader->at : bytes, length ? length : utf8_encode(first, bytes));
    reader->at += length ? length : 1;
    return FERRY_OK;
}

static int hex_digit(const reader *reader, ptrdiff_t ahead) {
    static const char digits[] = "0123456789abcdef0123456789ABCDEF";
    const char *found = reader->end - reader->at > ahead && reader->at[ahead]
                            ? strchr(digits, reader->at[ahead])
                            : NULL;
    return found ? (int)(found - digits) % 16 : -1;
}

static ferry_status take_escape(reader *reader) {
    if (skip(reader, "\\") || skip(reader, "\"") || skip(reader, "'")) {
        keep(reader, reader->at - 1, 1);
        return FERRY_OK;
    }
    int high = hex_digit(reader, 1), low = hex_digit(reader, 2);
    if (!skip(reader, "x") || high < 0 || low < 0 || high + low == 0) {
        return FAIL_LINE(reader, "in quotes, \\ goes before \\, a quote, or x and two hex digits "
                                 "that are not 00");
    }
    reader->at += 2;
    keep(reader, &(char){(char)(high * 16 + low)}, 1);
    return FERRY_OK;
}

static ferry_status take_word(reader *reader, word *word) {
    const char *closing = skip_opening_quote(reader);
    reader->scratch.count = 0;
    while (closing ? !skip(reader, closing) : !at_line_end(reader) && !skip_blank(reader)) {
        if (at_line_end(reader)) {
            return FAIL_LINE(reader, "a quote is not closed");
        }
        TRY(closing && skip(reader, "\\") ? take_escape(reader) : take_character(reader));
    }
    keep(reader, "", 1);
    zone *zone = &reader->table->zone;
    *word = (struct word){zone->failed ? NULL : zone_string(zone, reader->scratch.items),
                          closing != NULL};
    return word->text ? FERRY_OK : FAIL_MEMORY(reader->error);
}

/* Stops before the line's end, or after one word too many. */
static ferry_status take_words(reader *reader, word words[MOST_WORDS + 1], size_t *count) {
    while (!at_line_end(reader) && *count <= MOST_WORDS) {
        if (*reader->at == '#') {
            /* A NUL means UTF-16 without its mark, in which this comment would seem to be all. */
            while (!at_line_end(reader) && *reader->at) {
                reader->at++;
            }
        } else if (!skip_blank(reader)) {
            TRY(take_word(reader, &words[(*count)++]));
        }
    }
    return FERRY_OK;
}

/* ---- Lines ---- */

static bool is_keyword(const word *word, const char *keyword) {
    return !word->quoted && strcasecmp(word->text, keyword) == 0;
}

static ferry_status check_version(const reader *reader, const char *text) {
    if (!*text || text[strspn(text, "0123456789")]) {
        return FAIL_LINE(reader,
                         "the version '%s' is no number; for a node called version, write "
                         "'node version DEVICE'",
                         text);
    }
    text += strspn(text, "0");
    return text[0] == '0' + ASSIGNMENT_VERSION && !text[1]
               ? FERRY_OK
               : FAIL_LINE(reader, "the table has version %s, and this Ferry reads version %d",
                           *text ? text : "0", ASSIGNMENT_VERSION);
}

static ferry_status take_line(reader *reader) {
    static const char *const kinds[] = {[PIN_NODE] = "node", [PIN_OP] = "op", [PIN_COPY] = "copy"};
    word words[MOST_WORDS + 1];
    size_t count = 0;
    TRY(take_words(reader, words, &count));
    if (count == 0) {
        return FERRY_OK;
    }
    if (count == 2 && is_keyword(&words[0], "version")) {
        return check_version(reader, words[1].text);
    }
    if (count == 2 && is_keyword(&words[0], "entry")) {
        reader->entry = is_keyword(&words[1], "*") ? NULL : words[1].text;
        return FERRY_OK;
    }
    pin_kind kind = PIN_ANY;
    for (int at = PIN_NODE; count == 3 && at <= PIN_COPY; at++) {
        kind = is_keyword(&words[0], kinds[at]) ? (pin_kind)at : kind;
    }
    if (count == 1) {
        return FAIL_LINE(reader, "'%s' needs a space and a device after it", words[0].text);
    }
    if (count != 2 && kind == PIN_ANY) {
        return FAIL_LINE(reader,
                         "expected 'PATTERN DEVICE' or 'node NAME DEVICE', not '%s %s %s%s'; "
                         "put a name with spaces in quotes, and # before a comment",
                         words[0].text, words[1].text, words[2].text, count > 3 ? " ..." : "");
    }
    pin_request request = {kind, words[count - 2].text, words[count - 1].text, reader->entry,
                           reader->line};
    return VECTOR_PUSH(&reader->table->zone, &reader->table->requests, request)
               ? FERRY_OK
               : FAIL_MEMORY(reader->error);
}

static ferry_status read_table(ferry_assignment *table, source *source, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    reader reader = {.table = table, .line = 1, .error = error};
    table->name = zone_string(&table->zone, source->path);
    if (!table->name) {
        return FAIL_MEMORY(error);
    }
    if (source->size > MAX_ASSIGNMENT_SIZE) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is beyond the limit of 256 MiB for an assignment table", table->name);
    }
    TRY(encoding_open(source, &table->hooks, &reader.at, &reader.end, error));
    for (; reader.at < reader.end; reader.line++) {
        TRY(take_line(&reader));
        (void)(skip(&reader, "\r\r\n") || skip(&reader, "\r\n") || skip(&reader, "\n") ||
               skip(&reader, "\r"));
    }
    if (!table->requests.count) {
        log_message(&table->hooks, FERRY_LOG_WARNING, "%s puts no node on any device", table->name);
    }
    return FERRY_OK;
}

/* ---- Tables ---- */

static ferry_status create(const ferry_hooks *given, ferry_assignment **table, ferry_error *error) {
    ferry_hooks hooks;
    TRY(hooks_read(given, &hooks, error));
    *table = heap_allocate_zeroed(&hooks, 1, sizeof **table);
    if (!*table) {
        return FAIL_MEMORY(error);
    }
    (*table)->hooks = hooks;
    (*table)->zone.hooks = &(*table)->hooks;
    return FERRY_OK;
}

/* `status` is that of opening the source. */
static ferry_status finish(ferry_status status, source *source, ferry_assignment **table,
                           ferry_error *error) {
    status = status == FERRY_OK ? read_table(*table, source, error) : status;
    source_close(source);
    if (status != FERRY_OK) {
        ferry_assignment_destroy(*table);
        *table = NULL;
    }
    return status;
}

ferry_status ferry_assignment_load(const char *path, const ferry_hooks *hooks,
                                   ferry_assignment **table, ferry_error *error) {
    TRY(NOT_NULL(table, error));
    *table = NULL;
    if (!path) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the table's path is NULL");
    }
    TRY(create(hooks, table, error));
    source source = {0};
    return finish(source_open(path, &(*table)->hooks, &source, error), &source, table, error);
}

ferry_status ferry_assignment_parse(const void *bytes, size_t size, const ferry_hooks *hooks,
                                    ferry_assignment **table, ferry_error *error) {
    TRY(NOT_NULL(table, error));
    *table = NULL;
    TRY(LIST_NOT_NULL(bytes, size, error));
    TRY(create(hooks, table, error));
    source source = source_in_memory("the assignment table", bytes ? bytes : "", size);
    return finish(FERRY_OK, &source, table, error);
}

void ferry_assignment_destroy(ferry_assignment *table) {
    if (table) {
        ferry_hooks hooks = table->hooks;
        zone_release(&table->zone);
        heap_free(&hooks, table);
    }
}
