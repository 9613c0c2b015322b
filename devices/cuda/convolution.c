/* Convolutions with cuDNN. */
#include "devices/cuda/device.h"

enum {
    MOST_CHOICES = 16,
    LARGEST_WORKSPACE = 256 << 20
};

void cuda_stop_dnn(ferry_device *device) {
    cuda_dnn *dnn = &device->dnn;
    const cudnn_tensor tensors[] = {dnn->x, dnn->y};
    for (size_t at = 0; at < COUNT_OF(tensors); at++) {
        if (tensors[at]) {
            (void)IN_CONTEXT(device, cudnnDestroyTensorDescriptor, tensors[at]);
        }
    }
    if (dnn->w) {
        (void)IN_CONTEXT(device, cudnnDestroyFilterDescriptor, dnn->w);
    }
    if (dnn->convolution) {
        (void)IN_CONTEXT(device, cudnnDestroyConvolutionDescriptor, dnn->convolution);
    }
    for (int branch = 0; branch < BRANCHES && dnn->handles[branch]; branch++) {
        (void)IN_CONTEXT(device, cudnnDestroy, dnn->handles[branch]);
    }
    *dnn = (cuda_dnn){.tried = dnn->tried};
}

static ferry_status start_dnn(ferry_device *device, ferry_error *error) {
    cuda_dnn *dnn = &device->dnn;
    /* cuDNN opens cuBLAS by name, which it finds only on the linker's path or already loaded. */
    TRY(cuda_load_cublas(&device->api, device->toolkit, error));
    TRY(cuda_load_cudnn(&device->api, error));
    /* Its builds for all toolkits have one name, and one that misses its own cuBLAS aborts. */
    size_t toolkit = device->api.cudnnGetCudartVersion() / 1000;
    if (toolkit != (size_t)device->toolkit) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "it is built for CUDA %zu, and the toolkit is %d", toolkit, device->toolkit);
    }
    for (int branch = 0; branch < BRANCHES; branch++) {
        TRY(LIBRARY(device, error, cudnnCreate, &dnn->handles[branch]));
    }
    TRY(LIBRARY(device, error, cudnnCreateTensorDescriptor, &dnn->x));
    TRY(LIBRARY(device, error, cudnnCreateTensorDescriptor, &dnn->y));
    TRY(LIBRARY(device, error, cudnnCreateFilterDescriptor, &dnn->w));
    return LIBRARY(device, error, cudnnCreateConvolutionDescriptor, &dnn->convolution);
}

/* cuDNN takes two or three spatial axes. */
static ferry_status describe(ferry_device *device, const gpu_convolution *of, ferry_error *error) {
    const window_axis *axes = of->slide.axes;
    int count = axes->input == 1 && axes->output == 1 && axes->size == 1 && !axes->before ? 2 : 3;
    axes += WINDOW_AXES - count;
    int x[2 + WINDOW_AXES] = {of->images, of->groups * of->channels};
    int y[2 + WINDOW_AXES] = {of->images, of->groups * of->filters};
    int w[2 + WINDOW_AXES] = {of->groups * of->filters, of->channels};
    int pads[WINDOW_AXES], strides[WINDOW_AXES], dilations[WINDOW_AXES];
    for (int at = 0; at < count; at++) {
        x[2 + at] = axes[at].input;
        y[2 + at] = axes[at].output;
        w[2 + at] = axes[at].size;
        pads[at] = axes[at].before;
        strides[at] = axes[at].stride;
        dilations[at] = axes[at].dilation;
    }
    const cuda_dnn *dnn = &device->dnn;
    cuda_enum type = of->type == FERRY_F16 ? DNN_F16 : of->type == FERRY_BF16 ? DNN_BF16 : DNN_F32;
    TRY(LIBRARY(device, error, cudnnSetTensorNdDescriptorEx, dnn->x, DNN_CHANNELS_FIRST, type,
                2 + count, x));
    TRY(LIBRARY(device, error, cudnnSetTensorNdDescriptorEx, dnn->y, DNN_CHANNELS_FIRST, type,
                2 + count, y));
    TRY(LIBRARY(device, error, cudnnSetFilterNdDescriptor, dnn->w, type, DNN_CHANNELS_FIRST,
                2 + count, w));
    TRY(LIBRARY(device, error, cudnnSetConvolutionNdDescriptor, dnn->convolution, count, pads,
                strides, dilations, DNN_CORRELATION, DNN_F32));
    TRY(LIBRARY(device, error, cudnnSetConvolutionGroupCount, dnn->convolution, of->groups));
    return LIBRARY(device, error, cudnnSetConvolutionMathType, dnn->convolution,
                   type != DNN_F32 ? DNN_MATH_TENSOR_CORES
                   : device->tf32  ? DNN_MATH_TF32
                                   : DNN_MATH_F32);
}

/* cuDNN's own ranking, best first. It times nothing, so every run chooses alike. */
static ferry_status rank_algorithms(ferry_device *device, product_form form, cudnn_choice *choices,
                                    int *count, ferry_error *error) {
    const cuda_dnn *dnn = &device->dnn;
    if (form == FORM_CONV) {
        return LIBRARY(device, error, cudnnGetConvolutionForwardAlgorithm_v7, dnn->handles[0],
                       dnn->x, dnn->w, dnn->convolution, dnn->y, MOST_CHOICES, count,
                       (void *)choices);
    }
    if (form == FORM_CONV_INPUT_GRAD) {
        return LIBRARY(device, error, cudnnGetConvolutionBackwardDataAlgorithm_v7, dnn->handles[0],
                       dnn->w, dnn->y, dnn->convolution, dnn->x, MOST_CHOICES, count,
                       (void *)choices);
    }
    return LIBRARY(device, error, cudnnGetConvolutionBackwardFilterAlgorithm_v7, dnn->handles[0],
                   dnn->x, dnn->y, dnn->convolution, dnn->w, MOST_CHOICES, count, (void *)choices);
}

static ferry_status measure_workspace(ferry_device *device, gpu_convolution *of,
                                      ferry_error *error) {
    const cuda_dnn *dnn = &device->dnn;
    if (of->form == FORM_CONV) {
        return LIBRARY(device, error, cudnnGetConvolutionForwardWorkspaceSize, dnn->handles[0],
                       dnn->x, dnn->w, dnn->convolution, dnn->y, of->algorithm,
                       &of->workspace_size);
    }
    if (of->form == FORM_CONV_INPUT_GRAD) {
        return LIBRARY(device, error, cudnnGetConvolutionBackwardDataWorkspaceSize, dnn->handles[0],
                       dnn->w, dnn->y, dnn->convolution, dnn->x, of->algorithm,
                       &of->workspace_size);
    }
    return LIBRARY(device, error, cudnnGetConvolutionBackwardFilterWorkspaceSize, dnn->handles[0],
                   dnn->x, dnn->y, dnn->convolution, dnn->w, of->algorithm, &of->workspace_size);
}

/* The others add with atomics, which differ from run to run, or go through Winograd's or Fourier's
 * transform, which turns exact zeros into noise. */
static bool is_plain_product(product_form form, cuda_enum algorithm) {
    if (form == FORM_CONV) {
        return algorithm == DNN_FORWARD_IMPLICIT || algorithm == DNN_FORWARD_PRECOMPUTED;
    }
    return algorithm == (form == FORM_CONV_INPUT_GRAD ? DNN_DATA_PRODUCT : DNN_FILTER_PRODUCT);
}

ferry_status cuda_choose_convolution(ferry_device *device, gpu_convolution *convolution,
                                     ferry_error *error) {
    TRY(cuda_start(device, error));
    if (!device->dnn.tried && start_dnn(device, error) != FERRY_OK) {
        log_message(&device->gpu.hooks, FERRY_LOG_INFO, "cuda will convolve without cuDNN: %s",
                    error->message);
        cuda_stop_dnn(device);
    }
    device->dnn.tried = true;
    cudnn_choice choices[MOST_CHOICES];
    int count = 0;
    bool ranked = device->dnn.handles[0] && describe(device, convolution, error) == FERRY_OK &&
                  rank_algorithms(device, convolution->form, choices, &count, error) == FERRY_OK;
    for (const cudnn_choice *choice = choices; ranked && choice < choices + count; choice++) {
        convolution->algorithm = choice->algorithm;
        if (!choice->status && choice->determinism == DNN_DETERMINISTIC &&
            is_plain_product(convolution->form, choice->algorithm) &&
            measure_workspace(device, convolution, error) == FERRY_OK &&
            convolution->workspace_size <= LARGEST_WORKSPACE) {
            return FERRY_OK;
        }
    }
    return FAIL(error, FERRY_ERROR_UNSUPPORTED, "cuDNN has no algorithm for it");
}

ferry_status cuda_convolve(ferry_device *device, const gpu_convolution *convolution,
                           const gpu_address *operands, ferry_error *error) {
    const cuda_dnn *dnn = &device->dnn;
    cudnn_handle handle = dnn->handles[cuda_branch(device)];
    const float one = 1, zero = 0;
    void *first = cuda_pointer_to(operands[0]), *second = cuda_pointer_to(operands[1]);
    void *result = cuda_pointer_to(operands[2]), *workspace = cuda_pointer_to(operands[3]);
    cuda_enum algorithm = convolution->algorithm;
    size_t size = convolution->workspace_size;
    TRY(describe(device, convolution, error));
    TRY(LIBRARY(device, error, cudnnSetStream, handle, cuda_compute_stream(device)));
    if (convolution->form == FORM_CONV) {
        return LIBRARY(device, error, cudnnConvolutionForward, handle, &one, dnn->x, first, dnn->w,
                       second, dnn->convolution, algorithm, workspace, size, &zero, dnn->y, result);
    }
    if (convolution->form == FORM_CONV_INPUT_GRAD) {
        return LIBRARY(device, error, cudnnConvolutionBackwardData, handle, &one, dnn->w, second,
                       dnn->y, first, dnn->convolution, algorithm, workspace, size, &zero, dnn->x,
                       result);
    }
    return LIBRARY(device, error, cudnnConvolutionBackwardFilter, handle, &one, dnn->x, second,
                   dnn->y, first, dnn->convolution, algorithm, workspace, size, &zero, dnn->w,
                   result);
}
