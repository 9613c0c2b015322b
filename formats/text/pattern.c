/* Through PCRE2. Each pattern takes time in proportion to the text. */
#include "formats/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* `tokenizers` has the letters and numbers of Unicode 16, and for digits alone those of Unicode 17.
 * Debian 12's PCRE2 has Unicode 14's, so these add the rest. */
#define LETTERS                                                                                    \
    "\\p{L}\\x{1c89}\\x{1c8a}\\x{a7cb}-\\x{a7cd}\\x{a7da}-\\x{a7dc}\\x{105c0}-\\x{105f3}"          \
    "\\x{10d4a}-\\x{10d65}\\x{10d6f}-\\x{10d85}\\x{10ec2}-\\x{10ec4}\\x{1123f}\\x{11240}"          \
    "\\x{11380}-\\x{11389}\\x{1138b}\\x{1138e}\\x{11390}-\\x{113b5}\\x{113b7}\\x{113d1}\\x{113d3}" \
    "\\x{11bc0}-\\x{11be0}\\x{11f02}\\x{11f04}-\\x{11f10}\\x{11f12}-\\x{11f33}\\x{1342f}"          \
    "\\x{13441}-\\x{13446}\\x{13460}-\\x{143fa}\\x{16100}-\\x{1611d}\\x{16d40}-\\x{16d6c}"         \
    "\\x{18cff}\\x{1b132}\\x{1b155}\\x{1df25}-\\x{1df2a}\\x{1e030}-\\x{1e06d}"                     \
    "\\x{1e4d0}-\\x{1e4eb}\\x{1e5d0}-\\x{1e5ed}\\x{1e5f0}\\x{2b739}\\x{2ebf0}-\\x{2ee5d}"          \
    "\\x{31350}-\\x{323af}"
#define NUMBERS                                                                                    \
    "\\p{N}\\x{10d40}-\\x{10d49}\\x{116d0}-\\x{116e3}\\x{11bf0}-\\x{11bf9}\\x{11f50}-\\x{11f59}"   \
    "\\x{16130}-\\x{16139}\\x{16d70}-\\x{16d79}\\x{1ccf0}-\\x{1ccf9}\\x{1d2c0}-\\x{1d2d3}"         \
    "\\x{1e4f0}-\\x{1e4f9}\\x{1e5f1}-\\x{1e5fa}"
#define DIGIT "[" NUMBERS "\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]"
/* PCRE2's \s also has U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

#define WORDS(REPEATS)                                                                             \
    WORDS_OF_LLAMA3(LETTERS, NUMBERS, SPACES, "[" LETTERS "]", "[" NUMBERS "]" REPEATS,            \
                    "[" SPACES "]", "[^" SPACES "]")

static const char *const expressions[] = {[PATTERN_DIGIT] = DIGIT,
                                          [PATTERN_DIGITS] = DIGIT "+",
                                          [PATTERN_GPT2] =
                                              "'(?:[stmd]|re|ve|ll)| ?[" LETTERS "]+| ?[" NUMBERS
                                              "]+| ?[^" SPACES LETTERS NUMBERS "]+|[" SPACES
                                              "]+(?![^" SPACES "])|[" SPACES "]+",
                                          [PATTERN_LLAMA3] = WORDS("{1,3}"),
                                          [PATTERN_QWEN2] = WORDS("")};

struct pattern {
    const ferry_hooks *hooks;
    pcre2_code *code;
    pcre2_match_context *context;
    pcre2_match_data *match;
};

static void *allocate(size_t size, void *hooks) {
    return heap_allocate(hooks, size);
}

static void release(void *memory, void *hooks) {
    heap_free(hooks, memory);
}

/* Gives PCRE2's code for a fault in the expression, or 0. */
static int compile(pattern *pattern, const char *expression, pcre2_general_context *memory) {
    pcre2_compile_context *context = pcre2_compile_context_create(memory);
    int fault = PCRE2_ERROR_HEAP_FAILED;
    size_t offset = 0;
    if (context) {
        pattern->code = pcre2_compile((PCRE2_SPTR)expression, PCRE2_ZERO_TERMINATED, PCRE2_UTF,
                                      &fault, &offset, context);
        pcre2_compile_context_free(context);
    }
    if (!pattern->code) {
        return fault;
    }
    /* Where the system allows no code to be generated, PCRE2 interprets. */
    (void)pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE);
    pattern->context = pcre2_match_context_create(memory);
    pattern->match = pcre2_match_data_create(1, memory);
    if (!pattern->context || !pattern->match) {
        return PCRE2_ERROR_HEAP_FAILED;
    }
    return pcre2_set_match_limit(pattern->context, UINT32_MAX);
}

ferry_status pattern_create(pattern_kind kind, const ferry_hooks *hooks, const char *path,
                            pattern **made, ferry_error *error) {
    *made = heap_allocate_zeroed(hooks, 1, sizeof **made);
    if (!*made) {
        return FAIL_MEMORY(error);
    }
    (*made)->hooks = hooks;
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, (void *)hooks);
    int fault = memory ? compile(*made, expressions[kind], memory) : PCRE2_ERROR_HEAP_FAILED;
    pcre2_general_context_free(memory);
    if (!fault) {
        return FERRY_OK;
    }
    pattern_destroy(*made);
    *made = NULL;
    if (fault == PCRE2_ERROR_HEAP_FAILED) {
        return FAIL_MEMORY(error);
    }
    PCRE2_UCHAR reason[128] = "";
    (void)pcre2_get_error_message(fault, reason, sizeof reason);
    return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s: this system's PCRE2 cannot cut text: %s", path,
                (const char *)reason);
}

void pattern_destroy(pattern *pattern) {
    if (pattern) {
        pcre2_match_data_free(pattern->match);
        pcre2_match_context_free(pattern->context);
        pcre2_code_free(pattern->code);
        heap_free(pattern->hooks, pattern);
    }
}

bool pattern_find(pattern *pattern, const char *text, size_t size, size_t from, size_t *start,
                  size_t *end) {
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)text, size, from, PCRE2_NO_UTF_CHECK,
                             pattern->match, pattern->context);
    const size_t *ends = pcre2_get_ovector_pointer(pattern->match);
    *start = result > 0 ? ends[0] : size;
    *end = result > 0 ? ends[1] : size;
    return result > 0 || result == PCRE2_ERROR_NOMATCH;
}
