/* Runs of bytes, against an array with a number for each byte. */
#include "base/random.h"
#include "base/runs.h"
#include "tests/support/test.h"

enum {
    MOST_BYTES = 70
};

static int *number_of(const run_map *map, size_t run) {
    return runs_record(map, run);
}

static size_t count_runs(const run_map *map, run_range range) {
    size_t count = 0;
    for (size_t run = range.first; run < range.end; run = map->next[run]) {
        count++;
    }
    return count;
}

START_TEST(each_byte_keeps_its_own_history) {
    size_t bytes = (size_t)_i;
    zone zone = {0};
    run_map map = {0};
    for (size_t cut = 2 * bytes + 1; cut > 0; cut--) {
        runs_cut(&map, cut / 2, &zone);
    }
    ck_assert(runs_open(&map, sizeof(int), &zone));
    int expected[MOST_BYTES + 1] = {0};
    for (uint64_t turn = 0; turn < 200; turn++) {
        size_t offset = (size_t)(random_bits(1, turn) % (bytes + 1));
        size_t size = (size_t)(random_bits(2, turn) % (bytes - offset + 1));
        bool replaces = random_bits(3, turn) % 3 == 0;
        run_range range = runs_isolate(&map, offset, size);
        for (size_t run = range.first; run < range.end; run = map.next[run]) {
            *number_of(&map, run) = replaces ? (int)turn : *number_of(&map, run) + 1;
        }
        for (size_t at = offset; at < offset + size; at++) {
            expected[at] = replaces ? (int)turn : expected[at] + 1;
        }
        if (replaces) {
            runs_join(&map, range);
            ck_assert_uint_eq(count_runs(&map, runs_isolate(&map, offset, size)), size > 0);
        }
        bool same = true;
        for (size_t at = 0, run = 0; at <= bytes; at++) {
            run = at == map.next[run] ? at : run;
            same &= *number_of(&map, run) == expected[at];
        }
        ck_assert(same);
    }
    zone_release(&zone);
}
END_TEST

START_TEST(ends_round_up_to_cuts) {
    zone zone = {0};
    run_map map = {0};
    runs_cut(&map, 128, &zone);
    runs_cut(&map, 64, &zone);
    ck_assert(runs_open(&map, sizeof(int), &zone));
    run_range middle = runs_isolate(&map, 64, 4);
    ck_assert(middle.first == 1 && middle.end == 2);
    run_range last = runs_isolate(&map, 128, 1000);
    ck_assert(last.first == 2 && last.end == 3);
    ck_assert_uint_eq(count_runs(&map, runs_all(&map)), 3);
    zone_release(&zone);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_byte_keeps_its_own_history, 0, MOST_BYTES + 1);
    tcase_add_test(tests, ends_round_up_to_cuts);
}
