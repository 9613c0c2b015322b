/* Finding a language model's files, and in them the tensors that its settings call for. */
#include "formats/language/read.h"

#include "base/layout.h"
#include "formats/folder.h"
#include "formats/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define GGUF_DIVISORS "rope_freqs.weight"

/* What `transformers` and GGUF call a layer. */
typedef struct layer_names {
    const char *module, *gguf;
} layer_names;

static const layer_names part_names[PART_COUNT] = {
    [PART_ATTENTION_NORM] = {"input_layernorm", "attn_norm"},
    [PART_QUERY] = {"self_attn.q_proj", "attn_q"},
    [PART_KEY] = {"self_attn.k_proj", "attn_k"},
    [PART_VALUE] = {"self_attn.v_proj", "attn_v"},
    [PART_ATTENTION_OUTPUT] = {"self_attn.o_proj", "attn_output"},
    [PART_FEED_FORWARD_NORM] = {"post_attention_layernorm", "ffn_norm"},
    [PART_GATE] = {"mlp.gate_proj", "ffn_gate"},
    [PART_UP] = {"mlp.up_proj", "ffn_up"},
    [PART_DOWN] = {"mlp.down_proj", "ffn_down"}};
static const layer_names embedding_names = {"model.embed_tokens", "token_embd"};
static const layer_names norm_names = {"model.norm", "output_norm"};
static const layer_names output_names = {"lm_head", "output"};

typedef struct binding {
    language_reading *reading;
    language_layout *layout;
    bool *used; /* for each tensor */
} binding;

/* "" when out of memory, which shows in the zone. */
static const char *tensor_name(const binding *work, layer_names layer, const char *kind) {
    const char *name = zone_format(work->reading->scratch, "%s.%s",
                                   work->layout->info.is_gguf ? layer.gguf : layer.module, kind);
    return name ? name : "";
}

/* Also marks it as used. */
static const filed_tensor *take(const binding *work, const char *name) {
    const filed_tensor *tensor = tensors_find(work->layout->tensors, name);
    if (tensor) {
        work->used[tensor - work->layout->tensors->tensors.items] = true;
    }
    return tensor;
}

static ferry_status require(const binding *work, const char *name, ferry_shape shape,
                            const char **kept) {
    const language_layout *layout = work->layout;
    const char *settings = layout->config ? FOLDER_CONFIG " calls" : "its settings call";
    ferry_error *error = work->reading->error;
    const filed_tensor *tensor = take(work, name);
    if (work->reading->scratch->failed) {
        return FAIL_MEMORY(error);
    }
    if (!tensor) {
        return FAIL(error, FERRY_ERROR_FILE, "%s has no tensor '%s', which %s for",
                    layout->info.path, name, settings);
    }
    if (!tensor->info.usable) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "%s: the tensor '%s' has the type %s, which Ferry lacks; it reads F32, F16%s",
                    tensor->info.file, name, tensor->info.encoding,
                    layout->info.is_gguf
                        ? ", BF16, Q8_0, Q6_K, Q5_K, Q5_1, Q5_0, Q4_K, Q4_1 and Q4_0"
                        : " and BF16");
    }
    if (!shape_equal(&tensor->info.shape, &shape)) {
        return FAIL(error, FERRY_ERROR_FILE, "%s: the tensor '%s' is %s, but %s for %s",
                    tensor->info.file, name, shape_phrase(&tensor->info.shape).text, settings,
                    shape_phrase(&shape).text);
    }
    *kept = tensor->info.name;
    return FERRY_OK;
}

static ferry_status bind_layer(const binding *work, layer_names names, ferry_shape shape,
                               presence bias, language_layer *layer) {
    layer->name = names.module;
    TRY(require(work, tensor_name(work, names, "weight"), shape, &layer->weight));
    const char *name = tensor_name(work, names, "bias");
    return bias == PRESENT_YES || (bias == PRESENT_IF_STORED && take(work, name))
               ? require(work, name, FERRY_SHAPE(shape.dims[0]), &layer->bias)
               : FERRY_OK;
}

static ferry_status bind_block(const binding *work, int64_t number, language_block *block) {
    language_reading *reading = work->reading;
    const ferry_language_info *info = &work->layout->info;
    int64_t width = info->width, wide = info->feed_forward_width;
    int64_t queries = info->heads * info->head_width, keys = info->key_heads * info->head_width;
    const ferry_shape shapes[PART_COUNT] = {[PART_ATTENTION_NORM] = FERRY_SHAPE(width),
                                            [PART_QUERY] = FERRY_SHAPE(queries, width),
                                            [PART_KEY] = FERRY_SHAPE(keys, width),
                                            [PART_VALUE] = FERRY_SHAPE(keys, width),
                                            [PART_ATTENTION_OUTPUT] = FERRY_SHAPE(width, queries),
                                            [PART_FEED_FORWARD_NORM] = FERRY_SHAPE(width),
                                            [PART_GATE] = FERRY_SHAPE(wide, width),
                                            [PART_UP] = FERRY_SHAPE(wide, width),
                                            [PART_DOWN] = FERRY_SHAPE(width, wide)};
    block->name = zone_format(reading->zone, "model.layers.%" PRId64, number);
    block->attention_name =
        zone_format(reading->zone, "model.layers.%" PRId64 ".self_attn", number);
    block->feed_forward_name = zone_format(reading->zone, "model.layers.%" PRId64 ".mlp", number);
    for (int part = 0; part < PART_COUNT; part++) {
        layer_names names = {
            zone_format(reading->zone, "model.layers.%" PRId64 ".%s", number,
                        part_names[part].module),
            zone_format(reading->scratch, "blk.%" PRId64 ".%s", number, part_names[part].gguf)};
        if (reading->zone->failed || !names.module || !names.gguf) {
            return FAIL_MEMORY(reading->error);
        }
        TRY(bind_layer(work, names, shapes[part], reading->biases[part], &block->parts[part]));
    }
    return FERRY_OK;
}

/* The settings may claim any number, so the list grows only as blocks are found. */
static ferry_status bind_blocks(const binding *work) {
    VECTOR(language_block) blocks = {0};
    for (int64_t number = 0; number < work->layout->info.layers; number++) {
        language_block block = {0};
        TRY(bind_block(work, number, &block));
        if (!VECTOR_PUSH(work->reading->zone, &blocks, block)) {
            return FAIL_MEMORY(work->reading->error);
        }
    }
    work->layout->blocks = blocks.items;
    return FERRY_OK;
}

/* Files of tied layers hold either tensor, or both. Two that differ were trained apart, and
 * `transformers` then unties them too. */
static ferry_status bind_ends(const binding *work) {
    language_reading *reading = work->reading;
    language_layout *layout = work->layout;
    ferry_language_info *info = &layout->info;
    const filed_tensor *table = take(work, tensor_name(work, embedding_names, "weight"));
    const filed_tensor *output = take(work, tensor_name(work, output_names, "weight"));
    if (info->is_gguf) {
        info->vocabulary = table && table->info.shape.dims[0] ? table->info.shape.dims[0] : 1;
    }
    info->tied = reading->output == PRESENT_NO || (reading->output == PRESENT_IF_STORED && !output);
    if (info->tied && table && output && output->info.usable) {
        TRY(tensors_compare(table, output, &info->tied, reading->error));
        if (!info->tied) {
            log_message(reading->zone->hooks, FERRY_LOG_WARNING,
                        "%s has tie_word_embeddings, but '%s' differs from '%s', so both are used",
                        layout->config, output->info.name, table->info.name);
        }
    }
    ferry_shape shape = FERRY_SHAPE(info->vocabulary, info->width);
    layer_names stored = info->tied && !table && output ? output_names : embedding_names;
    TRY(bind_layer(work, stored, shape, PRESENT_NO, &layout->embedding));
    TRY(bind_layer(work, info->tied ? stored : output_names, shape, PRESENT_NO, &layout->output));
    layout->embedding.name = embedding_names.module;
    layout->output.name = output_names.module;
    const char *bias = tensor_name(work, output_names, "bias");
    if (info->is_gguf && take(work, bias)) {
        TRY(require(work, bias, FERRY_SHAPE(info->vocabulary), &layout->output.bias));
    }
    return bind_layer(work, norm_names, FERRY_SHAPE(info->width), PRESENT_NO, &layout->norm);
}

/* A GGUF file holds Llama 3's scaling as a divisor for each pair. */
static ferry_status find_frequencies(const binding *work) {
    language_reading *reading = work->reading;
    size_t pairs = (size_t)work->layout->info.head_width / 2;
    float *frequencies = ZONE_ARRAY(reading->zone, float, pairs);
    float *divisors = ZONE_ARRAY(reading->scratch, float, pairs);
    if (!frequencies || !divisors) {
        return FAIL_MEMORY(reading->error);
    }
    rotary_frequencies(&reading->rotary, (int64_t)pairs, frequencies);
    const filed_tensor *stored = work->layout->info.is_gguf ? take(work, GGUF_DIVISORS) : NULL;
    if (stored) {
        const char *name = NULL;
        TRY(require(work, GGUF_DIVISORS, FERRY_SHAPE((int64_t)pairs), &name));
        TRY(stored_read(&stored->elements, stored->blocks ? 0 : pairs, FERRY_F32, divisors,
                        reading->error));
    }
    for (size_t pair = 0; pair < pairs; pair++) {
        frequencies[pair] /= stored ? divisors[pair] : 1;
        if (!isfinite(frequencies[pair])) {
            return FAIL(reading->error, FERRY_ERROR_FILE,
                        "%s is damaged: %s a rotary frequency that is not finite",
                        work->layout->info.path,
                        stored ? "'" GGUF_DIVISORS "' gives" : "its settings give");
        }
    }
    work->layout->frequencies = frequencies;
    return FERRY_OK;
}

/* Early files of Llamas hold each block's frequencies, which follow from the settings. */
static void warn_of_unused(const binding *work) {
    const ferry_stored_info *tensor = NULL, *first = NULL;
    size_t count = 0;
    for (size_t index = 0; (tensor = ferry_tensors_at(work->layout->tensors, index)); index++) {
        if (!work->used[index] && !path_ends_with(tensor->name, ".rotary_emb.inv_freq")) {
            first = count++ ? first : tensor;
        }
    }
    if (first) {
        log_message(work->reading->zone->hooks, FERRY_LOG_WARNING,
                    "%s: the model does not use %zu of its tensors, such as '%s'",
                    work->layout->info.path, count, first->name);
    }
}

static ferry_status bind_tensors(language_reading *reading) {
    binding work = {reading, reading->layout,
                    ZONE_ARRAY(reading->scratch, bool, reading->layout->tensors->tensors.count)};
    if (!work.used) {
        return FAIL_MEMORY(reading->error);
    }
    TRY(bind_ends(&work));
    TRY(bind_blocks(&work));
    TRY(find_frequencies(&work));
    if (reading->scratch->failed) {
        return FAIL_MEMORY(reading->error);
    }
    warn_of_unused(&work);
    return FERRY_OK;
}

static ferry_status read_folder(const char *path, language_reading *reading) {
    language_layout *layout = reading->layout;
    if (!folder_has(path, FOLDER_CONFIG)) {
        return FAIL(reading->error, FERRY_ERROR_FILE, "%s has no " FOLDER_CONFIG "%s", path,
                    folder_has(path, "adapter_config.json")
                        ? ": it holds an adapter, so give its base model, and it as --weights"
                    : folder_has(path, "snapshots")
                        ? "; in Hugging Face's cache, the model is a folder within snapshots/"
                        : ", so it is no Hugging Face model; name a GGUF or ONNX file itself");
    }
    layout->config = path_join(reading->zone, path, FOLDER_CONFIG);
    TRY(layout->config ? language_read_config(reading) : (ferry_status)FAIL_MEMORY(reading->error));
    return ferry_tensors_open(path, reading->zone->hooks, &layout->tensors, reading->error);
}

static ferry_status read_gguf(const char *path, language_reading *reading) {
    language_layout *layout = reading->layout;
    bool in_folder = path_ends_with(path, ".json") || path_ends_with(path, ".safetensors");
    if (!in_folder) {
        TRY(ferry_tensors_open(path, reading->zone->hooks, &layout->tensors, reading->error));
    }
    if (in_folder || !layout->tensors->is_gguf) {
        return FAIL(reading->error, FERRY_ERROR_FILE,
                    "%s is not a whole model; give the folder that has " FOLDER_CONFIG
                    " and the weights",
                    path);
    }
    layout->info.is_gguf = true;
    return language_read_gguf_settings(reading);
}

ferry_status language_read(const char *path, zone *zone, language_layout *layout,
                           ferry_error *error) {
    *layout =
        (language_layout){.info.path = zone_string(zone, path), .rotary_gain = 1, .padding_id = -1};
    struct zone scratch = {.hooks = zone->hooks};
    language_reading reading = {
        layout, zone, &scratch, error, .rotary.factor = 1, .output = PRESENT_IF_STORED};
    ferry_status status = !layout->info.path     ? (ferry_status)FAIL_MEMORY(error)
                          : path_is_folder(path) ? read_folder(path, &reading)
                                                 : read_gguf(path, &reading);
    status = status == FERRY_OK ? bind_tensors(&reading) : status;
    zone_release(&scratch);
    return status;
}
