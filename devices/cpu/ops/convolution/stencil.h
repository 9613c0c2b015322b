/* What the depthwise kernels' own planner shares with that of chains. */
#ifndef FERRY_DEVICES_CPU_OPS_CONVOLUTION_STENCIL_H
#define FERRY_DEVICES_CPU_OPS_CONVOLUTION_STENCIL_H

#include "devices/cpu/ops/convolution/methods.h"

typedef struct stencil_layout {
    simd_stencil stencil;
    stencil_kernel *kernel;
    size_t source, second;      /* the node's inputs that stencil_call calls so */
    int64_t padded_size, start; /* of the room for the padded copy, and where `padded` lies in it */
    int64_t source_size, other_size, taps; /* of one plane */
    double work;                           /* likewise */
} stencil_layout;

bool stencil_suits(const simd_kernels *simd, const convolution *shape);
stencil_layout stencil_lay_out(const cpu_planner *planner, const convolution *shape);

#endif
