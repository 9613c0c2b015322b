/* Judging one launch. A node is always compared on the inputs that the device gave it, and a wrong
 * result is then replaced, so that no later node is blamed for it or hidden by it. */
#include "diagnostics/check/check.h"

#include <math.h>
#include <string.h>

typedef struct launch {
    checker *checker;
    const device *device;
    const sample *real; /* what the step's own launch read and wrote */
    sample right;       /* node by node: the device's results, and the CPU's for wrong ones */
    bool wrong;
    ferry_error *error;
} launch;

static ferry_status read_bindings(const checker *checker, const observed_action *observed,
                                  bool written, ferry_error *error) {
    const sample *sample = &checker->launched;
    const plan_region *region = &observed->entry->regions.items[observed->action->item];
    block block = checker_block(checker, observed->device);
    for (size_t at = 0; at < sample->region.binding_count; at++) {
        if (plan_binds_constant(region, at) && !written) {
            int32_t variable = observed->entry->tensors.items[region->tensors[at]].variable;
            TRY(executor_read_value(checker->executor, variable, sample->values[at], error));
        } else if (sample->region.buffers[at].written == written) {
            TRY(block_read(&block, &observed->bindings[at], sample->values[at], error));
        }
    }
    return FERRY_OK;
}

ferry_status launch_before(checker *checker, const observed_action *observed, ferry_error *error) {
    const plan_region *region = &observed->entry->regions.items[observed->action->item];
    return sample_create(&checker->scratch, &region->described, &checker->launched)
               ? read_bindings(checker, observed, false, error)
               : (ferry_status)FAIL_MEMORY(error);
}

/* ---- Nodes alone ---- */

static ferry_finding blame(const launch *launch, ferry_fault fault, const ferry_node *node) {
    return (ferry_finding){fault,
                           node->op,
                           node->name,
                           launch->device->name,
                           launch->checker->step,
                           .error = INFINITY};
}

static void describe(const launch *launch, const judgement *judgement, const char *preface,
                     ferry_finding *finding) {
    finding->error = difference_relative(&judgement->difference);
    finding->tolerance = judgement->allowed;
    finding->detail = zone_format(&launch->checker->scratch, "%sin result %zu of %s, %s", preface,
                                  judgement->output, judgement->node->name,
                                  difference_phrase(&judgement->difference).text);
}

static bool same_kernel(const ferry_finding *first, const ferry_finding *second) {
    return first->device == second->device && strcmp(first->op, second->op) == 0;
}

static bool is_among(const ferry_finding *list, size_t count, const ferry_finding *kernel) {
    for (size_t at = 0; at < count; at++) {
        if (same_kernel(&list[at], kernel)) {
            return true;
        }
    }
    return false;
}

static bool is_cleared(const checker *checker, const ferry_finding *suspect) {
    return is_among(checker->cleared.items, checker->cleared.count, suspect);
}

bool is_racy(const checker *checker, const device *device, const char *op) {
    return op && is_among(checker->racy.items, checker->racy.count,
                          &(ferry_finding){.op = op, .device = device->name});
}

static void copy_results(const sample *to, const sample *from) {
    for (size_t at = 0; at < to->region.binding_count; at++) {
        if (to->region.buffers[at].written) {
            memcpy(to->values[at], from->values[at], to->region.buffers[at].size);
        }
    }
}

/* Gives `got` the device's results for a node, whose CPU results `expected` has. A node that was
 * launched alone needs no second launch, but its first step gets one for the sake of the guards. */
static ferry_status run_alone(launch *launch, const sample *expected, const sample *got) {
    checker *checker = launch->checker;
    bool was_alone = launch->real->region.node_count == 1;
    ferry_status status =
        was_alone && checker->step > 1
            ? FERRY_OK
            : harness_run(&checker->harness, launch->device, got, HARNESS_FRESH, launch->error);
    if (status == HARNESS_STRAY_WRITE) {
        ferry_finding finding = blame(launch, FERRY_FAULT_KERNEL, got->region.nodes[0]);
        finding.detail = launch->error->message;
        TRY(checker_note(checker, finding, launch->error));
    } else if (status != HARNESS_DECLINED) {
        TRY(status);
    }
    sample real;
    if (was_alone && !sample_excerpt(&checker->scratch, launch->real, 0, 1, false, &real)) {
        return FAIL_MEMORY(launch->error);
    }
    if (was_alone || status == HARNESS_DECLINED) {
        copy_results(got, was_alone ? &real : expected);
    }
    return FERRY_OK;
}

/* A step cannot tell a kernel that starts early from one before it that ends late. This can. */
static ferry_status try_in_queue(const launch *launch, const sample *right) {
    checker *checker = launch->checker;
    sample got;
    if (!sample_fork(&checker->scratch, right, &got)) {
        return FAIL_MEMORY(launch->error);
    }
    ferry_status status =
        harness_run(&checker->harness, launch->device, &got, HARNESS_QUEUED, launch->error);
    judgement judgement = {.wrong = status != HARNESS_DECLINED};
    TRY(status == FERRY_ERROR_MEMORY ? status : FERRY_OK);
    TRY(status == FERRY_OK ? judge(checker, &got, right, &judgement, launch->error) : FERRY_OK);
    ferry_finding racy = blame(launch, FERRY_FAULT_QUEUED, right->region.nodes[0]);
    return !judgement.wrong || VECTOR_PUSH(&checker->zone, &checker->racy, racy)
               ? FERRY_OK
               : FAIL_MEMORY(launch->error);
}

static ferry_status check_node(launch *launch, size_t index, bool on_cpu) {
    checker *checker = launch->checker;
    sample expected, got;
    if (!sample_excerpt(&checker->scratch, &launch->right, index, index + 1, false, &expected) ||
        !sample_fork(&checker->scratch, &expected, &got)) {
        return FAIL_MEMORY(launch->error);
    }
    TRY(run_on_cpu(checker, &expected, launch->error));
    if (on_cpu) {
        return look_for_nan(checker, launch->device, &expected, launch->error);
    }
    judgement judgement;
    TRY(run_alone(launch, &expected, &got));
    TRY(judge(checker, &got, &expected, &judgement, launch->error));
    checker->compared++;
    if (judgement.wrong) {
        ferry_finding finding = blame(launch, FERRY_FAULT_KERNEL, judgement.node);
        describe(launch, &judgement, "", &finding);
        TRY(checker_note(checker, finding, launch->error));
        launch->wrong = true;
    }
    TRY(look_for_nan(checker, launch->device, &got, launch->error));
    if (judgement.wrong) {
        return FERRY_OK;
    }
    copy_results(&expected, &got);
    return checker->step == 1 && launch->device->driver->synchronize
               ? try_in_queue(launch, &expected)
               : FERRY_OK;
}

/* ---- Groups ---- */

/* In a fused group, an elementwise node may bind only a result of the group's shape. */
static bool is_launchable(const launch *launch, const ferry_region *part) {
    const ferry_region *whole = &launch->real->region;
    const ferry_shape *shape = &whole->nodes[whole->node_count - 1]->outputs[0].shape;
    bool fused = launch->device->info.granularity == FERRY_GRANULARITY_FUSED;
    for (result_cursor result = {0}; fused && next_result(part, &result);) {
        if (op_of_node(result.node)->traits & OP_ELEMENTWISE &&
            !shape_equal(&result.operand->shape, shape)) {
            return false;
        }
    }
    return true;
}

static ferry_status try_part(const launch *launch, size_t first, size_t end, bool *wrong) {
    checker *checker = launch->checker;
    zone kept = checker->scratch;
    checker->scratch = (zone){.hooks = kept.hooks};
    sample expected, got;
    judgement judgement = {0};
    ferry_status status = HARNESS_DECLINED;
    if (!sample_excerpt(&checker->scratch, &launch->right, first, end, false, &expected) ||
        !sample_fork(&checker->scratch, &expected, &got)) {
        status = FAIL_MEMORY(launch->error);
    } else if (is_launchable(launch, &got.region)) {
        status = harness_run(&checker->harness, launch->device, &got, HARNESS_FRESH, launch->error);
    }
    status =
        status == FERRY_OK ? judge(checker, &got, &expected, &judgement, launch->error) : status;
    zone_release(&checker->scratch);
    checker->scratch = kept;
    *wrong = judgement.wrong || status == HARNESS_STRAY_WRITE;
    return status == HARNESS_DECLINED || status == HARNESS_STRAY_WRITE ? FERRY_OK : status;
}

/* The node without which the group's shortest wrong beginning, or else ending, would be right. */
static ferry_status find_edge(const launch *launch, bool beginning, const ferry_node **edge) {
    size_t count = launch->right.region.node_count, right = 1, wrong = count;
    while (wrong - right > 1) {
        size_t length = right + (wrong - right) / 2;
        bool is_wrong = false;
        TRY(try_part(launch, beginning ? 0 : count - length, beginning ? length : count,
                     &is_wrong));
        *(is_wrong ? &wrong : &right) = length;
    }
    *edge = launch->right.region.nodes[beginning ? wrong - 1 : count - wrong];
    return FERRY_OK;
}

static ferry_status suspect(const launch *launch, const judgement *judgement) {
    checker *checker = launch->checker;
    const char *preface = zone_format(
        &checker->scratch, "in a launch of %zu nodes: ", launch->real->region.node_count);
    suspicion suspicion;
    for (size_t at = 0; at < 2; at++) {
        const ferry_node *node = NULL;
        TRY(find_edge(launch, at == 0, &node));
        ferry_finding *finding = &suspicion.findings[at];
        *finding = blame(launch, FERRY_FAULT_FUSED, node);
        describe(launch, judgement, preface ? preface : "", finding);
        finding->detail = finding->detail ? zone_string(&checker->zone, finding->detail) : NULL;
    }
    return VECTOR_PUSH(&checker->zone, &checker->suspicions, suspicion)
               ? FERRY_OK
               : FAIL_MEMORY(launch->error);
}

static ferry_status check_group(launch *launch) {
    checker *checker = launch->checker;
    judgement judgement;
    TRY(judge(checker, launch->real, &launch->right, &judgement, launch->error));
    launch->wrong = judgement.wrong;
    if (judgement.wrong) {
        return suspect(launch, &judgement);
    }
    for (size_t at = 0; at < launch->real->region.node_count; at++) {
        ferry_finding right = blame(launch, FERRY_FAULT_FUSED, launch->real->region.nodes[at]);
        if (!is_cleared(checker, &right) &&
            !VECTOR_PUSH(&checker->zone, &checker->cleared, right)) {
            return FAIL_MEMORY(launch->error);
        }
    }
    return FERRY_OK;
}

/* Never having been right in a group weighs most, and then how many wrong groups point to it. */
static size_t weight_of_evidence(const checker *checker, const ferry_finding *suspect) {
    size_t weight = is_cleared(checker, suspect) ? 0 : checker->suspicions.count + 1;
    for (size_t at = 0; at < checker->suspicions.count; at++) {
        const ferry_finding *pair = checker->suspicions.items[at].findings;
        weight += same_kernel(&pair[0], suspect) || same_kernel(&pair[1], suspect);
    }
    return weight;
}

ferry_status resolve_suspicions(checker *checker, ferry_error *error) {
    for (size_t at = 0; at < checker->suspicions.count; at++) {
        const ferry_finding *pair = checker->suspicions.items[at].findings;
        size_t first = weight_of_evidence(checker, &pair[0]);
        size_t second = weight_of_evidence(checker, &pair[1]);
        TRY(first >= second ? checker_note(checker, pair[0], error) : FERRY_OK);
        TRY(second >= first && !same_kernel(&pair[0], &pair[1])
                ? checker_note(checker, pair[1], error)
                : FERRY_OK);
    }
    return FERRY_OK;
}

/* ---- The launch ---- */

ferry_status launch_after(checker *checker, const observed_action *observed, ferry_error *error) {
    const device_set *devices = checker->devices;
    const ferry_region *region = &checker->launched.region;
    bool on_cpu = observed->device == &devices->items[devices->cpu];
    launch launch = {checker, observed->device, &checker->launched, .error = error};
    TRY(read_bindings(checker, observed, true, error));
    if (!sample_fork(&checker->scratch, launch.real, &launch.right)) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < region->node_count; index++) {
        TRY(check_node(&launch, index, on_cpu));
    }
    if (!on_cpu && !launch.wrong && region->node_count > 1) {
        TRY(check_group(&launch));
    }
    block block = checker_block(checker, launch.device);
    for (size_t at = 0; launch.wrong && at < region->binding_count; at++) {
        if (region->buffers[at].written) {
            TRY(block_write(&block, &observed->bindings[at], launch.right.values[at], error));
        }
    }
    return FERRY_OK;
}
