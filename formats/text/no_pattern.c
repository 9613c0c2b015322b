/* Stands in for pattern.c in a build without PCRE2. */
#include "formats/text/pattern.h"

ferry_status pattern_create(pattern_kind kind, const ferry_hooks *hooks, const char *path,
                            pattern **made, ferry_error *error) {
    (void)kind, (void)hooks;
    *made = NULL;
    return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                "%s: this Ferry was built without PCRE2, which a tokenizer needs", path);
}

void pattern_destroy(pattern *pattern) {
    (void)pattern;
}

bool pattern_find(pattern *pattern, const char *text, size_t size, size_t from, size_t *start,
                  size_t *end) {
    (void)pattern, (void)text, (void)from;
    *start = *end = size;
    return true;
}
