/* Compiles every integer kernel for the instruction set whose wrappers come before this header. */
#ifndef FERRY_KERNELS_CPU_GENERIC_INTEGER_TABLE_H
#define FERRY_KERNELS_CPU_GENERIC_INTEGER_TABLE_H

#include "kernels/cpu/generic/integer_planes.h"
#include "kernels/cpu/generic/integer_product.h"
#include "kernels/cpu/generic/integer_rows.h"

const integer_kernels SET_SYMBOL = {
    .extension = SET_EXTENSION,
    .lanes = LANES,
    .chunk = CHUNK,
    .tile_rows = TILE_ROWS,
    .signed_canvas = SIGNED_CANVAS,
    .to_canvas = to_canvas,
    .packed_size = packed_size,
    .product_room = product_room,
    .pack = pack,
    .multiply = multiply,
    .place_filter = place_filter,
    .depthwise = depthwise,
    .window_max = window_max,
    .quantize = quantize,
    .dequantize = dequantize,
    .add = add,
    .sum_columns = sum_columns,
    .widen_bounds = widen_bounds,
    .transpose = transpose,
};

#endif
