/* What a provider has compiled or answered, kept on disk. A key is the whole model, weights and
 * all, behind all else that could change the outcome. */
#include "devices/ort/device.h"

#include <link.h>
#include <sys/stat.h>
#include <sys/utsname.h>

/* ---- Keys ---- */

static void add_to_identity(ferry_device *device, const char *line) {
    if (!device->zone.failed) {
        device->identity = zone_format(&device->zone, "%s%s\n", device->identity, line);
    }
}

/* Which libraries a vendor's compiler lies in is its own affair, so every one counts. */
static int add_library(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    ferry_device *device = context;
    struct stat about;
    if (stat(library->dlpi_name, &about) == 0) {
        add_to_identity(device,
                        zone_format(&device->zone, "%s %lld %lld.%ld", basename(library->dlpi_name),
                                    (long long)about.st_size, (long long)about.st_ctim.tv_sec,
                                    about.st_ctim.tv_nsec));
    }
    return 0;
}

ferry_status ort_find_identity(ferry_device *device, ferry_error *error) {
    struct utsname system;
    if (!device->cache.folder || uname(&system) != 0) {
        device->cache.folder = NULL;
        return FERRY_OK;
    }
    /* Machines may share a home folder, and a kernel brings its own drivers. */
    zone *zone = &device->zone;
    device->identity = zone_format(zone, "%s %s %s\n%s %s\n", system.nodename, system.release,
                                   system.version, device->api.version, device->provider.name);
    for (size_t at = 0; at < device->pairs.keys.count; at++) {
        add_to_identity(device, zone_format(zone, "%s=%s", device->pairs.keys.items[at],
                                            device->pairs.values.items[at]));
    }
    (void)dl_iterate_phdr(add_library, device);
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static cache_bytes key_of(const ferry_device *device, const char *kind, cache_bytes subject,
                          zone *zone) {
    const char *head =
        device->cache.folder ? zone_format(zone, "%s%s", device->identity, kind) : NULL;
    size_t length = head ? strlen(head) + 1 : 0;
    char *key = head ? ZONE_ARRAY(zone, char, length + subject.size) : NULL;
    if (key) {
        memcpy(key, head, length);
        memcpy(key + length, subject.data, subject.size);
    }
    return (cache_bytes){key, length + subject.size};
}

/* ---- Entries ---- */

cache_bytes ort_recall(ferry_device *device, const char *kind, cache_bytes subject, zone *zone) {
    cache_bytes key = key_of(device, kind, subject, zone);
    cache_bytes kept = key.data ? cache_read(&device->cache, key, zone) : (cache_bytes){0};
    zone_discard(zone, key.data, key.size);
    return kept;
}

void ort_keep(ferry_device *device, const char *kind, cache_bytes subject, cache_bytes kept,
              zone *zone) {
    cache_bytes key = key_of(device, kind, subject, zone);
    ferry_error why;
    if (key.data && cache_write(&device->cache, key, kept, zone, &why) == FERRY_ERROR_FILE &&
        !device->told_of_cache) {
        device->told_of_cache = true;
        log_message(&device->hooks, FERRY_LOG_INFO, "ort will compile again next time: %s",
                    why.message);
    }
}

ferry_status ort_session_obtain(ferry_device *device, cache_bytes model, zone *scratch,
                                ort_session *session, ferry_error *error) {
    cache_bytes compiled = ort_recall(device, "compiled", model, scratch);
    if (compiled.size &&
        ort_session_open(device, compiled.data, compiled.size, NULL, session, error) == FERRY_OK) {
        return FERRY_OK;
    }
    ort_session_close(device, session);
    const char *draft = cache_draft_path(&device->cache, scratch);
    if (draft) {
        ferry_status status =
            ort_session_open(device, model.data, model.size, draft, session, error);
        compiled = cache_take_draft(draft, scratch);
        if (status == FERRY_OK) {
            if (compiled.size) {
                ort_keep(device, "compiled", model, compiled, scratch);
            }
            return FERRY_OK;
        }
        /* It may be only the file that failed. */
        ort_session_close(device, session);
    }
    return ort_session_open(device, model.data, model.size, NULL, session, error);
}
