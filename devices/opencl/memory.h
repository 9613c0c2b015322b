/* An OpenCL device's blocks.
 *
 * A block is one or more buffers, which no command uses itself. OpenCL leaves it undefined what
 * happens when queues use one buffer at once, or a kernel uses one of which any part is mapped. It
 * allows both of sub-buffers that do not overlap, so each command gets those of its own bytes. */
#ifndef FERRY_DEVICES_OPENCL_MEMORY_H
#define FERRY_DEVICES_OPENCL_MEMORY_H

#include "devices/opencl/device.h"

/* A sub-buffer, or NULL, and the bytes of its block that it covers. */
typedef struct opencl_view {
    cl_mem buffer;
    size_t start, end;
} opencl_view;

/* Of a shared block: what changes sides as a whole. */
typedef struct shared_piece {
    opencl_view view;
    bool mapped;
} shared_piece;

struct ferry_memory {
    zone zone;
    size_t size;
    VECTOR(cl_mem) buffers;
    opencl_view *views; /* a hash table, which is emptied when half of its slots are taken */
    size_t view_count, views_taken;

    char *host;                  /* where a shared block's bytes are while they are mapped */
    VECTOR(shared_piece) pieces; /* in order, and covering it */
    ferry_memory *next_host_block;
};

/* In the device's own memory, or where `flags` and `host` say. */
ferry_status opencl_create_block(ferry_device *device, cl_mem_flags flags, char *host, size_t size,
                                 ferry_memory **memory, ferry_error *error);
void opencl_destroy_block(ferry_device *device, ferry_memory *memory);

/* Makes the sub-buffer. The view starts on the device's alignment, and lies in one buffer. */
ferry_status opencl_create_view(ferry_device *device, const ferry_memory *memory, opencl_view *view,
                                ferry_error *error);
/* A view that holds these bytes, and may start before them. The caller releases its buffer. */
ferry_status opencl_view_of(ferry_device *device, ferry_memory *memory, size_t offset, size_t size,
                            opencl_view *view, ferry_error *error);
void opencl_release_views(ferry_device *device, const opencl_view *views, size_t count);

/* Those of ferry_driver: first from memory.c, then from sharing.c. */
ferry_status opencl_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error);
ferry_status opencl_upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error);
ferry_status opencl_download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error);

ferry_status opencl_allocate_host(ferry_device *device, size_t size, size_t alignment, void **block,
                                  ferry_error *error);
void opencl_free_host(ferry_device *device, void *block);
ferry_status opencl_share(ferry_device *device, void *block, size_t size, ferry_memory **memory,
                          ferry_error *error);
void opencl_free(ferry_device *device, ferry_memory *memory);
ferry_status opencl_announce_ranges(ferry_device *device, const ferry_binding *ranges, size_t count,
                                    ferry_error *error);
ferry_status opencl_map(ferry_device *device, const ferry_binding *bytes, ferry_error *error);
ferry_status opencl_unmap(ferry_device *device, const ferry_binding *bytes, ferry_error *error);

#endif
