/* A mock of NVIDIA's libraries, for testing the cuda plugin's host code with no GPU. It does
 * all work at once, on the CPU, and fails any call that the real ones would refuse for its context,
 * its pointers or its sizes. It runs a graph in the order that is furthest from its capture's,
 * which shows an edge that is missing. It cannot show other races, or anything about speed.
 *
 * Its NVRTC builds the kernels for the host with the C++ compiler, so they really run. Beside the
 * real NVRTC, its driver accepts a cubin or PTX, and cannot launch it. */
#ifndef FERRY_TESTS_GPU_MOCK_CUDA_H
#define FERRY_TESTS_GPU_MOCK_CUDA_H

#include <stddef.h>

/* The driver exports one of these, as `mock_cuda`. */
typedef struct mock_cuda_state {
    /* A test may set these. */
    int device_count, driver_version, architecture, processors;
    int largest_block;    /* of the device */
    int largest_function; /* of each kernel */
    int shared_memory;
    size_t memory;
    int only_counts;    /* kernels and products, and runs none */
    int older_cudnn;    /* it is built for the toolkit before */
    long failing_call;  /* counted from 1; 0 for none */
    const char *folder; /* for the compiler's files */

    long calls, live; /* objects made and not yet destroyed */
    int pushed;       /* contexts */
    int compilations, pinned_copies;
    int kernels, products, convolutions; /* that have run */
    int narrow_calls; /* of the products and convolutions, those in f16 or bf16 */
    int submissions;  /* of those, or of graphs, by the host */
    int reordered;    /* nodes that ran before one that was captured earlier */
    unsigned math_mode, convolution_math, last_block, last_grid;
    char image_start[4]; /* of the last module */
} mock_cuda_state;

/* What the mock NVRTC gives as a cubin: this, then a shared object. */
typedef struct mock_image {
    char magic[8];
    size_t size;
} mock_image;

/* That object has one of these for each kernel, named kernel_ and its name. */
typedef struct mock_kernel {
    int (*launch)(unsigned blocks, unsigned threads, void **arguments);
    size_t argument_count, last_size; /* the others have 8 bytes */
} mock_kernel;

#define MOCK_MAGIC "mocked!"

#endif
