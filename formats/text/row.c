#include "formats/text/row.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define FAIL_ROW(reader, ...) FAIL_LINE((reader)->lines, (reader)->error, __VA_ARGS__)
#define INSTEAD                                                                                    \
    "; write the chat out as 'prompt' and 'completion', or give 'input_ids' and 'labels'"

enum {
    /* How much more of a long row is decoded than its tokens can cover. */
    SPARE_BYTES = 1 << 18,
    LONGEST_SHOWN = 40
};

typedef enum key {
    MESSAGES,
    PROMPT,
    COMPLETION,
    TEXT,
    TOOLS,
    SYSTEM,
    POSITION_IDS,
    SEQ_LENGTHS,
    INPUT_IDS,
    LABELS,
    ATTENTION_MASK,
    COMPLETION_MASK,
    ASSISTANT_MASKS,
    KEYS
} key;

static const char *const key_names[KEYS] = {
    "messages",       "prompt",          "completion",     "text",      "tools",
    "system",         "position_ids",    "seq_lengths",    "input_ids", "labels",
    "attention_mask", "completion_mask", "assistant_masks"};

/* How much of a value a message shows. */
static int shown(json_reader value) {
    int size = value.end - value.at > LONGEST_SHOWN ? LONGEST_SHOWN : (int)(value.end - value.at);
    while (size && value.at + size < value.end && (value.at[size] & 0xc0) == 0x80) {
        size--;
    }
    return size;
}

static bool holds_something(json_reader value) {
    return json_kind(value) == '[' ? json_enter(&value, '[') && json_next(&value)
                                   : json_kind(value) && !json_is(value, "");
}

static ferry_status add_token(row_reader *reader, int32_t id, int32_t label) {
    if (reader->ids.count == reader->length) {
        reader->was_cut = true;
        return FERRY_OK;
    }
    return VECTOR_PUSH(&reader->zone, &reader->ids, id) &&
                   VECTOR_PUSH(&reader->zone, &reader->labels, label)
               ? FERRY_OK
               : FAIL_MEMORY(reader->error);
}

/* ---- Rows of ids ---- */

static bool read_integer(json_reader item, int64_t *number) {
    json_reader copy = item;
    if (json_read_count(&copy, number)) {
        return true;
    }
    bool is_bool = json_kind(item) == 't' || json_kind(item) == 'f';
    double real = json_kind(item) == 't';
    bool whole =
        is_bool || (json_read_real(&item, &real) && fabs(real) <= INT32_MAX && real == floor(real));
    *number = whole ? (int64_t)real : 0;
    return whole;
}

static ferry_status read_item(row_reader *reader, key key, json_reader *list, int64_t *number) {
    json_reader item = json_take(list);
    bool is_mask = key > LABELS, is_bool = json_kind(item) == 't' || json_kind(item) == 'f';
    int64_t end = is_mask ? 2 : reader->vocabulary;
    if (read_integer(item, number) && (is_mask || !is_bool) &&
        ((*number >= 0 && *number < end) || (key == LABELS && *number == IGNORED_LABEL))) {
        return FERRY_OK;
    }
    return FAIL_ROW(reader, "'%s' holds %.*s, which is not %sa whole number from 0 to %" PRId64,
                    key_names[key], shown(item), item.at, key == LABELS ? "-100 or " : "", end - 1);
}

/* As TRL marks the texts that it has packed into a row, and as `transformers` finds them. */
static bool is_packed(const json_reader *values) {
    json_reader list = values[SEQ_LENGTHS];
    if (json_kind(list) == '[' && json_enter(&list, '[') && json_next(&list)) {
        json_skip(&list);
        return json_next(&list);
    }
    list = values[POSITION_IDS];
    if (json_kind(values[ATTENTION_MASK]) || json_kind(list) != '[' || !json_enter(&list, '[')) {
        return false;
    }
    for (int64_t last = -1, position = 0; json_next(&list); last = position) {
        if (!read_integer(json_take(&list), &position) || (last >= 0 && position - 1 != last)) {
            return true;
        }
    }
    return false;
}

/* Padding, which `attention_mask` marks, is taken off both ends. */
static ferry_status read_ids(row_reader *reader, json_reader *values) {
    if (is_packed(values)) {
        return FAIL_ROW(reader, "by its 'seq_lengths' or 'position_ids', this row packs several "
                                "texts, which Ferry would read as one; give each a row of its own");
    }
    for (key key = INPUT_IDS; key < KEYS; key++) {
        if (!json_kind(values[key])) {
            values[key].at = NULL;
        } else if (!json_enter(&values[key], '[')) {
            return FAIL_ROW(reader, "'%s' must be a list of numbers", key_names[key]);
        }
    }
    for (bool ended = false;;) {
        bool more = json_next(&values[INPUT_IDS]);
        int64_t items[KEYS] = {[ATTENTION_MASK] = 1, [COMPLETION_MASK] = 1, [ASSISTANT_MASKS] = 1};
        for (key key = INPUT_IDS; key < KEYS; key++) {
            if (key != INPUT_IDS && values[key].at && json_next(&values[key]) != more) {
                return FAIL_ROW(reader, "'%s' is %s than 'input_ids', and must line up with it",
                                key_names[key], more ? "shorter" : "longer");
            }
            TRY(more && values[key].at ? read_item(reader, key, &values[key], &items[key])
                                       : FERRY_OK);
        }
        if (!more) {
            return FERRY_OK;
        }
        if (!items[ATTENTION_MASK]) {
            ended = reader->ids.count > 0;
            continue;
        }
        if (ended) {
            return FAIL_ROW(reader, "'attention_mask' has a 0 between its 1s; only padding at "
                                    "either end can be left out");
        }
        int64_t label = items[values[LABELS].at ? LABELS : INPUT_IDS];
        bool counts = items[COMPLETION_MASK] && items[ASSISTANT_MASKS];
        TRY(add_token(reader, (int32_t)items[INPUT_IDS], counts ? (int32_t)label : IGNORED_LABEL));
    }
}

/* ---- Rows of text ---- */

/* Puts in `words` as much of a string as the row has room for. */
static ferry_status decode(row_reader *reader, json_reader string) {
    size_t used = reader->text.size, size = (size_t)(string.end - string.at);
    size_t room = reader->left_some || used > reader->most_bytes ? 0 : reader->most_bytes - used;
    size_t most = size < room ? size : room;
    if (!VECTOR_RESERVE(&reader->zone, &reader->words, most)) {
        return FAIL_MEMORY(reader->error);
    }
    reader->left_some |=
        !json_copy_text(string, reader->words.items, most, &reader->words.count) || !room;
    return FERRY_OK;
}

static ferry_status write_string(row_reader *reader, const json_reader *values, key key) {
    if (json_kind(values[key]) != '"') {
        return FAIL_ROW(reader, "'%s' must be a string, and is %.*s", key_names[key],
                        shown(values[key]), values[key].at);
    }
    TRY(decode(reader, values[key]));
    draft_add(&reader->zone, &reader->text, reader->words.items, reader->words.count,
              key == PROMPT ? 0 : MARK_COUNTS);
    return FERRY_OK;
}

static ferry_status write_message(row_reader *reader, chat_writer *chat, json_reader message,
                                  size_t number, bool may_count) {
    enum {
        ROLE,
        CONTENT,
        CALLS,
        WEIGHT,
        COUNT
    };
    static const char *const names[COUNT] = {"role", "content", "tool_calls", "weight"};
    json_reader values[COUNT] = {{0}};
    if (json_enter(&message, '{')) {
        json_find_members(&message, names, COUNT, values);
    }
    if (holds_something(values[CALLS])) {
        return FAIL_ROW(
            reader, "message %zu has 'tool_calls', which Ferry does not lay out" INSTEAD, number);
    }
    if (json_kind(values[ROLE]) != '"' || json_kind(values[CONTENT]) != '"') {
        return FAIL_ROW(reader, "message %zu must be an object whose '%s' is a string", number,
                        names[json_kind(values[ROLE]) == '"' ? CONTENT : ROLE]);
    }
    chat_role role = 0;
    while (role < ROLE_COUNT && !json_is(values[ROLE], chat_role_names[role])) {
        role++;
    }
    if (role == ROLE_COUNT) {
        return FAIL_ROW(reader, "message %zu has the role %.*s, and not system, user or assistant",
                        number, shown(values[ROLE]), values[ROLE].at);
    }
    int64_t weight = 1;
    if (json_kind(values[WEIGHT]) &&
        (!read_integer(values[WEIGHT], &weight) || (weight | 1) != 1)) {
        return FAIL_ROW(reader, "message %zu has a 'weight' that is not 0 or 1", number);
    }
    if (!reader->left_some) {
        TRY(decode(reader, values[CONTENT]));
        /* A message that was cut short is not an empty one. */
        const char *unusual = chat->unusual;
        chat_add(chat, role, reader->words.items, reader->words.count,
                 may_count && weight && role == ROLE_ASSISTANT);
        chat->unusual = reader->left_some ? unusual : chat->unusual;
    }
    return FERRY_OK;
}

/* The messages under the keys from `first` to `last`. */
static ferry_status write_chat(row_reader *reader, const json_reader *values, key first, key last) {
    chat_writer chat = {&reader->tokenizer->chat, &reader->zone, .text = &reader->text};
    if (chat.format->refusal) {
        return FAIL_ROW(reader, "%s" INSTEAD, chat.format->refusal);
    }
    if (holds_something(values[TOOLS])) {
        return FAIL_ROW(reader, "this chat has 'tools', which Ferry does not lay out" INSTEAD);
    }
    size_t number = 0;
    for (key key = first; key <= last; key++) {
        json_reader list = values[key];
        if (!json_enter(&list, '[')) {
            return FAIL_ROW(reader, "'%s' must be a list of messages, and is %.*s", key_names[key],
                            shown(values[key]), values[key].at);
        }
        while (json_next(&list)) {
            json_reader message = json_take(&list);
            if (!number && holds_something(values[SYSTEM]) &&
                !json_is(json_member(message, "role"), "system")) {
                return FAIL_ROW(reader, "this row has a 'system' outside its messages; make that "
                                        "the first message, or take it out");
            }
            TRY(write_message(reader, &chat, message, ++number, key == last));
        }
    }
    if (number && !reader->left_some) {
        chat_close(&chat);
    }
    return chat.unusual ? FAIL_ROW(reader,
                                   "this chat has %s, which the model's template refuses or lays "
                                   "out in a way of its own" INSTEAD,
                                   chat.unusual)
                        : FERRY_OK;
}

/* Adds what the tokenizer puts around a text, and the end token, unless the text spells them. */
static void surround(ferry_tokenizer *tokenizer) {
    token_list *tokens = &tokenizer->tokens;
    const index_vector *before = &tokenizer->before;
    if (!tokens->ids.count) {
        return;
    }
    if (before->count &&
        (tokens->ids.count < before->count ||
         memcmp(tokens->ids.items, before->items, before->count * sizeof(int32_t)) != 0)) {
        tokenizer_add_before(tokenizer);
    }
    for (size_t index = 0; index <= tokenizer->after.count; index++) {
        int32_t id =
            index < tokenizer->after.count ? tokenizer->after.items[index] : tokenizer->end_id;
        if (id >= 0 &&
            (id != tokenizer->end_id || tokens->ids.items[tokens->ids.count - 1] != id)) {
            tokens_add(&tokenizer->zone, tokens, id, MARK_COUNTS);
        }
    }
}

/* The text under the keys from `first` to `last`, into the tokenizer's tokens. */
static ferry_status encode_text(row_reader *reader, const json_reader *values, key first,
                                key last) {
    ferry_tokenizer *tokenizer = reader->tokenizer;
    bool is_chat = first == MESSAGES || (first == PROMPT && json_kind(values[PROMPT]) == '[');
    size_t longest =
        tokenizer->model.longest < SPARE_BYTES ? tokenizer->model.longest : SPARE_BYTES;
    uint64_t most = SPARE_BYTES + (uint64_t)reader->length * longest;
    /* White space that is trimmed, or bytes with no token, may leave the start too few tokens. */
    do {
        reader->most_bytes = most < SIZE_MAX / 4 ? (size_t)most : SIZE_MAX / 4;
        most *= 4;
        reader->text.size = 0;
        reader->left_some = false;
        TRY(is_chat ? write_chat(reader, values, first, last) : FERRY_OK);
        for (key key = first; !is_chat && key <= last; key++) {
            TRY(write_string(reader, values, key));
        }
        if (reader->zone.failed) {
            return FAIL_MEMORY(reader->error);
        }
        TRY(tokenizer_encode(tokenizer, draft_passage(&reader->text), 2 * reader->length + 1,
                             reader->error));
    } while (reader->left_some && tokenizer->tokens.ids.count <= 2 * reader->length);
    if (!is_chat) {
        surround(tokenizer);
    }
    return tokenizer->zone.failed ? FAIL_MEMORY(reader->error) : FERRY_OK;
}

static ferry_status read_text(row_reader *reader, const json_reader *values, key first, key last) {
    if (!reader->tokenizer) {
        json_lines_error(reader->lines, reader->error,
                         "'%s' needs a tokenizer, and there is none; give 'input_ids' instead",
                         key_names[first]);
        return FAIL(reader->error, FERRY_ERROR_UNSUPPORTED, "%s", reader->error->message);
    }
    TRY(encode_text(reader, values, first, last));
    const token_list *tokens = &reader->tokenizer->tokens;
    for (size_t index = 0; index < tokens->ids.count && !reader->was_cut; index++) {
        int32_t id = tokens->ids.items[index];
        if (id >= reader->vocabulary) {
            return FAIL_ROW(reader, "%s gives the id %d, but the model has only %" PRId64 " tokens",
                            reader->tokenizer->path, (int)id, reader->vocabulary);
        }
        TRY(add_token(reader, id, tokens->marks.items[index] & MARK_COUNTS ? id : IGNORED_LABEL));
    }
    return FERRY_OK;
}

ferry_status row_read(row_reader *reader, json_reader row) {
    json_reader values[KEYS], members = row;
    json_find_members(&members, key_names, KEYS, values);
    reader->ids.count = reader->labels.count = 0;
    reader->was_cut = false;
    if (json_kind(values[INPUT_IDS])) {
        return read_ids(reader, values);
    }
    bool has_messages = json_kind(values[MESSAGES]), has_text = json_kind(values[TEXT]);
    bool has_prompt = json_kind(values[PROMPT]), has_completion = json_kind(values[COMPLETION]);
    bool has_pair = has_prompt && has_completion;
    if (has_messages + has_pair + has_text > 1) {
        return FAIL_ROW(reader, "this row has both '%s' and '%s'; keep only the one to train on",
                        key_names[has_messages ? MESSAGES : COMPLETION],
                        key_names[has_text ? TEXT : COMPLETION]);
    }
    if (has_messages || has_pair || has_text) {
        key last = has_messages ? MESSAGES : has_pair ? COMPLETION : TEXT;
        return read_text(reader, values, has_pair ? PROMPT : last, last);
    }
    if (has_prompt || has_completion) {
        return FAIL_ROW(reader, "this row has a '%s', and no '%s'",
                        key_names[has_prompt ? PROMPT : COMPLETION],
                        key_names[has_prompt ? COMPLETION : PROMPT]);
    }
    json_reader name = json_next(&row) ? json_take(&row) : (json_reader){row.at, row.at, NULL};
    return FAIL_ROW(reader,
                    "a row needs 'messages', or 'prompt' and 'completion', or 'text', or "
                    "'input_ids', with a value%s%.*s",
                    shown(name) ? "; this one's first key is " : "", shown(name), name.at);
}
