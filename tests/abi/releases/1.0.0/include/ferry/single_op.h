/* One op alone on one device, with no program to build: for the unit tests of a kernel.
 *
 *   ferry_tensor_type square = {FERRY_F32, FERRY_SHAPE(8, 8)};
 *   ferry_op_prepare(&FERRY_OP_REQUEST(.device = "acme", .op = "relu", .inputs = &square,
 *                                      .input_count = 1),
 *                    NULL, NULL, &relu, &workspace_size, &error);
 *   ferry_op_launch(relu, (const void *[]){x}, (void *[]){y}, workspace_size, &error);
 *
 * The device's own kernel runs, or nothing does. There is no fallback and no decomposition, and
 * black lists and pins do not apply. */
#ifndef FERRY_SINGLE_OP_H
#define FERRY_SINGLE_OP_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_tensor_type {
    ferry_type type;
    ferry_shape shape;
} ferry_tensor_type;

typedef struct ferry_op_request {
    size_t struct_size;
    const char *device; /* one name, as in a device list */
    const char *op;     /* with its inputs and attributes as for ferry_apply */
    const ferry_tensor_type *inputs;
    size_t input_count;
    const ferry_attribute *attributes;
    size_t attribute_count;
} ferry_op_request;

#define FERRY_OP_REQUEST(...)                                                                      \
    ((ferry_op_request){.struct_size = sizeof(ferry_op_request), __VA_ARGS__})

typedef struct ferry_prepared_op ferry_prepared_op;

/* The first phase: opens the device, infers the outputs, makes the kernel, and gives the bytes of
 * workspace that it needs. It binds no memory yet. An op that the device lacks or declines gives
 * FERRY_ERROR_UNSUPPORTED. `options` gives the device its options and threads, and says where to
 * find it and custom ops. It and `hooks` may be NULL. */
FERRY_API ferry_status ferry_op_prepare(const ferry_op_request *request,
                                        const ferry_options *options, const ferry_hooks *hooks,
                                        ferry_prepared_op **prepared, size_t *workspace_size,
                                        ferry_error *error);
/* Each output in turn, then NULL. The prepared op owns the result. */
FERRY_API const ferry_tensor_type *ferry_op_output(const ferry_prepared_op *prepared, size_t index);

/* The second phase, which may be repeated: gives the kernel a workspace of `workspace_size` bytes
 * on the device, which must be at least what it asked for, copies the inputs there, launches, and
 * copies the outputs back. Each pointer is to a dense array on the host. Nothing stays queued. */
FERRY_API ferry_status ferry_op_launch(ferry_prepared_op *prepared, const void *const *inputs,
                                       void *const *outputs, size_t workspace_size,
                                       ferry_error *error);
FERRY_API void ferry_op_release(ferry_prepared_op *prepared);

#ifdef __cplusplus
}
#endif

#endif
