#include "formats/safetensors.h"

#include "base/layout.h"
#include "formats/json.h"
#include "formats/mistaken.h"

#include <inttypes.h>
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

/* Gives a rank of -1 for anything but a short list of counts. */
static void read_counts(json_reader *reader, ferry_shape *counts) {
    *counts = (ferry_shape){.rank = -1};
    if (!json_enter(reader, '[')) {
        return;
    }
    bool valid = true;
    int32_t rank = 0;
    for (int64_t count = 0; json_next(reader); rank++) {
        valid = json_read_count(reader, &count) && valid && rank < FERRY_MAX_RANK;
        counts->dims[valid ? rank : 0] = count;
    }
    counts->rank = valid ? rank : -1;
}

/* The header's text, and where it is going. */
typedef struct reading {
    json_reader json;
    const char *path;
    zone *zone;
    safetensors *file;
    ferry_error *error;
} reading;

/* Reads the name of a member. Those before it in its object are in `seen`. */
static ferry_status read_name(reading *reading, map *seen, const char **name) {
    *name = json_read_string(&reading->json, reading->zone);
    if (*name && map_find_name(seen, *name) >= 0) {
        return FAIL(reading->error, FERRY_ERROR_FILE,
                    "%s is damaged: its header has a duplicate of '%s'", reading->path, *name);
    }
    return *name && map_put_name(reading->zone, seen, *name, 0) ? FERRY_OK
                                                                : FAIL_MEMORY(reading->error);
}

static ferry_status read_tensor(reading *reading, stored_tensor *tensor) {
    json_reader *json = &reading->json;
    const char *type = NULL;
    ferry_shape range = tensor->shape = (ferry_shape){.rank = -1};
    map seen = {0};
    for (bool entered = json_enter(json, '{'); entered && json_next(json);) {
        const char *field = NULL;
        TRY(read_name(reading, &seen, &field));
        if (strcmp(field, "dtype") == 0) {
            type = json_read_string(json, reading->zone);
        } else if (strcmp(field, "shape") == 0) {
            read_counts(json, &tensor->shape);
        } else if (strcmp(field, "data_offsets") == 0) {
            read_counts(json, &range);
        } else {
            json_skip(json);
        }
    }
    if (reading->zone->failed) {
        return FAIL_MEMORY(reading->error);
    }
    bool known = read_type(type, &tensor->type);
    if (!known && !(type && reading->file->takes_any_type)) {
        return FAIL(reading->error, FERRY_ERROR_FILE,
                    "%s: the tensor '%s' has the unknown type '%s'", reading->path, tensor->name,
                    type ? type : "");
    }
    tensor->type_name = type;
    tensor->type = known ? tensor->type : FERRY_U8;
    int64_t span = range.rank == 2 ? range.dims[1] - range.dims[0] : -1;
    if (!shape_checked_size(tensor->type, &tensor->shape, &tensor->size) || span < 0 ||
        (known ? span != (int64_t)tensor->size : span > PTRDIFF_MAX / 2)) {
        return FAIL(
            reading->error, FERRY_ERROR_FILE,
            "%s is damaged: the tensor '%s' has a bad shape or bad offsets, or is too large",
            reading->path, tensor->name);
    }
    tensor->size = (size_t)span;
    tensor->offset += (uint64_t)range.dims[0];
    return FERRY_OK;
}

static ferry_status read_notes(reading *reading) {
    map seen = {0};
    for (bool entered = json_enter(&reading->json, '{'); entered && json_next(&reading->json);) {
        stored_note note = {0};
        TRY(read_name(reading, &seen, &note.key));
        note.value = json_read_string(&reading->json, reading->zone);
        if (reading->zone->failed || !VECTOR_PUSH(reading->zone, &reading->file->notes, note)) {
            return FAIL_MEMORY(reading->error);
        }
        if (!note.value) {
            return FAIL(reading->error, FERRY_ERROR_FILE,
                        "%s is damaged: the metadata '%s' is not a string", reading->path,
                        note.key);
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

/* The tensors' bytes begin at `start`. */
static ferry_status read_entries(reading *reading, uint64_t start) {
    map seen = {0};
    for (bool entered = json_enter(&reading->json, '{'); entered && json_next(&reading->json);) {
        stored_tensor tensor = {.offset = start};
        TRY(read_name(reading, &seen, &tensor.name));
        if (strcmp(tensor.name, NOTES_KEY) == 0) {
            TRY(read_notes(reading));
            continue;
        }
        TRY(read_tensor(reading, &tensor));
        if (!VECTOR_PUSH(reading->zone, &reading->file->tensors, tensor)) {
            return FAIL_MEMORY(reading->error);
        }
    }
    return FERRY_OK;
}

static ferry_status read_header_size(const source *source, size_t *size, ferry_error *error) {
    unsigned char start[LENGTH_SIZE + 1];
    TRY(source_read(source, 0, start, sizeof start, error));
    uint64_t length = 0;
    memcpy(&length, start, sizeof length);
    if (start[LENGTH_SIZE] != '{') {
        return fail_mistaken(source, "damaged, or is not a safetensors file", error);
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
    json_reader checked = {text, text + size, NULL};
    const char *fault = json_check(&checked);
    if (fault) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is damaged: at byte %td of its header, %s",
                    source->path, checked.at - text, fault);
    }
    reading reading = {{text, text + size, NULL}, source->path, zone, file, error};
    TRY(read_entries(&reading, LENGTH_SIZE + size));
    TRY(check_places(source, LENGTH_SIZE + size, file, error));
    for (size_t index = 0; index < file->tensors.count; index++) {
        if (!map_put_name(zone, &file->index, file->tensors.items[index].name, (int32_t)index)) {
            return FAIL_MEMORY(error);
        }
    }
    for (size_t index = 0; index < file->notes.count; index++) {
        if (!map_put_name(zone, &file->note_index, file->notes.items[index].key, (int32_t)index)) {
            return FAIL_MEMORY(error);
        }
    }
    return FERRY_OK;
}

const stored_tensor *safetensors_find(const safetensors *file, const char *name) {
    int32_t index = map_find_name(&file->index, name);
    return index < 0 ? NULL : &file->tensors.items[index];
}

const char *safetensors_note(const safetensors *file, const char *key) {
    int32_t index = map_find_name(&file->note_index, key);
    return index < 0 ? NULL : file->notes.items[index].value;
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

static bool add_piece(void *checksum, const void *piece, size_t offset, size_t size) {
    (void)offset;
    *(uint32_t *)checksum = (uint32_t)crc32_z(*(uint32_t *)checksum, piece, size);
    return true;
}

ferry_status safetensors_checksum(const file_piece *pieces, size_t count, uint32_t *checksum,
                                  ferry_error *error) {
    *checksum = 0;
    for (const file_piece *piece = pieces; piece < pieces + count; piece++) {
        TRY(mapped_file_scan(piece->file, piece->data, piece->size, add_piece, checksum, error));
    }
    return FERRY_OK;
}

ferry_status safetensors_seal(unsigned char *header, const file_piece *pieces, size_t count,
                              ferry_error *error) {
    uint32_t checksum = 0;
    TRY(safetensors_checksum(pieces, count, &checksum, error));
    memcpy(header + CHECKSUM_OFFSET, checksum_digits(checksum).text, CHECKSUM_SIZE);
    return FERRY_OK;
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

typedef struct writing {
    zone *zone;
    json_text text;
    ferry_error *error;
} writing;

static void put(writing *writing, const char *literal) {
    json_put(writing->zone, &writing->text, literal);
}

static ferry_status put_string(writing *writing, const char *string, const char *name) {
    return json_put_string(writing->zone, &writing->text, string)
               ? FERRY_OK
               : FAIL(writing->error, FERRY_ERROR_ARGUMENT,
                      "cannot save '%s': safetensors holds UTF-8 alone", name);
}

/* Begins a member. Those before it in its object are in `seen`. */
static ferry_status put_name(writing *writing, map *seen, const char *name) {
    if (map_find_name(seen, name) >= 0) {
        return FAIL(writing->error, FERRY_ERROR_ARGUMENT, "cannot save '%s': the name is taken",
                    name);
    }
    put(writing, seen->count ? "," : "{");
    TRY(put_string(writing, name, name));
    put(writing, ":");
    return map_put_name(writing->zone, seen, name, 0) ? FERRY_OK : FAIL_MEMORY(writing->error);
}

static ferry_status put_note(writing *writing, map *seen, stored_note note) {
    TRY(put_name(writing, seen, note.key));
    return put_string(writing, note.value, note.key);
}

static void put_counts(writing *writing, const ferry_shape *counts) {
    put(writing, "[");
    for (int axis = 0; axis < counts->rank; axis++) {
        put(writing, axis ? "," : "");
        json_put_count(writing->zone, &writing->text, (uint64_t)counts->dims[axis]);
    }
    put(writing, "]");
}

static ferry_status describe_file(writing *writing, const safetensors *file) {
    map names = {0};
    map keys = {0};
    TRY(put_name(writing, &names, NOTES_KEY));
    TRY(put_note(writing, &keys, (stored_note){CHECKSUM_KEY, BLANK_CHECKSUM}));
    for (size_t index = 0; index < file->notes.count; index++) {
        TRY(put_note(writing, &keys, file->notes.items[index]));
    }
    put(writing, "}");
    for (size_t index = 0; index < file->tensors.count; index++) {
        const stored_tensor *tensor = &file->tensors.items[index];
        TRY(put_name(writing, &names, tensor->name));
        put(writing, "{\"dtype\":\"");
        put(writing, type_names[tensor->type]);
        put(writing, "\",\"shape\":");
        put_counts(writing, &tensor->shape);
        put(writing, ",\"data_offsets\":");
        put_counts(writing,
                   &FERRY_SHAPE((int64_t)tensor->offset, (int64_t)(tensor->offset + tensor->size)));
        put(writing, "}");
    }
    put(writing, "}");
    return FERRY_OK;
}

ferry_status safetensors_lay_out(zone *zone, safetensors *file, unsigned char **header,
                                 size_t *size, ferry_error *error) {
    if (!place_tensors(file, size)) {
        return FAIL_MEMORY(error);
    }
    writing writing = {zone, .error = error};
    TRY(describe_file(&writing, file));
    uint64_t padded = align_up(writing.text.count, sizeof(int64_t));
    if (padded > MAX_HEADER_SIZE) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "names and metadata exceed the limit of 16 MiB");
    }
    *size = LENGTH_SIZE + (size_t)padded;
    *header = zone_allocate(zone, *size, 1);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    memcpy(*header, &padded, LENGTH_SIZE);
    memset(*header + LENGTH_SIZE, ' ', (size_t)padded);
    memcpy(*header + LENGTH_SIZE, writing.text.items, writing.text.count);
    for (size_t index = 0; index < file->tensors.count; index++) {
        file->tensors.items[index].offset += *size;
    }
    return FERRY_OK;
}
