#include "cli/arguments.h"

#include "cli/adapters.h"
#include "cli/flags.h"
#include "cli/output.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MISUSE(error, ...) COMPLAIN((error), FERRY_ERROR_ARGUMENT, __VA_ARGS__)

static void *member(arguments *arguments, const flag *flag) {
    return (char *)arguments + flag->offset;
}

static void clear(arguments *arguments) {
    memset(arguments, 0, sizeof *arguments);
    for (const flag_group *group = flag_groups; group->title; group++) {
        for (const flag *flag = group->flags; flag->name; flag++) {
            if (flag->kind == FLAG_CHOICE) {
                *(int *)member(arguments, flag) = NOT_GIVEN;
            } else if (flag->kind == FLAG_COUNT || flag->kind == FLAG_POSITIVE) {
                *(int64_t *)member(arguments, flag) = NOT_GIVEN;
            } else if (flag->kind == FLAG_REAL) {
                *(double *)member(arguments, flag) = NOT_GIVEN;
            }
        }
    }
}

/* ---- Values ---- */

static ferry_status take_choice(const flag *flag, const char *value, int *choice,
                                ferry_error *error) {
    suggestion guess = {.word = value};
    *choice = 0;
    words choices = flag_value(flag);
    for (const char *at = choices.text; *at; ++*choice) {
        size_t length = strcspn(at, "|");
        words word = format_words("%.*s", (int)length, at);
        if (strcasecmp(word.text, value) == 0) {
            return FERRY_OK;
        }
        suggestion_offer(&guess, word.text);
        at += length + (at[length] == '|');
    }
    return MISUSE(error, "%s takes %s, not '%s'%s", flag->name, choices.text, value,
                  suggestion_phrase(&guess).text);
}

static ferry_status take_count(const flag *flag, const char *value, int64_t *count,
                               ferry_error *error) {
    char *end = NULL;
    errno = 0;
    *count = strtoll(value, &end, 10);
    int least = flag->kind == FLAG_POSITIVE;
    if (end == value || *end || errno || *count < least) {
        return MISUSE(error, "%s takes a whole number from %d, not '%s'%s", flag->name, least,
                      value, errno == ERANGE ? ", which is too large" : "");
    }
    return FERRY_OK;
}

/* The command never sets a locale, so a decimal mark is always a point. */
ferry_status parse_real(const char *flag, const char *value, double *number, ferry_error *error) {
    char *end = NULL;
    *number = strtod(value, &end);
    if (end == value || *end || !isfinite(*number) || *number < 0) {
        return MISUSE(error, "%s takes a number from 0, such as 0.5 or 1e-3, not '%s'", flag,
                      value);
    }
    return FERRY_OK;
}

static ferry_status take_word(const flag *flag, const char *value, word_list *list,
                              ferry_error *error) {
    if (list->count == MAX_REPEATS) {
        return MISUSE(error, "%s may be given at most %d times", flag->name, MAX_REPEATS);
    }
    list->items[list->count++] = value;
    return FERRY_OK;
}

static ferry_status take_list(const char *value, char **list, ferry_error *error) {
    char *joined = NULL;
    if (asprintf(&joined, "%s%s%s", *list ? *list : "", *list ? "," : "", value) < 0) {
        return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    free(*list);
    *list = joined;
    return FERRY_OK;
}

/* A number of bytes, or of K, M or G, which are powers of 1024 however they are spelled. */
static bool parse_size(const char *text, uint64_t *size) {
    static const char units[] = "KMG";
    char *end = NULL;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        end += end[1] == 'i' ? 2 : 1;
    }
    end += toupper((unsigned char)*end) == 'B';
    bool valid = !*end && bytes >= 1 && bytes < 0x1p63;
    *size = valid ? (uint64_t)bytes : 0;
    return valid;
}

static ferry_status take_limit(const flag *flag, const char *value, limit_list *list,
                               ferry_error *error) {
    size_t length = strcspn(value, "=");
    uint64_t size = 0;
    if (length == 0 || length >= sizeof *list->devices || !value[length] ||
        !parse_size(value + length + 1, &size)) {
        return MISUSE(error, "%s takes DEVICE=SIZE, such as cpu=56M, not '%s'", flag->name, value);
    }
    size_t index = 0;
    words device = format_words("%.*s", (int)length, value);
    while (index < list->count && strcmp(list->devices[index], device.text) != 0) {
        index++;
    }
    if (index == MAX_LIMITS) {
        return MISUSE(error, "%s takes at most %d devices", flag->name, MAX_LIMITS);
    }
    memcpy(list->devices[index], device.text, length + 1);
    list->items[index] = (ferry_memory_limit){list->devices[index], size};
    list->count += index == list->count;
    return FERRY_OK;
}

static ferry_status take_value(const flag *flag, const char *value, arguments *arguments,
                               ferry_error *error) {
    void *target = member(arguments, flag);
    switch (flag->kind) {
    case FLAG_SWITCH:
        *(bool *)target = true;
        return value ? MISUSE(error, "%s takes no value", flag->name) : FERRY_OK;
    case FLAG_TEXT:
        *(const char **)target = value;
        return FERRY_OK;
    case FLAG_LIST:
        return take_list(value, target, error);
    case FLAG_LIMIT:
        return take_limit(flag, value, target, error);
    case FLAG_CHOICE:
        return take_choice(flag, value, target, error);
    case FLAG_COUNT:
    case FLAG_POSITIVE:
        return take_count(flag, value, target, error);
    case FLAG_REAL:
        return parse_real(flag->name, value, target, error);
    default:
        return take_word(flag, value, target, error);
    }
}

/* ---- Words ---- */

static ferry_status find_flag(command command, const char *name, const flag **found,
                              ferry_error *error) {
    const char *verb = command_table[command].name;
    suggestion guess = {.word = name};
    bool elsewhere = false;
    for (const flag_group *group = flag_groups; group->title; group++) {
        bool applies = group->commands & 1U << command;
        for (const flag *flag = group->flags; flag->name; flag++) {
            if (strcmp(flag->name, name) == 0 && applies) {
                *found = flag;
                return FERRY_OK;
            }
            elsewhere |= strcmp(flag->name, name) == 0;
            if (applies) {
                suggestion_offer(&guess, flag->name);
            }
        }
    }
    if (elsewhere) {
        return MISUSE(error, "%s does not take %s; see 'ferry %s --help'", verb, name, verb);
    }
    return MISUSE(error, "unknown flag '%s'%s", name,
                  suggestion_or(&guess, format_words("; see 'ferry %s --help'", verb).text).text);
}

/* Moves `*word` to the flag's last word. */
static ferry_status take_flag(char ***word, const flag **flag, arguments *arguments,
                              ferry_error *error) {
    size_t length = strcspn(**word, "=");
    const char *value = (**word)[length] ? **word + length + 1 : NULL;
    PASS_UP(
        find_flag(arguments->command, format_words("%.*s", (int)length, **word).text, flag, error));
    if ((*flag)->kind != FLAG_SWITCH && !value) {
        value = *++*word;
        if (!value || strncmp(value, "--", 2) == 0) {
            return MISUSE(error, "%s needs a value: %s", (*flag)->name, (*flag)->value);
        }
    }
    return take_value(*flag, value, arguments, error);
}

static ferry_status take_words(char **word, arguments *arguments, ferry_error *error) {
    const flag *last = NULL;
    for (; *word; word++) {
        if (**word == '-' && (*word)[1]) {
            PASS_UP(take_flag(&word, &last, arguments, error));
        } else if (!arguments->model && arguments->command != COMMAND_DEVICES) {
            arguments->model = *word;
            last = NULL;
        } else if (last && last->kind == FLAG_FILES) {
            PASS_UP(take_value(last, *word, arguments, error));
        } else {
            return MISUSE(error, "unexpected word '%s'; see 'ferry %s --help'", *word,
                          command_table[arguments->command].name);
        }
    }
    return FERRY_OK;
}

static ferry_status take_command(const char *word, command *command, ferry_error *error) {
    suggestion guess = {.word = word};
    for (int index = 0; index < COMMAND_COUNT; index++) {
        if (strcmp(command_table[index].name, word) == 0) {
            *command = (enum command)index;
            return FERRY_OK;
        }
        suggestion_offer(&guess, command_table[index].name);
    }
    suggestion_offer(&guess, "--help");
    suggestion_offer(&guess, "--version");
    return MISUSE(error, "unknown %s '%s'%s", *word == '-' ? "flag" : "command", word,
                  suggestion_or(&guess, "; see 'ferry --help'").text);
}

const char *find_folder(const word_list *files) {
    for (size_t index = 0; index < files->count; index++) {
        for (const char *path = files->items[index]; path;
             path = strchr(path, '=') ? strchr(path, '=') + 1 : NULL) {
            struct stat found;
            if (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) {
                return path;
            }
        }
    }
    return NULL;
}

static ferry_status check_combination(const arguments *given, ferry_error *error) {
    bool is_text = is_language_model(given->model);
    bool has_data = given->data.count > 0;
    const char *weights_suffix = given->weights ? strrchr(given->weights, '.') : NULL;
    bool has_test = given->test_data.count > 0;
    const struct {
        bool broken;
        const char *rule;
    } rules[] = {
        {!given->model && given->command == COMMAND_CONFORM,
         "name a device that 'ferry devices' lists"},
        {given->timeout == 0, "--timeout must be more than 0"},
        {!given->model && given->command != COMMAND_DEVICES,
         "name a model: an .onnx or .gguf file, a Hugging Face folder, or one that 'ferry --help' "
         "lists"},
        {given->epochs != NOT_GIVEN && given->steps != NOT_GIVEN,
         "give --epochs or --steps, not both"},
        {(given->columns || given->drop_columns || given->standardise) &&
             (is_text || (!has_data && given->command != COMMAND_RUN)),
         "--columns, --drop-columns and --standardise need --data that is a table"},
        {is_text && (given->data.count > 1 || given->test_data.count > 1),
         "a language model takes one file for --data, and one for --test-data; join them with cat"},
        {!is_text && given->length != NOT_GIVEN,
         "--length is for a language model, which is a folder or a .gguf file"},
        {given->labels && !has_data, "--labels needs --data"},
        {given->test_labels && !has_test, "--test-labels needs --test-data"},
        {(given->label_column || given->mean || given->deviation || given->layout != NOT_GIVEN) &&
             !has_data && !has_test && given->command != COMMAND_RUN,
         "--label-column, --mean, --std and --layout need --data"},
        {given->class_axis >= FERRY_MAX_RANK, "--class-axis is beyond the axes of any tensor"},
        {weights_suffix && strcasecmp(weights_suffix, ".gguf") == 0,
         "--weights takes safetensors or PEFT's folder, and no GGUF file; to go on training an "
         "adapter, save it as a folder"},
        {given->lora_alpha == 0, "--lora-alpha must be more than 0"},
        {(given->lora_alpha > 0 || given->lora_on) && !has_adapters(given),
         "--lora-alpha and --lora-on need --lora RANK"},
        {given->resume && given->overwrite, "give --resume or --overwrite, not both"},
        {given->rank_timeout != NOT_GIVEN && !given->distributed,
         "--rank-timeout needs --distributed"},
        {(given->keep_best || given->patience != NOT_GIVEN) && given->validation <= 0,
         "--keep-best and --patience need --validation"},
        {given->resume && !given->checkpoint, "--resume needs --checkpoint"},
        {given->checkpoint_every != NOT_GIVEN && !given->checkpoint,
         "--checkpoint-every needs --checkpoint"}};
    for (size_t index = 0; index < sizeof rules / sizeof *rules; index++) {
        if (rules[index].broken) {
            return MISUSE(error, "%s", rules[index].rule);
        }
    }
    return FERRY_OK;
}

static bool has_word(char **word, const char *wanted) {
    while (*word && strcmp(*word, wanted) != 0) {
        word++;
    }
    return *word != NULL;
}

/* Sets `*answered` where it has printed the help or the version. */
static ferry_status parse(char **word, arguments *arguments, bool *answered, ferry_error *error) {
    bool help_first =
        strcmp(*word, "help") == 0 || strcmp(*word, "--help") == 0 || strcmp(*word, "-h") == 0;
    *answered = true;
    if (has_word(word, "--version")) {
        print("ferry %s\n", ferry_version());
        return FERRY_OK;
    }
    if (help_first && (!word[1] || *word[1] == '-')) {
        print_help();
        return FERRY_OK;
    }
    PASS_UP(take_command(word[help_first], &arguments->command, error));
    if (help_first || has_word(word, "--help") || has_word(word, "-h")) {
        print_command_help(arguments->command);
        return FERRY_OK;
    }
    *answered = false;
    PASS_UP(take_words(word + 1, arguments, error));
    return check_combination(arguments, error);
}

bool arguments_parse(int count, char **words, arguments *arguments, int *exit_status) {
    clear(arguments);
    arguments->program = count > 0 ? words[0] : "ferry";
    ferry_error error;
    bool answered = false;
    ferry_status status = count < 2 ? MISUSE(&error, "name a command: devices, plan, train, run, "
                                                     "bench, check or conform; see 'ferry --help'")
                                    : parse(words + 1, arguments, &answered, &error);
    *exit_status = conclude(status, &error);
    return status == FERRY_OK && !answered;
}

void arguments_release(arguments *arguments) {
    free(arguments->black_list);
    free(arguments->train);
    free(arguments->freeze);
    free(arguments->lora_on);
    free(arguments->augment);
    free(arguments->pad);
    free(arguments->pixels);
    free(arguments->columns);
    free(arguments->drop_columns);
    free(arguments->not_pixels);
}

ferry_options arguments_placement(const arguments *arguments) {
    return FERRY_OPTIONS(
            .devices = arguments->devices, .device_options = arguments->device_options.items,
            .device_option_count = arguments->device_options.count,
            .plugins = arguments->plugins.items, .plugin_count = arguments->plugins.count,
            .assignment = arguments->assignment, .black_list = arguments->black_list,
            .memory_limits = arguments->memory.items, .memory_limit_count = arguments->memory.count,
            .strict = arguments->strict, .no_fusion = arguments->no_fusion,
            .placement = arguments->placement == FERRY_PLACEMENT_COST ? FERRY_PLACEMENT_COST
                                                                      : FERRY_PLACEMENT_PRIORITY,
            .precision = arguments->precision > 0 ? (ferry_precision)arguments->precision
                                                  : FERRY_PRECISION_F32,
            .threads = arguments->threads == NOT_GIVEN ? 0 : (size_t)arguments->threads);
}
