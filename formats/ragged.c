#include "formats/ragged.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"

#include <inttypes.h>
#include <string.h>

int64_t array_item_size(const ferry_array *array) {
    return shape_count_after(&array->info.shape, 1);
}

ferry_status ragged_find_row(const ferry_array *array, int64_t row, int64_t *start, int64_t *length,
                             ferry_error *error) {
    int64_t offsets[2];
    TRY(source_read(&array->row_offsets, (uint64_t)row * sizeof *offsets, offsets, sizeof offsets,
                    error));
    *start = offsets[0];
    *length = offsets[1] - offsets[0];
    return FERRY_OK;
}

/* `shape` is that of the padded array. */
static ferry_status describe(ferry_array *array, ferry_type type, ferry_shape shape, double padding,
                             ferry_error *error) {
    array_header header = {.type = type, .shape = shape, .element_size = ferry_type_size(type)};
    uint64_t end = 0;
    TRY(array_header_end(&header, array->info.name, &end, error));
    int64_t stored = 0;
    element_set_real(type, &stored, 0, padding);
    if (!type_is(type, TYPES_FLOAT) && element_real(type, &stored, 0) != padding) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s holds %s, so %g cannot be its padding",
                    array->info.name, ferry_type_name(type), padding);
    }
    array->header = header;
    array->info.type = type;
    array->info.shape = shape;
    array->info.ragged = true;
    array->info.padding = element_real(type, &stored, 0);
    return FERRY_OK;
}

ferry_status ragged_widen(const ferry_array **array, int64_t length, zone *zone,
                          ferry_error *error) {
    ferry_array_info info = (*array)->info;
    if (length <= info.shape.dims[1]) {
        return FERRY_OK;
    }
    ferry_array *wide = zone_copy(zone, *array, sizeof *wide);
    if (!wide) {
        return FAIL_MEMORY(error);
    }
    *array = wide;
    info.shape.dims[1] = length;
    return describe(wide, info.type, info.shape, info.padding, error);
}

ferry_status ragged_refill(const ferry_array **array, double padding, zone *zone,
                           ferry_error *error) {
    ferry_array *filled = zone_copy(zone, *array, sizeof *filled);
    if (!filled) {
        return FAIL_MEMORY(error);
    }
    *array = filled;
    filled->assumes_padding = false;
    return describe(filled, filled->info.type, filled->info.shape, padding, error);
}

/* ---- On disk ---- */

ragged_writer ragged_start(ferry_array *array, ferry_type type, ferry_shape item) {
    spool empty = spool_start(array->info.name, &array->hooks);
    return (ragged_writer){array, type, item, empty, empty, .rows = 0};
}

static ferry_status write_offset(ragged_writer *writer, ferry_error *error) {
    return spool_write(&writer->offsets, &writer->positions, sizeof writer->positions, error);
}

ferry_status ragged_append(ragged_writer *writer, const void *items, int64_t length,
                           ferry_error *error) {
    size_t count = (size_t)(length * ferry_shape_count(&writer->item));
    TRY(write_offset(writer, error));
    writer->rows++;
    writer->positions += length;
    writer->longest = length > writer->longest ? length : writer->longest;
    return spool_write(&writer->elements, items, count * ferry_type_size(writer->type), error);
}

ferry_status ragged_finish(ragged_writer *writer, ferry_status status, double padding,
                           ferry_error *error) {
    ferry_array *array = writer->array;
    status = status == FERRY_OK ? write_offset(writer, error) : status;
    status = spool_replace(&writer->offsets, status, &array->row_offsets, error);
    TRY(spool_replace(&writer->elements, status, &array->source, error));
    ferry_shape shape = {writer->item.rank + 2, {writer->rows, writer->longest}};
    memcpy(shape.dims + 2, writer->item.dims, (size_t)writer->item.rank * sizeof *shape.dims);
    return describe(array, writer->type, shape, padding, error);
}

/* ---- In the caller's memory ---- */

static ferry_status wrap(ferry_array *array, ferry_type type, ferry_shape shape, const void *data,
                         const int64_t *offsets, double padding, ferry_error *error) {
    const char *name = array->info.name;
    if (shape.rank < 2 || shape.rank > FERRY_MAX_RANK || shape.dims[0] < 0 || !offsets) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s needs two axes or more, and offsets", name);
    }
    int64_t rows = shape.dims[0], longest = 0;
    for (int64_t row = 0; row <= rows; row++) {
        if (offsets[row] < (row ? offsets[row - 1] : 0)) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "%s: the offset with the index %" PRId64
                        " is negative, or less than the one before",
                        name, row);
        }
        int64_t length = row ? offsets[row] - offsets[row - 1] : 0;
        longest = length > longest ? length : longest;
    }
    shape.dims[1] = shape.dims[1] == -1 ? longest : shape.dims[1];
    if (shape.dims[1] < longest) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s has a row of the length %" PRId64 ", but the shape %s", name, longest,
                    shape_phrase(&shape).text);
    }
    ferry_shape stored = shape_without_axis(shape, 0);
    stored.dims[0] = offsets[rows];
    size_t size = 0;
    if (!shape_checked_size(type, &stored, &size) || (size && !data)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s has a bad type or shape, or no data", name);
    }
    size_t offsets_size = ((size_t)rows + 1) * sizeof *offsets;
    const int64_t *copy = zone_copy(&array->zone, offsets, offsets_size);
    if (!copy) {
        return FAIL_MEMORY(error);
    }
    array->source = source_in_memory(name, data, size);
    array->row_offsets = source_in_memory(name, copy, offsets_size);
    return describe(array, type, shape, padding, error);
}

ferry_status ferry_array_wrap_ragged(const char *name, ferry_type type, ferry_shape shape,
                                     const void *data, const int64_t *offsets, double padding,
                                     const ferry_hooks *hooks, ferry_array **array,
                                     ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(array_create(name, hooks, array, error));
    ferry_status status = wrap(*array, type, shape, data, offsets, padding, error);
    if (status != FERRY_OK) {
        ferry_array_close(*array);
        *array = NULL;
    }
    return status;
}
