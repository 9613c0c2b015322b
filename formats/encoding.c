#include "formats/encoding.h"

#include "formats/spool.h"

#include <string.h>

size_t utf8_length(const char *at, const char *end) {
    unsigned char lead = (unsigned char)*at;
    size_t length = lead < 0x80   ? 1
                    : lead < 0xc2 ? 0
                    : lead < 0xe0 ? 2
                    : lead < 0xf0 ? 3
                    : lead < 0xf5 ? 4
                                  : 0;
    for (size_t index = 1; index < length; index++) {
        if (at + index == end || ((unsigned char)at[index] & 0xc0) != 0x80) {
            return 0;
        }
    }
    /* Longer forms than are needed, surrogates, and what lies beyond U+10FFFF. */
    unsigned char next = length > 2 ? (unsigned char)at[1] : 0;
    bool barred = (lead == 0xe0 && next < 0xa0) || (lead == 0xed && next >= 0xa0) ||
                  (lead == 0xf0 && next < 0x90) || (lead == 0xf4 && next >= 0x90);
    return barred ? 0 : length;
}

size_t utf8_encode(uint32_t code, char bytes[4]) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    for (size_t index = tail; index > 0; index--, code >>= 6) {
        bytes[index] = (char)(0x80 | (code & 0x3f));
    }
    bytes[0] = (char)(leads[tail] | code);
    return tail + 1;
}

bool encoding_is_utf16(const unsigned char *start, size_t size) {
    return size >= 2 &&
           ((start[0] == 0xff && start[1] == 0xfe) || (start[0] == 0xfe && start[1] == 0xff));
}

static uint32_t utf16_unit(const unsigned char *text, size_t at) {
    size_t high = text[0] == 0xfe ? at : at + 1;
    return (uint32_t)text[high] << 8 | text[high ^ 1];
}

static ferry_status transcode(const unsigned char *text, size_t size, spool *spool,
                              ferry_error *error) {
    for (size_t at = 2; at + 1 < size; at += 2) {
        uint32_t code = utf16_unit(text, at);
        if (code >> 10 == 0x36 && at + 3 < size && utf16_unit(text, at + 2) >> 10 == 0x37) {
            at += 2;
            code = 0x10000 + ((code & 0x3ff) << 10 | (utf16_unit(text, at) & 0x3ff));
        }
        char bytes[4];
        size_t length = utf8_encode(code, bytes);
        TRY(spool_write(spool, bytes, length, error));
    }
    return FERRY_OK;
}

ferry_status encoding_open(source *source, const ferry_hooks *hooks, const char **start,
                           const char **end, ferry_error *error) {
    const unsigned char *text = NULL;
    TRY(source_map(source, &text, error));
    if (encoding_is_utf16(text, (size_t)source->size)) {
        spool spool = spool_start(source->path, hooks);
        TRY(spool_replace(&spool, transcode(text, (size_t)source->size, &spool, error), source,
                          error));
        TRY(source_map(source, &text, error));
    }
    bool marked = source->size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    *start = (const char *)text + (marked ? 3 : 0);
    *end = (const char *)text + source->size;
    return FERRY_OK;
}
