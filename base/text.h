/* Matching and splitting the names and lists that people type. Nothing here uses the locale. */
#ifndef FERRY_BASE_TEXT_H
#define FERRY_BASE_TEXT_H

#include "base/suggestion.h"
#include "base/zone.h"

/* Whether all of `text` matches `pattern`, in which `*` stands for any run of characters. */
bool glob_matches(const char *pattern, const char *text);

/* Lowers ASCII letters in place. */
void text_lower(char *text);

typedef VECTOR(char *) text_list;

/* Appends the items of `list`, which may be NULL, without the white space around them and without
 * the empty ones. False when out of memory. */
bool text_split(zone *zone, const char *list, char separator, text_list *items);

#endif
