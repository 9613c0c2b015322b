#include "base/mapped_file.h"

#include "base/element.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The most that the system maps for one fault, and so the unit in which pages are dropped. */
#define PIECE_SIZE ((size_t)2 << 20)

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

/* The copy takes the mapping's address in one step, so other threads may go on reading. */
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
        take_copy(file);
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

void mapped_file_forget(mapped_file *file, const void *data, size_t size) {
    if (!file || !size || !mapped_file_holds(file, data)) {
        return;
    }
    (void)pthread_mutex_lock(&file->lock);
    if (file->backing == BACKED_BY_FILE) {
        size_t start = (size_t)((const unsigned char *)data - file->data);
        /* A fault maps pages on both sides. */
        size_t after = file->size - start - size;
        drop_pages(file, start < PIECE_SIZE ? 0 : start - PIECE_SIZE,
                   start + size + (after < PIECE_SIZE ? after : PIECE_SIZE));
    }
    (void)pthread_mutex_unlock(&file->lock);
}

ferry_status mapped_file_scan(mapped_file *file, const void *data, size_t size, piece_viewer see,
                              void *context, ferry_error *error) {
    TRY(mapped_file_enter(file, error));
    bool going = true;
    for (size_t offset = 0, length = 0; going && offset < size; offset += length) {
        const char *piece = (const char *)data + offset;
        length = size - offset < 4 * PIECE_SIZE ? size - offset : 4 * PIECE_SIZE;
        going = see(context, piece, offset, length);
        mapped_file_forget(file, piece, length);
    }
    return mapped_file_leave(file, FERRY_OK, error);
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

ferry_status stored_read(const stored_elements *stored, size_t count, ferry_type type, void *to,
                         ferry_error *error) {
    return mapped_file_scan(stored->file, stored->data, count * ferry_type_size(stored->type),
                            convert_piece, &(conversion){stored->type, type, to}, error);
}
