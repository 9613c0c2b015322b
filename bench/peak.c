/* Prints the most floating-point operations a second that one core reaches, in fused multiply-adds
 * of its widest vectors. It is compiled for the machine that it runs on. */
#include "bench/timing.h"

#include <stdio.h>

/* Enough independent chains to hide the latency, and few enough to stay in registers. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define CHAINS 24
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#define CHAINS 12
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define CHAINS 24
#else
#define VECTOR_BYTES 16
#define CHAINS 12
#endif

enum {
    LANES = VECTOR_BYTES / sizeof(float),
    LENGTH = 1 << 20,
    TRIALS = 25
};

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* The compiler can know neither the operands nor that the result goes unused. */
static volatile float opaque = 0.5F;

static void run_chains(void) {
    vector factor = (vector){0} + opaque;
    vector chains[CHAINS];
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) {
        chains[chain] = factor + opaque;
    }
    for (int link = 0; link < LENGTH; link++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++) {
            chains[chain] = chains[chain] * factor + factor;
        }
    }
    vector sum = {0};
#pragma GCC unroll 24
    for (int chain = 0; chain < CHAINS; chain++) {
        sum += chains[chain];
    }
    for (int lane = 0; lane < LANES; lane++) {
        opaque = sum[lane] / (2 * CHAINS);
    }
}

int main(void) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double began = now();
        run_chains();
        double rate = 2.0 * LANES * CHAINS * LENGTH / (now() - began);
        best = rate > best ? rate : best;
    }
    printf("%.0f\n", best);
    return 0;
}
