/* The tuned f32 kernels. Each is written once, in generic/, and compiled for every instruction set
 * in sets/. A kernel runs on the calling thread, needs no alignment unless it says so, and touches
 * no byte outside its arrays. Counts and strides are in elements. */
#ifndef FERRY_KERNELS_CPU_SIMD_H
#define FERRY_KERNELS_CPU_SIMD_H

#include "kernels/cpu/activation.h"
#include "kernels/cpu/moments.h"
#include "kernels/cpu/sequences.h"
#include "kernels/cpu/stencil.h"
#include "kernels/cpu/winograd.h"
#include "kernels/kernel.h"

enum {
    SIMD_MAX_LANES = 16,
    SIMD_MAX_STREAMS = 5,
    SPARSE_ROWS = 6,
    SHORT_SPARSE_ROWS = 4,
    WORD_NIBBLES = 8,
    GEMM_DEPTH = 256, /* products summed in registers before they are added to the result */
    PACKED_ROW_STRIDE = GEMM_DEPTH + 16 /* so that rows fall in different sets of the cache */
};

/* An elementwise op, for one pair of types. */
typedef struct simd_row {
    const char *op;
    row_kernel kernel;
    ferry_type input, output; /* the first input's, or the output's where there is none */
    int work;                 /* for one element, in passes over a float */
} simd_row;

/* Index i lies at offsets[i] where there is a table, and otherwise at i * stride. */
typedef struct gemm_axis {
    int64_t stride;
    const int64_t *offsets;
} gemm_axis;

/* c[i][j] = sum over k of a[i][k] * b[k][j]. Tables let a convolution read its windows where they
 * lie. An element's bits depend on its row of `a` and its column of `b` alone, so a product may be
 * cut up among threads in any way. */
typedef struct gemm {
    int64_t rows, columns, depth;
    const float *a;
    gemm_axis a_rows, a_depths;
    const float *b;
    gemm_axis b_depths;
    int64_t b_column_stride; /* where this is not 1, b_depths is {1} */
    float *c;
    int64_t c_row_stride;
    bool add;                 /* to what `c` holds */
    bool roomy;               /* each row of `c` may be written up to a whole vector */
    const float *column_bias; /* or NULL */
    int64_t block_rows;       /* of `a` that stay in cache, at GEMM_DEPTH columns; 0 for all */
    /* Unless 0, `b` is what pack_columns made of a matrix of this size, and the product takes its
     * first depths and columns. */
    int64_t packed_depth, packed_columns;
} gemm;

/* Some depths of a `b` of 4-bit levels, which is dense along the depth and has a scale for each
 * block of it. The last four counts are multiples of WORD_NIBBLES. */
typedef struct simd_nibbles {
    const uint8_t *bytes, *zeros; /* these and the scales from the first column's first depth */
    const float *scales;
    bool is_signed;
    int64_t zero_step; /* 0 where there is one zero point */
    int64_t columns;
    int64_t first, depth, stride, block_size;
} simd_nibbles;

/* Floats that will soon be read: `runs` runs of `length`, which start `stride` apart. */
typedef struct simd_stream {
    const float *first;
    int64_t runs, stride, length;
    bool written; /* too, so that no other cache is to keep them */
} simd_stream;

/* Run i of the result is `start` plus the terms from firsts[i] up to firsts[i + 1], in order. A
 * term is the run that `sources` names, times its weight. */
typedef struct simd_mixture {
    int64_t runs;
    float start;
    int32_t *firsts, *sources;
    float *weights;
} simd_mixture;

/* Adjacent depths, from these offsets in a row of `a` and in `b`. */
typedef struct simd_run {
    int64_t a, b, length;
} simd_run;

typedef struct simd_row_group {
    int64_t rows;
    const int64_t *a_rows; /* where each starts in `a` */
    const simd_run *runs;
    int64_t run_count;
    int64_t c; /* where the first row lies in `c` */
} simd_row_group;

/* A product in which each group of rows has its own runs of the depth. The rows of `b` are dense,
 * and they and those of `c` have `gemm_columns` floats. */
typedef struct simd_sparse {
    const simd_row_group *groups;
    int64_t group_count;
    int64_t most_rows, most_depths; /* that are taken of a group, and of a run */
    const float *a, *b;
    const float *opening; /* a row to add each result to; where NULL, it is added to `c` */
    float *c;
    int64_t c_row_stride;
    simd_stream upcoming;
    int64_t periods; /* about how many runs all tiles take, in which to fetch that */
} simd_sparse;

/* The rows of the next tile of such a group. Seven or eight are better made by two short ones. */
static inline int64_t sparse_tile_rows(int64_t left) {
    return left <= SHORT_SPARSE_ROWS || left == 7 || left == 8 ? SHORT_SPARSE_ROWS : SPARSE_ROWS;
}

struct stored_floats;

typedef enum simd_reduction {
    SIMD_SUM,
    SIMD_MAX,
    SIMD_MIN
} simd_reduction;

/* Dense rows of one length. Each kernel names the fields that it uses. */
typedef struct simd_rows {
    int64_t rows, length;
    const float *x, *dy;
    float *result;
} simd_rows;

/* Layer norm, or RMS norm where `centred` is false. */
typedef struct simd_norm {
    simd_rows data;
    bool centred;
    float epsilon;
    const float *scale, *bias;             /* `bias` may be NULL */
    float *scale_gradient, *bias_gradient; /* added to; the second may be NULL */
} simd_norm;

/* result = (x - mean) * x_factor + dy * dy_factor + shift */
typedef struct simd_affine {
    float mean, x_factor, dy_factor, shift;
} simd_affine;

/* What an instruction does to the accumulator x, given its operands a and b. */
typedef enum simd_opcode {
    SIMD_CALL, /* a row kernel on floats, with the inputs x, a and b */
    SIMD_END,
    SIMD_LOAD,  /* a */
    SIMD_STORE, /* x stays, and is written to a */
    SIMD_NEG,
    SIMD_SQRT,
    SIMD_ADD,
    SIMD_SUB,
    SIMD_SUB_FROM, /* a - x */
    SIMD_MUL,
    SIMD_DIV,
    SIMD_DIV_INTO, /* a / x */
    SIMD_EQUAL,    /* a comparison gives 0 or 1 */
    SIMD_LESS,
    SIMD_LESS_EQUAL,
    SIMD_WHERE,        /* x ? a : b */
    SIMD_MUL_ADD,      /* x * a + b; this and the rest round once */
    SIMD_MUL_SUB_FROM, /* b - x * a */
    SIMD_ADD_PRODUCT,  /* x + a * b */
    SIMD_SUB_PRODUCT   /* x - a * b */
} simd_opcode;

enum {
    SIMD_SCALAR_A = 1,
    SIMD_SCALAR_B = 2,
    SIMD_VARIANTS = 4,
    SIMD_ARRAYS = 12,
    SIMD_PLACES = SIMD_ARRAYS + FERRY_MAX_TERMS
};

#define SIMD_CODE(opcode, scalars) (SIMD_##opcode * SIMD_VARIANTS + (scalars))

/* An operand is the index of a scalar, or of a place: an array, or after those a temporary. */
typedef struct simd_instruction {
    uint8_t code; /* the opcode times SIMD_VARIANTS, plus a flag for each scalar operand */
    uint8_t a, b;
    row_kernel kernel; /* for SIMD_CALL */
} simd_instruction;

typedef struct simd_formula {
    const simd_instruction *instructions;
    size_t temporary_count;
    size_t precompiled; /* from find_precompiled */
} simd_formula;

/* A run of `count` elements in each of several planes. On the canvas, element i of plane p lies at
 * places[i] + p, so one vector holds as many planes as it has lanes. */
typedef struct simd_planes {
    int64_t planes, stride, count;
    const int64_t *places;
    float *canvas;
} simd_planes;

/* A window that slides over up to `lanes` planes at once, one plane in each lane of a vector, so
 * that no stride, dilation or narrow row wastes a lane. The planes are first spread on a padded
 * canvas, an aligned array of vectors. All tables hold offsets into it, counted in floats. */
typedef struct simd_window {
    int64_t planes;
    int64_t source_size, result_size; /* of one plane */
    int64_t tap_count;
    const int64_t *places;  /* of each element of the source */
    const int64_t *corners; /* of each result's window, and then 0 up to a multiple of `lanes` */
    const int64_t *taps;    /* from the corner */
    float *canvas;
} simd_window;

/* The same windows as offsets into a plane that has no padding. They fit 32 bits. */
typedef struct simd_sources {
    const int64_t *corners, *taps;
    const int64_t *first_taps; /* each window's first that is not padding; padded like `corners` */
} simd_sources;

typedef struct simd_kernels {
    const char *name;  /* as in FERRY_CPU_ISA */
    const char *title; /* for people */
    int64_t lanes;
    int64_t gemm_rows, gemm_columns; /* of the tile that stays in registers */
    const simd_row *rows;            /* ends with a NULL op */

    void (*multiply)(const gemm *product);
    /* The same bits in two halves, for a depth of at most GEMM_DEPTH. The first packs `b`, whose
     * columns and depth it rounds up to whole vectors. The second takes that as `b`, and an `a`
     * with dense rows and no table. As it goes, it asks the cache for the streams. */
    void (*pack_columns)(const gemm *product, float *packed);
    void (*multiply_packed)(const gemm *product, const simd_stream *streams, size_t stream_count);
    /* pack_columns, for the columns from `first` on of a `b` with `columns`. The runs are its rows.
     * Those before `first` are packed already, and a vector before each run can then be read. */
    void (*pack_runs)(const simd_stream *from, int64_t first, int64_t columns, float *packed);
    /* Run i, plus addends[i] where there are any, goes to `to` + i * stride. */
    void (*copy_runs)(const simd_stream *from, float *to, int64_t stride, const float *addends);
    /* Between dense runs of `length`. */
    void (*mix_runs)(const simd_mixture *mixture, float *to, const float *from, int64_t length);
    /* pack_columns, of the levels' real values. */
    void (*pack_nibbles)(const simd_nibbles *b, float *packed);
    /* pack_columns, of a `b` that is bf16 and starts at `bytes`. */
    void (*pack_bfloats)(const uint8_t *bytes, const gemm *product, float *packed);
    /* `multiply` by dot products, for a result too thin to fill tiles. Both operands are dense
     * along the depth, and there is no table, bias or adding. */
    void (*multiply_thin)(const gemm *product);
    void (*multiply_sparse)(const simd_sparse *product);
    /* Each run has `taps` floats for each of some columns. Those of one tap go side by side, to
     * `to` + tap * tap_stride + run * gemm_columns. */
    void (*turn_filters)(const simd_stream *from, int64_t taps, float *to, int64_t tap_stride);
    /* To f32 from the forms of kernels/stored.h, and from f32 to f16 or bf16. */
    void (*widen)(const struct stored_floats *from, int64_t first, int64_t count, float *to);
    void (*narrow)(ferry_type type, const float *from, int64_t count, uint16_t *to);
    /* to[j][i] = from[i][j], bit for bit. */
    void (*transpose)(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns);

    void (*accumulate)(float *sums, const float *terms, int64_t count);
    /* One result for each row of x, or for each of the first `columns` columns; then divided. */
    void (*reduce_rows)(simd_reduction kind, const simd_rows *data, float divisor);
    void (*reduce_columns)(simd_reduction kind, const simd_rows *data, int64_t columns,
                           float divisor);

    /* Of x; then of dy, with the forward result as x. */
    void (*softmax)(const simd_rows *data, bool logarithm);
    void (*softmax_gradient)(const simd_rows *data, bool logarithm);
    /* x holds logits and each label is in range. The loss and dy have one element for each row. */
    void (*cross_entropy)(const simd_rows *data, const int64_t *labels);
    void (*cross_entropy_gradient)(const simd_rows *data, const int64_t *labels);
    const sequence_kernels *sequences;

    void (*norm)(const simd_norm *norm);
    void (*norm_gradient)(const simd_norm *norm);
    void (*moments)(const simd_moments *data);
    /* With one set of factors for each row. dy may be NULL, and the result may be an input. It
     * fetches `upcoming`, an array like x, into the cache. */
    void (*affine)(const simd_rows *data, const simd_affine *factors, const float *upcoming);
    /* The same with no dy, on rows of at least a vector, and then a clamp in place of the result.
     */
    void (*affine_clamp)(const simd_rows *data, const simd_affine *factors,
                         const simd_activation *clamp);
    void (*silu)(const float *x, int64_t count, const simd_activation *silu);
    /* silu_grad of dy * dy_factor + shift, which is rounded twice, and x. */
    void (*gated_silu_gradient)(const simd_rows *data, const simd_affine *factors,
                                const float *const upcoming[2]);

    /* 1 + the index of a loop that runs these instructions with no decoding, or 0. */
    size_t (*find_precompiled)(const simd_instruction *instructions);
    /* `places` starts with SIMD_ARRAYS arrays of `count` floats, and is used up. */
    void (*evaluate)(const simd_formula *formula, const float *scalars, float *places[SIMD_PLACES],
                     int64_t count);

    /* Fills row i of the result with x[i * step]. */
    void (*fill_rows)(const simd_rows *data, int64_t step);
    /* Copies row i of x to result + places[i]. */
    void (*place_rows)(const simd_rows *data, const int64_t *places);
    /* To the canvas, with zeros in the lanes that are left over; and back. */
    void (*spread)(const simd_planes *planes, const float *source);
    void (*collect)(const simd_planes *planes, float *result);
    const winograd_kernels *winograd;
    const struct band_kernels *bands;
    const stencil_kernels *stencils;

    /* Element i is divided by divisors[i], where given. */
    void (*window_spread)(const simd_window *window, const float *source, const float *divisors);
    /* `weights` has a vector for each tap, and `bias` a float for each plane. They and `divisors`
     * may be NULL. */
    void (*window_sum)(const simd_window *window, float *result, const float *weights,
                       const float *bias, const float *divisors);
    /* Adds to `weights`. */
    void (*window_weight_gradient)(const simd_window *window, const float *dy, float *weights);
    /* Adds each element of dy, times `weights`, to its window on the canvas. */
    void (*window_scatter)(const simd_window *window, const float *dy, const float *weights);
    /* The greatest of each two adjacent elements of x, or with `tall` of each two by two. `rows`
     * counts the pooled rows, which fill a vector, and `length` is that of x's. With dy, the result
     * is x's gradient. */
    void (*halve_by_max)(const simd_rows *data, bool tall);
    /* The same for windows of three by three, over one plane of even sides, padded by one. */
    void (*halve_by_wide_max)(const simd_rows *data);
    void (*window_max)(const simd_window *window, float *result);
    /* Each element of dy goes to its window's first maximum. `winners` is room for a vector for
     * each of `corners`. */
    void (*window_max_gradient)(const simd_window *window, const simd_sources *sources,
                                const float *dy, float *dx, int32_t *winners);
} simd_kernels;

/* The sets that this processor can run, best first, then NULL. The last is "portable". */
const simd_kernels *simd_at(size_t index);

extern const simd_kernels simd_avx512, simd_avx2, simd_neon, simd_portable;

#endif
