/* How a kernel is called. Kernels do arithmetic only: they allocate nothing and keep no state. */
#ifndef FERRY_KERNELS_KERNEL_H
#define FERRY_KERNELS_KERNEL_H

#include "base/attributes.h"

typedef struct kernel_call {
    const ferry_node *node;
    void *const *buffers; /* indexed by each operand's `buffer` */
} kernel_call;

/* The operand's first element. */
static inline void *kernel_data(const kernel_call *call, const ferry_operand *operand) {
    return (char *)call->buffers[operand->buffer] +
           operand->offset * (int64_t)ferry_type_size(operand->type);
}

/* Runs a whole node. Returns false where it had to clamp an index. */
typedef bool (*reference_kernel)(const kernel_call *call);

enum {
    MAX_ROW_INPUTS = 3
};

/* Consecutive elements of an elementwise node. Each input is already broadcast and gathered into a
 * dense array of its own type. `output` may be one of the inputs whose elements have its size. */
typedef struct kernel_row {
    const ferry_node *node;
    const void *inputs[MAX_ROW_INPUTS];
    void *output;
    int64_t first; /* the row-major index of the first element in the whole output */
    int64_t count;
    const void *context; /* for a kernel that serves many ops */
} kernel_row;

typedef void (*row_kernel)(const kernel_row *row);

/* Runs an elementwise node a few elements at a time, whatever its strides. */
void kernel_run_rows(row_kernel kernel, const void *context, const kernel_call *call);

#endif
