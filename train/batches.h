/* A data set cut into batches, and those into parts, if memory is short. Each is a pure function of
 * its step, and a thread makes the next one while the caller uses the last. */
#ifndef FERRY_TRAIN_BATCHES_H
#define FERRY_TRAIN_BATCHES_H

#include "train/field.h"
#include "train/labels.h"
#include "train/shares.h"

#include <uv.h>

typedef struct dataset {
    /* The inputs, and then the labels. Where the model computes its own loss, those are an empty
     * field that is not counted. */
    field *fields;
    size_t input_count, field_count;
    const ferry_ranks *ranks;
    int64_t rows, batch; /* of all ranks together */
    /* The arrays' rows are cut into so many stretches, and one row of each is held out. The data
     * set has those if it `is_held_out`, and else the others. */
    int64_t all_rows, held_out;
    bool is_held_out;
    int64_t part;    /* the most rows that run at once */
    int64_t classes; /* 0 unless the labels are classes */
    label_reading reading;
    const struct dataset *like; /* for test data, the training data */
    uint64_t seed;
    bool shuffled;
    unsigned augment; /* FERRY_AUGMENT_ bits */
} dataset;

static inline int64_t dataset_steps(const dataset *data) {
    return (data->rows + data->batch - 1) / data->batch;
}

/* This rank's, of a batch of so many rows. */
static inline share dataset_share(const dataset *data, int64_t rows) {
    return share_of(data->ranks, rows);
}

static inline int64_t dataset_full_share(const dataset *data) {
    return dataset_share(data, data->batch).rows;
}

static inline field *dataset_labels(const dataset *data) {
    return &data->fields[data->input_count];
}

static inline bool dataset_has_labels(const dataset *data) {
    return data->field_count > data->input_count;
}

static inline bool dataset_decodes(const dataset *data) {
    bool any = false;
    for (size_t index = 0; index < data->field_count; index++) {
        any |= field_decodes(&data->fields[index]);
    }
    return any;
}

/* The member of the data set that is at this place in a step's whole batch, and a member's row in
 * the arrays. */
int64_t dataset_member_at(const dataset *data, int64_t step, int64_t place);
int64_t dataset_row(const dataset *data, int64_t member);

/* One member's labels, as they are stored. `scratch` is as for field_read. */
ferry_status dataset_read_labels(const dataset *data, int64_t member, float *scratch, void *labels,
                                 ferry_error *error);

/* The place in the whole batch of a part's first row, for a part that is not its share's last. */
#define FIRST_ROW_INPUT "parts/first_row"

/* The fields, and then any weights of the labels. FIRST_ROW_INPUT comes after these. */
static inline size_t dataset_feed_count(const dataset *data) {
    return data->field_count + data->reading.ignores;
}

/* This rank's share of a batch, or one part of that. */
typedef struct batch {
    int64_t step; /* -1 while it holds none */
    int64_t batch_rows;
    share share;
    int64_t first, row_count; /* it has so many of the share's rows, from `first` */
    int64_t first_in_batch;
    int64_t *members, *rows; /* their numbers in the data set, and in its arrays */
    ferry_feed *feeds;
    float *weights;  /* the last feed, where some labels are ignored */
    int64_t counted; /* the terms of the loss in the whole batch, less those that are ignored */
    double mass;     /* the same, with each at the weight of its class */
    bool incomplete; /* the shortcut's fields were not read */
    ferry_status status;
    ferry_error error;
} batch;

/* A batch for which `applies` is true probably has no need of some fields. Only the caller's thread
 * asks. */
typedef struct batch_shortcut {
    bool (*applies)(const void *context, const batch *batch);
    const void *context;
    const bool *unread; /* for each field */
} batch_shortcut;

/* Start from zero. */
typedef struct batches {
    const dataset *data;
    batch_shortcut shortcut; /* may be set after batches_start */
    thread_pool *decoders;   /* likewise */
    batch slots[2];
    batch *current, *next;
    float *scratch;
    int64_t counted_step, counted; /* of the last batch whose labels were counted */
    double mass;

    bool prefetches;
    bool threaded; /* the rest is set up */
    bool busy;     /* the thread has `next` and `scratch`, from `wanted` until `made` */
    bool stopping;
    uv_thread_t thread;
    uv_sem_t wanted, made;
} batches;

/* `data` and `zone` must outlive the batches. Unless it `prefetches`, no thread is started. */
ferry_status batches_start(batches *batches, const dataset *data, bool prefetches, zone *zone,
                           ferry_error *error);
void batches_stop(batches *batches);
/* The part of a step's batch that starts at row `first`. `*taken` is valid until the next call.
 * Work starts on the following part, or after the last, on `next_step` unless that is -1. */
ferry_status batches_take(batches *batches, int64_t step, int64_t first, int64_t next_step,
                          const batch **taken, ferry_error *error);

/* Reads whatever the shortcut has left out of the batch that was last taken. */
ferry_status batches_complete(batches *batches, ferry_error *error);

static inline bool is_last_part(const batch *part) {
    return part->first + part->row_count == part->share.rows;
}

static inline size_t batch_feed_count(const dataset *data, const batch *part) {
    return dataset_feed_count(data) + !is_last_part(part);
}

#endif
