/* What a test shares with late_runtime.so, through its symbol `late_runtime`. */
#ifndef FERRY_TESTS_ORT_LATE_RUNTIME_H
#define FERRY_TESTS_ORT_LATE_RUNTIME_H

#include <stdbool.h>

typedef struct late_record {
    bool is_old;    /* the test sets it, for a release that rejects `enable_cann_subgraph` */
    bool subgraphs; /* that option was last set */
    int threads;
} late_record;

#endif
