/* The first node that makes a NaN, and what it makes it from. */
#include "diagnostics/check/check.h"

#include <math.h>

typedef struct non_finite {
    bool nan, infinity;
    size_t nan_operand;
} non_finite;

static non_finite scan(zone *zone, const sample *sample, const ferry_operand *operands,
                       size_t count) {
    non_finite found = {0};
    for (size_t index = 0; index < count && !found.nan; index++) {
        const ferry_operand *operand = &operands[index];
        ferry_type type = type_of_parts(operand->type);
        size_t size = type_is(type, TYPES_FLOAT) ? operand_size(operand) : 0;
        void *dense = size ? zone_allocate(zone, size, 1) : NULL;
        if (dense) {
            operand_gather(operand, sample->values[operand->buffer], dense);
        }
        for (size_t at = 0; dense && at < elements_in(size, type); at++) {
            double number = element_real(type, dense, (int64_t)at);
            found.nan |= isnan(number) != 0;
            found.infinity |= isinf(number) != 0;
        }
        found.nan_operand = index;
    }
    return found;
}

static const char *explain(checker *checker, const non_finite *inputs) {
    const ferry_finding *infinity = &checker->infinity;
    if (inputs->nan) {
        return zone_format(&checker->scratch,
                           "its input %zu already holds a NaN, from the data or the state",
                           inputs->nan_operand);
    }
    if (inputs->infinity && infinity->node) {
        return zone_format(&checker->scratch,
                           "it makes a NaN from an infinity; the step's first is that of %s (%s)",
                           infinity->node, infinity->op);
    }
    return inputs->infinity ? "it makes a NaN from an infinity in the data or the state"
                            : "it makes a NaN from finite inputs";
}

ferry_status look_for_nan(checker *checker, const device *device, const sample *sample,
                          ferry_error *error) {
    if (checker->found_nan) {
        return FERRY_OK;
    }
    zone *zone = &checker->scratch;
    const ferry_node *node = sample->region.nodes[0];
    non_finite results = scan(zone, sample, node->outputs, node->output_count);
    bool first_infinity = results.infinity && !checker->infinity.node;
    non_finite inputs =
        scan(zone, sample, node->inputs, results.nan || first_infinity ? node->input_count : 0);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    ferry_finding finding = {FERRY_FAULT_NAN, node->op, node->name, .device = device->name};
    if (results.nan) {
        checker->found_nan = true;
        finding.detail = explain(checker, &inputs);
        return checker_note(checker, finding, error);
    }
    /* A mask's infinity is meant, and comes from a constant or from a node with no inputs. */
    if (first_infinity && !inputs.infinity && node->input_count > 0) {
        finding.detail = "it makes an infinity from finite inputs";
        checker->infinity = finding;
    }
    return FERRY_OK;
}
