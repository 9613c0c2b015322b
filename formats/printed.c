#include "formats/printed.h"

#include <locale.h>
#include <stdio.h>

void print_to(printed *text, const char *format, ...) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0), own = uselocale(plain);
    char piece[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    uselocale(own);
    if (plain) {
        freelocale(plain);
    }
    for (const char *at = piece; *at; at++) {
        (void)VECTOR_PUSH(text->zone, &text->bytes, *at);
    }
}
