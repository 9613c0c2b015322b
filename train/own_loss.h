/* A loss that the model computes itself, on some of a batch's rows.
 *
 * Parts and ranks weigh each share's loss by its rows. That gives the whole batch's loss if it is
 * linear in means or sums of terms, and each term is computed from one row. */
#ifndef FERRY_TRAIN_OWN_LOSS_H
#define FERRY_TRAIN_OWN_LOSS_H

#include "graph/rebatch.h"

typedef struct own_loss {
    int32_t value;      /* in the trace */
    bool *has_rows;     /* for each value of the trace: it is computed from an input */
    bool *is_linear;    /* likewise: a node that is built again from its inputs computes it */
    index_vector roots; /* what those nodes are computed from */
} own_loss;

/* Of a loss in the trace. A lack of memory shows in the zone. */
own_loss own_loss_take_apart(const rebatch *share, ferry_value loss);
/* Whether rebatch_finish found the rows in each root that is computed from them. */
bool own_loss_is_by_row(const own_loss *loss, const rebatch *share, const int64_t *runs);
/* The share's loss, from what rebatch_finish has made of the roots. */
ferry_value own_loss_rebuild(const own_loss *loss, const rebatch *share, const ferry_value *roots);

#endif
