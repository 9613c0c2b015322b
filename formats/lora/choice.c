#include "formats/lora/choice.h"

#include "base/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FAIL_OPTION(error, ...) FAIL((error), FERRY_ERROR_ARGUMENT, __VA_ARGS__)

ferry_status lora_read_options(const ferry_lora *given, ferry_lora *options, ferry_error *error) {
    if (!copy_sized_struct(options, sizeof *options, given)) {
        return FAIL_OPTION(error, "make the adapters' options with FERRY_LORA");
    }
    if (options->rank < !options->folder || options->rank > MAX_ADAPTER_RANK) {
        return FAIL_OPTION(error, "an adapter's rank is from 1 to %d, not %" PRId64,
                           MAX_ADAPTER_RANK, options->rank);
    }
    return options->alpha >= 0 && options->alpha <= FLT_MAX
               ? FERRY_OK
               : FAIL_OPTION(error, "an adapter's alpha is a positive number, not %g",
                             options->alpha);
}

void lora_attach(const adapter_set *set, adapter *layer, int64_t rank, double alpha) {
    layer->rank = rank;
    layer->alpha = alpha;
    layer->scale = alpha / (set->stabilized ? sqrt((double)rank) : (double)rank);
}

static bool names_layer(const char *glob, const char *layer, suggestion *nearest) {
    for (const char *tail = layer; tail; tail = strchr(tail, '.') ? strchr(tail, '.') + 1 : NULL) {
        if (glob_matches(glob, tail)) {
            return true;
        }
        suggestion_offer(nearest, tail);
    }
    return false;
}

static ferry_status match_glob(const adapter_set *set, char *glob, bool *marks,
                               ferry_error *error) {
    if (glob_matches("*.weight", glob)) {
        *strrchr(glob, '.') = '\0'; /* as --train would name the layer */
    }
    suggestion nearest = {.word = glob};
    bool any = false;
    for (size_t at = 0; at < set->layers.count; at++) {
        bool matches = names_layer(glob, set->layers.items[at].layer, &nearest);
        marks[at] |= matches;
        any |= matches;
    }
    if (any) {
        return FERRY_OK;
    }
    return *nearest.best ? FAIL_OPTION(error, "'%s' matches no dense layer%s", glob,
                                       suggestion_phrase(&nearest).text)
                         : FAIL_OPTION(error, "'%s' matches no dense layer; the first is '%s'",
                                       glob, set->layers.items[0].layer);
}

ferry_status lora_match(const adapter_set *set, const char *globs, bool *marks,
                        ferry_error *error) {
    text_list list = {0};
    if (!text_split(set->zone, globs, ',', &list)) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < list.count; at++) {
        TRY(match_glob(set, list.items[at], marks, error));
    }
    return list.count ? FERRY_OK : FAIL_OPTION(error, "--lora-on names no layer");
}

ferry_status lora_require_layers(const adapter_set *set, ferry_error *error) {
    return set->layers.count
               ? FERRY_OK
               : FAIL_OPTION(error, "the model has no dense layer for an adapter to join");
}

ferry_status lora_choose(adapter_set *set, const ferry_lora *options, ferry_error *error) {
    TRY(lora_require_layers(set, error));
    if (!options->on && set->layers.count == 1 && set->output_layer) {
        return FAIL_OPTION(error,
                           "the model's only dense layer gives its output; to adapt that one, give "
                           "--lora-on '%s'",
                           set->output_layer);
    }
    bool *marks = ZONE_ARRAY(set->zone, bool, set->layers.count);
    if (!marks) {
        return FAIL_MEMORY(error);
    }
    TRY(options->on ? lora_match(set, options->on, marks, error) : FERRY_OK);
    for (size_t at = 0; at < set->layers.count; at++) {
        adapter *layer = &set->layers.items[at];
        if (options->on ? marks[at] : layer->layer != set->output_layer) {
            lora_attach(set, layer, options->rank,
                        options->alpha > 0 ? options->alpha : 2 * (double)options->rank);
        }
    }
    return FERRY_OK;
}
