#include "cli/adapters.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static bool is_file_of_peft(const char *path) {
    const char *name = path && strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return name &&
           (!strcmp(name, "adapter_config.json") || !strcmp(name, "adapter_model.safetensors"));
}

const char *weights_file(const arguments *given) {
    const char *path = given->weights;
    struct stat found;
    return path && (is_file_of_peft(path) || (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) ||
                    (*path && path[strlen(path) - 1] == '/'))
               ? NULL
               : path;
}

const ferry_lora *adapters_options(const arguments *given, ferry_lora *lora) {
    *lora = FERRY_LORA(.rank = given->lora == NOT_GIVEN ? 0 : given->lora,
                       .alpha = given->lora_alpha == NOT_GIVEN ? 0 : given->lora_alpha,
                       .on = given->lora_on, .folder = weights_file(given) ? NULL : given->weights);
    return lora->rank || lora->folder ? lora : NULL;
}

bool has_adapters(const arguments *given) {
    ferry_lora lora;
    return adapters_options(given, &lora) != NULL;
}

bool writes_adapters(const arguments *given) {
    const char *suffix = given->output ? strrchr(given->output, '.') : NULL;
    return given->output && has_adapters(given) &&
           !(suffix && (!strcasecmp(suffix, ".safetensors") || !strcasecmp(suffix, ".onnx")));
}

ferry_status check_adapter_files(const arguments *given, ferry_error *error) {
    const char *written[] = {given->output, given->checkpoint, given->log, given->plot};
    for (size_t at = 0; at < sizeof written / sizeof *written; at++) {
        if (has_adapters(given) && is_file_of_peft(written[at])) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "%s is a name that an adapter's folder needs; give --output the folder "
                            "itself, and other flags other names",
                            written[at]);
        }
    }
    return FERRY_OK;
}

void print_adapters(const session *session) {
    int64_t weights = 0, least = INT64_MAX, most = 0;
    size_t count = 0;
    for (const ferry_adapter *at; (at = ferry_trainer_adapter(session->trainer, count)); count++) {
        weights += at->rank * (at->inputs + at->outputs);
        least = at->rank < least ? at->rank : least;
        most = at->rank > most ? at->rank : most;
    }
    if (count) {
        print("  adapters       %zu of rank %" PRId64 "%s, with %s weights\n", count, least,
              most > least ? format_words(" to %" PRId64, most).text : "",
              count_words((uint64_t)weights).text);
    }
}
