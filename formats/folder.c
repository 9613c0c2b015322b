#include "formats/folder.h"

#include "formats/mistaken.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool path_is_folder(const char *path) {
    struct stat found;
    return stat(path, &found) == 0 && S_ISDIR(found.st_mode);
}

bool path_ends_with(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) &&
           strcasecmp(path + strlen(path) - strlen(suffix), suffix) == 0;
}

const char *path_join(zone *zone, const char *folder, const char *name) {
    return zone_format(zone, "%s%s%s", folder, path_ends_with(folder, "/") ? "" : "/", name);
}

bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat found;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
           lstat(path, &found) == 0;
}

static ferry_status read_whole(const source *source, size_t limit, zone *zone, char **bytes,
                               size_t *size, ferry_error *error) {
    if (source->size > limit) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is beyond the limit of %zu MiB for such a file: it has %" PRIu64 " bytes",
                    source->path, limit >> 20, source->size);
    }
    *size = (size_t)source->size;
    *bytes = ZONE_ARRAY(zone, char, *size + 1);
    return *bytes ? source_read(source, 0, *bytes, *size, error) : (ferry_status)FAIL_MEMORY(error);
}

ferry_status file_read_small(const char *path, size_t limit, zone *zone, char **bytes, size_t *size,
                             ferry_error *error) {
    source source;
    TRY(source_open(path, zone->hooks, &source, error));
    ferry_status status = read_whole(&source, limit, zone, bytes, size, error);
    source_close(&source);
    return status;
}

ferry_status json_file_read(const char *path, size_t limit, zone *zone, json_reader *json,
                            ferry_error *error) {
    char *text = NULL;
    size_t size = 0;
    TRY(file_read_small(path, limit, zone, &text, &size, error));
    const char *mistake = size ? mistaken_file(text, size) : "empty";
    if (mistake) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is %s", path, mistake);
    }
    size_t mark = sizeof BYTE_ORDER_MARK - 1;
    *json =
        (json_reader){text + (strncmp(text, BYTE_ORDER_MARK, mark) ? 0 : mark), text + size, NULL};
    json_reader checked = *json, entered = *json;
    const char *fault = json_check(&checked);
    if (fault) {
        size_t line = 1;
        for (const char *at = text; at < checked.at; at++) {
            line += *at == '\n';
        }
        return FAIL(error, FERRY_ERROR_FILE, "%s is not JSON in UTF-8: in line %zu, %s", path, line,
                    fault);
    }
    return json_enter(&entered, '{')
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_FILE, "%s is damaged: it holds no JSON object", path);
}
