/* OpenBLAS, loaded on demand. Each call is single-threaded, and the pool makes several at once. */
#ifndef FERRY_DEVICES_CPU_BLAS_H
#define FERRY_DEVICES_CPU_BLAS_H

#include <ferry/plugin.h>

/* Start from zero. */
typedef struct blas {
    const char *absence; /* why it cannot be used, once that is known */
    void (*sgemm)(void);
    void (*dgemm)(void);
} blas;

/* c = a * b, in row-major f32 or f64. Every size is below 2^31. */
typedef struct blas_product {
    ferry_type type;
    bool transpose_a, transpose_b;
    int64_t rows, columns, depth;
    const void *a, *b;
    void *c;
    int64_t a_stride, b_stride, c_stride;
} blas_product;

/* Tries once, and remembers the answer. Calls must not overlap. Where it may not start a thread for
 * the purpose, it binds the caller's to its present core until the library has loaded. */
bool blas_load(blas *blas, bool may_start_thread);
void blas_multiply(const blas *blas, const blas_product *product);

#endif
