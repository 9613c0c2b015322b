/* Building kernels with NVRTC, launching them, and multiplying with cuBLAS. */
#include "devices/cuda/device.h"

#include "devices/gpu/source.h"

/* ---- Programs ---- */

static ferry_status explain_build(const cuda_api *api, nvrtc_program program, cuda_enum result,
                                  zone *zone, ferry_error *error) {
    size_t size = 0;
    char *log =
        api->nvrtcGetProgramLogSize(program, &size) ? NULL : zone_allocate(zone, size + 1, 1);
    if (log) {
        (void)api->nvrtcGetProgramLog(program, log);
    }
    (void)cuda_check_library(result, "nvrtcCompileProgram", error);
    return gpu_build_failure(error->message, log, error);
}

static ferry_status make_image(ferry_device *device, nvrtc_program program, zone *zone,
                               gpu_bytes *image, ferry_error *error) {
    const cuda_api *api = &device->api;
    bool native = device->native;
    /* A product and a sum round separately, as on the CPU, unless a kernel asks otherwise. */
    const char *const options[] = {"--fmad=false",
                                   text_format(zone, "--gpu-architecture=%s_%d",
                                               native ? "sm" : "compute", device->architecture)};
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    cuda_enum result = api->nvrtcCompileProgram(program, COUNT_OF(options), options);
    if (result) {
        return explain_build(api, program, result, zone, error);
    }
    result = (native ? api->nvrtcGetCUBINSize : api->nvrtcGetPTXSize)(program, &image->size);
    TRY(cuda_check_library(result, "NVRTC, asked for its output's size,", error));
    image->data = zone_allocate(zone, image->size, 1);
    if (!image->data) {
        return FAIL_MEMORY(error);
    }
    result = (native ? api->nvrtcGetCUBIN : api->nvrtcGetPTX)(program, image->data);
    return cuda_check_library(result, "NVRTC, asked for its output,", error);
}

static ferry_status load_image(ferry_device *device, gpu_bytes image, gpu_program **program,
                               ferry_error *error) {
    cuda_module module = NULL;
    TRY(CU(device, error, cuModuleLoadData, &module, image.data));
    *program = (gpu_program *)module;
    return FERRY_OK;
}

static ferry_status compile(ferry_device *device, const char *source, zone *zone, gpu_bytes *binary,
                            gpu_program **built, ferry_error *error) {
    nvrtc_program program = NULL;
    TRY(cuda_check_library(
        device->api.nvrtcCreateProgram(&program, source, "ferry.cu", 0, NULL, NULL),
        "nvrtcCreateProgram", error));
    gpu_bytes image = {0};
    ferry_status status = make_image(device, program, zone, &image, error);
    (void)device->api.nvrtcDestroyProgram(&program);
    TRY(status);
    if (binary) {
        *binary = image;
    }
    return load_image(device, image, built, error);
}

static bool load(ferry_device *device, gpu_bytes binary, gpu_program **program) {
    return load_image(device, binary, program, NULL) == FERRY_OK;
}

static void unload(ferry_device *device, gpu_program *program) {
    (void)IN_CONTEXT(device, cuModuleUnload, (cuda_module)program);
}

/* ---- Kernels ---- */

static ferry_status find(ferry_device *device, gpu_program *program, const char *name,
                         gpu_function **found, size_t *largest_group, ferry_error *error) {
    cuda_function function = NULL;
    int largest = 0;
    TRY(CU(device, error, cuModuleGetFunction, &function, (cuda_module)program, name));
    TRY(CU(device, error, cuFuncGetAttribute, &largest, FUNCTION_LARGEST_BLOCK, function));
    *found = (gpu_function *)function;
    *largest_group = (size_t)largest;
    return FERRY_OK;
}

static ferry_status launch(ferry_device *device, const gpu_launch *launch, ferry_error *error) {
    unsigned long long offsets[MOST_KERNEL_BUFFERS];
    void *arguments[2 * MOST_KERNEL_BUFFERS + 1];
    for (size_t at = 0; at < launch->buffer_count; at++) {
        offsets[at] = launch->buffers[at].offset;
        arguments[2 * at] = &launch->buffers[at].memory->address;
        arguments[2 * at + 1] = &offsets[at];
    }
    arguments[2 * launch->buffer_count] = (void *)launch->parameters;
    return CU(device, error, cuLaunchKernel, (cuda_function)launch->function,
              (unsigned)launch->groups, 1, 1, (unsigned)launch->group_size, 1, 1, 0,
              cuda_compute_stream(device), arguments, NULL);
}

/* ---- cuBLAS ---- */

/* NVIDIA recommends 32 MiB from Hopper on. With less, cuBLAS leaves some of its kernels unused. */
static size_t blas_workspace_size(const ferry_device *device) {
    return (size_t)(device->architecture >= 90 ? 32 : 8) << 20;
}

static ferry_status start_blas(ferry_device *device, ferry_error *error) {
    TRY(cuda_load_cublas(&device->api, device->toolkit, error));
    TRY(cuda_start(device, error));
    if (!device->blas) {
        cublas_handle handle = NULL;
        TRY(LIBRARY(device, error, cublasCreate, &handle));
        device->blas = handle;
    }
    if (!device->blas_workspaces) {
        TRY(CU(device, error, cuMemAlloc, &device->blas_workspaces,
               BRANCHES * blas_workspace_size(device)));
    }
    return LIBRARY(device, error, cublasSetMathMode, device->blas,
                   (device->tf32 ? MATH_TF32 : MATH_DEFAULT) | MATH_WIDE_SUMS);
}

static cuda_enum blas_type(ferry_type type) {
    return type == FERRY_F16 ? BLAS_F16 : type == FERRY_BF16 ? BLAS_BF16 : BLAS_F32;
}

/* cuBLAS is column-major, so it sees each matrix transposed, and y^T = right^T @ left^T. */
static ferry_status multiply(ferry_device *device, const gpu_gemm *gemm,
                             const gpu_address *operands, ferry_error *error) {
    const float one = 1, zero = 0;
    /* With a workspace of its own choosing, cuBLAS would allocate in each replay. */
    gpu_address workspace = {.memory = &(ferry_memory){device->blas_workspaces},
                             .offset = cuda_branch(device) * blas_workspace_size(device)};
    TRY(LIBRARY(device, error, cublasSetStream, device->blas, cuda_compute_stream(device)));
    TRY(LIBRARY(device, error, cublasSetWorkspace, device->blas, cuda_pointer_to(workspace),
                blas_workspace_size(device)));
    return LIBRARY(device, error, cublasGemmStridedBatchedEx, device->blas,
                   gemm->right_transposed ? OPERATION_TRANSPOSED : OPERATION_PLAIN,
                   gemm->left_transposed ? OPERATION_TRANSPOSED : OPERATION_PLAIN, gemm->columns,
                   gemm->rows, gemm->depth, &one, cuda_pointer_to(operands[1]),
                   blas_type(gemm->type), gemm->right_transposed ? gemm->depth : gemm->columns,
                   gemm->right_stride, cuda_pointer_to(operands[0]), blas_type(gemm->type),
                   gemm->left_transposed ? gemm->rows : gemm->depth, gemm->left_stride, &zero,
                   cuda_pointer_to(operands[2]), blas_type(gemm->result_type), gemm->columns,
                   (long long)gemm->rows * gemm->columns, gemm->batches, BLAS_COMPUTE_F32,
                   BLAS_ANY_ALGORITHM);
}

/* ---- The fault word ---- */

static ferry_status read_fault(ferry_device *device, ferry_error *error) {
    return CU(device, error, cuMemcpyDtoHAsync, device->fault_copy, device->fault.address,
              sizeof(int32_t), cuda_compute_stream(device));
}

static ferry_status clear_fault(ferry_device *device, ferry_error *error) {
    TRY(CU(device, error, cuMemsetD32Async, device->fault.address, 0, 1,
           cuda_compute_stream(device)));
    return CU(device, error, cuStreamSynchronize, cuda_compute_stream(device));
}

const gpu_backend cuda_backend = {
    .compile = compile,
    .load = load,
    .unload = unload,
    .find = find,
    .launch = launch,
    .start_blas = start_blas,
    .multiply = multiply,
    /* Below this, Ferry's kernel starts sooner, and runs the nodes that follow in its epilogue. */
    .least_library_work = 1 << 27,
    .multiplies_batches = true,
    .choose_convolution = cuda_choose_convolution,
    .convolve = cuda_convolve,
    .read_fault = read_fault,
    .clear_fault = clear_fault,
};
