/* Random int8 backbones on simnpu with the limits of an NPU for inference, against the CPU's bits.
 */
#include "tests/support/quantized_nets.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const manners[] = {
    "simnpu.schedule=lazy", "simnpu.schedule=eager simnpu.align=64",
    "simnpu.schedule=random:1 simnpu.dense=1", "simnpu.unified=1"};

/* RANDOM_PROGRAMS in the environment asks for a longer search. */
static uint64_t seed_count(void) {
    const char *given = getenv("RANDOM_PROGRAMS");
    return given ? strtoull(given, NULL, 10) : 24;
}

static ferry_executor *compile_for_inference(const quantized_net *net, int manner,
                                             const char *black_list) {
    char options[128];
    (void)snprintf(options, sizeof options, "simnpu.mode=inference %s", manners[manner]);
    return compile_for(net->program, "simnpu,cpu", options, black_list);
}

/* The user writes a baked weight on the way. It ends the net and the executor. */
static void assert_trains_as_on_the_cpu(const quantized_net *net, ferry_executor *executor) {
    ferry_executor *cpu = compile_for(net->program, "cpu", NULL, NULL);
    for (int turn = 0; turn < 5; turn++) {
        if (turn == (int)(net->dice.seed % 4)) {
            quantized_net_rewrite(net, cpu, turn);
            quantized_net_rewrite(net, executor, turn);
        }
        float got = quantized_net_step(net, executor, turn),
              expected = quantized_net_step(net, cpu, turn);
        ck_assert_msg(got == expected, "seed %d, step %d: the loss is %.9g, not %.9g",
                      (int)net->dice.seed, turn, got, expected);
    }
    assert_same_state(executor, cpu);
    ferry_executor_destroy(cpu);
    ferry_executor_destroy(executor);
    ferry_program_destroy(net->program);
}

START_TEST(a_backbone_is_one_graph_and_only_its_ends_cross) {
    for (uint64_t seed = 0; seed < seed_count(); seed++) {
        quantized_net net = quantized_net_create((uint64_t)_i * 1000000 + seed, 0);
        ferry_executor *executor = compile_for_inference(&net, _i, NULL);
        share share = quantized_share(executor, "simnpu");
        ck_assert_msg(share.ops >= 3 && !share.elsewhere && share.launches == 1,
                      "seed %d: %d ops in %d launches, and %d elsewhere", (int)net.dice.seed,
                      share.ops, share.launches, share.elsewhere);
        ck_assert_uint_eq(ferry_executor_report(executor, "train")->memories[0]->state_size, 0);
        for (int turn = 0; turn < 2; turn++) {
            (void)quantized_net_step(&net, executor, turn);
            ferry_traffic traffic;
            uint64_t repairs = 0;
            ferry_executor_traffic(executor, &traffic, &repairs);
            ck_assert_uint_eq(traffic.feed + traffic.fetch + traffic.internal + repairs,
                              strstr(manners[_i], "unified") ? 0
                                                             : net.image_count + net.feature_count);
        }
        ferry_executor_destroy(executor);
        assert_trains_as_on_the_cpu(&net, compile_for_inference(&net, _i, NULL));
    }
}
END_TEST

START_TEST(all_else_falls_back) {
    static const char *const black_lists[] = {NULL, "quantized_add", NULL, "quantized_conv",
                                              "copy,quantized_mean"};
    for (uint64_t seed = 0; seed < seed_count(); seed++) {
        unsigned obstacles = seed % NET_OBSTACLES;
        quantized_net net = quantized_net_create((uint64_t)_i * 1000000 + seed, obstacles);
        const char *black_list = black_lists[seed % COUNT_OF(black_lists)];
        ferry_executor *executor = compile_for_inference(&net, _i, black_list);
        for (const ferry_op_report *const *op = ferry_executor_report(executor, "train")->ops; *op;
             op++) {
            ck_assert_msg(strcmp((*op)->device, "cpu") == 0 ||
                              strstr((*op)->op, "quantized_") == (*op)->op ||
                              strcmp((*op)->op, "copy") == 0,
                          "simnpu runs %s", (*op)->op);
        }
        share share = quantized_share(executor, "simnpu");
        ck_assert(!(obstacles & NET_LIVE_WEIGHT) || share.elsewhere > 0);
        ck_assert(obstacles & NET_TRAINED_STEM || share.ops > 0);
        assert_trains_as_on_the_cpu(&net, executor);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_backbone_is_one_graph_and_only_its_ends_cross, 0,
                        COUNT_OF(manners));
    tcase_add_loop_test(tests, all_else_falls_back, 0, COUNT_OF(manners));
}
