#include "formats/tensors.h"

#include "base/element.h"
#include "formats/folder.h"
#include "formats/safetensors.h"
#include "graph/program.h"

#include <inttypes.h>
#include <string.h>

#define SHARD_INDEX FOLDER_WEIGHTS ".index.json"
#define SPLIT_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"

enum {
    MAX_INDEX_SIZE = 16 << 20
};

/* ---- One file ---- */

static ferry_status add_tensor(ferry_tensors *tensors, filed_tensor tensor, uint64_t offset,
                               ferry_error *error) {
    mapped_file *file = tensors->files.items[tensors->files.count - 1];
    const filed_tensor *earlier = tensors_find(tensors, tensor.info.name);
    if (earlier) {
        return FAIL(error, FERRY_ERROR_FILE, "the tensor '%s' is both in %s and in %s",
                    tensor.info.name, earlier->info.file, file->path);
    }
    tensor.info.name = zone_string(&tensors->zone, tensor.info.name);
    tensor.info.encoding = zone_string(&tensors->zone, tensor.info.encoding);
    tensor.info.file = file->path;
    tensor.elements.data = file->data + offset;
    tensor.elements.file = file;
    bool added = !tensors->zone.failed &&
                 map_put_name(&tensors->zone, &tensors->index, tensor.info.name,
                              (int32_t)tensors->tensors.count) &&
                 VECTOR_PUSH(&tensors->zone, &tensors->tensors, tensor);
    return added ? FERRY_OK : (ferry_status)FAIL_MEMORY(error);
}

static ferry_status keep_file(ferry_tensors *tensors, const source *source, ferry_error *error) {
    mapped_file *file = NULL;
    TRY(source_share(source, &tensors->hooks, &file, error));
    if (!VECTOR_PUSH(&tensors->zone, &tensors->files, file)) {
        mapped_file_release(file);
        return FAIL_MEMORY(error);
    }
    return FERRY_OK;
}

static ferry_status add_safetensors(ferry_tensors *tensors, const source *source, zone *scratch,
                                    ferry_error *error) {
    safetensors header = {.takes_any_type = true};
    TRY(safetensors_read(source, scratch, &header, error));
    TRY(keep_file(tensors, source, error));
    for (size_t index = 0; index < header.tensors.count; index++) {
        const stored_tensor *stored = &header.tensors.items[index];
        filed_tensor tensor = {{stored->name, stored->shape, stored->type_name,
                                .usable = type_is(stored->type, TYPES_FLOAT)},
                               {.type = stored->type},
                               .size = stored->size};
        TRY(add_tensor(tensors, tensor, stored->offset, error));
    }
    return FERRY_OK;
}

static filed_tensor describe_gguf(const gguf_tensor *stored, zone *scratch) {
    const gguf_encoding *encoding = gguf_encoding_of(stored->type);
    const char *name = encoding ? encoding->name : zone_format(scratch, "%" PRIu32, stored->type);
    filed_tensor tensor = {{stored->name, stored->shape, .encoding = name ? name : ""},
                           {.type = FERRY_U8},
                           .size = stored->size};
    if (stored->type == GGML_F32 || stored->type == GGML_F16 || stored->type == GGML_BF16) {
        tensor.elements.type = stored->type == GGML_F32   ? FERRY_F32
                               : stored->type == GGML_F16 ? FERRY_F16
                                                          : FERRY_BF16;
    } else if (encoding && ferry_block_size((ferry_block_type)stored->type, NULL, NULL)) {
        tensor.blocks = (ferry_block_type)stored->type;
    }
    tensor.info.usable = tensor.blocks || tensor.elements.type != FERRY_U8;
    return tensor;
}

static ferry_status add_gguf(ferry_tensors *tensors, const source *source, zone *scratch,
                             ferry_error *error) {
    bool first = tensors->files.count == 0;
    gguf later = {0};
    gguf *header = first ? &tensors->header : &later;
    TRY(gguf_read(source, first ? &tensors->zone : scratch, header, error));
    TRY(keep_file(tensors, source, error));
    for (size_t index = 0; index < header->tensors.count; index++) {
        const gguf_tensor *stored = &header->tensors.items[index];
        TRY(add_tensor(tensors, describe_gguf(stored, scratch), stored->offset, error));
    }
    return scratch->failed ? (ferry_status)FAIL_MEMORY(error) : FERRY_OK;
}

/* With `may_be_gguf`, the file decides the format. `path` is NULL when out of memory. */
static ferry_status add_file(ferry_tensors *tensors, const char *path, bool may_be_gguf,
                             ferry_error *error) {
    if (!path) {
        return FAIL_MEMORY(error);
    }
    source source;
    TRY(source_open(path, &tensors->hooks, &source, error));
    tensors->is_gguf |= may_be_gguf && (path_ends_with(path, ".gguf") || gguf_recognises(&source));
    zone scratch = {.hooks = &tensors->hooks};
    ferry_status status = tensors->is_gguf ? add_gguf(tensors, &source, &scratch, error)
                                           : add_safetensors(tensors, &source, &scratch, error);
    zone_release(&scratch);
    source_close(&source);
    return status;
}

/* ---- Several ---- */

/* llama.cpp numbers the files of a split model at the ends of their names. */
static ferry_status add_later_splits(ferry_tensors *tensors, const char *path, ferry_error *error) {
    const gguf_value *count = gguf_find(&tensors->header, "split.count");
    const gguf_value *number = gguf_find(&tensors->header, "split.no");
    if (!count || count->integer <= 1) {
        return FERRY_OK;
    }
    const char *suffix = zone_format(&tensors->zone, SPLIT_SUFFIX, INT64_C(1), count->integer);
    if (!suffix) {
        return FAIL_MEMORY(error);
    }
    if ((number && number->integer != 0) || !path_ends_with(path, suffix)) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is one of %" PRId64 " files; give the first, with a name that ends in %s",
                    path, count->integer, suffix);
    }
    int stem = (int)(strlen(path) - strlen(suffix));
    for (int64_t split = 1; split < count->integer; split++) {
        const char *next =
            zone_format(&tensors->zone, "%.*s" SPLIT_SUFFIX, stem, path, split + 1, count->integer);
        TRY(add_file(tensors, next, false, error));
    }
    return FERRY_OK;
}

static ferry_status add_shards(ferry_tensors *tensors, const char *folder, zone *scratch,
                               ferry_error *error) {
    const char *path = tensors->shard_index;
    json_reader json;
    TRY(json_file_read(path, MAX_INDEX_SIZE, scratch, &json, error));
    map seen = {0};
    json = json_member(json, "weight_map");
    bool found = json_kind(json) == '{' && json_enter(&json, '{');
    while (found && json_next(&json)) {
        json_skip(&json);
        const char *shard = json_read_string(&json, scratch);
        if (shard && map_find_name(&seen, shard) >= 0) {
            continue;
        }
        if (scratch->failed || (shard && !map_put_name(scratch, &seen, shard, 0))) {
            return FAIL_MEMORY(error);
        }
        if (!shard || !*shard || strchr(shard, '/')) {
            return FAIL(error, FERRY_ERROR_FILE,
                        "%s is damaged: the shard '%s' is not the name of a file in its folder",
                        path, shard ? shard : "");
        }
        TRY(add_file(tensors, path_join(scratch, folder, shard), false, error));
    }
    return seen.count ? FERRY_OK
                      : FAIL(error, FERRY_ERROR_FILE,
                             "%s is damaged: it has no 'weight_map' that names shards", path);
}

/* The one file comes before an index, as in `transformers`. */
static ferry_status add_folder(ferry_tensors *tensors, const char *folder, zone *scratch,
                               ferry_error *error) {
    if (folder_has(folder, FOLDER_WEIGHTS)) {
        return add_file(tensors, path_join(scratch, folder, FOLDER_WEIGHTS), false, error);
    }
    if (folder_has(folder, SHARD_INDEX)) {
        tensors->shard_index = path_join(&tensors->zone, folder, SHARD_INDEX);
        return tensors->shard_index ? add_shards(tensors, folder, scratch, error)
                                    : (ferry_status)FAIL_MEMORY(error);
    }
    bool pickled = folder_has(folder, "pytorch_model.bin") ||
                   folder_has(folder, "pytorch_model.bin.index.json");
    return FAIL(
        error, FERRY_ERROR_FILE, "%s has no " FOLDER_WEIGHTS " or " SHARD_INDEX "%s", folder,
        pickled ? "; its pytorch_model.bin is pickled, so save the model as safetensors" : "");
}

ferry_status ferry_tensors_open(const char *path, const ferry_hooks *hooks, ferry_tensors **tensors,
                                ferry_error *error) {
    TRY(NOT_NULL(tensors, error));
    *tensors = NULL;
    TRY(NOT_NULL(path, error));
    ferry_hooks copied;
    TRY(hooks_read(hooks, &copied, error));
    ferry_tensors *made = heap_allocate_zeroed(&copied, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copied;
    made->zone.hooks = &made->hooks;
    zone scratch = {.hooks = &made->hooks};
    ferry_status status = path_is_folder(path) ? add_folder(made, path, &scratch, error)
                                               : add_file(made, path, true, error);
    zone_release(&scratch);
    status = status == FERRY_OK && made->is_gguf ? add_later_splits(made, path, error) : status;
    if (status != FERRY_OK) {
        ferry_tensors_close(made);
        return status;
    }
    *tensors = made;
    return FERRY_OK;
}

void ferry_tensors_close(ferry_tensors *tensors) {
    if (!tensors) {
        return;
    }
    ferry_hooks hooks = tensors->hooks;
    for (size_t index = 0; index < tensors->files.count; index++) {
        mapped_file_release(tensors->files.items[index]);
    }
    zone_release(&tensors->zone);
    heap_free(&hooks, tensors);
}

/* ---- Using them ---- */

const filed_tensor *tensors_find(const ferry_tensors *tensors, const char *name) {
    int32_t index = tensors && name ? map_find_name(&tensors->index, name) : -1;
    return index < 0 ? NULL : &tensors->tensors.items[index];
}

const ferry_stored_info *ferry_tensors_find(const ferry_tensors *tensors, const char *name) {
    const filed_tensor *tensor = tensors_find(tensors, name);
    return tensor ? &tensor->info : NULL;
}

const ferry_stored_info *ferry_tensors_at(const ferry_tensors *tensors, size_t index) {
    return tensors && index < tensors->tensors.count ? &tensors->tensors.items[index].info : NULL;
}

ferry_status tensors_compare(const filed_tensor *first, const filed_tensor *second, bool *equal,
                             ferry_error *error) {
    *equal = false;
    bool alike = first->size == second->size &&
                 strcmp(first->info.encoding, second->info.encoding) == 0 &&
                 shape_equal(&first->info.shape, &second->info.shape);
    return alike ? stored_compare(&first->elements, &second->elements, first->size, equal, error)
                 : FERRY_OK;
}

static void retain_file(void *file) {
    (void)mapped_file_retain(file);
}

static void release_file(void *file) {
    mapped_file_release(file);
}

static ferry_value declare(ferry_entry *entry, const ferry_tensors *tensors, const char *name,
                           ferry_state_role role) {
    const filed_tensor *tensor = tensors_find(tensors, name);
    if (!tensor || !entry_ok(entry)) {
        return build_fail(entry, "state", "the files have no tensor '%s'", name ? name : "");
    }
    if (!tensor->info.usable) {
        return build_fail(entry, "state", "'%s' has the type %s, which Ferry lacks", name,
                          tensor->info.encoding);
    }
    shared_owner owner = {tensor->elements.file, retain_file, release_file};
    ferry_shape shape = tensor->info.shape;
    int64_t elements = 1, bytes = 1;
    if (tensor->blocks && ferry_block_size(tensor->blocks, &elements, &bytes)) {
        shape.dims[shape.rank - 1] = shape.dims[shape.rank - 1] / elements * bytes;
        ferry_value blocks = state_reference(entry, name, FERRY_U8, shape, tensor->elements,
                                             FERRY_ROLE_STATE, &owner);
        return ferry_dequantize_blocks(blocks, tensor->blocks);
    }
    /* A vector is small, so it is widened once and not in every step. */
    bool widened =
        shape.rank < 2 || (role == FERRY_ROLE_PARAMETER && state_would_train(entry->program, name));
    ferry_type type = widened ? FERRY_F32 : tensor->elements.type;
    return ferry_cast(state_reference(entry, name, type, shape, tensor->elements, role, &owner),
                      FERRY_F32);
}

ferry_value ferry_stored_parameter(ferry_entry *entry, const ferry_tensors *tensors,
                                   const char *name) {
    return declare(entry, tensors, name, FERRY_ROLE_PARAMETER);
}

ferry_value ferry_stored_state(ferry_entry *entry, const ferry_tensors *tensors, const char *name) {
    return declare(entry, tensors, name, FERRY_ROLE_STATE);
}
