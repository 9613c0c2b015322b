#include "train/batches.h"

#include "base/element.h"
#include "base/random.h"
#include "base/thread.h"
#include "train/shuffle.h"
#include "train/synthetic.h"

static int64_t stretch_start(const dataset *data, int64_t stretch) {
    int64_t length = data->all_rows / data->held_out, longer = data->all_rows % data->held_out;
    return stretch * length + (int64_t)((double)stretch * (double)longer / (double)data->held_out);
}

static int64_t held_out_row(const dataset *data, int64_t stretch) {
    int64_t start = stretch_start(data, stretch);
    int64_t end = stretch + 1 < data->held_out ? stretch_start(data, stretch + 1) : data->all_rows;
    return start + (int64_t)(random_bits(random_key(data->seed, "validation"), (uint64_t)stretch) %
                             (uint64_t)(end - start));
}

/* Checkpoints rely on it never changing. */
int64_t dataset_row(const dataset *data, int64_t member) {
    if (data->is_held_out) {
        return held_out_row(data, member);
    }
    int64_t before = 0; /* the held-out rows that come before it */
    for (int64_t most = data->held_out; before < most;) {
        int64_t middle = before + (most - before) / 2;
        if (held_out_row(data, middle) - middle <= member) {
            before = middle + 1;
        } else {
            most = middle;
        }
    }
    return member + before;
}

/* The member of the data set that is at this place in a step's whole batch. */
static int64_t member_at(const dataset *data, int64_t step, uint64_t key, int64_t place) {
    place += step % dataset_steps(data) * data->batch;
    return data->shuffled ? shuffled_row(key, data->rows, place) : place;
}

static uint64_t epoch_key(const dataset *data, int64_t step) {
    return random_bits(random_key(data->seed, "shuffle"), (uint64_t)(step / dataset_steps(data)));
}

int64_t dataset_member_at(const dataset *data, int64_t step, int64_t place) {
    return member_at(data, step, epoch_key(data, step), place);
}

static void choose_rows(const batches *batches, batch *batch, int64_t step, int64_t first_row) {
    const dataset *data = batches->data;
    batch->step = step;
    batch->first = first_row;
    int64_t first = batch->step % dataset_steps(data) * data->batch;
    uint64_t key = epoch_key(data, batch->step);
    batch->batch_rows = data->rows - first < data->batch ? data->rows - first : data->batch;
    batch->share = dataset_share(data, batch->batch_rows);
    int64_t left = batch->share.rows - batch->first;
    batch->row_count = left < data->part ? left : data->part;
    batch->first_in_batch = batch->share.first + batch->first;
    for (int64_t index = 0; index < batch->row_count; index++) {
        batch->members[index] = member_at(data, batch->step, key, batch->first_in_batch + index);
        batch->rows[index] = dataset_row(data, batch->members[index]);
    }
    const batch_shortcut *shortcut = &batches->shortcut;
    batch->incomplete = shortcut->applies && shortcut->applies(shortcut->context, batch);
}

ferry_status dataset_read_labels(const dataset *data, int64_t member, float *scratch, void *labels,
                                 ferry_error *error) {
    const field *field = dataset_labels(data);
    int64_t row = dataset_row(data, member);
    if (!field->array) {
        synthesise(data, field, &row, 1, labels);
        return FERRY_OK;
    }
    return field_read(field, &row, 1, scratch, labels, error);
}

/* Every rank has all the data, so each counts the whole batch's labels for itself. */
static ferry_status count_labels(batches *batches, batch *batch) {
    const dataset *data = batches->data;
    const field *field = dataset_labels(data);
    int64_t *labels = (int64_t *)batch->feeds[data->field_count - 1].data;
    uint64_t key = epoch_key(data, batch->step);
    if (batches->counted_step != batch->step) {
        const double *weights = data->reading.class_weights;
        int64_t counted = 0;
        double mass = 0;
        for (int64_t place = 0; place < batch->batch_rows; place++) {
            TRY(dataset_read_labels(data, member_at(data, batch->step, key, place), NULL, labels,
                                    &batch->error));
            for (size_t index = 0; index < field->length; index++) {
                if (labels[index] != IGNORED_LABEL) {
                    counted++;
                    mass += weights ? weights[labels[index] - data->reading.from_one] : 1;
                }
            }
        }
        batches->counted = counted;
        batches->mass = mass;
        batches->counted_step = batch->step;
    }
    batch->counted = batches->counted;
    batch->mass = batches->mass;
    return FERRY_OK;
}

/* Makes the labels count from 0, and gives those that are ignored a class and no weight. */
static void renumber_labels(const dataset *data, batch *batch) {
    const field *field = dataset_labels(data);
    void *labels = (void *)batch->feeds[data->field_count - 1].data;
    int64_t count = batch->row_count * (int64_t)field->length;
    double terms = (double)(batch->batch_rows * data->reading.terms);
    double mass = batch->mass > 0 ? batch->mass : (double)batch->counted;
    for (int64_t at = 0; at < count; at++) {
        double label = element_real(field->type, labels, at);
        bool ignored = label == IGNORED_LABEL;
        element_set_real(field->type, labels, at, ignored ? 0 : label - data->reading.from_one);
        if (data->reading.ignores) {
            batch->weights[at] = ignored ? 0 : (float)(terms / mass);
        }
    }
    if (data->reading.ignores) {
        batch->feeds[data->field_count] =
            (ferry_feed){LABEL_WEIGHTS, batch->weights, (size_t)count * sizeof *batch->weights};
    }
}

static void fill(batches *batches, batch *batch) {
    const dataset *data = batches->data;
    size_t count = (size_t)batch->row_count;
    batch->counted = batch->batch_rows * data->reading.terms;
    batch->mass = (double)batch->counted;
    batch->status = data->reading.ignores ? count_labels(batches, batch) : FERRY_OK;
    for (size_t index = 0; index < data->field_count && batch->status == FERRY_OK; index++) {
        const field *field = &data->fields[index];
        void *buffer = (void *)batch->feeds[index].data;
        bool unread = batch->incomplete && batches->shortcut.unread[index];
        batch->feeds[index].size = unread ? 0 : count * field->size;
        if (unread) {
            continue;
        }
        if (field_decodes(field)) {
            image_reading reading = {batches->decoders, data->augment,
                                     random_key(epoch_key(data, batch->step), "augment")};
            batch->status =
                field_read_images(field, batch->rows, count, &reading, buffer, &batch->error);
        } else if (field->array) {
            batch->status =
                field_read(field, batch->rows, count, batches->scratch, buffer, &batch->error);
        } else {
            synthesise(data, field, batch->rows, count, buffer);
        }
    }
    if (batch->status == FERRY_OK && (data->reading.ignores || data->reading.from_one)) {
        renumber_labels(data, batch);
    }
}

static void work(void *context) {
    batches *batches = context;
    for (uv_sem_wait(&batches->wanted); !batches->stopping; uv_sem_wait(&batches->wanted)) {
        fill(batches, batches->next);
        uv_sem_post(&batches->made);
    }
}

static void allocate_slot(const dataset *data, zone *zone, batch *slot) {
    slot->step = -1;
    slot->members = ZONE_ARRAY(zone, int64_t, (size_t)data->part);
    slot->rows = ZONE_ARRAY(zone, int64_t, (size_t)data->part);
    slot->feeds = ZONE_ARRAY(zone, ferry_feed, dataset_feed_count(data) + 1);
    if (slot->feeds) {
        slot->feeds[dataset_feed_count(data)] =
            (ferry_feed){FIRST_ROW_INPUT, &slot->first_in_batch, sizeof slot->first_in_batch};
    }
    if (data->reading.ignores) {
        slot->weights =
            zone_allocate(zone, (size_t)data->part, dataset_labels(data)->length * sizeof(float));
    }
    for (size_t index = 0; slot->feeds && index < data->field_count; index++) {
        const field *field = &data->fields[index];
        slot->feeds[index].name = field->name;
        slot->feeds[index].data = zone_allocate(zone, (size_t)data->part, field->size);
    }
}

ferry_status batches_start(batches *batches, const dataset *data, bool prefetches, zone *zone,
                           ferry_error *error) {
    size_t scratch_length = 0;
    for (size_t index = 0; index < data->field_count; index++) {
        size_t length = field_scratch_length(&data->fields[index]);
        scratch_length = length > scratch_length ? length : scratch_length;
    }
    *batches = (struct batches){.data = data,
                                .prefetches = prefetches,
                                .counted_step = -1,
                                .current = &batches->slots[0],
                                .next = &batches->slots[1],
                                .scratch = ZONE_ARRAY(zone, float, scratch_length)};
    allocate_slot(data, zone, batches->current);
    allocate_slot(data, zone, batches->next);
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* Where no thread can be had, batches are made as they are taken. */
static bool start_thread(batches *batches) {
    if (uv_sem_init(&batches->wanted, 0) != 0) {
        return false;
    }
    if (uv_sem_init(&batches->made, 0) == 0) {
        if (thread_start(&batches->thread, work, batches, NULL) == FERRY_OK) {
            return true;
        }
        uv_sem_destroy(&batches->made);
    }
    uv_sem_destroy(&batches->wanted);
    return false;
}

static void await_next(batches *batches) {
    if (batches->busy) {
        uv_sem_wait(&batches->made);
        batches->busy = false;
    }
}

void batches_stop(batches *batches) {
    if (!batches->threaded) {
        return;
    }
    await_next(batches);
    batches->stopping = true;
    uv_sem_post(&batches->wanted);
    uv_thread_join(&batches->thread);
    uv_sem_destroy(&batches->wanted);
    uv_sem_destroy(&batches->made);
    batches->threaded = batches->stopping = false;
}

static void start_next(batches *batches, int64_t step, int64_t first) {
    batches->threaded = batches->threaded || (batches->prefetches && start_thread(batches));
    if (batches->threaded) {
        choose_rows(batches, batches->next, step, first);
        batches->busy = true;
        uv_sem_post(&batches->wanted);
    }
}

static ferry_status outcome_of(batch *batch, ferry_error *error) {
    if (batch->status != FERRY_OK) {
        batch->step = -1;
        return FAIL(error, batch->status, "%s", batch->error.message);
    }
    return FERRY_OK;
}

ferry_status batches_complete(batches *batches, ferry_error *error) {
    if (batches->current->incomplete) {
        await_next(batches);
        batches->current->incomplete = false;
        fill(batches, batches->current);
    }
    return outcome_of(batches->current, error);
}

ferry_status batches_take(batches *batches, int64_t step, int64_t first, int64_t next_step,
                          const batch **taken, ferry_error *error) {
    await_next(batches);
    batch *batch = batches->current;
    if (batches->next->step == step && batches->next->first == first) {
        batches->current = batches->next;
        batches->next = batch;
        batch = batches->current;
    } else if (batch->step != step || batch->first != first) {
        choose_rows(batches, batch, step, first);
        fill(batches, batch);
    }
    TRY(outcome_of(batch, error));
    if (!is_last_part(batch)) {
        start_next(batches, step, first + batch->row_count);
    } else if (next_step >= 0 && (next_step != step || first > 0)) {
        start_next(batches, next_step, 0);
    }
    *taken = batch;
    return FERRY_OK;
}
