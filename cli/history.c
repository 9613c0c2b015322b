#include "cli/history.h"

#include <stdlib.h>

enum {
    MOST_RECENT = 4096
};

/* Where the file cannot take them, they stay in memory. */
static void put_away(history *history) {
    FILE *file = history->earlier = history->earlier ? history->earlier : tmpfile();
    if (file && !ferror(file) && json_dumpf(history->recent, file, JSON_STYLE | JSON_EMBED) == 0 &&
        fputs(", ", file) >= 0 && fflush(file) == 0) {
        history->size = ftello(file);
        (void)json_array_clear(history->recent);
    }
}

void history_add(history *history, double number) {
    size_t count = json_array_size(history->recent);
    if (count && count % MOST_RECENT == 0) {
        put_away(history);
    }
    history->recent = json_add(history->recent, json_number(number));
}

static bool print_earlier(const history *history) {
    char text[4096];
    bool whole = !history->size || fseeko(history->earlier, 0, SEEK_SET) == 0;
    for (off_t left = history->size; whole && left > 0; left -= (off_t)sizeof text) {
        size_t size = left < (off_t)sizeof text ? (size_t)left : sizeof text;
        whole = fread(text, 1, size, history->earlier) == size;
        print("%.*s", whole ? (int)size : 0, text);
    }
    return whole;
}

ferry_status print_json_with(const char *key, const history *history, json_t *object,
                             ferry_error *error) {
    char *recent = history->recent ? json_dumps(history->recent, JSON_STYLE) : NULL;
    char *others = object ? json_dumps(object, JSON_STYLE | JSON_EMBED) : NULL;
    json_decref(object);
    ferry_status status = FERRY_OK;
    if (!recent || !others) {
        status = COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
    } else {
        print("{\"%s\": [", key);
        status = print_earlier(history) ? FERRY_OK
                                        : COMPLAIN(error, FERRY_ERROR_FILE,
                                                   "cannot read the temporary file of %s", key);
        print("%s, %s}\n", recent + 1, others);
    }
    free(recent);
    free(others);
    return status;
}

void history_release(history *history) {
    json_decref(history->recent);
    if (history->earlier) {
        (void)fclose(history->earlier);
    }
}
