/* Positions that cut a line into pieces, so that a range of bytes becomes a range of pieces. */
#ifndef FERRY_BASE_CUTS_H
#define FERRY_BASE_CUTS_H

#include "base/zone.h"

typedef VECTOR(size_t) cut_vector;

/* Sorts the positions, and drops repeats. */
void cuts_sort(cut_vector *cuts);
/* How many of the sorted cuts lie before `position`. */
size_t cuts_before(const cut_vector *cuts, size_t position);

#endif
