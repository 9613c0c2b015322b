#include "formats/onnx/earlier.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

/* A pipe could not be read a second time. */
static bool is_plain_file(const char *path) {
    struct stat facts;
    return path && stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

ferry_status earlier_open(zone *zone, const ferry_onnx_options *options, earlier_run *run,
                          ferry_error *error) {
    *run = (earlier_run){zone, .prefix = or_empty(options->prefix)};
    bool resumes = is_plain_file(options->checkpoint);
    if (!resumes && !is_plain_file(options->weights)) {
        return FERRY_OK;
    }
    const char *path = resumes ? options->checkpoint : options->weights;
    ferry_error ignored;
    ferry_status status = source_open(path, zone->hooks, &run->source, &ignored);
    if (status == FERRY_OK) {
        status = safetensors_read(&run->source, zone, &run->file, &ignored);
    }
    if (status != FERRY_OK || !safetensors_note(&run->file, "ferry.format")) {
        run->file = (safetensors){0};
    }
    run->trained = resumes ? safetensors_note(&run->file, "ferry.trained") : NULL;
    return status == FERRY_ERROR_MEMORY ? FAIL_MEMORY(error) : FERRY_OK;
}

static const stored_tensor *find(const earlier_run *run, const char *kind, const char *tensor) {
    const char *name = zone_format(run->zone, "%s%s%s", kind, run->prefix, tensor);
    return name ? safetensors_find(&run->file, name) : NULL;
}

bool earlier_has(const earlier_run *run, const char *tensor) {
    if (!run->file.notes.count) {
        return false;
    }
    const char *key = zone_format(run->zone, UNCHANGED_KEY "%s%s", run->prefix, tensor);
    return find(run, "", tensor) || (key && safetensors_note(&run->file, key));
}

bool earlier_lacks(const earlier_run *run, const char *tensor) {
    return run->trained && !earlier_has(run, tensor);
}

enum {
    FORGOTTEN_ELEMENTS = 1 << 20
};

/* Whether the run left the weight with other values than the model's file has. */
static bool differs(const earlier_run *run, const ferry_onnx_tensor *weight, mapped_file *file) {
    const stored_tensor *stored = find(run, "", weight->name);
    if (!stored || !shape_equal(&stored->shape, &weight->shape) ||
        !type_is(stored->type, TYPES_FLOAT)) {
        return false;
    }
    size_t size = ferry_type_size(stored->type);
    int64_t count = ferry_shape_count(&weight->shape);
    double chunk[512];
    for (int64_t i = 0; weight->data && i < count; i++) {
        int64_t place = i % (int64_t)COUNT_OF(chunk);
        size_t length =
            count - i < (int64_t)COUNT_OF(chunk) ? (size_t)(count - i) : COUNT_OF(chunk);
        if (place == 0 && source_read(&run->source, stored->offset + (uint64_t)i * size, chunk,
                                      length * size, NULL) != FERRY_OK) {
            return false;
        }
        if (i % FORGOTTEN_ELEMENTS == 0) {
            mapped_file_forget(file, weight->data, (size_t)i * ferry_type_size(weight->type));
        }
        if (element_real(stored->type, chunk, place) !=
            element_real(weight->type, weight->data, i)) {
            return true;
        }
    }
    return !weight->data;
}

static bool has_changed(const earlier_run *run, const ferry_onnx *model, const onnx_port *weight) {
    const Onnx__Tensor *tensor = model->tensors.items[weight->tensor].initializer;
    bool changed = differs(run, &weight->info, onnx_file_of(tensor));
    mapped_file_forget(onnx_file_of(tensor), tensor->raw.data, tensor->raw.len);
    return changed;
}

static bool has_slot(const earlier_run *run, const ferry_onnx_tensor *weight) {
    return find(run, "optimizer.velocity.", weight->name) ||
           find(run, "optimizer.mean.", weight->name);
}

/* Marks the weights that seem to have trained. True where the checkpoint's checksum proves it. */
static bool find_trained(const earlier_run *run, const ferry_onnx *model, const tensor_role *roles,
                         bool *trained) {
    bool slots = strcmp(or_empty(safetensors_note(&run->file, "ferry.optimizer")), "sgd") != 0;
    uint32_t sum = 0;
    for (size_t i = 0; i < model->weights.count; i++) {
        const onnx_port *weight = &model->weights.items[i];
        trained[i] = roles[weight->tensor] != ROLE_STATISTIC &&
                     (slots ? has_slot(run, &weight->info) : has_changed(run, model, weight));
        if (trained[i]) {
            sum += (uint32_t)crc32_z(0, (const Bytef *)weight->variable, strlen(weight->variable));
        }
    }
    char text[9];
    (void)snprintf(text, sizeof text, "%08" PRIx32, sum);
    return strcmp(text, run->trained) == 0;
}

ferry_status earlier_settle(const earlier_run *run, const ferry_onnx *model, tensor_role *roles,
                            ferry_error *error) {
    bool *trained = ZONE_ARRAY(run->zone, bool, model->weights.count);
    bool proven = trained && run->trained && find_trained(run, model, roles, trained);
    for (size_t i = 0; run->file.tensors.count && i < model->weights.count; i++) {
        const onnx_port *weight = &model->weights.items[i];
        tensor_role *role = &roles[weight->tensor];
        if (proven && trained[i]) {
            *role = ROLE_WEIGHT;
        } else if (proven && *role == ROLE_WEIGHT) {
            *role = ROLE_FROZEN_WEIGHT;
        } else if (*role == ROLE_UNDECIDED && !proven && has_changed(run, model, weight)) {
            *role = ROLE_WEIGHT;
            log_message(&model->hooks, FERRY_LOG_WARNING,
                        "'%s' trains, as it did in the run that wrote %s", weight->info.name,
                        run->source.path);
        } else if (*role == ROLE_UNDECIDED && run->trained) {
            *role = ROLE_FIXED;
        }
    }
    return run->zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
