/* Arithmetic on single elements, with the meanings of kernels/reference. An integer travels as an
 * i64, and wraps to its own width when it is stored. */

/* Between a float and the types that it is stored in, rounding to the nearest even. They work on the
 * bits, so they need no extension and hold where denormals are flushed. */
#define from_f32(stored) (stored)
#define to_f32(number) (number)

FUNCTION float from_f16(f16 stored) {
    u32 magnitude = stored & 0x7fffu;
    u32 normal = (magnitude << 13) + (magnitude < 0x7c00u ? 0x38000000u : 0x70000000u);
    float number = magnitude < 0x400u ? (float)magnitude * FLOAT_OF_BITS(0x33800000u) : FLOAT_OF_BITS(normal);
    return FLOAT_OF_BITS(BITS_OF_FLOAT(number) | (stored & 0x8000u) << 16);
}

FUNCTION f16 to_f16(float number) {
    u32 magnitude = BITS_OF_FLOAT(number) & 0x7fffffffu;
    /* Beside 0.5 an f32's last place is worth 2^-24, as is a subnormal f16's. */
    u32 rounded = magnitude < 0x38800000u
                      ? BITS_OF_FLOAT(FLOAT_OF_BITS(magnitude) + 0.5f) & 0x7ffu
                      : (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
    rounded = magnitude > 0x7f800000u ? 0x7e00u : rounded < 0x7c00u ? rounded : 0x7c00u;
    return (f16)(rounded | (BITS_OF_FLOAT(number) >> 16 & 0x8000u));
}

FUNCTION float from_bf16(bf16 stored) {
    return FLOAT_OF_BITS((u32)stored << 16);
}

FUNCTION bf16 to_bf16(float number) {
    u32 bits = BITS_OF_FLOAT(number);
    return (bf16)(number != number ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16);
}

/* Unlike fmax and fmin, these let a NaN through. */
FUNCTION float real_maximum(float a, float b) {
    return a < b || b != b ? b : a;
}

FUNCTION float real_minimum(float a, float b) {
    return b < a || b != b ? b : a;
}

FUNCTION float real_mod(float a, float b) {
    float rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION float relu(float x) {
    return x < 0 ? 0.0f : x;
}

FUNCTION float sigmoid(float x) {
    return 1 / (1 + exp(-x));
}

FUNCTION c64 complex_mul(c64 a, c64 b, int conjugate) {
    float imaginary = conjugate ? -b.y : b.y;
    return COMPLEX(a.x * b.x - a.y * imaginary, a.y * b.x + a.x * imaginary);
}

/* ---- Integers ---- */

FUNCTION i64 integer_div(i64 a, i64 b) {
    return b == 0 ? 0 : b == -1 ? (i64)(0 - (u64)a) : a / b;
}

FUNCTION i64 integer_fmod(i64 a, i64 b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

FUNCTION i64 integer_mod(i64 a, i64 b) {
    i64 rest = integer_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

FUNCTION u64 unsigned_pow(u64 base, u64 exponent) {
    u64 power = 1;
    for (; exponent; exponent >>= 1) {
        power = exponent & 1 ? power * base : power;
        base *= base;
    }
    return power;
}

FUNCTION i64 integer_pow(i64 base, i64 exponent) {
    return exponent < 0 && base != 1 && base != -1 ? 0 : (i64)unsigned_pow(base, exponent);
}

/* Each cuts towards zero, to an integer of so many bits. */
FUNCTION i64 saturate_signed(float x, int bits) {
    u64 limit = (u64)1 << (bits - 1);
    if (fabs(x) < (float)limit) {
        return (i64)x;
    }
    return x != x ? 0 : x > 0 ? (i64)(limit - 1) : (i64)(0 - limit);
}

FUNCTION u64 saturate_unsigned(float x, int bits) {
    float limit = 2 * (float)((u64)1 << (bits - 1));
    return x >= limit ? ~(u64)0 : x > 0 ? (u64)x : 0;
}

/* As in base/random.h. */
FUNCTION u64 random_bits(u64 key, u64 index) {
    u64 bits = key + (index + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* `threshold` is the probability times 2^53, rounded up, so the mask is the CPU's to the bit. */
FUNCTION float dropout(float x, i64 step_count, u64 at, u64 key, u64 threshold, float gain) {
    u64 draw = random_bits(random_bits(key, (u64)step_count), at) >> 11;
    return x * (draw >= threshold ? gain : 0.0f);
}
