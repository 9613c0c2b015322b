/* What the importer's ops are written with. As with builders, a failure sticks: helpers then return
 * harmless values, and an op checks call_ok only before it divides, loops or indexes by one. */
#ifndef FERRY_FORMATS_ONNX_CALL_H
#define FERRY_FORMATS_ONNX_CALL_H

#include "formats/onnx/model.h"
#include "graph/ops/rules.h"

/* A tensor of the model, as far as one walk has built it. */
typedef struct onnx_value {
    ferry_value tensor;       /* of a sequence: its first item, or any value if it has none */
    const ferry_value *items; /* NULL unless it is a sequence */
    size_t item_count;
    bool constant; /* the importer may compute it */
    bool nibbles;  /* the file stores its elements in 4 bits */
    bool packed;   /* and `tensor` is their bytes */
} onnx_value;

/* One pass over the nodes, which adds them to an entry. */
typedef struct onnx_walk {
    const ferry_onnx *model;
    ferry_entry *entry;
    zone *zone;
    ferry_onnx_mode mode;
    const bool *needed; /* for each tensor */
    onnx_value *values;
    ferry_value probe;
    const int32_t *results; /* the tensors that the caller asked for */
    size_t result_count;
    int64_t passes; /* through the bodies of loops, so far */
    size_t steps;
    double constant_elements, deciding_elements;
} onnx_walk;

enum {
    FIXED_OPERANDS = 8 /* so many inputs and outputs can always be indexed */
};

typedef struct onnx_call {
    onnx_walk *walk;
    ferry_entry *entry;
    const onnx_node *node;
    ferry_value *inputs, *outputs; /* FERRY_NONE where absent */
    const ferry_value *items;      /* the first output, if it is a sequence */
    size_t item_count;
} onnx_call;

#define MANY SIZE_MAX
#define INPUT_BIT(index) (1U << (index))

typedef struct onnx_op {
    const char *name;
    size_t least_inputs, most_inputs;
    void (*build)(onnx_call *call); /* or, for an op that is one of Ferry's own, one of these: */
    const char *attributes;         /* all that it understands, with spaces between */
    ferry_value (*unary)(ferry_value x);
    ferry_value (*binary)(ferry_value a, ferry_value b);
    size_t extra_outputs;  /* beyond the first */
    int since;             /* older opsets meant something else */
    unsigned deciding;     /* inputs that must be constants, as INPUT_BIT */
    unsigned shape_only;   /* inputs whose elements are not read */
    bool takes_sequence;   /* as its first input */
    bool takes_any_values; /* sequences too, and inputs that were not computed */
    bool costly;           /* its work is not bounded by its result, so it never decides a shape */
    bool takes_nibbles;    /* as its first input, two to a byte */
    const char *parts;     /* only of a quantised op: what each input is; see quantized.h */
    const char *in_floats; /* the op that it applies to its dequantised inputs, or NULL */
} onnx_op;

static inline bool has_input_bit(unsigned mask, size_t index) {
    return index < FIXED_OPERANDS && (mask & INPUT_BIT(index));
}

const onnx_op *onnx_op_find(const char *name);
/* Every op in turn, then NULL. */
const onnx_op *onnx_op_at(size_t index);
/* The first half of an If. Of its two outputs it makes only the one for the branch to take. */
extern const onnx_op onnx_fork;

/* Builds each needed tensor into `values`, where the caller has put the inputs. */
void walk_nodes(onnx_walk *walk);
/* Builds the nodes in [first, end) that are needed, and whose guards have values. */
void walk_range(onnx_walk *walk, size_t first, size_t end);
/* The type that the walk computes a tensor of this type in. */
ferry_type walk_type(const onnx_walk *walk, ferry_type type);
/* Whether the entry has no error. A failure of the walk's zone becomes one here. */
bool walk_ok(onnx_walk *walk);

/* ---- Failing ---- */

bool call_ok(onnx_call *call);
/* Returns FERRY_NONE. */
ferry_value call_fail(onnx_call *call, const char *format, ...) PRINTF_LIKE(2);
/* Fails with `complaint` unless `condition` holds. Returns call_ok. */
static inline bool call_require(onnx_call *call, bool condition, const char *complaint) {
    if (!condition) {
        call_fail(call, "%s", complaint);
    }
    return condition && call_ok(call);
}
/* Counts work towards the limit on unrolling. Returns call_ok. */
bool call_charge(onnx_call *call, int64_t steps);
/* Zeroed memory that lasts as long as the walk, or NULL. */
#define CALL_ARRAY(call, type, count) ZONE_ARRAY((call)->walk->zone, type, (size_t)(count))

/* ---- Inputs and outputs ---- */

static inline bool is_given(ferry_value value) {
    return value.id != 0;
}

int64_t element_count(ferry_value value);
/* Zeroed for an absent input. */
const onnx_value *call_source(const onnx_call *call, size_t input);
bool call_wants(const onnx_call *call, size_t output);
/* Whether an input that decides nothing is a constant anyway, and cheap enough to compute. */
bool call_may_inspect(const onnx_call *call, size_t input);
/* The elements of a `deciding` input, or NULL. */
const void *constant_input(onnx_call *call, size_t input);
/* The one element of a `deciding` input, or `fallback` if it is absent. */
double real_input(onnx_call *call, size_t input, double fallback);
int64_t integer_input(onnx_call *call, size_t input, int64_t fallback);

/* ---- Attributes ---- */

enum attribute_kind {
    KIND_REAL = 1,
    KIND_INTEGER = 2,
    KIND_TEXT = 3,
    KIND_TENSOR = 4,
    KIND_REALS = 6,
    KIND_INTEGERS = 7,
    KIND_TEXTS = 8
};

/* NULL where it is absent. One of another kind is a failure. */
const Onnx__Attribute *find_attribute(onnx_call *call, const char *name, enum attribute_kind kind);
int64_t integer_attribute(onnx_call *call, const char *name, int64_t fallback);
double real_attribute(onnx_call *call, const char *name, double fallback);
/* An integer that must be 0 or 1. */
bool flag_attribute(onnx_call *call, const char *name, bool fallback);
/* The position of its text among `choices`, which have spaces between. The first is the default. */
int choice_attribute(onnx_call *call, const char *name, const char *choices);
int choose_word(onnx_call *call, const char *name, ProtobufCBinaryData text, const char *choices);
/* The position of a word in such a list, or -1. */
int word_position(const char *list, const char *word, size_t length);
ferry_type type_attribute(onnx_call *call, const char *name, ferry_type fallback);

typedef struct integers {
    const int64_t *items;
    size_t count;
    bool given;
} integers;

/* A list that older opsets give as an attribute, and newer ones as a `deciding` input. Pass NULL or
 * MANY for a form that does not exist. */
integers integer_list(onnx_call *call, const char *attribute, size_t input);
/* The same, for a list of at most FERRY_MAX_RANK. */
ferry_shape short_list(onnx_call *call, const char *attribute, size_t input);

/* ---- Axes and shapes ---- */

/* Brings an axis into [0, rank). Gives 0 after a failure. */
int checked_axis(onnx_call *call, int64_t axis, int rank);
/* The attribute "axis", for the first input. */
int axis_attribute(onnx_call *call, int64_t fallback);
/* A bit for each axis in the list, which must not repeat one. */
unsigned axis_set(onnx_call *call, const ferry_shape *axes, int rank);
/* The product of the lengths in [first, end). */
int64_t span_of(const ferry_shape *shape, int first, int end);
/* Fails for a shape that no tensor can have. Returns call_ok. */
bool call_check_shape(onnx_call *call, const ferry_shape *shape);
/* `vector` with axes of length 1 after it, so that it lies along `axis` of a tensor of `rank`. */
ferry_value along_axis(ferry_value vector, int axis, int rank);
/* The slice at one index, without the axis. */
ferry_value pick(ferry_value x, int axis, int64_t index);
ferry_value integer_vector(onnx_call *call, const int64_t *items, size_t count);

#endif
