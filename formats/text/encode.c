/* From text to ids, by the steps of Hugging Face's `tokenizers`. */
#include "formats/encoding.h"
#include "formats/text/tokenizer.h"

#include <string.h>

static bool wants_more(const ferry_tokenizer *tokenizer) {
    return tokenizer->tokens.ids.count < tokenizer->enough && !tokenizer->zone.failed;
}

static void encode_piece(ferry_tokenizer *tokenizer, passage piece, size_t stage) {
    zone *zone = &tokenizer->zone;
    if (!piece.size || !wants_more(tokenizer)) {
        return;
    }
    if (stage == tokenizer->stage_count) {
        bpe_encode(zone, &tokenizer->model, piece, &tokenizer->tokens);
        return;
    }
    if (tokenizer->adds_space && stage + 1 == tokenizer->stage_count && *piece.bytes != ' ') {
        tokenizer->spaced.size = 0;
        draft_add(zone, &tokenizer->spaced, " ", 1, *piece.marks);
        draft_add(zone, &tokenizer->spaced, piece.bytes, piece.size, 0);
        if (zone->failed) {
            return;
        }
        memcpy(tokenizer->spaced.marks + 1, piece.marks, piece.size);
        piece = draft_passage(&tokenizer->spaced);
    }
    pattern *pattern = tokenizer->stages[stage].pattern;
    for (size_t at = 0; at < piece.size && wants_more(tokenizer);) {
        size_t start = piece.size, end = piece.size;
        if (pattern && !pattern_find(pattern, piece.bytes, piece.size, at, &start, &end)) {
            zone->failed = true;
        }
        encode_piece(tokenizer, passage_part(piece, at, start), stage + 1);
        encode_piece(tokenizer, passage_part(piece, start, end), stage + 1);
        at = end;
    }
}

/* Takes out one set's tokens, and gives what lies between them to `encode_rest`. */
static void encode_added(ferry_tokenizer *tokenizer, const added_set *set, passage text,
                         void (*encode_rest)(ferry_tokenizer *, passage)) {
    size_t done = 0, start = 0, end = 0;
    while (wants_more(tokenizer)) {
        const added_token *token = added_search(set, text, end, &start, &end);
        if (!token) {
            encode_rest(tokenizer, passage_part(text, done, text.size));
            return;
        }
        size_t first = start > done ? start : done;
        if (token->strips_left) {
            first -= trailing_space(text.bytes + done, first - done, UNICODE_SPACE);
        }
        encode_rest(tokenizer, passage_part(text, done, first));
        tokens_add(&tokenizer->zone, &tokenizer->tokens, token->id,
                   passage_marks(passage_part(text, start, end)));
        done = token->strips_right && done > end ? done : end;
        if (token->strips_right) {
            done += leading_space(text.bytes + done, text.size - done, UNICODE_SPACE);
        }
    }
}

static void encode_words(ferry_tokenizer *tokenizer, passage text) {
    encode_piece(tokenizer, text, 0);
}

static void encode_composed(ferry_tokenizer *tokenizer, passage text) {
    if (tokenizer->composes) {
        text = compose(&tokenizer->zone, &tokenizer->composer, text);
    }
    encode_added(tokenizer, &tokenizer->added_composed, text, encode_words);
}

ferry_status tokenizer_encode(ferry_tokenizer *tokenizer, passage text, size_t enough,
                              ferry_error *error) {
    tokenizer->tokens.ids.count = tokenizer->tokens.marks.count = 0;
    tokenizer->enough = enough;
    encode_added(tokenizer, &tokenizer->added, text, encode_composed);
    zone_trim(&tokenizer->zone);
    return tokenizer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

void tokenizer_add_before(ferry_tokenizer *tokenizer) {
    token_list *tokens = &tokenizer->tokens;
    size_t count = tokens->ids.count, added = tokenizer->before.count;
    for (size_t index = 0; index < added; index++) {
        tokens_add(&tokenizer->zone, tokens, 0, 0);
    }
    if (added && !tokenizer->zone.failed) {
        memmove(tokens->ids.items + added, tokens->ids.items, count * sizeof(int32_t));
        memmove(tokens->marks.items + added, tokens->marks.items, count);
        memcpy(tokens->ids.items, tokenizer->before.items, added * sizeof(int32_t));
        memset(tokens->marks.items, 0, added);
    }
}

ferry_status ferry_tokenizer_encode(ferry_tokenizer *tokenizer, const char *text, size_t size,
                                    unsigned flags, const int32_t **ids, size_t *count,
                                    ferry_error *error) {
    TRY(NOT_NULL(ids, error));
    TRY(NOT_NULL(count, error));
    *ids = NULL;
    *count = 0;
    TRY(NOT_NULL(tokenizer, error));
    TRY(LIST_NOT_NULL(text, size, error));
    if (flags & ~(unsigned)(FERRY_ENCODE_BARE | FERRY_ENCODE_LITERAL)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%u is not a sum of FERRY_ENCODE_ flags", flags);
    }
    size_t valid = utf8_span(text, size);
    if (valid < size) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the text is not UTF-8, at byte %zu", valid);
    }
    zone *zone = &tokenizer->zone;
    zone->failed = false;
    tokenizer->given.size = 0;
    draft_add(zone, &tokenizer->given, text, size, flags & FERRY_ENCODE_LITERAL ? MARK_LITERAL : 0);
    TRY(tokenizer_encode(tokenizer, draft_passage(&tokenizer->given), SIZE_MAX, error));
    if (!(flags & FERRY_ENCODE_BARE)) {
        tokenizer_add_before(tokenizer);
        for (size_t index = 0; index < tokenizer->after.count; index++) {
            tokens_add(zone, &tokenizer->tokens, tokenizer->after.items[index], 0);
        }
    }
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    *ids = tokenizer->tokens.ids.items;
    *count = tokenizer->tokens.ids.count;
    return FERRY_OK;
}
