/* The settings of config.json and of a GGUF file. Each that would change the result is either
 * followed or refused. */
#include "formats/folder.h"
#include "formats/language/read.h"
#include "formats/language/settings.h"
#include "formats/tensors.h"

#include <string.h>

#define USUAL_BASE 10000.0
#define PARTIAL_ROTARY "and Ferry's rotary embedding turns all of a head"
#define SLIDING_WINDOW "and Ferry has no attention in a sliding window"

static const struct family {
    const char *architecture, *class_name;
} families[] = {{"llama", "LlamaForCausalLM"}, {"qwen2", "Qwen2ForCausalLM"}};

static const struct family *find_family(settings *settings, const char *key) {
    const char *name = settings_text(settings, key, NULL);
    for (size_t index = 0; index < COUNT_OF(families); index++) {
        if (strcmp(name, families[index].architecture) == 0) {
            return &families[index];
        }
    }
    settings_fail(settings, key, FERRY_ERROR_UNSUPPORTED,
                  "and Ferry builds only the architectures llama and qwen2");
    return &families[0];
}

static bool is_llama(const ferry_language_info *info) {
    return info->architecture == families[0].architecture;
}

/* What a format calls each size. */
typedef struct size_keys {
    const char *layers, *width, *feed_forward_width, *heads, *key_heads, *head_width, *context;
} size_keys;

static void read_sizes(settings *settings, size_keys keys, ferry_language_info *info) {
    info->layers = settings_size(settings, keys.layers, REQUIRED);
    info->width = settings_size(settings, keys.width, REQUIRED);
    info->feed_forward_width = settings_size(settings, keys.feed_forward_width, REQUIRED);
    info->heads = settings_size(settings, keys.heads, REQUIRED);
    info->key_heads = settings_size(settings, keys.key_heads, (double)info->heads);
    info->context =
        settings_find(settings, keys.context) ? settings_size(settings, keys.context, REQUIRED) : 0;
    bool stated = settings_find(settings, keys.head_width) != NULL;
    info->head_width =
        stated ? settings_size(settings, keys.head_width, REQUIRED) : info->width / info->heads;
    if (info->heads % info->key_heads) {
        settings_fail(settings, keys.key_heads, FERRY_ERROR_FILE,
                      "and must divide the number of heads");
    }
    if (info->head_width % 2 || info->head_width == 0) {
        settings_fail(settings, stated ? keys.head_width : keys.heads, FERRY_ERROR_FILE,
                      "which does not give a head whole pairs for the rotary embedding");
    }
}

static double yarn_gain(double factor, double weight) {
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

/* ---- config.json ---- */

static void read_yarn(settings *rope, language_reading *reading) {
    rotary_settings *rotary = &reading->rotary;
    rotary->scaling = ROTARY_YARN;
    rotary->few_turns = settings_real(rope, "beta_slow", 1);
    rotary->many_turns = settings_real(rope, "beta_fast", 32);
    rotary->whole_pairs = settings_flag(rope, "truncate", true);
    reading->layout->rotary_gain =
        settings_real(rope, "attention_factor", yarn_gain(rotary->factor, 1));
    (void)settings_find(rope, "finetuned");
}

static void read_llama3(settings *rope, rotary_settings *rotary) {
    rotary->scaling = ROTARY_LLAMA3;
    rotary->few_turns = settings_real(rope, "low_freq_factor", REQUIRED);
    rotary->many_turns = settings_real(rope, "high_freq_factor", REQUIRED);
    if (rotary->many_turns < rotary->few_turns) {
        settings_fail(rope, "high_freq_factor", FERRY_ERROR_FILE,
                      "and must not be below low_freq_factor");
    }
}

/* `transformers` 5 writes rope_parameters, with the base in it. Earlier ones wrote rope_theta and
 * rope_scaling, and the earliest had "type" for "rope_type". */
static void read_rotary(settings *config, language_reading *reading) {
    static const char context_key[] = "original_max_position_embeddings";
    rotary_settings *rotary = &reading->rotary;
    const setting *given = settings_find(config, "rope_scaling");
    const setting *newer = settings_find(config, "rope_parameters");
    given = given ? given : newer;
    settings rope = {.file = config->file};
    if (given && *given->json.at != '{') {
        settings_fail(config, given->key, FERRY_ERROR_FILE, "and must be an object");
    } else if (given) {
        rope = settings_of_json(config->file, given->key, given->json);
    }
    /* With both, `transformers` would lose the newer one's base in silence. */
    if (newer && given != newer && !settings_find(&rope, "rope_theta") &&
        !settings_find(config, "rope_theta") && json_kind(json_member(newer->json, "rope_theta"))) {
        settings_fail(config, "rope_scaling", FERRY_ERROR_FILE,
                      "and so is rope_parameters; put all of their settings in one of them");
    }
    rotary->base =
        settings_real(&rope, "rope_theta", settings_real(config, "rope_theta", USUAL_BASE));
    settings_expect(config, "partial_rotary_factor", 1, PARTIAL_ROTARY);
    settings_expect(&rope, "partial_rotary_factor", 1, PARTIAL_ROTARY);
    const char *type = settings_text(&rope, "rope_type", settings_text(&rope, "type", "default"));
    bool ramps = strcmp(type, "llama3") == 0 || strcmp(type, "yarn") == 0;
    if (ramps || strcmp(type, "linear") == 0) {
        rotary->scaling = ROTARY_LINEAR;
        rotary->factor = settings_real(&rope, "factor", REQUIRED);
    } else if (strcmp(type, "default") != 0) {
        settings_fail(&rope, settings_find(&rope, "rope_type") ? "rope_type" : "type",
                      FERRY_ERROR_UNSUPPORTED,
                      "and Ferry's rotary scalings are linear, llama3 and yarn");
    }
    (void)settings_find(&rope, context_key);
    if (ramps) {
        int64_t context = reading->layout->info.context;
        rotary->original_context =
            settings_real(settings_find(config, context_key) ? config : &rope, context_key,
                          context ? (double)context : REQUIRED);
        *type == 'y' ? read_yarn(&rope, reading) : read_llama3(&rope, rotary);
    }
    settings_expect_no_others(&rope);
}

/* Refuses a list that holds any other name. */
static void expect_each(settings *config, const char *key, const char *only) {
    const setting *list = settings_find(config, key);
    json_reader json = list ? list->json : (json_reader){0};
    zone *zone = config->file->zone;
    for (bool entered = list && json_enter(&json, '['); entered && json_next(&json);) {
        const char *name = json_read_string(&json, zone);
        /* The first Llamas were written "LLaMAForCausalLM". */
        if (!name || strcasecmp(name, only) != 0) {
            const char *reason = zone_format(zone, "which has \"%.64s\", and Ferry builds only %s",
                                             name ? name : "", only);
            settings_fail(config, key, FERRY_ERROR_UNSUPPORTED, reason ? reason : "");
            return;
        }
    }
}

/* Keys that `transformers` does not read change nothing, and published files have many of them. */
static void refuse_variants(settings *config, const struct family *family) {
    expect_each(config, "architectures", family->class_name);
    settings_expect(config, "quantization_config", 0,
                    "and Ferry reads quantised weights only from a GGUF file");
    const char *activation = settings_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0) {
        settings_fail(config, "hidden_act", FERRY_ERROR_UNSUPPORTED, "and Ferry builds only silu");
    }
    settings_expect(config, "attention_dropout", 0,
                    "and Ferry's attention has no dropout; set it to 0");
    settings_expect(config, "rope_interleaved", 0, "and Ferry pairs the two halves of a head");
    settings_expect(config, "is_causal", 1, "and Ferry builds only causal models");
    settings_expect(config, family == &families[0] ? "sliding_window" : "use_sliding_window", 0,
                    SLIDING_WINDOW);
    expect_each(config, "layer_types", "full_attention");
}

ferry_status language_read_config(language_reading *reading) {
    language_layout *layout = reading->layout;
    ferry_language_info *info = &layout->info;
    json_reader json;
    TRY(json_file_read(layout->config, MAX_CONFIG_SIZE, reading->scratch, &json, reading->error));
    settings_file file = {layout->config, reading->scratch, FERRY_OK, reading->error};
    settings config = settings_of_json(&file, NULL, json);
    const struct family *family = find_family(&config, "model_type");
    info->architecture = family->architecture;
    refuse_variants(&config, family);
    read_sizes(&config,
               (size_keys){"num_hidden_layers", "hidden_size", "intermediate_size",
                           "num_attention_heads", "num_key_value_heads", "head_dim",
                           "max_position_embeddings"},
               info);
    info->vocabulary = settings_size(&config, "vocab_size", REQUIRED);
    layout->epsilon = settings_real(&config, "rms_norm_eps",
                                    json_member(json, "rms_norm_eps").at ? REQUIRED : 1e-6);
    read_rotary(&config, reading);

    bool attention_bias = is_llama(info) && settings_flag(&config, "attention_bias", false);
    presence *biases = reading->biases;
    biases[PART_QUERY] = biases[PART_KEY] = biases[PART_VALUE] = attention_bias || !is_llama(info);
    biases[PART_ATTENTION_OUTPUT] = attention_bias;
    biases[PART_GATE] = biases[PART_UP] = biases[PART_DOWN] =
        is_llama(info) && settings_flag(&config, "mlp_bias", false);
    if (settings_find(&config, "tie_word_embeddings")) {
        reading->output = !settings_flag(&config, "tie_word_embeddings", false);
    }
    const setting *padding = settings_find(&config, "pad_token_id");
    if (padding && fabs(padding->number) < (double)info->vocabulary) {
        layout->padding_id = ((int64_t)padding->number + info->vocabulary) % info->vocabulary;
    }
    return file.status == FERRY_OK && file.zone->failed ? (ferry_status)FAIL_MEMORY(file.error)
                                                        : file.status;
}

/* ---- GGUF ---- */

static void read_gguf_rotary(settings *model, language_reading *reading) {
    static const char context_key[] = "rope.scaling.original_context_length";
    rotary_settings *rotary = &reading->rotary;
    const ferry_language_info *info = &reading->layout->info;
    rotary->base = settings_real(model, "rope.freq_base", USUAL_BASE);
    settings_expect(model, "rope.dimension_count", (double)info->head_width, PARTIAL_ROTARY);
    /* llama.cpp takes a factor that comes with no type as linear, and one of 0 as none. */
    const char *type = settings_text(model, "rope.scaling.type", "linear");
    const setting *older = settings_find(model, "rope.scale_linear");
    const setting *factor = settings_find(model, "rope.scaling.factor");
    factor = factor ? factor : older;
    rotary->factor = factor && factor->number != 0 ? settings_real(model, factor->key, 1) : 1;
    (void)settings_find(model, context_key);
    (void)settings_find(model, "rope.scaling.finetuned");
    if (strcmp(type, "yarn") == 0) {
        rotary->scaling = ROTARY_YARN;
        rotary->original_context =
            settings_real(model, context_key, info->context ? (double)info->context : REQUIRED);
        rotary->few_turns = settings_real(model, "rope.scaling.yarn_beta_slow", 1);
        rotary->many_turns = settings_real(model, "rope.scaling.yarn_beta_fast", 32);
        rotary->whole_pairs = true;
        reading->layout->rotary_gain = yarn_gain(rotary->factor, 1);
    } else if (strcmp(type, "linear") == 0) {
        rotary->scaling = ROTARY_LINEAR;
    } else if (strcmp(type, "none") != 0) {
        settings_fail(model, "rope.scaling.type", FERRY_ERROR_UNSUPPORTED,
                      "and Ferry's rotary scalings are linear and yarn");
    }
    settings_expect(model, "rope.scaling.attn_factor", 1, "and Ferry takes only 1");
}

ferry_status language_read_gguf_settings(language_reading *reading) {
    language_layout *layout = reading->layout;
    ferry_language_info *info = &layout->info;
    const gguf *header = &layout->tensors->header;
    settings_file file = {info->path, reading->scratch, FERRY_OK, reading->error};
    settings general = settings_of_gguf(&file, "general", header);
    if (strcmp(settings_text(&general, "type", "model"), "adapter") == 0) {
        settings_fail(&general, "type", FERRY_ERROR_FILE, "so give the model that it was made for");
    }
    info->architecture = find_family(&general, "architecture")->architecture;
    settings model = settings_of_gguf(&file, info->architecture, header);
    settings_expect(&model, "expert_count", 0, "and Ferry builds no mixture of experts");
    read_sizes(&model,
               (size_keys){"block_count", "embedding_length", "feed_forward_length",
                           "attention.head_count", "attention.head_count_kv",
                           "attention.key_length", "context_length"},
               info);
    layout->epsilon = settings_real(&model, "attention.layer_norm_rms_epsilon", REQUIRED);
    read_gguf_rotary(&model, reading);
    settings_expect(&model, "attention.value_length", (double)info->head_width,
                    "and Ferry's values are as wide as its keys");
    settings_expect(&model, "attention.causal", 1, "and Ferry builds only causal models");
    settings_expect(&model, "attention.sliding_window", 0, SLIDING_WINDOW);
    (void)settings_find(&model, "expert_used_count");
    (void)settings_find(&model, "vocab_size"); /* the embedding's rows decide */
    settings_expect_no_others(&model);
    layout->interleaved = is_llama(info);
    for (int part = 0; part < PART_COUNT; part++) {
        bool is_norm = part == PART_ATTENTION_NORM || part == PART_FEED_FORWARD_NORM;
        reading->biases[part] = is_norm ? PRESENT_NO : PRESENT_IF_STORED;
    }
    return file.status;
}
