/* The safetensors format: the header's length in eight bytes, a header in JSON, and then the
 * tensors' bytes with no gaps. Ferry's files also carry a CRC-32 of all their bytes. */
#ifndef FERRY_FORMATS_SAFETENSORS_H
#define FERRY_FORMATS_SAFETENSORS_H

#include "base/map.h"
#include "formats/atomic_file.h"
#include "formats/file.h"

/* The key of a note that stands for a tensor which a checkpoint leaves out, before its name. */
#define UNCHANGED_KEY "ferry.unchanged."

typedef struct stored_tensor {
    const char *name;
    ferry_type type;
    ferry_shape shape;
    uint64_t offset; /* in the file */
    size_t size;
    const char *type_name; /* as it was read */
} stored_tensor;

typedef struct stored_note {
    const char *key;
    const char *value;
} stored_note;

/* A header. Start from zero; it lives in a zone. */
typedef struct safetensors {
    VECTOR(stored_tensor) tensors;
    VECTOR(stored_note) notes;
    map index, note_index; /* by name and by key; reading fills them in */
    /* Set before reading: a tensor of a type that Ferry lacks is no error, and is given as u8. */
    bool takes_any_type;
} safetensors;

ferry_status safetensors_read(const source *source, zone *zone, safetensors *file,
                              ferry_error *error);
/* NULL where there is none. */
const stored_tensor *safetensors_find(const safetensors *file, const char *name);
const char *safetensors_note(const safetensors *file, const char *key);
/* Reads the whole source. A file with no checksum passes, unless it is `required`. */
ferry_status safetensors_verify(const source *source, const safetensors *file, bool required,
                                ferry_error *error);

/* Sets each tensor's offset, and makes the bytes that come before them, in the zone. */
ferry_status safetensors_lay_out(zone *zone, safetensors *file, unsigned char **header,
                                 size_t *size, ferry_error *error);
/* The CRC-32 of the pieces, in order. */
ferry_status safetensors_checksum(const file_piece *pieces, size_t count, uint32_t *checksum,
                                  ferry_error *error);
/* Puts the checksum of the whole file into its header, which is also the first piece. */
ferry_status safetensors_seal(unsigned char *header, const file_piece *pieces, size_t count,
                              ferry_error *error);

#endif
