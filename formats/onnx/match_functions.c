/* Activations and norms. Each is a polynomial in its input x and in one other value g, which some
 * function gives. Comparing polynomials finds it however its sums and products are arranged. */
#include "formats/onnx/matching.h"

#include <string.h>

enum {
    POWERS = 4,     /* of x, from 0; g has only two */
    MOST_TERMS = 24 /* values in one expression */
};

typedef struct polynomial {
    double of[2][POWERS]; /* by the power of g, and then that of x */
} polynomial;

typedef struct expansion {
    const match *match;
    int32_t x, g;
    bool divides; /* the unknown is 1 / g */
    int budget;
} expansion;

static bool is_arithmetic(const entry_node *node) {
    const char *name = node ? node->op->name : "";
    return *name && word_position("add sub mul div", name, strlen(name)) >= 0;
}

/* Exporters may compute x - mean(x) twice. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static bool is_same(const match *match, int32_t a, int32_t b, int depth) {
    if (a == b || depth == 0) {
        return a == b;
    }
    const char *op = depth == 2 ? "sub" : "mean";
    const entry_node *first = match_node(match, a, op), *second = match_node(match, b, op);
    bool same = first && second && first->attributes == second->attributes;
    for (size_t at = 0; same && at < first->input_count; at++) {
        same =
            is_same(match, match_input(match, a, op, at), match_input(match, b, op, at), depth - 1);
    }
    return same;
}

static bool multiply(const polynomial *a, const polynomial *b, polynomial *product) {
    for (int left = 0; left < 2 * POWERS; left++) {
        for (int right = 0; right < 2 * POWERS; right++) {
            int g = left / POWERS + right / POWERS, x = left % POWERS + right % POWERS;
            double term =
                a->of[left / POWERS][left % POWERS] * b->of[right / POWERS][right % POWERS];
            if (term != 0 && (g > 1 || x >= POWERS)) {
                return false;
            }
            product->of[g % 2][x % POWERS] += term;
        }
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): the budget bounds it */
static bool expand(expansion *job, int32_t value, polynomial *result) {
    const match *match = job->match;
    *result = (polynomial){0};
    if (is_same(match, value, job->x, 2)) {
        result->of[0][1] = 1;
        return true;
    }
    if (value == job->g) {
        result->of[1][0] = 1;
        return !job->divides;
    }
    double number = match_literal(match, value);
    const entry_node *node = match_node(match, value, NULL);
    if (isfinite(number) || !is_arithmetic(node) || --job->budget < 0) {
        result->of[0][0] = number;
        return isfinite(number);
    }
    const char *op = node->op->name;
    int32_t second = match_input(match, value, op, 1);
    polynomial a, b = {0};
    if (!expand(job, match_input(match, value, op, 0), &a)) {
        return false;
    }
    if (strcmp(op, "div") == 0) {
        bool unknown = job->divides && second == job->g;
        b.of[unknown][0] = unknown ? 1 : 1 / match_literal(match, second);
        return isfinite(b.of[unknown][0]) && multiply(&a, &b, result);
    }
    if (!expand(job, second, &b)) {
        return false;
    }
    if (strcmp(op, "mul") == 0) {
        return multiply(&a, &b, result);
    }
    double sign = strcmp(op, "sub") == 0 ? -1 : 1;
    for (int g = 0; g < 2; g++) {
        for (int x = 0; x < POWERS; x++) {
            result->of[g][x] = a.of[g][x] + sign * b.of[g][x];
        }
    }
    return true;
}

static bool is_polynomial(expansion job, int32_t value, const polynomial *wanted) {
    polynomial found;
    job.budget = MOST_TERMS;
    bool equal = value >= 0 && expand(&job, value, &found);
    for (int at = 0; equal && at < 2 * POWERS; at++) {
        equal =
            match_is_near(found.of[at / POWERS][at % POWERS], wanted->of[at / POWERS][at % POWERS]);
    }
    return equal;
}

/* ---- Activations ---- */

#define TANH_SLOPE (M_2_SQRTPI * M_SQRT1_2)

static ferry_value hard_swish(ferry_value x) {
    return BUILD(op_find("hard_swish"), NULL, x);
}

static const struct {
    const char *op, *function;
    polynomial argument, result;
    ferry_value (*build)(ferry_value x);
    double high; /* of a clamp from 0 */
} activations[] = {
    {"silu", "sigmoid", {{{0, 1}}}, {{{0}, {0, 1}}}, .build = ferry_silu},
    {"gelu", "erf", {{{0, M_SQRT1_2}}}, {{{0, 0.5}, {0, 0.5}}}, .build = ferry_gelu},
    {"gelu", "erfc", {{{0, -M_SQRT1_2}}}, {{{0}, {0, 0.5}}}, .build = ferry_gelu},
    {"gelu",
     "tanh",
     {{{0, TANH_SLOPE, 0, 0.044715 * TANH_SLOPE}}},
     {{{0, 0.5}, {0, 0.5}}},
     .build = ferry_gelu_tanh},
    {"hard_swish", "clamp", {{{0.5, 1.0 / 6}}}, {{{0}, {0, 1}}}, hard_swish, 1},
    {"hard_swish", "clamp", {{{3, 1}}}, {{{0}, {0, 1.0 / 6}}}, hard_swish, 6},
};

/* The argument of a clamp from 0 to `high`, in any of ReLU6's spellings; or -1. */
static int32_t clamped(const match *match, int32_t g, double high) {
    if (match_literal(match, match_input(match, g, "minimum", 1)) == high) {
        return match_input(match, match_input(match, g, "minimum", 0), "relu", 0);
    }
    int32_t clamp = match_node(match, g, "relu") ? match_input(match, g, "relu", 0) : g;
    bool fits = match_literal(match, match_input(match, clamp, "clamp", 1)) == 0 &&
                match_literal(match, match_input(match, clamp, "clamp", 2)) == high;
    return fits ? match_input(match, clamp, "clamp", 0) : -1;
}

static ferry_value activation(const match *match, int32_t x, int32_t g) {
    for (size_t at = 0; at < COUNT_OF(activations); at++) {
        int32_t argument = activations[at].high > 0
                               ? clamped(match, g, activations[at].high)
                               : match_input(match, g, activations[at].function, 0);
        if (is_polynomial((expansion){match, x, .g = -1}, argument, &activations[at].argument) &&
            is_polynomial((expansion){match, x, .g = g}, match->result, &activations[at].result) &&
            MATCH_ABSORB(match, activations[at].op, x)) {
            return activations[at].build(match_value(match, x));
        }
    }
    return FERRY_NONE;
}

/* ---- Norms ---- */

/* The first axis of a mean that is over the last axes and keeps them; or -1. */
static int first_axis_of(const match *match, int32_t mean) {
    const entry_node *node = match_node(match, mean, "mean");
    if (!node || !INTEGER_OF(node, "keep_axes") || LIST_OF(node, "axes").rank == 0) {
        return -1;
    }
    const ferry_axes *axes = &LIST_OF(node, "axes");
    int first = match_shape(match, mean)->rank - axes->rank;
    for (int at = 0; at < axes->rank; at++) {
        if (axes->dims[at] < first) {
            return -1;
        }
    }
    return first;
}

static ferry_value norm(const match *match, int32_t x, int32_t g) {
    static const polynomial square = {{{0, 0, 1}}}, product = {{{0}, {0, 1}}};
    bool power = match_literal(match, match_input(match, g, "pow", 1)) == -0.5;
    int32_t sum = match_input(match, g, power ? "pow" : "sqrt", 0);
    size_t side = !match_node(match, match_input(match, sum, "add", 0), "mean");
    int32_t mean = match_input(match, sum, "add", side);
    int axis = first_axis_of(match, mean);
    double epsilon = axis < 0 ? NAN : match_literal(match, match_input(match, sum, "add", !side));
    int32_t squares = match_input(match, mean, "mean", 0);
    if (!(epsilon > 0 && isfinite(epsilon)) ||
        !shape_equal(match_shape(match, squares), match_shape(match, x)) ||
        !is_polynomial((expansion){match, x, .g = -1}, squares, &square) ||
        !is_polynomial((expansion){match, x, g, .divides = !power}, match->result, &product)) {
        return FERRY_NONE;
    }
    int32_t raw = match_input(match, x, "sub", 0), centre = match_input(match, x, "sub", 1);
    bool centred =
        first_axis_of(match, centre) == axis && match_input(match, centre, "mean", 0) == raw;
    if (!MATCH_ABSORB(match, centred ? "layer_norm" : "rms_norm", centred ? raw : x)) {
        return FERRY_NONE;
    }
    return centred
               ? ferry_layer_norm(match_value(match, raw), axis, FERRY_NONE, FERRY_NONE, epsilon)
               : ferry_rms_norm(match_value(match, x), axis, FERRY_NONE, epsilon);
}

ferry_value recognise_function(const match *match) {
    int32_t terms[MOST_TERMS] = {match->result};
    size_t count = 1;
    for (size_t at = 0; at < count && count + 2 <= MOST_TERMS; at++) {
        if (is_arithmetic(match_node(match, terms[at], NULL))) {
            terms[count++] = match_input(match, terms[at], NULL, 0);
            terms[count++] = match_input(match, terms[at], NULL, 1);
        }
    }
    for (size_t g = 1; g < count; g++) {
        const entry_node *node = match_node(match, terms[g], NULL);
        bool function = node && node->op->traits & OP_ELEMENTWISE && !is_arithmetic(node);
        for (size_t x = 1; function && x < count; x++) {
            if (x == g ||
                !shape_equal(match_shape(match, terms[x]), match_shape(match, match->result))) {
                continue;
            }
            ferry_value whole = activation(match, terms[x], terms[g]);
            whole = is_given(whole) ? whole : norm(match, terms[x], terms[g]);
            if (is_given(whole) || !entry_ok(match->entry)) {
                return whole;
            }
        }
    }
    return FERRY_NONE;
}

/* ---- A norm's scale and bias ---- */

static bool is_filled(const match *match, int32_t value, double number) {
    const entry_node *full = match_node(match, value, "full");
    return full && REAL_OF(full, "real") == number;
}

static ferry_value affine(const match *match, const char *op, int32_t normal, int32_t vector) {
    int32_t rows = match_input(match, normal, "reshape", 0);
    const entry_node *node = match_node(match, rows, "rms_norm");
    node = node ? node : match_node(match, rows, "layer_norm");
    const ferry_shape *shape = match_shape(match, normal);
    /* A factor of a higher rank may differ from row to row at another batch. */
    if (!node || !shape_equal(shape, match_shape(match, rows)) ||
        !shape_equal(match_shape(match, vector), &FERRY_SHAPE(shape->dims[shape->rank - 1]))) {
        return FERRY_NONE;
    }
    size_t count = node->input_count, place = strcmp(op, "mul") == 0 ? 1 : 2;
    int32_t inputs[3] = {node->inputs[0], node->inputs[1], count > 2 ? node->inputs[2] : -1};
    bool vacant = place < count && (count < 3 || is_filled(match, inputs[2], 0)) &&
                  (place == 2 || is_filled(match, inputs[1], 1));
    if (!vacant || !MATCH_ABSORB(match, node->op->name, inputs[0], inputs[1], vector)) {
        return FERRY_NONE;
    }
    inputs[place] = vector;
    int32_t built = emit_node(match->entry, node->op, inputs, count, node->attributes);
    return ferry_reshape(match_value(match, built), *shape);
}

ferry_value recognise_affine(const match *match) {
    const char *op = match_node(match, match->result, "mul") ? "mul" : "add";
    int32_t first = match_input(match, match->result, op, 0);
    int32_t second = match_input(match, match->result, op, 1);
    ferry_value whole = affine(match, op, first, second);
    return is_given(whole) ? whole : affine(match, op, second, first);
}
