#include "graph/optimizer_settings.h"

#include "base/float_mode.h"
#include "graph/ops/families.h"
#include "graph/program.h"

#include <ferry/ops.h>

#include <math.h>

/* NULL for an unknown one. */
static const op_descriptor *op_of_algorithm(ferry_algorithm algorithm) {
    size_t at = 0;
    while (optimizer_ops[at] && at != (size_t)algorithm) {
        at++;
    }
    return optimizer_ops[at];
}

const char *ferry_algorithm_name(ferry_algorithm algorithm) {
    const op_descriptor *op = op_of_algorithm(algorithm);
    return op ? op->name : NULL;
}

double ferry_algorithm_learning_rate(ferry_algorithm algorithm) {
    const op_descriptor *op = op_of_algorithm(algorithm);
    return op ? op->learning_rate : 0;
}

/* The member that an attribute stands for, or NULL for the one flag. */
static double *setting_named(ferry_optimizer *settings, const char *name) {
    const struct {
        const char *name;
        double *member;
    } members[] = {{"momentum", &settings->momentum},
                   {"beta1", &settings->beta1},
                   {"beta2", &settings->beta2},
                   {"epsilon", &settings->epsilon},
                   {"weight_decay", &settings->weight_decay}};
    for (size_t at = 0; at < COUNT_OF(members); at++) {
        if (strcmp(members[at].name, name) == 0) {
            return members[at].member;
        }
    }
    return NULL;
}

bool ferry_algorithm_uses(ferry_algorithm algorithm, const char *setting) {
    const op_descriptor *op = op_of_algorithm(algorithm);
    bool found = false;
    for (size_t at = 0; op && setting && at < op_attribute_count(op); at++) {
        found |= strcmp(op->attributes[at].name, setting) == 0;
    }
    return found;
}

const op_descriptor *optimizer_op(ferry_optimizer *settings, double weight_decay,
                                  ferry_attribute *attributes) {
    const op_descriptor *op = op_of_algorithm(settings->algorithm);
    for (size_t at = 0; at < op_attribute_count(op); at++) {
        const double *setting = setting_named(settings, op->attributes[at].name);
        attributes[at] = !setting
                             ? INTEGER(settings->nesterov)
                             : REAL(setting == &settings->weight_decay ? weight_decay : *setting);
    }
    return op;
}

static void take_defaults(ferry_optimizer *settings, const op_descriptor *op) {
    for (size_t at = 0; op && at < op_attribute_count(op); at++) {
        double *setting = setting_named(settings, op->attributes[at].name);
        if (setting) {
            *setting = op->attributes[at].usual;
        }
    }
}

ferry_optimizer ferry_optimizer_defaults(ferry_algorithm algorithm, double learning_rate) {
    ferry_optimizer settings = {sizeof settings, algorithm, learning_rate, .name = "optimizer"};
    /* Checkpoints also hold the settings that their algorithm does not use. */
    take_defaults(&settings, optimizer_ops[FERRY_MOMENTUM]);
    take_defaults(&settings, optimizer_ops[FERRY_ADAM]);
    take_defaults(&settings, op_of_algorithm(algorithm));
    return settings;
}

static bool is_fraction(double number) {
    return number >= 0 && number < 1;
}

static bool is_size(double number) {
    return number >= 0 && isfinite(number);
}

size_t group_count(const ferry_group *groups) {
    size_t count = 0;
    while (count < FERRY_MAX_GROUPS && *groups[count].glob) {
        count++;
    }
    return count;
}

size_t group_of(const ferry_group *groups, const char *parameter) {
    size_t at = group_count(groups);
    while (at > 0 && !glob_matches(groups[at - 1].glob, parameter)) {
        at--;
    }
    return at ? at - 1 : FERRY_MAX_GROUPS;
}

static bool are_valid(const ferry_group *groups) {
    bool valid = true;
    for (size_t at = 0; at < FERRY_MAX_GROUPS; at++) {
        const ferry_group *group = &groups[at];
        valid &= !*group->glob || (at < group_count(groups) && is_size(group->value) &&
                                   memchr(group->glob, 0, sizeof group->glob));
    }
    return valid;
}

bool optimizer_read(ferry_entry *entry, const ferry_optimizer *given, ferry_optimizer *own) {
    DEFAULT_FLOAT_MODE();
    if (!given || !copy_sized_struct(own, sizeof *own, given) || !op_of_algorithm(own->algorithm)) {
        build_fail(entry, "optimizer", "its settings must start from ferry_optimizer_defaults");
        return false;
    }
    own->name = own->name && *own->name ? own->name : "optimizer";
    if (!is_size(own->learning_rate) || !is_size(own->momentum) || !is_size(own->epsilon) ||
        !is_size(own->weight_decay) || !is_size(own->clip_norm) || !is_size(own->loss_scale)) {
        build_fail(entry, own->name,
                   "the learning rate, momentum, epsilon, weight decay, clipping norm and loss "
                   "scale must be finite and not negative");
    } else if (!is_fraction(own->beta1) || !is_fraction(own->beta2)) {
        build_fail(entry, own->name, "the betas must lie in [0, 1)");
    } else if (!are_valid(own->learning_rates) || !are_valid(own->weight_decays)) {
        build_fail(entry, own->name,
                   "groups follow each other with no gap, and each has a glob of under %zu bytes "
                   "and a finite value that is not negative",
                   sizeof own->learning_rates->glob);
    } else if ((unsigned)own->schedule > FERRY_RATE_COSINE || own->warmup_steps < 0 ||
               own->total_steps < (own->schedule != FERRY_RATE_CONSTANT)) {
        build_fail(entry, own->name,
                   "a linear or cosine schedule needs its length, and no count is negative");
    }
    return entry_ok(entry);
}

static uint64_t hash_groups(const ferry_group *groups) {
    uint64_t hash = 0;
    for (size_t at = 0; at < group_count(groups); at++) {
        uint64_t words[] = {hash, hash_bytes(groups[at].glob, strlen(groups[at].glob)),
                            hash_bytes(&groups[at].value, sizeof groups[at].value)};
        hash = hash_bytes(words, sizeof words);
    }
    return hash;
}

uint64_t optimizer_hash(const ferry_optimizer *settings) {
    double numbers[] = {settings->algorithm,
                        settings->learning_rate,
                        settings->momentum,
                        settings->nesterov,
                        settings->beta1,
                        settings->beta2,
                        settings->epsilon,
                        settings->clip_norm,
                        settings->loss_scale,
                        settings->weight_decay,
                        settings->schedule,
                        (double)settings->warmup_steps,
                        (double)settings->total_steps};
    uint64_t words[] = {hash_bytes(numbers, sizeof numbers), hash_groups(settings->learning_rates),
                        hash_groups(settings->weight_decays)};
    return hash_bytes(words, sizeof words);
}

/* `steps` as a share of `length`, from 0 to 1. */
static ferry_value share_of_steps(ferry_value steps, int64_t length) {
    ferry_value count = ferry_cast(steps, FERRY_F32);
    return ferry_clamp(ferry_div(count, ferry_scalar(count, length > 1 ? (double)length : 1)),
                       ferry_scalar(count, 0), ferry_scalar(count, 1));
}

ferry_value schedule_factor(const ferry_optimizer *settings, ferry_value done) {
    int64_t warmup = settings->warmup_steps, total = settings->total_steps;
    ferry_value rise = share_of_steps(done, warmup);
    if (settings->schedule == FERRY_RATE_CONSTANT) {
        return rise;
    }
    ferry_value fall =
        share_of_steps(ferry_sub(ferry_scalar(done, (double)total), done), total - warmup);
    if (settings->schedule == FERRY_RATE_COSINE) {
        /* Unlike 1 + cos, a squared sine keeps its digits as it nears 0. */
        fall = ferry_sin(ferry_mul(fall, ferry_scalar(fall, M_PI / 2)));
        fall = ferry_mul(fall, fall);
    }
    return ferry_where(ferry_less(done, ferry_scalar(done, (double)warmup)), rise, fall);
}
