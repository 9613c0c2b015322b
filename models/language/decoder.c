#include "models/language/decoder.h"

#include <math.h>

typedef struct decoder {
    const language_layout *layout;
    ferry_entry *entry;
    int64_t length;
    ferry_value cosines, sines; /* [length, 2, pairs]; the first half's sines are negated */
} decoder;

/* FERRY_NONE for a name of NULL. */
static ferry_value stored(const decoder *net, const char *name) {
    const language_layout *layout = net->layout;
    return !name                  ? FERRY_NONE
           : layout->info.is_gguf ? ferry_stored_state(net->entry, layout->tensors, name)
                                  : ferry_stored_parameter(net->entry, layout->tensors, name);
}

static ferry_value end_scope(const decoder *net, ferry_value result) {
    ferry_scope_end(net->entry);
    return result;
}

/* These depend on no input, so they are computed once. */
static void make_rotations(decoder *net) {
    static const float signs[] = {-1, 1};
    ferry_entry *entry = net->entry;
    int64_t pairs = net->layout->info.head_width / 2;
    ferry_scope_begin(entry, "model.rotary_emb");
    ferry_value positions = ferry_arange(entry, FERRY_F32, net->length);
    ferry_value frequencies =
        ferry_constant(entry, FERRY_F32, FERRY_SHAPE(pairs), net->layout->frequencies);
    ferry_value angles = ferry_mul(ferry_view(positions, FERRY_SHAPE(-1, 1, 1)), frequencies);
    angles = ferry_mul(angles, ferry_constant(entry, FERRY_F32, FERRY_SHAPE(2, 1), signs));
    ferry_value gain = ferry_scalar(angles, net->layout->rotary_gain);
    net->cosines = ferry_mul(ferry_cos(angles), gain);
    net->sines = ferry_mul(ferry_sin(angles), gain);
    ferry_scope_end(entry);
}

/* A result in pairs is put in halves first, so that an adapter means the same on any file. */
static ferry_value dense(const decoder *net, ferry_value x, const language_layer *layer,
                         bool in_pairs) {
    ferry_scope_begin(net->entry, layer->name);
    ferry_value weight = stored(net, layer->weight);
    ferry_value y = ferry_linear(x, weight, stored(net, layer->bias));
    if (in_pairs) {
        ferry_shape shape = ferry_shape_of(y);
        int64_t head_width = net->layout->info.head_width;
        y = ferry_view(y,
                       FERRY_SHAPE(-1, net->length, shape.dims[2] / head_width, head_width / 2, 2));
        y = ferry_reshape(ferry_transpose(y, 3, 4), shape);
    }
    return end_scope(net, ferry_adapt(x, y, layer->name));
}

static ferry_value normalise(const decoder *net, ferry_value x, const language_layer *layer) {
    ferry_scope_begin(net->entry, layer->name);
    return end_scope(net, ferry_rms_norm(x, -1, stored(net, layer->weight), net->layout->epsilon));
}

/* A view of [batch, key heads, `group`, length, head width]. */
static ferry_value in_groups(const decoder *net, ferry_value x, int64_t group) {
    const ferry_language_info *info = &net->layout->info;
    x = ferry_reshape(x, FERRY_SHAPE(-1, net->length, info->key_heads, group, info->head_width));
    return ferry_permute(x, FERRY_AXES(0, 2, 3, 1, 4));
}

/* It comes after in_groups, so that its one pass also lays the heads out as attention wants. */
static ferry_value rotate(const decoder *net, ferry_value x) {
    ferry_shape shape = ferry_shape_of(x);
    x = ferry_view(
        x, FERRY_SHAPE(-1, shape.dims[1], shape.dims[2], net->length, 2, shape.dims[4] / 2));
    ferry_value swapped = ferry_slice(x, -2, -1, INT64_MIN, -1);
    ferry_value kept = ferry_mul(x, net->cosines);
    return ferry_view(ferry_add(kept, ferry_mul(swapped, net->sines)), shape);
}

static ferry_value attend(const decoder *net, ferry_value x, const language_block *block) {
    const ferry_language_info *info = &net->layout->info;
    x = normalise(net, x, &block->parts[PART_ATTENTION_NORM]);
    ferry_value query = dense(net, x, &block->parts[PART_QUERY], net->layout->interleaved);
    ferry_value key = dense(net, x, &block->parts[PART_KEY], net->layout->interleaved);
    ferry_value value = dense(net, x, &block->parts[PART_VALUE], false);
    ferry_scope_begin(net->entry, block->attention_name);
    query = rotate(net, in_groups(net, query, info->heads / info->key_heads));
    key = rotate(net, in_groups(net, key, 1));
    x = ferry_attention(query, key, in_groups(net, value, 1), FERRY_NONE,
                        1 / sqrt((double)info->head_width), true);
    x = ferry_reshape(ferry_permute(x, FERRY_AXES(0, 3, 1, 2, 4)),
                      FERRY_SHAPE(-1, net->length, info->heads * info->head_width));
    return dense(net, end_scope(net, x), &block->parts[PART_ATTENTION_OUTPUT], false);
}

static ferry_value feed_forward(const decoder *net, ferry_value x, const language_block *block) {
    x = normalise(net, x, &block->parts[PART_FEED_FORWARD_NORM]);
    ferry_value gate = dense(net, x, &block->parts[PART_GATE], false);
    ferry_value up = dense(net, x, &block->parts[PART_UP], false);
    ferry_scope_begin(net->entry, block->feed_forward_name);
    x = end_scope(net, ferry_mul(ferry_silu(gate), up));
    return dense(net, x, &block->parts[PART_DOWN], false);
}

static ferry_value add_in(const decoder *net, const char *scope, ferry_value x, ferry_value y) {
    ferry_scope_begin(net->entry, scope);
    return end_scope(net, ferry_add(x, y));
}

static ferry_value embed(const decoder *net, ferry_value ids) {
    const language_layout *layout = net->layout;
    ferry_scope_begin(net->entry, layout->embedding.name);
    size_t trained = ferry_parameters(net->entry, NULL, 0);
    ferry_value x = ferry_embedding(stored(net, layout->embedding.weight), ids);
    if (layout->padding_id >= 0 && ferry_parameters(net->entry, NULL, 0) > trained) {
        ferry_value is_padding = ferry_equal(ids, ferry_scalar(ids, (double)layout->padding_id));
        is_padding = ferry_unsqueeze(is_padding, -1);
        x = ferry_where(is_padding, ferry_stop_gradient(x), x);
    }
    return end_scope(net, x);
}

ferry_value decoder_apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                          bool training) {
    (void)training;
    const language_layout *layout = context;
    decoder net = {layout, entry, .length = ferry_shape_of(inputs[0]).dims[1]};
    make_rotations(&net);
    ferry_value x = embed(&net, inputs[0]);
    for (int64_t number = 0; number < layout->info.layers; number++) {
        const language_block *block = &layout->blocks[number];
        x = add_in(&net, block->name, x, attend(&net, x, block));
        x = add_in(&net, block->name, x, feed_forward(&net, x, block));
    }
    return dense(&net, normalise(&net, x, &layout->norm), &layout->output, false);
}
