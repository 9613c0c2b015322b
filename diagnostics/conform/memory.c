/* The contract: memory, copies, shared memory and threads. */
#include "base/thread.h"
#include "diagnostics/conform/suite.h"

#include <string.h>

enum {
    SMALL = 1 << 16,
    LARGE = (1 << 23) + 1
};

static ferry_status open_block(suite *suite, block *block, bool shared, size_t size) {
    ferry_status status =
        block_open(block, suite->device, shared, &suite->zone, size, suite->error);
    uint64_t capacity = suite->device->info.capacity;
    return status == FERRY_ERROR_MEMORY && capacity && size > capacity / 2 ? CASE_SKIPPED : status;
}

static ferry_binding range(suite *suite, const block *block, size_t offset, size_t size) {
    return (ferry_binding){block->memory, offset, size, harness_version(&suite->harness)};
}

/* ---- Memory ---- */

static const size_t block_sizes[] = {1, 63, 4097, 4097, SMALL};

static ferry_status fill_blocks(suite *suite, block *blocks, char *sent, char *got) {
    ferry_binding all[COUNT_OF(block_sizes)];
    for (size_t at = 0; at < COUNT_OF(block_sizes); at++) {
        TRY(open_block(suite, &blocks[at], false, block_sizes[at]));
        all[at] = range(suite, &blocks[at], 0, block_sizes[at]);
        poison(sent, block_sizes[at], at);
        TRY(block_write(&blocks[at], &all[at], sent, suite->error));
    }
    for (size_t at = 0; at < COUNT_OF(block_sizes); at++) {
        poison(sent, block_sizes[at], at);
        TRY(block_read(&blocks[at], &all[at], got, suite->error));
        TRY(suite_expect(suite, got, sent, block_sizes[at], "a block after others were written"));
    }
    return FERRY_OK;
}

static ferry_status blocks_are_apart(suite *suite) {
    block blocks[COUNT_OF(block_sizes)] = {0};
    char *bytes = zone_allocate(&suite->zone, 2, SMALL);
    ferry_status status = bytes ? fill_blocks(suite, blocks, bytes, bytes + SMALL)
                                : (ferry_status)FAIL_MEMORY(suite->error);
    for (size_t at = 0; at < COUNT_OF(blocks); at++) {
        block_close(&blocks[at]);
    }
    return status;
}

/* Filling a larger memory would take too long. */
static bool is_small(const device *device) {
    return device->info.capacity && device->info.capacity <= 1 << 28;
}

static ferry_status freed_memory_returns(suite *suite) {
    for (int round = 0; round < 8; round++) {
        block block;
        ferry_status status =
            open_block(suite, &block, false, (size_t)suite->device->info.capacity / 4 + 1);
        block_close(&block);
        TRY(status);
    }
    return FERRY_OK;
}

/* ---- Copies. `mirror` is what the block should hold, and `host` is as large. ---- */

static ferry_status write_ranges(suite *suite, const block *block, size_t size, char *mirror,
                                 char *host) {
    static const size_t sizes[] = {1, 3, 64, 65, 4099};
    size_t alignment = device_binding_alignment(suite->device);
    poison(mirror, size, 0);
    TRY(block_write(block, &(ferry_binding){block->memory, 0, size, 0}, mirror, suite->error));
    for (size_t at = 0; at < COUNT_OF(sizes); at++) {
        ferry_binding part = range(suite, block, (2 * at + 1) * alignment, sizes[at]);
        poison(host, size, at + 1);
        memcpy(mirror + part.offset, host + at, part.size);
        TRY(block_write(block, &part, host + at, suite->error));
    }
    TRY(block_read(block, &(ferry_binding){block->memory, 0, size, 0}, host, suite->error));
    return suite_expect(suite, host, mirror, size, "a block after writes to parts of it");
}

static ferry_status read_ranges(suite *suite, const block *block, const char *mirror, char *host) {
    static const size_t sizes[] = {1, 3, 63, 129, 4097};
    size_t alignment = device_binding_alignment(suite->device);
    char expected[4352];
    for (size_t at = 0; at < COUNT_OF(sizes); at++) {
        ferry_binding part = {block->memory, (at + 1) * alignment, sizes[at], 0};
        poison(expected, sizeof expected, ~at);
        memcpy(host, expected, sizeof expected);
        memcpy(expected + at + 1, mirror + part.offset, part.size);
        TRY(block_read(block, &part, host + at + 1, suite->error));
        TRY(suite_expect(suite, host, expected, sizeof expected,
                         "the host's bytes after a read of part of a block"));
    }
    return FERRY_OK;
}

static ferry_status copy_ranges(suite *suite, size_t size, bool shared, bool pinned) {
    const device *device = suite->device;
    size += 10 * device_binding_alignment(device);
    char *mirror = zone_allocate(&suite->zone, size, 1);
    char *host = zone_aligned(&suite->zone, size, HEAP_ALIGNMENT);
    if (!mirror || !host) {
        return FAIL_MEMORY(suite->error);
    }
    TRY(pinned ? DEVICE_CALL(device, lock_pages, suite->error, host, size) : FERRY_OK);
    block block;
    ferry_status status = open_block(suite, &block, shared, size);
    status = status == FERRY_OK ? write_ranges(suite, &block, size, mirror, host) : status;
    status = status == FERRY_OK ? read_ranges(suite, &block, mirror, host) : status;
    block_close(&block);
    if (pinned) {
        device->driver->unlock_pages(device->handle, host);
    }
    return status;
}

static ferry_status small_copies(suite *suite) {
    return copy_ranges(suite, SMALL, false, false);
}

static ferry_status large_copies(suite *suite) {
    return copy_ranges(suite, LARGE, false, false);
}

static bool can_pin(const device *device) {
    return device->driver->lock_pages != NULL;
}

static ferry_status pinned_copies(suite *suite) {
    return copy_ranges(suite, SMALL, false, true);
}

static ferry_status mapped_ranges(suite *suite) {
    return copy_ranges(suite, SMALL, true, false);
}

/* ---- Threads ---- */

typedef struct thread_call {
    suite *suite;
    ferry_status status;
} thread_call;

static void copy_elsewhere(void *context) {
    thread_call *thread_call = context;
    suite *suite = thread_call->suite;
    thread_call->status = devices_attach(&suite->set, suite->error);
    thread_call->status =
        thread_call->status == FERRY_OK ? small_copies(suite) : thread_call->status;
}

static ferry_status another_thread(suite *suite) {
    thread_call thread_call = {suite, FERRY_OK};
    uv_thread_t thread;
    TRY(thread_start(&thread, copy_elsewhere, &thread_call, suite->error));
    (void)uv_thread_join(&thread);
    TRY(devices_attach(&suite->set, suite->error));
    return thread_call.status == FERRY_OK ? small_copies(suite) : thread_call.status;
}

const contract_case memory_cases[] = {
    {"memory", "blocks are apart", blocks_are_apart, NULL},
    {"memory", "freed memory returns", freed_memory_returns, is_small},
    {"copies", "odd sizes and offsets", small_copies, NULL},
    {"copies", "8 MiB", large_copies, NULL},
    {"copies", "pinned", pinned_copies, can_pin},
    {"sharing", "ranges keep their contents", mapped_ranges, device_is_shared},
    {"threads", "a change of thread", another_thread, NULL},
    {0}};
