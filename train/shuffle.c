#include "train/shuffle.h"

#include "base/random.h"

/* Narrow halves, or few rounds, would favour some orders of a few rows. */
enum {
    LEAST_HALF_BITS = 3,
    ROUNDS = 8
};

/* A Feistel network permutes the numbers of some even count of bits. Applying it until the result
 * is below `count` again permutes the rows. */
int64_t shuffled_row(uint64_t key, int64_t count, int64_t position) {
    int half_bits = LEAST_HALF_BITS;
    while ((count - 1) >> half_bits >> half_bits) {
        half_bits++;
    }
    uint64_t mask = (UINT64_C(1) << half_bits) - 1;
    uint64_t row = (uint64_t)position;
    do {
        uint64_t left = row >> half_bits;
        uint64_t right = row & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (random_bits(key, right * ROUNDS + round) & mask);
            left = right;
            right = mixed;
        }
        row = left << half_bits | right;
    } while (row >= (uint64_t)count);
    return (int64_t)row;
}
