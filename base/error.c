#include "base/error.h"

#include <stdio.h>
#include <string.h>

void error_format_list(ferry_error *error, ferry_status status, const char *format,
                       va_list arguments) {
    if (!error) {
        return;
    }
    char message[sizeof error->message];
    (void)vsnprintf(message, sizeof message, format, arguments);
    /* Names come from files, and must not break the line or steer a terminal. */
    for (char *at = message; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == '\x7f') {
            *at = '?';
        }
    }
    error->status = status;
    memcpy(error->message, message, strlen(message) + 1);
}

void error_format(ferry_error *error, ferry_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_format_list(error, status, format, arguments);
    va_end(arguments);
}
