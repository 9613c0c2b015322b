/* The optimizer's settings in a checkpoint. A number is the bits of a double, which no locale
 * spells differently. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "devices/ranks/ranks.h"
#include "formats/atomic_file.h"
#include "graph/optimizer_settings.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AT(member) offsetof(ferry_optimizer, member)

typedef struct setting {
    const char *key, *noun;
    size_t offset;
    ferry_type type;
    const char *words[4]; /* for its values from 0, if it is a choice */
} setting;

/* The first two are where state begins. The step is compiled for the others. */
static const setting settings[] = {
    {"ferry.first_learning_rate", "learning rate", AT(learning_rate), .type = FERRY_F64},
    {"ferry.first_loss_scale", "loss scale", AT(loss_scale), .type = FERRY_F64},
    {"ferry.weight_decay", "weight decay", AT(weight_decay), .type = FERRY_F64},
    {"ferry.momentum", "momentum", AT(momentum), .type = FERRY_F64},
    {"ferry.beta1", "first beta", AT(beta1), .type = FERRY_F64},
    {"ferry.beta2", "second beta", AT(beta2), .type = FERRY_F64},
    {"ferry.epsilon", "epsilon", AT(epsilon), .type = FERRY_F64},
    {"ferry.clip_norm", "clipping norm", AT(clip_norm), .type = FERRY_F64},
    {"ferry.nesterov", "Nesterov switch", AT(nesterov), FERRY_BOOL, {"no", "yes"}},
    {"ferry.schedule", "schedule", AT(schedule), FERRY_I32, {"constant", "linear", "cosine"}},
    {"ferry.warmup_steps", "warm-up", AT(warmup_steps), .type = FERRY_I64},
    {"ferry.total_steps", "schedule's length", AT(total_steps), .type = FERRY_I64}};

/* Each is a line for each group: its number, and then its glob. */
static const setting group_lists[] = {
    {"ferry.learning_rates", "groups of learning rates", AT(learning_rates), .type = FERRY_F64},
    {"ferry.weight_decays", "groups of weight decays", AT(weight_decays), .type = FERRY_F64}};

enum {
    FIRST_COMPILED = 2,
    NUMBER_LENGTH = 16
};

_Static_assert(COUNT_OF(settings) + COUNT_OF(group_lists) == SETTING_COUNT, "each has a note");
_Static_assert(sizeof(ferry_rate_schedule) == sizeof(int32_t), "the table reads it so");

static double value_of(const ferry_optimizer *optimizer, const setting *setting) {
    return element_real(setting->type, (const char *)optimizer + setting->offset, 0);
}

static ferry_group *groups_of(const ferry_optimizer *optimizer, const setting *list) {
    return (ferry_group *)((char *)optimizer + list->offset);
}

static uint64_t bits_of(double number) {
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static const char *describe_groups(const ferry_group *groups, zone *zone) {
    const char *text = "";
    for (size_t at = 0; text && at < group_count(groups); at++) {
        text = zone_format(zone, "%s%016" PRIx64 "%s\n", text, bits_of(groups[at].value),
                           groups[at].glob);
    }
    return text;
}

void settings_describe(const ferry_optimizer *optimizer, zone *zone, ferry_metadata *notes) {
    for (const setting *setting = settings; setting < settings + COUNT_OF(settings); setting++) {
        double value = value_of(optimizer, setting);
        *notes++ = (ferry_metadata){
            setting->key, *setting->words ? setting->words[(size_t)value]
                                          : zone_format(zone, "%016" PRIx64, bits_of(value))};
    }
    for (size_t at = 0; at < COUNT_OF(group_lists); at++) {
        *notes++ = (ferry_metadata){group_lists[at].key,
                                    describe_groups(groups_of(optimizer, &group_lists[at]), zone)};
    }
}

/* NaN unless the text starts with one. */
static double read_number(const char *text) {
    char digits[NUMBER_LENGTH + 1], *end = NULL;
    (void)snprintf(digits, sizeof digits, "%.*s", NUMBER_LENGTH, text);
    uint64_t bits = strtoull(digits, &end, 16);
    double number = 0;
    memcpy(&number, &bits, sizeof bits);
    return end == digits + NUMBER_LENGTH ? number : NAN;
}

static bool read_setting(const setting *setting, const char *text, ferry_optimizer *optimizer) {
    double value = strlen(text) == NUMBER_LENGTH && !*setting->words ? read_number(text) : NAN;
    for (int at = 0; setting->words[at]; at++) {
        value = strcmp(setting->words[at], text) == 0 ? at : value;
    }
    element_set_real(setting->type, (char *)optimizer + setting->offset, 0, value);
    return isfinite(value);
}

static bool read_groups(const char *text, ferry_group *groups) {
    memset(groups, 0, FERRY_MAX_GROUPS * sizeof *groups);
    for (ferry_group *group = groups; *text; group++) {
        size_t length = strcspn(text, "\n");
        if (group == groups + FERRY_MAX_GROUPS || length <= NUMBER_LENGTH ||
            length >= NUMBER_LENGTH + sizeof group->glob || !text[length] ||
            !isfinite(read_number(text))) {
            return false;
        }
        group->value = read_number(text);
        memcpy(group->glob, text + NUMBER_LENGTH, length - NUMBER_LENGTH);
        text += length + 1;
    }
    return true;
}

/* Those that the file lacks stay as they are. */
static ferry_status read_settings(const ferry_checkpoint *checkpoint, const char *path,
                                  ferry_optimizer *optimizer, ferry_error *error) {
    const char *algorithm = ferry_checkpoint_metadata(checkpoint, ALGORITHM_KEY);
    for (ferry_algorithm known = FERRY_SGD; algorithm && ferry_algorithm_name(known); known++) {
        optimizer->algorithm =
            strcmp(algorithm, ferry_algorithm_name(known)) ? optimizer->algorithm : known;
    }
    for (size_t at = 0; at < SETTING_COUNT; at++) {
        bool is_list = at >= COUNT_OF(settings);
        const setting *setting = is_list ? &group_lists[at - COUNT_OF(settings)] : &settings[at];
        const char *text = ferry_checkpoint_metadata(checkpoint, setting->key);
        if (text && !(is_list ? read_groups(text, groups_of(optimizer, setting))
                              : read_setting(setting, text, optimizer))) {
            return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: its %s cannot be read", path,
                        setting->noun);
        }
    }
    return FERRY_OK;
}

static phrase show_setting(const ferry_optimizer *optimizer, const setting *setting) {
    phrase shown;
    double value = value_of(optimizer, setting);
    if (*setting->words) {
        (void)snprintf(shown.text, sizeof shown.text, "%s", setting->words[(size_t)value]);
    } else {
        (void)snprintf(shown.text, sizeof shown.text, "%.15g", value);
    }
    return shown;
}

static phrase show_groups(const ferry_group *groups) {
    phrase shown = {"(none)"};
    for (size_t at = 0, used = 0; at < group_count(groups) && used < sizeof shown.text; at++) {
        used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%s=%.15g",
                                 at ? " " : "", groups[at].glob, groups[at].value);
    }
    return shown;
}

static bool are_equal(const ferry_group *a, const ferry_group *b) {
    bool equal = group_count(a) == group_count(b);
    for (size_t at = 0; equal && at < group_count(a); at++) {
        equal = a[at].value == b[at].value && strcmp(a[at].glob, b[at].glob) == 0;
    }
    return equal;
}

/* A trainer that was given no optimizer has asked for no change. */
static ferry_status note_change(const ferry_trainer *trainer, const char *path, const char *noun,
                                phrase saved, phrase own, ferry_error *error) {
    if (!trainer->optimizer_given) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has the %s %s, and this trainer was compiled for %s; give it an optimizer "
                    "from ferry_optimizer_restore",
                    path, noun, saved.text, own.text);
    }
    log_message(&trainer->hooks, FERRY_LOG_WARNING, "%s has the %s %s; going on with %s", path,
                noun, saved.text, own.text);
    return FERRY_OK;
}

ferry_status settings_compare(const ferry_trainer *trainer, const ferry_checkpoint *checkpoint,
                              const char *path, double *first_rate, ferry_error *error) {
    const ferry_optimizer *own = &trainer->optimizer;
    ferry_optimizer saved = *own;
    TRY(read_settings(checkpoint, path, &saved, error));
    *first_rate = saved.learning_rate;
    if (!ferry_checkpoint_metadata(checkpoint, settings[FIRST_COMPILED].key)) {
        log_message(&trainer->hooks, FERRY_LOG_WARNING,
                    "%s is from Ferry 1.0, which did not save the weight decay; going on with %g",
                    path, own->weight_decay);
    }
    for (size_t at = FIRST_COMPILED; at < COUNT_OF(settings); at++) {
        const setting *setting = &settings[at];
        if (value_of(&saved, setting) != value_of(own, setting)) {
            TRY(note_change(trainer, path, setting->noun, show_setting(&saved, setting),
                            show_setting(own, setting), error));
        }
    }
    for (size_t at = 0; at < COUNT_OF(group_lists); at++) {
        const setting *list = &group_lists[at];
        if (!are_equal(groups_of(&saved, list), groups_of(own, list))) {
            TRY(note_change(trainer, path, list->noun, show_groups(groups_of(&saved, list)),
                            show_groups(groups_of(own, list)), error));
        }
    }
    return FERRY_OK;
}

static ferry_status read_file(const char *path, const ferry_hooks *hooks,
                              ferry_optimizer *optimizer, ferry_error *error) {
    if (file_is_absent(path)) {
        return FERRY_OK;
    }
    ferry_checkpoint *checkpoint = NULL;
    TRY(ferry_checkpoint_open(path, hooks, &checkpoint, error));
    ferry_status status = read_settings(checkpoint, path, optimizer, error);
    ferry_checkpoint_close(checkpoint);
    return status;
}

static ferry_status restore(const char *path, ferry_ranks *ranks, const ferry_hooks *hooks,
                            ferry_optimizer *optimizer, ferry_error *error) {
    TRY(NOT_NULL(path, error));
    TRY(NOT_NULL(optimizer, error));
    ferry_optimizer saved;
    if (!copy_sized_struct(&saved, sizeof saved, optimizer)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "start from ferry_optimizer_defaults");
    }
    TRY(ferry_ranks_index(ranks) == 0 ? read_file(path, hooks, &saved, error) : FERRY_OK);
    TRY(ranks_broadcast(ranks, "a checkpoint's optimizer", &saved, sizeof saved, error));
    saved.name = optimizer->name;
    saved.rule = optimizer->rule;
    saved.context = optimizer->context;
    *optimizer = saved;
    return FERRY_OK;
}

ferry_status ferry_optimizer_restore(const char *path, ferry_ranks *ranks, const ferry_hooks *hooks,
                                     ferry_optimizer *optimizer, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    return ferry_ranks_agree(ranks, restore(path, ranks, hooks, optimizer, error), error);
}
