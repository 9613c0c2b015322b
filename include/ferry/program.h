/* Programs: what to compute.
 *
 * A program holds named state and named entries that share it. An entry is a static graph, made by
 * calling builders. No builder needs an error check: the first error sticks to the program, later
 * builders do nothing, and ferry_compile reports it. Every builder accepts a NULL program or entry
 * and a value from a failed builder. Axes may be negative, counting from the end. */
#ifndef FERRY_PROGRAM_H
#define FERRY_PROGRAM_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_VERSION_MAJOR 2
#define FERRY_VERSION_MINOR 0
#define FERRY_VERSION_PATCH 0
/* "MAJOR.MINOR.PATCH" */
#define FERRY_VERSION                                                                              \
    FERRY_PRIVATE_DOTTED(FERRY_VERSION_MAJOR, FERRY_VERSION_MINOR, FERRY_VERSION_PATCH)
#define FERRY_PRIVATE_DOTTED(major, minor, patch)                                                  \
    FERRY_PRIVATE_QUOTED(major) "." FERRY_PRIVATE_QUOTED(minor) "." FERRY_PRIVATE_QUOTED(patch)
#define FERRY_PRIVATE_QUOTED(text) #text

/* The version of the library that is running. */
FERRY_API const char *ferry_version(void);
/* "f32", "i64", ... */
FERRY_API const char *ferry_type_name(ferry_type type);

/* The caller's allocator and log. Any function may be NULL, but `allocate` and `free` come as a
 * pair. They may be called from Ferry's threads. Without `log`, messages are dropped. */
typedef struct ferry_hooks {
    size_t struct_size;
    void *context;
    void *(*allocate)(void *context, size_t size, size_t alignment);
    void (*free)(void *context, void *memory);
    void (*log)(void *context, ferry_log_level level, const char *message);
} ferry_hooks;

#define FERRY_HOOKS(...) ((ferry_hooks){.struct_size = sizeof(ferry_hooks), __VA_ARGS__})

/* FERRY_SHAPE(64, 784) is a shape, FERRY_SCALAR that of rank 0, and FERRY_AXES a list of axes. */
#define FERRY_SHAPE(...)                                                                           \
    ((ferry_shape){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define FERRY_SCALAR ((ferry_shape){0, {0}})
typedef ferry_shape ferry_axes;
#define FERRY_AXES(...) FERRY_SHAPE(__VA_ARGS__)

/* ---- Programs and entries ---- */

typedef struct ferry_program ferry_program;
typedef struct ferry_entry ferry_entry;

/* A tensor in an entry. Copy it freely; it lives as long as its program. */
typedef struct ferry_value {
    ferry_entry *entry;
    int32_t id; /* 0 for no value */
} ferry_value;

/* Stands for an optional input that is absent. */
#define FERRY_NONE ((ferry_value){NULL, 0})

/* `seed` decides initial values and dropout. `hooks` is copied, and may be NULL; executors use it
 * too. Returns NULL when out of memory, which needs no check: a later call that is given that NULL
 * program reports FERRY_ERROR_MEMORY. */
FERRY_API ferry_program *ferry_program_create(uint64_t seed, const ferry_hooks *hooks);
/* Executors keep what they need of the program, so it may be destroyed before them. */
FERRY_API void ferry_program_destroy(ferry_program *program);
/* The first error of any builder so far. */
FERRY_API ferry_status ferry_program_status(const ferry_program *program, ferry_error *error);

/* The program owns the entry. */
FERRY_API ferry_entry *ferry_entry_create(ferry_program *program, const char *name);
/* A tensor that the caller feeds at each run. */
FERRY_API ferry_value ferry_input(ferry_entry *entry, const char *name, ferry_type type,
                                  ferry_shape shape);
/* Makes what `value` holds at this point something that the caller can fetch. */
FERRY_API void ferry_output(ferry_value value, const char *name);
/* `data` is dense, and is copied. */
FERRY_API ferry_value ferry_constant(ferry_entry *entry, ferry_type type, ferry_shape shape,
                                     const void *data);
/* A constant of rank 0 with the entry and type of `like`. */
FERRY_API ferry_value ferry_scalar(ferry_value like, double number);

/* After an error, these give FERRY_F32 and rank 0. */
FERRY_API ferry_type ferry_type_of(ferry_value value);
FERRY_API ferry_shape ferry_shape_of(ferry_value value);

/* A node is named after its scopes and its op, such as "block1/relu", then "block1/relu_2". Scopes
 * nest. Plans, messages and pins use these names. */
FERRY_API void ferry_scope_begin(ferry_entry *entry, const char *name);
FERRY_API void ferry_scope_end(ferry_entry *entry);
/* Renames the node that computed `value`, or what `value` is a view of. Returns `value`. */
FERRY_API ferry_value ferry_name(ferry_value value, const char *name);

/* These give the program a custom op, or all those of a plugin file. An error sticks. */
FERRY_API void ferry_register_op(ferry_program *program, const ferry_custom_op *op);
FERRY_API void ferry_register_plugin(ferry_program *program, const char *file);

/* Applies an op of docs/ops.md by name, with its attributes in the order given there. Stores up to
 * `output_count` results in `outputs`. It also takes a custom op that is registered or is in
 * FERRY_PLUGIN_PATH, whose last attributes may be left to their defaults. */
FERRY_API void ferry_apply(ferry_entry *entry, const char *op, const ferry_value *inputs,
                           size_t input_count, const ferry_attribute *attributes,
                           size_t attribute_count, ferry_value *outputs, size_t output_count);

/* ---- State ---- */

typedef enum ferry_initializer_kind {
    FERRY_INITIALIZER_CONSTANT,
    FERRY_INITIALIZER_UNIFORM,
    FERRY_INITIALIZER_NORMAL,
    FERRY_INITIALIZER_DATA
} ferry_initializer_kind;

/* Random values depend on the program's seed and the variable's name alone. */
typedef struct ferry_initializer {
    ferry_initializer_kind kind;
    double first, second;
    const void *data; /* dense, of the variable's type and shape; copied */
} ferry_initializer;

#define FERRY_FILLED(number) ((ferry_initializer){FERRY_INITIALIZER_CONSTANT, (number), 0, NULL})
#define FERRY_UNIFORM(low, high)                                                                   \
    ((ferry_initializer){FERRY_INITIALIZER_UNIFORM, (low), (high), NULL})
#define FERRY_NORMAL(mean, deviation)                                                              \
    ((ferry_initializer){FERRY_INITIALIZER_NORMAL, (mean), (deviation), NULL})
#define FERRY_DATA(pointer) ((ferry_initializer){FERRY_INITIALIZER_DATA, 0, 0, (pointer)})

/* A variable that lasts from run to run. The first use of a name declares it. Later uses, in any
 * entry, must give the same type and shape, and get the same variable. Scopes do not apply. */
FERRY_API ferry_value ferry_state(ferry_entry *entry, const char *name, ferry_type type,
                                  ferry_shape shape, ferry_initializer initializer);
/* State that ferry_minimize trains. */
FERRY_API ferry_value ferry_parameter(ferry_entry *entry, const char *name, ferry_type type,
                                      ferry_shape shape, ferry_initializer initializer);
/* Decides whether later calls of ferry_minimize train the parameters whose whole names match
 * `pattern`, in which `*` matches anything. Returns how many match. */
FERRY_API size_t ferry_set_trainable(ferry_program *program, const char *pattern, bool trainable);

typedef enum ferry_state_role {
    FERRY_ROLE_STATE,      /* from ferry_state, such as batch-norm statistics */
    FERRY_ROLE_PARAMETER,  /* from ferry_parameter */
    FERRY_ROLE_SLOT,       /* an optimizer's velocity or moment */
    FERRY_ROLE_SCHEDULE,   /* a learning rate, a step count or the random counter */
    FERRY_ROLE_ACCUMULATOR /* not saved: a split batch's gradient, or a count of skipped steps */
} ferry_state_role;

typedef struct ferry_state_info {
    const char *name;
    ferry_type type;
    ferry_shape shape;
    size_t size; /* in bytes */
    ferry_state_role role;
    bool trained; /* an optimizer updates it in some entry */
} ferry_state_info;

/* The variables in the order of declaration, then NULL. The program owns the result. */
FERRY_API const ferry_state_info *ferry_program_state(const ferry_program *program, size_t index);
/* The same of a value that ferry_state or ferry_parameter gave; otherwise NULL. */
FERRY_API const ferry_state_info *ferry_state_of(ferry_value state);
/* Returns how many trainable parameters the entry has used so far, in its layers and imported
 * models too, and stores the first `capacity` of them. */
FERRY_API size_t ferry_parameters(ferry_entry *entry, ferry_value *parameters, size_t capacity);

/* ---- Views ----
 * A view shares its source's elements, so a write to either shows in both. It launches nothing. */

/* One dimension may be -1. ferry_view fails where strides cannot express the new shape;
 * ferry_reshape then gives a copy. */
FERRY_API ferry_value ferry_view(ferry_value x, ferry_shape shape);
FERRY_API ferry_value ferry_reshape(ferry_value x, ferry_shape shape);
FERRY_API ferry_value ferry_permute(ferry_value x, ferry_axes order);
FERRY_API ferry_value ferry_transpose(ferry_value x, int first_axis, int second_axis);
/* Python's x[start:stop:step] along one axis: ends are clamped, and the step may be negative. */
FERRY_API ferry_value ferry_slice(ferry_value x, int axis, int64_t start, int64_t stop,
                                  int64_t step);
FERRY_API ferry_value ferry_broadcast(ferry_value x, ferry_shape shape);
FERRY_API ferry_value ferry_squeeze(ferry_value x, int axis);
FERRY_API ferry_value ferry_unsqueeze(ferry_value x, int axis);
/* Stores `count` consecutive slices in `parts`. With NULL `sizes` they are equal. */
FERRY_API void ferry_split(ferry_value x, int axis, const int64_t *sizes, size_t count,
                           ferry_value *parts);
/* Between f32 [..., 2] and c64 [...]. */
FERRY_API ferry_value ferry_view_as_complex(ferry_value x);
FERRY_API ferry_value ferry_view_as_real(ferry_value x);

/* Not views: each gives the same elements, which no later write to `x` changes. */
FERRY_API ferry_value ferry_clone(ferry_value x);
FERRY_API ferry_value ferry_stop_gradient(ferry_value x);

/* ---- In-place writes ----
 * Each writes through `target`, which may be state or any view that does not overlap itself, and
 * returns it. The other operands broadcast to its shape, and are read in full before the write.
 * Gradients flow as they would through the out-of-place form. A write to an input never reaches
 * the caller's buffer. */

FERRY_API ferry_value ferry_copy_(ferry_value target, ferry_value source);
FERRY_API ferry_value ferry_fill_(ferry_value target, double number);
FERRY_API ferry_value ferry_masked_fill_(ferry_value target, ferry_value mask, double number);
FERRY_API ferry_value ferry_add_(ferry_value target, ferry_value operand);
FERRY_API ferry_value ferry_sub_(ferry_value target, ferry_value operand);
FERRY_API ferry_value ferry_mul_(ferry_value target, ferry_value operand);
FERRY_API ferry_value ferry_div_(ferry_value target, ferry_value operand);
/* ferry_copy_ for a whole state variable, from a value of exactly its shape. */
FERRY_API ferry_value ferry_assign(ferry_value state, ferry_value source);

/* ---- Gradients and optimizers ---- */

/* Stores the gradient of `loss`, which has one element, with respect to each source. It is zero
 * for a source that the loss does not depend on. */
FERRY_API void ferry_gradients(ferry_value loss, const ferry_value *sources, size_t count,
                               ferry_value *gradients);

typedef enum ferry_algorithm {
    FERRY_SGD,
    FERRY_MOMENTUM,
    FERRY_ADAM,
    FERRY_ADAMW,
    FERRY_LION,    /* as in timm; its beta2 is 0.99 */
    FERRY_RMSPROP, /* with no momentum; PyTorch's alpha is its beta2, which is 0.99 */
} ferry_algorithm;

/* The name of its op, such as "adam", or NULL after the last algorithm; and a learning rate that is
 * usual for it. */
FERRY_API const char *ferry_algorithm_name(ferry_algorithm algorithm);
FERRY_API double ferry_algorithm_learning_rate(ferry_algorithm algorithm);
/* Whether its formula uses the member of ferry_optimizer that has this name, such as "beta2". */
FERRY_API bool ferry_algorithm_uses(ferry_algorithm algorithm, const char *setting);

/* How the learning rate goes on after its warm-up. The last two fall to 0, and stay there. */
typedef enum ferry_rate_schedule {
    FERRY_RATE_CONSTANT,
    FERRY_RATE_LINEAR,
    FERRY_RATE_COSINE
} ferry_rate_schedule;

#define FERRY_MAX_GROUPS 32

/* A setting for the parameters whose whole names match a glob. An empty glob ends a list. */
typedef struct ferry_group {
    char glob[88];
    double value;
} ferry_group;

/* One step on one parameter, for an optimizer of your own. */
typedef struct ferry_update {
    const struct ferry_optimizer *optimizer;
    const char *name;                /* the parameter's */
    ferry_value parameter, gradient; /* the second is of the whole batch, and has been clipped */
    ferry_value learning_rate;       /* an f32 scalar, after the schedule and the groups */
    ferry_value step;                /* an i64 scalar that counts from 1 */
    double weight_decay;             /* after the groups */
} ferry_update;

/* The optimizer's state "NAME.KIND.PARAMETER", which starts as zeros in the type and shape of
 * `like`. Checkpoints hold it, and files of weights do not. */
FERRY_API ferry_value ferry_slot(const ferry_update *update, const char *kind, ferry_value like);

/* The formulas are PyTorch's. Start from ferry_optimizer_defaults. */
typedef struct ferry_optimizer {
    size_t struct_size;
    ferry_algorithm algorithm;
    /* The initial value of the f32 state variable "NAME.learning_rate". Write that variable, or
     * assign to it in the entry, to change the rate between steps. */
    double learning_rate;
    double momentum; /* 0.9 */
    bool nesterov;
    double beta1, beta2, epsilon; /* 0.9, 0.999, 1e-8 */
    double weight_decay;          /* added to the gradient; FERRY_ADAMW decouples it */
    double clip_norm;             /* the most that all gradients' joint L2 norm may be; 0 is off */
    const char *name;             /* "optimizer": the prefix of its state variables */
    /* For half precision: what the loss is multiplied by at first, such as 32768; 0 is off. If a
     * gradient or a statistic then overflows, the step keeps all state that the entry had written
     * by the end of the update as it was, and "NAME.loss_scale" halves. It doubles after 2,000 good
     * steps. The i64 accumulator "NAME.skipped_steps" counts the others. */
    double loss_scale;

    /* The rate rises from 0 during `warmup_steps`, and a schedule that falls ends at `total_steps`.
     * Both multiply "NAME.learning_rate" by a factor that follows from the i64 "NAME.step". */
    ferry_rate_schedule schedule;
    int64_t warmup_steps, total_steps;
    /* In place of `learning_rate` and `weight_decay`. The last that matches counts, and one that
     * matches no trained parameter is an error. The rates keep their ratios to the variable. */
    ferry_group learning_rates[FERRY_MAX_GROUPS], weight_decays[FERRY_MAX_GROUPS];

    /* In place of the algorithm: builds an update from ops, and writes the parameter and its slots
     * in place. A black list or a pin that has `name` covers all that it builds. */
    void (*rule)(const ferry_update *update);
    void *context; /* for the rule */
} ferry_optimizer;

FERRY_API ferry_optimizer ferry_optimizer_defaults(ferry_algorithm algorithm, double learning_rate);

/* Updates each trainable parameter that `loss` depends on. Entries that use an optimizer of one
 * name share its state: "NAME.learning_rate", for Adam the i64 "NAME.step", and the slots
 * "NAME.velocity.PARAMETER", "NAME.mean.PARAMETER" and "NAME.variance.PARAMETER". Within an
 * entry each optimizer needs a name of its own, as for groups of parameters. */
FERRY_API void ferry_minimize(ferry_value loss, const ferry_optimizer *optimizer);
/* The ends of ferry_minimize, for a caller that makes or changes the gradients between them. The
 * first is needed only with `loss_scale`, and gives the loss to take the gradients of. */
FERRY_API ferry_value ferry_scale_loss(ferry_value loss, const ferry_optimizer *optimizer);
FERRY_API void ferry_apply_gradients(const ferry_value *parameters, const ferry_value *gradients,
                                     size_t count, const ferry_optimizer *optimizer);

#ifdef __cplusplus
}
#endif

#endif
