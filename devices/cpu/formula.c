#include "devices/cpu/formula.h"

#include "kernels/reference/reference.h"

enum {
    REFERENCE_WORK = 32 /* for one element of a reference kernel */
};

_Static_assert(MAX_UPDATE_INPUTS + MAX_OP_OUTPUTS <= SIMD_ARRAYS, "each operand has an array");

static const simd_row *find_row(const simd_kernels *simd, const char *op, ferry_type input,
                                ferry_type output) {
    for (const simd_row *row = simd->rows; row->op; row++) {
        if (row->input == input && row->output == output && strcmp(row->op, op) == 0) {
            return row;
        }
    }
    return NULL;
}

/* ---- Choosing instructions ---- */

/* What a term becomes. It has an opcode for each operand that may be the one in the accumulator,
 * and SIMD_CALL for each later one that may not. */
typedef struct operation {
    simd_opcode opcodes[MAX_ROW_INPUTS];
    uint8_t operands[MAX_ROW_INPUTS];
    size_t operand_count;
    bool chained; /* its first operand is already in the accumulator */
} operation;

typedef struct compiler {
    const simd_kernels *simd;
    const op_descriptor *op;
    const formula *formula;
    size_t uses[FERRY_MAX_TERMS];
    bool contracted[FERRY_MAX_TERMS]; /* a product that its one reader computes */
    operation operations[FERRY_MAX_TERMS];
    size_t loads[FERRY_MAX_TERMS]; /* the last term that reads each from memory, or 0 */
    uint8_t places[FERRY_MAX_TERMS];
    VECTOR(simd_instruction) instructions;
    size_t temporary_count;
    zone *zone;
    double work;
} compiler;

static bool contracts(const compiler *compiler, uint8_t term) {
    const op_descriptor *op = compiler->formula->ops[term];
    return op && op->row == reference_mul && compiler->uses[term] == 1 &&
           !compiler->formula->plain.terms[term].uniform;
}

/* a * b + c, c + a * b and c - a * b are rounded once. */
static operation operation_of(compiler *compiler, size_t index) {
    static const struct {
        row_kernel row;
        simd_opcode first, second;
    } opcodes[] = {{reference_add, SIMD_ADD, SIMD_ADD},
                   {reference_sub, SIMD_SUB, SIMD_SUB_FROM},
                   {reference_mul, SIMD_MUL, SIMD_MUL},
                   {reference_div, SIMD_DIV, SIMD_DIV_INTO},
                   {reference_neg, SIMD_NEG, SIMD_CALL},
                   {reference_sqrt, SIMD_SQRT, SIMD_CALL},
                   {reference_equal, SIMD_EQUAL, SIMD_EQUAL},
                   {reference_less, SIMD_LESS, SIMD_CALL},
                   {reference_less_equal, SIMD_LESS_EQUAL, SIMD_CALL},
                   {reference_where, SIMD_WHERE, SIMD_CALL}};
    const ferry_formula_term *terms = compiler->formula->plain.terms;
    const uint8_t *of = terms[index].operands;
    row_kernel row = compiler->formula->ops[index]->row;
    bool adds = row == reference_add;
    for (size_t side = !adds; (adds || row == reference_sub) && side < 2; side++) {
        if (contracts(compiler, of[side])) {
            const uint8_t *factors = terms[of[side]].operands;
            simd_opcode scaling = adds ? SIMD_MUL_ADD : SIMD_MUL_SUB_FROM;
            compiler->contracted[of[side]] = true;
            return (operation){{scaling, scaling, adds ? SIMD_ADD_PRODUCT : SIMD_SUB_PRODUCT},
                               {factors[0], factors[1], of[1 - side]},
                               .operand_count = 3};
        }
    }
    operation plain = {
        {SIMD_CALL}, {of[0], of[1], of[2]}, .operand_count = terms[index].operand_count};
    for (size_t at = 0; at < COUNT_OF(opcodes); at++) {
        if (opcodes[at].row == row) {
            plain.opcodes[0] = opcodes[at].first;
            plain.opcodes[1] = opcodes[at].second;
        }
    }
    return plain;
}

/* Brings `held`, the term in the accumulator, to the front of the operands if it can be there. */
static void chain(operation *operation, size_t held) {
    uint8_t *operands = operation->operands;
    for (size_t at = operation->operand_count; at-- > 1 && operands[0] != held;) {
        if (operands[at] == held && operation->opcodes[at] != SIMD_CALL) {
            memmove(operands + 1, operands, at);
            operands[0] = (uint8_t)held;
            operation->opcodes[0] = operation->opcodes[at];
        }
    }
    /* The call of a kernel with more operands may first need the accumulator for those. */
    operation->chained = operands[0] == held &&
                         (operation->opcodes[0] != SIMD_CALL || operation->operand_count == 1);
}

static void choose_operations(compiler *compiler) {
    const ferry_formula *plain = &compiler->formula->plain;
    for (size_t index = 0; index < plain->term_count; index++) {
        for (size_t at = 0; at < plain->terms[index].operand_count; at++) {
            compiler->uses[plain->terms[index].operands[at]]++;
        }
    }
    for (size_t at = 0; at <= compiler->op->extra_outputs; at++) {
        compiler->uses[plain->outputs[at]]++;
    }
    /* From the last, so that a product is known to be contracted when its turn comes. */
    for (size_t index = plain->term_count; index-- > compiler->op->input_count;) {
        if (!plain->terms[index].uniform && !compiler->contracted[index]) {
            compiler->operations[index] = operation_of(compiler, index);
        }
    }
    for (size_t index = 0, held = SIZE_MAX; index < plain->term_count; index++) {
        operation *operation = &compiler->operations[index];
        chain(operation, held);
        for (size_t at = operation->chained; at < operation->operand_count; at++) {
            compiler->loads[operation->operands[at]] = index;
        }
        held = operation->operand_count ? index : held;
    }
}

/* ---- Writing instructions ---- */

/* `terms` are its operands a and b. */
static void emit(compiler *compiler, simd_opcode opcode, const uint8_t *terms, size_t count,
                 row_kernel kernel) {
    uint8_t operands[2] = {0};
    unsigned code = opcode * SIMD_VARIANTS;
    for (size_t at = 0; at < count; at++) {
        bool scalar =
            opcode != SIMD_STORE && !kernel && compiler->formula->plain.terms[terms[at]].uniform;
        operands[at] = scalar ? terms[at] : compiler->places[terms[at]];
        code |= scalar ? (unsigned)SIMD_SCALAR_A << at : 0U;
    }
    (void)VECTOR_PUSH(compiler->zone, &compiler->instructions,
                      (simd_instruction){(uint8_t)code, operands[0], operands[1], kernel});
    compiler->work += 0.3;
}

static void store(compiler *compiler, uint8_t term, size_t place) {
    compiler->places[term] = (uint8_t)place;
    emit(compiler, SIMD_STORE, &term, 1, NULL);
}

static void store_temporary(compiler *compiler, uint8_t term) {
    store(compiler, term, SIMD_ARRAYS + compiler->temporary_count++);
}

/* A row kernel takes no scalars, so any that follow the first operand are repeated in memory. */
static row_kernel prepare_call(compiler *compiler, uint8_t index) {
    const operation *operation = &compiler->operations[index];
    for (size_t at = 1; at < operation->operand_count; at++) {
        const uint8_t *term = &operation->operands[at];
        if (compiler->formula->plain.terms[*term].uniform && !compiler->places[*term]) {
            emit(compiler, SIMD_LOAD, term, 1, NULL);
            store_temporary(compiler, *term);
        }
    }
    const op_descriptor *op = compiler->formula->ops[index];
    const simd_row *tuned = find_row(compiler->simd, op->name, FERRY_F32, FERRY_F32);
    compiler->work += tuned ? tuned->work : REFERENCE_WORK;
    return tuned ? tuned->kernel : op->row;
}

/* An output goes straight to its array, unless that may hold an input which is still needed. */
static void write_term(compiler *compiler, uint8_t index) {
    const op_descriptor *op = compiler->op;
    const operation *operation = &compiler->operations[index];
    simd_opcode opcode = operation->opcodes[0];
    row_kernel kernel = opcode == SIMD_CALL ? prepare_call(compiler, index) : NULL;
    if (!operation->chained) {
        emit(compiler, SIMD_LOAD, operation->operands, 1, NULL);
    }
    emit(compiler, opcode, operation->operands + 1, operation->operand_count - 1, kernel);
    const uint8_t *outputs = compiler->formula->plain.outputs;
    const uint8_t *output = memchr(outputs, index, op->extra_outputs + 1);
    size_t taken = output ? op->overwrites[output - outputs] : 0;
    if (output && (!taken || compiler->loads[taken - 1] <= index)) {
        store(compiler, index, op->input_count + (size_t)(output - outputs));
    } else if (output || compiler->loads[index]) {
        store_temporary(compiler, index);
    }
}

static void compile(compiler *compiler) {
    const ferry_formula *plain = &compiler->formula->plain;
    size_t inputs = compiler->op->input_count;
    choose_operations(compiler);
    for (uint8_t index = 0; index < plain->term_count; index++) {
        if (compiler->operations[index].operand_count) {
            write_term(compiler, index);
        } else if (index < inputs && !plain->terms[index].uniform) {
            compiler->places[index] = index;
        }
    }
    for (size_t at = 0; at <= compiler->op->extra_outputs; at++) {
        if (compiler->places[plain->outputs[at]] != inputs + at) {
            emit(compiler, SIMD_LOAD, &plain->outputs[at], 1, NULL);
            store(compiler, plain->outputs[at], inputs + at);
        }
    }
    emit(compiler, SIMD_END, NULL, 0, NULL);
}

void cpu_formula_scalars(const formula *formula, const kernel_call *call, float *scalars) {
    double values[FERRY_MAX_TERMS];
    formula_uniforms(formula, call, values);
    for (size_t index = 0; index < formula->plain.term_count; index++) {
        scalars[index] = formula->plain.terms[index].uniform ? (float)values[index] : 0;
    }
}

const cpu_formula *cpu_formula_for(zone *zone, const simd_kernels *simd, const op_descriptor *op,
                                   const ferry_node *node) {
    formula source;
    (void)formula_read(op, node->attributes, &source);
    compiler compiler = {simd, op, &source, .zone = zone, .work = 1};
    compile(&compiler);
    if (zone->failed) {
        return NULL;
    }
    const simd_instruction *instructions = compiler.instructions.items;
    cpu_formula made = {
        simd,
        .code = {instructions, compiler.temporary_count,
                 compiler.temporary_count < 2 ? simd->find_precompiled(instructions) : 0},
        .work = compiler.work};
    if (source.plain.update) {
        made.source = zone_copy(zone, &source, sizeof source);
    } else {
        float scalars[FERRY_MAX_TERMS];
        cpu_formula_scalars(&source, &(kernel_call){node, NULL}, scalars);
        made.scalars = zone_copy(zone, scalars, source.plain.term_count * sizeof *scalars);
    }
    return zone->failed ? NULL : zone_copy(zone, &made, sizeof made);
}

const cpu_formula *cpu_formula_shared(const cpu_planner *planner, const ferry_node *node) {
    const op_descriptor *op = op_of_node(node);
    struct key {
        uint64_t op;
        ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    } key = {.op = (uintptr_t)op};
    size_t count = op_attribute_count(op);
    for (size_t at = 0; at < count; at++) {
        memcpy(&key.attributes[at], &node->attributes[at], sizeof *key.attributes);
    }
    size_t size = offsetof(struct key, attributes) + count * sizeof *key.attributes;
    cpu_shared *shared = planner->shared;
    int32_t index = map_find(&shared->formula_keys, &key, size);
    if (index >= 0) {
        return shared->formulas.items[index];
    }
    zone *zone = planner->zone;
    const cpu_formula *made = cpu_formula_for(zone, planner->runtime->simd, op, node);
    const void *own = zone_copy(zone, &key, size);
    index = (int32_t)shared->formulas.count;
    return made && own && VECTOR_PUSH(zone, &shared->formulas, made) &&
                   map_put(zone, &shared->formula_keys, own, size, index)
               ? made
               : NULL;
}

/* ---- Elementwise nodes ---- */

static void run_row(const kernel_row *row) {
    const cpu_formula *plan = row->context;
    float *places[SIMD_PLACES];
    for (size_t at = 0; at < SIMD_ARRAYS; at++) {
        places[at] = at < row->node->input_count ? (float *)row->inputs[at] : row->output;
    }
    plan->simd->evaluate(&plan->code, plan->scalars, places, row->count);
}

cpu_row cpu_row_for(const cpu_planner *planner, const ferry_node *node) {
    const op_descriptor *op = op_of_node(node);
    ferry_type output = node->outputs[0].type;
    const simd_row *tuned = find_row(planner->runtime->simd, node->op,
                                     node->input_count ? node->inputs[0].type : output, output);
    if (tuned) {
        return (cpu_row){tuned->kernel, NULL, tuned->work};
    }
    if (!op->formula) {
        return (cpu_row){op->row, NULL, REFERENCE_WORK};
    }
    if (output == FERRY_F32) {
        const cpu_formula *plan = cpu_formula_shared(planner, node);
        return (cpu_row){run_row, plan, plan ? plan->work : 0};
    }
    formula source;
    (void)formula_read(op, node->attributes, &source);
    return (cpu_row){formula_row, zone_copy(planner->zone, &source, sizeof source), REFERENCE_WORK};
}
