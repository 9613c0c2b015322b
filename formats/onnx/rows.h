/* Rebuilding a model that was exported at a fixed batch for another one.
 *
 * Such a file has its batch baked into constants, and nothing says which. So the constants are left
 * as they are, Shape reports the exported shapes, and each tensor carries where its rows are. An op
 * that is told a shape, such as Reshape, works out its exported result and scales the rows' axis.
 *
 * An op must account for the rows of each input that has any. Where it does not, or cannot, the
 * rows are lost, and the model is applied in pieces of the exported size instead. */
#ifndef FERRY_FORMATS_ONNX_ROWS_H
#define FERRY_FORMATS_ONNX_ROWS_H

#include <ferry/program.h>

/* The axis is the merger of three: [outer, batch, inner]. */
typedef struct rows {
    bool present;
    int axis;
    int64_t outer, inner;
    bool guessed; /* an exported batch of 1 went through a reshape, and fitted in several places */
} rows;

typedef enum rows_verdict {
    ROWS_FOLLOWED,
    ROWS_LOST,
    ROWS_MIXED /* a row's result depends on other rows */
} rows_verdict;

typedef struct batch_change {
    int64_t exported, actual;
    rows_verdict verdict;
    const char *culprit; /* the node that the verdict is about */
} batch_change;

/* How an op's result gets its rows, before the op's own code amends them. */
typedef enum rows_rule {
    ROWS_BROADCAST, /* the inputs broadcast against each other */
    ROWS_FIRST,     /* where the first input has them */
    ROWS_LEADING,   /* likewise, but only on axis 0 */
    ROWS_OWN        /* the op calls the functions below */
} rows_rule;

struct onnx_call;

/* Where no input has rows, as whenever the batch is not being changed, these do nothing. */

/* The shape that an input had at the exported batch. */
ferry_shape exported_shape(const struct onnx_call *call, size_t input);
/* Accounts for an input's rows: the result has them, `shift` axes later. */
void rows_take(struct onnx_call *call, size_t input, int shift);
/* Accounts for an input whose `axis` lines up with the result's rows. If it has no rows, but is the
 * same for each, it is stretched to the batch, unless it `broadcasts` anyway. */
void rows_match(struct onnx_call *call, size_t input, int axis, bool broadcasts);
/* rows_take and rows_match for the first `count` inputs, which have their axes in common. */
void rows_share(struct onnx_call *call, size_t count);
void rows_broadcast(struct onnx_call *call);
/* Requires the result's rows to be on this axis. */
void rows_require(struct onnx_call *call, int axis);
/* Whether the result has its rows on this axis. */
bool rows_on(const struct onnx_call *call, int axis);
/* The op combines elements along this axis. */
void rows_mix(struct onnx_call *call, int axis);
/* The op picks, adds or moves elements along this axis. */
void rows_cut(struct onnx_call *call, int axis);
/* The op inserts so many axes before this one; or, with a negative count, removes axes. */
void rows_shift(struct onnx_call *call, int axis, int count);
/* The first input in a new shape, which is given at the exported batch. */
ferry_value rows_reshape(struct onnx_call *call, ferry_shape shape);
void rows_lose(struct onnx_call *call);

/* For an op that treats each index of an axis alike, in a result without rows. Where the first
 * `count` inputs only repeat themselves along it, as a first hidden state of zeros does, they are
 * cut to one index. The walk broadcasts the result, so rows_match can still see that it repeats. */
void rows_keep_repeats(struct onnx_call *call, size_t count, int axis_from_end);

#endif
