/* The last argument of each kernel. The host and the kernels both compile this text, so it holds
 * only 4-byte members, which all of their compilers lay out alike. */
#ifndef FERRY_KERNELS_GPU_PARAMETERS_H
#define FERRY_KERNELS_GPU_PARAMETERS_H

enum {
    LAYOUT_AXES = 8,
    WINDOW_AXES = 3,
    LANES = 256,        /* that share a tile */
    TILE_FLOATS = 2048, /* of each factor of a product, that a work-group holds at once */
    TILE_PADDING = 4,   /* after each of their rows, which spreads a column over the banks */

    /* A work-group of attention pairs its own queries or keys with the others, a tile at a time.
     * It holds so many columns of both for their products, and so many of the others to blend. */
    OWN_ROWS = 32,
    OTHER_ROWS = 64,
    PRODUCT_COLUMNS = 32,
    BLEND_COLUMNS = 64,
    ATTENTION_FLOATS = OWN_ROWS * (PRODUCT_COLUMNS + OTHER_ROWS + 2 * TILE_PADDING) +
                       OTHER_ROWS * (BLEND_COLUMNS + TILE_PADDING),

    FIRST_RUN = 64,   /* indices that the first pass of a sort puts in order */
    MERGED_RUNS = 16, /* by each later pass */

    MOST_UPDATES = 64,    /* in one launch */
    UPDATES_PER_ITEM = 4, /* elements */
    UPDATE_BLOCK = LANES * UPDATES_PER_ITEM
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

typedef struct move_parameters {
    int count;
    layout from, to;
} move_parameters;

typedef struct reduce_parameters {
    line_set lines; /* counts each part of a line */
    int parts, span;
    float divisor;
} reduce_parameters;

typedef struct ranking_parameters {
    line_set lines;
    int count, greatest;
} ranking_parameters;

typedef struct softmax_parameters {
    line_set lines;
    int logarithm;
    index_rule labels;
} softmax_parameters;

/* For each batch, q [queries, depth], k [keys, depth] and v [keys, width]. Each `group` of
 * batches shares its k and v. */
typedef struct attention_parameters {
    int batches, key_batches, group;
    int queries, keys, depth, width;
    float scale;
    int causal, masked;
    layout mask; /* of [batches, queries, keys] */
} attention_parameters;

typedef struct norm_parameters {
    line_set lines;
    int centred; /* RMS norm is not */
    float epsilon;
} norm_parameters;

/* Each channel has `length` elements, in runs of `run` adjacent ones. A work-group takes one of its
 * `parts`, which has up to `span` of them. */
typedef struct batch_norm_parameters {
    int channels, length, run;
    int parts, span;
    float epsilon;
} batch_norm_parameters;

typedef enum product_form {
    FORM_MATMUL,
    FORM_CONV,
    FORM_CONV_INPUT_GRAD,
    FORM_CONV_WEIGHT_GRAD
} product_form;

/* For each batch, [rows, depth] times [depth, columns]. A convolution's batches are its groups. */
typedef struct product_parameters {
    int batches, rows, columns, depth;
    int parts, span; /* the depth is cut into parts, each with a result of its own */
    int team;
    int first;         /* of the `span` terms or columns that are being gathered */
    int piece_columns; /* or 0: sums lie in pieces of [batches, rows, so many columns] */
    /* Whether adjacent elements of each factor are, for the most part, adjacent terms. */
    int left_along_depth, right_along_depth;
    layout left_batches, right_batches; /* of a matmul */
    window slide;
    int channels, filters; /* in one group */
    int biased;
} product_parameters;

/* Levels [outer, length, inner], with a scale for each index of the middle axis; or with a
 * `block_size`, for each block along it. */
typedef struct level_parameters {
    int count, length, inner, block_size;
    int zero_step; /* 0 where there is one zero point */
} level_parameters;

typedef struct pool_parameters {
    int count;
    window slide;
    int count_padding;
} pool_parameters;

/* A table [outer, rule.length, width], and its slices [outer, indices, width]. */
typedef struct slice_parameters {
    int count, indices, width;
    int run; /* of a sort: the indices are in order in runs of this length */
    index_rule rule;
} slice_parameters;

typedef struct element_parameters {
    line_set lines; /* of the indices, along the axis */
    layout across;  /* from an index's place to the input's, but for the axis */
    int stride;     /* of the input, along the axis */
    index_rule rule;
} element_parameters;

typedef struct optimizer_parameters {
    /* The parameters lie in a row, each from a multiple of UPDATE_BLOCK up to its end. */
    int ends[MOST_UPDATES];
} optimizer_parameters;

#endif
