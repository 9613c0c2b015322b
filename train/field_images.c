/* Fields whose rows are decoded from images. */
#include "train/field.h"

#include "base/element.h"
#include "base/layout.h"
#include "base/random.h"
#include "formats/images/array.h"

#include <inttypes.h>
#include <stdatomic.h>

/* ---- The frame ---- */

static bool counts_channels(int64_t length) {
    return length == 1 || length == 3;
}

picture picture_of(ferry_shape row) {
    const int64_t *dims = row.dims;
    if (row.rank == 2) {
        return (picture){dims[0], dims[1], 1};
    }
    if (row.rank != 3) {
        return (picture){-1, -1, -1};
    }
    return counts_channels(dims[2]) && !counts_channels(dims[0])
               ? (picture){dims[0], dims[1], dims[2]}
               : (picture){dims[1], dims[2], dims[0]};
}

static int64_t first_set(int64_t first, int64_t second, int64_t third) {
    return first ? first : second > 0 ? second : third > 0 ? third : 0;
}

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

ferry_framing framing_follow(ferry_framing given, const preparation *saved) {
    const ferry_framing *earlier = saved ? &saved->framing : &(const ferry_framing){0};
    int64_t side = least(earlier->height, earlier->width);
    /* At another size, the crop keeps its share of the image. */
    if (!given.resize && side > 0) {
        given.resize = earlier->resize * least(given.height, given.width) / side;
    }
    given.interpolation = given.interpolation ? given.interpolation : earlier->interpolation;
    return given;
}

static bool is_side(int64_t length) {
    return length >= 1 && length <= MAX_FRAME_SIDE;
}

ferry_status field_frame(field *field, const struct field *like, ferry_framing given,
                         ferry_error *error) {
    const char *name = field->array->info.name;
    const ferry_framing *saved = field->saved ? &field->saved->framing : &(const ferry_framing){0};
    picture wanted = picture_of(like ? like->shape : field->shape);
    given.height = first_set(given.height, wanted.height, saved->height);
    given.width = first_set(given.width, wanted.width, saved->width);
    if (!type_is(field->type, TYPES_FLOAT) && field->type != FERRY_U8) {
        return FAIL(error, FERRY_ERROR_DATA, "%s holds images, but the model's '%s' takes %s", name,
                    field->name, ferry_type_name(field->type));
    }
    if (!given.height || !given.width) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s holds images, and the model's input '%s' does not say of what size; give "
                    "--image-size",
                    name, field->name);
    }
    bool valid = is_side(given.height) && is_side(given.width);
    given = valid ? framing_follow(given, field->saved) : given;
    int64_t side = least(given.height, given.width);
    given.resize = given.resize ? given.resize : side;
    if (!valid || !is_side(given.resize) || given.resize < side ||
        (unsigned)given.interpolation > FERRY_INTERPOLATION_BICUBIC) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "images cannot be resized to %" PRId64 " and cropped to %" PRId64 "x%" PRId64
                    ": the crop must fit, and each length be from 1 to %d",
                    given.resize, given.height, given.width, MAX_FRAME_SIDE);
    }
    given.interpolation = given.interpolation ? given.interpolation : FERRY_INTERPOLATION_BILINEAR;
    bool flat_grey = field->shape.rank == 1 && field->shape.dims[0] == given.height * given.width;
    field->frame = (frame){given, .channels = wanted.channels == 1 || flat_grey ? 1 : 3};
    return FERRY_OK;
}

/* ---- Reading ---- */

/* A byte has few values, so each channel's results are looked up. */
static void convert(const field *field, const uint8_t *bytes, float *numbers) {
    size_t channels = (size_t)field->frame.channels;
    size_t pixels = field->length / channels;
    size_t step = field->moves_channels ? 1 : channels;
    for (size_t channel = 0; channel < channels; channel++) {
        float results[UINT8_MAX + 1];
        for (size_t level = 0; level < COUNT_OF(results); level++) {
            float number = field->scales_bytes ? (float)level / UINT8_MAX : (float)level;
            results[level] =
                field->mean ? (number - field->mean[channel]) / field->deviation[channel] : number;
        }
        float *written = numbers + (field->moves_channels ? channel * pixels : channel);
        for (size_t pixel = 0; pixel < pixels; pixel++) {
            written[pixel * step] = results[bytes[pixel * channels + channel]];
        }
    }
}

static ferry_status read_image(const field *field, int64_t row, const frame *frame, void *data,
                               ferry_error *error) {
    const ferry_hooks *hooks = &field->array->hooks;
    size_t spare = field->type == FERRY_F32 ? 0 : field->length * sizeof(float);
    uint8_t *room = heap_allocate(hooks, spare + field->length);
    ferry_status status = room ? images_read(field->array, row, frame, room + spare, error)
                               : (ferry_status)FAIL_MEMORY(error);
    if (status == FERRY_OK) {
        convert(field, room + spare, spare ? (void *)room : data);
    }
    if (status == FERRY_OK && spare) {
        elements_convert(field->type, data, FERRY_F32, room, (int64_t)field->length);
    }
    heap_free(hooks, room);
    return status;
}

typedef struct image_batch {
    const field *field;
    const int64_t *rows;
    const image_reading *reading;
    char *data;
    atomic_int status; /* of the first to fail, which alone writes the error */
    ferry_error *error;
} image_batch;

static void read_one(void *context, size_t index) {
    image_batch *batch = context;
    frame frame = batch->field->frame;
    frame.augment = batch->reading->augment;
    frame.key = random_bits(batch->reading->key, (uint64_t)batch->rows[index]);
    ferry_error error;
    ferry_status status = read_image(batch->field, batch->rows[index], &frame,
                                     batch->data + index * batch->field->size, &error);
    if (status != FERRY_OK &&
        atomic_compare_exchange_strong(&batch->status, &(int){FERRY_OK}, (int)status)) {
        error_format(batch->error, status, "%s", error.message);
    }
}

ferry_status field_read_images(const field *field, const int64_t *rows, size_t count,
                               const image_reading *reading, void *data, ferry_error *error) {
    image_batch batch = {field, rows, reading, data, FERRY_OK, error};
    if (reading->pool) {
        thread_pool_run(reading->pool, count, read_one, &batch);
    }
    for (size_t index = 0; !reading->pool && index < count; index++) {
        read_one(&batch, index);
    }
    return (ferry_status)batch.status;
}
