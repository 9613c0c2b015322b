/* Attention and rotary embeddings. Both work on [batch, heads, length, width]. */
#include "formats/onnx/idioms.h"
#include "formats/onnx/matching.h"
#include "formats/onnx/ops/table.h"

#include <math.h>

enum attention_input {
    QUERY,
    KEY,
    VALUE,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};

static ferry_value split_heads(onnx_call *call, ferry_value x, const char *attribute) {
    if (rank_of(x) == 4) {
        return x;
    }
    int64_t heads = integer_attribute(call, attribute, 0);
    if (rank_of(x) != 3 || heads < 1 || length_of(x, 2) % heads != 0) {
        return call_fail(call, "its inputs need rank 4, or rank 3 and a fitting '%s'", attribute);
    }
    ferry_shape shape =
        FERRY_SHAPE(length_of(x, 0), length_of(x, 1), heads, length_of(x, 2) / heads);
    return ferry_transpose(ferry_reshape(x, shape), 1, 2);
}

/* Undoes split_heads, if it did anything to the first input. */
static ferry_value merge_heads(const onnx_call *call, ferry_value x) {
    if (rank_of(call->inputs[0]) == 4) {
        return x;
    }
    ferry_shape shape =
        FERRY_SHAPE(length_of(x, 0), length_of(x, 2), length_of(x, 1) * length_of(x, 3));
    return ferry_reshape(ferry_transpose(x, 1, 2), shape);
}

/* In grouped-query attention, consecutive heads share a key and a value. */
static ferry_value repeat_heads(onnx_call *call, ferry_value x, int64_t heads) {
    ferry_shape shape = ferry_shape_of(x);
    int64_t own = length_of(x, 1);
    if (own == heads || !call_require(call, own > 0 && heads % own == 0,
                                      "the keys' heads must divide the queries'")) {
        return x;
    }
    ferry_shape grouped =
        FERRY_SHAPE(shape.dims[0], own, heads / own, shape.dims[2], shape.dims[3]);
    shape.dims[1] = heads;
    return ferry_reshape(ferry_broadcast(ferry_unsqueeze(x, 2), grouped), shape);
}

static ferry_value add_bias(ferry_value so_far, ferry_value bias) {
    return is_given(so_far) ? ferry_add(so_far, bias) : bias;
}

static ferry_value bias_of(ferry_value allowed, ferry_value like) {
    return ferry_where(allowed, ferry_scalar(like, 0), ferry_scalar(like, -INFINITY));
}

/* All that is added to the scores, or FERRY_NONE. */
static ferry_value attention_bias(onnx_call *call, ferry_value query, int64_t keys, bool causal) {
    ferry_value bias = call->inputs[MASK];
    if (is_given(bias)) {
        bias = ferry_type_of(bias) == FERRY_BOOL ? bias_of(bias, query) : cast_like(bias, query);
        /* Since opset 24 a mask may be short. In 23, one of length 1 broadcasts. */
        if (call->node->opset >= 24 && rank_of(bias) > 0 && length_of(bias, -1) < keys) {
            ferry_shape before = {.rank = rank_of(bias)};
            ferry_shape after = before;
            after.dims[after.rank - 1] = keys - length_of(bias, -1);
            bias =
                ferry_pad(bias, before, after, FERRY_PAD_CONSTANT, ferry_scalar(bias, -INFINITY));
        }
    }
    if (causal) {
        ferry_value offsets = diagonals(call->entry, length_of(query, 2), keys);
        ferry_value past = call->inputs[PAST_KEY];
        ferry_value limit = ferry_scalar(offsets, is_given(past) ? (double)length_of(past, 2) : 0);
        bias = add_bias(bias, bias_of(ferry_less_equal(offsets, limit), query));
    }
    if (is_given(call->inputs[KEY_COUNTS])) {
        ferry_value counts = along_axis(call->inputs[KEY_COUNTS], 0, 4);
        ferry_value positions = ferry_arange(call->entry, FERRY_I64, keys);
        bias = add_bias(bias, bias_of(ferry_less(positions, counts), query));
    }
    return bias;
}

/* The long form, for a cap on the scores or a look at them. */
static ferry_value attend_in_stages(onnx_call *call, ferry_value query, ferry_value key,
                                    ferry_value value, ferry_value bias, double scale) {
    double cap = real_attribute(call, "softcap", 0);
    ferry_value stages[4];
    stages[0] = times(ferry_matmul(query, ferry_transpose(key, 2, 3)), scale);
    stages[1] = cap > 0 ? times(ferry_tanh(times(stages[0], 1 / cap)), cap) : stages[0];
    stages[2] = add_bias(bias, stages[1]);
    ferry_value peak = ferry_max(stages[2], FERRY_AXES(-1), true);
    stages[3] = softmax_or_fill(stages[2], ferry_equal(peak, ferry_scalar(peak, -INFINITY)), 0);
    int64_t shown = integer_attribute(call, "qk_matmul_output_mode", 0);
    if (call_require(call, shown >= 0 && shown < 4, "'qk_matmul_output_mode' must be 0 to 3")) {
        call->outputs[3] = cast_like(stages[shown], call->inputs[QUERY]);
    }
    return ferry_matmul(stages[3], value);
}

static ferry_value with_past(onnx_call *call, size_t present, size_t past) {
    ferry_value x = split_heads(call, call->inputs[present], "kv_num_heads");
    return is_given(call->inputs[past]) ? join(call->inputs[past], x, 2) : x;
}

/* Scores are never computed in less than f32, which meets any lower "softmax_precision". */
static void attention(onnx_call *call) {
    ferry_value query = widened(split_heads(call, call->inputs[QUERY], "q_num_heads"));
    if (type_attribute(call, "softmax_precision", FERRY_F32) == FERRY_F64) {
        query = ferry_cast(query, FERRY_F64);
    }
    call->outputs[1] = with_past(call, KEY, PAST_KEY);
    call->outputs[2] = with_past(call, VALUE, PAST_VALUE);
    if (!call_ok(call)) {
        return;
    }
    ferry_value key = repeat_heads(call, cast_like(call->outputs[1], query), length_of(query, 1));
    ferry_value value = repeat_heads(call, cast_like(call->outputs[2], query), length_of(query, 1));
    double scale = real_attribute(call, "scale", 1 / sqrt((double)length_of(query, 3)));
    bool causal = flag_attribute(call, "is_causal", false);
    bool staged = call_wants(call, 3) || real_attribute(call, "softcap", 0) != 0;
    bool masks_causally = causal && (staged || is_given(call->inputs[PAST_KEY]));
    ferry_value bias = attention_bias(call, query, length_of(key, 2), masks_causally);
    ferry_value y = staged ? attend_in_stages(call, query, key, value, bias, scale)
                           : attend_by_groups(call, (ferry_value[]){query, key, value, bias}, scale,
                                              causal && !masks_causally);
    call->outputs[0] = merge_heads(call, cast_like(y, call->inputs[QUERY]));
}

/* A cosine or a sine for each position, as [batch, 1, length, half]. */
static ferry_value angle_table(onnx_call *call, size_t input, int64_t half) {
    ferry_value table = call->inputs[input];
    if (is_given(call->inputs[3])) {
        table = ferry_gather(table, 0, call->inputs[3]);
    }
    call_require(call, rank_of(table) == 3 && length_of(table, 2) == half,
                 "its tables do not fit the part that it rotates");
    return ferry_unsqueeze(table, 1);
}

static void rotary_embedding(onnx_call *call) {
    ferry_value x = split_heads(call, call->inputs[0], "num_heads");
    int64_t width = length_of(x, 3);
    int64_t turned = integer_attribute(call, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (!call_require(call, turned > 0 && turned <= width && turned % 2 == 0,
                      "it must rotate an even part of each head")) {
        return;
    }
    int64_t half = turned / 2;
    bool interleaved = flag_attribute(call, "interleaved", false);
    ferry_value real = ferry_slice(x, 3, 0, interleaved ? turned : half, 1 + interleaved);
    ferry_value imaginary = ferry_slice(x, 3, interleaved ? 1 : half, turned, 1 + interleaved);
    ferry_value cosine = angle_table(call, 1, half);
    ferry_value sine = angle_table(call, 2, half);
    int pair_axis = interleaved ? 4 : 3;
    ferry_value first = ferry_sub(ferry_mul(cosine, real), ferry_mul(sine, imaginary));
    ferry_value second = ferry_add(ferry_mul(sine, real), ferry_mul(cosine, imaginary));
    ferry_value y =
        join(ferry_unsqueeze(first, pair_axis), ferry_unsqueeze(second, pair_axis), pair_axis);
    y = ferry_reshape(y, FERRY_SHAPE(length_of(x, 0), length_of(x, 1), length_of(x, 2), turned));
    if (turned < width) {
        y = join(y, ferry_slice(x, 3, turned, width, 1), 3);
    }
    call->outputs[0] = merge_heads(call, y);
}

const onnx_op onnx_attention_ops[] = {
    {"Attention", 3, 7, attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
     .extra_outputs = 3, .costly = true},
    {"RotaryEmbedding", 3, 4, rotary_embedding,
     .attributes = "interleaved num_heads rotary_embedding_dim"},
    {0}};
