/* Blocks, their views, and copies. */
#include "devices/opencl/memory.h"

#include "base/map.h"

#include <string.h>

enum {
    MOST_VIEWS = 16384,
    LEAST_FLUSHED_UPLOAD = 256 << 10 /* bytes */
};

static size_t buffer_size(const ferry_device *device) {
    return (size_t)device->gpu.limits.largest_buffer;
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static ferry_status check_allocation(cl_int result, ferry_error *error) {
    ferry_status status = opencl_check(result, "making the buffer", error);
    bool full = result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_RESOURCES ||
                result == CL_OUT_OF_HOST_MEMORY || result == CL_INVALID_BUFFER_SIZE;
    if (full) {
        return FAIL(error, FERRY_ERROR_MEMORY, "%s", error->message);
    }
    return status;
}

static ferry_status add_buffers(ferry_device *device, cl_mem_flags flags, ferry_memory *memory,
                                ferry_error *error) {
    for (size_t start = 0, size = 0; start < memory->size; start += size) {
        size = smaller(memory->size - start, buffer_size(device));
        if (!VECTOR_PUSH(&memory->zone, &memory->buffers, NULL)) {
            return FAIL_MEMORY(error);
        }
        cl_int result = CL_SUCCESS;
        cl_mem buffer =
            device->cl.CreateBuffer(device->context, CL_MEM_READ_WRITE | flags, size,
                                    memory->host ? memory->host + start : NULL, &result);
        memory->buffers.items[memory->buffers.count - 1] = buffer;
        /* Many drivers find the memory only at a buffer's first use, too late to move work away. */
        if (result == CL_SUCCESS && !flags) {
            result = device->cl.EnqueueWriteBuffer(device->queues[FERRY_QUEUE_COMPUTE], buffer,
                                                   CL_TRUE, 0, 1, "", 0, NULL, NULL);
        }
        TRY(check_allocation(result, error));
    }
    return FERRY_OK;
}

ferry_status opencl_create_block(ferry_device *device, cl_mem_flags flags, char *host, size_t size,
                                 ferry_memory **memory, ferry_error *error) {
    zone zone = {.hooks = &device->gpu.hooks};
    size_t view_count = smaller(MOST_VIEWS, 4 * (size / device->gpu.limits.alignment + 1));
    ferry_memory *made = ZONE_ARRAY(&zone, ferry_memory, 1);
    opencl_view *views = ZONE_ARRAY(&zone, opencl_view, view_count);
    if (!made || !views) {
        zone_release(&zone);
        return FAIL_MEMORY(error);
    }
    *made = (ferry_memory){zone, size, .views = views, .view_count = view_count, .host = host};
    ferry_status status = add_buffers(device, flags, made, error);
    if (status != FERRY_OK) {
        opencl_destroy_block(device, made);
        return status;
    }
    *memory = made;
    return FERRY_OK;
}

void opencl_destroy_block(ferry_device *device, ferry_memory *memory) {
    opencl_release_views(device, memory->views, memory->view_count);
    for (size_t at = 0; at < memory->pieces.count; at++) {
        opencl_release_views(device, &memory->pieces.items[at].view, 1);
    }
    for (size_t at = 0; at < memory->buffers.count; at++) {
        opencl_release_views(device, &(opencl_view){.buffer = memory->buffers.items[at]}, 1);
    }
    zone zone = memory->zone;
    zone_release(&zone);
}

ferry_status opencl_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    if (size > device->gpu.capacity) {
        return FAIL(error, FERRY_ERROR_MEMORY, "that is more than the device has");
    }
    TRY(opencl_start(device, error));
    TRY(gpu_library_build(&device->gpu, error));
    return opencl_create_block(device, 0, NULL, size, memory, error);
}

/* ---- Views ---- */

ferry_status opencl_create_view(ferry_device *device, const ferry_memory *memory, opencl_view *view,
                                ferry_error *error) {
    cl_buffer_region region = {view->start % buffer_size(device), view->end - view->start};
    cl_int result = CL_SUCCESS;
    view->buffer =
        device->cl.CreateSubBuffer(memory->buffers.items[view->start / buffer_size(device)], 0,
                                   CL_BUFFER_CREATE_TYPE_REGION, &region, &result);
    return opencl_check(result, "clCreateSubBuffer", error);
}

ferry_status opencl_view_of(ferry_device *device, ferry_memory *memory, size_t offset, size_t size,
                            opencl_view *view, ferry_error *error) {
    const size_t range[] = {offset - offset % device->gpu.limits.alignment, offset + size};
    if (2 * memory->views_taken >= memory->view_count) {
        opencl_release_views(device, memory->views, memory->view_count);
        memset(memory->views, 0, memory->view_count * sizeof *memory->views);
        memory->views_taken = 0;
    }
    size_t slot = (size_t)(hash_bytes(range, sizeof range) % memory->view_count);
    opencl_view *kept = &memory->views[slot];
    while (kept->buffer && (kept->start != range[0] || kept->end != range[1])) {
        kept = &memory->views[++slot % memory->view_count];
    }
    if (!kept->buffer) {
        *kept = (opencl_view){NULL, range[0], range[1]};
        TRY(opencl_create_view(device, memory, kept, error));
        memory->views_taken++;
    }
    TRY(CL(device, error, RetainMemObject, kept->buffer));
    *view = *kept;
    return FERRY_OK;
}

void opencl_release_views(ferry_device *device, const opencl_view *views, size_t count) {
    for (size_t at = 0; at < count; at++) {
        if (views[at].buffer) {
            (void)device->cl.ReleaseMemObject(views[at].buffer);
        }
    }
}

/* ---- Copies ---- */

/* Downloads to `to`, or else uploads from `from`. */
static ferry_status copy(ferry_device *device, const ferry_binding *bytes, char *to,
                         const char *from, ferry_error *error) {
    for (size_t done = 0, size = 0; done < bytes->size; done += size) {
        size_t offset = bytes->offset + done;
        size = smaller(bytes->size - done, buffer_size(device) - offset % buffer_size(device));
        opencl_view view;
        TRY(opencl_view_of(device, bytes->memory, offset, size, &view, error));
        ferry_status status =
            to ? CL(device, error, EnqueueReadBuffer, device->queues[FERRY_QUEUE_DOWNLOAD],
                    view.buffer, CL_FALSE, offset - view.start, size, to + done, 0, NULL, NULL)
               : CL(device, error, EnqueueWriteBuffer, device->queues[FERRY_QUEUE_UPLOAD],
                    view.buffer, CL_FALSE, offset - view.start, size, from + done, 0, NULL, NULL);
        opencl_release_views(device, &view, 1);
        TRY(status);
    }
    return FERRY_OK;
}

ferry_status opencl_upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    TRY(copy(device, to, NULL, from, error));
    /* A driver may hold a command back until its queue is flushed, which would stall the link. */
    return to->size < LEAST_FLUSHED_UPLOAD
               ? FERRY_OK
               : CL(device, error, Flush, device->queues[FERRY_QUEUE_UPLOAD]);
}

ferry_status opencl_download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    return copy(device, from, to, NULL, error);
}
