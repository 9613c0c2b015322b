/* The regular expressions that cut text into words, before the bytes of each word are merged. */
#ifndef FERRY_FORMATS_TEXT_PATTERN_H
#define FERRY_FORMATS_TEXT_PATTERN_H

#include "base/hooks.h"

typedef enum pattern_kind {
    PATTERN_NONE,
    PATTERN_DIGIT,
    PATTERN_DIGITS,
    PATTERN_GPT2,
    PATTERN_LLAMA3,
    PATTERN_QWEN2
} pattern_kind;

/* Llama 3's and Qwen2's, which differ only in how many digits make a word. The arguments are what
 * stands for letters, numbers and white space inside brackets, then for the same outside them, and
 * then for any other character than white space. */
#define WORDS_OF_LLAMA3(LETTERS, NUMBERS, SPACES, LETTER, NUMBER, SPACE, NOT_SPACE)                \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n" LETTERS NUMBERS "]?" LETTER "+|" NUMBER                \
    "| ?[^" SPACES LETTERS NUMBERS "]+[\\r\\n]*|" SPACE "*[\\r\\n]+|" SPACE "+(?!" NOT_SPACE       \
    ")|" SPACE "+"

typedef struct pattern pattern;

/* `hooks` must outlive it. `path` is the tokenizer's. */
ferry_status pattern_create(pattern_kind kind, const ferry_hooks *hooks, const char *path,
                            pattern **made, ferry_error *error);
void pattern_destroy(pattern *pattern);

/* The first match from `from` on, which is never empty. With none, both ends are `size`. False when
 * out of memory. */
bool pattern_find(pattern *pattern, const char *text, size_t size, size_t from, size_t *start,
                  size_t *end);

#endif
