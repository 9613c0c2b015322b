#include "train/padding.h"

#include "base/element.h"
#include "formats/ragged.h"

#include <string.h>

enum {
    SAMPLED_ROWS = 64,
    LEAST_LENGTH = 16 /* shorter rows have too little to gain */
};

/* ---- Fixed lengths ---- */

ferry_status padding_widen(dataset *data, zone *zone, ferry_error *error) {
    int64_t longest = 0;
    for (size_t index = 0; index < data->field_count; index++) {
        field *field = &data->fields[index];
        bool is_input = index < data->input_count;
        int64_t wanted = !is_input ? longest : field->shape.rank > 0 ? field->shape.dims[0] : 0;
        if (field->array && field->array->info.ragged) {
            TRY(ragged_widen(&field->array, wanted, zone, error));
            longest = longest ? longest : field->array->info.shape.dims[1];
        }
    }
    return FERRY_OK;
}

/* ---- Finding it ---- */

static const field *field_of(const padding *padding, const sequence *sequence) {
    return &padding->data->fields[sequence->field];
}

static bool has_open_length(const field *field, const ferry_model_input *input) {
    const ferry_shape *stored = field->array ? &field->array->info.shape : NULL;
    return stored && !field_decodes(field) && !field->moves_channels && stored->rank > 1 &&
           (input->shape.rank < 0 || (input->shape.rank > 0 && input->shape.dims[0] < 0)) &&
           field->shape.dims[0] == stored->dims[1];
}

static int64_t sampled_row(const dataset *data, int64_t sample) {
    return sample * (data->all_rows - 1) / (SAMPLED_ROWS - 1);
}

/* What most rows end in, by Boyer and Moore's vote. Of a ragged array, only short rows vote. */
static ferry_status find_filler(const padding *padding, sequence *sequence, ferry_error *error) {
    const field *field = field_of(padding, sequence);
    const char *last = padding->row + field->size - sequence->item_size;
    int64_t lead = 0;
    for (int64_t sample = 0; sample < SAMPLED_ROWS; sample++) {
        int64_t row = sampled_row(padding->data, sample), start = 0, length = 0;
        TRY(field->array->info.ragged ? ragged_find_row(field->array, row, &start, &length, error)
                                      : FERRY_OK);
        if (length < padding->length) {
            TRY(field_read(field, &row, 1, padding->scratch, padding->row, error));
            if (lead == 0) {
                memcpy(sequence->filler, last, sequence->item_size);
            }
            lead += memcmp(sequence->filler, last, sequence->item_size) == 0 ? 1 : -1;
        }
    }
    return FERRY_OK;
}

static sequence *add_sequence(padding *padding, size_t field, zone *zone) {
    size_t item_size = padding->data->fields[field].size / (size_t)padding->length;
    sequence made = {field, item_size, .filler = zone_allocate(zone, item_size, 1)};
    return made.filler && VECTOR_PUSH(zone, &padding->sequences, made)
               ? &padding->sequences.items[padding->sequences.count - 1]
               : NULL;
}

static ferry_status find_fillers(padding *padding, zone *zone, ferry_error *error) {
    size_t size = (size_t)padding->length * sizeof(int64_t), scratch = 0; /* the labels' too */
    for (size_t at = 0; at < padding->sequences.count; at++) {
        const field *field = field_of(padding, &padding->sequences.items[at]);
        size = field->size > size ? field->size : size;
        scratch = field_scratch_length(field) > scratch ? field_scratch_length(field) : scratch;
    }
    padding->row = zone_allocate(zone, size, 1);
    padding->scratch = ZONE_ARRAY(zone, float, scratch);
    padding->trimmed.fields = ZONE_ARRAY(zone, field, padding->data->input_count + 1);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < padding->sequences.count; at++) {
        TRY(find_filler(padding, &padding->sequences.items[at], error));
    }
    int64_t short_rows = 0;
    for (int64_t sample = 0; !padding->is_stated && sample < SAMPLED_ROWS; sample++) {
        int64_t length = 0;
        TRY(padding_measure_row(padding, sampled_row(padding->data, sample), &length, error));
        short_rows += length <= padding->length - padding->length / 8;
    }
    if (!padding->is_stated && (short_rows < SAMPLED_ROWS / 4 || padding->length < LEAST_LENGTH)) {
        padding->sequences.count = 0;
    }
    return FERRY_OK;
}

ferry_status padding_find(padding *padding, const dataset *data, const ferry_model *model,
                          zone *zone, ferry_error *error) {
    *padding = (struct padding){data, .is_stated = true};
    bool has_tokens = false;
    for (size_t index = 0; index < data->input_count; index++) {
        const field *field = &data->fields[index];
        bool ragged = field->array && field->array->info.ragged;
        if (!has_open_length(field, &model->inputs[index]) ||
            (padding->length && field->shape.dims[0] != padding->length)) {
            continue;
        }
        padding->length = field->shape.dims[0];
        padding->is_stated &= ragged;
        has_tokens |= field->shape.rank == 1 && type_is(field->type, TYPES_INTEGER);
        if (!add_sequence(padding, index, zone)) {
            return FAIL_MEMORY(error);
        }
    }
    padding->is_promised = padding->is_stated && model->ignores_padding;
    TRY(padding->length ? find_fillers(padding, zone, error) : FERRY_OK);
    padding->length = has_tokens || padding->sequences.count ? padding->length : 0;
    return FERRY_OK;
}

ferry_status padding_add_labels(padding *padding, zone *zone, ferry_error *error) {
    const dataset *data = padding->data;
    if (!padding->sequences.count || !data->classes || data->reading.probabilities ||
        data->reading.terms != padding->length) {
        return FERRY_OK;
    }
    sequence *labels = add_sequence(padding, data->input_count, zone);
    if (!labels) {
        return FAIL_MEMORY(error);
    }
    memcpy(labels->filler, &(int64_t){IGNORED_LABEL}, labels->item_size);
    return FERRY_OK;
}

bool padding_covers(const padding *padding, size_t field) {
    bool found = false;
    for (size_t at = 0; at < padding->sequences.count; at++) {
        found |= padding->sequences.items[at].field == field;
    }
    return found;
}

/* ---- Lengths ---- */

static void lengthen(const padding *padding, const char *row, const void *filler, size_t item_size,
                     int64_t *length) {
    int64_t own = padding->length;
    while (own > *length && memcmp(row + (size_t)(own - 1) * item_size, filler, item_size) == 0) {
        own--;
    }
    *length = own;
}

static ferry_status find_end(const padding *padding, const batch *batch, int64_t index, int64_t row,
                             int64_t *length, ferry_error *error) {
    const dataset *data = padding->data;
    *length = padding->sequences.count ? 0 : padding->length;
    for (size_t at = 0; at < padding->sequences.count; at++) {
        const sequence *sequence = &padding->sequences.items[at];
        const field *field = field_of(padding, sequence);
        bool is_input = sequence->field < data->input_count;
        if (!is_input && !data->reading.ignores) {
            *length = padding->length;
        } else if (field->array->info.ragged &&
                   (is_input || field->array->info.padding == IGNORED_LABEL)) {
            int64_t start = 0, own = 0;
            TRY(ragged_find_row(field->array, row, &start, &own, error));
            *length = own > *length ? own : *length;
        } else if (!batch) {
            TRY(field_read(field, &row, 1, padding->scratch, padding->row, error));
            lengthen(padding, padding->row, sequence->filler, sequence->item_size, length);
        } else if (is_input) {
            const char *rows = batch->feeds[sequence->field].data;
            lengthen(padding, rows + (size_t)index * field->size, sequence->filler,
                     sequence->item_size, length);
        } else {
            lengthen(padding, (const char *)(batch->weights + index * padding->length), &(float){0},
                     sizeof(float), length);
        }
    }
    return FERRY_OK;
}

static ferry_status measure(const padding *padding, const batch *batch, int64_t index, int64_t row,
                            int64_t *length, ferry_error *error) {
    TRY(find_end(padding, batch, index, row, length, error));
    /* With every position masked, attention spreads over all of them. No check covers that. */
    *length = *length || padding->is_promised ? *length : padding->length;
    return FERRY_OK;
}

ferry_status padding_avoid_empty(const padding *padding, int64_t *row, ferry_error *error) {
    int64_t length = 0;
    TRY(find_end(padding, NULL, 0, *row, &length, error));
    for (int64_t member = 0; !length && member < padding->data->rows; member++) {
        *row = dataset_row(padding->data, member);
        TRY(find_end(padding, NULL, 0, *row, &length, error));
    }
    return FERRY_OK;
}

ferry_status padding_measure_row(const padding *padding, int64_t row, int64_t *length,
                                 ferry_error *error) {
    return measure(padding, NULL, 0, row, length, error);
}

ferry_status padding_measure_in_batch(const padding *padding, const batch *batch, int64_t index,
                                      int64_t *length, ferry_error *error) {
    return measure(padding, batch, index, batch->rows[index], length, error);
}

/* ---- Trimming ---- */

ferry_status padding_reserve(padding *padding, int64_t length, zone *zone, ferry_error *error) {
    const dataset *data = padding->data;
    size_t positions = (size_t)(data->part * length);
    for (size_t at = 0; at < padding->sequences.count; at++) {
        sequence *sequence = &padding->sequences.items[at];
        sequence->trimmed = zone_allocate(zone, positions, sequence->item_size);
    }
    padding->trimmed_batch.feeds = ZONE_ARRAY(zone, ferry_feed, dataset_feed_count(data) + 1);
    if (padding_covers(padding, data->input_count)) {
        padding->weights = ZONE_ARRAY(zone, float, positions);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

dataset *padding_trim_data(padding *padding, int64_t length) {
    const dataset *data = padding->data;
    dataset *trimmed = &padding->trimmed;
    field *fields = memcpy(trimmed->fields, data->fields, (data->input_count + 1) * sizeof *fields);
    *trimmed = *data;
    trimmed->fields = fields;
    padding->trimmed_length = length;
    for (size_t at = 0; at < padding->sequences.count; at++) {
        const sequence *sequence = &padding->sequences.items[at];
        field *field = &fields[sequence->field];
        field->size = (size_t)length * sequence->item_size;
        field->length = field->length / (size_t)padding->length * (size_t)length;
        if (sequence->field < data->input_count) {
            field->shape.dims[0] = length;
        } else {
            field->shape = FERRY_SHAPE(length);
            trimmed->reading.terms = length;
            trimmed->reading.stride = data->reading.stride > 1 ? length : 1;
        }
    }
    return trimmed;
}

/* The loss is a mean over fewer terms, which their weights make up for. */
static void trim_weights(const padding *padding, const batch *batch, int64_t length,
                         struct batch *trimmed) {
    double share = (double)length / (double)padding->length;
    trimmed->weights = padding->weights;
    for (int64_t row = 0; row < batch->row_count; row++) {
        for (int64_t at = 0; at < length; at++) {
            trimmed->weights[row * length + at] =
                (float)(batch->weights[row * padding->length + at] * share);
        }
    }
    trimmed->feeds[padding->data->field_count] = (ferry_feed){
        LABEL_WEIGHTS, trimmed->weights, (size_t)(batch->row_count * length) * sizeof(float)};
}

const batch *padding_trim_batch(padding *padding, const batch *batch, int64_t length) {
    const dataset *data = padding->data;
    struct batch *trimmed = &padding->trimmed_batch;
    ferry_feed *feeds = trimmed->feeds;
    *trimmed = *batch;
    trimmed->feeds = memcpy(feeds, batch->feeds, (dataset_feed_count(data) + 1) * sizeof *feeds);
    for (size_t at = 0; at < padding->sequences.count; at++) {
        const sequence *sequence = &padding->sequences.items[at];
        ferry_feed *feed = &feeds[sequence->field];
        size_t size = (size_t)length * sequence->item_size;
        for (size_t row = 0; row < (size_t)batch->row_count; row++) {
            memcpy(sequence->trimmed + row * size,
                   (const char *)feed->data + row * field_of(padding, sequence)->size, size);
        }
        *feed = (ferry_feed){feed->name, sequence->trimmed, (size_t)batch->row_count * size};
    }
    if (data->reading.ignores && padding_covers(padding, data->input_count)) {
        trim_weights(padding, batch, length, trimmed);
    }
    return trimmed;
}
