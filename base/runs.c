#include "base/runs.h"

#include <stdlib.h>
#include <string.h>

void runs_cut(run_map *map, size_t position, zone *zone) {
    (void)VECTOR_PUSH(zone, &map->cuts, position);
}

static int compare_positions(const void *a, const void *b) {
    return (*(const size_t *)a > *(const size_t *)b) - (*(const size_t *)a < *(const size_t *)b);
}

static void sort_cuts(run_map *map) {
    size_t *cuts = map->cuts.items;
    qsort(cuts, map->cuts.count, sizeof *cuts, compare_positions);
    size_t last = 0;
    for (size_t at = 1; at < map->cuts.count; at++) {
        if (cuts[at] != cuts[last]) {
            cuts[++last] = cuts[at];
        }
    }
    map->cuts.count = last + 1;
}

static void set_start(run_map *map, size_t cut, bool starts) {
    for (size_t node = map->leaves + cut; node && map->starts[node] != starts; node /= 2) {
        map->starts[node] = starts;
        starts |= map->starts[node ^ 1];
    }
}

bool runs_open(run_map *map, size_t record_size, zone *zone) {
    if (!VECTOR_PUSH(zone, &map->cuts, 0)) {
        return false;
    }
    sort_cuts(map);
    for (map->leaves = 1; map->leaves < map->cuts.count;) {
        map->leaves *= 2;
    }
    map->record_size = record_size;
    map->records = zone_allocate(zone, map->cuts.count, record_size);
    map->next = ZONE_ARRAY(zone, size_t, map->cuts.count);
    map->starts = ZONE_ARRAY(zone, bool, 2 * map->leaves);
    if (zone->failed) {
        return false;
    }
    map->next[0] = map->cuts.count;
    set_start(map, 0, true);
    return true;
}

static size_t cuts_before(const run_map *map, size_t position) {
    size_t low = 0;
    for (size_t high = map->cuts.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (map->cuts.items[middle] < position) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* The last run that starts before the cut, which is not the first. */
static size_t run_before(const run_map *map, size_t cut) {
    size_t node = map->leaves + cut;
    while (node % 2 == 0 || !map->starts[node - 1]) {
        node /= 2;
    }
    for (node--; node < map->leaves;) {
        node = 2 * node + map->starts[2 * node + 1];
    }
    return node - map->leaves;
}

static void split(run_map *map, size_t cut) {
    if (cut == map->cuts.count || map->starts[map->leaves + cut]) {
        return;
    }
    size_t run = run_before(map, cut);
    memcpy(runs_record(map, cut), runs_record(map, run), map->record_size);
    map->next[cut] = map->next[run];
    map->next[run] = cut;
    set_start(map, cut, true);
}

run_range runs_isolate(run_map *map, size_t offset, size_t size) {
    run_range range = {cuts_before(map, offset), cuts_before(map, offset + size)};
    if (range.first < range.end) {
        split(map, range.first);
        split(map, range.end);
    }
    return range;
}

void runs_join(run_map *map, run_range range) {
    if (range.first < range.end) {
        for (size_t run = map->next[range.first]; run < range.end; run = map->next[run]) {
            set_start(map, run, false);
        }
        map->next[range.first] = range.end;
    }
}
