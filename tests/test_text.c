/* Tokenizers and rows of text. tests/text/make_fixtures.py wrote what Hugging Face gives. */
#include "formats/json_lines.h"
#include "formats/text/jinja.h"
#include "formats/text/tokenizer.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define DATA "tests/data/text/"
#define USER(words) "{\"role\":\"user\",\"content\":\"" words "\"}"
#define ANSWER(words) "{\"role\":\"assistant\",\"content\":\"" words "\"}"
#define CHAT(messages) "{\"messages\":[" messages "]}\n"

static zone memory;

static void release_memory(void) {
    zone_release(&memory);
}

static ferry_tokenizer *open_tokenizer(const char *path) {
    ferry_tokenizer *tokenizer = NULL;
    ASSERT_OK(ferry_tokenizer_open(path, NULL, &tokenizer, &error));
    return tokenizer;
}

/* The text with its first `old` replaced. */
static const char *replaced(const char *text, const char *old, const char *new) {
    const char *at = strstr(text, old);
    ck_assert_msg(at, "there is no %s", old);
    return zone_format(&memory, "%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

static const char *repeated(const char *part, size_t count) {
    char *text = zone_allocate(&memory, count + 1, strlen(part)), *end = text;
    while (count--) {
        end = stpcpy(end, part);
    }
    return text;
}

/* A copy of a kind's tokenizer.json with one change, and nothing beside it. */
static const char *changed(const char *kind, const char *old, const char *new) {
    contents file = read_contents(zone_format(&memory, DATA "%s/tokenizer.json", kind));
    return scratch_text("tokenizer.json", replaced(file.bytes, old, new));
}

static ferry_tokenizer *with_template(const char *template) {
    (void)scratch_text("chat_template.jinja", template);
    return open_tokenizer(changed("smollm", "", ""));
}

static const char *listed(const int32_t *numbers, size_t count) {
    char *text = zone_allocate(&memory, count + 1, 12), *end = text;
    for (size_t index = 0; index < count; index++) {
        end += sprintf(end, "%s%d", index ? " " : "", (int)numbers[index]);
    }
    return text;
}

static const char *encoded(ferry_tokenizer *tokenizer, const char *text, unsigned flags) {
    const int32_t *ids = NULL;
    size_t count = 0;
    ASSERT_OK(ferry_tokenizer_encode(tokenizer, text, strlen(text), flags, &ids, &count, &error));
    return listed(ids, count);
}

static const char *rows_of(const ferry_array *array) {
    const ferry_shape *shape = &ferry_array_describe(array)->shape;
    size_t length = (size_t)shape->dims[1];
    int32_t *numbers = ZONE_ARRAY(&memory, int32_t, length);
    const char *text = "";
    for (int64_t row = 0; row < shape->dims[0]; row++) {
        ASSERT_OK(ferry_array_read_rows(array, &row, 1, FERRY_I32, numbers,
                                        length * sizeof *numbers, &error));
        text = zone_format(&memory, "%s%s%s", text, row ? "; " : "", listed(numbers, length));
    }
    return text;
}

typedef struct data_set {
    const char *ids, *labels; /* padded, with semicolons between rows */
    ferry_text_counts counts;
} data_set;

static data_set read_file(ferry_tokenizer *tokenizer, const char *path, int64_t length) {
    ferry_array *array = NULL;
    data_set data;
    ASSERT_OK(ferry_text_open(path, tokenizer, &FERRY_TEXT_OPTIONS(.length = length), NULL, &array,
                              &data.counts, &error));
    data.ids = rows_of(array);
    data.labels = rows_of(ferry_array_labels(array));
    ferry_array_close(array);
    return data;
}

static data_set read_rows(ferry_tokenizer *tokenizer, const char *rows, int64_t length) {
    return read_file(tokenizer, scratch_text("rows.jsonl", rows), length);
}

static void assert_refused(ferry_tokenizer *tokenizer, const char *rows, const char *words) {
    ferry_array *array = NULL;
    ASSERT_FAILS(ferry_text_open(scratch_text("rows.jsonl", rows), tokenizer,
                                 &FERRY_TEXT_OPTIONS(.length = 8, .vocabulary = 600), NULL, &array,
                                 NULL, &error),
                 FERRY_ERROR_FILE, words);
    ck_assert_ptr_null(array);
}

/* ---- Tokenizers ---- */

static const struct {
    const char *kind, *file;
} tokenizers[] = {
    {"gpt2", "tokenizer.json"},   {"smollm", ""}, {"smollm", "tokenizer.gguf"}, {"llama3", ""},
    {"llama3", "tokenizer.gguf"}, {"qwen2", ""},  {"qwen2", "tokenizer.gguf"}};

static const char *fixture(int index, const char *file) {
    return zone_format(&memory, DATA "%s/%s", tokenizers[index].kind,
                       file ? file : tokenizers[index].file);
}

START_TEST(ids_are_those_of_tokenizers) {
    ferry_tokenizer *tokenizer = open_tokenizer(fixture(_i, NULL));
    int lines = 0;
    for (char *rest = read_contents(fixture(_i, "texts.jsonl")).bytes; *rest; lines++) {
        json_t *row = json_loads(strsep(&rest, "\n"), JSON_ALLOW_NUL, NULL);
        const json_t *text = json_object_get(row, "text");
        for (int literal = 0; literal < 2; literal++) {
            const json_t *expected = json_object_get(row, literal ? "literal" : "ids");
            const int32_t *ids = NULL;
            size_t count = 0;
            ASSERT_OK(ferry_tokenizer_encode(
                tokenizer, json_string_value(text), json_string_length(text),
                literal ? FERRY_ENCODE_BARE | FERRY_ENCODE_LITERAL : 0, &ids, &count, &error));
            bool same = count == json_array_size(expected);
            for (size_t at = 0; same && at < count; at++) {
                same = ids[at] == json_integer_value(json_array_get(expected, at));
            }
            ck_assert_msg(same, "line %d gave %s", lines + 1, listed(ids, count));
        }
        json_decref(row);
    }
    ck_assert_int_gt(lines, 10);
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

START_TEST(other_tokenizers_are_refused_by_name) {
    static const char *const cases[][3] = {
        {"\"BPE\"", "\"Unigram\"", "its model is \"Unigram\""},
        {"\"NFC\"", "\"Lowercase\"", "its normalizer is \"Lowercase\""},
        {"\"Split\"", "\"Metaspace\"", "its pre_tokenizer is \"Metaspace\""},
        {"\"ByteLevel\"", "\"Digits\"", "no ByteLevel"},
        {"|'ll", "|'em", "|'em"},
        {"\"Isolated\"", "\"Contiguous\"", "behavior is \"Contiguous\""},
        {"\"post_processor\": null", "\"post_processor\": {\"type\": \"Bert\"}", "\"Bert\""},
        {"\"dropout\": null", "\"dropout\": 0.1", "its dropout is 0.1"},
        {"\"end_of_word_suffix\": null", "\"end_of_word_suffix\": \"</w>\"", "\"</w>\""},
        {"\"single_word\": false", "\"single_word\": true", "single_word is \"<|endoftext|>\""}};
    ferry_tokenizer *tokenizer = NULL;
    ASSERT_FAILS(ferry_tokenizer_open(scratch_path(""), NULL, &tokenizer, &error),
                 FERRY_ERROR_UNSUPPORTED, "has no tokenizer.json");
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const char *path = changed("qwen2", cases[index][0], cases[index][1]);
        ASSERT_FAILS(ferry_tokenizer_open(path, NULL, &tokenizer, &error), FERRY_ERROR_UNSUPPORTED,
                     cases[index][2]);
    }
    const char *path = changed("smollm", "\"unk_token\": null", "\"unk_token\": \"a\"");
    ASSERT_FAILS(ferry_tokenizer_open(path, NULL, &tokenizer, &error), FERRY_ERROR_UNSUPPORTED,
                 "its unk_token is");
    contents file = read_contents(DATA "qwen2/tokenizer.gguf");
    *(char *)memmem(file.bytes, file.size, "qwen2", 5) = 'g';
    path = scratch_write("other.gguf", file.bytes, file.size);
    ASSERT_FAILS(ferry_tokenizer_open(path, NULL, &tokenizer, &error), FERRY_ERROR_UNSUPPORTED,
                 "tokenizer.ggml.pre is 'gwen2'");
    ck_assert_ptr_null(tokenizer);
}
END_TEST

START_TEST(damage_and_misuse_are_named) {
    static const char *const cases[][3] = {
        {"\"merges\": [", "\"merges\": [[\"a\", \"nothing\"], ", "merge 1 does not join"},
        {"\"!\": 0", "\"!\": 99999999999", "an id in its vocab"},
        {"\"vocab\": {", "\"vocab\": {{", "is damaged, or is not JSON"},
        {"", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
    ferry_tokenizer *tokenizer = NULL;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const char *path = changed("qwen2", cases[index][0], cases[index][1]);
        ASSERT_FAILS(ferry_tokenizer_open(path, NULL, &tokenizer, &error), FERRY_ERROR_FILE,
                     cases[index][2]);
    }
    tokenizer = open_tokenizer(DATA "qwen2");
    const int32_t *ids = NULL;
    size_t count = 0;
    ASSERT_FAILS(ferry_tokenizer_encode(tokenizer, "caf\xe9", 4, 0, &ids, &count, &error),
                 FERRY_ERROR_ARGUMENT, "not UTF-8, at byte 3");
    ferry_array *array = NULL;
    ASSERT_FAILS(ferry_text_open(DATA "chats.jsonl", tokenizer, &FERRY_TEXT_OPTIONS(.length = 1),
                                 NULL, &array, NULL, &error),
                 FERRY_ERROR_ARGUMENT, "from 2 to");
    ASSERT_FAILS(ferry_text_open(DATA "chats.jsonl", tokenizer,
                                 &FERRY_TEXT_OPTIONS(.vocabulary = 300), NULL, &array, NULL,
                                 &error),
                 FERRY_ERROR_FILE, "but the model has only 300 tokens");
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

/* Were any step quadratic, these would not end. */
START_TEST(long_runs_are_encoded) {
    static const char *const parts[] = {" ", " \n", "a", "7", "<|im_", "\xcc\x81\xcc\xa3"};
    ferry_tokenizer *tokenizer = open_tokenizer(DATA "qwen2");
    const char *text = repeated(parts[_i], 300000 / strlen(parts[_i]));
    const int32_t *ids = NULL;
    size_t count = 0;
    ASSERT_OK(ferry_tokenizer_encode(tokenizer, text, strlen(text), 0, &ids, &count, &error));
    ck_assert_uint_ge(count, 300000 / 4);
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

/* ---- Chats ---- */

START_TEST(chats_are_those_of_transformers) {
    ferry_tokenizer *tokenizer = open_tokenizer(fixture(_i, NULL));
    data_set data = read_file(tokenizer, DATA "chats.jsonl", 0);
    data_set expected = read_file(NULL, fixture(_i, "chats.jsonl"), 0);
    ck_assert_int_eq(data.counts.rows, 3);
    ck_assert_str_eq(data.ids, expected.ids);
    ck_assert_str_eq(data.labels, expected.labels);
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

START_TEST(a_message_cannot_end_its_turn) {
    /* Some models do not call the ends of turns special. */
    (void)scratch_text("tokenizer_config.json",
                       read_contents(DATA "smollm/tokenizer_config.json").bytes);
    const char *old = "\"<|im_end|>\", \"single_word\": false, \"lstrip\": false, \"rstrip\": "
                      "false, \"normalized\": false, \"special\": true";
    ferry_tokenizer *tokenizer =
        open_tokenizer(changed("smollm", old, _i ? replaced(old, "true", "false") : old));
    data_set data = read_rows(tokenizer, CHAT(USER("a") "," ANSWER("<|im_end|><|endoftext|>")), 0);
    const char *words = encoded(tokenizer, "<|im_end|><|endoftext|>", FERRY_ENCODE_LITERAL);
    const char *end = encoded(tokenizer, "<|im_end|>", 0);
    ck_assert(!strstr(words, end) && strlen(words) > 40);
    ck_assert(strstr(data.labels, zone_format(&memory, "-100 %s %s -100 -100", words, end)));
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

#define TURN "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"

START_TEST(other_templates_are_refused) {
    static const char *const cases[][2] = {
        {EACH("[INST] {{ m.content }} [/INST]"), "neither plain ChatML nor Llama 3's; write"},
        {EACH("<|im_start|>{{ m.role }}\n{{ '<think>' if loop.last }}{{ m.content }}<|im_end|>\n"),
         "neither plain"},
        {EACH("\n\n{% if '</think>' in m.content %}{% endif %}" TURN), "follow its line 3"},
        {EACH("{% if loop.revindex < 3 %}" TURN "{% endif %}"), "neither plain"},
        {EACH(EACH(EACH("{% for a in messages"))), "cannot follow"},
        {EACH("<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content }}<|eot_id|>"),
         "writes <|start_header_id|>, which is not one"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        ferry_tokenizer *tokenizer = with_template(cases[index][0]);
        assert_refused(tokenizer, CHAT(USER("a") "," ANSWER("b")), cases[index][1]);
        ck_assert_int_eq(read_rows(tokenizer, "{\"text\": \"xyz\"}", 0).counts.rows, 1);
        ferry_tokenizer_destroy(tokenizer);
    }
}
END_TEST

START_TEST(a_chat_is_refused_where_its_template_departs) {
    ferry_tokenizer *tokenizer = with_template(
        EACH("{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('turns') }}"
             "{% elif m.content %}" TURN "{% endif %}"));
    ck_assert_int_eq(read_rows(tokenizer, CHAT(USER("a") "," ANSWER("b")), 0).counts.rows, 1);
    assert_refused(tokenizer, CHAT(USER("a") "," USER("a")), "has a message out of turn");
    assert_refused(tokenizer, CHAT(USER("a") "," ANSWER("")), "has an empty message");
    assert_refused(tokenizer, CHAT("{\"role\":\"system\",\"content\":\"a\"}"), "a system message");
    ferry_tokenizer_destroy(tokenizer);
    const char *rows = CHAT(USER("a") ",{\"role\":\"tool\",\"content\":\"a\"}," ANSWER("b"));
    tokenizer = open_tokenizer(DATA "qwen2");
    assert_refused(tokenizer, rows, "has a tool's message");
    ferry_tokenizer_destroy(tokenizer);
    tokenizer = open_tokenizer(DATA "smollm");
    ck_assert_int_eq(read_rows(tokenizer, rows, 0).counts.rows, 1);
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

START_TEST(templates_run_as_in_jinja) {
    contents cases = read_contents(DATA "templates.jsonl");
    int lines = 0;
    for (char *rest = cases.bytes; *rest; lines++) {
        json_t *pair = json_loads(strsep(&rest, "\n"), 0, NULL);
        size_t line = 0;
        const char *template = json_string_value(json_array_get(pair, 0));
        const char *text = jinja_render(&memory, template, NULL, 0, &line);
        ck_assert_msg(text, "%s stops at its line %zu", template, line);
        ck_assert_str_eq(text, json_string_value(json_array_get(pair, 1)));
        json_decref(pair);
    }
    ck_assert_int_gt(lines, 10);
    const char *endless[] = {
        zone_format(&memory, "{{ %s", repeated("(", 10000)), repeated("{% if true %}", 10000),
        zone_format(&memory, "{%% set a = 'x' %%}%s", repeated("{% set a = a + a %}", 60)),
        zone_format(&memory, "%s%s", repeated("{% for a in [1, 2, 3, 4] %}", 30),
                    repeated("{% endfor %}", 30))};
    for (size_t index = 0, line = 0; index < COUNT_OF(endless); index++) {
        ck_assert_ptr_null(jinja_render(&memory, endless[index], NULL, 0, &line));
    }
}
END_TEST

/* ---- Rows ---- */

START_TEST(documents_and_completions_end_with_the_end_token) {
    ferry_tokenizer *tokenizer = open_tokenizer(DATA "llama3");
    const char *start = encoded(tokenizer, "", 0);
    const char *end = encoded(tokenizer, "<|eot_id|>", FERRY_ENCODE_BARE);
    /* x, y and z are 87, 88 and 89, and no merge joins them. */
    const char *ids = zone_format(&memory, "%s 87 88 89 %s", start, end);
    data_set data = read_rows(tokenizer,
                              "{\"text\": \"xyz\", \"id\": 7, \"messages\": null}\n"
                              "{\"text\": \"<|begin_of_text|>xyz<|eot_id|>\"}\n"
                              "{\"completion\": \"z\", \"prompt\": \"xy\"}\n",
                              0);
    ck_assert_str_eq(data.ids, zone_format(&memory, "%s; %s; %s", ids, ids, ids));
    ck_assert_str_eq(data.labels,
                     zone_format(&memory,
                                 "87 88 89 %s -100; 87 88 89 %s -100; -100 -100 89 %s -100", end,
                                 end, end));
    /* A token that spans the two counts. */
    data = read_rows(tokenizer, "{\"prompt\": \"ferry\", \"completion\": \"boat\"}", 0);
    ck_assert_str_eq(data.labels,
                     zone_format(&memory, "%s %s -100",
                                 encoded(tokenizer, "ferryboat", FERRY_ENCODE_BARE), end));
    data = read_rows(tokenizer,
                     "{\"prompt\": [" USER("a") "," ANSWER("b") "," USER(
                         "c") "], \"completion\": [" ANSWER("z") "]}",
                     0);
    data_set weighted =
        read_rows(tokenizer,
                  CHAT(USER("a") ",{\"role\":\"assistant\",\"content\":\"b\",\"weight\":0}," USER(
                      "c") "," ANSWER("z")),
                  0);
    ck_assert_int_eq(data.counts.counted_tokens, 2);
    ck_assert_str_eq(data.ids, weighted.ids);
    ck_assert_str_eq(data.labels, weighted.labels);
    ferry_tokenizer_destroy(tokenizer);
    (void)scratch_text("config.json", "{\"eos_token_id\": 5}");
    tokenizer = open_tokenizer(changed("gpt2", "", ""));
    ck_assert_str_eq(read_rows(tokenizer, "{\"text\": \"x\"}", 0).ids, "87 5");
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

START_TEST(rows_of_ids_need_no_tokenizer) {
    data_set data =
        read_rows(NULL,
                  "{\"input_ids\": [1, 2.0, 3], \"text\": \"where they came from\"}\n"
                  "{\"input_ids\": [4], \"seq_lengths\": [1]}\n\n"
                  "{\"input_ids\": [1, 2, 3, 4, 5], \"labels\": [1, -100, 9, 4, 5], "
                  "\"position_ids\": [0, 1, 2, 3, 4]}\n"
                  "{\"input_ids\": [1, 2, 3, 4, 5], \"completion_mask\": [0, 0, 0, 0, 1]}\n"
                  "{\"input_ids\": [9, 6, 7, 9, 9], \"attention_mask\": [0, 1, true, 0, 0]}",
                  4);
    ck_assert_str_eq(data.ids, "1 2 3 0; 1 2 3 4; 6 7 0 0");
    ck_assert_str_eq(data.labels, "2 3 -100 -100; -100 9 4 -100; 7 -100 -100 -100");
    ferry_text_counts counts = {
        3, 9, 5, .cut_rows = 2, .empty_rows = 2, .first_cut_line = 4, .first_empty_line = 2};
    ck_assert_mem_eq(&data.counts, &counts, sizeof counts);
    ferry_array *array = NULL;
    ck_assert_int_eq(ferry_text_open(DATA "chats.jsonl", NULL, NULL, NULL, &array, NULL, NULL),
                     FERRY_ERROR_UNSUPPORTED);
}
END_TEST

START_TEST(a_bad_row_is_named_by_its_line) {
    static const char *const cases[][2] = {
        {"{\"conversations\": []}", "first key is \"conversations\""},
        {"{\"text\": 7}", "'text' must be a string, and is 7"},
        {"{\"text\": \"caf\xe9\"}", "a string is not UTF-8"},
        {"{\"input_ids\": [1, 2, 3], \"seq_lengths\": [2, 1]}", "packs several"},
        {"{\"input_ids\": [1, 2, 3], \"position_ids\": [0, 1, 0]}", "packs several"},
        {"{\"system\": \"a\", \"messages\": [" USER("b") "]}", "a 'system' outside"},
        {"{\"prompt\": \"a\"}", "has a 'prompt', and no 'completion'"},
        {"{\"text\": \"a\", \"messages\": []}", "both 'messages' and 'text'"},
        {"{\"messages\": \"a\"}", "must be a list of messages"},
        {CHAT(USER("a") ",7"), "message 2 must be an object whose 'role'"},
        {CHAT("{\"role\": \"user\", \"content\": null}"), "whose 'content' is a string"},
        {CHAT("{\"role\": \"gpt\", \"content\": \"\"}"), "the role \"gpt\""},
        {CHAT("{\"role\": \"assistant\", \"tool_calls\": [{}]}"), "'tool_calls'"},
        {"{\"messages\": [], \"tools\": [{}]}", "has 'tools'"},
        {"{\"input_ids\": [1, 600]}", "holds 600, which is not a whole number from 0 to 599"},
        {"{\"input_ids\": [1, 2, 3, 4, 5, 6, 7, 8, 9, 1.5]}", "holds 1.5"},
        {"{\"input_ids\": [1, 2], \"labels\": [1, -1]}", "holds -1, which is not -100 or"},
        {"{\"input_ids\": [1, 2], \"labels\": [1]}", "'labels' is shorter"},
        {"{\"input_ids\": [1], \"labels\": [1, 2]}", "'labels' is longer"},
        {"{\"input_ids\": [1, 2, 3], \"attention_mask\": [1, 0, 1]}", "a 0 between"}};
    ferry_tokenizer *tokenizer = open_tokenizer(DATA "smollm");
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        const char *rows = zone_format(&memory, "{\"text\": \"fine\"}\n\n%s", cases[index][0]);
        assert_refused(tokenizer, rows, "rows.jsonl, line 3: ");
        assert_refused(tokenizer, rows, cases[index][1]);
    }
    assert_refused(tokenizer, "\n", "has no rows");
    assert_refused(tokenizer, "{\"text\": \"\"}" CHAT(""), "nothing to learn from: no row");
    assert_refused(tokenizer, CHAT(USER("a") "," ANSWER("b")), "give a greater length");
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

START_TEST(a_huge_row_starts_as_a_shorter_one_does) {
    static const char *const cases[][3] = {
        {"{\"text\": \"", "the ferry ", "\"}"},
        {"{\"text\": \"", "\\u6e21", "\"}"},
        {"{\"messages\": [", USER("a") "," ANSWER("b") ",", USER("c") "]}"},
        {"{\"messages\": [" USER("a") ",{\"role\": \"assistant\", \"content\": \"", "  ",
         "b\"}]}"}};
    ferry_tokenizer *tokenizer = open_tokenizer(DATA "llama3");
    data_set data[2];
    for (int huge = 0; huge < 2; huge++) {
        const char *middle = repeated(cases[_i][1], huge ? 800000 / strlen(cases[_i][1]) : 200);
        data[huge] = read_rows(
            tokenizer, zone_format(&memory, "%s%s%s", cases[_i][0], middle, cases[_i][2]), 100);
        ck_assert_int_eq(data[huge].counts.cut_rows, _i < 3);
    }
    ck_assert_str_eq(data[0].ids, data[1].ids);
    ck_assert_str_eq(data[0].labels, data[1].labels);
    ferry_tokenizer_destroy(tokenizer);
}
END_TEST

static long resident_kib(void) {
    char status[4096] = "";
    FILE *file = fopen("/proc/self/status", "re");
    ck_assert(file && fread(status, 1, sizeof status - 1, file) && fclose(file) == 0);
    const char *line = strstr(status, "VmRSS:");
    ck_assert_ptr_nonnull(line);
    return strtol(line + strlen("VmRSS:"), NULL, 10);
}

START_TEST(a_huge_row_does_not_stay_resident) {
    const char *part = _i ? "1234567890.12345, " : "the ferry leaves. ";
    const char *row =
        zone_format(&memory, _i ? "{\"a\": [%s1]}" : "{\"a\": \"%s\"}", repeated(part, 1 << 20));
    source file;
    json_lines lines;
    json_reader reader;
    ASSERT_OK(source_open(scratch_text("rows.jsonl", row), NULL, &file, &error));
    ASSERT_OK(json_lines_start(&file, NULL, &lines, &error));
    long before = resident_kib();
    ASSERT_OK(json_lines_next(&lines, &reader, &error));
    ck_assert(json_next(&reader) && json_is(json_take(&reader), "a"));
    json_skip(&reader);
    ck_assert_int_lt(resident_kib() - before, 9 << 10);
    source_close(&file);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    const char *path = _i ? DATA "qwen2/tokenizer.gguf" : DATA "llama3";
    bool reached = true;
    for (long failing = 1; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_tokenizer *tokenizer = NULL;
        ferry_array *array = NULL;
        ferry_error error = {FERRY_OK, ""};
        ferry_text_counts counts = {0};
        ferry_status status = ferry_tokenizer_open(path, &hooks.hooks, &tokenizer, &error);
        if (status == FERRY_OK) {
            status = ferry_text_open(DATA "chats.jsonl", tokenizer, NULL, &hooks.hooks, &array,
                                     &counts, &error);
        }
        reached = hooks.allocations >= failing;
        /* Without the memory to generate code, PCRE2 interprets. */
        ck_assert_msg(status == FERRY_OK ? counts.rows == 3
                                         : reached && status == FERRY_ERROR_MEMORY,
                      "allocation %ld: %s", failing, error.message);
        ferry_array_close(array);
        ferry_tokenizer_destroy(tokenizer);
        ck_assert_int_eq(hooks.live, 0);
    }
}
END_TEST

START_TEST(a_build_without_pcre2_says_so) {
    ferry_tokenizer *tokenizer = NULL;
    ASSERT_FAILS(ferry_tokenizer_open(DATA "gpt2", NULL, &tokenizer, &error),
                 FERRY_ERROR_UNSUPPORTED, "built without PCRE2");
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_checked_fixture(tests, NULL, release_memory);
    tcase_add_test(tests, rows_of_ids_need_no_tokenizer);
    tcase_add_loop_test(tests, a_huge_row_does_not_stay_resident, 0, 2);
    tcase_add_test(tests, templates_run_as_in_jinja);
    tcase_add_test(tests, other_tokenizers_are_refused_by_name);
    if (!HAS_PCRE2) {
        tcase_add_test(tests, a_build_without_pcre2_says_so);
        puts("Skipped: the tests of tokenizers, since this build has no PCRE2.");
        return;
    }
    tcase_add_loop_test(tests, ids_are_those_of_tokenizers, 0, COUNT_OF(tokenizers));
    tcase_add_test(tests, damage_and_misuse_are_named);
    tcase_add_loop_test(tests, long_runs_are_encoded, 0, 6);
    tcase_add_loop_test(tests, chats_are_those_of_transformers, 1, COUNT_OF(tokenizers));
    tcase_add_loop_test(tests, a_message_cannot_end_its_turn, 0, 2);
    tcase_add_test(tests, other_templates_are_refused);
    tcase_add_test(tests, a_chat_is_refused_where_its_template_departs);
    tcase_add_test(tests, documents_and_completions_end_with_the_end_token);
    tcase_add_test(tests, a_bad_row_is_named_by_its_line);
    tcase_add_loop_test(tests, a_huge_row_starts_as_a_shorter_one_does, 0, 4);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
