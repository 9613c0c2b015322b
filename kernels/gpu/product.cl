/* Matrix products, and convolutions as products whose factors are gathered as they are read.
 *
 * FORM is a product_form. PADDED is whether some taps meet padding, or fall between the steps of a
 * stride. GEOMETRY sets members of `p` that few products differ in, to the values that they have.
 * The factors and the bias are of type FACTOR, and LOAD makes a float of one. Sums are floats. */

#ifndef PRODUCT_HELPERS
#define PRODUCT_HELPERS
/* Where a channel of one group starts, in [image, group, channel, positions]. */
FUNCTION int plane_start(const product_parameters *p, int image, int group, int channels,
                         int channel, int positions) {
    return ((image * p->batches + group) * channels + channel) * positions;
}

/* What one tap of a filter, counted through its channels, reads for one output of all images. */
FUNCTION int under_tap(const product_parameters *p, int group, u32 tap, u32 output) {
    u32 taps = window_taps(&p->slide), outputs = p->slide.outputs;
    int source = window_source(&p->slide, output % outputs, tap % taps);
    int start = plane_start(p, output / outputs, group, p->channels, tap / taps, p->slide.inputs);
    return source < 0 ? -1 : start + source;
}

/* The position in y of one filter's output, counted through all images. */
FUNCTION int output_position(const product_parameters *p, int group, int filter, u32 output) {
    u32 outputs = p->slide.outputs;
    return plane_start(p, output / outputs, group, p->filters, filter, outputs) + output % outputs;
}

#define WITH_BIAS(batch, row, sum) (p.biased ? (sum) + LOAD(bias[(batch) * p.rows + (row)]) : (sum))

/* Which term, and which row or column, a lane's load is of. Neighbours read adjacent elements. */
FUNCTION int loaded_term(int along_depth, int tile, u32 at) {
    return along_depth ? at % 8 + at / (8 * tile) * 8 : at / tile;
}

FUNCTION int loaded_line(int along_depth, int tile, u32 at) {
    return along_depth ? at / 8 % tile : at % tile;
}

/* Each kernel has its own copy of these, from which the other forms are gone before it is inlined.
 * That makes it several times quicker to compile. */
#define PASTE(a, b) a##b
#define OWN_COPY(kernel, name) PASTE(kernel, name)
#define left_position OWN_COPY(NAME, _left_position)
#define right_position OWN_COPY(NAME, _right_position)
#define result_position OWN_COPY(NAME, _result_position)
#define add_term OWN_COPY(NAME, _add_term)
#define without_padding OWN_COPY(NAME, _without_padding)

#define ENTER_BATCH(batch) \
    left += FORM == FORM_MATMUL ? position_in(&p.left_batches, batch) : 0; \
    right += FORM == FORM_MATMUL ? position_in(&p.right_batches, batch) : 0
#endif

/* For a matmul, these two count within one batch's matrix. */
FUNCTION int left_position(const product_parameters *p, int batch, int row, u32 term) {
    u32 taps = window_taps(&p->slide);
    switch (FORM) {
    case FORM_MATMUL:
        return p->left_along_depth ? row * p->depth + term : term * p->rows + row;
    case FORM_CONV:
        return (batch * p->filters + row) * p->depth + term;
    case FORM_CONV_INPUT_GRAD:
        return ((batch * p->filters + term / taps) * p->channels + row) * taps + term % taps;
    default:
        return output_position(p, batch, row, term);
    }
}

/* -1 where the sum has no such term. */
FUNCTION int right_position(const product_parameters *p, int batch, u32 term, u32 column) {
    switch (FORM) {
    case FORM_MATMUL:
        return p->right_along_depth ? column * p->depth + term : term * p->columns + column;
    case FORM_CONV:
        return under_tap(p, batch, term, column);
    case FORM_CONV_INPUT_GRAD: {
        u32 taps = window_taps(&p->slide), inputs = p->slide.inputs;
        int target = window_target(&p->slide, column % inputs, term % taps);
        int start =
            plane_start(p, column / inputs, batch, p->filters, term / taps, p->slide.outputs);
        return target < 0 ? -1 : start + target;
    }
    default:
        return under_tap(p, batch, column, term);
    }
}

FUNCTION int result_position(const product_parameters *p, int batch, int row, u32 column) {
    u32 inputs = p->slide.inputs;
    switch (FORM) {
    case FORM_CONV:
        return output_position(p, batch, row, column);
    case FORM_CONV_INPUT_GRAD:
        return plane_start(p, column / inputs, batch, p->rows, row, inputs) + column % inputs;
    default:
        return (batch * p->rows + row) * p->columns + column;
    }
}

FUNCTION float add_term(const product_parameters *p, GLOBAL const FACTOR *left,
                        GLOBAL const FACTOR *right, int batch, int row, int column, int term,
                        float sum) {
    int source = right_position(p, batch, term, column);
    float factor = LOAD(left[left_position(p, batch, row, term)]);
    float other = source < 0 ? 0.0f : LOAD(right[source]);
    return source < 0 ? sum : multiply_add(factor, other, sum);
}

/* A tile and a library take padding as zeros, and zero times an infinity is NaN. So where a sum is
 * NaN, it is made again without those terms. */
FUNCTION float without_padding(const product_parameters *p, GLOBAL const FACTOR *left,
                               GLOBAL const FACTOR *right, int batch, int row, int column,
                               float sum) {
    if (PADDED && isnan(sum)) {
        sum = 0;
#pragma unroll 1
        for (int term = 0; term < p->depth && !isnan(sum); term++) {
            sum = add_term(p, left, right, batch, row, column, term, sum);
        }
    }
    return sum;
}

#ifdef WANT_tiled_product
/* One work-group for each tile, TILE by TILE, of each part of each batch. A lane sums 4 rows by 4
 * columns. A small tile has more lanes than that takes, so slices of them share out its terms. The
 * next terms are fetched while these are multiplied. With SPLIT, each part's sums are the result. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(bias), RESULT, product_parameters p) {
    BIND(const FACTOR, left);
    BIND(const FACTOR, right);
    BIND(const FACTOR, bias);
    GEOMETRY;
    SPECIALIZE(product_parameters);
    enum {
        DEPTH = TILE_FLOATS / TILE,
        PITCH = TILE + TILE_PADDING,
        SIDE = TILE / 4,
        SLICES = LANES / (SIDE * SIDE),
        LOADS = TILE_FLOATS / LANES
    };
    SHARED float tiles[2 * DEPTH * PITCH] VECTOR_ALIGNED;
    LOCAL float *lefts = tiles;
    LOCAL float *rights = tiles + DEPTH * PITCH;
    u32 across = (p.columns + TILE - 1) / TILE, down = (p.rows + TILE - 1) / TILE;
    int first_column = GROUP_INDEX % across * TILE, first_row = GROUP_INDEX / across % down * TILE;
    int batch = GROUP_INDEX / across / down % p.batches;
    int part = SPLIT ? GROUP_INDEX / across / down / p.batches : 0;
    int start = part * p.span, end = min(start + p.span, p.depth);
    ENTER_BATCH(batch);

    float sums[OWN_LANES][4][4] = {{{0}}}, fetched[OWN_LANES][LOADS][2] = {{{0}}};
    for (int first = start; first < end + DEPTH; first += DEPTH) {
        if (first < end) {
            FOR_LANES(own) FOR_EACH(load, LOADS) {
                int at = LANE(own) + load * LANES;
                int term = first + loaded_term(p.left_along_depth, TILE, at);
                int row = first_row + loaded_line(p.left_along_depth, TILE, at);
                fetched[own][load][0] =
                    term < end && row < p.rows ? LOAD(left[left_position(&p, batch, row, term)])
                                               : 0.0f;
                term = first + loaded_term(p.right_along_depth, TILE, at);
                int column = first_column + loaded_line(p.right_along_depth, TILE, at);
                int source = right_position(&p, batch, min(term, end - 1),
                                            min(column, p.columns - 1));
                fetched[own][load][1] = term < end && source >= 0 ? LOAD(right[source]) : 0.0f;
            }
        }
        if (first > start) {
            FOR_LANES(own) {
                u32 lane = LANE(own), slice = lane / (SIDE * SIDE);
                LOCAL const float *rows = lefts + slice * PITCH + lane / SIDE % SIDE * 4;
                LOCAL const float *columns = rights + slice * PITCH + lane % SIDE * 4;
#pragma unroll 8
                for (int at = 0; at < DEPTH * PITCH; at += SLICES * PITCH) {
                    FOR_EACH(row, 4) FOR_EACH(column, 4) {
                        sums[own][row][column] = multiply_add(rows[at + row], columns[at + column],
                                                              sums[own][row][column]);
                    }
                }
            }
        }
        BARRIER;
        if (first < end) {
            FOR_LANES(own) FOR_EACH(load, LOADS) {
                int at = LANE(own) + load * LANES;
                lefts[loaded_term(p.left_along_depth, TILE, at) * PITCH +
                      loaded_line(p.left_along_depth, TILE, at)] = fetched[own][load][0];
                rights[loaded_term(p.right_along_depth, TILE, at) * PITCH +
                       loaded_line(p.right_along_depth, TILE, at)] = fetched[own][load][1];
            }
        }
        BARRIER;
    }

    /* The slices meet in local memory, from which neighbours take adjacent results. */
    FOR_LANES(own) FOR_EACH(row, 4) FOR_EACH(column, 4) {
        u32 lane = LANE(own);
        tiles[(lane / SIDE * 4 + row) * TILE + lane % SIDE * 4 + column] = sums[own][row][column];
    }
    BARRIER;
#pragma unroll 1
    for (u32 at = LOCAL_INDEX; at < TILE * TILE; at += GROUP) {
        int row = first_row + at / TILE, column = first_column + at % TILE;
        float sum = 0;
        FOR_EACH(slice, SLICES) {
            sum += tiles[slice * TILE * TILE + at];
        }
        if (row < p.rows && column < p.columns) {
            if (!SPLIT) {
                sum = without_padding(&p, left, right, batch, row, column, sum);
                sum = WITH_BIAS(batch, row, sum);
            }
            EMIT(part * p.batches * p.rows * p.columns + result_position(&p, batch, row, column),
                 sum);
        }
    }
}
#endif

#ifdef WANT_finish_product
/* Makes the result from the sums that a library, or each part of a split product, has left. With
 * STORED those sums are already the result, but for their padding. They are of type SUM. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(bias), BUFFER(sums), RESULT, product_parameters p) {
    BIND(const FACTOR, left);
    BIND(const FACTOR, right);
    BIND(const FACTOR, bias);
    BIND(const SUM, sums);
    GEOMETRY;
    SPECIALIZE(product_parameters);
    u32 item = ITEM_INDEX, count = p.batches * p.rows * p.columns;
    if (item >= count) {
        return;
    }
    int column = item % p.columns, row = item / p.columns % p.rows;
    int batch = item / p.columns / p.rows, position = result_position(&p, batch, row, column);
    u32 width = max(p.piece_columns, 1);
    u32 in_piece = ((column / width * p.batches + batch) * p.rows + row) * width + column % width;
    float sum = LOAD_SUM(sums[p.piece_columns ? in_piece : position]);
    for (int part = 1; part < p.parts; part++) {
        sum += LOAD_SUM(sums[part * count + position]);
    }
    if (!STORED || isnan(sum)) {
        sum = without_padding(&p, left, right, batch, row, column, sum);
        EMIT(position, WITH_BIAS(batch, row, sum));
    }
}
#endif

#ifdef WANT_gather_factor
/* Makes [batches, lines, span] of the LEFT factor or the right one, with zeros for padding and past
 * the end. With OF_TERMS the last axis counts terms, and otherwise columns. */
KERNEL NAME(BUFFER(factor), BUFFER(dense), product_parameters p) {
    BIND(const FACTOR, factor);
    BIND(FACTOR, dense);
    GEOMETRY;
    u32 item = ITEM_INDEX, lines = LEFT ? p.rows : OF_TERMS ? p.columns : p.depth;
    int at = p.first + item % p.span, line = item / p.span % lines, batch = item / p.span / lines;
    if (batch >= p.batches) {
        return;
    }
    int source = at >= (OF_TERMS ? p.depth : p.columns) ? -1
                 : LEFT                                 ? left_position(&p, batch, line, at)
                 : OF_TERMS                             ? right_position(&p, batch, at, line)
                                                        : right_position(&p, batch, line, at);
    dense[item] = source < 0 ? (FACTOR)0 : factor[source];
}
#endif

#ifdef WANT_dot_product
/* One team for each result, for products too thin to fill a tile, such as a depthwise filter's.
 * Unless TEAMED, a team is one work-item. */
KERNEL NAME(BUFFER(left), BUFFER(right), BUFFER(bias), RESULT, product_parameters p) {
    BIND(const FACTOR, left);
    BIND(const FACTOR, right);
    BIND(const FACTOR, bias);
    GEOMETRY;
    SPECIALIZE(product_parameters);
    line_set results = {p.batches * p.rows * p.columns, p.depth, 1, TEAMED ? p.team : 1};
    team own = team_of(results);
    u32 line = min(own.line, results.count - 1);
    int column = line % p.columns, row = line / p.columns % p.rows;
    int batch = line / p.columns / p.rows;
    ENTER_BATCH(batch);
    float sum = 0;
#pragma unroll 9
    for (int term = own.member; term < p.depth; term += own.size) {
        sum = add_term(&p, left, right, batch, row, column, term, sum);
    }
#if TEAMED
    SHARED float scratch[GROUP];
    sum = team_sum(own, scratch, sum);
#endif
    if (own.leads) {
        EMIT(result_position(&p, batch, row, column), WITH_BIAS(batch, row, sum));
    }
}
#endif

#ifdef WANT_integer_product
/* A matmul of integers of type T, with one work-item for each result. */
KERNEL NAME(BUFFER(left), BUFFER(right), RESULT, product_parameters p) {
    BIND(const T, left);
    BIND(const T, right);
    int item = ITEM_INDEX, batch = item / p.columns / p.rows;
    int column = item % p.columns, row = item / p.columns % p.rows;
    if (batch >= p.batches) {
        return;
    }
    ENTER_BATCH(batch);
    u64 sum = 0;
    for (int term = 0; term < p.depth; term++) {
        sum += (u64)left[left_position(&p, batch, row, term)] *
               right[right_position(&p, batch, term, column)];
    }
    EMIT(item, (T)sum);
}
#endif
