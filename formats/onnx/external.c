#include "formats/onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    /* Tied weights may share bytes, but a small file must not stand for a huge model. */
    MAX_SHARING = 8,
    MAX_OPEN_FILES = 8 /* a model may have more files than a process may hold open */
};

static const char *entry_of(const Onnx__Tensor *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external; i++) {
        if (strcmp(or_empty(tensor->external[i]->key), key) == 0) {
            return or_empty(tensor->external[i]->value);
        }
    }
    return NULL;
}

/* Leaves `*number` alone where the entry is absent. */
static bool read_number(const Onnx__Tensor *tensor, const char *key, uint64_t *number) {
    const char *text = entry_of(tensor, key);
    if (!text) {
        return true;
    }
    size_t digits = strspn(text, "0123456789");
    *number = strtoull(text, NULL, 10);
    return digits > 0 && digits < 19 && text[digits] == '\0';
}

static bool climbs(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0) {
            return true;
        }
        part += length;
    }
    return false;
}

/* The length of the folder in `path`, with its last slash. */
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* The folder is where the model is named, or, if that is a link, where it really is. Download
 * caches link a model and its data into one store. */
static bool lies_in_folder(const char *model_path, const char *resolved) {
    char named[PATH_MAX];
    char real[PATH_MAX];
    (void)snprintf(named, sizeof named, "%.*s.", folder_length(model_path), model_path);
    if (realpath(named, real)) {
        size_t length = strlen(real);
        if (strncmp(resolved, real, length) == 0 && (length == 1 || resolved[length] == '/')) {
            return true;
        }
    }
    return realpath(model_path, real) && strncmp(resolved, real, (size_t)folder_length(real)) == 0;
}

static ferry_status resolve(const char *model_path, const char *location, char resolved[PATH_MAX],
                            ferry_error *error) {
    bool inside = location[0] != '/' && !climbs(location);
    if (inside) {
        char joined[PATH_MAX];
        int length = snprintf(joined, sizeof joined, "%.*s%s", folder_length(model_path),
                              model_path, location);
        if (length >= PATH_MAX || !realpath(joined, resolved)) {
            int code = length >= PATH_MAX ? ENAMETOOLONG : errno;
            return FAIL_FILE(error, joined, "open the model's external data", -code);
        }
        inside = lies_in_folder(model_path, resolved);
    }
    if (!inside) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "external data '%s' leads outside the model's folder; put the file there",
                    location);
    }
    struct stat facts;
    if (stat(resolved, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return FAIL(error, FERRY_ERROR_FILE, "external data '%s' is not a plain file", location);
    }
    return FERRY_OK;
}

static ferry_status open_once(external_reader *reader, const char *location, mapped_file **file,
                              ferry_error *error) {
    ferry_onnx *model = reader->model;
    char resolved[PATH_MAX];
    TRY(resolve(reader->path, location, resolved, error));
    int32_t index = map_find_name(&reader->files, resolved);
    if (index < 0) {
        index = (int32_t)model->files.count;
        if (index > MAX_EXTERNAL_FILES) {
            return FAIL_UNSUPPORTED(error, "it has more than %d external files",
                                    MAX_EXTERNAL_FILES);
        }
        const char *path = zone_string(&model->zone, resolved);
        if (!path || !map_put_name(&model->zone, &reader->files, path, index)) {
            return FAIL_MEMORY(error);
        }
        TRY(model_add_file(model, path, index > MAX_OPEN_FILES, error));
        reader->file_bytes += model->files.items[index]->size;
    }
    *file = model->files.items[index];
    return FERRY_OK;
}

ferry_status external_read(external_reader *reader, Onnx__Tensor *tensor, size_t size,
                           ferry_error *error) {
    const char *name = or_empty(tensor->name);
    if (!reader->path) {
        return FAIL_UNSUPPORTED(error, "'%s' has external data, so load the model by path", name);
    }
    const char *location = entry_of(tensor, "location");
    uint64_t offset = 0;
    uint64_t length = size;
    if (!location || !read_number(tensor, "offset", &offset) ||
        !read_number(tensor, "length", &length) || length != size) {
        return FAIL_MODEL(error, "'%s' has a bad location, offset or length of its data", name);
    }
    mapped_file *file = NULL;
    TRY(open_once(reader, location, &file, error));
    if (offset > file->size || size > file->size - offset) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "external data '%s' is truncated: it has %zu bytes, and '%s' ends at %" PRIu64,
                    location, file->size, name, offset + size);
    }
    reader->tensor_bytes += size;
    if (reader->tensor_bytes / MAX_SHARING > reader->file_bytes) {
        return FAIL_UNSUPPORTED(error, "tensors use the external data more than %d times over",
                                MAX_SHARING);
    }
    tensor_origin origin = {file, file->data + offset, size, FIELD_RAW};
    if (size < LEAST_LEFT_IN_FILE) {
        origin.data = zone_copy(&reader->model->zone, origin.data, size);
        mapped_file_forget(file, file->data + offset, size);
    }
    tensor->origin.data = zone_copy(&reader->model->zone, &origin, sizeof origin);
    tensor->has_location = false;
    tensor->location = 0;
    tensor->n_external = 0;
    return origin.data && tensor->origin.data ? FERRY_OK : FAIL_MEMORY(error);
}
