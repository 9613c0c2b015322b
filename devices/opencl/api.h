/* The functions of OpenCL 1.2 and CLBlast that the plugin calls, as tables filled at run time. */
#ifndef FERRY_DEVICES_OPENCL_API_H
#define FERRY_DEVICES_OPENCL_API_H

#include "base/error.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <clblast_c.h>

/* clang-format off */
#define OPENCL_FUNCTIONS(X) \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) \
    X(CreateContext) X(ReleaseContext) X(CreateCommandQueue) X(ReleaseCommandQueue) \
    X(CreateBuffer) X(CreateSubBuffer) X(RetainMemObject) X(ReleaseMemObject) \
    X(EnqueueReadBuffer) X(EnqueueWriteBuffer) \
    X(EnqueueMapBuffer) X(EnqueueUnmapMemObject) \
    X(CreateProgramWithSource) X(CreateProgramWithBinary) X(BuildProgram) X(GetProgramInfo) \
    X(GetProgramBuildInfo) X(ReleaseProgram) \
    X(CreateKernel) X(GetKernelWorkGroupInfo) X(SetKernelArg) X(EnqueueNDRangeKernel) \
    X(ReleaseKernel) \
    X(EnqueueMarkerWithWaitList) X(EnqueueBarrierWithWaitList) X(WaitForEvents) X(ReleaseEvent) \
    X(GetEventProfilingInfo) X(Flush) X(Finish)
/* clang-format on */

#define OPENCL_MEMBER(name) __typeof__(cl##name) *(name);

typedef struct opencl_api {
    OPENCL_FUNCTIONS(OPENCL_MEMBER)
} opencl_api;

typedef struct clblast_api {
    __typeof__(CLBlastSgemmWithTempBuffer) *Sgemm;
    __typeof__(CLBlastSGemmTempBufferSize) *SgemmTempBufferSize;
    __typeof__(CLBlastClearCache) *ClearCache;
} clblast_api;

ferry_status opencl_load(opencl_api *api, ferry_error *error);
ferry_status clblast_load(clblast_api *api, ferry_error *error);

/* FERRY_ERROR_DEVICE, naming the call and its result, unless that is CL_SUCCESS. */
ferry_status opencl_check(cl_int result, const char *call, ferry_error *error);

#endif
