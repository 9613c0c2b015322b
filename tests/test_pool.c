/* The thread pool, and its choice of cores on machines that hwloc makes up. */
#include "base/float_mode.h"
#include "base/pace.h"
#include "base/quota.h"
#include "base/thread.h"
#include "base/thread_pool.h"
#include "base/topology.h"
#include "tests/support/test.h"

#include <ftw.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_TASKS = 200,
    MOST_THREADS = 16
};

/* ---- Running ---- */

/* Not atomic, so that ThreadSanitizer checks the pool's ordering. */
static void count_run(void *runs, size_t index) {
    ((int *)runs)[index]++;
}

static bool runs_each_once(thread_pool *pool, size_t count) {
    int runs[MOST_TASKS] = {0};
    thread_pool_run(pool, count, count_run, runs);
    for (size_t index = 0; index < MOST_TASKS; index++) {
        if (runs[index] != (index < count)) {
            return false;
        }
    }
    return true;
}

static void call_often(void *pool) {
    bool right = true;
    for (size_t round = 0; round < 2000; round++) {
        right &= runs_each_once(pool, round % 7 ? round % 9 : round % MOST_TASKS);
    }
    ck_assert(right);
}

START_TEST(each_task_runs_once) {
    static const size_t sizes[] = {1, 2, 3, MOST_THREADS};
    thread_pool *pool = NULL;
    ASSERT_OK(thread_pool_create(NULL, sizes[_i], &pool, &error));
    ck_assert_uint_eq(thread_pool_size(pool), sizes[_i]);
    call_often(pool);
    thread_pool_destroy(pool);
}
END_TEST

static void call_from_task(void *pool, size_t index) {
    (void)index;
    ck_assert(runs_each_once(pool, 5));
}

START_TEST(callers_may_overlap_and_nest) {
    thread_pool *pool = NULL;
    uv_thread_t other;
    ASSERT_OK(thread_pool_create(NULL, 3, &pool, &error));
    ASSERT_OK(thread_start(&other, call_often, pool, &error));
    call_often(pool);
    uv_thread_join(&other);
    thread_pool_run(pool, 6, call_from_task, pool);
    thread_pool_destroy(pool);
}
END_TEST

/* Tasks that wait for one another, so that each is sure to have a thread of its own. */
typedef struct meeting {
    uv_barrier_t barrier;
    pthread_t threads[MOST_THREADS];
    cpu_set_t cores[MOST_THREADS];
    bool blocks_signals[MOST_THREADS];
    float_mode modes[MOST_THREADS];
} meeting;

static void meet(void *context, size_t worker) {
    meeting *meeting = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    sched_getaffinity(0, sizeof *meeting->cores, &meeting->cores[worker]);
    meeting->threads[worker] = pthread_self();
    meeting->blocks_signals[worker] = sigismember(&blocked, SIGINT) == 1;
    meeting->modes[worker] = float_mode_get();
    uv_barrier_wait(&meeting->barrier);
    if (worker) {
        uv_sleep(3); /* long enough for the caller to fall asleep too */
    }
}

static void hold_meeting(thread_pool *pool, meeting *meeting) {
    uv_barrier_init(&meeting->barrier, (unsigned)thread_pool_size(pool));
    thread_pool_run(pool, thread_pool_size(pool), meet, meeting);
    uv_barrier_destroy(&meeting->barrier);
}

static int64_t time_used(pthread_t thread) {
    clockid_t clock;
    struct timespec used;
    ck_assert_int_eq(pthread_getcpuclockid(thread, &clock), 0);
    ck_assert_int_eq(clock_gettime(clock, &used), 0);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

/* A spinning thread's clock never stands still for long, so this could only wait for ever. */
static void wait_for_sleep(pthread_t thread) {
    for (int64_t before = -1, now = 0; before != now; now = time_used(thread)) {
        before = now;
        uv_sleep(30);
    }
}

START_TEST(idle_workers_sleep_and_wake_to_the_same_share) {
    thread_pool *pool = NULL;
    ASSERT_OK(thread_pool_create(NULL, 3, &pool, &error));
    meeting first;
    meeting second;
    hold_meeting(pool, &first);
    for (size_t worker = 1; worker < 3; worker++) {
        ck_assert(first.blocks_signals[worker]);
        ck_assert_uint_eq(first.modes[worker], FLOAT_MODE_FERRY);
        wait_for_sleep(first.threads[worker]);
    }
    hold_meeting(pool, &second);
    ck_assert(pthread_equal(first.threads[0], pthread_self()));
    for (size_t worker = 0; worker < 3; worker++) {
        ck_assert(pthread_equal(first.threads[worker], second.threads[worker]));
    }
    thread_pool_destroy(pool);
}
END_TEST

START_TEST(the_callers_affinity_is_kept_and_respected) {
    cpu_set_t given;
    sched_getaffinity(0, sizeof given, &given);
    if (_i) {
        CPU_ZERO(&given);
        CPU_SET((size_t)sched_getcpu(), &given);
        ck_assert_int_eq(sched_setaffinity(0, sizeof given, &given), 0);
    }
    thread_pool *pool = NULL;
    ASSERT_OK(thread_pool_create(NULL, 0, &pool, &error));
    ck_assert_uint_le(thread_pool_size(pool), (size_t)CPU_COUNT(&given));
    thread_pool_destroy(pool);

    meeting meeting;
    ASSERT_OK(thread_pool_create(NULL, 2, &pool, &error));
    hold_meeting(pool, &meeting);
    ck_assert(CPU_EQUAL(&meeting.cores[0], &given));
    CPU_OR(&meeting.cores[1], &meeting.cores[1], &given);
    ck_assert(CPU_EQUAL(&meeting.cores[1], &given));
    thread_pool_destroy(pool);
}
END_TEST

START_TEST(a_worker_leaves_the_core_that_the_caller_is_on) {
    hwloc_topology_t machine = NULL;
    ASSERT_OK(topology_load(&machine, &error));
    size_t cores = topology_default_threads(machine, 0);
    hwloc_topology_destroy(machine);
    if (cores < 2 || cores > MOST_THREADS) {
        (void)printf("skipped: moving a worker needs 2 to %d cores\n", MOST_THREADS);
        return;
    }
    thread_pool *pool = NULL;
    meeting before;
    meeting after;
    ASSERT_OK(thread_pool_create(NULL, cores, &pool, &error));
    hold_meeting(pool, &before);
    ck_assert_int_eq(sched_setaffinity(0, sizeof *before.cores, &before.cores[1]), 0);
    hold_meeting(pool, &after);
    for (size_t worker = 1; worker < cores; worker++) {
        CPU_AND(&after.cores[worker], &after.cores[worker], &after.cores[0]);
        ck_assert_int_eq(CPU_COUNT(&after.cores[worker]), 0);
    }
    thread_pool_destroy(pool);
}
END_TEST

/* The worker does not run, as far as its clock shows, until it has been moved. */
static void wait_for_a_move(void *context, size_t worker) {
    meeting *meeting = context;
    meet(meeting, worker);
    for (cpu_set_t now = meeting->cores[1]; worker == 1 && CPU_EQUAL(&now, &meeting->cores[1]);) {
        uv_sleep(1);
        sched_getaffinity(0, sizeof now, &now);
    }
}

START_TEST(a_worker_that_holds_a_task_and_has_no_core_borrows_the_callers) {
    hwloc_topology_t machine = NULL;
    ASSERT_OK(topology_load(&machine, &error));
    size_t cores = topology_default_threads(machine, quota_of_cores(""));
    hwloc_topology_destroy(machine);
    if (cores < 2) {
        (void)printf("skipped: lending a core needs two\n");
        return;
    }
    thread_pool *pool = NULL;
    meeting before, after;
    ASSERT_OK(thread_pool_create(NULL, 2, &pool, &error));
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET((size_t)sched_getcpu(), &here);
    ck_assert_int_eq(sched_setaffinity(0, sizeof here, &here), 0);
    uv_barrier_init(&before.barrier, 2);
    thread_pool_run(pool, 2, wait_for_a_move, &before);
    uv_barrier_destroy(&before.barrier);
    hold_meeting(pool, &after);
    ck_assert(CPU_EQUAL(&before.cores[1], &after.cores[1]));
    thread_pool_destroy(pool);
}
END_TEST

/* ---- Sharing by speed ---- */

static void assert_shares(pace *paces, uint32_t tasks, uint32_t fast, uint32_t slow) {
    paces_share(paces, 8, tasks);
    for (size_t at = 0; at < 8; at++) {
        ck_assert_uint_eq(paces[at].tasks, at < 4 ? fast : slow);
    }
}

/* Four cores take about 100 units for a task, and four take `slow`. Each is sometimes held up. */
static bool learn(pace *paces, uint64_t slow) {
    for (size_t call = 0; call < 100; call++) {
        for (size_t at = 1; at < 8; at++) {
            pace_observe(&paces[at],
                         (call + at) % 9 == 0 ? 40000
                         : at < 4             ? 100 + 4 * at
                                              : slow,
                         100);
        }
    }
    return paces_weigh(paces, 8);
}

START_TEST(work_is_shared_by_speed) {
    pace paces[8];
    for (size_t at = 0; at < COUNT_OF(paces); at++) {
        paces[at] = (pace){.speed = 1};
    }
    ck_assert(!learn(paces, 330));
    assert_shares(paces, 8, 2, 0); /* a slow core would end its one task last */
    assert_shares(paces, 16, 3, 1);
    assert_shares(paces, 52, 10, 3);
    ck_assert(learn(paces, 120));
    assert_shares(paces, 16, 2, 2);
}
END_TEST

START_TEST(bad_requests_are_refused) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    thread_pool *pool = NULL;
    ASSERT_FAILS(thread_pool_create(&hooks.hooks, SIZE_MAX, &pool, &error), FERRY_ERROR_ARGUMENT,
                 "too many");
    hooks.failing_allocation = 1;
    ASSERT_FAILS(thread_pool_create(&hooks.hooks, 2, &pool, &error), FERRY_ERROR_MEMORY, "memory");
    ck_assert_ptr_null(pool);
    ck_assert_int_eq(hooks.live, 0);
}
END_TEST

/* ---- Made-up machines ---- */

static hwloc_topology_t made_up(const char *description) {
    hwloc_topology_t machine = NULL;
    setenv("HWLOC_SYNTHETIC", description, 1);
    ASSERT_OK(topology_load(&machine, &error));
    return machine;
}

static void rank_cores(hwloc_topology_t machine, const char *list, int efficiency) {
    hwloc_cpuset_t cores = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(cores, list);
    ck_assert_int_eq(hwloc_cpukinds_register(machine, cores, efficiency, 0, NULL, 0), 0);
    hwloc_bitmap_free(cores);
}

static void assert_place(hwloc_topology_t machine, size_t threads, size_t worker,
                         const char *expected) {
    char list[64];
    hwloc_cpuset_t place = hwloc_bitmap_alloc();
    cpu_set_t processors = topology_place(machine, threads, worker);
    hwloc_cpuset_from_glibc_sched_affinity(machine, place, &processors, sizeof processors);
    hwloc_bitmap_list_snprintf(list, sizeof list, place);
    hwloc_bitmap_free(place);
    ck_assert_str_eq(list, expected);
}

static void assert_default_pool(size_t size) {
    size_t quota = quota_of_cores("");
    thread_pool *pool = NULL;
    ASSERT_OK(thread_pool_create(NULL, 0, &pool, &error));
    ck_assert_uint_eq(thread_pool_size(pool), quota && quota < size ? quota : size);
    ck_assert(runs_each_once(pool, MOST_TASKS));
    thread_pool_destroy(pool);
}

START_TEST(one_core) {
    hwloc_topology_t machine = made_up("core:1 pu:1");
    ck_assert_uint_eq(topology_default_threads(machine, 0), 1);
    ck_assert_uint_eq(topology_cache_size(machine), 256 << 10);
    assert_place(machine, 4, 3, "0");
    assert_default_pool(1);
    hwloc_topology_destroy(machine);
}
END_TEST

START_TEST(an_rk3588_uses_its_little_cores_too) {
    hwloc_topology_t machine = NULL;
    setenv("HWLOC_XMLFILE", "tests/data/rk3588.xml", 1);
    ASSERT_OK(topology_load(&machine, &error));
    ck_assert_uint_eq(topology_default_threads(machine, 0), 8);
    ck_assert_uint_eq(topology_cache_size(machine), 128 << 10);
    assert_place(machine, 8, 0, "6");
    assert_place(machine, 8, 1, "7");
    assert_place(machine, 8, 2, "0");
    assert_place(machine, 4, 1, "0-7");
    assert_default_pool(8);
    hwloc_topology_destroy(machine);
}
END_TEST

START_TEST(no_kind_of_core_is_left_out) {
    /* Equal cores with two boost clocks, and a laptop with two fast cores and eight others. */
    hwloc_topology_t machine = made_up(_i ? "core:10 pu:1" : "package:2 core:16 pu:2");
    rank_cores(machine, _i ? "2-9" : "0-31", 0);
    rank_cores(machine, _i ? "0-1" : "32-63", 1);
    ck_assert_uint_eq(topology_default_threads(machine, 0), _i ? 10 : 32);
    assert_place(machine, _i ? 10 : 32, 0, _i ? "0" : "32-33");
    hwloc_topology_destroy(machine);
}
END_TEST

START_TEST(two_sockets_with_two_threads_in_a_core) {
    hwloc_topology_t machine = made_up("package:2 l2:3(size=2097152) core:1 pu:2");
    ck_assert_uint_eq(topology_default_threads(machine, 0), 6);
    ck_assert_uint_eq(topology_default_threads(machine, 4), 4);
    ck_assert_uint_eq(topology_processors(machine, 0), 12);
    ck_assert_uint_eq(topology_processors(machine, 4), 4);
    ck_assert_uint_eq(topology_cache_size(machine), 2 << 20);
    assert_place(machine, 6, 1, "2-3");
    assert_place(machine, 6, 5, "10-11");
    assert_place(machine, 12, 7, "0-11");
    assert_default_pool(6);
    hwloc_topology_destroy(machine);
}
END_TEST

/* ---- Control groups ---- */

static void write_under(const char *root, const char *name, const char *text) {
    char path[256];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about;
    (void)kind;
    (void)place;
    return remove(path);
}

START_TEST(quotas_of_both_versions_and_of_ancestors_count) {
    char root[] = BUILD_DIRECTORY "/cgroup-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    ck_assert_uint_eq(quota_of_cores(root), 0);
    write_under(root, "proc/self/cgroup", "0::/pod/job\n");
    write_under(root, "sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    ck_assert_uint_eq(quota_of_cores(root), 0);
    write_under(root, "sys/fs/cgroup/cpu.max", "800000 100000\n");
    ck_assert_uint_eq(quota_of_cores(root), 8);
    write_under(root, "sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    ck_assert_uint_eq(quota_of_cores(root), 3);

    write_under(root, "proc/self/cgroup", "nonsense\n5:cpuset:/other\n4:cpuacct,cpu:/job\n");
    write_under(root, "sys/fs/cgroup/cpu/other/cpu.max", "1 100000\n");
    write_under(root, "sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "50000\n");
    write_under(root, "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n");
    ck_assert_uint_eq(quota_of_cores(root), 0);
    write_under(root, "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "100000\n");
    ck_assert_uint_eq(quota_of_cores(root), 2);
    ck_assert_int_eq(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_task_runs_once, 0, 4);
    tcase_add_test(tests, callers_may_overlap_and_nest);
    tcase_add_test(tests, idle_workers_sleep_and_wake_to_the_same_share);
    tcase_add_loop_test(tests, the_callers_affinity_is_kept_and_respected, 0, 2);
    tcase_add_test(tests, a_worker_leaves_the_core_that_the_caller_is_on);
    tcase_add_test(tests, a_worker_that_holds_a_task_and_has_no_core_borrows_the_callers);
    tcase_add_test(tests, work_is_shared_by_speed);
    tcase_add_test(tests, bad_requests_are_refused);
    tcase_add_test(tests, one_core);
    tcase_add_test(tests, an_rk3588_uses_its_little_cores_too);
    tcase_add_loop_test(tests, no_kind_of_core_is_left_out, 0, 2);
    tcase_add_test(tests, two_sockets_with_two_threads_in_a_core);
    tcase_add_test(tests, quotas_of_both_versions_and_of_ancestors_count);
}
