/* The options of simnpu. docs/placement.md says what each means. */
#ifndef FERRY_DEVICES_SIMNPU_SETTINGS_H
#define FERRY_DEVICES_SIMNPU_SETTINGS_H

#include "base/text.h"

typedef enum schedule {
    SCHEDULE_LAZY,
    SCHEDULE_EAGER,
    SCHEDULE_RANDOM
} schedule;

typedef struct settings {
    bool some_ops; /* only those that match `ops` */
    text_list ops;
    text_list wrong;
    ferry_granularity granularity;
    schedule schedule;
    uint64_t seed;
    bool inference; /* with the limits of inference.h */
    bool dense;
    bool unified;
    uint32_t types; /* the floating-point ones that it has */
    uint64_t alignment;
    uint64_t memory;    /* 0 for no limit */
    uint64_t bandwidth; /* bytes a second; 0 for a free link */
    uint64_t latency_us;
    uint64_t failing_call; /* from 1; 0 for none */
} settings;

ferry_status settings_read(settings *settings, const ferry_host *host, zone *zone,
                           const ferry_device_option *options, size_t count, ferry_error *error);
bool names_match(const text_list *patterns, const char *op);

#endif
