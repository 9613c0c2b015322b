/* A program as its builders leave it.
 *
 * Users hold handles, which they may alias through views and write in place. Each handle stands
 * for one single-assignment value at a time, and a write makes it stand for a new one. Nodes refer
 * to values alone, so gradients and all later passes never see a write. */
#ifndef FERRY_GRAPH_PROGRAM_H
#define FERRY_GRAPH_PROGRAM_H

#include "base/map.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "graph/adapters.h"
#include "graph/build.h"
#include "graph/custom.h"
#include "graph/provenance.h"

typedef struct program_variable {
    ferry_state_info info;
    ferry_initializer initializer; /* with no data */
    stored_elements initial;       /* for FERRY_DATA; the program owns it, or keeps its owner */
    bool trainable;
    bool imported;
    bool fixed;     /* a literal of its file, and not a buffer or a frozen parameter */
    bool undecided; /* nothing says whether it should train, so no gradient may reach it */
} program_variable;

typedef struct entry_value {
    const ferry_operand *layout; /* shared by equal ones, so it names no buffer */
    int32_t buffer;              /* the value that owns the bytes: itself, unless a view */
    int32_t node;                /* -1 for an input, a constant, or state as the entry finds it */
    int32_t dense;               /* a dense copy that has been made, or -1 */
    int32_t overwritten;         /* the value that a write replaced with this one, or -1 */
    int32_t shape_of;            /* 1 + the value whose shape this constant is, or 0 */
    const void *data;            /* of a constant */
    bool constant;               /* it depends on constants alone, by work small enough to fold */
    bool widened;                /* it comes from an op with OP_WIDENS, and so is not folded */
} entry_value;

/* The value's layout in its buffer. */
static inline ferry_operand value_operand(const entry_value *value) {
    ferry_operand operand = *value->layout;
    operand.buffer = value->buffer;
    return operand;
}

typedef struct entry_node {
    const op_descriptor *op;
    provenance provenance;
    const char *name;
    const ferry_attribute *attributes;
    const int32_t *inputs;
    size_t input_count;
    int32_t first_output; /* the others follow it */
    /* For a reshape by ferry_unsqueeze or ferry_squeeze, 1 + the axis that it adds or drops. Shapes
     * alone cannot tell that from a batch of one row. */
    int unit_axis;
    bool precise; /* never done in half precision: an optimizer's, or the ranks' statistics */
} entry_node;

typedef struct entry_handle {
    int32_t value;
    int32_t base;     /* the handle that owns the elements: itself, unless a view */
    int32_t variable; /* for a base that is state, or -1 */
    int32_t writes;   /* to the base so far; for a view, those that `value` reflects */
    /* For a view: what it was made from, and its strides over a dense base. */
    int32_t parent;
    const ferry_operand *layout;
} entry_handle;

typedef struct entry_port {
    const char *name;
    int32_t value;
} entry_port;

/* A variable that an entry uses. */
typedef struct entry_state {
    int32_t variable;
    int32_t before; /* its value as the entry finds it */
    int32_t handle;
} entry_state;

/* What is known of constant values: for each value, its bytes or NULL. */
typedef VECTOR(const void *) value_cache;

struct ferry_entry {
    ferry_program *program;
    const char *name;
    VECTOR(entry_value) values;
    VECTOR(entry_node) nodes;
    VECTOR(entry_handle) handles; /* a ferry_value's id, less 1 */
    VECTOR(entry_port) inputs;
    VECTOR(entry_port) outputs;
    VECTOR(entry_state) states;
    map input_names, output_names, state_names, optimizer_names;
    map node_names;              /* to the last number that made the name unique */
    VECTOR(const char *) scopes; /* each in full, with its final slash */
    provenance provenance;       /* for the nodes being built */
    bool precise;                /* likewise */
    const char *next_name; /* for the next node, in place of a new name; it is unique already */
    ferry_value random_step;
    /* From ferry_distribute. */
    bool distributed;
    int rank, rank_count;
    int64_t rows, batch;
    value_cache evaluated;
    VECTOR(ferry_operand) operands; /* scratch for shape rules */
};

/* A variable's value as the entry leaves it, so far. */
static inline int32_t entry_value_after(const ferry_entry *entry, const entry_state *state) {
    return entry->handles.items[state->handle - 1].value;
}

/* What the program keeps alive, such as the holder of initial values that it did not copy. */
typedef struct shared_owner {
    void *owner;
    void (*retain)(void *owner);
    void (*release)(void *owner);
} shared_owner;

/* For a file format whose saves need a part of the graph. `copy` runs as each compile begins, and
 * may set `kept`, which then lasts as long as the executor. */
typedef struct graph_keeper {
    ferry_status (*copy)(const ferry_program *program, shared_owner *kept, ferry_error *error);
    void *context;
} graph_keeper;

struct ferry_program {
    ferry_hooks hooks;
    zone zone; /* the graph, which goes when the program is destroyed */
    /* Custom ops, initial values and owners, which stay while an executor needs them. */
    zone assets;
    _Atomic int references; /* to the assets */
    uint64_t seed;
    ferry_error error;
    VECTOR(program_variable *) variables;
    VECTOR(ferry_entry *) entries;
    map interned; /* the bytes of constants, of attributes and of layouts, each once */
    map variable_names, entry_names;
    op_table ops;
    VECTOR(const imported_op *) imported; /* the kinds of node that its entries have imported */
    map imported_names;
    /* Globs that decide whether a parameter is trainable as soon as it is declared, so that its
     * layer can tell. With none in `train`, all but those in `freeze` are. */
    text_list train, freeze;
    adapter_use adapters;
    /* The pins that it expects to be compiled with: on nodes' names, and on ops, in lower case. */
    text_list node_pins, op_pins;
    VECTOR(stand_in_link) stand_ins;
    /* The bytes that its owner will allocate to run it, and those for each of the CPU's threads. */
    uint64_t reserved, reserved_per_thread;
    size_t activation_budget; /* on the host, with which the compiler begins; or 0 */
    graph_keeper keeper;
    VECTOR(shared_owner) owners;
    struct ferry_ranks *ranks; /* of its distributed entries, and one of the owners; or NULL */
};

/* ---- program.c ---- */

/* Keeps the assets, and nothing of the graph, until the result is released. */
shared_owner program_retain_assets(ferry_program *program);
/* Frees the tables that lowering does not read. Nothing more can then be built. */
void program_end_building(ferry_program *program);
/* Frees the entry's nodes and values, but not the names and data that a lowered graph borrows. */
void program_drop_entry(ferry_entry *entry);
/* The program's one copy of these bytes, or NULL. */
const void *program_intern(ferry_program *program, const void *bytes, size_t size);
/* Whether the entry exists, and its program has no error. */
bool entry_ok(const ferry_entry *entry);
/* Checks a type and shape that come from the user, and fails for `op` if no tensor has them. */
bool entry_check_tensor(ferry_entry *entry, const char *op, ferry_type type,
                        const ferry_shape *shape, size_t *size);
/* The prefix of the next node's name. */
const char *entry_scope(const ferry_entry *entry);

/* ---- emit.c: values. Each function gives -1 once the program has an error, and accepts it. ----
 */

/* A value that no node computes, in a buffer of its own. */
int32_t emit_source(ferry_entry *entry, const ferry_operand *layout);
/* Checks and appends a node, and gives its first output. */
int32_t emit_node(ferry_entry *entry, const op_descriptor *op, const int32_t *inputs,
                  size_t input_count, const ferry_attribute *attributes);
int32_t emit_dense(ferry_entry *entry, int32_t value);
/* `name`, with a number added if a node has had it before. */
const char *emit_unique_name(ferry_entry *entry, const char *name);

/* ---- handle.c ---- */

/* A new handle that shares its elements with no other. */
ferry_value handle_wrap(ferry_entry *entry, int32_t value);
/* The value that a handle stands for now, or -1 if it is not usable. */
int32_t handle_value(ferry_value handle);
static inline entry_handle *handle_of(ferry_value value) {
    return &value.entry->handles.items[value.id - 1];
}
/* The strides that the user sees, as if the base were dense. */
ferry_operand handle_layout(ferry_value value);
/* Applies a view op, so that the result shares the elements of `x`. Where strides cannot express
 * that, gives a copy, or fails with `refusal` unless it is NULL. */
ferry_value handle_view(ferry_value x, const op_descriptor *op, const ferry_attribute *attributes,
                        const char *refusal);

/* ---- state.c ---- */

ferry_value state_declare(ferry_entry *entry, const char *name, ferry_type type, ferry_shape shape,
                          ferry_initializer initializer, ferry_state_role role);
/* state_declare with a value that is neither copied nor converted yet: the program keeps the owner
 * instead. */
ferry_value state_reference(ferry_entry *entry, const char *name, ferry_type type,
                            ferry_shape shape, stored_elements initial, ferry_state_role role,
                            const shared_owner *owner);
/* Whether the program's globs would let a new parameter of this name train. */
bool state_would_train(const ferry_program *program, const char *name);
/* Whether ferry_minimize would train a value that ferry_parameter gave. */
bool state_is_trainable(ferry_value parameter);

/* ---- autodiff.c ---- */

/* As ferry_gradients, but gives FERRY_NONE for a source that the loss does not depend on. */
void autodiff(ferry_value loss, const ferry_value *sources, size_t count, ferry_value *gradients);

/* ---- optimizer.c ---- */

typedef struct gradient_list {
    ferry_value *parameters, *gradients;
    size_t count;
} gradient_list;

/* What ferry_minimize gives to ferry_apply_gradients. It is empty after an error. */
gradient_list trainable_gradients(ferry_value loss, const ferry_optimizer *optimizer);

/* ---- undecided.c ---- */

/* Fails with the flags that settle these variables. It overwrites the list. */
void undecided_fail(ferry_entry *entry, const char **names, size_t count);

/* ---- loss_scale.c ---- */

#define LEAST_LOSS_SCALE 0x1p-14

/* The state that the loss is multiplied by. */
ferry_value loss_scale(ferry_entry *entry, const ferry_optimizer *settings);
/* Undoes every write to state so far unless all the gradients are finite, and adjusts the scale. */
void loss_scale_guard(const ferry_value *gradients, size_t count, const ferry_optimizer *settings);

/* ---- evaluate.c ---- */

/* Computes the buffer that holds a constant value with the reference kernels, in `zone`. */
ferry_status evaluate_buffer(const ferry_entry *entry, int32_t value, zone *zone,
                             value_cache *cache, const void **buffer, ferry_error *error);

#endif
