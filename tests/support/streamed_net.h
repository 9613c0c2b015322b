/* A net whose frozen weights lie in a file, and are read in each way that a weight can be: looked
 * up, multiplied forward and backward, in parts, converted, misaligned and packed. */
#ifndef FERRY_TESTS_SUPPORT_STREAMED_NET_H
#define FERRY_TESTS_SUPPORT_STREAMED_NET_H

#include "tests/support/setups.h"

enum {
    STREAMED_WIDTH = 64,
    STREAMED_WORDS = 512,
    STREAMED_LAYERS = 12,
    STREAMED_LAYER_SIZE = sizeof(float) * STREAMED_WIDTH * STREAMED_WIDTH,
    STREAMED_TABLE_SIZE = sizeof(float) * STREAMED_WORDS * STREAMED_WIDTH
};

/* Writes the scratch file "weights". The entry is "train", and the weights are "table", "levels",
 * and "w0" to "w11". */
ferry_program *streamed_net_create(int64_t rows, const ferry_hooks *hooks);
/* The indices depend on `step` alone. */
ferry_status streamed_net_step(ferry_executor *executor, int step, float *loss, ferry_error *error);
/* What the report says of the memory of this index in the device list. */
uint64_t memory_need(const ferry_executor *executor, size_t device);

#endif
