/* A tokenizer's life, and what its readers share. */
#include "formats/text/tokenizer.h"

#include "formats/encoding.h"
#include "formats/folder.h"
#include "formats/gguf.h"

#include <string.h>

ferry_status tokenizer_create(const char *path, const ferry_hooks *hooks, ferry_tokenizer **made,
                              ferry_error *error) {
    ferry_hooks copy;
    TRY(hooks_read(hooks, &copy, error));
    ferry_tokenizer *tokenizer = heap_allocate_zeroed(&copy, 1, sizeof *tokenizer);
    if (!tokenizer) {
        return FAIL_MEMORY(error);
    }
    tokenizer->hooks = copy;
    tokenizer->zone.hooks = &tokenizer->hooks;
    tokenizer->end_id = -1;
    tokenizer->chat.refusal = "the model has no chat template";
    tokenizer->path = zone_string(&tokenizer->zone, path);
    if (!tokenizer->path) {
        ferry_tokenizer_destroy(tokenizer);
        return FAIL_MEMORY(error);
    }
    *made = tokenizer;
    return FERRY_OK;
}

void ferry_tokenizer_destroy(ferry_tokenizer *tokenizer) {
    if (!tokenizer) {
        return;
    }
    for (size_t index = 0; index < tokenizer->stage_count; index++) {
        pattern_destroy(tokenizer->stages[index].pattern);
    }
    ferry_hooks hooks = tokenizer->hooks;
    zone_release(&tokenizer->zone);
    heap_free(&hooks, tokenizer);
}

ferry_status tokenizer_add(ferry_tokenizer *tokenizer, const char *spelling, size_t size,
                           added_token token, bool after_composing, ferry_error *error) {
    zone *zone = &tokenizer->zone;
    if (size > LONGEST_ADDED || utf8_span(spelling, size) < size) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s: the added token with the id %d is over %d bytes long, or is not UTF-8",
                    tokenizer->path, (int)token.id, LONGEST_ADDED);
    }
    tokenizer->given.size = 0;
    draft_add(zone, &tokenizer->given, spelling, size, 0);
    passage text = draft_passage(&tokenizer->given);
    if (after_composing && tokenizer->composes) {
        text = compose(zone, &tokenizer->composer, text);
    }
    added_put(zone, after_composing ? &tokenizer->added_composed : &tokenizer->added, text.bytes,
              text.size, token);
    if (token.id >= tokenizer->vocabulary) {
        tokenizer->vocabulary = token.id + 1;
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

added_token *tokenizer_find_added(ferry_tokenizer *tokenizer, const char *spelling, size_t size) {
    added_token *token = added_lookup(&tokenizer->added, spelling, size);
    return token ? token : added_lookup(&tokenizer->added_composed, spelling, size);
}

ferry_status tokenizer_set_template(ferry_tokenizer *tokenizer, const chat_template *template,
                                    ferry_error *error) {
    chat_format *chat = &tokenizer->chat;
    TRY(chat_recognise(&tokenizer->zone, template, chat, error));
    for (size_t index = 0; !chat->refusal && chat->family->markers[index]; index++) {
        const char *marker = chat->family->markers[index];
        added_token *token = tokenizer_find_added(tokenizer, marker, strlen(marker));
        if (token) {
            token->special = true; /* or a message could end its own turn */
        } else {
            chat->refusal = zone_format(&tokenizer->zone,
                                        "the model's chat template writes %s, which is not one of "
                                        "its tokenizer's added tokens",
                                        marker);
        }
    }
    return tokenizer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status tokenizer_finish(ferry_tokenizer *tokenizer, ferry_error *error) {
    for (size_t index = 0; index < tokenizer->model.tokens.count; index++) {
        int32_t id = tokenizer->model.tokens.items[index].id;
        tokenizer->vocabulary = id < tokenizer->vocabulary ? tokenizer->vocabulary : id + 1;
    }
    for (size_t index = 0; index < tokenizer->stage_count; index++) {
        struct stage *stage = &tokenizer->stages[index];
        if (stage->kind != PATTERN_NONE) {
            TRY(pattern_create(stage->kind, &tokenizer->hooks, tokenizer->path, &stage->pattern,
                               error));
        }
    }
    return FERRY_OK;
}

static ferry_status read_files(ferry_tokenizer *tokenizer, ferry_error *error) {
    zone *zone = &tokenizer->zone;
    const char *folder = tokenizer->path;
    if (path_is_folder(folder)) {
        if (!folder_has(folder, "tokenizer.json")) {
            return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s has no tokenizer.json", folder);
        }
        tokenizer->path = path_join(zone, folder, "tokenizer.json");
    } else {
        const char *slash = strrchr(folder, '/');
        folder = slash ? zone_format(zone, "%.*s", (int)(slash - folder), folder) : ".";
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    source file;
    TRY(source_open(tokenizer->path, &tokenizer->hooks, &file, error));
    bool is_gguf = gguf_recognises(&file);
    ferry_status status = is_gguf ? tokenizer_read_gguf(tokenizer, &file, error)
                                  : tokenizer_read_json(tokenizer, &file, error);
    source_close(&file);
    return status != FERRY_OK || is_gguf ? status : tokenizer_read_folder(tokenizer, folder, error);
}

ferry_status ferry_tokenizer_open(const char *path, const ferry_hooks *hooks,
                                  ferry_tokenizer **tokenizer, ferry_error *error) {
    TRY(NOT_NULL(tokenizer, error));
    *tokenizer = NULL;
    TRY(NOT_NULL(path, error));
    ferry_tokenizer *made = NULL;
    TRY(tokenizer_create(path, hooks, &made, error));
    ferry_status status = read_files(made, error);
    if (made->zone.failed) {
        status = FAIL_MEMORY(error);
    }
    status = status == FERRY_OK ? tokenizer_finish(made, error) : status;
    if (status != FERRY_OK) {
        ferry_tokenizer_destroy(made);
        return status;
    }
    *tokenizer = made;
    return FERRY_OK;
}
