/* Runs a formula's instructions on one block of elements after another. The accumulator is a whole
 * block in registers, which spreads the cost of decoding an instruction over several vectors. */
#ifndef FERRY_KERNELS_CPU_GENERIC_FORMULA_H
#define FERRY_KERNELS_CPU_GENERIC_FORMULA_H

#include "kernels/cpu/generic/vector.h"

enum {
    BLOCK_VECTORS = 8,
    BLOCK_FLOATS = BLOCK_VECTORS * LANES
};

/* Either a whole block, or one vector of which `left` lanes may be touched. */
typedef struct formula_block {
    const float *scalars;
    float *const *places;
    int width;
    int64_t left;
} formula_block;

#define FOR_EACH_VECTOR(at, block) UNROLL for (int64_t at = 0; (at) < (block).width; (at)++)

INLINE vec truth(vec_mask holds) {
    return (vec)(holds & (vec_mask)vec_set(1));
}

INLINE vec operate(const simd_opcode opcode, vec x, vec a, vec b) {
    switch (opcode) {
    case SIMD_LOAD:
        return a;
    case SIMD_NEG:
        return -x;
    case SIMD_SQRT:
        return vec_sqrt(x);
    case SIMD_ADD:
        return x + a;
    case SIMD_SUB:
        return x - a;
    case SIMD_SUB_FROM:
        return a - x;
    case SIMD_MUL:
        return x * a;
    case SIMD_DIV:
        return x / a;
    case SIMD_DIV_INTO:
        return a / x;
    case SIMD_EQUAL:
        return truth(x == a);
    case SIMD_LESS:
        return truth(x < a);
    case SIMD_LESS_EQUAL:
        return truth(x <= a);
    case SIMD_WHERE:
        return vec_select(x != 0, a, b);
    case SIMD_MUL_ADD:
        return vec_fma(x, a, b);
    case SIMD_MUL_SUB_FROM:
        return vec_fma(-x, a, b);
    case SIMD_ADD_PRODUCT:
        return vec_fma(a, b, x);
    case SIMD_SUB_PRODUCT:
        return vec_fma(-a, b, x);
    default:
        return x;
    }
}

INLINE const float *operand_of(formula_block block, uint8_t operand, bool scalar) {
    return scalar ? &block.scalars[operand] : block.places[operand];
}

/* `code` is a constant, so each use compiles to the few loads and operations that it needs. */
INLINE vec execute(const int code, vec x, const float *a, const float *b, int64_t at,
                   int64_t left) {
    if (code == SIMD_CODE(STORE, 0)) {
        vec_store((float *)a + at, x, left);
    }
    return operate((simd_opcode)(code / SIMD_VARIANTS), x,
                   code & SIMD_SCALAR_A ? vec_set(*a) : vec_load(a + at, left),
                   code & SIMD_SCALAR_B ? vec_set(*b) : vec_load(b + at, left));
}

/* ---- Any instructions ---- */

INLINE void execute_on_block(formula_block block, const simd_instruction *instruction,
                             const int code, vec *x) {
    const float *a = operand_of(block, instruction->a, code & SIMD_SCALAR_A);
    const float *b = operand_of(block, instruction->b, code & SIMD_SCALAR_B);
    FOR_EACH_VECTOR(at, block) {
        x[at] = execute(code, x[at], a, b, at * LANES, block.left);
    }
}

INLINE void call_on_block(formula_block block, const simd_instruction *instruction, vec *x) {
    static const ferry_operand floats[MAX_ROW_INPUTS] = {
        {.type = FERRY_F32}, {.type = FERRY_F32}, {.type = FERRY_F32}};
    static const ferry_node node = {.inputs = floats, .outputs = floats};
    vec result[BLOCK_VECTORS];
    FOR_EACH_VECTOR(at, block) {
        result[at] = x[at];
    }
    instruction->kernel(&(kernel_row){
        .node = &node,
        .inputs = {result, block.places[instruction->a], block.places[instruction->b]},
        .output = result,
        .count = block.width * block.left});
    FOR_EACH_VECTOR(at, block) {
        x[at] = result[at];
    }
}

#define VARIANT(opcode, scalars)                                                                   \
    case (opcode)*SIMD_VARIANTS + (scalars):                                                       \
        execute_on_block(block, instruction, (opcode)*SIMD_VARIANTS + (scalars), x);               \
        break
#define WITH_A(opcode)                                                                             \
    VARIANT(opcode, 0);                                                                            \
    VARIANT(opcode, SIMD_SCALAR_A)
#define WITH_A_AND_B(opcode)                                                                       \
    WITH_A(opcode);                                                                                \
    VARIANT(opcode, SIMD_SCALAR_B);                                                                \
    VARIANT(opcode, SIMD_SCALAR_A | SIMD_SCALAR_B)

INLINE void evaluate_block(const simd_instruction *instruction, formula_block block) {
    for (vec x[BLOCK_VECTORS] = {0};; instruction++) {
        switch (instruction->code) {
            WITH_A(SIMD_LOAD);
            VARIANT(SIMD_NEG, 0);
            VARIANT(SIMD_SQRT, 0);
            WITH_A(SIMD_ADD);
            WITH_A(SIMD_SUB);
            WITH_A(SIMD_SUB_FROM);
            WITH_A(SIMD_MUL);
            WITH_A(SIMD_DIV);
            WITH_A(SIMD_DIV_INTO);
            WITH_A(SIMD_EQUAL);
            WITH_A(SIMD_LESS);
            WITH_A(SIMD_LESS_EQUAL);
            WITH_A_AND_B(SIMD_WHERE);
            WITH_A_AND_B(SIMD_MUL_ADD);
            WITH_A_AND_B(SIMD_MUL_SUB_FROM);
            WITH_A_AND_B(SIMD_ADD_PRODUCT);
            WITH_A_AND_B(SIMD_SUB_PRODUCT);
            VARIANT(SIMD_STORE, 0);
        case SIMD_CODE(CALL, 0):
            call_on_block(block, instruction, x);
            break;
        case SIMD_CODE(END, 0):
            return;
        default:
            __builtin_unreachable();
        }
    }
}

/* ---- Common instructions ----
 * Decoding makes an update in cache take up to half as long again. So the codes that the most used
 * optimizers compile to are also unrolled here, by the same `execute`, hence to the same bits. */

#define SCALE SIMD_CODE(LOAD, 0), SIMD_CODE(MUL, 1)
#define SCALE_AND_ADD SIMD_CODE(LOAD, 0), SIMD_CODE(MUL_ADD, 1), SIMD_CODE(STORE, 0)
#define BLEND SIMD_CODE(ADD_PRODUCT, 1), SIMD_CODE(STORE, 0)
#define DESCEND SIMD_CODE(MUL_SUB_FROM, 1), SIMD_CODE(STORE, 0), SIMD_CODE(END, 0)
#define ADAPT                                                                                      \
    SIMD_CODE(LOAD, 0), SIMD_CODE(MUL, 0), SIMD_CODE(MUL, 1), BLEND, SIMD_CODE(SQRT, 0),           \
        SIMD_CODE(MUL_ADD, 3), SIMD_CODE(DIV_INTO, 0), DESCEND

enum {
    MOST_CODES = 18
};

#define UNROLL_CODES _Pragma("GCC unroll 18")

/* None has more than one temporary. */
static const uint8_t precompiled[][MOST_CODES] = {
    {SIMD_CODE(LOAD, 0), DESCEND},
    {SIMD_CODE(LOAD, 0), SIMD_CODE(MUL_ADD, 1), DESCEND},
    {SCALE_AND_ADD, DESCEND},
    {SIMD_CODE(LOAD, 0), SIMD_CODE(MUL_ADD, 1), SIMD_CODE(ADD_PRODUCT, 2), SIMD_CODE(STORE, 0),
     DESCEND},
    {SCALE, BLEND, ADAPT},
    {SCALE_AND_ADD, SIMD_CODE(MUL, 1), BLEND, ADAPT},
    {SCALE, SIMD_CODE(STORE, 0), SCALE, BLEND, ADAPT},
};

static size_t find_precompiled(const simd_instruction *instructions) {
    for (size_t index = 0; index < sizeof precompiled / sizeof *precompiled; index++) {
        for (size_t at = 0; precompiled[index][at] == instructions[at].code; at++) {
            if (instructions[at].code == SIMD_CODE(END, 0)) {
                return 1 + index;
            }
        }
    }
    return 0;
}

INLINE void run_precompiled(const uint8_t *codes, const simd_instruction *instructions,
                            formula_block block, int64_t count) {
    const float *operands[MOST_CODES][2] = {{0}};
    float scalars[MOST_CODES][2]; /* copies, which no store can change */
    UNROLL_CODES for (int step = 0; step < MOST_CODES; step++) {
        UNROLL for (int side = 0; side < 2; side++) {
            uint8_t operand = !codes[step] ? 0 : side ? instructions[step].b : instructions[step].a;
            bool scalar = codes[step] & SIMD_SCALAR_A << side;
            scalars[step][side] = scalar ? block.scalars[operand] : 0;
            operands[step][side] = scalar ? &scalars[step][side] : block.places[operand];
        }
    }
    for (int64_t at = 0; at < count; at += LANES) {
        vec x = {0};
        UNROLL_CODES for (int step = 0; step < MOST_CODES; step++) {
            x = codes[step]
                    ? execute(codes[step], x, operands[step][0], operands[step][1], at, count - at)
                    : x;
        }
    }
}

/* ---- The kernel ---- */

INLINE void advance_arrays(float **places, int64_t count) {
    UNROLL for (int at = 0; at < SIMD_ARRAYS; at++) {
        places[at] += count;
    }
}

static void evaluate_formula(const simd_formula *formula, const float *scalars,
                             float *places[SIMD_PLACES], int64_t count) {
    vec temporaries[(SIMD_PLACES - SIMD_ARRAYS) * BLOCK_VECTORS];
    for (size_t at = 0; at < formula->temporary_count; at++) {
        places[SIMD_ARRAYS + at] = (float *)temporaries + at * BLOCK_FLOATS;
    }
    /* The one temporary of a precompiled loop has all the room. */
    for (int64_t run; formula->precompiled && count > 0; count -= run) {
        run = at_most(count, sizeof temporaries / (sizeof(float)));
        UNROLL for (size_t index = 0; index < sizeof precompiled / sizeof *precompiled; index++) {
            if (formula->precompiled == 1 + index) {
                run_precompiled(precompiled[index], formula->instructions,
                                (formula_block){scalars, .places = places}, run);
            }
        }
        advance_arrays(places, run);
    }
    for (; count >= BLOCK_FLOATS; count -= BLOCK_FLOATS) {
        evaluate_block(formula->instructions,
                       (formula_block){scalars, places, BLOCK_VECTORS, LANES});
        advance_arrays(places, BLOCK_FLOATS);
    }
    for (; count > 0; count -= LANES) {
        evaluate_block(formula->instructions,
                       (formula_block){scalars, places, 1, at_most(count, LANES)});
        advance_arrays(places, at_most(count, LANES));
    }
}

#endif
