/* Where a device works in the host's memory, each byte belongs to one side at a time. This pass
 * maps and unmaps bytes, in place of copying them, as soon as their present side has done with
 * them. */
#include "base/runs.h"
#include "memcpy/passes.h"

#include <stdlib.h>

typedef struct mapping {
    size_t position; /* the action that it comes before */
    action_kind kind;
    int32_t device;
    size_t start, end;
} mapping;

typedef VECTOR(mapping) mapping_vector;

typedef struct piece {
    bool seen;      /* in the step being noted */
    bool exchanged; /* its last use was an all-reduce */
    int32_t side;
    size_t free_at; /* the position after its last use */
} piece;

typedef struct mapper {
    plan *plan;
    entry_plan *entry;
    zone *scratch;
    run_map pieces;
    mapping_vector within;  /* a step */
    mapping_vector initial; /* unmaps, of what stays so between steps */
} mapper;

static void note(mapper *pass, mapping_vector *list, size_t index, mapping mapping) {
    mapping.start = pass->pieces.cuts.items[index];
    mapping.end = pass->pieces.cuts.items[pass->pieces.next[index]];
    (void)VECTOR_PUSH(pass->scratch, list, mapping);
}

/* A piece's first use in a step follows its last use in the step before. */
static void change_side(mapper *pass, size_t index, int32_t side, size_t position) {
    piece *piece = runs_record(&pass->pieces, index);
    int32_t host = pass->plan->devices->cpu;
    if (piece->side != side && piece->side != host) {
        note(pass, &pass->within, index, (mapping){piece->free_at, ACTION_MAP, piece->side, 0, 0});
    }
    /* The host must first wait for another device's map or for an all-reduce, so after those the
     * unmap comes as late as it can. */
    if (piece->side != side && side != host) {
        if (piece->exchanged) {
            position = piece->seen ? position : pass->entry->actions.count;
        } else if (piece->side == host) {
            position = piece->free_at;
        }
        note(pass, &pass->within, index, (mapping){position, ACTION_UNMAP, side, 0, 0});
    }
    if (!piece->seen && side != host && (piece->side == host || piece->side == side)) {
        note(pass, &pass->initial, index, (mapping){0, ACTION_UNMAP, side, 0, 0});
    }
}

static void play_step(mapper *pass, bool noting) {
    const entry_plan *entry = pass->entry;
    for (size_t position = 0; position < entry->actions.count; position++) {
        const plan_action *action = &entry->actions.items[position];
        int32_t side = action_side(pass->plan, action);
        bool exchanged = action->collective;
        size_t free_at = position + 1;
        while (entry->actions.items[free_at - 1].joins_next) {
            free_at++;
        }
        for (size_t at = 0; at < action->access_count; at++) {
            const plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
            size_t size = buffer->memory == pass->plan->devices->cpu ? buffer->size : 0;
            run_map *pieces = &pass->pieces;
            run_range range = runs_isolate(pieces, buffer->offset, size);
            for (size_t index = range.first; index < range.end; index = pieces->next[index]) {
                if (noting) {
                    change_side(pass, index, side, position);
                }
                *(piece *)runs_record(pieces, index) = (piece){noting, exchanged, side, free_at};
            }
            runs_join(pieces, range);
        }
    }
}

static int compare_mappings(const void *a, const void *b) {
    const mapping *pair[] = {a, b};
    size_t keys[2][4];
    for (int at = 0; at < 2; at++) {
        keys[at][0] = pair[at]->position;
        keys[at][1] = pair[at]->kind != ACTION_MAP;
        keys[at][2] = (size_t)pair[at]->device;
        keys[at][3] = pair[at]->start;
    }
    for (int key = 0; key < 4; key++) {
        if (keys[0][key] != keys[1][key]) {
            return keys[0][key] < keys[1][key] ? -1 : 1;
        }
    }
    return 0;
}

static void merge_neighbours(mapping_vector *list) {
    if (!list->count) {
        return;
    }
    qsort(list->items, list->count, sizeof *list->items, compare_mappings);
    mapping *last = list->items;
    for (const mapping *next = last + 1; next < list->items + list->count; next++) {
        if (next->position == last->position && next->kind == last->kind &&
            next->device == last->device && next->start == last->end) {
            last->end = next->end;
        } else {
            *++last = *next;
        }
    }
    list->count = (size_t)(last + 1 - list->items);
}

static plan_action make_action(const mapper *pass, const mapping *mapping) {
    zone *zone = &pass->plan->zone;
    plan_access access = {(int32_t)pass->entry->buffers.count, true};
    plan_buffer bytes = {pass->plan->devices->cpu,      -1, -1, -1, mapping->start,
                         mapping->end - mapping->start, 0};
    (void)VECTOR_PUSH(zone, &pass->entry->buffers, bytes);
    return (plan_action){.kind = mapping->kind,
                         .device = mapping->device,
                         .accesses = zone_copy(zone, &access, sizeof access),
                         .access_count = 1};
}

static void insert(const mapper *pass) {
    entry_plan *entry = pass->entry;
    zone *zone = &pass->plan->zone;
    action_vector actions = {0};
    size_t next = 0;
    for (size_t position = 0; position <= entry->actions.count; position++) {
        for (; next < pass->within.count && pass->within.items[next].position == position; next++) {
            (void)VECTOR_PUSH(zone, &actions, make_action(pass, &pass->within.items[next]));
        }
        (void)(position < entry->actions.count &&
               VECTOR_PUSH(zone, &actions, entry->actions.items[position]));
    }
    entry->actions = actions;
    for (size_t at = 0; at < pass->initial.count; at++) {
        (void)VECTOR_PUSH(zone, &entry->initial_unmaps,
                          make_action(pass, &pass->initial.items[at]));
    }
}

ferry_status plan_mappings(plan *plan, entry_plan *entry, zone *scratch, ferry_error *error) {
    bool shared = false;
    for (size_t at = 0; at < entry->actions.count; at++) {
        shared |= action_side(plan, &entry->actions.items[at]) != plan->devices->cpu;
    }
    if (!shared) {
        return FERRY_OK;
    }
    mapper pass = {.plan = plan, .entry = entry, .scratch = scratch};
    for (size_t at = 0; at < entry->buffers.count; at++) {
        const plan_buffer *buffer = &entry->buffers.items[at];
        if (buffer->memory == plan->devices->cpu) {
            runs_cut(&pass.pieces, buffer->offset, scratch);
            runs_cut(&pass.pieces, buffer->offset + align_up(buffer->size, plan->alignment),
                     scratch);
        }
    }
    if (!runs_open(&pass.pieces, sizeof(piece), scratch)) {
        return FAIL_MEMORY(error);
    }
    play_step(&pass, false);
    play_step(&pass, true);
    merge_neighbours(&pass.within);
    merge_neighbours(&pass.initial);
    insert(&pass);
    return scratch->failed || plan->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}
