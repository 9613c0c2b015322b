/* The entries that go with a cache of the frozen part's results, and which of them a batch runs. */
#include "train/trainer.h"

#include "base/element.h"

#include <string.h>

#define MAX_CACHE_SIZE (UINT64_C(4) << 30) /* docs/training.md states it */

/* ---- Building ---- */

/* Its place among the program's entries, or their count. */
static size_t find_entry(const ferry_program *program, const char *name) {
    size_t index = 0;
    while (index < program->entries.count &&
           strcmp(program->entries.items[index]->name, name) != 0) {
        index++;
    }
    return index;
}

static frozen_part analyse(ferry_program *program, const split *split, size_t bucket,
                           entry_kind kind, const bool *written, zone *scratch) {
    const dataset *data = &split->data;
    size_t index = find_entry(program, bucket_entry_name(split, bucket, kind, scratch));
    frozen_part part = {{NULL, scratch, .rows = dataset_entry_rows(data, kind)},
                        data->input_count,
                        .written = written};
    if (index < program->entries.count) {
        part.map.entry = program->entries.items[index];
        frozen_analyse(&part);
    }
    return part;
}

/* What follows the frozen part runs in the longest bucket, so for sequences a small frozen part
 * saves less than the other buckets do. */
static bool beats_buckets(const split *split, frozen_part *model) {
    const double least_gain = 0.1;
    const buckets *buckets = &split->buckets;
    double trimmed = buckets->count ? buckets->mean_length / (double)buckets->lengths[0] : 1;
    return !split->padding.length || 1 - frozen_share(model) < (1 - least_gain) * trimmed;
}

static bool are_alike(const frozen_results *a, const frozen_results *b) {
    bool alike = a->count == b->count;
    for (size_t at = 0; alike && at < a->count; at++) {
        alike = strcmp(a->items[at].port, b->items[at].port) == 0 &&
                a->items[at].outer == b->items[at].outer && a->items[at].run == b->items[at].run;
    }
    return alike;
}

/* Of the shorter buckets' entries, only the frozen part stays, and that only if its results have no
 * positions left. */
static void reduce_buckets(ferry_program *program, split *split, entry_kind largest,
                           const bool *written, zone *zone, struct zone *scratch) {
    row_cache *cache = &split->cache;
    size_t count = split->buckets.count;
    frozen_part parts[MAX_BUCKETS];
    for (size_t bucket = 1; bucket < count; bucket++) {
        frozen_results own = {0};
        parts[bucket] = analyse(program, split, bucket, largest, written, scratch);
        frozen_choose(&parts[bucket], scratch, &own);
        if (scratch->failed || !are_alike(&own, &cache->results)) {
            split->buckets.count = 1;
        }
        for (entry_kind kind = ENTRY_FULL; kind < ENTRY_KINDS; kind++) {
            size_t index = find_entry(program, bucket_entry_name(split, bucket, kind, scratch));
            if (index < program->entries.count) {
                memmove((void *)(program->entries.items + index),
                        (const void *)(program->entries.items + index + 1),
                        (--program->entries.count - index) * sizeof(ferry_entry *));
            }
        }
    }
    for (size_t bucket = 1; bucket < split->buckets.count; bucket++) {
        cache->frozen_entries[bucket] =
            zone_format(zone, "%s:frozen", bucket_entry_name(split, bucket, largest, scratch));
        frozen_extract(&parts[bucket], &cache->results, cache->frozen_entries[bucket]);
    }
}

static void add_entries(ferry_trainer *trainer, ferry_program *program, split *split,
                        const bool *written, zone *scratch) {
    zone *zone = &trainer->zone;
    const dataset *data = &split->data;
    row_cache *cache = &split->cache;
    entry_kind largest = dataset_batch_rows(data, ENTRY_PART) ? ENTRY_PART : ENTRY_FULL;
    frozen_part model = analyse(program, split, 0, largest, written, scratch);
    frozen_results results = {0};
    frozen_choose(&model, zone, &results);
    if (!results.count || zone->failed || scratch->failed ||
        cache_record_size(&results) > MAX_CACHE_SIZE / (uint64_t)data->rows ||
        !beats_buckets(split, &model)) {
        return;
    }
    bool *variables = ZONE_ARRAY(zone, bool, program->variables.count);
    if (!variables) {
        return;
    }
    frozen_mark_variables(&model, variables);
    *cache = (row_cache){.results = results, .variables = variables};
    reduce_buckets(program, split, largest, written, zone, scratch);
    for (entry_kind kind = ENTRY_FULL; kind < ENTRY_KINDS; kind++) {
        if (!dataset_batch_rows(data, kind)) {
            continue;
        }
        frozen_part part =
            kind == largest ? model : analyse(program, split, 0, kind, written, scratch);
        if (kind != largest && !frozen_match(&part, &results)) {
            continue;
        }
        /* Rows that keep their order meet one entry only, whatever its size. */
        runner *runner = &split->runners[kind];
        const char *name = split->entry_names[kind];
        runner->fills_cache =
            (part.map.rows == data->part || !data->shuffled) && split->buckets.count <= 1;
        /* A plan shows the entry of a full batch, so that stays whole. */
        bool stays = runner->fills_cache || kind == ENTRY_FULL;
        runner->cached_entry = stays ? zone_format(zone, "%s:cached", name) : name;
        frozen_bypass(&part, &results, stays ? runner->cached_entry : NULL);
        if (runner->fills_cache) {
            frozen_expose(&part, &results);
        } else if (!cache->frozen_entries[0]) {
            cache->frozen_entries[0] = zone_format(zone, "%s:frozen", name);
            frozen_extract(&model, &results, cache->frozen_entries[0]);
        }
    }
}

ferry_status cached_entries_build(ferry_trainer *trainer, const ferry_training *training,
                                  ferry_program *program, zone *scratch, ferry_error *error) {
    /* A rank gets other rows in each epoch, and a benchmark times whole steps. */
    bool wanted =
        !training->no_cache && !training->repeat_batch && ferry_ranks_count(trainer->ranks) == 1;
    const bool *written = frozen_written(program, scratch);
    for (split *split = trainer->splits; split < trainer->splits + COUNT_OF(trainer->splits);
         split++) {
        split->cache = (row_cache){0};
        memset(split->runners, 0, sizeof split->runners);
        /* Augmentation makes a row another in each epoch, and a stream gives it once. */
        bool repeats = !split->data.augment && (split->data.like || !training->next_row);
        if (wanted && written && split->data.rows && repeats) {
            add_entries(trainer, program, split, written, scratch);
        }
    }
    if (trainer->zone.failed || scratch->failed) {
        return FAIL_MEMORY(error);
    }
    return ferry_program_status(program, error);
}

/* ---- Running ---- */

static bool takes(const ferry_report *report, const char *name) {
    const ferry_tensor_report *const *input = report->inputs;
    while (*input && strcmp((*input)->name, name) != 0) {
        input++;
    }
    return *input != NULL;
}

ferry_status cached_entries_start(ferry_trainer *trainer, split *split, ferry_error *error) {
    zone *zone = &trainer->zone;
    const dataset *data = &split->data;
    size_t results = split->cache.results.count, fetches = 0;
    if (!results) {
        return FERRY_OK;
    }
    bool *unread = ZONE_ARRAY(zone, bool, data->field_count);
    for (size_t at = 0; unread && at < data->field_count; at++) {
        unread[at] = !field_may_change(&data->fields[at]) && !padding_covers(&split->padding, at);
        for (const runner *runner = split->runners; runner < split->runners + ENTRY_KINDS;
             runner++) {
            fetches = runner->fetch_count > fetches ? runner->fetch_count : fetches;
            unread[at] &= !runner->cached_entry ||
                          !takes(ferry_executor_report(trainer->executor, runner->cached_entry),
                                 data->fields[at].name);
        }
    }
    split->batches.shortcut = (batch_shortcut){cache_holds, &split->cache, unread};
    split->feeds = ZONE_ARRAY(zone, ferry_feed, dataset_feed_count(data) + 1 + results);
    split->fetches = ZONE_ARRAY(zone, ferry_fetch, fetches + results);
    TRY(cache_start(&split->cache, data, trainer->executor, zone, error));
    return split->cache.buckets ? buckets_of_first_epoch(split, split->cache.buckets, error)
                                : FERRY_OK;
}

static const batch *trim(split *split, const batch *batch, size_t bucket) {
    if (!split->buckets.count) {
        return batch;
    }
    (void)padding_trim_data(&split->padding, split->buckets.lengths[bucket]);
    return padding_trim_batch(&split->padding, batch, split->buckets.lengths[bucket]);
}

/* Lists those of the batch's feeds that the entry takes. */
static size_t choose_feeds(const split *split, const batch *batch, const ferry_report *report) {
    size_t count = 0;
    for (size_t at = 0; at < batch_feed_count(&split->data, batch); at++) {
        if (takes(report, batch->feeds[at].name)) {
            split->feeds[count++] = batch->feeds[at];
        }
    }
    return count;
}

/* The first row stands in for those that the batch lacks. */
static ferry_status run_frozen(ferry_executor *executor, split *split, const batch *batch,
                               size_t bucket, ferry_fetch *tensors, ferry_error *error) {
    row_cache *cache = &split->cache;
    const char *entry = cache->frozen_entries[bucket];
    size_t count =
        choose_feeds(split, trim(split, batch, bucket), ferry_executor_report(executor, entry));
    for (ferry_feed *feed = split->feeds; feed < split->feeds + count; feed++) {
        size_t row = feed->size / (size_t)batch->row_count;
        for (; feed->size < row * (size_t)split->data.part; feed->size += row) {
            memcpy((char *)feed->data + feed->size, feed->data, row);
        }
    }
    cache_set_rows(cache, split->data.part);
    return ferry_run(executor, entry, split->feeds, count, tensors, cache->results.count, error);
}

/* A row's bits depend on its bucket, so a later epoch that lacks some rows runs each of theirs. */
static ferry_status compute_results(ferry_executor *executor, split *split, const batch *batch,
                                    ferry_error *error) {
    row_cache *cache = &split->cache;
    if (!cache->buckets) {
        return run_frozen(executor, split, batch, 0, cache->tensors, error);
    }
    for (size_t bucket = 0; bucket < split->buckets.count; bucket++) {
        bool has_run = false;
        for (int64_t index = 0; index < batch->row_count; index++) {
            size_t usual = cache->buckets[batch->members[index]], needed = 0;
            TRY(bucket_of_row(split, batch, index, &needed, error));
            if ((needed < usual ? needed : usual) == bucket) {
                TRY(has_run ? FERRY_OK
                            : run_frozen(executor, split, batch, bucket, cache->spare, error));
                has_run = true;
                cache_take_spare(cache, index);
            }
        }
    }
    return FERRY_OK;
}

static ferry_status run_whole(ferry_executor *executor, split *split, const runner *runner,
                              const batch *batch, ferry_error *error) {
    size_t count = runner->fetch_count;
    ferry_fetch *fetches = runner->fetches;
    if (runner->fills_cache) {
        fetches = memcpy(split->fetches, fetches, count * sizeof *fetches);
        memcpy(fetches + count, split->cache.tensors, split->cache.results.count * sizeof *fetches);
        count += split->cache.results.count;
    }
    return ferry_run(executor, runner->report->entry, batch->feeds,
                     batch_feed_count(&split->data, batch), fetches, count, error);
}

static ferry_status run_cheapest(ferry_executor *executor, split *split, const runner *runner,
                                 const batch *batch, size_t bucket, const ferry_report **ran,
                                 ferry_error *error) {
    row_cache *cache = &split->cache;
    *ran = runner->report;
    if (!runner->cached_entry || !cache_load(cache, batch)) {
        TRY(batches_complete(&split->batches, error));
        if (!runner->cached_entry || runner->fills_cache) {
            TRY(run_whole(executor, split, runner, trim(split, batch, bucket), error));
            if (runner->fills_cache) {
                cache_take(cache, batch, batch->row_count);
            }
            return FERRY_OK;
        }
        TRY(compute_results(executor, split, batch, error));
        cache_take(cache, batch, split->data.part);
    }
    *ran = ferry_executor_report(executor, runner->cached_entry);
    size_t count = choose_feeds(split, trim(split, batch, 0), *ran);
    for (size_t at = 0; at < cache->results.count; at++) {
        const ferry_fetch *tensor = &cache->tensors[at];
        split->feeds[count++] = (ferry_feed){tensor->name, tensor->data, tensor->size};
    }
    return ferry_run(executor, runner->cached_entry, split->feeds, count, runner->fetches,
                     runner->fetch_count, error);
}

ferry_status split_run(ferry_trainer *trainer, split *split, const batch *batch,
                       const ferry_report **ran, double *loss, ferry_error *error) {
    const runner *runner = split_runner(split, batch);
    size_t bucket = 0;
    TRY(bucket_of_batch(split, batch, &bucket, error));
    bucket = split->cache.results.count ? 0 : bucket;
    runner = bucket ? &split->buckets.runners[bucket - 1][runner - split->runners] : runner;
    TRY(run_cheapest(trainer->executor, split, runner, batch, bucket, ran, error));
    *loss = element_real(trainer->loss_type, runner->fetches[0].data, 0);
    return FERRY_OK;
}
