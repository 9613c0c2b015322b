/* Float ops between `dequantize` and `quantize` become ops on the levels themselves.
 *
 * Each rule looks back from one node at what has been emitted, and emits what replaces it. A float
 * result that a gradient reads too is kept. */
#include "base/attributes.h"
#include "graph/graph.h"
#include "graph/ops/quantize.h"
#include "graph/ops/storage.h"

enum {
    /* So many products of two bytes, less their zero points, always fit 32 bits. */
    LONGEST_SUM = INT32_MAX / (UINT8_MAX * UINT8_MAX)
};

typedef struct tensor_state {
    int32_t producer; /* among the emitted nodes, or -1 */
    int32_t reads;    /* in the graph as it was */
    int32_t same_as;  /* an earlier tensor with the same bytes, or -1 */
} tensor_state;

typedef struct rewriting {
    graph *graph;
    zone *zone, *scratch;
    VECTOR(tensor_state) tensors;
    VECTOR(graph_node *) nodes;
    graph_node lost; /* stands in for a node once memory has run out */
    ferry_operand lost_operands[PRODUCT_INPUTS + 1];
    ferry_attribute lost_attributes[MAX_OP_ATTRIBUTES];
} rewriting;

/* Levels, scales and zero points, as ops take them. */
typedef struct quantized {
    ferry_operand parts[3];
} quantized;

#define PARTS(tensor) (tensor).parts[0], (tensor).parts[1], (tensor).parts[2]

/* ---- Looking back ---- */

static bool failed(const rewriting *pass) {
    return pass->zone->failed || pass->scratch->failed;
}

static int64_t count_in(const ferry_operand *operand) {
    return ferry_shape_count(&operand->shape);
}

static const graph_node *producer(const rewriting *pass, const ferry_operand *operand,
                                  const op_descriptor *op) {
    bool known = !failed(pass) && (size_t)operand->buffer < pass->tensors.count;
    int32_t index = known ? pass->tensors.items[operand->buffer].producer : -1;
    return index >= 0 && pass->nodes.items[index]->op == op ? pass->nodes.items[index] : NULL;
}

/* The same, if the operand is all of its result, and nothing else reads that. */
static const graph_node *sole_producer(const rewriting *pass, const ferry_operand *operand,
                                       const op_descriptor *op) {
    const graph_node *node = producer(pass, operand, op);
    return node && pass->tensors.items[operand->buffer].reads <= 1 &&
                   graph_is_whole(pass->graph, operand)
               ? node
               : NULL;
}

/* An element of a literal. NaN for anything else, even a frozen variable, which may be written. */
static double literal(const rewriting *pass, const ferry_operand *operand, int64_t index) {
    const graph_module *module = pass->graph->module;
    int32_t variable = failed(pass) ? -1 : pass->graph->tensors.items[operand->buffer].variable;
    if (variable < 0 || (size_t)variable < module->state_count || count_in(operand) == 0) {
        return NAN;
    }
    index = count_in(operand) == 1 ? 0 : index;
    return element_real(operand->type, module->variables.items[variable].initializer.data,
                        operand->offset + operand_position(operand, index));
}

static bool is_filled_with(const rewriting *pass, const ferry_operand *operand, double number) {
    bool filled = true;
    for (int64_t at = 0; filled && at < count_in(operand); at++) {
        filled = literal(pass, operand, at) == number;
    }
    return filled;
}

static bool are_same(const ferry_operand *a, const ferry_operand *b) {
    return a->buffer == b->buffer && a->offset == b->offset && a->type == b->type &&
           count_in(a) == count_in(b) && operand_is_dense(a) && operand_is_dense(b);
}

/* Finds the bytes that an f32 operand was dequantised from. They have one scale or, unless `axis`
 * is -1, one for each index of that axis. */
static bool find_levels(const rewriting *pass, const ferry_operand *real, int axis,
                        quantized *found) {
    const graph_node *node = producer(pass, real, &op_dequantize);
    if (!node || real->type != FERRY_F32 || INTEGER_OF(node, "bits") != 8) {
        return false;
    }
    *found = (quantized){{node->inputs[0], node->inputs[1], node->inputs[2]}};
    ferry_operand *levels = &found->parts[0];
    if (count_in(&node->inputs[1]) == 1) {
        levels->shape = real->shape;
        levels->offset += real->offset;
        memcpy(levels->strides, real->strides, sizeof levels->strides);
        return true;
    }
    return INTEGER_OF(node, "axis") == axis && !INTEGER_OF(node, "block_size") &&
           shape_equal(&real->shape, &levels->shape) && graph_is_whole(pass->graph, real);
}

/* ---- Emitting ---- */

static graph_node *emit(rewriting *pass, const graph_node *node) {
    while (!failed(pass) && pass->tensors.count < pass->graph->tensors.count) {
        (void)VECTOR_PUSH(pass->scratch, &pass->tensors, (tensor_state){-1, 0, -1});
    }
    graph_node *own = zone_copy(pass->scratch, node, sizeof *node);
    if (failed(pass) || !VECTOR_PUSH(pass->scratch, &pass->nodes, own)) {
        return &pass->lost;
    }
    for (size_t at = 0; at < node->output_count; at++) {
        pass->tensors.items[node->outputs[at].buffer].producer = (int32_t)pass->nodes.count - 1;
    }
    return own;
}

/* A node with the name and provenance of `like`, and those of its attributes that `op` has. */
static graph_node *emit_like(rewriting *pass, const graph_node *like, const op_descriptor *op,
                             ferry_operand output, const ferry_operand *inputs, size_t count) {
    size_t attribute_count = op_attribute_count(op);
    ferry_attribute *attributes = ZONE_ARRAY(pass->zone, ferry_attribute, attribute_count);
    attributes = attributes ? attributes : pass->lost_attributes;
    ferry_node source = graph_describe(like, like->inputs, like->outputs);
    for (size_t at = 0; at < attribute_count; at++) {
        const ferry_attribute *given = ferry_node_attribute(&source, op->attributes[at].name);
        attributes[at] = given ? *given
                               : (ferry_attribute){.name = op->attributes[at].name,
                                                   .kind = op->attributes[at].kind};
    }
    graph_node node = *like;
    node.op = op;
    node.attributes = attributes;
    node.inputs = zone_copy(pass->zone, inputs, count * sizeof *inputs);
    node.input_count = count;
    node.outputs = zone_copy(pass->zone, &output, sizeof output);
    pass->lost = node;
    pass->lost.outputs = memcpy(pass->lost_operands, &output, sizeof output);
    pass->lost.inputs = memcpy(&pass->lost_operands[1], inputs, count * sizeof *inputs);
    return emit(pass, &node);
}

#define EMIT(pass, like, op, output, ...)                                                          \
    emit_like((pass), (like), (op), (output), (const ferry_operand[]){__VA_ARGS__},                \
              sizeof((const ferry_operand[]){__VA_ARGS__}) / sizeof(ferry_operand))

/* For a node that stands for none of the program's. */
static void add_suffix(const rewriting *pass, graph_node *node, const char *suffix) {
    node->inserted = true;
    node->name = zone_format(pass->zone, "%s/%s", node->name, suffix);
}

static ferry_operand new_tensor(const rewriting *pass, const graph_node *node, ferry_type type,
                                ferry_shape shape) {
    ferry_operand operand = operand_dense(type, &shape);
    operand.buffer = graph_add_tensor(pass->graph, node->name, operand_size(&operand));
    return operand;
}

/* All of the tensor that `whole` fills, with another shape. */
static ferry_operand reshaped(const ferry_operand *whole, ferry_shape shape) {
    ferry_operand operand = *whole;
    operand.shape = shape;
    memcpy(operand.strides, operand_dense(whole->type, &shape).strides, sizeof operand.strides);
    return operand;
}

static ferry_operand zero_bias(const rewriting *pass, int64_t count) {
    ferry_operand bias = operand_dense(FERRY_I32, &FERRY_SHAPE(count));
    const void *zeros = ZONE_ARRAY(pass->scratch, int32_t, (size_t)count);
    bias.buffer =
        zeros ? graph_constant_tensor(pass->graph, "zeros", zeros, operand_size(&bias), false) : -1;
    bias.constant = true;
    return bias;
}

/* ---- Channels last ---- */

static ferry_operand with_channels(ferry_operand operand, bool last) {
    ferry_shape strides = {.rank = operand.shape.rank};
    memcpy(strides.dims, operand.strides, sizeof strides.dims);
    strides = last ? channels_last(strides) : channels_first(strides);
    memcpy(operand.strides, strides.dims, sizeof strides.dims);
    operand.shape = last ? channels_last(operand.shape) : channels_first(operand.shape);
    return operand;
}

/* Finds the elements of `x` where they already lie with the channels last. */
static bool find_channels_last(const rewriting *pass, const ferry_operand *x, ferry_operand *last) {
    const graph_node *copy = producer(pass, x, &op_copy);
    if (!copy || x->shape.rank < 3 || !shape_equal(&x->shape, &copy->outputs->shape) ||
        !graph_is_whole(pass->graph, x)) {
        return false;
    }
    *last = with_channels(copy->inputs[0], true);
    return operand_is_dense(last);
}

static ferry_operand to_channels_last(rewriting *pass, const graph_node *reader, const char *suffix,
                                      const ferry_operand *x) {
    ferry_operand view = with_channels(*x, true), last = view;
    if (operand_is_dense(&view) || find_channels_last(pass, x, &last)) {
        return reshaped(&last, last.shape);
    }
    last = new_tensor(pass, reader, x->type, view.shape);
    add_suffix(pass, EMIT(pass, reader, &op_copy, last, view), suffix);
    return last;
}

/* Where a node puts what is to become `y`, with the channels last. */
static ferry_operand channels_last_result(const rewriting *pass, const graph_node *node,
                                          const ferry_operand *y) {
    ferry_operand view = with_channels(*y, true);
    return operand_is_dense(&view) ? reshaped(y, view.shape)
                                   : new_tensor(pass, node, y->type, view.shape);
}

/* Makes `y` of that result. The copy is dropped if all readers take the channels last too. */
static void to_channels_first(rewriting *pass, const graph_node *node, const ferry_operand *y) {
    if (node->outputs->buffer != y->buffer) {
        add_suffix(pass, EMIT(pass, node, &op_copy, *y, with_channels(*node->outputs, false)),
                   "channels_first");
    }
}

/* ---- Products with an f32 result ---- */

/* Whether `product` is a * b, for one `a` and any number of `b`. */
static bool is_product(const rewriting *pass, const ferry_operand *product, const ferry_operand *a,
                       const ferry_operand *b) {
    const graph_node *mul = producer(pass, product, &op_mul);
    if (mul) {
        return (are_same(&mul->inputs[0], a) && are_same(&mul->inputs[1], b)) ||
               (are_same(&mul->inputs[0], b) && are_same(&mul->inputs[1], a));
    }
    bool close = count_in(product) > 0;
    for (int64_t at = 0; close && (at < count_in(product) || at < count_in(b)); at++) {
        close = fabs(literal(pass, product, at) / literal(pass, a, 0) / literal(pass, b, at) - 1) <
                1e-6;
    }
    return close;
}

/* An f32 vector as a product's bias: its levels, if they are in the units of the product's sums. */
static ferry_operand bias_of(const rewriting *pass, const ferry_operand *real,
                             const ferry_operand *x_scale, const ferry_operand *w_scales) {
    const graph_node *node = producer(pass, real, &op_dequantize);
    bool fits = node && node->inputs[0].type == FERRY_I32 && !INTEGER_OF(node, "block_size") &&
                graph_is_whole(pass->graph, real) && is_filled_with(pass, &node->inputs[2], 0) &&
                is_product(pass, &node->inputs[1], x_scale, w_scales);
    return reshaped(fits ? &node->inputs[0] : real, FERRY_SHAPE(count_in(real)));
}

static bool rewrite_conv(rewriting *pass, const graph_node *node) {
    quantized x, w;
    if (!find_levels(pass, &node->inputs[0], -1, &x) ||
        !find_levels(pass, &node->inputs[1], 0, &w) ||
        shape_count_after(&w.parts[0].shape, 0) > LONGEST_SUM) {
        return false;
    }
    ferry_operand bias = node->input_count > 2
                             ? bias_of(pass, &node->inputs[2], &x.parts[1], &w.parts[1])
                             : zero_bias(pass, w.parts[0].shape.dims[0]);
    x.parts[0] = to_channels_last(pass, node, "channels_last", &x.parts[0]);
    ferry_operand y = channels_last_result(pass, node, node->outputs);
    to_channels_first(pass, EMIT(pass, node, &op_quantized_conv, y, PARTS(x), PARTS(w), bias),
                      node->outputs);
    return true;
}

static bool rewrite_matmul(rewriting *pass, const graph_node *node) {
    const ferry_operand *a = &node->inputs[0], *b = &node->inputs[1], *y = node->outputs;
    if (INTEGER_OF(node, "transpose_a") || y->type != FERRY_F32) {
        return false;
    }
    quantized x, w;
    if (find_levels(pass, a, -1, &x) && a->shape.dims[a->shape.rank - 1] <= LONGEST_SUM &&
        find_levels(pass, b, b->shape.rank - 1 - (int)INTEGER_OF(node, "transpose_b"), &w)) {
        ferry_operand bias = zero_bias(pass, y->shape.dims[y->shape.rank - 1]);
        EMIT(pass, node, &op_quantized_matmul, *y, PARTS(x), PARTS(w), bias);
        return true;
    }
    const graph_node *weights = producer(pass, b, &op_dequantize);
    if (!weights || y->shape.rank != 2 || !type_is(weights->inputs[0].type, TYPES_BYTE) ||
        !shape_equal(&b->shape, &weights->outputs->shape) || !graph_is_whole(pass->graph, b)) {
        return false;
    }
    graph_node *product = EMIT(pass, node, &op_dequantized_matmul, *y, *a, weights->inputs[0],
                               weights->inputs[1], weights->inputs[2]);
    INTEGER_OF(product, "axis") = INTEGER_OF(weights, "axis");
    INTEGER_OF(product, "block_size") = INTEGER_OF(weights, "block_size");
    INTEGER_OF(product, "bits") = INTEGER_OF(weights, "bits");
    return true;
}

/* The integer product with no bias that input `side` of an elementwise node is, if the node's other
 * input has one element, or one for each of its columns. */
static const graph_node *unbiased_product(const rewriting *pass, const graph_node *node,
                                          size_t side, const ferry_operand *result) {
    const graph_node *product = sole_producer(pass, result, &op_quantized_matmul);
    const ferry_operand *other = &node->inputs[1 - side];
    const ferry_shape *shape = &node->inputs[side].shape;
    if (!product || node->outputs->type != FERRY_F32 || !operand_is_dense(other) ||
        !shape_equal(shape, &node->outputs->shape) ||
        !is_filled_with(pass, &product->inputs[PRODUCT_BIAS], 0)) {
        return NULL;
    }
    int64_t columns = count_in(&product->inputs[PRODUCT_BIAS]);
    bool by_column = count_in(other) == columns && other->shape.rank &&
                     other->shape.dims[other->shape.rank - 1] == columns &&
                     shape->dims[shape->rank - 1] == columns;
    return by_column || count_in(other) == 1 ? product : NULL;
}

static graph_node *emit_again(rewriting *pass, const graph_node *product, const graph_node *last) {
    return emit_like(pass, product, product->op, reshaped(last->outputs, product->outputs->shape),
                     product->inputs, product->input_count);
}

static bool rewrite_bias(rewriting *pass, const graph_node *node) {
    for (size_t side = 0; side < 2; side++) {
        const graph_node *product = unbiased_product(pass, node, side, &node->inputs[side]);
        const ferry_operand *bias = &node->inputs[1 - side];
        if (product && count_in(bias) == count_in(&product->inputs[PRODUCT_BIAS])) {
            emit_again(pass, product, node)->inputs[PRODUCT_BIAS] = bias_of(
                pass, bias, &product->inputs[PRODUCT_X_SCALE], &product->inputs[PRODUCT_W_SCALES]);
            return true;
        }
    }
    return false;
}

/* Dynamic quantisation is written as cast(sums) * (x's scale * w's scales). */
static bool rewrite_scaling(rewriting *pass, const graph_node *node) {
    for (size_t side = 0; side < 2; side++) {
        const graph_node *cast = sole_producer(pass, &node->inputs[side], &op_cast);
        const graph_node *product = cast ? unbiased_product(pass, node, side, cast->inputs) : NULL;
        const graph_node *mul = producer(pass, &node->inputs[1 - side], &op_mul);
        if (!product || !mul || !INTEGER_OF(product, "sums") ||
            !graph_is_whole(pass->graph, &node->inputs[1 - side])) {
            continue;
        }
        const ferry_operand *x = &mul->inputs[count_in(&mul->inputs[0]) != 1];
        const ferry_operand *w = &mul->inputs[count_in(&mul->inputs[0]) == 1];
        if (count_in(w) == 1 && x->constant) {
            const ferry_operand *measured = w;
            w = x;
            x = measured;
        }
        if (count_in(x) == 1 && operand_is_dense(w) &&
            count_in(w) >= count_in(&product->inputs[PRODUCT_W_ZEROS])) {
            graph_node *real = emit_again(pass, product, node);
            real->inputs[PRODUCT_X_SCALE] = reshaped(x, FERRY_SCALAR);
            real->inputs[PRODUCT_W_SCALES] = reshaped(w, FERRY_SHAPE(count_in(w)));
            INTEGER_OF(real, "sums") = 0;
            return true;
        }
    }
    return false;
}

/* ---- Ops that only choose among elements, and so can come before `dequantize` ---- */

static void emit_max_pool(rewriting *pass, const graph_node *node, quantized x,
                          const ferry_operand *y) {
    x.parts[0] = to_channels_last(pass, node, "channels_last", &x.parts[0]);
    ferry_operand own = channels_last_result(pass, node, y);
    to_channels_first(pass, EMIT(pass, node, &op_quantized_max_pool, own, PARTS(x)), y);
}

/* A model may pool levels as plain integers. Their scale is that of the node which made them. */
static bool rewrite_pool_of_levels(rewriting *pass, const graph_node *node) {
    ferry_operand last;
    const graph_node *conv = find_channels_last(pass, node->inputs, &last)
                                 ? producer(pass, &last, &op_quantized_conv)
                                 : NULL;
    if (conv && conv->input_count == PRODUCT_INPUTS) {
        quantized x = {
            {node->inputs[0], conv->inputs[PRODUCT_Y_SCALE], conv->inputs[PRODUCT_Y_ZERO]}};
        emit_max_pool(pass, node, x, node->outputs);
    }
    return conv && conv->input_count == PRODUCT_INPUTS;
}

static bool rewrite_choice(rewriting *pass, const graph_node *node) {
    quantized x;
    bool pools = node->op == &op_max_pool;
    if (!find_levels(pass, &node->inputs[0], -1, &x) ||
        (pools && !(literal(pass, &x.parts[1], 0) > 0))) {
        return false;
    }
    ferry_operand levels = new_tensor(pass, node, x.parts[0].type, node->outputs->shape);
    const graph_node *source = producer(pass, &node->inputs[0], &op_dequantize);
    if (pools) {
        emit_max_pool(pass, node, x, &levels);
    } else {
        emit_like(pass, node, node->op, levels, node->inputs, node->input_count)->inputs[0] =
            x.parts[0];
    }
    graph_node *real = EMIT(pass, node, &op_dequantize, *node->outputs, levels,
                            reshaped(&x.parts[1], FERRY_SCALAR), x.parts[2]);
    real->provenance = source ? source->provenance : real->provenance;
    INTEGER_OF(real, "axis") = -1;
    INTEGER_OF(real, "bits") = 8;
    add_suffix(pass, real, "dequantize");
    return true;
}

/* ---- Results that are quantised ---- */

typedef struct requantizing {
    ferry_operand real; /* what is quantised, before any activation that the range stands for */
    ferry_operand y, scale, zero_point;
    level_range range;
} requantizing;

static void absorb_activation(const rewriting *pass, requantizing *to) {
    const graph_node *relu = sole_producer(pass, &to->real, &op_relu);
    const graph_node *node = relu ? relu : sole_producer(pass, &to->real, &op_clamp);
    if (!node || count_in(node->inputs) != count_in(node->outputs) ||
        (!relu && (count_in(&node->inputs[1]) != 1 || count_in(&node->inputs[2]) != 1))) {
        return;
    }
    float low = relu ? 0 : (float)literal(pass, &node->inputs[1], 0);
    float high = relu ? INFINITY : (float)literal(pass, &node->inputs[2], 0);
    float scale = (float)literal(pass, &to->scale, 0);
    double zero_point = literal(pass, &to->zero_point, 0);
    if (low <= high && scale > 0 && !isnan(zero_point)) {
        level_range all = to->range;
        to->range.low = nearest_level(low / scale, (int64_t)zero_point, all.low, all.high);
        to->range.high = nearest_level(high / scale, (int64_t)zero_point, all.low, all.high);
        to->real = node->inputs[0];
    }
}

static graph_node *with_range(graph_node *node, const requantizing *to) {
    INTEGER_OF(node, "low") = to->range.low;
    INTEGER_OF(node, "high") = to->range.high;
    return node;
}

static bool requantize_product(rewriting *pass, const requantizing *to) {
    const graph_node *copy = sole_producer(pass, &to->real, &op_copy);
    ferry_operand result = to->real;
    if (copy && !find_channels_last(pass, copy->outputs, &result)) {
        return false;
    }
    const graph_node *product = sole_producer(pass, &result, &op_quantized_conv);
    product = product || copy ? product : sole_producer(pass, &result, &op_quantized_matmul);
    if (!product || product->inputs[PRODUCT_BIAS].type != FERRY_I32 ||
        (copy && !shape_equal(&result.shape, &product->outputs->shape))) {
        return false;
    }
    ferry_operand inputs[PRODUCT_INPUTS] = {[PRODUCT_Y_SCALE] = to->scale, to->zero_point};
    memcpy(inputs, product->inputs, PRODUCT_Y_SCALE * sizeof *inputs);
    ferry_operand y = reshaped(&to->y, (copy ? copy : product)->outputs->shape);
    ferry_operand own = copy ? channels_last_result(pass, product, &y) : y;
    graph_node *node = emit_like(pass, product, product->op, own, inputs, PRODUCT_INPUTS);
    to_channels_first(pass, with_range(node, to), &y);
    return true;
}

/* Gives levels the shape of the node's result, dense. */
static void broadcast_levels(rewriting *pass, const graph_node *node, const char *suffix,
                             ferry_operand *levels) {
    ferry_operand view = operand_broadcast(levels, &node->outputs->shape);
    if (!shape_equal(&view.shape, &levels->shape) || !operand_is_dense(levels)) {
        *levels = new_tensor(pass, node, view.type, view.shape);
        add_suffix(pass, EMIT(pass, node, &op_copy, *levels, view), suffix);
    }
}

static bool requantize_add(rewriting *pass, const requantizing *to) {
    const graph_node *add = sole_producer(pass, &to->real, &op_add);
    quantized a, b;
    if (!add || !find_levels(pass, &add->inputs[0], -1, &a) ||
        !find_levels(pass, &add->inputs[1], -1, &b)) {
        return false;
    }
    broadcast_levels(pass, add, "broadcast", a.parts);
    broadcast_levels(pass, add, "broadcast_2", b.parts);
    ferry_operand y = reshaped(&to->y, add->outputs->shape), own = y, last;
    if (find_channels_last(pass, a.parts, &last) || find_channels_last(pass, b.parts, &last)) {
        a.parts[0] = to_channels_last(pass, add, "channels_last", a.parts);
        b.parts[0] = to_channels_last(pass, add, "channels_last_2", b.parts);
        own = channels_last_result(pass, add, &y);
    }
    graph_node *node =
        EMIT(pass, add, &op_quantized_add, own, PARTS(a), PARTS(b), to->scale, to->zero_point);
    to_channels_first(pass, with_range(node, to), &y);
    return true;
}

static bool requantize_mean(rewriting *pass, const requantizing *to) {
    const graph_node *mean = sole_producer(pass, &to->real, &op_mean);
    quantized x;
    if (!mean || !find_levels(pass, mean->inputs, -1, &x)) {
        return false;
    }
    ferry_shape shape = mean->inputs->shape, axes = LIST_OF(mean, "axes");
    int64_t positions = shape_count_after(&shape, 1);
    if (shape.rank < 3 || axes.rank != shape.rank - 2 || axes.dims[0] != 2 || positions == 0 ||
        positions > INT32_MAX / UINT8_MAX) {
        return false;
    }
    ferry_operand last = to_channels_last(pass, mean, "channels_last", x.parts);
    x.parts[0] = reshaped(&last, FERRY_SHAPE(shape.dims[0], positions, shape.dims[1]));
    ferry_operand y = reshaped(&to->y, FERRY_SHAPE(shape.dims[0], shape.dims[1]));
    with_range(EMIT(pass, mean, &op_quantized_mean, y, PARTS(x), to->scale, to->zero_point), to);
    return true;
}

/* Levels come back as they were. */
static bool cancel_dequantize(rewriting *pass, const graph_node *node, const requantizing *to) {
    level_range all = range_of_levels(to->y.type, 0);
    quantized x;
    if (to->range.low != all.low || to->range.high != all.high ||
        !find_levels(pass, &to->real, -1, &x) || x.parts[0].type != to->y.type ||
        !isnormal((float)literal(pass, &to->scale, 0) * 256) ||
        literal(pass, &x.parts[1], 0) != literal(pass, &to->scale, 0) ||
        literal(pass, &x.parts[2], 0) != literal(pass, &to->zero_point, 0)) {
        return false;
    }
    if (graph_is_whole(pass->graph, x.parts)) {
        pass->tensors.items[to->y.buffer].same_as = x.parts[0].buffer;
    }
    EMIT(pass, node, &op_copy, reshaped(&to->y, x.parts[0].shape), x.parts[0]);
    return true;
}

static bool rewrite_quantize(rewriting *pass, const graph_node *node) {
    requantizing to = {node->inputs[0],
                       *node->outputs,
                       node->inputs[1],
                       node->inputs[2],
                       {INTEGER_OF(node, "low"), INTEGER_OF(node, "high")}};
    if (to.real.type != FERRY_F32 || to.scale.type != FERRY_F32 || count_in(&to.scale) != 1 ||
        !type_is(to.y.type, TYPES_BYTE)) {
        return false;
    }
    absorb_activation(pass, &to);
    return cancel_dequantize(pass, node, &to) || requantize_product(pass, &to) ||
           requantize_add(pass, &to) || requantize_mean(pass, &to);
}

/* ---- The pass ---- */

static const struct {
    const op_descriptor *op;
    bool (*rewrite)(rewriting *pass, const graph_node *node);
} RULES[] = {{&op_conv, rewrite_conv},
             {&op_matmul, rewrite_matmul},
             {&op_add, rewrite_bias},
             {&op_mul, rewrite_scaling},
             {&op_copy, rewrite_choice},
             {&op_gather, rewrite_choice},
             {&op_embedding, rewrite_choice},
             {&op_max_pool, rewrite_choice},
             {&op_max_pool, rewrite_pool_of_levels},
             {&op_quantize, rewrite_quantize}};

static void visit(rewriting *pass, const graph_node *node) {
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t same = pass->tensors.items[node->inputs[at].buffer].same_as;
        if (same >= 0) {
            node->inputs[at].buffer = same;
            node->inputs[at].constant = graph_is_constant(pass->graph, same);
        }
    }
    for (size_t at = 0; at < COUNT_OF(RULES); at++) {
        if (RULES[at].op == node->op && RULES[at].rewrite(pass, node)) {
            return;
        }
    }
    emit(pass, node);
}

static void count_reads(rewriting *pass) {
    const graph *graph = pass->graph;
    const bool *results = graph_results(graph, pass->scratch);
    for (size_t at = 0; results && at < graph->tensors.count; at++) {
        (void)VECTOR_PUSH(pass->scratch, &pass->tensors, (tensor_state){-1, results[at], -1});
    }
    for (size_t index = 0; !failed(pass) && index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            pass->tensors.items[node->inputs[at].buffer].reads++;
        }
    }
}

ferry_status graph_use_integers(graph *graph, zone *scratch, ferry_error *error) {
    bool any = false;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        any |= graph->nodes.items[index].op->quantization != NULL;
    }
    if (!any) {
        return FERRY_OK;
    }
    rewriting pass = {.graph = graph, .zone = graph->module->zone, .scratch = scratch};
    count_reads(&pass);
    for (size_t index = 0; !failed(&pass) && index < graph->nodes.count; index++) {
        visit(&pass, &graph->nodes.items[index]);
    }
    graph->nodes.count = 0;
    for (size_t index = 0; !failed(&pass) && index < pass.nodes.count; index++) {
        (void)VECTOR_PUSH(pass.zone, &graph->nodes, *pass.nodes.items[index]);
    }
    return !failed(&pass) && graph_drop_unused(graph, scratch) ? FERRY_OK : FAIL_MEMORY(error);
}
