#include "devices/cuda/api.h"

#include "base/zone.h"
#include "devices/shared/loader.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define CUDA_SYMBOL(name, suffix, parameters) {#name #suffix, offsetof(cuda_api, name)},

ferry_status cuda_load_driver(cuda_api *api, ferry_error *error) {
    static const char *const files[] = {"libcuda.so.1", NULL};
    static const vendor_symbol symbols[] = {CUDA_FUNCTIONS(CUDA_SYMBOL){0}};
    if (vendor_load(files, symbols, api, error) != FERRY_OK) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "no NVIDIA driver: %s", error->message);
    }
    return FERRY_OK;
}

/* ---- The toolkit ---- */

typedef struct toolkit_library {
    const char *name;
    const char *companion; /* a pattern for what it opens by name, from its own folder; or NULL */
    const vendor_symbol *symbols;
} toolkit_library;

/* The dynamic linker does not look beside a library for what that opens later, but it does find
 * what is loaded already. */
static void load_companions(const char *library, const char *companion) {
    char pattern[PATH_MAX];
    glob_t found = {0};
    (void)snprintf(pattern, sizeof pattern, "%.*s/%s", (int)(strrchr(library, '/') - library),
                   library, companion);
    (void)glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t at = 0; at < found.gl_pathc; at++) {
        (void)vendor_load((const char *const[]){found.gl_pathv[at], NULL},
                          (const vendor_symbol[]){{0}}, NULL, NULL);
    }
    globfree(&found);
}

/* As NVIDIA's installer, conda and pip lay it out under the folder that `length` bytes name. */
static bool load_under(const char *root, size_t length, const char *suffix,
                       const toolkit_library *library, cuda_api *api) {
    if (!root || root[0] != '/') {
        return false;
    }
    char pattern[PATH_MAX];
    glob_t found = {0};
    (void)snprintf(pattern, sizeof pattern,
                   "%.*s%s/{lib64,lib,lib/python3*/*-packages/nvidia/*/lib}/%s", (int)length, root,
                   suffix, library->name);
    (void)glob(pattern, GLOB_BRACE, NULL, &found);
    bool loaded = false;
    for (size_t at = 0; at < found.gl_pathc && !loaded; at++) {
        const char *const files[] = {found.gl_pathv[at], NULL};
        loaded = vendor_load(files, library->symbols, api, NULL) == FERRY_OK;
        if (loaded && library->companion) {
            load_companions(files[0], library->companion);
        }
    }
    globfree(&found);
    return loaded;
}

/* A virtual environment, and conda's, show themselves by their `bin` in PATH. */
static ferry_status load_from_toolkit(toolkit_library library, cuda_api *api, ferry_error *error) {
    ferry_status status =
        vendor_load((const char *const[]){library.name, NULL}, library.symbols, api, error);
    const char *const roots[] = {secure_getenv("CUDA_HOME"), "/usr/local/cuda"};
    bool loaded = status == FERRY_OK;
    for (size_t at = 0; at < COUNT_OF(roots) && !loaded; at++) {
        loaded = roots[at] && load_under(roots[at], strlen(roots[at]), "", &library, api);
    }
    for (const char *path = secure_getenv("PATH"); path && *path && !loaded;) {
        size_t length = strcspn(path, ":");
        loaded = load_under(path, length, "/..", &library, api);
        path += length + (path[length] == ':');
    }
    return loaded ? FERRY_OK : status;
}

ferry_status cuda_load_nvrtc(cuda_api *api, int major, ferry_error *error) {
    static const vendor_symbol symbols[] = {NVRTC_FUNCTIONS(CUDA_SYMBOL){0}};
    char name[32], builtins[48];
    /* Every release from 11.2 to 11.8 has the one name. */
    (void)snprintf(name, sizeof name, "libnvrtc.so.%d%s", major, major == 11 ? ".2" : "");
    (void)snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.*", major);
    return load_from_toolkit((toolkit_library){name, builtins, symbols}, api, error);
}

ferry_status cuda_load_cublas(cuda_api *api, int major, ferry_error *error) {
    static const vendor_symbol symbols[] = {CUBLAS_FUNCTIONS(CUDA_SYMBOL){0}};
    char name[32];
    (void)snprintf(name, sizeof name, "libcublas.so.%d", major);
    return load_from_toolkit((toolkit_library){name, NULL, symbols}, api, error);
}

ferry_status cuda_load_cudnn(cuda_api *api, ferry_error *error) {
    static const vendor_symbol symbols[] = {CUDNN_FUNCTIONS(CUDA_SYMBOL)
                                                CUDA_SYMBOL(cudnnGetCudartVersion, , ){0}};
    /* Some builds do not look for their parts in their own folder. Each follows those it needs. */
    const char *parts = "libcudnn_{graph,ops,cnn,heuristic,engines_*}.so.9";
    return load_from_toolkit((toolkit_library){"libcudnn.so.9", parts, symbols}, api, error);
}
