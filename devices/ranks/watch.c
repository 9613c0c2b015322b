#include "devices/ranks/watch.h"

#include "base/float_mode.h"

#include <math.h>
#include <uv.h>

/* In seconds. A longer gap between two looks was not spent waiting: this rank was at work, or the
 * whole job was suspended. */
static const double LONGEST_GAP = 0.5;
static const double QUIET_WAIT = 0.01;   /* in which no signal is looked for */
static const double ASKING_POINT = 0.75; /* of the limit */

enum {
    MOST_NAMED = 8
};

void watch_restart(rank_watch *watch) {
    watch->waited = 0;
    watch->last_look = 0;
    watch->asked = false;
}

static ferry_status take_signals(rank_watch *watch, const transport *transport,
                                 transport_link *link, ferry_error *error) {
    for (;;) {
        int rank = -1;
        transport_signal signal = SIGNAL_ANSWER;
        TRY(transport->receive(link, &rank, &signal, error));
        if (rank < 0) {
            return FERRY_OK;
        }
        watch->answered[rank] = true;
        TRY(signal == SIGNAL_QUESTION ? transport->send(link, rank, SIGNAL_ANSWER, error)
                                      : FERRY_OK);
    }
}

static ferry_status name_stalled(const rank_watch *watch, const transport_place *place,
                                 const char *label, ferry_error *error) {
    ferry_error list = {0};
    int count = 0;
    for (int rank = 0; rank < place->count; rank++) {
        if (!watch->answered[rank] && ++count <= MOST_NAMED) {
            error_format(&list, FERRY_OK, "%s%s%d", list.message, count > 1 ? ", " : "", rank);
        }
    }
    if (count == 0) {
        error_format(&list, FERRY_OK, "the link between the ranks has");
    } else {
        error_format(&list, FERRY_OK, count > 1 ? "ranks %s%s have" : "rank %s%s has", list.message,
                     count > MOST_NAMED ? " and others" : "");
    }
    return FAIL(error, FERRY_ERROR_DEVICE,
                "%s stalled: rank %d gave up after %g seconds, which --rank-timeout sets; it "
                "has %s",
                list.message, place->index, watch->limit, label);
}

ferry_status watch_wait(rank_watch *watch, const transport *transport, transport_link *link,
                        const transport_place *place, const char *label, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    uint64_t now = uv_hrtime();
    watch->waited +=
        watch->last_look ? fmin((double)(now - watch->last_look) / 1e9, LONGEST_GAP) : 0;
    watch->last_look = now;
    if (watch->waited < QUIET_WAIT) {
        return FERRY_OK;
    }
    TRY(take_signals(watch, transport, link, error));
    if (watch->limit == 0 || watch->waited < ASKING_POINT * watch->limit) {
        return FERRY_OK;
    }
    if (watch->asked) {
        return watch->waited < watch->limit ? FERRY_OK : name_stalled(watch, place, label, error);
    }
    watch->asked = true;
    watch->waited = ASKING_POINT * watch->limit; /* the others get the whole rest to answer in */
    for (int rank = 0; rank < place->count; rank++) {
        watch->answered[rank] = rank == place->index;
        TRY(rank == place->index ? FERRY_OK : transport->send(link, rank, SIGNAL_QUESTION, error));
    }
    return FERRY_OK;
}
