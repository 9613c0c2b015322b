/* The mock cuBLAS. */
#include "tests/gpu/mock_driver.h"

struct cublasContext {
    cuda_stream stream;
    bool has_workspace, has_wide_sums;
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
    handle->stream = stream;
    handle->has_workspace = false;
    return 0;
}

cuda_enum cublasSetWorkspace_v2(cublas_handle handle, void *workspace, size_t size) {
    handle->has_workspace = mock_device_bytes((uintptr_t)workspace, size) != NULL;
    return handle->has_workspace ? 0 : INVALID;
}

cuda_enum cublasSetMathMode(cublas_handle handle, cuda_enum mode) {
    mock_cuda.math_mode = mode & ~(cuda_enum)MATH_WIDE_SUMS;
    handle->has_wide_sums = mode & MATH_WIDE_SUMS;
    return 0;
}

/* Column-major, as BLAS has it. */
typedef struct matrices {
    const void *first;
    ferry_type type;
    cuda_enum operation;
    int leading;
    long long stride;
} matrices;

typedef struct product {
    int m, n, k, batches;
    float alpha;
    matrices a, b, c;
} product;

static void *element(matrices of, int batch, int row, int column) {
    int position =
        of.operation == OPERATION_PLAIN ? column * of.leading + row : row * of.leading + column;
    return (char *)of.first + (batch * of.stride + position) * (int)ferry_type_size(of.type);
}

static float value(matrices of, int batch, int row, int column) {
    return (float)element_real(of.type, element(of, batch, row, column), 0);
}

static ferry_type type_of(cuda_enum type) {
    return type == BLAS_F16 ? FERRY_F16 : type == BLAS_BF16 ? FERRY_BF16 : FERRY_F32;
}

static cuda_enum multiply(const void *data) {
    const product *p = data;
    mock_cuda.products++;
    mock_cuda.narrow_calls += p->a.type != FERRY_F32;
    for (int at = 0; !mock_cuda.only_counts && at < p->batches * p->m * p->n; at++) {
        int row = at % p->m, column = at / p->m % p->n, batch = at / p->m / p->n;
        float sum = 0;
        for (int term = 0; term < p->k; term++) {
            sum += value(p->a, batch, row, term) * value(p->b, batch, term, column);
        }
        element_set_real(p->c.type, element(p->c, batch, row, column), 0, p->alpha * sum);
    }
    return 0;
}

cuda_enum cublasGemmStridedBatchedEx(cublas_handle handle, cuda_enum a_operation,
                                     cuda_enum b_operation, int m, int n, int k, const void *alpha,
                                     const void *a, cuda_enum a_type, int a_leading,
                                     long long a_stride, const void *b, cuda_enum b_type,
                                     int b_leading, long long b_stride, const void *beta, void *c,
                                     cuda_enum c_type, int c_leading, long long c_stride,
                                     int batches, cuda_enum compute, int algorithm) {
    BEGIN()
    REQUIRE(handle->has_workspace && m > 0 && n > 0 && k > 0 && c_leading >= m)
    REQUIRE(compute == BLAS_COMPUTE_F32 && handle->has_wide_sums && algorithm == BLAS_ANY_ALGORITHM)
    REQUIRE(a_type == b_type && (c_type == a_type || c_type == BLAS_F32) &&
            *(const float *)beta == 0)
    REQUIRE(a_type != BLAS_BF16 || mock_cuda.architecture >= 80)
    REQUIRE(a_leading >= (a_operation == OPERATION_PLAIN ? m : k))
    REQUIRE(b_leading >= (b_operation == OPERATION_PLAIN ? k : n))
    product call = {m,
                    n,
                    k,
                    batches,
                    *(const float *)alpha,
                    {a, type_of(a_type), a_operation, a_leading, a_stride},
                    {b, type_of(b_type), b_operation, b_leading, b_stride},
                    {c, type_of(c_type), OPERATION_PLAIN, c_leading, c_stride}};
    return mock_enqueue(handle->stream, multiply, &call, sizeof call);
}
