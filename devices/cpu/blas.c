#include "devices/cpu/blas.h"

#ifdef FERRY_OPENBLAS

#include "base/thread.h"

#include <cblas.h>
#include <dlfcn.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>

typedef void (*any_function)(void);

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

static any_function find(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    any_function function = NULL;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

/* As it loads, OpenBLAS starts a thread, with a large buffer, for each core that the loading thread
 * may use. So this thread, which is ours to bind, keeps to one core. The library is never unloaded,
 * since it leaves handlers behind. */
static void load_on_one_core(void *context) {
    blas *blas = context;
    int core = sched_getcpu();
    if (core >= 0 && core < CPU_SETSIZE) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        CPU_SET((size_t)core, &cores);
        sched_setaffinity(0, sizeof cores, &cores);
    }
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    any_function set_threads = library ? find(library, "openblas_set_num_threads") : NULL;
    if (set_threads) {
        ((__typeof__(&openblas_set_num_threads))set_threads)(1);
        blas->sgemm = find(library, "cblas_sgemm");
        blas->dgemm = find(library, "cblas_dgemm");
    }
}

bool blas_load(blas *blas) {
    uv_thread_t loader;
    if (blas->absence || blas->sgemm) {
        return !blas->absence;
    }
    if (is_limited(RLIMIT_DATA) || is_limited(RLIMIT_AS)) {
        blas->absence = "the process has a memory limit, under which it can hang";
    } else if (thread_start(&loader, load_on_one_core, blas, NULL) != FERRY_OK) {
        blas->absence = "no thread could be started to load it";
    } else if (uv_thread_join(&loader) != 0 || !blas->sgemm || !blas->dgemm) {
        blas->absence = "libopenblas.so.0 cannot be loaded";
    }
    return !blas->absence;
}

void blas_multiply(const blas *blas, const blas_product *product) {
    enum CBLAS_TRANSPOSE order_a = product->transpose_a ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE order_b = product->transpose_b ? CblasTrans : CblasNoTrans;
    int rows = (int)product->rows;
    int columns = (int)product->columns;
    int depth = (int)product->depth;
    if (product->type == FERRY_F32) {
        ((__typeof__(&cblas_sgemm))blas->sgemm)(CblasRowMajor, order_a, order_b, rows, columns,
                                                depth, 1, product->a, (int)product->a_stride,
                                                product->b, (int)product->b_stride, 0, product->c,
                                                (int)product->c_stride);
    } else {
        ((__typeof__(&cblas_dgemm))blas->dgemm)(CblasRowMajor, order_a, order_b, rows, columns,
                                                depth, 1, product->a, (int)product->a_stride,
                                                product->b, (int)product->b_stride, 0, product->c,
                                                (int)product->c_stride);
    }
}

#else

bool blas_load(blas *blas) {
    blas->absence = "Ferry was built with BLAS=none";
    return false;
}

void blas_multiply(const blas *blas, const blas_product *product) {
    (void)blas;
    (void)product;
}

#endif
