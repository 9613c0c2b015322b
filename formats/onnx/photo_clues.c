/* What a model's first nodes show of the images that it was trained on. */
#include "formats/onnx/head.h"
#include "formats/onnx/photos.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAST_DEEP = 5,       /* convolutions, as AlexNet has */
    LEAST_PATCH = 8,      /* ConvNeXt's stem takes 4 pixels, and a transformer's 14 or more */
    LARGEST_FILTER = 512, /* elements */
    MOST_FILTERS = 512,
    MOST_STEPS = 32 /* from the input to the first layer */
};

/* How alike two pixels of a photo are: neighbours in one channel, and two channels at one place. */
static const double NEIGHBOURS = 0.93, COLOURS = 0.88;

/* Of rank -1 unless the tensor is stored, or only converted from a stored one, and has values. */
static onnx_array stored_array(const ferry_onnx *model, int32_t tensor) {
    const Onnx__Tensor *stored = model_stored(model, stored_origin(model, tensor));
    bool readable = stored && stored->raw.len && onnx_element_type(stored->type, &(ferry_type){0});
    return readable ? onnx_array_of(stored) : (onnx_array){.shape.rank = -1};
}

static int64_t count_in(const onnx_array *array) {
    return array->shape.rank < 0 ? 0 : ferry_shape_count(&array->shape);
}

static double number_at(const onnx_array *array, int64_t index) {
    double aligned = 0;
    size_t size = ferry_type_size(array->type);
    memcpy(&aligned, (const char *)array->data + (size_t)index * size, size);
    return element_real(array->type, &aligned, 0);
}

/* The one node that reads a tensor's values, or NULL. */
static const onnx_node *sole_reader(const ferry_onnx *model, int32_t tensor) {
    const onnx_node *reader = NULL;
    size_t count = 0;
    for (size_t index = 0; tensor != ABSENT && index < model->nodes.count; index++) {
        const onnx_node *node = &model->nodes.items[index];
        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == tensor && !has_input_bit(node->op->shape_only, i)) {
                reader = node;
                count++;
            }
        }
    }
    return count == 1 && reader->output_count ? reader : NULL;
}

/* ---- Before the first layer ---- */

/* Follows arithmetic with a number, or with one for each channel. */
static bool follow_arithmetic(const ferry_onnx *model, const onnx_node *node, int32_t tensor,
                              photo_clues *clues) {
    bool is_first = node->inputs[0] == tensor;
    if (!node_is_among(node, is_first ? "Add Sub Mul Div" : "Add Mul")) {
        return false;
    }
    onnx_array other = stored_array(model, node->inputs[is_first]);
    int64_t count = count_in(&other);
    if (count < 1 || count > 3 || !type_is(other.type, TYPES_FLOAT)) {
        return false;
    }
    double number = 0;
    for (int64_t i = 0; i < count; i++) {
        number += number_at(&other, i) / (double)count;
    }
    double factor = node_is(node, "Mul") ? number : node_is(node, "Div") ? 1 / number : 1;
    clues->scale *= factor;
    clues->shift = clues->shift * factor + (node_is(node, "Add") - node_is(node, "Sub")) * number;
    return true;
}

/* A symmetric range of 1 is that of pixels from 0 to 1 as well, so it shows nothing. */
static void read_calibration(const ferry_onnx *model, const onnx_node *node, photo_clues *clues) {
    onnx_array scale = stored_array(model, node->inputs[1]);
    onnx_array zero = stored_array(model, node_input(node, 2));
    if (count_in(&scale) != 1 || count_in(&zero) != 1 || ferry_type_size(zero.type) != 1) {
        return;
    }
    double step = number_at(&scale, 0), point = number_at(&zero, 0);
    double lowest = zero.type == FERRY_I8 ? INT8_MIN : 0;
    if (zero.type != FERRY_I8 || point != 0 || step * INT8_MAX > 2) {
        clues->least = (lowest - point) * step;
        clues->greatest = (lowest + UINT8_MAX - point) * step;
    }
}

/* ---- The first convolution ---- */

/* The sum of a filter's weights, and the variance of its result on photos of deviation 1. */
static void measure_filter(const onnx_array *weights, int64_t filter, double *sum,
                           double *variance) {
    int64_t width = weights->shape.dims[3], area = weights->shape.dims[2] * width;
    int64_t count = weights->shape.dims[1] * area;
    double numbers[LARGEST_FILTER], likeness[LARGEST_FILTER + 1] = {1};
    for (int64_t i = 0; i < count; i++) {
        *sum += numbers[i] = number_at(weights, filter * count + i);
        likeness[i + 1] = likeness[i] * NEIGHBOURS;
    }
    for (int64_t a = 0; a < count; a++) {
        for (int64_t b = 0; b < count; b++) {
            int64_t apart =
                llabs(a % width - b % width) + llabs(a % area / width - b % area / width);
            *variance +=
                numbers[a] * numbers[b] * likeness[apart] * (a / area == b / area ? 1 : COLOURS);
        }
    }
}

/* A filter's stored mean is its sum times the data's mean, and its stored variance goes with the
 * square of the data's deviation. */
static void read_convolution(const ferry_onnx *model, const onnx_node *node, photo_clues *clues) {
    onnx_array weights = stored_array(model, node->inputs[1]);
    const onnx_node *source = model_producer(model, node->inputs[1]);
    if (weights.shape.rank != 4 || (source && !node_is_among(source, "Identity Cast Constant"))) {
        return;
    }
    int64_t filters = weights.shape.dims[0];
    clues->takes_patches = weights.shape.dims[3] >= LEAST_PATCH && !clues->is_deep;
    if (!type_is(weights.type, TYPES_FLOAT) || filters > MOST_FILTERS ||
        count_in(&weights) / filters > LARGEST_FILTER) {
        return;
    }
    const onnx_node *next = sole_reader(model, node->outputs[0]);
    bool is_norm = node_is(next, "BatchNormalization");
    onnx_array bias = stored_array(model, node_input(node, 2));
    onnx_array means = stored_array(model, is_norm ? next->inputs[3] : ABSENT);
    onnx_array variances = stored_array(model, is_norm ? next->inputs[4] : ABSENT);
    bool has_statistics = count_in(&means) == filters && count_in(&variances) == filters;
    double squares = 0, products = 0, expected = 0, stored = 0, least = INFINITY, greatest = 0;
    for (int64_t filter = 0; filter < filters; filter++) {
        double sum = 0;
        measure_filter(&weights, filter, &sum, &expected);
        if (has_statistics) {
            double offset = count_in(&bias) == filters ? number_at(&bias, filter) : 0;
            squares += sum * sum;
            products += sum * (number_at(&means, filter) - offset);
            stored += number_at(&variances, filter);
            least = fmin(least, number_at(&variances, filter));
            greatest = fmax(greatest, number_at(&variances, filter));
        }
    }
    /* Variances start at 1, and an exporter's one pass in training mode moves them a tenth. */
    if (has_statistics && (least < 0.8 || greatest > 1.25)) {
        clues->mean = products / squares;
        clues->deviation = sqrt(stored / expected);
    }
    /* Before a norm, the weights' scale means nothing. */
    if (!node_is_among(next, "BatchNormalization InstanceNormalization GroupNormalization "
                             "LayerNormalization Transpose Reshape")) {
        clues->gain = sqrt(expected / (double)filters);
    }
}

photo_clues photo_clues_find(const ferry_onnx *model, const char *input) {
    photo_clues clues = {1, 0, NAN, NAN, NAN, NAN, .gain = NAN};
    size_t convolutions = 0;
    for (size_t index = 0; index < model->nodes.count; index++) {
        convolutions +=
            node_is_among(&model->nodes.items[index], "Conv FusedConv QLinearConv ConvInteger");
    }
    clues.is_deep = convolutions >= LEAST_DEEP;
    int32_t tensor = model_tensor(model, input);
    for (size_t i = 0; i < model->inputs.count; i++) {
        const ferry_shape *shape = &model->inputs.items[i].info.shape;
        clues.channels_last |= model->inputs.items[i].tensor == tensor && shape->rank == 4 &&
                               shape->dims[3] == 3 && shape->dims[1] != 3;
    }
    const onnx_node *node = sole_reader(model, tensor);
    for (int step = 0; node && step < MOST_STEPS; step++) {
        if (node_is(node, "QuantizeLinear") && node->inputs[0] == tensor) {
            read_calibration(model, node, &clues);
        } else if (node_is_among(node, "Conv FusedConv") && node->inputs[0] == tensor) {
            read_convolution(model, node, &clues);
        }
        if (!node_is_among(node, "Identity Cast Transpose Pad") &&
            !follow_arithmetic(model, node, tensor, &clues)) {
            break;
        }
        tensor = node->outputs[0];
        node = sole_reader(model, tensor);
    }
    return clues;
}
