#include "formats/lora/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MOST_STEPS = 100000 /* of one match, so that no pattern hangs */
};

static void *allocate(size_t size, void *zone) {
    return zone_allocate(zone, size, 1);
}

static void keep(void *memory, void *zone) {
    (void)memory, (void)zone;
}

static ferry_status explain(int code, const zone *zone, ferry_error *error) {
    PCRE2_UCHAR reason[128] = "";
    (void)pcre2_get_error_message(code, reason, sizeof reason);
    return zone->failed ? FAIL_MEMORY(error)
                        : FAIL(error, FERRY_ERROR_FILE, "cannot be used as a pattern: %s", reason);
}

static ferry_status mark(const char *pattern, const adapter_set *set, bool *marks, zone *zone,
                         ferry_error *error) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, keep, zone);
    pcre2_compile_context *compiling = memory ? pcre2_compile_context_create(memory) : NULL;
    pcre2_match_context *matching = memory ? pcre2_match_context_create(memory) : NULL;
    pcre2_match_data *found = memory ? pcre2_match_data_create(1, memory) : NULL;
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    int result = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_ENDANCHORED, &result, &(size_t){0}, compiling);
    if (!code) {
        return explain(result, zone, error);
    }
    (void)pcre2_set_match_limit(matching, MOST_STEPS);
    (void)pcre2_set_heap_limit(matching, 1024);
    for (size_t at = 0; at < set->layers.count; at++) {
        result = pcre2_match(code, (PCRE2_SPTR)set->layers.items[at].layer, PCRE2_ZERO_TERMINATED,
                             0, 0, found, matching);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
            return explain(result, zone, error);
        }
        marks[at] = result >= 0;
    }
    return FERRY_OK;
}

ferry_status pattern_mark_layers(const char *pattern, const adapter_set *set, bool *marks,
                                 ferry_error *error) {
    zone scratch = {.hooks = set->zone->hooks};
    ferry_status status = mark(pattern, set, marks, &scratch, error);
    zone_release(&scratch);
    return status;
}
