/* The flags that say how data becomes a model's input, which `run` shares with training. */
#ifndef FERRY_CLI_PREPARATION_H
#define FERRY_CLI_PREPARATION_H

#include "cli/arguments.h"

enum {
    MAX_CHANNELS = 4096
};

typedef struct channel_numbers {
    double mean[MAX_CHANNELS], deviation[MAX_CHANNELS];
    double class_weights[MAX_CHANNELS];
} channel_numbers;

/* Sets the fields of `training` that those flags give. It then points into `numbers`. */
ferry_status preparation_parse(const arguments *given, channel_numbers *numbers,
                               ferry_training *training, ferry_error *error);

#endif
