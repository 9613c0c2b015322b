#include "cli/language.h"

#include "cli/adapters.h"
#include "cli/job.h"
#include "cli/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum {
    USUAL_LENGTH = 256
};

/* Ollama keeps GGUF files under names with no suffix. */
static bool starts_as_gguf(const char *path) {
    char magic[4] = "";
    FILE *file = fopen(path, "re");
    bool found = file && fread(magic, sizeof magic, 1, file) == 1 && !memcmp(magic, "GGUF", 4);
    if (file) {
        (void)fclose(file);
    }
    return found;
}

static bool has_suffix(const char *path, const char *suffix) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

bool is_language_model(const char *model) {
    if (!model || builtin_find(model)) {
        return false;
    }
    if (has_suffix(model, ".gguf") || has_suffix(model, ".json") ||
        has_suffix(model, ".safetensors")) {
        return true;
    }
    struct stat found;
    return stat(model, &found) == 0 &&
           (S_ISDIR(found.st_mode) || (S_ISREG(found.st_mode) && starts_as_gguf(model)));
}

bool writes_language_folder(const arguments *given) {
    return given->output && is_language_model(given->model) && !has_adapters(given) &&
           !has_suffix(given->output, ".safetensors");
}

static bool is_in_model_folder(const arguments *given, const char *path, const char *name) {
    const char *last = path && strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    char folder[PATH_MAX];
    return last && strcmp(last, name) == 0 &&
           snprintf(folder, sizeof folder, "%.*s.", (int)(last - path), path) < PATH_MAX &&
           same_file(folder, given->model);
}

/* Files beside a model can change what it is. */
static ferry_status check_neighbours(const arguments *given, ferry_error *error) {
    const char *written[] = {given->output, given->checkpoint};
    for (size_t at = 0; at < sizeof written / sizeof *written; at++) {
        if (is_in_model_folder(given, written[at], "model.safetensors")) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "%s would take the place of the model's weights; write to another file",
                            written[at]);
        }
    }
    char config[PATH_MAX];
    if (!given->weights &&
        snprintf(config, sizeof config, "%s/adapter_config.json", given->model) < PATH_MAX &&
        access(config, F_OK) == 0) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "%s holds an adapter too, which transformers would apply; give the folder "
                        "to --weights as well to go on from it, or move adapter_config.json away",
                        given->model);
    }
    return FERRY_OK;
}

static ferry_status check_output(const session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    bool whole = writes_language_folder(given);
    if (given->output &&
        (has_suffix(given->output, ".onnx") || (whole && has_suffix(given->output, ".gguf")))) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "for a language model, --output takes a folder or a .safetensors file, or "
                        "with --lora a "
                        ".gguf file, and not %s",
                        given->output);
    }
    return whole && given->command == COMMAND_TRAIN && is_leader(given)
               ? ferry_language_save(session->language, NULL, given->output, error)
               : FERRY_OK;
}

static ferry_status check_flags(const session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    const struct {
        bool given;
        const char *flag;
    } foreign[] = {{given->labels || given->test_labels || given->label_column,
                    "file or column of labels: they come from its rows of JSON Lines"},
                   {given->classes != NOT_GIVEN, "--classes"},
                   {given->classes_from_one, "--classes-from-one"},
                   {given->class_axis != NOT_GIVEN, "--class-axis"},
                   {given->train_from != NULL, "--train-from"},
                   {given->loss_input != NULL, "--loss-input"},
                   {given->loss != NOT_GIVEN && given->loss != FERRY_LOSS_CROSS_ENTROPY,
                    "--loss other than cross_entropy"}};
    for (size_t at = 0; at < sizeof foreign / sizeof *foreign; at++) {
        if (foreign[at].given) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "a language model takes no %s",
                            foreign[at].flag);
        }
    }
    bool is_gguf = ferry_language_describe(session->language)->is_gguf;
    if (is_gguf && (given->train || !has_adapters(given))) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "the weights of a GGUF file do not train; give %s, such as --lora 8",
                        given->train ? "no --train, but only adapters" : "it adapters");
    }
    if (given->command == COMMAND_TRAIN && given->data.count == 0) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "training %s needs --data, a JSON Lines file of chats or texts",
                        given->model);
    }
    return FERRY_OK;
}

ferry_status language_open(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    PASS_UP(ferry_language_open(given->model, job_hooks(given), &session->language, error));
    PASS_UP(check_flags(session, error));
    PASS_UP(check_neighbours(given, error));
    PASS_UP(check_output(session, error));
    sized_model *sized = &session->sized;
    sized->model = *ferry_language_model(session->language);
    sized->inputs[0] = sized->model.inputs[0];
    sized->model.inputs = sized->inputs;
    if (given->data.count == 0) {
        sized->inputs[0].shape.dims[0] = given->length == NOT_GIVEN ? USUAL_LENGTH : given->length;
    }
    return FERRY_OK;
}

/* ---- Speed ---- */

#define KEPT_RATES(meter) (sizeof(meter)->rates / sizeof *(meter)->rates)

void token_meter_add(token_meter *meter, int64_t tokens) {
    uint64_t now = uv_hrtime();
    if (tokens) {
        meter->rates[meter->count++ % KEPT_RATES(meter)] =
            (float)((double)tokens * 1e9 / (double)(now - meter->last));
    }
    meter->last = now;
}

static int compare_rates(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

double token_meter_median(const token_meter *meter) {
    token_meter sorted = *meter;
    size_t count = meter->count < KEPT_RATES(meter) ? meter->count : KEPT_RATES(meter);
    qsort(sorted.rates, count, sizeof *sorted.rates, compare_rates);
    return count ? ((double)sorted.rates[(count - 1) / 2] + sorted.rates[count / 2]) / 2 : NAN;
}

json_t *with_language_keys(const session *session, json_t *result, double token_rate) {
    if (session->language &&
        json_object_update_new(result, json_pack("{s:o, s:o, s:o}", "tokens_per_second",
                                                 json_number(token_rate), "data",
                                                 json_text_counts(&session->data), "test_data",
                                                 json_text_counts(&session->test))) != 0) {
        json_decref(result);
        return NULL;
    }
    return result;
}
