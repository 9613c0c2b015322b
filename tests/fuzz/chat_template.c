#include "formats/text/chat.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    zone zone = {0};
    chat_template template = {zone_format(&zone, "%.*s", (int)size, (const char *)bytes), "<s>",
                              NULL};
    chat_format format;
    if (chat_recognise(&zone, &template, &format, NULL) != FERRY_OK ||
        !(format.refusal || format.family)) {
        abort();
    }
    zone_release(&zone);
    return 0;
}
