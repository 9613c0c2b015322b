#include "devices/ort/api.h"

#include "devices/shared/loader.h"

#include <stdlib.h>

enum {
    /* Of 1.x, and so the versions of the table. */
    OLDEST_RELEASE = 20,
    OLDEST_WITH_PLUGINS = 23
};

typedef void (*any_function)(void);

typedef struct entrance {
    const any_function *(*table)(uint32_t version);
    const char *(*version)(void);
} entrance;

/* Asked for a table that it lacks, the library would print. */
static bool is_at_least(const char *version, long minor) {
    char *rest = NULL;
    long major = strtol(version, &rest, 10);
    return major > 1 || (major == 1 && *rest == '.' && strtol(rest + 1, NULL, 10) >= minor);
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name takes none */
#define ORT_FILL(slot, result, name, parameters) api->name = (__typeof__(api->name))table[slot];

ferry_status ort_load(const char *file, ort_api *api, ferry_error *error) {
    static const char *const usual[] = {"libonnxruntime.so.1", "libonnxruntime.so", NULL};
    static const vendor_symbol symbols[] = {{"OrtGetApiBase", 0}, {0}};
    const char *const named[] = {file, NULL};
    const entrance *(*enter)(void) = NULL;
    if (vendor_load(file ? named : usual, symbols, (void *)&enter, error) != FERRY_OK) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "no ONNX Runtime: %s%s", error->message,
                    file ? "" : "; name its library with the option ort.library=PATH");
    }
    api->version = enter()->version();
    uint32_t release =
        is_at_least(api->version, OLDEST_WITH_PLUGINS) ? OLDEST_WITH_PLUGINS : OLDEST_RELEASE;
    const any_function *table = is_at_least(api->version, release) ? enter()->table(release) : NULL;
    if (!table) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "ONNX Runtime is %s, and 1.%d or later is needed", api->version,
                    OLDEST_RELEASE);
    }
    ORT_FUNCTIONS(ORT_FILL)
    if (release == OLDEST_WITH_PLUGINS) {
        ORT_PLUGIN_FUNCTIONS(ORT_FILL)
    }
    return FERRY_OK;
}

ferry_status ort_check(const ort_api *api, OrtStatus *result, ferry_status status,
                       ferry_error *error) {
    if (!result) {
        return FERRY_OK;
    }
    error_format(error, status, "%s", api->GetErrorMessage(result));
    api->ReleaseStatus(result);
    for (char *at = error->message; (at = strpbrk(at, "\r\n"));) {
        *at = at[1] ? ' ' : '\0';
    }
    return status;
}
