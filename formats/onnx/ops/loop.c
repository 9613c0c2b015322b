/* The drivers that unroll Loop and Scan. */
#include "formats/onnx/loop.h"

#include "formats/onnx/ops/table.h"
#include "graph/program.h"

#include <string.h>

enum {
    STEPS_PER_PASS = 20,
    EDGES_PER_STEP = 16,      /* a pass clears the body's values, and looks at each of its nodes */
    NAME_BYTES_PER_STEP = 128 /* the name of each node in the body begins with the loop's */
};

typedef VECTOR(ferry_value) item_list;

typedef struct unrolling {
    onnx_call *call;
    const onnx_loop *loop;
    onnx_value *values; /* the walk's */
    onnx_value *held;   /* for each output, its value from the latest pass */
    item_list *items;   /* for each output that is collected */
    int64_t passes;
} unrolling;

static bool is_needed(const unrolling *work, int32_t tensor) {
    return work->call->walk->needed[tensor];
}

static onnx_value integer_value(const unrolling *work, int64_t number) {
    ferry_value scalar = ferry_constant(work->call->entry, FERRY_I64, FERRY_SCALAR, &number);
    return (onnx_value){.tensor = scalar, .constant = true};
}

static int64_t steps_of_pass(const onnx_call *call) {
    const onnx_loop *loop = call->node->loop;
    size_t names = strlen(entry_scope(call->entry)) / NAME_BYTES_PER_STEP;
    return (int64_t)(STEPS_PER_PASS + loop->output_count + loop->edge_count / EDGES_PER_STEP +
                     names * (loop->end_node - loop->first_node));
}

static bool begin(onnx_call *call, unrolling *work) {
    const onnx_loop *loop = call->node->loop;
    *work = (unrolling){call,
                        loop,
                        call->walk->values,
                        CALL_ARRAY(call, onnx_value, loop->output_count),
                        CALL_ARRAY(call, item_list, loop->output_count),
                        0};
    if (!call_charge(call, steps_of_pass(call))) {
        return false;
    }
    for (size_t i = 0; i < loop->carried_count; i++) {
        work->held[i] = work->values[loop->outputs[i].first];
    }
    return true;
}

static void clear_body(const unrolling *work) {
    for (size_t index = work->loop->first_node; index < work->loop->end_node; index++) {
        const onnx_node *node = &work->call->walk->model->nodes.items[index];
        for (size_t i = 0; i < node->output_count; i++) {
            if (node->outputs[i] != ABSENT) {
                work->values[node->outputs[i]] = (onnx_value){0};
            }
        }
    }
}

static void hold_results(unrolling *work) {
    onnx_call *call = work->call;
    for (size_t i = 0; i < work->loop->output_count; i++) {
        const loop_output *output = &work->loop->outputs[i];
        if (i < work->loop->carried_count) {
            if (output->source != output->first) {
                work->held[i] = work->values[call->walk->model->tensors.items[output->source].next];
            }
        } else if (is_needed(work, output->result)) {
            bool constant = work->passes == 0 || work->held[i].constant;
            work->held[i] = work->values[output->source];
            work->held[i].constant &= constant;
            call_require(call, !work->held[i].items, "it can collect only tensors");
            (void)VECTOR_PUSH(call->walk->zone, &work->items[i], work->held[i].tensor);
        }
    }
}

static bool make_pass(unrolling *work) {
    const onnx_loop *loop = work->loop;
    onnx_walk *walk = work->call->walk;
    if (!call_charge(work->call, steps_of_pass(work->call))) {
        return false;
    }
    work->values[loop->index] = integer_value(work, work->passes);
    for (size_t i = 0; i < loop->carried_count; i++) {
        work->values[loop->outputs[i].source] = work->held[i];
    }
    clear_body(work);
    walk->passes++;
    size_t nodes = walk->entry->nodes.count, steps = walk->steps;
    walk_range(walk, loop->first_node, loop->end_node);
    /* One node of the file may become many, and a loop multiplies those. */
    int64_t uncounted =
        (int64_t)(walk->entry->nodes.count - nodes) - (int64_t)(walk->steps - steps);
    (void)call_charge(work->call, uncounted > 0 ? uncounted : 0);
    hold_results(work);
    work->passes++;
    return call_ok(work->call);
}

static void reverse(item_list *list) {
    for (size_t i = 0; i < list->count / 2; i++) {
        ferry_value early = list->items[i];
        list->items[i] = list->items[list->count - 1 - i];
        list->items[list->count - 1 - i] = early;
    }
}

static void finish(unrolling *work) {
    static const ferry_value no_items[1];
    onnx_call *call = work->call;
    for (size_t i = 0; i < work->loop->output_count; i++) {
        onnx_value *result = &work->values[work->loop->outputs[i].result];
        *result = work->held[i];
        if (i >= work->loop->carried_count) {
            item_list *list = &work->items[i];
            if (work->loop->outputs[i].backwards) {
                reverse(list);
            }
            result->items = list->count ? list->items : no_items;
            result->item_count = list->count;
            result->tensor = list->count ? list->items[0] : call->walk->probe;
        }
    }
    work->values[work->loop->index] = (onnx_value){0};
    call->outputs[0] = call->walk->probe;
}

/* The one number of an input of the driver, as it is now. */
static int64_t control(onnx_call *call, enum loop_control input, int64_t fallback) {
    const onnx_value *source = call_source(call, input);
    if (call->node->inputs[input] != ABSENT && !source->constant) {
        call_fail(call,
                  "the length of this Loop depends on data or on weights, through '%s', and a step "
                  "is one fixed graph; export it with a fixed number of passes",
                  call->walk->model->tensors.items[call->node->inputs[input]].name);
    }
    call->inputs[input] = source->tensor;
    return integer_input(call, input, fallback);
}

static void loop(onnx_call *call) {
    int64_t limit = control(call, LOOP_LIMIT, INT64_MAX);
    bool goes_on = control(call, LOOP_STARTS, true);
    unrolling work;
    if (!begin(call, &work)) {
        return;
    }
    ferry_value truth = ferry_constant(call->entry, FERRY_BOOL, FERRY_SCALAR, &(bool){true});
    work.values[work.loop->truth] = (onnx_value){.tensor = truth, .constant = true};
    while (goes_on && work.passes < limit && make_pass(&work)) {
        goes_on = work.passes < limit && control(call, LOOP_GOES_ON, true);
    }
    finish(&work);
}

static int64_t scanned_length(onnx_call *call) {
    const onnx_loop *loop = call->node->loop;
    int64_t length = 0;
    for (size_t i = 0; i < loop->scanned_count; i++) {
        ferry_value x = call->walk->values[loop->scanned[i].tensor].tensor;
        if (i == 0 || is_given(x)) {
            int64_t own = length_of(x, checked_axis(call, loop->scanned[i].axis, rank_of(x)));
            call_require(call, i == 0 || own == length, "its inputs differ in length");
            length = own;
        }
    }
    return length;
}

static void scan(onnx_call *call) {
    int64_t length = scanned_length(call);
    unrolling work;
    if (!begin(call, &work)) {
        return;
    }
    do {
        work.values[work.loop->index_from_end] = integer_value(&work, length - 1 - work.passes);
    } while (work.passes < length && make_pass(&work));
    finish(&work);
}

const onnx_op onnx_loop_slot = {.name = "Loop"};

const onnx_op onnx_loop_ops[] = {
    {"Loop", 0, MANY, loop, "body", .extra_outputs = MAX_EDGES,
     .deciding = INPUT_BIT(LOOP_LIMIT) | INPUT_BIT(LOOP_STARTS) | INPUT_BIT(LOOP_GOES_ON),
     .takes_any_values = true},
    {"Scan", 1, MANY, scan,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .since = 9, .extra_outputs = MAX_EDGES, .shape_only = INPUT_BIT(0)},
    {0}};
