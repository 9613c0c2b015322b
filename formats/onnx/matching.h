/* Looking back through the nodes that a walk has built, for one op that several of them spell out.
 * Values are the entry's numbers for them. Every function takes -1, and gives it or false. */
#ifndef FERRY_FORMATS_ONNX_MATCHING_H
#define FERRY_FORMATS_ONNX_MATCHING_H

#include "formats/onnx/call.h"
#include "graph/program.h"

/* A view of the nodes behind one result. */
typedef struct match {
    onnx_call *call;
    ferry_entry *entry;
    int32_t result;
} match;

/* The value itself, or the one that it is a copy of. */
int32_t match_plain(const match *match, int32_t value);
/* The node that computes the value, if it has this op or `op` is NULL. It moves as nodes are built.
 */
const entry_node *match_node(const match *match, int32_t value, const char *op);
/* One plain input of that node. */
int32_t match_input(const match *match, int32_t value, const char *op, size_t input);
/* A scalar's for -1. */
const ferry_shape *match_shape(const match *match, int32_t value);
/* The variable whose value this is when the step begins, or NULL. */
const program_variable *match_variable(const match *match, int32_t value);
/* The one number in a constant, or NaN. `measured` is set if it comes from some tensor's shape,
 * and so might change with the batch. */
double match_constant(const match *match, int32_t value, bool *measured);
/* The same for a number that the file gives, as a constant or as a scalar that is no parameter. */
double match_literal(const match *match, int32_t value);
/* Whether the numbers are equal but for f32's rounding. */
bool match_is_near(double number, double wanted);

/* Has the nodes that are built next stand in for those between the result and `leaves`, so that a
 * name which barred one of those bars them. False if there are too many, or a pin needs one. */
bool match_absorb(const match *match, const int32_t *leaves, size_t count);
#define MATCH_ABSORB(match, ...)                                                                   \
    match_absorb((match), (const int32_t[]){__VA_ARGS__},                                          \
                 sizeof((const int32_t[]){__VA_ARGS__}) / sizeof(int32_t))

static inline ferry_value match_value(const match *match, int32_t value) {
    return value < 0 ? FERRY_NONE : handle_wrap(match->entry, value);
}

/* Each builds what the result stands for, or gives FERRY_NONE. */
ferry_value recognise_function(const match *match); /* an activation or a norm */
ferry_value recognise_affine(const match *match);   /* the scale or the bias of such a norm */
ferry_value recognise_attention(const match *match);
ferry_value recognise_rotation(const match *match);

/* ferry_attention of a query, a key, a value and a mask. Keys and values that were repeated for the
 * heads of a group are taken from before that. */
ferry_value attend_by_groups(onnx_call *call, const ferry_value inputs[4], double scale,
                             bool causal);

/* Whether a pin names the node of this op that the call would build if it stayed loose. */
bool pin_needs_loose(const onnx_call *call, const char *op);

/* Replaces the call's first output, if it ends the loose form of an op. The loose nodes stay, for
 * whatever else reads them. `first_node` is the first that the call has built. */
void recognise(onnx_call *call, size_t first_node);

#endif
