#include "kernels/reference/scalars.h"

/* Queries and keys are numbered through all batches. */
typedef struct attention {
    dense query, key, value, mask;
    bool masked, causal;
    ferry_operand mask_layout; /* broadcast to [..., L, S] */
    int64_t rows;              /* of queries, in all batches */
    int64_t sharing;           /* rows that see the same keys */
    int64_t queries, keys, depth, width;
    double scale;
} attention;

/* The inputs from `first` on are the forward op's. */
static attention attention_of(const kernel_call *call, size_t first) {
    const ferry_node *node = call->node;
    ferry_shape shape = node->inputs[first].shape;
    int last = shape.rank - 1;
    attention of = {
        .query = dense_input(call, first),
        .key = dense_input(call, first + 1),
        .value = dense_input(call, first + 2),
        .masked = node->input_count > first + 3,
        .causal = INTEGER_OF(node, "causal"),
        .rows = axes_count(&shape, 0, last),
        .queries = shape.dims[last - 1],
        .keys = node->inputs[first + 1].shape.dims[last - 1],
        .depth = shape.dims[last],
        .width = node->inputs[first + 2].shape.dims[last],
        .scale = REAL_OF(node, "scale"),
    };
    int64_t key_heads = axes_count(&node->inputs[first + 1].shape, 0, last - 1);
    of.sharing = key_heads ? of.rows / key_heads : 1;
    if (of.masked) {
        shape.dims[last] = of.keys;
        of.mask = dense_input(call, first + 3);
        of.mask_layout = operand_broadcast(&node->inputs[first + 3], &shape);
    }
    return of;
}

static double dot(dense a, int64_t a_row, dense b, int64_t b_row, int64_t length) {
    double sum = 0;
    for (int64_t at = 0; at < length; at++) {
        sum += load(a, a_row * length + at) * load(b, b_row * length + at);
    }
    return sum;
}

/* One query, the keys that it sees, and what turns their scores into weights. */
typedef struct gaze {
    int64_t row, first_key, end_key;
    double peak, sum;
} gaze;

static double score(const attention *of, const gaze *look, int64_t key) {
    double product = of->scale * dot(of->query, look->row, of->key, key, of->depth);
    if (!of->masked) {
        return product;
    }
    int64_t index = look->row * of->keys + key - look->first_key;
    return product + load(of->mask, operand_position(&of->mask_layout, index));
}

static gaze gaze_of(const attention *of, int64_t row) {
    int64_t place = row % of->queries;
    gaze look = {.row = row, .first_key = row / of->sharing * of->keys, .peak = -INFINITY};
    look.end_key = look.first_key + (of->causal && place < of->keys ? place + 1 : of->keys);
    for (int64_t key = look.first_key; key < look.end_key; key++) {
        look.peak = real_maximum(look.peak, score(of, &look, key));
    }
    if (look.peak == -INFINITY) {
        look.end_key = look.first_key;
    }
    for (int64_t key = look.first_key; key < look.end_key; key++) {
        look.sum += exp(score(of, &look, key) - look.peak);
    }
    return look;
}

static double weight(const attention *of, const gaze *look, int64_t key) {
    return exp(score(of, look, key) - look->peak) / look->sum;
}

static void blend_block(const attention *of, const gaze *look, int64_t first, dense y) {
    int64_t count = block_length(of->width, first);
    double sums[BLOCK_LENGTH] = {0};
    for (int64_t key = look->first_key; key < look->end_key; key++) {
        double share = weight(of, look, key);
        for (int64_t at = 0; at < count; at++) {
            sums[at] += share * load(of->value, key * of->width + first + at);
        }
    }
    for (int64_t at = 0; at < count; at++) {
        store(y, look->row * of->width + first + at, sums[at]);
    }
}

bool reference_attention(const kernel_call *call) {
    attention of = attention_of(call, 0);
    for (int64_t row = 0; row < of.rows; row++) {
        gaze look = gaze_of(&of, row);
        for (int64_t first = 0; first < of.width; first += BLOCK_LENGTH) {
            blend_block(&of, &look, first, dense_output(call, 0));
        }
    }
    return true;
}

static void add_row(dense to, int64_t to_row, double factor, dense from, int64_t from_row,
                    int64_t length) {
    for (int64_t at = 0; at < length; at++) {
        store_add(to, to_row * length + at, factor * load(from, from_row * length + at));
    }
}

bool reference_attention_grad(const kernel_call *call) {
    attention of = attention_of(call, 1);
    dense dy = dense_input(call, 0);
    dense dquery = dense_output(call, 0), dkey = dense_output(call, 1);
    dense dvalue = dense_output(call, 2);
    dense_clear(dquery);
    dense_clear(dkey);
    dense_clear(dvalue);
    for (int64_t row = 0; row < of.rows; row++) {
        gaze look = gaze_of(&of, row);
        double expected = 0;
        for (int64_t key = look.first_key; key < look.end_key; key++) {
            expected += weight(&of, &look, key) * dot(dy, row, of.value, key, of.width);
        }
        for (int64_t key = look.first_key; key < look.end_key; key++) {
            double share = weight(&of, &look, key);
            double dscore = share * (dot(dy, row, of.value, key, of.width) - expected);
            add_row(dquery, row, dscore * of.scale, of.key, key, of.depth);
            add_row(dkey, key, dscore * of.scale, of.query, row, of.depth);
            add_row(dvalue, key, share, dy, row, of.width);
        }
    }
    return true;
}
