/* llama_loss MODEL ADAPTER: prints llama.cpp's mean loss over the rows on standard input. A row is
 * its length, its ids, and then its labels, which line up with the ids. */
#include <llama.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LONGEST_ROW = 512
};

static void log_errors(enum ggml_log_level level, const char *text, void *context) {
    (void)context;
    (void)(level == GGML_LOG_LEVEL_ERROR && fputs(text, stderr));
}

static bool read_numbers(int32_t *numbers, int32_t count) {
    char word[16];
    while (count > 0 && scanf("%15s", word) == 1) {
        *numbers++ = (int32_t)strtol(word, NULL, 10);
        count--;
    }
    return count == 0;
}

static double cross_entropy(const float *logits, int32_t classes, int32_t label) {
    double sum = 0;
    for (int32_t at = 0; at < classes; at++) {
        sum += exp((double)logits[at] - logits[label]);
    }
    return log(sum);
}

/* NaN after a failure. */
static double mean_loss(struct llama_context *context, int32_t classes) {
    llama_batch batch = llama_batch_init(LONGEST_ROW, 0, 1);
    for (int32_t at = 0; at < LONGEST_ROW; at++) {
        batch.pos[at] = at;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = 0;
        batch.logits[at] = true;
    }
    double total = 0, counted = 0;
    for (int32_t labels[LONGEST_ROW] = {0}; read_numbers(&batch.n_tokens, 1);) {
        llama_memory_clear(llama_get_memory(context), true);
        if (batch.n_tokens > LONGEST_ROW || !read_numbers(batch.token, batch.n_tokens) ||
            !read_numbers(labels, batch.n_tokens) || llama_decode(context, batch) != 0) {
            total = NAN;
            break;
        }
        for (int32_t at = 1; at < batch.n_tokens; at++) {
            if (labels[at] >= 0) {
                total += cross_entropy(llama_get_logits_ith(context, at - 1), classes, labels[at]);
                counted++;
            }
        }
    }
    llama_batch_free(batch);
    return total / counted;
}

int main(int count, char **words) {
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model *model =
        count == 3 ? llama_model_load_from_file(words[1], llama_model_default_params()) : NULL;
    struct llama_adapter_lora *adapter = model ? llama_adapter_lora_init(model, words[2]) : NULL;
    /* By default it keeps keys and values in 16 bits, which would hide a small fault. */
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = LONGEST_ROW;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = adapter ? llama_init_from_model(model, settings) : NULL;
    if (!context || llama_set_adapters_lora(context, &adapter, 1, &(float){1}) != 0) {
        return EXIT_FAILURE;
    }
    printf("%.9f\n", mean_loss(context, llama_vocab_n_tokens(llama_model_get_vocab(model))));
    return EXIT_SUCCESS;
}
