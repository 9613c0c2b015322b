/* Threads that start between these two calls inherit a mask that blocks every asynchronous signal,
 * so that the user's handlers run on the user's threads. */
#ifndef FERRY_BASE_SIGNALS_H
#define FERRY_BASE_SIGNALS_H

#include <signal.h>
#include <stddef.h>

static inline sigset_t signals_block(void) {
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    /* A fault with its signal blocked would kill the process past any crash handler. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    return previous;
}

static inline void signals_restore(const sigset_t *previous) {
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}

#endif
