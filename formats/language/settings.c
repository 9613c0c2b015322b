#include "formats/language/settings.h"

#include "formats/folder.h"

#include <float.h>
#include <string.h>

enum {
    LONGEST_SPELLING = 48,
    LARGEST_SIZE = 1 << 30
};

static void put(settings *settings, setting item) {
    settings_file *file = settings->file;
    bool added = !file->zone->failed && VECTOR_PUSH(file->zone, &settings->list, item);
    if (!added && file->status == FERRY_OK) {
        file->status = FAIL_MEMORY(file->error);
    }
}

settings settings_of_json(settings_file *file, const char *section, json_reader object) {
    settings made = {file, .section = section};
    for (bool entered = json_enter(&object, '{'); entered && json_next(&object);) {
        setting item = {.key = json_read_string(&object, file->zone)};
        json_reader text = json_take(&object), number = text;
        int length = (int)(text.end - text.at);
        item.json = text;
        item.asked = *text.at == 'n'; /* null, which is as good as absent */
        item.spelling =
            item.asked        ? NULL
            : *text.at == '{' ? "an object"
            : *text.at == '['
                ? "a list"
                : zone_format(file->zone, "%.*s",
                              length < LONGEST_SPELLING ? length : LONGEST_SPELLING, text.at);
        if (!json_read_real(&number, &item.number)) {
            item.number = *text.at == 't' ? 1 : *text.at == 'f' ? 0 : NAN;
        }
        item.text = json_read_string(&text, file->zone);
        put(&made, item);
    }
    return made;
}

settings settings_of_gguf(settings_file *file, const char *section, const gguf *header) {
    settings made = {file, .section = section};
    size_t length = strlen(section);
    for (size_t at = 0; at < header->values.count; at++) {
        const gguf_value *value = &header->values.items[at];
        if (strncmp(value->key, section, length) != 0 || value->key[length] != '.') {
            continue;
        }
        bool is_number = !value->text && value->kind != GGUF_ARRAY;
        setting item = {value->key + length + 1,
                        value->text
                            ? zone_format(file->zone, "\"%.*s\"", LONGEST_SPELLING, value->text)
                        : is_number ? zone_format(file->zone, "%g", value->real)
                                    : "a list",
                        value->text, .number = is_number ? value->real : NAN};
        put(&made, item);
    }
    return made;
}

/* Of a key that comes twice, the last counts. */
const setting *settings_find(settings *settings, const char *key) {
    const setting *found = NULL;
    for (size_t at = 0; at < settings->list.count; at++) {
        setting *item = &settings->list.items[at];
        if (strcmp(item->key, key) == 0) {
            item->asked = true;
            found = item->spelling ? item : NULL;
        }
    }
    return found;
}

void settings_fail(settings *settings, const char *key, ferry_status status, const char *reason) {
    const setting *item = settings_find(settings, key);
    const char *section = settings->section;
    settings_file *file = settings->file;
    if (file->status == FERRY_OK && file->zone->failed) {
        file->status = FAIL_MEMORY(file->error); /* which may be why the value seems wrong */
    } else if (file->status == FERRY_OK) {
        file->status =
            FAIL(file->error, status, "%s: %s%s%s is %s, %s", file->path, section ? section : "",
                 section ? "." : "", key, item ? item->spelling : "missing", reason);
    }
}

const char *settings_text(settings *settings, const char *key, const char *usual) {
    const setting *item = settings_find(settings, key);
    if (item ? !item->text : !usual) {
        settings_fail(settings, key, FERRY_ERROR_FILE, "and must be a name");
        return "";
    }
    return item ? item->text : usual;
}

bool settings_flag(settings *settings, const char *key, bool usual) {
    const setting *item = settings_find(settings, key);
    if (item && item->number != 0 && item->number != 1) {
        settings_fail(settings, key, FERRY_ERROR_FILE, "and must be true or false");
    }
    return item ? item->number == 1 : usual;
}

static double number_of(settings *settings, const char *key, double usual) {
    const setting *item = settings_find(settings, key);
    return !item ? usual : strchr("tf", *item->spelling) ? NAN : item->number;
}

double settings_real(settings *settings, const char *key, double usual) {
    double number = number_of(settings, key, usual);
    if (number >= FLT_MIN && number <= FLT_MAX) {
        return number;
    }
    settings_fail(settings, key, FERRY_ERROR_FILE, "and must be a number above 0 that f32 holds");
    return 1;
}

int64_t settings_size(settings *settings, const char *key, double usual) {
    double number = number_of(settings, key, usual);
    if (number >= 1 && number <= LARGEST_SIZE && number == floor(number)) {
        return (int64_t)number;
    }
    settings_fail(settings, key, FERRY_ERROR_FILE, "and must be a whole number from 1 to 2^30");
    return 1;
}

void settings_expect(settings *settings, const char *key, double only, const char *reason) {
    const setting *item = settings_find(settings, key);
    if (item && item->number != only) {
        settings_fail(settings, key, FERRY_ERROR_UNSUPPORTED, reason);
    }
}

void settings_expect_no_others(settings *settings) {
    for (size_t at = 0; at < settings->list.count; at++) {
        if (!settings->list.items[at].asked) {
            settings_fail(settings, settings->list.items[at].key, FERRY_ERROR_UNSUPPORTED,
                          "and Ferry does not know that setting");
            return;
        }
    }
}
