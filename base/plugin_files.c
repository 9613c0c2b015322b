#include "base/plugin_files.h"

#include "base/linked_plugins.h"
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* ---- Ferry's own folder ---- */

/* `make install` writes PREFIX/lib here, in the static library. */
static const char installed_in[4096] __attribute__((section(".ferry_installed_in"))) = "";

/* The folder of plugins in `parent`, or NULL if there is none. */
static const char *folder_in(zone *zone, const char *parent) {
    const char *folder = parent ? zone_format(zone, "%s/ferry-plugins", parent) : NULL;
    return folder && access(folder, F_OK) == 0 ? folder : NULL;
}

/* Beside the file, or in PREFIX/lib for one in PREFIX/bin. Any other file's parent folder may be
 * one that everybody can write to, such as /tmp. */
static const char *folder_near(zone *zone, const char *file) {
    char path[PATH_MAX];
    if (!realpath(file, path)) {
        return NULL;
    }
    *strrchr(path, '/') = '\0';
    const char *folder = folder_in(zone, path);
    if (!folder && glob_matches("*/bin", path)) {
        *strrchr(path, '/') = '\0';
        folder = folder_in(zone, zone_format(zone, "%s/lib", path));
    }
    return folder;
}

/* Where the loader would look for a library that `file` needs, or the program if that is NULL.
 * ferry.pc and the CMake package put PREFIX/lib there. */
static const char *folder_on_run_path(zone *zone, const char *file) {
    const char *folder = NULL;
#ifdef __GLIBC__
    void *self = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (!self) {
        return NULL;
    }
    Dl_serinfo sizes;
    Dl_serinfo *search = dlinfo(self, RTLD_DI_SERINFOSIZE, &sizes) == 0
                             ? ZONE_ARRAY(zone, Dl_serinfo, sizes.dls_size / sizeof sizes + 1)
                             : NULL;
    if (search) {
        *search = sizes;
        const Dl_serpath *paths = search->dls_serpath;
        size_t count = dlinfo(self, RTLD_DI_SERINFO, search) == 0 ? search->dls_cnt : 0;
        for (size_t at = 0; !folder && at < count; at++) {
            folder = paths[at].dls_name[0] == '/' ? folder_in(zone, paths[at].dls_name) : NULL;
        }
    }
    dlclose(self);
#else
    (void)zone;
    (void)file;
#endif
    return folder;
}

bool plugin_files_own(zone *zone, text_list *files) {
    /* Volatile, so that the compiler does not take the text for empty. */
    const char *volatile installed = installed_in;
    Dl_info own;
    bool in_library =
        dladdr(installed_in, &own) && own.dli_fname && glob_matches("*.so*", own.dli_fname);
    const char *library = in_library ? own.dli_fname : NULL;
    const char *folder = folder_near(zone, library ? library : "/proc/self/exe");
    folder = folder || *installed != '/' ? folder : folder_in(zone, installed);
    folder = folder ? folder : folder_on_run_path(zone, library);
    return folder ? plugin_files_at(zone, folder, files) : !zone->failed;
}

/* ---- Loading ---- */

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
    return plugin_accept(entry(), plugin, error);
}

void plugins_unload(library_list *libraries) {
    for (size_t at = 0; at < libraries->count; at++) {
        if (libraries->items[at]) {
            dlclose(libraries->items[at]);
        }
    }
    libraries->count = 0;
}
