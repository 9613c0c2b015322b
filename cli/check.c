/* ferry check. */
#include "cli/commands.h"
#include "cli/session.h"

#include <ferry/ferry.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct inquiry {
    const session *session;
    json_t *findings, *wrong_ops;
    bool shows[FERRY_FAULT_NAN + 1]; /* which kinds of fault there are */
} inquiry;

static const struct {
    const char *key, *words;
} faults[] = {[FERRY_FAULT_KERNEL] = {"kernel", "is wrong"},
              [FERRY_FAULT_FUSED] = {"fused", "is wrong only when fused"},
              [FERRY_FAULT_QUEUED] = {"queued", "is wrong only when queued"},
              [FERRY_FAULT_COPY] = {"copy", "is wrong"},
              [FERRY_FAULT_NAN] = {"nan", "gives the first value that is not finite"}};

static ferry_status take_step(void *context, ferry_error *error) {
    return ferry_trainer_step(((inquiry *)context)->session->trainer, error);
}

static void print_finding(const session *session, const ferry_finding *finding) {
    const ferry_report *report = ferry_trainer_progress(session->trainer)->report;
    bool nan = finding->fault == FERRY_FAULT_NAN;
    print("%s on %s %s\n", finding->op ? finding->op : "a copy",
          device_words(report, finding->device).text, faults[finding->fault].words);
    if (finding->node) {
        print_message(results(), "  node    ", finding->node);
    }
    print("  step    %" PRId64, finding->step);
    if (finding->count > 1) {
        print(", and %s more times", count_words(finding->count - 1).text);
    }
    print("\n");
    if (!nan && isfinite(finding->error)) {
        print("  error   %.2g of the largest magnitude, where %.2g is allowed\n", finding->error,
              finding->tolerance);
    }
    print_message(results(), "  detail  ", finding->detail);
    print("\n");
}

static bool has_name(const json_t *names, const char *name) {
    for (size_t at = 0; at < json_array_size(names); at++) {
        if (strcmp(json_string_value(json_array_get(names, at)), name) == 0) {
            return true;
        }
    }
    return false;
}

static void take_finding(void *context, const ferry_finding *finding) {
    inquiry *inquiry = context;
    inquiry->shows[finding->fault] = true;
    if (finding->fault != FERRY_FAULT_NAN && finding->op &&
        !has_name(inquiry->wrong_ops, finding->op)) {
        inquiry->wrong_ops = json_add(inquiry->wrong_ops, json_name(finding->op));
    }
    inquiry->findings =
        json_add(inquiry->findings,
                 json_pack("{s:s, s:o, s:o, s:o, s:I, s:o, s:o, s:I, s:o}", "fault",
                           faults[finding->fault].key, "op", json_name(finding->op), "node",
                           json_name(finding->node), "device", json_name(finding->device), "step",
                           (json_int_t)finding->step, "error", json_number(finding->error),
                           "tolerance", json_number(finding->tolerance), "count",
                           (json_int_t)finding->count, "detail", json_name(finding->detail)));
    if (!inquiry->session->arguments->json) {
        print_finding(inquiry->session, finding);
    }
}

static void print_summary(const inquiry *inquiry, size_t compared, const char *black_list) {
    const session *session = inquiry->session;
    print("Checked %s\n", session_words(session).text);
    print("  steps     %" PRId64 "%s\n", ferry_trainer_progress(session->trainer)->steps,
          session->arguments->data.count ? "" : ", on synthetic data");
    if (compared) {
        print("  compared  %s results with the CPU's\n", count_words(compared).text);
    } else {
        print("  compared  nothing, since no node ran on an accelerator\n");
    }
    if (json_array_size(inquiry->findings) == 0) {
        print("  found     no %s\n", compared ? "wrong kernel and no NaN" : "NaN");
    }
    if (json_array_size(inquiry->wrong_ops) > 0) {
        print_message(results(), "  cure      --black-list ", black_list);
    }
    if (inquiry->shows[FERRY_FAULT_QUEUED]) {
        print("  FERRY_SYNC=1 hides a fault that shows only when queued\n");
    }
}

static ferry_status report(const inquiry *inquiry, size_t compared, ferry_error *error) {
    const arguments *given = inquiry->session->arguments;
    const ferry_progress *progress = ferry_trainer_progress(inquiry->session->trainer);
    json_t *whole =
        json_pack("{s:O, s:o, s:O, s:I, s:I, s:o}", "wrong_ops", inquiry->wrong_ops, "black_list",
                  json_black_list(given->black_list, NULL, inquiry->wrong_ops), "findings",
                  inquiry->findings, "steps", (json_int_t)progress->steps, "compared",
                  (json_int_t)compared, "devices", json_devices(progress->report));
    if (!whole || given->json) {
        return print_json(whole, error);
    }
    print_summary(inquiry, compared, json_string_value(json_object_get(whole, "black_list")));
    json_decref(whole);
    return FERRY_OK;
}

static ferry_status check(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    inquiry inquiry = {session, json_array(), .wrong_ops = json_array()};
    ferry_check_options options =
        FERRY_CHECK_OPTIONS(.steps = given->steps == NOT_GIVEN ? 0 : given->steps,
                            .tolerance = given->tolerance == NOT_GIVEN ? NULL : &given->tolerance,
                            .step = take_step, .visit = take_finding, .context = &inquiry);
    size_t compared = 0;
    ferry_status status =
        ferry_check(ferry_trainer_executor(session->trainer), &options, &compared, error);
    size_t found = json_array_size(inquiry.findings);
    if (status == FERRY_OK || found) {
        ferry_error later;
        ferry_status reported = report(&inquiry, compared, status == FERRY_OK ? error : &later);
        status = status == FERRY_OK ? reported : status;
    }
    json_decref(inquiry.findings);
    json_decref(inquiry.wrong_ops);
    /* So that a message follows the results, where both go to one place. */
    (void)fflush(results());
    return status == FERRY_OK && found ? COMPLAIN(error, FERRY_ERROR_DEVICE, "found %zu fault%s",
                                                  found, found == 1 ? "" : "s")
                                       : status;
}

int command_check(const arguments *arguments) {
    return with_session(arguments, check);
}
