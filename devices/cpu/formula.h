/* Formulas in f32, compiled to the instructions of kernels/cpu/simd.h. */
#ifndef FERRY_DEVICES_CPU_FORMULA_H
#define FERRY_DEVICES_CPU_FORMULA_H

#include "devices/cpu/plan.h"
#include "graph/formula.h"

/* The code of an elementwise node. */
typedef struct cpu_row {
    row_kernel kernel;
    const void *context; /* for its kernel_row */
    double work;         /* for one element */
} cpu_row;

/* The node's tuned kernel, or else its compiled formula, or else its reference kernel. */
cpu_row cpu_row_for(const cpu_planner *planner, const ferry_node *node);

typedef struct cpu_formula {
    const simd_kernels *simd;
    const formula *source; /* kept only where some scalars are inputs */
    simd_formula code;     /* its arrays are the inputs and then the outputs */
    const float *scalars;  /* where none is an input */
    double work;
} cpu_formula;

/* NULL when out of memory. */
const cpu_formula *cpu_formula_for(zone *zone, const simd_kernels *simd, const op_descriptor *op,
                                   const ferry_node *node);
/* The same, compiled once for all nodes with one op and the same attributes. */
const cpu_formula *cpu_formula_shared(const cpu_planner *planner, const ferry_node *node);
/* The formula's scalars for this call. */
void cpu_formula_scalars(const formula *formula, const kernel_call *call, float *scalars);

#endif
