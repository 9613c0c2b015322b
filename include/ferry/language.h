/* Pretrained language models of the Llama and Qwen2 families. docs/language.md has an example, and
 * lists the settings that are taken. text.h gives their data. */
#ifndef FERRY_LANGUAGE_H
#define FERRY_LANGUAGE_H

#include "train.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_language ferry_language;

/* `path` is a Hugging Face folder or a GGUF file. It reads the settings, and checks the name, shape
 * and encoding of each tensor that they call for. An architecture, a setting or an encoding that
 * Ferry lacks gives FERRY_ERROR_UNSUPPORTED. `hooks` may be NULL. */
FERRY_API ferry_status ferry_language_open(const char *path, const ferry_hooks *hooks,
                                           ferry_language **language, ferry_error *error);
FERRY_API void ferry_language_close(ferry_language *language);

/* For ferry_training.model. It maps "input_ids", which is i32 [batch, length], to the logits of the
 * next token at each position. Its dense layers have the names that `transformers` gives them, such
 * as "model.layers.0.self_attn.q_proj", whatever the file. Its variables have the file's names. The
 * weights of a GGUF file never train, so that needs adapters. */
FERRY_API const ferry_model *ferry_language_model(const ferry_language *language);

typedef struct ferry_language_info {
    const char *path;
    const char *architecture; /* "llama" or "qwen2" */
    bool is_gguf;
    bool tied; /* the output layer's weight is the embedding's */
    int64_t vocabulary, layers;
    int64_t width, feed_forward_width;
    int64_t heads, key_heads, head_width;
    int64_t context; /* the longest row that it was made for, or 0 if the file does not say */
} ferry_language_info;

FERRY_API const ferry_language_info *ferry_language_describe(const ferry_language *language);
/* The paths of the files that hold its weights, settings and tokenizer, and then NULL. */
FERRY_API const char *ferry_language_file(const ferry_language *language, size_t index);

/* Writes a Hugging Face folder, for a model that came from one: the executor's weights, and copies
 * of the files of settings and of the tokenizer, with float32 as the type. It makes the folder, and
 * refuses one that holds an adapter, or any model but an earlier save with the same settings. With
 * a NULL `executor`, it only checks that it could start. */
FERRY_API ferry_status ferry_language_save(const ferry_language *language, ferry_executor *executor,
                                           const char *folder, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
