#include "base/text.h"

#include <string.h>

bool glob_matches(const char *pattern, const char *text) {
    const char *after_star = NULL;
    const char *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

void text_lower(char *text) {
    for (; *text; text++) {
        if (*text >= 'A' && *text <= 'Z') {
            *text = (char)(*text - 'A' + 'a');
        }
    }
}

static bool is_space(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

bool text_split(zone *zone, const char *list, char separator, text_list *items) {
    char *next = zone_string(zone, list ? list : "");
    if (!next) {
        return false;
    }
    while (next) {
        char *item = next;
        char *end = strchr(item, separator);
        next = end ? end + 1 : NULL;
        end = end ? end : item + strlen(item);
        while (end > item && is_space(end[-1])) {
            end--;
        }
        *end = '\0';
        while (is_space(*item)) {
            item++;
        }
        if (*item && !VECTOR_PUSH(zone, items, item)) {
            return false;
        }
    }
    return true;
}
