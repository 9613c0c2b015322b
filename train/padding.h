/* Data whose rows are sequences: which fields have positions, how many of them each row really has,
 * and the same rows with less padding. */
#ifndef FERRY_TRAIN_PADDING_H
#define FERRY_TRAIN_PADDING_H

#include "graph/program.h"
#include "train/batches.h"

enum {
    MAX_BUCKETS = 4 /* the lengths that one data set is trimmed to */
};

/* A field whose rows have the positions on their first axis. */
typedef struct sequence {
    size_t field;
    size_t item_size; /* the bytes of one position */
    char *filler;     /* those of a position that is padding */
    char *trimmed;    /* room for a part's rows */
} sequence;

/* Start from zero, which is data with no sequences. */
typedef struct padding {
    const dataset *data;
    int64_t length;             /* to which the rows are padded */
    VECTOR(sequence) sequences; /* inputs, and then any labels; none where no row is padded */
    bool is_stated;             /* every input among them is ragged, so no length is a guess */
    bool is_promised;           /* and the model says that it ignores their padding */
    bool matters;               /* a check has found that the model does not */
    char *row;                  /* room for one row of any of them */
    float *scratch;
    index_vector dropout_axes; /* for each dropout of the model, a mask of those with positions */

    /* From the last padding_trim_data and padding_trim_batch. */
    int64_t trimmed_length;
    dataset trimmed;
    batch trimmed_batch;
    float *weights; /* of its labels */
} padding;

/* Makes ragged arrays read as long as a model of a fixed length takes them. */
ferry_status padding_widen(dataset *data, zone *zone, ferry_error *error);
/* Looks at a few rows of the inputs whose length the model leaves open. */
ferry_status padding_find(padding *padding, const dataset *data, const ferry_model *model,
                          zone *zone, ferry_error *error);
/* Once they are fitted, adds the labels if there is a class for each position. */
ferry_status padding_add_labels(padding *padding, zone *zone, ferry_error *error);
bool padding_covers(const padding *padding, size_t field);

/* A row's length, up to the last position at which any sequence has something else than padding.
 * The first reads a row of the arrays, and the second looks at one of the batch. */
ferry_status padding_measure_row(const padding *padding, int64_t row, int64_t *length,
                                 ferry_error *error);
ferry_status padding_measure_in_batch(const padding *padding, const batch *batch, int64_t index,
                                      int64_t *length, ferry_error *error);
/* Replaces a row that is all padding with the first that is not. */
ferry_status padding_avoid_empty(const padding *padding, int64_t *row, ferry_error *error);

/* Once the parts are chosen, makes room to trim them. */
ferry_status padding_reserve(padding *padding, int64_t length, zone *zone, ferry_error *error);
/* The data set and a batch of it, as if they were padded to `length`. Each is valid until the next
 * call. */
dataset *padding_trim_data(padding *padding, int64_t length);
const batch *padding_trim_batch(padding *padding, const batch *batch, int64_t length);

/* ---- padding_value.c ---- */

/* Fails unless a file's ragged labels are as long as some input in every row. Padding would hide
 * it. */
ferry_status padding_check_labels(const dataset *data, ferry_error *error);
/* Gives ragged inputs the padding that the training names, or else that the model's file does. */
ferry_status padding_fill(dataset *data, const ferry_training *training, zone *zone,
                          ferry_error *error);
/* Whether some rows of tokens are filled up with zeros only because nothing says otherwise. */
bool padding_is_assumed(const dataset *data);
/* For a model that has not been shown to ignore such padding: fails if that `matters`, or if the
 * model, which may be NULL, looks for another token. */
ferry_status padding_settle(const dataset *data, const ferry_onnx *model, bool matters,
                            ferry_error *error);

/* ---- trimmed_tensors.c ---- */

/* How a tensor of a trimmed model lies in that of the padded one. */
typedef struct trimmed_tensor {
    ferry_shape shape;
    int32_t axes; /* a mask of those that hold whole runs of positions */
    int64_t length, padded_length;
} trimmed_tensor;

/* Sets `axes`. False if the shapes differ in another way. */
bool trimmed_find_axes(trimmed_tensor *tensor, const ferry_shape *padded);
/* The row-major index in the padded tensor of an element of the trimmed one. */
int64_t trimmed_padded_index(const trimmed_tensor *tensor, int64_t index);

/* Sets `dropout_axes` from the model as both entries have it. False if their dropouts do not pair
 * up. `*merged` is set if an axis holds more than the positions, whose order is then a guess. */
bool trimmed_find_dropouts(padding *padding, const ferry_entry *padded, const ferry_entry *trimmed,
                           int64_t length, zone *zone, bool *merged);
/* Has each dropout of the entry draw the numbers that it would on the padded rows. */
void trimmed_keep_dropouts(const padding *padding, ferry_entry *entry, int64_t length);

/* ---- padding_leak.c ---- */

/* An imported model's frozen weights have the role of plain state. */
static inline bool is_model_state(const ferry_state_info *state) {
    return state->role == FERRY_ROLE_PARAMETER || state->role == FERRY_ROLE_STATE;
}

/* A short length, above `filled`, that if possible no axis but the positions' has. */
int64_t leak_choose_length(const ferry_entry *padded, int64_t filled, int64_t padded_length);
/* How much the layers' results at the later positions of an entry add, to first order, to the part
 * of its result that `filled` describes. It is 0 where a mask cuts them off. */
ferry_value leak_measure(ferry_value result, const trimmed_tensor *filled);

#endif
