#include "kernels.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const float *floats(const arguments *call, size_t input) {
    return (const float *)call->inputs[input];
}

static int64_t output_count(const arguments *call) {
    return ferry_shape_count(&call->node->outputs[0].shape);
}

/* ---- Stage 2: matmul ---- */

static bool run_matmul(const arguments *call) {
    const ferry_node *node = call->node;
    bool transpose_a = ferry_node_attribute(node, "transpose_a")->integer;
    bool transpose_b = ferry_node_attribute(node, "transpose_b")->integer;
    int64_t rows = node->outputs[0].shape.dims[0], columns = node->outputs[0].shape.dims[1];
    int64_t depth = node->inputs[0].shape.dims[transpose_a ? 0 : 1];
    const float *a = floats(call, 0), *b = floats(call, 1);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++) {
                sum += (double)a[transpose_a ? k * rows + i : i * depth + k] *
                       b[transpose_b ? j * depth + k : k * columns + j];
            }
            call->output[i * columns + j] = (float)sum;
        }
    }
    return true;
}

/* ---- Stage 3: elementwise ops, whose inputs broadcast and may have any strides ---- */

/* The input's element that goes with element `index` of the output. */
static float element(const arguments *call, size_t input, int64_t index) {
    const ferry_operand *operand = &call->node->inputs[input];
    const ferry_shape *shape = &call->node->outputs[0].shape;
    int64_t position = 0;
    for (int32_t back = 1; back <= operand->shape.rank; back++) {
        int32_t axis = operand->shape.rank - back;
        int64_t length = shape->dims[shape->rank - back];
        position += operand->shape.dims[axis] == 1 ? 0 : index % length * operand->strides[axis];
        index /= length;
    }
    return floats(call, input)[position];
}

/* Each element is read before it is written, so the output may take an input's bytes. */
#define ELEMENTWISE(name, formula)                                                                 \
    static bool name(const arguments *call) {                                                      \
        for (int64_t index = 0, count = output_count(call); index < count; index++) {              \
            float a = element(call, 0, index);                                                     \
            float b = call->node->input_count > 1 ? element(call, 1, index) : 0;                   \
            call->output[index] = (formula);                                                       \
            (void)b;                                                                               \
        }                                                                                          \
        return true;                                                                               \
    }

ELEMENTWISE(run_copy, a)
ELEMENTWISE(run_add, a + b)
ELEMENTWISE(run_sub, a - b)
ELEMENTWISE(run_mul, (a * b))
ELEMENTWISE(run_relu, a < 0 ? 0 : a)
ELEMENTWISE(run_relu_grad, b <= 0 ? 0 : a)

/* ---- Stage 3: reductions over the leading axes ---- */

static void reduce(const arguments *call, bool mean) {
    int64_t rows = 1, columns = output_count(call);
    for (int32_t axis = 0; axis < ferry_node_attribute(call->node, "axes")->list.rank; axis++) {
        rows *= call->node->inputs[0].shape.dims[axis];
    }
    for (int64_t column = 0; column < columns; column++) {
        double sum = 0;
        for (int64_t row = 0; row < rows; row++) {
            sum += floats(call, 0)[row * columns + column];
        }
        call->output[column] = (float)(mean ? sum / (double)rows : sum);
    }
}

static bool run_sum(const arguments *call) {
    reduce(call, false);
    return true;
}

static bool run_mean(const arguments *call) {
    reduce(call, true);
    return true;
}

/* ---- Stage 3: the loss ---- */

/* Of `logits`, the greatest and the logarithm of the sum of exp(logit - greatest). */
static double log_sum(const float *logits, int64_t classes, double *greatest) {
    double sum = 0;
    *greatest = -INFINITY;
    for (int64_t at = 0; at < classes; at++) {
        *greatest = fmax(*greatest, logits[at]);
    }
    for (int64_t at = 0; at < classes; at++) {
        sum += exp(logits[at] - *greatest);
    }
    return log(sum);
}

/* The logits and the labels are the last two inputs of the loss and of its gradient. */
static bool run_loss(const arguments *call, bool gradient) {
    size_t last = call->node->input_count - 1;
    const ferry_shape *shape = &call->node->inputs[last - 1].shape;
    int64_t classes = shape->dims[shape->rank - 1];
    bool in_range = true;
    for (int64_t row = 0; row < ferry_shape_count(&call->node->inputs[last].shape); row++) {
        const float *logits = floats(call, last - 1) + row * classes;
        int64_t label = ((const int64_t *)call->inputs[last])[row];
        in_range = in_range && label >= 0 && label < classes;
        label = label < 0 ? 0 : label < classes ? label : classes - 1;
        double greatest = 0;
        double scale = log_sum(logits, classes, &greatest);
        if (!gradient) {
            call->output[row] = (float)(greatest - logits[label] + scale);
        }
        for (int64_t at = 0; gradient && at < classes; at++) {
            double excess = exp(logits[at] - greatest - scale) - (at == label);
            call->output[row * classes + at] = (float)(floats(call, 0)[row] * excess);
        }
    }
    return in_range;
}

static bool run_cross_entropy(const arguments *call) {
    return run_loss(call, false);
}

static bool run_cross_entropy_grad(const arguments *call) {
    return run_loss(call, true);
}

/* ---- Which nodes they run ---- */

/* There is no kernel for sgd or momentum: Ferry decomposes them into add, sub and mul. */
static const acme_kernel kernels[] = {
    {"matmul", 2, run_matmul},
    {"copy", 3, run_copy},
    {"add", 3, run_add},
    {"sub", 3, run_sub},
    {"mul", 3, run_mul},
    {"relu", 3, run_relu},
    {"relu_grad", 3, run_relu_grad},
    {"sum", 3, run_sum},
    {"mean", 3, run_mean},
    {"cross_entropy", 3, run_cross_entropy},
    {"cross_entropy_grad", 3, run_cross_entropy_grad},
};

/* Why the kernel cannot take the node, or NULL. */
static const char *objection(const acme_kernel *kernel, const ferry_node *node) {
    bool loss = kernel->run == run_cross_entropy || kernel->run == run_cross_entropy_grad;
    if (node->version != 1) {
        return "a newer version of the op";
    }
    if (node->inputs[0].type != FERRY_F32 ||
        (loss && node->inputs[node->input_count - 1].type != FERRY_I64)) {
        return "f32 only, with i64 labels";
    }
    if (kernel->run == run_matmul && node->outputs[0].shape.rank != 2) {
        return "no batches of matrices";
    }
    if (kernel->run == run_sum || kernel->run == run_mean) {
        const ferry_shape *axes = &ferry_node_attribute(node, "axes")->list;
        return axes->rank && axes->dims[axes->rank - 1] >= axes->rank ? "leading axes only" : NULL;
    }
    return NULL;
}

const acme_kernel *find_kernel(const ferry_node *node, ferry_error *why) {
    for (size_t at = 0; at < sizeof kernels / sizeof *kernels; at++) {
        if (kernels[at].stage <= STAGE && strcmp(kernels[at].op, node->op) == 0) {
            const char *words = objection(&kernels[at], node);
            (void)snprintf(why->message, sizeof why->message, "%s", words ? words : "");
            return words ? NULL : &kernels[at];
        }
    }
    return NULL;
}
