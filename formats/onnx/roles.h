/* What each of a model's stored tensors is for. docs/weights.md gives the rules. */
#ifndef FERRY_FORMATS_ONNX_ROLES_H
#define FERRY_FORMATS_ONNX_ROLES_H

#include "formats/onnx/marks.h"

typedef enum tensor_role {
    ROLE_FIXED,     /* a buffer, a mask or a literal */
    ROLE_STATISTIC, /* batch norm's running mean or variance */
    ROLE_QUANTIZED, /* levels or their scales, which never train */
    ROLE_WEIGHT,
    ROLE_FROZEN_WEIGHT, /* it trains only where it is asked to */
    ROLE_UNDECIDED      /* the file does not say */
} tensor_role;

/* For each tensor, the role that it has if it is among the model's weights. NULL when out of
 * memory. */
tensor_role *roles_find(const ferry_onnx *model, zone *zone);

/* ---- frozen.c ---- */

/* Sets each node's `frozen` and `padding_row`, once the weights are chosen. False when out of
 * memory.
 */
bool frozen_mark_nodes(ferry_onnx *model, const tensor_role *roles, zone *zone);

/* ---- uses.c ---- */

typedef enum tensor_use {
    USE_OTHER,
    USE_FIRST_STATE, /* of a recurrent layer */
    USE_SHIFT,       /* it is added to a layer's result, or scales a group norm's */
    USE_NORM,        /* the scale or the bias of a normalisation */
    USE_LAYER        /* the weight or the bias of any other layer */
} tensor_use;

/* For each tensor that depends on no input, the last in that list of the uses that it has, as it is
 * or rearranged. NULL when out of memory. */
tensor_use *uses_find(const ferry_onnx *model, zone *zone);
/* Whether the node's results hold only elements of this input, or of others like it. */
bool node_rearranges(const onnx_node *node, size_t input);

/* ---- names.c ---- */

/* Whether at most one of its axes is longer than 1. */
bool tensor_is_vector(const Onnx__Tensor *tensor);
/* Whether all its elements are the same. */
bool tensor_is_uniform(const Onnx__Tensor *tensor);
/* Whether a framework's layers give a weight of this shape such a name. */
bool name_is_of_weight(const char *name, const Onnx__Tensor *tensor);
/* Whether a tensor of such a name may be a buffer, though it is used as a layer's weight. */
bool name_casts_doubt(const char *name, bool from_pytorch);
/* Whether they differ only in their numbers, as those of a model's blocks do. */
bool names_are_alike(const char *first, const char *second);
/* Whether it is the name of a result that ONNX Runtime has worked out, maybe from parameters.
 * `single` says that the tensor has one element. */
bool name_is_of_formula(const char *name, bool single);
/* Whether an exporter made the name up, for a literal or for what it computed from other tensors.
 */
bool name_is_made_up(const char *name);
/* Whether the name is one that an exporter gives only to what is no parameter. */
bool name_is_of_literal(const char *name);
/* Whether the name is that of a table with a row for each position. */
bool name_is_of_positions(const char *name);

#endif
