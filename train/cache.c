#include "train/cache.h"

#include "executor/runner.h"
#include "formats/spool.h"

#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

size_t cache_record_size(const frozen_results *results) {
    size_t size = sizeof(uint32_t);
    for (size_t at = 0; at < results->count; at++) {
        size += results->items[at].outer * results->items[at].run;
    }
    return size;
}

static ferry_fetch *make_tensors(const row_cache *cache, zone *zone) {
    ferry_fetch *tensors = ZONE_ARRAY(zone, ferry_fetch, cache->results.count);
    size_t rows = (size_t)cache->data->part;
    for (size_t at = 0; tensors && at < cache->results.count; at++) {
        const frozen_result *result = &cache->results.items[at];
        size_t size = result->outer * result->run;
        tensors[at] = (ferry_fetch){result->port, zone_allocate(zone, rows, size), rows * size};
    }
    return tensors;
}

ferry_status cache_start(row_cache *cache, const dataset *data, ferry_executor *executor,
                         zone *zone, ferry_error *error) {
    cache->data = data;
    cache->executor = executor;
    cache->record_size = cache_record_size(&cache->results);
    cache->record = zone_allocate(zone, cache->record_size, 1);
    cache->stored = ZONE_ARRAY(zone, bool, (size_t)data->rows);
    cache->tensors = make_tensors(cache, zone);
    if (cache->frozen_entries[1]) {
        cache->spare = make_tensors(cache, zone);
        cache->buckets = ZONE_ARRAY(zone, uint8_t, (size_t)data->rows);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

void cache_stop(row_cache *cache) {
    if (cache->has_file) {
        (void)close(cache->file);
        memset(cache->stored, 0, (size_t)cache->data->rows * sizeof *cache->stored);
    }
    cache->has_file = false;
}

static void give_up(row_cache *cache, const char *why) {
    log_message(executor_hooks(cache->executor), FERRY_LOG_WARNING,
                "the frozen part runs in every epoch, since its results cannot be kept in a "
                "temporary file (TMPDIR sets its folder): %s",
                why);
    cache_stop(cache);
    cache->gave_up = true;
}

static void open_file(row_cache *cache) {
    cache->file = temporary_file_open();
    cache->has_file = cache->file >= 0;
    struct statvfs disk;
    if (!cache->has_file) {
        give_up(cache, uv_strerror(cache->file));
    } else if (fstatvfs(cache->file, &disk) == 0 &&
               (uint64_t)cache->data->rows * cache->record_size >
                   (uint64_t)disk.f_bavail * disk.f_frsize / 2) {
        give_up(cache, "they would take more than half of the free space");
    }
}

/* The owner of an array in memory may change it between epochs. */
static uint32_t checksum_of_row(const dataset *data, const batch *batch, int64_t index) {
    uLong checksum = 0;
    for (size_t at = 0; at < data->input_count; at++) {
        size_t size = data->fields[at].size;
        if (field_may_change(&data->fields[at])) {
            checksum = crc32_z(checksum,
                               (const Bytef *)batch->feeds[at].data + (size_t)index * size, size);
        }
    }
    return (uint32_t)checksum;
}

/* Between the record and one row of `tensors`. Returns where the record has its checksum. */
static char *copy_row(const row_cache *cache, const batch *batch, int64_t index, bool to_record) {
    char *next = cache->record;
    for (size_t at = 0; at < cache->results.count; at++) {
        const frozen_result *result = &cache->results.items[at];
        for (size_t outer = 0; outer < result->outer; outer++, next += result->run) {
            char *run = (char *)cache->tensors[at].data +
                        (outer * (size_t)batch->row_count + (size_t)index) * result->run;
            memcpy(to_record ? next : run, to_record ? run : next, result->run);
        }
    }
    return next;
}

void cache_set_rows(const row_cache *cache, int64_t rows) {
    for (size_t at = 0; at < cache->results.count; at++) {
        const frozen_result *result = &cache->results.items[at];
        cache->tensors[at].size = result->outer * (size_t)rows * result->run;
    }
}

static off_t offset_of(const row_cache *cache, int64_t row) {
    return (off_t)row * (off_t)cache->record_size;
}

bool cache_holds(const void *cache, const batch *batch) {
    const bool *stored = ((const row_cache *)cache)->stored;
    bool all = true;
    for (int64_t index = 0; index < batch->row_count; index++) {
        all &= stored[batch->members[index]];
    }
    return all;
}

static bool read_rows(const row_cache *cache, const batch *batch) {
    for (int64_t index = 0; index < batch->row_count; index++) {
        uint32_t checksum = checksum_of_row(cache->data, batch, index);
        if (pread(cache->file, cache->record, cache->record_size,
                  offset_of(cache, batch->members[index])) != (ssize_t)cache->record_size ||
            memcmp(copy_row(cache, batch, index, false), &checksum, sizeof checksum) != 0) {
            return false;
        }
    }
    return true;
}

bool cache_load(row_cache *cache, const batch *batch) {
    uint64_t version = executor_state_version(cache->executor, cache->variables);
    if (version != cache->version) {
        cache_stop(cache);
        cache->version = version;
    }
    cache_set_rows(cache, batch->row_count);
    return cache_holds(cache, batch) && read_rows(cache, batch);
}

void cache_take_spare(const row_cache *cache, int64_t index) {
    for (size_t at = 0; at < cache->results.count; at++) {
        const frozen_result *result = &cache->results.items[at];
        for (size_t outer = 0; outer < result->outer; outer++) {
            size_t offset = (outer * (size_t)cache->data->part + (size_t)index) * result->run;
            memcpy((char *)cache->tensors[at].data + offset,
                   (const char *)cache->spare[at].data + offset, result->run);
        }
    }
}

void cache_take(row_cache *cache, const batch *batch, int64_t rows) {
    for (size_t at = 0; rows != batch->row_count && at < cache->results.count; at++) {
        const frozen_result *result = &cache->results.items[at];
        char *data = cache->tensors[at].data;
        size_t size = (size_t)batch->row_count * result->run;
        for (size_t outer = 1; outer < result->outer; outer++) {
            memmove(data + outer * size, data + outer * (size_t)rows * result->run, size);
        }
    }
    cache_set_rows(cache, batch->row_count);
    if (!cache->last_use && !cache->has_file && !cache->gave_up) {
        open_file(cache);
    }
    for (int64_t index = 0; !cache->last_use && cache->has_file && index < batch->row_count;
         index++) {
        uint32_t checksum = checksum_of_row(cache->data, batch, index);
        memcpy(copy_row(cache, batch, index, true), &checksum, sizeof checksum);
        cache->stored[batch->members[index]] = true;
        errno = ENOSPC; /* which is what a short write means */
        if (pwrite(cache->file, cache->record, cache->record_size,
                   offset_of(cache, batch->members[index])) != (ssize_t)cache->record_size) {
            give_up(cache, uv_strerror(uv_translate_sys_error(errno)));
        }
    }
}
