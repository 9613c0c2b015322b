/* What a Hugging Face folder says of its tokenizer outside tokenizer.json. Where two files give the
 * same thing, the one that `transformers` prefers is read first. */
#include "formats/folder.h"
#include "formats/text/tokenizer.h"

#include <string.h>

enum {
    MOST_BYTES = 1 << 25
};

typedef struct reading {
    ferry_tokenizer *tokenizer;
    const char *folder;
    zone scratch;
    chat_template template;
    ferry_error *error;
} reading;

static ferry_status read_template(reading *reading, const char *path) {
    static const char mark[] = "\xef\xbb\xbf";
    char *text = NULL;
    size_t size = 0;
    TRY(file_read_small(path, MOST_BYTES, &reading->scratch, &text, &size, reading->error));
    reading->template.text = text + (strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0);
    return FERRY_OK;
}

static void keep_string(reading *reading, json_reader value, const char **string) {
    if (!*string && json_kind(value) == '"') {
        *string = json_read_string(&value, &reading->scratch);
    }
}

/* A special token is its spelling, or an object with that as its content. */
static void keep_token(reading *reading, json_reader token, const char **spelling) {
    keep_string(reading, token, spelling);
    keep_string(reading, json_member(token, "content"), spelling);
}

static ferry_status read_settings(reading *reading, const char *path) {
    json_reader object;
    TRY(json_file_read(path, MOST_BYTES, &reading->scratch, &object, reading->error));
    keep_token(reading, json_member(object, "bos_token"), &reading->template.bos_token);
    keep_token(reading, json_member(object, "eos_token"), &reading->template.eos_token);
    json_reader templates = json_member(object, "chat_template");
    keep_string(reading, templates, &reading->template.text);
    if (json_kind(templates) == '[' && json_enter(&templates, '[')) {
        while (json_next(&templates)) {
            json_reader item = json_take(&templates);
            if (json_is(json_member(item, "name"), "default")) {
                keep_string(reading, json_member(item, "template"), &reading->template.text);
            }
        }
    }
    return FERRY_OK;
}

/* GPT-2's folder names its end token only by the id in the model's settings. */
static ferry_status read_end_id(reading *reading, const char *path) {
    json_reader object;
    TRY(json_file_read(path, MOST_BYTES, &reading->scratch, &object, reading->error));
    json_reader value = json_member(object, "eos_token_id");
    int64_t id = 0;
    if (json_kind(value) && json_read_count(&value, &id) && id < MOST_TOKENS) {
        reading->tokenizer->end_id = (int32_t)id;
    }
    return FERRY_OK;
}

/* Any of the files may be missing. */
static ferry_status read_file(reading *reading, const char *name,
                              ferry_status (*read)(struct reading *, const char *)) {
    const char *path = path_join(&reading->scratch, reading->folder, name);
    return path && folder_has(reading->folder, name) ? read(reading, path) : FERRY_OK;
}

static ferry_status read_files(reading *reading) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    TRY(read_file(reading, "chat_template.jinja", read_template));
    TRY(read_file(reading, "tokenizer_config.json", read_settings));
    TRY(read_file(reading, "special_tokens_map.json", read_settings));
    const char *end = reading->template.eos_token;
    if (end) {
        const added_token *token = tokenizer_find_added(tokenizer, end, strlen(end));
        tokenizer->end_id = token ? token->id : bpe_find(&tokenizer->model, end, strlen(end));
    }
    if (tokenizer->end_id < 0) {
        TRY(read_file(reading, "config.json", read_end_id));
    }
    return reading->template.text
               ? tokenizer_set_template(tokenizer, &reading->template, reading->error)
               : FERRY_OK;
}

ferry_status tokenizer_read_folder(ferry_tokenizer *tokenizer, const char *folder,
                                   ferry_error *error) {
    reading reading = {tokenizer, folder, {.hooks = &tokenizer->hooks}, .error = error};
    ferry_status status = read_files(&reading);
    if (reading.scratch.failed) {
        status = FAIL_MEMORY(error);
    }
    zone_release(&reading.scratch);
    return status;
}
