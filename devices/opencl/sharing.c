/* Blocks that the host works in too. Its bytes are mapped for as long as it has them.
 *
 * OpenCL unmaps only the very range that it mapped, and Ferry's ranges split and merge. So a block
 * is cut into pieces, at the ends of all ranges, and each piece is mapped by itself. */
#include "devices/opencl/memory.h"

#include "base/layout.h"

#include <string.h>

/* The piece that holds this byte. */
static size_t piece_at(const ferry_memory *memory, size_t offset) {
    size_t low = 0;
    for (size_t high = memory->pieces.count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        *(memory->pieces.items[middle].view.start <= offset ? &low : &high) = middle;
    }
    return low;
}

static ferry_status cut_at(ferry_device *device, ferry_memory *memory, size_t offset,
                           ferry_error *error) {
    size_t index = piece_at(memory, offset);
    shared_piece whole = memory->pieces.items[index];
    if (offset == whole.view.start || offset >= memory->size) {
        return FERRY_OK;
    }
    if (whole.mapped) {
        return FAIL(error, FERRY_ERROR_DEVICE, "the range was not announced");
    }
    if (!VECTOR_PUSH(&memory->zone, &memory->pieces, whole)) {
        return FAIL_MEMORY(error);
    }
    shared_piece *pieces = &memory->pieces.items[index];
    memmove(pieces + 1, pieces, (memory->pieces.count - 1 - index) * sizeof *pieces);
    pieces[0].view = (opencl_view){NULL, whole.view.start, offset};
    pieces[1].view = (opencl_view){NULL, offset, whole.view.end};
    opencl_release_views(device, &whole.view, 1);
    return FERRY_OK;
}

static ferry_status cut_around(ferry_device *device, const ferry_binding *bytes,
                               ferry_error *error) {
    TRY(cut_at(device, bytes->memory, bytes->offset, error));
    return cut_at(device, bytes->memory,
                  align_up(bytes->offset + bytes->size, device->gpu.limits.alignment), error);
}

/* OpenCL promises the address only of memory that the host gave, so it is checked each time. The
 * first map of a block that the device allocated says where that is. */
static ferry_status map_piece(ferry_device *device, ferry_memory *memory, shared_piece *piece,
                              ferry_error *error) {
    opencl_view *view = &piece->view;
    TRY(view->buffer ? FERRY_OK : opencl_create_view(device, memory, view, error));
    cl_command_queue queue = device->queues[FERRY_QUEUE_DOWNLOAD];
    cl_int result = CL_SUCCESS;
    char *bytes =
        device->cl.EnqueueMapBuffer(queue, view->buffer, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                    view->end - view->start, 0, NULL, NULL, &result);
    TRY(opencl_check(result, "clEnqueueMapBuffer", error));
    memory->host = memory->host ? memory->host : bytes;
    if (bytes != memory->host + view->start) {
        (void)device->cl.EnqueueUnmapMemObject(queue, view->buffer, bytes, 0, NULL, NULL);
        return FAIL(error, FERRY_ERROR_DEVICE, "the driver mapped the block at another address");
    }
    return FERRY_OK;
}

static ferry_status map_or_unmap(ferry_device *device, const ferry_binding *bytes, bool to_host,
                                 ferry_error *error) {
    ferry_memory *memory = bytes->memory;
    if (!bytes->size) {
        return FERRY_OK;
    }
    TRY(cut_around(device, bytes, error));
    size_t last = piece_at(memory, bytes->offset + bytes->size - 1);
    for (size_t at = piece_at(memory, bytes->offset); at <= last; at++) {
        shared_piece *piece = &memory->pieces.items[at];
        if (piece->mapped != to_host) {
            TRY(to_host
                    ? map_piece(device, memory, piece, error)
                    : CL(device, error, EnqueueUnmapMemObject, device->queues[FERRY_QUEUE_UPLOAD],
                         piece->view.buffer, memory->host + piece->view.start, 0, NULL, NULL));
            piece->mapped = to_host;
        }
    }
    return FERRY_OK;
}

ferry_status opencl_map(ferry_device *device, const ferry_binding *bytes, ferry_error *error) {
    return map_or_unmap(device, bytes, true, error);
}

ferry_status opencl_unmap(ferry_device *device, const ferry_binding *bytes, ferry_error *error) {
    return map_or_unmap(device, bytes, false, error);
}

static ferry_status map_or_unmap_whole(ferry_device *device, ferry_memory *memory, bool to_host,
                                       ferry_error *error) {
    TRY(opencl_finish(device, error));
    TRY(map_or_unmap(device, &(ferry_binding){memory, 0, memory->size, 0}, to_host, error));
    return opencl_finish(device, error);
}

ferry_status opencl_announce_ranges(ferry_device *device, const ferry_binding *ranges, size_t count,
                                    ferry_error *error) {
    TRY(map_or_unmap_whole(device, ranges->memory, false, error));
    for (size_t at = 0; at < count; at++) {
        TRY(cut_around(device, &ranges[at], error));
    }
    return map_or_unmap_whole(device, ranges->memory, true, error);
}

/* ---- A block's life ---- */

/* The host may free the bytes next, so nothing may still be using them. */
static void close_block(ferry_device *device, ferry_memory *memory) {
    ferry_error ignored;
    if (memory->pieces.count) {
        (void)map_or_unmap_whole(device, memory, false, &ignored);
    }
    (void)opencl_finish(device, &ignored);
    opencl_destroy_block(device, memory);
}

/* The host has all of it. */
static ferry_status open_block(ferry_device *device, char *host, size_t size, ferry_memory **memory,
                               ferry_error *error) {
    ferry_memory *made = NULL;
    TRY(opencl_create_block(device, host ? CL_MEM_USE_HOST_PTR : CL_MEM_ALLOC_HOST_PTR, host, size,
                            &made, error));
    ferry_status status =
        VECTOR_PUSH(&made->zone, &made->pieces, (shared_piece){{NULL, 0, size}, false})
            ? FERRY_OK
            : FAIL_MEMORY(error);
    for (size_t at = 1; at < made->buffers.count && status == FERRY_OK; at++) {
        status = cut_at(device, made, at * (size_t)device->gpu.limits.largest_buffer, error);
    }
    status = status == FERRY_OK ? map_or_unmap_whole(device, made, true, error) : status;
    if (status != FERRY_OK) {
        close_block(device, made);
        return status;
    }
    *memory = made;
    return FERRY_OK;
}

static ferry_memory **find_host_block(ferry_device *device, const void *bytes) {
    ferry_memory **link = &device->host_blocks;
    while (*link && (*link)->host != bytes) {
        link = &(*link)->next_host_block;
    }
    return link;
}

/* Some GPUs, Mali among them, copy memory that the host gave at each map and unmap, but not this.
 * It serves only where its pieces keep their addresses, which two of them are tried for. */
ferry_status opencl_allocate_host(ferry_device *device, size_t size, size_t alignment, void **block,
                                  ferry_error *error) {
    TRY(opencl_start(device, error));
    ferry_memory *memory = NULL;
    if (size > device->gpu.limits.largest_buffer ||
        open_block(device, NULL, size, &memory, error) != FERRY_OK) {
        return FERRY_ERROR_UNSUPPORTED;
    }
    if ((uintptr_t)memory->host % alignment ||
        opencl_announce_ranges(device, &(ferry_binding){memory, 0, alignment, 0}, 1, error) !=
            FERRY_OK) {
        close_block(device, memory);
        return FERRY_ERROR_UNSUPPORTED;
    }
    memory->next_host_block = device->host_blocks;
    device->host_blocks = memory;
    *block = memory->host;
    return FERRY_OK;
}

void opencl_free_host(ferry_device *device, void *block) {
    ferry_memory **link = find_host_block(device, block), *memory = *link;
    if (memory) {
        *link = memory->next_host_block;
        close_block(device, memory);
    }
}

ferry_status opencl_share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error) {
    TRY(opencl_start(device, error));
    TRY(gpu_library_build(&device->gpu, error));
    *memory = *find_host_block(device, block);
    return *memory ? FERRY_OK : open_block(device, block, size, memory, error);
}

void opencl_free(ferry_device *device, ferry_memory *memory) {
    if (!memory->host || *find_host_block(device, memory->host) != memory) {
        close_block(device, memory);
    }
}
