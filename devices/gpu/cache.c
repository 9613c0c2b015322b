#include "devices/gpu/cache.h"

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

const char *gpu_cache_folder(zone *zone) {
    const char *base = secure_getenv("XDG_CACHE_HOME");
    if (base && base[0] == '/') {
        return zone_format(zone, "%s/ferry/kernels", base);
    }
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' ? zone_format(zone, "%s/.cache/ferry/kernels", home) : NULL;
}

static const char *entry_path(const char *folder, const char *key, zone *zone) {
    return zone_format(zone, "%s/%016" PRIx64 ".program", folder, hash_bytes(key, strlen(key)));
}

static gpu_bytes read_entry(FILE *file, const char *key, zone *zone) {
    struct stat about;
    header found;
    size_t key_size = strlen(key);
    if (fstat(fileno(file), &about) != 0 || about.st_size > CACHE_CAPACITY ||
        fread(&found, sizeof found, 1, file) != 1 || found.key_size != key_size ||
        found.binary_size > CACHE_CAPACITY ||
        sizeof found + found.binary_size + key_size != (uint64_t)about.st_size) {
        return (gpu_bytes){0};
    }
    size_t size = (size_t)found.binary_size;
    char *bytes = zone_allocate(zone, size + key_size, 1);
    if (!bytes || fread(bytes, size + key_size, 1, file) != 1 ||
        memcmp(bytes + size, key, key_size) != 0 || hash_bytes(bytes, size) != found.checksum) {
        return (gpu_bytes){0};
    }
    (void)futimens(fileno(file), NULL);
    return (gpu_bytes){bytes, size};
}

gpu_bytes gpu_cache_read(const char *folder, const char *key, zone *zone) {
    const char *path = entry_path(folder, key, zone);
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file) {
        return (gpu_bytes){0};
    }
    gpu_bytes binary = read_entry(file, key, zone);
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
static bool write_entry(int descriptor, const char *key, gpu_bytes binary) {
    FILE *file = fdopen(descriptor, "wb");
    if (!file) {
        close(descriptor);
        return false;
    }
    header head = {strlen(key), binary.size, hash_bytes(binary.data, binary.size)};
    bool written = fwrite(&head, sizeof head, 1, file) == 1 &&
                   fwrite(binary.data, binary.size, 1, file) == 1 && fputs(key, file) >= 0;
    return fclose(file) == 0 && written;
}

ferry_status gpu_cache_write(const char *folder, const char *key, gpu_bytes binary, size_t capacity,
                             zone *zone, ferry_error *error) {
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
    trim(folder, capacity, zone);
    return FERRY_OK;
}
