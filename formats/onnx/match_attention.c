/* Attention, from its last product back to its first, and the rotary embedding before it. */
#include "formats/onnx/matching.h"

#include "formats/onnx/ops/table.h"

enum {
    MOST_FACTORS = 4,
    MOST_FOLLOWED = 256, /* values behind a mask, or views behind keys */
    MOST_INSPECTED_MASK = 1 << 22
};

/* What was found. A value that is absent is -1. */
typedef struct attention {
    int32_t query, key, value;
    bool key_is_turned, value_is_turned; /* their last two axes are the other way round */
    int32_t added;                       /* to the scores */
    int32_t hidden;                      /* flags, where the scores become -infinity */
    int32_t empty;                       /* flags, for the queries that get zeros */
    struct {
        int32_t value;
        bool divides;
    } factors[MOST_FACTORS]; /* of the scores, with one element each */
    size_t factor_count;
} attention;

static bool is_transposed(const match *match, int32_t product, const char *which) {
    return attribute_named(match_node(match, product, "matmul")->attributes, which)->integer;
}

/* `value` without the single numbers that multiply or divide it. */
static int32_t take_factors(const match *match, int32_t value, attention *found) {
    while (found->factor_count < MOST_FACTORS) {
        bool divides = match_node(match, value, "div");
        const char *op = divides ? "div" : "mul";
        int32_t rest = match_input(match, value, op, 0), factor = match_input(match, value, op, 1);
        if (!divides && ferry_shape_count(match_shape(match, factor)) != 1) {
            factor = rest;
            rest = match_input(match, value, op, 1);
        }
        if (rest < 0 || ferry_shape_count(match_shape(match, factor)) != 1 ||
            !shape_equal(match_shape(match, rest), match_shape(match, value))) {
            break;
        }
        found->factors[found->factor_count].value = factor;
        found->factors[found->factor_count++].divides = divides;
        value = rest;
    }
    return value;
}

static bool find_product(const match *match, int32_t scores, attention *found) {
    found->factor_count = 0;
    int32_t product = take_factors(match, scores, found);
    if (!match_node(match, product, "matmul") || is_transposed(match, product, "transpose_a")) {
        return false;
    }
    found->query = take_factors(match, match_input(match, product, NULL, 0), found);
    found->key = take_factors(match, match_input(match, product, NULL, 1), found);
    found->key_is_turned = !is_transposed(match, product, "transpose_b");
    return true;
}

static bool find_scores(const match *match, int32_t scores, attention *found) {
    const ferry_shape *shape = match_shape(match, scores);
    if (match_literal(match, match_input(match, scores, "where", 1)) == -INFINITY) {
        found->hidden = match_input(match, scores, "where", 0);
        scores = match_input(match, scores, "where", 2);
    }
    for (size_t side = 0; side < 2; side++) {
        int32_t term = match_input(match, scores, "add", side);
        if (shape_equal(match_shape(match, term), shape) && find_product(match, term, found)) {
            found->added = match_input(match, scores, "add", !side);
            return true;
        }
    }
    return shape_equal(match_shape(match, scores), shape) && find_product(match, scores, found);
}

/* Takes the guards against a query that sees no key: the exporter's test for NaN, and the one that
 * softmax_or_fill builds. */
static bool find_weights(const match *match, int32_t weights, attention *found) {
    int32_t test = match_input(match, weights, "where", 0);
    int32_t tested = match_input(match, weights, "where", 2);
    if (tested >= 0 && match_input(match, test, "not_equal", 0) == tested &&
        match_input(match, test, "not_equal", 1) == tested &&
        match_literal(match, match_input(match, weights, "where", 1)) == 0) {
        weights = tested;
    }
    int32_t empty = match_input(match, weights, "where", 0);
    int32_t softmax = empty < 0 ? weights : match_input(match, weights, "where", 2);
    const entry_node *node = match_node(match, softmax, "softmax");
    if (!node || INTEGER_OF(node, "axis") != match_shape(match, softmax)->rank - 1) {
        return false;
    }
    int32_t scores = match_input(match, softmax, "softmax", 0);
    if (empty < 0) {
        return find_scores(match, scores, found);
    }
    int32_t peak = match_input(match, empty, "less_equal", 0),
            fill = match_input(match, weights, NULL, 1);
    int32_t guarded = match_input(match, scores, "where", 2);
    const entry_node *max = match_node(match, peak, "max");
    const entry_value *filler = &match->entry->values.items[fill];
    bool measured = false;
    double filling = match_constant(match, fill, &measured);
    double bound = match_literal(match, match_input(match, empty, NULL, 1));
    bool ours = max && INTEGER_OF(max, "keep_axes") && LIST_OF(max, "axes").rank == 1 &&
                LIST_OF(max, "axes").dims[0] == match_shape(match, peak)->rank - 1 &&
                match_input(match, scores, "where", 0) == empty && filler->constant &&
                filler->layout->shape.rank == 0 && !(fabs(filling) > 0) && !measured &&
                !isnan(bound);
    if (!ours || !find_scores(match, guarded, found)) {
        return false;
    }
    int32_t watched = match_input(match, peak, "max", 0);
    bool infinite = bound == -INFINITY;
    found->empty = infinite ? -1 : empty;
    return watched == found->added || (infinite && watched == guarded);
}

/* The op has no kernel for a mask's gradient, so loose ops are faster where one is needed. */
/* NOLINTNEXTLINE(misc-no-recursion): `budget` bounds it */
static bool may_train(const match *match, int32_t value, int *budget) {
    const entry_value *known = &match->entry->values.items[value];
    if (known->constant || !type_is(known->layout->type, TYPES_FLOAT)) {
        return false;
    }
    if (known->node < 0) {
        const program_variable *variable = match_variable(match, value);
        return variable && variable->info.role == FERRY_ROLE_PARAMETER;
    }
    const entry_node *node = &match->entry->nodes.items[known->node];
    bool trains = --*budget < 0;
    for (size_t at = 0; !trains && node->op->gradient && at < node->input_count; at++) {
        trains = may_train(match, node->inputs[at], budget);
    }
    return trains;
}

/* ---- Building ---- */

/* The [batch, groups, 1, length, width] that `x` repeats for each head of a group, or -1. */
static int32_t shared_by_heads(const match *match, ferry_value x) {
    int32_t value = handle_value(x);
    ferry_operand layout = build_layout(x);
    for (int count = 0; count < MOST_FOLLOWED; count++) {
        const entry_node *node = match_node(match, value, NULL);
        if (match_is_result(match, value)) {
            return -1;
        }
        if (!node || !node->op->view || !node->op->gradient) {
            break;
        }
        value = node->inputs[0];
    }
    int32_t repeated = match_input(match, value, "copy", 0);
    int32_t shared = match_input(match, repeated, "broadcast", 0);
    ferry_shape wide = *match_shape(match, repeated);
    if (shared < 0 || match_is_result(match, repeated) || wide.rank != 5 || layout.offset != 0 ||
        !operand_is_dense(&layout)) {
        return -1;
    }
    ferry_shape narrow = shape_with(wide, 2, 1);
    ferry_shape heads =
        FERRY_SHAPE(wide.dims[0], wide.dims[1] * wide.dims[2], wide.dims[3], wide.dims[4]);
    return shape_equal(match_shape(match, shared), &narrow) && shape_equal(&layout.shape, &heads)
               ? shared
               : -1;
}

/* With the heads, its third axis from the end, as [groups, heads of a group]. */
static ferry_value in_groups(ferry_value x, int64_t groups) {
    if (rank_of(x) < 3 || length_of(x, -3) == 1) {
        return rank_of(x) < 3 ? x : ferry_unsqueeze(x, -3);
    }
    ferry_shape shape =
        shape_with(shape_with(ferry_shape_of(x), -3, groups), -2, length_of(x, -3) / groups);
    shape.dims[shape.rank - 1] = length_of(x, -2);
    shape.dims[shape.rank++] = length_of(x, -1);
    return ferry_reshape(x, shape);
}

ferry_value attend_by_groups(onnx_call *call, const ferry_value inputs[4], double scale,
                             bool causal) {
    const match *match = &(struct match){call, call->entry, .result = -1};
    ferry_value query = inputs[0], key = inputs[1], value = inputs[2], mask = inputs[3];
    int32_t shared_key = shared_by_heads(match, key), shared_value = shared_by_heads(match, value);
    int64_t groups = match_shape(match, shared_key)->dims[1], heads = length_of(query, 1);
    if (shared_key < 0 || shared_value < 0 || groups != match_shape(match, shared_value)->dims[1] ||
        groups == 0 || rank_of(query) != 4 || rank_of(mask) > 4 || heads != length_of(key, 1) ||
        heads != length_of(value, 1) || pin_needs_node(call, "attention")) {
        return ferry_attention(query, key, value, mask, scale, causal);
    }
    ferry_value y =
        ferry_attention(in_groups(query, groups), match_value(match, shared_key),
                        match_value(match, shared_value), in_groups(mask, groups), scale, causal);
    note_unbuilt(call, "attention");
    return ferry_reshape(y, FERRY_SHAPE(length_of(y, 0), heads, length_of(y, 3), length_of(y, 4)));
}

/* A factor's number, or NaN. `indirect` is set if a shape or a stored scalar goes into it. */
static double number_of(const match *match, int32_t value, bool *indirect) {
    double number = match_constant(match, value, indirect);
    *indirect |= isnan(number);
    return isnan(number) ? match_literal(match, value) : number;
}

/* Gives the product of the factors, or else multiplies the queries by them and gives 1. One that is
 * indirect might change, so it counts only as the usual scale. */
static double take_scale(const match *match, const attention *found, ferry_value *query) {
    double scale = 1;
    bool indirect = false;
    for (size_t at = 0; at < found->factor_count; at++) {
        double number = number_of(match, found->factors[at].value, &indirect);
        scale *= found->factors[at].divides ? 1 / number : number;
    }
    if (indirect ? match_is_near(scale, 1 / sqrt((double)length_of(*query, -1)))
                 : isnormal((float)scale) && scale > 0) {
        return scale;
    }
    for (size_t at = 0; at < found->factor_count; at++) {
        *query = (found->factors[at].divides ? ferry_div : ferry_mul)(
            *query, match_value(match, found->factors[at].value));
    }
    return 1;
}

static ferry_value build_mask(const match *match, const attention *found, ferry_value like) {
    ferry_value mask = match_value(match, found->added);
    const int32_t flags[] = {found->hidden, found->empty};
    for (size_t at = 0; at < COUNT_OF(flags); at++) {
        if (flags[at] >= 0) {
            mask = ferry_where(match_value(match, flags[at]), ferry_scalar(like, -INFINITY),
                               is_given(mask) ? mask : ferry_scalar(like, 0));
        }
    }
    return mask;
}

/* Whether the mask is a constant that only hides each query's later keys. */
static bool is_causal(const match *match, ferry_value mask, int64_t queries, int64_t keys) {
    onnx_walk *walk = match->call->walk;
    int64_t count = is_given(mask) ? element_count(mask) : 0;
    if (queries < 2 || count != queries * keys || length_of(mask, -1) != keys ||
        length_of(mask, -2) != queries || count > MOST_INSPECTED_MASK ||
        walk->constant_elements > 8 * MOST_INSPECTED_MASK) {
        return false;
    }
    const void *data = build_evaluate(mask);
    walk->constant_elements += data ? (double)count : 0;
    ferry_type type = ferry_type_of(mask);
    for (int64_t at = 0; data && at < count; at++) {
        double number = element_real(type, data, at);
        data = (at % keys <= at / keys ? number == 0 : number < -1e30) ? data : NULL;
    }
    return data;
}

static ferry_value oriented(const match *match, int32_t value, bool turned) {
    return turned ? ferry_transpose(match_value(match, value), -2, -1) : match_value(match, value);
}

static bool absorb(const match *match, const attention *found) {
    int32_t leaves[6 + MOST_FACTORS] = {found->query, found->key,    found->value,
                                        found->added, found->hidden, found->empty};
    for (size_t at = 0; at < found->factor_count; at++) {
        leaves[6 + at] = found->factors[at].value;
    }
    return match_absorb(match, "attention grouped_attention", leaves, 6 + found->factor_count);
}

static ferry_value build_attention(const match *match, const attention *found) {
    ferry_value query = match_value(match, found->query);
    ferry_value key = oriented(match, found->key, found->key_is_turned);
    ferry_value value = oriented(match, found->value, found->value_is_turned);
    double scale = take_scale(match, found, &query);
    ferry_value mask = build_mask(match, found, query);
    bool causal = is_causal(match, mask, length_of(query, -2), length_of(key, -2));
    mask = causal ? FERRY_NONE : mask;
    return attend_by_groups(match->call, (ferry_value[]){query, key, value, mask}, scale, causal);
}

ferry_value recognise_attention(const match *match) {
    int32_t result = match->result;
    int rank = match_shape(match, result)->rank, budget = MOST_FOLLOWED;
    attention found = {.added = -1, .hidden = -1, .empty = -1};
    if (rank < 3 || !match_node(match, result, "matmul") ||
        is_transposed(match, result, "transpose_a") ||
        !find_weights(match, match_input(match, result, NULL, 0), &found)) {
        return FERRY_NONE;
    }
    found.value = match_input(match, result, NULL, 1);
    found.value_is_turned = is_transposed(match, result, "transpose_b");
    const int32_t operands[] = {found.query, found.key, found.value};
    for (size_t at = 0; at < COUNT_OF(operands); at++) {
        const ferry_shape *shape = match_shape(match, operands[at]);
        if (shape->rank != rank || ferry_shape_count(shape) == 0) {
            return FERRY_NONE;
        }
    }
    if ((found.added >= 0 && may_train(match, found.added, &budget)) || !absorb(match, &found)) {
        return FERRY_NONE;
    }
    return build_attention(match, &found);
}

/* ---- Rotary embedding ---- */

/* What `part` is the first (0) or the second (1) half of, along the last axis; or -1. */
static int32_t halved(const match *match, int32_t part, int64_t which) {
    const entry_node *node = match_node(match, part, "slice");
    int32_t whole = match_input(match, part, "slice", 0);
    const ferry_shape *shape = match_shape(match, whole);
    bool fits = node && INTEGER_OF(node, "axis") == shape->rank - 1 &&
                INTEGER_OF(node, "step") == 1 &&
                2 * INTEGER_OF(node, "count") == shape->dims[shape->rank - 1] &&
                INTEGER_OF(node, "start") == which * INTEGER_OF(node, "count");
    return fits ? whole : -1;
}

/* The x of concat(-x[half:], x[:half]), or -1. */
static int32_t rotated(const match *match, int32_t value) {
    const entry_node *node = match_node(match, value, "concat");
    int32_t negated = match_input(match, match_input(match, value, "concat", 0), "neg", 0);
    int32_t x = halved(match, negated, 1);
    bool fits = node && node->input_count == 2 &&
                halved(match, match_input(match, value, "concat", 1), 0) == x &&
                shape_equal(match_shape(match, value), match_shape(match, x));
    return fits ? x : -1;
}

static ferry_value in_halves(const match *match, int32_t value) {
    ferry_shape shape = *match_shape(match, value);
    shape.dims[shape.rank] = shape.dims[shape.rank - 1] / 2;
    shape.dims[shape.rank++ - 1] = 2;
    return ferry_reshape(match_value(match, value), shape);
}

static bool is_table(const match *match, int32_t table) {
    const ferry_shape *own = match_shape(match, table), *shape = match_shape(match, match->result);
    return own->rank > 0 && own->dims[own->rank - 1] == shape->dims[shape->rank - 1];
}

/* x * cos + concat(-x[half:], x[:half]) * sin. A view swaps the halves, and the table takes the
 * sign, which leaves one pass over x. */
ferry_value recognise_rotation(const match *match) {
    const ferry_shape *shape = match_shape(match, match->result);
    for (size_t order = 0; order < 8 && shape->rank < FERRY_MAX_RANK; order++) {
        size_t term = order & 1, turned_side = order >> 1 & 1, straight_side = order >> 2;
        int32_t turned = match_input(match, match->result, "add", term);
        int32_t straight = match_input(match, match->result, "add", !term);
        int32_t x = rotated(match, match_input(match, turned, "mul", turned_side));
        int32_t sine = match_input(match, turned, "mul", !turned_side);
        int32_t cosine = match_input(match, straight, "mul", !straight_side);
        if (x < 0 || match_input(match, straight, "mul", straight_side) != x ||
            !shape_equal(match_shape(match, x), shape) || !is_table(match, sine) ||
            !is_table(match, cosine) || !MATCH_ABSORB(match, "", x, sine, cosine)) {
            continue;
        }
        ferry_value halves = in_halves(match, x);
        ferry_value signs =
            ferry_constant(match->entry, FERRY_F32, FERRY_SHAPE(2, 1), (float[]){-1, 1});
        ferry_value signed_sine = ferry_mul(in_halves(match, sine), cast_like(signs, halves));
        ferry_value kept = ferry_mul(halves, in_halves(match, cosine));
        return ferry_reshape(ferry_add(kept, ferry_mul(flipped(halves, -2), signed_sine)), *shape);
    }
    return FERRY_NONE;
}
