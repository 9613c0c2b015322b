/* Reading a language model's files: first its settings, and then the tensors that they call for. */
#ifndef FERRY_FORMATS_LANGUAGE_READ_H
#define FERRY_FORMATS_LANGUAGE_READ_H

#include "base/zone.h"
#include "formats/language/layout.h"

#define FOLDER_CONFIG "config.json"

enum {
    MAX_CONFIG_SIZE = 1 << 20
};

typedef enum rotary_scaling {
    ROTARY_PLAIN,
    ROTARY_LINEAR,
    ROTARY_LLAMA3,
    ROTARY_YARN
} rotary_scaling;

/* Scaling slows the pairs that turn least, by `factor`. Over the original context, a pair that
 * turns fewer than `few_turns` times is slowed in full, and one beyond `many_turns` not at all. */
typedef struct rotary_settings {
    rotary_scaling scaling;
    double base, factor;
    double original_context, few_turns, many_turns;
    bool whole_pairs; /* YaRN's ramp begins and ends on one */
} rotary_settings;

typedef enum presence {
    PRESENT_NO,
    PRESENT_YES,
    PRESENT_IF_STORED
} presence;

typedef struct language_reading {
    language_layout *layout;
    zone *zone;    /* of the layout */
    zone *scratch; /* of this */
    ferry_error *error;
    rotary_settings rotary;
    presence biases[PART_COUNT];
    presence output; /* a weight of its own for the output layer */
} language_reading;

/* The layout lives in the zone, but for `tensors`, which the caller closes even after a failure. */
ferry_status language_read(const char *path, zone *zone, language_layout *layout,
                           ferry_error *error);

/* config.c */
ferry_status language_read_config(language_reading *reading);
ferry_status language_read_gguf_settings(language_reading *reading);

/* rotary.c. Fills in a frequency for each pair. */
void rotary_frequencies(const rotary_settings *rotary, int64_t pairs, float *frequencies);

#endif
