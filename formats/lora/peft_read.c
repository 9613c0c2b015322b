/* Opening PEFT's folder, and holding its tensors to its config and to the model. */
#include "formats/lora/peft.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/folder.h"
#include "formats/lora/choice.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FAIL_FOLDER(error, ...) FAIL((error), FERRY_ERROR_FILE, __VA_ARGS__)

static ferry_status require_files(const char *folder, ferry_error *error) {
    bool no_config = !folder_has(folder, PEFT_CONFIG),
         no_weights = !folder_has(folder, PEFT_WEIGHTS);
    if (no_config && folder_has(folder, PEFT_CONFIG PEFT_STAGED)) {
        return FAIL_FOLDER(error,
                           "a save to %s was cut short; to finish it, take " PEFT_STAGED
                           " off the names of its files",
                           folder);
    }
    if (no_weights && folder_has(folder, "adapter_model.bin")) {
        return FAIL_FOLDER(
            error,
            "%s has adapter_model.bin, a pickle, which only Python can read; load it "
            "with PEFT, and save it with safe_serialization=True",
            folder);
    }
    return no_config || no_weights
               ? FAIL_FOLDER(error, "%s is not an adapter's folder: it has no %s", folder,
                             no_config ? PEFT_CONFIG : PEFT_WEIGHTS)
               : FERRY_OK;
}

/* Either of its files may stand for the folder. NULL when out of memory. */
static const char *folder_of(zone *zone, const char *path) {
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (strcmp(name, PEFT_CONFIG) != 0 && strcmp(name, PEFT_WEIGHTS) != 0) {
        return path;
    }
    return name == path ? "." : zone_format(zone, "%.*s", (int)(name - path), path);
}

static ferry_status compare_options(const ferry_lora *options, const adapter_set *set, zone *zone,
                                    const char *config, ferry_error *error) {
    bool *asked = ZONE_ARRAY(zone, bool, set->layers.count);
    if (!asked) {
        return FAIL_MEMORY(error);
    }
    TRY(options->on ? lora_match(set, options->on, asked, error) : FERRY_OK);
    for (size_t at = 0; at < set->layers.count; at++) {
        const adapter *layer = &set->layers.items[at];
        if (options->on && asked[at] != (layer->rank > 0)) {
            return FAIL(
                error, FERRY_ERROR_ARGUMENT,
                "%s gives '%s' %s adapter, which is not what --lora-on says; leave that out",
                config, layer->layer, layer->rank ? "an" : "no");
        }
        if (layer->rank && options->rank && layer->rank != options->rank) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s gives '%s' the rank %" PRId64 ", not %" PRId64 "; leave --lora out",
                        config, layer->layer, layer->rank, options->rank);
        }
        if (layer->rank && options->alpha > 0 && (float)layer->alpha != (float)options->alpha) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s gives '%s' the alpha %g, not %g; leave --lora-alpha out", config,
                        layer->layer, layer->alpha, options->alpha);
        }
    }
    return FERRY_OK;
}

static ferry_status find_matrix(peft_folder *folder, const adapter *adapter, const char *suffix,
                                const stored_tensor **tensor, ferry_error *error) {
    const char *name = zone_format(&folder->zone, PEFT_PREFIX "%s%s", adapter->layer, suffix);
    if (!name) {
        return FAIL_MEMORY(error);
    }
    *tensor = safetensors_find(&folder->file, name);
    if (!*tensor) {
        return FAIL_FOLDER(error,
                           "%s lacks '%s', though its config gives that layer an adapter; "
                           "it may be for another model",
                           folder->source.path, name);
    }
    ferry_shape shape = strcmp(suffix, ADAPTER_DOWN) == 0
                            ? FERRY_SHAPE(adapter->rank, adapter->inputs)
                            : FERRY_SHAPE(adapter->outputs, adapter->rank);
    if (!type_is((*tensor)->type, TYPES_FLOAT) || !shape_equal(&shape, &(*tensor)->shape)) {
        return FAIL_FOLDER(
            error, "%s has '%s' as %s %s, but this model and its config need real numbers %s",
            folder->source.path, name, ferry_type_name((*tensor)->type),
            shape_phrase(&(*tensor)->shape).text, shape_phrase(&shape).text);
    }
    return FERRY_OK;
}

static ferry_status match_tensors(peft_folder *folder, const adapter_set *set, ferry_error *error) {
    const stored_tensor *tensors = folder->file.tensors.items;
    bool *used = ZONE_ARRAY(&folder->zone, bool, folder->file.tensors.count);
    for (size_t at = 0; used && at < 2 * set->layers.count; at++) {
        const adapter *layer = &set->layers.items[at / 2];
        const stored_tensor *tensor = NULL;
        if (layer->rank) {
            TRY(find_matrix(folder, layer, at % 2 ? ADAPTER_UP : ADAPTER_DOWN, &tensor, error));
            used[tensor - tensors] = true;
        }
    }
    for (size_t at = 0; used && at < folder->file.tensors.count; at++) {
        if (!used[at] && strstr(tensors[at].name, ".lora_")) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                        "%s has '%s', which is not for a dense layer that this model has and its "
                        "config names",
                        folder->source.path, tensors[at].name);
        }
        (void)(used[at] || VECTOR_PUSH(&folder->zone, &folder->others, &tensors[at]));
    }
    return folder->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status peft_open(const ferry_lora *options, adapter_set *set, peft_folder *folder,
                       ferry_error *error) {
    zone *zone = &folder->zone;
    zone->hooks = set->zone->hooks;
    const char *start = folder_of(zone, options->folder);
    const char *config = start ? path_join(zone, start, PEFT_CONFIG) : NULL;
    const char *weights = start ? path_join(zone, start, PEFT_WEIGHTS) : NULL;
    if (!config || !weights) {
        return FAIL_MEMORY(error);
    }
    TRY(lora_require_layers(set, error));
    TRY(require_files(start, error));
    TRY(peft_apply_config(config, set, zone, error));
    TRY(compare_options(options, set, zone, config, error));
    TRY(source_open(weights, zone->hooks, &folder->source, error));
    TRY(safetensors_read(&folder->source, zone, &folder->file, error));
    TRY(match_tensors(folder, set, error));
    return safetensors_verify(&folder->source, &folder->file, false, error);
}

ferry_status peft_read_matrix(peft_folder *folder, const adapter *adapter, const char *suffix,
                              ferry_type type, void *to, ferry_error *error) {
    const stored_tensor *tensor = NULL;
    TRY(find_matrix(folder, adapter, suffix, &tensor, error));
    double piece[1024];
    size_t size = ferry_type_size(tensor->type), count = (size_t)ferry_shape_count(&tensor->shape);
    for (size_t first = 0; first < count; first += COUNT_OF(piece)) {
        size_t length = count - first < COUNT_OF(piece) ? count - first : COUNT_OF(piece);
        TRY(source_read(&folder->source, tensor->offset + first * size, piece, length * size,
                        error));
        elements_convert(type, (char *)to + first * ferry_type_size(type), tensor->type, piece,
                         (int64_t)length);
    }
    for (size_t at = 0; at < count; at++) {
        if (!isfinite(element_real(type, to, (int64_t)at))) {
            return FAIL_FOLDER(error, "%s: '%s' holds a number that is not finite",
                               folder->source.path, tensor->name);
        }
    }
    return FERRY_OK;
}

ferry_status peft_refuse_other(const peft_folder *folder, const stored_tensor *other,
                               ferry_error *error) {
    return FAIL(
        error, FERRY_ERROR_UNSUPPORTED,
        "%s has '%s', which is no adapter, and would replace a weight of the model; if that "
        "never changed, save the adapter with save_embedding_layers=False",
        folder->source.path, other->name);
}

void peft_close(peft_folder *folder) {
    source_close(&folder->source);
    zone_release(&folder->zone);
    *folder = (peft_folder){0};
}
