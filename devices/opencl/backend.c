/* Building and launching kernels, and multiplying with CLBlast. */
#include "devices/opencl/device.h"

static cl_command_queue compute_queue(const ferry_device *device) {
    return device->queues[FERRY_QUEUE_COMPUTE];
}

/* ---- Programs ---- */

static ferry_status explain_build(ferry_device *device, cl_program program, cl_int result,
                                  zone *zone, ferry_error *error) {
    size_t size = 0;
    (void)device->cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = zone_allocate(zone, size + 1, 1);
    if (log) {
        (void)device->cl.GetProgramBuildInfo(program, device->id, CL_PROGRAM_BUILD_LOG, size, log,
                                             NULL);
    }
    (void)opencl_check(result, "clBuildProgram", error);
    return gpu_build_failure(error->message, log, error);
}

static gpu_bytes binary_of(ferry_device *device, cl_program program, zone *zone) {
    gpu_bytes binary = {0};
    if (device->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.size,
                                  &binary.size, NULL) != CL_SUCCESS) {
        return (gpu_bytes){0};
    }
    binary.data = zone_allocate(zone, binary.size, 1);
    bool copied =
        binary.data && device->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary.data,
                                                 &binary.data, NULL) == CL_SUCCESS;
    return copied ? binary : (gpu_bytes){0};
}

static ferry_status compile(ferry_device *device, const char *source, zone *zone, gpu_bytes *binary,
                            gpu_program **built, ferry_error *error) {
    cl_int result = CL_SUCCESS;
    cl_program program =
        device->cl.CreateProgramWithSource(device->context, 1, &source, NULL, &result);
    TRY(opencl_check(result, "clCreateProgramWithSource", error));
    result = device->cl.BuildProgram(program, 1, &device->id, device->build_options, NULL, NULL);
    if (result != CL_SUCCESS) {
        ferry_status status = explain_build(device, program, result, zone, error);
        (void)device->cl.ReleaseProgram(program);
        return status;
    }
    if (binary) {
        *binary = binary_of(device, program, zone);
    }
    *built = (gpu_program *)program;
    return FERRY_OK;
}

static bool load(ferry_device *device, gpu_bytes binary, gpu_program **built) {
    const unsigned char *bytes = binary.data;
    cl_program program = device->cl.CreateProgramWithBinary(device->context, 1, &device->id,
                                                            &binary.size, &bytes, NULL, NULL);
    if (program && device->cl.BuildProgram(program, 1, &device->id, device->build_options, NULL,
                                           NULL) != CL_SUCCESS) {
        (void)device->cl.ReleaseProgram(program);
        return false;
    }
    *built = (gpu_program *)program;
    return program != NULL;
}

static void unload(ferry_device *device, gpu_program *program) {
    (void)device->cl.ReleaseProgram((cl_program)program);
}

/* ---- Kernels ---- */

static ferry_status find(ferry_device *device, gpu_program *program, const char *name,
                         gpu_function **function, size_t *largest_group, ferry_error *error) {
    cl_int result = CL_SUCCESS;
    cl_kernel kernel = device->cl.CreateKernel((cl_program)program, name, &result);
    TRY(opencl_check(result, "clCreateKernel", error));
    *function = (gpu_function *)kernel;
    return CL(device, error, GetKernelWorkGroupInfo, kernel, device->id, CL_KERNEL_WORK_GROUP_SIZE,
              sizeof *largest_group, largest_group, NULL);
}

static void forget(ferry_device *device, gpu_function *function) {
    (void)device->cl.ReleaseKernel((cl_kernel)function);
}

static ferry_status launch(ferry_device *device, const gpu_launch *launch, ferry_error *error) {
    cl_kernel kernel = (cl_kernel)launch->function;
    cl_uint argument = 0;
    for (size_t at = 0; at < launch->buffer_count; at++) {
        cl_mem block = (cl_mem)launch->buffers[at].memory;
        cl_ulong offset = launch->buffers[at].offset;
        TRY(CL(device, error, SetKernelArg, kernel, argument++, sizeof block, &block));
        TRY(CL(device, error, SetKernelArg, kernel, argument++, sizeof offset, &offset));
    }
    TRY(CL(device, error, SetKernelArg, kernel, argument, launch->parameter_size,
           launch->parameters));
    size_t items = launch->groups * launch->group_size;
    return CL(device, error, EnqueueNDRangeKernel, compute_queue(device), kernel, 1, NULL, &items,
              &launch->group_size, 0, NULL, NULL);
}

/* ---- CLBlast ---- */

static ferry_status start_blas(ferry_device *device, ferry_error *error) {
    return clblast_load(&device->blast, error);
}

static size_t first_element(gpu_address address, size_t batch, size_t stride) {
    return address.offset / sizeof(float) + batch * stride;
}

/* One call for each batch: the batched routine is a second program for CLBlast to compile, and the
 * products that come here are large. */
static ferry_status multiply(ferry_device *device, const gpu_gemm *gemm,
                             const gpu_address *operands, ferry_error *error) {
    size_t rows = (size_t)gemm->rows, columns = (size_t)gemm->columns, depth = (size_t)gemm->depth;
    cl_command_queue queue = compute_queue(device);
    for (size_t batch = 0; batch < (size_t)gemm->batches; batch++) {
        CLBlastStatusCode result = device->blast.Sgemm(
            CLBlastLayoutRowMajor, gemm->left_transposed ? CLBlastTransposeYes : CLBlastTransposeNo,
            gemm->right_transposed ? CLBlastTransposeYes : CLBlastTransposeNo, rows, columns, depth,
            1, (cl_mem)operands[0].memory,
            first_element(operands[0], batch, (size_t)gemm->left_stride),
            gemm->left_transposed ? rows : depth, (cl_mem)operands[1].memory,
            first_element(operands[1], batch, (size_t)gemm->right_stride),
            gemm->right_transposed ? depth : columns, 0, (cl_mem)operands[2].memory,
            first_element(operands[2], batch, rows * columns), columns, &queue, NULL);
        TRY(opencl_check((cl_int)result, "CLBlastSgemm", error));
    }
    return FERRY_OK;
}

/* ---- The fault word ---- */

static ferry_status read_fault(ferry_device *device, ferry_error *error) {
    return CL(device, error, EnqueueReadBuffer, compute_queue(device), (cl_mem)device->gpu.fault,
              CL_FALSE, 0, sizeof(int32_t), device->fault_copy.bytes, 0, NULL, NULL);
}

static ferry_status clear_fault(ferry_device *device, ferry_error *error) {
    const int32_t zero = 0;
    return CL(device, error, EnqueueWriteBuffer, compute_queue(device), (cl_mem)device->gpu.fault,
              CL_TRUE, 0, sizeof zero, &zero, 0, NULL, NULL);
}

const gpu_backend opencl_backend = {
    .compile = compile,
    .load = load,
    .unload = unload,
    .find = find,
    .forget = forget,
    .launch = launch,
    .start_blas = start_blas,
    .multiply = multiply,
    /* CLBlast compiles for seconds in each process, which a small product never repays. */
    .least_library_work = 256.0 * 256 * 256,
    .read_fault = read_fault,
    .clear_fault = clear_fault,
};
