/* The inside of a ferry_array, which each format's reader fills in. */
#ifndef FERRY_FORMATS_ARRAY_H
#define FERRY_FORMATS_ARRAY_H

#include "base/zone.h"
#include "formats/file.h"

#include <ferry/data.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats assume little-endian hosts");

/* The most bytes of elements in one file, and in one row of it. */
#define MAX_ARRAY_SIZE (UINT64_C(1) << 46)
#define MAX_ROW_SIZE (UINT64_C(1) << 30)

/* Where and how a file stores its elements. */
typedef struct array_header {
    ferry_type type;
    ferry_shape shape;
    size_t element_size; /* more than the type's for complex128 and long double */
    bool big_endian;
    bool column_major;
    uint64_t offset; /* of the first element */
} array_header;

struct ferry_array {
    ferry_hooks hooks;
    zone zone;
    ferry_array_info info;
    array_header header;
    source source;
    source path_ends;   /* see formats/images/array.h */
    source row_offsets; /* see formats/ragged.h */
    ferry_array *labels;
    ferry_array **others; /* the inputs after the first, from a file that has several */
    size_t other_count;
    bool is_table;
    bool assumes_padding;        /* it is ragged, and nothing has said what fills its rows up */
    bool starts_with_zero;       /* a first row that could have been pandas' heading of a series */
    const char *const *headings; /* one for each column of a table with a header */
    const char *label_heading;   /* or NULL */
    const char *look_alikes;     /* a message about two words that may be one label, or NULL */
};

/* An array with no elements yet. */
ferry_status array_create(const char *name, const ferry_hooks *hooks, ferry_array **array,
                          ferry_error *error);
/* Takes the header of the array's source, after checking it against the limits and the size. */
ferry_status array_set_header(ferry_array *array, const array_header *header, ferry_error *error);
/* The same, and lays elements in Fortran's order out again. */
ferry_status array_adopt(ferry_array *array, const array_header *header, ferry_error *error);
/* The offset after the last element, or an error where the header is beyond the limits. */
ferry_status array_header_end(const array_header *header, const char *path, uint64_t *end,
                              ferry_error *error);
/* ferry_array_open for a file's bytes, which must outlive the array. */
ferry_status array_open_memory(const char *name, const void *bytes, size_t size,
                               const ferry_array_options *options, const ferry_hooks *hooks,
                               ferry_array **array, ferry_error *error);

/* The labels of `like`, which may be NULL, if they were words; else NULL. */
const ferry_array_info *array_known_classes(const ferry_array *like);

/* An array of rank 0 has one row. */
int64_t array_rows(const ferry_array *array);
int64_t array_row_length(const ferry_array *array);
/* Whether a table with a header has just these columns, in this order, or both have only one. */
bool array_has_headings(const ferry_array *array, const char *const *headings, size_t count);

/* Converts `count` elements from the one with the row-major index `first`, which the array has. */
ferry_status array_read_elements(const ferry_array *array, int64_t first, size_t count,
                                 ferry_type type, void *data, ferry_error *error);
/* Converts the first `count` elements of a row. A ragged array's may be more than it has. */
ferry_status array_read_row(const ferry_array *array, int64_t row, size_t count, ferry_type type,
                            void *data, ferry_error *error);
/* Continues a CRC-32 over the shape and every element. */
ferry_status array_checksum(const ferry_array *array, uint32_t *checksum, ferry_error *error);

#endif
