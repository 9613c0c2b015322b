/* Reading files. Every message starts with the path. */
#ifndef FERRY_FORMATS_FILE_H
#define FERRY_FORMATS_FILE_H

#include "base/mapped_file.h"

/* Fills in "PATH: cannot ACTION: REASON" from a libuv error code, and returns FERRY_ERROR_FILE. */
#define FAIL_FILE(error, path, action, code)                                                       \
    (file_error((error), (path), (action), (code)), FERRY_ERROR_FILE)
void file_error(ferry_error *error, const char *path, const char *action, int code);

/* Bytes that any thread can read at any offset: an open file, or memory. Reading by calls, not
 * through a mapping, keeps the resident size flat, and makes a file that shrinks an error where a
 * mapping would raise SIGBUS. A zeroed source is empty. */
typedef struct source {
    const char *path; /* not copied */
    uint64_t size;
    const unsigned char *memory; /* NULL for a file */
    bool is_open;
    int descriptor;
    const ferry_hooks *hooks;
    void *owned;   /* heap memory that closing frees */
    void *mapping; /* from source_map */
} source;

/* A pipe is read to its end first. `path` and `hooks` must outlive the source. */
ferry_status source_open(const char *path, const ferry_hooks *hooks, source *source,
                         ferry_error *error);
source source_in_memory(const char *path, const void *memory, size_t size);
/* Leaves the source empty. */
void source_close(source *source);
/* Reading past the end is an error that calls the file truncated. */
ferry_status source_read(const source *source, uint64_t offset, void *data, size_t size,
                         ferry_error *error);

/* All of the bytes, until the source is closed. */
ferry_status source_map(source *source, const unsigned char **bytes, ferry_error *error);
/* Drops the mapping's pages from the resident size. They come back when they are read. */
void source_forget_pages(const source *source);
/* The same, once a reader at `place` is a mebibyte from where it was last done, `*forgotten`. */
void source_forget_behind(const source *source, size_t place, size_t *forgotten);

/* Writes at the descriptor's position. Returns 0 or a libuv error code. */
int file_write_all(int descriptor, const void *data, size_t size);
int file_close(int descriptor);

/* The whole source, which may be closed afterwards. A small one is read into memory, and is then
 * safe from any change to its file. The functions in `hooks` must outlive the result. */
ferry_status source_share(const source *source, const ferry_hooks *hooks, mapped_file **file,
                          ferry_error *error);
/* The same for the file at a path. One that is `one_of_many` is neither read nor kept open. */
ferry_status file_map(const char *path, bool one_of_many, const ferry_hooks *hooks,
                      mapped_file **file, ferry_error *error);

#endif
