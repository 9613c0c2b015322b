/* Deciding whether a field's numbers are pixels, which are divided by 255. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/text.h"
#include "formats/array.h"

#include <math.h>

enum {
    SURVEYED = 1 << 22,
    WHITE = 250,        /* no brighter one tells more */
    FEWEST_PIXELS = 256 /* of a picture that is stored as a flat row */
};

typedef struct value_range {
    float least, greatest; /* 0 counts as one of the values */
    bool fractional;
} value_range;

/* It stops once an element reaches WHITE, so of a picture it reads little. A survey also stops at a
 * negative number, and after SURVEYED elements. */
static ferry_status find_range(const ferry_array *array, bool is_survey, value_range *range,
                               ferry_error *error) {
    int64_t total = array->info.images ? 0 : ferry_shape_count(&array->info.shape);
    float chunk[4096];
    *range = (value_range){.greatest = array->info.images ? UINT8_MAX : 0};
    for (int64_t first = 0; first < total && range->greatest < WHITE &&
                            !(is_survey && (range->least < 0 || first >= SURVEYED));
         first += (int64_t)COUNT_OF(chunk)) {
        size_t count =
            total - first < (int64_t)COUNT_OF(chunk) ? (size_t)(total - first) : COUNT_OF(chunk);
        TRY(array_read_elements(array, first, count, FERRY_F32, chunk, error));
        for (size_t index = 0; index < count; index++) {
            float number = chunk[index];
            range->least = number < range->least ? number : range->least;
            range->greatest = number > range->greatest ? number : range->greatest;
            range->fractional |= is_survey && number != floorf(number);
        }
    }
    return FERRY_OK;
}

ferry_status pixels_find_greatest(const ferry_array *array, float *greatest, ferry_error *error) {
    value_range range;
    TRY(find_range(array, false, &range, error));
    *greatest = range.greatest;
    return FERRY_OK;
}

ferry_status pixels_find_white(const ferry_array *array, int64_t *white, ferry_error *error) {
    value_range range;
    TRY(find_range(array, true, &range, error));
    *white = range.least < 0                ? 0
             : range.greatest <= 1          ? 1
             : range.greatest >= DARK_PIXEL ? UINT8_MAX
                                            : 0;
    return FERRY_OK;
}

static int count_long_axes(const ferry_shape *shape, int first) {
    int count = 0;
    for (int axis = first; axis < shape->rank; axis++) {
        count += shape->dims[axis] > 1;
    }
    return count;
}

static bool is_square(size_t length) {
    size_t side = (size_t)lround(sqrt((double)length));
    return length >= FEWEST_PIXELS && side * side == length;
}

static bool holds_bytes(const field *field) {
    return field->array->info.type == FERRY_U8;
}

static bool is_grid(const field *field) {
    return count_long_axes(&field->shape, 0) > 1 ||
           count_long_axes(&field->array->info.shape, 1) > 1;
}

static ferry_status judge_bytes(field *field, const ferry_training *training, bool is_target,
                                ferry_error *error) {
    float greatest = field->greatest;
    if (greatest <= 1 || (is_target && field->length == 1)) {
        return FERRY_OK;
    }
    bool normalised = !is_target && training->mean_count + training->deviation_count > 0;
    if (field_decodes(field) || is_grid(field)) {
        field->scales_bytes =
            greatest >= DARK_PIXEL || normalised || training->layout != FERRY_IMAGES_AS_MODEL;
    } else if (greatest < DARK_PIXEL && !normalised) {
        return FERRY_OK;
    } else {
        field->scales_bytes =
            greatest >= WHITE &&
            (is_square(field->length) || (field->length % 3 == 0 && is_square(field->length / 3)) ||
             (is_target && training->loss == FERRY_LOSS_BCE));
    }
    return field->scales_bytes
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DATA,
                      "%s holds bytes that may be pixels or plain numbers; give --pixels '%s' to "
                      "divide them by 255, or --not-pixels '%s' to take them as they are",
                      field->array->info.name, field->name, field->name);
}

/* Test data comes to the range of the training data, however either is stored. */
static ferry_status follow(field *field, const struct field *like, ferry_error *error) {
    if (holds_bytes(field) == holds_bytes(like)) {
        field->scales_bytes = like->scales_bytes;
        return FERRY_OK;
    }
    float greatest = 0;
    if (holds_bytes(field)) {
        TRY(pixels_find_greatest(like->array, &greatest, error));
        field->scales_bytes =
            like->scales_bytes || (greatest <= 1 && field->greatest > 1 &&
                                   (field->greatest >= DARK_PIXEL || is_grid(field)));
    } else if (like->scales_bytes) {
        TRY(pixels_find_greatest(field->array, &greatest, error));
        field->scales_bytes = greatest >= DARK_PIXEL;
    }
    return FERRY_OK;
}

/* A model that was trained on bytes of pixels may be given real numbers: the same pixels, or those
 * from 0 to 1, or what the whole preparation makes of them. */
static ferry_status follow_saved(field *field, ferry_error *error) {
    field->scales_bytes = field->saved->pixels == PIXELS_YES;
    if (!field->scales_bytes || !field->saved->bytes || holds_bytes(field)) {
        return FERRY_OK;
    }
    value_range range;
    TRY(find_range(field->array, true, &range, error));
    field->is_ready =
        range.least < 0 || (range.fractional && range.greatest > 1 && range.greatest < DARK_PIXEL);
    field->scales_bytes = !field->is_ready && range.greatest > 1;
    return FERRY_OK;
}

/* Images come to the range of the real numbers that a model was trained on. */
static ferry_status follow_white(field *field, const ferry_training *training, ferry_error *error) {
    field->scales_bytes = field->saved->white != UINT8_MAX;
    return field->saved->white || training->mean_count || training->deviation_count
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DATA,
                      "%s holds images, and the model was trained on numbers that were normalised "
                      "beforehand; say how with --mean and --std",
                      field->array->info.name);
}

ferry_status pixels_decide(const dataset *data, field *field, const ferry_training *training,
                           ferry_error *error) {
    if (!field->array || !type_is(field->type, TYPES_FLOAT)) {
        return FERRY_OK;
    }
    if (holds_bytes(field)) {
        TRY(pixels_find_greatest(field->array, &field->greatest, error));
    }
    const struct field *like = data->like ? &data->like->fields[field - data->fields] : NULL;
    bool alike = like && like->array && holds_bytes(like) == holds_bytes(field);
    if (field->saved && field->saved->pixels && !field->pixels && !alike) {
        return follow_saved(field, error);
    }
    if (field->saved && field_decodes(field) && !field->pixels && !like) {
        return follow_white(field, training, error);
    }
    field->is_ready = alike && like->is_ready;
    if (like && like->array && like->type == field->type && field->pixels != PIXELS_NO) {
        return follow(field, like, error);
    }
    field->scales_bytes = field->pixels == PIXELS_YES;
    return field->pixels == PIXELS_UNSAID && holds_bytes(field)
               ? judge_bytes(field, training, field == dataset_labels(data), error)
               : FERRY_OK;
}

static ferry_status mark(dataset *data, const char *list, pixel_choice choice, zone *zone,
                         ferry_error *error) {
    text_list names = {0};
    if (!text_split(zone, list, ',', &names)) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < names.count; index++) {
        suggestion nearest = {.word = names.items[index]};
        bool found = false;
        for (field *field = data->fields; field <= dataset_labels(data); field++) {
            suggestion_offer(&nearest, field->name);
            if (glob_matches(nearest.word, field->name)) {
                field->pixels = choice;
                found = true;
            }
        }
        if (!found) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "pixels are named by an input of the model, such as '%s', or by '%s', and "
                        "not by '%s'%s",
                        data->fields->name, dataset_labels(data)->name, nearest.word,
                        suggestion_phrase(&nearest).text);
        }
    }
    return FERRY_OK;
}

ferry_status pixels_take_choices(dataset *data, const ferry_training *training, zone *zone,
                                 ferry_error *error) {
    TRY(mark(data, training->pixels, PIXELS_YES, zone, error));
    return mark(data, training->not_pixels, PIXELS_NO, zone, error);
}
