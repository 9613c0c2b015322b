/* Matrix products, and convolutions as products whose factors are gathered as they are read.
 *
 * SPECIALIZE sets some members of `p` to the values that they already have. The compiler then knows
 * them, drops the other forms' code, and divides by constants. */

#ifndef PRODUCT_HELPERS
#define PRODUCT_HELPERS
/* In one matrix of a matmul. */
FUNCTION int left_position(const product_parameters *p, int row, int term) {
    return p->left_along_depth ? row * p->depth + term : term * p->rows + row;
}

FUNCTION int right_position(const product_parameters *p, int term, int column) {
    return p->right_along_depth ? column * p->depth + term : term * p->columns + column;
}

/* Where a channel of one group starts, in [image, group, channel, positions]. */
FUNCTION int plane_start(const product_parameters *p, int image, int group, int channels,
                         int channel, int positions) {
    return ((image * p->batches + group) * channels + channel) * positions;
}

/* What one tap of a filter, counted through its channels, reads for one output of all images. */
FUNCTION float under_tap(const product_parameters *p, GLOBAL const float *x, int group, int tap,
                         int output) {
    int taps = window_taps(&p->slide), image = output / p->slide.outputs;
    int source = window_source(&p->slide, output % p->slide.outputs, tap % taps);
    int start = plane_start(p, image, group, p->channels, tap / taps, p->slide.inputs);
    return source < 0 ? 0.0f : x[start + source];
}

/* The position in y of one filter's output, counted through all images. */
FUNCTION int output_position(const product_parameters *p, int group, int filter, int output) {
    int outputs = p->slide.outputs;
    return plane_start(p, output / outputs, group, p->filters, filter, outputs) + output % outputs;
}

FUNCTION float left_factor(const product_parameters *p, GLOBAL const float *left, int batch,
                           int row, int term) {
    int taps = window_taps(&p->slide);
    switch (p->form) {
    case FORM_MATMUL:
        return left[left_position(p, row, term)];
    case FORM_CONV:
        return left[(batch * p->filters + row) * p->depth + term];
    case FORM_CONV_INPUT_GRAD:
        return left[((batch * p->filters + term / taps) * p->channels + row) * taps + term % taps];
    default:
        return left[output_position(p, batch, row, term)];
    }
}

FUNCTION float right_factor(const product_parameters *p, GLOBAL const float *right, int batch,
                            int term, int column) {
    switch (p->form) {
    case FORM_MATMUL:
        return right[right_position(p, term, column)];
    case FORM_CONV:
        return under_tap(p, right, batch, term, column);
    case FORM_CONV_INPUT_GRAD: {
        int taps = window_taps(&p->slide), image = column / p->slide.inputs;
        int target = window_target(&p->slide, column % p->slide.inputs, term % taps);
        int start = plane_start(p, image, batch, p->filters, term / taps, p->slide.outputs);
        return target < 0 ? 0.0f : right[start + target];
    }
    default:
        return under_tap(p, right, batch, column, term);
    }
}

FUNCTION void store_product(const product_parameters *p, GLOBAL float *y, GLOBAL const float *bias,
                            int part, int batch, int row, int column, float sum) {
    int position = (batch * p->rows + row) * p->columns + column;
    if (p->form == FORM_CONV) {
        position = output_position(p, batch, row, column);
        sum += p->biased && part == 0 ? bias[batch * p->rows + row] : 0.0f;
    } else if (p->form == FORM_CONV_INPUT_GRAD) {
        int inputs = p->slide.inputs;
        position = plane_start(p, column / inputs, batch, p->rows, row, inputs) + column % inputs;
    }
    y[part * p->batches * p->rows * p->columns + position] = sum;
}

/* A work-group's items stand in a grid over its tile, and each sums a few rows by a few columns. */
#define GRID_COLUMNS (GROUP < 16 ? GROUP : 16)
#define GRID_ROWS (GROUP / GRID_COLUMNS)
#define OWN_COLUMNS (TILE / GRID_COLUMNS)
#define OWN_ROWS (TILE / GRID_ROWS)

/* Unrolled, the sums stay in registers. A small work-group's would not fit there in any case. */
#if GROUP >= 64
#define UNROLL_OWN _Pragma("unroll")
#else
#define UNROLL_OWN
#endif
#endif

#ifdef WANT_tiled_product
/* One work-group for each tile of each part of each batch. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(bias), BUFFER(y), product_parameters p) {
    BIND(const float, left);
    BIND(const float, right);
    BIND(const float, bias);
    BIND(float, y);
    SPECIALIZE;
    /* The odd width spreads a column over local memory's banks. */
    SHARED float lefts[TILE_DEPTH][TILE + 1], rights[TILE_DEPTH][TILE + 1];
    int across = (p.columns + TILE - 1) / TILE, down = (p.rows + TILE - 1) / TILE;
    int first_column = GROUP_INDEX % across * TILE, first_row = GROUP_INDEX / across % down * TILE;
    int batch = GROUP_INDEX / across / down % p.batches;
    int part = GROUP_INDEX / across / down / p.batches;
    int own_column = LOCAL_INDEX % GRID_COLUMNS, own_row = LOCAL_INDEX / GRID_COLUMNS;
    int end = min((part + 1) * p.span, p.depth);
    left += position_in(&p.left_batches, batch);
    right += position_in(&p.right_batches, batch);

    float sums[OWN_ROWS][OWN_COLUMNS] = {{0}};
    for (int first = part * p.span; first < end; first += TILE_DEPTH) {
        for (int at = LOCAL_INDEX; at < TILE * TILE_DEPTH; at += GROUP) {
            int term = p.left_along_depth ? at % TILE_DEPTH : at / TILE;
            int row = p.left_along_depth ? at / TILE_DEPTH : at % TILE;
            lefts[term][row] = first + term < end && first_row + row < p.rows
                                   ? left_factor(&p, left, batch, first_row + row, first + term)
                                   : 0.0f;
            term = p.right_along_depth ? at % TILE_DEPTH : at / TILE;
            int column = p.right_along_depth ? at / TILE_DEPTH : at % TILE;
            rights[term][column] =
                first + term < end && first_column + column < p.columns
                    ? right_factor(&p, right, batch, first + term, first_column + column)
                    : 0.0f;
        }
        BARRIER;
        for (int term = 0; term < TILE_DEPTH; term++) {
            UNROLL_OWN for (int row = 0; row < OWN_ROWS; row++) {
                float factor = lefts[term][own_row + row * GRID_ROWS];
                UNROLL_OWN for (int column = 0; column < OWN_COLUMNS; column++) {
                    float other = rights[term][own_column + column * GRID_COLUMNS];
                    sums[row][column] = multiply_add(factor, other, sums[row][column]);
                }
            }
        }
        BARRIER;
    }
    UNROLL_OWN for (int row = 0; row < OWN_ROWS; row++) {
        UNROLL_OWN for (int column = 0; column < OWN_COLUMNS; column++) {
            int y_row = first_row + own_row + row * GRID_ROWS;
            int y_column = first_column + own_column + column * GRID_COLUMNS;
            if (y_row < p.rows && y_column < p.columns) {
                store_product(&p, y, bias, part, batch, y_row, y_column, sums[row][column]);
            }
        }
    }
}
#endif

#ifdef WANT_dot_product
/* One team for each result, for products too thin to fill a tile, such as a depthwise filter's.
 * Unless TEAMED, a team is one work-item. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(bias), BUFFER(y), product_parameters p) {
    BIND(const float, left);
    BIND(const float, right);
    BIND(const float, bias);
    BIND(float, y);
    SPECIALIZE;
    line_set results = {p.batches * p.rows * p.columns, p.depth, 1, TEAMED ? p.team : 1};
    team own = team_of(results);
    int column = own.line % p.columns, row = own.line / p.columns % p.rows;
    int batch = own.line / p.columns / p.rows % p.batches;
    left += position_in(&p.left_batches, batch);
    right += position_in(&p.right_batches, batch);
    float sum = 0;
    FOR_SHARE(term, own) {
        sum = multiply_add(left_factor(&p, left, batch, row, term),
                           right_factor(&p, right, batch, term, column), sum);
    }
#if TEAMED
    SHARED float scratch[GROUP];
    sum = team_sum(own, scratch, sum);
#endif
    if (own.leads) {
        store_product(&p, y, bias, 0, batch, row, column, sum);
    }
}
#endif

#ifdef WANT_integer_product
/* A matmul of integers of type T, with one work-item for each result. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(y), product_parameters p) {
    BIND(const T, left);
    BIND(const T, right);
    BIND(T, y);
    int at = ITEM_INDEX;
    int column = at % p.columns, row = at / p.columns % p.rows, batch = at / p.columns / p.rows;
    if (batch >= p.batches) {
        return;
    }
    left += position_in(&p.left_batches, batch);
    right += position_in(&p.right_batches, batch);
    u64 sum = 0;
    for (int term = 0; term < p.depth; term++) {
        sum += (u64)left[left_position(&p, row, term)] * right[right_position(&p, term, column)];
    }
    y[at] = (T)sum;
}
#endif
