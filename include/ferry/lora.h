/* Low-rank adapters (LoRA). A dense layer whose result is y gives y + scale (x A') B' once it has
 * one, where A is [rank, inputs] and B is [outputs, rank]. They are the parameters
 * "LAYER.lora_A.weight" and "LAYER.lora_B.weight". docs/adapters.md has examples. */
#ifndef FERRY_LORA_H
#define FERRY_LORA_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Which layers get adapters. The model's own weights are then frozen, but for those that `train`
 * names and those of a new last layer. Zero is the default for every field, but `rank` or `folder`
 * is needed. */
typedef struct ferry_lora {
    size_t struct_size;
    int64_t rank;
    double alpha; /* the scale is alpha over the rank; by default, alpha is twice the rank */
    /* Globs with commas between, each of which matches a layer's whole name, or its part after a
     * dot. By default, every dense layer but the one that gives the model's output. */
    const char *on;
    /* PEFT's folder, to start from. It gives the settings above, and any that is set must agree. */
    const char *folder;
} ferry_lora;

#define FERRY_LORA(...) ((ferry_lora){.struct_size = sizeof(ferry_lora), __VA_ARGS__})

typedef struct ferry_adapter {
    const char *layer;
    int64_t inputs, outputs, rank;
    double alpha, scale;
} ferry_adapter;

struct ferry_trainer;
struct ferry_language;

/* A trainer's adapters, in the order in which the model uses them, and then NULL. */
FERRY_API const ferry_adapter *ferry_trainer_adapter(const struct ferry_trainer *trainer,
                                                     size_t index);

/* Writes a trainer's adapters: for llama.cpp if the path ends in ".gguf", and otherwise as PEFT's
 * folder, which is made if need be, and whose other files are left alone. `language` is the model
 * that they are for, or NULL for another kind. It refuses a trainer that trains other weights too,
 * a path that holds a model, and values that are not finite.
 *
 * A failure or a crash leaves the old adapters or the new ones, never a mixture. Only a crash
 * just as a folder's config changes can leave it without one. Loading then says what to rename. */
FERRY_API ferry_status ferry_adapters_save(struct ferry_trainer *trainer,
                                           const struct ferry_language *language, const char *path,
                                           ferry_error *error);
/* Whether that could start, so that a long run need not fail at its end. Changes nothing. */
FERRY_API ferry_status ferry_adapters_check(struct ferry_trainer *trainer,
                                            const struct ferry_language *language, const char *path,
                                            ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
