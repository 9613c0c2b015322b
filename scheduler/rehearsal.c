/* When the memory overflows, the tensor to go is the one that takes the least time to make again
 * for each byte that it frees. That time includes whatever else has been dropped on the way to it,
 * so the tensors that stay end up evenly spread.
 *
 * A tensor is dropped only with a recipe: nodes that make it from tensors which are sure to be
 * there, or to have recipes themselves, when it is next needed. */
#include "scheduler/rehearsal.h"

#include "scheduler/cost.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_RECIPE = 512,
    MOST_REPETITIONS = 3, /* times the nodes */
    /* A recipe keeps an input that is so many times smaller than its result, and does not make it.
     */
    KEPT_DIVISOR = 16,
    /* A tensor is nearly free where its recipe only passes over so many times its bytes. */
    FREE_PASSES = 8,
    LEAST_FREE_SIZE = 64 << 10,
    NEARBY = 16 /* in nodes */
};

/* ---- The stage ---- */

static bool is_repeatable(const graph *graph, const graph_node *node) {
    bool pure = !node->op->custom && !(node->op->traits & OP_COLLECTIVE);
    for (size_t at = 0; at < node->output_count; at++) {
        pure &= graph->tensors.items[node->outputs[at].buffer].becomes < 0;
    }
    return pure;
}

static void list_uses(const stage *stage) {
    const graph *graph = stage->graph;
    for (int32_t time = 0; (size_t)time < graph->nodes.count; time++) {
        const graph_node *node = &graph->nodes.items[time];
        for (size_t at = 0; stage->nodes[time].here && at < node->input_count; at++) {
            int32_t index = stage->tensors[node->inputs[at].buffer].end_use++;
            if (stage->uses) {
                stage->uses[index] = time;
            }
        }
    }
}

bool stage_set(const device_set *devices, const graph *graph, int32_t memory, zone *zone,
               stage *stage) {
    *stage = (struct stage){graph, ZONE_ARRAY(zone, tensor_facts, graph->tensors.count),
                            ZONE_ARRAY(zone, node_facts, graph->nodes.count), .uses = NULL};
    const int32_t *producers = graph_producers(graph, zone),
                  *partners = graph_partners(graph, zone);
    const bool *results = graph_results(graph, zone);
    if (zone->failed) {
        return false;
    }
    for (size_t time = 0; time < graph->nodes.count; time++) {
        const graph_node *node = &graph->nodes.items[time];
        bool here = memory_of(devices, node->device) == memory &&
                    devices->items[node->device].info.granularity != FERRY_GRANULARITY_SEGMENT;
        stage->nodes[time] = (node_facts){here, here && is_repeatable(graph, node),
                                          (double)cost_of_node(devices, node, node->device) / 1e9};
        stage->repeats_any |= stage->nodes[time].repeatable;
    }
    list_uses(stage);
    int32_t count = 0;
    for (size_t at = 0; at < graph->tensors.count; at++) {
        const graph_tensor *tensor = &graph->tensors.items[at];
        bool in_slot = tensor->variable >= 0 || tensor->becomes >= 0;
        int32_t uses = stage->tensors[at].end_use;
        bool here = uses || (producers[at] >= 0 && stage->nodes[producers[at]].here);
        stage->tensors[at] = (tensor_facts){.size = here && !in_slot ? tensor->size : 0,
                                            .producer = producers[at],
                                            .first_use = count,
                                            .end_use = count,
                                            .deadline = tensor->variable >= 0 && partners[at] >= 0
                                                            ? producers[partners[at]]
                                                            : INT32_MAX,
                                            .in_slot = in_slot,
                                            .result = results[at]};
        count += uses;
    }
    stage->uses = zone_indices(zone, (size_t)count);
    if (stage->uses) {
        list_uses(stage);
    }
    return !zone->failed;
}

/* ---- What the memory holds ---- */

typedef struct tensor_state {
    int32_t next_use; /* among the stage's `uses` */
    int32_t horizon;  /* the last time at which a node or a recipe may need it */
    int32_t locks;    /* reads that are about to happen */
    int32_t version;  /* of its latest offer */
    int32_t visit;    /* the last search that met it */
    bool held, read;  /* the second: since it was last made */
} tensor_state;

typedef struct offer {
    double price; /* at most that of dropping the tensor now */
    int32_t tensor, version;
} offer;

typedef struct expiry {
    int32_t tensor, next;
} expiry;

typedef struct rehearsal {
    const stage *stage;
    const graph_node *nodes;
    rehearsal_terms terms;
    zone *zone;
    rehearsal_result *result;
    tensor_state *tensors;
    int32_t now;
    uint64_t usage;
    VECTOR(offer) offers; /* a binary heap, the lowest price first */
    VECTOR(expiry) expiries;
    int32_t *expiring; /* for each time, the first of a list of tensors that have that horizon */
    int32_t visit, *visits;     /* the latter for each node */
    index_vector recipe, needs; /* its nodes, and the tensors that it has to keep */
    index_vector due;           /* the nodes that are being repeated */
} rehearsal;

static void set_held(rehearsal *pass, int32_t tensor, bool held) {
    if (pass->tensors[tensor].held != held) {
        uint64_t size = pass->stage->tensors[tensor].size;
        pass->usage = held ? pass->usage + size : pass->usage - size;
        pass->tensors[tensor].held = held;
    }
}

/* `done` is the last time that has passed. */
static void release(rehearsal *pass, int32_t tensor, int32_t done) {
    if (!pass->tensors[tensor].locks && pass->tensors[tensor].horizon <= done) {
        set_held(pass, tensor, false);
    }
}

static void hold_until(rehearsal *pass, int32_t tensor, int32_t time) {
    set_held(pass, tensor, true);
    if (pass->tensors[tensor].horizon < time &&
        VECTOR_PUSH(pass->zone, &pass->expiries, (expiry){tensor, pass->expiring[time]})) {
        pass->tensors[tensor].horizon = time;
        pass->expiring[time] = (int32_t)pass->expiries.count - 1;
    }
}

static int32_t next_need(const rehearsal *pass, int32_t tensor) {
    const tensor_state *state = &pass->tensors[tensor];
    return state->next_use < pass->stage->tensors[tensor].end_use
               ? pass->stage->uses[state->next_use]
               : state->horizon;
}

/* ---- Recipes ---- */

static bool can_make(const rehearsal *pass, int32_t tensor) {
    int32_t producer = pass->stage->tensors[tensor].producer;
    return producer >= 0 && pass->stage->nodes[producer].repeatable;
}

/* An op with no cost of its own does little for each element. */
static bool is_light(const rehearsal *pass, int32_t tensor) {
    return !pass->nodes[pass->stage->tensors[tensor].producer].op->cost;
}

/* Whether to keep a tensor for that much longer costs next to nothing. */
static bool is_soon_after(const rehearsal *pass, int32_t horizon, int32_t time) {
    return time - horizon <= NEARBY && time - horizon <= (horizon - pass->now) / 4;
}

static void add_producer(rehearsal *pass, index_vector *list, int32_t tensor) {
    int32_t producer = pass->stage->tensors[tensor].producer;
    if (pass->visits[producer] != pass->visit) {
        pass->visits[producer] = pass->visit;
        (void)VECTOR_PUSH(pass->zone, list, producer);
    }
}

/* Finds a recipe for the tensor's next need, of light nodes alone if asked. Gives the bytes that
 * dropping it would free, or 0. */
static size_t find_recipe(rehearsal *pass, int32_t tensor, bool light) {
    const tensor_facts *facts = pass->stage->tensors;
    int32_t time = next_need(pass, tensor);
    size_t size = facts[tensor].size, kept = 0;
    pass->visit++;
    pass->recipe.count = pass->needs.count = 0;
    add_producer(pass, &pass->recipe, tensor);
    for (size_t index = 0; index < pass->recipe.count; index++) {
        const graph_node *node = &pass->nodes[pass->recipe.items[index]];
        for (size_t at = 0; at < node->input_count; at++) {
            int32_t input = node->inputs[at].buffer;
            tensor_state *state = &pass->tensors[input];
            if (facts[input].deadline < time) {
                return 0;
            }
            if (facts[input].in_slot || (state->held && state->horizon >= time) ||
                state->visit == pass->visit) {
                continue;
            }
            state->visit = pass->visit;
            if (state->held && is_soon_after(pass, state->horizon, time)) {
                (void)VECTOR_PUSH(pass->zone, &pass->needs, input);
            } else if (can_make(pass, input) && (!light || is_light(pass, input)) &&
                       facts[input].size > size / (light ? 2 : KEPT_DIVISOR)) {
                add_producer(pass, &pass->recipe, input);
            } else {
                kept = add_sizes(kept, facts[input].size);
                (void)VECTOR_PUSH(pass->zone, &pass->needs, input);
            }
        }
        if (kept > size / 2 || pass->recipe.count > LONGEST_RECIPE) {
            return 0;
        }
    }
    return size - kept;
}

/* By the recipe that was last found. */
static void drop(rehearsal *pass, int32_t tensor) {
    for (size_t at = 0; at < pass->needs.count; at++) {
        hold_until(pass, pass->needs.items[at], next_need(pass, tensor));
    }
    set_held(pass, tensor, false);
}

/* One that nothing has read would have been made for nothing. */
static bool may_drop(const rehearsal *pass, int32_t tensor) {
    const tensor_state *state = &pass->tensors[tensor];
    const tensor_facts *facts = &pass->stage->tensors[tensor];
    return state->held && state->read && !state->locks && facts->size && !facts->result &&
           can_make(pass, tensor) && next_need(pass, tensor) > pass->now;
}

static void drop_if_free(rehearsal *pass, int32_t tensor) {
    size_t size = pass->stage->tensors[tensor].size;
    int32_t time = next_need(pass, tensor);
    if (size < LEAST_FREE_SIZE || pass->now >= pass->terms.fullest || time <= pass->terms.fullest ||
        time - pass->now < NEARBY || !may_drop(pass, tensor) || !is_light(pass, tensor) ||
        !find_recipe(pass, tensor, true)) {
        return;
    }
    double bytes = 0;
    for (size_t index = 0; index < pass->recipe.count; index++) {
        const graph_node *node = &pass->nodes[pass->recipe.items[index]];
        for (size_t at = 0; at < node->input_count; at++) {
            bytes += (double)operand_size(&node->inputs[at]);
        }
        bytes += (double)operand_size(node->outputs);
    }
    if (bytes <= FREE_PASSES * (double)size) {
        drop(pass, tensor);
    }
}

/* ---- Staying within the budget ---- */

static void make_offer(rehearsal *pass, int32_t tensor, double price) {
    offer made = {price, tensor, ++pass->tensors[tensor].version};
    if (!VECTOR_PUSH(pass->zone, &pass->offers, made)) {
        return;
    }
    offer *heap = pass->offers.items;
    size_t hole = pass->offers.count - 1;
    for (; hole && heap[(hole - 1) / 2].price > price; hole = (hole - 1) / 2) {
        heap[hole] = heap[(hole - 1) / 2];
    }
    heap[hole] = made;
}

static offer take_offer(rehearsal *pass) {
    offer *heap = pass->offers.items, best = heap[0];
    size_t count = --pass->offers.count, hole = 0;
    for (size_t child = 1; child < count; hole = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1].price < heap[child].price;
        if (heap[count].price <= heap[child].price) {
            break;
        }
        heap[hole] = heap[child];
    }
    heap[hole] = heap[count];
    return best;
}

/* Seconds for each byte, and more where the bytes are soon needed again. */
static double price_of(rehearsal *pass, int32_t tensor) {
    size_t freed = find_recipe(pass, tensor, false);
    double seconds = 0, soon = (double)pass->stage->graph->nodes.count / 32;
    for (size_t at = 0; at < pass->recipe.count; at++) {
        seconds += pass->stage->nodes[pass->recipe.items[at]].seconds;
    }
    return freed ? seconds / (double)freed * (1 + soon / (next_need(pass, tensor) - pass->now))
                 : INFINITY;
}

/* Prices mostly rise, so one is found afresh only when its offer is the lowest. */
static void make_room(rehearsal *pass) {
    while (pass->usage > pass->terms.budget && pass->offers.count && !pass->zone->failed) {
        offer best = take_offer(pass);
        if (best.version != pass->tensors[best.tensor].version || !may_drop(pass, best.tensor)) {
            continue;
        }
        double price = price_of(pass, best.tensor);
        if (isinf(price)) {
            continue;
        }
        if (pass->offers.count && price > pass->offers.items->price) {
            make_offer(pass, best.tensor, price);
        } else {
            drop(pass, best.tensor);
        }
    }
    if (pass->usage > pass->result->peak) {
        pass->result->peak = pass->usage < SIZE_MAX ? (size_t)pass->usage : SIZE_MAX - 1;
        pass->result->fullest = pass->now;
    }
}

/* ---- Running ---- */

static void lock_inputs(rehearsal *pass, const graph_node *node) {
    for (size_t at = 0; at < node->input_count; at++) {
        pass->tensors[node->inputs[at].buffer].locks++;
    }
}

/* The node's inputs are locked. `done` is as for `release`. */
static void run(rehearsal *pass, const graph_node *node, int32_t done) {
    bool in_place = node->op->traits & OP_ELEMENTWISE || node->op->overwrites[0];
    for (size_t at = 0; at < node->output_count; at++) {
        set_held(pass, node->outputs[at].buffer, true);
        pass->tensors[node->outputs[at].buffer].read = false;
    }
    if (!in_place) {
        make_room(pass);
    }
    for (size_t at = 0; at < node->input_count; at++) {
        pass->tensors[node->inputs[at].buffer].locks--;
        release(pass, node->inputs[at].buffer, done);
    }
    if (in_place) {
        make_room(pass);
    }
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t input = node->inputs[at].buffer;
        pass->tensors[input].read = true;
        drop_if_free(pass, input);
        if (pass->terms.budget < SIZE_MAX && may_drop(pass, input)) {
            make_offer(pass, input, 0);
        }
    }
    for (size_t at = 0; at < node->output_count; at++) {
        release(pass, node->outputs[at].buffer, done);
    }
}

static void add_missing(rehearsal *pass, const graph_node *node) {
    lock_inputs(pass, node);
    for (size_t at = 0; at < node->input_count; at++) {
        int32_t input = node->inputs[at].buffer;
        if (!pass->tensors[input].held && !pass->stage->tensors[input].in_slot) {
            add_producer(pass, &pass->due, input);
        }
    }
}

static int compare_indices(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Repeats, in their first order, the nodes that make what this one lacks. */
static void restore_inputs(rehearsal *pass, const graph_node *node) {
    index_vector *due = &pass->due;
    pass->visit++;
    due->count = 0;
    add_missing(pass, node);
    for (size_t at = 0; at < due->count; at++) {
        add_missing(pass, &pass->nodes[due->items[at]]);
    }
    if (due->count) {
        qsort(due->items, due->count, sizeof *due->items, compare_indices);
    }
    for (size_t at = 0; at < due->count; at++) {
        run(pass, &pass->nodes[due->items[at]], pass->now - 1);
        pass->result->seconds += pass->stage->nodes[due->items[at]].seconds;
        (void)VECTOR_PUSH(pass->zone, &pass->result->steps, ~due->items[at]);
    }
}

static void take_turn(rehearsal *pass) {
    const graph_node *node = &pass->nodes[pass->now];
    if (pass->stage->nodes[pass->now].here) {
        restore_inputs(pass, node);
        for (size_t at = 0; at < node->input_count; at++) {
            pass->tensors[node->inputs[at].buffer].next_use++;
        }
        run(pass, node, pass->now);
    } else {
        for (size_t at = 0; at < node->output_count; at++) {
            set_held(pass, node->outputs[at].buffer, true);
        }
    }
    (void)VECTOR_PUSH(pass->zone, &pass->result->steps, pass->now);
    for (int32_t at = pass->expiring[pass->now]; pass->expiries.items && at >= 0;
         at = pass->expiries.items[at].next) {
        release(pass, pass->expiries.items[at].tensor, pass->now);
    }
}

bool rehearse(const stage *stage, rehearsal_terms terms, zone *zone, rehearsal_result *result) {
    const graph *graph = stage->graph;
    size_t count = graph->nodes.count;
    *result = (rehearsal_result){0};
    rehearsal pass = {stage,
                      graph->nodes.items,
                      terms,
                      zone,
                      result,
                      ZONE_ARRAY(zone, tensor_state, graph->tensors.count),
                      .expiring = zone_indices(zone, count),
                      .visits = ZONE_ARRAY(zone, int32_t, count)};
    for (int32_t at = 0; !zone->failed && (size_t)at < graph->tensors.count; at++) {
        const tensor_facts *facts = &stage->tensors[at];
        int32_t last = facts->end_use > facts->first_use ? stage->uses[facts->end_use - 1] : -1;
        pass.tensors[at] =
            (tensor_state){facts->first_use, .horizon = facts->result ? (int32_t)count : last};
        set_held(&pass, at, graph->tensors.items[at].fed);
    }
    for (; !zone->failed && (size_t)pass.now < count; pass.now++) {
        take_turn(&pass);
        if (result->steps.count > (MOST_REPETITIONS + 1) * count) {
            result->peak = SIZE_MAX;
            break;
        }
    }
    return !zone->failed;
}
