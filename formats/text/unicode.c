#include "formats/text/unicode.h"

#include "formats/encoding.h"

#include <string.h>

enum {
    FIRST_MARK = 0x300,
    LONGEST_DECOMPOSITION = 4,
    COMBINING_CLASSES = 256
};

static size_t decode(const char *bytes, size_t size, int32_t *code) {
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)bytes, (utf8proc_ssize_t)size, code);
    return length > 0 ? (size_t)length : 1;
}

static bool is_space(int32_t code, space_kind kind) {
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP) ||
           (code >= '\t' && code <= '\r') || code == 0x85 ||
           (kind == PYTHON_SPACE && code >= 0x1c && code <= 0x1f);
}

size_t leading_space(const char *bytes, size_t size, space_kind kind) {
    size_t at = 0;
    for (int32_t code = 0; at < size;) {
        size_t length = decode(bytes + at, size - at, &code);
        if (!is_space(code, kind)) {
            break;
        }
        at += length;
    }
    return at;
}

size_t trailing_space(const char *bytes, size_t size, space_kind kind) {
    size_t end = size;
    for (size_t start = size; start-- > 0;) {
        if ((bytes[start] & 0xc0) != 0x80) {
            if (!leading_space(bytes + start, end - start, kind)) {
                break;
            }
            end = start;
        }
    }
    return size - end;
}

/* ---- Composition ---- */

/* `tokenizers` composes by Unicode 9, so it leaves alone the marks and composites that came later.
 * These ranges hold those up to Unicode 17, and U+11A7, which utf8proc takes for a part of a
 * syllable. */
static bool is_left_alone(int32_t code) {
    static const int32_t ranges[][2] = {
        {0x7fd, 0x7fd},     {0x897, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
        {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},
        {0x1715, 0x1715},   {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},
        {0x105c0, 0x105ff}, {0x10d00, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b},
        {0x11380, 0x113ff}, {0x1145e, 0x1145e}, {0x11800, 0x11aff}, {0x11d00, 0x11fff},
        {0x16100, 0x1613f}, {0x16d40, 0x16d7f}, {0x16ff0, 0x16ff1}, {0x1e030, 0x1e7ff}};
    size_t index = 0;
    while (index < COUNT_OF(ranges) && ranges[index][1] < code) {
        index++;
    }
    return index < COUNT_OF(ranges) && ranges[index][0] <= code;
}

/* Whether it may compose with, or move in front of, what comes before it. */
static bool attaches(int32_t code) {
    if (code < FIRST_MARK) {
        return false;
    }
    utf8proc_category_t category = utf8proc_category(code);
    bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
    bool ends_syllable = code >= 0x1161 && code <= 0x11c2;
    return (is_mark || ends_syllable) && !is_left_alone(code);
}

static size_t class_of(int32_t code) {
    return (size_t)utf8proc_get_property(code)->combining_class;
}

/* A counting sort, since utf8proc's own takes quadratic time. */
static void sort_marks(int32_t *marks, size_t count, int32_t *sorted) {
    size_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t at = 0; at < count; at++) {
        starts[class_of(marks[at]) + 1]++;
    }
    for (size_t at = 1; at < COMBINING_CLASSES; at++) {
        starts[at] += starts[at - 1];
    }
    for (size_t at = 0; at < count; at++) {
        sorted[starts[class_of(marks[at])]++] = marks[at];
    }
    memcpy(marks, sorted, count * sizeof *marks);
}

/* A cluster is a character with all that attach to it. */
static void compose_cluster(zone *zone, composer *composer, passage cluster) {
    size_t count = 0;
    for (size_t at = 0; at < cluster.size;) {
        int32_t code = 0;
        at += decode(cluster.bytes + at, cluster.size - at, &code);
        if (!VECTOR_RESERVE(zone, &composer->codes, count + LONGEST_DECOMPOSITION + 1)) {
            return;
        }
        count += (size_t)utf8proc_decompose_char(code, composer->codes.items + count,
                                                 LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    }
    int32_t *codes = composer->codes.items;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && class_of(codes[end])) {
            end++;
        }
        if (end - start > 1 && VECTOR_RESERVE(zone, &composer->sorted, end - start)) {
            sort_marks(codes + start, end - start, composer->sorted.items);
        }
    }
    utf8proc_ssize_t size =
        utf8proc_reencode(codes, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    draft_add(zone, &composer->text, (const char *)codes, (size_t)size, passage_marks(cluster));
}

passage compose(zone *zone, composer *composer, passage text) {
    size_t plain = 0;
    while (plain < text.size && (unsigned char)text.bytes[plain] < 0xc0 + (FIRST_MARK >> 6)) {
        plain++;
    }
    if (plain == text.size) {
        return text;
    }
    composer->text.size = 0;
    for (size_t start = 0, end = 0; start < text.size && !zone->failed; start = end) {
        int32_t first = 0, next = 0;
        size_t length = decode(text.bytes + start, text.size - start, &first);
        bool alone = first <= ' ' || is_left_alone(first); /* so a turn's heading keeps its marks */
        for (end = start + length; !alone && end < text.size;) {
            size_t more = decode(text.bytes + end, text.size - end, &next);
            if (!attaches(next)) {
                break;
            }
            end += more;
        }
        if (alone || (first < FIRST_MARK && end == start + length)) {
            draft_add(zone, &composer->text, text.bytes + start, length, text.marks[start]);
        } else {
            compose_cluster(zone, composer, passage_part(text, start, end));
        }
    }
    return draft_passage(&composer->text);
}
