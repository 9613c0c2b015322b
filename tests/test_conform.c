/* ferry_conform passes right devices, and catches each kind of planted fault. */
#include "tests/support/mock.h"
#include "tests/support/test.h"

#include "base/text.h"

#include <ferry/diagnostics.h>
#include <stdio.h>

typedef struct results {
    size_t counts[3];
    size_t strays; /* failures of other subjects than the first */
    char subject[64], first[2048];
    char failures[1 << 16]; /* "NAME => MESSAGE", a line each */
    size_t passed_after_failure;
} results;

static void take_result(void *context, const ferry_case_result *result) {
    results *all = context;
    all->passed_after_failure += result->verdict == FERRY_VERDICT_PASSED && *all->first;
    all->counts[result->verdict]++;
    if (result->verdict != FERRY_VERDICT_FAILED) {
        return;
    }
    if (!*all->first) {
        (void)snprintf(all->first, sizeof all->first, "%s", result->name);
        (void)snprintf(all->subject, sizeof all->subject, "%s", result->subject);
    }
    all->strays += strcmp(all->subject, result->subject) != 0;
    size_t length = strlen(all->failures);
    (void)snprintf(all->failures + length, sizeof all->failures - length, "%s => %s\n",
                   result->name, result->message);
}

/* `device_options` has spaces between, and `cases` bars. */
static ferry_status try_conform(ferry_conform_options asked, const char *device_options,
                                const char *cases, const ferry_hooks *hooks, results *all,
                                ferry_error *error) {
    static const char *const plugins[] = {BUILD_DIRECTORY "/test-plugins/faulty.so",
                                          BUILD_DIRECTORY "/examples/add_custom.so"};
    zone zone = {0};
    text_list words = {0}, globs = {0};
    ck_assert(text_split(&zone, device_options, ' ', &words) &&
              text_split(&zone, cases, '|', &globs));
    for (size_t at = 0; at < words.count; at++) {
        words.items[at] = zone_format(&zone, "%s.%s", asked.device, words.items[at]);
    }
    ferry_options options =
        FERRY_OPTIONS(.device_options = (const char *const *)words.items,
                      .device_option_count = words.count, .plugins = plugins,
                      .plugin_count = COUNT_OF(plugins), .drivers = mock_drivers,
                      .driver_count = COUNT_OF(mock_drivers), .threads = 2);
    asked.struct_size = sizeof asked;
    asked.cases = (const char *const *)globs.items;
    asked.case_count = globs.count;
    asked.visit = take_result;
    asked.context = all;
    memset(all, 0, sizeof *all);
    ferry_status status = ferry_conform(&asked, &options, hooks, error);
    zone_release(&zone);
    return status;
}

static const results *conform(const char *device, const char *device_options, const char *cases) {
    static results all;
    ASSERT_OK(try_conform((ferry_conform_options){.device = device, .isolate = true},
                          device_options, cases, NULL, &all, &error));
    return &all;
}

/* ---- Right devices ---- */

#define CONTRACT "memory|copies|sharing|threads|queues|events|failures|lifetime"
#define SOME CONTRACT "|groups|copy|add|matmul|momentum|embedding|add_custom"

static const struct {
    const char *device, *options, *cases;
    size_t least_passed;
} right_devices[] = {
    {"cpu", "", "", 3000},
    {"simnpu", "", "", 2000},
    {"simnpu", "mode=fused dense=1 schedule=eager", SOME, 150},
    {"simnpu", "mode=segment align=256 schedule=random:1 memory=8M", SOME, 200},
    {"simnpu", "type=f16 mode=fused", SOME "|embedding_grad|attention_grad", 200},
    {"simnpu", "unified=1", SOME, 150},
    {"faulty", "mode=fused", SOME, 200},
    {"faulty", "mode=segment shared=1", SOME, 200},
    {"queued", "", "memory|copies|queues|failures: queued work|add", 50},
};

START_TEST(a_right_device_conforms) {
    const results *all =
        conform(right_devices[_i].device, right_devices[_i].options, right_devices[_i].cases);
    ck_assert_msg(!*all->failures, "%.900s", all->failures);
    ck_assert_uint_ge(all->counts[FERRY_VERDICT_PASSED], right_devices[_i].least_passed);
}
END_TEST

START_TEST(what_is_not_claimed_is_skipped) {
    const results *all = conform("simnpu", "ops=matmul", "add|complex_mul");
    ck_assert_uint_gt(all->counts[FERRY_VERDICT_SKIPPED], 50);
    ck_assert_uint_eq(all->counts[FERRY_VERDICT_PASSED] + all->counts[FERRY_VERDICT_FAILED], 0);
    all = conform("mock", "decline=relu", "relu");
    ck_assert_uint_gt(all->counts[FERRY_VERDICT_SKIPPED], 10);
    ck_assert_uint_eq(all->counts[FERRY_VERDICT_PASSED] + all->counts[FERRY_VERDICT_FAILED], 0);
}
END_TEST

/* ---- Planted faults ---- */

/* `line` is a glob for one of the failures. */
static const struct {
    const char *options, *cases, *line;
} faults[] = {
    {"fault=wrong op=silu", "silu|relu", "silu [67](-6,6) => *error 0.01, tolerance 2e-06*"},
    {"fault=wrong op=add_custom", "add_custom|add", "add_custom [7,333] [7,333] => *error 0.01*"},
    {"fault=tail op=neg", "neg|abs", "neg [67] => *element 66 is 0,*"},
    {"fault=empty op=neg", "neg|abs", "neg [67] / empty => *the grid has no blocks"},
    {"fault=broadcast op=mod", "mod|sub", "mod [3,19](-9,9) [19](0.5,2) => result 0*"},
    {"fault=offset op=cumsum", "cumsum|neg", "cumsum [3,19,2] : 1 / offset => result 0*"},
    {"fault=strides op=neg", "neg|abs", "neg [67] / strided => result 0*"},
    {"fault=in_place op=neg", "neg|abs", "neg [67] / in place => result 0*"},
    {"fault=in_place op=sgd", "sgd|abs", "sgd [67]* / in place => result 0*"},
    {"fault=long op=mean", "mean|abs", "mean [300007]* => *error 0.01*"},
    {"fault=large op=abs", "abs|neg", "abs [67] / large => * is 1000,*"},
    {"fault=nan op=relu", "relu|abs", "relu [67](-6,6) / nan => * is 0, not nan*"},
    {"fault=nan op=cumsum", "cumsum|abs", "cumsum [3,19,2] : 1 / nan => * is 0, not nan*"},
    {"fault=infinity op=abs", "abs|neg", "abs [67] / infinity => * is 0, not inf*"},
    {"fault=overrun op=neg", "neg|abs", "neg [67] => it wrote past the end of a result: * of 268"},
    {"fault=underrun op=neg", "neg|abs", "neg [67] => it wrote before the start of a result*"},
    {"fault=overread op=neg", "neg|abs", "neg [67] => * is nan,*"},
    {"fault=scribble op=neg", "neg|abs", "neg [67] => it wrote over an input*"},
    {"fault=workspace op=neg", "neg|abs", "neg [67] => it wrote past the end of its workspace*"},
    {"fault=cached op=neg", "neg|abs", "neg [67] / third launch => *"},
    {"fault=impatient op=neg", "neg|abs|events", "neg [67] / queued => *"},
    {"fault=silent", "embedding|abs", "embedding * / bad index => *no FERRY_ERROR_DATA"},
    {"fault=fused op=exp mode=fused", "exp|abs", "copy [67](-9,3); exp $0; neg $1 => *"},
    {"fault=fused op=conv mode=segment", "conv|groups", "conv *; mean * => *error 0.01*"},
    {"fault=wrong op=neg mode=fused", "neg|abs|groups", "neg [67] => *"},
    {"fault=crash op=erf", "erf|equal", "erf [67] => it crashed: Aborted"},
    {"fault=exit op=erf", "erf|equal", "erf [67] => it crashed: *exited with status 3"},
    {"fault=crash op=close", "abs|lifetime", "lifetime: close => it crashed: Aborted"},
    {"fault=leak", "events|lifetime", "lifetime: close => it kept * of the host's allocations"},
    {"fault=alias", CONTRACT, "memory: blocks are apart => *"},
    {"fault=short_upload", "copies|events", "copies: odd sizes and offsets => *after writes*"},
    {"fault=long_download", "copies|events", "copies: odd sizes and offsets => *after a read*"},
    {"fault=one_thread", CONTRACT, "threads: a change of thread => *another thread"},
    {"fault=copy_order", "queues", "queues: copies run in order => *"},
    {"fault=launch_order", "queues", "queues: launches run in order => *"},
    {"fault=borrow", "copies|queues", "queues: copies run in order => *"},
    {"fault=queue_wait", CONTRACT "|abs", "events: queues wait for each other => *"},
    {"fault=host_wait", "queues|events", "events: the host waits => *"},
    {"fault=lossy_map shared=1", CONTRACT, "sharing: ranges keep their contents => *"},
    {"fault=early_map shared=1", CONTRACT, "sharing: map and unmap are queued as copies => *"},
    {"fault=full", CONTRACT, "failures: too much memory => *must give FERRY_ERROR_MEMORY*"},
    {"fault=any_version", CONTRACT, "failures: an unknown op or version => *a later version*"},
    {"fault=forgetful", CONTRACT, "failures: queued work => each wait_event *it succeeded"},
    {"fault=grudge", CONTRACT, "failures: queued work => a failure outlasts its report*"},
};

static bool has_line(const char *lines, const char *glob) {
    zone zone = {0};
    text_list list = {0};
    bool found = false;
    ck_assert(text_split(&zone, lines, '\n', &list));
    for (size_t at = 0; at < list.count; at++) {
        found |= glob_matches(glob, list.items[at]);
    }
    zone_release(&zone);
    return found;
}

START_TEST(a_planted_fault_is_caught) {
    const results *all = conform("faulty", faults[_i].options, faults[_i].cases);
    ck_assert_msg(has_line(all->failures, faults[_i].line), "%s gave: %.900s", faults[_i].options,
                  all->failures);
    ck_assert_msg(all->strays == 0, "%s blamed others: %.900s", faults[_i].options, all->failures);
    ck_assert_uint_gt(all->counts[FERRY_VERDICT_PASSED], 0);
    if (!strstr(faults[_i].options, "leak")) { /* that takes an earlier case */
        char name[sizeof all->first];
        memcpy(name, all->first, sizeof name);
        all = conform("faulty", faults[_i].options, name);
        ck_assert_uint_eq(all->counts[FERRY_VERDICT_FAILED], 1);
        ck_assert_uint_eq(all->counts[FERRY_VERDICT_PASSED], 0);
    }
}
END_TEST

START_TEST(a_device_must_refuse_an_unknown_option) {
    ck_assert(has_line(conform("mock", "", "failures")->failures,
                       "failures: an unknown option => *but it succeeded"));
}
END_TEST

START_TEST(a_hang_is_one_failure) {
    static results all;
    ferry_conform_options asked = {.device = "faulty", .isolate = true, .timeout = 3};
    ASSERT_OK(try_conform(asked, "fault=hang op=erf", "erf [67]|equal", NULL, &all, &error));
    ck_assert_str_eq(all.failures, "erf [67] => it hung: no answer in 3 s\n");
    ck_assert_uint_gt(all.passed_after_failure, 10);
}
END_TEST

/* ---- The call ---- */

START_TEST(what_cannot_be_tested_is_an_error) {
    static results all;
    ferry_conform_options asked = {.device = "faulty", .isolate = _i};
    ASSERT_FAILS(try_conform(asked, "colour=red", "", NULL, &all, &error), FERRY_ERROR_ARGUMENT,
                 "no such option");
    ASSERT_FAILS(try_conform(asked, "", "matmull", NULL, &all, &error), FERRY_ERROR_ARGUMENT,
                 "no case or op that matches 'matmull'");
    if (asked.isolate) {
        ASSERT_FAILS(try_conform(asked, "fault=crash op=open", "", NULL, &all, &error),
                     FERRY_ERROR_DEVICE, "faulty: while opening or closing: it crashed");
    }
    asked.device = "simnpv";
    ASSERT_FAILS(try_conform(asked, "", "", NULL, &all, &error), FERRY_ERROR_ARGUMENT,
                 "did you mean 'simnpu'");
    asked.device = "simnpu,cpu";
    ASSERT_FAILS(try_conform(asked, "", "", NULL, &all, &error), FERRY_ERROR_ARGUMENT,
                 "name one device");
    ASSERT_FAILS(ferry_conform(NULL, NULL, NULL, &error), FERRY_ERROR_ARGUMENT, "needs");
}
END_TEST

START_TEST(any_allocation_may_fail) {
    static results all;
    ferry_conform_options asked = {.device = "faulty"};
    const char *cases = "events: the host waits|copies: odd*|neg [67] / strided|*; add $2 [3,67]";
    test_hooks hooks;
    long failing = 0, needed = 1;
    size_t passed = 0;
    /* Most allocations only list cases that are not chosen, so only some of those are failed. */
    for (; failing <= needed; failing += 1 + failing / 8) {
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_error error;
        ferry_status status = try_conform(asked, "mode=fused", cases, &hooks.hooks, &all, &error);
        needed = failing ? needed : hooks.allocations;
        passed = failing ? passed : all.counts[FERRY_VERDICT_PASSED];
        ck_assert_int_eq(hooks.live, 0);
        ck_assert_msg(status == FERRY_OK || strstr(error.message, "memory"), "%s", error.message);
        ck_assert_msg(!*all.failures || strstr(all.failures, "memory"), "%s", all.failures);
    }
    ck_assert_uint_ge(passed, 4);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_right_device_conforms, 0, COUNT_OF(right_devices));
    tcase_add_test(tests, what_is_not_claimed_is_skipped);
    tcase_add_loop_test(tests, a_planted_fault_is_caught, 0, COUNT_OF(faults));
    tcase_add_test(tests, a_device_must_refuse_an_unknown_option);
    tcase_add_test(tests, a_hang_is_one_failure);
    tcase_add_loop_test(tests, what_cannot_be_tested_is_an_error, 0, 2);
    tcase_add_test(tests, any_allocation_may_fail);
}
