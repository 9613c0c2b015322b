/* A small Llama: RMS norm, rotary embedding, causal attention and SwiGLU, with no biases, and with
 * the output layer tied to the embedding. */
#include "models/models.h"

#include <math.h>

#define NORM_EPSILON 1e-5
#define ROTARY_BASE 10000.0

static size_t list_inputs(const model_sizes *sizes, ferry_model_input *inputs) {
    inputs[0] = (ferry_model_input){"tokens", FERRY_I64, FERRY_SHAPE(sizes->length), 0,
                                    (double)sizes->classes};
    return 1;
}

/* A complex number of modulus 1 for each position and each pair in a head: [length, 1, pairs]. It
 * depends on no input, so it is computed once. */
static ferry_value make_rotations(ferry_entry *entry, const model_sizes *sizes) {
    int64_t pairs = sizes->width / sizes->heads / 2;
    ferry_scope_begin(entry, "rotations");
    ferry_value pair = ferry_arange(entry, FERRY_F32, pairs);
    ferry_value exponent = ferry_div(pair, ferry_scalar(pair, -(double)pairs));
    ferry_value frequency = ferry_pow(ferry_scalar(pair, ROTARY_BASE), exponent);
    ferry_value position = ferry_arange(entry, FERRY_F32, sizes->length);
    ferry_value angle = ferry_mul(ferry_view(position, FERRY_SHAPE(-1, 1, 1)), frequency);
    angle = ferry_unsqueeze(angle, -1);
    ferry_value parts[2];
    parts[0] = ferry_cos(angle);
    parts[1] = ferry_sin(angle);
    ferry_value rotations = ferry_view_as_complex(ferry_concat(parts, 2, -1));
    ferry_scope_end(entry);
    return rotations;
}

/* Projects to [batch, heads, length, head width]. `rotations` may be FERRY_NONE. */
static ferry_value project_heads(ferry_value x, const char *name, const model_sizes *sizes,
                                 ferry_value rotations) {
    int64_t head_width = sizes->width / sizes->heads;
    x = ferry_dense_no_bias(x, name, sizes->width);
    if (rotations.entry) {
        ferry_scope_begin(rotations.entry, name);
        x = ferry_view(x, FERRY_SHAPE(-1, sizes->length, sizes->heads, head_width / 2, 2));
        x = ferry_view_as_real(ferry_mul(ferry_view_as_complex(x), rotations));
        ferry_scope_end(rotations.entry);
    }
    x = ferry_view(x, FERRY_SHAPE(-1, sizes->length, sizes->heads, head_width));
    return ferry_transpose(x, 1, 2);
}

static ferry_value attend(ferry_value x, int64_t block, const model_sizes *sizes,
                          ferry_value rotations) {
    x = ferry_rms_norm_layer(x, in_block(block, ".attention_norm").text, NORM_EPSILON);
    ferry_value query = project_heads(x, in_block(block, ".query").text, sizes, rotations);
    ferry_value key = project_heads(x, in_block(block, ".key").text, sizes, rotations);
    ferry_value value = project_heads(x, in_block(block, ".value").text, sizes, FERRY_NONE);
    double scale = sqrt((double)sizes->heads / (double)sizes->width);
    ferry_value mixed = ferry_attention(query, key, value, FERRY_NONE, scale, true);
    mixed = ferry_reshape(ferry_transpose(mixed, 1, 2), ferry_shape_of(x));
    return ferry_dense_no_bias(mixed, in_block(block, ".output").text, sizes->width);
}

static ferry_value feed_forward(ferry_value x, int64_t block, const model_sizes *sizes) {
    x = ferry_rms_norm_layer(x, in_block(block, ".feed_forward_norm").text, NORM_EPSILON);
    ferry_value gate =
        ferry_silu(ferry_dense_no_bias(x, in_block(block, ".gate").text, sizes->hidden));
    ferry_value up = ferry_dense_no_bias(x, in_block(block, ".up").text, sizes->hidden);
    return ferry_dense_no_bias(ferry_mul(gate, up), in_block(block, ".down").text, sizes->width);
}

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)training;
    const model_sizes *sizes = context;
    ferry_value rotations = make_rotations(entry, sizes);
    ferry_value table =
        ferry_embedding_table(entry, "embedding", sizes->classes, sizes->width, 0.02);
    ferry_value x = ferry_embedding(table, inputs[0]);
    for (int64_t block = 0; block < sizes->blocks; block++) {
        x = ferry_add(x, attend(x, block, sizes, rotations));
        x = ferry_add(x, feed_forward(x, block, sizes));
    }
    return ferry_linear(ferry_rms_norm_layer(x, "norm", NORM_EPSILON), table, FERRY_NONE);
}

const builtin llama_model = {
    .name = "llama",
    .summary = "a transformer of two blocks, on 64 tokens out of 256",
    .sizes = {.classes = 256, .width = 128, .blocks = 2, .heads = 4, .length = 64, .hidden = 384},
    .batch = 8,
    .optimizer = FERRY_ADAMW,
    .list_inputs = list_inputs,
    .apply = apply};
