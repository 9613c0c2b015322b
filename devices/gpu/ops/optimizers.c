/* The optimizers. Updates with the same rule and settings share a launch. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/plan.h"

#include <string.h>

/* The updates of one launch. */
typedef struct update_launch {
    optimizer_parameters p;
    int count;
    gpu_place places[MOST_KERNEL_BUFFERS];
    size_t place_count;
    gpu_text choices;
} update_launch;

static bool same_settings(const ferry_node *node, const ferry_node *other) {
    bool same = strcmp(node->op, other->op) == 0;
    for (size_t at = 0; same && at < node->attribute_count; at++) {
        const ferry_attribute *one = &node->attributes[at], *two = &other->attributes[at];
        same = one->kind == FERRY_ATTRIBUTE_REAL ? one->real == two->real
                                                 : one->integer == two->integer;
    }
    return same;
}

static void point_at(const gpu_plan *plan, update_launch *launch, const char *array, size_t index,
                     const ferry_operand *operand) {
    gpu_place place = operand_place(operand);
    int32_t taken = plan->region->buffers[place.buffer].overwrites;
    place.buffer = taken < 0 ? place.buffer : taken;
    size_t at = 0;
    while (at < launch->place_count && (launch->places[at].buffer != place.buffer ||
                                        launch->places[at].offset != place.offset)) {
        at++;
    }
    launch->places[at] = place;
    launch->place_count += at == launch->place_count;
    text_add(&launch->choices, " POINT(%s, %zu, b%zu);", array, index, at);
}

static int row_end(const update_launch *launch) {
    int end = launch->count ? launch->p.ends[launch->count - 1] : 0;
    return divide_up(end, UPDATE_BLOCK) * UPDATE_BLOCK;
}

static bool has_room(const gpu_plan *plan, const update_launch *launch, const ferry_node *node) {
    size_t places = launch->place_count + node->input_count + node->output_count;
    return !launch->count ||
           (launch->count < MOST_UPDATES && places <= MOST_KERNEL_BUFFERS &&
            places * BUFFER_ARGUMENT_SIZE + sizeof launch->p <= plan->gpu->limits.argument_size &&
            count_of(node->outputs) <= MOST_ELEMENTS - row_end(launch));
}

static void add_update(gpu_plan *plan, update_launch *launch, const ferry_node *node) {
    int index = launch->count;
    launch->p.ends[index] = row_end(launch) + count_of(node->outputs);
    launch->count++;
    text_add(&launch->choices, "if (element < p.ends[%d]) { TAKE(%s, p.ends[%d]);", index,
             index ? text_format(plan->zone, "AFTER(p.ends[%d])", index - 1) : "0", index);
    for (size_t at = 0; at < node->input_count; at++) {
        point_at(plan, launch, "inputs", at, &node->inputs[at]);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        point_at(plan, launch, "outputs", at, &node->outputs[at]);
    }
    text_add(&launch->choices, " break; } ");
}

/* Defines TENSORS, UNIFORMS and UPDATE from the node's formula. */
static const char *define_rule(gpu_plan *plan, const ferry_node *node) {
    zone *zone = plan->zone;
    ferry_formula formula;
    (void)gpu_formula(plan->gpu, node, &formula);
    gpu_text once = {.zone = zone}, each = {.zone = zone};
    const char *names[FERRY_MAX_TERMS] = {0};
    size_t tensors = 0;
    for (size_t at = 0; at < formula.term_count; at++) {
        const ferry_formula_term *term = &formula.terms[at];
        const char *value = at >= node->input_count ? term_expression(zone, term, names)
                            : term->uniform ? text_format(zone, "*(GLOBAL const %s *)inputs[%zu]",
                                                          kernel_type(node->inputs[at].type), at)
                                            : text_format(zone, "(old)[%zu]", tensors++);
        names[at] = text_format(zone, "t%zu", at);
        text_add(term->uniform ? &once : &each, " %s %s = %s;", term->condition ? "u8" : "f32",
                 names[at], value);
    }
    for (size_t at = 0; at < node->output_count; at++) {
        text_add(&each, " outputs[%zu][at] = %s;", at, names[formula.outputs[at]]);
    }
    return text_format(zone, "TENSORS %zu\nUNIFORMS%s\nUPDATE(old, at)%s\n", tensors,
                       text_of(&once), text_of(&each));
}

static void launch_updates(gpu_plan *plan, const update_launch *launch, const ferry_node *first) {
    gpu_text text = {.zone = plan->zone};
    text_add(&text, "%sINPUTS %zu\nOUTPUTS %zu\nCHOOSE do { %sreturn; } while (0)\nUPDATE_BUFFERS ",
             define_rule(plan, first), first->input_count, first->output_count,
             text_of(&launch->choices));
    for (size_t at = 0; at < launch->place_count; at++) {
        text_add(&text, "BUFFER(b%zu)%s", at, at + 1 < launch->place_count ? ", " : "\n");
    }
    plan_launch(plan, (gpu_code){gpu_optimizers_source, "update", text_of(&text), .generic = true},
                row_end(launch) / UPDATES_PER_ITEM, 1, &launch->p, sizeof launch->p, launch->places,
                launch->place_count);
}

void plan_updates(gpu_plan *plan) {
    const ferry_node *const *nodes = plan->region->nodes;
    size_t count = plan->region->node_count;
    bool *done = ZONE_ARRAY(plan->zone, bool, count);
    for (size_t first = 0; done && first < count; first++) {
        if (done[first]) {
            continue;
        }
        update_launch launch = {.choices.zone = plan->zone};
        for (size_t at = first; at < count; at++) {
            if (!done[at] && same_settings(nodes[first], nodes[at]) &&
                has_room(plan, &launch, nodes[at])) {
                add_update(plan, &launch, nodes[at]);
                done[at] = true;
            }
        }
        launch_updates(plan, &launch, nodes[first]);
    }
}
