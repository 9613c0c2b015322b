/* Whether a device's result is wrong, or only rounded differently.
 *
 * A tolerance is relative to a result's largest magnitude, and real data has results in which
 * everything cancels: the gradient of a bias before a batch norm is zero, and what any kernel gives
 * for it is its own rounding. So a result beyond the tolerance is wrong only if it is also well
 * beyond how far the CPU's moves when the inputs are perturbed in their last digits. */
#include "base/random.h"
#include "diagnostics/check/check.h"

#include <float.h>
#include <math.h>

#define LARGEST_NUDGE 1e-5
#define NUDGE_MARGIN 4

enum {
    PERTURBED_RUNS = 3
};

static ferry_status run_node(checker *checker, const sample *whole, size_t index,
                             ferry_error *error) {
    cpu_runtime *runtime = checker->devices->services.runtime;
    sample alone;
    if (!sample_excerpt(&checker->scratch, whole, index, index + 1, false, &alone)) {
        return FAIL_MEMORY(error);
    }
    ferry_host_kernel *kernel = NULL;
    size_t size = 0;
    TRY(cpu_prepare(runtime, &alone.region, NULL, &kernel, &size, error));
    void *workspace = heap_allocate(checker->zone.hooks, size);
    ferry_status status = workspace ? cpu_run(runtime, kernel, alone.values, workspace, error)
                                    : (ferry_status)FAIL_MEMORY(error);
    heap_free(checker->zone.hooks, workspace);
    cpu_release(runtime, kernel);
    return status;
}

ferry_status run_on_cpu(checker *checker, const sample *sample, ferry_error *error) {
    for (size_t index = 0; index < sample->region.node_count; index++) {
        TRY(run_node(checker, sample, index, error));
    }
    return FERRY_OK;
}

/* Replaces an input's buffer with a copy in which each number is a little larger or smaller. */
static bool perturb(zone *zone, const sample *sample, const ferry_operand *input, double amount,
                    uint64_t key) {
    ferry_type type = type_of_parts(input->type);
    size_t size = sample->region.buffers[input->buffer].size;
    if (!type_is(type, TYPES_FLOAT)) {
        return true;
    }
    void *data = sample->values[input->buffer] =
        zone_copy(zone, sample->values[input->buffer], size);
    amount = fmax(amount, type_epsilon(type));
    for (size_t at = 0; data && at < elements_in(size, type); at++) {
        double factor = random_bits(key, at) & 1 ? 1 + amount : 1 - amount;
        element_set_real(type, data, (int64_t)at, factor * element_real(type, data, (int64_t)at));
    }
    return data != NULL;
}

/* Runs the nodes on the CPU, each with its inputs perturbed. */
static ferry_status run_perturbed(checker *checker, const sample *from, uint64_t key, sample *made,
                                  ferry_error *error) {
    zone *zone = &checker->scratch;
    if (!sample_fork(zone, from, made)) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < made->region.node_count; index++) {
        const ferry_node *node = made->region.nodes[index];
        sample alone;
        bool whole = sample_excerpt(zone, made, index, index + 1, false, &alone);
        for (size_t at = 0; whole && at < node->input_count; at++) {
            key = random_bits(key, at);
            whole = perturb(zone, &alone, &alone.region.nodes[0]->inputs[at],
                            fmin(op_of_node(node)->tolerance, LARGEST_NUDGE), key);
        }
        TRY(whole ? run_on_cpu(checker, &alone, error) : (ferry_status)FAIL_MEMORY(error));
    }
    return FERRY_OK;
}

/* The further runs that a doubtful result needs, made when first wanted. */
typedef struct reruns {
    bool made;
    sample reference, perturbed[PERTURBED_RUNS], plain;
} reruns;

static ferry_status make_reruns(checker *checker, const sample *expected, reruns *reruns,
                                ferry_error *error) {
    reruns->made = true;
    if (!sample_fork(&checker->scratch, expected, &reruns->reference) ||
        !sample_fork(&checker->scratch, expected, &reruns->plain)) {
        return FAIL_MEMORY(error);
    }
    if (expected->region.node_count == 1 &&
        !sample_run_widened(&checker->scratch, &reruns->reference)) {
        return FAIL_MEMORY(error);
    }
    for (size_t round = 0; round < PERTURBED_RUNS; round++) {
        TRY(run_perturbed(checker, expected, round, &reruns->perturbed[round], error));
    }
    return run_on_cpu(checker, &reruns->plain, error);
}

static difference measure(const ferry_operand *result, const sample *got, const sample *expected) {
    return difference_measure(result, got->values[result->buffer],
                              expected->values[result->buffer]);
}

static double rounding_noise(const ferry_operand *result, const reruns *reruns) {
    double noise = 0;
    for (size_t round = 0; round < PERTURBED_RUNS; round++) {
        double moved = measure(result, &reruns->perturbed[round], &reruns->plain).absolute;
        noise = isfinite(moved) ? fmax(noise, NUDGE_MARGIN * moved) : noise;
    }
    return noise;
}

ferry_status judge(checker *checker, const sample *got, const sample *expected,
                   judgement *judgement, ferry_error *error) {
    const ferry_region *region = &got->region;
    const double *asked = checker->options->tolerance;
    reruns reruns = {0};
    *judgement = (struct judgement){0};
    for (result_cursor result = {0}; !judgement->wrong && next_result(region, &result);) {
        double own = region_tolerance(region, result.operand), tolerance = asked ? *asked : own;
        difference found = measure(result.operand, got, expected);
        double allowed = tolerance * found.magnitude;
        if (found.absolute <= allowed) {
            continue;
        }
        TRY(reruns.made ? FERRY_OK : make_reruns(checker, expected, &reruns, error));
        /* The CPU's tuned kernel and a device's may err to opposite sides of the reference. */
        bool near_reference = region->node_count == 1 && tolerance > 0 &&
                              measure(result.operand, got, &reruns.reference).absolute <= allowed;
        allowed += own > 0 && tolerance > 0 ? rounding_noise(result.operand, &reruns) : 0;
        if (!near_reference && found.absolute > allowed) {
            *judgement = (struct judgement){true, result.node, result.output, found,
                                            found.magnitude > 0 ? allowed / found.magnitude : 0};
        }
    }
    return FERRY_OK;
}
