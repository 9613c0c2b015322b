/* What CUDA C++ has built in, for kernels compiled for the host. A block's threads are coroutines,
 * which take turns from one barrier to the next. */
#include "tests/gpu/mock_cuda.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

struct float2 {
    float x, y;
};

static struct { unsigned x; } blockIdx, threadIdx;

static float2 make_float2(float x, float y) {
    return {x, y};
}

static float __uint_as_float(unsigned bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static unsigned __float_as_uint(float number) {
    unsigned bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static float rsqrt(float x) {
    return 1 / sqrt(x);
}

static int atomicCAS(int *word, int expected, int value) {
    int old = *word;
    *word = old == expected ? value : old;
    return old;
}

template <typename T> static T min(T a, T b) {
    return b < a ? b : a;
}

template <typename T> static T max(T a, T b) {
    return a < b ? b : a;
}

namespace mock {

static ucontext_t scheduler, threads[1024];
static char stacks[1024][32 << 10];
static unsigned waiting;
static void (*kernel)(void **arguments);
static void **arguments;

static void start() {
    kernel(arguments);
}

/* Fails where only some of a block's threads reach a barrier. */
static int run(void (*call)(void **), unsigned blocks, unsigned size, void **given) {
    kernel = call;
    arguments = given;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned at = 0; at < size; at++) {
            getcontext(&threads[at]);
            threads[at].uc_stack = {stacks[at], 0, sizeof stacks[at]};
            threads[at].uc_link = &scheduler;
            makecontext(&threads[at], start, 0);
        }
        do {
            waiting = 0;
            for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) {
                swapcontext(&scheduler, &threads[threadIdx.x]);
            }
        } while (waiting == size);
        if (waiting) {
            return 1;
        }
    }
    return 0;
}

/* A braced list is evaluated in order. */
struct call {
    template <typename... Parameters> call(void (*function)(Parameters...), Parameters... values) {
        function(values...);
    }
};

template <typename... Parameters> static void unpack(void (*function)(Parameters...), void **next) {
    call{function, *static_cast<Parameters *>(*next++)...};
}

template <typename... Parameters>
static mock_kernel describe(void (*)(Parameters...), int (*launch)(unsigned, unsigned, void **)) {
    const size_t sizes[] = {sizeof(Parameters)...};
    return {launch, sizeof...(Parameters), sizes[sizeof...(Parameters) - 1]};
}

} // namespace mock

static void __syncthreads() {
    mock::waiting++;
    swapcontext(&mock::threads[threadIdx.x], &mock::scheduler);
}

#define LAUNCHER(name)                                                                             \
    extern "C" const mock_kernel kernel_##name =                                                   \
        mock::describe(name, [](unsigned blocks, unsigned size, void **arguments) {                \
            return mock::run([](void **given) { mock::unpack(name, given); }, blocks, size,        \
                             arguments);                                                           \
        });
