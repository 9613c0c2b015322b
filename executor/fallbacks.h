/* What each op that left the first device costs, so that a vendor knows which kernel to write. */
#ifndef FERRY_EXECUTOR_FALLBACKS_H
#define FERRY_EXECUTOR_FALLBACKS_H

#include "memcpy/plan.h"

#include <ferry/report.h>

typedef VECTOR(ferry_fallback_report) fallback_vector;

/* The most costly first. A failure to allocate leaves its mark in the zone. */
fallback_vector rank_fallbacks(const entry_plan *entry, zone *zone);

#endif
