/* ONNX Runtime's own ops for attention. Within them, tensors are [batch, heads, length, width]. */
#include "formats/onnx/ops/table.h"

#include <math.h>

enum {
    QUERY,
    KEY,
    VALUE,
    PARTS
};

static ferry_value split_heads(onnx_call *call, ferry_value x, int64_t heads) {
    if (!call_require(call, rank_of(x) == 3 && heads > 0 && length_of(x, 2) % heads == 0,
                      "it needs inputs of rank 3, and a fitting 'num_heads'")) {
        return FERRY_NONE;
    }
    ferry_shape shape =
        FERRY_SHAPE(length_of(x, 0), length_of(x, 1), heads, length_of(x, 2) / heads);
    return ferry_transpose(ferry_reshape(x, shape), 1, 2);
}

static ferry_value merge_heads(ferry_value x) {
    ferry_shape shape =
        FERRY_SHAPE(length_of(x, 0), length_of(x, 2), length_of(x, 1) * length_of(x, 3));
    return ferry_reshape(ferry_transpose(x, 1, 2), shape);
}

/* Which keys count, from a length for each row, or from a flag for each key or each pair. */
static ferry_value visible_keys(onnx_call *call, ferry_value mask, ferry_value key) {
    int rank = rank_of(mask);
    if (!call_require(
            call, rank >= 1 && rank <= 3 && (rank > 1 || length_of(mask, 0) == length_of(key, 0)),
            "Ferry takes a mask of one length for each row, or of flags in rank 2 or 3")) {
        return FERRY_NONE;
    }
    if (rank == 1) {
        ferry_value places = ferry_arange(call->entry, ferry_type_of(mask), length_of(key, 2));
        return ferry_less(places, along_axis(mask, 0, 4));
    }
    mask = ferry_unsqueeze(rank == 2 ? ferry_unsqueeze(mask, 1) : mask, 1);
    return ferry_greater(mask, ferry_scalar(mask, 0));
}

/* `mask` and `bias` may be absent. */
static ferry_value attend(onnx_call *call, const ferry_value *parts, ferry_value mask,
                          ferry_value bias) {
    ferry_value query = widened(parts[QUERY]);
    bias = cast_like(bias, query);
    if (is_given(mask)) {
        ferry_value penalty =
            ferry_scalar(query, real_attribute(call, "mask_filter_value", -10000));
        penalty = except_where(visible_keys(call, mask, parts[KEY]), penalty);
        bias = is_given(bias) ? ferry_add(bias, penalty) : penalty;
    }
    double scale = real_attribute(call, "scale", 0);
    ferry_value y = ferry_attention(query, widened(parts[KEY]), widened(parts[VALUE]), bias,
                                    scale != 0 ? scale : 1 / sqrt((double)length_of(query, 3)),
                                    flag_attribute(call, "unidirectional", false));
    return merge_heads(cast_like(y, parts[QUERY]));
}

static void refuse_cache(onnx_call *call, size_t input) {
    call_require(call, !is_given(call->inputs[input]),
                 "Ferry lacks its cache of past keys; export the model without one");
}

/* With the projections to queries, keys and values. */
static void attention(onnx_call *call) {
    enum {
        X,
        WEIGHT,
        BIAS,
        MASK,
        PAST,
        SCORE_BIAS
    };
    ferry_value *inputs = call->inputs;
    refuse_cache(call, PAST);
    call_require(call, !flag_attribute(call, "do_rotary", false), "Ferry lacks 'do_rotary'");
    ferry_shape widths = short_list(call, "qkv_hidden_sizes", MANY);
    call_require(call, widths.rank == 0 || widths.rank == PARTS,
                 "'qkv_hidden_sizes' needs three numbers");
    ferry_value all = ferry_matmul(inputs[X], inputs[WEIGHT]);
    ferry_value parts[PARTS] = {0};
    ferry_split(is_given(inputs[BIAS]) ? ferry_add(all, inputs[BIAS]) : all, -1,
                widths.rank ? widths.dims : NULL, PARTS, parts);
    for (int i = 0; i < PARTS; i++) {
        parts[i] = split_heads(call, parts[i], integer_attribute(call, "num_heads", 0));
    }
    call->outputs[0] = attend(call, parts, inputs[MASK], inputs[SCORE_BIAS]);
    if (call_wants(call, 1)) {
        call->outputs[1] =
            join(ferry_unsqueeze(parts[KEY], 0), ferry_unsqueeze(parts[VALUE], 0), 0);
    }
}

static void multi_head_attention(onnx_call *call) {
    enum {
        BIAS = PARTS,
        MASK,
        SCORE_BIAS,
        PAST_KEY
    };
    ferry_value *inputs = call->inputs;
    refuse_cache(call, PAST_KEY);
    int64_t heads = integer_attribute(call, "num_heads", 0);
    /* The query or the key may hold the later parts too, as [batch, length, heads, parts, width].
     */
    int packed = rank_of(inputs[QUERY]) == 5 ? QUERY : rank_of(inputs[KEY]) == 5 ? KEY : PARTS;
    ferry_value parts[PARTS] = {0};
    int64_t start = 0;
    for (int i = 0; i < PARTS; i++) {
        bool has_heads = i < packed && rank_of(inputs[i]) == 4; /* and its bias too */
        if (i >= packed) {
            call_require(call, length_of(inputs[packed], 3) == PARTS - packed,
                         "its packed input has the wrong shape");
            parts[i] = ferry_transpose(pick(inputs[packed], 3, i - packed), 1, 2);
        } else {
            parts[i] = has_heads ? inputs[i] : split_heads(call, inputs[i], heads);
        }
        ferry_shape shape = FERRY_SHAPE(length_of(parts[i], 1), 1, length_of(parts[i], 3));
        int64_t end = start + ferry_shape_count(&shape);
        if (is_given(inputs[BIAS]) && !has_heads) {
            parts[i] = ferry_add(parts[i],
                                 ferry_reshape(ferry_slice(inputs[BIAS], 0, start, end, 1), shape));
        }
        start = end;
    }
    call->outputs[0] = attend(call, parts, inputs[MASK], inputs[SCORE_BIAS]);
    call->outputs[1] = parts[KEY];
    call->outputs[2] = parts[VALUE];
}

/* The standard op, with its inputs in another order. One position alone is that of the first. */
static void rotary_embedding(onnx_call *call) {
    ferry_value *inputs = call->inputs;
    ferry_value x = inputs[0], positions = inputs[1];
    int64_t heads = integer_attribute(call, "num_heads", 0);
    call_require(call,
                 real_attribute(call, "scale", 1) == 1 &&
                     !flag_attribute(call, "is_packed_batching", false),
                 "Ferry lacks 'scale' and 'is_packed_batching'");
    if (rank_of(x) != 4) {
        int64_t width = 2 * length_of(inputs[2], -1);
        inputs[0] = split_heads(call, x, heads || !width ? heads : length_of(x, 2) / width);
    }
    if (rank_of(positions) < 2) {
        ferry_value steps =
            ferry_arange(call->entry, ferry_type_of(positions), length_of(inputs[0], 2));
        positions = ferry_add(ferry_reshape(positions, FERRY_SHAPE(1, 1)), steps);
    }
    inputs[1] = inputs[2];
    inputs[2] = inputs[3];
    inputs[3] = positions;
    build_op(call, onnx_op_find("RotaryEmbedding"));
    call->outputs[0] = rank_of(x) == 4 ? call->outputs[0] : merge_heads(call->outputs[0]);
}

#define ATTENTION_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

const onnx_op onnx_fused_attention_ops[] = {
    {MICROSOFT "Attention", 2, 7, attention,
     ATTENTION_ATTRIBUTES
     " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
     .extra_outputs = 1, .costly = true},
    {MICROSOFT "MultiHeadAttention", 1, 8, multi_head_attention, ATTENTION_ATTRIBUTES,
     .extra_outputs = 2, .costly = true},
    {MICROSOFT "RotaryEmbedding", 4, 4, rotary_embedding,
     .attributes = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {0}};
