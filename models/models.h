/* The built-in models. They use the public API alone, and name their parameters as PyTorch would.
 */
#ifndef FERRY_MODELS_MODELS_H
#define FERRY_MODELS_MODELS_H

#include <ferry/ferry.h>

/* Each model reads the sizes that its comment below names. */
typedef struct model_sizes {
    int64_t classes; /* outputs, or the vocabulary */
    int64_t width;
    int64_t blocks;
    int64_t heads, length, hidden;
} model_sizes;

typedef struct builtin {
    const char *name;
    const char *summary;
    model_sizes sizes;
    int64_t batch;
    ferry_algorithm optimizer;
    /* Stores at most MAX_MODEL_INPUTS, and returns how many. */
    size_t (*list_inputs)(const model_sizes *sizes, ferry_model_input *inputs);
    /* As in ferry_model, with a model_sizes for its context. */
    ferry_value (*apply)(const void *sizes, ferry_entry *entry, const ferry_value *inputs,
                         bool training);
} builtin;

enum {
    MAX_MODEL_INPUTS = 4
};

extern const builtin divnet_model; /* classes, width */
extern const builtin mlp_model;    /* classes, width */
extern const builtin wide_model;   /* classes, width, blocks */
extern const builtin dscnn_model;  /* classes, width, blocks */
extern const builtin llama_model;  /* all */
extern const builtin resnet_model; /* classes, width, blocks in a stage, length of a side */
extern const builtin primes_model; /* classes, width, hidden */
extern const builtin online_model; /* classes, width, blocks, length */

/* Ends with NULL. */
extern const builtin *const builtin_models[];
/* NULL if there is none of that name. */
const builtin *builtin_find(const char *name);

/* A model at some sizes. `model` points into the rest, so it must stay where it is. */
typedef struct sized_model {
    ferry_model model;
    model_sizes sizes;
    ferry_model_input inputs[MAX_MODEL_INPUTS];
} sized_model;

void builtin_size(const builtin *builtin, model_sizes sizes, sized_model *sized);

/* "PREFIX" "NUMBER" "SUFFIX", such as "blocks.0.query". */
typedef struct layer_name {
    char text[64];
} layer_name;

layer_name numbered(const char *prefix, int64_t number, const char *suffix);
/* With the prefix "blocks.". */
layer_name in_block(int64_t block, const char *layer);

#endif
