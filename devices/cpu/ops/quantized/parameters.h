/* The scales, zero points and ranges of a node's quantised operands, as the integer kernels take
 * them. They are read at each run, since a dynamic quantisation makes them anew. */
#ifndef FERRY_DEVICES_CPU_OPS_QUANTIZED_PARAMETERS_H
#define FERRY_DEVICES_CPU_OPS_QUANTIZED_PARAMETERS_H

#include "devices/cpu/ops/ops.h"
#include "kernels/quantized.h"

/* The exclusive or that turns the operand's bytes into u8 values, or into i8, in the same order. */
static inline uint8_t flip_to_unsigned(const ferry_operand *operand) {
    return operand->type == FERRY_I8 ? SIGN_FLIP : 0;
}

static inline uint8_t flip_to_signed(const ferry_operand *operand) {
    return flip_to_unsigned(operand) ^ SIGN_FLIP;
}

/* The parameters of an operand of bytes. Each step is 0 where one value serves every channel. */
typedef struct parameters {
    const float *scales;
    const uint8_t *zeros;
    int64_t scale_step, zero_step;
    uint8_t flip; /* to unsigned */
} parameters;

parameters parameters_of(const cpu_task *task, const ferry_operand *operand);

static inline float scale_at(const parameters *parameters, int64_t channel) {
    return parameters->scales[channel * parameters->scale_step];
}

static inline int32_t zero_at(const parameters *parameters, int64_t channel) {
    return (parameters->zeros[channel * parameters->zero_step] ^ parameters->flip) -
           parameters->flip;
}

/* For an operand that has one scale. */
integer_values values_of(const cpu_task *task, const ferry_operand *operand);
/* The type and bounds of the node's result, which lack only its zero point. */
integer_range bounds_of(const ferry_node *node);
/* Gives the bounds the result's zero point, and returns its scale; or 1 if it is not quantised. */
float complete_range(const cpu_task *task, integer_range *range);

#endif
