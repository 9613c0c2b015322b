/* An input's preparation comes from the training's settings, or else from the model's file, and
 * goes into the file that is saved. */
#include "train/trainer.h"

#include "base/element.h"
#include "executor/runner.h"
#include "formats/array.h"
#include "formats/onnx/metadata.h"
#include "formats/onnx/photos.h"

#include <inttypes.h>
#include <math.h>

/* ---- From the model ---- */

static bool fits_moved(field *field, ferry_image_layout layout) {
    struct field tried = *field;
    bool fits = field_fit(&tried, layout, "input", NULL) == FERRY_OK && tried.moves_channels;
    *field = fits ? tried : *field;
    return fits;
}

/* An array may be laid out as the training data was, or as the model takes it. Pixels may also
 * have their channels last, as they come from a decoder or a camera. */
static ferry_status fit_rows(field *field, ferry_image_layout layout, ferry_error *error) {
    const preparation *saved = field->saved;
    if (field_decodes(field)) {
        return field_fit(field, FERRY_IMAGES_NHWC, "input", error);
    }
    if (layout != FERRY_IMAGES_AS_MODEL || !saved) {
        return field_fit(field, layout, "input", error);
    }
    if (saved->layout != FERRY_IMAGES_AS_MODEL && fits_moved(field, saved->layout)) {
        return FERRY_OK;
    }
    struct field unfitted = *field;
    ferry_status status = field_fit(field, layout, "input", error);
    if (status != FERRY_OK && saved->pixels == PIXELS_YES &&
        fits_moved(&unfitted, FERRY_IMAGES_NHWC)) {
        *field = unfitted;
        return FERRY_OK;
    }
    return status;
}

static ferry_status compare_columns(const field *field, zone *zone, ferry_error *error) {
    const ferry_array *own = field->array;
    const ferry_array *saved = field->saved ? field->saved->table : NULL;
    size_t count = saved ? (size_t)array_row_length(saved) : 0;
    if (count > 1 && own && own->headings &&
        (array_row_length(own) != (int64_t)count ||
         !names_are_saved_as(own->headings, saved->headings, count, zone))) {
        return FAIL(error, FERRY_ERROR_DATA,
                    "%s has other columns than the model was trained on, or has them in another "
                    "order; to take them as they are, give --no-preparation",
                    own->info.name);
    }
    return FERRY_OK;
}

static ferry_status infer_from_model(field *field, const ferry_training *training, zone *zone,
                                     ferry_error *error) {
    if (field->saved || !training->onnx || !field_decodes(field) ||
        !type_is(field->type, TYPES_FLOAT)) {
        return FERRY_OK;
    }
    bool told = training->mean_count || training->deviation_count || field->pixels;
    int64_t channels = picture_of(field->shape).channels;
    channels = channels < 0 && field->shape.rank != 1 ? 3 : channels;
    return onnx_choose_photo_preparation(training->onnx, field->name, channels, told, zone,
                                         &field->saved, error);
}

ferry_status preparation_choose(const dataset *data, field *field, const ferry_training *training,
                                zone *zone, ferry_error *error) {
    const struct field *like = data->like ? &data->like->fields[field - data->fields] : NULL;
    if (field->array && !training->no_preparation) {
        field->saved =
            like && like->saved ? like->saved : onnx_preparation(training->onnx, field->name);
        TRY(like ? FERRY_OK : infer_from_model(field, training, zone, error));
    }
    TRY(compare_columns(field, zone, error));
    TRY(field_decodes(field) ? field_frame(field, like, training->framing, error) : FERRY_OK);
    TRY(fit_rows(field, training->layout, error));
    TRY(pixels_decide(data, field, training, error));
    const preparation *saved = field->saved;
    if (field->array && saved && field->is_ready && !like &&
        saved->mean.count + saved->deviation.count) {
        log_message(zone->hooks, FERRY_LOG_INFO,
                    "%s does not hold pixels, so it is taken as normalised already",
                    field->array->info.name);
    }
    return FERRY_OK;
}

/* ---- Into the model ---- */

static real_list list_reals(const float *numbers, int64_t count, zone *zone) {
    real_list list = {0};
    for (int64_t index = 0; numbers && index < count; index++) {
        (void)VECTOR_PUSH(zone, &list, numbers[index]);
    }
    return list;
}

/* Arrays of pixels show the size that a photo will need. */
static ferry_framing describe_framing(const field *field, int64_t white) {
    if (field_decodes(field)) {
        return field->frame.framing;
    }
    ferry_shape stored = field_stored_shape(field);
    picture size = picture_of(field->shape.rank == 1 && stored.rank == 2 ? stored : field->shape);
    bool is_picture =
        field->scales_bytes || white || (field->saved && field->saved->framing.height);
    if (!is_picture || size.height < 1) {
        return field->saved ? field->saved->framing : (ferry_framing){0};
    }
    return framing_follow((ferry_framing){size.height, .width = size.width}, field->saved);
}

static preparation describe(const field *field, int64_t white, zone *zone) {
    const preparation *saved = field->saved;
    bool bytes = field->array->info.type == FERRY_U8;
    preparation item = {field->name,
                        field->scales_bytes ? PIXELS_YES
                        : bytes             ? PIXELS_NO
                                            : field->pixels,
                        bytes,
                        .mean = list_reals(field->mean, field->axis.channels, zone),
                        .deviation = list_reals(field->deviation, field->axis.channels, zone),
                        .white = white,
                        .framing = describe_framing(field, white),
                        .table = field->array->headings ? field->array
                                 : saved                ? saved->table
                                                        : NULL};
    const ferry_array_info *stored = &field->array->info;
    item.pads = (stored->ragged && isfinite(stored->padding)) || (saved && saved->pads);
    item.padding = stored->ragged && isfinite(stored->padding) ? stored->padding
                   : saved                                     ? saved->padding
                                                               : 0;
    for (size_t at = 0; field->exact_mean && at < item.mean.count; at++) {
        item.mean.items[at] = field->exact_mean[at];
    }
    if (field->moves_channels && !field_decodes(field)) {
        item.layout = field->axis.last ? FERRY_IMAGES_NHWC : FERRY_IMAGES_NCHW;
    }
    /* Numbers that were made from pixels leave the model's word on pixels true. */
    if (saved && saved->bytes && !bytes && !field->pixels) {
        item.pixels = saved->pixels;
        item.bytes = true;
    }
    if (saved && field->is_ready && !field->mean) {
        item.mean = saved->mean;
        item.deviation = saved->deviation;
    }
    return item;
}

/* NULL where the classes have no names. */
static const char *describe_classes(const dataset *data, const ferry_training *training,
                                    zone *zone) {
    const ferry_array_info *labels = &dataset_labels(data)->array->info;
    text_list names = training->onnx ? *onnx_class_names(training->onnx) : (text_list){0};
    if (labels->class_count && training->onnx &&
        onnx_has_other_classes(training->onnx, labels, zone)) {
        log_message(zone->hooks, FERRY_LOG_WARNING,
                    "%s has other classes than the model was trained on, so its last layer starts "
                    "out wrong; for a fresh one, give --classes %zu",
                    labels->name, labels->class_count);
    }
    if (labels->class_count) {
        return class_names_write(labels->class_names, labels->class_count, zone);
    }
    bool numbered = names.count == 0 && data->reading.from_one;
    for (int64_t label = 1; numbered && label <= (data->classes ? data->classes : 2); label++) {
        (void)VECTOR_PUSH(zone, &names, zone_format(zone, "%" PRId64, label));
    }
    return names.count && training->loss != FERRY_LOSS_MSE && !zone->failed
               ? class_names_write((const char *const *)names.items, names.count, zone)
               : NULL;
}

ferry_status preparation_record(ferry_trainer *trainer, const ferry_training *training,
                                ferry_error *error) {
    const dataset *data = &trainer->training.data;
    zone *zone = &trainer->zone;
    bool is_saved = training->onnx || executor_plan(trainer->executor)->kept;
    if (!(is_saved || training->standardise) || !data->fields->array) {
        return FERRY_OK;
    }
    preparation_list list = {0};
    for (const field *field = data->fields; field != dataset_labels(data); field++) {
        int64_t white = 0;
        if (field_holds_images(field) && type_is(field->type, TYPES_FLOAT) &&
            field->array->info.type != FERRY_U8 && !field->scales_bytes) {
            TRY(pixels_find_white(field->array, &white, error));
        }
        (void)VECTOR_PUSH(zone, &list, describe(field, white, zone));
    }
    ferry_metadata notes[] = {{PREPARATION_KEY, preparations_write(&list, zone)},
                              {CLASSES_KEY, training->onnx && dataset_labels(data)->array
                                                ? describe_classes(data, training, zone)
                                                : NULL},
                              {NULL, NULL}};
    executor_set_notes(trainer->executor, zone_copy(zone, notes, sizeof notes));
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
