/* The mock cuDNN. As the real one does, it multiplies padding as zeros, and ranks algorithms first
 * that Ferry must not take. */
#include "tests/gpu/mock_driver.h"

#include <stdlib.h>
#include <string.h>

enum {
    AXES = 3, /* spatial ones; fewer are padded in front */
    WORKSPACE_SIZE = 1000,
    PRODUCT = 1, /* the algorithm, in all three forms */
    TRANSFORM = 5
};

struct cudnnContext {
    cuda_stream stream;
};

/* A filter's descriptor is one of these too. */
struct cudnnTensorStruct {
    int outer, channels, lengths[AXES];
    ferry_type type;
};

struct cudnnConvolutionStruct {
    int pads[AXES], strides[AXES], dilations[AXES], groups;
};

#define LIFE(create, destroy, type, size)                                                          \
    cuda_enum create(__typeof__(type) *made) {                                                     \
        REQUIRE(mock_cuda.pushed == 1)                                                             \
        *made = mock_create(size);                                                                 \
        return 0;                                                                                  \
    }                                                                                              \
    cuda_enum destroy(type object) {                                                               \
        return mock_destroy(object);                                                               \
    }
LIFE(cudnnCreate, cudnnDestroy, cudnn_handle, sizeof(struct cudnnContext))
LIFE(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor, cudnn_tensor,
     sizeof(struct cudnnTensorStruct))
LIFE(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor, cudnn_filter,
     sizeof(struct cudnnTensorStruct))
LIFE(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor, cudnn_convolution,
     sizeof(struct cudnnConvolutionStruct))

FERRY_API size_t cudnnGetCudartVersion(void);
size_t cudnnGetCudartVersion(void) {
    return (size_t)1000 * (mock_cuda.older_cudnn ? NEWEST_CUDA - 1 : NEWEST_CUDA);
}

cuda_enum cudnnSetStream(cudnn_handle handle, cuda_stream stream) {
    handle->stream = stream;
    return 0;
}

/* ---- Descriptors ---- */

cuda_enum cudnnSetTensorNdDescriptorEx(cudnn_tensor tensor, cuda_enum format, cuda_enum type,
                                       int rank, const int *dims) {
    REQUIRE(format == DNN_CHANNELS_FIRST && (rank == 4 || rank == 5))
    *tensor = (struct cudnnTensorStruct){dims[0],
                                         dims[1],
                                         {1},
                                         type == DNN_F16    ? FERRY_F16
                                         : type == DNN_BF16 ? FERRY_BF16
                                                            : FERRY_F32};
    memcpy(tensor->lengths + 5 - rank, dims + 2, (size_t)(rank - 2) * sizeof *dims);
    return 0;
}

cuda_enum cudnnSetFilterNdDescriptor(cudnn_filter filter, cuda_enum type, cuda_enum format,
                                     int rank, const int *dims) {
    return cudnnSetTensorNdDescriptorEx((cudnn_tensor)filter, format, type, rank, dims);
}

cuda_enum cudnnSetConvolutionNdDescriptor(cudnn_convolution convolution, int axes, const int *pads,
                                          const int *strides, const int *dilations, cuda_enum mode,
                                          cuda_enum type) {
    REQUIRE(mode == DNN_CORRELATION && type == DNN_F32 && (axes == 2 || axes == 3))
    *convolution = (struct cudnnConvolutionStruct){{0}, {1}, {1}, 1};
    size_t size = (size_t)axes * sizeof(int);
    memcpy(convolution->pads + AXES - axes, pads, size);
    memcpy(convolution->strides + AXES - axes, strides, size);
    memcpy(convolution->dilations + AXES - axes, dilations, size);
    return 0;
}

cuda_enum cudnnSetConvolutionGroupCount(cudnn_convolution convolution, int groups) {
    convolution->groups = groups;
    return 0;
}

cuda_enum cudnnSetConvolutionMathType(cudnn_convolution convolution, cuda_enum math) {
    mock_cuda.convolution_math = math;
    return convolution ? 0 : INVALID;
}

/* ---- Algorithms ---- */

static cuda_enum rank_algorithms(bool described, int most, int *count, void *choices) {
    const cudnn_choice ranked[] = {{.algorithm = TRANSFORM, .determinism = DNN_DETERMINISTIC},
                                   {.algorithm = 0},
                                   {.algorithm = PRODUCT, .determinism = DNN_DETERMINISTIC}};
    *count = sizeof ranked / sizeof *ranked;
    REQUIRE(mock_cuda.pushed == 1 && described && most >= *count)
    memcpy(choices, ranked, sizeof ranked);
    return 0;
}

#define CHOOSING(form, first, second, result, choices_type)                                        \
    cuda_enum cudnnGetConvolution##form##Algorithm_v7(cudnn_handle handle, first a, second b,      \
                                                      cudnn_convolution convolution, result c,     \
                                                      int most, int *count, choices_type all) {    \
        return rank_algorithms(handle && a && b && c && convolution, most, count, all);            \
    }                                                                                              \
    cuda_enum cudnnGetConvolution##form##WorkspaceSize(cudnn_handle handle, first a, second b,     \
                                                       cudnn_convolution convolution, result c,    \
                                                       cuda_enum algorithm, size_t *size) {        \
        *size = WORKSPACE_SIZE;                                                                    \
        return handle && a && b && c && convolution && algorithm <= TRANSFORM ? 0 : INVALID;       \
    }
CHOOSING(Forward, cudnn_tensor, cudnn_filter, cudnn_tensor, cudnn_forward_choices)
CHOOSING(BackwardData, cudnn_filter, cudnn_tensor, cudnn_tensor, cudnn_data_choices)
CHOOSING(BackwardFilter, cudnn_tensor, cudnn_tensor, cudnn_filter, cudnn_filter_choices)

/* ---- Convolving ---- */

enum {
    X,
    W,
    Y
};

/* The one of x, w and y that is `made` is the sum of the other two's products. */
typedef struct convolution_call {
    struct cudnnTensorStruct shapes[3];
    struct cudnnConvolutionStruct window;
    const void *data[3];
    int made;
} convolution_call;

static int plane_of(const struct cudnnTensorStruct *shape) {
    return shape->lengths[0] * shape->lengths[1] * shape->lengths[2];
}

static int count_of(const struct cudnnTensorStruct *shape) {
    return shape->outer * shape->channels * plane_of(shape);
}

/* In one plane of x, or -1. */
static int source_of(const convolution_call *call, int output, int tap) {
    int source = 0;
    for (int axis = AXES - 1, pitch = 1; axis >= 0; axis--) {
        int inputs = call->shapes[X].lengths[axis], outputs = call->shapes[Y].lengths[axis];
        int taps = call->shapes[W].lengths[axis];
        int at = output % outputs * call->window.strides[axis] +
                 tap % taps * call->window.dilations[axis] - call->window.pads[axis];
        if (at < 0 || at >= inputs) {
            return -1;
        }
        source += at * pitch;
        pitch *= inputs;
        output /= outputs;
        tap /= taps;
    }
    return source;
}

static cuda_enum convolve(const void *data) {
    const convolution_call *call = data;
    const struct cudnnTensorStruct *x = &call->shapes[X], *w = &call->shapes[W];
    const struct cudnnTensorStruct *y = &call->shapes[Y];
    int count = count_of(&call->shapes[call->made]);
    float *result = calloc((size_t)count + 1, sizeof *result);
    REQUIRE(result)
    int terms = w->channels * plane_of(w);
    for (int at = 0; !mock_cuda.only_counts && at < count_of(y) * terms; at++) {
        int term = at % terms, output = at / terms, filter = output / plane_of(y) % y->channels;
        int channel =
            filter / (y->channels / call->window.groups) * w->channels + term / plane_of(w);
        int source = source_of(call, output % plane_of(y), term % plane_of(w));
        int plane = output / plane_of(y) / y->channels * x->channels + channel;
        int places[] = {source < 0 ? -1 : plane * plane_of(x) + source, filter * terms + term,
                        output};
        float product = 1;
        for (int which = 0; which < 3; which++) {
            ferry_type type = call->shapes[which].type;
            product *= which == call->made ? 1
                       : places[which] < 0
                           ? 0
                           : (float)element_real(type, call->data[which], places[which]);
        }
        if (places[call->made] >= 0) {
            result[places[call->made]] += product;
        }
    }
    elements_convert(call->shapes[call->made].type, (void *)call->data[call->made], FERRY_F32,
                     result, count);
    free(result);
    mock_cuda.narrow_calls += x->type != FERRY_F32;
    mock_cuda.convolutions++;
    return 0;
}

#define CONVOLVING(form, first, second, result, x, w, y, made)                                     \
    cuda_enum cudnnConvolution##form(                                                              \
        cudnn_handle handle, const void *alpha, first a, const void *a_data, second b,             \
        const void *b_data, cudnn_convolution convolution, cuda_enum algorithm, void *workspace,   \
        size_t size, const void *beta, result c, void *c_data) {                                   \
        BEGIN()                                                                                    \
        REQUIRE(*(const float *)alpha == 1 && *(const float *)beta == 0 && algorithm == PRODUCT)   \
        REQUIRE(size >= WORKSPACE_SIZE && mock_device_bytes((uintptr_t)workspace, size))           \
        convolution_call call = {{*(cudnn_tensor)(x), *(cudnn_tensor)(w), *(cudnn_tensor)(y)},     \
                                 *convolution,                                                     \
                                 {x##_data, w##_data, y##_data},                                   \
                                 (made)};                                                          \
        return mock_enqueue(handle->stream, convolve, &call, sizeof call);                         \
    }
CONVOLVING(Forward, cudnn_tensor, cudnn_filter, cudnn_tensor, a, b, c, Y)
CONVOLVING(BackwardData, cudnn_filter, cudnn_tensor, cudnn_tensor, c, a, b, X)
CONVOLVING(BackwardFilter, cudnn_tensor, cudnn_tensor, cudnn_filter, a, c, b, W)
