/* The last argument of each kernel. The host and the kernels both compile this text, so it holds
 * only 4-byte members, which all of their compilers lay out alike. */
#ifndef FERRY_KERNELS_GPU_PARAMETERS_H
#define FERRY_KERNELS_GPU_PARAMETERS_H

enum {
    LAYOUT_AXES = 8,
    WINDOW_AXES = 3,
    TILE = 64,      /* the rows and the columns of a product that one work-group makes */
    TILE_DEPTH = 16 /* the terms of each that it holds in local memory at once */
};

/* Maps a row-major index to a position. The axes come innermost first, and the outermost one's
 * length is never read. */
typedef struct layout {
    int rank;
    int lengths[LAYOUT_AXES], strides[LAYOUT_AXES];
} layout;

/* `count` lines of `length` elements, `inner` apart. A team of work-items shares each line. */
typedef struct line_set {
    int count, length, inner;
    int team; /* a power of two; a smaller GROUP caps it */
} line_set;

/* A list of indices into `length` things. */
typedef struct index_rule {
    int length;
    int wide;     /* i64, and not i32 */
    int from_end; /* a negative one counts from the end */
    int fault;    /* what to report for one that is out of range */
} index_rule;

typedef struct window_axis {
    int input, output, size, stride, before, after, dilation;
} window_axis;

/* Of a convolution or a pool. Fewer axes than three are padded in front with axes of length 1. */
typedef struct window {
    window_axis axes[WINDOW_AXES];
    int inputs, outputs; /* positions in one channel */
} window;

typedef struct count_parameters {
    int count;
} count_parameters;

typedef struct move_parameters {
    int count;
    layout from, to;
} move_parameters;

typedef struct reduce_parameters {
    line_set lines; /* counts each part of a line */
    int parts, span;
    float divisor;
} reduce_parameters;

typedef struct softmax_parameters {
    line_set lines;
    int logarithm;
    float scale; /* of attention's scores, and of a gradient */
    index_rule labels;
    int queries, causal, masked;
    layout mask;
} softmax_parameters;

typedef struct norm_parameters {
    line_set lines;
    int centred; /* RMS norm is not */
    int run;     /* of batch norm: the adjacent elements of one channel */
    float epsilon;
} norm_parameters;

typedef enum product_form {
    FORM_MATMUL,
    FORM_CONV,
    FORM_CONV_INPUT_GRAD,
    FORM_CONV_WEIGHT_GRAD
} product_form;

/* For each batch, [rows, depth] times [depth, columns]. A convolution's batches are its groups. */
typedef struct product_parameters {
    int form;
    int batches, rows, columns, depth;
    int parts, span; /* the depth is cut into parts, each with a result of its own */
    int team;
    /* Whether adjacent elements of each factor are, for the most part, adjacent terms. */
    int left_along_depth, right_along_depth;
    layout left_batches, right_batches; /* of a matmul */
    window slide;
    int channels, filters; /* in one group */
    int biased;
} product_parameters;

typedef struct pool_parameters {
    int count;
    window slide;
    int count_padding;
} pool_parameters;

/* A table [outer, rule.length, width], and its slices [outer, indices, width]. */
typedef struct slice_parameters {
    int count, indices, width;
    index_rule rule;
} slice_parameters;

typedef struct element_parameters {
    line_set lines; /* of the indices, along the axis */
    layout across;  /* from an index's place to the input's, but for the axis */
    int stride;     /* of the input, along the axis */
    index_rule rule;
} element_parameters;

typedef struct optimizer_parameters {
    int count;
    int nesterov, decoupled;
    float weight_decay, epsilon;
    /* For each beta: itself, 1 minus it, and its logarithm, each rounded from a double. */
    float keep[2], blend[2], logarithm[2];
} optimizer_parameters;

#endif
