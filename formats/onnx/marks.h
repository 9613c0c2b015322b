/* What exporters record beside the graph: PyTorch's newer exporter, paddle2onnx and ferry_export.
 */
#ifndef FERRY_FORMATS_ONNX_MARKS_H
#define FERRY_FORMATS_ONNX_MARKS_H

#include "formats/onnx/model.h"

/* ferry_export's marks, which docs/weights.md describes. */
#define MARK_ROLE "ferry.role"
#define MARK_TRAINING "ferry.training"
#define MARK_DETACH "ferry.detach"

/* PyTorch's, on the declaration of a tensor. */
#define MARK_KIND "pkg.torch.export.graph_signature.InputSpec.kind"
#define MARK_FOLDED_FROM "pkg.onnxscript.optimizer.folded_from"

/* A parameter or a buffer of the module that PyTorch exported, whether or not the file has it. */
typedef struct torch_state {
    char *name;
    const char *placeholder; /* what the calls that nodes record know it by */
    bool is_parameter;
} torch_state;

typedef struct file_marks {
    VECTOR(const Onnx__Declaration *) declarations; /* those that have marks */
    VECTOR(torch_state) states;
    map declared, state_names, placeholders; /* each to an index into one of those */
} file_marks;

/* False when out of memory. */
bool marks_read(zone *zone, const Onnx__Graph *graph, file_marks *marks);

/* Each gives NULL where there is no such mark. */
const char *mark_among(Onnx__Pair *const *pairs, size_t count, const char *key);
const char *mark_of_tensor(const file_marks *marks, const char *tensor, const char *key);
const char *mark_of_node(const Onnx__Node *node, const char *key);

/* The call that PyTorch made a node from, from its op on: "aten.add.Tensor](args = (%x, 1), ...".
 * NULL where the node records none, or is NULL. */
const char *torch_call(const Onnx__Node *node);
/* The next parameter or buffer among a call's arguments, or NULL. It moves `*call` on. */
const torch_state *torch_next_state(const file_marks *marks, const char **call);

/* Whether ONNX Runtime has rewritten a file from PyTorch. */
bool model_was_optimised(const ferry_onnx *model);

typedef struct module_path {
    char text[256];
} module_path;

/* The module in a name from PyTorch's older exporter: "block.norm_1" for "/block/norm_1/Add"; or
 * else the node's own name. A later call of a module adds such a number, which `first_call` drops.
 */
module_path node_module(const Onnx__Node *node, bool first_call);
/* Whether their names show that one module made both. */
bool nodes_share_module(const Onnx__Node *first, const Onnx__Node *later);

/* Sets each node's `part_of`. False when out of memory. */
bool marks_find_wholes(ferry_onnx *model, zone *scratch);

#endif
