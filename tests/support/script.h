/* Random programs, as scripts that both Ferry and a simple interpreter can run.
 *
 * The interpreter shares nothing with Ferry: a tensor is a list of the cells that it names, and a
 * write changes the cells. Every result is reduced to a small whole number, which every type holds
 * exactly, so that any order of arithmetic gives the same answer. */
#ifndef FERRY_TESTS_SUPPORT_SCRIPT_H
#define FERRY_TESTS_SUPPORT_SCRIPT_H

#include "tests/support/setups.h"

enum {
    SCRIPT_ENTRIES = 2,
    SCRIPT_STATES = 3,
    SCRIPT_INPUTS = 2,
    SCRIPT_SOURCES = SCRIPT_STATES + SCRIPT_INPUTS,
    SCRIPT_OUTPUTS = 2,
    MOST_LINES = 40,
    MOST_ELEMENTS = 48,
    MODULUS = 11
};

typedef enum line_kind {
    /* Plain lines, which make no views. */
    LINE_CLONE,
    LINE_ASSIGN, /* a = b + c, for state a */
    LINE_ADD,
    LINE_MUL,
    LINE_MAXIMUM,
    LINE_MATMUL,
    LINE_SUM,
    /* The rest. */
    LINE_CAST,
    LINE_WHERE_LESS, /* a < b ? a : number */
    LINE_COMPLEX,    /* the pairs of a, squared in place */
    LINE_TRANSPOSE,
    LINE_SLICE,
    LINE_RESHAPE,
    LINE_BROADCAST,
    LINE_COPY_INTO,
    LINE_ADD_INTO,
    LINE_FILL,
    LINE_MASKED_FILL,
    LINE_KINDS
} line_kind;

/* Line i gives tensor i. The first lines stand for the state, then the inputs. */
typedef struct line {
    line_kind kind;
    int a, b, c;
    int axis, other_axis;
    int64_t start, stop, step;
    int number;
    int device; /* 0 or 1 for an accelerator, 2 for the CPU, or -1 to leave it free */
    /* Of its result. */
    ferry_type type;
    ferry_shape shape;
} line;

typedef struct script {
    line lines[MOST_LINES];
    int entry, count;
    int outputs[SCRIPT_OUTPUTS];
} script;

typedef struct numbers {
    double at[MOST_ELEMENTS];
} numbers;

/* A seeded stream of choices. */
typedef struct dice {
    uint64_t seed, count;
} dice;

int roll(dice *dice, int sides);
void roll_numbers(dice *dice, ferry_type type, numbers *numbers);

/* Runs lines up to `script->count` on `sources`, whose state it updates. `outputs` may be NULL.
 * False if the last line is not valid; otherwise sets that line's type and shape. */
bool script_interpret(script *script, numbers sources[SCRIPT_SOURCES], numbers *outputs);

/* A script for each entry, over the same state, compiled under a random placement. The state is
 * "s0", ..., filled with its number, the inputs are "x0", ... and the outputs "y0", ... */
typedef struct scripted {
    dice dice;
    script scripts[SCRIPT_ENTRIES];
    ferry_program *program;
    ferry_executor *executor;
    bool no_fusion, no_folding;
} scripted;

extern const char *const script_entries[SCRIPT_ENTRIES];

/* Plain scripts have only f32 and no views, and pin every line that computes. */
void scripted_compile(scripted *run, uint64_t seed, bool plain, const setup *setup);
/* Under a limit on the host's memory, which may be the least that can be met. */
void scripted_compile_limited(scripted *run, uint64_t seed, const setup *setup);
void scripted_destroy(scripted *run);

#endif
