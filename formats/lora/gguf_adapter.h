/* Writing a language model's adapters in llama.cpp's form. */
#ifndef FERRY_FORMATS_LORA_GGUF_ADAPTER_H
#define FERRY_FORMATS_LORA_GGUF_ADAPTER_H

#include "formats/lora/peft.h"

#include <ferry/language.h>

/* Whether llama.cpp can apply an adapter on this layer. */
ferry_status gguf_adapter_check(const char *path, const ferry_language_info *model,
                                const adapter *adapter, ferry_error *error);
/* Whether a write could start, and would replace no model. */
ferry_status gguf_adapter_check_path(const char *path, zone *scratch, ferry_error *error);
/* The values are of f32, and there is at least one adapter. */
ferry_status gguf_adapter_write(const char *path, const ferry_language_info *model,
                                const adapter_values *values, size_t count, zone *scratch,
                                ferry_error *error);

#endif
