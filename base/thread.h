/* Starting a thread as a guest in someone else's process. */
#ifndef FERRY_BASE_THREAD_H
#define FERRY_BASE_THREAD_H

#include "base/error.h"

#include <uv.h>

/* Kernels keep their scratch in workspaces. A small stack matters under a board's data limit. */
#define THREAD_STACK_SIZE ((size_t)1 << 20)

/* The thread blocks every asynchronous signal, so that the user's handlers run on their threads,
 * and starts in the default floating-point mode. */
ferry_status thread_start(uv_thread_t *thread, void (*run)(void *context), void *context,
                          ferry_error *error);

#endif
