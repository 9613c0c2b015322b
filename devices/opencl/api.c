#include "devices/opencl/api.h"

#include "devices/shared/loader.h"

#define OPENCL_SYMBOL(name) {"cl" #name, offsetof(opencl_api, name)},

ferry_status opencl_load(opencl_api *api, ferry_error *error) {
    /* Boards often have only the vendor's library, under the second name. */
    static const char *const files[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};
    static const vendor_symbol symbols[] = {OPENCL_FUNCTIONS(OPENCL_SYMBOL){0}};
    return vendor_load(files, symbols, api, error) == FERRY_OK
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_UNSUPPORTED, "no OpenCL library: %s", error->message);
}

ferry_status clblast_load(clblast_api *api, ferry_error *error) {
    static const char *const files[] = {"libclblast.so.1", NULL};
    static const vendor_symbol symbols[] = {
        {"CLBlastSgemmWithTempBuffer", offsetof(clblast_api, Sgemm)},
        {"CLBlastSGemmTempBufferSize", offsetof(clblast_api, SgemmTempBufferSize)},
        {"CLBlastClearCache", offsetof(clblast_api, ClearCache)},
        {0}};
    return vendor_load(files, symbols, api, error);
}

#define NAMED(result)                                                                              \
    case result:                                                                                   \
        return #result

/* Those that a correct program can meet. */
static const char *result_name(cl_int result) {
    switch (result) {
        NAMED(CL_DEVICE_NOT_AVAILABLE);
        NAMED(CL_COMPILER_NOT_AVAILABLE);
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        NAMED(CL_OUT_OF_RESOURCES);
        NAMED(CL_OUT_OF_HOST_MEMORY);
        NAMED(CL_BUILD_PROGRAM_FAILURE);
        NAMED(CL_MAP_FAILURE);
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        NAMED(CL_INVALID_BUFFER_SIZE);
        NAMED(CL_INVALID_WORK_GROUP_SIZE);
    default:
        return "an error";
    }
}

ferry_status opencl_check(cl_int result, const char *call, ferry_error *error) {
    return result == CL_SUCCESS ? FERRY_OK
                                : FAIL(error, FERRY_ERROR_DEVICE, "%s gave %s (%d)", call,
                                       result_name(result), (int)result);
}
