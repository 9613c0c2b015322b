/* Ferry computes in a floating-point mode of its own, whatever the caller's is, and gives the
 * caller's back. It rounds to nearest, with no traps. In a step, denormals are read and written as
 * zero too, because one that turns up in a decaying moment can slow the step many times. */
#ifndef FERRY_BASE_FLOAT_MODE_H
#define FERRY_BASE_FLOAT_MODE_H

#include <fenv.h>
#include <stdint.h>

/* ---- Outside a step ---- */

static inline fenv_t float_scope_begin(void) {
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);
    return callers;
}

static inline void float_scope_end(const fenv_t *callers) {
    (void)fesetenv(callers);
}

/* Puts this thread in C's default mode until the enclosing block is left. It opens each function
 * through which a public call comes to do arithmetic on reals, or to compare them. */
#define DEFAULT_FLOAT_MODE()                                                                       \
    __attribute__((cleanup(float_scope_end), unused)) const fenv_t callers_float_mode =            \
        float_scope_begin()

/* ---- In a step, where a switch must take only nanoseconds ---- */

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
#elif defined(__arm__) && defined(__ARM_FP)
#define FLOAT_MODE_FERRY (1 << 24) /* FPSCR: flush to zero */

static inline float_mode float_mode_get(void) {
    uint32_t mode = 0;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
}

static inline void float_mode_set(float_mode mode) {
    __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode) : "memory");
}
#else
/* Standard C cannot flush denormals, so elsewhere only the rounding is set. */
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

static inline void float_mode_restore(const float_mode *previous) {
    float_mode_set(*previous);
}

/* The same until the enclosing block is left. */
#define STEP_FLOAT_MODE()                                                                          \
    __attribute__((cleanup(float_mode_restore), unused)) const float_mode callers_float_mode =     \
        float_mode_enter()

#endif
