/* tokenizer.json, and the tokenizer in a GGUF file. */
#include "formats/text/tokenizer.h"
#include "formats/encoding.h"
#include "formats/gguf.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    ferry_tokenizer *tokenizer = NULL;
    ferry_error error = {FERRY_OK, ""};
    if (tokenizer_create("fuzz", NULL, &tokenizer, &error) != FERRY_OK) {
        abort();
    }
    source file = source_in_memory("fuzz", bytes, size);
    ferry_status status = gguf_recognises(&file) ? tokenizer_read_gguf(tokenizer, &file, &error)
                                                 : tokenizer_read_json(tokenizer, &file, &error);
    source_close(&file);
    if (status == FERRY_OK) {
        /* One that opens must encode any text, and its own file spells its added tokens. */
        const char *text = (const char *)bytes;
        const int32_t *ids = NULL;
        size_t count = 0;
        if (tokenizer_finish(tokenizer, &error) != FERRY_OK ||
            ferry_tokenizer_encode(tokenizer, text, utf8_span(text, size < 2048 ? size : 2048),
                                   FERRY_ENCODE_BARE, &ids, &count, &error) != FERRY_OK) {
            abort();
        }
        for (size_t index = 0; index < count; index++) {
            if (ids[index] < 0 || ids[index] >= tokenizer->vocabulary) {
                abort();
            }
        }
    } else if (status == FERRY_ERROR_MEMORY || !*error.message) {
        abort();
    }
    ferry_tokenizer_destroy(tokenizer);
    return 0;
}
