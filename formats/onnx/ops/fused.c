/* What ONNX Runtime's optimisers make of layers, activations and norms. Each is taken apart again.
 * Their attention is in fused_attention.c. */
#include "formats/onnx/ops/table.h"

#include <string.h>

#define ACTIVATIONS                                                                                \
    "Clip Elu HardSigmoid HardSwish LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh "           \
    "ThresholdedRelu"

static const double FUSED_NORM_EPSILON = 1e-12;

/* `bias` may be absent. */
static ferry_value biased(ferry_value x, ferry_value bias) {
    return is_given(bias) ? ferry_add(x, bias) : x;
}

static ferry_value channels_first(ferry_value x) {
    return ferry_permute(x, FERRY_AXES(0, 3, 1, 2));
}

static ferry_value channels_last(ferry_value x) {
    return ferry_permute(x, FERRY_AXES(0, 2, 3, 1));
}

/* ---- Activations ---- */

/* Applies to the first output the op that "activation" names. A product gives that op's attributes
 * with a prefix, and a convolution gives them as one list. */
static void activate(onnx_call *call) {
    static const char *const prefixed[] = {"activation_alpha", "activation_beta",
                                           "activation_gamma"};
    const Onnx__Attribute *name = find_attribute(call, "activation", KIND_TEXT);
    const Onnx__Attribute *list = find_attribute(call, "activation_params", KIND_REALS);
    if (name) {
        (void)choose_word(call, "activation", name->text, ACTIVATIONS);
    }
    if (!name || !call_ok(call)) {
        return;
    }
    char word[sizeof "ThresholdedRelu"] = "";
    memcpy(word, name->text.data, name->text.len);
    bool clips = strcmp(word, "Clip") == 0;
    const char *own_names[] = {clips ? "min" : "alpha", clips ? "max" : "beta", "gamma"};
    Onnx__Attribute listed[COUNT_OF(prefixed)];
    const Onnx__Attribute *attributes[COUNT_OF(prefixed)];
    const char *names[COUNT_OF(prefixed)];
    const onnx_node *fused = call->node;
    onnx_node node = *fused;
    node.attributes = attributes;
    node.attribute_names = names;
    node.attribute_count = 0;
    for (size_t i = 0; i < COUNT_OF(prefixed); i++) {
        const Onnx__Attribute *given = node_attribute(fused, prefixed[i]);
        if (list && i < list->n_reals) {
            listed[i] = (Onnx__Attribute){.kind = KIND_REAL, .real = list->reals[i]};
            given = &listed[i];
        }
        attributes[node.attribute_count] = given;
        names[node.attribute_count] = own_names[i];
        node.attribute_count += given != NULL;
    }
    call->inputs[0] = call->outputs[0];
    call->inputs[1] = call->inputs[2] = FERRY_NONE;
    call->node = &node;
    build_op(call, onnx_op_find(word));
    call->node = fused;
}

static void gelu(onnx_call *call) {
    call->outputs[0] = ferry_gelu(biased(call->inputs[0], call->inputs[1]));
}

static void fast_gelu(onnx_call *call) {
    call->outputs[0] = ferry_gelu_tanh(biased(call->inputs[0], call->inputs[1]));
}

static void quick_gelu(onnx_call *call) {
    ferry_value x = call->inputs[0];
    double alpha = real_attribute(call, "alpha", 1.702);
    call->outputs[0] = alpha == 1 ? ferry_silu(x) : ferry_mul(x, ferry_sigmoid(times(x, alpha)));
}

static void gated_gelu(onnx_call *call) {
    ferry_value halves[2] = {0};
    ferry_split(biased(call->inputs[0], call->inputs[1]), -1, NULL, 2, halves);
    call->outputs[0] = ferry_mul(halves[0], ferry_gelu(halves[1]));
}

static void bias_add(onnx_call *call) {
    call->outputs[0] = ferry_add(ferry_add(call->inputs[0], call->inputs[1]), call->inputs[2]);
}

/* ---- Products and convolutions ---- */

static void fused_gemm(onnx_call *call) {
    build_op(call, onnx_op_find("Gemm"));
    activate(call);
}

static void gemm_fast_gelu(onnx_call *call) {
    ferry_value product = ferry_matmul(call->inputs[0], call->inputs[1]);
    call->outputs[0] = ferry_gelu_tanh(biased(product, call->inputs[2]));
}

/* `stacks` moves the first axis behind the other leading ones; `turns` then swaps the last two. */
static ferry_value factor(onnx_call *call, size_t input, const char *stacks, const char *turns) {
    ferry_value x = call->inputs[input];
    for (int axis = 0; flag_attribute(call, stacks, false) && axis + 2 < rank_of(x); axis++) {
        x = ferry_transpose(x, axis, axis + 1);
    }
    return flag_attribute(call, turns, false) && rank_of(x) > 1 ? ferry_transpose(x, -1, -2) : x;
}

static void fused_matmul(onnx_call *call) {
    ferry_value a = factor(call, 0, "transBatchA", "transA");
    ferry_value b = factor(call, 1, "transBatchB", "transB");
    call->outputs[0] = times(ferry_matmul(a, b), real_attribute(call, "alpha", 1));
}

static void fused_conv(onnx_call *call) {
    build_op(call, onnx_op_find("Conv"));
    call->outputs[0] = biased(call->outputs[0], call->inputs[3]);
    activate(call);
}

static void channels_last_conv(onnx_call *call) {
    call->inputs[0] = channels_first(call->inputs[0]);
    call->inputs[1] = channels_first(call->inputs[1]);
    build_op(call, onnx_op_find("Conv"));
    call->outputs[0] = channels_last(call->outputs[0]);
}

/* ---- Norms ---- */

static ferry_value layer_norm(onnx_call *call, ferry_value x, ferry_value scale, ferry_value bias) {
    ferry_value wide = widened(x);
    double epsilon = real_attribute(call, "epsilon", FUSED_NORM_EPSILON);
    return cast_like(
        ferry_layer_norm(wide, -1, cast_like(scale, wide), cast_like(bias, wide), epsilon), x);
}

static void simplified_norm(onnx_call *call) {
    build_op(call, onnx_op_find("RMSNormalization"));
}

static void skip_layer_norm(onnx_call *call) {
    ferry_value *inputs = call->inputs;
    call->outputs[3] = ferry_add(biased(inputs[0], inputs[4]), inputs[1]);
    call->outputs[0] = layer_norm(call, call->outputs[3], inputs[2], inputs[3]);
}

static void skip_rms_norm(onnx_call *call) {
    ferry_value *inputs = call->inputs;
    call->outputs[3] = ferry_add(biased(inputs[0], inputs[3]), inputs[1]);
    ferry_value x = widened(call->outputs[3]);
    double epsilon = real_attribute(call, "epsilon", FUSED_NORM_EPSILON);
    call->outputs[0] =
        cast_like(ferry_rms_norm(x, -1, cast_like(inputs[2], x), epsilon), inputs[0]);
}

static void embed_layer_norm(onnx_call *call) {
    enum {
        IDS,
        SEGMENTS,
        WORD_TABLE,
        POSITION_TABLE,
        SEGMENT_TABLE,
        SCALE,
        BIAS,
        MASK,
        POSITIONS
    };
    ferry_value *inputs = call->inputs;
    ferry_value positions = inputs[POSITIONS];
    if (!call_require(call,
                      is_given(inputs[WORD_TABLE]) && is_given(inputs[POSITION_TABLE]) &&
                          rank_of(inputs[IDS]) == 2 &&
                          is_given(inputs[SEGMENTS]) == is_given(inputs[SEGMENT_TABLE]),
                      "it needs ids of rank 2, and a table for each kind of id")) {
        return;
    }
    ferry_value places = is_given(positions) ? ferry_embedding(inputs[POSITION_TABLE], positions)
                                             : ferry_slice(inputs[POSITION_TABLE], 0, 0,
                                                           length_of(inputs[IDS], 1), 1);
    call_require(call, length_of(places, -2) == length_of(inputs[IDS], 1),
                 "its rows are longer than its table of positions");
    ferry_value sum = ferry_add(ferry_embedding(inputs[WORD_TABLE], inputs[IDS]), places);
    if (is_given(inputs[SEGMENTS])) {
        sum = ferry_add(sum, ferry_embedding(inputs[SEGMENT_TABLE], inputs[SEGMENTS]));
    }
    call->outputs[0] = layer_norm(call, sum, inputs[SCALE], inputs[BIAS]);
    ferry_value mask = is_given(inputs[MASK]) ? inputs[MASK] : filled_like(inputs[IDS], 0);
    mask = ferry_cast(ferry_equal(mask, ferry_scalar(mask, 1)), FERRY_I32);
    call->outputs[1] = ferry_sum(mask, FERRY_AXES(1), false);
    call->outputs[2] = sum;
}

/* A `skip` or a bias of [batch, channels] or [channels] is the same at each pixel. */
static ferry_value add_at_pixels(ferry_value x, ferry_value term, bool last) {
    if (!is_given(term) || rank_of(term) == 4) {
        return biased(x, term);
    }
    int axis = last ? -2 : -1;
    return ferry_add(x, ferry_unsqueeze(ferry_unsqueeze(term, axis), axis));
}

static void group_norm(onnx_call *call) {
    bool last = flag_attribute(call, "channels_last", true);
    ferry_value *inputs = call->inputs;
    ferry_value sum = add_at_pixels(add_at_pixels(inputs[0], inputs[4], last), inputs[3], last);
    ferry_value x = last ? channels_first(sum) : sum;
    int64_t groups = integer_attribute(call, "groups", 0);
    if (call_require(call, rank_of(x) == 4 && groups > 0 && length_of(x, 1) % groups == 0,
                     "it needs an image whose channels 'groups' divides")) {
        inputs[0] = x;
        normalise_groups(call, groups, length_of(x, 1) / groups);
        x = flag_attribute(call, "activation", false) ? ferry_silu(call->outputs[0])
                                                      : call->outputs[0];
        call->outputs[0] = last ? channels_last(x) : x;
        call->outputs[1] = sum;
    }
}

#define GROUP_ATTRIBUTES "activation channels_last epsilon groups"

const onnx_op onnx_fused_ops[] = {
    {MICROSOFT "BiasAdd", 3, 3, .build = bias_add},
    {MICROSOFT "BiasGelu", 2, 2, .build = gelu},
    {MICROSOFT "BiasSplitGelu", 2, 2, .build = gated_gelu},
    {MICROSOFT "EmbedLayerNormalization", 1, 9, embed_layer_norm, "epsilon mask_index_type",
     .extra_outputs = 2},
    {MICROSOFT "FastGelu", 1, 2, .build = fast_gelu},
    {MICROSOFT "FusedConv", 2, 4, fused_conv, CONV_ATTRIBUTES " activation activation_params",
     .costly = true},
    {MICROSOFT "FusedGemm", 2, 3, fused_gemm,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
     .costly = true},
    {MICROSOFT "FusedMatMul", 2, 2, fused_matmul, "alpha transA transB transBatchA transBatchB",
     .costly = true},
    {MICROSOFT "Gelu", 1, 1, .build = gelu},
    {MICROSOFT "GemmFastGelu", 2, 3, gemm_fast_gelu, .costly = true},
    {MICROSOFT "GroupNorm", 3, 3, group_norm, .attributes = GROUP_ATTRIBUTES},
    {MICROSOFT "NhwcConv", 2, 3, channels_last_conv, CONV_ATTRIBUTES, .costly = true},
    {MICROSOFT "QuickGelu", 1, 1, quick_gelu, .attributes = "alpha"},
    {MICROSOFT "SkipGroupNorm", 4, 5, group_norm, GROUP_ATTRIBUTES, .extra_outputs = 1},
    {MICROSOFT "SkipLayerNormalization", 3, 5, skip_layer_norm, "epsilon", .extra_outputs = 3},
    {MICROSOFT "SkipSimplifiedLayerNormalization", 3, 4, skip_rms_norm, "epsilon",
     .extra_outputs = 3},
    /* ONNX Runtime puts this one in the standard domain. */
    {"SimplifiedLayerNormalization", 2, 2, simplified_norm, "axis epsilon stash_type",
     .extra_outputs = 1},
    {0}};
