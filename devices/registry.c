#include "devices/registry.h"

#include "base/linked_plugins.h"
#include "devices/host.h"
#include "devices/ranks/transport.h"

#include <string.h>

/* The length of a device's name without its instance number. */
static size_t stem_length(const char *device) {
    size_t length = strlen(device);
    while (length && device[length - 1] >= '0' && device[length - 1] <= '9') {
        length--;
    }
    return length;
}

static const registered_driver *find_loaded(const registry *registry, const char *device) {
    size_t length = stem_length(device);
    for (size_t at = 0; at < registry->drivers.count; at++) {
        const char *name = registry->drivers.items[at]->driver.name;
        if (strlen(name) == length && strncmp(name, device, length) == 0) {
            return registry->drivers.items[at];
        }
    }
    return NULL;
}

static const char *driver_fault(const ferry_driver *driver) {
    const char *name = driver->name;
    if (!name || !*name || stem_length(name) != strlen(name) ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")] || strcmp(name, "npu") == 0 ||
        strcmp(name, "gpu") == 0) {
        return "a name of lower-case letters, digits and _ that ends in no digit, and is not npu "
               "or gpu";
    }
    if (!driver->open || !driver->close || !driver->allocate || !driver->free || !driver->upload ||
        !driver->download) {
        return "open, close, allocate, free, upload and download";
    }
    int kernels = !!driver->supports + !!driver->prepare + !!driver->launch + !!driver->release;
    if (kernels % 4) {
        return "all or none of supports, prepare, launch and release";
    }
    int events = !!driver->create_event + !!driver->destroy_event + !!driver->record_event +
                 !!driver->wait_event + !!driver->queue_wait_event;
    if (events % 5 || (events && !driver->synchronize)) {
        return "synchronize and all five functions of events, or none of the five";
    }
    if ((!!driver->record + !!driver->replay + !!driver->discard) % 3) {
        return "all or none of record, replay and discard";
    }
    if (!driver->allocate_host != !driver->free_host) {
        return "both or neither of allocate_host and free_host";
    }
    return !driver->lock_pages != !driver->unlock_pages
               ? "both or neither of lock_pages and unlock_pages"
               : NULL;
}

static ferry_status add_driver(registry *registry, const ferry_driver *given, const char *file,
                               ferry_error *error) {
    registered_driver *added = ZONE_ARRAY(&registry->zone, registered_driver, 1);
    if (!added) {
        return FAIL_MEMORY(error);
    }
    if (!copy_sized_struct(&added->driver, sizeof added->driver, given)) {
        return FAIL(
            error, FERRY_ERROR_DEVICE,
            "a driver's `struct_size` is not this release's; set it, or rebuild the driver");
    }
    added->file = file;
    const char *fault = driver_fault(&added->driver);
    if (fault) {
        return FAIL(error, FERRY_ERROR_DEVICE, "the driver '%s' needs %s",
                    added->driver.name ? added->driver.name : "", fault);
    }
    if (!find_loaded(registry, added->driver.name) &&
        !VECTOR_PUSH(&registry->zone, &registry->drivers, added)) {
        return FAIL_MEMORY(error);
    }
    return FERRY_OK;
}

static ferry_status add_plugin(registry *registry, const ferry_plugin *plugin, const char *file,
                               ferry_error *error) {
    TRY(op_table_offer(&registry->ops, plugin, file, error));
    for (size_t at = 0; plugin->drivers && at < plugin->driver_count; at++) {
        TRY(add_driver(registry, plugin->drivers[at], file, error));
    }
    return FERRY_OK;
}

static ferry_status load_plugin(registry *registry, const char *file, ferry_error *error) {
    ferry_plugin plugin = {0};
    TRY(plugin_load(&registry->zone, file, &registry->ops.libraries, &plugin, error));
    return add_plugin(registry, &plugin, file, error);
}

/* Fails only when out of memory. */
static ferry_status try_plugin(registry *registry, const char *file, ferry_error *error) {
    zone *zone = &registry->zone;
    ferry_error why;
    file = zone_string(zone, file);
    if (file && load_plugin(registry, file, &why) != FERRY_OK) {
        plugin_problem problem = {
            file, zone_format(zone, "cannot load the plugin %s: %s", file, why.message)};
        (void)VECTOR_PUSH(zone, &registry->problems, problem);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status registry_search(registry *registry, ferry_error *error) {
    if (registry->searched) {
        return FERRY_OK;
    }
    registry->searched = true;
    zone *zone = &registry->zone;
    text_list files = {0};
    if (!plugin_files_in_environment(zone, &files) || !plugin_files_own(zone, &files)) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < files.count; at++) {
        /* That one has no devices, and would load all of MPI. */
        if (!is_transport_file(files.items[at])) {
            TRY(try_plugin(registry, files.items[at], error));
        }
    }
    return FERRY_OK;
}

ferry_status registry_find(registry *registry, const char *device, const registered_driver **found,
                           ferry_error *error) {
    if (!find_loaded(registry, device)) {
        TRY(registry_search(registry, error));
    }
    *found = find_loaded(registry, device);
    return FERRY_OK;
}

ferry_status registry_open(registry *registry, const op_table *known, const ferry_options *options,
                           const ferry_hooks *hooks, ferry_error *error) {
    *registry = (struct registry){.zone.hooks = hooks, .ops.zone = &registry->zone};
    for (size_t at = 0; known && at < known->custom.count; at++) {
        if (!VECTOR_PUSH(&registry->zone, &registry->ops.custom, known->custom.items[at])) {
            return FAIL_MEMORY(error);
        }
    }
    TRY(op_table_add_all(&registry->ops, options->custom_ops, options->custom_op_count, NULL, 0,
                         error));
    TRY(add_driver(registry, &cpu_driver, NULL, error));
    for (size_t at = 0; at < options->driver_count; at++) {
        TRY(add_driver(registry, options->drivers[at], NULL, error));
    }
    for (size_t at = 0; at < options->plugin_count; at++) {
        TRY(try_plugin(registry, options->plugins[at] ? options->plugins[at] : "", error));
    }
    const ferry_plugin *given = NULL;
    for (size_t position = 0; (given = linked_plugins_next(&position));) {
        ferry_plugin linked;
        TRY(plugin_accept(given, &linked, error));
        TRY(add_plugin(registry, &linked, NULL, error));
    }
    return FERRY_OK;
}

void registry_close(registry *registry) {
    op_table_close(&registry->ops);
    zone_release(&registry->zone);
    *registry = (struct registry){0};
}
