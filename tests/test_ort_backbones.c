/* Random int8 backbones on ONNX Runtime's providers. ORT_LIBRARY names a runtime, for its CPU
 * provider, and QNN_LIBRARY Qualcomm's provider; `make test-ort` and `make test-qnn` install them.
 */
#include "tests/support/quantized_nets.h"
#include "tests/support/scratch.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A provider may round to the next level, which moves these nets' losses by thousandths. */
#define TOLERANCE 0.02F

static ferry_executor *compile_on_provider(const quantized_net *net) {
    const char *qnn = getenv("QNN_LIBRARY");
    char text[1024];
    (void)snprintf(text, sizeof text,
                   qnn ? "ort.provider_library=%s" : "ort.provider=cpu ort.library=%s",
                   qnn ? qnn : getenv("ORT_LIBRARY"));
    return compile_for(net->program, "ort,cpu", text, NULL);
}

static float step_both(const quantized_net *net, ferry_executor *executor, ferry_executor *cpu,
                       int turn) {
    float expected = quantized_net_step(net, cpu, turn);
    ck_assert_float_eq_tol(quantized_net_step(net, executor, turn), expected, TOLERANCE);
    return expected;
}

START_TEST(a_backbone_is_one_graph) {
    setenv("XDG_CACHE_HOME", scratch_path("."), 1);
    unsigned obstacles = _i % 4 == 3 ? NET_FLOAT_OP : 0;
    quantized_net net = quantized_net_create((uint64_t)_i, obstacles);
    ferry_executor *executor = compile_on_provider(&net);
    ferry_executor *cpu = compile_for(net.program, "cpu", NULL, NULL);
    share share = quantized_share(executor, "ort");
    ck_assert_int_eq(share.elsewhere, 0);
    ck_assert_int_le(share.launches, obstacles ? 2 : 1);
    for (int turn = 0; turn < 3; turn++) {
        (void)step_both(&net, executor, cpu, turn);
    }
    ferry_executor_destroy(cpu);
    ferry_executor_destroy(executor);
    ferry_program_destroy(net.program);
}
END_TEST

/* The old graph is on disk by then, and only its weights differ from the new one's. */
START_TEST(a_weight_that_is_written_is_baked_again) {
    setenv("XDG_CACHE_HOME", scratch_path("."), 1);
    quantized_net net = quantized_net_create(0, 0);
    ferry_executor *first = compile_on_provider(&net), *second = compile_on_provider(&net);
    ferry_executor *cpu = compile_for(net.program, "cpu", NULL, NULL);
    for (int turn = 0; turn < 6; turn++) {
        quantized_net_rewrite(&net, cpu, turn);
        quantized_net_rewrite(&net, second, turn);
    }
    float written = step_both(&net, second, cpu, 0);
    ck_assert_float_gt(fabsf(quantized_net_step(&net, first, 0) - written), 3 * TOLERANCE);
    ferry_executor_destroy(cpu);
    ferry_executor_destroy(first);
    ferry_executor_destroy(second);
    ferry_program_destroy(net.program);
}
END_TEST

void add_tests(TCase *tests) {
    if (!getenv("ORT_LIBRARY") && !getenv("QNN_LIBRARY")) {
        (void)puts("Skipped: the tests that need ONNX Runtime. `make test-ort` runs them.");
        (void)fflush(stdout);
        return;
    }
    scratch_use(tests);
    tcase_add_loop_test(tests, a_backbone_is_one_graph, 0, getenv("QNN_LIBRARY") ? 8 : 32);
    tcase_add_test(tests, a_weight_that_is_written_is_baked_again);
}
