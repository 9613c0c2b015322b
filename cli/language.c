#include "cli/language.h"

#include "cli/adapters.h"
#include "cli/job.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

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

bool is_language_model(const char *model) {
    if (!model || builtin_find(model)) {
        return false;
    }
    const char *suffix = strrchr(model, '.');
    if (suffix && (!strcasecmp(suffix, ".gguf") || !strcasecmp(suffix, ".json") ||
                   !strcasecmp(suffix, ".safetensors"))) {
        return true;
    }
    struct stat found;
    return stat(model, &found) == 0 &&
           (S_ISDIR(found.st_mode) || (S_ISREG(found.st_mode) && starts_as_gguf(model)));
}

static ferry_status check_flags(const session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    const struct {
        bool given;
        const char *flag;
    } foreign[] = {{given->classes != NOT_GIVEN, "--classes"},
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
    sized_model *sized = &session->sized;
    sized->model = *ferry_language_model(session->language);
    sized->inputs[0] = sized->model.inputs[0];
    sized->model.inputs = sized->inputs;
    if (given->data.count == 0) {
        sized->inputs[0].shape.dims[0] = given->length == NOT_GIVEN ? USUAL_LENGTH : given->length;
    }
    return FERRY_OK;
}
