/* The memory that the whole process holds. */
#ifndef FERRY_BASE_RESIDENT_H
#define FERRY_BASE_RESIDENT_H

#include "base/zone.h"

/* Has the C library give back what has been freed, and from now on each large block at once. */
void resident_trim(void);
/* In bytes, or 0 where the system does not say. */
uint64_t resident_size(void);
/* What its release could take from that size. */
uint64_t zone_resident_size(const zone *zone);
/* Gives back the whole pages among these private bytes, whose contents are lost. */
void resident_discard(void *bytes, size_t size);

#endif
