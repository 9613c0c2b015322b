/* Folding, common subexpressions, dead code, fusion, segments and the arena. */
#include "memcpy/arena.h"
#include "tests/support/script.h"

#include <float.h>
#include <stdio.h>

static ferry_program *program;
static ferry_entry *entry;
static ferry_executor *executor;

static void begin(void) {
    program = ferry_program_create(0, NULL);
    entry = ferry_entry_create(program, "run");
    executor = NULL;
}

static void end(void) {
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static const ferry_report *recompile(ferry_options options, const char *device_options) {
    ferry_executor_destroy(executor);
    ASSERT_OK(compile_with(program, options, device_options, &executor, &error));
    return ferry_executor_report(executor, "run");
}

static ferry_value causal_mask(void) {
    ferry_value mask = ferry_full(entry, FERRY_F32, FERRY_SHAPE(10, 10), -FLT_MAX);
    ferry_value cond = ferry_arange(entry, FERRY_I64, 10);
    ferry_value next = ferry_view(ferry_add(cond, ferry_scalar(cond, 1)), FERRY_SHAPE(10, 1));
    return ferry_masked_fill_(mask, ferry_less(cond, next), 0);
}

static void assert_mask(void) {
    float mask[100];
    ASSERT_OK(
        ferry_run(executor, "run", NULL, 0, &(ferry_fetch){"mask", mask, sizeof mask}, 1, &error));
    for (int at = 0; at < 100; at++) {
        ck_assert_float_eq(mask[at], at % 10 <= at / 10 ? 0 : -FLT_MAX);
    }
}

START_TEST(the_mask_is_right_on_every_device) {
    ferry_output(causal_mask(), "mask");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.no_folding = true, .strict = true));
    assert_mask();
}
END_TEST

START_TEST(the_mask_is_one_launch_with_no_temporary) {
    static const char *const modes[] = {"", "simnpu.mode=fused", "simnpu.mode=segment"};
    ferry_output(causal_mask(), "mask");
    const ferry_report *report =
        recompile(FERRY_OPTIONS(.devices = _i ? "simnpu" : "cpu", .no_folding = true), modes[_i]);
    assert_mask();
    ck_assert_uint_eq(list_length(report->regions), 1);
    ck_assert_uint_eq(list_length(report->ops), 5);
    /* Two vectors of ten i64, each rounded up to 128 bytes, and the result itself. A segment is
     * not fused, so it stores the values between its nodes too. */
    size_t workspace = strstr(modes[_i], "segment") ? 832 : 256;
    ck_assert_uint_le(report->regions[0]->workspace_size, workspace);
    ck_assert_uint_le(report->memories[0]->activation_size, workspace + 448);
    ck_assert_uint_eq(
        list_length(recompile(FERRY_OPTIONS(.no_folding = true, .no_fusion = true), "")->regions),
        5);
}
END_TEST

START_TEST(a_step_does_not_compute_the_mask_again) {
    ferry_value scores =
        ferry_state(entry, "scores", FERRY_F32, FERRY_SHAPE(10, 10), FERRY_FILLED(0));
    ferry_output(ferry_add(scores, causal_mask()), "mask");
    const ferry_report *report = recompile(FERRY_OPTIONS(.devices = "simnpu"), "");
    ck_assert_uint_eq(list_length(report->ops), 1);
    ck_assert_uint_eq(report->traffic.internal, 0);
    assert_mask();
}
END_TEST

START_TEST(heavy_work_on_constants_is_left_to_the_tuned_kernels) {
    ferry_value ones = ferry_full(entry, FERRY_F32, FERRY_SHAPE(1024, 1024), 1);
    ferry_output(ferry_max(ferry_matmul(ones, ones), FERRY_ALL_AXES, false), "y");
    ck_assert_uint_eq(list_length(recompile(FERRY_OPTIONS(.devices = "cpu"), "")->ops), 3);
}
END_TEST

START_TEST(twins_merge_unless_placed_apart_and_dead_code_goes) {
    ferry_value x = scalar_parameter(entry, "x", 2);
    ferry_value first = ferry_abs(ferry_name(ferry_neg(x), "first"));
    ferry_value second = ferry_abs(ferry_name(ferry_neg(x), "second"));
    ferry_name(ferry_exp(x), "dead");
    ferry_output(ferry_add(ferry_leaky_relu(first, 0.1), ferry_leaky_relu(second, 0.2)), "y");
    ck_assert_uint_eq(list_length(recompile(FERRY_OPTIONS(.devices = "simnpu"), "")->ops), 5);
    ck_assert_float_eq(run_entry(executor, "run", "y"), 4);
    const ferry_report *report =
        recompile(FERRY_OPTIONS(.devices = "simnpu", PINS({"second", "cpu"}, {"dead", "cpu"})), "");
    ck_assert_uint_eq(list_length(report->ops), 7);
}
END_TEST

START_TEST(a_chain_fuses_with_its_broadcasts_and_works_in_place) {
    ferry_value x = ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(256, 256), FERRY_FILLED(1));
    ferry_value row =
        ferry_neg(ferry_state(entry, "row", FERRY_F32, FERRY_SHAPE(256), FERRY_FILLED(-2)));
    ferry_value kept = ferry_relu(ferry_add(ferry_matmul(x, x), row));
    ferry_output(ferry_max(ferry_abs(ferry_mul(kept, row)), FERRY_ALL_AXES, false), "y");
    for (int unfused = 0; unfused < 2; unfused++) {
        const ferry_report *report =
            recompile(FERRY_OPTIONS(.devices = "cpu", .no_fusion = unfused), "");
        ck_assert_uint_eq(list_length(report->regions), unfused ? 7 : 2);
        ck_assert_float_eq(run_entry(executor, "run", "y"), 516);
        size_t workspace =
            report->regions[op_named(executor, "run", "matmul")->region]->workspace_size;
        ck_assert_uint_lt(report->memories[0]->activation_size,
                          workspace + sizeof(float[258][256]));
    }
}
END_TEST

START_TEST(an_activation_and_its_gradient_follow_their_layers) {
    ferry_value x = ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(2, 3, 9, 9), FERRY_NORMAL(0, 1));
    ferry_window window = FERRY_WINDOW(.size = FERRY_SHAPE(3));
    x = ferry_conv_layer(x, "first", 4, &window, true);
    x = ferry_relu(ferry_batch_norm_layer(x, "norm", true));
    ferry_value y = ferry_conv_layer(x, "second", 4, &window, false);
    ferry_value loss = ferry_mean(y, FERRY_ALL_AXES, false);
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_output(loss, "loss");
    ferry_minimize(loss, &sgd);
    float losses[2];
    for (int unfused = 0; unfused < 2; unfused++) {
        recompile(FERRY_OPTIONS(.devices = "cpu", .no_fusion = unfused), "");
        ck_assert_int_eq(op_named(executor, "run", "norm/batch_norm")->region ==
                             op_named(executor, "run", "relu")->region,
                         !unfused);
        ck_assert_int_eq(op_named(executor, "run", "second/conv_grad/conv_input_grad")->region ==
                             op_named(executor, "run", "relu_grad/relu_grad")->region,
                         !unfused);
        run_entry(executor, "run", "loss");
        losses[unfused] = run_entry(executor, "run", "loss");
    }
    ck_assert_float_eq(losses[0], losses[1]);
}
END_TEST

/* Trains a 512 x 512 weight for three steps, and gives the last loss. */
static float train_square(bool unfused, double clip_norm, bool squared) {
    end();
    begin();
    ferry_shape shape = FERRY_SHAPE(512, 512);
    ferry_value w = ferry_parameter(entry, "w", FERRY_F32, shape, FERRY_NORMAL(0, 0.1));
    ferry_value x = ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(8, 512), FERRY_NORMAL(0, 1));
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.01);
    adam.clip_norm = clip_norm;
    ferry_value loss = ferry_mean(ferry_abs(ferry_linear(x, w, FERRY_NONE)), FERRY_ALL_AXES, false);
    ferry_output(loss, "loss");
    if (squared) {
        ferry_value gradient = ferry_matmul(w, w);
        ferry_apply_gradients(&w, &gradient, 1, &adam);
    } else {
        ferry_minimize(loss, &adam);
    }
    recompile(FERRY_OPTIONS(.devices = "cpu", .no_fusion = unfused, .threads = 2), "");
    run_entry(executor, "run", "loss");
    run_entry(executor, "run", "loss");
    return run_entry(executor, "run", "loss");
}

/* Clipping needs the whole gradient first, and a product of the weight needs the whole old weight.
 */
START_TEST(a_gradient_is_not_stored_where_its_update_can_take_it_in_parts) {
    double clip_norm = _i == 1 ? 0.001 : 0;
    float expected = train_square(true, clip_norm, _i == 2);
    ck_assert_float_eq(train_square(false, clip_norm, _i == 2), expected);
    size_t arena = ferry_executor_report(executor, "run")->memories[0]->activation_size;
    ck_assert_int_eq(arena < sizeof(float[512][512]) / 2, _i == 0);
}
END_TEST

START_TEST(fetching_a_strided_view_gives_its_elements_in_order) {
    ferry_value x = ferry_state(entry, "x", FERRY_F32, FERRY_SHAPE(2, 3),
                                FERRY_DATA(((float[]){1, 2, 3, 4, 5, 6})));
    ferry_output(ferry_transpose(ferry_neg(x), 0, 1), "all");
    ferry_output(ferry_slice(ferry_abs(x), 1, 2, 0, -2), "part");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.threads = 1));
    float got[8];
    ASSERT_OK(ferry_run(executor, "run", NULL, 0,
                        (ferry_fetch[]){{"all", got, 24}, {"part", &got[6], 8}}, 2, &error));
    ASSERT_FLOATS(got, -1, -4, -2, -5, -3, -6, 3, 6);
    ck_assert_uint_eq(ferry_executor_report(executor, "run")->traffic.fetch,
                      unless_shared(&setups[_i], sizeof got));
}
END_TEST

START_TEST(only_the_part_of_a_feed_that_is_read_crosses) {
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(1000));
    ferry_output(ferry_sum(ferry_slice(x, 0, 1, 9, 2), FERRY_ALL_AXES, false), "y");
    executor = compile_on(program, &setups[_i], FERRY_OPTIONS(.threads = 1));
    float numbers[1000] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    float y = 0;
    ASSERT_OK(ferry_run(executor, "run", &(ferry_feed){"x", numbers, sizeof numbers}, 1,
                        &(ferry_fetch){"y", &y, sizeof y}, 1, &error));
    const ferry_traffic *traffic = &ferry_executor_report(executor, "run")->traffic;
    ck_assert(y == 20 && traffic->feed == unless_shared(&setups[_i], 16) && traffic->internal == 0);
}
END_TEST

/* No order can do with fewer segments than the longest path has, so matching that is the least. */
START_TEST(a_graph_compiler_gets_the_fewest_segments) {
    enum {
        NODES = 40
    };
    dice dice = {.seed = (uint64_t)_i};
    ferry_value values[NODES] = {scalar_parameter(entry, "x", 1)};
    bool on_device[NODES] = {false};
    size_t depths[NODES] = {0};
    size_t deepest = 0;
    for (int at = 1; at < NODES; at++) {
        int inputs[] = {roll(&dice, at), at - 1 - roll(&dice, at < 6 ? at : 6)};
        on_device[at] = roll(&dice, 3);
        values[at] =
            (on_device[at] ? ferry_maximum : ferry_minimum)(values[inputs[0]], values[inputs[1]]);
        for (int input = 0; input < 2; input++) {
            size_t depth = depths[inputs[input]] + (on_device[at] && !on_device[inputs[input]]);
            depths[at] = depth > depths[at] ? depth : depths[at];
        }
        deepest = depths[at] > deepest ? depths[at] : deepest;
        char name[16];
        (void)snprintf(name, sizeof name, "y%d", at);
        ferry_output(values[at], name);
    }
    const ferry_report *report = recompile(
        FERRY_OPTIONS(.devices = "simnpu", .black_list = "minimum"), "simnpu.mode=segment");
    size_t segments = 0;
    for (const ferry_region_report *const *region = report->regions; *region; region++) {
        segments += strcmp((*region)->device, "simnpu") == 0;
    }
    ck_assert_uint_eq(segments, deepest);
}
END_TEST

START_TEST(blocks_that_are_alive_together_share_no_bytes) {
    arena_block blocks[300];
    size_t live[100] = {0};
    dice dice = {.seed = (uint64_t)_i};
    for (int32_t at = 0; (size_t)at < COUNT_OF(blocks); at++) {
        size_t first = (size_t)roll(&dice, 70);
        blocks[at] = (arena_block){first, first + (size_t)roll(&dice, 30),
                                   (size_t)64 << roll(&dice, 6), at, 0};
        for (size_t time = first; time <= blocks[at].last; time++) {
            live[time] += blocks[at].size;
        }
    }
    zone scratch = {0};
    size_t size = 0;
    ck_assert(arena_pack(blocks, COUNT_OF(blocks), (arena_bounds){0}, &scratch, &size));
    zone_release(&scratch);
    bool apart = true;
    size_t peak = 0;
    for (const arena_block *a = blocks; a < blocks + COUNT_OF(blocks); a++) {
        for (const arena_block *b = blocks; b < a; b++) {
            apart &= a->last < b->first || b->last < a->first || a->offset + a->size <= b->offset ||
                     b->offset + b->size <= a->offset;
        }
        apart &= a->offset + a->size <= size;
        peak = live[a->first] > peak ? live[a->first] : peak;
    }
    ck_assert(apart);
    ck_assert_uint_le(size, peak + peak / 5);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, begin, end);
    add_setup_test(tests, the_mask_is_right_on_every_device);
    tcase_add_loop_test(tests, the_mask_is_one_launch_with_no_temporary, 0, 3);
    tcase_add_test(tests, a_step_does_not_compute_the_mask_again);
    tcase_add_test(tests, heavy_work_on_constants_is_left_to_the_tuned_kernels);
    tcase_add_test(tests, twins_merge_unless_placed_apart_and_dead_code_goes);
    tcase_add_test(tests, a_chain_fuses_with_its_broadcasts_and_works_in_place);
    tcase_add_loop_test(tests, a_gradient_is_not_stored_where_its_update_can_take_it_in_parts, 0,
                        3);
    tcase_add_test(tests, an_activation_and_its_gradient_follow_their_layers);
    add_setup_test(tests, fetching_a_strided_view_gives_its_elements_in_order);
    add_setup_test(tests, only_the_part_of_a_feed_that_is_read_crosses);
    tcase_add_loop_test(tests, a_graph_compiler_gets_the_fewest_segments, 0, 20);
    tcase_add_loop_test(tests, blocks_that_are_alive_together_share_no_bytes, 0, 5);
}
