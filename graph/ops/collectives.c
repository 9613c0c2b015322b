#include "graph/ops/collectives.h"

#include "graph/ops/rules.h"
#include "graph/optimizer_settings.h"
#include "graph/program.h"

#include <ferry/ranks.h>

static ferry_status infer_all_reduce(op_inference *inference) {
    return infer_output(inference, 0, &inference->inputs[0].shape);
}

/* A rank's gradients are those of its own mean loss, and get their weight when they are averaged.
 * So what reaches each rank's x is the weighted mean of what reached the result on all of them. */
static void all_reduce_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] = build_all_reduce(gradient->output_gradients[0], "mean", NULL);
}

const op_descriptor op_all_reduce = {
    .name = "all_reduce",
    .summary = "(x) -> the sum over the ranks of each one's `weight` * x.",
    .input_count = 1,
    .attributes = {AN_INTEGER("key"), AN_INTEGER("settings"), A_REAL("weight")},
    .types = FERRY_TYPE_BIT(FERRY_F32) | FERRY_TYPE_BIT(FERRY_F64),
    .traits = OP_COLLECTIVE,
    .overwrites = {1},
    .infer = infer_all_reduce,
    .axes = axes_aligned,
    .gradient = all_reduce_gradient,
};

static uint64_t hash_settings(const ferry_program *program, const ferry_optimizer *given) {
    return (given ? optimizer_hash(given) : 0) ^ program->seed;
}

ferry_value build_all_reduce(ferry_value x, const char *name, const ferry_optimizer *optimizer) {
    ferry_entry *entry = x.entry;
    if (!build_ok(x) || !entry->distributed) {
        return x;
    }
    ferry_type type = ferry_type_of(x);
    bool narrow = type == FERRY_F16 || type == FERRY_BF16;
    ferry_scope_begin(entry, name);
    const char *scope = entry_scope(entry);
    ferry_value mean = BUILD(&op_all_reduce,
                             ATTRIBUTES(INTEGER((int64_t)hash_bytes(scope, strlen(scope))),
                                        INTEGER((int64_t)hash_settings(entry->program, optimizer)),
                                        REAL((double)entry->rows / (double)entry->batch)),
                             ferry_cast(x, narrow ? FERRY_F32 : type));
    mean = ferry_cast(mean, type);
    ferry_scope_end(entry);
    return mean;
}

void build_across_ranks(const op_descriptor *op, op_call *call) {
    ferry_entry *entry = call->entry;
    if (!build_ok(call->outputs[0]) || entry->rank_count < 2) {
        return;
    }
    /* The node's name is unique, and the same on every rank. */
    int32_t node = entry->values.items[handle_of(call->outputs[0])->value].node;
    const char *scope = zone_format(&entry->program->zone, "%s/", entry->nodes.items[node].name);
    if (scope && VECTOR_PUSH(&entry->program->zone, &entry->scopes, scope)) {
        bool outer = entry->precise;
        entry->precise = true; /* a variance is soon beyond f16 */
        op->across_ranks(call);
        entry->precise = outer;
        entry->scopes.count--;
    }
}

ferry_value ferry_all_reduce(ferry_value x, const char *name) {
    if (!name || !*name || !type_is(ferry_type_of(x), TYPES_FLOAT)) {
        return build_fail(x.entry, "all_reduce", "it needs a name, and floating-point numbers");
    }
    return build_all_reduce(ferry_stop_gradient(x), name, NULL);
}
