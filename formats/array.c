/* An array's life, and its limits. */
#include "formats/array.h"

#include "base/layout.h"

#include <inttypes.h>
#include <string.h>

ferry_status array_create(const char *name, const ferry_hooks *hooks, ferry_array **array,
                          ferry_error *error) {
    TRY(NOT_NULL(array, error));
    *array = NULL;
    if (!name) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "an array needs a name or a path");
    }
    ferry_hooks copy;
    TRY(hooks_read(hooks, &copy, error));
    ferry_array *made = heap_allocate_zeroed(&copy, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copy;
    made->zone.hooks = &made->hooks;
    made->info.name = zone_string(&made->zone, name);
    if (!made->info.name) {
        ferry_array_close(made);
        return FAIL_MEMORY(error);
    }
    *array = made;
    return FERRY_OK;
}

void ferry_array_close(ferry_array *array) {
    if (!array) {
        return;
    }
    ferry_hooks hooks = array->hooks;
    ferry_array_close(array->labels);
    for (size_t index = 0; index < array->other_count; index++) {
        ferry_array_close(array->others[index]);
    }
    source_close(&array->source);
    source_close(&array->path_ends);
    source_close(&array->row_offsets);
    zone_release(&array->zone);
    heap_free(&hooks, array);
}

ferry_status array_header_end(const array_header *header, const char *path, uint64_t *end,
                              ferry_error *error) {
    const ferry_shape *shape = &header->shape;
    uint64_t bound = header->element_size; /* the size, were empty axes of length 1 */
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t length = shape->dims[axis];
        if (length < 0 || __builtin_mul_overflow(bound, length ? length : 1, &bound) ||
            bound > (axis ? MAX_ROW_SIZE : MAX_ARRAY_SIZE)) {
            return FAIL(error, FERRY_ERROR_FILE,
                        "%s: the shape %s is beyond the limits of 1 GiB a row and 64 TiB in all",
                        path, shape_phrase(shape).text);
        }
    }
    *end = header->offset + (uint64_t)ferry_shape_count(shape) * header->element_size;
    return FERRY_OK;
}

ferry_status array_set_header(ferry_array *array, const array_header *header, ferry_error *error) {
    const char *name = array->info.name;
    uint64_t end = 0;
    TRY(array_header_end(header, name, &end, error));
    if (array->source.size < end) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is truncated: %s %s needs %" PRIu64 " bytes, and it has %" PRIu64, name,
                    ferry_type_name(header->type), shape_phrase(&header->shape).text, end,
                    array->source.size);
    }
    if (array->source.size > end) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is damaged: it goes on after the %s %s that its header describes", name,
                    ferry_type_name(header->type), shape_phrase(&header->shape).text);
    }
    array->header = *header;
    array->info.type = header->type;
    array->info.shape = header->shape;
    return FERRY_OK;
}

ferry_status ferry_array_wrap(const char *name, ferry_type type, ferry_shape shape,
                              const void *data, const ferry_hooks *hooks, ferry_array **array,
                              ferry_error *error) {
    TRY(array_create(name, hooks, array, error));
    array_header header = {.type = type, .shape = shape, .element_size = ferry_type_size(type)};
    size_t size = 0;
    ferry_status status = FERRY_OK;
    if (!shape_checked_size(type, &shape, &size) || (size && !data)) {
        status = FAIL(error, FERRY_ERROR_ARGUMENT, "%s has a bad type or shape, or no data", name);
    } else {
        (*array)->source = source_in_memory((*array)->info.name, data, size);
        status = array_set_header(*array, &header, error);
    }
    if (status != FERRY_OK) {
        ferry_array_close(*array);
        *array = NULL;
    }
    return status;
}

const ferry_array_info *ferry_array_describe(const ferry_array *array) {
    return array ? &array->info : NULL;
}

const ferry_array *ferry_array_labels(const ferry_array *array) {
    return array ? array->labels : NULL;
}

const ferry_array *ferry_array_input(const ferry_array *array, size_t index) {
    return !array || index == 0          ? array
           : index <= array->other_count ? array->others[index - 1]
                                         : NULL;
}

const ferry_array_info *array_known_classes(const ferry_array *like) {
    const ferry_array *labels = like && like->labels ? like->labels : like;
    return labels && labels->info.class_count ? &labels->info : NULL;
}

int64_t array_rows(const ferry_array *array) {
    return array->info.shape.rank ? array->info.shape.dims[0] : 1;
}

int64_t array_row_length(const ferry_array *array) {
    int64_t length = 1;
    for (int axis = 1; axis < array->info.shape.rank; axis++) {
        length *= array->info.shape.dims[axis];
    }
    return length;
}

bool array_has_headings(const ferry_array *array, const char *const *headings, size_t count) {
    bool same = array_row_length(array) == (int64_t)count;
    for (size_t place = 0; same && count > 1 && place < count; place++) {
        same = strcmp(array->headings[place], headings[place]) == 0;
    }
    return same;
}
