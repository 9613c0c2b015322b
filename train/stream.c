#include "train/stream.h"

#include "base/element.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

ferry_status stream_check(const ferry_training *training, ferry_error *error) {
    const struct {
        bool given;
        const char *noun;
    } settings[] = {{training->data.inputs || training->data.labels, "`data`"},
                    {training->validation != 0, "`validation`; give it `test` data"},
                    {training->schedule_epochs != 0, "epochs; give the optimizer `total_steps`"},
                    {training->balance_classes, "`balance_classes`; give it `class_weights`"},
                    {training->repeat_batch, "`repeat_batch`"},
                    {training->ranks != NULL, "`ranks`"},
                    {training->mean_count || training->deviation_count || training->pixels ||
                         training->layout || training->classes_from_one,
                     "preparation; write each row as the model takes it"}};
    for (size_t at = 0; training->next_row && at < COUNT_OF(settings); at++) {
        if (settings[at].given) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "a trainer with `next_row` has no %s",
                        settings[at].noun);
        }
    }
    return FERRY_OK;
}

ferry_status stream_start(row_stream *stream, const ferry_training *training, dataset *data,
                          zone *zone, ferry_error *error) {
    char **buffers = ZONE_ARRAY(zone, char *, data->field_count);
    ferry_array **arrays = ZONE_ARRAY(zone, ferry_array *, data->field_count);
    void **places = ZONE_ARRAY(zone, void *, data->input_count + 1);
    if (!buffers || !arrays || !places) {
        return FAIL_MEMORY(error);
    }
    *stream = (row_stream){training->next_row, training->row_context, data, buffers, arrays, places,
                           .step = -1};
    for (size_t at = 0; at < data->field_count; at++) {
        field *field = &data->fields[at];
        buffers[at] = zone_allocate(zone, (size_t)data->batch, field->size);
        if (!buffers[at]) {
            return FAIL_MEMORY(error);
        }
        TRY(ferry_array_wrap(field->name, field->type,
                             FERRY_SHAPE(data->batch, (int64_t)field->length), buffers[at],
                             zone->hooks, &arrays[at], error));
        *field = (struct field){
            field->name,        field->type, field->shape, arrays[at], .length = field->length,
            .size = field->size};
    }
    return FERRY_OK;
}

void stream_stop(row_stream *stream) {
    for (size_t at = 0; stream->next_row && at < stream->data->field_count; at++) {
        ferry_array_close(stream->arrays[at]);
    }
}

static bool is_label(const dataset *data, double number) {
    if (data->classes) {
        return number == IGNORED_LABEL || (number >= 0 && number < (double)data->classes);
    }
    return !data->reading.binary || (number >= 0 && number <= 1);
}

/* One bad reading would spoil the weights for good, as the update is in place. */
static ferry_status check_row(const row_stream *stream, int64_t row, ferry_error *error) {
    const dataset *data = stream->data;
    for (size_t index = 0; index < data->field_count; index++) {
        const field *field = &data->fields[index];
        for (size_t at = 0; field->type != FERRY_C64 && at < field->length; at++) {
            double number = element_real(field->type, stream->places[index], (int64_t)at);
            if (!isfinite(number) || (index == data->input_count && !is_label(data, number))) {
                return FAIL(error, FERRY_ERROR_DATA,
                            "row %" PRId64 " of the stream has %g in '%s', which is %s", row,
                            number, field->name, isfinite(number) ? "out of range" : "not finite");
            }
        }
    }
    return FERRY_OK;
}

ferry_status stream_fill(row_stream *stream, int64_t step, bool *whole, ferry_error *error) {
    const dataset *data = stream->data;
    *whole = !stream->next_row;
    stream->count = stream->step == step ? stream->count : 0;
    stream->step = step;
    for (; stream->next_row && stream->count < data->batch; stream->count++) {
        for (size_t at = 0; at < data->field_count; at++) {
            size_t size = data->fields[at].size;
            stream->places[at] =
                memset(stream->buffers[at] + (size_t)stream->count * size, 0, size);
        }
        ferry_row row = {step * data->batch + stream->count, stream->places,
                         stream->places[data->input_count]};
        if (!stream->next_row(stream->context, &row)) {
            return FERRY_OK;
        }
        TRY(check_row(stream, row.number, error));
    }
    *whole = true;
    return FERRY_OK;
}
