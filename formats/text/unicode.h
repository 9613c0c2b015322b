/* White space and composition, as Hugging Face's `tokenizers` sees them. */
#ifndef FERRY_FORMATS_TEXT_UNICODE_H
#define FERRY_FORMATS_TEXT_UNICODE_H

#include "formats/text/passage.h"

typedef enum space_kind {
    UNICODE_SPACE,
    PYTHON_SPACE /* also the four separators from U+001C */
} space_kind;

/* The bytes of white space at each end of well-formed UTF-8. */
size_t leading_space(const char *bytes, size_t size, space_kind kind);
size_t trailing_space(const char *bytes, size_t size, space_kind kind);

/* Start from zero. */
typedef struct composer {
    draft text;
    index_vector codes, sorted;
} composer;

/* The text in Normalization Form C, until the next call. A lack of memory shows in the zone. */
passage compose(zone *zone, composer *composer, passage text);

#endif
