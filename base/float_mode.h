/* The floating-point mode of Ferry's own work: round to nearest, no traps, and denormals read and
 * written as zero, because one that turns up in a decaying moment can slow a step many times. */
#ifndef FERRY_BASE_FLOAT_MODE_H
#define FERRY_BASE_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t float_mode;

#if defined(__x86_64__)
#define FLOAT_MODE_FERRY                                                                           \
    0x9fc0 /* MXCSR: flush to zero, all exceptions masked, denormals are zero */

static inline float_mode float_mode_get(void) {
    uint32_t mode = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode) {
    uint32_t bits = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(bits) : "memory");
}
#elif defined(__aarch64__)
#define FLOAT_MODE_FERRY (1 << 24) /* FPCR: flush to zero */

static inline float_mode float_mode_get(void) {
    float_mode mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
/* Standard C cannot flush denormals, so elsewhere only the rounding is set. */
#include <fenv.h>

#define FLOAT_MODE_FERRY FE_TONEAREST

static inline float_mode float_mode_get(void) {
    return (float_mode)fegetround();
}

static inline void float_mode_set(float_mode mode) {
    fesetround((int)mode);
}
#endif

/* Switches this thread to Ferry's mode, and returns the one to restore with float_mode_set. */
static inline float_mode float_mode_enter(void) {
    float_mode previous = float_mode_get();
    float_mode_set(FLOAT_MODE_FERRY);
    return previous;
}

#endif
