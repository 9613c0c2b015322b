/* Plugins whose objects were compiled with FERRY_LINK_AS, and linked into the program. */
#ifndef FERRY_BASE_LINKED_PLUGINS_H
#define FERRY_BASE_LINKED_PLUGINS_H

#include <ferry/plugin.h>

/* Describes the one at `*position`, which starts from 0, in this version's layout, and moves on to
 * the next. False after the last. */
bool linked_plugins_next(size_t *position, ferry_plugin *plugin);

#endif
