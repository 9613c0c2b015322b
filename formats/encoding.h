/* Text as editors save it. */
#ifndef FERRY_FORMATS_ENCODING_H
#define FERRY_FORMATS_ENCODING_H

#include "formats/file.h"

#include <utf8proc.h>

/* Whether the bytes start with a byte-order mark of UTF-16. */
bool encoding_is_utf16(const unsigned char *start, size_t size);
/* Replaces a source in UTF-16 with UTF-8, and gives its text after any byte-order mark. */
ferry_status encoding_open(source *source, const ferry_hooks *hooks, const char **start,
                           const char **end, ferry_error *error);

/* The length of the well-formed UTF-8 character at `at`, which is before `end`, or 0. */
static inline size_t utf8_length(const char *at, const char *end) {
    utf8proc_int32_t code = 0;
    utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)at, end - at, &code);
    return length > 0 ? (size_t)length : 0;
}

/* How many of the bytes, from the first, are well-formed UTF-8. */
static inline size_t utf8_span(const char *bytes, size_t size) {
    size_t at = 0;
    for (size_t length = 1; at < size && length; at += length) {
        length = utf8_length(bytes + at, bytes + size);
    }
    return at;
}

/* Stores one character, and returns its length. */
static inline size_t utf8_encode(uint32_t code, char bytes[4]) {
    return (size_t)utf8proc_encode_char((utf8proc_int32_t)code, (utf8proc_uint8_t *)bytes);
}

#endif
