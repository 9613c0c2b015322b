/* A file is a magic string, a version, the header's length, a header that is a Python dictionary,
 * and then the elements. */
#include "formats/npy.h"

#include "base/layout.h"
#include "formats/atomic_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char magic[6] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};

static const struct {
    const char *code;
    ferry_type type;
    size_t size;
} types[] = {
    {"f4", FERRY_F32, 4},
    {"f8", FERRY_F64, 8},
    {"f2", FERRY_F16, 2},
    {"i8", FERRY_I64, 8},
    {"i4", FERRY_I32, 4},
    {"i2", FERRY_I16, 2},
    {"i1", FERRY_I8, 1},
    {"u8", FERRY_U64, 8},
    {"u4", FERRY_U32, 4},
    {"u2", FERRY_U16, 2},
    {"u1", FERRY_U8, 1},
    {"b1", FERRY_BOOL, 1},
    {"c8", FERRY_C64, 8},
    {"c16", FERRY_C64, 16},
#if __SIZEOF_LONG_DOUBLE__ == 16
    /* The file does not say whose long double it holds. Like NumPy, take it for this machine's. */
    {"f16", FERRY_F64, 16},
    {"c32", FERRY_C64, 32},
#endif
};

bool npy_recognises(const unsigned char *start, size_t size) {
    return memcmp(start, magic, size < sizeof magic ? size : sizeof magic) == 0;
}

/* ---- The header. Each function moves `*at` past what it accepts. ---- */

static bool accept(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    bool found = strncmp(*at, token, strlen(token)) == 0;
    *at += found ? strlen(token) : 0;
    return found;
}

static bool accept_string(const char **at, phrase *string) {
    const char *quote = accept(at, "'") ? "'" : accept(at, "\"") ? "\"" : NULL;
    size_t length = quote ? strcspn(*at, quote) : 0;
    if (!quote || length >= sizeof string->text) {
        return false;
    }
    memcpy(string->text, *at, length);
    string->text[length] = '\0';
    *at += length;
    return accept(at, quote);
}

/* A rank beyond the limit is counted, and a length beyond it saturates. */
static bool accept_shape(const char **at, ferry_shape *shape) {
    *shape = FERRY_SCALAR;
    if (!accept(at, "(")) {
        return false;
    }
    while (!accept(at, ")")) {
        const char *start = *at;
        int64_t length = 0;
        for (; **at >= '0' && **at <= '9'; ++*at) {
            length = length < INT64_MAX / 16 ? length * 10 + (**at - '0') : INT64_MAX;
        }
        if (*at == start) {
            return false;
        }
        if (shape->rank < FERRY_MAX_RANK) {
            shape->dims[shape->rank] = length;
        }
        shape->rank++;
        accept(at, "L"); /* from Python 2 */
        if (!accept(at, ",")) {
            return accept(at, ")");
        }
    }
    return true;
}

static bool accept_dictionary(const char **at, array_header *header, phrase *description) {
    unsigned seen = 0;
    bool more = accept(at, "{");
    for (phrase key; more && accept_string(at, &key) && accept(at, ":"); more = accept(at, ",")) {
        if (strcmp(key.text, "descr") == 0 && accept_string(at, description)) {
            seen |= 1;
        } else if (strcmp(key.text, "shape") == 0 && accept_shape(at, &header->shape)) {
            seen |= 2;
        } else if (strcmp(key.text, "fortran_order") == 0) {
            header->column_major = accept(at, "True");
            seen |= header->column_major || accept(at, "False") ? 4 : 8;
        } else {
            return false;
        }
    }
    return seen == 7 && accept(at, "}");
}

static ferry_status parse_header(const char *path, const char *text, array_header *header,
                                 ferry_error *error) {
    phrase description = {""};
    if (!accept_dictionary(&text, header, &description)) {
        return FAIL(error, FERRY_ERROR_FILE,
                    *text == '[' ? "%s holds records; save each field as a plain array"
                                 : "%s has a damaged .npy header",
                    path);
    }
    if (header->shape.rank > FERRY_MAX_RANK) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: the rank %d is beyond the limit of %d", path,
                    header->shape.rank, FERRY_MAX_RANK);
    }
    const char *code = description.text;
    header->big_endian = *code == '>';
    code += *code && strchr("<>|=", *code);
    for (size_t index = 0; index < COUNT_OF(types); index++) {
        if (strcmp(code, types[index].code) == 0) {
            header->type = types[index].type;
            header->element_size = types[index].size;
            return FERRY_OK;
        }
    }
    return FAIL(error, FERRY_ERROR_FILE,
                "%s holds NumPy's type '%s', which is not a number; convert it with astype", path,
                description.text);
}

ferry_status npy_read_header(const source *source, array_header *header, ferry_error *error) {
    unsigned char version = 0;
    TRY(source_read(source, sizeof magic, &version, 1, error));
    if (version < 1 || version > 3) {
        return FAIL(error, FERRY_ERROR_FILE, "%s has .npy version %d; 1 to 3 are known",
                    source->path, version);
    }
    uint32_t length = 0;
    size_t length_size = version == 1 ? 2 : 4;
    TRY(source_read(source, sizeof magic + 2, &length, length_size, error));
    uint64_t start = sizeof magic + 2 + length_size;
    *header = (array_header){.offset = start + length};
    if (header->offset > NPY_MAX_DATA_OFFSET) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s: a header of %" PRIu32 " bytes is beyond the limit", source->path, length);
    }
    char text[NPY_MAX_DATA_OFFSET];
    TRY(source_read(source, start, text, length, error));
    text[length] = '\0';
    return parse_header(source->path, text, header, error);
}

/* ---- Writing ---- */

enum {
    WRITTEN_HEADER_SIZE = 320, /* room for the longest shape */
    PREAMBLE_SIZE = 10
};

static size_t format_header(char *text, ferry_type type, const ferry_shape *shape) {
    size_t entry = 0;
    while (types[entry].type != type) {
        entry++;
    }
    char *at = text + PREAMBLE_SIZE;
    at += sprintf(at, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  types[entry].size == 1 ? '|' : '<', types[entry].code);
    for (int axis = 0; axis < shape->rank; axis++) {
        at += sprintf(at, "%s%" PRId64, axis ? ", " : "", shape->dims[axis]);
    }
    at += sprintf(at, "%s), }", shape->rank == 1 ? "," : "");
    size_t size = align_up((size_t)(at - text) + 1, 64);
    memset(at, ' ', size - (size_t)(at - text));
    text[size - 1] = '\n';
    uint16_t version_and_length[] = {1, (uint16_t)(size - PREAMBLE_SIZE)};
    memcpy(text, magic, sizeof magic);
    memcpy(text + sizeof magic, version_and_length, sizeof version_and_length);
    return size;
}

ferry_status ferry_write_npy(const char *path, ferry_type type, ferry_shape shape, const void *data,
                             ferry_error *error) {
    size_t size = 0;
    if (!path || !shape_checked_size(type, &shape, &size) || (size && !data)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a .npy file needs a path, type, shape and data");
    }
    if (type == FERRY_BF16) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s: .npy has no bf16; cast it to f32", path);
    }
    char header[WRITTEN_HEADER_SIZE];
    file_piece pieces[] = {{header, format_header(header, type, &shape), NULL}, {data, size, NULL}};
    return file_replace(path, pieces, COUNT_OF(pieces), error);
}
