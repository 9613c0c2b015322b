/* What a trainer's checkpoint holds beside the state: its position, and a description of the run
 * that a resume must match. None of it depends on the placement, the time or a path. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/text.h"
#include "devices/ranks/ranks.h"
#include "formats/array.h"
#include "formats/atomic_file.h"
#include "train/checkpoint_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define STEP_KEY "ferry.step"
#define HISTORY_KEY "ferry.history"

static uint32_t add_bytes(uint32_t checksum, const void *bytes, size_t size) {
    return size ? (uint32_t)crc32_z(checksum, bytes, size) : checksum;
}

ferry_status dataset_identify(const dataset *data, zone *zone, const char **identity,
                              ferry_error *error) {
    uint32_t checksum = 0;
    for (size_t index = 0; index < data->field_count && data->fields[index].array; index++) {
        const field *field = &data->fields[index];
        TRY(array_checksum(field->array, &checksum, error));
        size_t list_size = field->mean ? (size_t)field->axis.channels * sizeof(float) : 0;
        checksum = add_bytes(checksum, field->mean, list_size);
        checksum = add_bytes(checksum, field->deviation, list_size);
        checksum = add_bytes(checksum, &(uint8_t){field->moves_channels}, 1);
        const ferry_framing *framing = &field->frame.framing;
        int64_t frame[] = {framing->height, framing->width, framing->resize,
                           framing->interpolation};
        checksum = add_bytes(checksum, frame, field_decodes(field) ? sizeof frame : 0);
    }
    *identity =
        data->fields[0].array
            ? zone_format(zone, "%" PRId64 " rows with the CRC %08" PRIx32 "%s%s", data->rows,
                          checksum, data->augment & FERRY_AUGMENT_FLIP ? ", flipped" : "",
                          data->augment & FERRY_AUGMENT_CROP ? ", cropped" : "")
            : "synthetic";
    return *identity ? FERRY_OK : FAIL_MEMORY(error);
}

static ferry_status identify_data(ferry_trainer *trainer, ferry_error *error) {
    if (!trainer->data_identity) {
        TRY(dataset_identify(&trainer->training.data, &trainer->zone, &trainer->data_identity,
                             error));
    }
    return trainer->data_identity ? FERRY_OK : FAIL_MEMORY(error);
}

/* A sum, so that the order in which variables are declared plays no part. */
static uint32_t identify_trained(const ferry_executor *executor) {
    uint32_t sum = 0;
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_executor_state(executor, index)); index++) {
        sum += state->trained ? add_bytes(0, state->name, strlen(state->name)) : 0;
    }
    return sum;
}

/* With `as_in_first_release`, those that a checkpoint which does not list them has had scaled. */
static const char *list_pixels(const dataset *data, bool as_in_first_release, zone *zone) {
    const char *list = "";
    for (const field *field = data->fields; list && field <= dataset_labels(data); field++) {
        bool scaled = field->scales_bytes;
        if (as_in_first_release) {
            scaled = field->array && field->array->info.type == FERRY_U8 &&
                     type_is(field->type, TYPES_FLOAT) &&
                     (field != dataset_labels(data) || (field->length > 1 && field->greatest > 1));
        }
        list = scaled ? zone_format(zone, "%s%s%s", list, *list ? "," : "", field->name) : list;
    }
    return list;
}

static const char *describe_labels(const label_reading *reading, zone *zone) {
    return zone_format(zone, "from %d, along axis -%d", reading->from_one, reading->later_axes + 1);
}

ferry_status trainer_describe_run(ferry_trainer *trainer, zone *zone, traits *run,
                                  ferry_error *error) {
    static const char *const losses[] = {"cross_entropy", "mse", "bce", "model"};
    TRY(identify_data(trainer, error));
    const dataset *data = &trainer->training.data;
    *run = (traits){
        {{"ferry.model", "model", trainer->model_identity, NULL},
         {"ferry.data", "data", trainer->data_identity, NULL},
         {"ferry.loss", "loss", class_weights_describe(data, losses[trainer->loss], zone), NULL},
         {ALGORITHM_KEY, "optimizer",
          trainer->optimizer.rule ? trainer->optimizer.name
                                  : ferry_algorithm_name(trainer->optimizer.algorithm),
          NULL},
         {"ferry.trained", "set of trained tensors",
          zone_format(zone, "%08" PRIx32, identify_trained(trainer->executor)), NULL},
         {"ferry.batch", "batch", zone_format(zone, "%" PRId64, data->batch), NULL},
         {"ferry.seed", "seed", zone_format(zone, "%" PRIu64, data->seed), NULL},
         {"ferry.order", "order of rows", data->shuffled ? "shuffled" : "not shuffled", NULL},
         {"ferry.pixels", "list for --pixels", list_pixels(data, false, zone),
          list_pixels(data, true, zone)},
         {"ferry.classes", "numbering of classes", describe_labels(&data->reading, zone),
          describe_labels(&(label_reading){0}, zone)}}};
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* With no `saving`, it only rehearses. */
static ferry_status start_save(ferry_trainer *trainer, const ferry_schedule *schedule, zone *zone,
                               ferry_saving **saving, ferry_error *error) {
    traits run;
    TRY(trainer_describe_run(trainer, zone, &run, error));
    const ferry_progress *progress = &trainer->progress;
    int64_t per_epoch = progress->steps_per_epoch;
    ferry_metadata position[4 + SETTING_COUNT] = {
        {HISTORY_KEY, epochs_describe(trainer, zone)},
        {STEP_KEY, zone_format(zone, "%" PRId64, progress->steps)},
        {"ferry.epoch", zone_format(zone, "%" PRId64, progress->steps / per_epoch)},
        {"ferry.row",
         zone_format(zone, "%" PRId64, progress->steps % per_epoch * progress->batch)}};
    settings_describe(&trainer->optimizer, zone, position + COUNT_OF(position) - SETTING_COUNT);
    ferry_metadata *all = ZONE_ARRAY(
        zone, ferry_metadata, COUNT_OF(position) + COUNT_OF(run.items) + schedule->metadata_count);
    if (!all || zone->failed) {
        return FAIL_MEMORY(error);
    }
    memcpy(all, position, sizeof position);
    size_t count = COUNT_OF(position);
    for (size_t index = 0; index < COUNT_OF(run.items); index++) {
        all[count++] = (ferry_metadata){run.items[index].key, run.items[index].value};
    }
    for (size_t index = 0; index < schedule->metadata_count; index++) {
        all[count++] = schedule->metadata[index];
    }
    ferry_save_options options = FERRY_SAVE_OPTIONS(.metadata = all, .metadata_count = count);
    return saving
               ? ferry_save_start(trainer->executor, schedule->checkpoint, &options, saving, error)
               : checkpoint_rehearse(trainer->executor, schedule->checkpoint, &options, error);
}

ferry_status trainer_start_save(ferry_trainer *trainer, const ferry_schedule *schedule,
                                ferry_saving **saving, ferry_error *error) {
    zone scratch = {.hooks = &trainer->hooks};
    ferry_status status = start_save(trainer, schedule, &scratch, saving, error);
    zone_release(&scratch);
    return status;
}

ferry_status trainer_check_save(ferry_trainer *trainer, const ferry_schedule *schedule,
                                ferry_error *error) {
    TRY(LIST_NOT_NULL(schedule->metadata, schedule->metadata_count, error));
    TRY(ferry_save_check(schedule->checkpoint, error));
    TRY(trainer_may_replace(trainer, schedule, error));
    return trainer_start_save(trainer, schedule, NULL, error);
}

static ferry_status read_step(const ferry_checkpoint *checkpoint, const char *path, int64_t *step,
                              ferry_error *error) {
    const char *text = ferry_checkpoint_metadata(checkpoint, STEP_KEY);
    char *end = NULL;
    *step = text ? strtoll(text, &end, 10) : -1;
    if (!text || end == text || *end || *step < 0 || *step > INT64_MAX / 2) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is not a checkpoint of a training run; it can be loaded as weights", path);
    }
    return FERRY_OK;
}

/* The rate is state, so a schedule's last value comes back with the rest. Only a caller who asks
 * for another rate than the run began with means to change it. */
static ferry_status change_rate(ferry_trainer *trainer, zone *zone, ferry_error *error) {
    float rate = (float)trainer->optimizer.learning_rate;
    const char *name = zone_format(zone, "%s.learning_rate", trainer->optimizer.name);
    if (!name) {
        return FAIL_MEMORY(error);
    }
    log_message(&trainer->hooks, FERRY_LOG_WARNING,
                "the checkpoint began at another learning rate; going on at %g", (double)rate);
    return ferry_write_state(trainer->executor, name, &rate, sizeof rate, error);
}

static ferry_status resume_from(ferry_trainer *trainer, const ferry_checkpoint *checkpoint,
                                const char *path, zone *zone, ferry_error *error) {
    int64_t step = 0;
    traits run;
    TRY(read_step(checkpoint, path, &step, error));
    TRY(trainer_describe_run(trainer, zone, &run, error));
    for (const trait *trait = run.items; trait < run.items + COUNT_OF(run.items); trait++) {
        const char *saved = ferry_checkpoint_metadata(checkpoint, trait->key);
        saved = saved ? saved : trait->implied;
        if (!saved || strcmp(saved, trait->value) != 0) {
            return FAIL(error, FERRY_ERROR_FILE,
                        "%s does not match this run: its %s is '%s', not '%s'", path, trait->noun,
                        saved ? saved : "unknown", trait->value);
        }
    }
    double rate = 0;
    TRY(settings_compare(trainer, checkpoint, path, &rate, error));
    TRY(ferry_checkpoint_restore(checkpoint, trainer->executor, error));
    trainer->progress.steps = step;
    TRY(epochs_restore(trainer, ferry_checkpoint_metadata(checkpoint, HISTORY_KEY), error));
    if (!trainer->optimizer_given) {
        trainer->optimizer.learning_rate = rate;
    }
    return rate == trainer->optimizer.learning_rate ? FERRY_OK : change_rate(trainer, zone, error);
}

static ferry_status resume_here(ferry_trainer *trainer, const char *path, bool *resumed,
                                ferry_error *error) {
    TRY(NOT_NULL(path, error));
    /* Before the reading, so that a file which replaces it meanwhile is never taken for it. */
    file_version version;
    TRY(file_find_version(path, &version, error));
    if (file_versions_equal(version, (file_version){0})) {
        return FERRY_OK;
    }
    ferry_checkpoint *checkpoint = NULL;
    TRY(ferry_checkpoint_open(path, &trainer->hooks, &checkpoint, error));
    zone scratch = {.hooks = &trainer->hooks};
    ferry_status status = resume_from(trainer, checkpoint, path, &scratch, error);
    zone_release(&scratch);
    ferry_checkpoint_close(checkpoint);
    *resumed = true;
    return status == FERRY_OK ? trainer_own_file(trainer, version, error) : status;
}

/* Rank 0 wrote the file, and may be the only one that can see it. */
static ferry_status resume(ferry_trainer *trainer, const char *path, ferry_error *error) {
    bool resumed = false;
    if (ferry_ranks_index(trainer->ranks) == 0) {
        TRY(resume_here(trainer, path, &resumed, error));
    }
    ferry_progress *progress = &trainer->progress;
    struct {
        int64_t step, best_epoch;
        double best_loss;
    } position = {resumed ? progress->steps : -1, progress->best_epoch, trainer->best_loss};
    TRY(ranks_broadcast(trainer->ranks, "a checkpoint to resume", &position, sizeof position,
                        error));
    if (position.step < 0) {
        return FERRY_OK;
    }
    progress->steps = position.step;
    progress->best_epoch = position.best_epoch;
    trainer->best_loss = position.best_loss;
    return replicas_copy_state(trainer, false, error);
}

ferry_status ferry_trainer_resume(ferry_trainer *trainer, const char *path, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(trainer, error));
    return ferry_ranks_agree(trainer->ranks, resume(trainer, path, error), error);
}
