/* Each op against its reference kernel: alone in every variant, and then in groups. */
#include "diagnostics/conform/scene.h"
#include "diagnostics/conform/suite.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define GROUPS "groups"

/* Sizes that the case table, which also drives finite differences, has no time for. */
static const char *const long_rows[] = {
    "full : f32 [70001] 0.25 0",
    "arange : f32 70001",
    "matmul [129,257] [257,131] : 0 0",
    "matmul [3,20011](0,1) [20011,5](0,1) : 0 0",
    "matmul [20011,3](0,1) [5,20011](0,1) : 1 1",
    "sum [300007](0,2) : [0] 0",
    "sum [3,40009](0,2) : [1] 0",
    "sum [40009,3](0,2) : [0] 0",
    "mean [300007](0,2) : [0] 0",
    "prod [2,4099](0.99,1.01) : [1] 0",
    "max [2,70001] : [1] 0",
    "min [70001,2] : [0] 0",
    "argmax [2,70001] : 1 0",
    "argmin [70001,2] : 0 0",
    "cumsum [20011](0,2) : 0",
    "softmax [2,20011] : 1",
    "softmax_grad [2,20011] [2,20011](0,0.0001) : 1",
    "log_softmax [2,20011] : 1",
    "log_softmax_grad [2,20011](0,1) [2,20011](-12,-8) : 1",
    "cross_entropy [2,20011] i64[2](0,20011)",
    "cross_entropy_grad [2] [2,20011] i64[2](0,20011)",
    "attention [2,131,24] [2,131,24] [2,131,24] : 0.2 1",
    "attention_grad [2,131,24] [2,131,24] [2,131,24] [2,131,24] : 0.2 1",
    "conv [2,33,17,19] [9,33,3,3] [9] : [1,1] [1,1] [1,1] [1,1] 1",
    "conv_input_grad [2,9,17,19] [9,33,3,3] : [1,1] [1,1] [1,1] [1,1] 1 [17,19]",
    "conv_weight_grad [9,2,47,47](0,1) [9,2,47,47](0,1) : [1,1] [1,1] [1,1] [1,1] 1 [3,3]",
    "batch_norm [67,2,499](0,2) [2] [2] : 1e-5",
    "batch_norm_grad [67,2,499](0,1) [67,2,499](0,2) [2] [2](0,0.5) [2](0.5,2) : 1e-5",
    "layer_norm [2,20011] [20011] [20011] : 1e-5",
    "layer_norm_grad [4099,5] [4099,5] [5] : 0.1",
    "rms_norm [2,20011] [20011] : 1e-5",
    "rms_norm_grad [4099,5] [4099,5] [5] : 0.1",
    "embedding [70001,2] i64[4099](0,70001)",
    "embedding_grad [20011,3](0,1) i64[20011](0,5) : 5",
};

static const char *const fused_groups[] = {
    "mul [3,67] [67]; add $0 [3,1]; relu $1; sub $2 [3,67]",
    "!mul [5,131] [5,131]; !add $0 [131]; mul $0 $1; add $2 [5,131]",
    "neg [67]; abs [3,1]; mul $0 $1; add $2 [3,67]",
    "less [3,67] []; where $0 [3,67] [67]; cast $1 : i32; add $2 i32[3,67]",
    "full : f32 [] 0.5 0; arange : f32 67; mul $1 $0; add $2 [3,67]",
    "mul [257,273] [273]; tanh $0; add $1 [257,273]",
    "add [0,5] [5]; neg $0",
    "add [67] []; neg $0; abs $1; sub $2 []; mul $3 $3; add $4 $0; neg $5; maximum $6 [67]",
};

static const char *const segments[] = {
    "matmul [9,17] [17,13] : 0 0; add $0 [13]; !relu $1; matmul $2 [5,13] : 0 1; add $3 [9,5]",
    ("conv [2,3,7,6] [4,3,3,3] [4] : [1,1] [1,1] [1,1] [1,1] 1; batch_norm $0 [4] [4] : 1e-5; "
     "relu $1; mean $2 : [2,3] 0"),
    "softmax [5,19] : 1; sum $0 : [0] 0; sgd [19] $1 f32[](0.1,0.5) : 0",
};

/* ---- One case ---- */

/* An op that sums must not lose a NaN or an infinity, but how far one spreads and which it becomes
 * depend on the method: one multiplies by zeros of padding where another skips them. */
static void allow_spreading(const ferry_operand *result, const void *got, void *expected) {
    int64_t count = type_is(result->type, TYPES_FLOAT) ? ferry_shape_count(&result->shape) : 0;
    for (int64_t at = 0; at < count; at++) {
        if (!isfinite(element_real(result->type, got, at))) {
            element_set_real(result->type, expected, at, element_real(result->type, got, at));
        }
    }
}

static ferry_status compare(const suite *suite, const sample *got, const sample *expected,
                            variant variant) {
    for (result_cursor result = {0}; next_result(&got->region, &result);) {
        const op_descriptor *op = op_of_node(result.node);
        int32_t buffer = result.operand->buffer;
        if (op_sums(op) && (variant == VARIANT_NAN || variant == VARIANT_INFINITY)) {
            allow_spreading(result.operand, got->values[buffer], expected->values[buffer]);
        }
        difference found =
            difference_measure(result.operand, got->values[buffer], expected->values[buffer]);
        double tolerance = region_tolerance(&got->region, result.operand);
        if (difference_relative(&found) > tolerance) {
            return CASE_FAIL(suite, "result %zu of %s: %s (error %.2g, tolerance %.2g)",
                             result.output, op->name, difference_phrase(&found).text,
                             difference_relative(&found), tolerance);
        }
    }
    return FERRY_OK;
}

/* Leaves the reference's results in `expected`. */
static ferry_status try_sample(suite *suite, const sample *expected, variant variant) {
    sample got;
    if (!sample_fork(&suite->zone, expected, &got)) {
        return FAIL_MEMORY(suite->error);
    }
    bool in_range = sample_run_reference(expected);
    harness_manner manner = variant == VARIANT_USED     ? HARNESS_USED
                            : variant == VARIANT_QUEUED ? HARNESS_QUEUED
                                                        : HARNESS_FRESH;
    ferry_status status = harness_run(&suite->harness, suite->device, &got, manner, suite->error);
    if (!in_range && status == FERRY_OK) {
        return CASE_FAIL(suite, "an index is out of range, and it reported no FERRY_ERROR_DATA");
    }
    if (!in_range && status == FERRY_ERROR_DATA) {
        return FERRY_OK;
    }
    TRY(status);
    status = compare(suite, &got, expected, variant);
    if (status == FERRY_OK || got.region.node_count > 1) {
        return status;
    }
    return sample_run_widened(&suite->zone, expected) ? compare(suite, &got, expected, variant)
                                                      : (ferry_status)FAIL_MEMORY(suite->error);
}

/* A group that holds a node that is wrong by itself shows nothing new, and would blame others. */
static ferry_status skip_if_node_is_wrong(suite *suite, const sample *group, variant variant) {
    for (size_t at = 0; at < group->region.node_count; at++) {
        sample alone;
        if (!sample_excerpt(&suite->zone, group, at, at + 1, false, &alone)) {
            return FAIL_MEMORY(suite->error);
        }
        ferry_status status = try_sample(suite, &alone, variant);
        if (status != FERRY_OK && status != CASE_SKIPPED) {
            return FAIL(suite->error, CASE_SKIPPED, "%s is wrong by itself",
                        group->region.nodes[at]->op);
        }
    }
    return FERRY_OK;
}

static ferry_status try_scene(suite *suite, scene *scene) {
    TRY(suite_ask(suite, &scene->whole.region));
    sample filled;
    if (!scene_fill(&suite->zone, scene, &filled)) {
        return FAIL_MEMORY(suite->error);
    }
    ferry_status status = try_sample(suite, &filled, scene->variant);
    if (status == FERRY_OK || status == CASE_SKIPPED) {
        return status;
    }
    ferry_error failure = *suite->error;
    if (scene->variant == VARIANT_QUEUED && run_pipeline_case(suite) == FERRY_ERROR_DEVICE) {
        return FAIL(suite->error, CASE_SKIPPED, "its queues are wrong for other work too");
    }
    TRY(scene->row_count > 1 ? skip_if_node_is_wrong(suite, &filled, scene->variant) : FERRY_OK);
    return CASE_FAIL(suite, "%s", failure.message);
}

/* ---- Listing them ---- */

typedef struct listing {
    suite *suite;
    const op_descriptor *op; /* NULL for a group */
    ferry_type type;
    ferry_error *error;
} listing;

static ferry_status offer(const listing *listing, const char *text, ferry_type type,
                          variant variant) {
    suite *suite = listing->suite;
    scene scene;
    ferry_error why;
    zone_release(&suite->zone);
    ferry_status status = scene_read(&suite->zone, &suite->set, text, type, variant, &scene, &why);
    if (status == FERRY_ERROR_MEMORY) {
        return FAIL_MEMORY(listing->error);
    }
    /* A row that cannot be read is reported once, in its plainest form. */
    bool plain = variant == VARIANT_PLAIN && type == listing->type;
    if (!plain && (status != FERRY_OK || (type != listing->type && !scene.takes_type))) {
        return FERRY_OK;
    }
    char name[sizeof suite->notice.name];
    (void)snprintf(name, sizeof name, "%s%s%s", text, plain ? "" : " / ",
                   type == listing->type ? variant_name(variant) : ferry_type_name(type));
    if (suite_begin(suite, listing->op ? listing->op->name : GROUPS, listing->op != NULL, name)) {
        /* A built-in row need not suit every type, but a custom op's must be read. */
        ferry_status unread = type == FERRY_F32 ? FERRY_ERROR_DEVICE : CASE_SKIPPED;
        suite_end(suite, status == FERRY_OK ? try_scene(suite, &scene)
                                            : FAIL(suite->error, unread, "%s", why.message));
    }
    return FERRY_OK;
}

/* The row between two exact ops, so that it reads and writes values that stay in the group. A row
 * that may lead an epilogue has only the second. */
static ferry_status offer_fused(const listing *listing, const char *row, bool first) {
    suite *suite = listing->suite;
    scene scene;
    zone_release(&suite->zone);
    bool leads =
        first && device_fuses(suite->device, FERRY_FUSION_EPILOGUE, listing->op, listing->type);
    if (suite->device->info.granularity == FERRY_GRANULARITY_NODE ||
        !(leads || listing->op->traits & OP_ELEMENTWISE) ||
        scene_read(&suite->zone, &suite->set, row, listing->type, VARIANT_PLAIN, &scene, NULL)) {
        return suite->zone.failed ? FAIL_MEMORY(listing->error) : FERRY_OK;
    }
    const op_case *alone = scene.rows[0];
    const ferry_shape *in = &alone->inputs[0].shape, *out = &alone->outputs[0].shape;
    ferry_type type = alone->outputs[0].type;
    const char *after = type == FERRY_BOOL ? "logical_not" : type == FERRY_C64 ? "copy" : "neg";
    const char *input = row + strcspn(row, " ");
    input += strspn(input, " ");
    int length = (int)strcspn(input, " ");
    char text[sizeof suite->notice.name];
    if (!leads && alone->node.input_count > 0 &&
        (shape_equal(in, out) || ferry_shape_count(in) < ferry_shape_count(out))) {
        (void)snprintf(text, sizeof text, "copy %.*s; %s $0%s; %s $1", length, input,
                       listing->op->name, input + length, after);
    } else {
        (void)snprintf(text, sizeof text, "%s; %s $0", row, after);
    }
    return offer(listing, text, listing->type, VARIANT_PLAIN);
}

static ferry_status offer_row(const listing *listing, const char *row, bool first) {
    static const ferry_type types[] = {FERRY_F16, FERRY_BF16, FERRY_F64};
    for (variant variant = VARIANT_PLAIN; variant < VARIANT_COUNT; variant++) {
        bool once = variant == VARIANT_EMPTY || variant == VARIANT_LONG || variant >= VARIANT_USED;
        TRY(first || !once ? offer(listing, row, listing->type, variant) : FERRY_OK);
    }
    uint32_t computed = listing->suite->device->info.computed_types;
    for (size_t at = 0; at < COUNT_OF(types); at++) {
        if (types[at] != listing->type && (!computed || type_is(types[at], computed))) {
            TRY(offer(listing, row, types[at], VARIANT_PLAIN));
        }
    }
    return offer_fused(listing, row, first);
}

static bool is_row_of(const char *row, const op_descriptor *op) {
    size_t length = strlen(op->name);
    return strncmp(row, op->name, length) == 0 && row[length] == ' ';
}

static ferry_status offer_custom_op(const listing *listing) {
    const ferry_custom_op *op = listing->op->custom;
    for (size_t at = 0; at < op->case_count; at++) {
        TRY(offer_row(listing, op->cases[at], at == 0));
    }
    suite *suite = listing->suite;
    if (op->case_count == 0 && suite_begin(suite, op->name, true, op->name)) {
        log_message(suite->user_hooks, FERRY_LOG_WARNING,
                    "the custom op '%s' has no `cases`, so it is not tested", op->name);
        suite_end(suite, FAIL(suite->error, CASE_SKIPPED, "it has no cases"));
    }
    return FERRY_OK;
}

static ferry_status offer_op(const listing *listing) {
    size_t count = 0;
    for (size_t at = 0; at < op_case_count(); at++) {
        if (is_row_of(op_case_row(at), listing->op)) {
            TRY(offer_row(listing, op_case_row(at), count++ == 0));
        }
    }
    for (size_t at = 0; at < COUNT_OF(long_rows); at++) {
        if (is_row_of(long_rows[at], listing->op)) {
            TRY(offer(listing, long_rows[at], listing->type, VARIANT_PLAIN));
        }
    }
    return FERRY_OK;
}

static ferry_status offer_groups(const listing *listing, const char *const *groups, size_t count) {
    static const variant variants[] = {VARIANT_PLAIN,    VARIANT_OFFSET,   VARIANT_STRIDED,
                                       VARIANT_REVERSED, VARIANT_IN_PLACE, VARIANT_USED};
    for (size_t group = 0; group < count; group++) {
        for (size_t at = 0; at < COUNT_OF(variants); at++) {
            TRY(offer(listing, groups[group], listing->type, variants[at]));
        }
    }
    return FERRY_OK;
}

ferry_status run_op_cases(suite *suite, ferry_error *error) {
    listing listing = {suite, NULL, suite_float_type(suite), error};
    for (size_t at = 0; (listing.op = op_table_at(&suite->set.registry.ops, at)); at++) {
        TRY(listing.op->custom ? offer_custom_op(&listing) : offer_op(&listing));
    }
    ferry_granularity granularity = suite->device->info.granularity;
    if (granularity != FERRY_GRANULARITY_NODE) {
        TRY(offer_groups(&listing, fused_groups, COUNT_OF(fused_groups)));
    }
    return granularity == FERRY_GRANULARITY_SEGMENT
               ? offer_groups(&listing, segments, COUNT_OF(segments))
               : FERRY_OK;
}
