#include "devices/ranks/protocol.h"

#include "base/map.h"

#include <float.h>
#include <math.h>

/* ---- The handshake ---- */

static ferry_status begin_handshake(protocol *protocol, const exchange *exchange,
                                    ferry_error *error) {
    uint64_t label = hash_bytes(exchange->label, strlen(exchange->label)) | 1;
    protocol->answers[protocol->place.index] = (answer){
        protocol->failure.status == FERRY_OK ? label : 0, exchange->weight, exchange->note};
    protocol->stage = STAGE_HANDSHAKE;
    protocol->begun = 0;
    return protocol->transport->gather(protocol->link, protocol->answers, sizeof(answer), error);
}

static bool all_agree(const protocol *protocol) {
    bool agree = protocol->answers[0].label != 0;
    for (int rank = 1; rank < protocol->place.count; rank++) {
        agree &= protocol->answers[rank].label == protocol->answers[0].label;
    }
    return agree;
}

/* Every rank adds the same numbers, so all come to the same outcome. */
static bool check_weights(protocol *protocol, const exchange *exchange) {
    double total = 0;
    for (int rank = 0; rank < protocol->place.count; rank++) {
        total += protocol->answers[rank].weight;
    }
    if (exchange->kind != EXCHANGE_SUM ||
        fabs(total - 1) <= 2 * DBL_EPSILON * protocol->place.count) {
        return true;
    }
    error_format(&protocol->outcome, FERRY_ERROR_ARGUMENT,
                 "the rows that the ranks gave to ferry_distribute add up to %.9g times the batch, "
                 "for %s",
                 total, exchange->label);
    protocol->stage = STAGE_IDLE;
    return false;
}

/* ---- Data ---- */

static void weigh_f32(float *restrict to, const float *restrict from, size_t count, float weight) {
    size_t at = 0;
    /* At -O2, GCC vectorises only a loop that leaves no remainder. */
    for (; at < count / 16 * 16; at++) {
        to[at] = from[at] * weight;
    }
    for (; at < count; at++) {
        to[at] = from[at] * weight;
    }
}

static void weigh(const exchange *exchange, void *to, const void *from, size_t count) {
    if (exchange->weight == 0) { /* even of a NaN */
        memset(to, 0, count * ferry_type_size(exchange->type));
    } else if (exchange->type == FERRY_F32) {
        weigh_f32(to, from, count, (float)exchange->weight);
    } else {
        for (size_t at = 0; at < count; at++) {
            ((double *)to)[at] = ((const double *)from)[at] * exchange->weight;
        }
    }
}

static ferry_status begin_piece(protocol *protocol, const exchange *exchange, ferry_error *error) {
    size_t start = protocol->begun;
    size_t size = exchange->size - start < PIECE_SIZE ? exchange->size - start : PIECE_SIZE;
    protocol->stage = size ? STAGE_DATA : STAGE_IDLE;
    if (!size) {
        return FERRY_OK;
    }
    protocol->begun += size;
    char *piece = (char *)exchange->data + start;
    if (exchange->kind == EXCHANGE_BROADCAST) {
        return protocol->transport->broadcast(protocol->link, piece, size, error);
    }
    size_t count = size / (exchange->type == FERRY_F32 ? sizeof(float) : sizeof(double));
    weigh(exchange, protocol->terms, (const char *)exchange->input + start, count);
    return protocol->transport->sum(protocol->link, protocol->terms, piece, count, exchange->type,
                                    error);
}

/* ---- Why the ranks cannot go on ---- */

static ferry_status begin_reasons(protocol *protocol, const exchange *exchange,
                                  ferry_error *error) {
    ferry_error *own = &protocol->reasons[protocol->place.index];
    *own = protocol->failure;
    if (!protocol->answers[protocol->place.index].label) {
        own->message[sizeof own->message - 1] = '\0';
    } else {
        error_format(own, FERRY_OK, "%s", exchange->label);
    }
    protocol->stage = STAGE_REASONS;
    return protocol->transport->gather(protocol->link, protocol->reasons, sizeof *own, error);
}

static void find_outcome(protocol *protocol) {
    const ferry_error *reasons = protocol->reasons;
    int failed = -1;
    int other = -1;
    for (int rank = protocol->place.count; rank-- > 0;) {
        failed = reasons[rank].status != FERRY_OK ? rank : failed;
        other = strcmp(reasons[rank].message, reasons[0].message) != 0 ? rank : other;
    }
    if (other < 0) {
        protocol->outcome = reasons[0];
    } else if (failed >= 0) {
        error_format(&protocol->outcome, reasons[failed].status, "rank %d: %s", failed,
                     reasons[failed].message);
    } else {
        error_format(&protocol->outcome, FERRY_ERROR_ARGUMENT,
                     "the ranks differ: rank 0 has %s, but rank %d has %s", reasons[0].message,
                     other, reasons[other].message);
    }
    protocol->stage = STAGE_IDLE;
}

/* ---- Stages ---- */

static ferry_status next_stage(protocol *protocol, const exchange *exchange, ferry_error *error) {
    switch (protocol->stage) {
    case STAGE_IDLE:
        return begin_handshake(protocol, exchange, error);
    case STAGE_HANDSHAKE:
        if (!all_agree(protocol)) {
            return begin_reasons(protocol, exchange, error);
        }
        return check_weights(protocol, exchange) ? begin_piece(protocol, exchange, error)
                                                 : FERRY_OK;
    case STAGE_DATA:
        return begin_piece(protocol, exchange, error);
    default:
        find_outcome(protocol);
        return FERRY_OK;
    }
}

static ferry_status advance(protocol *protocol, const exchange *exchange, ferry_error *error) {
    do {
        bool done = true;
        if (protocol->stage != STAGE_IDLE) {
            TRY(protocol->transport->advance(protocol->link, &done, error));
        }
        if (!done) {
            return watch_wait(&protocol->watch, protocol->transport, protocol->link,
                              &protocol->place, exchange->label, error);
        }
        watch_restart(&protocol->watch);
        TRY(next_stage(protocol, exchange, error));
    } while (protocol->stage != STAGE_IDLE);
    return FERRY_OK;
}

bool protocol_advance(protocol *protocol, const exchange *exchange) {
    if (protocol->outcome.status == FERRY_OK &&
        advance(protocol, exchange, &protocol->outcome) != FERRY_OK) {
        protocol->link_lost = true;
    }
    return protocol->outcome.status != FERRY_OK || protocol->stage == STAGE_IDLE;
}
