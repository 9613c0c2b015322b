#include "formats/encoding.h"

#include "formats/spool.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

bool encoding_is_utf16(const unsigned char *start, size_t size) {
    return size >= 2 &&
           ((start[0] == 0xff && start[1] == 0xfe) || (start[0] == 0xfe && start[1] == 0xff));
}

static ferry_status transcode(const source *source, const unsigned char *text, spool *spool,
                              ferry_error *error) {
    iconv_t decoder = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)decoder == -1) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: this system cannot read UTF-16; save it as UTF-8",
                    spool->bytes.path);
    }
    size_t size = (size_t)source->size, forgotten = 0;
    char *next = (char *)text;
    ferry_status status = FERRY_OK;
    for (size_t left = size; left && status == FERRY_OK;) {
        char bytes[4096], *end = bytes;
        size_t room = sizeof bytes;
        if (iconv(decoder, &next, &left, &end, &room) == (size_t)-1 && errno != E2BIG) {
            status = FAIL(error, FERRY_ERROR_FILE, "%s: its UTF-16 is damaged at byte %zu",
                          spool->bytes.path, size - left);
        } else {
            status = spool_write(spool, bytes, sizeof bytes - room, error);
        }
        source_forget_behind(source, size - left, &forgotten);
    }
    iconv_close(decoder);
    return status;
}

ferry_status encoding_open(source *source, const ferry_hooks *hooks, const char **start,
                           const char **end, ferry_error *error) {
    const unsigned char *text = NULL;
    TRY(source_map(source, &text, error));
    if (encoding_is_utf16(text, (size_t)source->size)) {
        spool spool = spool_start(source->path, hooks);
        TRY(spool_replace(&spool, transcode(source, text, &spool, error), source, error));
        TRY(source_map(source, &text, error));
    }
    bool marked = source->size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0;
    *start = (const char *)text + (marked ? 3 : 0);
    *end = (const char *)text + source->size;
    return FERRY_OK;
}
