/* Text for a language model: its tokenizer, and data sets of chats and documents. docs/text.md
 * has the formats and limits. */
#ifndef FERRY_TEXT_H
#define FERRY_TEXT_H

#include "data.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A byte-level BPE tokenizer, with the model's chat template if it has one. */
typedef struct ferry_tokenizer ferry_tokenizer;

/* `path` is a Hugging Face folder, the tokenizer.json in one, or a GGUF file. No file stays open.
 * `hooks` may be NULL. FERRY_ERROR_UNSUPPORTED means that there is no tokenizer, that it is of a
 * kind that Ferry lacks, or that Ferry was built without PCRE2. */
FERRY_API ferry_status ferry_tokenizer_open(const char *path, const ferry_hooks *hooks,
                                            ferry_tokenizer **tokenizer, ferry_error *error);
FERRY_API void ferry_tokenizer_destroy(ferry_tokenizer *tokenizer);

enum {
    FERRY_ENCODE_BARE = 1, /* leave out the tokens that the model puts around a text, such as BOS */
    FERRY_ENCODE_LITERAL = 2 /* the spelling of a special token stays text */
};

/* Gives the ids of `size` bytes of UTF-8, which may hold NULs. `flags` is 0 or a sum of the above.
 * The ids belong to the tokenizer, and last until the next call that is given it. */
FERRY_API ferry_status ferry_tokenizer_encode(ferry_tokenizer *tokenizer, const char *text,
                                              size_t size, unsigned flags, const int32_t **ids,
                                              size_t *count, ferry_error *error);

/* Zero is the default for every field. */
typedef struct ferry_text_options {
    size_t struct_size;
    int64_t length;     /* the most tokens in a row, which is cut after them; by default 256 */
    int64_t vocabulary; /* the model's, which every id must be under; by default the tokenizer's */
} ferry_text_options;

#define FERRY_TEXT_OPTIONS(...)                                                                    \
    ((ferry_text_options){.struct_size = sizeof(ferry_text_options), __VA_ARGS__})

typedef struct ferry_text_counts {
    int64_t rows, tokens;   /* that the array holds */
    int64_t counted_tokens; /* its labels that are not -100 */
    int64_t cut_rows;       /* that were too long, whether they were then left out or not */
    int64_t empty_rows;     /* that were left out, since no token of theirs counts */
    int64_t first_cut_line, first_empty_line; /* from 1, or 0 if there is none */
} ferry_text_counts;

/* Encodes a JSON Lines file, whose rows have `messages`, or `prompt` and `completion`, or `text`,
 * or `input_ids` with optional `labels`. The array holds the ids, in rows of different lengths.
 * ferry_array_labels gives, for each position, the id that comes next, or -100 where that does not
 * count. Both stay on disk, and the tokenizer may be destroyed before them. `options` and `counts`
 * may be NULL, and so may `tokenizer` if every row has `input_ids`; any other row then gives
 * FERRY_ERROR_UNSUPPORTED. */
FERRY_API ferry_status ferry_text_open(const char *path, ferry_tokenizer *tokenizer,
                                       const ferry_text_options *options, const ferry_hooks *hooks,
                                       ferry_array **array, ferry_text_counts *counts,
                                       ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
