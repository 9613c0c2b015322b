/* Loading all state from a checkpoint, or the weights from any safetensors file. */
#include "train/checkpoint_format.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"
#include "executor/runner.h"
#include "formats/safetensors.h"
#include "graph/adapters.h"
#include "train/accumulators.h"

#include <stdio.h>
#include <string.h>

struct ferry_checkpoint {
    ferry_hooks hooks;
    zone zone;
    source source;
    safetensors file;
};

static ferry_status read_file(ferry_checkpoint *checkpoint, const char *path, ferry_error *error) {
    path = zone_string(&checkpoint->zone, path);
    if (!path) {
        return FAIL_MEMORY(error);
    }
    TRY(source_open(path, &checkpoint->hooks, &checkpoint->source, error));
    TRY(safetensors_read(&checkpoint->source, &checkpoint->zone, &checkpoint->file, error));
    const char *version = safetensors_note(&checkpoint->file, FORMAT_KEY);
    if (version && strcmp(version, FORMAT_COMPLETE) != 0 && strcmp(version, FORMAT_PARTIAL) != 0) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has format version %s, and this Ferry reads up to version " FORMAT_PARTIAL,
                    path, version);
    }
    return safetensors_verify(&checkpoint->source, &checkpoint->file, version != NULL, error);
}

ferry_status ferry_checkpoint_open(const char *path, const ferry_hooks *hooks,
                                   ferry_checkpoint **checkpoint, ferry_error *error) {
    TRY(NOT_NULL(checkpoint, error));
    *checkpoint = NULL;
    TRY(NOT_NULL(path, error));
    ferry_hooks copy;
    TRY(hooks_read(hooks, &copy, error));
    ferry_checkpoint *made = heap_allocate_zeroed(&copy, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copy;
    made->zone.hooks = &made->hooks;
    ferry_status status = read_file(made, path, error);
    if (status != FERRY_OK) {
        ferry_checkpoint_close(made);
        return status;
    }
    *checkpoint = made;
    return FERRY_OK;
}

void ferry_checkpoint_close(ferry_checkpoint *checkpoint) {
    if (checkpoint) {
        ferry_hooks hooks = checkpoint->hooks;
        source_close(&checkpoint->source);
        zone_release(&checkpoint->zone);
        heap_free(&hooks, checkpoint);
    }
}

const char *ferry_checkpoint_metadata(const ferry_checkpoint *checkpoint, const char *key) {
    return checkpoint && key ? safetensors_note(&checkpoint->file, key) : NULL;
}

/* ---- Matching the file's tensors with the variables ---- */

/* Tensors that are at fault in one way. */
typedef struct name_list {
    size_t count;
    char text[600]; /* the first few */
} name_list;

static void list_name(name_list *list, const char *name, const char *detail) {
    enum {
        SHOWN = 6
    };
    size_t length = strlen(list->text);
    if (++list->count <= SHOWN) {
        (void)snprintf(list->text + length, sizeof list->text - length, "%s'%s'%s",
                       length ? ", " : "", name, detail);
    } else if (list->count == SHOWN + 1) {
        (void)snprintf(list->text + length, sizeof list->text - length, ", ...");
    }
}

typedef struct pairing {
    const ferry_state_info *state;
    const stored_tensor *tensor; /* NULL where the file leaves it to the model */
} pairing;

typedef struct matching {
    zone zone;
    VECTOR(pairing) pairs;
    name_list missing, extra, unlike;
    name_list lost;    /* left to the model, which has other values */
    const char *model; /* the file that has the first of those, or NULL */
    /* A weight that nothing fits, and a tensor of its size that may have been meant for it. */
    pairing near_miss;
    const char *adapter; /* a matrix of one that the model lacks, or NULL */
} matching;

static bool fits(const stored_tensor *tensor, const ferry_state_info *state, bool exactly) {
    bool converts = type_is(tensor->type, TYPES_FLOAT) && type_is(state->type, TYPES_FLOAT);
    return shape_equal(&tensor->shape, &state->shape) &&
           (tensor->type == state->type || (converts && !exactly));
}

static bool match_variable(matching *matching, const ferry_state_info *state,
                           const stored_tensor *tensor, bool exactly) {
    if (!tensor) {
        list_name(&matching->missing, state->name, "");
        return true;
    }
    if (!fits(tensor, state, exactly)) {
        char detail[2 * sizeof(phrase) + 32];
        (void)snprintf(detail, sizeof detail, " (%s %s, not %s %s)", ferry_type_name(tensor->type),
                       shape_phrase(&tensor->shape).text, ferry_type_name(state->type),
                       shape_phrase(&state->shape).text);
        list_name(&matching->unlike, state->name, detail);
        return true;
    }
    return VECTOR_PUSH(&matching->zone, &matching->pairs, (pairing){state, tensor});
}

static ferry_status match_unchanged(matching *matching, ferry_executor *executor, size_t index,
                                    const char *checksum, ferry_error *error) {
    const plan_variable *variable = &executor_plan(executor)->variables.items[index];
    phrase own = {""};
    TRY(variable->initial.data ? unchanged_checksum(executor, index, &own, error) : FERRY_OK);
    if (variable->initial.data && strcmp(own.text, checksum) == 0) {
        return VECTOR_PUSH(&matching->zone, &matching->pairs, (pairing){&variable->info, NULL})
                   ? FERRY_OK
                   : FAIL_MEMORY(error);
    }
    if (!matching->lost.count && variable->initial.file) {
        matching->model = variable->initial.file->path;
    }
    list_name(&matching->lost, variable->info.name, "");
    return FERRY_OK;
}

/* The note that stands for the variable, or -1. */
static int32_t find_unchanged(const safetensors *file, const ferry_state_info *state, zone *zone) {
    const char *key = zone_format(zone, UNCHANGED_KEY "%s", state->name);
    return key ? map_find_name(&file->note_index, key) : -1;
}

static bool may_be_meant(const stored_tensor *tensor, const ferry_state_info *state) {
    return type_is(tensor->type, TYPES_FLOAT) && type_is(state->type, TYPES_FLOAT) &&
           ferry_shape_count(&tensor->shape) == ferry_shape_count(&state->shape) &&
           !glob_matches("optimizer.*", tensor->name);
}

/* `known` says which of the file's tensors have a variable's name. */
static pairing find_near_miss(const safetensors *file, const ferry_executor *executor,
                              const bool *known, zone *zone) {
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        const stored_tensor *named = safetensors_find(file, state->name);
        if (is_weight(state) && named && !fits(named, state, false) && may_be_meant(named, state)) {
            return (pairing){state, named};
        }
        bool lacks = is_weight(state) && !named && find_unchanged(file, state, zone) < 0;
        for (size_t at = 0; lacks && at < file->tensors.count; at++) {
            if (!known[at] && may_be_meant(&file->tensors.items[at], state)) {
                return (pairing){state, &file->tensors.items[at]};
            }
        }
    }
    return (pairing){0};
}

/* With `all`, every variable, of exactly its type; otherwise the weights. */
static ferry_status match(const safetensors *file, ferry_executor *executor, bool all,
                          matching *matching, ferry_error *error) {
    bool *known = ZONE_ARRAY(&matching->zone, bool, file->tensors.count);
    bool *known_notes = ZONE_ARRAY(&matching->zone, bool, file->notes.count);
    if (!known || !known_notes) {
        return FAIL_MEMORY(error);
    }
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        if (state->role == FERRY_ROLE_ACCUMULATOR) {
            continue;
        }
        const stored_tensor *tensor = safetensors_find(file, state->name);
        int32_t note = tensor ? -1 : find_unchanged(file, state, &matching->zone);
        if (tensor) {
            known[tensor - file->tensors.items] = true;
        }
        if (note >= 0) {
            known_notes[note] = true;
            TRY(match_unchanged(matching, executor, index, file->notes.items[note].value, error));
        } else if ((all || is_weight(state)) && !match_variable(matching, state, tensor, all)) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        if (!known[index]) {
            const char *name = file->tensors.items[index].name;
            list_name(&matching->extra, name, "");
            matching->adapter =
                glob_matches("*" ADAPTER_UP, name) && !glob_matches("optimizer.*", name)
                    ? name
                    : matching->adapter;
        }
    }
    for (size_t index = 0; index < file->notes.count; index++) {
        const char *key = file->notes.items[index].key;
        if (!known_notes[index] && glob_matches(UNCHANGED_KEY "*", key)) {
            list_name(&matching->extra, key + strlen(UNCHANGED_KEY), "");
        }
    }
    matching->near_miss =
        all ? (pairing){0} : find_near_miss(file, executor, known, &matching->zone);
    return matching->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* ---- Writing them ---- */

static ferry_status write_pairs(mapped_file *file, const matching *matching,
                                ferry_executor *executor, ferry_error *error) {
    const pairing *pairs = matching->pairs.items;
    for (size_t index = 0; index < matching->pairs.count; index++) {
        const stored_tensor *tensor = pairs[index].tensor;
        const stored_elements *value =
            tensor ? &(stored_elements){file->data + tensor->offset, tensor->type, file} : NULL;
        ferry_error cause;
        ferry_status status = executor_load_state(executor, pairs[index].state, value, &cause);
        if (status != FERRY_OK) {
            for (size_t other = 0; other < matching->pairs.count; other++) {
                executor_mark_damaged(executor, pairs[other].state);
            }
            return FAIL(error, status, "%s; the state is half updated, so load it or reset it",
                        cause.message);
        }
    }
    return FERRY_OK;
}

static ferry_status require_model(const char *path, const matching *matching, ferry_error *error) {
    if (matching->lost.count == 0) {
        return FERRY_OK;
    }
    return FAIL(error, FERRY_ERROR_FILE,
                "%s needs the model that its run began with: it leaves out the frozen weights, and "
                "%s has other values for %s",
                path, matching->model ? matching->model : "this model", matching->lost.text);
}

static ferry_status require_exact(const char *path, const matching *matching, ferry_error *error) {
    const name_list *list = matching->unlike.count    ? &matching->unlike
                            : matching->missing.count ? &matching->missing
                                                      : &matching->extra;
    if (list->count == 0) {
        return FERRY_OK;
    }
    return FAIL(error, FERRY_ERROR_FILE, "%s is from another model or optimizer: it %s %s", path,
                list == &matching->missing ? "lacks"
                : list == &matching->extra ? "also has"
                                           : "has",
                list->text);
}

static ferry_status warn_of_misfits(const ferry_checkpoint *checkpoint, const matching *matching,
                                    bool in_part, ferry_error *error) {
    const char *path = checkpoint->source.path;
    if (matching->pairs.count == 0) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s fits none of the model's weights: it has %s, and lacks %s", path,
                    matching->unlike.count  ? matching->unlike.text
                    : matching->extra.count ? matching->extra.text
                                            : "no tensors",
                    matching->missing.count ? matching->missing.text : "their shapes");
    }
    if (matching->adapter && !in_part) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has adapters that would go unused, such as '%s'; give the --lora flags "
                    "that it was trained with",
                    path, matching->adapter);
    }
    const pairing *miss = &matching->near_miss;
    if (miss->state && !in_part) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has nothing for the weight '%s' %s, but its '%s' %s would go unused; "
                    "rename or reshape that, or give --partial-weights to load the rest alone",
                    path, miss->state->name, shape_phrase(&miss->state->shape).text,
                    miss->tensor->name, shape_phrase(&miss->tensor->shape).text);
    }
    const struct {
        const name_list *list;
        const char *fault;
    } faults[] = {{&matching->missing, "missing, and left as they were"},
                  {&matching->lost, "left to a model that had other values"},
                  {&matching->extra, "extra, and not used"},
                  {&matching->unlike, "of another shape or type, and not loaded"}};
    for (size_t index = 0; index < COUNT_OF(faults); index++) {
        const name_list *list = faults[index].list;
        if (list->count) {
            log_message(&checkpoint->hooks, FERRY_LOG_WARNING, "%s: tensors %s (%zu): %s", path,
                        faults[index].fault, list->count, list->text);
        }
    }
    return FERRY_OK;
}

/* Under another alpha the same matrices make another model, and under another rank none loads. */
static ferry_status require_adapters(const ferry_checkpoint *checkpoint,
                                     const ferry_executor *executor, ferry_error *error) {
    const char *saved = safetensors_note(&checkpoint->file, ADAPTERS_KEY);
    const char *own = checkpoint_own_note(executor, ADAPTERS_KEY);
    return saved && own && strcmp(saved, own) != 0
               ? FAIL(error, FERRY_ERROR_FILE,
                      "%s has adapters of %s, and this run has %s; give the --lora flags that it "
                      "was trained with",
                      checkpoint->source.path, saved, own)
               : FERRY_OK;
}

typedef enum load_mode {
    LOAD_ALL,
    LOAD_WEIGHTS,
    LOAD_SOME_WEIGHTS
} load_mode;

static ferry_status load(const ferry_checkpoint *checkpoint, ferry_executor *executor,
                         load_mode mode, size_t *loaded, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    if (loaded) {
        *loaded = 0;
    }
    TRY(NOT_NULL(checkpoint, error));
    TRY(NOT_NULL(executor, error));
    bool all = mode == LOAD_ALL;
    matching matching = {.zone.hooks = &checkpoint->hooks};
    ferry_status status = match(&checkpoint->file, executor, all, &matching, error);
    const char *path = checkpoint->source.path;
    if (status == FERRY_OK && mode != LOAD_SOME_WEIGHTS) {
        status = require_adapters(checkpoint, executor, error);
    }
    if (status == FERRY_OK && mode != LOAD_SOME_WEIGHTS) {
        status = require_model(path, &matching, error);
    }
    if (status == FERRY_OK) {
        status = all ? require_exact(path, &matching, error)
                     : warn_of_misfits(checkpoint, &matching, mode == LOAD_SOME_WEIGHTS, error);
    }
    mapped_file *file = NULL;
    if (status == FERRY_OK) {
        status = source_share(&checkpoint->source, executor_hooks(executor), &file, error);
    }
    if (status == FERRY_OK && all) {
        status = accumulators_clear(executor, &checkpoint->hooks, error);
    }
    if (status == FERRY_OK) {
        status = write_pairs(file, &matching, executor, error);
    }
    mapped_file_release(file);
    if (loaded && status == FERRY_OK) {
        *loaded = matching.pairs.count;
    }
    zone_release(&matching.zone);
    return status;
}

ferry_status ferry_checkpoint_restore(const ferry_checkpoint *checkpoint, ferry_executor *executor,
                                      ferry_error *error) {
    return load(checkpoint, executor, LOAD_ALL, NULL, error);
}

ferry_status ferry_checkpoint_load_weights(const ferry_checkpoint *checkpoint,
                                           ferry_executor *executor, size_t *loaded,
                                           ferry_error *error) {
    return load(checkpoint, executor, LOAD_WEIGHTS, loaded, error);
}

ferry_status ferry_checkpoint_load_some_weights(const ferry_checkpoint *checkpoint,
                                                ferry_executor *executor, size_t *loaded,
                                                ferry_error *error) {
    return load(checkpoint, executor, LOAD_SOME_WEIGHTS, loaded, error);
}
