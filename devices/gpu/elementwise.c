/* Generated code for a group of elementwise nodes: a kernel, or the epilogue of their leader's.
 *
 * A work-item makes one element of each result. It computes every inner value at the index where it
 * is needed, so a smaller node that is read through a view needs no memory. It stores nothing until
 * it has loaded everything, which makes any overwriting safe. In a kernel that is not specialized,
 * lengths, strides and offsets are arguments, so groups that differ only in those share it. */
#include "devices/gpu/expressions.h"
#include "devices/gpu/plan.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_NUMBERS = sizeof(product_parameters) / sizeof(int),
    /* Views of views can double the work at each node. */
    MOST_VALUES = 2048
};

typedef struct parameter {
    gpu_place place;
    ferry_type type;
} parameter;

typedef struct generator {
    gpu_plan *plan;
    zone *zone;
    const ferry_node **producers; /* for each buffer, or NULL */
    const ferry_node *leader;     /* whose first output is the variable `led`, or NULL */
    VECTOR(parameter) parameters;
    map values; /* from a description to a variable's number */
    int32_t value_count;
    int numbers[MOST_NUMBERS]; /* the element count, then lengths and strides */
    size_t number_count, number_room;
    gpu_text body;
} generator;

/* The variable that holds what `key` describes, or NULL. */
static const char *recall(const generator *kernel, const char *key) {
    int32_t known = map_find_name(&kernel->values, key);
    return known < 0 ? NULL : text_format(kernel->zone, "v%" PRId32, known);
}

static const char *remember(generator *kernel, const char *key, ferry_type type,
                            const char *expression) {
    const char *name = text_format(kernel->zone, "v%" PRId32, kernel->value_count);
    (void)map_put_name(kernel->zone, &kernel->values, key, kernel->value_count++);
    text_add(&kernel->body, " %s %s = %s;", kernel_type(value_type(type)), name, expression);
    return name;
}

static const char *define(generator *kernel, ferry_type type, const char *expression) {
    const char *known = recall(kernel, expression);
    return known ? known : remember(kernel, expression, type, expression);
}

static size_t parameter_for(generator *kernel, const ferry_operand *operand) {
    parameter wanted = {operand_place(operand), operand->type};
    size_t at = 0;
    for (; at < kernel->parameters.count; at++) {
        const parameter *known = &kernel->parameters.items[at];
        if (known->place.buffer == wanted.place.buffer &&
            known->place.offset == wanted.place.offset && known->type == wanted.type) {
            return at;
        }
    }
    (void)VECTOR_PUSH(kernel->zone, &kernel->parameters, wanted);
    return at;
}

/* An argument while there is room for one, and then a literal. */
static const char *number(generator *kernel, int value) {
    if (kernel->number_count >= kernel->number_room) {
        return text_format(kernel->zone, "%d", value);
    }
    kernel->numbers[kernel->number_count] = value;
    return text_format(kernel->zone, "p.numbers[%zu]", kernel->number_count++);
}

/* The rank is rounded up to 2, 4 or 8, which leaves few distinct kernels. */
static const char *strided_position(generator *kernel, layout axes, const char *index, int offset) {
    int rank = axes.rank <= 2 ? 2 : axes.rank <= 4 ? 4 : LAYOUT_AXES;
    gpu_text sum = {.zone = kernel->zone};
    text_add(&sum, "%s", offset ? number(kernel, offset) : "0");
    for (int axis = 0; axis + 1 < rank; axis++) {
        const char *length = number(kernel, axis < axes.rank ? axes.lengths[axis] : 1);
        text_add(&sum, " + (int)((u32)%s %% %s) * %s", index, length,
                 number(kernel, axes.strides[axis]));
        index = define(kernel, FERRY_I32, text_format(kernel->zone, "(u32)%s / %s", index, length));
    }
    text_add(&sum, " + %s * %s", index, number(kernel, axes.strides[rank - 1]));
    return text_of(&sum);
}

/* The position, past `offset`, of what `operand` gives to element `index` of `shape`. */
static const char *position(generator *kernel, const ferry_operand *operand,
                            const ferry_shape *shape, const char *index, int offset) {
    ferry_operand spread = operand_broadcast(operand, shape);
    layout axes = layout_of(shape, spread.strides);
    if (axes.rank <= 1 && !offset && (axes.strides[0] == 0 || axes.strides[0] == 1)) {
        return axes.rank && !axes.strides[0] ? "0" : index;
    }
    gpu_text key = {.zone = kernel->zone};
    text_add(&key, "%s from %d", index, offset);
    for (int axis = 0; axis < axes.rank; axis++) {
        text_add(&key, ", %d by %d", axes.lengths[axis], axes.strides[axis]);
    }
    const char *known = recall(kernel, text_of(&key));
    return known ? known
                 : remember(kernel, text_of(&key), FERRY_I32,
                            strided_position(kernel, axes, index, offset));
}

/* A result is rounded to its type even where it is not stored, so fusion changes no value. */
static const char *rounded(zone *zone, ferry_type type, const char *value) {
    return load_expression(zone, type, store_expression(zone, type, value));
}

static const char *result_at(generator *kernel, const ferry_node *node, const char *index);

/* A view may see a complex result as pairs of reals, or the reverse. */
static const char *view_at(generator *kernel, const ferry_node *producer, ferry_type type,
                           const char *at) {
    zone *zone = kernel->zone;
    if (type == producer->outputs[0].type) {
        return result_at(kernel, producer, at);
    }
    if (type == FERRY_F32) {
        const char *pair =
            result_at(kernel, producer, define(kernel, FERRY_I32, text_format(zone, "%s / 2", at)));
        return define(kernel, type, text_format(zone, "%s %% 2 ? %s.y : %s.x", at, pair, pair));
    }
    const char *parts[2];
    for (int part = 0; part < 2; part++) {
        const char *index = define(kernel, FERRY_I32, text_format(zone, "2 * %s + %d", at, part));
        parts[part] = result_at(kernel, producer, index);
    }
    return define(kernel, type, text_format(zone, "COMPLEX(%s, %s)", parts[0], parts[1]));
}

static const char *input_at(generator *kernel, const ferry_operand *input, const ferry_shape *shape,
                            const char *index) {
    const ferry_node *producer = kernel->producers[input->buffer];
    const char *at = position(kernel, input, shape, index, producer ? (int)input->offset : 0);
    if (producer) {
        return view_at(kernel, producer, input->type, at);
    }
    size_t buffer = parameter_for(kernel, input);
    const char *stored = text_format(kernel->zone, "b%zu[%s]", buffer, at);
    return define(kernel, input->type, load_expression(kernel->zone, input->type, stored));
}

/* `values` holds the node's inputs, and has room for the other terms of a formula. */
static const char *expression_of(generator *kernel, const ferry_node *node, const char **values,
                                 const char *index) {
    ferry_formula formula;
    if (!gpu_formula(kernel->plan->gpu, node, &formula)) {
        return node_expression(kernel->zone, node, values, index);
    }
    for (size_t at = node->input_count; at < formula.term_count; at++) {
        const ferry_formula_term *term = &formula.terms[at];
        values[at] = define(kernel, term->condition ? FERRY_BOOL : FERRY_F32,
                            term_expression(kernel->zone, term, values));
    }
    return values[formula.outputs[0]];
}

static const char *result_at(generator *kernel, const ferry_node *node, const char *index) {
    if (node == kernel->leader) {
        if (strcmp(index, "at") != 0) {
            kernel->plan->refusal = "an epilogue reads its leader's result at another index";
        }
        return "led";
    }
    const ferry_operand *output = &node->outputs[0];
    const char *key = text_format(kernel->zone, "%" PRId32 " at %s", output->buffer, index);
    const char *known = recall(kernel, key);
    if (kernel->value_count > MOST_VALUES) {
        kernel->plan->refusal = "its fused kernel would be too long";
    }
    if (known || kernel->plan->refusal || kernel->zone->failed) {
        return known ? known : "";
    }
    const char *inputs[FERRY_MAX_TERMS] = {0};
    for (size_t at = 0; at < node->input_count; at++) {
        inputs[at] = input_at(kernel, &node->inputs[at], &output->shape, index);
    }
    const char *value = expression_of(kernel, node, inputs, index);
    return remember(kernel, key, output->type, rounded(kernel->zone, output->type, value));
}

static void write_body(generator *kernel) {
    const ferry_region *region = kernel->plan->region;
    gpu_text stores = {.zone = kernel->zone};
    for (size_t at = 0; at < region->node_count; at++) {
        const ferry_node *node = region->nodes[at];
        kernel->producers[node->outputs[0].buffer] = node;
        if ((size_t)node->outputs[0].buffer < region->binding_count) {
            const char *value = result_at(kernel, node, "at");
            text_add(&stores, " b%zu[at] = %s;", parameter_for(kernel, node->outputs),
                     store_expression(kernel->zone, node->outputs->type, value));
        }
    }
    text_add(&kernel->body, "%s", text_of(&stores));
}

/* The buffers as a kernel's parameters, or the statements that bind them. */
static const char *list_buffers(const generator *kernel, bool binding) {
    gpu_text text = {.zone = kernel->zone};
    for (size_t at = 0; at < kernel->parameters.count; at++) {
        if (binding) {
            text_add(&text, " BIND(%s, b%zu);", kernel_type(kernel->parameters.items[at].type), at);
        } else {
            text_add(&text, "%sBUFFER(b%zu)", at ? ", " : "", at);
        }
    }
    return text_of(&text);
}

static const char *whole_text(const generator *kernel) {
    size_t numbers = kernel->number_count;
    return text_format(kernel->zone,
                       "#ifndef NUMBERS_%zu\n#define NUMBERS_%zu\n"
                       "typedef struct { int numbers[%zu]; } numbers_%zu;\n#endif\n"
                       "KERNEL NAME(%s, numbers_%zu p) {\n%s\n"
                       " int at = ITEM_INDEX;\n if (at < p.numbers[0]) {%s }\n}\n",
                       numbers, numbers, numbers, numbers, list_buffers(kernel, false), numbers,
                       list_buffers(kernel, true), text_of(&kernel->body));
}

/* Supposing that every operand were a buffer of its own. */
static size_t room_for_numbers(const gpu_plan *plan) {
    size_t taken = 0, limit = plan->gpu->limits.argument_size;
    for (size_t at = 0; at < plan->region->node_count; at++) {
        taken += (plan->region->nodes[at]->input_count + 1) * BUFFER_ARGUMENT_SIZE;
    }
    size_t room = taken < limit ? (limit - taken) / sizeof(int) : 1;
    return room < MOST_NUMBERS ? room : MOST_NUMBERS;
}

/* Gives the places of the buffers that the body uses, or NULL where there is nothing to do. */
static const gpu_place *generate(gpu_plan *plan, generator *kernel) {
    kernel->plan = plan;
    kernel->zone = kernel->body.zone = plan->zone;
    kernel->producers = ZONE_ARRAY(plan->zone, const ferry_node *, plan->region->buffer_count);
    if (!kernel->producers) {
        return NULL;
    }
    write_body(kernel);
    size_t count = kernel->parameters.count;
    gpu_place *places = count ? ZONE_ARRAY(plan->zone, gpu_place, count) : NULL;
    for (size_t at = 0; places && at < count; at++) {
        places[at] = kernel->parameters.items[at].place;
    }
    return places;
}

void plan_elementwise(gpu_plan *plan) {
    int elements = count_of(plan->region->nodes[plan->region->node_count - 1]->outputs);
    generator kernel = {.numbers = {elements},
                        .number_count = 1,
                        .number_room =
                            plan_specializes(plan, elements) ? 0 : room_for_numbers(plan)};
    const gpu_place *places = elements ? generate(plan, &kernel) : NULL;
    if (places) {
        plan_launch(plan, (gpu_code){NULL, "elementwise", .definitions = whole_text(&kernel)},
                    elements, 1, kernel.numbers, kernel.number_count * sizeof(int), places,
                    kernel.parameters.count);
    }
}

gpu_result plan_result(gpu_plan *plan) {
    if (!count_of(plan->node->outputs)) {
        return plan_plain_result(plan, NO_PLACE, FERRY_F32);
    }
    generator kernel = {.leader = plan->node};
    const gpu_place *places = generate(plan, &kernel);
    ferry_type result = plan->node->outputs->type;
    const char *type = kernel_type(value_type(result));
    return (gpu_result){
        text_format(plan->zone,
                    "RESULT %s\nEMIT(INDEX, VALUE) { int emitted = (INDEX); %s led = (%s)(%s); "
                    "{%s int at = emitted;%s } }\n",
                    list_buffers(&kernel, false), type, type, rounded(plan->zone, result, "VALUE"),
                    list_buffers(&kernel, true), text_of(&kernel.body)),
        places, kernel.parameters.count};
}
