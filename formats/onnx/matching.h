/* Looking back through the nodes that a walk has built, for one op that several of them spell out.
 * Values are the entry's numbers for them. Every function takes -1, and gives it or false. */
#ifndef FERRY_FORMATS_ONNX_MATCHING_H
#define FERRY_FORMATS_ONNX_MATCHING_H

#include "formats/onnx/call.h"
#include "graph/program.h"

typedef struct absorbed_values {
    int32_t items[64];
    size_t count;
} absorbed_values;

/* A view of the nodes behind one result. */
typedef struct match {
    onnx_call *call;
    ferry_entry *entry;
    int32_t result;
    absorbed_values *absorbed; /* by the last match_absorb */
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

/* Replaces the call's first output, if it ends the loose form of an op. The loose nodes stay, for
 * whatever else reads them. `first_node` is the first that the call has built. */
void recognise(onnx_call *call, size_t first_node);

/* ---- stand_ins.c ---- */

/* Whether the walk's caller asked for the value, and so may take a gradient with respect to it. */
bool match_is_result(const match *match, int32_t value);
/* Has the nodes that are built next, for the op `whole`, stand in for those between the result and
 * `leaves`, so that a name which barred one of those bars them. False if there are too many, or a
 * pin or the walk's caller needs one. */
bool match_absorb(const match *match, const char *whole, const int32_t *leaves, size_t count);
#define MATCH_ABSORB(match, whole, ...)                                                            \
    match_absorb((match), (whole), (const int32_t[]){__VA_ARGS__},                                 \
                 sizeof((const int32_t[]){__VA_ARGS__}) / sizeof(int32_t))
/* Once they are built, from the node `first` on, lets pins on the absorbed nodes reach them. */
void match_note_stand_ins(const match *match, size_t first);

/* The rest is for a call that builds either one op or loose ones. Lists of ops end with NULL. */

/* Whether a pin names the node of this op that the call would build if it stayed loose. */
bool pin_needs_node(const onnx_call *call, const char *op);
/* Whether a pin names one of the loose ops, and none names the whole. */
bool pin_needs_ops(const onnx_call *call, const op_descriptor *whole, const char *const *ops);
/* Lets pins on the call's loose nodes of this op reach the last node that was built. */
void note_unbuilt(const onnx_call *call, const char *op);
/* Builds a node of `whole` that stands in for the ops, and gives its first result. */
ferry_value build_stand_in(const onnx_call *call, const op_descriptor *whole, const op_call *given,
                           const char *const *ops);

#endif
