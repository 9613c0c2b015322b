/* Writing PEFT's folder. The config has few settings, so that an older PEFT reads it too. */
#include "formats/lora/peft.h"

#include "formats/folder.h"

#include <string.h>
#include <uv.h>

/* ---- The config ---- */

typedef struct writing {
    const peft_contents *contents;
    zone *zone;
    json_text text;
    const char *unwritable; /* a name that is not UTF-8 */
} writing;

static void put(writing *writing, const char *literal) {
    json_put(writing->zone, &writing->text, literal);
}

static void put_string(writing *writing, const char *string) {
    if (!string) {
        put(writing, "null");
    } else if (!json_put_string(writing->zone, &writing->text, string)) {
        writing->unwritable = string;
    }
}

static void put_number(writing *writing, double number) {
    json_put_real(writing->zone, &writing->text, number);
}

/* Appends a regular expression for just this name. */
static void add_escaped(zone *zone, json_text *pattern, const char *before, const char *name) {
    json_put(zone, pattern, before);
    for (; *name; name++) {
        json_put(zone, pattern, strchr("\\.^$*+?()[]{}|", *name) ? "\\" : "");
        json_put(zone, pattern, (const char[]){*name, '\0'});
    }
}

static void put_pattern(writing *writing, json_text *pattern) {
    put_string(writing, VECTOR_PUSH(writing->zone, pattern, '\0') ? pattern->items : NULL);
}

/* The last part of a layer's name, unless that is a number, which other modules may have too. */
static const char *short_name(const char *layer) {
    const char *last = strrchr(layer, '.') ? strrchr(layer, '.') + 1 : layer;
    return last[strspn(last, "0123456789")] ? last : layer;
}

static bool names_only_adapted(const adapter_set *set, const char *item) {
    for (size_t at = 0; at < set->layers.count; at++) {
        if (!set->layers.items[at].rank && peft_names_layer(item, set->layers.items[at].layer)) {
            return false;
        }
    }
    return true;
}

/* Short names are what people write, and what servers expect. */
static void put_targets(writing *writing) {
    const peft_contents *contents = writing->contents;
    bool short_names = true, whole_names = true;
    for (size_t at = 0; at < contents->count; at++) {
        const char *layer = contents->values[at].adapter->layer;
        short_names &= names_only_adapted(contents->set, short_name(layer));
        whole_names &= names_only_adapted(contents->set, layer);
    }
    json_text pattern = {0};
    map listed = {0};
    for (size_t at = 0; at < contents->count; at++) {
        const char *layer = contents->values[at].adapter->layer;
        const char *item = short_names ? short_name(layer) : layer;
        if (!whole_names) {
            add_escaped(writing->zone, &pattern, at ? "|" : "", layer);
        } else if (map_find_name(&listed, item) < 0) {
            put(writing, at ? ",\n    " : "[\n    ");
            put_string(writing, item);
            (void)map_put_name(writing->zone, &listed, item, 0);
        }
    }
    if (whole_names) {
        put(writing, "\n  ]");
    } else {
        put_pattern(writing, &pattern);
    }
}

static double number_of(const adapter *adapter, bool rank) {
    return rank ? (double)adapter->rank : adapter->alpha;
}

/* The first adapter's number is the usual one, and each other number gets a pattern. */
static void put_numbers(writing *writing, bool rank) {
    const peft_contents *contents = writing->contents;
    double usual = number_of(contents->values[0].adapter, rank);
    put(writing, rank ? ",\n  \"r\": " : ",\n  \"lora_alpha\": ");
    put_number(writing, usual);
    put(writing, rank ? ",\n  \"rank_pattern\": {" : ",\n  \"alpha_pattern\": {");
    bool any = false;
    for (size_t at = 0; at < contents->count; at++) {
        const adapter *adapter = contents->values[at].adapter;
        if (number_of(adapter, rank) != usual) {
            json_text pattern = {0};
            add_escaped(writing->zone, &pattern, "^", adapter->layer);
            put(writing, any ? ",\n    " : "\n    ");
            put_pattern(writing, &pattern);
            put(writing, ": ");
            put_number(writing, number_of(adapter, rank));
            any = true;
        }
    }
    put(writing, any ? "\n  }" : "}");
}

static ferry_status describe(const peft_contents *contents, zone *zone, file_piece *config,
                             ferry_error *error) {
    writing writing = {contents, .zone = zone};
    put(&writing, "{\n  \"peft_type\": \"LORA\",\n  \"task_type\": ");
    put_string(&writing, contents->task);
    put(&writing, ",\n  \"base_model_name_or_path\": ");
    bool is_text = contents->base && json_put_string(zone, &(json_text){0}, contents->base);
    put_string(&writing, is_text ? contents->base : NULL);
    put_numbers(&writing, true);
    put_numbers(&writing, false);
    put(&writing, ",\n  \"use_rslora\": ");
    put(&writing, contents->set->stabilized ? "true" : "false");
    put(&writing, ",\n  \"lora_dropout\": ");
    put_number(&writing, contents->set->dropout);
    put(&writing, ",\n  \"bias\": \"none\",\n  \"inference_mode\": true,\n  \"target_modules\": ");
    put_targets(&writing);
    put(&writing, "\n}\n");
    *config = (file_piece){writing.text.items, writing.text.count, NULL};
    if (writing.unwritable) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "cannot save '%s': JSON holds UTF-8 alone",
                    writing.unwritable);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* ---- The matrices ---- */

static void list_matrix(zone *zone, safetensors *file, const adapter_values *values, bool up) {
    const adapter *adapter = values->adapter;
    stored_tensor tensor = {
        zone_format(zone, PEFT_PREFIX "%s%s", adapter->layer, up ? ADAPTER_UP : ADAPTER_DOWN),
        values->type,
        .shape = up ? FERRY_SHAPE(adapter->outputs, adapter->rank)
                    : FERRY_SHAPE(adapter->rank, adapter->inputs)};
    tensor.size = (size_t)ferry_shape_count(&tensor.shape) * ferry_type_size(tensor.type);
    (void)VECTOR_PUSH(zone, &file->tensors, tensor);
}

/* `pieces` has room for the header and each matrix. */
static ferry_status lay_out(const peft_contents *contents, zone *zone, file_piece *pieces,
                            ferry_error *error) {
    safetensors file = {0};
    for (size_t at = 0; at < 2 * contents->count; at++) {
        list_matrix(zone, &file, &contents->values[at / 2], at % 2);
    }
    if (!VECTOR_PUSH(zone, &file.notes, (stored_note){"format", "pt"}) || zone->failed) {
        return FAIL_MEMORY(error);
    }
    unsigned char *header = NULL;
    TRY(safetensors_lay_out(zone, &file, &header, &pieces[0].size, error));
    pieces[0].data = header;
    size_t count = 1;
    for (int wide = 1; wide >= 0; wide--) { /* in the order of their offsets */
        for (size_t at = 0; at < file.tensors.count; at++) {
            const adapter_values *values = &contents->values[at / 2];
            if ((values->type == FERRY_F64) == wide) {
                pieces[count++] = (file_piece){at % 2 ? values->up : values->down,
                                               file.tensors.items[at].size, NULL};
            }
        }
    }
    return safetensors_seal(header, pieces, count, error);
}

/* ---- The folder ---- */

typedef struct destination {
    const char *folder;
    const char *config, *weights, *staged_config, *staged_weights;
    bool made; /* the folder was not there */
} destination;

static bool holds_model(const char *folder) {
    return folder_has(folder, "config.json") &&
           (folder_has(folder, "model.safetensors") ||
            folder_has(folder, "model.safetensors.index.json") ||
            folder_has(folder, "pytorch_model.bin"));
}

static ferry_status open_destination(const char *path, zone *zone, destination *to,
                                     ferry_error *error) {
    *to =
        (destination){path, path_join(zone, path, PEFT_CONFIG), path_join(zone, path, PEFT_WEIGHTS),
                      path_join(zone, path, PEFT_CONFIG PEFT_STAGED),
                      .staged_weights = path_join(zone, path, PEFT_WEIGHTS PEFT_STAGED)};
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    uv_fs_t request;
    int result = uv_fs_mkdir(NULL, &request, path, 0777, NULL);
    to->made = result == 0;
    result = result == UV_EEXIST ? uv_fs_stat(NULL, &request, path, NULL) : result;
    if (result < 0 || (!to->made && !S_ISDIR(request.statbuf.st_mode))) {
        return FAIL_FILE(error, path, "write a folder", result < 0 ? result : UV_ENOTDIR);
    }
    /* transformers applies an adapter that it finds beside a model, without being asked. */
    if (holds_model(path)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s holds a model, and an adapter beside it would change that "
                    "model for whatever loads it; give the adapter a folder of its own",
                    path);
    }
    return FERRY_OK;
}

static void remove_if_made(const destination *to) {
    uv_fs_t request;
    (void)(to->made && uv_fs_rmdir(NULL, &request, to->folder, NULL));
}

ferry_status peft_check_writable(const char *path, zone *scratch, ferry_error *error) {
    destination to;
    TRY(open_destination(path, scratch, &to, error));
    ferry_status status = file_check_replaceable(to.weights, error);
    status = status == FERRY_OK ? file_check_replaceable(to.config, error) : status;
    remove_if_made(&to);
    return status;
}

static bool already_holds(const char *path, const file_piece *text, zone *zone) {
    source old = {0};
    void *bytes = zone_allocate(zone, text->size, 1);
    bool same = bytes && source_open(path, zone->hooks, &old, NULL) == FERRY_OK &&
                old.size == text->size &&
                source_read(&old, 0, bytes, text->size, NULL) == FERRY_OK &&
                memcmp(bytes, text->data, text->size) == 0;
    source_close(&old);
    return same;
}

static ferry_status move(const char *staged, const char *path, ferry_error *error) {
    uv_fs_t request;
    int result = uv_fs_rename(NULL, &request, staged, path, NULL);
    return result ? (ferry_status)FAIL_FILE(error, path, "write", result)
                  : file_sync_folder_of(path, error);
}

/* Two files cannot be replaced at once. Where the config changes, both are first written in full
 * under other names, and the folder has no config while they are renamed. A link is replaced, and
 * not followed, since Hugging Face's cache shares the files behind its links. */
static ferry_status replace(const destination *to, const file_piece *config,
                            const file_piece *pieces, size_t count, zone *zone,
                            ferry_error *error) {
    uv_fs_t request;
    bool keeps_config = already_holds(to->config, config, zone);
    TRY(zone->failed ? FAIL_MEMORY(error) : FERRY_OK);
    (void)uv_fs_unlink(NULL, &request, to->staged_config, NULL); /* of a save that was cut short */
    TRY(file_replace(to->staged_weights, pieces, count, error));
    if (keeps_config) {
        return move(to->staged_weights, to->weights, error);
    }
    ferry_status status = file_replace(to->staged_config, config, 1, error);
    int result = status == FERRY_OK ? uv_fs_unlink(NULL, &request, to->config, NULL) : 0;
    if (status != FERRY_OK || (result < 0 && result != UV_ENOENT)) {
        (void)uv_fs_unlink(NULL, &request, to->staged_config, NULL);
        (void)uv_fs_unlink(NULL, &request, to->staged_weights, NULL);
        return status != FERRY_OK ? status
                                  : (ferry_status)FAIL_FILE(error, to->config, "write", result);
    }
    TRY(file_sync_folder_of(to->config, error));
    TRY(move(to->staged_weights, to->weights, error));
    return move(to->staged_config, to->config, error);
}

ferry_status peft_write(const char *path, const peft_contents *contents, zone *scratch,
                        ferry_error *error) {
    size_t count = 1 + 2 * contents->count;
    file_piece config, *pieces = ZONE_ARRAY(scratch, file_piece, count);
    if (!pieces) {
        return FAIL_MEMORY(error);
    }
    TRY(describe(contents, scratch, &config, error));
    TRY(lay_out(contents, scratch, pieces, error));
    destination to;
    TRY(open_destination(path, scratch, &to, error));
    file_lock lock;
    ferry_status status = file_lock_take(to.staged_weights, &lock, error);
    if (status == FERRY_OK) {
        status = replace(&to, &config, pieces, count, scratch, error);
        file_lock_release(&lock);
    }
    if (status != FERRY_OK) {
        remove_if_made(&to);
        return status;
    }
    return to.made ? file_sync_folder_of(path, error) : FERRY_OK;
}
