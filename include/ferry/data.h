/* Arrays of data, in files or in the caller's memory. docs/files.md has the formats and limits. */
#ifndef FERRY_DATA_H
#define FERRY_DATA_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first axis counts rows. An array never changes, so any number of threads may read it. */
typedef struct ferry_array ferry_array;

/* Whether a first row with numbers in it is a header. */
typedef enum ferry_header {
    FERRY_HEADER_DETECTED, /* and where it may be either, the file is refused */
    FERRY_HEADER_YES,
    FERRY_HEADER_NO
} ferry_header;

/* What to take from a file whose arrays have names. */
typedef enum ferry_wanted {
    FERRY_WANT_INPUTS,
    FERRY_WANT_BOTH,  /* and for ferry_array_labels, the `label_column` or that of a usual name */
    FERRY_WANT_LABELS /* those alone, as the array itself */
} ferry_wanted;

/* Zero is the default for every field. */
typedef struct ferry_array_options {
    size_t struct_size;
    /* The column that ferry_array_labels gives apart from the others: its heading, or its number,
     * where 1 is the first and -1 the last. */
    const char *label_column;
    /* For test data: the array of the training data. Words and subfolders get the numbers that they
     * have there, and where both have a header, the columns must be the same and are put in its
     * order. */
    const ferry_array *like;
    /* If known. It settles whether the first row is a header, where that is in doubt. */
    int64_t rows;
    ferry_header header;
    ferry_wanted wanted;
    size_t threads; /* that check a folder's images; by default the usable cores */
    /* The columns of a table to keep, in this order, and those to leave out; likewise the arrays of
     * an .npz file and the keys of JSON Lines. Each list has commas between names, globs, numbers
     * and ranges such as 2-5. */
    const char *columns, *drop_columns;
    /* The names of the model's inputs that the file is for, to be matched with those of its arrays.
     * The result is the first, and ferry_array_input gives the others. */
    const char *const *inputs;
    size_t input_count;
    /* The classes that the model names. Labels that are words, and are all among these, get the
     * numbers that they have there, so that a file may lack a class. */
    const char *const *class_names;
    size_t class_count;
} ferry_array_options;

#define FERRY_ARRAY_OPTIONS(...)                                                                   \
    ((ferry_array_options){.struct_size = sizeof(ferry_array_options), __VA_ARGS__})

/* Opens a .npy, .npz, IDX, CSV or JSON Lines file, plain or gzipped, which it tells apart by their
 * contents. Where no file has the path, "FILE:NAMES" stands for FILE with those `columns`. It also
 * opens a JPEG or PNG image, or a folder of them with a subfolder for each class, and checks every
 * image. Elements stay on disk until they are read. `options` and `hooks` may be NULL. */
FERRY_API ferry_status ferry_array_open(const char *path, const ferry_array_options *options,
                                        const ferry_hooks *hooks, ferry_array **array,
                                        ferry_error *error);
/* `data` is dense, and is not copied: it must outlive the array. `name` is for messages. */
FERRY_API ferry_status ferry_array_wrap(const char *name, ferry_type type, ferry_shape shape,
                                        const void *data, const ferry_hooks *hooks,
                                        ferry_array **array, ferry_error *error);
/* The same for a ragged array, whose rows differ in length along the second axis of `shape`. That
 * axis may be given as -1, for the longest row's length. `data` holds the rows one after another,
 * and row i has its positions from `offsets[i]` up to `offsets[i + 1]`. The offsets are copied. */
FERRY_API ferry_status ferry_array_wrap_ragged(const char *name, ferry_type type, ferry_shape shape,
                                               const void *data, const int64_t *offsets,
                                               double padding, const ferry_hooks *hooks,
                                               ferry_array **array, ferry_error *error);
FERRY_API void ferry_array_close(ferry_array *array);

typedef struct ferry_array_info {
    const char *name; /* the path of a file */
    ferry_type type;  /* the nearest to what the file holds */
    ferry_shape shape;
    /* For labels that were words: the word for each number, sorted. */
    const char *const *class_names;
    size_t class_count;
    /* Each row is an image of its own size, so the shape is [rows, -1, -1, 3]. Only a trainer and
     * ferry_array_prepare can read it. */
    bool images;
    /* The rows differ in length along the second axis, and read as if `padding` filled them up. */
    bool ragged;
    double padding;
} ferry_array_info;

/* The array owns what each of these three returns. */
FERRY_API const ferry_array_info *ferry_array_describe(const ferry_array *array);
/* NULL but for a folder of classes, or a file that was opened with a `label_column` or for both. */
FERRY_API const ferry_array *ferry_array_labels(const ferry_array *array);
/* That for the options' input with this index. NULL past the first, unless the arrays have names.
 */
FERRY_API const ferry_array *ferry_array_input(const ferry_array *array, size_t index);
/* Stores the path of the file that holds a row. PATH_MAX bytes are always enough. */
FERRY_API ferry_status ferry_array_file(const ferry_array *array, int64_t row, char *path,
                                        size_t size, ferry_error *error);

/* Stores every element in row-major order, converted to `type`. `size` is in bytes, and must be
 * exact. A value that an integer type cannot hold exactly is an error. */
FERRY_API ferry_status ferry_array_read(const ferry_array *array, ferry_type type, void *data,
                                        size_t size, ferry_error *error);
/* The same for the `count` rows that `rows` lists. */
FERRY_API ferry_status ferry_array_read_rows(const ferry_array *array, const int64_t *rows,
                                             size_t count, ferry_type type, void *data, size_t size,
                                             ferry_error *error);

typedef enum ferry_interpolation {
    FERRY_INTERPOLATION_DEFAULT,
    FERRY_INTERPOLATION_BILINEAR,
    FERRY_INTERPOLATION_BICUBIC
} ferry_interpolation;

/* How an image is brought to a model's size: its shorter side is resized, and its centre is
 * cropped. A field that is zero comes from the model's file, or else has its default. */
typedef struct ferry_framing {
    int64_t height, width;             /* of the crop: those of the model's input */
    int64_t resize;                    /* the shorter side's length before it: that of the crop */
    ferry_interpolation interpolation; /* bilinear */
} ferry_framing;

/* Random changes to the images that train, which are drawn anew in each epoch. */
enum {
    FERRY_AUGMENT_FLIP = 1, /* from left to right, half of the time */
    FERRY_AUGMENT_CROP = 2  /* in place of the centre, any part with 8% to all of the area */
};

/* Writes dense `data`. Whatever happens, the path then holds the old file or the whole new one.
 * NumPy has no bf16, so that is refused. */
FERRY_API ferry_status ferry_write_npy(const char *path, ferry_type type, ferry_shape shape,
                                       const void *data, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
