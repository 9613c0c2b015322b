/* Moving a range of a strided operand's elements to and from a dense array. */
#ifndef FERRY_DEVICES_CPU_WALK_H
#define FERRY_DEVICES_CPU_WALK_H

#include <ferry/plugin.h>

/* The same elements in the same order, with axes of length 1 dropped and neighbours merged where
 * they can be. The rank is at least 1. */
ferry_operand walk_merge_axes(const ferry_operand *operand);

/* `data` is the operand's first element; `first` and `count` are in row-major order. */
void walk_gather(const ferry_operand *merged, const void *data, int64_t first, int64_t count,
                 void *dense);
void walk_scatter(const ferry_operand *merged, void *data, int64_t first, int64_t count,
                  const void *dense);

#endif
