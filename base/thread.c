#include "base/thread.h"

#include "base/float_mode.h"
#include "base/signals.h"

ferry_status thread_start(uv_thread_t *thread, void (*run)(void *context), void *context,
                          ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    sigset_t previous = signals_block();
    uv_thread_options_t options = {.flags = UV_THREAD_HAS_STACK_SIZE,
                                   .stack_size = THREAD_STACK_SIZE};
    int result = uv_thread_create_ex(thread, &options, run, context);
    signals_restore(&previous);
    if (result != 0) {
        return FAIL(error, FERRY_ERROR_MEMORY, "cannot start a thread: %s", uv_strerror(result));
    }
    return FERRY_OK;
}
