/* A trainer's life. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "devices/devices.h"
#include "executor/runner.h"
#include "train/adapters.h"

#include <math.h>

enum {
    RESERVED_EPOCHS = 256 /* a run allocates only for the record of more */
};

static const char *const entry_names[][ENTRY_KINDS] = {
    {"train", "train_short", "train_part", "train_short_part"},
    {"test", "test_short", "test_part", "test_short_part"},
    {"validation", "validation_short", "validation_part", "validation_short_part"}};

static ferry_status take_settings(ferry_trainer *trainer, const ferry_training *training,
                                  ferry_error *error) {
    TRY(LIST_NOT_NULL(training->mean, training->mean_count, error));
    TRY(LIST_NOT_NULL(training->deviation, training->deviation_count, error));
    TRY(LIST_NOT_NULL(training->fetches, training->fetch_count, error));
    for (size_t index = 0; index < training->fetch_count; index++) {
        TRY(NOT_NULL(training->fetches[index], error));
    }
    TRY(class_weights_check(training, error));
    TRY(stream_check(training, error));
    if (training->keep_best && training->validation == 0) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "keeping the best weights needs rows for validation");
    }
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        trainer->splits[at].entry_names = entry_names[at];
    }
    trainer->ranks = training->ranks;
    trainer->fetch_count = training->fetch_count;
    trainer->loss = training->loss;
    trainer->least_loss = INFINITY;
    trainer->optimizer_given = training->optimizer != NULL;
    trainer->repeat_batch = training->repeat_batch;
    trainer->training.data.augment = training->augment;
    trainer->training.data.shuffled = !training->no_shuffle && !training->next_row;
    ferry_optimizer *optimizer = &trainer->optimizer;
    *optimizer = ferry_optimizer_defaults(FERRY_ADAM, 0.001);
    const char *usual_name = optimizer->name;
    if ((unsigned)training->loss > FERRY_LOSS_MODEL ||
        (unsigned)training->layout > FERRY_IMAGES_NHWC ||
        (training->optimizer &&
         !copy_sized_struct(optimizer, sizeof *optimizer, training->optimizer))) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the loss, layout or optimizer is not valid");
    }
    optimizer->name = zone_string(
        &trainer->zone, optimizer->name && *optimizer->name ? optimizer->name : usual_name);
    if (!optimizer->name) {
        return FAIL_MEMORY(error);
    }
    return skips_watch(trainer, error);
}

/* Of a full batch. */
static ferry_traffic planned_traffic(const ferry_executor *executor,
                                     const ferry_progress *progress) {
    const ferry_report *last = progress->report;
    const ferry_report *part = progress->part_report;
    ferry_traffic total = last->traffic;
    if (part) {
        uint64_t others = (uint64_t)progress->parts - 1;
        total.feed += others * part->traffic.feed;
        total.fetch += others * part->traffic.fetch;
        total.internal += others * part->traffic.internal +
                          plan_switch_cost(executor_plan(executor), part->entry, last->entry) +
                          plan_switch_cost(executor_plan(executor), last->entry, part->entry);
    }
    return total;
}

static ferry_status start_split(ferry_trainer *trainer, split *split, ferry_error *error) {
    bool prefetches =
        executor_may_start_threads(trainer->executor) && &split->data != trainer->stream.data;
    TRY(batches_start(&split->batches, &split->data, prefetches, &trainer->zone, error));
    if (prefetches && !trainer->decoders && dataset_decodes(&split->data)) {
        size_t threads = executor_plan(trainer->executor)->threads;
        TRY(thread_pool_create(&trainer->hooks, threads, &trainer->decoders, error));
    }
    split->batches.decoders = trainer->decoders;
    if (split->buckets.count) {
        TRY(padding_reserve(&split->padding, split->buckets.lengths[0], &trainer->zone, error));
    }
    return cached_entries_start(trainer, split, error);
}

/* The entries share their memory, so the longest bucket decides the parts. The others still take a
 * little, and are dropped if there is no room for that. */
static ferry_status compile(ferry_trainer *trainer, const trained_model *model,
                            const ferry_options *options, ferry_error *error) {
    ferry_options own;
    TRY(options_read(options, &own, error));
    TRY(buckets_find(trainer, model, options, error));
    size_t counts[COUNT_OF(trainer->splits)];
    for (size_t at = 0; at < COUNT_OF(counts); at++) {
        counts[at] = trainer->splits[at].buckets.count;
    }
    (void)buckets_keep_longest(trainer);
    TRY(trainer_meet_budget(trainer, model, options, error));
    for (size_t at = 0; at < COUNT_OF(counts); at++) {
        trainer->splits[at].buckets.count = counts[at];
    }
    TRY(buckets_fit_parts(trainer, model, options, error));
    if (!footprint_allows_buckets(trainer, &own)) {
        (void)buckets_keep_longest(trainer);
    }
    ferry_status status = trainer_compile(trainer, model, options, error);
    if (status == FERRY_ERROR_MEMORY && (own.memory_limit_count || own.arena) &&
        ferry_ranks_count(trainer->ranks) == 1 && !trainer->executor &&
        buckets_keep_longest(trainer)) {
        status = trainer_compile(trainer, model, options, error);
    }
    return status;
}

static ferry_status set_up(ferry_trainer *trainer, const ferry_training *training,
                           const ferry_options *options, ferry_error *error) {
    zone *zone = &trainer->zone;
    split *learning = &trainer->training;
    split *test = &trainer->test;
    bool has_test = training->test.inputs || training->test.labels;
    trained_model model;
    TRY(take_settings(trainer, training, error));
    TRY(model_describe(trainer, training, &model, error));
    TRY(dataset_fit_inputs(&learning->data, &training->data, &model, zone, error));
    if (training->augment > (FERRY_AUGMENT_FLIP | FERRY_AUGMENT_CROP) ||
        (training->augment && !dataset_decodes(&learning->data))) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "augmentation is flips and crops, and needs a folder of images to train on");
    }
    if (has_test) {
        test->data.like = &learning->data;
        TRY(dataset_fit_inputs(&test->data, &training->test, &model, zone, error));
    }
    if (learning->data.held_out) {
        trainer->validation.data = (dataset){.like = &learning->data, .is_held_out = true};
        TRY(dataset_fit_inputs(&trainer->validation.data, &training->data, &model, zone, error));
    }
    ferry_optimizer *optimizer = &trainer->optimizer;
    if (optimizer->schedule && !optimizer->total_steps &&
        __builtin_mul_overflow(training->schedule_epochs, dataset_steps(&learning->data),
                               &optimizer->total_steps)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the schedule has too many epochs");
    }
    TRY(adapters_choose(trainer, &model, options, error));
    TRY(compile(trainer, &model, options, error));
    TRY(adapters_locate(trainer, training, error));
    TRY(adapters_load(trainer, error));
    TRY(preparation_record(trainer, training, error));
    TRY(adapters_record(trainer, error));
    TRY(replicas_compare_settings(trainer, error));
    if (training->next_row) {
        trainer->data_identity = "a stream";
        TRY(stream_start(&trainer->stream, training, &learning->data, zone, error));
    }
    const runner *full = &learning->runners[ENTRY_FULL];
    trainer->progress = (ferry_progress){
        .steps_per_epoch = training->next_row ? INT64_MAX : dataset_steps(&learning->data),
        .batch = learning->data.batch,
        .loss = NAN,
        .fetches = full->asked,
        .report = full->report,
        .fetched = full->tensors,
        .parts = (dataset_full_share(&learning->data) - 1) / learning->data.part + 1,
        .part_rows = learning->data.part,
        .part_report = learning->runners[ENTRY_PART].report};
    trainer->progress.traffic = planned_traffic(trainer->executor, &trainer->progress);
    for (split *split = trainer->splits; split < trainer->splits + COUNT_OF(trainer->splits);
         split++) {
        TRY(split->data.rows ? start_split(trainer, split, error) : FERRY_OK);
    }
    ferry_progress *progress = &trainer->progress;
    progress->buckets = learning->buckets.lengths;
    progress->bucket_count = learning->buckets.count;
    progress->cached_bytes = learning->cache.record_size;
    progress->class_count = learning->data.classes;
    progress->first_class = learning->data.reading.from_one;
    progress->class_scores = trainer->scores =
        ZONE_ARRAY(zone, ferry_class_score, (size_t)progress->class_count);
    VECTOR_CREATE(zone, &trainer->epochs, RESERVED_EPOCHS);
    trainer->epochs.count = 0;
    return zone->failed ? (ferry_status)FAIL_MEMORY(error) : footprint_check(trainer, error);
}

/* Stores the trainer even on failure, if there is one to destroy. */
static ferry_status create(const ferry_training *training, const ferry_options *options,
                           const ferry_hooks *hooks, ferry_trainer **trainer, ferry_error *error) {
    TRY(NOT_NULL(trainer, error));
    ferry_hooks copy;
    TRY(hooks_read(hooks, &copy, error));
    ferry_trainer *made = *trainer = heap_allocate_zeroed(&copy, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copy;
    made->zone.hooks = &made->hooks;
    return set_up(made, training, options, error);
}

ferry_status ferry_trainer_create(const ferry_training *given, const ferry_options *options,
                                  const ferry_hooks *hooks, ferry_trainer **trainer,
                                  ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    if (trainer) {
        *trainer = NULL;
    }
    ferry_training training;
    if (!copy_sized_struct(&training, sizeof training, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "make the training with FERRY_TRAINING");
    }
    ferry_status status =
        ferry_ranks_agree(training.ranks, create(&training, options, hooks, trainer, error), error);
    if (status != FERRY_OK && trainer) {
        ferry_trainer_destroy(*trainer);
        *trainer = NULL;
    }
    return status;
}

void ferry_trainer_destroy(ferry_trainer *trainer) {
    if (!trainer) {
        return;
    }
    ferry_hooks hooks = trainer->hooks;
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        batches_stop(&trainer->splits[at].batches);
        cache_stop(&trainer->splits[at].cache);
    }
    stream_stop(&trainer->stream);
    thread_pool_destroy(trainer->decoders);
    peft_close(&trainer->first_adapters);
    ferry_executor_destroy(trainer->executor);
    zone_release(&trainer->zone);
    heap_free(&hooks, trainer);
}

ferry_executor *ferry_trainer_executor(ferry_trainer *trainer) {
    return trainer ? trainer->executor : NULL;
}

const ferry_progress *ferry_trainer_progress(const ferry_trainer *trainer) {
    return trainer ? &trainer->progress : NULL;
}
