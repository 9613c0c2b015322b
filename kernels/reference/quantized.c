#include "kernels/reference/quantized.h"

#include "base/attributes.h"
#include "kernels/quantized.h"
#include "kernels/reference/dense.h"
#include "kernels/reference/window.h"

/* ---- Quantised arrays. An index counts elements in row-major order. ---- */

typedef struct quantized {
    dense levels, scales, zero_points;
    ferry_quantization form;
    lines along; /* the axis of the scales */
} quantized;

static quantized quantized_of(const kernel_call *call, const ferry_operand *operand) {
    ferry_quantization form = operand->quantization;
    ferry_shape shape = unpacked_shape(operand);
    return (quantized){{operand->type, kernel_data(call, operand), &operand->shape},
                       dense_input(call, form.scales),
                       dense_input(call, form.zero_points),
                       form,
                       form.axis < 0 ? (lines){0} : lines_along(&shape, form.axis)};
}

static quantized quantized_input(const kernel_call *call, size_t index) {
    return quantized_of(call, &call->node->inputs[index]);
}

/* Which scale an element has. */
static int64_t group_of(const quantized *array, int64_t index) {
    if (array->form.axis < 0) {
        return 0;
    }
    int64_t step = array->along.step, length = array->along.length, block = array->form.block_size;
    int64_t at = index / step % length;
    if (!block) {
        return at;
    }
    int64_t blocks = (length + block - 1) / block;
    return (index / step / length * blocks + at / block) * step + index % step;
}

/* These two serve an array with a single one for any group. */
static float scale_of(const quantized *array, int64_t group) {
    return (float)load(array->scales, array->form.axis < 0 ? 0 : group);
}

static int64_t zero_of(const quantized *array, int64_t group) {
    return load_integer(array->zero_points, dense_count(array->zero_points) == 1 ? 0 : group);
}

static int64_t level_at(const quantized *array, int64_t index) {
    const uint8_t *bytes = array->levels.data;
    bool is_signed = array->levels.type == FERRY_I8;
    if (array->form.bits > 8) {
        return load_integer(array->levels, index);
    }
    if (array->form.bits == 8) {
        return is_signed ? (bytes[index] ^ 0x80) - 0x80 : bytes[index];
    }
    int nibble = bytes[index / 2] >> (index % 2 * 4) & 15;
    return is_signed ? (nibble ^ 8) - 8 : nibble;
}

static float real_at(const quantized *array, int64_t index) {
    int64_t group = group_of(array, index);
    return (float)(level_at(array, index) - zero_of(array, group)) * scale_of(array, group);
}

/* A node's quantised result. */
typedef struct result {
    quantized array;
    int64_t low, high;
} result;

static result result_of(const kernel_call *call) {
    return (result){quantized_of(call, call->node->outputs), INTEGER_OF(call->node, "low"),
                    INTEGER_OF(call->node, "high")};
}

static void store_steps(const result *y, int64_t index, float steps) {
    int64_t zero_point = zero_of(&y->array, group_of(&y->array, index));
    store_integer(y->array.levels, index, nearest_level(steps, zero_point, y->low, y->high));
}

/* ---- To and from real numbers ---- */

bool reference_quantize(const kernel_call *call) {
    dense x = dense_input(call, 0);
    result y = result_of(call);
    for (int64_t at = 0, count = dense_count(x); at < count; at++) {
        store_steps(&y, at, (float)load(x, at) / scale_of(&y.array, group_of(&y.array, at)));
    }
    return true;
}

bool reference_dequantize(const kernel_call *call) {
    quantized x = quantized_input(call, 0);
    dense y = dense_output(call, 0);
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        store(y, at, real_at(&x, at));
    }
    return true;
}

bool reference_dynamic_quantize(const kernel_call *call) {
    dense x = dense_input(call, 0);
    int64_t count = dense_count(x);
    float least = 0, most = 0;
    for (int64_t at = 0; at < count; at++) {
        least = fminf(least, (float)load(x, at));
        most = fmaxf(most, (float)load(x, at));
    }
    float scale = most > least ? (most - least) / UINT8_MAX : 1;
    int64_t zero_point = nearest_level(-least / scale, 0, 0, UINT8_MAX);
    for (int64_t at = 0; at < count; at++) {
        store_integer(dense_output(call, 0), at,
                      nearest_level((float)load(x, at) / scale, zero_point, 0, UINT8_MAX));
    }
    store(dense_output(call, 1), 0, scale);
    store_integer(dense_output(call, 2), 0, zero_point);
    return true;
}

/* ---- Products ---- */

typedef struct product {
    quantized x, w;
    dense bias, y;
    result requantized; /* if `y` is quantised */
} product;

static product product_of(const kernel_call *call) {
    return (product){quantized_input(call, PRODUCT_X), quantized_input(call, PRODUCT_W),
                     dense_input(call, PRODUCT_BIAS), dense_output(call, 0),
                     call->node->outputs->quantization.bits ? result_of(call) : (result){.low = 0}};
}

/* The part of a sum for one channel of the result that `count` pairs of elements make. */
static int64_t dot(const product *of, int64_t channel, int64_t x_first, int64_t w_first,
                   int64_t w_step, int64_t count) {
    int64_t x_zero = zero_of(&of->x, 0), w_zero = zero_of(&of->w, channel), sum = 0;
    for (int64_t at = 0; at < count; at++) {
        sum += (level_at(&of->x, x_first + at) - x_zero) *
               (level_at(&of->w, w_first + at * w_step) - w_zero);
    }
    return sum;
}

static void store_sum(const product *of, int64_t index, int64_t channel, int64_t sum) {
    bool real_bias = dense_is_float(of->bias);
    int32_t total = (int32_t)(uint32_t)(sum + (real_bias ? 0 : load_integer(of->bias, channel)));
    float scale = scale_of(&of->x, 0) * scale_of(&of->w, channel);
    if (of->requantized.array.form.bits) {
        float multiplier = scale / scale_of(&of->requantized.array, 0);
        store_steps(&of->requantized, index, (float)total * multiplier);
    } else if (dense_is_float(of->y)) {
        float real = (float)total * scale;
        store(of->y, index, real_bias ? real + (float)load(of->bias, channel) : real);
    } else {
        store_integer(of->y, index, total);
    }
}

bool reference_quantized_conv(const kernel_call *call) {
    product of = product_of(call);
    ferry_shape x = channels_first(*of.x.levels.shape), y = channels_first(*of.y.shape);
    const ferry_shape *w = of.w.levels.shape;
    window window = window_of(call->node, &x, &y, w->dims + 2);
    int64_t filters = w->dims[0], members = w->dims[1];
    int64_t group_filters = filters / INTEGER_OF(call->node, "groups");
    for (int64_t at = 0, count = dense_count(of.y); at < count; at++) {
        int64_t filter = at % filters, position = at / filters % window.outputs;
        int64_t image = at / filters / window.outputs, sum = 0;
        for (int64_t tap = 0; tap < window.taps; tap++) {
            int64_t source = window_source(&window, position, tap);
            int64_t first =
                (image * window.inputs + source) * x.dims[1] + filter / group_filters * members;
            sum += dot(&of, filter, first, filter * members * window.taps + tap, window.taps,
                       source < 0 ? 0 : members);
        }
        store_sum(&of, at, filter, sum);
    }
    return true;
}

/* Where the matrix of `operand` starts that goes into matrix `batch` of `result`. */
static int64_t matrix_start(const ferry_operand *operand, ferry_shape result, int64_t batch) {
    result.dims[result.rank - 2] = operand->shape.dims[operand->shape.rank - 2];
    result.dims[result.rank - 1] = operand->shape.dims[operand->shape.rank - 1];
    ferry_operand layout = operand_dense(operand->type, &operand->shape);
    ferry_operand batches = operand_broadcast(&layout, &result);
    batches.shape.rank -= 2;
    return operand_position(&batches, batch);
}

bool reference_quantized_matmul(const kernel_call *call) {
    product of = product_of(call);
    const ferry_operand *a = &call->node->inputs[PRODUCT_X], *b = &call->node->inputs[PRODUCT_W];
    const ferry_shape *y = of.y.shape;
    int64_t rows = y->dims[y->rank - 2], columns = y->dims[y->rank - 1];
    int64_t depth = a->shape.dims[a->shape.rank - 1];
    bool transposed = INTEGER_OF(call->node, "transpose_b");
    for (int64_t batch = 0; batch < axes_count(y, 0, y->rank - 2); batch++) {
        int64_t left = matrix_start(a, *y, batch), right = matrix_start(b, *y, batch);
        for (int64_t at = 0; at < rows * columns; at++) {
            int64_t column = at % columns;
            store_sum(&of, batch * rows * columns + at, column,
                      dot(&of, column, left + at / columns * depth,
                          right + (transposed ? column * depth : column), transposed ? 1 : columns,
                          depth));
        }
    }
    return true;
}

bool reference_dequantized_matmul(const kernel_call *call) {
    if (call->node->input_count == 2) {
        return reference_stored_matmul(call);
    }
    dense a = dense_input(call, 0), y = dense_output(call, 0);
    quantized w = quantized_input(call, 1);
    int64_t depth = a.shape->dims[1], columns = y.shape->dims[1];
    bool transposed = INTEGER_OF(call->node, "transpose_b");
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        int64_t row = at / columns, column = at % columns;
        double sum = 0;
        for (int64_t inner = 0; inner < depth; inner++) {
            sum += load(a, row * depth + inner) *
                   real_at(&w, transposed ? column * depth + inner : inner * columns + column);
        }
        store(y, at, sum);
    }
    return true;
}

/* ---- Sums and pools ---- */

bool reference_quantized_add(const kernel_call *call) {
    quantized a = quantized_input(call, 0), b = quantized_input(call, 3);
    result y = result_of(call);
    float a_ratio = scale_of(&a, 0) / scale_of(&y.array, 0);
    float b_ratio = scale_of(&b, 0) / scale_of(&y.array, 0);
    int64_t a_zero = zero_of(&a, 0), b_zero = zero_of(&b, 0);
    for (int64_t at = 0, count = dense_count(a.levels); at < count; at++) {
        float first = (float)(level_at(&a, at) - a_zero) * a_ratio;
        float second = (float)(level_at(&b, at) - b_zero) * b_ratio;
        store_steps(&y, at, first + second);
    }
    return true;
}

bool reference_quantized_mean(const kernel_call *call) {
    quantized x = quantized_input(call, 0);
    result y = result_of(call);
    lines all = lines_along(x.levels.shape, 1);
    float multiplier = scale_of(&x, 0) / (scale_of(&y.array, 0) * (float)all.length);
    for (int64_t line = 0; line < all.count; line++) {
        int64_t sum = -zero_of(&x, 0) * all.length;
        for (int64_t at = 0; at < all.length; at++) {
            sum += level_at(&x, line_index(all, line, at));
        }
        store_steps(&y, line, (float)(int32_t)(uint32_t)sum * multiplier);
    }
    return true;
}

bool reference_quantized_max_pool(const kernel_call *call) {
    quantized x = quantized_input(call, 0);
    dense y = dense_output(call, 0);
    ferry_shape input = channels_first(*x.levels.shape), output = channels_first(*y.shape);
    ferry_shape size = LIST_OF(call->node, "size");
    window window = window_of(call->node, &input, &output, size.dims);
    int64_t channels = input.dims[1];
    for (int64_t at = 0, count = dense_count(y); at < count; at++) {
        int64_t first = at / channels / window.outputs * window.inputs;
        int64_t most = y.type == FERRY_I8 ? INT8_MIN : 0;
        for (int64_t tap = 0; tap < window.taps; tap++) {
            int64_t source = window_source(&window, at / channels % window.outputs, tap);
            int64_t level =
                source < 0 ? most : level_at(&x, (first + source) * channels + at % channels);
            most = level > most ? level : most;
        }
        store_integer(y, at, most);
    }
    return true;
}
