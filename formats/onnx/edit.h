/* Adding nodes and initializers to a model's main graph. A lack of memory shows in the zone, and
 * each function then still returns something that can be passed on. */
#ifndef FERRY_FORMATS_ONNX_EDIT_H
#define FERRY_FORMATS_ONNX_EDIT_H

#include "formats/onnx/call.h"

typedef struct onnx_edit {
    const ferry_onnx *model;
    zone *zone;
    int64_t opset;
    VECTOR(Onnx__Node *) nodes;
    VECTOR(Onnx__Tensor *) initializers;
    /* For each tensor of the model, its readers. An edit keeps the count as it changes nodes. */
    int32_t *uses;
    const bool *kept; /* if set, the tensors of the model that stay; the others' names are free */
    map names;        /* that edit_name has given out */
} onnx_edit;

/* NAMES("x", weight) stands for a list of tensors and its length. */
#define NAMES(...)                                                                                 \
    (const char *const[]){__VA_ARGS__}, sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *)

/* ONNX's number for a type, or 0 if it has none. */
int32_t onnx_type_code(ferry_type type);

/* The version of the standard ops. */
int64_t onnx_opset(const ferry_onnx *model);

onnx_edit edit_begin(const ferry_onnx *model, zone *zone);
/* A name that no tensor has yet: `wanted`, with a number added if need be. */
char *edit_name(onnx_edit *edit, const char *wanted);

/* An initializer. `data` is not copied, and is NULL for a weight that starts afresh. */
char *edit_tensor(onnx_edit *edit, const char *name, ferry_type type, ferry_shape shape,
                  const void *data);
/* Small ones, named after `owner`. The first is a vector, and the second a scalar. */
char *edit_list(onnx_edit *edit, const char *owner, ferry_type type, ferry_shape list);
char *edit_number(onnx_edit *edit, const char *owner, ferry_type type, double number);

/* A node of a standard op. Returns the name of its one output, which is its own too. */
char *edit_node(onnx_edit *edit, const char *op, const char *output, const char *const *inputs,
                size_t count);
/* Each gives the last node an attribute. */
void edit_integer(onnx_edit *edit, const char *name, int64_t integer);
void edit_real(onnx_edit *edit, const char *name, double real);
void edit_integers(onnx_edit *edit, const char *name, ferry_shape list);
/* Nodes that take `axes`, as an attribute or an input according to the opset. */
char *edit_node_on_axes(onnx_edit *edit, const char *op, const char *output, const char *input,
                        ferry_axes axes);
char *edit_cast(onnx_edit *edit, const char *output, const char *input, ferry_type type);

/* An input or an output. A length of -1 is open, and has the name in `symbols` if that is set. */
Onnx__Declaration *edit_declaration(onnx_edit *edit, const ferry_onnx_tensor *tensor);

/* Appends what was added to a graph, whose old lists are left as they were. */
void edit_append(onnx_edit *edit, Onnx__Model *file);
/* For an edit of the model itself: also drops what has lost its last reader, and flattens it again.
 */
ferry_status edit_finish(onnx_edit *edit, ferry_onnx *model, ferry_error *error);

#endif
