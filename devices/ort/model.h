/* Building an ONNX model, node by node. A failure sticks, so builders need no checks. */
#ifndef FERRY_DEVICES_ORT_MODEL_H
#define FERRY_DEVICES_ORT_MODEL_H

#include "base/layout.h"
#include "base/map.h"

typedef struct ort_value {
    const char *name;
    ferry_type type;
    ferry_shape shape;
    bool computed;                                 /* by a node: not an input or a constant */
    const void *data;                              /* a constant's elements, or NULL */
    const struct ort_transposition *transposition; /* that made it, or NULL */
    const struct ort_form *form; /* what its levels stand for, where a node has quantised it */
} ort_value;

/* The parameters of a quantised tensor: scalars, or lists along `axis`. */
typedef struct ort_form {
    ort_value scales, zero_points;
    int64_t axis;
} ort_form;

typedef struct ort_transposition {
    ort_value source;
    ferry_shape order;
} ort_transposition;

/* Start from {.zone = zone}. */
typedef struct ort_model {
    zone *zone;
    VECTOR(struct Onnx__Node *) nodes;
    VECTOR(struct Onnx__Tensor *) constants;
    VECTOR(struct Onnx__Declaration *) inputs, outputs;
    map output_names;
    size_t name_count;
    const char *refusal; /* why the model cannot give Ferry's result, if so */
} ort_model;

#define SHAPE_OF(...) ((ferry_shape){(int32_t)COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define NO_AXES ((ferry_shape){0})

/* ONNX's number for a type. */
int ort_type_number(ferry_type type);

/* A negative length is left open. */
ort_value ort_input(ort_model *model, ferry_type type, ferry_shape shape);
/* Gives the value under the name that the output has. */
ort_value ort_output(ort_model *model, ort_value value);
/* The model's bytes, in its zone, or NULL when out of memory. They leave out the nodes and
 * constants that no output needs. */
const void *ort_serialize(ort_model *model, size_t *size);

/* Notes the first reason for which the model is of no use, and gives a value of no meaning. */
ort_value ort_refuse(ort_model *model, const char *reason);

/* ---- Constants ---- */

/* `data` must live as long as the model, and may be NULL once the zone has failed. */
ort_value ort_constant(ort_model *model, ferry_type type, ferry_shape shape, const void *data);
/* One element, with one axis: many providers take no tensor of rank 0. */
ort_value ort_real(ort_model *model, ferry_type type, double number);
ort_value ort_integer(ort_model *model, ferry_type type, int64_t number);
/* Of rank 0, where ONNX asks for that. */
ort_value ort_scalar(ort_model *model, ferry_type type, double number);
ort_value ort_list(ort_model *model, ferry_shape list);
/* first, first + step, and so on. */
ort_value ort_sequence(ort_model *model, ferry_type type, int64_t count, int64_t first,
                       int64_t step);

/* ---- Nodes ---- */

ort_value ort_node(ort_model *model, const char *op, ferry_type type, ferry_shape shape,
                   const ort_value *inputs, size_t count);
#define ORT_NODE(model, op, type, shape, ...)                                                      \
    ort_node((model), (op), (type), (shape), (const ort_value[]){__VA_ARGS__},                     \
             COUNT_OF(((const ort_value[]){__VA_ARGS__})))

/* These add to the latest node. */
ort_value ort_second_output(ort_model *model, ferry_type type, ferry_shape shape);
void ort_set_integer(ort_model *model, const char *name, int64_t number);
void ort_set_integers(ort_model *model, const char *name, const int64_t *numbers, int count);
void ort_set_text(ort_model *model, const char *name, const char *text);

#endif
