/* What convolutions and pools share: their first four attributes, and the size of their result. */
#ifndef FERRY_GRAPH_OPS_WINDOW_H
#define FERRY_GRAPH_OPS_WINDOW_H

#include "graph/ops/rules.h"
#include "kernels/reference/window.h"

#define WINDOW_ATTRIBUTES                                                                          \
    A_LIST("strides"), A_LIST("pads_before"), A_LIST("pads_after"), A_LIST("dilations")
/* Their values, from a ferry_window that window_complete has filled in. */
#define WINDOW_VALUES(options)                                                                     \
    LIST((options).stride), LIST((options).padding), LIST((options).padding_after),                \
        LIST((options).dilation)

/* Checks that a shape is [batch, channels, ...], with spatial axes that a window can cover. */
ferry_status check_spatial(op_inference *inference, const ferry_shape *shape);
/* Checks the four attributes, and gives the shape that sliding a window of `size` over `input`
 * leaves. `input` has passed check_spatial. */
ferry_status infer_window(op_inference *inference, const ferry_shape *input,
                          const ferry_shape *size, bool ceil_mode, ferry_shape *output);
/* For a gradient op: `shape` becomes [first, second] and the lengths in the list `name`. */
ferry_status infer_from_size(op_inference *inference, const char *name, int64_t first,
                             int64_t second, ferry_shape *shape);

/* The lengths of the spatial axes. */
ferry_shape spatial_size(ferry_shape shape);
/* Applies a gradient op. Its attributes are the forward node's window, and last the spatial size of
 * that node's `input`. */
ferry_value build_with_size(const op_gradient *gradient, const op_descriptor *op, size_t input,
                            const ferry_value *operands);

/* Copies the caller's options, and gives each list a number for each spatial axis of `x`. Fails for
 * `op` where that cannot be done, or where `size` is needed and absent. */
bool window_complete(ferry_value x, const char *op, const ferry_window *given, bool needs_size,
                     bool stride_is_size, ferry_window *options);

#endif
