/* Mutations of where the CPU's kernels keep values inside a workspace, which the check must reject.
 */
#include "devices/cpu/stage_layout.h"
#include "executor/runner.h"
#include "tests/support/nets.h"

typedef struct tally {
    int moves, aliases;
} tally;

static bool is_rejected(const ferry_region *region, const stage_list *list) {
    ferry_error error;
    zone scratch = {0};
    ferry_status status = stages_check(region, list, &scratch, &error);
    zone_release(&scratch);
    return status == FERRY_ERROR_INTERNAL;
}

/* Whether a stage that does not write `read` reads it after `written` has been written. */
static bool outlives(const stage_list *list, int32_t read, int32_t written) {
    bool has_read = false, has_written = false, found = false;
    for (size_t index = 0; index < list->stages.count; index++) {
        const stage *stage = &list->stages.items[index];
        has_written |= has_read && stage_writes(stage, written);
        const ferry_node *node;
        for (size_t member = 0; (node = stage_member(stage, member)); member++) {
            found |= has_written && node_reads(node, read);
        }
        has_read |= stage_writes(stage, read);
    }
    return found;
}

static bool is_in_workspace(const ferry_region *region, const stage_list *list, int32_t buffer) {
    return list->offsets[buffer] != NOT_STORED && list->aliases[buffer] < 0 &&
           region->buffers[buffer].size;
}

static void mutate(const ferry_region *region, stage_list *list, tally *tally) {
    int32_t first = (int32_t)region->binding_count, end = (int32_t)region->buffer_count;
    for (int32_t buffer = first; buffer < end; buffer++) {
        size_t offset = list->offsets[buffer];
        int32_t alias = list->aliases[buffer];
        if (alias >= 0) {
            list->aliases[buffer] = 0; /* a binding that the region reads */
            ck_assert(is_rejected(region, list));
            list->aliases[buffer] = alias;
            tally->aliases++;
        }
        for (int32_t other = first; other < end; other++) {
            if (is_in_workspace(region, list, buffer) && is_in_workspace(region, list, other) &&
                outlives(list, other, buffer)) {
                size_t others = list->offsets[other];
                list->offsets[buffer] = others;
                ck_assert_msg(is_rejected(region, list), "%d may lie on %d", (int)buffer,
                              (int)other);
                list->offsets[buffer] = list->size;
                ck_assert(is_rejected(region, list));
                list->offsets[buffer] = offset;
                list->offsets[other] = NOT_STORED;
                ck_assert(is_rejected(region, list));
                list->offsets[other] = others;
                tally->moves++;
            }
        }
    }
    ck_assert(!is_rejected(region, list));
}

START_TEST(no_value_can_take_the_bytes_of_a_live_one) {
    tally tally = {0};
    ferry_program *program = net_create(builtin_find("mlp"), FERRY_SGD, NULL);
    ferry_executor *executor = _i ? compile_for(program, "cpu", NULL, NULL)
                                  : compile_for(program, "simnpu", "simnpu.mode=segment", NULL);
    const entry_plan *entry = executor_plan(executor)->entries.items;
    for (size_t at = 0; at < entry->regions.count; at++) {
        zone zone = {0};
        stage_list list;
        ck_assert(stages_lay_out(&zone, &zone, &entry->regions.items[at].described, &list));
        mutate(&entry->regions.items[at].described, &list, &tally);
        zone_release(&zone);
    }
    ck_assert_int_ge(_i ? tally.aliases : tally.moves, _i ? 2 : 10);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, no_value_can_take_the_bytes_of_a_live_one, 0, 2);
}
