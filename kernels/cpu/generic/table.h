/* Compiles every kernel for the instruction set whose wrappers come before this header. */
#ifndef FERRY_KERNELS_CPU_GENERIC_TABLE_H
#define FERRY_KERNELS_CPU_GENERIC_TABLE_H

#include "kernels/cpu/generic/activation.h"
#include "kernels/cpu/generic/bands.h"
#include "kernels/cpu/generic/bfloats.h"
#include "kernels/cpu/generic/elementwise.h"
#include "kernels/cpu/generic/formula.h"
#include "kernels/cpu/generic/halving.h"
#include "kernels/cpu/generic/narrow_stencil.h"
#include "kernels/cpu/generic/nibbles.h"
#include "kernels/cpu/generic/norm.h"
#include "kernels/cpu/generic/packed_gemm.h"
#include "kernels/cpu/generic/runs.h"
#include "kernels/cpu/generic/sequences.h"
#include "kernels/cpu/generic/softmax.h"
#include "kernels/cpu/generic/sparse_gemm.h"
#include "kernels/cpu/generic/window.h"
#include "kernels/cpu/generic/winograd.h"

const simd_kernels SET_SYMBOL = {
    .name = SET_NAME,
    .title = SET_TITLE,
    .lanes = LANES,
    .gemm_rows = TILE_ROWS,
    .gemm_columns = PANEL_WIDTH,
    .rows = elementwise_rows,
    .multiply = multiply,
    .pack_columns = pack_columns,
    .multiply_packed = multiply_packed,
    .pack_runs = pack_runs,
    .copy_runs = copy_runs,
    .mix_runs = mix_runs,
    .pack_nibbles = pack_nibbles,
    .pack_bfloats = pack_bfloats,
    .multiply_thin = multiply_thin,
    .multiply_sparse = multiply_sparse,
    .turn_filters = turn_filters,
    .widen = widen,
    .narrow = narrow,
    .transpose = transpose,
    .accumulate = accumulate,
    .reduce_rows = reduce_rows,
    .reduce_columns = reduce_columns,
    .softmax = softmax,
    .softmax_gradient = softmax_gradient,
    .cross_entropy = cross_entropy,
    .cross_entropy_gradient = cross_entropy_gradient,
    .sequences = &sequences,
    .norm = normalise,
    .norm_gradient = normalise_gradient,
    .moments = moments,
    .affine = affine,
    .affine_clamp = affine_clamp,
    .silu = activate_silu,
    .gated_silu_gradient = gated_silu_gradient,
    .find_precompiled = find_precompiled,
    .evaluate = evaluate_formula,
    .fill_rows = fill_rows,
    .place_rows = place_rows,
    .spread = spread,
    .collect = collect,
    .winograd = &winograd,
    .bands = &bands,
    .stencils = &stencils,
    .window_spread = window_spread,
    .window_sum = window_sum,
    .window_weight_gradient = window_weight_gradient,
    .window_scatter = window_scatter,
    .halve_by_max = halve_by_max,
    .halve_by_wide_max = halve_by_wide_max,
    .window_max = window_max,
    .window_max_gradient = window_max_gradient,
};

#endif
