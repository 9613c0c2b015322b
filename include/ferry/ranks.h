/* Data-parallel training: processes that share out each batch, and average their gradients. It
 * needs the `mpi` plugin; docs/distributed.md has examples.
 *
 * A collective call is one that every rank makes, in the same order. Where they do not, or where a
 * rank has failed or left, the call fails on all of them, and so does each later one. A rank
 * passes a failure on at its next collective call, and the others wait until then, or until their
 * timeout. */
#ifndef FERRY_RANKS_H
#define FERRY_RANKS_H

#include "program.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The processes of MPI_COMM_WORLD. They, and all executors and trainers that use them, are used by
 * one thread at a time, which must be one that may call MPI. */
typedef struct ferry_ranks ferry_ranks;

/* Collective. Initialises MPI unless the caller has. Without the plugin it gives
 * FERRY_ERROR_UNSUPPORTED. The other ranks cannot learn of its failure, so after one, exit without
 * finalising MPI, which ends the job. Unlike Ferry, MPI_Init may itself print, or abort the
 * process.
 *
 * The hooks must outlive every program that uses the ranks, and its executors, even after the
 * leave. */
FERRY_API ferry_status ferry_ranks_join(const ferry_hooks *hooks, ferry_ranks **ranks,
                                        ferry_error *error);
/* Collective, and needed after a failure too, which it passes on to ranks that are still at work.
 * Finalises MPI if the join initialised it. */
FERRY_API void ferry_ranks_leave(ferry_ranks *ranks);

/* How long this rank waits for the others at any one point: 600 seconds at first, and with 0 for
 * ever. The call that waits longer gives FERRY_ERROR_DEVICE, and names the ranks that are stalled.
 * Leave the ranks then, and exit without a further call to MPI, which ends the job. */
FERRY_API ferry_status ferry_ranks_set_timeout(ferry_ranks *ranks, double seconds,
                                               ferry_error *error);

/* This process's place, from 0, and the number of them. NULL stands for one process alone. */
FERRY_API int ferry_ranks_index(const ferry_ranks *ranks);
FERRY_API int ferry_ranks_count(const ferry_ranks *ranks);

/* Collective. Takes the outcome of this rank's own work, with its message in `error`, and gives
 * every rank the same one: the first failure, if there is any. For NULL it returns `status`. */
FERRY_API ferry_status ferry_ranks_agree(ferry_ranks *ranks, ferry_status status,
                                         ferry_error *error);

/* Makes running the entry collective, and comes before anything is built in it. Its optimizers then
 * take the mean of the ranks' gradients, its batch norm takes the statistics of all their rows,
 * and its dropout has other masks on each rank. All ranks
 * run entries of the same name. Any failure of such a run, even a refused feed, an unknown entry or
 * a cancellation, is a failure of the rank.
 *
 * This rank has `rows` of the `batch` rows that the ranks have together, which is its weight in the
 * mean; a run fails unless the weights add up to 1. With 0, feed it any rows: they count for
 * nothing. NULL `ranks` leaves the entry as it is. */
FERRY_API void ferry_distribute(ferry_entry *entry, ferry_ranks *ranks, int64_t rows,
                                int64_t batch);
/* The mean of a floating-point `x` over the ranks, weighted likewise, such as the loss of the whole
 * batch. `name` tells it from the entry's others. No gradient flows through it. */
FERRY_API ferry_value ferry_all_reduce(ferry_value x, const char *name);

#ifdef __cplusplus
}
#endif

#endif
