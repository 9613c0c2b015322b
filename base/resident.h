/* The memory that the whole process holds. */
#ifndef FERRY_BASE_RESIDENT_H
#define FERRY_BASE_RESIDENT_H

#include <stddef.h>
#include <stdint.h>

/* Has the C library give back what has been freed, and from now on each large block at once. */
void resident_trim(void);
/* In bytes, or 0 where the system does not say. */
uint64_t resident_size(void);
/* The size of the whole pages among these bytes that are resident. */
size_t resident_among(void *bytes, size_t size);
/* Gives back the whole pages among these private bytes, whose contents are lost. */
void resident_discard(void *bytes, size_t size);

#endif
