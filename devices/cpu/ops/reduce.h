#ifndef FERRY_DEVICES_CPU_OPS_REDUCE_H
#define FERRY_DEVICES_CPU_OPS_REDUCE_H

enum {
    REDUCED_PIECE =
        4096 /* a longer axis is reduced in pieces first, for threads and for accuracy */
};

#endif
