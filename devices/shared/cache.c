#include "devices/shared/cache.h"

#include "base/map.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The binary follows, and then the key. */
typedef struct header {
    uint64_t key_size, binary_size, checksum;
} header;

const char *cache_folder(zone *zone, const char *name) {
    const char *base = secure_getenv("XDG_CACHE_HOME");
    if (base && base[0] == '/') {
        return zone_format(zone, "%s/ferry/%s", base, name);
    }
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' ? zone_format(zone, "%s/.cache/ferry/%s", home, name) : NULL;
}

static const char *entry_path(const char *folder, cache_bytes key, zone *zone) {
    return zone_format(zone, "%s/%016" PRIx64 ".program", folder, hash_bytes(key.data, key.size));
}

static cache_bytes read_entry(FILE *file, cache_bytes key, size_t capacity, zone *zone) {
    struct stat about;
    header found;
    if (fstat(fileno(file), &about) != 0 || (uint64_t)about.st_size > capacity ||
        fread(&found, sizeof found, 1, file) != 1 || found.key_size != key.size ||
        found.binary_size > capacity ||
        sizeof found + found.binary_size + key.size != (uint64_t)about.st_size) {
        return (cache_bytes){0};
    }
    size_t size = (size_t)found.binary_size;
    char *bytes = zone_allocate(zone, size + key.size, 1);
    if (!bytes || fread(bytes, size + key.size, 1, file) != 1 ||
        memcmp(bytes + size, key.data, key.size) != 0 ||
        hash_bytes(bytes, size) != found.checksum) {
        return (cache_bytes){0};
    }
    (void)futimens(fileno(file), NULL);
    return (cache_bytes){bytes, size};
}

cache_bytes cache_read(const disk_cache *cache, cache_bytes key, zone *zone) {
    const char *path = cache->folder ? entry_path(cache->folder, key, zone) : NULL;
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file) {
        return (cache_bytes){0};
    }
    cache_bytes binary = read_entry(file, key, cache->capacity, zone);
    (void)fclose(file);
    return binary;
}

/* ---- Making room ---- */

typedef struct entry {
    const char *name;
    struct timespec used;
    uint64_t size;
} entry;

static int newest_first(const void *a, const void *b) {
    struct timespec x = ((const entry *)a)->used, y = ((const entry *)b)->used;
    return x.tv_sec != y.tv_sec ? (x.tv_sec < y.tv_sec) - (x.tv_sec > y.tv_sec)
                                : (x.tv_nsec < y.tv_nsec) - (x.tv_nsec > y.tv_nsec);
}

/* The pattern also takes in what a killed writer left. */
static void trim(const char *folder, size_t capacity, zone *zone) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return;
    }
    VECTOR(entry) entries = {0};
    for (const struct dirent *item = readdir(listing); item; item = readdir(listing)) {
        struct stat about;
        if (glob_matches("*.program*", item->d_name) &&
            fstatat(dirfd(listing), item->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0) {
            entry found = {zone_string(zone, item->d_name), about.st_mtim, (uint64_t)about.st_size};
            (void)VECTOR_PUSH(zone, &entries, found);
        }
    }
    if (entries.count && !zone->failed) {
        qsort(entries.items, entries.count, sizeof(entry), newest_first);
        uint64_t total = 0;
        for (size_t at = 0; at < entries.count; at++) {
            total += entries.items[at].size;
            if (total > capacity) {
                (void)unlinkat(dirfd(listing), entries.items[at].name, 0);
            }
        }
    }
    closedir(listing);
}

/* ---- Writing ---- */

/* Entries are code that this user's processes will run, so the folders are private. */
static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

/* Closes the descriptor. It needs no fsync: what a power cut leaves fails the checksum. */
static bool write_entry(int descriptor, cache_bytes key, cache_bytes binary) {
    FILE *file = fdopen(descriptor, "wb");
    if (!file) {
        close(descriptor);
        return false;
    }
    header head = {key.size, binary.size, hash_bytes(binary.data, binary.size)};
    bool written = fwrite(&head, sizeof head, 1, file) == 1 &&
                   fwrite(binary.data, binary.size, 1, file) == 1 &&
                   fwrite(key.data, key.size, 1, file) == 1;
    return fclose(file) == 0 && written;
}

ferry_status cache_write(const disk_cache *cache, cache_bytes key, cache_bytes binary, zone *zone,
                         ferry_error *error) {
    const char *folder = cache->folder;
    if (sizeof(header) + key.size + binary.size > cache->capacity) {
        return FAIL(error, FERRY_ERROR_FILE, "%s keeps at most %zu bytes", folder, cache->capacity);
    }
    const char *path = entry_path(folder, key, zone);
    char *draft = path ? zone_format(zone, "%s.XXXXXX", path) : NULL;
    if (!draft) {
        return FAIL_MEMORY(error);
    }
    make_parents(draft);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0 || !write_entry(descriptor, key, binary) || rename(draft, path) != 0) {
        error_format(error, FERRY_ERROR_FILE, "cannot write in %s: %s", folder, strerror(errno));
        if (descriptor >= 0) {
            (void)unlink(draft);
        }
        return FERRY_ERROR_FILE;
    }
    trim(folder, cache->capacity, zone);
    return FERRY_OK;
}

/* ---- A compiler's own file ---- */

const char *cache_draft_path(const disk_cache *cache, zone *zone) {
    char *path = cache->folder ? zone_format(zone, "%s/draft.program.XXXXXX", cache->folder) : NULL;
    if (!path) {
        return NULL;
    }
    make_parents(path);
    int descriptor = mkostemp(path, O_CLOEXEC);
    return descriptor >= 0 && close(descriptor) == 0 && unlink(path) == 0 ? path : NULL;
}

cache_bytes cache_take_draft(const char *path, zone *zone) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        return (cache_bytes){0};
    }
    (void)unlink(path);
    struct stat about;
    size_t size = fstat(fileno(file), &about) == 0 ? (size_t)about.st_size : 0;
    void *data = zone_allocate(zone, size, 1);
    bool whole = data && fread(data, size, 1, file) == 1;
    (void)fclose(file);
    return (cache_bytes){data, whole ? size : 0};
}
