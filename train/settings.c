/* The optimizer's settings in a checkpoint. Each is the bits of a double, which no locale spells
 * differently. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "devices/ranks/ranks.h"
#include "formats/atomic_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AT(member) offsetof(ferry_optimizer, member)
#define NESTEROV_KEY "ferry.nesterov"

/* The first two are where state begins. The step is compiled for the others. */
static const struct {
    const char *key, *noun;
    size_t offset;
} settings[] = {{"ferry.first_learning_rate", "learning rate", AT(learning_rate)},
                {"ferry.first_loss_scale", "loss scale", AT(loss_scale)},
                {"ferry.weight_decay", "weight decay", AT(weight_decay)},
                {"ferry.momentum", "momentum", AT(momentum)},
                {"ferry.beta1", "first beta", AT(beta1)},
                {"ferry.beta2", "second beta", AT(beta2)},
                {"ferry.epsilon", "epsilon", AT(epsilon)},
                {"ferry.clip_norm", "clipping norm", AT(clip_norm)}};

enum {
    FIRST_COMPILED = 2
};

_Static_assert(COUNT_OF(settings) + 1 == SETTING_COUNT, "the numbers, and Nesterov's switch");

static double *setting(ferry_optimizer *optimizer, size_t index) {
    return (double *)((char *)optimizer + settings[index].offset);
}

void settings_describe(ferry_optimizer optimizer, zone *zone, ferry_metadata *notes) {
    for (size_t index = 0; index < COUNT_OF(settings); index++) {
        uint64_t bits = 0;
        memcpy(&bits, setting(&optimizer, index), sizeof bits);
        notes[index] =
            (ferry_metadata){settings[index].key, zone_format(zone, "%016" PRIx64, bits)};
    }
    notes[COUNT_OF(settings)] = (ferry_metadata){NESTEROV_KEY, optimizer.nesterov ? "yes" : "no"};
}

/* Those that the file lacks stay as they are. */
static ferry_status read_settings(const ferry_checkpoint *checkpoint, const char *path,
                                  ferry_optimizer *optimizer, ferry_error *error) {
    const char *algorithm = ferry_checkpoint_metadata(checkpoint, ALGORITHM_KEY);
    for (ferry_algorithm known = FERRY_SGD; algorithm && ferry_algorithm_name(known); known++) {
        optimizer->algorithm =
            strcmp(algorithm, ferry_algorithm_name(known)) ? optimizer->algorithm : known;
    }
    const char *nesterov = ferry_checkpoint_metadata(checkpoint, NESTEROV_KEY);
    optimizer->nesterov = nesterov ? strcmp(nesterov, "yes") == 0 : optimizer->nesterov;
    for (size_t index = 0; index < COUNT_OF(settings); index++) {
        const char *text = ferry_checkpoint_metadata(checkpoint, settings[index].key);
        if (!text) {
            continue;
        }
        char *end = NULL;
        uint64_t bits = strtoull(text, &end, 16);
        memcpy(setting(optimizer, index), &bits, sizeof bits);
        if (end - text != 2 * sizeof bits || *end || !isfinite(*setting(optimizer, index))) {
            return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: its %s is not a number", path,
                        settings[index].noun);
        }
    }
    return FERRY_OK;
}

/* A trainer that was given no optimizer has asked for no change. */
static ferry_status note_change(const ferry_trainer *trainer, const char *path, const char *noun,
                                double saved, double own, ferry_error *error) {
    if (saved != own && !trainer->optimizer_given) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has the %s %g, and this trainer was compiled for %g; give it an optimizer "
                    "from ferry_optimizer_restore",
                    path, noun, saved, own);
    }
    if (saved != own) {
        log_message(&trainer->hooks, FERRY_LOG_WARNING, "%s has the %s %g; going on with %g", path,
                    noun, saved, own);
    }
    return FERRY_OK;
}

ferry_status settings_compare(const ferry_trainer *trainer, const ferry_checkpoint *checkpoint,
                              const char *path, double *first_rate, ferry_error *error) {
    ferry_optimizer own = trainer->optimizer;
    ferry_optimizer saved = own;
    TRY(read_settings(checkpoint, path, &saved, error));
    *first_rate = saved.learning_rate;
    if (!ferry_checkpoint_metadata(checkpoint, settings[FIRST_COMPILED].key)) {
        log_message(&trainer->hooks, FERRY_LOG_WARNING,
                    "%s is from Ferry 1.0, which did not save the weight decay; going on with %g",
                    path, own.weight_decay);
    }
    for (size_t index = FIRST_COMPILED; index < COUNT_OF(settings); index++) {
        TRY(note_change(trainer, path, settings[index].noun, *setting(&saved, index),
                        *setting(&own, index), error));
    }
    return note_change(trainer, path, "Nesterov switch", saved.nesterov, own.nesterov, error);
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
    const char *name = saved.name;
    TRY(ferry_ranks_index(ranks) == 0 ? read_file(path, hooks, &saved, error) : FERRY_OK);
    TRY(ranks_broadcast(ranks, "a checkpoint's optimizer", &saved, sizeof saved, error));
    saved.name = name;
    *optimizer = saved;
    return FERRY_OK;
}

ferry_status ferry_optimizer_restore(const char *path, ferry_ranks *ranks, const ferry_hooks *hooks,
                                     ferry_optimizer *optimizer, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    return ferry_ranks_agree(ranks, restore(path, ranks, hooks, optimizer, error), error);
}
