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

bool linked_plugins_next(size_t *position, ferry_plugin *plugin) {
    size_t count = ((uintptr_t)section_stop - (uintptr_t)section_start) / sizeof(entry_point);
    while (*position < count && is_repeat(*position)) {
        ++*position;
    }
    if (*position >= count) {
        return false;
    }
    (void)copy_sized_struct(plugin, sizeof *plugin, section_start[(*position)++]());
    return true;
}
