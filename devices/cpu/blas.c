#include "devices/cpu/blas.h"

#ifdef FERRY_OPENBLAS

#include "base/quota.h"
#include "base/thread.h"

#include <cblas.h>
#include <dlfcn.h>
#include <sched.h>
#include <string.h>

#define LIBRARY "libopenblas.so.0"

typedef void (*any_function)(void);

static any_function find(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    any_function function = NULL;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

/* As it loads, OpenBLAS starts a thread, with a large buffer, for each core that the loading thread
 * may use, so that keeps to one core meanwhile. The library is never unloaded, since it leaves
 * handlers behind. */
static void load_on_one_core(void *result) {
    cpu_set_t allowed;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        sched_setaffinity(0, sizeof one, &one) != 0) {
        return;
    }
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    any_function set_threads = library ? find(library, "openblas_set_num_threads") : NULL;
    if (set_threads) {
        ((__typeof__(&openblas_set_num_threads))set_threads)(1);
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
    *(void **)result = library;
}

/* One that the process has already is left as it is. */
static void *open_library(bool may_start_thread) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    uv_thread_t loader;
    if (!library && !may_start_thread) {
        load_on_one_core(&library);
    } else if (!library && thread_start(&loader, load_on_one_core, &library, NULL) == FERRY_OK) {
        uv_thread_join(&loader);
    }
    return library;
}

static const char *find_products(blas *blas, void *library) {
    any_function count_threads = library ? find(library, "openblas_get_num_threads") : NULL;
    if (!count_threads) {
        return LIBRARY " cannot be loaded";
    }
    if (((__typeof__(&openblas_get_num_threads))count_threads)() != 1) {
        return "the process already runs it on threads of its own";
    }
    blas->sgemm = find(library, "cblas_sgemm");
    blas->dgemm = find(library, "cblas_dgemm");
    return blas->sgemm && blas->dgemm ? NULL : LIBRARY " lacks CBLAS";
}

bool blas_load(blas *blas, bool may_start_thread) {
    if (!blas->absence && !blas->sgemm) {
        blas->absence = quota_of_memory()
                            ? "the process has a memory limit, under which it can hang"
                            : find_products(blas, open_library(may_start_thread));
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

bool blas_load(blas *blas, bool may_start_thread) {
    (void)may_start_thread;
    blas->absence = "Ferry was built with BLAS=none";
    return false;
}

void blas_multiply(const blas *blas, const blas_product *product) {
    (void)blas;
    (void)product;
}

#endif
