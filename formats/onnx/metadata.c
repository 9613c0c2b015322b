#include "formats/onnx/metadata.h"

#include "base/float_mode.h"
#include "formats/onnx/model.h"

#include <math.h>
#include <string.h>

/* ---- In the file ---- */

ferry_status onnx_read_metadata(ferry_onnx *model, ferry_error *error) {
    for (size_t i = 0; i < model->file->n_metadata; i++) {
        const Onnx__Pair *pair = model->file->metadata[i];
        const char *value = or_empty(pair->value);
        if (strcmp(or_empty(pair->key), PREPARATION_KEY) == 0) {
            TRY(preparations_read(value, &model->zone, &model->preparations, error));
        } else if (strcmp(or_empty(pair->key), CLASSES_KEY) == 0) {
            TRY(class_names_read(value, &model->zone, &model->class_names, error));
        }
    }
    return FERRY_OK;
}

void onnx_set_metadata(Onnx__Model *file, const char *key, const char *value, zone *zone) {
    Onnx__Pair **pairs = ZONE_ARRAY(zone, Onnx__Pair *, file->n_metadata + 1);
    Onnx__Pair added = ONNX__PAIR__INIT;
    added.key = (char *)key;
    added.value = (char *)value;
    size_t count = 0;
    for (size_t i = 0; pairs && i < file->n_metadata; i++) {
        pairs[count] = file->metadata[i];
        count += strcmp(or_empty(pairs[count]->key), key) != 0;
    }
    if (pairs && value && (pairs[count] = zone_copy(zone, &added, sizeof added))) {
        count++;
    }
    file->metadata = pairs;
    file->n_metadata = count;
}

/* ---- Inputs ---- */

const preparation *onnx_preparation(const ferry_onnx *model, const char *input) {
    for (size_t i = 0; model && i < model->preparations.count; i++) {
        if (strcmp(model->preparations.items[i].input, input) == 0) {
            return &model->preparations.items[i];
        }
    }
    return NULL;
}

const ferry_array *ferry_onnx_columns(const ferry_onnx *model, size_t input) {
    const ferry_onnx_tensor *tensor = ferry_onnx_input(model, input);
    const preparation *saved = tensor ? onnx_preparation(model, tensor->name) : NULL;
    return saved ? saved->table : NULL;
}

/* ---- Classes ---- */

const text_list *onnx_class_names(const ferry_onnx *model) {
    return &model->class_names;
}

bool onnx_has_other_classes(const ferry_onnx *model, const ferry_array_info *labels, zone *zone) {
    const text_list *own = &model->class_names;
    return own->count && (own->count != labels->class_count ||
                          !names_are_saved_as(labels->class_names, (const char *const *)own->items,
                                              own->count, zone));
}

const char *ferry_onnx_class(const ferry_onnx *model, size_t index) {
    return model && index < model->class_names.count ? model->class_names.items[index] : NULL;
}

ferry_prediction ferry_onnx_classify(const ferry_onnx *model, ferry_type type, const void *scores,
                                     size_t count) {
    DEFAULT_FLOAT_MODE();
    if (!scores || count == 0 || !type_is(type, TYPES_FLOAT)) {
        return (ferry_prediction){-1, NULL, NAN};
    }
    bool are_logits = !ferry_onnx_logits(model, NULL);
    int64_t best = 0;
    for (int64_t at = 1; at < (int64_t)count; at++) {
        best = element_real(type, scores, at) > element_real(type, scores, best) ? at : best;
    }
    double top = element_real(type, scores, best);
    double total = count == 1 ? exp(-top) : 0; /* a lone logit stands against one of 0 */
    for (int64_t at = 0; are_logits && at < (int64_t)count; at++) {
        total += exp(element_real(type, scores, at) - top);
    }
    double probability = are_logits ? 1 / total : top;
    if (count == 1) {
        best = probability > 0.5;
        probability = best ? probability : 1 - probability;
    }
    return isnan(probability)
               ? (ferry_prediction){-1, NULL, NAN}
               : (ferry_prediction){best, ferry_onnx_class(model, (size_t)best), probability};
}
