#include "devices/simnpu/settings.h"

#include <string.h>

bool names_match(const text_list *patterns, const char *op) {
    for (size_t at = 0; at < patterns->count; at++) {
        if (glob_matches(patterns->items[at], op)) {
            return true;
        }
    }
    return false;
}

static ferry_status read_ops(const ferry_host *host, zone *zone, const ferry_device_option *option,
                             text_list *patterns, ferry_error *error) {
    *patterns = (text_list){0};
    if (!text_split(zone, option->value, ',', patterns)) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < patterns->count; at++) {
        text_lower(patterns->items[at]);
        suggestion nearest = {.word = patterns->items[at]};
        bool known = false;
        for (size_t index = 0; !known && host->op_name(host, index); index++) {
            known = glob_matches(nearest.word, host->op_name(host, index));
            suggestion_offer(&nearest, host->op_name(host, index));
        }
        if (!known) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "in %s, '%s' names no kernel%s", option->key,
                        nearest.word, suggestion_phrase(&nearest).text);
        }
    }
    return FERRY_OK;
}

/* A whole number. Where `unit` is not 0, it may have a fraction and end in K, M or G, which stand
 * for the powers of `unit`. */
static bool read_number(const char *text, uint64_t unit, uint64_t *number) {
    uint64_t divisor = 0;
    const char *at = text;
    bool valid = *at >= '0' && *at <= '9';
    for (*number = 0; valid && ((*at >= '0' && *at <= '9') || (*at == '.' && unit && !divisor));
         at++) {
        valid = *number < UINT64_MAX / 10 && divisor < UINT64_MAX / 10;
        *number = *at == '.' ? *number : *number * 10 + (uint64_t)(*at - '0');
        divisor = *at == '.' ? 1 : divisor * 10;
    }
    const char *const suffixes = "kKmMgG";
    const char *suffix = unit && *at ? strchr(suffixes, *at) : NULL;
    for (ptrdiff_t power = suffix ? (suffix - suffixes) / 2 + 1 : 0; power > 0; power--) {
        valid &= !__builtin_mul_overflow(*number, unit, number);
    }
    *number /= divisor ? divisor : 1;
    return valid && at[suffix != NULL] == '\0';
}

static bool read_mode(const char *text, settings *settings) {
    static const char *const modes[] = {[FERRY_GRANULARITY_NODE] = "node",
                                        [FERRY_GRANULARITY_FUSED] = "fused",
                                        [FERRY_GRANULARITY_SEGMENT] = "segment"};
    settings->inference = strcmp(text, "inference") == 0;
    for (size_t at = 0; at < COUNT_OF(modes); at++) {
        if (strcmp(settings->inference ? "segment" : text, modes[at]) == 0) {
            settings->granularity = (ferry_granularity)at;
            return true;
        }
    }
    return false;
}

static bool read_schedule(const char *text, settings *settings) {
    if (strncmp(text, "random:", 7) == 0) {
        settings->schedule = SCHEDULE_RANDOM;
        return read_number(text + 7, 0, &settings->seed);
    }
    settings->schedule = strcmp(text, "eager") == 0 ? SCHEDULE_EAGER : SCHEDULE_LAZY;
    return settings->schedule == SCHEDULE_EAGER || strcmp(text, "lazy") == 0;
}

static bool read_switch(const char *text, bool *on) {
    *on = strcmp(text, "1") == 0;
    return *on || strcmp(text, "0") == 0;
}

static bool read_dense(const char *text, settings *settings) {
    return read_switch(text, &settings->dense);
}

static bool read_unified(const char *text, settings *settings) {
    return read_switch(text, &settings->unified);
}

static bool read_type(const char *text, settings *settings) {
    static const ferry_type types[] = {FERRY_F32, FERRY_F16, FERRY_BF16};
    settings->types = 0;
    for (bool more = true; more; text += strcspn(text, ",") + 1) {
        size_t length = strcspn(text, ",");
        uint32_t found = 0;
        for (size_t at = 0; at < COUNT_OF(types); at++) {
            const char *name = ferry_type_name(types[at]);
            found |=
                strncmp(text, name, length) == 0 && !name[length] ? FERRY_TYPE_BIT(types[at]) : 0;
        }
        if (!found) {
            return false;
        }
        settings->types |= found;
        more = text[length];
    }
    return true;
}

static bool read_alignment(const char *text, settings *settings) {
    uint64_t *alignment = &settings->alignment;
    return read_number(text, 0, alignment) && *alignment >= 1 && *alignment <= 1 << 20 &&
           (*alignment & (*alignment - 1)) == 0;
}

static bool read_memory(const char *text, settings *settings) {
    return read_number(text, 1024, &settings->memory) && settings->memory > 0;
}

static bool read_bandwidth(const char *text, settings *settings) {
    return read_number(text, 1000, &settings->bandwidth) && settings->bandwidth > 0;
}

static bool read_latency(const char *text, settings *settings) {
    return read_number(text, 0, &settings->latency_us) && settings->latency_us <= 60000000;
}

static bool read_failure(const char *text, settings *settings) {
    return read_number(text, 0, &settings->failing_call);
}

static const struct {
    const char *key;
    bool (*read)(const char *text, settings *settings);
    const char *expected;
} readers[] = {
    {"mode", read_mode, "node, fused, segment or inference"},
    {"schedule", read_schedule, "eager, lazy or random:SEED"},
    {"dense", read_dense, "0 or 1"},
    {"unified", read_unified, "0 or 1"},
    {"type", read_type, "f32, f16 or bf16, or several with commas between"},
    {"align", read_alignment, "a power of two, up to 1048576"},
    {"memory", read_memory, "a size, such as 64M"},
    {"bandwidth", read_bandwidth, "bytes a second, such as 1G"},
    {"latency_us", read_latency, "whole microseconds, up to a minute"},
    {"fail", read_failure, "the number of a call"},
};

static ferry_status read_option(settings *settings, const ferry_device_option *option,
                                ferry_error *error) {
    suggestion nearest = {.word = option->key};
    suggestion_offer(&nearest, "ops");
    suggestion_offer(&nearest, "wrong");
    for (size_t at = 0; at < COUNT_OF(readers); at++) {
        if (strcmp(option->key, readers[at].key) == 0) {
            return readers[at].read(option->value, settings)
                       ? FERRY_OK
                       : FAIL(error, FERRY_ERROR_ARGUMENT, "%s must be %s, not '%s'", option->key,
                              readers[at].expected, option->value);
        }
        suggestion_offer(&nearest, readers[at].key);
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no option '%s'%s", option->key,
                suggestion_phrase(&nearest).text);
}

ferry_status settings_read(settings *settings, const ferry_host *host, zone *zone,
                           const ferry_device_option *options, size_t count, ferry_error *error) {
    *settings = (struct settings){.granularity = FERRY_GRANULARITY_NODE,
                                  .types = FERRY_TYPE_BIT(FERRY_F32)};
    for (const ferry_device_option *option = options; option < options + count; option++) {
        if (strcmp(option->key, "ops") == 0) {
            settings->some_ops = true;
            TRY(read_ops(host, zone, option, &settings->ops, error));
        } else if (strcmp(option->key, "wrong") == 0) {
            TRY(read_ops(host, zone, option, &settings->wrong, error));
        } else {
            TRY(read_option(settings, option, error));
        }
    }
    return FERRY_OK;
}
