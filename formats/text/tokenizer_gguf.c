/* The tokenizer in a GGUF file's header. */
#include "formats/gguf.h"
#include "formats/text/tokenizer.h"

#include <string.h>

#define KEY(name) "tokenizer.ggml." name

/* A token's type, as the file numbers it. */
enum {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED
};

/* The file only names its pre-tokenizer. These are the settings in those models' tokenizer.json. */
static const struct preset {
    const char *name;
    pattern_kind words;
    bool parts_digits, composes;
} presets[] = {
    {"gpt-2", PATTERN_GPT2, false, false},           {"smollm", PATTERN_GPT2, true, false},
    {"llama-bpe", PATTERN_LLAMA3, false, false},     {"llama3", PATTERN_LLAMA3, false, false},
    {"llama-v3", PATTERN_LLAMA3, false, false},      {"qwen2", PATTERN_QWEN2, false, true},
    {"deepseek-r1-qwen", PATTERN_QWEN2, false, true}};

typedef struct reading {
    ferry_tokenizer *tokenizer;
    const source *source;
    gguf header;
    zone kept, scratch;
    chat_template template;
    ferry_error *error;
} reading;

static ferry_status read_kind(reading *reading) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    const char *model = gguf_text(&reading->header, KEY("model"));
    const char *name = gguf_text(&reading->header, KEY("pre"));
    if (!model) {
        return FAIL(reading->error, FERRY_ERROR_UNSUPPORTED, "%s holds no tokenizer",
                    tokenizer->path);
    }
    if (strcmp(model, "gpt2") != 0) {
        return FAIL(reading->error, FERRY_ERROR_UNSUPPORTED,
                    "%s: its " KEY("model") " is '%.80s'; Ferry has only byte-level BPE, 'gpt2'",
                    tokenizer->path, model);
    }
    for (size_t index = 0; name && index < COUNT_OF(presets); index++) {
        const struct preset *preset = &presets[index];
        if (strcmp(preset->name, name) == 0) {
            if (preset->parts_digits) {
                tokenizer->stages[tokenizer->stage_count++].kind = PATTERN_DIGIT;
            }
            tokenizer->stages[tokenizer->stage_count++].kind = preset->words;
            tokenizer->composes = preset->composes;
            tokenizer->model.takes_whole_words = preset->words == PATTERN_LLAMA3;
            return FERRY_OK;
        }
    }
    return FAIL(reading->error, FERRY_ERROR_UNSUPPORTED,
                "%s: its " KEY("pre") " is '%.80s'; Ferry has gpt-2, smollm, llama-bpe and qwen2",
                tokenizer->path, name ? name : "missing");
}

static ferry_status read_strings(reading *reading, const char *key, gguf_string **items,
                                 size_t *count) {
    const gguf_value *array = gguf_find(&reading->header, key);
    if (!array || array->count > MOST_TOKENS || array->size > MOST_TOKENIZER_BYTES) {
        return FAIL(reading->error, FERRY_ERROR_FILE, "%s is damaged: '%s' is %s",
                    reading->tokenizer->path, key, array ? "too large" : "missing");
    }
    *count = array->count;
    return gguf_read_strings(reading->source, array, &reading->scratch, items, reading->error);
}

/* `id` is -1 where the file names no such token. */
static ferry_status find_special(reading *reading, const char *key, const gguf_string *tokens,
                                 size_t count, int32_t *id, const char **spelling) {
    const gguf_value *value = gguf_find(&reading->header, key);
    *id = -1;
    if (!value) {
        return FERRY_OK;
    }
    if (!gguf_is_integer(value->kind) || (uint64_t)value->integer >= count) {
        return FAIL(reading->error, FERRY_ERROR_FILE, "%s is damaged: '%s' is no token's id",
                    reading->tokenizer->path, key);
    }
    *id = (int32_t)value->integer;
    *spelling = zone_string(&reading->kept, tokens[*id].bytes);
    return FERRY_OK;
}

static void add_if(reading *reading, const char *key, bool usual, int32_t id, index_vector *ids) {
    const gguf_value *flag = gguf_find(&reading->header, key);
    if (id >= 0 && (flag ? flag->integer != 0 : usual)) {
        (void)VECTOR_PUSH(&reading->tokenizer->zone, ids, id);
    }
}

static ferry_status read_tokens(reading *reading) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    gguf_string *tokens = NULL;
    int64_t *types = NULL;
    size_t count = 0;
    TRY(read_strings(reading, KEY("tokens"), &tokens, &count));
    const gguf_value *listed = gguf_find(&reading->header, KEY("token_type"));
    if (listed && listed->count != count) {
        return FAIL(reading->error, FERRY_ERROR_FILE,
                    "%s is damaged: it has %zu tokens, and types for %zu", tokenizer->path, count,
                    listed->count);
    }
    if (listed) {
        TRY(gguf_read_integers(reading->source, listed, &reading->scratch, &types, reading->error));
    }
    for (size_t id = 0; id < count && !tokenizer->zone.failed; id++) {
        int64_t type = types ? types[id] : TOKEN_NORMAL;
        if (type != TOKEN_UNUSED) {
            bpe_add_token(&tokenizer->zone, &tokenizer->model, tokens[id].bytes, tokens[id].size,
                          (int32_t)id);
        }
        if (type >= TOKEN_UNKNOWN && type <= TOKEN_USER_DEFINED) {
            added_token token = {(int32_t)id, .special = type != TOKEN_USER_DEFINED};
            TRY(tokenizer_add(tokenizer, tokens[id].bytes, tokens[id].size, token, false,
                              reading->error));
        }
    }
    tokenizer->vocabulary = (int64_t)count;
    bpe_index_tokens(&tokenizer->zone, &tokenizer->model);
    int32_t start_id = -1;
    TRY(find_special(reading, KEY("bos_token_id"), tokens, count, &start_id,
                     &reading->template.bos_token));
    TRY(find_special(reading, KEY("eos_token_id"), tokens, count, &tokenizer->end_id,
                     &reading->template.eos_token));
    add_if(reading, KEY("add_bos_token"), tokenizer->stages[0].kind == PATTERN_LLAMA3, start_id,
           &tokenizer->before);
    add_if(reading, KEY("add_eos_token"), false, tokenizer->end_id, &tokenizer->after);
    return FERRY_OK;
}

static ferry_status read_merges(reading *reading) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    gguf_string *merges = NULL;
    size_t count = 0;
    TRY(read_strings(reading, KEY("merges"), &merges, &count));
    for (size_t rank = 0; rank < count; rank++) {
        if (!bpe_add_spaced_merge(&tokenizer->zone, &tokenizer->model, merges[rank].bytes,
                                  merges[rank].size)) {
            return FAIL(reading->error, FERRY_ERROR_FILE,
                        "%s is damaged: merge %zu does not join two of its tokens into a third",
                        tokenizer->path, rank + 1);
        }
    }
    zone_release(&reading->scratch);
    bpe_index_merges(&tokenizer->zone, &tokenizer->model);
    return FERRY_OK;
}

static ferry_status read_header(reading *reading) {
    TRY(gguf_read(reading->source, &reading->kept, &reading->header, reading->error));
    TRY(read_kind(reading));
    TRY(read_tokens(reading));
    zone_release(&reading->scratch);
    TRY(read_merges(reading));
    reading->template.text = gguf_text(&reading->header, "tokenizer.chat_template");
    return reading->template.text
               ? tokenizer_set_template(reading->tokenizer, &reading->template, reading->error)
               : FERRY_OK;
}

ferry_status tokenizer_read_gguf(ferry_tokenizer *tokenizer, const source *file,
                                 ferry_error *error) {
    zone empty = {.hooks = &tokenizer->hooks};
    reading reading = {tokenizer, file, .kept = empty, .scratch = empty, .error = error};
    ferry_status status = read_header(&reading);
    if (reading.kept.failed) {
        status = FAIL_MEMORY(error);
    }
    zone_release(&reading.scratch);
    zone_release(&reading.kept);
    return status;
}
