/* Writing a trained model as a Hugging Face folder. */
#include "formats/atomic_file.h"
#include "formats/folder.h"
#include "formats/language/read.h"
#include "formats/lora/peft.h"
#include "formats/tensors.h"
#include "models/language/language.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

/* The model's own, but for the type that it names. `transformers` loads every weight in that type,
 * and half precision would round away much of what training changed. */
static ferry_status make_config(const char *path, zone *zone, file_piece *config,
                                ferry_error *error) {
    json_reader json;
    TRY(json_file_read(path, MAX_CONFIG_SIZE, zone, &json, error));
    json_text text = {0};
    const char *from = json.at, *end = json.end;
    for (bool entered = json_enter(&json, '{'); entered && json_next(&json);) {
        json_reader key = json_take(&json), value = json_take(&json);
        if (json_is(key, "dtype") || json_is(key, "torch_dtype")) {
            const char *part = zone_format(zone, "%.*s\"float32\"", (int)(value.at - from), from);
            json_put(zone, &text, part ? part : "");
            from = value.end;
        }
    }
    const char *rest = zone_format(zone, "%.*s", (int)(end - from), from);
    json_put(zone, &text, rest ? rest : "");
    *config = (file_piece){text.items, text.count, NULL};
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static const char *name_of(const char *path) {
    return strrchr(path, '/') + 1;
}

/* Saving follows links, and those of a downloaded snapshot lead into its cache. */
static bool is_link(const char *folder, const char *name, zone *zone) {
    const char *path = path_join(zone, folder, name);
    struct stat found;
    return path && lstat(path, &found) == 0 && !S_ISREG(found.st_mode);
}

/* A downloaded model may have just the settings of the one that is saved, so those tell too little.
 */
static bool has_foreign_weights(const char *folder, zone *zone) {
    if (!folder_has(folder, FOLDER_WEIGHTS)) {
        return folder_has(folder, FOLDER_WEIGHTS ".index.json") ||
               folder_has(folder, "pytorch_model.bin") ||
               folder_has(folder, "pytorch_model.bin.index.json");
    }
    const char *path = path_join(zone, folder, FOLDER_WEIGHTS);
    source old = {0};
    safetensors file = {0};
    bool saved = path && !is_link(folder, FOLDER_WEIGHTS, zone) &&
                 source_open(path, zone->hooks, &old, NULL) == FERRY_OK &&
                 safetensors_read(&old, zone, &file, NULL) == FERRY_OK &&
                 safetensors_note(&file, "ferry.format") && !safetensors_note(&file, "ferry.step");
    source_close(&old);
    return !saved;
}

static ferry_status check_folder(const ferry_language *language, const char *folder,
                                 const file_piece *config, zone *zone, ferry_error *error) {
    struct stat own, found;
    if (stat(language->layout.info.path, &own) == 0 && stat(folder, &found) == 0 &&
        own.st_dev == found.st_dev && own.st_ino == found.st_ino) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s is the folder that the model came from; write to another", folder);
    }
    if (folder_has(folder, PEFT_CONFIG)) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s holds an adapter, which would be applied to a model beside it; write to a "
                    "new folder, or give --lora to train an adapter",
                    folder);
    }
    bool foreign = has_foreign_weights(folder, zone);
    for (size_t at = 0; at < language->companions.count; at++) {
        foreign |= is_link(folder, name_of(language->companions.items[at]), zone);
    }
    const char *path = path_join(zone, folder, FOLDER_CONFIG);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    if (!foreign && folder_has(folder, FOLDER_CONFIG)) {
        char *text = NULL;
        size_t size = 0;
        TRY(file_read_small(path, MAX_CONFIG_SIZE, zone, &text, &size, error));
        foreign = size != config->size || memcmp(text, config->data, size) != 0;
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
    file_piece config;
    TRY(make_config(language->layout.config, zone, &config, error));
    TRY(check_folder(language, folder, &config, zone, error));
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
        const char *to = path_join(zone, folder, name_of(from));
        if (!to) {
            return FAIL_MEMORY(error);
        }
        TRY(strcmp(name_of(from), FOLDER_CONFIG) == 0 ? file_replace(to, &config, 1, error)
                                                      : copy_file(from, to, zone->hooks, error));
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
