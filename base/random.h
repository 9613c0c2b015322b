/* Counter-based random numbers: number `index` of the stream `key` is a pure function of the two,
 * so it is the same on any device and in any order. The generator is SplitMix64. */
#ifndef FERRY_BASE_RANDOM_H
#define FERRY_BASE_RANDOM_H

#include <stdint.h>

static inline uint64_t random_mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

/* The result also serves as the key of a further stream, such as one for each step. */
static inline uint64_t random_bits(uint64_t key, uint64_t index) {
    return random_mix(key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

/* In [0, 1). */
static inline double random_uniform(uint64_t key, uint64_t index) {
    return (double)(random_bits(key, index) >> 11) * 0x1p-53;
}

/* With mean 0 and deviation 1. */
double random_normal(uint64_t key, uint64_t index);

/* The key of the stream that belongs to a name. */
uint64_t random_key(uint64_t seed, const char *name);

#endif
