/* The mock cuBLAS. */
#include "tests/gpu/mock_driver.h"

struct cublasContext {
    cuda_stream stream;
    bool has_workspace;
};

cuda_enum cublasCreate_v2(cublas_handle *handle) {
    REQUIRE(mock_cuda.pushed == 1)
    *handle = mock_create(sizeof **handle);
    return 0;
}

cuda_enum cublasDestroy_v2(cublas_handle handle) {
    return mock_destroy(handle);
}

cuda_enum cublasSetStream_v2(cublas_handle handle, cuda_stream stream) {
    /* As the real one does, it forgets the workspace. */
    *handle = (struct cublasContext){stream, false};
    return 0;
}

cuda_enum cublasSetWorkspace_v2(cublas_handle handle, void *workspace, size_t size) {
    handle->has_workspace = mock_device_bytes((uintptr_t)workspace, size) != NULL;
    return handle->has_workspace ? 0 : INVALID;
}

cuda_enum cublasSetMathMode(cublas_handle handle, cuda_enum mode) {
    mock_cuda.math_mode = mode;
    return handle ? 0 : INVALID;
}

/* Column-major, as BLAS has it. */
typedef struct matrices {
    const float *first;
    cuda_enum operation;
    int leading;
    long long stride;
} matrices;

typedef struct product {
    int m, n, k, batches;
    float alpha;
    matrices a, b, c;
} product;

static float *element(matrices of, int batch, int row, int column) {
    int position =
        of.operation == OPERATION_PLAIN ? column * of.leading + row : row * of.leading + column;
    return (float *)of.first + batch * of.stride + position;
}

static cuda_enum multiply(const void *data) {
    const product *p = data;
    mock_cuda.products++;
    for (int at = 0; !mock_cuda.only_counts && at < p->batches * p->m * p->n; at++) {
        int row = at % p->m, column = at / p->m % p->n, batch = at / p->m / p->n;
        float sum = 0;
        for (int term = 0; term < p->k; term++) {
            sum += *element(p->a, batch, row, term) * *element(p->b, batch, term, column);
        }
        *element(p->c, batch, row, column) = p->alpha * sum;
    }
    return 0;
}

cuda_enum cublasSgemmStridedBatched(cublas_handle handle, cuda_enum a_operation,
                                    cuda_enum b_operation, int m, int n, int k, const float *alpha,
                                    const float *a, int a_leading, long long a_stride,
                                    const float *b, int b_leading, long long b_stride,
                                    const float *beta, float *c, int c_leading, long long c_stride,
                                    int batches) {
    BEGIN()
    REQUIRE(handle->has_workspace && m > 0 && n > 0 && k > 0 && c_leading >= m && *beta == 0)
    REQUIRE(a_leading >= (a_operation == OPERATION_PLAIN ? m : k))
    REQUIRE(b_leading >= (b_operation == OPERATION_PLAIN ? k : n))
    product call = {m,
                    n,
                    k,
                    batches,
                    *alpha,
                    {a, a_operation, a_leading, a_stride},
                    {b, b_operation, b_leading, b_stride},
                    {c, OPERATION_PLAIN, c_leading, c_stride}};
    return mock_enqueue(handle->stream, multiply, &call, sizeof call);
}
