/* Ferry's JSON against jansson's. */
#include "base/random.h"
#include "formats/json.h"
#include "tests/support/test.h"

#include <jansson.h>
#include <stdlib.h>

/* Each is there for one rule of the grammar, and the test strings them together at random. */
static const char *const pieces[] = {"{",
                                     "}",
                                     "[",
                                     "]",
                                     ",",
                                     ":",
                                     " ",
                                     "\n",
                                     "\"",
                                     "\"",
                                     "\"a\"",
                                     "\"a\":",
                                     "[]",
                                     "{}",
                                     "0",
                                     "7",
                                     "-",
                                     ".",
                                     "e",
                                     "E",
                                     "+",
                                     "true",
                                     "false",
                                     "null",
                                     "nul",
                                     "\\",
                                     "\\n",
                                     "\\/",
                                     "\\\"",
                                     "\\x",
                                     "\\u",
                                     "\\u00e9",
                                     "\\u0000",
                                     "\\u001F",
                                     "\\ud83d",
                                     "\\ude00",
                                     "\\uD83D\\uDE00",
                                     "\xc3\xa9",
                                     "\xc3",
                                     "\xed\xa0\x80",
                                     "\xf0\x9f\x98\x80",
                                     "\xe0\x9f\xbf",
                                     "\xf0\x8f\xbf\xbf",
                                     "\xf4\x90\x80\x80",
                                     "\x7f",
                                     "\t",
                                     "/"};

static void assert_same_value(zone *zone, json_reader *reader, const json_t *expected) {
    int64_t count = 0;
    if (json_is_array(expected)) {
        ck_assert(json_enter(reader, '['));
        size_t index = 0;
        for (; json_next(reader); index++) {
            assert_same_value(zone, reader, json_array_get(expected, index));
        }
        ck_assert_uint_eq(index, json_array_size(expected));
    } else if (json_is_string(expected)) {
        const char *string = json_read_string(reader, zone);
        ck_assert_str_eq(string, json_string_value(expected));
        json_text text = {0};
        ck_assert(json_put_string(zone, &text, string) && VECTOR_PUSH(zone, &text, '\0'));
        char *written = json_dumps(expected, JSON_ENCODE_ANY);
        ck_assert_str_eq(text.items, written);
        free(written);
    } else if (json_read_count(reader, &count)) {
        ck_assert(json_is_integer(expected) && json_integer_value(expected) == count);
    } else {
        ck_assert(expected && json_integer_value(expected) <= 0);
    }
}

START_TEST(both_accept_the_same_texts_and_read_them_alike) {
    static const char *const frames[][2] = {{"", ""}, {"[", "]"}, {"\"", "\""}, {"{\"k\":", "}"}};
    int accepted = 0;
    for (uint64_t round = 0; round < 40000; round++) {
        zone zone = {0};
        json_text text = {0};
        json_put(&zone, &text, frames[round % 4][0]);
        for (uint64_t at = 0; at <= round / 4 % 5; at++) {
            json_put(&zone, &text, pieces[random_bits(round, at) % COUNT_OF(pieces)]);
        }
        json_put(&zone, &text, frames[round % 4][1]);
        /* A copy of the exact size, so that a sanitizer sees a read past its end. */
        const char *exact = zone_copy(&zone, text.items, text.count);
        json_t *expected = json_loadb(exact, text.count, JSON_DECODE_ANY, NULL);
        json_reader reader = {exact, exact + text.count, NULL};
        if ((json_check(&reader) == NULL) != (expected != NULL)) {
            ck_abort_msg("they differ on %.*s", (int)text.count, exact);
        }
        if (expected) {
            accepted++;
            assert_same_value(&zone, &(json_reader){exact, exact + text.count, NULL}, expected);
        }
        json_decref(expected);
        zone_release(&zone);
    }
    ck_assert_int_gt(accepted, 4000);
}
END_TEST

START_TEST(limits_are_kept) {
    char deep[4096];
    memset(deep, '[', sizeof deep);
    ck_assert_str_eq(json_check(&(json_reader){deep, deep + sizeof deep, NULL}),
                     "values nest too deeply");
    const char *counts = "[9223372036854775807,9223372036854775808]";
    json_reader reader = {counts, counts + strlen(counts), NULL};
    int64_t count = 0;
    ck_assert(json_enter(&reader, '[') && json_next(&reader) && json_read_count(&reader, &count));
    ck_assert_int_eq(count, INT64_MAX);
    ck_assert(json_next(&reader) && !json_read_count(&reader, &count) && !json_next(&reader));
    zone zone = {0};
    ck_assert(!json_put_string(&zone, &(json_text){0}, "caf\xe9"));
    zone_release(&zone);
}
END_TEST

START_TEST(members_are_found_by_name_and_text_may_hold_nul) {
    const char *text = "{\"a\": null, \"\\u0062\": [1], \"c\": 1, \"c\": \"x\\u0000\\u00e9\"} 7";
    json_reader rest = {text, text + strlen(text), NULL};
    ck_assert_ptr_null(json_check_value(&rest));
    json_reader object = {text, rest.at, NULL}, last = json_member(object, "c");
    ck_assert(!json_kind(json_member(object, "a")) && !json_kind(json_member(object, "d")));
    ck_assert_int_eq(json_kind(json_member(object, "b")), '[');
    char bytes[4];
    size_t size = 0;
    ck_assert(!json_copy_text(last, bytes, 3, &size) && size == 2);
    ck_assert(json_copy_text(last, bytes, 4, &size) && size == 4);
    ck_assert_mem_eq(bytes, "x\0\xc3\xa9", 4);
    zone zone = {0};
    ck_assert(!json_is(last, "x") && !json_read_string(&last, &zone));
    zone_release(&zone);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, members_are_found_by_name_and_text_may_hold_nul);
    tcase_add_test(tests, both_accept_the_same_texts_and_read_them_alike);
    tcase_add_test(tests, limits_are_kept);
}
