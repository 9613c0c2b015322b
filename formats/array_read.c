/* Reading an array's elements as the type that the caller wants. */
#include "formats/array.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "formats/images/array.h"
#include "formats/ragged.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

enum {
    CHUNK_SIZE = 16384
};

static void reverse_each(unsigned char *bytes, size_t count, size_t width) {
    for (unsigned char *item = bytes; count--; item += width) {
        for (size_t low = 0, high = width - 1; low < high; low++, high--) {
            unsigned char byte = item[low];
            item[low] = item[high];
            item[high] = byte;
        }
    }
}

/* In place, from floats of `width` bytes to narrower ones of `type`. */
static void narrow(unsigned char *bytes, size_t count, size_t width, ferry_type type) {
    for (size_t index = 0; index < count; index++) {
        double number = 0;
        long double extended = 0;
        if (width == sizeof number) {
            memcpy(&number, bytes + index * width, sizeof number);
        } else {
            memcpy(&extended, bytes + index * width, sizeof extended);
            number = (double)extended;
        }
        element_set_real(type, bytes, (int64_t)index, number);
    }
}

/* In place, from the stored form to that of the header's type. */
static void decode(const array_header *header, unsigned char *bytes, size_t count) {
    size_t parts = header->type == FERRY_C64 ? 2 : 1;
    size_t width = header->element_size / parts;
    if (header->big_endian) {
        reverse_each(bytes, count * parts, width);
    }
    if (header->element_size > ferry_type_size(header->type)) {
        narrow(bytes, count * parts, width, parts == 2 ? FERRY_F32 : FERRY_F64);
    }
    for (size_t index = 0; header->type == FERRY_BOOL && index < count; index++) {
        bytes[index] = bytes[index] != 0;
    }
}

static void convert(ferry_type to_type, void *to, ferry_type from_type, const void *from,
                    size_t count) {
    float *floats = to;
    if (to_type == FERRY_F32 && from_type == FERRY_U8) {
        for (size_t index = 0; index < count; index++) {
            floats[index] = ((const uint8_t *)from)[index];
        }
    } else if (to_type == FERRY_F32 && from_type == FERRY_F64) {
        for (size_t index = 0; index < count; index++) {
            floats[index] = (float)((const double *)from)[index];
        }
    } else {
        elements_convert(to_type, to, from_type, from, (int64_t)count);
    }
}

/* The index of the first element that lost more than rounding, or `count`. */
static size_t first_lost(ferry_type to_type, const void *to, ferry_type from_type, const void *from,
                         size_t count) {
    bool drops_imaginary = from_type == FERRY_C64 && to_type != FERRY_C64;
    bool must_be_exact = to_type != from_type && type_is(to_type, TYPES_INTEGER | TYPES_BOOL);
    for (size_t index = 0; (drops_imaginary || must_be_exact) && index < count; index++) {
        if ((drops_imaginary && ((const float *)from)[2 * index + 1] != 0) ||
            (must_be_exact && element_real(to_type, to, (int64_t)index) !=
                                  element_real(from_type, from, (int64_t)index))) {
            return index;
        }
    }
    return count;
}

static ferry_status report_lost(const ferry_array *array, int64_t index, double number,
                                ferry_type type, ferry_error *error) {
    int64_t row = index / array_row_length(array) + 1;
    if (array->info.type == FERRY_C64) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s: row %" PRId64 " holds a complex number, where %s is needed",
                    array->info.name, row, ferry_type_name(type));
    }
    return FAIL(error, FERRY_ERROR_DATA,
                "%s: row %" PRId64 " holds %.9g, where a whole number that fits %s is needed",
                array->info.name, row, number, ferry_type_name(type));
}

/* `stored` is the first element's index in the source, and `first` that in the padded array. */
static ferry_status read_stored(const ferry_array *array, int64_t stored, int64_t first,
                                size_t count, ferry_type type, void *data, ferry_error *error) {
    const array_header *header = &array->header;
    size_t width = header->element_size;
    uint64_t offset = header->offset + (uint64_t)stored * width;
    if (count && type == header->type && width == ferry_type_size(type)) {
        TRY(source_read(&array->source, offset, data, count * width, error));
        decode(header, data, count);
        return FERRY_OK;
    }
    _Alignas(16) unsigned char chunk[CHUNK_SIZE];
    for (size_t done = 0; done < count;) {
        size_t part = count - done < CHUNK_SIZE / width ? count - done : CHUNK_SIZE / width;
        void *to = (char *)data + done * ferry_type_size(type);
        TRY(source_read(&array->source, offset + (uint64_t)done * width, chunk, part * width,
                        error));
        decode(header, chunk, part);
        convert(type, to, header->type, chunk, part);
        size_t lost = first_lost(type, to, header->type, chunk, part);
        if (lost < part) {
            return report_lost(array, first + (int64_t)(done + lost),
                               element_real(header->type, chunk, (int64_t)lost), type, error);
        }
        done += part;
    }
    return FERRY_OK;
}

static ferry_status read_ragged(const ferry_array *array, int64_t row, int64_t skipped,
                                size_t count, ferry_type type, void *data, ferry_error *error) {
    int64_t start = 0, length = 0, item = array_item_size(array);
    int64_t first = row * array_row_length(array) + skipped;
    TRY(ragged_find_row(array, row, &start, &length, error));
    size_t own = length * item > skipped ? (size_t)(length * item - skipped) : 0;
    own = own < count ? own : count;
    TRY(read_stored(array, start * item + skipped, first, own, type, data, error));
    for (size_t index = own; index < count; index++) {
        element_set_real(type, data, (int64_t)index, array->info.padding);
    }
    bool is_lost = own < count && type_is(type, TYPES_INTEGER | TYPES_BOOL) &&
                   element_real(type, data, (int64_t)own) != array->info.padding;
    return is_lost ? report_lost(array, first, array->info.padding, type, error) : FERRY_OK;
}

ferry_status array_read_row(const ferry_array *array, int64_t row, size_t count, ferry_type type,
                            void *data, ferry_error *error) {
    int64_t first = row * array_row_length(array);
    return array->info.ragged ? read_ragged(array, row, 0, count, type, data, error)
                              : read_stored(array, first, first, count, type, data, error);
}

ferry_status array_read_elements(const ferry_array *array, int64_t first, size_t count,
                                 ferry_type type, void *data, ferry_error *error) {
    if (!array->info.ragged) {
        return read_stored(array, first, first, count, type, data, error);
    }
    int64_t length = array_row_length(array);
    for (size_t done = 0, part = 0; done < count; done += part) {
        int64_t index = first + (int64_t)done, skipped = index % length;
        part =
            (size_t)(length - skipped) < count - done ? (size_t)(length - skipped) : count - done;
        TRY(read_ragged(array, index / length, skipped, part, type,
                        (char *)data + done * ferry_type_size(type), error));
    }
    return FERRY_OK;
}

static ferry_status check_buffer(const ferry_array *array, uint64_t rows, ferry_type type,
                                 size_t size, ferry_error *error) {
    if (array->info.images) {
        return FAIL(error, FERRY_ERROR_DATA, "%s holds images, where an array of numbers is needed",
                    array->info.name);
    }
    uint64_t row_size = (uint64_t)array_row_length(array) * ferry_type_size(type);
    uint64_t needed = 0;
    if (!ferry_type_size(type) || __builtin_mul_overflow(rows, row_size, &needed) ||
        needed != size) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s: %" PRIu64 " rows of %" PRIu64 " bytes do not fill a buffer of %zu",
                    array->info.name, rows, row_size, size);
    }
    return FERRY_OK;
}

ferry_status ferry_array_read(const ferry_array *array, ferry_type type, void *data, size_t size,
                              ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(array, error));
    TRY(LIST_NOT_NULL(data, size, error));
    TRY(check_buffer(array, (uint64_t)array_rows(array), type, size, error));
    return array_read_elements(array, 0, (size_t)ferry_shape_count(&array->info.shape), type, data,
                               error);
}

ferry_status ferry_array_read_rows(const ferry_array *array, const int64_t *rows, size_t count,
                                   ferry_type type, void *data, size_t size, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(array, error));
    TRY(LIST_NOT_NULL(rows, count, error));
    TRY(LIST_NOT_NULL(data, size, error));
    TRY(check_buffer(array, count, type, size, error));
    for (size_t index = 0; index < count; index++) {
        if (rows[index] < 0 || rows[index] >= array_rows(array)) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "%s has no row with the index %" PRId64,
                        array->info.name, rows[index]);
        }
    }
    int64_t length = array_row_length(array);
    for (size_t start = 0, end = 0; size && start < count; start = end) {
        /* Neighbouring rows share one read. */
        for (end = start + 1; end < count && rows[end] == rows[end - 1] + 1;) {
            end++;
        }
        TRY(array_read_elements(array, rows[start] * length, (end - start) * (size_t)length, type,
                                (char *)data + start * (size / count), error));
    }
    return FERRY_OK;
}

ferry_status array_checksum(const ferry_array *array, uint32_t *checksum, ferry_error *error) {
    const ferry_array_info *info = &array->info;
    if (info->images) {
        return images_checksum(array, checksum, error);
    }
    uLong sum = crc32_z(*checksum, (const Bytef *)info->shape.dims,
                        (size_t)info->shape.rank * sizeof *info->shape.dims);
    _Alignas(16) unsigned char chunk[4 * CHUNK_SIZE];
    size_t width = ferry_type_size(info->type);
    int64_t step = sizeof chunk / sizeof(int64_t); /* no type is wider */
    int64_t total = ferry_shape_count(&info->shape);
    for (int64_t first = 0; first < total; first += step) {
        size_t count = (size_t)(total - first < step ? total - first : step);
        TRY(array_read_elements(array, first, count, info->type, chunk, error));
        sum = crc32_z(sum, chunk, count * width);
    }
    *checksum = (uint32_t)sum;
    return FERRY_OK;
}
