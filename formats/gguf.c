#include "formats/gguf.h"

#include "base/element.h"
#include "formats/mistaken.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAGIC_SIZE = sizeof GGUF_MAGIC - 1,
    MAX_HEADER_SIZE = 64 << 20,
    MAX_ENTRIES = 1 << 16 /* of values, and of tensors */
};

static const gguf_encoding encodings[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17}};

const gguf_encoding *gguf_encoding_of(uint32_t type) {
    return type < COUNT_OF(encodings) && encodings[type].name ? &encodings[type] : NULL;
}

/* Strings and arrays have no entry. */
static const ferry_type scalar_types[GGUF_KIND_COUNT] = {
    [GGUF_U8] = FERRY_U8,   [GGUF_I8] = FERRY_I8,   [GGUF_U16] = FERRY_U16, [GGUF_I16] = FERRY_I16,
    [GGUF_U32] = FERRY_U32, [GGUF_I32] = FERRY_I32, [GGUF_F32] = FERRY_F32, [GGUF_BOOL] = FERRY_U8,
    [GGUF_U64] = FERRY_U64, [GGUF_I64] = FERRY_I64, [GGUF_F64] = FERRY_F64};

bool gguf_is_integer(gguf_kind kind) {
    return type_is(scalar_types[kind], TYPES_INTEGER);
}

/* ---- Reading in order ---- */

typedef struct cursor {
    const source *source;
    zone *zone;
    ferry_error *error;
    uint64_t at;
    uint64_t window_start, window_end;
    unsigned char window[16384];
} cursor;

#define FAIL_DAMAGED(cursor, format, ...)                                                          \
    FAIL((cursor)->error, FERRY_ERROR_FILE, "%s is damaged: " format, (cursor)->source->path,      \
         __VA_ARGS__)

/* Moves past `count` items of `size` bytes. */
static ferry_status skip(cursor *cursor, uint64_t count, size_t size) {
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > cursor->source->size - cursor->at) {
        return FAIL(cursor->error, FERRY_ERROR_FILE,
                    "%s is truncated or damaged: its header goes on past its %" PRIu64 " bytes",
                    cursor->source->path, cursor->source->size);
    }
    cursor->at += bytes;
    return cursor->at <= MAX_HEADER_SIZE
               ? FERRY_OK
               : FAIL(cursor->error, FERRY_ERROR_FILE,
                      "%s is damaged, or beyond the limit of 64 MiB of header",
                      cursor->source->path);
}

static ferry_status take(cursor *cursor, void *data, size_t size) {
    uint64_t start = cursor->at;
    TRY(skip(cursor, 1, size));
    if (cursor->at > cursor->window_end) {
        uint64_t left = cursor->source->size - start;
        size_t length = left < sizeof cursor->window ? (size_t)left : sizeof cursor->window;
        TRY(source_read(cursor->source, start, cursor->window, length, cursor->error));
        cursor->window_start = start;
        cursor->window_end = start + length;
    }
    memcpy(data, cursor->window + (start - cursor->window_start), size);
    return FERRY_OK;
}

#define TAKE(cursor, number) take((cursor), (number), sizeof *(number))

/* With NULL, it passes over the string. */
static ferry_status take_string(cursor *cursor, gguf_string *string) {
    uint64_t size = 0;
    TRY(TAKE(cursor, &size));
    uint64_t start = cursor->at;
    TRY(skip(cursor, size, 1));
    if (!string) {
        return FERRY_OK;
    }
    char *bytes = ZONE_ARRAY(cursor->zone, char, (size_t)size + 1);
    if (!bytes) {
        return FAIL_MEMORY(cursor->error);
    }
    *string = (gguf_string){bytes, (size_t)size};
    if (cursor->at > cursor->window_end) {
        return source_read(cursor->source, start, bytes, (size_t)size, cursor->error);
    }
    memcpy(bytes, cursor->window + (start - cursor->window_start), (size_t)size);
    return FERRY_OK;
}

/* Reads a key or a tensor's name, and enters it in the index. */
static ferry_status take_name(cursor *cursor, map *index, const char **name) {
    gguf_string string = {0};
    TRY(take_string(cursor, &string));
    *name = string.bytes;
    if (map_find_name(index, *name) >= 0) {
        return FAIL_DAMAGED(cursor, "its header has a duplicate of '%s'", *name);
    }
    return map_put_name(cursor->zone, index, *name, (int32_t)index->count)
               ? FERRY_OK
               : FAIL_MEMORY(cursor->error);
}

/* ---- Values ---- */

static ferry_status take_kind(cursor *cursor, const char *key, gguf_kind *kind) {
    uint32_t number = 0;
    TRY(TAKE(cursor, &number));
    if (number >= GGUF_KIND_COUNT) {
        return FAIL_DAMAGED(cursor, "'%s' has the unknown type %" PRIu32, key, number);
    }
    *kind = (gguf_kind)number;
    return FERRY_OK;
}

static ferry_status take_number(cursor *cursor, gguf_kind kind, gguf_value *value) {
    ferry_type type = scalar_types[kind];
    uint64_t bytes = 0;
    TRY(take(cursor, &bytes, ferry_type_size(type)));
    value->real = element_real(type, &bytes, 0);
    value->integer =
        kind == GGUF_U64 && bytes > INT64_MAX ? INT64_MAX : element_integer(type, &bytes, 0);
    return FERRY_OK;
}

static ferry_status pass_array(cursor *cursor, gguf_value *value) {
    uint64_t count = 0;
    TRY(take_kind(cursor, value->key, &value->item_kind));
    TRY(TAKE(cursor, &count));
    value->offset = cursor->at;
    if (value->item_kind == GGUF_ARRAY) {
        return FAIL(cursor->error, FERRY_ERROR_FILE,
                    "%s: '%s' is an array of arrays, which Ferry does not read",
                    cursor->source->path, value->key);
    }
    if (value->item_kind == GGUF_STRING) {
        for (uint64_t item = 0; item < count; item++) {
            TRY(take_string(cursor, NULL));
        }
    } else {
        TRY(skip(cursor, count, ferry_type_size(scalar_types[value->item_kind])));
    }
    value->count = (size_t)count;
    value->size = cursor->at - value->offset;
    return FERRY_OK;
}

static ferry_status take_value(cursor *cursor, gguf *file, gguf_value *value) {
    TRY(take_name(cursor, &file->value_index, &value->key));
    TRY(take_kind(cursor, value->key, &value->kind));
    if (value->kind == GGUF_STRING) {
        gguf_string string = {0};
        TRY(take_string(cursor, &string));
        value->text = string.bytes;
        return FERRY_OK;
    }
    return value->kind == GGUF_ARRAY ? pass_array(cursor, value)
                                     : take_number(cursor, value->kind, value);
}

/* ---- Tensors ---- */

static bool measure_tensor(gguf_tensor *tensor) {
    const gguf_encoding *encoding = gguf_encoding_of(tensor->type);
    const ferry_shape *shape = &tensor->shape;
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] < 0 || __builtin_mul_overflow(count, shape->dims[axis], &count)) {
            return false;
        }
    }
    int64_t row = shape->rank ? shape->dims[shape->rank - 1] : 1;
    return !encoding ||
           (row % encoding->elements == 0 &&
            !__builtin_mul_overflow(count / encoding->elements, encoding->bytes, &tensor->size));
}

static ferry_status take_tensor(cursor *cursor, gguf *file, gguf_tensor *tensor) {
    uint32_t rank = 0;
    TRY(take_name(cursor, &file->tensor_index, &tensor->name));
    TRY(TAKE(cursor, &rank));
    if (rank > GGUF_MAX_RANK) {
        return FAIL_DAMAGED(cursor, "the tensor '%s' has %" PRIu32 " axes", tensor->name, rank);
    }
    tensor->shape.rank = (int32_t)rank;
    for (uint32_t axis = rank; axis-- > 0;) {
        TRY(TAKE(cursor, &tensor->shape.dims[axis]));
    }
    TRY(TAKE(cursor, &tensor->type));
    TRY(TAKE(cursor, &tensor->offset));
    return measure_tensor(tensor)
               ? FERRY_OK
               : FAIL_DAMAGED(cursor, "the tensor '%s' has a bad shape, or is too large",
                              tensor->name);
}

/* Makes the offsets those in the file. Writers put the tensors' bytes in the order of the list. */
static ferry_status place_tensors(cursor *cursor, gguf *file) {
    const gguf_value *given = gguf_find(file, "general.alignment");
    uint64_t alignment = given ? (uint64_t)given->integer : GGUF_ALIGNMENT;
    if ((given && given->kind != GGUF_U32) || !alignment || (alignment & (alignment - 1))) {
        return FAIL_DAMAGED(cursor, "'%s' is not a power of two", "general.alignment");
    }
    uint64_t start = cursor->at + -cursor->at % alignment;
    uint64_t end = start;
    for (size_t index = 0; index < file->tensors.count; index++) {
        gguf_tensor *tensor = &file->tensors.items[index];
        if (tensor->offset % alignment ||
            __builtin_add_overflow(tensor->offset, start, &tensor->offset) ||
            tensor->offset < end || __builtin_add_overflow(tensor->offset, tensor->size, &end)) {
            return FAIL_DAMAGED(cursor, "the tensor '%s' overlaps another, or has a bad offset",
                                tensor->name);
        }
    }
    if (file->tensors.count && end > cursor->source->size) {
        return FAIL(cursor->error, FERRY_ERROR_FILE,
                    "%s is truncated: its header accounts for %" PRIu64
                    " bytes, and it has %" PRIu64,
                    cursor->source->path, end, cursor->source->size);
    }
    return FERRY_OK;
}

/* ---- The header ---- */

bool gguf_recognises(const source *source) {
    char magic[MAGIC_SIZE];
    return source_read(source, 0, magic, sizeof magic, NULL) == FERRY_OK &&
           memcmp(magic, GGUF_MAGIC, sizeof magic) == 0;
}

static ferry_status take_version(cursor *cursor) {
    const source *source = cursor->source;
    if (!gguf_recognises(source)) {
        return fail_mistaken(source, "damaged, or is not a GGUF file", cursor->error);
    }
    uint32_t version = 0;
    cursor->at = MAGIC_SIZE;
    TRY(TAKE(cursor, &version));
    if (version && !(version & 0xffffff)) {
        return FAIL(cursor->error, FERRY_ERROR_FILE,
                    "%s is a big-endian GGUF file, which Ferry does not read", source->path);
    }
    return version == 2 || version == GGUF_VERSION
               ? FERRY_OK
               : FAIL(cursor->error, FERRY_ERROR_FILE,
                      "%s has version %" PRIu32 " of GGUF, and Ferry reads 2 and 3", source->path,
                      version);
}

ferry_status gguf_read(const source *source, zone *zone, gguf *file, ferry_error *error) {
    cursor cursor = {source, zone, error, .at = 0};
    uint64_t tensor_count = 0;
    uint64_t value_count = 0;
    TRY(take_version(&cursor));
    TRY(TAKE(&cursor, &tensor_count));
    TRY(TAKE(&cursor, &value_count));
    if (tensor_count > MAX_ENTRIES || value_count > MAX_ENTRIES) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is damaged, or beyond the limit of %d tensors or values: its header claims "
                    "%" PRIu64 " and %" PRIu64,
                    source->path, MAX_ENTRIES, tensor_count, value_count);
    }
    VECTOR_CREATE(zone, &file->values, (size_t)value_count);
    VECTOR_CREATE(zone, &file->tensors, (size_t)tensor_count);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < file->values.count; index++) {
        TRY(take_value(&cursor, file, &file->values.items[index]));
    }
    for (size_t index = 0; index < file->tensors.count; index++) {
        TRY(take_tensor(&cursor, file, &file->tensors.items[index]));
    }
    return place_tensors(&cursor, file);
}

const gguf_value *gguf_find(const gguf *file, const char *key) {
    int32_t index = map_find_name(&file->value_index, key);
    return index < 0 ? NULL : &file->values.items[index];
}

const char *gguf_text(const gguf *file, const char *key) {
    const gguf_value *value = gguf_find(file, key);
    return value ? value->text : NULL;
}

const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name) {
    int32_t index = map_find_name(&file->tensor_index, name);
    return index < 0 ? NULL : &file->tensors.items[index];
}

/* ---- Arrays ---- */

ferry_status gguf_read_strings(const source *source, const gguf_value *array, zone *zone,
                               gguf_string **items, ferry_error *error) {
    cursor cursor = {source, zone, error, .at = array->offset};
    if (array->kind != GGUF_ARRAY || array->item_kind != GGUF_STRING) {
        return FAIL_DAMAGED(&cursor, "'%s' is not an array of strings", array->key);
    }
    *items = ZONE_ARRAY(zone, gguf_string, array->count);
    for (size_t index = 0; *items && index < array->count; index++) {
        TRY(take_string(&cursor, &(*items)[index]));
    }
    return *items ? FERRY_OK : FAIL_MEMORY(error);
}

ferry_status gguf_read_integers(const source *source, const gguf_value *array, zone *zone,
                                int64_t **items, ferry_error *error) {
    cursor cursor = {source, zone, error, .at = array->offset};
    if (array->kind != GGUF_ARRAY || !gguf_is_integer(array->item_kind)) {
        return FAIL_DAMAGED(&cursor, "'%s' is not an array of integers", array->key);
    }
    *items = ZONE_ARRAY(zone, int64_t, array->count);
    for (size_t index = 0; *items && index < array->count; index++) {
        gguf_value item = {0};
        TRY(take_number(&cursor, array->item_kind, &item));
        (*items)[index] = item.integer;
    }
    return *items ? FERRY_OK : FAIL_MEMORY(error);
}
