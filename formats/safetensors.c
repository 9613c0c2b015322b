#include "formats/safetensors.h"

#include "base/layout.h"
#include "formats/mistaken.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define NOTES_KEY "__metadata__"
#define CHECKSUM_KEY "ferry.checksum"
/* The checksum is the first note, so that its digits have a fixed place. It is computed with these
 * digits there. */
#define BLANK_CHECKSUM "00000000"

enum {
    LENGTH_SIZE = 8,
    MAX_HEADER_SIZE = 16 << 20,
    CHECKSUM_SIZE = sizeof BLANK_CHECKSUM - 1,
    CHECKSUM_OFFSET = LENGTH_SIZE + sizeof "{\"" NOTES_KEY "\":{\"" CHECKSUM_KEY "\":\"" - 1
};

static const char *const type_names[] = {
    [FERRY_F32] = "F32", [FERRY_F64] = "F64",  [FERRY_F16] = "F16", [FERRY_BF16] = "BF16",
    [FERRY_I64] = "I64", [FERRY_I32] = "I32",  [FERRY_I16] = "I16", [FERRY_I8] = "I8",
    [FERRY_U64] = "U64", [FERRY_U32] = "U32",  [FERRY_U16] = "U16", [FERRY_U8] = "U8",
    [FERRY_C64] = "C64", [FERRY_BOOL] = "BOOL"};

/* ---- Reading ---- */

static bool read_type(const char *name, ferry_type *type) {
    for (size_t index = 0; name && index < COUNT_OF(type_names); index++) {
        if (strcmp(name, type_names[index]) == 0) {
            *type = (ferry_type)index;
            return true;
        }
    }
    return false;
}

static bool read_counts(const json_t *list, ferry_shape *counts) {
    size_t size = json_array_size(list);
    *counts = (ferry_shape){.rank = (int32_t)size};
    bool valid = json_is_array(list) && size <= FERRY_MAX_RANK;
    for (size_t index = 0; valid && index < size; index++) {
        const json_t *item = json_array_get(list, index);
        counts->dims[index] = json_integer_value(item);
        valid = json_is_integer(item) && counts->dims[index] >= 0;
    }
    return valid;
}

static ferry_status read_tensor(const char *path, const json_t *entry, stored_tensor *tensor,
                                ferry_error *error) {
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    if (!read_type(type, &tensor->type)) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: the tensor '%s' has the unknown type '%s'", path,
                    tensor->name, type ? type : "");
    }
    ferry_shape range;
    if (!read_counts(json_object_get(entry, "shape"), &tensor->shape) ||
        !shape_checked_size(tensor->type, &tensor->shape, &tensor->size) ||
        !read_counts(json_object_get(entry, "data_offsets"), &range) || range.rank != 2 ||
        range.dims[1] - range.dims[0] != (int64_t)tensor->size) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is damaged: the tensor '%s' has a bad shape or bad offsets", path,
                    tensor->name);
    }
    tensor->offset += (uint64_t)range.dims[0];
    return FERRY_OK;
}

static ferry_status read_notes(const char *path, json_t *notes, zone *zone, safetensors *file,
                               ferry_error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(notes, key, value) {
        if (!json_is_string(value)) {
            return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: the metadata '%s' is not a string",
                        path, key);
        }
        stored_note note = {zone_string(zone, key), zone_string(zone, json_string_value(value))};
        if (zone->failed || !VECTOR_PUSH(zone, &file->notes, note)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

static int compare_places(const void *a, const void *b) {
    const stored_tensor *first = a;
    const stored_tensor *second = b;
    if (first->offset != second->offset) {
        return first->offset < second->offset ? -1 : 1;
    }
    return (first->size > second->size) - (first->size < second->size);
}

/* The format has the tensors fill the file exactly. */
static ferry_status check_places(const source *source, uint64_t end, safetensors *file,
                                 ferry_error *error) {
    if (file->tensors.count) {
        qsort(file->tensors.items, file->tensors.count, sizeof(stored_tensor), compare_places);
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        const stored_tensor *tensor = &file->tensors.items[index];
        if (tensor->offset != end) {
            return FAIL(error, FERRY_ERROR_FILE,
                        "%s is damaged: the tensor '%s' overlaps another, or follows a gap",
                        source->path, tensor->name);
        }
        end += tensor->size;
    }
    if (end != source->size) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is %s: its header accounts for %" PRIu64 " bytes, and it has %" PRIu64,
                    source->path, end > source->size ? "truncated" : "damaged", end, source->size);
    }
    return FERRY_OK;
}

static ferry_status read_entries(const source *source, json_t *header, uint64_t start, zone *zone,
                                 safetensors *file, ferry_error *error) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, NOTES_KEY) == 0) {
            TRY(read_notes(source->path, entry, zone, file, error));
            continue;
        }
        stored_tensor tensor = {.name = zone_string(zone, name), .offset = start};
        if (!tensor.name || !VECTOR_PUSH(zone, &file->tensors, tensor)) {
            return FAIL_MEMORY(error);
        }
        TRY(read_tensor(source->path, entry, &file->tensors.items[file->tensors.count - 1], error));
    }
    TRY(check_places(source, start, file, error));
    for (size_t index = 0; index < file->tensors.count; index++) {
        if (!map_put_name(zone, &file->index, file->tensors.items[index].name, (int32_t)index)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

static ferry_status fail_other_format(const source *source, ferry_error *error) {
    unsigned char start[MISTAKEN_START_SIZE];
    size_t size = source->size < sizeof start ? (size_t)source->size : sizeof start;
    TRY(source_read(source, 0, start, size, error));
    const char *mistake = mistaken_file(start, size);
    return FAIL(error, FERRY_ERROR_FILE, "%s is %s", source->path,
                mistake ? mistake : "damaged, or is not a safetensors file");
}

static ferry_status read_header_size(const source *source, size_t *size, ferry_error *error) {
    unsigned char start[LENGTH_SIZE + 1];
    TRY(source_read(source, 0, start, sizeof start, error));
    uint64_t length = 0;
    memcpy(&length, start, sizeof length);
    if (start[LENGTH_SIZE] != '{') {
        return fail_other_format(source, error);
    }
    if (length > MAX_HEADER_SIZE || length > source->size - LENGTH_SIZE) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is %s: its header claims %" PRIu64 " bytes",
                    source->path,
                    length > MAX_HEADER_SIZE ? "damaged, or beyond the limit of 16 MiB of header"
                                             : "truncated",
                    length);
    }
    *size = (size_t)length;
    return FERRY_OK;
}

ferry_status safetensors_read(const source *source, zone *zone, safetensors *file,
                              ferry_error *error) {
    size_t size = 0;
    TRY(read_header_size(source, &size, error));
    char *text = zone_allocate(zone, size, 1);
    if (!text) {
        return FAIL_MEMORY(error);
    }
    TRY(source_read(source, LENGTH_SIZE, text, size, error));
    json_error_t fault;
    json_t *header = json_loadb(text, size, JSON_REJECT_DUPLICATES, &fault);
    if (!header) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: at byte %d of its header, %s",
                    source->path, fault.position, fault.text);
    }
    ferry_status status = read_entries(source, header, LENGTH_SIZE + size, zone, file, error);
    json_decref(header);
    return status;
}

const stored_tensor *safetensors_find(const safetensors *file, const char *name) {
    int32_t index = map_find_name(&file->index, name);
    return index < 0 ? NULL : &file->tensors.items[index];
}

const char *safetensors_note(const safetensors *file, const char *key) {
    for (size_t index = 0; index < file->notes.count; index++) {
        if (strcmp(file->notes.items[index].key, key) == 0) {
            return file->notes.items[index].value;
        }
    }
    return NULL;
}

/* ---- The checksum ---- */

static phrase checksum_digits(uLong checksum) {
    phrase digits;
    (void)snprintf(digits.text, sizeof digits.text, "%08" PRIx32, (uint32_t)checksum);
    return digits;
}

ferry_status safetensors_verify(const source *source, const safetensors *file, bool required,
                                ferry_error *error) {
    const char *expected = safetensors_note(file, CHECKSUM_KEY);
    if (!expected) {
        return required ? FAIL(error, FERRY_ERROR_FILE, "%s is damaged: it has no checksum",
                               source->path)
                        : FERRY_OK;
    }
    uLong checksum = 0;
    unsigned char chunk[65536] = {0};
    for (uint64_t offset = 0; offset < source->size; offset += sizeof chunk) {
        uint64_t left = source->size - offset;
        size_t count = left < sizeof chunk ? (size_t)left : sizeof chunk;
        TRY(source_read(source, offset, chunk, count, error));
        if (offset == 0) {
            memset(chunk + CHECKSUM_OFFSET, '0', CHECKSUM_SIZE);
        }
        checksum = crc32_z(checksum, chunk, count);
    }
    if (strcmp(checksum_digits(checksum).text, expected) != 0) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: its bytes do not match its checksum",
                    source->path);
    }
    return FERRY_OK;
}

void safetensors_seal(unsigned char *header, const file_piece *pieces, size_t count) {
    uLong checksum = 0;
    for (size_t index = 0; index < count; index++) {
        checksum = pieces[index].size ? crc32_z(checksum, pieces[index].data, pieces[index].size)
                                      : checksum;
    }
    memcpy(header + CHECKSUM_OFFSET, checksum_digits(checksum).text, CHECKSUM_SIZE);
}

/* ---- Writing ---- */

/* The widest types come first, which aligns every tensor with no gaps. */
static bool place_tensors(safetensors *file, size_t *total) {
    *total = 0;
    for (size_t width = sizeof(int64_t); width > 0; width /= 2) {
        for (size_t index = 0; index < file->tensors.count; index++) {
            stored_tensor *tensor = &file->tensors.items[index];
            if (ferry_type_size(tensor->type) == width) {
                tensor->offset = *total;
                if (__builtin_add_overflow(*total, tensor->size, total) || *total > PTRDIFF_MAX) {
                    return false;
                }
            }
        }
    }
    return true;
}

static json_t *describe_tensor(const stored_tensor *tensor) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        if (json_array_append_new(shape, json_integer(tensor->shape.dims[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", type_names[tensor->type], "shape", shape,
                     "data_offsets", (json_int_t)tensor->offset,
                     (json_int_t)tensor->offset + (json_int_t)tensor->size);
}

/* Takes `value`. */
static ferry_status add_entry(json_t *object, const char *key, json_t *value, ferry_error *error) {
    if (json_object_get(object, key)) {
        json_decref(value);
        return FAIL(error, FERRY_ERROR_ARGUMENT, "cannot save '%s': the name is taken", key);
    }
    if (json_object_set_new(object, key, value) != 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "cannot save '%s': safetensors holds UTF-8 alone, or memory ran out", key);
    }
    return FERRY_OK;
}

static ferry_status describe_file(const safetensors *file, json_t *header, ferry_error *error) {
    json_t *notes = json_object_get(header, NOTES_KEY);
    for (size_t index = 0; index < file->notes.count; index++) {
        const stored_note *note = &file->notes.items[index];
        TRY(add_entry(notes, note->key, json_string(note->value), error));
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        const stored_tensor *tensor = &file->tensors.items[index];
        TRY(add_entry(header, tensor->name, describe_tensor(tensor), error));
    }
    return FERRY_OK;
}

static ferry_status pack_header(zone *zone, const json_t *json, safetensors *file,
                                unsigned char **header, size_t *size, ferry_error *error) {
    size_t text_size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    uint64_t padded = align_up(text_size, sizeof(int64_t));
    if (padded > MAX_HEADER_SIZE) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "names and metadata exceed the limit of 16 MiB");
    }
    size_t start = LENGTH_SIZE + (size_t)padded;
    *size = start;
    *header = text_size ? zone_allocate(zone, *size, 1) : NULL;
    if (!*header) {
        return FAIL_MEMORY(error);
    }
    memcpy(*header, &padded, LENGTH_SIZE);
    memset(*header + LENGTH_SIZE, ' ', (size_t)padded);
    if (json_dumpb(json, (char *)*header + LENGTH_SIZE, text_size, JSON_COMPACT) != text_size) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        file->tensors.items[index].offset += start;
    }
    return FERRY_OK;
}

ferry_status safetensors_lay_out(zone *zone, safetensors *file, unsigned char **header,
                                 size_t *size, ferry_error *error) {
    json_t *json = place_tensors(file, size)
                       ? json_pack("{s:{s:s}}", NOTES_KEY, CHECKSUM_KEY, BLANK_CHECKSUM)
                       : NULL;
    if (!json) {
        return FAIL_MEMORY(error);
    }
    ferry_status status = describe_file(file, json, error);
    if (status == FERRY_OK) {
        status = pack_header(zone, json, file, header, size, error);
    }
    json_decref(json);
    return status;
}
