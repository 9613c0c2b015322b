#include "formats/columns.h"

#include "formats/csv_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_named(const char *name, const char *wanted, bool exact) {
    return exact ? strcmp(name, wanted) == 0 : csv_cell_is((csv_cell){name, strlen(name)}, wanted);
}

size_t columns_find(const text_list *names, const char *wanted, size_t *column) {
    size_t matches = 0;
    for (int exact = 1; exact >= 0 && !matches; exact--) {
        for (size_t index = 0; index < names->count; index++) {
            if (is_named(names->items[index], wanted, exact)) {
                *column = index;
                matches++;
            }
        }
    }
    return matches;
}

phrase columns_phrase(const column_list *list, const index_vector *some) {
    const size_t longest_name = 40, room = sizeof(phrase) - longest_name - sizeof ", '', ...";
    phrase made = {""};
    size_t count = some ? some->count : list->names->count, length = 0, at = 0;
    for (; at < count && length < room; at++) {
        const char *name = list->names->items[some ? (size_t)some->items[at] : at];
        length += (size_t)snprintf(made.text + length, sizeof made - length, "%s'%.*s'",
                                   at ? ", " : "", (int)longest_name,
                                   csv_cell_phrase((csv_cell){name, strlen(name)}).text);
    }
    (void)snprintf(made.text + length, sizeof made - length, "%s",
                   at < count ? ", ..."
                   : count    ? ""
                              : "none");
    return made;
}

ferry_status columns_refuse(const column_list *list, const char *wanted, ferry_error *error) {
    suggestion nearest = {.word = wanted};
    for (size_t index = 0; index < list->names->count; index++) {
        suggestion_offer(&nearest, list->names->items[index]);
    }
    if (*nearest.best || !list->names->count) {
        return FAIL(error, FERRY_ERROR_FILE, "%s has no %s '%s'%s", list->path, list->noun, wanted,
                    *nearest.best ? suggestion_phrase(&nearest).text
                                  : "; with no header, give a number from 1, or a range as 2-5");
    }
    return FAIL(error, FERRY_ERROR_FILE, "%s has no %s '%s'; it has %s", list->path, list->noun,
                wanted, columns_phrase(list, NULL).text);
}

/* "3", "-1" or "2-5", as indices from 0. */
static bool read_range(const char *item, size_t count, size_t *first, size_t *last) {
    char *end = NULL;
    long low = strtol(item, &end, 10), high = low;
    if (end != item && *end == '-' && low > 0) {
        high = strtol(end + 1, &end, 10);
    } else if (low < 0 && low >= -(long)count) {
        low = high = low + (long)count + 1;
    }
    *first = (size_t)low - 1;
    *last = (size_t)high - 1;
    return !*end && low >= 1 && high >= low && high <= (long)count;
}

/* Appends those that one item of a list names. */
static ferry_status find_item(const column_list *list, const char *item, zone *zone,
                              index_vector *found, ferry_error *error) {
    const text_list *names = list->names;
    size_t named = 0, first = 0, last = 0;
    size_t matches = columns_find(names, item, &named);
    bool counts = read_range(item, list->count, &first, &last);
    if (matches && counts && (first != named || last != named)) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has a %s named '%s' and another of that number; count from the end, with "
                    "-%zu for the one or -%zu for the other",
                    list->path, list->noun, item, list->count - named, list->count - first);
    }
    for (size_t index = 0; index < list->count; index++) {
        const char *name = index < names->count ? names->items[index] : NULL;
        bool is_meant = counts    ? index >= first && index <= last
                        : matches ? name && strcmp(name, names->items[named]) == 0
                                  : name && glob_matches(item, name);
        if (is_meant && !VECTOR_PUSH(zone, found, (int32_t)index)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

static ferry_status find_items(const column_list *list, const char *text, bool may_lack, zone *zone,
                               index_vector *found, ferry_error *error) {
    text_list items = {0};
    size_t column = 0;
    /* A name may have a comma of its own. */
    bool is_one = text && columns_find(list->names, text, &column) > 0;
    if (!(is_one ? VECTOR_PUSH(zone, &items, (char *)text) : text_split(zone, text, ',', &items))) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < items.count; at++) {
        size_t before = found->count;
        TRY(find_item(list, items.items[at], zone, found, error));
        if (found->count == before && !may_lack) {
            return columns_refuse(list, items.items[at], error);
        }
    }
    return FERRY_OK;
}

ferry_status columns_choose(const column_list *list, const ferry_array_options *options, zone *zone,
                            index_vector *chosen, ferry_error *error) {
    index_vector wanted = {0}, dropped = {0};
    TRY(find_items(list, options->columns, false, zone, &wanted, error));
    TRY(find_items(list, options->drop_columns, options->like != NULL, zone, &dropped, error));
    bool *barred = ZONE_ARRAY(zone, bool, list->count);
    for (size_t at = 0; barred && at < dropped.count; at++) {
        barred[dropped.items[at]] = true;
    }
    for (size_t at = 0; barred && at < (options->columns ? wanted.count : list->count); at++) {
        int32_t column = options->columns ? wanted.items[at] : (int32_t)at;
        if (!barred[column]) {
            barred[column] = true;
            (void)VECTOR_PUSH(zone, chosen, column);
        }
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
