/* The regular expressions with which PEFT's config names layers. */
#ifndef FERRY_FORMATS_LORA_PATTERN_H
#define FERRY_FORMATS_LORA_PATTERN_H

#include "graph/adapters.h"

/* Sets each layer's mark to whether its whole name matches. The error's message is a clause that
 * can follow the pattern's name. */
ferry_status pattern_mark_layers(const char *pattern, const adapter_set *set, bool *marks,
                                 ferry_error *error);

#endif
