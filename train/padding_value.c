/* What ragged rows are filled up with. A file of them does not say, and 0 is right for masks, for
 * signals and for most tokens. Where a model may want another token, the user has to name it. */
#include "train/trainer.h"

#include "base/element.h"
#include "formats/json.h"
#include "formats/onnx/metadata.h"
#include "formats/ragged.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static bool is_ragged(const field *field) {
    return field->array && field->array->info.ragged;
}

static ferry_status fill_with(field *field, double padding, zone *zone, ferry_error *error) {
    return is_ragged(field) ? ragged_refill(&field->array, padding, zone, error) : FERRY_OK;
}

static ferry_status take_item(dataset *data, char *item, zone *zone, ferry_error *error) {
    char *equals = strrchr(item, '=');
    const char *number = equals ? equals + 1 : item;
    json_reader reader = {number, number + strlen(number), NULL};
    double padding = 0;
    if (json_check(&(json_reader){reader.at, reader.end, NULL}) ||
        !json_read_real(&reader, &padding) || fabs(padding) > FLT_MAX) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "--pad takes [INPUT=]NUMBER, not '%s'", item);
    }
    if (!equals && data->input_count == 1) {
        return fill_with(data->fields, padding, zone, error);
    }
    if (!equals) {
        return padding == 0 ? FERRY_OK
                            : FAIL(error, FERRY_ERROR_ARGUMENT,
                                   "the model has several inputs, so name one, as in --pad '%s=%s'",
                                   data->fields->name, item);
    }
    *equals = '\0';
    suggestion nearest = {.word = item};
    for (field *field = data->fields; field != dataset_labels(data); field++) {
        if (strcmp(field->name, item) == 0) {
            return fill_with(field, padding, zone, error);
        }
        suggestion_offer(&nearest, field->name);
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "--pad: the model has no input '%s'%s", item,
                suggestion_phrase(&nearest).text);
}

ferry_status padding_fill(dataset *data, const ferry_training *training, zone *zone,
                          ferry_error *error) {
    text_list items = {0};
    if (!text_split(zone, training->padding, ',', &items)) {
        return FAIL_MEMORY(error);
    }
    for (field *field = data->fields; field != dataset_labels(data); field++) {
        const preparation *saved =
            training->no_preparation ? NULL : onnx_preparation(training->onnx, field->name);
        bool is_saved = saved && saved->pads;
        if (is_ragged(field) && field->array->assumes_padding && (is_saved || items.count)) {
            TRY(fill_with(field, is_saved ? saved->padding : 0, zone, error));
        }
    }
    for (size_t at = 0; at < items.count; at++) {
        TRY(take_item(data, items.items[at], zone, error));
    }
    return FERRY_OK;
}

/* `*row` becomes the first whose lengths differ, or the number of rows. */
static ferry_status find_other_length(const ferry_array *first, const ferry_array *second,
                                      int64_t *row, int64_t lengths[2], ferry_error *error) {
    int64_t start = 0;
    for (*row = 0; *row < array_rows(first); ++*row) {
        TRY(ragged_find_row(first, *row, &start, &lengths[0], error));
        TRY(ragged_find_row(second, *row, &start, &lengths[1], error));
        if (lengths[0] != lengths[1]) {
            break;
        }
    }
    return FERRY_OK;
}

ferry_status padding_check_labels(const dataset *data, ferry_error *error) {
    const field *labels = dataset_labels(data);
    const ferry_array *other = NULL;
    int64_t row = 0, lengths[2] = {0};
    for (size_t index = data->input_count; is_ragged(labels) && index-- > 0;) {
        const field *input = &data->fields[index];
        if (is_ragged(input) && input->array->assumes_padding) {
            other = input->array;
            TRY(find_other_length(labels->array, other, &row, lengths, error));
            if (row == array_rows(other)) {
                return FERRY_OK;
            }
        }
    }
    return other ? FAIL(error, FERRY_ERROR_DATA,
                        "row %" PRId64 " of %s has %" PRId64 " labels for the %" PRId64
                        " positions of %s; give each a label, or -100 where none counts",
                        row + 1, labels->array->info.name, lengths[0], lengths[1], other->info.name)
                 : FERRY_OK;
}

static bool is_assumed(const field *field) {
    return is_ragged(field) && field->array->assumes_padding &&
           type_is(field->type, TYPES_INTEGER) && !strstr(field->name, "mask");
}

bool padding_is_assumed(const dataset *data) {
    bool any = false;
    for (size_t index = 0; index < data->input_count; index++) {
        any |= is_assumed(&data->fields[index]);
    }
    return any;
}

ferry_status padding_settle(const dataset *data, const ferry_onnx *model, bool matters,
                            ferry_error *error) {
    const field *first = NULL;
    for (const field *field = data->fields; field != dataset_labels(data); field++) {
        double token = is_assumed(field) ? onnx_sought_token(model, field->name) : 0;
        if (token != 0) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "the rows of %s differ in length, and the model looks for the token %.0f "
                        "in them; if that is its padding, give --pad '%s=%.0f', and to fill them "
                        "up with zeros, --pad 0",
                        field->array->info.name, token, field->name, token);
        }
        first = !first && is_assumed(field) ? field : first;
    }
    return first && matters
               ? FAIL(error, FERRY_ERROR_ARGUMENT,
                      "the rows of %s differ in length, and the model's result depends on their "
                      "padding; name its token with --pad '%s=NUMBER', or give --pad 0",
                      first->array->info.name, first->name)
               : FERRY_OK;
}
