/* A language model's files. The input is a GGUF file, or else one file of a folder whose others are
 * sound. Whatever opens must also build. */
#include <ferry/ferry.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* The first four start as links to a sound model. */
static const char *const names[] = {"config.json", "model.safetensors.index.json",
                                    "model-00001-of-00002.safetensors",
                                    "model-00002-of-00002.safetensors", "model.gguf"};
static char folder[] = "/tmp/ferry-fuzz-XXXXXX";
static char paths[5][96];

static void remove_folder(void) {
    for (size_t at = 0; at < 5; at++) {
        (void)unlink(paths[at]);
    }
    (void)rmdir(folder);
}

static void lay_out(size_t chosen, const uint8_t *bytes, size_t size) {
    static char *sound;
    if (!sound) {
        sound = realpath("tests/data/language/llama3", NULL);
        if (!sound || !mkdtemp(folder) || atexit(remove_folder) != 0) {
            abort();
        }
    }
    for (size_t at = 0; at < 5; at++) {
        char target[4096];
        (void)snprintf(paths[at], sizeof paths[at], "%s/%s", folder, names[at]);
        (void)snprintf(target, sizeof target, "%s/%s", sound, names[at]);
        (void)unlink(paths[at]);
        if (at != chosen && symlink(target, paths[at]) != 0) {
            abort();
        }
    }
    FILE *file = fopen(paths[chosen], "wxe");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) {
        abort();
    }
}

static void build(const ferry_model *model) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "fuzz");
    ferry_value ids = ferry_input(entry, "input_ids", FERRY_I32, FERRY_SHAPE(1, 3));
    (void)model->apply(model->context, entry, &ids, true);
    if (ferry_program_status(program, NULL) != FERRY_OK) {
        abort();
    }
    ferry_program_destroy(program);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    size_t chosen = size >= 4 && memcmp(bytes, "GGUF", 4) == 0 ? 4
                    : size >= 8 && bytes[7] == 0               ? 3
                    : memmem(bytes, size, "weight_map", 10)    ? 1
                                                               : 0;
    lay_out(chosen, bytes, size);
    ferry_language *language = NULL;
    ferry_error error = {FERRY_OK, ""};
    if (ferry_language_open(chosen == 4 ? paths[4] : folder, NULL, &language, &error) == FERRY_OK) {
        build(ferry_language_model(language));
    } else if (!*error.message) {
        abort();
    }
    ferry_language_close(language);
    return 0;
}
