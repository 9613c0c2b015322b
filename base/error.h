/* Filling in a ferry_error, and passing failures up. */
#ifndef FERRY_BASE_ERROR_H
#define FERRY_BASE_ERROR_H

#include <ferry/plugin.h>

#include <stdarg.h>

#define PRINTF_LIKE(format_index)                                                                  \
    __attribute__((format(printf, (format_index), (format_index) + 1)))

/* `error` may be NULL. The arguments may point into its present message. */
void error_format(ferry_error *error, ferry_status status, const char *format, ...) PRINTF_LIKE(3);
void error_format_list(ferry_error *error, ferry_status status, const char *format,
                       va_list arguments);

/* Fills in the error and yields `status`, which it evaluates twice: `return FAIL(...)`. A macro,
 * so that static analysis sees that the result is a failure. */
#define FAIL(error, status, ...) (error_format((error), (status), __VA_ARGS__), (status))
#define FAIL_MEMORY(error) FAIL((error), FERRY_ERROR_MEMORY, "out of host memory")

/* The outcome of checking a public call's argument: `TRY(NOT_NULL(path, error))`. A list may be
 * NULL if it is empty. */
#define NOT_NULL(pointer, error)                                                                   \
    ((pointer) ? FERRY_OK : FAIL((error), FERRY_ERROR_ARGUMENT, "'%s' is NULL", #pointer))
#define LIST_NOT_NULL(list, count, error) ((count) ? NOT_NULL(list, error) : FERRY_OK)

/* Returns from the caller when `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        ferry_status try_status = (call);                                                          \
        if (try_status != FERRY_OK) {                                                              \
            return try_status;                                                                     \
        }                                                                                          \
    } while (0)

#endif
