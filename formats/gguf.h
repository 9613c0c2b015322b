/* The GGUF format, versions 2 and 3, little-endian: a header of typed values by key, a list of
 * tensors, and then the tensors' bytes, each at a multiple of the file's alignment. */
#ifndef FERRY_FORMATS_GGUF_H
#define FERRY_FORMATS_GGUF_H

#include "base/map.h"
#include "formats/file.h"

#define GGUF_MAGIC "GGUF"

enum {
    GGUF_VERSION = 3,
    GGUF_ALIGNMENT = 32, /* unless "general.alignment" gives another */
    GGUF_MAX_RANK = 4
};

/* The type of a value, as the file numbers it. */
typedef enum gguf_kind {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_KIND_COUNT
} gguf_kind;

/* The type of a tensor, as the file numbers it. There are others. */
enum {
    GGML_F32 = 0,
    GGML_F16 = 1,
    GGML_BF16 = 30
};

typedef struct gguf_value {
    const char *key;
    gguf_kind kind;
    const char *text; /* of a string; otherwise NULL */
    double real;      /* of any number, or of a bool */
    int64_t integer;  /* of an integer or a bool; a u64 saturates */
    /* An array stays in the file, until one of the calls below reads it. */
    gguf_kind item_kind;
    size_t count;
    uint64_t offset, size;
} gguf_value;

/* How a tensor's elements are stored: so many of its last axis in each block of so many bytes. */
typedef struct gguf_encoding {
    const char *name; /* "F16", "Q4_K", ... */
    uint16_t elements, bytes;
} gguf_encoding;

/* NULL for a number that names no type. */
const gguf_encoding *gguf_encoding_of(uint32_t type);

typedef struct gguf_tensor {
    const char *name;
    uint32_t type;
    ferry_shape shape; /* in row-major order, which is the reverse of the file's */
    uint64_t offset;   /* in the file */
    size_t size;       /* 0 if its type has no encoding */
} gguf_tensor;

/* A header. Start from zero; it lives in a zone. */
typedef struct gguf {
    VECTOR(gguf_value) values;
    VECTOR(gguf_tensor) tensors;
    map value_index, tensor_index;
} gguf;

/* Whether the source starts as a GGUF file does. */
bool gguf_recognises(const source *source);
ferry_status gguf_read(const source *source, zone *zone, gguf *file, ferry_error *error);

/* Each gives NULL where there is none. */
const gguf_value *gguf_find(const gguf *file, const char *key);
const char *gguf_text(const gguf *file, const char *key); /* also for a value of another kind */
const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name);
/* Whether it is an integer or a bool. */
bool gguf_is_integer(gguf_kind kind);

/* It may hold a NUL, and one follows it. */
typedef struct gguf_string {
    const char *bytes;
    size_t size;
} gguf_string;

/* These read the `array->count` items of an array into the zone. A value of another kind is an
 * error that names its key. */
ferry_status gguf_read_strings(const source *source, const gguf_value *array, zone *zone,
                               gguf_string **items, ferry_error *error);
ferry_status gguf_read_integers(const source *source, const gguf_value *array, zone *zone,
                                int64_t **items, ferry_error *error);

#endif
