/* Sources, casts, arithmetic, functions and logic. */
#include "devices/ort/ops/ops.h"

#include <math.h>

static ort_value copy(const ort_call *call) {
    return call->inputs[0];
}

static ort_value full(const ort_call *call) {
    return type_is(call->type, TYPES_FLOAT)
               ? ort_real(call->model, call->type, REAL_OF(call, "real"))
               : ort_integer(call->model, call->type, INTEGER_OF(call, "integer"));
}

static ort_value arange(const ort_call *call) {
    return ort_sequence(call->model, call->type, call->shape.dims[0], 0, 1);
}

/* ONNX leaves open what becomes of a NaN, or of a float outside an integer type's range. */
static ort_value cast(const ort_call *call) {
    ort_model *model = call->model;
    ort_value x = call->inputs[0];
    if (type_is(x.type, TYPES_FLOAT) && call->type == FERRY_BOOL) {
        return ort_unary(model, "Not", ort_compare(model, "Equal", x, ort_real(model, x.type, 0)));
    }
    if (!type_is(x.type, TYPES_FLOAT) || !type_is(call->type, TYPES_INTEGER)) {
        return x;
    }
    bool is_signed = type_is(call->type, TYPES_SIGNED);
    double end = ldexp(1, 8 * (int)ferry_type_size(call->type) - is_signed);
    ort_value high = ort_compare(model, "GreaterOrEqual", x, ort_real(model, x.type, end));
    ort_value low =
        ort_compare(model, "LessOrEqual", x, ort_real(model, x.type, is_signed ? -end : 0));
    ort_value result = ort_cast(model, x, call->type);
    result = ort_where(model, high, ort_real(model, call->type, INFINITY), result);
    result = ort_where(model, low, ort_real(model, call->type, -INFINITY), result);
    return ort_where(model, ort_is_nan(model, x), ort_integer(model, call->type, 0), result);
}

/* ---- Dropout ---- */

static ort_value word(ort_model *model, uint64_t bits) {
    return ort_integer(model, FERRY_U64, (int64_t)bits);
}

static ort_value shift_right(ort_model *model, ort_value x, uint64_t bits) {
    ort_value shifted = ort_binary(model, "BitShift", x, word(model, bits));
    ort_set_text(model, "direction", "RIGHT");
    return shifted;
}

static ort_value fold(ort_model *model, ort_value x, uint64_t bits) {
    return ort_binary(model, "BitwiseXor", x, shift_right(model, x, bits));
}

/* Output `index`, from 0, of SplitMix64. */
static ort_value split_mix(ort_model *model, ort_value seed, ort_value index) {
    ort_value z = ort_binary(model, "Add", ort_cast(model, index, FERRY_U64), word(model, 1));
    z = ort_binary(model, "Mul", z, word(model, UINT64_C(0x9e3779b97f4a7c15)));
    z = fold(model, ort_binary(model, "Add", z, seed), 30);
    z = fold(model, ort_binary(model, "Mul", z, word(model, UINT64_C(0xbf58476d1ce4e5b9))), 27);
    return fold(model, ort_binary(model, "Mul", z, word(model, UINT64_C(0x94d049bb133111eb))), 31);
}

/* Each element's index in the tensor that a share was cut from. */
static ort_value dropout_positions(const ort_call *call) {
    ort_model *model = call->model;
    ferry_operand dense = operand_dense(call->type, &call->shape);
    ort_value own = ort_positions(model, &dense);
    if (call->node->input_count < 3) {
        return own;
    }
    ort_value length = ort_integer(model, FERRY_I64, INTEGER_OF(call, "length"));
    ort_value gap = ort_integer(model, FERRY_I64, INTEGER_OF(call, "gap"));
    ort_value skipped = ort_binary(model, "Mul", ort_binary(model, "Div", own, length), gap);
    return ort_binary(model, "Add", ort_binary(model, "Add", own, skipped), call->inputs[2]);
}

static ort_value dropout(const ort_call *call) {
    ort_model *model = call->model;
    double probability = REAL_OF(call, "probability");
    ort_value key = word(model, (uint64_t)INTEGER_OF(call, "key"));
    ort_value seed = split_mix(model, key, call->inputs[1]);
    ort_value draws = shift_right(model, split_mix(model, seed, dropout_positions(call)), 11);
    ort_value least = ort_real(model, FERRY_I64, ceil(ldexp(probability, 53)));
    ort_value kept = ort_compare(model, "GreaterOrEqual", ort_cast(model, draws, FERRY_I64), least);
    ort_value scale = ort_real(model, call->type, probability < 1 ? 1 / (1 - probability) : 0);
    ort_value factors = ort_binary(model, "Mul", ort_cast(model, kept, call->type), scale);
    return ort_binary(model, "Mul", call->inputs[0], factors);
}

/* ---- One ONNX op, or nearly ---- */

static ort_value unary(const ort_call *call) {
    return ort_unary(call->model, call->onnx, call->inputs[0]);
}

static ort_value connective(const ort_call *call) {
    return ort_binary(call->model, call->onnx, call->inputs[0], call->inputs[1]);
}

static ort_value binary(const ort_call *call) {
    ort_value a = ort_as_number(call->model, call->inputs[0]);
    return ort_binary(call->model, call->onnx, a, ort_as_number(call->model, call->inputs[1]));
}

static ort_value compare(const ort_call *call) {
    ort_value a = ort_as_number(call->model, call->inputs[0]);
    return ort_compare(call->model, call->onnx, a, ort_as_number(call->model, call->inputs[1]));
}

static ort_value not_equal(const ort_call *call) {
    return ort_unary(call->model, "Not", compare(call));
}

/* Qualcomm's compiler makes GreaterOrEqual of a Not after a Less, which is wrong for a NaN. */
static ort_value logical_not(const ort_call *call) {
    ort_model *model = call->model;
    return ort_compare(model, "Equal", ort_as_number(model, call->inputs[0]),
                       ort_integer(model, FERRY_I32, 0));
}

static ort_value where(const ort_call *call) {
    ort_value a = ort_as_number(call->model, call->inputs[1]);
    return ort_where(call->model, call->inputs[0], a, ort_as_number(call->model, call->inputs[2]));
}

/* ONNX's Sign keeps a NaN. */
static ort_value sign(const ort_call *call) {
    ort_model *model = call->model;
    ort_value x = call->inputs[0];
    ort_value zero = ort_integer(model, x.type, 0);
    ort_value above = ort_cast(model, ort_compare(model, "Less", zero, x), x.type);
    return ort_binary(model, "Sub", above,
                      ort_cast(model, ort_compare(model, "Less", x, zero), x.type));
}

const ort_rule ort_elementwise_rules[] = {{"copy", copy, NULL, RULE_BROADCASTS},
                                          {"full", full, NULL, RULE_BROADCASTS},
                                          {"arange", arange, NULL, 0},
                                          {"cast", cast, NULL, RULE_BROADCASTS},
                                          {"dropout", dropout, NULL, RULE_BROADCASTS},
                                          {"dropout_share", dropout, NULL, RULE_BROADCASTS},
                                          {"add", binary, "Add", RULE_BROADCASTS},
                                          {"sub", binary, "Sub", RULE_BROADCASTS},
                                          {"mul", binary, "Mul", RULE_BROADCASTS},
                                          {"div", binary, "Div", RULE_BROADCASTS | RULE_FLOATS},
                                          {"pow", binary, "Pow", RULE_BROADCASTS | RULE_FLOATS},
                                          {"maximum", binary, "Max", RULE_BROADCASTS},
                                          {"minimum", binary, "Min", RULE_BROADCASTS},
                                          {"neg", unary, "Neg", RULE_BROADCASTS},
                                          {"abs", unary, "Abs", RULE_BROADCASTS},
                                          {"sign", sign, NULL, RULE_BROADCASTS},
                                          {"floor", unary, "Floor", RULE_BROADCASTS},
                                          {"ceil", unary, "Ceil", RULE_BROADCASTS},
                                          {"round", unary, "Round", RULE_BROADCASTS},
                                          {"exp", unary, "Exp", RULE_BROADCASTS},
                                          {"log", unary, "Log", RULE_BROADCASTS},
                                          {"sqrt", unary, "Sqrt", RULE_BROADCASTS},
                                          {"sin", unary, "Sin", RULE_BROADCASTS},
                                          {"cos", unary, "Cos", RULE_BROADCASTS},
                                          {"erf", unary, "Erf", RULE_BROADCASTS},
                                          {"tanh", unary, "Tanh", RULE_BROADCASTS},
                                          {"sigmoid", unary, "Sigmoid", RULE_BROADCASTS},
                                          {"relu", unary, "Relu", RULE_BROADCASTS},
                                          {"equal", compare, "Equal", RULE_BROADCASTS},
                                          {"not_equal", not_equal, "Equal", RULE_BROADCASTS},
                                          {"less", compare, "Less", RULE_BROADCASTS},
                                          {"less_equal", compare, "LessOrEqual", RULE_BROADCASTS},
                                          {"logical_and", connective, "And", RULE_BROADCASTS},
                                          {"logical_or", connective, "Or", RULE_BROADCASTS},
                                          {"logical_not", logical_not, NULL, RULE_BROADCASTS},
                                          {"where", where, NULL, RULE_BROADCASTS},
                                          {0}};
