#include "models/models.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const builtin *const builtin_models[] = {&divnet_model, &mlp_model,    &wide_model,
                                         &dscnn_model,  &llama_model,  &resnet_model,
                                         &primes_model, &online_model, NULL};

const builtin *builtin_find(const char *name) {
    const builtin *const *model = builtin_models;
    while (*model && strcmp((*model)->name, name) != 0) {
        model++;
    }
    return *model;
}

void builtin_size(const builtin *builtin, model_sizes sizes, sized_model *sized) {
    sized->sizes = sizes;
    sized->model = FERRY_MODEL(.name = builtin->name, .inputs = sized->inputs,
                               .input_count = builtin->list_inputs(&sizes, sized->inputs),
                               .apply = builtin->apply, .context = &sized->sizes);
}

layer_name numbered(const char *prefix, int64_t number, const char *suffix) {
    layer_name name;
    (void)snprintf(name.text, sizeof name.text, "%s%" PRId64 "%s", prefix, number, suffix);
    return name;
}

layer_name in_block(int64_t block, const char *layer) {
    return numbered("blocks.", block, layer);
}
