#include "devices/gpu/source.h"

#include <stdio.h>

/* The assembler reads the file, from the project's root. mk/gpu.mk lists the dependency. */
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n"                                                               \
            ".globl " #name "\n"                                                                   \
            ".hidden " #name "\n" #name ":\n"                                                      \
            ".incbin \"kernels/gpu/" file "\"\n"                                                   \
            ".byte 0\n"                                                                            \
            ".popsection")

EMBED(gpu_dialect_source, "dialect.cl");
EMBED(gpu_parameters_source, "parameters.h");
EMBED(gpu_scalars_source, "scalars.cl");
EMBED(gpu_positions_source, "positions.cl");
EMBED(gpu_teams_source, "teams.cl");

EMBED(gpu_attention_source, "attention.cl");
EMBED(gpu_batch_norm_source, "batch_norm.cl");
EMBED(gpu_indexing_source, "indexing.cl");
EMBED(gpu_norms_source, "norms.cl");
EMBED(gpu_optimizers_source, "optimizers.cl");
EMBED(gpu_pools_source, "pools.cl");
EMBED(gpu_product_source, "product.cl");
EMBED(gpu_reduce_source, "reduce.cl");
EMBED(gpu_softmax_source, "softmax.cl");
EMBED(gpu_weights_source, "weights.cl");

extern const char gpu_dialect_source[], gpu_parameters_source[], gpu_scalars_source[],
    gpu_positions_source[], gpu_teams_source[];

const char *const gpu_helper_sources[] = {gpu_dialect_source, gpu_parameters_source,
                                          gpu_scalars_source, gpu_positions_source,
                                          gpu_teams_source,   NULL};

static void add_list(gpu_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t added = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    while (text->length + added >= text->capacity) {
        if (!zone_grow(text->zone, &text->letters, &text->capacity, 1)) {
            return;
        }
    }
    (void)vsnprintf(text->letters + text->length, added + 1, format, arguments);
    text->length += added;
}

void text_add(gpu_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_list(text, format, arguments);
    va_end(arguments);
}

const char *text_format(zone *zone, const char *format, ...) {
    gpu_text text = {.zone = zone};
    va_list arguments;
    va_start(arguments, format);
    add_list(&text, format, arguments);
    va_end(arguments);
    return text_of(&text);
}

const char *text_of(const gpu_text *text) {
    return text->length ? text->letters : "";
}
