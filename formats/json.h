/* As much of JSON as a safetensors header and a model's metadata need, in a zone. jansson will not
 * do in the library: it cannot use the caller's allocator, and its reader drops characters when an
 * allocation fails. */
#ifndef FERRY_FORMATS_JSON_H
#define FERRY_FORMATS_JSON_H

#include "base/zone.h"

/* ---- Reading ---- */

typedef struct json_reader {
    const char *at, *end;
    /* The mapped file that holds the text, or NULL. Its pages are dropped as they are passed. */
    const struct source *file;
} json_reader;

/* NULL if the text is one well-formed value. Otherwise the fault, which is at `reader->at`. The
 * calls below are only for text that has passed. */
const char *json_check(json_reader *reader);
/* The same for a value that other text may follow. It leaves `reader->at` after the value. This one
 * lets a string hold NUL, which json_read_string cannot give. */
const char *json_check_value(json_reader *reader);

/* Each takes the next value. One of another kind is passed over, and gives false or NULL. */
bool json_enter(json_reader *reader, char bracket);
const char *json_read_string(json_reader *reader, zone *zone); /* also NULL when out of memory */
bool json_read_count(json_reader *reader, int64_t *count);     /* a whole number, from 0 */
bool json_read_real(json_reader *reader, double *number);
bool json_read_bool(json_reader *reader, bool *truth);
void json_skip(json_reader *reader);

/* Whether the array or object that was entered has another item. If not, it is left. A member of an
 * object is then read as a string and a value. */
bool json_next(json_reader *reader);

/* ---- Values as readers of their own. A zeroed reader is a value that is absent. ---- */

enum {
    JSON_LONGEST_WORD = 128
};

/* Passes over the next value, and gives it. */
json_reader json_take(json_reader *reader);
/* A value's first character, such as '[' or 't', or 0 if it is null or absent. */
char json_kind(json_reader value);
/* Whether it is this string, of at most JSON_LONGEST_WORD bytes. */
bool json_is(json_reader value, const char *word);
/* Decodes as many whole characters of a string as fit in `most` bytes, and tells if that is all. */
bool json_copy_text(json_reader value, char *bytes, size_t most, size_t *size);
/* Takes the rest of an object that was entered, and gives the value of each name. */
void json_find_members(json_reader *object, const char *const *names, size_t count,
                       json_reader *values);
/* Absent too where `object` is of another kind. */
json_reader json_member(json_reader object, const char *name);

/* ---- Writing. A lack of memory shows in the zone. ---- */

typedef VECTOR(char) json_text;

void json_put(zone *zone, json_text *text, const char *literal);
void json_put_count(zone *zone, json_text *text, uint64_t count);
void json_put_float(zone *zone, json_text *text, float number); /* finite; reads back the same */
void json_put_real(zone *zone, json_text *text, double number); /* likewise */
/* False unless it is UTF-8. */
bool json_put_string(zone *zone, json_text *text, const char *string);

#endif
