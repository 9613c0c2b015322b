#include "devices/shared/loader.h"

#include <dlfcn.h>
#include <string.h>

static ferry_status bind_symbols(void *library, const char *file, const vendor_symbol *symbols,
                                 void *table, ferry_error *error) {
    for (; symbols->name; symbols++) {
        void *function = dlsym(library, symbols->name);
        if (!function) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s is too old: it lacks %s", file,
                        symbols->name);
        }
        memcpy((char *)table + symbols->offset, &function, sizeof function);
    }
    return FERRY_OK;
}

ferry_status vendor_load(const char *const *files, const vendor_symbol *symbols, void *table,
                         ferry_error *error) {
    for (const char *const *file = files; *file; file++) {
        void *library = dlopen(*file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (library) {
            ferry_status status = bind_symbols(library, *file, symbols, table, error);
            dlclose(library);
            return status;
        }
        const char *why = dlerror();
        if (file == files) {
            error_format(error, FERRY_ERROR_UNSUPPORTED, "%s", why ? why : *file);
        }
    }
    return FERRY_ERROR_UNSUPPORTED;
}
