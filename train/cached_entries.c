/* The entries that go with a cache of the frozen part's results, and which of them a batch runs. */
#include "train/trainer.h"

#include "base/element.h"

#include <string.h>

#define MAX_CACHE_SIZE (UINT64_C(4) << 30) /* docs/training.md states it */

/* ---- Building ---- */

static frozen_part analyse(ferry_program *program, const split *split, entry_kind kind,
                           const bool *written, zone *scratch) {
    const dataset *data = &split->data;
    int32_t index = map_find_name(&program->entry_names, split->entry_names[kind]);
    frozen_part part = {
        {program->entries.items[index], scratch, .rows = dataset_entry_rows(data, kind)},
        data->input_count,
        .written = written};
    frozen_analyse(&part);
    return part;
}

static void add_entries(ferry_trainer *trainer, ferry_program *program, split *split,
                        const bool *written, zone *scratch) {
    zone *zone = &trainer->zone;
    const dataset *data = &split->data;
    row_cache *cache = &split->cache;
    entry_kind largest = dataset_batch_rows(data, ENTRY_PART) ? ENTRY_PART : ENTRY_FULL;
    frozen_part model = analyse(program, split, largest, written, scratch);
    frozen_results results = {0};
    frozen_choose(&model, zone, &results);
    if (!results.count || zone->failed || scratch->failed ||
        cache_record_size(&results) > MAX_CACHE_SIZE / (uint64_t)data->rows) {
        return;
    }
    bool *variables = ZONE_ARRAY(zone, bool, program->variables.count);
    if (!variables) {
        return;
    }
    frozen_mark_variables(&model, variables);
    *cache = (row_cache){.results = results, .variables = variables};
    for (entry_kind kind = ENTRY_FULL; kind < ENTRY_KINDS; kind++) {
        if (!dataset_batch_rows(data, kind)) {
            continue;
        }
        frozen_part part =
            kind == largest ? model : analyse(program, split, kind, written, scratch);
        if (kind != largest && !frozen_match(&part, &results)) {
            continue;
        }
        /* Rows that keep their order meet one entry only, whatever its size. */
        runner *runner = &split->runners[kind];
        const char *name = split->entry_names[kind];
        runner->fills_cache = part.map.rows == data->part || !data->shuffled;
        /* A plan shows the entry of a full batch, so that stays whole. */
        bool stays = runner->fills_cache || kind == ENTRY_FULL;
        runner->cached_entry = stays ? zone_format(zone, "%s:cached", name) : name;
        frozen_bypass(&part, &results, stays ? runner->cached_entry : NULL);
        if (runner->fills_cache) {
            frozen_expose(&part, &results);
        } else if (!cache->frozen_entry) {
            cache->frozen_entry = zone_format(zone, "%s:frozen", name);
            frozen_extract(&model, &results, cache->frozen_entry);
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
        unread[at] = !field_may_change(&data->fields[at]);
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
    return cache_start(&split->cache, data, trainer->executor, zone, error);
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
                               ferry_error *error) {
    row_cache *cache = &split->cache;
    size_t count = choose_feeds(split, batch, ferry_executor_report(executor, cache->frozen_entry));
    for (ferry_feed *feed = split->feeds; feed < split->feeds + count; feed++) {
        size_t row = feed->size / (size_t)batch->row_count;
        for (; feed->size < row * (size_t)split->data.part; feed->size += row) {
            memcpy((char *)feed->data + feed->size, feed->data, row);
        }
    }
    cache_set_rows(cache, split->data.part);
    return ferry_run(executor, cache->frozen_entry, split->feeds, count, cache->tensors,
                     cache->results.count, error);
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
                                 const batch *batch, const ferry_report **ran, ferry_error *error) {
    row_cache *cache = &split->cache;
    *ran = runner->report;
    if (!runner->cached_entry || !cache_load(cache, batch)) {
        TRY(batches_complete(&split->batches, error));
        if (!runner->cached_entry || runner->fills_cache) {
            TRY(run_whole(executor, split, runner, batch, error));
            if (runner->fills_cache) {
                cache_take(cache, batch, batch->row_count);
            }
            return FERRY_OK;
        }
        TRY(run_frozen(executor, split, batch, error));
        cache_take(cache, batch, split->data.part);
    }
    *ran = ferry_executor_report(executor, runner->cached_entry);
    size_t count = choose_feeds(split, batch, *ran);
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
    TRY(run_cheapest(trainer->executor, split, runner, batch, ran, error));
    *loss = element_real(trainer->loss_type, runner->fetches[0].data, 0);
    return FERRY_OK;
}
