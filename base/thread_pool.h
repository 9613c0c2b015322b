/* The threads that CPU kernels share. */
#ifndef FERRY_BASE_THREAD_POOL_H
#define FERRY_BASE_THREAD_POOL_H

#include "base/hooks.h"

typedef struct thread_pool thread_pool;

/* `threads` counts the caller, so 1 starts none; 0 means the usable cores, as far as a limit on
 * memory leaves room for their stacks. The hooks must outlive the pool. */
ferry_status thread_pool_create(const ferry_hooks *hooks, size_t threads, thread_pool **pool,
                                ferry_error *error);
/* Accepts NULL. */
void thread_pool_destroy(thread_pool *pool);
size_t thread_pool_size(const thread_pool *pool);
/* The calling thread's number in the pool, from 1; or 0 for any other thread. */
size_t thread_pool_worker(const thread_pool *pool);
/* Bytes of second-level cache that each thread can count on. */
size_t thread_pool_cache_size(const thread_pool *pool);

/* Calls task(context, index) for each index below `count`, and returns when all have run. Any
 * thread may call; where the pool is busy, the caller runs its tasks alone. Allocates nothing.
 *
 * Each thread starts on its own share of the indices, by its speed, and then helps the others.
 * Among like cores, that is the same even share in every call. The pool's threads compute in the
 * mode of base/float_mode.h. */
void thread_pool_run(thread_pool *pool, size_t count, void (*task)(void *context, size_t index),
                     void *context);

#endif
