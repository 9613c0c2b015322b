/* Ferry trains a static graph across an NPU, a GPU and the CPU. This header brings all others.
 *
 *   program.h      programs, entries, state, views, in-place writes, gradients and optimizers
 *   ops.h          the ops and layers
 *   executor.h     devices, compiling, running, and reading and writing state
 *   train.h        the ready-made training loop
 *   data.h         arrays of data
 *   text.h         tokenizers, and chats and documents as arrays
 *   checkpoint.h   saving and loading state
 *   ranks.h        data-parallel training on MPI
 *   onnx.h         imported models
 *   lora.h         low-rank adapters
 *   language.h     pretrained language models
 *   tensors.h      pretrained tensors that stay in their files
 *   assignment.h   files that put nodes on devices
 *   report.h       what a compile decided, and why
 *   trace.h        the timeline of a step
 *   diagnostics.h  finding a device's faults
 *   single_op.h    one op alone on one device
 *   plugin.h       the basic types, and all that a device or a custom op needs
 *
 * These rules hold for every call, unless it says otherwise.
 *
 * Errors. The library never aborts, exits or prints. A call that can fail returns a ferry_status.
 * It then fills in its ferry_error, which may be NULL, and leaves NULL where it would have stored a
 * new object. Builders return no status: see program.h.
 *
 * NULL. Where an object, a name, a buffer or a place for a result is needed, NULL gives
 * FERRY_ERROR_ARGUMENT, and so does a NULL list with a count above 0. A call that returns no status
 * then gives NULL or 0, and a builder fails the program, if another argument leads to one.
 *
 * Ownership. The caller frees each object that a call stores or creates, with the call that its
 * header names, which accepts NULL. A `const` pointer that a call returns belongs to the object
 * that it came from, and lives as long. Strings and arrays that are passed in are read during the
 * call alone.
 *
 * Hooks. A call that makes an object from nothing takes ferry_hooks, or NULL for malloc and no log.
 * They have both or neither of `allocate` and `free`. They are copied, and their context must
 * outlive the object. What is made from an object uses that object's hooks.
 *
 * Threads. There are no mutable globals. Any thread may use an object, but only one at a time, and
 * distinct objects are independent. Callbacks run on the caller's thread.
 *
 * Structs. Fill in one that starts with `struct_size` through its macro, such as
 * FERRY_OPTIONS(.devices = "cpu"); in C++, zero it and set `struct_size`. A later release may add
 * fields, for which zero is the default, and enumerators. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include "assignment.h"
#include "checkpoint.h"
#include "data.h"
#include "diagnostics.h"
#include "executor.h"
#include "language.h"
#include "lora.h"
#include "onnx.h"
#include "ops.h"
#include "program.h"
#include "ranks.h"
#include "report.h"
#include "single_op.h"
#include "tensors.h"
#include "text.h"
#include "trace.h"
#include "train.h"

#endif
