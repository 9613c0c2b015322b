#include "base/plugin_files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool plugin_files_at(zone *zone, const char *path, text_list *files) {
    DIR *folder = opendir(path);
    if (!folder) {
        (void)(errno == ENOTDIR && VECTOR_PUSH(zone, files, zone_string(zone, path)));
        return !zone->failed;
    }
    size_t first = files->count;
    for (const struct dirent *item = readdir(folder); item; item = readdir(folder)) {
        if (glob_matches("*.so", item->d_name)) {
            (void)VECTOR_PUSH(zone, files, zone_format(zone, "%s/%s", path, item->d_name));
        }
    }
    closedir(folder);
    if (!zone->failed && files->count > first) {
        qsort(files->items + first, files->count - first, sizeof *files->items, compare_names);
    }
    return !zone->failed;
}

bool plugin_files_in_environment(zone *zone, text_list *files) {
    text_list paths = {0};
    bool done = text_split(zone, secure_getenv("FERRY_PLUGIN_PATH"), ':', &paths);
    for (size_t at = 0; done && at < paths.count; at++) {
        done = plugin_files_at(zone, paths.items[at], files);
    }
    return done;
}

ferry_status plugin_load(zone *zone, const char *file, library_list *libraries,
                         ferry_plugin *plugin, ferry_error *error) {
    const char *path = strchr(file, '/') ? file : zone_format(zone, "./%s", file);
    if (!path || !VECTOR_PUSH(zone, libraries, NULL)) {
        return FAIL_MEMORY(error);
    }
    /* Binding now turns an undefined symbol into an error here, not a crash at its first use. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    libraries->items[libraries->count - 1] = library;
    if (!library) {
        const char *why = dlerror();
        size_t named = strncmp(why, path, strlen(path)) == 0 ? strlen(path) : 0;
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", why + named + strspn(why + named, ": "));
    }
    const ferry_plugin *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(library, "ferry_plugin_entry");
    if (!entry) {
        return FAIL(error, FERRY_ERROR_DEVICE, "it does not export ferry_plugin_entry");
    }
    (void)copy_sized_struct(plugin, sizeof *plugin, entry());
    if (plugin->abi_version == 0 || plugin->abi_version > FERRY_ABI_VERSION) {
        return FAIL(error, FERRY_ERROR_DEVICE,
                    "ferry_plugin_entry gives ABI version %u, but this Ferry has version %d",
                    (unsigned)plugin->abi_version, FERRY_ABI_VERSION);
    }
    return FERRY_OK;
}

void plugins_unload(library_list *libraries) {
    for (size_t at = 0; at < libraries->count; at++) {
        if (libraries->items[at]) {
            dlclose(libraries->items[at]);
        }
    }
    libraries->count = 0;
}
