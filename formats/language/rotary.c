/* The frequencies of the rotary embedding. */
#include "formats/language/read.h"

#include <math.h>

static double clamp_to_unit(double share) {
    return fmin(fmax(share, 0), 1);
}

/* The place, among the pairs, of one that would turn so often over the original context. */
static double pair_that_turns(const rotary_settings *rotary, double pairs, double turns) {
    return pairs * log(rotary->original_context / (2 * M_PI * turns)) / log(rotary->base);
}

/* From 0 for a pair that keeps its frequency, to 1. Llama 3 goes from one to the other evenly in
 * the number of turns, and YaRN evenly in the pair's place. */
static double slowed_share(const rotary_settings *rotary, double pair, double pairs,
                           double frequency) {
    if (rotary->scaling == ROTARY_LLAMA3) {
        double turns = rotary->original_context * frequency / (2 * M_PI);
        return clamp_to_unit((rotary->many_turns - turns) /
                             (rotary->many_turns - rotary->few_turns));
    }
    if (rotary->scaling == ROTARY_YARN) {
        double first = pair_that_turns(rotary, pairs, rotary->many_turns);
        double last = pair_that_turns(rotary, pairs, rotary->few_turns);
        first = fmax(rotary->whole_pairs ? floor(first) : first, 0);
        last = fmin(rotary->whole_pairs ? ceil(last) : last, 2 * pairs - 1);
        return clamp_to_unit((pair - first) / (last == first ? 0.001 : last - first));
    }
    return rotary->scaling == ROTARY_LINEAR;
}

void rotary_frequencies(const rotary_settings *rotary, int64_t pairs, float *frequencies) {
    for (int64_t pair = 0; pair < pairs; pair++) {
        double frequency = pow(rotary->base, -(double)pair / (double)pairs);
        double share = slowed_share(rotary, (double)pair, (double)pairs, frequency);
        frequencies[pair] = (float)(frequency * (1 - share + share / rotary->factor));
    }
}
