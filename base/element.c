#include "base/element.h"

#include <math.h>
#include <string.h>

/* A file may hold elements at any address. */
typedef double unaligned_double __attribute__((aligned(1)));
typedef float unaligned_float __attribute__((aligned(1)));
typedef int16_t unaligned_int16 __attribute__((aligned(1)));
typedef int32_t unaligned_int32 __attribute__((aligned(1)));
typedef int64_t unaligned_int64 __attribute__((aligned(1)));
typedef uint16_t unaligned_uint16 __attribute__((aligned(1)));
typedef uint32_t unaligned_uint32 __attribute__((aligned(1)));

const char *ferry_type_name(ferry_type type) {
    static const char *const names[] = {"f32", "f64", "f16", "bf16", "i64", "i32",  "i16",
                                        "i8",  "u64", "u32", "u16",  "u8",  "bool", "c64"};
    return ferry_type_size(type) ? names[type] : "an unknown type";
}

/* f16 and bf16 differ only in how many of their 15 low bits are the fraction. */
static int fraction_bits(ferry_type type) {
    return type == FERRY_F16 ? 10 : 7;
}

static double decode_half(uint16_t bits, int fraction) {
    int top = 0x7fff >> fraction;
    int exponent = (bits & 0x7fff) >> fraction;
    int mantissa = bits & ((1 << fraction) - 1);
    double magnitude = mantissa ? NAN : INFINITY;
    if (exponent != top) {
        magnitude = ldexp(exponent ? mantissa + (1 << fraction) : mantissa,
                          (exponent ? exponent : 1) - top / 2 - fraction);
    }
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t encode_half(double number, int fraction) {
    int top = 0x7fff >> fraction;
    int bias = top / 2;
    int sign = signbit(number) ? 0x8000 : 0;
    double magnitude = fabs(number);
    if (isnan(number) || magnitude >= ldexp(1, bias + 1)) {
        return (uint16_t)(sign | top << fraction | (isnan(number) ? 1 << (fraction - 1) : 0));
    }
    int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
    /* The mantissa's leading bit, and any carry from rounding, add into the exponent field. */
    int mantissa = (int)nearbyint(ldexp(magnitude, fraction - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction) + mantissa));
}

double type_clamp(ferry_type narrow, double number) {
    int fraction = fraction_bits(narrow);
    double largest = decode_half((uint16_t)((0x7fff >> fraction << fraction) - 1), fraction);
    return isfinite(number) ? fmax(-largest, fmin(number, largest)) : number;
}

static int64_t saturate(double number, ferry_type type) {
    int bits = (int)ferry_type_size(type) * 8;
    if (isnan(number) || !bits) {
        return 0;
    }
    if (type_is(type, TYPES_UNSIGNED)) {
        return number >= ldexp(1, bits) ? -1 : number <= 0 ? 0 : (int64_t)(uint64_t)number;
    }
    int64_t greatest = INT64_MAX >> (64 - bits);
    double limit = ldexp(1, bits - 1);
    return number >= limit ? greatest : number <= -limit ? -greatest - 1 : (int64_t)number;
}

static double float_at(ferry_type type, const void *data, int64_t index) {
    switch (type) {
    case FERRY_F32:
        return ((const unaligned_float *)data)[index];
    case FERRY_F64:
        return ((const unaligned_double *)data)[index];
    case FERRY_C64:
        return ((const unaligned_float *)data)[2 * index];
    default:
        return decode_half(((const unaligned_uint16 *)data)[index], fraction_bits(type));
    }
}

static void set_float(ferry_type type, void *data, int64_t index, double number) {
    switch (type) {
    case FERRY_F32:
        ((float *)data)[index] = (float)number;
        break;
    case FERRY_F64:
        ((double *)data)[index] = number;
        break;
    case FERRY_C64:
        ((float *)data)[2 * index] = (float)number;
        ((float *)data)[2 * index + 1] = 0;
        break;
    default:
        ((uint16_t *)data)[index] = encode_half(number, fraction_bits(type));
    }
}

int64_t element_integer(ferry_type type, const void *data, int64_t index) {
    switch (type) {
    case FERRY_I64:
    case FERRY_U64:
        return ((const unaligned_int64 *)data)[index];
    case FERRY_I32:
        return ((const unaligned_int32 *)data)[index];
    case FERRY_I16:
        return ((const unaligned_int16 *)data)[index];
    case FERRY_I8:
        return ((const int8_t *)data)[index];
    case FERRY_U32:
        return ((const unaligned_uint32 *)data)[index];
    case FERRY_U16:
        return ((const unaligned_uint16 *)data)[index];
    case FERRY_U8:
        return ((const uint8_t *)data)[index];
    case FERRY_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    default:
        return saturate(float_at(type, data, index), FERRY_I64);
    }
}

double element_real(ferry_type type, const void *data, int64_t index) {
    if (type_is(type, TYPES_FLOAT | TYPES_COMPLEX)) {
        return float_at(type, data, index);
    }
    int64_t number = element_integer(type, data, index);
    return type == FERRY_U64 ? (double)(uint64_t)number : (double)number;
}

void element_set_integer(ferry_type type, void *data, int64_t index, int64_t number) {
    if (type_is(type, TYPES_FLOAT | TYPES_COMPLEX)) {
        /* Straight to f32, since passing through a double would round twice. */
        set_float(type, data, index, type == FERRY_F32 ? (double)(float)number : (double)number);
    } else if (ferry_type_size(type) == 8) {
        ((int64_t *)data)[index] = number;
    } else if (ferry_type_size(type) == 4) {
        ((uint32_t *)data)[index] = (uint32_t)number;
    } else if (ferry_type_size(type) == 2) {
        ((uint16_t *)data)[index] = (uint16_t)number;
    } else {
        ((uint8_t *)data)[index] = type == FERRY_BOOL ? number != 0 : (uint8_t)number;
    }
}

void element_set_real(ferry_type type, void *data, int64_t index, double number) {
    if (type_is(type, TYPES_FLOAT | TYPES_COMPLEX)) {
        set_float(type, data, index, number);
    } else {
        element_set_integer(type, data, index,
                            type == FERRY_BOOL ? number != 0 : saturate(number, type));
    }
}

/* Training in a narrow type converts every weight and gradient at each step, so these work on
 * the bits. Their sums have normal operands and results, and so hold where denormals are flushed.
 */
typedef union float_bits {
    float number;
    uint32_t bits;
} float_bits;

enum {
    F16_SHIFT = 13,                /* fraction bits that f32 has beyond those of f16 */
    F16_REBIAS = (127 - 15) << 23, /* between the two exponents */
    F16_INFINITY = 0x7c00
};

static float widen_f16(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU;
    float_bits result = {.bits = (magnitude << F16_SHIFT) + F16_REBIAS};
    result.bits += magnitude >= F16_INFINITY ? F16_REBIAS : 0;
    result.number = magnitude < 0x400 ? (float)magnitude * 0x1p-24F : result.number;
    result.bits |= (half & 0x8000U) << 16;
    return result.number;
}

static uint16_t narrow_to_f16(float number) {
    float_bits given = {number};
    float_bits magnitude = {.bits = given.bits & 0x7fffffffU};
    uint32_t to_even = 0xfff + (magnitude.bits >> F16_SHIFT & 1);
    uint32_t normal = (magnitude.bits - F16_REBIAS + to_even) >> F16_SHIFT;
    /* Beside 0.5 an f32's last place is worth 2^-24, as is a subnormal f16's. */
    float_bits aligned = {magnitude.number + 0.5F};
    uint32_t half = magnitude.number < 0x1p-14F ? aligned.bits & 0x7ff : normal;
    half = half < F16_INFINITY ? half : F16_INFINITY;
    half |= magnitude.bits > 0x7f800000 ? 0x200 : 0;
    return (uint16_t)(half | (given.bits >> 16 & 0x8000));
}

static uint16_t narrow_to_bf16(float number) {
    uint32_t bits = (float_bits){number}.bits;
    bool nan = (bits & 0x7fffffffU) > 0x7f800000;
    return (uint16_t)(nan ? (bits >> 16 & 0x8000) | 0x7fc0
                          : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

void elements_convert(ferry_type to_type, void *to, ferry_type from_type, const void *from,
                      int64_t count) {
    if (to_type == from_type && count > 0) {
        memmove(to, from, (size_t)count * ferry_type_size(to_type));
        return;
    }
    if (to_type == FERRY_F32 && type_is(from_type, TYPES_NARROW)) {
        const unaligned_uint16 *narrow = from;
        for (int64_t index = 0; from_type == FERRY_F16 && index < count; index++) {
            ((float *)to)[index] = widen_f16(narrow[index]);
        }
        for (int64_t index = 0; from_type == FERRY_BF16 && index < count; index++) {
            ((float *)to)[index] = (float_bits){.bits = (uint32_t)narrow[index] << 16}.number;
        }
        return;
    }
    if (from_type == FERRY_F32 && type_is(to_type, TYPES_NARROW)) {
        uint16_t *narrow = to;
        for (int64_t index = 0; to_type == FERRY_F16 && index < count; index++) {
            narrow[index] = narrow_to_f16(((const unaligned_float *)from)[index]);
        }
        for (int64_t index = 0; to_type == FERRY_BF16 && index < count; index++) {
            narrow[index] = narrow_to_bf16(((const unaligned_float *)from)[index]);
        }
        return;
    }
    bool as_real = type_is(from_type, TYPES_FLOAT | TYPES_COMPLEX) ||
                   (from_type == FERRY_U64 && type_is(to_type, TYPES_FLOAT | TYPES_COMPLEX));
    for (int64_t index = 0; index < count; index++) {
        if (as_real) {
            element_set_real(to_type, to, index, element_real(from_type, from, index));
        } else {
            element_set_integer(to_type, to, index, element_integer(from_type, from, index));
        }
    }
}
