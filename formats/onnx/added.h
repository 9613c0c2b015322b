/* Layers that a program builds on a model's results. An executor knows no graph, so they are copied
 * as the program is compiled, and a save then writes them as ONNX's nodes. */
#ifndef FERRY_FORMATS_ONNX_ADDED_H
#define FERRY_FORMATS_ONNX_ADDED_H

#include "formats/onnx/edit.h"
#include "graph/rows.h"

typedef enum source_kind {
    SOURCE_MODEL, /* one of its tensors, which may be an input */
    SOURCE_INPUT, /* of the entry, which the model does not take */
    SOURCE_VARIABLE
} source_kind;

typedef struct added_source {
    source_kind kind;
    const char *name;
    int32_t value;
} added_source;

/* One input of the model. */
typedef struct added_feed {
    ferry_shape shape; /* of rank 0 where it was not needed */
    const char *name;  /* of the entry's input that it was given, or NULL */
} added_feed;

typedef struct added_layers {
    /* The model may be loaded again before the save, so these stand for it. */
    uint32_t fingerprint;
    const char *first_variable;
    int64_t opset;
    bool widened, rebuilt;

    const char *fault; /* why they cannot be written, to follow "because"; or NULL */
    /* It has only ops that can be written, and no dead code. Its outputs are the file's. */
    ferry_entry *entry;
    VECTOR(added_source) sources;
    VECTOR(added_feed) feeds;
    row_map rows; /* with no values where a source does not begin with the batch */
    /* The variables that inference needs, if the program has an entry that shows them. */
    bool shows_needs;
    map needed;
} added_layers;

/* ---- added_search.c ---- */

/* Notes what ferry_onnx_apply has built. `tensors` names each result. */
void added_note_application(const ferry_onnx *model, ferry_entry *entry, const ferry_value *inputs,
                            const char *const *tensors, const ferry_value *results, size_t count,
                            bool rebuilt);
/* Drops those notes, for a caller that goes on to build the one entry that a save should follow.
 * Returns whether there were any. */
bool added_forget_applications(ferry_program *program);
/* NULL where the executor's program built no layer with parameters on this model. */
const added_layers *added_find(const ferry_onnx *model, const ferry_executor *executor);

/* ---- added_copy.c ---- */

/* Builds the nodes that lead from `layers->sources` to these outputs of `from` in a new entry of
 * the program, which becomes the layers' own. A lack of memory shows in the program. */
void added_copy(added_layers *layers, const ferry_entry *from, const entry_port *outputs,
                size_t count, ferry_program *program);
/* Extends `marks`, one for each value, to all that they are computed from, short of `stops`. That
 * may be NULL. */
void entry_mark_sources(const ferry_entry *entry, bool *marks, const bool *stops);

/* ---- added_nodes.c ---- */

bool added_can_write(const ferry_entry *entry, const entry_node *node, int64_t opset);
/* `names` has one for each value. Those of the sources and the outputs are set. */
ferry_status added_write_nodes(onnx_edit *edit, const added_layers *layers, const char **names,
                               ferry_error *error);
/* Whether the written nodes take any number of rows, and any lengths of the other open axes. */
bool added_takes_any_batch(const added_layers *layers);
bool added_takes_any_length(const added_layers *layers);

/* ---- added_file.c ---- */

/* Makes a copy of the model's file end in the layers, and drops what they do not need. */
ferry_status added_write(const added_layers *layers, const ferry_onnx *model,
                         ferry_executor *executor, Onnx__Model *file, const char *path, zone *zone,
                         ferry_error *error);
/* A trainer's record of its preparation, under the names of the file's inputs. NULL where that
 * says nothing of the model's own inputs. */
const char *added_rename_inputs(const added_layers *layers, const ferry_onnx *model,
                                const char *preparations, zone *zone);

#endif
