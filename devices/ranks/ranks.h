/* A ferry_ranks from the inside. train/ranks.c makes it. */
#ifndef FERRY_DEVICES_RANKS_RANKS_H
#define FERRY_DEVICES_RANKS_RANKS_H

#include "base/plugin_files.h"
#include "devices/devices.h"
#include "devices/ranks/queue.h"

#include <ferry/ranks.h>

struct ferry_ranks {
    ferry_hooks hooks;
    zone zone;
    _Atomic int references; /* the caller's, and one for each program */
    library_list libraries;
    exchange_queue queue;
    collective_service service;
};

/* ---- exchanges.c. NULL stands for one process alone. An exchange waits for the other ranks, and
 * fails unless they give the same label. ---- */

ferry_status ranks_meet(ferry_ranks *ranks, const char *label, ferry_error *error);
/* Gives rank 0's data to all. */
ferry_status ranks_broadcast(ferry_ranks *ranks, const char *label, void *data, size_t size,
                             ferry_error *error);
/* Replaces each number with its sum over the ranks, the same to the bit on all. */
ferry_status ranks_add_up(ferry_ranks *ranks, const char *label, rank_note *note,
                          ferry_error *error);
/* Keeps a failure, for the others to learn of at this rank's next exchange. */
void ranks_fail(ferry_ranks *ranks, const ferry_error *failure);

/* ---- service.c ---- */

/* The host's service, which lives as long as the ranks. With `threaded`, it may start a thread. */
const collective_service *ranks_start_service(ferry_ranks *ranks, bool threaded);
/* Where other ranks may run on the same cores, stores this one's share of them. */
ferry_status ranks_default_threads(const ferry_ranks *ranks, size_t *threads, ferry_error *error);

#endif
