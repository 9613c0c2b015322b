/* The calls of ferry/language.h, which join a model's files to its network. */
#include "models/language/language.h"

#include "base/float_mode.h"
#include "formats/folder.h"
#include "formats/language/read.h"
#include "formats/tensors.h"
#include "models/language/decoder.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum {
    USUAL_BATCH = 4 /* a row has hundreds of tokens */
};

/* A checkpoint knows the tensors by their shapes and contents. This name adds the settings that
 * those do not show, in few enough digits to be the same on every machine. */
static const char *identity(const language_layout *layout, zone *zone) {
    const ferry_language_info *info = &layout->info;
    double spread = 0;
    for (int64_t pair = 0; pair < info->head_width / 2; pair++) {
        spread -= log(fmax(fabs((double)layout->frequencies[pair]), 1e-30));
    }
    json_text epsilon = {0};
    json_put_float(zone, &epsilon, (float)layout->epsilon);
    return zone_format(
        zone, "%s of %" PRId64 " layers, %" PRId64 " heads, epsilon %.*s and rotation %.0f:%.0f",
        info->architecture, info->layers, info->heads, (int)epsilon.count,
        epsilon.items ? epsilon.items : "", spread * 100, layout->rotary_gain * 1e4);
}

static void list_companions(ferry_language *language) {
    static const char *const names[] = {FOLDER_CONFIG,       "generation_config.json",
                                        "tokenizer.json",    "tokenizer_config.json",
                                        "tokenizer.model",   "vocab.json",
                                        "merges.txt",        "special_tokens_map.json",
                                        "added_tokens.json", "chat_template.jinja",
                                        "chat_template.json"};
    for (size_t at = 0; language->layout.config && at < COUNT_OF(names); at++) {
        const char *path = path_join(&language->zone, language->layout.info.path, names[at]);
        if (path && access(path, F_OK) == 0) {
            (void)VECTOR_PUSH(&language->zone, &language->companions, path);
        }
    }
}

static ferry_status load(ferry_language *language, const char *path, ferry_error *error) {
    language_layout *layout = &language->layout;
    TRY(language_read(path, &language->zone, layout, error));
    list_companions(language);
    language->input = (ferry_model_input){"input_ids", FERRY_I32, FERRY_SHAPE(-1), 0,
                                          (double)layout->info.vocabulary};
    language->model =
        FERRY_MODEL(.name = identity(layout, &language->zone), .inputs = &language->input,
                    .input_count = 1, .apply = decoder_apply, .context = layout,
                    .ignores_padding = true, .usual_batch = USUAL_BATCH);
    return language->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status ferry_language_open(const char *path, const ferry_hooks *hooks,
                                 ferry_language **language, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    TRY(NOT_NULL(language, error));
    *language = NULL;
    TRY(NOT_NULL(path, error));
    ferry_hooks copied;
    TRY(hooks_read(hooks, &copied, error));
    ferry_language *made = heap_allocate_zeroed(&copied, 1, sizeof *made);
    if (!made) {
        return FAIL_MEMORY(error);
    }
    made->hooks = copied;
    made->zone.hooks = &made->hooks;
    ferry_status status = load(made, path, error);
    if (status != FERRY_OK) {
        ferry_language_close(made);
        return status;
    }
    *language = made;
    return FERRY_OK;
}

void ferry_language_close(ferry_language *language) {
    if (language) {
        ferry_hooks hooks = language->hooks;
        ferry_tensors_close(language->layout.tensors);
        zone_release(&language->zone);
        heap_free(&hooks, language);
    }
}

const ferry_model *ferry_language_model(const ferry_language *language) {
    return language ? &language->model : NULL;
}

const ferry_language_info *ferry_language_describe(const ferry_language *language) {
    return language ? &language->layout.info : NULL;
}

const char *ferry_language_file(const ferry_language *language, size_t index) {
    if (!language) {
        return NULL;
    }
    const ferry_tensors *tensors = language->layout.tensors;
    if (index < tensors->files.count) {
        return tensors->files.items[index]->path;
    }
    index -= tensors->files.count;
    return index < language->companions.count    ? language->companions.items[index]
           : index == language->companions.count ? tensors->shard_index
                                                 : NULL;
}
