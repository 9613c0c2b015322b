#include "cli/optimizer.h"

#include "cli/job.h"
#include "cli/output.h"

#include <string.h>

#define MISUSE(error, ...) COMPLAIN((error), FERRY_ERROR_ARGUMENT, __VA_ARGS__)

static ferry_status add_group(const char *flag, const char *glob, size_t length, double value,
                              ferry_group *groups, size_t *count, ferry_error *error) {
    if (*count == FERRY_MAX_GROUPS || length == 0 || length >= sizeof groups->glob) {
        return MISUSE(error, "%s takes up to %d globs, each of 1 to %zu bytes", flag,
                      FERRY_MAX_GROUPS, sizeof groups->glob - 1);
    }
    if (*count == 0) {
        memset(groups, 0, FERRY_MAX_GROUPS * sizeof *groups);
    }
    memcpy(groups[*count].glob, glob, length);
    groups[(*count)++].value = value;
    return FERRY_OK;
}

/* Each word is [GLOB,...=]X. Any globs replace all the groups that a checkpoint had. */
static ferry_status take_groups(const char *flag, const word_list *words, double *usual,
                                ferry_group *groups, ferry_error *error) {
    size_t count = 0;
    for (size_t index = 0; index < words->count; index++) {
        const char *word = words->items[index], *equals = strrchr(word, '=');
        double value = 0;
        PASS_UP(parse_real(flag, equals ? equals + 1 : word, equals ? &value : usual, error));
        for (const char *glob = word; equals && glob <= equals; glob++) {
            glob += strspn(glob, " ");
            size_t length = strcspn(glob, ",=");
            PASS_UP(add_group(flag, glob, length, value, groups, &count, error));
            glob += length;
        }
    }
    return FERRY_OK;
}

static ferry_status take_settings(const arguments *given, ferry_optimizer *optimizer,
                                  ferry_error *error) {
    double nesterov = optimizer->nesterov;
    const struct {
        const char *name;
        double given, *member;
    } settings[] = {{"momentum", given->momentum, &optimizer->momentum},
                    {"nesterov", given->nesterov ? 1 : NOT_GIVEN, &nesterov},
                    {"beta1", given->beta1, &optimizer->beta1},
                    {"beta2", given->beta2, &optimizer->beta2},
                    {"epsilon", given->epsilon, &optimizer->epsilon}};
    for (size_t at = 0; at < sizeof settings / sizeof *settings; at++) {
        if (settings[at].given == NOT_GIVEN) {
            continue;
        }
        if (!ferry_algorithm_uses(optimizer->algorithm, settings[at].name)) {
            return MISUSE(error, "the optimizer %s has no use for --%s",
                          ferry_algorithm_name(optimizer->algorithm), settings[at].name);
        }
        *settings[at].member = settings[at].given;
    }
    optimizer->nesterov = nesterov != 0;
    return optimizer->beta1 < 1 && optimizer->beta2 < 1
               ? FERRY_OK
               : MISUSE(error, "--beta1 and --beta2 must be below 1");
}

/* A schedule ends with the run. A resume that does not say where that is keeps the saved length. */
static void take_schedule(const arguments *given, ferry_optimizer *optimizer) {
    if (given->schedule != NOT_GIVEN) {
        optimizer->schedule = (ferry_rate_schedule)given->schedule;
    }
    if (given->warmup != NOT_GIVEN) {
        optimizer->warmup_steps = given->warmup;
    }
    if (!optimizer->schedule || given->epochs > 0) {
        optimizer->total_steps = 0;
    } else if (given->steps > 0) {
        optimizer->total_steps = given->steps;
    }
}

int64_t optimizer_epochs(const arguments *given) {
    return given->epochs > 0 ? given->epochs : 1;
}

ferry_status optimizer_choose(const arguments *given, ferry_algorithm usual, double rate_share,
                              ferry_optimizer *optimizer, ferry_error *error) {
    ferry_algorithm algorithm =
        given->optimizer == NOT_GIVEN ? usual : (ferry_algorithm)given->optimizer;
    if (algorithm == FERRY_SGD && given->momentum != NOT_GIVEN) {
        algorithm = FERRY_MOMENTUM; /* PyTorch has one name for both */
    }
    *optimizer =
        ferry_optimizer_defaults(algorithm, rate_share * ferry_algorithm_learning_rate(algorithm));
    if (given->resume) {
        PASS_UP(ferry_optimizer_restore(given->checkpoint, given->ranks, job_hooks(given),
                                        optimizer, error));
    }
    if (given->optimizer != NOT_GIVEN) {
        optimizer->algorithm = algorithm;
    }
    if (given->clip != NOT_GIVEN) {
        optimizer->clip_norm = given->clip;
    }
    if (given->precision == FERRY_PRECISION_F16 && optimizer->loss_scale == 0) {
        optimizer->loss_scale = 32768;
    }
    take_schedule(given, optimizer);
    PASS_UP(take_groups("--lr", &given->learning_rates, &optimizer->learning_rate,
                        optimizer->learning_rates, error));
    PASS_UP(take_groups("--weight-decay", &given->weight_decays, &optimizer->weight_decay,
                        optimizer->weight_decays, error));
    return take_settings(given, optimizer, error);
}
