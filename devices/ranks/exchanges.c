/* A rank's place among the others, and the exchanges that it waits for. */
#include "devices/ranks/ranks.h"

int ferry_ranks_index(const ferry_ranks *ranks) {
    return ranks ? ranks->queue.protocol.place.index : 0;
}

int ferry_ranks_count(const ferry_ranks *ranks) {
    return ranks ? ranks->queue.protocol.place.count : 1;
}

ferry_status ferry_ranks_set_timeout(ferry_ranks *ranks, double seconds, ferry_error *error) {
    if (!(seconds >= 0)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the ranks' timeout must be 0 seconds or more");
    }
    if (ranks) {
        /* Once the queue is empty, its thread leaves the protocol alone. */
        TRY(queue_wait(&ranks->queue, NULL, error));
        ranks->queue.protocol.watch.limit = seconds;
    }
    return FERRY_OK;
}

static ferry_status exchange_now(ferry_ranks *ranks, exchange exchange, ferry_error *error) {
    if (!ranks) {
        return FERRY_OK;
    }
    job job = {.exchange = exchange};
    queue_add(&ranks->queue, &job);
    return queue_wait(&ranks->queue, &job, error);
}

ferry_status ranks_meet(ferry_ranks *ranks, const char *label, ferry_error *error) {
    return exchange_now(ranks, (exchange){EXCHANGE_HANDSHAKE, .label = label}, error);
}

ferry_status ranks_broadcast(ferry_ranks *ranks, const char *label, void *data, size_t size,
                             ferry_error *error) {
    ferry_error sized;
    error_format(&sized, FERRY_OK, "%s, of %zu bytes", label, size);
    return exchange_now(
        ranks, (exchange){EXCHANGE_BROADCAST, sized.message, .data = data, .size = size}, error);
}

ferry_status ranks_add_up(ferry_ranks *ranks, const char *label, rank_note *note,
                          ferry_error *error) {
    TRY(exchange_now(ranks, (exchange){EXCHANGE_HANDSHAKE, label, .note = *note}, error));
    for (int rank = 0; ranks && rank < ferry_ranks_count(ranks); rank++) {
        for (size_t at = 0; at < COUNT_OF(note->numbers); at++) {
            note->numbers[at] = (rank ? note->numbers[at] : 0) +
                                ranks->queue.protocol.answers[rank].note.numbers[at];
        }
    }
    return FERRY_OK;
}

void ranks_fail(ferry_ranks *ranks, const ferry_error *failure) {
    /* Once the queue is empty, its thread leaves the protocol alone. */
    if (ranks && queue_wait(&ranks->queue, NULL, NULL) == FERRY_OK &&
        ranks->queue.protocol.failure.status == FERRY_OK) {
        error_format(&ranks->queue.protocol.failure, failure->status, "%.*s",
                     (int)sizeof failure->message - 1, failure->message);
    }
}

ferry_status ferry_ranks_agree(ferry_ranks *ranks, ferry_status status, ferry_error *error) {
    if (ranks && status != FERRY_OK) {
        ferry_error failure = error ? *error : (ferry_error){.message = "it gave no reason"};
        failure.status = status;
        ranks_fail(ranks, &failure);
    }
    return ranks ? ranks_meet(ranks, "finished its work", error) : status;
}
