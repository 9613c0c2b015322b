#include "formats/json.h"

#include "formats/csv_number.h"
#include "formats/encoding.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_DEPTH = 64,
    MOST_RESIDENT = 1 << 21
};

#define ESCAPED "\"\\\b\f\n\r\t/"
#define ESCAPES "\"\\bfnrt/"

/* ---- Characters ---- */

/* After a move from `from`. */
static void drop_passed(const json_reader *reader, const char *from) {
    if (reader->file && (uintptr_t)from / MOST_RESIDENT != (uintptr_t)reader->at / MOST_RESIDENT) {
        source_forget_pages(reader->file);
    }
}

static inline bool take(json_reader *reader, const char *choices) {
    for (; *choices && reader->at < reader->end; choices++) {
        if (*reader->at == *choices) {
            reader->at++;
            return true;
        }
    }
    return false;
}

static bool take_word(json_reader *reader, const char *word) {
    size_t length = strlen(word);
    bool found =
        (size_t)(reader->end - reader->at) >= length && memcmp(reader->at, word, length) == 0;
    reader->at += found ? length : 0;
    return found;
}

static void take_space(json_reader *reader) {
    const char *at = reader->at;
    while (at < reader->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    reader->at = at;
}

static bool take_mark(json_reader *reader, const char *choices) {
    take_space(reader);
    return take(reader, choices);
}

/* Four hexadecimal digits, or else -1. */
static int32_t take_unit(json_reader *reader) {
    int32_t unit = 0;
    for (int digit = 0; digit < 4; digit++) {
        if (!take(reader, "0123456789abcdefABCDEF")) {
            return -1;
        }
        char character = reader->at[-1];
        unit = unit << 4 | (character <= '9' ? character - '0' : (character | 0x20) - 'a' + 10);
    }
    return unit;
}

/* What follows a backslash, or -1 for a bad escape. */
static int32_t take_escape(json_reader *reader) {
    if (take(reader, ESCAPES)) {
        const char *escapes = ESCAPES;
        return ESCAPED[strchr(escapes, reader->at[-1]) - escapes];
    }
    int32_t high = take(reader, "u") ? take_unit(reader) : -1;
    if (high < 0xd800 || high > 0xdfff) {
        return high;
    }
    int32_t low = high < 0xdc00 && take_word(reader, "\\u") ? take_unit(reader) : 0;
    return low >= 0xdc00 && low <= 0xdfff ? 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)) : -1;
}

/* Of a string. It gives the length, or 0 for a malformed one. */
static size_t take_character(json_reader *reader, char bytes[4]) {
    if (take(reader, "\\")) {
        int32_t code = take_escape(reader);
        return code < 0 ? 0 : utf8_encode((uint32_t)code, bytes);
    }
    bool allowed = reader->at < reader->end && (unsigned char)*reader->at >= ' ';
    size_t length = allowed ? utf8_length(reader->at, reader->end) : 0;
    memcpy(bytes, reader->at, length);
    reader->at += length;
    return length;
}

/* How many of a string's next bytes, up to `most`, are ASCII that stands for itself. */
static size_t count_plain(const json_reader *reader, size_t most) {
    size_t left = (size_t)(reader->end - reader->at), count = 0;
    const signed char *bytes = (const signed char *)reader->at;
    most = most < left ? most : left;
    while (count < most && bytes[count] >= ' ' && bytes[count] != '"' && bytes[count] != '\\') {
        count++;
    }
    return count;
}

/* From after the opening quote. */
static bool take_string(json_reader *reader, bool allows_nul) {
    for (const char *from = reader->at;;) {
        char bytes[4];
        drop_passed(reader, from);
        from = reader->at;
        reader->at += count_plain(reader, MOST_RESIDENT);
        if (take(reader, "\"")) {
            return true;
        }
        if (!take_character(reader, bytes) || (!*bytes && !allows_nul)) {
            return false;
        }
    }
}

static bool take_digits(json_reader *reader) {
    const char *start = reader->at;
    while (reader->at < reader->end && *reader->at >= '0' && *reader->at <= '9') {
        reader->at++;
    }
    return reader->at > start;
}

static bool take_number(json_reader *reader) {
    (void)take(reader, "-");
    if ((!take(reader, "0") && !take_digits(reader)) ||
        (take(reader, ".") && !take_digits(reader))) {
        return false;
    }
    return !take(reader, "eE") || ((void)take(reader, "+-"), take_digits(reader));
}

/* ---- Values. Each gives a fault, or NULL. ---- */

static const char *take_value(json_reader *reader, bool allows_nul, int depth);

static const char *take_items(json_reader *reader, bool named, bool allows_nul, int depth) {
    const char *closing = named ? "}" : "]";
    if (take_mark(reader, closing)) {
        return NULL;
    }
    const char *from = reader->at;
    do {
        drop_passed(reader, from);
        from = reader->at;
        if (named && !(take_mark(reader, "\"") && take_string(reader, allows_nul) &&
                       take_mark(reader, ":"))) {
            return "a name and a colon are expected";
        }
        const char *fault = take_value(reader, allows_nul, depth);
        if (fault) {
            return fault;
        }
    } while (take_mark(reader, ","));
    return take(reader, closing) ? NULL : "a comma or a closing bracket is expected";
}

static const char *take_value(json_reader *reader, bool allows_nul, int depth) {
    if (take_mark(reader, "{[")) {
        return depth < MAX_DEPTH ? take_items(reader, reader->at[-1] == '{', allows_nul, depth + 1)
                                 : "values nest too deeply";
    }
    if (take(reader, "\"")) {
        if (take_string(reader, allows_nul)) {
            return NULL;
        }
        bool is_ascii = reader->at == reader->end || (unsigned char)*reader->at < 0x80;
        return is_ascii || utf8_length(reader->at, reader->end) ? "a string is malformed"
                                                                : "a string is not UTF-8";
    }
    bool taken = take_word(reader, "true") || take_word(reader, "false") ||
                 take_word(reader, "null") || take_number(reader);
    return taken ? NULL : "a value is expected";
}

const char *json_check_value(json_reader *reader) {
    return take_value(reader, true, 0);
}

const char *json_check(json_reader *reader) {
    const char *fault = take_value(reader, false, 0);
    if (fault) {
        return fault;
    }
    take_space(reader);
    return reader->at < reader->end ? "the end is expected" : NULL;
}

json_reader json_take(json_reader *reader) {
    const char *from = reader->at;
    (void)take_mark(reader, ":");
    take_space(reader);
    const char *start = reader->at;
    (void)take_value(reader, true, 0);
    drop_passed(reader, from);
    return (json_reader){start, reader->at, reader->file};
}

void json_skip(json_reader *reader) {
    (void)json_take(reader);
}

bool json_enter(json_reader *reader, char bracket) {
    (void)take_mark(reader, ":");
    if (take_mark(reader, (const char[]){bracket, '\0'})) {
        return true;
    }
    json_skip(reader);
    return false;
}

bool json_next(json_reader *reader) {
    const char *from = reader->at;
    (void)take_mark(reader, ",");
    bool more = !take_mark(reader, "]}");
    drop_passed(reader, from);
    return more;
}

char json_kind(json_reader value) {
    return (char)(value.at < value.end && *value.at != 'n' ? *value.at : '\0');
}

bool json_copy_text(json_reader value, char *bytes, size_t most, size_t *size) {
    *size = 0;
    if (!take(&value, "\"")) {
        return false;
    }
    for (;;) {
        size_t length = count_plain(&value, most - *size);
        memcpy(bytes + *size, value.at, length);
        value.at += length;
        *size += length;
        if (take(&value, "\"")) {
            return true;
        }
        char character[4];
        length = take_character(&value, character);
        if (!length || length > most - *size) {
            return false;
        }
        memcpy(bytes + *size, character, length);
        *size += length;
    }
}

bool json_is(json_reader value, const char *word) {
    char bytes[JSON_LONGEST_WORD];
    size_t size = 0;
    return json_copy_text(value, bytes, sizeof bytes, &size) && size == strlen(word) &&
           memcmp(bytes, word, size) == 0;
}

void json_find_members(json_reader *object, const char *const *names, size_t count,
                       json_reader *values) {
    memset(values, 0, count * sizeof *values);
    while (json_next(object)) {
        json_reader name = json_take(object), value = json_take(object);
        for (size_t index = 0; index < count; index++) {
            values[index] = json_is(name, names[index]) ? value : values[index];
        }
    }
}

json_reader json_member(json_reader object, const char *name) {
    json_reader value = {0};
    if (take(&object, "{")) {
        json_find_members(&object, &name, 1, &value);
    }
    return value;
}

const char *json_read_string(json_reader *reader, zone *zone) {
    json_reader value = json_take(reader);
    size_t most = (size_t)(value.end - value.at), size = 0;
    char *string = json_kind(value) == '"' ? ZONE_ARRAY(zone, char, most) : NULL;
    return string && json_copy_text(value, string, most, &size) && strlen(string) == size ? string
                                                                                          : NULL;
}

bool json_read_count(json_reader *reader, int64_t *count) {
    json_reader value = json_take(reader);
    *count = 0;
    for (const char *digit = value.at; digit < value.end; digit++) {
        if (*digit < '0' || *digit > '9' || __builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, *digit - '0', count)) {
            return false;
        }
    }
    return true;
}

bool json_read_real(json_reader *reader, double *number) {
    json_reader value = json_take(reader);
    return value.at < value.end && !strchr("tf", *value.at) &&
           csv_number((csv_cell){value.at, (size_t)(value.end - value.at)}, '.', number);
}

bool json_read_bool(json_reader *reader, bool *truth) {
    json_reader value = json_take(reader);
    *truth = take(&value, "t");
    return *truth || take(&value, "f");
}

/* ---- Writing ---- */

static void put_bytes(zone *zone, json_text *text, const char *bytes, size_t count) {
    for (size_t at = 0; at < count && !zone->failed; at++) {
        (void)VECTOR_PUSH(zone, text, bytes[at]);
    }
}

void json_put(zone *zone, json_text *text, const char *literal) {
    put_bytes(zone, text, literal, strlen(literal));
}

void json_put_count(zone *zone, json_text *text, uint64_t count) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, count);
    json_put(zone, text, digits);
}

static void put_number(zone *zone, json_text *text, double number, bool is_float) {
    static const char plain[] = "0123456789e+-";
    char digits[32];
    double read = NAN;
    for (int precision = FLT_DIG;
         precision <= DBL_DECIMAL_DIG && (is_float ? (float)read : read) != number; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, number);
        char *mark = digits + strspn(digits, plain); /* the locale's, which may be several bytes */
        if (*mark) {
            const char *rest = mark + strcspn(mark, plain);
            memmove(mark + 1, rest, strlen(rest) + 1);
            *mark = '.';
        }
        (void)csv_number((csv_cell){digits, strlen(digits)}, '.', &read);
    }
    json_put(zone, text, digits);
}

void json_put_float(zone *zone, json_text *text, float number) {
    put_number(zone, text, number, true);
}

void json_put_real(zone *zone, json_text *text, double number) {
    put_number(zone, text, number, false);
}

bool json_put_string(zone *zone, json_text *text, const char *string) {
    const char *escaped = ESCAPED;
    const char *end = string + strlen(string);
    json_put(zone, text, "\"");
    for (size_t length = 0; string < end; string += length) {
        length = utf8_length(string, end);
        const char *special = *string == '/' ? NULL : strchr(escaped, *string);
        char escape[8];
        if (!length) {
            return false;
        }
        if (special) {
            put_bytes(zone, text, (const char[]){'\\', ESCAPES[special - escaped]}, 2);
        } else if ((unsigned char)*string < ' ') {
            (void)snprintf(escape, sizeof escape, "\\u%04X", (unsigned char)*string);
            json_put(zone, text, escape);
        } else {
            put_bytes(zone, text, string, length);
        }
    }
    json_put(zone, text, "\"");
    return true;
}
