/* Hugging Face's tokenizer.json. */
#include "formats/encoding.h"
#include "formats/json.h"
#include "formats/mistaken.h"
#include "formats/text/tokenizer.h"

#include <string.h>

enum {
    LONGEST_SHOWN = 160
};

typedef struct reading {
    ferry_tokenizer *tokenizer;
    zone scratch;
    VECTOR(char) text; /* the strings that were last decoded */
    bool has_byte_level;
    ferry_error *error;
} reading;

/* The value as the file has it, or its "type" if it has one. */
static ferry_status refuse(const reading *reading, const char *part, json_reader value) {
    json_reader type = json_member(value, "type");
    value = json_kind(type) ? type : value;
    int size = value.end - value.at > LONGEST_SHOWN ? LONGEST_SHOWN : (int)(value.end - value.at);
    return FAIL(reading->error, FERRY_ERROR_UNSUPPORTED,
                "%s: its %s is %.*s, which Ferry lacks; it has the byte-level BPE of GPT-2, "
                "SmolLM2, Llama 3 and Qwen2",
                reading->tokenizer->path, part, size ? size : 4, size ? value.at : "null");
}

static ferry_status damaged(const reading *reading, const char *what) {
    return FAIL(reading->error, FERRY_ERROR_FILE, "%s is damaged: %s", reading->tokenizer->path,
                what);
}

static bool has_type(json_reader object, const char *type) {
    return json_is(json_member(object, "type"), type);
}

static bool flag_of(json_reader object, const char *name, bool usual) {
    char kind = json_kind(json_member(object, name));
    return kind ? kind == 't' : usual;
}

static bool enter(json_reader *value, char bracket) {
    return json_kind(*value) == bracket && json_enter(value, bracket);
}

/* Appends a string to `text`. */
static bool decode(reading *reading, json_reader string) {
    size_t most = (size_t)(string.end - string.at), size = 0, start = reading->text.count;
    bool whole = VECTOR_RESERVE(&reading->scratch, &reading->text, start + most) &&
                 json_copy_text(string, reading->text.items + start, most, &size);
    reading->text.count += size;
    return whole;
}

static bool decode_alone(reading *reading, json_reader string) {
    reading->text.count = 0;
    return decode(reading, string);
}

static bool read_id(json_reader *reader, int32_t *id) {
    int64_t count = 0;
    bool fits = json_read_count(reader, &count) && count < MOST_TOKENS;
    *id = (int32_t)count;
    return fits;
}

/* Gives `read` the step, or each of a Sequence's, which it has under `key`. */
static ferry_status read_steps(reading *reading, json_reader step, const char *key,
                               ferry_status (*read)(struct reading *, json_reader)) {
    if (!has_type(step, "Sequence")) {
        return json_kind(step) ? read(reading, step) : FERRY_OK;
    }
    json_reader steps = json_member(step, key);
    if (!enter(&steps, '[')) {
        return damaged(reading, "a Sequence has no list");
    }
    while (json_next(&steps)) {
        TRY(read_steps(reading, json_take(&steps), key, read));
    }
    return FERRY_OK;
}

static ferry_status read_normalizer(reading *reading, json_reader step) {
    reading->tokenizer->composes = true;
    return has_type(step, "NFC") ? FERRY_OK : refuse(reading, "normalizer", step);
}

#define AS_WRITTEN(REPEATS)                                                                        \
    WORDS_OF_LLAMA3("\\p{L}", "\\p{N}", "\\s", "\\p{L}", "\\p{N}" REPEATS, "\\s", "\\S")

static ferry_status read_split(reading *reading, json_reader step, pattern_kind *kind) {
    json_reader pattern = json_member(step, "pattern"), regex = json_member(pattern, "Regex");
    json_reader behavior = json_member(step, "behavior");
    *kind = json_is(regex, AS_WRITTEN("{1,3}")) ? PATTERN_LLAMA3
            : json_is(regex, AS_WRITTEN(""))    ? PATTERN_QWEN2
                                                : PATTERN_NONE;
    if (*kind == PATTERN_NONE) {
        return refuse(reading, "pre_tokenizer's pattern", json_kind(regex) ? regex : pattern);
    }
    /* These patterns leave nothing between their matches. */
    bool keeps_matches = json_is(behavior, "Isolated") ||
                         (json_is(behavior, "Removed") && flag_of(step, "invert", false));
    return keeps_matches ? FERRY_OK : refuse(reading, "pre_tokenizer's behavior", behavior);
}

static ferry_status read_pre_tokenizer(reading *reading, json_reader step) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    pattern_kind kind = PATTERN_NONE;
    if (reading->has_byte_level || tokenizer->stage_count == MOST_STAGES) {
        return refuse(reading, "pre_tokenizer's last step", step);
    }
    if (has_type(step, "ByteLevel")) {
        reading->has_byte_level = true;
        tokenizer->adds_space = flag_of(step, "add_prefix_space", true);
        kind = flag_of(step, "use_regex", true) ? PATTERN_GPT2 : PATTERN_NONE;
    } else if (has_type(step, "Digits")) {
        kind = flag_of(step, "individual_digits", false) ? PATTERN_DIGIT : PATTERN_DIGITS;
    } else if (has_type(step, "Split")) {
        TRY(read_split(reading, step, &kind));
    } else {
        return refuse(reading, "pre_tokenizer", step);
    }
    tokenizer->stages[tokenizer->stage_count++].kind = kind;
    return FERRY_OK;
}

static ferry_status read_special(reading *reading, json_reader specials, json_reader item,
                                 index_vector *ids) {
    const char *name = NULL;
    if (decode_alone(reading, json_member(json_member(item, "SpecialToken"), "id")) &&
        VECTOR_PUSH(&reading->scratch, &reading->text, '\0')) {
        name = reading->text.items;
    }
    json_reader list = name ? json_member(json_member(specials, name), "ids") : (json_reader){0};
    bool good = enter(&list, '[');
    for (int32_t id = 0; good && json_next(&list);) {
        good = read_id(&list, &id) && ids->count < BYTE_VALUES &&
               VECTOR_PUSH(&reading->tokenizer->zone, ids, id);
    }
    return good ? FERRY_OK : damaged(reading, "its post_processor has a token with no good ids");
}

static ferry_status read_post_processor(reading *reading, json_reader step) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    if (has_type(step, "ByteLevel")) {
        return FERRY_OK; /* it changes only offsets */
    }
    if (!has_type(step, "TemplateProcessing") || tokenizer->before.count ||
        tokenizer->after.count) {
        return refuse(reading, "post_processor", step);
    }
    json_reader items = json_member(step, "single"), specials = json_member(step, "special_tokens");
    int texts = 0, count = 0;
    for (bool is_list = enter(&items, '['); is_list && json_next(&items) && count < BYTE_VALUES;
         count++) {
        json_reader item = json_take(&items);
        if (json_kind(json_member(item, "Sequence"))) {
            texts++;
        } else {
            TRY(read_special(reading, specials, item,
                             texts ? &tokenizer->after : &tokenizer->before));
        }
    }
    return texts == 1 && count < BYTE_VALUES
               ? FERRY_OK
               : damaged(reading, "its post_processor is not a few tokens around the text");
}

/* ---- The model ---- */

static ferry_status read_vocabulary(reading *reading, json_reader vocabulary) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    if (!enter(&vocabulary, '{')) {
        return damaged(reading, "its model has no vocab");
    }
    for (int32_t id = 0; json_next(&vocabulary) && !tokenizer->zone.failed;) {
        if (!decode_alone(reading, json_take(&vocabulary)) || !read_id(&vocabulary, &id)) {
            return damaged(reading, "an id in its vocab is not a whole number under 2^24");
        }
        bpe_add_token(&tokenizer->zone, &tokenizer->model, reading->text.items, reading->text.count,
                      id);
    }
    bpe_index_tokens(&tokenizer->zone, &tokenizer->model);
    return FERRY_OK;
}

/* It is a list of two strings, or in older files one string with a space. */
static bool read_merge(reading *reading, json_reader merge) {
    zone *zone = &reading->tokenizer->zone;
    bpe *model = &reading->tokenizer->model;
    if (!enter(&merge, '[')) {
        static const char heading[] = "#version";
        return decode_alone(reading, merge) &&
               ((reading->text.count >= strlen(heading) &&
                 !memcmp(reading->text.items, heading, strlen(heading))) ||
                bpe_add_spaced_merge(zone, model, reading->text.items, reading->text.count));
    }
    if (!json_next(&merge) || !decode_alone(reading, json_take(&merge))) {
        return false;
    }
    size_t middle = reading->text.count;
    return json_next(&merge) && decode(reading, json_take(&merge)) && !json_next(&merge) &&
           bpe_add_merge(zone, model, reading->text.items, middle, reading->text.count);
}

static ferry_status read_merges(reading *reading, json_reader merges) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    if (!enter(&merges, '[')) {
        return damaged(reading, "its model has no merges");
    }
    for (size_t number = 1; json_next(&merges); number++) {
        if (!read_merge(reading, json_take(&merges))) {
            return FAIL(
                reading->error, FERRY_ERROR_FILE,
                "%s is damaged: merge %zu does not join two tokens of its vocab into a third",
                tokenizer->path, number);
        }
    }
    bpe_index_merges(&tokenizer->zone, &tokenizer->model);
    return FERRY_OK;
}

static ferry_status read_model(reading *reading, json_reader object) {
    enum {
        TYPE,
        VOCAB,
        MERGES,
        WHOLE,
        DROPOUT,
        PREFIX,
        SUFFIX,
        FALLBACK,
        UNKNOWN,
        COUNT
    };
    static const char *const names[COUNT] = {"type",
                                             "vocab",
                                             "merges",
                                             "ignore_merges",
                                             "dropout",
                                             "continuing_subword_prefix",
                                             "end_of_word_suffix",
                                             "byte_fallback",
                                             "unk_token"};
    json_reader values[COUNT];
    if (!enter(&object, '{')) {
        return damaged(reading, "it has no model");
    }
    json_find_members(&object, names, COUNT, values);
    if (json_kind(values[TYPE]) && !json_is(values[TYPE], "BPE")) {
        return refuse(reading, "model", values[TYPE]);
    }
    double dropout = 0;
    json_reader given = values[DROPOUT];
    if (json_kind(given) && (!json_read_real(&given, &dropout) || dropout != 0)) {
        return refuse(reading, names[DROPOUT], values[DROPOUT]);
    }
    for (int key = PREFIX; key <= SUFFIX; key++) {
        if (json_kind(values[key]) && !json_is(values[key], "")) {
            return refuse(reading, names[key], values[key]);
        }
    }
    bpe *model = &reading->tokenizer->model;
    model->takes_whole_words = json_kind(values[WHOLE]) == 't';
    TRY(read_vocabulary(reading, values[VOCAB]));
    /* These two matter only where a byte that UTF-8 uses has no token. */
    for (int byte = 0; byte <= 0xf4; byte++) {
        int key = json_kind(values[FALLBACK]) == 't' ? FALLBACK : UNKNOWN;
        if (model->byte_ids[byte] < 0 && (byte | 1) != 0xc1 && json_kind(values[key])) {
            return refuse(reading, names[key], values[key]);
        }
    }
    return read_merges(reading, values[MERGES]);
}

/* As in `tokenizers`, one that the vocabulary lacks gets the next id, whatever the file says. */
static ferry_status read_added(reading *reading, json_reader list) {
    ferry_tokenizer *tokenizer = reading->tokenizer;
    int32_t next_id = (int32_t)tokenizer->model.distinct;
    for (bool is_list = enter(&list, '['); is_list && json_next(&list);) {
        json_reader item = json_take(&list), content = json_member(item, "content");
        if (!decode_alone(reading, content) || next_id >= MOST_TOKENS) {
            return damaged(reading, "an added token has no content, or there are too many");
        }
        if (flag_of(item, "single_word", false)) {
            return refuse(reading, "added token with single_word", content);
        }
        const char *spelling = reading->text.items;
        size_t size = reading->text.count;
        if (!size) {
            continue;
        }
        const added_token *earlier = tokenizer_find_added(tokenizer, spelling, size);
        int32_t id = earlier ? earlier->id : bpe_find(&tokenizer->model, spelling, size);
        added_token token = {id < 0 ? next_id : id, flag_of(item, "special", false),
                             flag_of(item, "lstrip", false), flag_of(item, "rstrip", false)};
        next_id = token.id < next_id ? next_id : token.id + 1;
        TRY(tokenizer_add(tokenizer, spelling, size, token,
                          flag_of(item, "normalized", !token.special), reading->error));
    }
    return FERRY_OK;
}

static ferry_status read_parts(reading *reading, json_reader object) {
    enum {
        MODEL,
        NORMALIZER,
        PRE_TOKENIZER,
        POST_PROCESSOR,
        ADDED,
        COUNT
    };
    static const char *const names[COUNT] = {"model", "normalizer", "pre_tokenizer",
                                             "post_processor", "added_tokens"};
    json_reader values[COUNT];
    (void)enter(&object, '{');
    json_find_members(&object, names, COUNT, values);
    if (!json_kind(values[MODEL])) {
        return damaged(reading, "it has no model, as a tokenizer.json does");
    }
    TRY(read_steps(reading, values[NORMALIZER], "normalizers", read_normalizer));
    TRY(read_steps(reading, values[PRE_TOKENIZER], "pretokenizers", read_pre_tokenizer));
    if (!reading->has_byte_level) {
        return refuse(reading, "pre_tokenizer, with no ByteLevel step,", values[PRE_TOKENIZER]);
    }
    TRY(read_steps(reading, values[POST_PROCESSOR], "processors", read_post_processor));
    TRY(read_model(reading, values[MODEL]));
    return read_added(reading, values[ADDED]);
}

/* The file may be larger than all that is made of it, so it is mapped and not copied. */
static ferry_status map_object(source *file, const ferry_hooks *hooks, json_reader *object,
                               ferry_error *error) {
    if (file->size > MOST_TOKENIZER_BYTES) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is beyond the limit of %d MiB for a tokenizer",
                    file->path, MOST_TOKENIZER_BYTES >> 20);
    }
    const char *start = NULL, *end = NULL;
    TRY(encoding_open(file, hooks, &start, &end, error));
    start += leading_space(start, (size_t)(end - start), UNICODE_SPACE);
    if (start == end || *start != '{') {
        return fail_mistaken(file, "neither a tokenizer.json nor a GGUF file", error);
    }
    json_reader rest = {start, end, file};
    const char *fault = json_check_value(&rest);
    size_t left = (size_t)(end - rest.at);
    if (fault || leading_space(rest.at, left, UNICODE_SPACE) < left) {
        return FAIL(error, FERRY_ERROR_FILE, "%s is damaged, or is not JSON: %s at byte %zu",
                    file->path,
                    !left   ? "it ends"
                    : fault ? fault
                            : "the end is expected",
                    (size_t)(rest.at - start));
    }
    *object = (json_reader){start, rest.at, file};
    return FERRY_OK;
}

ferry_status tokenizer_read_json(ferry_tokenizer *tokenizer, source *file, ferry_error *error) {
    json_reader object = {0};
    TRY(map_object(file, &tokenizer->hooks, &object, error));
    reading reading = {tokenizer, {.hooks = &tokenizer->hooks}, .error = error};
    ferry_status status = read_parts(&reading, object);
    if (reading.scratch.failed) {
        status = FAIL_MEMORY(error);
    }
    zone_release(&reading.scratch);
    return status;
}
