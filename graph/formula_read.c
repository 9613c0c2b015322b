/* From the text of a formula to its terms. */
#include "graph/formula.h"

#include "base/zone.h"
#include "graph/ops/rules.h"

#include <math.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_'"

typedef struct name {
    char text[24];
} name;

typedef struct reader {
    const op_descriptor *op;
    const ferry_attribute *attributes;
    formula *formula;
    const char *text;  /* what is left */
    const char *fault; /* where the first was found */
    struct {
        name name;
        uint8_t term;
    } known[FERRY_MAX_TERMS];
    size_t known_count;
} reader;

/* The rest of the text is dropped, so that every loop ends. Gives some term. */
static uint8_t fail(reader *reader) {
    reader->fault = reader->fault ? reader->fault : reader->text;
    reader->text = "";
    return 0;
}

/* ---- Terms ---- */

static bool is_number(const reader *reader, uint8_t term) {
    return term >= reader->op->input_count && !reader->formula->ops[term];
}

static bool same_term(const ferry_formula_term *a, const ferry_formula_term *b) {
    return a->op == b->op && a->number == b->number && signbit(a->number) == signbit(b->number) &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

/* Adds the term, or finds its equal. One whose operands are all numbers becomes a number. */
static uint8_t add_term(reader *reader, const op_descriptor *op, ferry_formula_term term) {
    formula *formula = reader->formula;
    ferry_formula_term *terms = formula->plain.terms;
    size_t index = formula->plain.term_count;
    if (index == FERRY_MAX_TERMS) {
        return fail(reader);
    }
    terms[index] = term;
    formula->ops[index] = op;
    double numbers[FERRY_MAX_TERMS];
    bool constant = op != NULL;
    for (size_t at = 0; at < term.operand_count; at++) {
        constant &= is_number(reader, term.operands[at]);
        numbers[term.operands[at]] = terms[term.operands[at]].number;
    }
    if (constant) {
        double number = formula_apply(formula, index, numbers);
        return add_term(reader, NULL, (ferry_formula_term){.number = number, .uniform = true});
    }
    for (size_t earlier = reader->op->input_count; earlier < index; earlier++) {
        if (same_term(&terms[earlier], &term)) {
            return (uint8_t)earlier;
        }
    }
    return (uint8_t)formula->plain.term_count++;
}

static uint8_t number(reader *reader, double value) {
    return add_term(reader, NULL, (ferry_formula_term){.number = value, .uniform = true});
}

/* Only the first operand of `where` is a condition. */
static uint8_t apply(reader *reader, const char *function, const uint8_t *operands, size_t count,
                     bool compares) {
    const op_descriptor *op = op_find(function);
    if (!op->row || op->input_count != count || op_attribute_count(op)) {
        return fail(reader);
    }
    ferry_formula_term term = {op->name, .operand_count = (uint8_t)count, .uniform = true,
                               .condition = compares};
    for (size_t at = 0; at < count; at++) {
        const ferry_formula_term *operand = &reader->formula->plain.terms[operands[at]];
        if (operand->condition != (at == 0 && !type_is(FERRY_F64, op->types))) {
            return fail(reader);
        }
        term.operands[at] = operands[at];
        term.uniform &= operand->uniform;
    }
    return add_term(reader, op, term);
}

static uint8_t combine(reader *reader, const char *function, uint8_t a, uint8_t b) {
    return apply(reader, function, (uint8_t[]){a, b}, 2, false);
}

/* ---- Words ---- */

static bool take(reader *reader, const char *sign) {
    reader->text += strspn(reader->text, " ");
    bool found = strncmp(reader->text, sign, strlen(sign)) == 0;
    reader->text += found ? strlen(sign) : 0;
    return found;
}

static void expect(reader *reader, const char *sign) {
    if (!take(reader, sign)) {
        (void)fail(reader);
    }
}

static name take_name(reader *reader) {
    name word = {""};
    reader->text += strspn(reader->text, " ");
    size_t length = strspn(reader->text, LETTERS);
    if (length < sizeof word.text) {
        memcpy(word.text, reader->text, length);
        reader->text += length;
    }
    return word;
}

/* Unlike strtod, it heeds no locale. Up to 15 digits are rounded just once. */
static double take_decimal(reader *reader) {
    double digits = 0, unit = 1;
    for (bool point = false; *reader->text && strchr("0123456789.", *reader->text);
         reader->text++) {
        unit *= point ? 10 : 1;
        point |= *reader->text == '.';
        digits = *reader->text == '.' ? digits : 10 * digits + (*reader->text - '0');
    }
    return digits / unit;
}

static void define(reader *reader, name word, uint8_t term) {
    if (!word.text[0] || reader->known_count == COUNT_OF(reader->known)) {
        (void)fail(reader);
        return;
    }
    reader->known[reader->known_count].name = word;
    reader->known[reader->known_count++].term = term;
}

static uint8_t look_up(reader *reader, const char *word) {
    for (size_t at = reader->known_count; at-- > 0;) {
        if (strcmp(reader->known[at].name.text, word) == 0) {
            return reader->known[at].term;
        }
    }
    for (size_t at = 0; at < op_attribute_count(reader->op); at++) {
        const ferry_attribute *attribute = &reader->attributes[at];
        if (strcmp(attribute->name, word) == 0) {
            bool real = attribute->kind == FERRY_ATTRIBUTE_REAL;
            return number(reader, real ? attribute->real : (double)attribute->integer);
        }
    }
    return strcmp(word, "pi") == 0 ? number(reader, M_PI) : fail(reader);
}

/* ---- Expressions, from the tightest binding to the loosest ---- */

static uint8_t read_choice(reader *reader);

/* Gives the number of expressions. */
static size_t read_list(reader *reader, uint8_t *terms, size_t room) {
    size_t count = 0;
    do {
        terms[count++] = read_choice(reader);
    } while (count < room && take(reader, ","));
    return count;
}

static uint8_t read_factor(reader *reader) {
    if (take(reader, "-")) {
        return apply(reader, "neg", (uint8_t[]){read_factor(reader)}, 1, false);
    }
    if (*reader->text >= '0' && *reader->text <= '9') {
        return number(reader, take_decimal(reader));
    }
    name word = take_name(reader);
    if (!take(reader, "(")) {
        return look_up(reader, word.text);
    }
    uint8_t operands[MAX_ROW_INPUTS];
    size_t count = read_list(reader, operands, word.text[0] ? COUNT_OF(operands) : 1);
    expect(reader, ")");
    if (!word.text[0]) {
        return operands[0];
    }
    const op_descriptor *op = op_find(word.text);
    return op && op->infer == infer_elementwise && type_is(FERRY_F64, op->types)
               ? apply(reader, word.text, operands, count, false)
               : fail(reader);
}

static uint8_t read_product(reader *reader) {
    uint8_t term = read_factor(reader);
    for (bool times; (times = take(reader, "*")) || take(reader, "/");) {
        term = combine(reader, times ? "mul" : "div", term, read_factor(reader));
    }
    return term;
}

static uint8_t read_sum(reader *reader) {
    uint8_t term = read_product(reader);
    for (bool plus; (plus = take(reader, "+")) || take(reader, "-");) {
        term = combine(reader, plus ? "add" : "sub", term, read_product(reader));
    }
    return term;
}

static uint8_t read_comparison(reader *reader) {
    static const char *const signs[][2] = {
        {"==", "equal"}, {"<=", "less_equal"}, {"<", "less"}, {">=", "less_equal"}, {">", "less"}};
    uint8_t left = read_sum(reader);
    for (size_t at = 0; at < COUNT_OF(signs); at++) {
        if (take(reader, signs[at][0])) {
            uint8_t sides[] = {left, read_sum(reader), left};
            return apply(reader, signs[at][1], sides + (signs[at][0][0] == '>'), 2, true);
        }
    }
    return left;
}

static uint8_t read_choice(reader *reader) {
    uint8_t operands[3] = {read_comparison(reader)};
    if (!take(reader, "?")) {
        return operands[0];
    }
    operands[1] = read_choice(reader);
    expect(reader, ":");
    operands[2] = read_choice(reader);
    return is_number(reader, operands[0])
               ? operands[reader->formula->plain.terms[operands[0]].number != 0 ? 1 : 2]
               : apply(reader, "where", operands, 3, false);
}

/* ---- The whole ---- */

static void read_inputs(reader *reader) {
    const op_descriptor *op = reader->op;
    ferry_formula *plain = &reader->formula->plain;
    plain->update = op->traits & OP_UPDATE;
    plain->term_count = op->input_count;
    for (size_t at = 0; at < op->input_count; at++) {
        /* An optimizer's scalars follow the parameter, its gradient and its slots. */
        plain->terms[at] =
            (ferry_formula_term){.uniform = plain->update && at >= 2 + op->extra_outputs};
        reader->formula->ops[at] = NULL;
        expect(reader, at ? "," : "(");
        define(reader, take_name(reader), (uint8_t)at);
    }
    expect(reader, ") ->");
}

/* Each output is a tensor of its own, computed by some op. */
static void read_outputs(reader *reader) {
    ferry_formula *plain = &reader->formula->plain;
    size_t count = read_list(reader, plain->outputs, COUNT_OF(plain->outputs));
    bool valid = count == reader->op->extra_outputs + 1 && !*reader->text;
    for (size_t at = 0; at < count; at++) {
        const ferry_formula_term *term = &plain->terms[plain->outputs[at]];
        valid &= term->op && !term->uniform && !term->condition &&
                 !memchr(plain->outputs, plain->outputs[at], at);
    }
    if (!valid) {
        (void)fail(reader);
    }
}

static void drop_unused_terms(const op_descriptor *op, formula *formula) {
    ferry_formula *plain = &formula->plain;
    bool used[FERRY_MAX_TERMS] = {false};
    uint8_t moved[FERRY_MAX_TERMS] = {0};
    for (size_t at = 0; at <= op->extra_outputs; at++) {
        used[plain->outputs[at]] = true;
    }
    for (size_t index = plain->term_count; index-- > 0;) {
        for (size_t at = 0; used[index] && at < plain->terms[index].operand_count; at++) {
            used[plain->terms[index].operands[at]] = true;
        }
    }
    uint8_t count = 0;
    for (size_t index = 0; index < plain->term_count; index++) {
        ferry_formula_term term = plain->terms[index];
        for (size_t at = 0; at < term.operand_count; at++) {
            term.operands[at] = moved[term.operands[at]];
        }
        plain->terms[count] = term;
        formula->ops[count] = formula->ops[index];
        moved[index] = count;
        count = used[index] || index < op->input_count ? count + 1 : count;
    }
    plain->term_count = count;
    for (size_t at = 0; at <= op->extra_outputs; at++) {
        plain->outputs[at] = moved[plain->outputs[at]];
    }
}

const char *formula_read(const op_descriptor *op, const ferry_attribute *attributes,
                         formula *read) {
    reader reader = {op, attributes, read, .text = op->formula};
    read_inputs(&reader);
    while (strchr(reader.text, ';')) {
        name word = take_name(&reader);
        expect(&reader, "=");
        define(&reader, word, read_choice(&reader));
        expect(&reader, ";");
    }
    read_outputs(&reader);
    if (!reader.fault) {
        drop_unused_terms(op, read);
    }
    return reader.fault;
}
