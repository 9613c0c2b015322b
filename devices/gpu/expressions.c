#include "devices/gpu/expressions.h"

#include "base/attributes.h"
#include "base/element.h"
#include "devices/gpu/source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *kernel_type(ferry_type type) {
    static const char *const names[] = {
        [FERRY_F32] = "f32", [FERRY_F64] = "f64", [FERRY_F16] = "f16", [FERRY_BF16] = "bf16",
        [FERRY_I64] = "i64", [FERRY_I32] = "i32", [FERRY_I16] = "i16", [FERRY_I8] = "i8",
        [FERRY_U64] = "u64", [FERRY_U32] = "u32", [FERRY_U16] = "u16", [FERRY_U8] = "u8",
        [FERRY_BOOL] = "u8", [FERRY_C64] = "c64"};
    return names[type];
}

const char *carrier_type(ferry_type type) {
    static const char *const names[] = {[1] = "u8", [2] = "u16", [4] = "u32", [8] = "u64"};
    return names[ferry_type_size(type)];
}

ferry_type value_type(ferry_type type) {
    return type_is(type, TYPES_NARROW) ? FERRY_F32 : type;
}

const char *load_expression(zone *zone, ferry_type type, const char *stored) {
    return value_type(type) == type ? stored
                                    : text_format(zone, "from_%s(%s)", kernel_type(type), stored);
}

const char *store_expression(zone *zone, ferry_type type, const char *value) {
    return value_type(type) == type ? value
                                    : text_format(zone, "to_%s(%s)", kernel_type(type), value);
}

/* By its bits, which is exact for every value and in every locale. */
static const char *real_literal(zone *zone, double number) {
    float rounded = (float)number;
    uint32_t bits = 0;
    memcpy(&bits, &rounded, sizeof bits);
    return text_format(zone, "FLOAT_OF_BITS(0x%08" PRIx32 "u)", bits);
}

static const char *integer_literal(zone *zone, uint64_t bits) {
    return text_format(zone, "0x%" PRIx64 "u", bits);
}

/* What, converted as C does it, gives `x` as a cast to `to` would. */
static const char *conversion(zone *zone, const char *x, ferry_type from, ferry_type to) {
    if (to == FERRY_BOOL) {
        return text_format(zone, "%s != 0", x);
    }
    if (value_type(from) != FERRY_F32 || value_type(to) == FERRY_F32) {
        return x;
    }
    return text_format(zone, "saturate_%s(%s, %zu)",
                       type_is(to, TYPES_SIGNED) ? "signed" : "unsigned", x,
                       8 * ferry_type_size(to));
}

/* One element of a node's result. */
typedef struct element {
    zone *zone;
    const ferry_node *node;
    const char *const *inputs;
    const char *index;
} element;

static const char *complex_product(const element *of) {
    return text_format(of->zone, "complex_mul(%s, %s, %d)", of->inputs[0], of->inputs[1],
                       (int)INTEGER_OF(of->node, "conjugate"));
}

static const char *count_up(const element *of) {
    return conversion(of->zone, of->index, FERRY_I32, of->node->outputs[0].type);
}

static const char *cast(const element *of) {
    return conversion(of->zone, of->inputs[0], of->node->inputs[0].type, of->node->outputs[0].type);
}

static const char *fill(const element *of) {
    zone *zone = of->zone;
    const ferry_node *node = of->node;
    ferry_type type = node->outputs[0].type;
    if (type_is(type, TYPES_INTEGER | TYPES_BOOL)) {
        const char *number = integer_literal(zone, (uint64_t)INTEGER_OF(node, "integer"));
        return conversion(zone, number, FERRY_U64, type);
    }
    return real_literal(zone, REAL_OF(node, "real"));
}

static const char *dropout(const element *of) {
    zone *zone = of->zone;
    const ferry_node *node = of->node;
    const char *const *inputs = of->inputs;
    double probability = REAL_OF(node, "probability");
    const char *at = text_format(zone, "(u64)(%s)", of->index);
    if (node->input_count == 3) {
        at = text_format(zone, "%s + (u64)(%s) + %s / %s * %s", at, inputs[2], at,
                         integer_literal(zone, (uint64_t)INTEGER_OF(node, "length")),
                         integer_literal(zone, (uint64_t)INTEGER_OF(node, "gap")));
    }
    return text_format(zone, "dropout(%s, %s, %s, %s, %s, %s)", inputs[0], inputs[1], at,
                       integer_literal(zone, (uint64_t)INTEGER_OF(node, "key")),
                       integer_literal(zone, (uint64_t)ceil(probability * 0x1p53)),
                       real_literal(zone, probability < 1 ? 1 / (1 - probability) : 0));
}

/* The text of an op that has no formula. In it, $N is input N. */
typedef struct pattern {
    const char *op;
    const char *real;    /* for f32, and for any type that has no pattern of its own */
    const char *integer; /* its inputs are widened to i64, unless they are u64 */
    const char *wide_unsigned;
    const char *(*write)(const element *of); /* in place of them all */
} pattern;

static const pattern patterns[] = {
    {"copy", .real = "$0"},
    {"add", .real = "$0 + $1", .integer = "(u64)$0 + (u64)$1"},
    {"sub", .real = "$0 - $1", .integer = "(u64)$0 - (u64)$1"},
    {"mul", .real = "$0 * $1", .integer = "(u64)$0 * (u64)$1"},
    {"div", .real = "$0 / $1", .integer = "integer_div($0, $1)",
     .wide_unsigned = "$1 ? $0 / $1 : 0"},
    {"mod", .real = "real_mod($0, $1)", .integer = "integer_mod($0, $1)",
     .wide_unsigned = "$1 ? $0 % $1 : 0"},
    {"fmod", .real = "fmod($0, $1)", .integer = "integer_fmod($0, $1)",
     .wide_unsigned = "$1 ? $0 % $1 : 0"},
    {"pow", .real = "pow($0, $1)", .integer = "integer_pow($0, $1)",
     .wide_unsigned = "unsigned_pow($0, $1)"},
    {"maximum", .real = "real_maximum($0, $1)", .integer = "$0 < $1 ? $1 : $0"},
    {"minimum", .real = "real_minimum($0, $1)", .integer = "$1 < $0 ? $1 : $0"},
    {"clamp", .real = "real_minimum(real_maximum($0, $1), $2)", .integer = "min(max($0, $1), $2)"},
    {"neg", .real = "-$0", .integer = "0 - (u64)$0"},
    {"abs", .real = "fabs($0)", .integer = "abs($0)", .wide_unsigned = "$0"},
    {"sign", .real = "$0 > 0 ? 1.0f : $0 < 0 ? -1.0f : 0.0f", .integer = "($0 > 0) - ($0 < 0)"},
    {"floor", .real = "floor($0)"},
    {"ceil", .real = "ceil($0)"},
    {"round", .real = "rint($0)"},
    {"exp", .real = "exp($0)"},
    {"expm1", .real = "expm1($0)"},
    {"log", .real = "log($0)"},
    {"log1p", .real = "log1p($0)"},
    {"sqrt", .real = "sqrt($0)"},
    {"rsqrt", .real = "rsqrt($0)"},
    {"sin", .real = "sin($0)"},
    {"cos", .real = "cos($0)"},
    {"erf", .real = "erf($0)"},
    {"erfc", .real = "erfc($0)"},
    {"asin", .real = "asin($0)"},
    {"acos", .real = "acos($0)"},
    {"atan", .real = "atan($0)"},
    {"asinh", .real = "asinh($0)"},
    {"acosh", .real = "acosh($0)"},
    {"atanh", .real = "atanh($0)"},
    {"equal", .real = "$0 == $1"},
    {"not_equal", .real = "$0 != $1"},
    {"less", .real = "$0 < $1"},
    {"less_equal", .real = "$0 <= $1"},
    {"logical_and", .real = "$0 && $1"},
    {"logical_or", .real = "$0 || $1"},
    {"logical_not", .real = "!$0"},
    {"where", .real = "$0 ? $1 : $2"},
    {"relu", .real = "relu($0)", .integer = "max($0, (i64)0)", .wide_unsigned = "$0"},
    {"sigmoid", .real = "sigmoid($0)"},
    {"tanh", .real = "tanh($0)"},
    /* These go by their attributes or their index. */
    {"complex_mul", .write = complex_product},
    {"full", .write = fill},
    {"arange", .write = count_up},
    {"cast", .write = cast},
    {"dropout", .write = dropout},
    {"dropout_share", .write = dropout},
};

static const pattern *find_pattern(const char *op) {
    for (size_t at = 0; at < COUNT_OF(patterns); at++) {
        if (strcmp(patterns[at].op, op) == 0) {
            return &patterns[at];
        }
    }
    return NULL;
}

bool has_expression(const char *op) {
    return find_pattern(op) != NULL;
}

bool has_expressions(const ferry_formula *formula) {
    bool known = true;
    for (size_t at = 0; known && at < formula->term_count; at++) {
        const char *op = formula->terms[at].op;
        known = !op || (find_pattern(op) && find_pattern(op)->real);
    }
    return known;
}

static const char *apply_pattern(zone *zone, const pattern *pattern, ferry_type type,
                                 const char *const *inputs) {
    bool integer = pattern->integer && type_is(type, TYPES_INTEGER | TYPES_BOOL);
    const char *letter = integer ? pattern->integer : pattern->real;
    letter = type == FERRY_U64 && pattern->wide_unsigned ? pattern->wide_unsigned : letter;
    const char *widening = integer && type != FERRY_U64 ? "(i64)" : "";
    gpu_text text = {.zone = zone};
    for (; *letter; letter++) {
        if (*letter == '$') {
            text_add(&text, "%s%s", widening, inputs[*++letter - '0']);
        } else {
            text_add(&text, "%c", *letter);
        }
    }
    return text_of(&text);
}

const char *node_expression(zone *zone, const ferry_node *node, const char *const *inputs,
                            const char *index) {
    const pattern *pattern = find_pattern(node->op);
    ferry_type type = value_type(node->outputs[0].type);
    const char *result = pattern->write
                             ? pattern->write(&(element){zone, node, inputs, index})
                             : apply_pattern(zone, pattern, node->inputs[0].type, inputs);
    return type == FERRY_C64 ? result : text_format(zone, "(%s)(%s)", kernel_type(type), result);
}

const char *term_expression(zone *zone, const ferry_formula_term *term, const char *const *terms) {
    if (!term->op) {
        return real_literal(zone, term->number);
    }
    const char *inputs[] = {terms[term->operands[0]], terms[term->operands[1]],
                            terms[term->operands[2]]};
    return apply_pattern(zone, find_pattern(term->op), FERRY_F32, inputs);
}

const char *define_combination(zone *zone, const char *op, ferry_type type) {
    const char *const inputs[] = {"(a)", "(b)", ""};
    return text_format(zone, "T %s\nCOMBINE(a, b) (T)(%s)\n", kernel_type(type),
                       apply_pattern(zone, find_pattern(op), type, inputs));
}

const char *define_search(zone *zone, ferry_type type, bool greatest) {
    return text_format(zone, "T %s\nBEATS(a, b) ((a) %s (b)%s)\n", kernel_type(type),
                       greatest ? ">" : "<",
                       type == FERRY_F32 ? " || (isnan(a) && !isnan(b))" : "");
}

const char *define_extreme(zone *zone, ferry_type type, bool greatest) {
    if (type == FERRY_F32) {
        return greatest ? "START (-INFINITE)\n" : "START INFINITE\n";
    }
    static const int64_t lowest[FERRY_C64] = {[FERRY_I64] = INT64_MIN,
                                              [FERRY_I32] = INT32_MIN,
                                              [FERRY_I16] = INT16_MIN,
                                              [FERRY_I8] = INT8_MIN};
    uint64_t least = (uint64_t)lowest[type];
    uint64_t most = type == FERRY_BOOL ? 1 : ~least;
    return text_format(zone, "START (T)%s\n", integer_literal(zone, greatest ? least : most));
}
