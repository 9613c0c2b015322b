/* Saving and loading an executor's state, as safetensors files. docs/files.md has the format. */
#ifndef FERRY_CHECKPOINT_H
#define FERRY_CHECKPOINT_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both are UTF-8. Keys that start with "ferry." are Ferry's own. */
typedef struct ferry_metadata {
    const char *key;
    const char *value;
} ferry_metadata;

/* Zero is the default for every field. */
typedef struct ferry_save_options {
    size_t struct_size;
    bool weights_only; /* leave out the optimizer's state and the random counter */
    const ferry_metadata *metadata;
    size_t metadata_count;
    /* Keep the frozen weights that are as an imported model's file has them. Otherwise only their
     * checksums are saved, and loading needs that model. `weights_only` implies this. */
    bool complete;
} ferry_save_options;

#define FERRY_SAVE_OPTIONS(...)                                                                    \
    ((ferry_save_options){.struct_size = sizeof(ferry_save_options), __VA_ARGS__})

/* Whatever happens, even a power cut, the path holds the old file or the whole new one; after
 * success, the new one. `options` may be NULL.
 *
 * So that ruined state never replaces a good file, NaN or infinity in a variable that an entry
 * updates, such as a weight, an optimizer's slot or a running statistic, gives FERRY_ERROR_DATA.
 * There are two exceptions. Minus infinity passes, since masks hold it, though not in a slot. A
 * variable that is not trained, and whose initial value would be refused, may hold anything. */
FERRY_API ferry_status ferry_save(ferry_executor *executor, const char *path,
                                  const ferry_save_options *options, ferry_error *error);
/* Whether a save could start, so that a long run need not fail at its end. Changes nothing. */
FERRY_API ferry_status ferry_save_check(const char *path, ferry_error *error);

/* ferry_save in two halves. The first copies the state and starts a thread that writes it, after
 * which the executor may run or be destroyed. For an executor with one thread, it writes the file
 * itself, and needs no copy. */
typedef struct ferry_saving ferry_saving;
FERRY_API ferry_status ferry_save_start(ferry_executor *executor, const char *path,
                                        const ferry_save_options *options, ferry_saving **saving,
                                        ferry_error *error);
/* Whether ferry_save_finish would return at once. */
FERRY_API bool ferry_save_is_done(const ferry_saving *saving);
/* Waits for the write, gives its outcome, and frees `saving`. */
FERRY_API ferry_status ferry_save_finish(ferry_saving *saving, ferry_error *error);

/* Keeps other runs, in any process, from using the path as their checkpoint, until it is unlocked
 * or the process ends. It waits five seconds for a holder, which may be dying, and then gives
 * FERRY_ERROR_FILE. Meanwhile there is a file "PATH.lock". `hooks` may be NULL. */
typedef struct ferry_lock ferry_lock;
FERRY_API ferry_status ferry_checkpoint_lock(const char *path, const ferry_hooks *hooks,
                                             ferry_lock **lock, ferry_error *error);
FERRY_API void ferry_checkpoint_unlock(ferry_lock *lock);

/* ---- Loading ---- */

/* A safetensors file, whoever wrote it. */
typedef struct ferry_checkpoint ferry_checkpoint;

/* Checks the file's structure, and its checksum if Ferry wrote it. `hooks` may be NULL. */
FERRY_API ferry_status ferry_checkpoint_open(const char *path, const ferry_hooks *hooks,
                                             ferry_checkpoint **checkpoint, ferry_error *error);
FERRY_API void ferry_checkpoint_close(ferry_checkpoint *checkpoint);
/* NULL if the file has no such key. The checkpoint owns the result. */
FERRY_API const char *ferry_checkpoint_metadata(const ferry_checkpoint *checkpoint,
                                                const char *key);

/* Writes every variable, bit for bit, on any placement. If the file does not hold exactly the
 * executor's variables, or left out a weight that the model no longer has, nothing is written.
 * Accumulators are in no file, and become zero. If the
 * disk or a device fails part way, here or below, the state is half updated as ferry_run says. */
FERRY_API ferry_status ferry_checkpoint_restore(const ferry_checkpoint *checkpoint,
                                                ferry_executor *executor, ferry_error *error);
/* Writes each weight that the file has by name and shape, converting between floating-point types.
 * Tensors that are missing, extra or of another shape are logged as warnings, and it is an error if
 * none fits. So is a weight that gets nothing while a tensor of as many elements goes unused, as
 * when that is renamed or transposed. `loaded` gets how many fit, and may be NULL. Frozen weights
 * may go on being read from a large file, even once the checkpoint is closed. */
FERRY_API ferry_status ferry_checkpoint_load_weights(const ferry_checkpoint *checkpoint,
                                                     ferry_executor *executor, size_t *loaded,
                                                     ferry_error *error);
/* The same, but it loads the others in that last case too. */
FERRY_API ferry_status ferry_checkpoint_load_some_weights(const ferry_checkpoint *checkpoint,
                                                          ferry_executor *executor, size_t *loaded,
                                                          ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
