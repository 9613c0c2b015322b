/* The inside of a ferry_tokenizer, which each format's reader fills in. Text passes through it in
 * the order of the fields. */
#ifndef FERRY_FORMATS_TEXT_TOKENIZER_H
#define FERRY_FORMATS_TEXT_TOKENIZER_H

#include "formats/file.h"
#include "formats/text/added.h"
#include "formats/text/bpe.h"
#include "formats/text/chat.h"
#include "formats/text/pattern.h"
#include "formats/text/unicode.h"

#include <ferry/text.h>

enum {
    MOST_STAGES = 4,
    MOST_TOKENS = 1 << 24,
    MOST_TOKENIZER_BYTES = 1 << 28
};

struct ferry_tokenizer {
    ferry_hooks hooks;
    zone zone;
    const char *path;

    added_set added;
    bool composes;
    added_set added_composed;
    /* Each cuts the pieces that the one before gave, and keeps matches and what lies between. */
    struct stage {
        pattern_kind kind;
        pattern *pattern;
    } stages[MOST_STAGES];
    size_t stage_count;
    bool adds_space; /* the last stage puts one before each piece that has none */
    bpe model;
    index_vector before, after; /* the ids that go around a text */

    int32_t end_id;     /* EOS, or -1 */
    int64_t vocabulary; /* one more than the greatest id */
    chat_format chat;

    /* Room to work in. */
    draft given, spaced;
    composer composer;
    token_list tokens;
    size_t enough;
};

/* A tokenizer with no tokens yet. */
ferry_status tokenizer_create(const char *path, const ferry_hooks *hooks, ferry_tokenizer **made,
                              ferry_error *error);

/* A reader may leave a lack of memory to show in the tokenizer's zone. */
ferry_status tokenizer_read_json(ferry_tokenizer *tokenizer, source *file, ferry_error *error);
/* The template and the special tokens, from the files beside tokenizer.json. */
ferry_status tokenizer_read_folder(ferry_tokenizer *tokenizer, const char *folder,
                                   ferry_error *error);
ferry_status tokenizer_read_gguf(ferry_tokenizer *tokenizer, const source *file,
                                 ferry_error *error);
/* Follows the readers. */
ferry_status tokenizer_finish(ferry_tokenizer *tokenizer, ferry_error *error);

/* For the readers. */
ferry_status tokenizer_add(ferry_tokenizer *tokenizer, const char *spelling, size_t size,
                           added_token token, bool after_composing, ferry_error *error);
added_token *tokenizer_find_added(ferry_tokenizer *tokenizer, const char *spelling, size_t size);
ferry_status tokenizer_set_template(ferry_tokenizer *tokenizer, const chat_template *template,
                                    ferry_error *error);

/* Makes `tokenizer->tokens` those of the text, with none around them. It may stop once there are
 * `enough`. */
ferry_status tokenizer_encode(ferry_tokenizer *tokenizer, passage text, size_t enough,
                              ferry_error *error);
/* Puts `before` in front of those tokens. A lack of memory shows in the zone. */
void tokenizer_add_before(ferry_tokenizer *tokenizer);

/* ferry_text_open for a source, which it may replace. */
ferry_status text_read(source *file, ferry_tokenizer *tokenizer, const ferry_text_options *options,
                       ferry_array *array, ferry_text_counts *counts, ferry_error *error);

#endif
