/* A trainer's adapters, from PEFT's folder and to it, or to llama.cpp's file. */
#include "train/adapters.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"
#include "executor/divergence.h"
#include "executor/runner.h"
#include "formats/folder.h"
#include "formats/lora/gguf_adapter.h"

#include <string.h>

/* ---- Loading ---- */

static ferry_status compare_values(const peft_folder *folder, const stored_tensor *tensor,
                                   const stored_elements *own, bool *same, ferry_error *error) {
    enum {
        PIECE = 2048
    };
    double stored[PIECE];
    float theirs[PIECE], ours[PIECE];
    size_t size = ferry_type_size(tensor->type), count = (size_t)ferry_shape_count(&tensor->shape);
    *same = true;
    for (size_t first = 0; *same && first < count; first += PIECE) {
        size_t length = count - first < PIECE ? count - first : PIECE;
        stored_elements piece = {(const char *)own->data + first * ferry_type_size(own->type),
                                 own->type, own->file};
        TRY(source_read(&folder->source, tensor->offset + first * size, stored, length * size,
                        error));
        TRY(stored_read(&piece, length, FERRY_F32, ours, error));
        elements_convert(FERRY_F32, theirs, tensor->type, stored, (int64_t)length);
        for (size_t at = 0; at < length; at++) {
            *same &= theirs[at] == ours[at];
        }
    }
    return FERRY_OK;
}

/* The variable of the first of these names that the model has, or NULL. */
static const plan_variable *first_present(const plan *plan, const char *const *names,
                                          size_t count) {
    for (size_t name = 0; name < count; name++) {
        for (size_t at = 0; at < plan->state_count; at++) {
            if (strcmp(plan->variables.items[at].info.name, names[name]) == 0) {
                return &plan->variables.items[at];
            }
        }
    }
    return NULL;
}

/* PEFT adds the output layer's own weight to any adapter on that layer, and on request the table of
 * the embedding too. */
static ferry_status require_unchanged(const ferry_trainer *trainer, const stored_tensor *tensor,
                                      ferry_error *error) {
    /* In a folder and in a GGUF file. A tied output layer has the embedding's. */
    static const char *const names[] = {"lm_head.weight", "output.weight",
                                        "model.embed_tokens.weight", "token_embd.weight"};
    bool is_head = glob_matches(PEFT_PREFIX "lm_head.*weight", tensor->name);
    bool is_table = strcmp(tensor->name, PEFT_PREFIX "model.embed_tokens.weight") == 0;
    size_t first = is_head ? 0 : is_table ? 2 : COUNT_OF(names);
    const plan_variable *own =
        first_present(executor_plan(trainer->executor), names + first, COUNT_OF(names) - first);
    bool same = false;
    if (own && own->initial.data && shape_equal(&own->info.shape, &tensor->shape)) {
        TRY(compare_values(&trainer->first_adapters, tensor, &own->initial, &same, error));
    }
    return same ? FERRY_OK : peft_refuse_other(&trainer->first_adapters, tensor, error);
}

static ferry_status load_matrix(ferry_trainer *trainer, const adapter *adapter, const char *suffix,
                                const ferry_state_info *state, ferry_error *error) {
    void *values = heap_allocate(&trainer->hooks, state->size);
    ferry_status status = values ? peft_read_matrix(&trainer->first_adapters, adapter, suffix,
                                                    state->type, values, error)
                                 : (ferry_status)FAIL_MEMORY(error);
    if (status == FERRY_OK) {
        ferry_error failure;
        stored_elements elements = {values, state->type, NULL};
        status = executor_leave(executor_load_state(trainer->executor, state, &elements, &failure),
                                &failure, error);
    }
    heap_free(&trainer->hooks, values);
    return status;
}

ferry_status adapters_load(ferry_trainer *trainer, ferry_error *error) {
    peft_folder *folder = &trainer->first_adapters;
    for (size_t at = 0; at < folder->others.count; at++) {
        TRY(require_unchanged(trainer, folder->others.items[at], error));
    }
    for (size_t at = 0; folder->file.tensors.count && at < 2 * trainer->adapted.count; at++) {
        const adapted_layer *layer = &trainer->adapted.items[at / 2];
        TRY(load_matrix(trainer, layer->adapter, at % 2 ? ADAPTER_UP : ADAPTER_DOWN,
                        ferry_executor_state(trainer->executor, layer->variables[at % 2]), error));
    }
    peft_close(folder);
    return FERRY_OK;
}

/* ---- Saving ---- */

static ferry_status check_nothing_is_lost(const ferry_trainer *trainer, const char *path,
                                          zone *zone, ferry_error *error) {
    size_t count = executor_plan(trainer->executor)->state_count;
    bool *saved = ZONE_ARRAY(zone, bool, count);
    if (!saved) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < 2 * trainer->adapted.count; at++) {
        saved[trainer->adapted.items[at / 2].variables[at % 2]] = true;
    }
    for (size_t at = 0; at < count; at++) {
        const ferry_state_info *state = ferry_executor_state(trainer->executor, at);
        if (state->trained && !saved[at]) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s would lack '%s', which trains but is no adapter; save all the weights, "
                        "as .safetensors or for an ONNX model as .onnx",
                        path, state->name);
        }
    }
    return FERRY_OK;
}

static ferry_status check(const ferry_trainer *trainer, const ferry_language_info *model,
                          const char *path, zone *zone, ferry_error *error) {
    if (trainer->adapted.count == 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there are no adapters to write to %s", path);
    }
    TRY(check_nothing_is_lost(trainer, path, zone, error));
    if (!path_ends_with(path, ".gguf")) {
        return peft_check_writable(path, zone, error);
    }
    if (!model) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s would be for llama.cpp, which needs the adapters of a language model that "
                    "came from a folder or a GGUF file",
                    path);
    }
    for (size_t at = 0; at < trainer->adapted.count; at++) {
        TRY(gguf_adapter_check(path, model, trainer->adapted.items[at].adapter, error));
    }
    return gguf_adapter_check_path(path, zone, error);
}

static ferry_status view_matrix(ferry_trainer *trainer, size_t variable, const char *path,
                                zone *zone, const void **data, ferry_error *error) {
    const ferry_state_info *state = ferry_executor_state(trainer->executor, variable);
    TRY(executor_view_state(trainer->executor, state, zone, data, error));
    return divergence_check(state, *data, path, error);
}

static ferry_status save(ferry_trainer *trainer, const ferry_language_info *model, const char *path,
                         zone *zone, ferry_error *error) {
    size_t count = trainer->adapted.count;
    adapter_values *values = ZONE_ARRAY(zone, adapter_values, count);
    if (!values) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < count; at++) {
        const adapted_layer *layer = &trainer->adapted.items[at];
        values[at].adapter = layer->adapter;
        values[at].type = ferry_executor_state(trainer->executor, layer->variables[0])->type;
        TRY(view_matrix(trainer, layer->variables[0], path, zone, &values[at].down, error));
        TRY(view_matrix(trainer, layer->variables[1], path, zone, &values[at].up, error));
    }
    if (path_ends_with(path, ".gguf")) {
        return gguf_adapter_write(path, model, values, count, zone, error);
    }
    peft_contents contents = {&trainer->adapters, values, count, model ? "CAUSAL_LM" : NULL,
                              model && !model->is_gguf ? model->path : NULL};
    return peft_write(path, &contents, zone, error);
}

static ferry_status check_and_save(ferry_trainer *trainer, const ferry_language *language,
                                   const char *path, bool saves, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(trainer, error));
    TRY(NOT_NULL(path, error));
    const ferry_language_info *model = ferry_language_describe(language);
    zone scratch = {.hooks = &trainer->hooks};
    ferry_status status = check(trainer, model, path, &scratch, error);
    if (status == FERRY_OK && saves) {
        status = save(trainer, model, path, &scratch, error);
    }
    zone_release(&scratch);
    return status;
}

ferry_status ferry_adapters_check(ferry_trainer *trainer, const ferry_language *language,
                                  const char *path, ferry_error *error) {
    return check_and_save(trainer, language, path, false, error);
}

ferry_status ferry_adapters_save(ferry_trainer *trainer, const ferry_language *language,
                                 const char *path, ferry_error *error) {
    return check_and_save(trainer, language, path, true, error);
}
