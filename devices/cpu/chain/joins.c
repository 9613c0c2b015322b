/* Neighbouring steps that one kernel runs in one pass: see simd_activation. */
#include "devices/cpu/chain/chain.h"
#include "devices/cpu/stages.h"

#include <math.h>
#include <string.h>

/* Whether the step is a node of this op that takes `x`, whole, as that input and as no other. */
static bool takes(const chain_step *step, const char *op, size_t input, const ferry_operand *x) {
    bool found = step->kind == STEP_ELEMENTWISE && strcmp(step->node->op, op) == 0;
    for (size_t at = 0; found && at < step->node->input_count; at++) {
        const ferry_operand *own = &step->node->inputs[at];
        found = (own->buffer == x->buffer) == (at == input);
        found &= at > input || step->repeats[at] < 0;
        found &= at != input || own->offset == x->offset;
    }
    return found;
}

/* Finds the function and perhaps its gradient, in either order, among the two steps from `first`.
 */
static step_join find_join(const chain_step *first, const chain_step *end, const ferry_operand *x,
                           const char *function, const char *gradient) {
    step_join join = {0};
    for (const chain_step *step = first;
         step < end && step->phase == first->phase && step->size == first->size; step++) {
        if (!join.function && takes(step, function, 0, x)) {
            join.function = step;
        } else if (!join.gradient && gradient && takes(step, gradient, 1, x) &&
                   !(join.function &&
                     node_reads(step->node, join.function->node->outputs->buffer))) {
            join.gradient = step;
        } else {
            break;
        }
    }
    return join.function ? join : (step_join){0};
}

static bool has_single_bounds(const chain_step *clamp) {
    bool single = true;
    for (size_t at = 1; at < clamp->node->input_count; at++) {
        single &= clamp->repeats[at] >= 0 && !clamp->inputs[at].image_stride &&
                  !clamp->inputs[at].channel_stride;
    }
    return single;
}

/* Whether the step's result need not be stored, if the steps up to `next` run with it. */
static bool is_spent_before(const chain_step *step, const chain_step *next, const chain_step *end) {
    bool spent = step->outputs->buffer == IN_SCRATCH;
    for (; spent && next < end; next++) {
        spent = !node_reads(next->node, step->node->outputs->buffer);
    }
    return spent;
}

static step_join join_clamp(const simd_kernels *simd, const chain_step *map,
                            const chain_step *end) {
    const ferry_operand *x = map->node->outputs;
    step_join join = find_join(map + 1, end, x, "clamp", "clamp_grad");
    join = join.function ? join : find_join(map + 1, end, x, "relu", NULL);
    bool joins = join.function && join.function->phase == map->phase &&
                 has_single_bounds(join.function) && map->size >= simd->lanes &&
                 is_spent_before(map, map + (join.gradient ? 3 : 2), end);
    if (!joins) {
        return (step_join){0};
    }
    join.low = join.gradient ? (float)REAL_OF(join.gradient->node, "low") : 0;
    join.high = join.gradient ? (float)REAL_OF(join.gradient->node, "high") : INFINITY;
    join.open = join.gradient && INTEGER_OF(join.gradient->node, "open");
    return join;
}

/* It then needs no tile that repeats the numbers. */
static void make_scale(chain_step *step) {
    bool adds = strcmp(step->node->op, "add") == 0;
    if ((adds || strcmp(step->node->op, "mul") == 0) &&
        (step->repeats[0] < 0) != (step->repeats[1] < 0)) {
        size_t planes = step->repeats[0] >= 0;
        chain_place numbers = step->inputs[!planes];
        step->inputs[0] = step->inputs[planes];
        step->inputs[1] = numbers;
        step->kind = STEP_SCALE;
        step->adds = adds;
    }
}

static bool feeds_next(const chain_step *step) {
    return step[1].phase == step->phase && step[1].size == step->size &&
           node_reads(step[1].node, step->node->outputs->buffer);
}

static bool gates_silu(const simd_kernels *simd, const chain_step *step, const chain_step *end) {
    return step + 2 < end && step->kind == STEP_SCALE && !step->adds &&
           step->size >= 2 * simd->lanes && step[1].kind == STEP_SCALE && step[1].adds &&
           feeds_next(step) && feeds_next(step + 1) && !step[2].join.function &&
           takes(step + 2, "silu_grad", 0, step[1].node->outputs) && step[2].repeats[1] < 0 &&
           is_spent_before(step, step + 2, end) && is_spent_before(step + 1, step + 3, end);
}

void join_steps(const simd_kernels *simd, chain_step *steps, size_t count) {
    for (chain_step *step = steps, *end = steps + count; step < end; step++) {
        if (step->kind == STEP_MAP && !step->backward) {
            step->join = join_clamp(simd, step, end);
        } else if (step->kind == STEP_ELEMENTWISE) {
            const ferry_node *node = step->node;
            step->join =
                find_join(step, end, &node->inputs[node->input_count - 1], "silu", "silu_grad");
            make_scale(step);
            step += step->join.gradient != NULL;
        }
    }
    for (chain_step *step = steps, *end = steps + count; step < end; step++) {
        step->gates = gates_silu(simd, step, end);
    }
}
