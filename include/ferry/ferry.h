/* Ferry trains a static graph across an NPU, a GPU and the CPU. Include this header alone.
 *
 *   program.h   programs, entries, state, views, in-place writes, gradients and optimizers
 *   ops.h       the ops and layers
 *   executor.h  devices, compiling, running, and reading and writing state
 *   report.h    what a compile decided, and why
 *   pictures.h  a step's graph and timeline
 *
 * It also brings assignment.h, for files that put nodes on devices.
 *
 * The library never aborts, exits or prints, and has no mutable globals. A call that can fail
 * returns a ferry_status and fills in the ferry_error that it is given, which may be NULL. An
 * object is used by one thread at a time, unless a call says otherwise; distinct objects are
 * independent. Strings and arrays are only read during the call, unless it says otherwise. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include "assignment.h"
#include "executor.h"
#include "ops.h"
#include "pictures.h"
#include "program.h"
#include "report.h"

#endif
