/* Which of a model's dense layers get adapters, and of what rank. */
#ifndef FERRY_FORMATS_LORA_CHOICE_H
#define FERRY_FORMATS_LORA_CHOICE_H

#include "graph/adapters.h"

enum {
    MAX_ADAPTER_RANK = 4096
};

/* Checks the caller's options, and copies them. */
ferry_status lora_read_options(const ferry_lora *given, ferry_lora *options, ferry_error *error);
ferry_status lora_require_layers(const adapter_set *set, ferry_error *error);
/* Gives a rank to some of the layers that the set lists, as options without a folder say. */
ferry_status lora_choose(adapter_set *set, const ferry_lora *options, ferry_error *error);
/* Marks the layers that `globs` name. */
ferry_status lora_match(const adapter_set *set, const char *globs, bool *marks, ferry_error *error);
void lora_attach(const adapter_set *set, adapter *layer, int64_t rank, double alpha);

#endif
