/* A record for each run of bytes that share a history. Runs begin and end only at cuts, which are
 * all known at the start.
 *
 * Isolating a range adds at most two runs, and joining it leaves one. So a walk over a range that
 * is then joined takes logarithmic time on average, however many cuts lie within it. */
#ifndef FERRY_BASE_RUNS_H
#define FERRY_BASE_RUNS_H

#include "base/zone.h"

/* A run is named by the index of the cut at which it starts. The last has no end. */
typedef struct run_map {
    VECTOR(size_t) cuts;
    size_t record_size;
    char *records; /* for each cut that starts a run */
    size_t *next;  /* likewise; the last run's is the number of cuts */
    /* A binary tree over the cuts, of whether a run starts at any below. Its root is node 1. */
    bool *starts;
    size_t leaves;
} run_map;

/* To be walked as: for (size_t run = range.first; run < range.end; run = map->next[run]). */
typedef struct run_range {
    size_t first, end;
} run_range;

/* Start from zero, and add the cuts in any order. A failure stays in the zone. */
void runs_cut(run_map *map, size_t position, zone *zone);
/* Ends the cutting, with one run, whose record is zeroed. False when out of memory. */
bool runs_open(run_map *map, size_t record_size, zone *zone);

/* Splits runs so that some cover just these bytes, each end of which is rounded up to a cut. Both
 * parts of a split run keep its record. */
run_range runs_isolate(run_map *map, size_t offset, size_t size);
/* Makes one run of what was isolated last, with the record of its first. */
void runs_join(run_map *map, run_range range);

static inline run_range runs_all(const run_map *map) {
    return (run_range){0, map->cuts.count};
}

static inline void *runs_record(const run_map *map, size_t run) {
    return map->records + run * map->record_size;
}

#endif
