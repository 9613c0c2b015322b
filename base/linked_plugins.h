/* The plugins that were linked into the program, and the check that every plugin passes. */
#ifndef FERRY_BASE_LINKED_PLUGINS_H
#define FERRY_BASE_LINKED_PLUGINS_H

#include "base/error.h"

/* Start from a position of 0. NULL after the last. */
const ferry_plugin *linked_plugins_next(size_t *position);

/* Copies what a plugin's entry point gave, unless it was built for another ABI. */
ferry_status plugin_accept(const ferry_plugin *given, ferry_plugin *plugin, ferry_error *error);

#endif
