/* Building and launching kernels, and multiplying with CLBlast. */
#include "devices/opencl/memory.h"

#include <string.h>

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

/* It leaves a view of each buffer's binding in `views`. */
static ferry_status enqueue(ferry_device *device, const gpu_launch *launch, opencl_view *views,
                            ferry_error *error) {
    cl_kernel kernel = (cl_kernel)launch->function;
    cl_uint argument = 0;
    for (size_t at = 0; at < launch->buffer_count; at++) {
        const gpu_address *place = &launch->buffers[at];
        TRY(opencl_view_of(device, place->memory, place->start, place->size, &views[at], error));
        cl_ulong offset = place->offset - views[at].start;
        TRY(CL(device, error, SetKernelArg, kernel, argument++, sizeof(cl_mem), &views[at].buffer));
        TRY(CL(device, error, SetKernelArg, kernel, argument++, sizeof offset, &offset));
    }
    TRY(CL(device, error, SetKernelArg, kernel, argument, launch->parameter_size,
           launch->parameters));
    size_t items = launch->groups * launch->group_size;
    return CL(device, error, EnqueueNDRangeKernel, compute_queue(device), kernel, 1, NULL, &items,
              &launch->group_size, 0, NULL, NULL);
}

static ferry_status launch(ferry_device *device, const gpu_launch *launch, ferry_error *error) {
    opencl_view views[MOST_KERNEL_BUFFERS];
    memset(views, 0, launch->buffer_count * sizeof *views);
    ferry_status status = enqueue(device, launch, views, error);
    opencl_release_views(device, views, launch->buffer_count);
    return status;
}

/* ---- CLBlast ---- */

static ferry_status start_blas(ferry_device *device, ferry_error *error) {
    TRY(clblast_load(&device->blast, error));
    return opencl_start(device, error);
}

static CLBlastTranspose transposition(bool transposed) {
    return transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

static size_t left_pitch(const gpu_gemm *gemm) {
    return (size_t)(gemm->left_transposed ? gemm->rows : gemm->depth);
}

static size_t right_pitch(const gpu_gemm *gemm) {
    return (size_t)(gemm->right_transposed ? gemm->depth : gemm->columns);
}

/* CLBlast copies a matrix that its kernel cannot take as it lies, such as any with an offset. With
 * no workspace to copy it to, it would allocate one in each call. */
static ferry_status measure_gemm(ferry_device *device, gpu_gemm *gemm, ferry_error *error) {
    cl_command_queue queue = compute_queue(device);
    size_t offset = gemm->shifted;
    CLBlastStatusCode result = device->blast.SgemmTempBufferSize(
        CLBlastLayoutRowMajor, transposition(gemm->left_transposed),
        transposition(gemm->right_transposed), (size_t)gemm->rows, (size_t)gemm->columns,
        (size_t)gemm->depth, offset, left_pitch(gemm), offset, right_pitch(gemm), offset,
        (size_t)gemm->columns, &queue, &gemm->workspace_size);
    return opencl_check((cl_int)result, "CLBlastSGemmTempBufferSize", error);
}

/* Each operand gets a view of its own, since CLBlast keeps offsets in ints. One call for each
 * batch: the batched routine is a second program for it to compile, and these products are large.
 */
static ferry_status call_gemm(ferry_device *device, const gpu_gemm *gemm,
                              const gpu_address *operands, opencl_view *views, ferry_error *error) {
    size_t rows = (size_t)gemm->rows, columns = (size_t)gemm->columns, depth = (size_t)gemm->depth;
    const size_t counts[] = {rows * depth, depth * columns, rows * columns};
    const size_t strides[] = {(size_t)gemm->left_stride, (size_t)gemm->right_stride, counts[2]};
    size_t firsts[3];
    for (size_t at = 0; at < 3; at++) {
        size_t size = ((size_t)(gemm->batches - 1) * strides[at] + counts[at]) * sizeof(float);
        TRY(opencl_view_of(device, operands[at].memory, operands[at].offset, size, &views[at],
                           error));
        firsts[at] = (operands[at].offset - views[at].start) / sizeof(float);
    }
    if (gemm->workspace_size) {
        TRY(opencl_view_of(device, operands[3].memory, operands[3].offset, gemm->workspace_size,
                           &views[3], error));
    }
    cl_command_queue queue = compute_queue(device);
    for (size_t batch = 0; batch < (size_t)gemm->batches; batch++) {
        CLBlastStatusCode result = device->blast.Sgemm(
            CLBlastLayoutRowMajor, transposition(gemm->left_transposed),
            transposition(gemm->right_transposed), rows, columns, depth, 1, views[0].buffer,
            firsts[0] + batch * strides[0], left_pitch(gemm), views[1].buffer,
            firsts[1] + batch * strides[1], right_pitch(gemm), 0, views[2].buffer,
            firsts[2] + batch * strides[2], columns, &queue, NULL, views[3].buffer);
        TRY(opencl_check((cl_int)result, "CLBlastSgemmWithTempBuffer", error));
    }
    return FERRY_OK;
}

static ferry_status multiply(ferry_device *device, const gpu_gemm *gemm,
                             const gpu_address *operands, ferry_error *error) {
    opencl_view views[4] = {0};
    ferry_status status = call_gemm(device, gemm, operands, views, error);
    opencl_release_views(device, views, COUNT_OF(views));
    return status;
}

/* ---- The fault word ---- */

static ferry_status read_fault(ferry_device *device, ferry_error *error) {
    return CL(device, error, EnqueueReadBuffer, compute_queue(device),
              device->gpu.fault->buffers.items[0], CL_FALSE, 0, sizeof(int32_t),
              device->fault_copy.bytes, 0, NULL, NULL);
}

static ferry_status clear_fault(ferry_device *device, ferry_error *error) {
    const int32_t zero = 0;
    return CL(device, error, EnqueueWriteBuffer, compute_queue(device),
              device->gpu.fault->buffers.items[0], CL_TRUE, 0, sizeof zero, &zero, 0, NULL, NULL);
}

const gpu_backend opencl_backend = {
    .compile = compile,
    .load = load,
    .unload = unload,
    .find = find,
    .forget = forget,
    .launch = launch,
    .start_blas = start_blas,
    .measure_gemm = measure_gemm,
    .multiply = multiply,
    /* CLBlast compiles for seconds in each process, which a small product never repays. */
    .least_library_work = 256.0 * 256 * 256,
    .read_fault = read_fault,
    .clear_fault = clear_fault,
};
