/* One exchange between the ranks, taken forward without ever waiting.
 *
 * Each begins with a handshake, at which every rank says which exchange it has come to, or that it
 * has failed. Data moves only if all say the same. Otherwise all of them learn why not, and no rank
 * exchanges anything again. So whatever a rank does instead, it never leaves another waiting in
 * MPI, and sums are never taken over different tensors. */
#ifndef FERRY_DEVICES_RANKS_PROTOCOL_H
#define FERRY_DEVICES_RANKS_PROTOCOL_H

#include "devices/ranks/watch.h"

/* Data travels in pieces, which bounds the buffers on both sides of MPI. */
#define PIECE_SIZE ((size_t)1 << 20)

typedef enum exchange_kind {
    EXCHANGE_HANDSHAKE, /* and nothing more */
    EXCHANGE_SUM,       /* of `weight` times `input`, which may be `data`, into `data` */
    EXCHANGE_BROADCAST  /* of rank 0's `data` */
} exchange_kind;

/* A few numbers that travel with the handshake. */
typedef struct rank_note {
    double numbers[2];
} rank_note;

typedef struct exchange {
    exchange_kind kind;
    const char *label; /* its whole identity, in words that can follow "rank 0 has" */
    rank_note note;
    void *data;
    size_t size;
    const void *input;
    ferry_type type;
    double weight; /* those of all ranks must add up to 1 */
} exchange;

typedef struct answer {
    uint64_t label; /* its hash, or 0 from a rank that has failed */
    double weight;
    rank_note note;
} answer;

typedef enum protocol_stage {
    STAGE_IDLE,
    STAGE_HANDSHAKE,
    STAGE_DATA,
    STAGE_REASONS
} protocol_stage;

typedef struct protocol {
    const transport *transport;
    transport_link *link;
    transport_place place;
    void *terms; /* a piece of the weighted input; Open MPI uses its ring only out of place */
    /* For each rank. */
    answer *answers;      /* at the last handshake */
    ferry_error *reasons; /* a failure, or else a label */

    protocol_stage stage;
    rank_watch watch;
    size_t begun;        /* bytes of the data */
    ferry_error failure; /* this rank's own, which it gives as its next answer */
    ferry_error outcome; /* a failure ends all exchanges */
    bool link_lost;      /* so the others may not know the outcome */
} protocol;

/* Call it with the same exchange until it returns true. The result is then in `outcome`. */
bool protocol_advance(protocol *protocol, const exchange *exchange);

#endif
