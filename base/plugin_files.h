/* Finding and loading plugins' files, whatever they hold. */
#ifndef FERRY_BASE_PLUGIN_FILES_H
#define FERRY_BASE_PLUGIN_FILES_H

#include "base/text.h"

typedef VECTOR(void *) library_list;

/* Appends the plugins of a folder, in the order of their names, or else the file itself. A path
 * that does not exist adds nothing. False when out of memory. */
bool plugin_files_at(zone *zone, const char *path, text_list *files);
/* The same for each path in FERRY_PLUGIN_PATH. */
bool plugin_files_in_environment(zone *zone, text_list *files);
/* The same for the folder of the plugins that came with Ferry. docs/install.md says where it is. */
bool plugin_files_own(zone *zone, text_list *files);

/* Loads a file, which joins `libraries`, and describes it. The message of
 * a failure does not name the file. */
ferry_status plugin_load(zone *zone, const char *file, library_list *libraries,
                         ferry_plugin *plugin, ferry_error *error);
void plugins_unload(library_list *libraries);

#endif
