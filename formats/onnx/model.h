/* A loaded model: the file's messages, and one flat list of nodes made from them. Loading runs the
 * steps below in their order. */
#ifndef FERRY_FORMATS_ONNX_MODEL_H
#define FERRY_FORMATS_ONNX_MODEL_H

#include "base/element.h"
#include "base/layout.h"
#include "base/map.h"
#include "formats/file.h"
#include "formats/preparation.h"
#include "graph/adapters.h"
#include "graph/custom.h"
#include "onnx/schema.pb-c.h"

#include <ferry/onnx.h>

/* docs/onnx.md states these. */
enum {
    NEWEST_OPSET = 27,
    MAX_FILE_SIZE = INT32_MAX, /* protobuf's own limit */
    MAX_MESSAGE_DEPTH = 100,
    MAX_MESSAGE_FIELDS = 1 << 23,
    MAX_CALL_DEPTH = 32,
    MAX_NODES = 500000,
    MAX_EDGES = 8 * MAX_NODES,
    MAX_NAME_LENGTH = 4096,
    MAX_ATTRIBUTES = 64,
    MAX_EXTERNAL_FILES = 16384
};

enum {
    ABSENT = -1,
    LEAST_LEFT_IN_FILE = 1024 /* bytes of a tensor; fewer are copied */
};

/* Anything that nodes pass to each other. */
typedef struct onnx_tensor {
    const char *name;
    int32_t producer; /* a node, or ABSENT */
    int32_t weight;   /* an index into the weights, or ABSENT */
    int32_t uses;
    int32_t next; /* of a value that a loop carries: what it is in the next pass; else ABSENT */
    const struct onnx_loop *loop; /* that carries it */
    Onnx__Tensor *initializer;
    bool in_branch;     /* an initializer of a subgraph, which stays a constant */
    bool varies;        /* its values depend on those of an input */
    bool decides_shape; /* its values are needed while the graph is built */
    char part;          /* of a quantised tensor, as in quantized.h; or 0 */
    bool unpacked;      /* some node reads it that cannot take two elements to a byte */
} onnx_tensor;

typedef struct onnx_node {
    const struct onnx_op *op;
    const char *name;
    int64_t opset;
    int32_t *inputs, *outputs; /* tensors, or ABSENT */
    size_t input_count, output_count;
    const Onnx__Attribute **attributes;
    const char **attribute_names; /* in a function, these differ from the attributes' own */
    size_t attribute_count;
    int32_t guard; /* in a subgraph: a tensor that has a value while the subgraph is to be built */
    const struct onnx_loop *loop; /* that it drives */
    Onnx__Node *source;           /* NULL unless the node is in the main graph */
    const char *part_of; /* the op of Paddle's, the If or the loop that it is in; or NULL */
    bool frozen; /* it is a batch norm that does not train, and so keeps to its stored statistics */
    int64_t padding_row; /* of an embedding's table, which its lookups do not train; or -1 */
} onnx_node;

/* An input, an output or a weight. */
typedef struct onnx_port {
    ferry_onnx_tensor info;
    int32_t tensor;
    const char *variable; /* a weight's name in programs */
    bool is_statistic;
    bool is_fixed; /* the file shows it to be a literal, so no run's weights differ in it */
    /* What the options say of a weight. A statistic may be chosen too, though it never trains. */
    bool chosen, subtracted;
    bool named, added; /* by an item of `train` that has no `*`, and by one that begins with `+` */
    _Atomic(ferry_onnx_tensor *) aligned; /* `info` with a copy of its data, once a user needs it */
} onnx_port;

typedef VECTOR(onnx_port) port_list;

struct ferry_onnx {
    ferry_hooks hooks;
    zone zone;
    _Atomic int references; /* the caller's, and one for each weight that a program borrows */
    op_table ops;
    Onnx__Model *file;
    /* The model's own, unless it came from memory, and then those of its external data. */
    file_list files;
    bool widened;       /* it has weights of 16 bits, and trains, so it computes in f32 */
    double fresh_bound; /* weights without data start uniform within this */

    VECTOR(onnx_tensor) tensors;
    VECTOR(onnx_node) nodes; /* each after those that it reads */
    map names;               /* of the main graph's tensors; see model_tensor */
    port_list inputs, outputs, weights;
    preparation_list preparations;
    text_list class_names;
    adapter_set adapters;
    /* Each A and B by name. An A that starts at random has 1 + its layer's index, and others 0. */
    map adapter_matrices;
};

#define FAIL_MODEL(error, ...) FAIL((error), FERRY_ERROR_PROGRAM, __VA_ARGS__)
#define FAIL_UNSUPPORTED(error, ...) FAIL((error), FERRY_ERROR_UNSUPPORTED, __VA_ARGS__)

/* ---- The steps of loading ---- */

/* What a tensor's `origin` holds: the elements of one of its fields, which were left in a file. */
typedef struct tensor_origin {
    mapped_file *file;
    const uint8_t *data;
    size_t size;
    unsigned field;
} tensor_origin;

enum tensor_field {
    FIELD_FLOATS = 4,
    FIELD_RAW = 9,
    FIELD_DOUBLES = 10,
    FIELD_ORIGIN = 1000
};

/* Sets `file`. The bytes are copied, but for those of large tensors in `holder`, which may be NULL.
 */
ferry_status onnx_decode(ferry_onnx *model, mapped_file *holder, const void *bytes, size_t size,
                         ferry_error *error);
/* Puts each node of the file after those that it reads. Nodes that are in order stay so. */
ferry_status onnx_sort(ferry_onnx *model, ferry_error *error);
/* Sets `tensors`, `nodes` and `names`, with functions and subgraphs inlined. */
ferry_status onnx_flatten(ferry_onnx *model, ferry_error *error);
/* Checks each tensor in the file, and points `raw` at its elements, which need not be aligned.
 * `path` is NULL for a model from memory. */
ferry_status onnx_read_tensors(ferry_onnx *model, const char *path, ferry_error *error);
struct earlier_run;
/* Edits the file, and flattens it again. */
ferry_status onnx_restore_weights(ferry_onnx *model, const ferry_onnx_options *options,
                                  const struct earlier_run *earlier, ferry_error *error);
/* Sets `preparations` and `class_names`. */
ferry_status onnx_read_metadata(ferry_onnx *model, ferry_error *error);
/* Replaces the value of a key, or with NULL removes it. A lack of memory shows in the zone. */
void onnx_set_metadata(Onnx__Model *file, const char *key, const char *value, zone *zone);
/* Sets `weights`, and which of them train. */
ferry_status onnx_choose_weights(ferry_onnx *model, const ferry_onnx_options *options,
                                 const struct earlier_run *earlier, ferry_error *error);

/* ---- Questions about a model ---- */

static inline const char *or_empty(const char *text) {
    return text ? text : "";
}

/* False for a type that Ferry lacks. */
bool onnx_element_type(int64_t code, ferry_type *type);

/* The same, but for a type of 4 bits it gives the type of the bytes that hold it. */
bool onnx_stored_type(int64_t code, ferry_type *type);

/* Fills in all of `info` but its name, from the declaration of an "input" or an "output". */
ferry_status onnx_describe_port(const Onnx__Declaration *declaration, const char *role,
                                ferry_onnx_tensor *info, ferry_error *error);

/* A tensor that onnx_read_tensors has passed. */
typedef struct onnx_array {
    ferry_type type;
    ferry_shape shape;
    const void *data;
    bool nibbles; /* its elements have 4 bits, and the type and shape are those of their bytes */
} onnx_array;

onnx_array onnx_array_of(const Onnx__Tensor *tensor);
/* In elements, whatever their size. */
ferry_shape onnx_shape_of(const Onnx__Tensor *tensor);
/* The file that holds its elements, or NULL. To read them all, use mapped_file_scan. */
mapped_file *onnx_file_of(const Onnx__Tensor *tensor);

/* Maps a file, enters it, and adds it to the model's. */
ferry_status model_add_file(ferry_onnx *model, const char *path, bool one_of_many,
                            ferry_error *error);
/* mapped_file_enter and mapped_file_leave for all the files. Leaving drops their pages. */
ferry_status model_enter_files(const ferry_onnx *model, ferry_error *error);
ferry_status model_leave_files(const ferry_onnx *model, ferry_status status, ferry_error *error);

/* The main graph's tensor of this name, or ABSENT. */
int32_t model_tensor(const ferry_onnx *model, const char *name);
/* The node that computes a tensor, or NULL. `tensor` may be ABSENT. */
const onnx_node *model_producer(const ferry_onnx *model, int32_t tensor);
/* The initializer that a tensor is, or its Constant node's tensor; or NULL. */
const Onnx__Tensor *model_stored(const ferry_onnx *model, int32_t tensor);
/* Extends `marks`, one for each tensor, to all that the marked tensors are computed from. With
 * `values_only`, it passes over inputs of which only the shape or the type is read. */
void model_mark_sources(const ferry_onnx *model, bool *marks, bool values_only);
/* Extends `marks` to all that is computed from the marked tensors' values. */
void model_mark_results(const ferry_onnx *model, bool *marks);

/* Like model_mark_sources of values, but stops at results that the importer never computes. */
void model_mark_computable_sources(const ferry_onnx *model, bool *marks);

/* Whether the file says that PyTorch wrote it. ONNX Runtime's optimiser keeps that name, and its
 * optimiser of transformers puts its own. */
bool model_is_from_pytorch(const ferry_onnx *model);

/* `node` may be NULL. */
bool node_is(const onnx_node *node, const char *op);
/* `ops` has spaces between, and lists an op from another domain without it. */
bool node_is_among(const onnx_node *node, const char *ops);
/* ABSENT past the end too. */
int32_t node_input(const onnx_node *node, size_t index);
const Onnx__Attribute *node_attribute(const onnx_node *node, const char *name);
/* Whether it is batch norm that was exported in training mode. */
bool node_uses_batch_statistics(const onnx_node *node);

#endif
