#include "base/linked_plugins.h"

#include "base/hooks.h"

typedef const ferry_plugin *(*entry_point)(void);

/* The linker marks the ends of the section that plugin.h fills. Without one, both are NULL. */
extern const entry_point section_start[] __asm__("__start_ferry_plugins") __attribute__((weak));
extern const entry_point section_stop[] __asm__("__stop_ferry_plugins") __attribute__((weak));

/* Each of a plugin's files lists its entry point. */
static bool is_repeat(size_t position) {
    size_t first = 0;
    while (section_start[first] != section_start[position]) {
        first++;
    }
    return first < position;
}

const ferry_plugin *linked_plugins_next(size_t *position) {
    size_t count = ((uintptr_t)section_stop - (uintptr_t)section_start) / sizeof(entry_point);
    while (*position < count && is_repeat(*position)) {
        ++*position;
    }
    return *position < count ? section_start[(*position)++]() : NULL;
}

ferry_status plugin_accept(const ferry_plugin *given, ferry_plugin *plugin, ferry_error *error) {
    if (given && given->abi_version && given->abi_version != FERRY_ABI_VERSION) {
        return FAIL(error, FERRY_ERROR_DEVICE,
                    "the plugin was built for ABI version %u, and Ferry " FERRY_VERSION
                    " has version %d; rebuild it with this release's headers",
                    (unsigned)given->abi_version, FERRY_ABI_VERSION);
    }
    return copy_sized_struct(plugin, sizeof *plugin, given) && plugin->abi_version
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DEVICE,
                      "ferry_plugin_entry must give a plugin with its `struct_size` and "
                      "`abi_version`");
}
