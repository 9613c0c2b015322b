#include "formats/images/listing.h"

#include "formats/images/image.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

/* ---- Names ---- */

static const char *const read_endings[] = {".jpg", ".jpeg", ".png",  ".JPG", ".JPEG",
                                           ".PNG", ".jpe",  ".jfif", NULL};
static const char *const foreign_endings[] = {
    ".heic", ".heif", ".avif", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".jxl", ".jp2", ".ppm",
    ".pgm",  ".dng",  ".cr2",  ".cr3",  ".nef", ".arw", ".raf", ".orf",  ".rw2", NULL};
/* Backups, unfinished downloads, and cameras' thumbnails of films. */
static const char *const copy_endings[] = {"~",     ".bak",        "_original", ".tmp",
                                           ".part", ".crdownload", ".thm",      NULL};
/* Several of these hold thumbnails or deleted photos. */
static const char *const system_names[] = {
    "__MACOSX",   "@eaDir",    "#recycle",   "$RECYCLE.BIN", "System Volume Information",
    "lost+found", "Thumbs.db", "desktop.ini"};

static bool ends_in(const char *name, const char *const *endings) {
    size_t length = strlen(name);
    while (*endings && (strlen(*endings) > length ||
                        strcasecmp(name + length - strlen(*endings), *endings) != 0)) {
        endings++;
    }
    return *endings != NULL;
}

static bool is_hidden(const char *name) {
    bool hidden = *name == '.';
    for (size_t index = 0; index < COUNT_OF(system_names); index++) {
        hidden |= strcasecmp(name, system_names[index]) == 0;
    }
    return hidden;
}

/* ---- Folders ---- */

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void sort_names(text_list *names) {
    if (names->count) {
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    }
}

/* Links are followed. A broken one counts as a file, so that it is named when it is opened. */
static text_list *list_for(DIR *stream, const struct dirent *entry, listing *found) {
    struct stat target;
    if (entry->d_type == DT_REG || fstatat(dirfd(stream), entry->d_name, &target, 0) != 0 ||
        S_ISREG(target.st_mode)) {
        return &found->files;
    }
    return S_ISDIR(target.st_mode) ? &found->folders : NULL;
}

ferry_status listing_read(const char *folder, zone *zone, listing *found, ferry_error *error) {
    *found = (listing){0};
    DIR *stream = opendir(folder);
    if (!stream) {
        return FAIL_FILE(error, folder, "open", uv_translate_sys_error(errno));
    }
    for (const struct dirent *entry; errno = 0, (entry = readdir(stream));) {
        text_list *list = is_hidden(entry->d_name) ? NULL : list_for(stream, entry, found);
        if (list) {
            (void)VECTOR_PUSH(zone, list, zone_string(zone, entry->d_name));
        }
    }
    int code = errno;
    (void)closedir(stream);
    if (code != 0) {
        return FAIL_FILE(error, folder, "read", uv_translate_sys_error(code));
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    sort_names(&found->files);
    sort_names(&found->folders);
    return FERRY_OK;
}

/* ---- Files ---- */

/* Cameras leave a raw file beside its JPEG file, and converters leave their original. */
static bool has_readable_twin(const char *path) {
    const char *dot = strrchr(path, '.');
    bool found = false;
    for (const char *const *ending = read_endings; *ending && !found; ending++) {
        char twin[PATH_MAX];
        int length = snprintf(twin, sizeof twin, "%.*s%s", (int)(dot - path), path, *ending);
        found = length < (int)sizeof twin && access(twin, F_OK) == 0;
    }
    return found;
}

static ferry_status judge(const source *file, file_verdict *verdict, ferry_error *error) {
    const char *path = file->path;
    unsigned char start[IMAGE_START_SIZE];
    size_t size = file->size < sizeof start ? (size_t)file->size : sizeof start;
    TRY(source_read(file, 0, start, size, error));
    const char *format = image_foreign_format(start, size);
    if (format) {
        return image_refuse_foreign(path, format, error);
    }
    if (image_recognises(start, size) || ends_in(path, read_endings) ||
        ends_in(path, foreign_endings)) {
        bool suspect = false;
        TRY(image_check(file, &suspect, error));
        *verdict = suspect ? FILE_SUSPECT_IMAGE : FILE_IMAGE;
    }
    return FERRY_OK;
}

ferry_status listing_judge(const char *path, const ferry_hooks *hooks, file_verdict *verdict,
                           ferry_error *error) {
    *verdict = FILE_STRAY;
    if (ends_in(path, copy_endings) ||
        (ends_in(path, foreign_endings) && has_readable_twin(path))) {
        return FERRY_OK;
    }
    source file;
    TRY(source_open(path, hooks, &file, error));
    ferry_status status = judge(&file, verdict, error);
    source_close(&file);
    return status;
}
