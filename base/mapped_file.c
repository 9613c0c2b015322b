#include "base/mapped_file.h"

#include "base/element.h"
#include "base/temporary_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <uv.h>

/* The most that the system maps for one fault, and so the unit in which pages are dropped. */
#define PIECE_SIZE ((size_t)2 << 20)

enum {
    SCANNED_SIZE = 64 << 10,
    LARGEST_CALL = 1 << 30,  /* libuv counts in an int */
    ADVISED_SIZE = 256 << 10 /* the system fetches only so much for one piece of advice */
};

mapped_file *mapped_file_retain(mapped_file *file) {
    if (file) {
        file->references++;
    }
    return file;
}

void mapped_file_release(mapped_file *file) {
    if (!file || --file->references > 0) {
        return;
    }
    ferry_hooks hooks = file->hooks;
    if (file->backing == BACKED_BY_HEAP) {
        heap_free(&hooks, (void *)file->data);
    } else {
        (void)munmap((void *)file->data, file->size);
    }
    if (file->descriptor >= 0) {
        (void)close(file->descriptor);
    }
    (void)pthread_mutex_destroy(&file->lock);
    heap_free(&hooks, file);
}

bool file_list_add(zone *zone, file_list *files, mapped_file *file) {
    for (size_t at = files->count; at-- > 0;) {
        if (files->items[at] == file) {
            return true;
        }
    }
    return VECTOR_PUSH(zone, files, file);
}

bool mapped_file_holds(const mapped_file *file, const void *data) {
    return (uintptr_t)data - (uintptr_t)file->data < file->size;
}

/* ---- Changes ---- */

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* The time of the last change of status would tell more, but a rename moves it too. */
static bool is_same_version(const struct stat *a, const struct stat *b) {
    return a->st_size == b->st_size && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool mapped_file_is_at(const mapped_file *file, const char *path) {
    struct stat now;
    return stat(path, &now) == 0 && is_same_file(&now, &file->original) &&
           is_same_version(&now, &file->original);
}

static bool has_changed(const mapped_file *file) {
    struct stat now;
    if (file->descriptor >= 0) {
        return fstat(file->descriptor, &now) != 0 || !is_same_version(&now, &file->original);
    }
    return stat(file->location, &now) == 0 && is_same_file(&now, &file->original) &&
           !is_same_version(&now, &file->original);
}

/* A lease tells its owner of a writer by a signal. So it is given no owner, and until then a signal
 * that is ignored by default. */
static void take_lease(mapped_file *file) {
    file->leased = file->descriptor >= 0 && fcntl(file->descriptor, F_SETSIG, SIGURG) == 0 &&
                   fcntl(file->descriptor, F_SETLEASE, F_RDLCK) == 0;
    if (file->leased) {
        (void)fcntl(file->descriptor, F_SETOWN, 0);
    }
}

static void drop_lease(mapped_file *file) {
    if (file->leased) {
        (void)fcntl(file->descriptor, F_SETLEASE, F_UNLCK);
        file->leased = false;
    }
}

static void drop_pages(const mapped_file *file, size_t start, size_t end) {
    start -= start % PIECE_SIZE;
    end = file->size - end < PIECE_SIZE ? file->size : end + -end % PIECE_SIZE;
    (void)madvise((void *)(file->data + start), end - start, MADV_DONTNEED);
}

/* The spare takes the mapping's address and the descriptor's number, each in one step, so other
 * threads may go on reading. */
static void take_spare(mapped_file *file) {
    int spare = temporary_file_open();
    if (spare < 0) {
        return;
    }
    off_t done = 0;
    while ((size_t)done < file->size &&
           sendfile(spare, file->descriptor, &done, file->size - (size_t)done) > 0) {
    }
    int original = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    if (original >= 0 && (size_t)done == file->size && !has_changed(file) &&
        mmap((void *)file->data, file->size, PROT_READ, MAP_PRIVATE | MAP_FIXED, spare, 0) !=
            MAP_FAILED &&
        dup3(spare, file->descriptor, O_CLOEXEC) >= 0) {
        file->backing = BACKED_BY_SPARE;
        (void)fcntl(original, F_SETLEASE, F_UNLCK);
    }
    if (original >= 0) {
        (void)close(original);
    }
    (void)close(spare);
}

/* Likewise in memory, for a system that has no room for a spare. */
static void take_copy(mapped_file *file) {
    char *copy = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) {
        return;
    }
    drop_pages(file, 0, file->size);
    size_t done = 0;
    for (ssize_t count = 1; count > 0 && done<file->size; done += count> 0 ? (size_t)count : 0) {
        count = pread(file->descriptor, copy + done, file->size - done, (off_t)done);
    }
    if (done == file->size && !has_changed(file) &&
        mremap(copy, file->size, file->size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)file->data) !=
            MAP_FAILED) {
        file->backing = BACKED_BY_COPY;
    } else {
        (void)munmap(copy, file->size);
    }
}

/* While a lease is whole, nothing can have written the file since it was taken. */
static void look(mapped_file *file) {
    if (file->leased && fcntl(file->descriptor, F_GETLEASE) != F_RDLCK) {
        take_spare(file);
        if (file->backing == BACKED_BY_FILE && !file->stays_out) {
            take_copy(file);
        }
        drop_lease(file);
    }
    file->changed |= file->backing == BACKED_BY_FILE && !file->leased && has_changed(file);
}

static ferry_status fail_changed(const mapped_file *file, ferry_error *error) {
    return FAIL(error, FERRY_ERROR_FILE,
                "%s was rewritten while its weights were in use; to replace such a file, write "
                "another and rename it",
                file->path);
}

ferry_status mapped_file_enter(mapped_file *file, ferry_error *error) {
    if (!file) {
        return FERRY_OK;
    }
    (void)pthread_mutex_lock(&file->lock);
    if (file->backing == BACKED_BY_FILE && file->readers == 0) {
        take_lease(file);
        file->changed |= has_changed(file);
    } else {
        look(file);
    }
    bool changed = file->changed;
    file->readers += !changed;
    if (file->readers == 0) {
        drop_lease(file);
    }
    (void)pthread_mutex_unlock(&file->lock);
    return changed ? fail_changed(file, error) : FERRY_OK;
}

ferry_status mapped_file_leave(mapped_file *file, ferry_status status, ferry_error *error) {
    if (!file) {
        return status;
    }
    (void)pthread_mutex_lock(&file->lock);
    look(file);
    if (--file->readers == 0) {
        drop_lease(file);
    }
    bool changed = file->changed;
    (void)pthread_mutex_unlock(&file->lock);
    return changed ? fail_changed(file, error) : status;
}

ferry_status mapped_files_enter(const file_list *files, ferry_error *error) {
    for (size_t at = 0; at < files->count; at++) {
        ferry_status status = mapped_file_enter(files->items[at], error);
        if (status != FERRY_OK) {
            return mapped_files_leave(&(file_list){files->items, at, at}, status, error);
        }
    }
    return FERRY_OK;
}

ferry_status mapped_files_leave(const file_list *files, ferry_status status, ferry_error *error) {
    for (size_t at = 0; at < files->count; at++) {
        status = mapped_file_leave(files->items[at], status, error);
    }
    return status;
}

/* ---- Reading ---- */

static bool is_on_disk(const mapped_file *file) {
    return file->backing == BACKED_BY_FILE || file->backing == BACKED_BY_SPARE;
}

void mapped_file_forget(mapped_file *file, const void *data, size_t size) {
    if (!file || !size || !mapped_file_holds(file, data)) {
        return;
    }
    (void)pthread_mutex_lock(&file->lock);
    if (is_on_disk(file)) {
        size_t start = (size_t)((const unsigned char *)data - file->data);
        /* A fault maps pages on both sides. */
        size_t after = file->size - start - size;
        drop_pages(file, start < PIECE_SIZE ? 0 : start - PIECE_SIZE,
                   start + size + (after < PIECE_SIZE ? after : PIECE_SIZE));
    }
    (void)pthread_mutex_unlock(&file->lock);
}

typedef struct reader {
    mapped_file *file; /* NULL where the bytes are in memory */
    int descriptor;    /* or -1, where only the mapping is left */
} reader;

/* A file that keeps no descriptor is opened again, if it is still at its location. */
static reader reader_open(mapped_file *file, const void *data) {
    if (!file || !mapped_file_holds(file, data)) {
        return (reader){NULL, -1};
    }
    (void)pthread_mutex_lock(&file->lock);
    reader made = is_on_disk(file) ? (reader){file, file->descriptor} : (reader){NULL, -1};
    (void)pthread_mutex_unlock(&file->lock);
    if (made.file && made.descriptor < 0) {
        struct stat now;
        made.descriptor = open(file->location, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (made.descriptor >= 0 &&
            (fstat(made.descriptor, &now) != 0 || !is_same_file(&now, &file->original))) {
            (void)close(made.descriptor);
            made.descriptor = -1;
        }
    }
    return made;
}

static void reader_close(reader reader) {
    if (reader.descriptor >= 0 && reader.descriptor != reader.file->descriptor) {
        (void)close(reader.descriptor);
    }
}

/* A request with no loop runs at once, and this kind holds nothing to clean up. */
static ferry_status reader_copy(reader reader, const unsigned char *data, size_t size, char *to,
                                ferry_error *error) {
    if (reader.descriptor < 0) {
        for (size_t done = 0; done < size; done += PIECE_SIZE) {
            size_t length = size - done < PIECE_SIZE ? size - done : PIECE_SIZE;
            memmove(to + done, data + done, length);
            mapped_file_forget(reader.file, data + done, length);
        }
        return FERRY_OK;
    }
    for (size_t done = 0; done < size;) {
        uv_fs_t request;
        uv_buf_t buffer = {to + done, size - done < LARGEST_CALL ? size - done : LARGEST_CALL};
        int count = uv_fs_read(NULL, &request, reader.descriptor, &buffer, 1,
                               data + done - reader.file->data, NULL);
        if (count == 0) {
            return fail_changed(reader.file, error);
        }
        if (count < 0 && count != UV_EINTR) {
            char reason[128];
            return FAIL(error, FERRY_ERROR_FILE, "%s: cannot read: %s", reader.file->path,
                        uv_strerror_r(count, reason, sizeof reason));
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return FERRY_OK;
}

ferry_status mapped_file_read(mapped_file *file, const void *data, size_t size, void *to,
                              ferry_error *error) {
    reader reader = reader_open(file, data);
    ferry_status status = size ? reader_copy(reader, data, size, to, error) : FERRY_OK;
    reader_close(reader);
    return status;
}

void mapped_file_expect(mapped_file *file, const void *data, size_t size) {
    reader reader = reader_open(file, data);
    for (size_t done = 0; reader.descriptor >= 0 && done < size; done += ADVISED_SIZE) {
        (void)posix_fadvise(reader.descriptor, (const unsigned char *)data + done - file->data,
                            size - done < ADVISED_SIZE ? (off_t)(size - done) : ADVISED_SIZE,
                            POSIX_FADV_WILLNEED);
    }
    reader_close(reader);
}

static ferry_status scan(mapped_file *file, const unsigned char *data, size_t size,
                         piece_viewer see, void *context, ferry_error *error) {
    reader reader = reader_open(file, data);
    if (!reader.file) {
        (void)(size && see(context, data, 0, size));
        return FERRY_OK;
    }
    _Alignas(HEAP_ALIGNMENT) char piece[SCANNED_SIZE];
    ferry_status status = FERRY_OK;
    bool going = true;
    for (size_t offset = 0; going && offset < size; offset += sizeof piece) {
        size_t length = size - offset < sizeof piece ? size - offset : sizeof piece;
        status = reader_copy(reader, data + offset, length, piece, error);
        going = status == FERRY_OK && see(context, piece, offset, length);
    }
    reader_close(reader);
    return status;
}

ferry_status mapped_file_scan(mapped_file *file, const void *data, size_t size, piece_viewer see,
                              void *context, ferry_error *error) {
    TRY(mapped_file_enter(file, error));
    return mapped_file_leave(file, scan(file, data, size, see, context, error), error);
}

bool stored_on_disk(const stored_elements *stored) {
    if (!stored_in_file(stored)) {
        return false;
    }
    (void)pthread_mutex_lock(&stored->file->lock);
    bool on_disk = is_on_disk(stored->file);
    (void)pthread_mutex_unlock(&stored->file->lock);
    return on_disk;
}

typedef struct conversion {
    ferry_type from_type, to_type;
    char *to;
} conversion;

static bool convert_piece(void *context, const void *piece, size_t offset, size_t size) {
    const conversion *work = context;
    size_t element = ferry_type_size(work->from_type);
    elements_convert(work->to_type, work->to + offset / element * ferry_type_size(work->to_type),
                     work->from_type, piece, (int64_t)(size / element));
    return true;
}

ferry_status stored_copy(const stored_elements *stored, size_t first, size_t count, ferry_type type,
                         void *to, ferry_error *error) {
    size_t element = ferry_type_size(stored->type);
    const unsigned char *data = (const unsigned char *)stored->data + first * element;
    return type == stored->type ? mapped_file_read(stored->file, data, count * element, to, error)
                                : scan(stored->file, data, count * element, convert_piece,
                                       &(conversion){stored->type, type, to}, error);
}

ferry_status stored_read(const stored_elements *stored, size_t count, ferry_type type, void *to,
                         ferry_error *error) {
    TRY(mapped_file_enter(stored->file, error));
    return mapped_file_leave(stored->file, stored_copy(stored, 0, count, type, to, error), error);
}

typedef struct comparison {
    const stored_elements *other;
    bool equal;
} comparison;

static bool compare_piece(void *context, const void *piece, size_t offset, size_t size) {
    comparison *work = context;
    char other[16384];
    for (size_t done = 0; work->equal && done < size; done += sizeof other) {
        size_t length = size - done < sizeof other ? size - done : sizeof other;
        work->equal =
            mapped_file_read(work->other->file, (const char *)work->other->data + offset + done,
                             length, other, NULL) == FERRY_OK &&
            memcmp((const char *)piece + done, other, length) == 0;
    }
    return work->equal;
}

ferry_status stored_compare(const stored_elements *first, const stored_elements *second,
                            size_t size, bool *equal, ferry_error *error) {
    TRY(mapped_file_enter(second->file, error));
    comparison work = {second, true};
    ferry_status status =
        mapped_file_scan(first->file, first->data, size, compare_piece, &work, error);
    *equal = work.equal;
    return mapped_file_leave(second->file, status, error);
}
