/* Noticing that a rank has stalled, and which.
 *
 * A collective call cannot say whom it waits for. So a rank that has used up most of its time asks
 * each of the others. Those that are waiting too answer, and the rest are the stalled ones. */
#ifndef FERRY_DEVICES_RANKS_WATCH_H
#define FERRY_DEVICES_RANKS_WATCH_H

#include "base/error.h"
#include "devices/ranks/transport.h"

typedef struct rank_watch {
    double limit, waited; /* in seconds; a limit of 0 is none */
    uint64_t last_look;   /* 0 until the present wait has begun */
    bool asked;
    bool *answered; /* for each rank */
} rank_watch;

/* What was waited for has come. */
void watch_restart(rank_watch *watch);
/* It has not. Fails once the limit is reached. `label` can follow "rank 0 has". */
ferry_status watch_wait(rank_watch *watch, const transport *transport, transport_link *link,
                        const transport_place *place, const char *label, ferry_error *error);

#endif
