/* Float ops between `dequantize` and `quantize` become ops on the levels themselves.
 *
 * Each rule looks back from one node at what has been emitted, and emits what replaces it. A float
 * result that a gradient reads too is kept. */
#include "graph/integer/rewriting.h"

enum {
    /* So many products of two bytes, less their zero points, always fit 32 bits. */
    LONGEST_SUM = INT32_MAX / (UINT8_MAX * UINT8_MAX)
};

/* ---- Products with an f32 result ---- */

/* Whether `product` is a * b, for one `a` and any number of `b`. */
static bool is_product(const rewriting *pass, const ferry_operand *product, const ferry_operand *a,
                       const ferry_operand *b) {
    const graph_node *mul = producer_of(pass, product, &op_mul);
    if (mul) {
        return (are_same(&mul->inputs[0], a) && are_same(&mul->inputs[1], b)) ||
               (are_same(&mul->inputs[0], b) && are_same(&mul->inputs[1], a));
    }
    bool close = count_in(product) > 0;
    for (int64_t at = 0; close && (at < count_in(product) || at < count_in(b)); at++) {
        close =
            fabs(literal_at(pass, product, at) / literal_at(pass, a, 0) / literal_at(pass, b, at) -
                 1) < 1e-6;
    }
    return close;
}

/* An f32 vector as a product's bias: its levels, if they are in the units of the product's sums. */
static ferry_operand bias_of(const rewriting *pass, const ferry_operand *real,
                             const ferry_operand *x_scale, const ferry_operand *w_scales) {
    const graph_node *node = producer_of(pass, real, &op_dequantize);
    bool fits = node && node->inputs[0].type == FERRY_I32 && !INTEGER_OF(node, "block_size") &&
                graph_is_whole(pass->graph, real) && is_filled_with(pass, &node->inputs[2], 0) &&
                is_product(pass, &node->inputs[1], x_scale, w_scales);
    return operand_reshaped(fits ? &node->inputs[0] : real, FERRY_SHAPE(count_in(real)));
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
    const graph_node *weights = producer_of(pass, b, &op_dequantize);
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
    const graph_node *product = sole_producer_of(pass, result, &op_quantized_matmul);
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
    return emit_like(pass, product, product->op,
                     operand_reshaped(last->outputs, product->outputs->shape), product->inputs,
                     product->input_count);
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
        const graph_node *cast = sole_producer_of(pass, &node->inputs[side], &op_cast);
        const graph_node *product = cast ? unbiased_product(pass, node, side, cast->inputs) : NULL;
        const graph_node *mul = producer_of(pass, &node->inputs[1 - side], &op_mul);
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
            real->inputs[PRODUCT_X_SCALE] = operand_reshaped(x, FERRY_SCALAR);
            real->inputs[PRODUCT_W_SCALES] = operand_reshaped(w, FERRY_SHAPE(count_in(w)));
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
                                 ? producer_of(pass, &last, &op_quantized_conv)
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
        (pools && !(literal_at(pass, &x.parts[1], 0) > 0))) {
        return false;
    }
    ferry_operand levels = new_tensor_for(pass, node, x.parts[0].type, node->outputs->shape);
    const graph_node *source = producer_of(pass, &node->inputs[0], &op_dequantize);
    if (pools) {
        emit_max_pool(pass, node, x, &levels);
    } else {
        emit_like(pass, node, node->op, levels, node->inputs, node->input_count)->inputs[0] =
            x.parts[0];
    }
    graph_node *real = EMIT(pass, node, &op_dequantize, *node->outputs, levels,
                            operand_reshaped(&x.parts[1], FERRY_SCALAR), x.parts[2]);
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
    const graph_node *relu = sole_producer_of(pass, &to->real, &op_relu);
    const graph_node *node = relu ? relu : sole_producer_of(pass, &to->real, &op_clamp);
    if (!node || count_in(node->inputs) != count_in(node->outputs) ||
        (!relu && (count_in(&node->inputs[1]) != 1 || count_in(&node->inputs[2]) != 1))) {
        return;
    }
    float low = relu ? 0 : (float)literal_at(pass, &node->inputs[1], 0);
    float high = relu ? INFINITY : (float)literal_at(pass, &node->inputs[2], 0);
    float scale = (float)literal_at(pass, &to->scale, 0);
    double zero_point = literal_at(pass, &to->zero_point, 0);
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
    const graph_node *copy = sole_producer_of(pass, &to->real, &op_copy);
    ferry_operand result = to->real;
    if (copy && !find_channels_last(pass, copy->outputs, &result)) {
        return false;
    }
    const graph_node *product = sole_producer_of(pass, &result, &op_quantized_conv);
    product = product || copy ? product : sole_producer_of(pass, &result, &op_quantized_matmul);
    if (!product || product->inputs[PRODUCT_BIAS].type != FERRY_I32 ||
        (copy && !shape_equal(&result.shape, &product->outputs->shape))) {
        return false;
    }
    ferry_operand inputs[PRODUCT_INPUTS] = {[PRODUCT_Y_SCALE] = to->scale, to->zero_point};
    memcpy(inputs, product->inputs, PRODUCT_Y_SCALE * sizeof *inputs);
    ferry_operand y = operand_reshaped(&to->y, (copy ? copy : product)->outputs->shape);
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
        *levels = new_tensor_for(pass, node, view.type, view.shape);
        add_suffix(pass, EMIT(pass, node, &op_copy, *levels, view), suffix);
    }
}

static bool requantize_add(rewriting *pass, const requantizing *to) {
    const graph_node *add = sole_producer_of(pass, &to->real, &op_add);
    quantized a, b;
    if (!add || !find_levels(pass, &add->inputs[0], -1, &a) ||
        !find_levels(pass, &add->inputs[1], -1, &b)) {
        return false;
    }
    broadcast_levels(pass, add, "broadcast", a.parts);
    broadcast_levels(pass, add, "broadcast_2", b.parts);
    ferry_operand y = operand_reshaped(&to->y, add->outputs->shape), own = y, last;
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
    const graph_node *mean = sole_producer_of(pass, &to->real, &op_mean);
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
    x.parts[0] = operand_reshaped(&last, FERRY_SHAPE(shape.dims[0], positions, shape.dims[1]));
    ferry_operand y = operand_reshaped(&to->y, FERRY_SHAPE(shape.dims[0], shape.dims[1]));
    with_range(EMIT(pass, mean, &op_quantized_mean, y, PARTS(x), to->scale, to->zero_point), to);
    return true;
}

/* Levels come back as they were. */
static bool cancel_dequantize(rewriting *pass, const graph_node *node, const requantizing *to) {
    level_range all = range_of_levels(to->y.type, 0);
    quantized x;
    if (to->range.low != all.low || to->range.high != all.high ||
        !find_levels(pass, &to->real, -1, &x) || x.parts[0].type != to->y.type ||
        !isnormal((float)literal_at(pass, &to->scale, 0) * 256) ||
        literal_at(pass, &x.parts[1], 0) != literal_at(pass, &to->scale, 0) ||
        literal_at(pass, &x.parts[2], 0) != literal_at(pass, &to->zero_point, 0)) {
        return false;
    }
    if (graph_is_whole(pass->graph, x.parts)) {
        pass->tensors.items[to->y.buffer].same_as = x.parts[0].buffer;
    }
    EMIT(pass, node, &op_copy, operand_reshaped(&to->y, x.parts[0].shape), x.parts[0]);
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
             {&op_matmul, rewrite_stored_product},
             {&op_gather, rewrite_stored_lookup},
             {&op_embedding, rewrite_stored_lookup},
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
    emit_unchanged(pass, node);
}

ferry_status graph_use_integers(graph *graph, zone *scratch, ferry_error *error) {
    bool any = false;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        any |= node->op->quantization || widens_weights(node);
    }
    return any ? rewrite_graph(graph, scratch, visit, error) : FERRY_OK;
}
