#include "base/random.h"

#include "base/map.h"

#include <math.h>
#include <string.h>

/* The Box-Muller transform. */
double random_normal(uint64_t key, uint64_t index) {
    double radius = sqrt(-2 * log(1 - random_uniform(key, 2 * index)));
    return radius * cos(2 * M_PI * random_uniform(key, 2 * index + 1));
}

uint64_t random_key(uint64_t seed, const char *name) {
    return random_bits(hash_bytes(name, strlen(name)), seed);
}
