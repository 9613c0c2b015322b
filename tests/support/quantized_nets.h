/* Random int8 backbones under a float head that trains, as a quantiser would leave them. */
#ifndef FERRY_TESTS_SUPPORT_QUANTIZED_NETS_H
#define FERRY_TESTS_SUPPORT_QUANTIZED_NETS_H

#include "tests/support/script.h"

/* What a net may have that an NPU for inference cannot run. */
enum {
    NET_TRAINED_STEM = 1 << 0, /* gradients pass through the backbone */
    NET_FLOAT_OP = 1 << 1,     /* in the middle of the backbone */
    NET_LIVE_WEIGHT = 1 << 2,  /* each step writes one of its weights */
    NET_OBSTACLES = 1 << 3
};

typedef struct quantized_net {
    ferry_program *program; /* its entry is "train", and its weights are "w0", ... */
    dice dice;
    int weight_count;
    size_t image_count, feature_count; /* of a batch's elements */
} quantized_net;

quantized_net quantized_net_create(uint64_t seed, unsigned obstacles);
/* Each depends on the net's seed and on `turn` alone. The first gives the loss. */
float quantized_net_step(const quantized_net *net, ferry_executor *executor, int turn);
void quantized_net_rewrite(const quantized_net *net, ferry_executor *executor, int turn);

/* How many of the entry's ops on levels run on the device, and in how many launches. */
typedef struct share {
    int ops, elsewhere, launches;
} share;
share quantized_share(const ferry_executor *executor, const char *device);

#endif
