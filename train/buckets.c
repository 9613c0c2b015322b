/* Length buckets: the few lengths that a data set's entries are built for, and which of them a
 * batch runs. A batch has the same rows as without them, so only its padding changes. */
#include "train/trainer.h"

#include "formats/array.h"

#include <inttypes.h>
#include <string.h>

enum {
    GRANULE = 8, /* a length is a multiple of it, unless it is that of the padded rows */
    SAMPLED_ROWS = 2048,
    LEAST_SAMPLED_STEPS = 8,
    LARGE_MODEL = 1500 /* nodes, from which on an entry takes long to compile */
};

#define LEAST_GAIN 0.08 /* the share of the positions that a bucket must save */

/* ---- Choosing the lengths ---- */

static int64_t rounded_length(const padding *padding, int64_t length) {
    length = length ? (length + GRANULE - 1) / GRANULE * GRANULE : GRANULE;
    return length < padding->length ? length : padding->length;
}

/* The longest of so many rows of a step's batch, and the sum of their lengths. */
static ferry_status measure_rows(const split *split, int64_t step, int64_t first, int64_t count,
                                 int64_t *longest, int64_t *sum, ferry_error *error) {
    *longest = *sum = 0;
    for (int64_t place = first; place < first + count; place++) {
        int64_t length = 0;
        int64_t row = dataset_row(&split->data, dataset_member_at(&split->data, step, place));
        TRY(padding_measure_row(&split->padding, row, &length, error));
        *longest = length > *longest ? length : *longest;
        *sum += length;
    }
    return FERRY_OK;
}

static ferry_status find_longest(split *split, ferry_error *error) {
    const dataset *data = &split->data;
    const padding *padding = &split->padding;
    buckets *buckets = &split->buckets;
    int64_t longest = -1;
    for (int64_t member = 0; member < data->rows && longest < padding->length; member++) {
        int64_t length = 0, row = dataset_row(data, member);
        TRY(padding_measure_row(padding, row, &length, error));
        buckets->longest_row = length > longest ? row : buckets->longest_row;
        longest = length > longest ? length : longest;
    }
    for (size_t at = 0; at < padding->sequences.count; at++) {
        const field *field = &data->fields[padding->sequences.items[at].field];
        longest = field_may_change(field) && !field->array->info.ragged ? padding->length : longest;
    }
    buckets->lengths[0] = rounded_length(padding, longest);
    return FERRY_OK;
}

/* Ranks must run the same entry, so they all go by the whole batch. */
static int64_t rows_that_share_a_length(const dataset *data) {
    return ferry_ranks_count(data->ranks) > 1 ? data->batch : data->part;
}

/* The length that each run needs, over some full batches. */
static ferry_status sample_needs(const split *split, zone *zone, index_vector *needs,
                                 ferry_error *error) {
    const dataset *data = &split->data;
    int64_t full = data->rows / data->batch, group = rows_that_share_a_length(data);
    int64_t steps = SAMPLED_ROWS / data->batch;
    steps = steps < LEAST_SAMPLED_STEPS ? LEAST_SAMPLED_STEPS : steps;
    steps = steps > full && !data->shuffled ? full : steps;
    for (int64_t sample = 0; sample < steps; sample++) {
        int64_t step = data->shuffled ? sample / full * dataset_steps(data) + sample % full
                                      : sample * full / steps;
        for (int64_t first = 0, longest = 0, sum = 0; first < data->batch; first += group) {
            int64_t count = data->batch - first < group ? data->batch - first : group;
            TRY(measure_rows(split, step, first, count, &longest, &sum, error));
            if (!VECTOR_PUSH(zone, needs, (int32_t)rounded_length(&split->padding, longest))) {
                return FAIL_MEMORY(error);
            }
        }
    }
    return FERRY_OK;
}

static size_t bucket_for(const buckets *buckets, int64_t length) {
    size_t bucket = 0;
    while (bucket + 1 < buckets->count && buckets->lengths[bucket + 1] >= length) {
        bucket++;
    }
    return bucket;
}

static buckets with_length(buckets buckets, int64_t length) {
    size_t place = bucket_for(&buckets, length) + 1;
    memmove(buckets.lengths + place + 1, buckets.lengths + place,
            (buckets.count++ - place) * sizeof length);
    buckets.lengths[place] = length;
    return buckets;
}

static double mean_length(const buckets *buckets, const index_vector *needs) {
    double sum = 0;
    for (size_t at = 0; at < needs->count; at++) {
        sum += (double)buckets->lengths[bucket_for(buckets, needs->items[at])];
    }
    return sum / (double)needs->count;
}

/* Each costs time and memory to compile, and twice as much where batches run in parts. */
static size_t most_buckets(const split *split) {
    bool in_parts = split->data.part < dataset_full_share(&split->data);
    size_t most = split->data.like ? MAX_BUCKETS - 1 : MAX_BUCKETS;
    return split->buckets.model_nodes < LARGE_MODEL ? most : most - (in_parts ? 2 : 1);
}

/* Adds the length that saves most, as long as that is worth an entry. */
static void add_lengths(buckets *buckets, size_t most, const index_vector *needs) {
    buckets->count = 1;
    buckets->mean_length = mean_length(buckets, needs);
    for (size_t count = 1; count < most && count == buckets->count; count++) {
        const struct buckets before = *buckets;
        for (size_t at = 0; at < needs->count; at++) {
            struct buckets tried = with_length(before, needs->items[at]);
            tried.mean_length = mean_length(&tried, needs);
            if (tried.mean_length < buckets->mean_length &&
                tried.mean_length < (1 - LEAST_GAIN) * before.mean_length) {
                *buckets = tried;
            }
        }
    }
}

/* Whether what the user fetches has the same shape at every length. */
static bool allows_fetches(const split *split, const ferry_training *training) {
    bool allows = true;
    for (size_t index = 0; !split->data.like && index < training->fetch_count; index++) {
        const char *name = training->fetches[index];
        allows &= strcmp(name, LOSS_OUTPUT) == 0 ||
                  (strcmp(name, LOGITS_OUTPUT) == 0 && !training->onnx &&
                   !padding_covers(&split->padding, split->data.input_count));
    }
    return allows;
}

static void stay_padded(ferry_trainer *trainer, split *split, const char *reason) {
    padding *padding = &split->padding;
    if (reason && (split == &trainer->training || trainer->training.buckets.count)) {
        const field *first = &split->data.fields[padding->sequences.items[0].field];
        log_message(&trainer->hooks, FERRY_LOG_INFO,
                    "every row of %s runs with all its %" PRId64 " positions, because %s",
                    first->array->info.name, padding->length, reason);
    }
    split->buckets = (buckets){0};
    padding->sequences.count = padding->is_stated ? padding->sequences.count : 0;
}

static ferry_status choose(ferry_trainer *trainer, const trained_model *model,
                           const ferry_options *options, split *split, ferry_error *error) {
    buckets *buckets = &split->buckets;
    zone scratch = {.hooks = &trainer->hooks};
    index_vector needs = {0};
    ferry_status status = sample_needs(split, &scratch, &needs, error);
    if (status == FERRY_OK) {
        add_lengths(buckets, most_buckets(split), &needs);
    }
    zone_release(&scratch);
    TRY(status);
    buckets->group = rows_that_share_a_length(&split->data);
    if (buckets->mean_length >= (1 - LEAST_GAIN) * (double)split->padding.length) {
        buckets->count = 0; /* though smaller parts may still gain */
        return FERRY_OK;
    }
    if (!allows_fetches(split, model->training)) {
        stay_padded(trainer, split, "a tensor of the model is fetched");
        return FERRY_OK;
    }
    ferry_error reason;
    status = padding_check(trainer, model, options, split, &reason);
    if (status == FERRY_ERROR_MEMORY) {
        return FAIL(error, status, "%s", reason.message);
    }
    if (status != FERRY_OK) {
        TRY(padding_settle(&split->data, model->training->onnx, split->padding.matters, error));
        stay_padded(trainer, split, reason.message);
    }
    return FERRY_OK;
}

/* The labels must fit the model's result on padded rows, for which there may be no entry. */
static ferry_status fit_labels(ferry_trainer *trainer, const trained_model *model,
                               const ferry_options *options, split *split, size_t *nodes,
                               ferry_error *error) {
    ferry_hooks quiet = trainer->hooks;
    quiet.log = NULL;
    zone scratch = {.hooks = &quiet};
    ferry_program *program = NULL;
    ferry_status status = trainer_begin_program(trainer, model, options, &quiet, &program, error);
    if (status == FERRY_OK) {
        ferry_entry *entry = ferry_entry_create(program, split->entry_names[ENTRY_FULL]);
        ferry_value logits =
            model_apply_to_rows(model, &scratch, entry, &split->data,
                                dataset_full_share(&split->data), split == &trainer->training);
        status = scratch.failed ? (ferry_status)FAIL_MEMORY(error)
                                : ferry_program_status(program, error);
        if (status == FERRY_OK) {
            *nodes = entry->nodes.count;
            status =
                dataset_fit_result(&split->data, model->training, logits, &trainer->zone, error);
        }
    }
    ferry_program_destroy(program);
    zone_release(&scratch);
    return status;
}

/* Where no bucket has called for the check, it runs only to see whether zeros will do. */
static ferry_status settle_padding(ferry_trainer *trainer, const trained_model *model,
                                   const ferry_options *options, split *split, ferry_error *error) {
    padding *padding = &split->padding;
    if (split->buckets.count || !padding_is_assumed(&split->data)) {
        return FERRY_OK;
    }
    if (padding->sequences.count && !padding->matters) {
        ferry_error reason;
        split->buckets.count = 1;
        split->buckets.lengths[0] =
            split->buckets.lengths[0] ? split->buckets.lengths[0] : padding->length;
        ferry_status status = padding_check(trainer, model, options, split, &reason);
        split->buckets.count = 0;
        if (status == FERRY_OK || status == FERRY_ERROR_MEMORY) {
            return status == FERRY_OK ? status : FAIL(error, status, "%s", reason.message);
        }
    }
    return padding_settle(&split->data, model->training->onnx, padding->matters, error);
}

ferry_status buckets_find(ferry_trainer *trainer, const trained_model *model,
                          const ferry_options *options, ferry_error *error) {
    split *end = trainer->splits + COUNT_OF(trainer->splits);
    bool any = false;
    for (split *split = trainer->splits; split < end; split++) {
        split->data.part = dataset_full_share(&split->data);
        TRY(split->data.rows ? padding_find(&split->padding, &split->data, &model->described,
                                            &trainer->zone, error)
                             : FERRY_OK);
        if (model->training->no_buckets) {
            stay_padded(trainer, split, NULL);
        }
        any |= padding_is_assumed(&split->data) ||
               (split->padding.sequences.count > 0 && !model->training->no_buckets);
    }
    for (split *split = trainer->splits; any && split < end; split++) {
        size_t nodes = 0;
        TRY(split->data.rows ? fit_labels(trainer, model, options, split, &nodes, error)
                             : FERRY_OK);
        if (split->padding.sequences.count) {
            TRY(padding_add_labels(&split->padding, &trainer->zone, error));
            TRY(find_longest(split, error));
        }
        if (split->padding.sequences.count && !model->training->no_buckets) {
            split->buckets.model_nodes = nodes;
            TRY(choose(trainer, model, options, split, error));
        }
        TRY(settle_padding(trainer, model, options, split, error));
    }
    return FERRY_OK;
}

ferry_status buckets_fit_parts(ferry_trainer *trainer, const trained_model *model,
                               const ferry_options *options, ferry_error *error) {
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        split *split = &trainer->splits[at];
        if (split->buckets.model_nodes &&
            split->buckets.group != rows_that_share_a_length(&split->data)) {
            TRY(choose(trainer, model, options, split, error));
        }
    }
    return FERRY_OK;
}

bool buckets_keep_longest(ferry_trainer *trainer) {
    bool had_more = false;
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        buckets *buckets = &trainer->splits[at].buckets;
        had_more |= buckets->count > 1;
        buckets->count = buckets->count > 0;
    }
    return had_more;
}

/* ---- Entries ---- */

const char *bucket_entry_name(const split *split, size_t bucket, entry_kind kind, zone *zone) {
    const char *name = split->entry_names[kind];
    name = bucket ? zone_format(zone, "%s_%" PRId64, name, split->buckets.lengths[bucket]) : name;
    return name ? name : "";
}

ferry_status buckets_of_first_epoch(const split *split, uint8_t *of_member, ferry_error *error) {
    const dataset *data = &split->data;
    for (int64_t step = 0; step < dataset_steps(data); step++) {
        int64_t left = data->rows - step * data->batch;
        int64_t rows = left < data->batch ? left : data->batch;
        for (int64_t first = 0, longest = 0, sum = 0; first < rows; first += data->part) {
            int64_t count = rows - first < data->part ? rows - first : data->part;
            TRY(measure_rows(split, step, first, count, &longest, &sum, error));
            for (int64_t place = first; place < first + count; place++) {
                of_member[dataset_member_at(data, step, place)] =
                    (uint8_t)bucket_for(&split->buckets, longest);
            }
        }
    }
    return FERRY_OK;
}

ferry_status bucket_of_row(const split *split, const batch *batch, int64_t index, size_t *bucket,
                           ferry_error *error) {
    int64_t length = 0;
    TRY(padding_measure_in_batch(&split->padding, batch, index, &length, error));
    *bucket = bucket_for(&split->buckets, length);
    return FERRY_OK;
}

ferry_status bucket_of_batch(split *split, const batch *batch, size_t *bucket, ferry_error *error) {
    buckets *buckets = &split->buckets;
    bool shared = ferry_ranks_count(split->data.ranks) > 1;
    if (batch->first == 0 || !shared) {
        buckets->needed = 0;
        buckets->positions = batch->first == 0 ? 0 : buckets->positions;
    }
    if (shared && batch->first == 0 && split->padding.length) {
        TRY(measure_rows(split, batch->step, 0, batch->batch_rows, &buckets->needed,
                         &buckets->positions, error));
    }
    for (int64_t index = 0; split->padding.length && index < batch->row_count; index++) {
        int64_t length = 0;
        TRY(padding_measure_in_batch(&split->padding, batch, index, &length, error));
        buckets->needed = length > buckets->needed ? length : buckets->needed;
        buckets->positions += shared ? 0 : length;
    }
    *bucket = batch->batch_rows == split->data.batch ? bucket_for(buckets, buckets->needed) : 0;
    return FERRY_OK;
}
