/* One constant descriptor defines an op. Passes read descriptors, and never switch on ops. */
#ifndef FERRY_GRAPH_OP_H
#define FERRY_GRAPH_OP_H

#include "base/element.h"
#include "base/error.h"
#include "kernels/kernel.h"

enum {
    MAX_OP_OUTPUTS = 4,
    MAX_OP_ATTRIBUTES = 8,
    MAX_UPDATE_INPUTS = MAX_OP_OUTPUTS + 3,
    ANY_INPUT_COUNT = INT32_MAX
};

enum op_trait {
    /* Inputs broadcast to the one output, and each element needs only the inputs' elements at its
     * index. The op has a `row` kernel or a formula, can be fused, and may overwrite any input. Its
     * gradient rule may return gradients of the output's shape; they are summed to each input's. */
    OP_ELEMENTWISE = 1 << 0,
    /* Kernels take inputs with any strides, as those of elementwise ops do. Every other op is
     * given dense inputs on every device, so that a sum's order never depends on placement. */
    OP_STRIDED = 1 << 1,
    /* An optimizer's update. Its inputs are the parameter, its gradient, the slots, the learning
     * rate and perhaps the step's number; its outputs are the new parameter and slots. It has a
     * formula, and runs as soon as it can, which frees its gradient. */
    OP_UPDATE = 1 << 2,
    /* The gradient rule is handed the sum so far in input_gradients[0], and adds to it. */
    OP_ACCUMULATES_GRADIENT = 1 << 3,
    /* Cheaper to repeat than to store: a large result is never folded into a constant. */
    OP_FILL = 1 << 4,
    /* It combines a tensor with the other ranks', so only a device's collective service runs it. */
    OP_COLLECTIVE = 1 << 5,
    /* Its result has its input's elements in their row-major order, which is its axis rule. */
    OP_KEEPS_ORDER = 1 << 6,
    /* Its result is the same at each index of an axis that no input's axis becomes. */
    OP_REPEATS = 1 << 7,
    /* It squares its values, which may take them beyond f16. A kernel that goes on to sum the
     * squares does so in f32, but a decomposition would store them. */
    OP_SQUARES = 1 << 8,
    /* A variance is among its operands, so it never runs in f16. */
    OP_SHOWS_VARIANCE = 1 << 9,
    /* It widens quantised weights, which are to stay as they are, so only a scalar is folded. */
    OP_WIDENS = 1 << 12
};

/* What a shape rule sees. The counts, the attributes' kinds and ranges, and the first input's type
 * are already checked; the rule checks all else, since ferry_apply and model files can pass
 * anything. */
typedef struct op_inference {
    const ferry_operand *inputs;
    size_t input_count;
    const ferry_attribute *attributes;
    ferry_operand outputs[MAX_OP_OUTPUTS]; /* the rule sets each one's type and shape */
    ferry_error *error;                    /* the caller adds the node's name to the message */
    const struct op_descriptor *op;
} op_inference;

/* `return INFERENCE_FAIL(inference, "...")` in a shape rule. */
#define INFERENCE_FAIL(inference, ...) FAIL((inference)->error, FERRY_ERROR_PROGRAM, __VA_ARGS__)

/* A node as a gradient rule or a decomposition sees it. Both are written with builders. */
typedef struct op_call {
    ferry_entry *entry;
    const ferry_value *inputs;
    size_t input_count;
    const ferry_attribute *attributes;
    ferry_value outputs[MAX_OP_OUTPUTS]; /* a decomposition sets these */
} op_call;

typedef struct op_gradient {
    op_call forward;
    ferry_value output_gradients[MAX_OP_OUTPUTS]; /* id 0 for an output that has none */
    const bool *wanted;                           /* for each input */
    ferry_value *input_gradients;                 /* the rule sets the wanted ones that it has */
    const struct op_descriptor *op;
} op_gradient;

/* The values of one input must lie in [low, end). */
typedef struct op_index_range {
    size_t input;
    int64_t low, end;
    const char *noun; /* "label" or "index" */
} op_index_range;

/* What an axis rule is asked: which axis of an output does this axis of an input become?
 *
 * An answer is a promise. Cut every input axis that becomes it at the same indices, leave the other
 * inputs whole, and the node computes that cut of the output. This is all the proof that a split of
 * a batch rests on. */
typedef struct op_axis {
    const ferry_node *node;
    size_t input, output;
    int axis;
    /* The cut repeats after so many indices, which divides the axis's length. So an op may also
     * keep an axis from which it takes, or to which it adds, whole periods. */
    int64_t period;
} op_axis;

/* The other answers. */
enum {
    AXIS_COMBINED = -1, /* an element of the output depends on several of its indices */
    AXIS_MOVED = -2,    /* or on another index than its own */
    AXIS_INDEXED = -3   /* the input that `index_range` names chooses among its indices */
};

/* A node that is about to be built again, for another number of a batch's rows. */
typedef struct op_resizing {
    const ferry_node *whole; /* as it was */
    ferry_shape shape;       /* of its first output now */
    int axis;                /* of that output, which is [outer, rows, inner] */
    int64_t inner, rows_before, rows_after;
    ferry_value first_row; /* an i64 scalar, if the rows are some of those it had; else id 0 */
    /* These start as the node's own, and the rule changes them. There is room for one more input.
     */
    const struct op_descriptor *op;
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    ferry_value *inputs;
    size_t input_count;
} op_resizing;

/* The least and the greatest that each element of an integer tensor can be, as f64 constants of its
 * shape. NaN stands for no bound. */
typedef struct op_bounds {
    ferry_value low, high;
} op_bounds;

typedef struct op_bounding {
    ferry_entry *entry;
    const struct op_descriptor *op;
    const ferry_node *node;
    const ferry_value *lows, *highs; /* for each input */
} op_bounding;

/* The values that an attribute may have. From RANGE_FINITE on, each lies within the one before. */
typedef enum op_range {
    RANGE_ANY,
    RANGE_FLAG, /* 0 or 1 */
    RANGE_FINITE,
    RANGE_NOT_NEGATIVE,
    RANGE_UP_TO_ONE,
    RANGE_BELOW_ONE
} op_range;

typedef struct op_attribute {
    const char *name;
    ferry_attribute_kind kind;
    op_range range;
    double usual; /* an optimizer's default */
} op_attribute;

typedef struct op_descriptor {
    const char *name;
    /* Its names in other vocabularies, with spaces between, but for one that is its own in another
     * letter case. Ops may share one. Black lists derive the forms that end in `_` and `_grad`. */
    const char *onnx, *paddle;
    /* The op's whole meaning, with its inputs. A formula (graph/formula.h) is also the op's
     * reference kernel, its decomposition, and its code on the CPU and on GPUs. A summary is only
     * for docs/ops.md, where it follows any formula. */
    const char *formula, *summary;
    uint32_t revision; /* how often the meaning has changed; devices see this plus 1 */
    size_t input_count;
    size_t optional_inputs; /* how many more it may take, or ANY_INPUT_COUNT */
    size_t extra_outputs;   /* beyond the first */
    op_attribute attributes[MAX_OP_ATTRIBUTES];
    uint32_t types;  /* that the first input may have */
    uint32_t traits; /* of enum op_trait */
    /* For each output, 1 + the input whose bytes it may take, or 0. Kernels must allow for it. */
    uint8_t overwrites[MAX_OP_OUTPUTS];
    /* For a dense layer or a convolution, the axis of its result that holds the features which it
     * makes, where -1 is the last. Otherwise 0. */
    int feature_axis;

    ferry_status (*infer)(op_inference *inference);
    /* Only for a view. Given the result's type and shape, sets its strides and offset, or returns
     * false where it needs a dense input first. */
    bool (*view)(const ferry_operand *input, const ferry_attribute *attributes,
                 ferry_operand *result);
    void (*gradient)(op_gradient *gradient); /* NULL where no gradient flows */
    /* Builds the node from simpler ops, for a device that lacks it. It may leave the outputs unset
     * for a case that it does not cover. */
    void (*decompose)(op_call *call);
    /* Only for an op on quantised tensors: how an operand is quantised. Outputs count after inputs.
     * Its integer results have gradients, in f32, with respect to their levels. */
    ferry_quantization (*quantization)(const ferry_node *node, size_t operand);
    op_index_range (*index_range)(const ferry_node *node);
    /* The axis rule. Where NULL, an elementwise op keeps every axis, and any other none. */
    int (*axes)(const op_axis *query);
    /* Only for an op whose attributes, or whose result, go by the length of an axis that it keeps.
     */
    void (*resize)(op_resizing *resizing);
    /* Only for an op that takes statistics over the axes that it combines, gives them as its later
     * outputs, and keeps its first input's shape. Turns `outputs`, which are of one rank's rows,
     * into those of all the ranks' rows. */
    void (*across_ranks)(op_call *call);
    /* For an op that indices are computed with, to prove that each stays in its own row. It may
     * give id 0 for a case that it does not cover. */
    op_bounds (*bounds)(const op_bounding *bounding);
    /* The op that this one stands in for in a split batch, or on quantised tensors.
     * Whatever names that names this too. */
    const struct op_descriptor *variant_of;

    /* The reference kernel, unless the op is a view or has a formula: `row` for an elementwise op,
     * `reference` for any other. */
    row_kernel row;
    reference_kernel reference;
    /* Arithmetic operations. Where NULL, one for each element of the largest operand. */
    double (*cost)(const ferry_node *node);
    /* How far a device's f32 result may be from the reference kernel's, relative to the output's
     * largest magnitude. 0 means exact. */
    double tolerance;
    /* Only for an optimizer: what its slots are called in checkpoints, and its usual rate. */
    const char *slots[MAX_OP_OUTPUTS - 1];
    double learning_rate;
    const ferry_custom_op *custom; /* what it was made from, unless it is one of Ferry's own */
} op_descriptor;

/* The op of this exact name, or NULL. */
const op_descriptor *op_find(const char *name);
/* Every op in turn, then NULL. */
const op_descriptor *op_at(size_t index);

size_t op_attribute_count(const op_descriptor *op);
/* Copies the op's attributes, each with the name and the kind that its position has. */
void op_name_attributes(const op_descriptor *op, const ferry_attribute *given,
                        ferry_attribute *named);
/* Checks the attributes' ranges, and runs the shape rule. */
ferry_status op_infer(op_inference *inference);
/* A node of the op, as kernels and devices see it. */
ferry_node op_describe(const op_descriptor *op, const char *name, const ferry_attribute *attributes,
                       const ferry_operand *inputs, size_t input_count,
                       const ferry_operand *outputs);
/* Sets the quantisation of each operand of a node that has passed the shape rule. */
void op_mark_quantized(const op_descriptor *op, const ferry_attribute *attributes,
                       ferry_operand *inputs, size_t input_count, ferry_operand *outputs);
/* Asks the op's axis rule. */
int op_follow_axis(const op_descriptor *op, const op_axis *query);
double op_cost(const op_descriptor *op, const ferry_node *node);
static inline bool op_has_kernel(const op_descriptor *op) {
    return op->formula || op->row || op->reference;
}

static inline bool op_decomposes(const op_descriptor *op) {
    return op->formula || op->decompose;
}

/* Sets the call's outputs from simpler ops, unless the op does not cover the case. */
void op_decompose(const op_descriptor *op, op_call *call);
/* Runs the reference kernel. Returns false where it had to clamp an index. */
bool op_run_reference(const op_descriptor *op, const kernel_call *call);

#endif
