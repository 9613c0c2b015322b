#include "formats/lora/gguf_adapter.h"

#include "base/layout.h"
#include "base/suggestion.h"
#include "formats/gguf.h"

#include <stdio.h>
#include <string.h>

/* Hugging Face's names for the layers of a block, and llama.cpp's. */
static const char *const layer_names[][2] = {
    {"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"}, {"self_attn.o_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},  {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"}};

/* Empty for a layer that llama.cpp lacks. */
static phrase gguf_name(const char *layer) {
    static const char start[] = "model.layers.";
    phrase name = {""};
    if (strncmp(layer, start, strlen(start)) != 0) {
        return strcmp(layer, "lm_head") == 0 ? (phrase){"output"} : name;
    }
    const char *block = layer + strlen(start);
    size_t digits = strspn(block, "0123456789");
    for (size_t at = 0; block[digits] == '.' && at < COUNT_OF(layer_names); at++) {
        if (strcmp(block + digits + 1, layer_names[at][0]) == 0) {
            (void)snprintf(name.text, sizeof name.text, "blk.%.*s.%s", (int)digits, block,
                           layer_names[at][1]);
        }
    }
    return name;
}

ferry_status gguf_adapter_check(const char *path, const ferry_language_info *model,
                                const adapter *adapter, ferry_error *error) {
    bool tied = model->tied && strcmp(adapter->layer, "lm_head") == 0;
    if (tied || !*gguf_name(adapter->layer).text) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s cannot hold the adapter on '%s', since llama.cpp has no such layer%s; "
                    "leave it out, or write PEFT's folder",
                    path, adapter->layer, tied ? " where the embeddings are tied" : "");
    }
    return FERRY_OK;
}

ferry_status gguf_adapter_check_path(const char *path, zone *scratch, ferry_error *error) {
    TRY(file_check_replaceable(path, error));
    source old = {0};
    gguf file = {0};
    bool is_gguf = !file_is_absent(path) &&
                   source_open(path, scratch->hooks, &old, NULL) == FERRY_OK &&
                   gguf_read(&old, scratch, &file, NULL) == FERRY_OK;
    source_close(&old);
    const char *type = is_gguf ? gguf_text(&file, "general.type") : NULL;
    if (is_gguf && (!type || strcmp(type, "adapter") != 0)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "%s is a model, which the adapter would replace; write to another file", path);
    }
    return scratch->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

typedef struct writing {
    zone *zone;
    VECTOR(unsigned char) header;
    VECTOR(file_piece) pieces; /* the first is for the header */
    uint64_t offset;
} writing;

static void put(writing *writing, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) {
        (void)VECTOR_PUSH(writing->zone, &writing->header, ((const unsigned char *)bytes)[at]);
    }
}

#define PUT(writing, type, value) put((writing), &(type){(type)(value)}, sizeof(type))

static void put_string(writing *writing, const char *text, const char *suffix) {
    PUT(writing, uint64_t, strlen(text) + strlen(suffix));
    put(writing, text, strlen(text));
    put(writing, suffix, strlen(suffix));
}

static void put_text_value(writing *writing, const char *key, const char *text) {
    put_string(writing, key, "");
    PUT(writing, uint32_t, GGUF_STRING);
    put_string(writing, text, "");
}

static const unsigned char padding[GGUF_ALIGNMENT];

static void put_matrix(writing *writing, const char *layer, const char *suffix, int64_t rows,
                       int64_t columns, const void *data) {
    put_string(writing, gguf_name(layer).text, suffix);
    PUT(writing, uint32_t, 2);
    PUT(writing, uint64_t, columns);
    PUT(writing, uint64_t, rows);
    PUT(writing, uint32_t, GGML_F32);
    PUT(writing, uint64_t, writing->offset);
    size_t size = (size_t)(rows * columns) * sizeof(float);
    size_t padded = align_up(size, GGUF_ALIGNMENT);
    (void)VECTOR_PUSH(writing->zone, &writing->pieces, (file_piece){data, size, NULL});
    (void)(padded > size && VECTOR_PUSH(writing->zone, &writing->pieces,
                                        (file_piece){padding, padded - size, NULL}));
    writing->offset += padded;
}

/* B as llama.cpp needs it. The file has one alpha, so any other scale goes into B. And llama.cpp's
 * Llama rotates neighbouring elements of a query or a key, where Hugging Face's pairs each element
 * of a head's first half with one of its second. */
static const float *convert_up(const ferry_language_info *model, const adapter_values *values,
                               float alpha, zone *zone) {
    const adapter *adapter = values->adapter;
    float factor = (float)(adapter->scale * (double)adapter->rank / alpha);
    bool interleaves =
        strcmp(model->architecture, "llama") == 0 &&
        (peft_names_layer("q_proj", adapter->layer) || peft_names_layer("k_proj", adapter->layer));
    if (factor == 1 && !interleaves) {
        return values->up;
    }
    const float *up = values->up;
    float *converted = ZONE_ARRAY(zone, float, (size_t)(adapter->outputs * adapter->rank));
    for (int64_t row = 0; converted && row < adapter->outputs; row++) {
        int64_t place = row % model->head_width;
        int64_t from =
            interleaves ? row - place + place % 2 * (model->head_width / 2) + place / 2 : row;
        for (int64_t at = 0; at < adapter->rank; at++) {
            converted[row * adapter->rank + at] = factor * up[from * adapter->rank + at];
        }
    }
    return converted;
}

ferry_status gguf_adapter_write(const char *path, const ferry_language_info *model,
                                const adapter_values *values, size_t count, zone *scratch,
                                ferry_error *error) {
    /* llama.cpp takes an alpha of 0 to mean a scale of 1. */
    float alpha = (float)(values->adapter->scale * (double)values->adapter->rank);
    alpha = alpha > 0 ? alpha : 1;
    writing writing = {.zone = scratch};
    (void)VECTOR_PUSH(scratch, &writing.pieces, (file_piece){0});
    put(&writing, GGUF_MAGIC, strlen(GGUF_MAGIC));
    PUT(&writing, uint32_t, GGUF_VERSION);
    PUT(&writing, uint64_t, 2 * count);
    PUT(&writing, uint64_t, 4); /* the values that follow */
    put_text_value(&writing, "general.architecture", model->architecture);
    put_text_value(&writing, "general.type", "adapter");
    put_text_value(&writing, "adapter.type", "lora");
    put_string(&writing, "adapter.lora.alpha", "");
    PUT(&writing, uint32_t, GGUF_F32);
    PUT(&writing, float, alpha);
    for (size_t at = 0; at < count; at++) {
        const adapter *adapter = values[at].adapter;
        put_matrix(&writing, adapter->layer, ".weight.lora_a", adapter->rank, adapter->inputs,
                   values[at].down);
        put_matrix(&writing, adapter->layer, ".weight.lora_b", adapter->outputs, adapter->rank,
                   convert_up(model, &values[at], alpha, scratch));
    }
    put(&writing, padding, align_up(writing.header.count, GGUF_ALIGNMENT) - writing.header.count);
    if (scratch->failed) {
        return FAIL_MEMORY(error);
    }
    writing.pieces.items[0] = (file_piece){writing.header.items, writing.header.count, NULL};
    return file_replace(path, writing.pieces.items, writing.pieces.count, error);
}
