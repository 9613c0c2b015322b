/* A file whose bytes are read where they lie, for as long as anything refers to them.
 *
 * A file that is replaced or removed stays as it was. One that is rewritten in place does not, so
 * each read comes between mapped_file_enter and mapped_file_leave, which fail once it has changed.
 * Between the two, Ferry holds a lease if the system grants one. A writer then waits until the next
 * of these calls, which takes a private copy and lets it go on. Any thread may make any call. */
#ifndef FERRY_BASE_MAPPED_FILE_H
#define FERRY_BASE_MAPPED_FILE_H

#include "base/zone.h"

#include <sys/stat.h>
#include <sys/types.h>

typedef enum file_backing {
    BACKED_BY_FILE,
    BACKED_BY_HEAP,  /* it was read at the start */
    BACKED_BY_SPARE, /* a temporary file has taken its place, and its descriptor's */
    BACKED_BY_COPY   /* its pages were replaced with private ones */
} file_backing;

typedef struct mapped_file {
    const unsigned char *data; /* aligned to 64 bytes */
    size_t size;
    const char *path;     /* as the user gave it */
    const char *location; /* absolute; empty for a pipe */
    struct stat original;
    int descriptor; /* or -1, where it is watched through its location and has no lease */
    ferry_hooks hooks;
    _Atomic int references;
    _Atomic bool stays_out; /* a limit on memory rules out a copy in private pages */

    pthread_mutex_t lock; /* of the rest */
    file_backing backing;
    int readers;
    bool leased, changed;
} mapped_file;

typedef VECTOR(mapped_file *) file_list;

/* Adds the file unless the list has it. False when out of memory. */
bool file_list_add(zone *zone, file_list *files, mapped_file *file);

/* These accept NULL, which stands for memory that is no file's. */
mapped_file *mapped_file_retain(mapped_file *file);
void mapped_file_release(mapped_file *file);

/* They may nest. Leave only after entering has succeeded. It passes on `status` if that is a
 * failure and the file is unchanged. */
ferry_status mapped_file_enter(mapped_file *file, ferry_error *error);
ferry_status mapped_file_leave(mapped_file *file, ferry_status status, ferry_error *error);
/* The same for several. A failure to enter leaves none entered. */
ferry_status mapped_files_enter(const file_list *files, ferry_error *error);
ferry_status mapped_files_leave(const file_list *files, ferry_status status, ferry_error *error);
/* Drops these bytes' pages from the resident size. They come back when they are read. */
void mapped_file_forget(mapped_file *file, const void *data, size_t size);

/* Copies bytes of a file that has been entered. It goes around the mapping, where a fault may bring
 * megabytes into the resident size, and a file that was cut short raises a signal. */
ferry_status mapped_file_read(mapped_file *file, const void *data, size_t size, void *to,
                              ferry_error *error);
/* Has the system fetch these bytes from the disk, and does not wait for them. */
void mapped_file_expect(mapped_file *file, const void *data, size_t size);

/* Shows `size` bytes to `see` in pieces of whole elements, until it returns false. A piece may be a
 * copy, so the resident size does not grow. */
typedef bool (*piece_viewer)(void *context, const void *piece, size_t offset, size_t size);
ferry_status mapped_file_scan(mapped_file *file, const void *data, size_t size, piece_viewer see,
                              void *context, ferry_error *error);

/* These two need a file. The first says whether `path` names it, and it is as it was. */
bool mapped_file_is_at(const mapped_file *file, const char *path);
bool mapped_file_holds(const mapped_file *file, const void *data);

/* ---- Elements that are kept where they were found ---- */

typedef struct stored_elements {
    const void *data; /* of any alignment; NULL for none */
    ferry_type type;
    mapped_file *file; /* that they came from and, unless they are few, lie in; or NULL */
} stored_elements;

static inline bool stored_in_file(const stored_elements *stored) {
    return stored->file && mapped_file_holds(stored->file, stored->data);
}

/* Whether they take no memory until they are read. */
bool stored_on_disk(const stored_elements *stored);

/* Converts `count` of them, from the one numbered `first`, to `type`. The file has been entered. */
ferry_status stored_copy(const stored_elements *stored, size_t first, size_t count, ferry_type type,
                         void *to, ferry_error *error);
/* The same from the start. It enters the file itself. */
ferry_status stored_read(const stored_elements *stored, size_t count, ferry_type type, void *to,
                         ferry_error *error);

/* Compares so many bytes, and leaves neither's pages in memory. */
ferry_status stored_compare(const stored_elements *first, const stored_elements *second,
                            size_t size, bool *equal, ferry_error *error);

#endif
