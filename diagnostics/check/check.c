/* ferry_check: watching an executor's steps, and keeping the findings. */
#include "diagnostics/check/check.h"

#include "base/float_mode.h"

#include <math.h>
#include <string.h>

static bool same_text(const char *first, const char *second) {
    return first == second || (first && second && strcmp(first, second) == 0);
}

ferry_status checker_note(checker *checker, ferry_finding finding, ferry_error *error) {
    for (size_t at = 0; at < checker->findings.count; at++) {
        ferry_finding *earlier = &checker->findings.items[at];
        if (earlier->fault == finding.fault && same_text(earlier->op, finding.op) &&
            same_text(earlier->device, finding.device)) {
            earlier->count++;
            return FERRY_OK;
        }
    }
    finding.step = finding.step ? finding.step : checker->step;
    finding.count = 1;
    finding.detail = finding.detail ? zone_string(&checker->zone, finding.detail) : NULL;
    return finding.detail && VECTOR_PUSH(&checker->zone, &checker->findings, finding)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

block checker_block(const checker *checker, const device *device) {
    const ferry_executor *executor = checker->executor;
    char *host = host_bytes(executor_block(executor, checker->devices->cpu));
    return (block){device, executor_block(executor, (int32_t)(device - checker->devices->items)),
                   device_is_shared(device) ? host : NULL, false};
}

ferry_status checker_synchronize(const checker *checker, ferry_error *error) {
    const device_set *devices = checker->devices;
    for (int32_t at = 0; at < devices->cpu; at++) {
        TRY(device_synchronize(&devices->items[at], error));
    }
    return FERRY_OK;
}

/* ---- Watching ---- */

static bool record_run(checker *checker, const observed_action *observed) {
    recorded_run *run = &checker->runs[1];
    zone_release(&checker->runs[0].zone);
    checker->runs[0] = *run;
    *run = (recorded_run){.zone.hooks = checker->zone.hooks};
    const entry_plan *entry = observed->entry;
    run->feeds = ZONE_ARRAY(&run->zone, ferry_feed, entry->inputs.count);
    for (size_t at = 0; run->feeds && at < entry->inputs.count; at++) {
        const ferry_feed *feed = observed->feeds[at];
        run->feeds[at] = (ferry_feed){entry->inputs.items[at].name,
                                      zone_copy(&run->zone, feed->data, feed->size), feed->size};
    }
    run->entry = run->zone.failed ? NULL : entry;
    return run->entry != NULL;
}

/* Reads the device's side of a finished copy, and compares it with the host's. */
static ferry_status check_copy(checker *checker, const observed_action *copy, ferry_error *error) {
    bool upload = copy->action->kind == ACTION_UPLOAD;
    const ferry_binding *on_device = &copy->bindings[upload], *on_host = &copy->bindings[!upload];
    block block = checker_block(checker, copy->device);
    char *bytes = zone_allocate(&checker->scratch, on_device->size, 1);
    if (!bytes) {
        return FAIL_MEMORY(error);
    }
    TRY(block_read(&block, on_device, bytes, error));
    size_t place =
        first_change(bytes, host_bytes(on_host->memory) + on_host->offset, on_host->size);
    if (place == on_host->size) {
        return FERRY_OK;
    }
    checker->bad_copy = true;
    const char *detail =
        zone_format(&checker->scratch, "after %s of %zu bytes, the two sides differ at byte %zu",
                    upload ? "an upload" : "a download", on_host->size, place);
    return checker_note(checker,
                        (ferry_finding){FERRY_FAULT_COPY, .device = copy->device->name,
                                        .error = INFINITY, .detail = detail},
                        error);
}

static ferry_status see(void *context, const observed_action *observed, ferry_error *error) {
    checker *checker = context;
    action_kind kind = observed->action->kind;
    if (checker->bad_copy) {
        return FERRY_OK;
    }
    if (checker->last_seen != observed->step) {
        checker->last_seen = observed->step;
        if (!record_run(checker, observed)) {
            return FAIL_MEMORY(error);
        }
    }
    TRY(checker_synchronize(checker, error));
    if (observed->action->collective) { /* one rank cannot judge its result */
        return device_synchronize(observed->device, error);
    }
    if (!observed->issued) {
        zone_release(&checker->scratch);
        return kind == ACTION_LAUNCH ? launch_before(checker, observed, error) : FERRY_OK;
    }
    if (kind == ACTION_LAUNCH) {
        return launch_after(checker, observed, error);
    }
    if (observed->action->joins_next) {
        return FERRY_OK;
    }
    observed_action copy = *observed;
    TRY(check_copy(checker, &copy, error));
    while (copy.action > copy.entry->actions.items && (--copy.action)->joins_next) {
        copy.bindings -= copy.action->access_count;
        TRY(check_copy(checker, &copy, error));
    }
    return FERRY_OK;
}

static ferry_status take_steps(checker *checker, ferry_error *error) {
    const ferry_check_options *options = checker->options;
    ferry_executor *executor = checker->executor;
    for (checker->step = 1; checker->step <= options->steps && !checker->bad_copy;
         checker->step++) {
        checker->infinity.node = NULL;
        executor_observe(executor, (step_observer){see, checker, false});
        ferry_status status = options->step(options->context, error);
        executor_observe(executor, (step_observer){0});
        if (status == FERRY_ERROR_DATA && !checker->found_nan && checker->infinity.node) {
            TRY(checker_note(checker, checker->infinity, error));
        }
        TRY(status);
        TRY(checker->bad_copy ? FERRY_OK : look_for_queued_faults(checker, error));
    }
    return ferry_wait(executor, error);
}

ferry_status ferry_check(ferry_executor *executor, const ferry_check_options *given,
                         size_t *compared, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_check_options options;
    if (!executor || !copy_sized_struct(&options, sizeof options, given) || !options.step ||
        !options.visit || options.steps < 0 || (options.tolerance && !(*options.tolerance >= 0))) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "ferry_check needs an executor, and FERRY_CHECK_OPTIONS with a step, a visitor "
                    "and no negative number");
    }
    if (!executor_may_copy_state(executor)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "a check copies the values of each launch, so it cannot keep to a limit on the "
                    "process; set the limit on cpu");
    }
    options.steps = options.steps ? options.steps : 3;
    const ferry_hooks *hooks = executor_hooks(executor);
    checker checker = {executor,
                       executor_plan(executor)->devices,
                       &options,
                       .harness.hooks = hooks,
                       .zone.hooks = hooks,
                       .scratch.hooks = hooks};
    ferry_error failure = {FERRY_OK, ""};
    ferry_status status = take_steps(&checker, &failure);
    ferry_status resolved = resolve_suspicions(&checker, status == FERRY_OK ? &failure : NULL);
    for (size_t at = 0; at < checker.findings.count; at++) {
        options.visit(options.context, &checker.findings.items[at]);
    }
    if (compared) {
        *compared = checker.compared;
    }
    zone_release(&checker.runs[0].zone);
    zone_release(&checker.runs[1].zone);
    zone_release(&checker.scratch);
    zone_release(&checker.zone);
    return executor_leave(status == FERRY_OK ? resolved : status, &failure, error);
}
