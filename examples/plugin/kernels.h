/* The kernels of acme. docs/ops.md says what each op means. */
#ifndef ACME_KERNELS_H
#define ACME_KERNELS_H

#include <ferry/plugin.h>

/* docs/plugins.md goes through the stages. */
#ifndef STAGE
#define STAGE 3
#endif

enum {
    MAX_INPUTS = 3
};

/* A node, and the address of each operand's first element. */
typedef struct arguments {
    const ferry_node *node;
    const void *inputs[MAX_INPUTS];
    float *output;
} arguments;

typedef struct acme_kernel {
    const char *op;
    int stage; /* the first that has it */
    /* Returns false where it had to clamp a label. */
    bool (*run)(const arguments *call);
} acme_kernel;

/* The kernel that runs this node. Or NULL, and perhaps a few words in `why`. */
const acme_kernel *find_kernel(const ferry_node *node, ferry_error *why);

#endif
