/* Finding drivers and custom ops: those that are linked in, and those in plugins. */
#ifndef FERRY_DEVICES_REGISTRY_H
#define FERRY_DEVICES_REGISTRY_H

#include "graph/custom.h"

#include <ferry/executor.h>

typedef struct registered_driver {
    ferry_driver driver;
    const char *file; /* NULL if it is linked in */
} registered_driver;

typedef struct plugin_problem {
    const char *file;
    const char *message; /* names the file */
} plugin_problem;

typedef struct registry {
    zone zone;
    VECTOR(registered_driver *) drivers; /* the first of each name */
    VECTOR(plugin_problem) problems;
    op_table ops; /* it also keeps the plugins loaded */
    bool searched;
} registry;

/* Registers the CPU, and the drivers, ops and plugin files that the options name. A plugin that
 * does not load is only noted among the problems. `known` is NULL, or a program's ops, which come
 * first and must outlive the registry. It must not move. Close it even after a failure. */
ferry_status registry_open(registry *registry, const op_table *known, const ferry_options *options,
                           const ferry_hooks *hooks, ferry_error *error);
/* Adds the plugins in FERRY_PLUGIN_PATH and Ferry's own, once. */
ferry_status registry_search(registry *registry, ferry_error *error);
/* Finds the driver of a device such as "simnpu2", searching if need be. `*found` may be NULL. */
ferry_status registry_find(registry *registry, const char *device, const registered_driver **found,
                           ferry_error *error);
/* Unloads the plugins. */
void registry_close(registry *registry);

#endif
