/* Saving. In the background it writes a copy of the state, and otherwise the state itself. What
 * lies in a file is written from there either way. */
#include "train/checkpoint_format.h"

#include "base/float_mode.h"
#include "base/thread.h"
#include "executor/divergence.h"
#include "executor/runner.h"
#include "formats/atomic_file.h"
#include "formats/preparation.h"
#include "formats/safetensors.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct saved_tensor {
    const stored_tensor *stored;
    const void *data;
    mapped_file *file; /* that holds the data, and is retained; or NULL */
    ferry_state_info state;
    bool may_diverge;
} saved_tensor;

typedef enum save_mode {
    SAVE_NOW,
    SAVE_IN_BACKGROUND,
    SAVE_REHEARSAL /* makes the header, and reads no state */
} save_mode;

struct ferry_saving {
    ferry_hooks hooks;
    zone zone;
    const char *path;
    safetensors file;
    VECTOR(saved_tensor) tensors;
    unsigned char *header;
    file_piece *pieces; /* the header, and then the tensors */
    save_mode mode;

    uv_thread_t thread;
    atomic_bool done;
    ferry_status status;
    ferry_error error;
};

static ferry_status add_tensor(ferry_saving *saving, ferry_executor *executor, size_t index,
                               bool may_diverge, ferry_error *error) {
    zone *zone = &saving->zone;
    const ferry_state_info *state = ferry_executor_state(executor, index);
    const stored_elements *in_file = executor_state_in_file(executor, index);
    stored_tensor stored = {zone_string(zone, state->name), state->type, state->shape,
                            .size = state->size};
    void *copy = zone_allocate(zone, state->size, !in_file && saving->mode == SAVE_IN_BACKGROUND);
    saved_tensor saved = {.data = copy, .state = *state, .may_diverge = may_diverge && !in_file};
    saved.state.name = stored.name; /* the executor may be gone before the write */
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (in_file) {
        saved.data = in_file->data;
        saved.file = in_file->file;
    } else if (saving->mode == SAVE_IN_BACKGROUND) {
        TRY(ferry_read_state(executor, state->name, copy, state->size, error));
    } else if (saving->mode == SAVE_NOW) {
        TRY(executor_view_state(executor, state, zone, &saved.data, error));
    }
    if (!VECTOR_PUSH(zone, &saving->file.tensors, stored) ||
        !VECTOR_PUSH(zone, &saving->tensors, saved)) {
        return FAIL_MEMORY(error);
    }
    (void)mapped_file_retain(saved.file);
    return FERRY_OK;
}

static bool is_as_in_model(const ferry_executor *executor, size_t index) {
    return executor_state_is_initial(executor, index) &&
           executor_plan(executor)->variables.items[index].initial.file;
}

static ferry_status leave_out(ferry_saving *saving, ferry_executor *executor, size_t index,
                              ferry_error *error) {
    zone *zone = &saving->zone;
    phrase digits;
    TRY(unchanged_checksum(executor, index, &digits, error));
    stored_note note = {
        zone_format(zone, UNCHANGED_KEY "%s", ferry_executor_state(executor, index)->name),
        zone_string(zone, digits.text)};
    saving->file.notes.items[0].value = FORMAT_PARTIAL;
    return !zone->failed && VECTOR_PUSH(zone, &saving->file.notes, note) ? FERRY_OK
                                                                         : FAIL_MEMORY(error);
}

const char *checkpoint_own_note(const ferry_executor *executor, const char *key) {
    for (const ferry_metadata *note = executor_notes(executor); note && note->key; note++) {
        if (strcmp(note->key, key) == 0) {
            return note->value;
        }
    }
    return NULL;
}

/* For what weights are of no use without. The caller's own has the word. */
static bool add_own_note(ferry_saving *saving, const ferry_executor *executor, const char *key) {
    const char *text = checkpoint_own_note(executor, key);
    for (size_t at = 0; at < saving->file.notes.count; at++) {
        text = strcmp(saving->file.notes.items[at].key, key) == 0 ? NULL : text;
    }
    return !text || VECTOR_PUSH(&saving->zone, &saving->file.notes, (stored_note){key, text});
}

static ferry_status list_contents(ferry_saving *saving, ferry_executor *executor,
                                  const ferry_save_options *options, ferry_error *error) {
    zone *zone = &saving->zone;
    safetensors *file = &saving->file;
    TRY(LIST_NOT_NULL(options->metadata, options->metadata_count, error));
    const bool *suspects = divergence_suspects(executor, zone);
    bool listed =
        suspects && VECTOR_PUSH(zone, &file->notes, (stored_note){FORMAT_KEY, FORMAT_COMPLETE});
    for (size_t index = 0; listed && index < options->metadata_count; index++) {
        const ferry_metadata *item = &options->metadata[index];
        if (!item->key || !item->value) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "metadata needs a key and a value");
        }
        listed = VECTOR_PUSH(zone, &file->notes, (stored_note){item->key, item->value});
    }
    listed = listed && add_own_note(saving, executor, PREPARATION_KEY) &&
             add_own_note(saving, executor, ADAPTERS_KEY);
    bool complete = options->complete || options->weights_only ||
                    !unchanged_may_be_left_out(executor, saving->path);
    const ferry_state_info *state = NULL;
    for (size_t index = 0; listed && (state = ferry_executor_state(executor, index)); index++) {
        if (state->role == FERRY_ROLE_ACCUMULATOR || (options->weights_only && !is_weight(state))) {
            continue;
        }
        TRY(!complete && is_as_in_model(executor, index)
                ? leave_out(saving, executor, index, error)
                : add_tensor(saving, executor, index, suspects[index], error));
    }
    return listed ? FERRY_OK : FAIL_MEMORY(error);
}

static int compare_offsets(const void *first, const void *second) {
    uint64_t a = ((const saved_tensor *)first)->stored->offset;
    uint64_t b = ((const saved_tensor *)second)->stored->offset;
    return (a > b) - (a < b);
}

static ferry_status gather_state(ferry_saving *saving, ferry_executor *executor, const char *path,
                                 const ferry_save_options *options, ferry_error *error) {
    saving->path = zone_string(&saving->zone, path);
    if (!saving->path) {
        return FAIL_MEMORY(error);
    }
    TRY(list_contents(saving, executor, options, error));
    size_t header_size = 0;
    TRY(safetensors_lay_out(&saving->zone, &saving->file, &saving->header, &header_size, error));
    size_t count = saving->tensors.count;
    saved_tensor *tensors = saving->tensors.items;
    saving->pieces = ZONE_ARRAY(&saving->zone, file_piece, count + 1);
    if (!saving->pieces) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < count; index++) {
        tensors[index].stored = &saving->file.tensors.items[index];
    }
    if (count) {
        qsort(tensors, count, sizeof *tensors, compare_offsets);
    }
    saving->pieces[0] = (file_piece){saving->header, header_size, NULL};
    for (size_t index = 0; index < count; index++) {
        saving->pieces[index + 1] =
            (file_piece){tensors[index].data, tensors[index].stored->size, tensors[index].file};
    }
    return FERRY_OK;
}

static void destroy(ferry_saving *saving) {
    ferry_hooks hooks = saving->hooks;
    for (size_t index = 0; index < saving->tensors.count; index++) {
        mapped_file_release(saving->tensors.items[index].file);
    }
    zone_release(&saving->zone);
    heap_free(&hooks, saving);
}

static ferry_status take_snapshot(ferry_executor *executor, const char *path,
                                  const ferry_save_options *given, save_mode mode,
                                  ferry_saving **saving, ferry_error *error) {
    TRY(NOT_NULL(saving, error));
    *saving = NULL;
    ferry_save_options options;
    if (!executor || !path || !copy_sized_struct(&options, sizeof options, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "saving needs an executor, a path, and options from FERRY_SAVE_OPTIONS");
    }
    ferry_hooks hooks = *executor_hooks(executor);
    ferry_saving *made = heap_allocate_zeroed(&hooks, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = hooks;
    made->mode = mode;
    made->zone.hooks = &made->hooks;
    ferry_status status = gather_state(made, executor, path, &options, error);
    if (status != FERRY_OK) {
        destroy(made);
        return status;
    }
    *saving = made;
    return FERRY_OK;
}

static ferry_status write_snapshot(ferry_saving *saving, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    for (size_t index = 0; index < saving->tensors.count; index++) {
        const saved_tensor *tensor = &saving->tensors.items[index];
        if (tensor->may_diverge) {
            TRY(divergence_check(&tensor->state, tensor->data, saving->path, error));
        }
    }
    TRY(safetensors_seal(saving->header, saving->pieces, saving->tensors.count + 1, error));
    return file_replace(saving->path, saving->pieces, saving->tensors.count + 1, error);
}

ferry_status ferry_save(ferry_executor *executor, const char *path,
                        const ferry_save_options *options, ferry_error *error) {
    ferry_saving *saving = NULL;
    TRY(take_snapshot(executor, path, options, SAVE_NOW, &saving, error));
    ferry_status status = write_snapshot(saving, error);
    destroy(saving);
    return status;
}

ferry_status ferry_save_check(const char *path, ferry_error *error) {
    TRY(NOT_NULL(path, error));
    return file_check_replaceable(path, error);
}

ferry_status checkpoint_rehearse(ferry_executor *executor, const char *path,
                                 const ferry_save_options *options, ferry_error *error) {
    ferry_saving *saving = NULL;
    TRY(take_snapshot(executor, path, options, SAVE_REHEARSAL, &saving, error));
    destroy(saving);
    return FERRY_OK;
}

static void write_and_record(void *context) {
    ferry_saving *saving = context;
    saving->status = write_snapshot(saving, &saving->error);
    saving->done = true;
}

/* The thread is the save's own. libuv's work queue would start a pool that belongs to the whole
 * process, and that outlives Ferry. */
ferry_status ferry_save_start(ferry_executor *executor, const char *path,
                              const ferry_save_options *options, ferry_saving **saving,
                              ferry_error *error) {
    bool in_background =
        executor && executor_may_start_threads(executor) && executor_may_copy_state(executor);
    TRY(take_snapshot(executor, path, options, in_background ? SAVE_IN_BACKGROUND : SAVE_NOW,
                      saving, error));
    if (!in_background) {
        write_and_record(*saving);
        return FERRY_OK;
    }
    ferry_status status = thread_start(&(*saving)->thread, write_and_record, *saving, error);
    if (status != FERRY_OK) {
        destroy(*saving);
        *saving = NULL;
    }
    return status;
}

bool ferry_save_is_done(const ferry_saving *saving) {
    return !saving || saving->done;
}

ferry_status ferry_save_finish(ferry_saving *saving, ferry_error *error) {
    if (!saving) {
        return FERRY_OK;
    }
    if (saving->mode == SAVE_IN_BACKGROUND) {
        uv_thread_join(&saving->thread);
    }
    ferry_status status = saving->status;
    if (status != FERRY_OK && error) {
        *error = saving->error;
    }
    destroy(saving);
    return status;
}
