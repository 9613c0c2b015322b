/* What the families of ops share: checks for shape rules, and shorthand for builders. */
#ifndef FERRY_GRAPH_OPS_RULES_H
#define FERRY_GRAPH_OPS_RULES_H

#include "graph/build.h"
#include "graph/ops/axes.h"
#include "graph/ops/families.h"
#include "kernels/reference/reference.h"

#include <ferry/ops.h>
#include <inttypes.h>
#include <math.h>

/* ---- Descriptors ---- */

/* Tolerances: for a few roundings on each element, and for a sum in any order. */
#define TOLERANCE_ROUNDING 2e-6
#define TOLERANCE_SUM 1e-4

#define AN_INTEGER(word)                                                                           \
    { .name = (word), .kind = FERRY_ATTRIBUTE_INTEGER }
#define A_FLAG(word)                                                                               \
    { .name = (word), .kind = FERRY_ATTRIBUTE_INTEGER, .range = RANGE_FLAG }
#define A_REAL(word) A_REAL_IN((word), RANGE_ANY)
#define A_REAL_IN(word, allowed)                                                                   \
    { .name = (word), .kind = FERRY_ATTRIBUTE_REAL, .range = (allowed) }
#define A_LIST(word)                                                                               \
    { .name = (word), .kind = FERRY_ATTRIBUTE_LIST }

/* An elementwise op whose inputs and result have one type. */
#define ELEMENTWISE(inputs, allowed)                                                               \
    .input_count = (inputs), .types = (allowed), .traits = OP_ELEMENTWISE,                         \
    .infer = infer_elementwise

/* ---- Shape rules ---- */

/* Each of these checks one thing. Input `index` is called `noun` in the message. */
ferry_status check_type(op_inference *inference, size_t index, const char *noun, uint32_t types);
ferry_status check_shape(op_inference *inference, size_t index, const char *noun,
                         const ferry_shape *shape);
ferry_status check_rank(op_inference *inference, size_t index, const char *noun, int least);
/* Inputs `first` up to `end` have one type. */
ferry_status check_same_types(op_inference *inference, size_t first, size_t end);
/* The attribute `axis` is an axis of the first input. */
ferry_status check_axis(op_inference *inference);
/* The list `name` has `count` numbers, each in [low, high]. */
ferry_status check_list(op_inference *inference, const char *name, const char *noun, int count,
                        int64_t low, int64_t high);

/* Gives output `index` the first input's type, and this shape. */
ferry_status infer_output(op_inference *inference, size_t index, const ferry_shape *shape);
/* The first input's type, and the shape that all inputs broadcast to. */
ferry_status infer_broadcast(op_inference *inference);
/* The same, for inputs of one type. */
ferry_status infer_elementwise(op_inference *inference);
/* Inputs and output all of one type and shape, and the attribute `axis`. */
ferry_status infer_along_axis(op_inference *inference);

/* ---- Gradient rules ---- */

/* For a gradient op that has no gradient of its own. Without it a second derivative would be 0. */
void gradient_of_gradient(op_gradient *gradient);
/* Sets the gradients of the first `count` inputs from one node that computes them all. */
void gradient_from_node(op_gradient *gradient, size_t count, const op_descriptor *op,
                        const ferry_value *inputs, size_t input_count);

/* ---- Builders ---- */

/* Whether all are tensors of a program with no error. A missing one becomes the error of `op`. */
bool operands_ok(const char *op, const ferry_value *operands, size_t count);
#define OPERANDS_OK(op, ...)                                                                       \
    operands_ok((op), (const ferry_value[]){__VA_ARGS__},                                          \
                sizeof((const ferry_value[]){__VA_ARGS__}) / sizeof(ferry_value))

/* As in PyTorch, a scalar may be reduced or normalised along axis 0 or -1. */
bool is_scalar_axis(ferry_value x, int64_t axis);
/* Applies an op whose one attribute is an axis, which here may count from the end. */
ferry_value build_along_axis(const op_descriptor *op, ferry_value x, int axis);

int rank_of(ferry_value x);
/* `axis` may count from the end. 1 for an axis that `x` lacks, as after an error. */
int64_t length_of(ferry_value x, int axis);
/* The product of the lengths of axes `first` up to `end`. */
int64_t count_of(ferry_value x, int first, int end);
/* The axes from `first` up to `end`. */
ferry_axes axes_between(int first, int end);
ferry_shape shape_with(ferry_shape shape, int axis, int64_t length);
bool broadcasts_to(const ferry_shape *shape, const ferry_shape *wide);
/* Turns a negative count into 0, and returns by how much that raised it. */
int64_t take_negative(int64_t *count);

ferry_value filled_like(ferry_value x, double number);
/* x * number, x + number, and number - x. */
ferry_value scaled(ferry_value x, double number);
ferry_value plus(ferry_value x, double number);
ferry_value subtracted_from(double number, ferry_value x);
/* `x` where the condition holds and 0 elsewhere, and the other way round. */
ferry_value only_where(ferry_value condition, ferry_value x);
ferry_value except_where(ferry_value condition, ferry_value x);
ferry_value is_zero(ferry_value x);
/* `x` in reverse order along an axis, as a view. */
ferry_value flipped(ferry_value x, int axis);

/* ---- What one family's builders take from another's ---- */

extern const op_descriptor op_softmax_grad;

/* A product of two stacks of matrices, each transposed or not, that copies neither needlessly. */
ferry_value matrix_product(ferry_value a, bool transpose_a, ferry_value b, bool transpose_b);

/* These take `x` as [batch, channels, ...]. The last makes a vector [channels] broadcast to it, or
 * fails for `op`. */
ferry_axes axes_but_channels(ferry_value x);
int64_t members_of_channel(ferry_value x);
/* The same over all the ranks, as an f64 constant that follows a change of batch. */
ferry_value members_in_batch(ferry_value x);
ferry_value per_channel(ferry_value x, const char *op, const char *noun, ferry_value vector);

bool is_complex(ferry_value x);
/* Applies a real builder to the real parts and to the imaginary parts. */
ferry_value complex_by_parts(ferry_value (*builder)(ferry_value a, ferry_value b), ferry_value a,
                             ferry_value b);
ferry_value complex_mul(ferry_value a, ferry_value b, bool conjugate_b);
ferry_value complex_div(ferry_value a, ferry_value b);
ferry_value complex_abs(ferry_value x);
ferry_value complex_from_real(ferry_value x);
ferry_value complex_real_part(ferry_value x);

#endif
