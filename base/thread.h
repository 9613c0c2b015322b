/* Starting a thread as a guest in someone else's process. */
#ifndef FERRY_BASE_THREAD_H
#define FERRY_BASE_THREAD_H

#include "base/error.h"

#include <uv.h>

/* The thread blocks every asynchronous signal, so that the user's handlers run on their threads. */
ferry_status thread_start(uv_thread_t *thread, void (*run)(void *context), void *context,
                          ferry_error *error);

#endif
