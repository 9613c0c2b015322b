/* ONNX models, as functions that any entry can apply. docs/onnx.md has the ops and the limits.
 *
 *   ferry_onnx_load("backbone.onnx", &FERRY_ONNX_OPTIONS(.freeze = "*"), NULL, &model, &error);
 *   ferry_value features = ferry_onnx_call(model, images, "pooled", FERRY_ONNX_TRAINING);
 *   ferry_minimize(ferry_cross_entropy(ferry_dense(features, "head", 10), labels), &optimizer);
 *
 * A loaded model never changes, so threads may share it. It may be destroyed before the programs
 * that use it. They share its weights, so its hooks must outlive them. */
#ifndef FERRY_ONNX_H
#define FERRY_ONNX_H

#include "data.h"
#include "executor.h"
#include "lora.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_onnx ferry_onnx;

/* Zero is the default for every field.
 *
 * By default a model trains the tensors that its file marks as parameters or, with no marks, those
 * whose use or name shows them to be a layer's weights. Where a gradient reaches one that could be
 * either, ferry_minimize fails and lists it. `train` replaces that set, or adds to it if each item
 * begins with `+`. `train_from` keeps the part of it after a tensor, and `freeze` subtracts. The
 * lists hold globs with commas between; a glob matches whole names, and is an error if it matches
 * nothing. */
typedef struct ferry_onnx_options {
    size_t struct_size;
    const char *train;
    const char *train_from;
    const char *freeze;
    int64_t classes;    /* a fresh head of so many outputs: for the old one, or after an encoder */
    const char *prefix; /* put before each variable's name, to keep two models apart */
    /* Custom ops, for nodes of other domains. Those in FERRY_PLUGIN_PATH come after these. */
    const ferry_custom_op *const *custom_ops;
    size_t custom_op_count;
    const char *const *plugins;
    size_t plugin_count;
    /* The files that the run will resume from, or load its weights from. Neither is loaded here,
     * and neither need exist. A checkpoint makes the tensors that its run trained the default set.
     * Weights that Ferry saved show that an undecided tensor trains, if they have changed it. */
    const char *checkpoint, *weights;
    /* Labels with names, such as a folder's. They set `classes`, unless the last layer already has
     * one output for each, and the file gives those no other names. */
    const ferry_array *labels;
    /* Adapters, which become a part of the model. Only they, a new last layer and what `train`
     * names then train. */
    const ferry_lora *lora;
} ferry_onnx_options;

#define FERRY_ONNX_OPTIONS(...)                                                                    \
    ((ferry_onnx_options){.struct_size = sizeof(ferry_onnx_options), __VA_ARGS__})

/* `options` and `hooks` may be NULL. A model may have ops that Ferry lacks; see ferry_onnx_apply.
 * An option that does not fit the model
 * gives FERRY_ERROR_ARGUMENT. */
FERRY_API ferry_status ferry_onnx_load(const char *path, const ferry_onnx_options *options,
                                       const ferry_hooks *hooks, ferry_onnx **model,
                                       ferry_error *error);
/* The same from bytes, which are copied. Such a model cannot have external data. */
FERRY_API ferry_status ferry_onnx_parse(const void *bytes, size_t size,
                                        const ferry_onnx_options *options, const ferry_hooks *hooks,
                                        ferry_onnx **model, ferry_error *error);
FERRY_API void ferry_onnx_destroy(ferry_onnx *model);

/* ---- What a model holds ---- */

/* The model owns these. */
typedef struct ferry_onnx_tensor {
    const char *name;
    ferry_type type;
    /* As the file declares it. A dimension that it leaves open is -1, and so is an open rank. */
    ferry_shape shape;
    const char *symbols[FERRY_MAX_RANK]; /* an open dimension's name, such as "batch", or NULL */
    bool decides_shape; /* an input whose values decide a shape: pass a ferry_constant for it */
    bool trained;       /* a weight that becomes a ferry_parameter, not a ferry_state */
    const void *data;   /* a weight's values in the file; NULL in a layer that `classes` made */
    bool undecided;     /* neither the file nor the options say whether the weight trains */
} ferry_onnx_tensor;

/* Each list in the file's order, then NULL. Weights are the stored tensors that become variables,
 * of the same names. The others, such as integers and those that decide shapes, become constants.
 */
FERRY_API const ferry_onnx_tensor *ferry_onnx_input(const ferry_onnx *model, size_t index);
FERRY_API const ferry_onnx_tensor *ferry_onnx_output(const ferry_onnx *model, size_t index);
FERRY_API const ferry_onnx_tensor *ferry_onnx_weight(const ferry_onnx *model, size_t index);
/* The path of each file of external data, then NULL. */
FERRY_API const char *ferry_onnx_data_file(const ferry_onnx *model, size_t index);

/* Succeeds if the model has a tensor of this name. The error suggests a near one. */
FERRY_API ferry_status ferry_onnx_find(const ferry_onnx *model, const char *tensor,
                                       ferry_error *error);
/* If `tensor` is the result of a Softmax or a Sigmoid, the name of the logits that went into it;
 * otherwise NULL. A NULL `tensor` means the first output, here and below. */
FERRY_API const char *ferry_onnx_logits(const ferry_onnx *model, const char *tensor);

/* The name of each class, then NULL. A model that a trainer has saved knows them. */
FERRY_API const char *ferry_onnx_class(const ferry_onnx *model, size_t index);
/* If an input was trained on a table with a header, a `like` for opening others; otherwise NULL. */
FERRY_API const ferry_array *ferry_onnx_columns(const ferry_onnx *model, size_t input);

typedef struct ferry_prediction {
    int64_t index;    /* of the likeliest class; -1 unless the scores are numbers */
    const char *name; /* or NULL */
    double probability;
} ferry_prediction;

/* Reads the `count` scores in one row of the first output. A lone score is that of class 1. */
FERRY_API ferry_prediction ferry_onnx_classify(const ferry_onnx *model, ferry_type type,
                                               const void *scores, size_t count);

/* ---- Applying a model ---- */

typedef enum ferry_onnx_mode {
    /* Dropout and batch norm that were exported in training mode act so, and batch norm updates its
     * running statistics, unless it is frozen. A model with trained weights of 16 bits computes in
     * f32, and gives its results so. */
    FERRY_ONNX_TRAINING,
    /* Batch norm uses its running statistics, dropout does nothing, and no state is written. */
    FERRY_ONNX_EVALUATION,
    /* Each node does what ONNX says, in the file's types, as it would in any other runtime. */
    FERRY_ONNX_AS_WRITTEN
} ferry_onnx_mode;

/* A builder: adds to `entry` the nodes that the named tensors need, and no others, and stores the
 * tensors in `results`. With NULL `tensors` they are the first `count` outputs. If they need ops
 * that Ferry lacks, the program's error is FERRY_ERROR_UNSUPPORTED, and lists those.
 *
 * `inputs` has a value for each ferry_onnx_input, or FERRY_NONE for one that is not needed. Their
 * shapes bind the open dimensions. Their first axis is the batch, and may have any length, also
 * where the file fixes it: the model is then rebuilt. That is an error unless its rows are proved
 * to be independent, apart from batch norm. */
FERRY_API void ferry_onnx_apply(const ferry_onnx *model, ferry_entry *entry, ferry_onnx_mode mode,
                                const ferry_value *inputs, size_t input_count,
                                const char *const *tensors, ferry_value *results, size_t count);
/* ferry_onnx_apply for one input and one result. */
FERRY_API ferry_value ferry_onnx_call(const ferry_onnx *model, ferry_value input,
                                      const char *tensor, ferry_onnx_mode mode);
/* Tells the program which pins and which table it will be compiled with. Models that are applied
 * afterwards keep the loose nodes that those pick, where they would otherwise become one op. A
 * trainer does this for its own program. */
FERRY_API ferry_status ferry_onnx_expect_pins(ferry_program *program, const ferry_options *options,
                                              ferry_error *error);

/* Writes the model for inference, as one file, with the values that its weights have in `executor`.
 * It then computes what FERRY_ONNX_EVALUATION does. From a trainer's executor, the file also gets
 * the data's preparation and the names of the classes. The write is atomic and durable. Weights
 * that ferry_save would refuse as not finite are refused here too.
 *
 * Layers with parameters that the program built on the model's results are written as well: up to
 * the outputs of an entry for inference, or else up to a built-in loss. The call fails if ONNX
 * cannot express them, or if the file would lack a parameter that trains and that they need. */
FERRY_API ferry_status ferry_onnx_save(const ferry_onnx *model, ferry_executor *executor,
                                       const char *path, ferry_error *error);
/* The same for the imported model alone, without any layers that were built on it. */
FERRY_API ferry_status ferry_onnx_save_part(const ferry_onnx *model, ferry_executor *executor,
                                            const char *path, ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
