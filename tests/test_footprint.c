/* The built-in models' arenas, against the most bytes that are ever alive together. */
#include "executor/runner.h"
#include "memcpy/arena.h"
#include "tests/support/nets.h"

#include <stdlib.h>

/* Whether the launch writes its binding over one that it reads, so that the two count once. */
static bool is_in_place(const entry_plan *entry, const plan_action *action, size_t access) {
    const ferry_region *region =
        action->kind == ACTION_LAUNCH ? &entry->regions.items[action->item].described : NULL;
    return region && access < region->binding_count && region->buffers[access].written &&
           region->buffers[access].overwrites >= 0;
}

/* From what each action touches, and from no offset. A buffer is alive from its first use to its
 * last, at its exact size. */
static size_t most_live_bytes(const entry_plan *entry, int32_t memory) {
    size_t *uses = calloc(entry->buffers.count, sizeof *uses);
    bool *born = calloc(entry->buffers.count, sizeof *born);
    ck_assert(uses && born);
    const plan_action *end = entry->actions.items + entry->actions.count;
    for (const plan_action *action = entry->actions.items; action < end; action++) {
        for (size_t at = 0; at < action->access_count; at++) {
            uses[action->accesses[at].buffer]++;
        }
    }
    size_t live = 0;
    size_t most = 0;
    for (const plan_action *action = entry->actions.items; action < end; action++) {
        size_t shared = 0;
        size_t freed = 0;
        for (size_t at = 0; at < action->access_count; at++) {
            int32_t index = action->accesses[at].buffer;
            const plan_buffer *buffer = &entry->buffers.items[index];
            size_t size = buffer->memory == memory && buffer->variable < 0 ? buffer->size : 0;
            live += born[index] ? 0 : size;
            born[index] = true;
            shared += is_in_place(entry, action, at) ? size : 0;
            freed += --uses[index] ? 0 : size;
        }
        most = live - shared > most ? live - shared : most;
        live -= freed;
    }
    ck_assert_uint_eq(live, 0);
    free(uses);
    free(born);
    return most;
}

static const struct {
    const char *devices;
    size_t threads;
} placements[] = {{"cpu", 1}, {"cpu", 2}, {"simnpu", 2}};

START_TEST(an_arena_is_within_a_tenth_of_the_live_bytes) {
    const builtin *model = builtin_models[_i];
    ferry_program *program = net_create(model, model->optimizer, NULL);
    for (size_t at = 0; at < COUNT_OF(placements); at++) {
        ferry_options options =
            FERRY_OPTIONS(.devices = placements[at].devices, .threads = placements[at].threads);
        ferry_executor *executor = NULL;
        ASSERT_OK(ferry_compile(program, &options, &executor, &error));
        size_t live = most_live_bytes(executor_plan(executor)->entries.items, 0);
        size_t arena = ferry_executor_report(executor, "train")->memories[0]->activation_size;
        ck_assert_msg(live <= arena && arena <= live + live / 10,
                      "%s on %s with %zu threads has an arena of %zu for %zu live bytes",
                      model->name, options.devices, options.threads, arena, live);
        ferry_executor_destroy(executor);
    }
    ferry_program_destroy(program);
}
END_TEST

/* Largest first gives 13: both of 5 start at 0, and the two of 4 then overlap each other in time.
 */
START_TEST(other_orders_are_tried) {
    arena_block blocks[] = {{0, 0, 5, 0, 0}, {0, 1, 4, 1, 0}, {1, 2, 4, 2, 0}, {2, 2, 5, 3, 0}};
    zone zone = {0};
    size_t size = 0;
    ck_assert(arena_pack(blocks, COUNT_OF(blocks), (arena_bounds){0}, &zone, &size));
    ck_assert_uint_eq(size, 9);
    zone_release(&zone);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, other_orders_are_tried);
    tcase_add_loop_test(tests, an_arena_is_within_a_tenth_of_the_live_bytes, 0,
                        (int)list_length((const void *)builtin_models));
}
