#include "devices/gpu/expressions.h"

#include "base/attributes.h"
#include "base/element.h"
#include "devices/gpu/source.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* In a pattern, $N is input N and #N is attribute N. */
typedef struct formula {
    const char *op;
    const char *real;    /* for f32, and for any type that has no pattern of its own */
    const char *integer; /* its inputs are widened to i64, unless they are u64 */
    const char *wide_unsigned;
} formula;

static const formula formulas[] = {
    {"copy", "$0", NULL, NULL},
    {"add", "$0 + $1", "(u64)$0 + (u64)$1", NULL},
    {"sub", "$0 - $1", "(u64)$0 - (u64)$1", NULL},
    {"mul", "$0 * $1", "(u64)$0 * (u64)$1", NULL},
    {"div", "$0 / $1", "integer_div($0, $1)", "$1 ? $0 / $1 : 0"},
    {"mod", "real_mod($0, $1)", "integer_mod($0, $1)", "$1 ? $0 % $1 : 0"},
    {"fmod", "fmod($0, $1)", "integer_fmod($0, $1)", "$1 ? $0 % $1 : 0"},
    {"pow", "pow($0, $1)", "integer_pow($0, $1)", "unsigned_pow($0, $1)"},
    {"maximum", "real_maximum($0, $1)", "$0 < $1 ? $1 : $0", NULL},
    {"minimum", "real_minimum($0, $1)", "$1 < $0 ? $1 : $0", NULL},
    {"clamp", "real_minimum(real_maximum($0, $1), $2)", "min(max($0, $1), $2)", NULL},
    {"neg", "-$0", "0 - (u64)$0", NULL},
    {"abs", "fabs($0)", "abs($0)", "$0"},
    {"sign", "$0 > 0 ? 1.0f : $0 < 0 ? -1.0f : 0.0f", "($0 > 0) - ($0 < 0)", NULL},
    {"floor", "floor($0)", NULL, NULL},
    {"ceil", "ceil($0)", NULL, NULL},
    {"round", "rint($0)", NULL, NULL},
    {"exp", "exp($0)", NULL, NULL},
    {"expm1", "expm1($0)", NULL, NULL},
    {"log", "log($0)", NULL, NULL},
    {"log1p", "log1p($0)", NULL, NULL},
    {"sqrt", "sqrt($0)", NULL, NULL},
    {"rsqrt", "rsqrt($0)", NULL, NULL},
    {"sin", "sin($0)", NULL, NULL},
    {"cos", "cos($0)", NULL, NULL},
    {"erf", "erf($0)", NULL, NULL},
    {"erfc", "erfc($0)", NULL, NULL},
    {"asin", "asin($0)", NULL, NULL},
    {"acos", "acos($0)", NULL, NULL},
    {"atan", "atan($0)", NULL, NULL},
    {"asinh", "asinh($0)", NULL, NULL},
    {"acosh", "acosh($0)", NULL, NULL},
    {"atanh", "atanh($0)", NULL, NULL},
    {"equal", "$0 == $1", NULL, NULL},
    {"not_equal", "$0 != $1", NULL, NULL},
    {"less", "$0 < $1", NULL, NULL},
    {"less_equal", "$0 <= $1", NULL, NULL},
    {"logical_and", "$0 && $1", NULL, NULL},
    {"logical_or", "$0 || $1", NULL, NULL},
    {"logical_not", "!$0", NULL, NULL},
    {"where", "$0 ? $1 : $2", NULL, NULL},
    {"relu", "relu($0)", "max($0, (i64)0)", "$0"},
    {"relu_grad", "$1 <= 0 ? 0.0f : $0", NULL, NULL},
    {"leaky_relu", "$0 > 0 ? $0 : $0 * #0", NULL, NULL},
    {"leaky_relu_grad", "$1 > 0 ? $0 : $0 * #0", NULL, NULL},
    {"sigmoid", "sigmoid($0)", NULL, NULL},
    {"sigmoid_grad", "$0 * $1 * (1 - $1)", NULL, NULL},
    {"tanh", "tanh($0)", NULL, NULL},
    {"tanh_grad", "$0 * ((1 - $1) * (1 + $1))", NULL, NULL},
    {"softplus", "relu($0) + soft_corner($0)", NULL, NULL},
    {"gelu", "$0 * gelu_cdf($0, #0)", NULL, NULL},
    {"gelu_grad", "$0 * gelu_slope($1, #0)", NULL, NULL},
    {"silu", "$0 * sigmoid($0)", NULL, NULL},
    {"silu_grad", "$0 * sigmoid($1) * (1 + $1 * sigmoid(-$1))", NULL, NULL},
    {"mse", "($0 - $1) * ($0 - $1)", NULL, NULL},
    {"bce", "relu($0) - $0 * $1 + soft_corner($0)", NULL, NULL},
    {"complex_mul", "complex_mul($0, $1, #0)", NULL, NULL},
    /* No one pattern fits these. */
    {.op = "full"},
    {.op = "arange"},
    {.op = "cast"},
    {.op = "dropout"},
    {.op = "dropout_share"},
};

static const formula *find_formula(const char *op) {
    for (size_t at = 0; at < COUNT_OF(formulas); at++) {
        if (strcmp(formulas[at].op, op) == 0) {
            return &formulas[at];
        }
    }
    return NULL;
}

bool is_elementwise(const char *op) {
    return find_formula(op) != NULL;
}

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

static const char *attribute_literal(zone *zone, const ferry_attribute *attribute) {
    return attribute->kind == FERRY_ATTRIBUTE_REAL ? real_literal(zone, attribute->real)
           : attribute->integer                    ? "1"
                                                   : "0";
}

static const char *apply_formula(zone *zone, const formula *formula, ferry_type type,
                                 const ferry_attribute *attributes, const char *const *inputs) {
    bool integer = formula->integer && type_is(type, TYPES_INTEGER | TYPES_BOOL);
    const char *pattern = integer ? formula->integer : formula->real;
    pattern = type == FERRY_U64 && formula->wide_unsigned ? formula->wide_unsigned : pattern;
    const char *widening = integer && type != FERRY_U64 ? "(i64)" : "";
    gpu_text text = {.zone = zone};
    for (; *pattern; pattern++) {
        if (*pattern == '$') {
            text_add(&text, "%s%s", widening, inputs[*++pattern - '0']);
        } else if (*pattern == '#' && attributes) {
            text_add(&text, "%s", attribute_literal(zone, &attributes[*++pattern - '0']));
        } else {
            text_add(&text, "%c", *pattern);
        }
    }
    return text_of(&text);
}

/* What, converted as C does it, gives `x` as a cast to `to` would. */
static const char *conversion(zone *zone, const char *x, ferry_type from, ferry_type to) {
    if (to == FERRY_BOOL) {
        return text_format(zone, "%s != 0", x);
    }
    if (from != FERRY_F32 || to == FERRY_F32) {
        return x;
    }
    return text_format(zone, "saturate_%s(%s, %zu)",
                       type_is(to, TYPES_SIGNED) ? "signed" : "unsigned", x,
                       8 * ferry_type_size(to));
}

static const char *fill(zone *zone, const ferry_node *node) {
    ferry_type type = node->outputs[0].type;
    if (type_is(type, TYPES_INTEGER | TYPES_BOOL)) {
        const char *number = integer_literal(zone, (uint64_t)INTEGER_OF(node, "integer"));
        return conversion(zone, number, FERRY_U64, type);
    }
    return real_literal(zone, REAL_OF(node, "real"));
}

static const char *dropout(zone *zone, const ferry_node *node, const char *const *inputs,
                           const char *index) {
    double probability = REAL_OF(node, "probability");
    const char *at = text_format(zone, "(u64)(%s)", index);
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

const char *node_expression(zone *zone, const ferry_node *node, const char *const *inputs,
                            const char *index) {
    const formula *formula = find_formula(node->op);
    ferry_type type = node->outputs[0].type;
    const char *result = NULL;
    if (formula->real) {
        result = apply_formula(zone, formula, node->inputs[0].type, node->attributes, inputs);
    } else if (strcmp(node->op, "full") == 0) {
        result = fill(zone, node);
    } else if (strcmp(node->op, "arange") == 0) {
        result = conversion(zone, index, FERRY_I32, type);
    } else if (strcmp(node->op, "cast") == 0) {
        result = conversion(zone, inputs[0], node->inputs[0].type, type);
    } else {
        result = dropout(zone, node, inputs, index);
    }
    return type == FERRY_C64 ? result : text_format(zone, "(%s)(%s)", kernel_type(type), result);
}

const char *define_combination(zone *zone, const char *op, ferry_type type) {
    const char *const inputs[] = {"(a)", "(b)", ""};
    return text_format(zone, "T %s\nCOMBINE(a, b) (T)(%s)\n", kernel_type(type),
                       apply_formula(zone, find_formula(op), type, NULL, inputs));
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
