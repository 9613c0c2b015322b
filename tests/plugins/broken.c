/* A plugin with one fault, chosen when it is compiled. */
#include <ferry/plugin.h>

#if defined(FAULT_no_entry)
FERRY_API int ferry_plugin_entrance(void);
int ferry_plugin_entrance(void) {
    return 0;
}
#else
void vendor_runtime_start(void);

const ferry_plugin *ferry_plugin_entry(void) {
#if defined(FAULT_undefined_symbol)
    vendor_runtime_start();
#endif
#if defined(FAULT_older_abi)
    static const ferry_plugin plugin = {sizeof plugin, 1, NULL, 0};
#else
    static const ferry_plugin plugin = {sizeof plugin, FERRY_ABI_VERSION + 1, NULL, 0};
#endif
    return &plugin;
}
#endif
