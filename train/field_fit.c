/* Deciding how an array's rows become the rows that a model takes. */
#include "train/field.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/array.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

ferry_shape field_stored_shape(const field *field) {
    const frame *frame = &field->frame;
    if (field_decodes(field)) {
        return FERRY_SHAPE(frame->framing.height, frame->framing.width, frame->channels);
    }
    const ferry_shape *whole = &ferry_array_describe(field->array)->shape;
    ferry_shape row = {.rank = whole->rank ? whole->rank - 1 : 0};
    memcpy(row.dims, whole->dims + 1, (size_t)row.rank * sizeof *row.dims);
    return row;
}

static ferry_shape without_ones(ferry_shape shape) {
    ferry_shape kept = FERRY_SCALAR;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] != 1) {
            kept.dims[kept.rank++] = shape.dims[axis];
        }
    }
    return kept;
}

static bool is_open(const ferry_shape *shape) {
    bool open = shape->rank < 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        open |= shape->dims[axis] < 0;
    }
    return open;
}

/* Pairs the axes of `*wanted` with those of `given`, passing over its axes of length 1 if
 * `skip_ones`, and on success fills in the open ones. */
static bool bind_axes(ferry_shape *wanted, ferry_shape given, bool skip_ones) {
    ferry_shape bound = *wanted;
    int next = 0;
    for (int axis = 0; axis < bound.rank; axis++) {
        if (skip_ones && bound.dims[axis] == 1) {
            continue;
        }
        if (next == given.rank || (bound.dims[axis] >= 0 && bound.dims[axis] != given.dims[next])) {
            return false;
        }
        bound.dims[axis] = given.dims[next++];
    }
    if (next == given.rank) {
        *wanted = bound;
    }
    return next == given.rank;
}

static bool bind_alike(ferry_shape *wanted, ferry_shape given) {
    if (wanted->rank < 0) {
        *wanted = given;
    }
    return bind_axes(wanted, given, false) || bind_axes(wanted, without_ones(given), true);
}

/* Also an image where a flat row is wanted, and a flat row, as from a table, where an image is. */
static bool bind(ferry_shape *wanted, ferry_shape given) {
    int64_t length = ferry_shape_count(&given);
    if (bind_alike(wanted, given) || bind_axes(wanted, FERRY_SHAPE(length), true)) {
        return true;
    }
    return without_ones(given).rank <= 1 && !is_open(wanted) && ferry_shape_count(wanted) == length;
}

static ferry_shape with_channels_moved(ferry_shape shape, bool from_last) {
    ferry_shape moved = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        moved.dims[(axis + (from_last ? 1 : shape.rank - 1)) % shape.rank] = shape.dims[axis];
    }
    return moved;
}

/* A model takes channels first, unless its shape fits only with them last. */
static bool bind_image(field *field, ferry_shape given, bool last) {
    ferry_shape moved = with_channels_moved(given, last);
    field->axis = (channel_axis){given.dims[last ? given.rank - 1 : 0], last};
    bool model_has_first = bind(&field->shape, last ? moved : given);
    field->moves_channels = model_has_first == last;
    return model_has_first || bind(&field->shape, last ? given : moved);
}

static bool bind_with_layout(field *field, ferry_shape given, ferry_image_layout layout) {
    bool last = layout == FERRY_IMAGES_NHWC;
    const ferry_shape *wanted = &field->shape;
    if (layout != FERRY_IMAGES_AS_MODEL && given.rank == 1 && wanted->rank >= 2 &&
        !is_open(wanted) && ferry_shape_count(wanted) == given.dims[0]) {
        given = last ? with_channels_moved(*wanted, false) : *wanted;
    }
    /* Two axes are a signal's time and channels, unless they fit as they are, like a grey image. */
    bool has_channels =
        given.rank >= 3 || (given.rank == 2 && wanted->rank == 2 && !bind(&field->shape, given));
    return layout != FERRY_IMAGES_AS_MODEL && has_channels ? bind_image(field, given, last)
                                                           : bind(&field->shape, given);
}

static const char *layout_advice(ferry_shape wanted, ferry_shape given) {
    if (given.rank >= 2 && bind_alike(&wanted, with_channels_moved(given, true))) {
        return "; if its channels come last, set the layout to nhwc";
    }
    if (given.rank >= 2 && bind_alike(&wanted, with_channels_moved(given, false))) {
        return "; if its channels come first, set the layout to nchw";
    }
    return "";
}

ferry_status field_fit(field *field, ferry_image_layout layout, const char *role,
                       ferry_error *error) {
    if (field->array) {
        const ferry_array_info *info = ferry_array_describe(field->array);
        ferry_shape given = field_stored_shape(field);
        bool is_picture = type_is(field->type, TYPES_FLOAT) || field->type == FERRY_U8;
        if (!bind_with_layout(field, given, is_picture ? layout : FERRY_IMAGES_AS_MODEL)) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "%s %s the shape %s, but the model's %s '%s' takes rows of %s%s",
                        info->name, info->images ? "gives images of" : "has",
                        shape_phrase(info->images ? &given : &info->shape).text, role, field->name,
                        shape_phrase(&field->shape).text,
                        field->array->is_table &&
                                ferry_shape_count(&given) > ferry_shape_count(&field->shape) &&
                                !is_open(&field->shape)
                            ? "; --drop-columns leaves out a column such as an id"
                            : layout_advice(field->shape, given));
        }
    } else if (is_open(&field->shape)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the input '%s' has open dimensions besides the batch, so it needs data",
                    field->name);
    }
    if (field->shape.rank >= FERRY_MAX_RANK ||
        !shape_checked_size(field->type, &field->shape, &field->size) || field->size == 0) {
        return FAIL(error, FERRY_ERROR_DATA, "the rows of the %s '%s' are empty or too large", role,
                    field->name);
    }
    field->length = (size_t)ferry_shape_count(&field->shape);
    return FERRY_OK;
}

bool field_holds_images(const field *field) {
    return field->shape.rank >= 2 || (field->array && field_stored_shape(field).rank >= 2);
}

/* With no layout, the channels are the first or else the last axis that has so many. */
static bool find_channels(field *field, int64_t channels) {
    if (field->axis.channels) {
        return channels == 1 || channels == field->axis.channels;
    }
    ferry_shape row =
        field->array && field->shape.rank < 2 ? field_stored_shape(field) : field->shape;
    bool first = channels == 1 || (row.rank && row.dims[0] == channels);
    field->axis = (channel_axis){channels, !first};
    return first || (row.rank && row.dims[row.rank - 1] == channels);
}

static float *spread(zone *zone, const double *numbers, size_t count, size_t channels,
                     float usual) {
    float *each = ZONE_ARRAY(zone, float, channels);
    for (size_t channel = 0; each && channel < channels; channel++) {
        each[channel] = count ? (float)numbers[count == 1 ? 0 : channel] : usual;
    }
    return each;
}

/* Times and places lie close together and far from 0, so their mean must go before they become
 * floats. */
static bool needs_exact_mean(const field *field) {
    const double far = 64; /* deviations */
    bool is_far = false;
    for (int64_t at = 0; at < field->axis.channels; at++) {
        is_far |= fabsf(field->mean[at]) > far * fabsf(field->deviation[at]);
    }
    return is_far && field->length == (size_t)field->axis.channels && field->array &&
           !field_decodes(field) && !field->scales_bytes;
}

ferry_status field_normalise(field *field, const ferry_training *training, zone *zone,
                             ferry_error *error) {
    const preparation *saved =
        field->saved && !field->is_ready ? field->saved : &(const preparation){0};
    bool has_mean = training && training->mean_count;
    bool has_deviation = training && training->deviation_count;
    size_t means = has_mean ? training->mean_count : saved->mean.count;
    size_t deviations = has_deviation ? training->deviation_count : saved->deviation.count;
    size_t most = means > deviations ? means : deviations;
    if (most == 0) {
        return FERRY_OK;
    }
    if ((means > 1 && deviations > 1 && means != deviations) ||
        !find_channels(field, (int64_t)most)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%zu means and %zu deviations do not fit the channels of the input '%s', %s",
                    means, deviations, field->name, shape_phrase(&field->shape).text);
    }
    size_t channels = (size_t)field->axis.channels;
    const double *mean = has_mean ? training->mean : saved->mean.items;
    field->mean = spread(zone, mean, means, channels, 0);
    field->deviation = spread(zone, has_deviation ? training->deviation : saved->deviation.items,
                              deviations, channels, 1);
    if (!field->mean || !field->deviation) {
        return FAIL_MEMORY(error);
    }
    for (size_t channel = 0; channel < channels; channel++) {
        if (!isfinite(field->mean[channel]) || !isnormal(field->deviation[channel])) {
            return FAIL(error, FERRY_ERROR_ARGUMENT,
                        "a mean must be finite, and a deviation finite and not 0");
        }
    }
    field->exact_mean = needs_exact_mean(field) ? ZONE_ARRAY(zone, double, channels) : NULL;
    for (size_t channel = 0; field->exact_mean && channel < channels; channel++) {
        field->exact_mean[channel] = mean[means == 1 ? 0 : channel];
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
