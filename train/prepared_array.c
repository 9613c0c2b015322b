/* Rows that are prepared for a model outside any trainer. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/layout.h"
#include "formats/array.h"
#include "formats/onnx/metadata.h"

#include <inttypes.h>
#include <string.h>

/* The fields have names, so that lists of inputs can be checked. Only one gets the array. */
static ferry_status list_fields(const ferry_onnx *model, size_t input, const ferry_array *array,
                                dataset *data, zone *zone, ferry_error *error) {
    const ferry_onnx_tensor *tensor = ferry_onnx_input(model, input);
    if (!tensor) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "`onnx` has no input with the index %zu", input);
    }
    while (ferry_onnx_input(model, data->input_count)) {
        data->input_count++;
    }
    data->fields = ZONE_ARRAY(zone, field, data->input_count + 1);
    if (!data->fields) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < data->input_count; index++) {
        data->fields[index].name = ferry_onnx_input(model, index)->name;
    }
    data->field_count = data->input_count;
    dataset_labels(data)->name = "labels";
    field *field = &data->fields[input];
    field->type = tensor->type;
    field->shape =
        tensor->shape.rank > 0 ? shape_without_axis(tensor->shape, 0) : (ferry_shape){.rank = -1};
    field->array = array;
    return FERRY_OK;
}

/* Where nothing says how the model's training data was prepared, neither can its bytes. */
static ferry_status refuse_doubtful_bytes(field *field, ferry_error *error) {
    const ferry_array_info *info = &field->array->info;
    if (info->type != FERRY_U8 || info->images || !type_is(field->type, TYPES_FLOAT) ||
        field->pixels) {
        return FERRY_OK;
    }
    float greatest = 0;
    TRY(pixels_find_greatest(field->array, &greatest, error));
    field->pixels = PIXELS_NO;
    return (int)greatest < (info->shape.rank > 2 ? 2 : DARK_PIXEL)
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DATA,
                      "%s holds bytes that may be pixels; give --pixels '%s' to divide them by "
                      "255, as training does, or --not-pixels '%s'",
                      info->name, field->name, field->name);
}

static ferry_status fit(dataset *data, field *field, const ferry_training *training, zone *zone,
                        ferry_error *error) {
    const preparation *saved =
        training->no_preparation ? NULL : onnx_preparation(training->onnx, field->name);
    bool told = training->mean_count || training->deviation_count || training->layout;
    TRY(pixels_take_choices(data, training, zone, error));
    TRY(told || (saved && saved->pixels) ? FERRY_OK : refuse_doubtful_bytes(field, error));
    if (field_decodes(field) || (field->array->info.shape.rank > 0 && (saved || told))) {
        TRY(preparation_choose(data, field, training, zone, error));
        bool is_meant = field_holds_images(field) || data->input_count == 1;
        return field_normalise(field, is_meant ? training : NULL, zone, error);
    }
    /* Such an input need not be a batch of rows at all. */
    field->shape = field_stored_shape(field);
    field->length = (size_t)array_row_length(field->array);
    field->size = field->length * ferry_type_size(field->type);
    return pixels_decide(data, field, training, error);
}

static ferry_status fill(ferry_array *made, const field *field, int64_t first, int64_t count,
                         zone *zone, ferry_error *error) {
    char *data = zone_allocate(&made->zone, (size_t)count, field->size);
    float *scratch = ZONE_ARRAY(zone, float, field_scratch_length(field));
    if (!data || !scratch) {
        return FAIL_MEMORY(error);
    }
    for (int64_t done = 0; done < count && field->size;) {
        int64_t rows[256];
        size_t part = 0;
        char *next = data + (size_t)done * field->size;
        while (part < COUNT_OF(rows) && done < count) {
            rows[part++] = first + done++;
        }
        TRY(field_read(field, rows, part, scratch, next, error));
    }
    array_header header = {.type = field->type, .element_size = ferry_type_size(field->type)};
    if (field->array->info.shape.rank > 0) {
        header.shape = (ferry_shape){.rank = field->shape.rank + 1, .dims[0] = count};
        memcpy(header.shape.dims + 1, field->shape.dims, (size_t)field->shape.rank * sizeof count);
    }
    made->source = source_in_memory(made->info.name, data, (size_t)count * field->size);
    return array_set_header(made, &header, error);
}

static ferry_status prepare(const ferry_training *given, size_t input, const ferry_array *array,
                            int64_t first, int64_t count, ferry_array *made, zone *zone,
                            ferry_error *error) {
    ferry_training training;
    if (!copy_sized_struct(&training, sizeof training, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "make the training with FERRY_TRAINING");
    }
    TRY(LIST_NOT_NULL(training.mean, training.mean_count, error));
    TRY(LIST_NOT_NULL(training.deviation, training.deviation_count, error));
    count = count == -1 && first >= 0 ? array_rows(array) - first : count;
    if (first < 0 || count < 0 || count > array_rows(array) - first ||
        (count == 0 && array->info.shape.rank == 0)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s has no %" PRId64 " rows from row %" PRId64,
                    array->info.name, count, first);
    }
    dataset data = {0};
    TRY(list_fields(training.onnx, input, array, &data, zone, error));
    TRY(padding_fill(&data, &training, zone, error));
    TRY(padding_settle(&data, training.onnx, false, error));
    TRY(padding_widen(&data, zone, error));
    TRY(fit(&data, &data.fields[input], &training, zone, error));
    return fill(made, &data.fields[input], first, count, zone, error);
}

ferry_status ferry_array_prepare(const ferry_training *training, size_t input,
                                 const ferry_array *array, int64_t first, int64_t count,
                                 const ferry_hooks *hooks, ferry_array **prepared,
                                 ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(array_create(array ? array->info.name : NULL, hooks, prepared, error));
    zone scratch = {.hooks = &(*prepared)->hooks};
    ferry_status status = prepare(training, input, array, first, count, *prepared, &scratch, error);
    zone_release(&scratch);
    if (status != FERRY_OK) {
        ferry_array_close(*prepared);
        *prepared = NULL;
    }
    return status;
}
