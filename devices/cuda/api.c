#include "devices/cuda/api.h"

#include "devices/shared/loader.h"

#include <stdio.h>

#define CUDA_SYMBOL(name, suffix, parameters) {#name #suffix, offsetof(cuda_api, name)},

ferry_status cuda_load_driver(cuda_api *api, ferry_error *error) {
    static const char *const files[] = {"libcuda.so.1", NULL};
    static const vendor_symbol symbols[] = {CUDA_FUNCTIONS(CUDA_SYMBOL){0}};
    if (vendor_load(files, symbols, api, error) != FERRY_OK) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "no NVIDIA driver: %s", error->message);
    }
    return FERRY_OK;
}

/* NVIDIA's own installer does not always tell the dynamic linker where the toolkit is. */
static ferry_status load_from_toolkit(const char *stem, int major, const char *minor,
                                      const vendor_symbol *symbols, cuda_api *api,
                                      ferry_error *error) {
    char plain[32];
    char installed[64];
    (void)snprintf(plain, sizeof plain, "%s.so.%d%s", stem, major, minor);
    (void)snprintf(installed, sizeof installed, "/usr/local/cuda/lib64/%s", plain);
    return vendor_load((const char *const[]){plain, installed, NULL}, symbols, api, error);
}

ferry_status cuda_load_nvrtc(cuda_api *api, int major, ferry_error *error) {
    static const vendor_symbol symbols[] = {NVRTC_FUNCTIONS(CUDA_SYMBOL){0}};
    /* Every release from 11.2 to 11.8 has the one name. */
    return load_from_toolkit("libnvrtc", major, major == 11 ? ".2" : "", symbols, api, error);
}

ferry_status cuda_load_cublas(cuda_api *api, int major, ferry_error *error) {
    static const vendor_symbol symbols[] = {CUBLAS_FUNCTIONS(CUDA_SYMBOL){0}};
    return load_from_toolkit("libcublas", major, "", symbols, api, error);
}
