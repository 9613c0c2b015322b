/* Checking a data set against the model, before anything is compiled. */
#include "train/trainer.h"

#include "base/element.h"
#include "formats/array.h"
#include "train/synthetic.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static ferry_status count_rows(dataset *data, ferry_error *error) {
    const ferry_array *first = data->fields[0].array;
    for (size_t index = 0; index < data->field_count; index++) {
        const ferry_array *array = data->fields[index].array;
        if (!array && index == data->input_count && first->info.images) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "%s has no labels: a folder needs a subfolder of images for each class",
                        first->info.name);
        }
        if (array && array->info.images && index == data->input_count) {
            return FAIL(error, FERRY_ERROR_DATA, "%s holds images, which cannot be labels",
                        array->info.name);
        }
        if (!array) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no data for '%s'",
                        data->fields[index].name);
        }
        if (array->info.shape.rank == 0 || array_rows(array) == 0) {
            return FAIL(error, FERRY_ERROR_DATA, "%s has no rows", array->info.name);
        }
        if (array_rows(array) != array_rows(first)) {
            const ferry_array *longer = array_rows(array) > array_rows(first) ? array : first;
            bool may_be_header = longer->is_table && !longer->headings &&
                                 llabs(array_rows(array) - array_rows(first)) == 1;
            return FAIL(error, FERRY_ERROR_DATA,
                        "%s has %" PRId64 " rows, but %s has %" PRId64 "%s", array->info.name,
                        array_rows(array), first->info.name, array_rows(first),
                        may_be_header ? "; if a first row is a header, give --header yes" : "");
        }
    }
    bool all_start_with_zero = dataset_has_labels(data);
    for (size_t index = 0; index < data->field_count; index++) {
        all_start_with_zero &= data->fields[index].array->starts_with_zero;
    }
    if (all_start_with_zero) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s and its labels start with a lone 0, which may be a header or a row of "
                    "data; give --header yes or --header no",
                    first->info.name);
    }
    data->rows = array_rows(first);
    return FERRY_OK;
}

static ferry_status hold_out(dataset *data, double share, ferry_error *error) {
    if (!(share >= 0 && share < 1)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the share of rows for validation must be below 1, such as 0.2");
    }
    data->all_rows = data->rows;
    data->held_out = (int64_t)ceil(share * (double)data->rows * (1 - 1e-12));
    if (data->held_out == data->rows) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "validation would take all %" PRId64 " rows, and leave none to train on",
                    data->rows);
    }
    data->rows = data->is_held_out ? data->held_out : data->rows - data->held_out;
    data->batch = data->batch < data->rows ? data->batch : data->rows;
    return FERRY_OK;
}

static bool have_same_words(const ferry_array_info *a, const ferry_array_info *b) {
    bool same = a->class_count == b->class_count;
    for (size_t index = 0; same && index < a->class_count; index++) {
        same = strcmp(a->class_names[index], b->class_names[index]) == 0;
    }
    return same;
}

/* Tables that were opened apart may order their columns, or number their words, differently. */
static ferry_status compare_tables(const dataset *data, ferry_error *error) {
    for (size_t index = 0; data->like && index < data->field_count; index++) {
        const ferry_array *own = data->fields[index].array;
        const ferry_array *like = data->like->fields[index].array;
        if (like && ((own->info.class_count && !have_same_words(&own->info, &like->info)) ||
                     (own->headings && like->headings &&
                      !array_has_headings(like, own->headings, (size_t)array_row_length(own))))) {
            return FAIL(
                error, FERRY_ERROR_DATA,
                "%s has other headings or labels than %s; open it with that array as `like`",
                own->info.name, like->info.name);
        }
    }
    return FERRY_OK;
}

static ferry_status name_fields(dataset *data, const ferry_dataset *arrays,
                                const ferry_model *model, zone *zone, ferry_error *error) {
    data->fields = ZONE_ARRAY(zone, field, model->input_count + 1);
    if (!data->fields) {
        return FAIL_MEMORY(error);
    }
    field *labels = dataset_labels(data);
    *labels = (field){.name = "labels", .array = arrays->labels};
    for (size_t index = 0; index < model->input_count; index++) {
        const ferry_model_input *input = &model->inputs[index];
        if (!input->name || input->shape.rank >= FERRY_MAX_RANK) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "an input needs a name, and a rank below %d",
                        FERRY_MAX_RANK);
        }
        data->fields[index] = (field){.name = zone_string(zone, input->name),
                                      .type = input->type,
                                      .shape = input->shape,
                                      .array = arrays->inputs ? arrays->inputs[index] : NULL,
                                      .low = input->low,
                                      .high = input->high};
        labels->name = strcmp(input->name, labels->name) ? labels->name : "labels of the loss";
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* A model that computes its own loss takes any labels as the input that has no array. */
static ferry_status give_labels_to_model(dataset *data, ferry_error *error) {
    const ferry_array *labels = dataset_labels(data)->array;
    dataset_labels(data)->array = NULL;
    for (field *field = data->fields; labels && field != dataset_labels(data); field++) {
        if (!field->array) {
            field->array = labels;
            labels = NULL;
        }
    }
    return labels ? FAIL(error, FERRY_ERROR_ARGUMENT,
                         "the model computes its own loss, and has no input left for the labels "
                         "in %s",
                         labels->info.name)
                  : FERRY_OK;
}

/* The mean and deviation go to the inputs of real numbers, or to the images if some are. */
static ferry_status normalise_inputs(dataset *data, const ferry_training *training, zone *zone,
                                     ferry_error *error) {
    bool normalised = training->mean_count + training->deviation_count == 0;
    for (int images = 1; images >= 0 && !normalised; images--) {
        for (field *field = data->fields; field != dataset_labels(data); field++) {
            if (type_is(field->type, TYPES_FLOAT) && field_holds_images(field) == images) {
                TRY(field_normalise(field, training, zone, error));
                normalised = true;
            }
        }
    }
    for (field *field = data->fields; field != dataset_labels(data); field++) {
        TRY(field->mean ? FERRY_OK : field_normalise(field, NULL, zone, error));
    }
    return normalised ? FERRY_OK
                      : FAIL(error, FERRY_ERROR_ARGUMENT,
                             "the model has no floating-point input for a mean or a deviation");
}

ferry_status dataset_fit_inputs(dataset *data, const ferry_dataset *arrays,
                                const trained_model *model, zone *zone, ferry_error *error) {
    const ferry_training *training = model->training;
    data->ranks = training->ranks;
    data->seed = training->seed;
    data->batch = training->batch ? training->batch : model_usual_batch(model);
    if (data->batch < 1 || data->batch > INT32_MAX) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a batch has from 1 to %d rows", INT32_MAX);
    }
    data->rows = data->batch * (training->next_row ? 1 : SYNTHETIC_BATCHES);
    data->input_count = model->described.input_count;
    data->field_count = data->input_count + (training->loss != FERRY_LOSS_MODEL);
    TRY(name_fields(data, arrays, &model->described, zone, error));
    TRY(dataset_has_labels(data) ? FERRY_OK : give_labels_to_model(data, error));
    if (arrays->inputs || arrays->labels) {
        TRY(count_rows(data, error));
        TRY(compare_tables(data, error));
    }
    TRY(hold_out(data, data->like && !data->is_held_out ? 0 : training->validation, error));
    TRY(padding_check_labels(data, error));
    TRY(padding_fill(data, training, zone, error));
    TRY(padding_widen(data, zone, error));
    TRY(pixels_take_choices(data, training, zone, error));
    for (field *field = data->fields; field != dataset_labels(data); field++) {
        TRY(preparation_choose(data, field, training, zone, error));
    }
    TRY(training->standardise ? dataset_standardise(data, training, zone, error) : FERRY_OK);
    return normalise_inputs(data, training, zone, error);
}
