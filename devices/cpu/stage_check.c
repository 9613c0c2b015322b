/* The verifier's look inside a workspace. From the stages and the offsets alone, it proves that
 * each value which passes between a region's nodes is intact wherever it is read. */
#include "base/error.h"
#include "base/layout.h"
#include "base/runs.h"
#include "devices/cpu/stage_layout.h"

typedef struct checking {
    const ferry_region *region;
    const stage_list *list;
    run_map owners;   /* 1 + the buffer that last wrote these bytes */
    int32_t *writers; /* for each buffer, the stage that has written it, or -1 */
} checking;

static bool has_own_bytes(const checking *pass, int32_t buffer) {
    return (size_t)buffer >= pass->region->binding_count &&
           pass->list->offsets[buffer] != NOT_STORED && pass->list->aliases[buffer] < 0;
}

static run_range bytes_of(checking *pass, int32_t buffer) {
    return runs_isolate(&pass->owners, pass->list->offsets[buffer],
                        pass->region->buffers[buffer].size);
}

static bool write_buffer(checking *pass, int32_t buffer, int32_t stage) {
    pass->writers[buffer] = stage;
    if (!has_own_bytes(pass, buffer)) {
        return true;
    }
    run_range range = bytes_of(pass, buffer);
    runs_join(&pass->owners, range);
    if (range.first < range.end) {
        *(int32_t *)runs_record(&pass->owners, range.first) = buffer + 1;
    }
    size_t offset = pass->list->offsets[buffer];
    return offset % HEAP_ALIGNMENT == 0 &&
           add_sizes(offset, pass->region->buffers[buffer].size) <= pass->list->size;
}

/* `overwritten` is whether an earlier node of the stage has written what this buffer is an alias
 * of. */
static bool is_intact(checking *pass, int32_t buffer, int32_t stage, bool overwritten) {
    const ferry_buffer *buffers = pass->region->buffers;
    int32_t alias = pass->list->aliases[buffer];
    if (alias >= 0) {
        return !overwritten && pass->writers[buffer] == stage && pass->writers[alias] == stage &&
               buffers[alias].size == buffers[buffer].size && buffers[alias].overwrites < 0 &&
               ((size_t)alias < pass->region->binding_count || has_own_bytes(pass, alias));
    }
    if (!has_own_bytes(pass, buffer)) {
        return (size_t)buffer < pass->region->binding_count || pass->writers[buffer] == stage;
    }
    run_range range = bytes_of(pass, buffer);
    bool intact = true;
    for (size_t run = range.first; run < range.end; run = pass->owners.next[run]) {
        intact &= *(int32_t *)runs_record(&pass->owners, run) == buffer + 1;
    }
    return intact;
}

/* A stage's nodes take turns tile by tile, so all that they touch is alive at once. Gives the first
 * node that would go wrong, or NULL. */
static const ferry_node *check_stage(checking *pass, int32_t index) {
    const stage *stage = &pass->list->stages.items[index];
    const ferry_node *node;
    for (size_t member = 0; (node = stage_member(stage, member)); member++) {
        for (size_t at = 0; at < node->output_count; at++) {
            if (!write_buffer(pass, node->outputs[at].buffer, index)) {
                return node;
            }
        }
    }
    int32_t alias = stage->leader ? pass->list->aliases[stage->leader->outputs[0].buffer] : -1;
    bool overwritten = false;
    for (size_t member = 0; (node = stage_member(stage, member)); member++) {
        for (size_t at = 0; at < node->input_count + node->output_count; at++) {
            const ferry_operand *operand =
                at < node->input_count ? &node->inputs[at] : &node->outputs[at - node->input_count];
            if (!is_intact(pass, operand->buffer, index, overwritten)) {
                return node;
            }
        }
        overwritten |= node->outputs[0].buffer == alias;
    }
    return NULL;
}

ferry_status stages_check(const ferry_region *region, const stage_list *list, zone *scratch,
                          ferry_error *error) {
    /* A sum of sizes that has stopped at its limit is refused when memory is allocated. */
    if (region->buffer_count == region->binding_count || list->size > PTRDIFF_MAX) {
        return FERRY_OK;
    }
    checking pass = {region, list, .writers = zone_indices(scratch, region->buffer_count)};
    for (int32_t buffer = 0; (size_t)buffer < region->buffer_count; buffer++) {
        if (has_own_bytes(&pass, buffer)) {
            runs_cut(&pass.owners, list->offsets[buffer], scratch);
        }
    }
    bool opened = runs_open(&pass.owners, sizeof(int32_t), scratch);
    const ferry_node *wrong = NULL;
    for (int32_t index = 0; opened && !wrong && (size_t)index < list->stages.count; index++) {
        wrong = check_stage(&pass, index);
    }
    if (wrong) {
        return FAIL(error, FERRY_ERROR_INTERNAL,
                    "a fault in Ferry: an operand of '%s' is not intact in its workspace",
                    wrong->name);
    }
    return opened ? FERRY_OK : FAIL_MEMORY(error);
}
