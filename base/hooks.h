/* Heap memory and logging, through the user's hooks. `hooks` may be NULL or zeroed throughout. */
#ifndef FERRY_BASE_HOOKS_H
#define FERRY_BASE_HOOKS_H

#include "base/error.h"

#include <ferry/program.h>

enum {
    HEAP_ALIGNMENT = 64
};

/* Copies a struct that starts with `struct_size`, or zeroes it where `from` is NULL. Returns false,
 * with it zeroed, if `from` has another size: it was not made by its macro, or not for this
 * release. */
bool copy_sized_struct(void *to, size_t to_size, const void *from);

/* Copies and checks a caller's hooks, which may be NULL. After a failure, `hooks` has none. */
ferry_status hooks_read(const ferry_hooks *given, ferry_hooks *hooks, ferry_error *error);

/* Aligned to HEAP_ALIGNMENT; NULL when out of memory. Only the second zeroes. */
void *heap_allocate(const ferry_hooks *hooks, size_t size);
void *heap_allocate_zeroed(const ferry_hooks *hooks, size_t count, size_t size);
void heap_free(const ferry_hooks *hooks, void *memory);

void log_message(const ferry_hooks *hooks, ferry_log_level level, const char *format, ...)
    PRINTF_LIKE(3);

#endif
