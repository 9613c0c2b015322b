/* A file is two zero bytes, a type's code, the rank, each dimension in four bytes, and then the
 * elements. All are big-endian. */
#include "formats/idx.h"

static bool find_type(unsigned char code, ferry_type *type) {
    static const struct {
        unsigned char code;
        ferry_type type;
    } types[] = {{0x08, FERRY_U8},  {0x09, FERRY_I8},  {0x0b, FERRY_I16},
                 {0x0c, FERRY_I32}, {0x0d, FERRY_F32}, {0x0e, FERRY_F64}};
    for (size_t index = 0; index < COUNT_OF(types); index++) {
        if (types[index].code == code) {
            *type = types[index].type;
            return true;
        }
    }
    return false;
}

bool idx_recognises(const unsigned char *start, size_t size) {
    ferry_type type = FERRY_U8;
    return size >= 3 && start[0] == 0 && start[1] == 0 && find_type(start[2], &type);
}

ferry_status idx_read_header(const source *source, array_header *header, ferry_error *error) {
    unsigned char word[4];
    TRY(source_read(source, 0, word, sizeof word, error));
    *header = (array_header){.shape.rank = word[3], .offset = sizeof word};
    if (!find_type(word[2], &header->type) || word[3] > FERRY_MAX_RANK) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: an IDX file of rank %d is beyond the limit of %d",
                    source->path, word[3], FERRY_MAX_RANK);
    }
    header->element_size = ferry_type_size(header->type);
    header->big_endian = header->element_size > 1;
    for (int axis = 0; axis < header->shape.rank; axis++) {
        TRY(source_read(source, header->offset, word, sizeof word, error));
        header->offset += sizeof word;
        header->shape.dims[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
    }
    return FERRY_OK;
}
