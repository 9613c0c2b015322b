/* Tensors lie in Ferry's own blocks, or in the provider's memory where it has one. Copies to and
 * from the latter are runs of a model that passes bytes through, which needs no vendor's API. */
#include "devices/ort/device.h"

#include "devices/ort/algebra.h"

#include <stdlib.h>

ferry_status ort_use_own_memory(ferry_device *device, const char *name, ferry_error *error) {
    ort_model model = {.zone = &device->zone};
    ort_value input = ort_input(&model, FERRY_U8, SHAPE_OF(-1));
    device->copier_input = input.name;
    device->copier_output = ort_output(&model, input).name;
    size_t size = 0;
    const void *bytes = ort_serialize(&model, &size);
    if (!bytes) {
        return FAIL_MEMORY(error);
    }
    TRY(ort_session_open(device, bytes, size, NULL, &device->copier, error));
    const char *ordinal = ort_pairs_find(&device->pairs, "device_id");
    const ort_api *api = &device->api;
    ORT_TRY(api, CreateMemoryInfo(name, ORT_DEVICE_ALLOCATOR,
                                  ordinal ? (int)strtol(ordinal, NULL, 10) : 0, ORT_DEFAULT_MEMORY,
                                  &device->own_memory));
    ORT_TRY(api, CreateAllocator(device->copier.session, device->own_memory, &device->allocator));
    return FERRY_OK;
}

void ort_leave_own_memory(ferry_device *device) {
    if (device->allocator) {
        device->api.ReleaseAllocator(device->allocator);
    }
    if (device->own_memory) {
        device->api.ReleaseMemoryInfo(device->own_memory);
    }
    ort_session_close(device, &device->copier);
    device->allocator = NULL;
    device->own_memory = NULL;
}

const OrtMemoryInfo *ort_tensor_memory(const ferry_device *device) {
    return device->own_memory ? device->own_memory : device->host_memory;
}

/* ---- Blocks ---- */

ferry_status ort_share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                       ferry_error *error) {
    (void)size;
    *memory = device->host->allocate(device->host, sizeof **memory);
    if (!*memory) {
        return FAIL_MEMORY(error);
    }
    **memory = (ferry_memory){block, true};
    return FERRY_OK;
}

ferry_status ort_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                          ferry_error *error) {
    const ort_api *api = &device->api;
    void *bytes = NULL;
    TRY(ort_share(device, NULL, size, memory, error));
    if (size <= (size_t)MAX_TENSOR_SIZE && device->allocator) {
        (void)ort_check(api, api->AllocatorAlloc(device->allocator, size, &bytes),
                        FERRY_ERROR_MEMORY, error);
    } else if (size <= (size_t)MAX_TENSOR_SIZE) {
        bytes = device->host->allocate(device->host, size);
    }
    if (!bytes) {
        ort_free(device, *memory);
        *memory = NULL;
        return FAIL(error, FERRY_ERROR_MEMORY, "there is no room for %zu bytes", size);
    }
    **memory = (ferry_memory){bytes, false};
    return FERRY_OK;
}

void ort_free(ferry_device *device, ferry_memory *memory) {
    const ort_api *api = &device->api;
    if (!memory->borrowed && device->allocator) {
        ferry_error ignored;
        (void)ort_check(api, api->AllocatorFree(device->allocator, memory->bytes),
                        FERRY_ERROR_DEVICE, &ignored);
    } else if (!memory->borrowed) {
        device->host->free(device->host, memory->bytes);
    }
    device->host->free(device->host, memory);
}

/* ---- Copies ---- */

static ferry_status copy_between(ferry_device *device, const OrtMemoryInfo *to_memory, void *to,
                                 const OrtMemoryInfo *from_memory, const void *from, size_t size,
                                 ferry_error *error) {
    if (size == 0) {
        return FERRY_OK;
    }
    if (!device->own_memory) {
        memcpy(to, from, size);
        return FERRY_OK;
    }
    ort_value value = {device->copier_input, FERRY_U8, SHAPE_OF((int64_t)size), .computed = false};
    TRY(ort_session_bind(device, &device->copier, &value, false, from_memory, (void *)from, error));
    value.name = device->copier_output;
    TRY(ort_session_bind(device, &device->copier, &value, true, to_memory, to, error));
    return ort_session_run(device, &device->copier, error);
}

ferry_status ort_copy(ferry_device *device, void *to, void *from, size_t size, ferry_error *error) {
    return copy_between(device, device->own_memory, to, device->own_memory, from, size, error);
}

ferry_status ort_upload(ferry_device *device, const ferry_binding *to, const void *from,
                        ferry_error *error) {
    return copy_between(device, device->own_memory, to->memory->bytes + to->offset,
                        device->host_memory, from, to->size, error);
}

ferry_status ort_download(ferry_device *device, void *to, const ferry_binding *from,
                          ferry_error *error) {
    return copy_between(device, device->host_memory, to, device->own_memory,
                        from->memory->bytes + from->offset, from->size, error);
}
