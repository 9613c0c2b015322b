/* Reading PEFT's adapter_config.json. A setting that is in force is honoured, known not to matter,
 * or refused, so one from a later PEFT is refused too. */
#include "formats/lora/peft.h"

#include "base/text.h"
#include "formats/folder.h"
#include "formats/lora/choice.h"
#include "formats/lora/pattern.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MAX_CONFIG_SIZE = 1 << 20,
    MAX_PATTERNS = 4096
};

typedef enum setting {
    TYPE,
    RANK,
    ALPHA,
    DROPOUT,
    STABILIZED,
    START,
    BIAS,
    TARGETS,
    EXCLUDED,
    BLOCKS,
    BLOCK_NAMES,
    RANKS,
    ALPHAS,
    SETTINGS
} setting;

static const char *const setting_names[SETTINGS] = {"peft_type",
                                                    "r",
                                                    "lora_alpha",
                                                    "lora_dropout",
                                                    "use_rslora",
                                                    "init_lora_weights",
                                                    "bias",
                                                    "target_modules",
                                                    "exclude_modules",
                                                    "layers_to_transform",
                                                    "layers_pattern",
                                                    "rank_pattern",
                                                    "alpha_pattern"};

/* These describe the adapter, or apply only under another setting that is refused, or only when its
 * first values are made. A and B have the same shapes whatever "fan_in_fan_out" is. */
static const char *const immaterial[] = {
    "auto_mapping",  "base_model_name_or_path", "revision",       "peft_version",
    "task_type",     "inference_mode",          "runtime_config", "fan_in_fan_out",
    "megatron_core", "qalora_group_size",       "eva_config",     "loftq_config",
    "corda_config",  "lora_ga_config",          "astra_config",   NULL};

/* The other ways to start also change the model's own weights. */
static const char *const plain_starts[] = {"gaussian", "eva", "orthogonal", "nora", NULL};

typedef struct config {
    const char *path;
    adapter_set *set;
    zone *zone;
    ferry_error *error;
    json_reader values[SETTINGS]; /* `at` is NULL for one that is absent or null */
    bool *targeted, *marks;       /* for each layer */
} config;

#define FAIL_SETTING(config, setting, format, ...)                                                 \
    ((config)->zone->failed                                                                        \
         ? (ferry_status)FAIL_MEMORY((config)->error)                                              \
         : (ferry_status)FAIL((config)->error, FERRY_ERROR_FILE, "%s: '%s' " format,               \
                              (config)->path, setting_names[setting], __VA_ARGS__))

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcasecmp(*words, word) != 0) {
        words++;
    }
    return *words;
}

/* What Python takes as false, but for 0. */
static bool is_off(json_reader value) {
    char first = json_kind(value);
    if (first == '[' || first == '{') {
        return json_enter(&value, first) && !json_next(&value);
    }
    return !first || first == 'f' || json_is(value, "");
}

static ferry_status refuse(const config *config, const char *name, json_reader value) {
    char shown[48] = "";
    for (size_t length = 0; value.at && value.at < value.end && length + 1 < sizeof shown;
         value.at++) {
        if ((unsigned char)*value.at > ' ' || (*value.at == ' ' && value.at[-1] > ' ')) {
            shown[length++] = *value.at;
        }
    }
    return FAIL(config->error, FERRY_ERROR_UNSUPPORTED,
                "%s sets '%s' to %s%s, which Ferry does not implement", config->path, name, shown,
                value.at < value.end ? "..." : "");
}

static ferry_status require_word(const config *config, setting setting, const char *const *words) {
    json_reader value = config->values[setting];
    const char *word = value.at ? json_read_string(&value, config->zone) : *words;
    if (config->zone->failed) {
        return FAIL_MEMORY(config->error);
    }
    return word && is_among(word, words)
               ? FERRY_OK
               : refuse(config, setting_names[setting], config->values[setting]);
}

static ferry_status list_settings(config *config, json_reader json) {
    const char *unknown = NULL;
    json_reader unknown_value = {0};
    for (bool entered = json_enter(&json, '{'); entered && json_next(&json);) {
        const char *name = json_read_string(&json, config->zone);
        if (!name) {
            return FAIL_MEMORY(config->error);
        }
        json_reader value = json_take(&json);
        setting known = 0;
        while (known < SETTINGS && strcmp(name, setting_names[known]) != 0) {
            known++;
        }
        if (known < SETTINGS) {
            config->values[known] = json_kind(value) ? value : (json_reader){0};
        } else if (!unknown && !is_off(value) && !is_among(name, immaterial)) {
            unknown = name;
            unknown_value = value;
        }
    }
    if (!config->values[TYPE].at) {
        return FAIL_SETTING(config, TYPE, "is %s", "missing, so this is not PEFT's config");
    }
    TRY(require_word(config, TYPE, (const char *const[]){"LORA", NULL}));
    TRY(require_word(config, BIAS, (const char *const[]){"none", NULL}));
    const char *start = config->values[START].at;
    TRY(start && !strchr("tf", *start) ? require_word(config, START, plain_starts) : FERRY_OK);
    return unknown ? refuse(config, unknown, unknown_value) : FERRY_OK;
}

/* ---- Numbers. One that is absent stays as it is. ---- */

static ferry_status read_number(const config *config, setting setting, json_reader value,
                                double *number) {
    bool valid = !value.at || json_read_real(&value, number);
    if (setting == RANK || setting == RANKS) {
        return valid && *number >= 1 && *number <= MAX_ADAPTER_RANK && *number == floor(*number)
                   ? FERRY_OK
                   : FAIL_SETTING(config, setting, "takes a whole number from 1 to %d",
                                  MAX_ADAPTER_RANK);
    }
    if (setting == DROPOUT) {
        return valid && *number >= 0 && *number < 1
                   ? FERRY_OK
                   : FAIL_SETTING(config, setting, "takes %s", "a number from 0 to below 1");
    }
    return valid && fabs(*number) <= FLT_MAX
               ? FERRY_OK
               : FAIL_SETTING(config, setting, "takes %s", "a number");
}

/* ---- Layers ---- */

bool peft_names_layer(const char *item, const char *layer) {
    size_t length = strlen(item), whole = strlen(layer);
    return length <= whole && strcmp(layer + whole - length, item) == 0 &&
           (length == whole || layer[whole - length - 1] == '.');
}

/* Sets `marks`. A NULL pattern is a lack of memory. */
static ferry_status match(const config *config, setting setting, const char *pattern) {
    ferry_error reason;
    ferry_status status = pattern
                              ? pattern_mark_layers(pattern, config->set, config->marks, &reason)
                              : (ferry_status)FAIL_MEMORY(&reason);
    if (status == FERRY_OK || status == FERRY_ERROR_MEMORY) {
        return status == FERRY_OK ? FERRY_OK : FAIL_MEMORY(config->error);
    }
    return FAIL(config->error, status, "%s: '%s' %s", config->path, setting_names[setting],
                reason.message);
}

/* A lone string or number stands for a list of one. */
static ferry_status read_list(const config *config, setting setting, text_list *items) {
    json_reader json = config->values[setting];
    bool is_list = json_kind(json) == '[' && json_enter(&json, '[');
    for (bool more = !is_off(config->values[setting]); more && (!is_list || json_next(&json));
         more = is_list) {
        int64_t count = 0;
        char *item = setting != BLOCKS ? (char *)json_read_string(&json, config->zone)
                     : json_read_count(&json, &count) ? zone_format(config->zone, "%" PRId64, count)
                                                      : NULL;
        if (!item || !VECTOR_PUSH(config->zone, items, item)) {
            return FAIL_SETTING(config, setting, "takes a list of %s",
                                setting == BLOCKS ? "whole numbers" : "names");
        }
    }
    return FERRY_OK;
}

/* Sets `marks` from a list of names, or from one regular expression. */
static ferry_status mark_modules(const config *config, setting setting, text_list *items) {
    const adapter_set *set = config->set;
    TRY(read_list(config, setting, items));
    bool is_pattern = items->count && json_kind(config->values[setting]) == '"';
    bool all = is_pattern && setting == TARGETS && strcasecmp(*items->items, "all-linear") == 0;
    if (is_pattern && !all) {
        return match(config, setting, *items->items);
    }
    for (size_t at = 0; at < set->layers.count; at++) {
        const char *layer = set->layers.items[at].layer;
        config->marks[at] = all && layer != set->output_layer;
        for (size_t item = 0; !config->marks[at] && item < items->count; item++) {
            config->marks[at] = peft_names_layer(items->items[item], layer);
        }
    }
    return FERRY_OK;
}

static void put_choices(zone *zone, json_text *text, const char *before, const text_list *items,
                        const char *after) {
    for (size_t at = 0; at < items->count; at++) {
        json_put(zone, text, at ? "|" : "");
        json_put(zone, text, before);
        json_put(zone, text, items->items[at]);
        json_put(zone, text, after);
    }
}

/* A layer's block is the first number in its name, or the one after a name of "layers_pattern". A
 * layer that the targets name in full is kept, whatever its block. */
static ferry_status keep_blocks(const config *config, const text_list *targets) {
    text_list blocks = {0}, names = {0};
    TRY(read_list(config, BLOCKS, &blocks));
    TRY(read_list(config, BLOCK_NAMES, &names));
    if (blocks.count == 0 || json_kind(config->values[TARGETS]) == '"') {
        return FERRY_OK;
    }
    json_text pattern = {0};
    json_put(config->zone, &pattern, names.count ? "(?>" : "(?>.*?\\.[^.]*\\.(?=\\d+\\.)");
    put_choices(config->zone, &pattern, "(?:|.*?\\.)", &names, "\\.(?=\\d+\\.)");
    json_put(config->zone, &pattern, ")(?:");
    put_choices(config->zone, &pattern, "0*", &blocks, "");
    json_put(config->zone, &pattern, ")\\..*");
    TRY(match(config, BLOCKS,
              VECTOR_PUSH(config->zone, &pattern, '\0') && !config->zone->failed ? pattern.items
                                                                                 : NULL));
    for (size_t at = 0; at < config->set->layers.count; at++) {
        for (size_t item = 0; item < targets->count; item++) {
            config->marks[at] |= !strcmp(targets->items[item], config->set->layers.items[at].layer);
        }
        config->targeted[at] &= config->marks[at];
    }
    return FERRY_OK;
}

static ferry_status find_targets(const config *config) {
    size_t count = config->set->layers.count;
    text_list targets = {0};
    TRY(mark_modules(config, TARGETS, &targets));
    memcpy(config->targeted, config->marks, count * sizeof *config->marks);
    TRY(keep_blocks(config, &targets));
    TRY(mark_modules(config, EXCLUDED, &(text_list){0}));
    bool any = false;
    for (size_t at = 0; at < count; at++) {
        config->targeted[at] &= !config->marks[at];
        any |= config->targeted[at];
    }
    return any ? FERRY_OK
               : FAIL_SETTING(config, TARGETS,
                              "names none of this model's dense layers, such as '%s'",
                              config->set->layers.items[0].layer);
}

/* Each layer's number is that of the first pattern that matches its name or a part after a dot. */
static ferry_status read_numbers(const config *config, setting usual, setting special,
                                 double *numbers) {
    double fallback = 8; /* PEFT's default for both */
    TRY(read_number(config, usual, config->values[usual], &fallback));
    size_t count = config->set->layers.count;
    for (size_t at = 0; at < count; at++) {
        numbers[at] = NAN;
    }
    json_reader json = config->values[special];
    if (json.at && !json_enter(&json, '{')) {
        return FAIL_SETTING(config, special, "takes %s", "an object");
    }
    for (size_t seen = 0; json.at && json_next(&json); seen++) {
        const char *key = json_read_string(&json, config->zone);
        double number = 0;
        if (!key || seen == MAX_PATTERNS) {
            return FAIL_SETTING(config, special, "has more than %d patterns", MAX_PATTERNS);
        }
        TRY(read_number(config, special, json_take(&json), &number));
        TRY(match(config, special, zone_format(config->zone, "(.*\\.)?(%s)", key)));
        for (size_t at = 0; at < count; at++) {
            numbers[at] = config->marks[at] && isnan(numbers[at]) ? number : numbers[at];
        }
    }
    for (size_t at = 0; at < count; at++) {
        numbers[at] = isnan(numbers[at]) ? fallback : numbers[at];
    }
    return FERRY_OK;
}

ferry_status peft_apply_config(const char *path, adapter_set *set, zone *scratch,
                               ferry_error *error) {
    size_t count = set->layers.count;
    config config = {path,
                     set,
                     scratch,
                     error,
                     .targeted = ZONE_ARRAY(scratch, bool, count),
                     .marks = ZONE_ARRAY(scratch, bool, count)};
    double *ranks = ZONE_ARRAY(scratch, double, count);
    double *alphas = ZONE_ARRAY(scratch, double, count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    json_reader json;
    TRY(json_file_read(path, MAX_CONFIG_SIZE, scratch, &json, error));
    TRY(list_settings(&config, json));
    TRY(read_number(&config, DROPOUT, config.values[DROPOUT], &set->dropout));
    if (config.values[STABILIZED].at &&
        !json_read_bool(&config.values[STABILIZED], &set->stabilized)) {
        return FAIL_SETTING(&config, STABILIZED, "takes %s", "true or false");
    }
    TRY(find_targets(&config));
    TRY(read_numbers(&config, RANK, RANKS, ranks));
    TRY(read_numbers(&config, ALPHA, ALPHAS, alphas));
    for (size_t at = 0; at < count; at++) {
        if (config.targeted[at]) {
            lora_attach(set, &set->layers.items[at], (int64_t)ranks[at], alphas[at]);
        }
    }
    return FERRY_OK;
}
