/* Loading all state from a checkpoint, or the weights from any safetensors file. */
#include "train/checkpoint_format.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"
#include "executor/runner.h"
#include "formats/safetensors.h"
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
    if (version && strcmp(version, FORMAT_VERSION) != 0) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s has format version %s, and this Ferry reads version " FORMAT_VERSION, path,
                    version);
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
    const stored_tensor *tensor;
} pairing;

typedef struct matching {
    zone zone;
    VECTOR(pairing) pairs;
    name_list missing, extra, unlike;
    /* A weight that nothing fits, and a tensor of its size that may have been meant for it. */
    pairing near_miss;
    size_t largest; /* tensor or variable of a pair, in bytes */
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
    size_t size = tensor->size > state->size ? tensor->size : state->size;
    matching->largest = size > matching->largest ? size : matching->largest;
    return VECTOR_PUSH(&matching->zone, &matching->pairs, (pairing){state, tensor});
}

static bool may_be_meant(const stored_tensor *tensor, const ferry_state_info *state) {
    return type_is(tensor->type, TYPES_FLOAT) && type_is(state->type, TYPES_FLOAT) &&
           ferry_shape_count(&tensor->shape) == ferry_shape_count(&state->shape) &&
           !glob_matches("optimizer.*", tensor->name);
}

/* `known` says which of the file's tensors have a variable's name. */
static pairing find_near_miss(const safetensors *file, const ferry_executor *executor,
                              const bool *known) {
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        const stored_tensor *named = safetensors_find(file, state->name);
        if (is_weight(state) && named && !fits(named, state, false) && may_be_meant(named, state)) {
            return (pairing){state, named};
        }
        for (size_t at = 0; is_weight(state) && !named && at < file->tensors.count; at++) {
            if (!known[at] && may_be_meant(&file->tensors.items[at], state)) {
                return (pairing){state, &file->tensors.items[at]};
            }
        }
    }
    return (pairing){0};
}

/* With `all`, every variable, of exactly its type; otherwise the weights. */
static ferry_status match(const safetensors *file, const ferry_executor *executor, bool all,
                          matching *matching, ferry_error *error) {
    bool *known = ZONE_ARRAY(&matching->zone, bool, file->tensors.count);
    if (!known) {
        return FAIL_MEMORY(error);
    }
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        if (state->role == FERRY_ROLE_ACCUMULATOR) {
            continue;
        }
        const stored_tensor *tensor = safetensors_find(file, state->name);
        if (tensor) {
            known[tensor - file->tensors.items] = true;
        }
        if ((all || is_weight(state)) && !match_variable(matching, state, tensor, all)) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        if (!known[index]) {
            list_name(&matching->extra, file->tensors.items[index].name, "");
        }
    }
    matching->near_miss = all ? (pairing){0} : find_near_miss(file, executor, known);
    return FERRY_OK;
}

/* ---- Writing them ---- */

static ferry_status write_pair(const ferry_checkpoint *checkpoint, const pairing *pair,
                               void *stored, void *converted, ferry_executor *executor,
                               ferry_error *error) {
    const stored_tensor *tensor = pair->tensor;
    const ferry_state_info *state = pair->state;
    TRY(source_read(&checkpoint->source, tensor->offset, stored, tensor->size, error));
    if (tensor->type != state->type) {
        elements_convert(state->type, converted, tensor->type, stored,
                         ferry_shape_count(&state->shape));
        stored = converted;
    }
    return ferry_write_state(executor, state->name, stored, state->size, error);
}

static ferry_status write_pairs(const ferry_checkpoint *checkpoint, matching *matching,
                                ferry_executor *executor, ferry_error *error) {
    bool converts = false;
    for (size_t index = 0; index < matching->pairs.count; index++) {
        const pairing *pair = &matching->pairs.items[index];
        converts |= pair->tensor->type != pair->state->type;
    }
    void *stored = zone_allocate(&matching->zone, matching->largest, 1);
    void *converted = zone_allocate(&matching->zone, matching->largest, converts);
    if (!stored || !converted) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < matching->pairs.count; index++) {
        ferry_error cause;
        ferry_status status = write_pair(checkpoint, &matching->pairs.items[index], stored,
                                         converted, executor, &cause);
        if (status != FERRY_OK) {
            for (size_t other = 0; other < matching->pairs.count; other++) {
                executor_mark_damaged(executor, matching->pairs.items[other].state);
            }
            return FAIL(error, status, "%s; the state is half updated, so load it or reset it",
                        cause.message);
        }
    }
    return FERRY_OK;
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
    if (status == FERRY_OK) {
        status = all ? require_exact(checkpoint->source.path, &matching, error)
                     : warn_of_misfits(checkpoint, &matching, mode == LOAD_SOME_WEIGHTS, error);
    }
    if (status == FERRY_OK && all) {
        status = accumulators_clear(executor, &checkpoint->hooks, error);
    }
    if (status == FERRY_OK) {
        status = write_pairs(checkpoint, &matching, executor, error);
    }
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
