/* Faults that waiting hides. The last two runs are repeated back to back, so that one overlaps the
 * other as in training, and what they leave is compared with what they leave when every launch and
 * copy is waited for. */
#include "diagnostics/check/check.h"

#include <math.h>
#include <string.h>

enum {
    REPEATS = 2, /* a race need not show each time */
    /* A kernel may add in any order, so that no two runs agree. A fault must be well beyond that.
     */
    NOISE_MARGIN = 16
};

/* A variable or an output. */
typedef struct trace {
    const char *name;
    ferry_operand operand;
    void *start; /* a variable's, before the runs */
    void *expected, *got;
    double noise;
} trace;

/* The launches of one op on one device, or for a NULL op its copies. */
typedef struct work_class {
    const device *device;
    const char *op, *node;
    size_t launches;
    bool waited;
} work_class;

typedef struct replay {
    checker *checker;
    zone *zone;
    VECTOR(trace) traces; /* the state first */
    size_t state_count;
    ferry_fetch *fetches[2];
    VECTOR(work_class) classes;
    ferry_finding finding; /* of the last runs that went wrong */
    ferry_error *error;
} replay;

/* ---- Who is waited for ---- */

static work_class *find_class(const replay *replay, const device *device, const char *op) {
    for (size_t at = 0; at < replay->classes.count; at++) {
        work_class *work_class = &replay->classes.items[at];
        if (work_class->device == device &&
            (op && work_class->op ? strcmp(work_class->op, op) == 0 : op == work_class->op)) {
            return work_class;
        }
    }
    return NULL;
}

static void count_launch(replay *replay, const device *device, const ferry_node *node) {
    work_class *known = find_class(replay, device, node ? node->op : NULL);
    if (known) {
        known->launches++;
    } else {
        (void)VECTOR_PUSH(
            replay->zone, &replay->classes,
            (work_class){device, node ? node->op : NULL, node ? node->name : NULL, 1, true});
    }
}

static void list_classes(replay *replay, const entry_plan *entry) {
    for (size_t at = 0; at < entry->regions.count; at++) {
        const plan_region *region = &entry->regions.items[at];
        const device *device = &replay->checker->devices->items[region->device];
        for (size_t node = 0; device->driver->synchronize && node < region->described.node_count;
             node++) {
            count_launch(replay, device, NULL);
            count_launch(replay, device, region->described.nodes[node]);
        }
    }
}

static ferry_status see(void *context, const observed_action *observed, ferry_error *error) {
    const replay *replay = context;
    const device *device = observed->device;
    const plan_action *action = observed->action;
    const ferry_region *region = action->kind == ACTION_LAUNCH
                                     ? &observed->entry->regions.items[action->item].described
                                     : NULL;
    for (size_t at = 0; at < (region ? region->node_count : 1); at++) {
        const work_class *work_class =
            find_class(replay, device, region ? region->nodes[at]->op : NULL);
        if (work_class && work_class->waited) {
            return device_synchronize(device, error);
        }
    }
    return FERRY_OK;
}

/* ---- Running ---- */

static trace *add_trace(replay *replay, const char *name, ferry_type type,
                        const ferry_shape *shape) {
    trace made = {.name = name, .operand = operand_dense(type, shape)};
    made.expected = zone_allocate(replay->zone, operand_size(&made.operand), 1);
    made.got = zone_allocate(replay->zone, operand_size(&made.operand), 1);
    return VECTOR_PUSH(replay->zone, &replay->traces, made)
               ? &replay->traces.items[replay->traces.count - 1]
               : NULL;
}

static void add_run(replay *replay, size_t index) {
    const entry_plan *entry = replay->checker->runs[index].entry;
    ferry_fetch *fetches = ZONE_ARRAY(replay->zone, ferry_fetch, entry->outputs.count);
    for (size_t at = 0; fetches && at < entry->outputs.count; at++) {
        const plan_port *output = &entry->outputs.items[at];
        const trace *trace =
            add_trace(replay, output->name, output->operand.type, &output->operand.shape);
        fetches[at] =
            (ferry_fetch){output->name, trace ? trace->got : NULL, operand_size(&output->operand)};
    }
    replay->fetches[index] = fetches;
    list_classes(replay, entry);
}

static ferry_status set_up(replay *replay) {
    ferry_executor *executor = replay->checker->executor;
    for (const ferry_state_info *info; (info = ferry_executor_state(executor, replay->state_count));
         replay->state_count++) {
        trace *trace = add_trace(replay, info->name, info->type, &info->shape);
        if (!trace || !(trace->start = zone_allocate(replay->zone, info->size, 1))) {
            return FAIL_MEMORY(replay->error);
        }
        TRY(ferry_read_state(executor, info->name, trace->start, info->size, replay->error));
    }
    for (size_t at = 0; at < 2; at++) {
        if (replay->checker->runs[at].entry) {
            add_run(replay, at);
        }
    }
    return replay->zone->failed ? FAIL_MEMORY(replay->error) : FERRY_OK;
}

static ferry_status restore(const replay *replay) {
    for (const trace *at = replay->traces.items; at < replay->traces.items + replay->state_count;
         at++) {
        ferry_executor *executor = replay->checker->executor;
        if (!executor_plan(executor)->variables.items[at - replay->traces.items].constant) {
            TRY(ferry_write_state(executor, at->name, at->start, operand_size(&at->operand),
                                  replay->error));
        }
    }
    return FERRY_OK;
}

static ferry_status run_both(replay *replay, ferry_error *error) {
    ferry_executor *executor = replay->checker->executor;
    ferry_status status = FERRY_OK;
    executor_observe(executor, (step_observer){see, replay, false});
    for (size_t at = 0; at < 2 && status == FERRY_OK; at++) {
        const recorded_run *run = &replay->checker->runs[at];
        const entry_plan *entry = run->entry;
        status = entry ? ferry_run(executor, entry->name, run->feeds, entry->inputs.count,
                                   replay->fetches[at], entry->outputs.count, error)
                       : FERRY_OK;
    }
    executor_observe(executor, (step_observer){0});
    TRY(status);
    TRY(ferry_wait(executor, error));
    for (size_t at = 0; at < replay->state_count; at++) {
        const trace *trace = &replay->traces.items[at];
        TRY(ferry_read_state(executor, trace->name, trace->got, operand_size(&trace->operand),
                             error));
    }
    return FERRY_OK;
}

/* Runs with every wait. `*usable` is false where even that fails, which is no fault of a queue. */
static ferry_status learn_expected(replay *replay, bool *usable) {
    ferry_error ignored;
    for (int round = 0; round < REPEATS && *usable; round++) {
        TRY(restore(replay));
        *usable = run_both(replay, &ignored) == FERRY_OK;
        for (size_t at = 0; at < replay->traces.count; at++) {
            trace *trace = &replay->traces.items[at];
            if (round == 0) {
                memcpy(trace->expected, trace->got, operand_size(&trace->operand));
            }
            difference found = difference_measure(&trace->operand, trace->got, trace->expected);
            trace->noise = fmax(trace->noise, found.absolute);
        }
    }
    return FERRY_OK;
}

static bool compare_traces(replay *replay) {
    /* Where any value varies from run to run, one that happened not to may next time. */
    double least = 0;
    for (size_t at = 0; at < replay->traces.count; at++) {
        least = replay->traces.items[at].noise > 0 ? 1e-4 : least;
    }
    bool right = true;
    for (size_t at = 0; at < replay->traces.count; at++) {
        const trace *trace = &replay->traces.items[at];
        difference found = difference_measure(&trace->operand, trace->got, trace->expected);
        double allowed = fmax(NOISE_MARGIN * trace->noise, least * found.magnitude);
        if (found.absolute > allowed &&
            (right || difference_relative(&found) > replay->finding.error)) {
            right = false;
            replay->finding.error = difference_relative(&found);
            replay->finding.tolerance = found.magnitude > 0 ? allowed / found.magnitude : 0;
            replay->finding.detail = zone_format(replay->zone, "without waits, in '%s', %s",
                                                 trace->name, difference_phrase(&found).text);
        }
    }
    return right;
}

/* Runs with the waits that the classes now ask for. */
static ferry_status try_waits(replay *replay, bool *right) {
    *right = true;
    for (int round = 0; round < REPEATS && *right; round++) {
        ferry_error failure;
        TRY(restore(replay));
        if (run_both(replay, &failure) == FERRY_OK) {
            *right = compare_traces(replay);
        } else {
            *right = false;
            replay->finding.error = INFINITY;
            replay->finding.detail =
                zone_format(replay->zone, "without waits, the step fails: %s", failure.message);
        }
    }
    return FERRY_OK;
}

/* ---- Finding whom to blame ---- */

static void wait_for_all(const replay *replay, bool copies, bool launches) {
    for (size_t at = 0; at < replay->classes.count; at++) {
        replay->classes.items[at].waited = replay->classes.items[at].op ? launches : copies;
    }
}

/* A wait for a faulty launch's neighbour may serve as well as one for itself. So an op that failed
 * in a queue by itself is the likeliest, and after that the rarest, which neighbours fewest. */
static bool is_less_likely(const replay *replay, const work_class *first,
                           const work_class *second) {
    bool racy = is_racy(replay->checker, second->device, second->op);
    return is_racy(replay->checker, first->device, first->op) != racy
               ? racy
               : first->launches > second->launches;
}

/* Drops each wait that the right result does not need, the least likely first. */
static ferry_status drop_waits(replay *replay) {
    for (size_t done = 0; done < replay->classes.count; done++) {
        work_class *classes = replay->classes.items;
        for (size_t at = done + 1; at < replay->classes.count; at++) {
            if (is_less_likely(replay, &classes[at], &classes[done])) {
                work_class next = classes[at];
                classes[at] = classes[done];
                classes[done] = next;
            }
        }
        if (classes[done].waited) {
            bool right = false;
            classes[done].waited = false;
            TRY(try_waits(replay, &right));
            classes[done].waited = !right;
        }
    }
    return FERRY_OK;
}

static ferry_status search(replay *replay) {
    bool usable = true, right = true;
    TRY(learn_expected(replay, &usable));
    wait_for_all(replay, false, false);
    TRY(usable ? try_waits(replay, &right) : FERRY_OK);
    if (right) {
        return FERRY_OK;
    }
    ferry_finding finding = replay->finding;
    finding.fault = FERRY_FAULT_QUEUED;
    /* Where waiting for the copies is enough, barring an op would only add to them. */
    wait_for_all(replay, true, false);
    TRY(try_waits(replay, &right));
    wait_for_all(replay, true, !right);
    TRY(drop_waits(replay));
    checker *checker = replay->checker;
    size_t before = checker->findings.count;
    checker->found_queued = true;
    for (size_t at = 0; at < replay->classes.count; at++) {
        const work_class *work_class = &replay->classes.items[at];
        finding.op = work_class->op;
        finding.node = work_class->node;
        finding.device = work_class->device->name;
        TRY(work_class->waited ? checker_note(checker, finding, replay->error) : FERRY_OK);
    }
    /* A race that did not show again is still a fault, though nothing can be blamed. */
    finding.op = finding.node = NULL;
    return checker->findings.count > before ? FERRY_OK
                                            : checker_note(checker, finding, replay->error);
}

ferry_status look_for_queued_faults(checker *checker, ferry_error *error) {
    const device_set *devices = checker->devices;
    bool queues = false;
    for (int32_t at = 0; at < devices->cpu; at++) {
        queues |= devices->items[at].driver->synchronize != NULL;
    }
    if (!queues || checker->found_queued) {
        return FERRY_OK;
    }
    zone_release(&checker->scratch);
    replay replay = {checker, &checker->scratch, .error = error};
    TRY(set_up(&replay));
    if (replay.classes.count == 0) {
        return FERRY_OK;
    }
    ferry_status status = search(&replay);
    ferry_error later;
    replay.error = status == FERRY_OK ? error : &later;
    ferry_status restored = restore(&replay);
    return status == FERRY_OK ? restored : status;
}
