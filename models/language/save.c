/* Writing a trained model as a Hugging Face folder. */
#include "formats/atomic_file.h"
#include "formats/folder.h"
#include "formats/language/read.h"
#include "formats/tensors.h"
#include "models/language/language.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

static ferry_status check_folder(const language_layout *layout, const char *folder, zone *zone,
                                 ferry_error *error) {
    struct stat own, found;
    if (stat(layout->info.path, &own) == 0 && stat(folder, &found) == 0 &&
        own.st_dev == found.st_dev && own.st_ino == found.st_ino) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s is the folder that the model came from; write to another", folder);
    }
    const char *paths[] = {layout->config, path_join(zone, folder, FOLDER_CONFIG)};
    const char *weights = path_join(zone, folder, FOLDER_WEIGHTS);
    if (!paths[1] || !weights) {
        return FAIL_MEMORY(error);
    }
    /* Saving follows links, and those of a downloaded snapshot lead into its cache. */
    bool foreign = lstat(weights, &found) == 0 && !S_ISREG(found.st_mode);
    if (!foreign && folder_has(folder, FOLDER_CONFIG)) {
        char *texts[2];
        size_t sizes[2];
        for (size_t at = 0; at < 2; at++) {
            TRY(file_read_small(paths[at], MAX_CONFIG_SIZE, zone, &texts[at], &sizes[at], error));
        }
        foreign = sizes[0] != sizes[1] || memcmp(texts[0], texts[1], sizes[0]) != 0;
    }
    return foreign ? FAIL(error, FERRY_ERROR_FILE, "%s holds another model; write to a new folder",
                          folder)
                   : FERRY_OK;
}

static ferry_status copy_file(const char *from, const char *to, const ferry_hooks *hooks,
                              ferry_error *error) {
    mapped_file *file = NULL;
    TRY(file_map(from, true, hooks, &file, error));
    ferry_status status = file_replace(to, &(file_piece){file->data, file->size, file}, 1, error);
    mapped_file_release(file);
    return status;
}

static ferry_status save(const ferry_language *language, ferry_executor *executor,
                         const char *folder, zone *zone, ferry_error *error) {
    TRY(check_folder(&language->layout, folder, zone, error));
    const char *weights = path_join(zone, folder, FOLDER_WEIGHTS);
    if (!weights) {
        return FAIL_MEMORY(error);
    }
    bool made = mkdir(folder, 0777) == 0;
    if (!made && (errno != EEXIST || !path_is_folder(folder))) {
        return FAIL_FILE(error, folder, "make the folder", uv_translate_sys_error(errno));
    }
    if (!executor) {
        ferry_status status = ferry_save_check(weights, error);
        (void)(made && rmdir(folder));
        return status;
    }
    /* `transformers` 4 wants to be told that the tensors are PyTorch's. */
    ferry_save_options options = FERRY_SAVE_OPTIONS(.weights_only = true, .metadata_count = 1,
                                                    .metadata = &(ferry_metadata){"format", "pt"});
    TRY(ferry_save(executor, weights, &options, error));
    for (size_t at = 0; at < language->companions.count; at++) {
        const char *from = language->companions.items[at];
        const char *to = path_join(zone, folder, strrchr(from, '/') + 1);
        TRY(to ? copy_file(from, to, zone->hooks, error) : (ferry_status)FAIL_MEMORY(error));
    }
    return FERRY_OK;
}

ferry_status ferry_language_save(const ferry_language *language, ferry_executor *executor,
                                 const char *folder, ferry_error *error) {
    TRY(NOT_NULL(language, error));
    TRY(NOT_NULL(folder, error));
    if (language->layout.info.is_gguf) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the weights of %s never change, so save its adapters instead",
                    language->layout.info.path);
    }
    zone scratch = {.hooks = &language->hooks};
    ferry_status status = save(language, executor, folder, &scratch, error);
    zone_release(&scratch);
    return status;
}
