#include "formats/preparation.h"

#include "formats/array.h"
#include "formats/encoding.h"
#include "formats/json.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* By the values of their enumerations. */
static const char *const layouts[] = {NULL, "nchw", "nhwc"};
static const char *const interpolations[] = {NULL, "bilinear", "bicubic"};

/* ---- Reading ---- */

static bool read_names(json_reader *reader, zone *zone, text_list *names) {
    bool valid = json_enter(reader, '[');
    while (valid && json_next(reader)) {
        char *name = (char *)json_read_string(reader, zone);
        valid = name && VECTOR_PUSH(zone, names, name);
    }
    return valid;
}

static bool read_reals(json_reader *reader, zone *zone, real_list *list) {
    bool valid = json_enter(reader, '[');
    while (valid && json_next(reader)) {
        double number = 0;
        valid = json_read_real(reader, &number) && fabs(number) <= FLT_MAX &&
                VECTOR_PUSH(zone, list, number);
    }
    return valid;
}

/* 0 for any other word. */
static int read_choice(json_reader *reader, zone *zone, const char *const choices[3]) {
    const char *word = json_read_string(reader, zone);
    return !word ? 0 : strcmp(word, choices[1]) == 0 ? 1 : strcmp(word, choices[2]) == 0 ? 2 : 0;
}

/* A table with no rows, which the zone owns. */
static bool read_columns(json_reader *reader, zone *zone, preparation *item) {
    text_list names = {0};
    ferry_array *table = ZONE_ARRAY(zone, ferry_array, 1);
    if (!table || !read_names(reader, zone, &names)) {
        return false;
    }
    table->info = (ferry_array_info){"the model's training data", FERRY_F64,
                                     .shape = FERRY_SHAPE(0, (int64_t)names.count)};
    table->is_table = true;
    table->headings = (const char *const *)names.items;
    item->table = table;
    return names.count > 0;
}

static bool read_member(json_reader *reader, const char *key, zone *zone, preparation *item) {
    ferry_framing *framing = &item->framing;
    int64_t *length = strcmp(key, "height") == 0   ? &framing->height
                      : strcmp(key, "width") == 0  ? &framing->width
                      : strcmp(key, "resize") == 0 ? &framing->resize
                      : strcmp(key, "white") == 0  ? &item->white
                                                   : NULL;
    if (length) {
        return json_read_count(reader, length) && *length <= INT32_MAX;
    }
    if (strcmp(key, "mean") == 0 || strcmp(key, "std") == 0) {
        return read_reals(reader, zone, *key == 'm' ? &item->mean : &item->deviation);
    }
    if (strcmp(key, "pixels") == 0) {
        bool divided = false;
        bool valid = json_read_bool(reader, &divided);
        item->pixels = divided ? PIXELS_YES : PIXELS_NO;
        return valid;
    }
    if (strcmp(key, "padding") == 0) {
        item->pads = true;
        return json_read_real(reader, &item->padding) && fabs(item->padding) <= FLT_MAX;
    }
    if (strcmp(key, "bytes") == 0) {
        return json_read_bool(reader, &item->bytes);
    }
    if (strcmp(key, "layout") == 0) {
        item->layout = (ferry_image_layout)read_choice(reader, zone, layouts);
        return item->layout != FERRY_IMAGES_AS_MODEL;
    }
    if (strcmp(key, "interpolation") == 0) {
        framing->interpolation = (ferry_interpolation)read_choice(reader, zone, interpolations);
        return framing->interpolation != FERRY_INTERPOLATION_DEFAULT;
    }
    if (strcmp(key, "columns") == 0) {
        return read_columns(reader, zone, item);
    }
    json_skip(reader);
    return true;
}

/* `*part` is left at the key that is being read. */
static bool read_inputs(json_reader *reader, zone *zone, preparation_list *list,
                        const char **part) {
    bool valid = json_enter(reader, '{');
    while (valid && json_next(reader)) {
        preparation item = {.input = *part = json_read_string(reader, zone)};
        valid = item.input && json_enter(reader, '{');
        while (valid && json_next(reader)) {
            *part = json_read_string(reader, zone);
            valid = *part && read_member(reader, *part, zone, &item);
        }
        valid = valid && VECTOR_PUSH(zone, list, item);
    }
    return valid;
}

static ferry_status open_json(const char *key, const char *json, json_reader *reader,
                              ferry_error *error) {
    *reader = (json_reader){json, json + strlen(json), NULL};
    const char *fault = json_check(&(json_reader){reader->at, reader->end, NULL});
    return fault ? FAIL(error, FERRY_ERROR_FILE, "its metadata '%s' is not JSON: %s", key, fault)
                 : FERRY_OK;
}

static ferry_status refuse(const char *key, const char *part, const zone *zone,
                           ferry_error *error) {
    return zone->failed ? FAIL_MEMORY(error)
                        : FAIL(error, FERRY_ERROR_FILE, "its metadata '%s' has a wrong value%s%s",
                               key, part ? " for " : "", part ? part : "");
}

ferry_status preparations_read(const char *json, zone *zone, preparation_list *list,
                               ferry_error *error) {
    json_reader reader;
    const char *part = NULL;
    TRY(open_json(PREPARATION_KEY, json, &reader, error));
    return read_inputs(&reader, zone, list, &part) ? FERRY_OK
                                                   : refuse(PREPARATION_KEY, part, zone, error);
}

ferry_status class_names_read(const char *json, zone *zone, text_list *names, ferry_error *error) {
    json_reader reader;
    TRY(open_json(CLASSES_KEY, json, &reader, error));
    return read_names(&reader, zone, names) ? FERRY_OK : refuse(CLASSES_KEY, NULL, zone, error);
}

/* ---- Writing ---- */

const char *name_as_saved(const char *name, zone *zone) {
    const char *end = name + strlen(name);
    char *saved = zone_allocate(zone, (size_t)(end - name) + 2, 2);
    for (char *next = saved; saved && name < end;) {
        size_t length = utf8_length(name, end);
        memcpy(next, name, length);
        next += length ? length : utf8_encode((unsigned char)*name, next);
        name += length ? length : 1;
    }
    return saved ? saved : "";
}

bool names_are_saved_as(const char *const *names, const char *const *saved, size_t count,
                        zone *zone) {
    bool same = true;
    for (size_t index = 0; same && index < count; index++) {
        same = strcmp(names[index], saved[index]) == 0 ||
               strcmp(name_as_saved(names[index], zone), saved[index]) == 0;
    }
    return same;
}

/* The comma that an item needs, unless it is the first in its brackets. */
static void put_comma(zone *zone, json_text *text) {
    bool first = zone->failed || strchr("[{", text->items[text->count - 1]);
    json_put(zone, text, first ? "" : ", ");
}

static void put_key(zone *zone, json_text *text, const char *key, const char *start) {
    put_comma(zone, text);
    (void)json_put_string(zone, text, name_as_saved(key, zone));
    json_put(zone, text, ": ");
    json_put(zone, text, start);
}

static void put_names(zone *zone, json_text *text, const char *const *names, size_t count) {
    json_put(zone, text, "[");
    for (size_t index = 0; index < count; index++) {
        put_comma(zone, text);
        (void)json_put_string(zone, text, name_as_saved(names[index], zone));
    }
    json_put(zone, text, "]");
}

static void put_real(zone *zone, json_text *text, double number) {
    if ((double)(float)number == number) {
        json_put_float(zone, text, (float)number);
    } else {
        json_put_real(zone, text, number);
    }
}

static void put_reals(zone *zone, json_text *text, const char *key, const real_list *list) {
    for (size_t index = 0; index < list->count; index++) {
        if (index == 0) {
            put_key(zone, text, key, "[");
        }
        put_comma(zone, text);
        put_real(zone, text, list->items[index]);
    }
    json_put(zone, text, list->count ? "]" : "");
}

static void put_length(zone *zone, json_text *text, const char *key, int64_t length) {
    if (length) {
        put_key(zone, text, key, "");
        json_put_count(zone, text, (uint64_t)length);
    }
}

static void put_word(zone *zone, json_text *text, const char *key, const char *word) {
    if (word) {
        put_key(zone, text, key, "");
        (void)json_put_string(zone, text, word);
    }
}

static void put_input(zone *zone, json_text *text, const preparation *item) {
    put_key(zone, text, item->input, "{");
    put_length(zone, text, "height", item->framing.height);
    put_length(zone, text, "width", item->framing.width);
    put_length(zone, text, "resize", item->framing.resize);
    put_word(zone, text, "interpolation", interpolations[item->framing.interpolation]);
    put_word(zone, text, "layout", layouts[item->layout]);
    put_length(zone, text, "white", item->white);
    if (item->bytes) {
        put_key(zone, text, "bytes", "true");
    }
    if (item->pixels != PIXELS_UNSAID) {
        put_key(zone, text, "pixels", item->pixels == PIXELS_YES ? "true" : "false");
    }
    put_reals(zone, text, "mean", &item->mean);
    put_reals(zone, text, "std", &item->deviation);
    if (item->pads) {
        put_key(zone, text, "padding", "");
        json_put_real(zone, text, item->padding);
    }
    if (item->table) {
        put_key(zone, text, "columns", "");
        put_names(zone, text, item->table->headings, (size_t)array_row_length(item->table));
    }
    json_put(zone, text, "}");
}

static const char *finish(zone *zone, json_text *text) {
    return VECTOR_PUSH(zone, text, '\0') ? text->items : NULL;
}

const char *preparations_write(const preparation_list *list, zone *zone) {
    json_text text = {0};
    json_put(zone, &text, "{");
    for (size_t index = 0; index < list->count; index++) {
        put_input(zone, &text, &list->items[index]);
    }
    json_put(zone, &text, "}");
    return finish(zone, &text);
}

const char *class_names_write(const char *const *names, size_t count, zone *zone) {
    json_text text = {0};
    put_names(zone, &text, names, count);
    return finish(zone, &text);
}
