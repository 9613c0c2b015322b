/* How a batch's rows are shared out. tests/mpi has the tests that need real ranks. */
#include "devices/ranks/ranks.h"
#include "tests/support/test.h"
#include "train/shares.h"

static void check_shares(int count, int64_t rows) {
    int64_t next = 0;
    int64_t first_rows = 0;
    for (int index = 0; index < count; index++) {
        ferry_ranks ranks = {.queue.protocol.place = {index, count}};
        share own = share_of(&ranks, rows);
        ck_assert(own.rows >= 1 && own.first >= 0 && own.first + own.rows <= rows);
        first_rows = index ? first_rows : own.weight;
        if (own.weight) {
            ck_assert(own.first == next && own.weight == own.rows);
            ck_assert(own.rows == first_rows || own.rows == first_rows - 1);
        } else {
            ck_assert(rows < count);
        }
        next += own.weight;
    }
    ck_assert_int_eq(next, rows);
}

START_TEST(each_row_counts_once_and_shares_are_even) {
    for (int64_t rows = 1; rows <= 20; rows++) {
        check_shares(_i, rows);
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_row_counts_once_and_shares_are_even, 1, 8);
}
