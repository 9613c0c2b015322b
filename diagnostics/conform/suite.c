/* ferry_conform, and the life of a suite. */
#include "diagnostics/conform/suite.h"

#include "base/float_mode.h"

#include <stdio.h>
#include <string.h>

/* ---- Hooks that count ---- */

static void *counted_allocate(void *context, size_t size, size_t alignment) {
    (void)alignment;
    suite *suite = context;
    /* One case asks for more than any machine has, which a sanitizer would take for a fault. */
    void *memory = size > MAX_TENSOR_SIZE ? NULL : heap_allocate(suite->user_hooks, size);
    suite->live_allocations += memory != NULL;
    return memory;
}

static void counted_free(void *context, void *memory) {
    suite *suite = context;
    suite->live_allocations--;
    heap_free(suite->user_hooks, memory);
}

static void pass_message(void *context, ferry_log_level level, const char *message) {
    const suite *suite = context;
    if (suite->first == 0) { /* a later child would only say it all again */
        log_message(suite->user_hooks, level, "%s", message);
    }
}

/* ---- Cases ---- */

bool suite_begin(suite *suite, const char *subject, bool is_op, const char *name) {
    notice *notice = &suite->notice;
    (void)snprintf(notice->subject, sizeof notice->subject, "%s", subject);
    (void)snprintf(notice->name, sizeof notice->name, "%s", name);
    bool selected = suite->asked->case_count == 0;
    for (size_t at = 0; at < suite->asked->case_count; at++) {
        const char *glob = suite->asked->cases[at];
        selected |= glob_matches(glob, notice->name) || glob_matches(glob, notice->subject);
    }
    notice->number = suite->count++;
    if (!selected || notice->number < suite->first) {
        return false;
    }
    notice->kind = NOTICE_BEGUN;
    notice->is_op = is_op;
    notice->outcome.message[0] = '\0';
    suite->tell(suite->context, notice);
    return true;
}

void suite_end(suite *suite, ferry_status status) {
    suite->notice.kind = NOTICE_ENDED;
    suite->notice.outcome.status = status;
    suite->tell(suite->context, &suite->notice);
    zone_release(&suite->zone);
}

ferry_type suite_float_type(const suite *suite) {
    static const ferry_type types[] = {FERRY_F32, FERRY_F16, FERRY_BF16, FERRY_F64};
    const ferry_device_info *info = &suite->device->info;
    uint32_t usable = (info->stored_types ? info->stored_types : TYPES_ALL) &
                      (info->computed_types ? info->computed_types : TYPES_ALL);
    for (size_t at = 0; at < COUNT_OF(types); at++) {
        if (type_is(types[at], usable)) {
            return types[at];
        }
    }
    return FERRY_F32;
}

ferry_status suite_ask(const suite *suite, const ferry_region *region) {
    for (size_t at = 0; at < region->node_count; at++) {
        if (!device_runs(suite->device, region->nodes[at], suite->error)) {
            return CASE_SKIPPED;
        }
    }
    return FERRY_OK;
}

ferry_status suite_expect(const suite *suite, const void *got, const void *expected, size_t size,
                          const char *what) {
    size_t place = first_change(got, expected, size);
    return place == size ? FERRY_OK
                         : CASE_FAIL(suite, "%s: byte %zu of %zu is wrong", what, place, size);
}

static void run_contract(suite *suite, const contract_case *cases) {
    for (const contract_case *item = cases; item->name; item++) {
        phrase name;
        (void)snprintf(name.text, sizeof name.text, "%s: %s", item->subject, item->name);
        if ((!item->applies || item->applies(suite->device)) &&
            suite_begin(suite, item->subject, false, name.text)) {
            suite_end(suite, item->run(suite));
        }
    }
}

static ferry_status run_cases(suite *suite, ferry_error *error) {
    ferry_options options = *suite->options;
    options.devices = suite->asked->device;
    TRY(devices_open(&suite->set, &options, &suite->hooks, error));
    if (suite->set.found_none) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "there is no %s to test", options.devices);
    }
    TRY(registry_search(&suite->set.registry, error));
    suite->device = &suite->set.items[0];
    suite->notice.simulated = suite->device->info.flags & FERRY_DEVICE_SIMULATED;
    suite->notice.emulated = suite->device->info.flags & FERRY_DEVICE_EMULATED;
    run_contract(suite, memory_cases);
    run_contract(suite, order_cases);
    run_contract(suite, failure_cases);
    return run_op_cases(suite, error);
}

ferry_status suite_run(suite *suite, ferry_error *error) {
    suite->hooks = FERRY_HOOKS(.context = suite, .allocate = counted_allocate, .free = counted_free,
                               .log = pass_message);
    suite->harness.hooks = suite->zone.hooks = suite->user_hooks;
    suite->error = &suite->notice.outcome;
    ferry_status status = run_cases(suite, error);
    zone_release(&suite->zone);
    suite->notice.is_last = true;
    bool judged = status == FERRY_OK && suite_begin(suite, "lifetime", false, "lifetime: close");
    devices_close(&suite->set);
    long live = suite->live_allocations;
    if (judged) {
        suite_end(suite, live ? CASE_FAIL(suite, "it kept %ld of the host's allocations", live)
                              : FERRY_OK);
    }
    return status;
}

/* ---- The public call ---- */

typedef struct reporter {
    const ferry_conform_options *asked;
    size_t count;
} reporter;

static void report_notice(void *context, const notice *notice) {
    reporter *reporter = context;
    ferry_status status = notice->outcome.status;
    if (notice->kind == NOTICE_ENDED) {
        ferry_verdict verdict = status == FERRY_OK       ? FERRY_VERDICT_PASSED
                                : status == CASE_SKIPPED ? FERRY_VERDICT_SKIPPED
                                                         : FERRY_VERDICT_FAILED;
        reporter->count++;
        reporter->asked->visit(
            reporter->asked->context,
            &(ferry_case_result){notice->name, notice->subject, notice->is_op, notice->simulated,
                                 verdict, status == FERRY_OK ? "" : notice->outcome.message,
                                 notice->emulated});
    }
}

static bool is_complete(const ferry_conform_options *asked) {
    bool complete = asked->device && asked->visit && asked->timeout >= 0;
    for (size_t at = 0; complete && at < asked->case_count; at++) {
        complete = asked->cases && asked->cases[at];
    }
    return complete;
}

ferry_status ferry_conform(const ferry_conform_options *conform, const ferry_options *options,
                           const ferry_hooks *hooks, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_conform_options asked;
    ferry_options own_options;
    ferry_hooks own_hooks;
    TRY(options_read(options, &own_options, error));
    TRY(hooks_read(hooks, &own_hooks, error));
    if (!copy_sized_struct(&asked, sizeof asked, conform) || !is_complete(&asked)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "ferry_conform needs FERRY_CONFORM_OPTIONS with a device and a visitor");
    }
    if (strchr(asked.device, ',') || !asked.device[strspn(asked.device, " \t")]) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "name one device to test, not '%s'", asked.device);
    }
    asked.timeout = asked.timeout > 0 ? asked.timeout : 60;
    reporter reporter = {&asked, 0};
    suite suite = {&asked, &own_options, &own_hooks, .tell = report_notice, .context = &reporter};
    ferry_error failure = {FERRY_OK, ""};
    ferry_status status = (asked.isolate ? suite_run_isolated : suite_run)(&suite, &failure);
    if (status != FERRY_OK) {
        return FAIL(error, status, "%s", failure.message);
    }
    return reporter.count || !asked.case_count
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_ARGUMENT, "%s has no case or op that matches '%s'",
                      asked.device, asked.cases[0]);
}
