/* Stands for pattern.c in a build without PCRE2. */
#include "formats/lora/pattern.h"

/* NOLINTNEXTLINE(readability-non-const-parameter): the real one writes the marks */
ferry_status pattern_mark_layers(const char *pattern, const adapter_set *set, bool *marks,
                                 ferry_error *error) {
    (void)pattern, (void)set, (void)marks;
    return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                "is a regular expression, and this Ferry was built without PCRE2");
}
