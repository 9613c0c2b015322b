/* Attention, whose weights never leave the work-group. It pairs OWN_ROWS queries, or keys, with the
 * others, OTHER_ROWS at a time. A lane has 2 by 4 of those pairs, and 2 by 4 of the results. */

#ifndef ATTENTION_HELPERS
#define ATTENTION_HELPERS
enum {
    ROW_LANES = 16, /* that share two rows */
    PRODUCT_PITCH = PRODUCT_COLUMNS + TILE_PADDING,
    WEIGHT_PITCH = OTHER_ROWS + TILE_PADDING,
    BLEND_PITCH = BLEND_COLUMNS + TILE_PADDING,
    /* Where each tile starts in local memory. */
    OWN_TILE = 0,
    WEIGHT_TILE = OWN_ROWS * PRODUCT_PITCH,
    OTHER_TILE = WEIGHT_TILE + OWN_ROWS * WEIGHT_PITCH
};

#define OWN_ROW(own, row) (LANE(own) / ROW_LANES * 2 + (row))
#define OTHER_ROW(own, other) (LANE(own) % ROW_LANES + (other)*ROW_LANES)
#define BLEND_COLUMN(own, column) (LANE(own) % ROW_LANES * 4 + (column))
#define FOR_PAIRS(own, row, other) FOR_LANES(own) FOR_EACH(row, 2) FOR_EACH(other, 4)

/* The weight of a pair that takes no part. Unlike 0, it makes no NaN of an infinite value. */
#define UNPAIRED 0x80000000u

FUNCTION float pair_weight(int paired, float weight) {
    return paired ? weight + 0.0f : FLOAT_OF_BITS(UNPAIRED);
}

/* The rows of one batch's matrix, from some row on. */
typedef struct matrix {
    GLOBAL const float *first;
    int rows, columns;
} matrix;

FUNCTION matrix matrix_of(GLOBAL const float *all, int batch, int rows, int columns, int from) {
    matrix of = {all + (batch * rows + from) * columns, rows - from, columns};
    return of;
}

FUNCTION int tiles_in(int length, int tile) {
    return (length + tile - 1) / tile;
}

FUNCTION void stage(LOCAL float *tile, int rows, int columns, matrix from, int first_column) {
    FOR_EACH(turn, rows * columns / GROUP) {
        int at = LOCAL_INDEX + turn * GROUP, row = at / columns, column = at % columns;
        tile[row * (columns + TILE_PADDING) + column] =
            row < from.rows && first_column + column < from.columns
                ? from.first[row * from.columns + first_column + column]
                : 0.0f;
    }
}

/* The dot product of each pair's rows. It has at least one barrier. */
FUNCTION void pair_products(LOCAL float *tiles, matrix owns, matrix others,
                            float products[OWN_LANES][2][4]) {
    FOR_PAIRS(own, row, other) {
        products[own][row][other] = 0;
    }
    int first = 0;
    do {
        BARRIER;
        stage(tiles + OWN_TILE, OWN_ROWS, PRODUCT_COLUMNS, owns, first);
        stage(tiles + OTHER_TILE, OTHER_ROWS, PRODUCT_COLUMNS, others, first);
        BARRIER;
        for (int four = 0; four < PRODUCT_COLUMNS; four += 4) {
            FOR_PAIRS(own, row, other) FOR_EACH(at, 4) {
                products[own][row][other] = multiply_add(
                    tiles[OWN_TILE + OWN_ROW(own, row) * PRODUCT_PITCH + four + at],
                    tiles[OTHER_TILE + OTHER_ROW(own, other) * PRODUCT_PITCH + four + at],
                    products[own][row][other]);
            }
        }
        first += PRODUCT_COLUMNS;
    } while (first < owns.columns);
}

/* Adds the others' rows, by their weights, to the own rows' sums. */
FUNCTION void blend(LOCAL float *tiles, float weights[OWN_LANES][2][4], matrix others,
                    int first_column, float sums[OWN_LANES][2][4]) {
    BARRIER;
    FOR_PAIRS(own, row, other) {
        tiles[WEIGHT_TILE + OWN_ROW(own, row) * WEIGHT_PITCH + OTHER_ROW(own, other)] =
            weights[own][row][other];
    }
    stage(tiles + OTHER_TILE, OTHER_ROWS, BLEND_COLUMNS, others, first_column);
    BARRIER;
    for (int four = 0; four < OTHER_ROWS; four += 4) {
        FOR_PAIRS(own, row, column) FOR_EACH(at, 4) {
            float weight = tiles[WEIGHT_TILE + OWN_ROW(own, row) * WEIGHT_PITCH + four + at];
            float value = tiles[OTHER_TILE + (four + at) * BLEND_PITCH + BLEND_COLUMN(own, column)];
            if (BITS_OF_FLOAT(weight) != UNPAIRED) {
                sums[own][row][column] = multiply_add(weight, value, sums[own][row][column]);
            }
        }
    }
}

/* Gives each lane the greatest, or the sum, of the values that all lanes have for its rows. */
FUNCTION void fold_rows(LOCAL float *tiles, float values[OWN_LANES][2], int greatest) {
    BARRIER;
    FOR_LANES(own) FOR_EACH(row, 2) {
        tiles[WEIGHT_TILE + OWN_ROW(own, row) * ROW_LANES + LANE(own) % ROW_LANES] =
            values[own][row];
    }
    BARRIER;
    FOR_LANES(own) FOR_EACH(row, 2) {
        float all = greatest ? -INFINITE : 0.0f;
        FOR_EACH(at, ROW_LANES) {
            float one = tiles[WEIGHT_TILE + OWN_ROW(own, row) * ROW_LANES + at];
            all = greatest ? real_maximum(all, one) : all + one;
        }
        values[own][row] = all;
    }
}

FUNCTION int key_batch(const attention_parameters *p, int batch) {
    return batch / max(p->group, 1);
}

FUNCTION int sees(const attention_parameters *p, int query, int key) {
    return query < p->queries && key < p->keys && (!p->causal || key <= query);
}

/* Of a key that the query sees. */
FUNCTION float score_of(const attention_parameters *p, GLOBAL const float *mask, int batch,
                        int query, int key, float product) {
    float score = p->scale * product;
    return p->masked ? score + mask[position_in(&p->mask, (batch * p->queries + query) * p->keys + key)]
                     : score;
}
#endif

#ifdef WANT_attention
/* One pass over the keys, which rescales its sums whenever it meets a higher score. For a GRADIENT
 * it leaves three numbers for each query in `y`: the highest score, the sum of the exponentials, and
 * the mean of dy . v under the weights. */
KERNEL NAME(BUFFER(q), BUFFER(k), BUFFER(v), BUFFER(mask), BUFFER(dy), BUFFER(y),
            attention_parameters p) {
    BIND(const float, q);
    BIND(const float, k);
    BIND(const float, v);
    BIND(const float, mask);
    BIND(const float, dy);
    BIND(float, y);
    SPECIALIZE(attention_parameters);
    SHARED float tiles[ATTENTION_FLOATS] VECTOR_ALIGNED;
    int across = GRADIENT ? 1 : tiles_in(p.width, BLEND_COLUMNS);
    int down = tiles_in(p.queries, OWN_ROWS), batch = GROUP_INDEX / across / down;
    int first_query = GROUP_INDEX / across % down * OWN_ROWS;
    int first_column = GROUP_INDEX % across * BLEND_COLUMNS;
    int end = p.causal ? min(p.keys, first_query + OWN_ROWS) : p.keys;

    float peaks[OWN_LANES][2], totals[OWN_LANES][2] = {{0}}, expected[OWN_LANES][2] = {{0}};
    float sums[OWN_LANES][2][4] = {{{0}}};
    FOR_LANES(own) FOR_EACH(row, 2) {
        peaks[own][row] = -INFINITE;
    }
    for (int first_key = 0; first_key < end; first_key += OTHER_ROWS) {
        matrix values = matrix_of(v, key_batch(&p, batch), p.keys, p.width, first_key);
        float weights[OWN_LANES][2][4], slopes[OWN_LANES][2][4] = {{{0}}}, highest[OWN_LANES][2];
        pair_products(tiles, matrix_of(q, batch, p.queries, p.depth, first_query),
                      matrix_of(k, key_batch(&p, batch), p.keys, p.depth, first_key), weights);
#if GRADIENT
        pair_products(tiles, matrix_of(dy, batch, p.queries, p.width, first_query), values, slopes);
#endif
        FOR_PAIRS(own, row, other) {
            int query = first_query + OWN_ROW(own, row), key = first_key + OTHER_ROW(own, other);
            float score = sees(&p, query, key)
                              ? score_of(&p, mask, batch, query, key, weights[own][row][other])
                              : -INFINITE;
            weights[own][row][other] = score;
            highest[own][row] = real_maximum(other ? highest[own][row] : peaks[own][row], score);
        }
        fold_rows(tiles, highest, 1);
        FOR_LANES(own) FOR_EACH(row, 2) {
            float shift = highest[own][row] == -INFINITE ? 0.0f : highest[own][row];
            float kept = exp(peaks[own][row] - shift);
            peaks[own][row] = highest[own][row];
            totals[own][row] *= kept;
            expected[own][row] *= kept;
            FOR_EACH(other, 4) {
                int paired =
                    sees(&p, first_query + OWN_ROW(own, row), first_key + OTHER_ROW(own, other));
                float weight = paired ? exp(weights[own][row][other] - shift) : 0.0f;
                totals[own][row] += weight;
                expected[own][row] += paired ? weight * slopes[own][row][other] : 0.0f;
                weights[own][row][other] = pair_weight(paired, weight);
                sums[own][row][other] *= kept;
            }
        }
#if !GRADIENT
        blend(tiles, weights, values, first_column, sums);
#endif
    }
    fold_rows(tiles, totals, 0);
#if GRADIENT
    fold_rows(tiles, expected, 0);
    FOR_LANES(own) FOR_EACH(row, 2) {
        int query = first_query + OWN_ROW(own, row);
        if (query < p.queries && LANE(own) % ROW_LANES == 0) {
            GLOBAL float *three = y + 3 * (batch * p.queries + query);
            three[0] = peaks[own][row];
            three[1] = totals[own][row];
            three[2] = expected[own][row] / totals[own][row];
        }
    }
#else
    FOR_PAIRS(own, row, at) {
        int query = first_query + OWN_ROW(own, row), column = first_column + BLEND_COLUMN(own, at);
        if (query < p.queries && column < p.width) {
            y[(batch * p.queries + query) * p.width + column] =
                peaks[own][row] == -INFINITE ? 0.0f : sums[own][row][at] / totals[own][row];
        }
    }
#endif
}
#endif

#ifdef WANT_attention_grad
/* The first work-groups make tiles of dq, the next of dk, and the last of dv. Each finds its weights
 * again, from the `statistics` that the kernel above has left. */
KERNEL NAME(BUFFER(q), BUFFER(k), BUFFER(v), BUFFER(mask), BUFFER(dy), BUFFER(statistics),
            BUFFER(dq), BUFFER(dk), BUFFER(dv), attention_parameters p) {
    BIND(const float, q);
    BIND(const float, k);
    BIND(const float, v);
    BIND(const float, mask);
    BIND(const float, dy);
    BIND(const float, statistics);
    BIND(float, dq);
    BIND(float, dk);
    BIND(float, dv);
    SPECIALIZE(attention_parameters);
    SHARED float tiles[ATTENTION_FLOATS] VECTOR_ALIGNED;
    int depth_tiles = tiles_in(p.depth, BLEND_COLUMNS);
    int for_dq = p.batches * depth_tiles * tiles_in(p.queries, OWN_ROWS);
    int for_dk = p.key_batches * depth_tiles * tiles_in(p.keys, OWN_ROWS);
    int by_key = GROUP_INDEX >= for_dq, of_values = GROUP_INDEX >= for_dq + for_dk;
    int tile = GROUP_INDEX - by_key * for_dq - of_values * for_dk;
    int rows = by_key ? p.keys : p.queries, others = by_key ? p.queries : p.keys;
    int columns = of_values ? p.width : p.depth;
    int across = tiles_in(columns, BLEND_COLUMNS), down = tiles_in(rows, OWN_ROWS);
    int own_batch = tile / across / down, first_row = tile / across % down * OWN_ROWS;
    int first_column = tile % across * BLEND_COLUMNS;
    int start = p.causal && by_key ? first_row : 0;
    int end = p.causal && !by_key ? min(others, first_row + OWN_ROWS) : others;
    int width = of_values ? 0 : p.width; /* dv needs no products with dy */

    float sums[OWN_LANES][2][4] = {{{0}}};
    /* Keys meet the queries of each head of their group in turn. */
    int turns = tiles_in(max(end - start, 0), OTHER_ROWS);
    for (int turn = 0; turn < turns * (by_key ? p.group : 1); turn++) {
        int batch = by_key ? own_batch * p.group + turn / turns : own_batch;
        int other_batch = by_key ? batch : key_batch(&p, batch);
        int first = start + turn % turns * OTHER_ROWS;
        float weights[OWN_LANES][2][4], slopes[OWN_LANES][2][4];
        pair_products(tiles, matrix_of(by_key ? k : q, own_batch, rows, p.depth, first_row),
                      matrix_of(by_key ? q : k, other_batch, others, p.depth, first), weights);
        pair_products(tiles, matrix_of(by_key ? v : dy, own_batch, rows, width, first_row),
                      matrix_of(by_key ? dy : v, other_batch, others, width, first), slopes);
        FOR_PAIRS(own, row, other) {
            int own_row = first_row + OWN_ROW(own, row), other_row = first + OTHER_ROW(own, other);
            int query = by_key ? other_row : own_row, key = by_key ? own_row : other_row;
            GLOBAL const float *three =
                statistics + 3 * (batch * p.queries + min(query, p.queries - 1));
            int paired = sees(&p, query, key) && three[0] != -INFINITE;
            float weight = 0;
            if (paired) {
                float score = score_of(&p, mask, batch, query, key, weights[own][row][other]);
                weight = exp(score - three[0]) / three[1];
                weight *= of_values ? 1.0f : (slopes[own][row][other] - three[2]) * p.scale;
            }
            weights[own][row][other] = pair_weight(paired, weight);
        }
        blend(tiles, weights,
              matrix_of(of_values ? dy : by_key ? q : k, other_batch, others, columns, first),
              first_column, sums);
    }
    GLOBAL float *result = of_values ? dv : by_key ? dk : dq;
    FOR_PAIRS(own, own_row, at) {
        int row = first_row + OWN_ROW(own, own_row), column = first_column + BLEND_COLUMN(own, at);
        if (row < rows && column < columns) {
            result[(own_batch * rows + row) * columns + column] = sums[own][own_row][at];
        }
    }
}
#endif
