/* libzip is loaded when an archive is opened. Linked, it and the cryptography that it brings would
 * add 1.8 MB to the resident size of every process. */
#include "formats/npz.h"

#include <string.h>

bool npz_recognises(const unsigned char *start, size_t size) {
    return size >= 4 && (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "PK\5\6", 4) == 0);
}

static ferry_status refuse_archive(const ferry_array *array, const char *why, ferry_error *error) {
    return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                "%s is a zip archive, and %s; unzip an .npz file, or save a spreadsheet as CSV",
                array->info.name, why);
}

#if __has_include(<zip.h>)

#include "formats/columns.h"
#include "formats/npy.h"
#include "formats/spool.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <zip.h>

enum {
    MAX_MEMBERS = 1 << 16
};

#define ZIP_FUNCTIONS(EACH)                                                                        \
    EACH(source_function_create)                                                                   \
    EACH(source_free)                                                                              \
    EACH(source_seek_compute_offset)                                                               \
    EACH(open_from_source)                                                                         \
    EACH(discard)                                                                                  \
    EACH(get_num_entries)                                                                          \
    EACH(stat_index)                                                                               \
    EACH(fopen_index)                                                                              \
    EACH(fread)                                                                                    \
    EACH(fclose)                                                                                   \
    EACH(strerror)                                                                                 \
    EACH(file_strerror)                                                                            \
    EACH(error_init)                                                                               \
    EACH(error_strerror)                                                                           \
    EACH(error_fini)

#define DECLARE(name) __typeof__(&zip_##name) name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct archive {
    struct {
        ZIP_FUNCTIONS(DECLARE)
    } zip;
    source file;
    uint64_t position; /* of libzip's next read */
    zip_t *opened;
    zone zone;
    text_list names;
    index_vector members; /* for each name, its index in the archive */
    ferry_error *error;
} archive;

/* Debian's name for it differs from its makers'. Its cryptography cannot be unloaded. */
static void *load_library(archive *archive) {
    const int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
    void *library = dlopen("libzip.so.5", flags), *symbol = NULL;
    library = library ? library : dlopen("libzip.so.4", flags);
    bool whole = library != NULL;
#define FIND(name)                                                                                 \
    symbol = whole ? dlsym(library, "zip_" #name) : NULL;                                          \
    memcpy((void *)&archive->zip.name, (const void *)&symbol, sizeof symbol);                      \
    whole = symbol != NULL;
    ZIP_FUNCTIONS(FIND)
    if (library && !whole) {
        (void)dlclose(library);
    }
    return whole ? library : NULL;
}

/* Gives libzip the source, which may be a pipe's or be in memory. */
static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    archive *archive = context;
    zip_int64_t place = 0;
    switch (command) {
    case ZIP_SOURCE_READ:
        size = size < archive->file.size - archive->position
                   ? size
                   : archive->file.size - archive->position;
        archive->position += size;
        return source_read(&archive->file, archive->position - size, data, (size_t)size, NULL) ==
                       FERRY_OK
                   ? (zip_int64_t)size
                   : -1;
    case ZIP_SOURCE_SEEK:
        place = archive->zip.source_seek_compute_offset(archive->position, archive->file.size, data,
                                                        size, NULL);
        archive->position = place < 0 ? archive->position : (uint64_t)place;
        return place < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)archive->position;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = archive->file.size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        memcpy(data, (int[]){ZIP_ER_INCONS, 0}, 2 * sizeof(int));
        return 2 * sizeof(int);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static ferry_status open_archive(archive *archive) {
    zip_error_t fault;
    archive->zip.error_init(&fault);
    zip_source_t *served = archive->zip.source_function_create(serve, archive, &fault);
    archive->opened = served ? archive->zip.open_from_source(served, ZIP_RDONLY, &fault) : NULL;
    if (!archive->opened) {
        archive->zip.source_free(served);
        error_format(archive->error, FERRY_ERROR_FILE,
                     "%s is a zip archive that is truncated or damaged (%s)", archive->file.path,
                     archive->zip.error_strerror(&fault));
    }
    archive->zip.error_fini(&fault);
    return archive->opened ? FERRY_OK : FERRY_ERROR_FILE;
}

/* An archive that was made by hand may have a folder, and the shadows of files that macOS adds. */
static ferry_status list_members(archive *archive) {
    const char *path = archive->file.path;
    zip_int64_t count = archive->zip.get_num_entries(archive->opened, 0);
    if (count > MAX_MEMBERS) {
        return FAIL(archive->error, FERRY_ERROR_FILE, "%s is beyond the limit of %d arrays", path,
                    MAX_MEMBERS);
    }
    for (int32_t index = 0; index < count; index++) {
        zip_stat_t member;
        if (archive->zip.stat_index(archive->opened, (zip_uint64_t)index, 0, &member) != 0 ||
            !glob_matches("*.npy", member.name)) {
            continue;
        }
        const char *slash = strrchr(member.name, '/'), *base = slash ? slash + 1 : member.name;
        char *name = zone_string(&archive->zone, base);
        if (name && *name != '.') {
            name[strlen(name) - strlen(".npy")] = '\0';
            (void)(VECTOR_PUSH(&archive->zone, &archive->names, name) &&
                   VECTOR_PUSH(&archive->zone, &archive->members, index));
        }
    }
    if (archive->zone.failed) {
        return FAIL_MEMORY(archive->error);
    }
    return archive->names.count
               ? FERRY_OK
               : FAIL(archive->error, FERRY_ERROR_FILE,
                      "%s is a zip archive with no .npy file in it: save a spreadsheet as CSV, or "
                      "unzip a folder of images",
                      path);
}

/* ---- One member ---- */

typedef struct member {
    zip_stat_t stat;
    zip_file_t *stream;
    ferry_array *array;
    unsigned char chunk[NPY_MAX_DATA_OFFSET];
    size_t filled;
} member;

/* The read that finds the end also checks the CRC. */
static ferry_status read_chunk(const archive *archive, member *member) {
    zip_int64_t count = archive->zip.fread(member->stream, member->chunk, sizeof member->chunk);
    member->filled = count < 0 ? 0 : (size_t)count;
    return count < 0 ? FAIL(archive->error, FERRY_ERROR_FILE, "%s is damaged (%s)",
                            member->array->info.name, archive->zip.file_strerror(member->stream))
                     : FERRY_OK;
}

/* Reads it to its end, but never beyond `size`. `copy` may be NULL. */
static ferry_status read_all(const archive *archive, member *member, uint64_t size, spool *copy) {
    uint64_t done = 0;
    while (member->filled && (done += member->filled) <= size) {
        TRY(copy ? spool_write(copy, member->chunk, member->filled, archive->error) : FERRY_OK);
        TRY(read_chunk(archive, member));
    }
    return done == size ? FERRY_OK
                        : FAIL(archive->error, FERRY_ERROR_FILE,
                               "%s is damaged: it does not have the %" PRIu64
                               " bytes that its header describes",
                               member->array->info.name, size);
}

static ferry_status read_member(const archive *archive, member *member) {
    ferry_array *array = member->array;
    const char *name = array->info.name;
    ferry_error *error = archive->error;
    TRY(read_chunk(archive, member));
    if (!member->filled || !npy_recognises(member->chunk, member->filled)) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is not a .npy array", name);
    }
    array_header header;
    uint64_t size = 0;
    source start = source_in_memory(name, member->chunk, member->filled);
    TRY(npy_read_header(&start, &header, error));
    TRY(array_header_end(&header, name, &size, error));
    bool in_place = member->stat.comp_method == ZIP_CM_STORE && archive->file.is_open &&
                    member->stat.comp_size == size;
    int descriptor = in_place ? fcntl(archive->file.descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (descriptor < 0) {
        spool copy = spool_start(name, &array->hooks);
        TRY(spool_replace(&copy, read_all(archive, member, size, &copy), &array->source, error));
        return array_adopt(array, &header, error);
    }
    /* libzip does not tell where a member lies, but it has just read the first bytes there. */
    uint64_t first = archive->position - member->filled;
    array->source = (source){name, first + size, .is_open = true, .descriptor = descriptor,
                             .hooks = &array->hooks};
    unsigned char seen[NPY_MAX_DATA_OFFSET];
    TRY(source_read(&archive->file, first, seen, member->filled, error));
    if (memcmp(seen, member->chunk, member->filled) != 0) {
        return FAIL(error, FERRY_ERROR_FILE, "%s changed while it was being read", name);
    }
    header.offset += first;
    TRY(read_all(archive, member, size, NULL));
    return array_adopt(array, &header, error);
}

static ferry_status load_member(const archive *archive, const key_target *target) {
    zip_uint64_t index = (zip_uint64_t)archive->members.items[target->key];
    member member = {.array = target->array};
    if (archive->zip.stat_index(archive->opened, index, 0, &member.stat) != 0 ||
        !(member.stream = archive->zip.fopen_index(archive->opened, index, 0))) {
        return FAIL(archive->error, FERRY_ERROR_FILE, "%s cannot be unpacked (%s)",
                    target->array->info.name, archive->zip.strerror(archive->opened));
    }
    ferry_status status = read_member(archive, &member);
    (void)archive->zip.fclose(member.stream);
    return status;
}

static ferry_status load(archive *archive, ferry_array *array, const ferry_array_options *options) {
    TRY(open_archive(archive));
    TRY(list_members(archive));
    column_list keys = {archive->file.path, "array", &archive->names, archive->names.count};
    key_choice choice;
    key_targets targets = {0};
    TRY(keys_match(&keys, NULL, options, &archive->zone, &choice, archive->error));
    TRY(keys_make_arrays(array, &keys, &choice, options, &archive->zone, &targets, archive->error));
    for (size_t at = 0; at < targets.count; at++) {
        TRY(load_member(archive, &targets.items[at]));
    }
    return FERRY_OK;
}

ferry_status npz_load(ferry_array *array, const ferry_array_options *options, ferry_error *error) {
    archive archive = {.file = array->source, .zone.hooks = &array->hooks, .error = error};
    void *library = load_library(&archive);
    if (!library) {
        return refuse_archive(array, "libzip cannot be loaded", error);
    }
    array->source = (source){0};
    ferry_status status = load(&archive, array, options);
    if (archive.opened) {
        archive.zip.discard(archive.opened);
    }
    source_close(&archive.file);
    zone_release(&archive.zone);
    (void)dlclose(library);
    return status;
}

#else

ferry_status npz_load(ferry_array *array, const ferry_array_options *options, ferry_error *error) {
    (void)options;
    return refuse_archive(array, "this Ferry was built without libzip", error);
}

#endif
