#include "base/hooks.h"

#include <stdlib.h>
#include <string.h>

bool copy_sized_struct(void *to, size_t to_size, const void *from) {
    bool fits = !from || *(const size_t *)from == to_size;
    if (from && fits) {
        memcpy(to, from, to_size);
    } else {
        memset(to, 0, to_size);
        *(size_t *)to = to_size;
    }
    return fits;
}

ferry_status hooks_read(const ferry_hooks *given, ferry_hooks *hooks, ferry_error *error) {
    if (copy_sized_struct(hooks, sizeof *hooks, given) && !hooks->allocate == !hooks->free) {
        return FERRY_OK;
    }
    *hooks = FERRY_HOOKS(.context = NULL);
    return FAIL(error, FERRY_ERROR_ARGUMENT,
                "the hooks must come from FERRY_HOOKS, with both or neither of allocate and free");
}

void *heap_allocate(const ferry_hooks *hooks, size_t size) {
    if (size > PTRDIFF_MAX) {
        return NULL;
    }
    size = size ? size : 1;
    if (hooks && hooks->allocate) {
        return hooks->allocate(hooks->context, size, HEAP_ALIGNMENT);
    }
    void *memory = NULL;
    return posix_memalign(&memory, HEAP_ALIGNMENT, size) == 0 ? memory : NULL;
}

void *heap_allocate_zeroed(const ferry_hooks *hooks, size_t count, size_t size) {
    size_t total = 0;
    void *memory = __builtin_mul_overflow(count, size, &total) ? NULL : heap_allocate(hooks, total);
    return memory ? memset(memory, 0, total) : NULL;
}

void heap_free(const ferry_hooks *hooks, void *memory) {
    if (!hooks || !hooks->allocate) {
        free(memory);
    } else if (memory && hooks->free) {
        hooks->free(hooks->context, memory);
    }
}

void log_message(const ferry_hooks *hooks, ferry_log_level level, const char *format, ...) {
    if (!hooks || !hooks->log) {
        return;
    }
    ferry_error line;
    va_list arguments;
    va_start(arguments, format);
    error_format_list(&line, FERRY_OK, format, arguments);
    va_end(arguments);
    hooks->log(hooks->context, level, line.message);
}
