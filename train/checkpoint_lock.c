/* Keeping a run from replacing a checkpoint that is not its own. */
#include "train/trainer.h"

#include "formats/atomic_file.h"

struct ferry_lock {
    ferry_hooks hooks;
    file_lock file;
};

ferry_status ferry_checkpoint_lock(const char *path, const ferry_hooks *hooks, ferry_lock **lock,
                                   ferry_error *error) {
    TRY(NOT_NULL(lock, error));
    *lock = NULL;
    TRY(NOT_NULL(path, error));
    ferry_hooks copy;
    TRY(hooks_read(hooks, &copy, error));
    ferry_lock *made = heap_allocate_zeroed(&copy, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copy;
    ferry_status status = file_lock_take(path, &made->file, error);
    if (status != FERRY_OK) {
        heap_free(&copy, made);
        return status;
    }
    *lock = made;
    return FERRY_OK;
}

void ferry_checkpoint_unlock(ferry_lock *lock) {
    if (lock) {
        ferry_hooks hooks = lock->hooks;
        file_lock_release(&lock->file);
        heap_free(&hooks, lock);
    }
}

static bool is_own(const ferry_trainer *trainer, file_version version) {
    for (size_t index = 0; index < trainer->own_files.count; index++) {
        if (file_versions_equal(trainer->own_files.items[index], version)) {
            return true;
        }
    }
    return false;
}

ferry_status trainer_own_file(ferry_trainer *trainer, file_version version, ferry_error *error) {
    return is_own(trainer, version) || VECTOR_PUSH(&trainer->zone, &trainer->own_files, version)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

ferry_status trainer_may_replace(const ferry_trainer *trainer, const ferry_schedule *schedule,
                                 ferry_error *error) {
    file_version version;
    TRY(file_find_version(schedule->checkpoint, &version, error));
    if (schedule->overwrite || version.size == 0 || is_own(trainer, version)) {
        return FERRY_OK;
    }
    return FAIL(error, FERRY_ERROR_FILE,
                "%s exists, and is not as this trainer last saved or resumed it; resume from it, "
                "or set `overwrite` to start afresh",
                schedule->checkpoint);
}
