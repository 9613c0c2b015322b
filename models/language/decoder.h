/* The network of a pretrained Llama or Qwen2, on the public builders alone. */
#ifndef FERRY_MODELS_LANGUAGE_DECODER_H
#define FERRY_MODELS_LANGUAGE_DECODER_H

#include "formats/language/layout.h"

/* As in ferry_model, with a language_layout for its context. */
ferry_value decoder_apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                          bool training);

#endif
