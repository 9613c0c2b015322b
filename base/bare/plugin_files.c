/* For a build that loads no files, whose plugins are all linked in. */
#include "base/plugin_files.h"

bool plugin_files_at(zone *zone, const char *path, text_list *files) {
    (void)zone, (void)path, (void)files;
    return true;
}

bool plugin_files_in_environment(zone *zone, text_list *files) {
    (void)zone, (void)files;
    return true;
}

bool plugin_files_own(zone *zone, text_list *files) {
    (void)zone, (void)files;
    return true;
}

ferry_status plugin_load(zone *zone, const char *file, library_list *libraries,
                         ferry_plugin *plugin, ferry_error *error) {
    (void)zone, (void)file, (void)libraries, (void)plugin;
    return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                "this build of Ferry loads no files; link it in with FERRY_LINK_AS");
}

void plugins_unload(library_list *libraries) {
    (void)libraries;
}
