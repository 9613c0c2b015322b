/* Mutations of good plans, each of which the verifier must reject. */
#include "executor/runner.h"
#include "executor/verify.h"
#include "tests/support/nets.h"
#include "tests/support/scratch.h"
#include "tests/support/script.h"
#include "tests/support/streamed_net.h"

#include <stdlib.h>

typedef struct tally {
    int copies, waits, overlaps, workspaces, repairs;
} tally;

static bool is_rejected(const ferry_executor *executor) {
    ferry_error error;
    return verify_plan(executor_plan(executor), &error) == FERRY_ERROR_INTERNAL;
}

/* The plan without one action. Those that waited for it wait for what it waited for. */
static entry_plan without_action(const entry_plan *entry, int32_t removed, zone *zone) {
    entry_plan mutant = *entry;
    memset(&mutant.actions, 0, sizeof mutant.actions);
    for (int32_t index = 0; (size_t)index < entry->actions.count; index++) {
        plan_action action = entry->actions.items[index];
        index_vector waits = {0};
        for (size_t at = 0; at < action.waits.count; at++) {
            int32_t target = action.waits.items[at];
            index_vector heirs = target == removed ? entry->actions.items[removed].waits
                                                   : (index_vector){&target, 1, 1};
            for (size_t heir = 0; heir < heirs.count; heir++) {
                ck_assert(
                    VECTOR_PUSH(zone, &waits, heirs.items[heir] - (heirs.items[heir] > removed)));
            }
        }
        action.waits = waits;
        action.joins_next &= index + 1 != removed;
        ck_assert(index == removed || VECTOR_PUSH(zone, &mutant.actions, action));
    }
    return mutant;
}

static void remove_each_copy(const ferry_executor *executor, entry_plan *entry, tally *tally) {
    const entry_plan original = *entry;
    for (int32_t index = 0; (size_t)index < original.actions.count; index++) {
        const plan_action *action = &original.actions.items[index];
        if (action_is_transfer(action) || action_is_mapping(action) ||
            action->kind == ACTION_READ) {
            zone zone = {0};
            *entry = without_action(&original, index, &zone);
            ck_assert_msg(is_rejected(executor), "the plan passes without copy %d", (int)index);
            *entry = original;
            zone_release(&zone);
            tally->copies++;
        }
    }
}

/* Whether action `first` has finished when `last` starts, by a plain search forwards. Both count
 * the actions of two steps. */
static bool precedes(const plan *plan, const entry_plan *entry, size_t first, size_t last) {
    size_t count = entry->actions.count;
    bool *follows = calloc(2 * count, sizeof *follows);
    ck_assert_ptr_nonnull(follows);
    follows[first] = true;
    bool host_knows = false;
    for (size_t time = first + 1; time <= last; time++) {
        const plan_action *action = &entry->actions.items[time % count];
        bool one_queue = !plan->devices->items[action->device].driver->create_event;
        for (size_t earlier = first; earlier < time; earlier++) {
            const plan_action *other = &entry->actions.items[earlier % count];
            bool awaited = false;
            for (size_t at = 0; at < action->waits.count && time - earlier <= count; at++) {
                awaited |= (size_t)action->waits.items[at] == earlier % count;
            }
            bool same_device = other->device == action->device;
            host_knows |=
                follows[earlier] && (!action_is_queued(plan, other) || (awaited && !same_device));
            follows[time] |= follows[earlier] && same_device &&
                             (awaited || one_queue || action_queue(other) == action_queue(action));
        }
        follows[time] |= host_knows;
    }
    bool result = follows[last];
    free(follows);
    return result;
}

static void remove_each_wait(const ferry_executor *executor, entry_plan *entry, tally *tally) {
    size_t count = entry->actions.count;
    for (size_t index = 0; index < count; index++) {
        index_vector *waits = &entry->actions.items[index].waits;
        for (size_t at = 0; at < waits->count; at++) {
            int32_t target = waits->items[at];
            waits->items[at] = waits->items[--waits->count];
            if (!precedes(executor_plan(executor), entry, (size_t)target,
                          index + ((size_t)target > index ? count : 0))) {
                ck_assert_msg(is_rejected(executor),
                              "the plan passes though %zu does not wait for %d", index,
                              (int)target);
                tally->waits++;
            }
            waits->items[waits->count++] = waits->items[at];
            waits->items[at] = target;
        }
    }
}

/* Moves a launch's result onto a tensor that the launch reads, but does not say it overwrites. */
static void overlap_each_launch(const ferry_executor *executor, entry_plan *entry, tally *tally) {
    for (size_t index = 0; index < entry->actions.count; index++) {
        const plan_action *action = &entry->actions.items[index];
        if (action->kind != ACTION_LAUNCH || action->accesses[0].written) {
            continue;
        }
        const plan_buffer *input = &entry->buffers.items[action->accesses[0].buffer];
        plan_buffer *output =
            &entry->buffers.items[action->accesses[action->access_count - 2].buffer];
        size_t offset = output->offset;
        if (input->size && output->size && offset != input->offset) {
            output->offset = input->offset;
            ck_assert_msg(is_rejected(executor), "the plan passes with %zu overwriting its input",
                          index);
            output->offset = offset;
            tally->overlaps++;
        }
    }
}

/* Makes each workspace too small, and moves it onto each binding and off the end of its block. */
static void spoil_each_workspace(const ferry_executor *executor, entry_plan *entry, tally *tally) {
    for (size_t index = 0; index < entry->actions.count; index++) {
        const plan_action *action = &entry->actions.items[index];
        plan_buffer *workspace =
            &entry->buffers.items[action->accesses[action->access_count - 1].buffer];
        const plan_buffer original = *workspace;
        if (action->kind != ACTION_LAUNCH || !original.size) {
            continue;
        }
        workspace->size--;
        ck_assert_msg(is_rejected(executor), "the plan passes with a short workspace for %zu",
                      index);
        *workspace = original;
        workspace->offset = executor_plan(executor)->block_sizes[original.memory];
        ck_assert(is_rejected(executor));
        for (size_t at = 0; at + 1 < action->access_count; at++) {
            const plan_buffer *binding = &entry->buffers.items[action->accesses[at].buffer];
            workspace->offset = binding->offset;
            ck_assert_msg(!binding->size || is_rejected(executor),
                          "the plan passes with the workspace of %zu on its binding %zu", index,
                          at);
        }
        *workspace = original;
        tally->workspaces++;
    }
}

/* Removes each repair, and sends it the wrong way. */
static void spoil_each_repair(const ferry_executor *executor, entry_plan *entry, tally *tally) {
    for (size_t index = 0; index < entry->residences.count; index++) {
        plan_residence *residence = &entry->residences.items[index];
        plan_repair *repairs = residence->repairs.items;
        for (size_t at = 0; at < residence->repairs.count; at++) {
            const plan_repair original = repairs[at];
            size_t after = (--residence->repairs.count - at) * sizeof original;
            memmove(&repairs[at], &repairs[at + 1], after);
            ck_assert_msg(is_rejected(executor), "the plan passes without repair %zu of %zu", at,
                          index);
            memmove(&repairs[at + 1], &repairs[at], after);
            residence->repairs.count++;
            repairs[at] =
                (plan_repair){original.target, original.source, original.to, original.from};
            ck_assert(is_rejected(executor));
            repairs[at] = original;
            tally->repairs++;
        }
    }
}

static void mutate(ferry_executor *executor, tally *tally) {
    for (size_t at = 0; at < executor_plan(executor)->entries.count; at++) {
        entry_plan *entry = &executor_plan(executor)->entries.items[at];
        remove_each_copy(executor, entry, tally);
        remove_each_wait(executor, entry, tally);
        overlap_each_launch(executor, entry, tally);
        spoil_each_workspace(executor, entry, tally);
        spoil_each_repair(executor, entry, tally);
    }
    ck_assert(!is_rejected(executor));
}

START_TEST(no_copy_or_wait_can_be_removed) {
    tally tally = {0};
    for (uint64_t seed = 0; seed < 12; seed++) {
        scripted run;
        scripted_compile(&run, seed, seed % 2, &setups[_i]);
        mutate(run.executor, &tally);
        scripted_destroy(&run);
    }
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor =
        compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum,softmax"));
    mutate(executor, &tally);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert(tally.copies >= 40 && tally.waits >= 10 && tally.overlaps >= 20);
    ck_assert(tally.repairs >= 10 || setup_shares(&setups[_i], 0));
    ck_assert(tally.workspaces >= 5 || !strstr(setups[_i].options, "segment"));
}
END_TEST

START_TEST(a_late_update_cannot_be_overtaken) {
    ferry_program *program = net_create(&wide_model, FERRY_ADAM, NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(
        program, FERRY_OPTIONS(.devices = "simnpu", .black_list = "adam", .plan_only = true), "",
        &executor, &error));
    entry_plan *entry = executor_plan(executor)->entries.items;
    ck_assert(entry->overlaps);
    tally tally = {0};
    remove_each_copy(executor, entry, &tally);
    remove_each_wait(executor, entry, &tally);
    plan_action *last_upload = NULL;
    for (size_t at = 0; at < entry->actions.count; at++) {
        plan_action *action = &entry->actions.items[at];
        action->late ^= true;
        ck_assert_msg(is_rejected(executor), "the plan passes with %zu in the other step", at);
        action->late ^= true;
        last_upload = action->kind == ACTION_UPLOAD ? action : last_upload;
    }
    /* Alone, such a step is right. But the next would read the first layer's old weights. */
    ck_assert(last_upload);
    last_upload->late = true;
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL, "overtakes");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* Each chunk's action is removed, and each of its buffers moved to the next chunk or the last. */
START_TEST(no_chunk_can_be_lost_or_mistaken_for_another) {
    builtin model = wide_model;
    model.sizes = (model_sizes){.classes = 10, .width = 512, .blocks = 1};
    ferry_program *program = net_create(&model, FERRY_ADAM, NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(
        program, FERRY_OPTIONS(.devices = "simnpu", .black_list = "adam", .plan_only = true), "",
        &executor, &error));
    entry_plan *entry = executor_plan(executor)->entries.items;
    const entry_plan original = *entry;
    int chunks = 0;
    for (int32_t index = 0; (size_t)index < original.actions.count; index++) {
        const plan_action *action = &original.actions.items[index];
        if (!action->chunks) {
            continue;
        }
        zone zone = {0};
        *entry = without_action(&original, index, &zone);
        ck_assert_msg(is_rejected(executor), "the plan passes without action %d", (int)index);
        *entry = original;
        zone_release(&zone);
        for (size_t at = 0; at < action->access_count; at++) {
            plan_buffer *buffer = &entry->buffers.items[action->accesses[at].buffer];
            const plan_buffer right = *buffer;
            if (right.size == sizeof(float[256][512])) {
                buffer->first = right.size - right.first;
                ck_assert(is_rejected(executor));
                buffer->offset = right.offset - right.first + buffer->first;
                ck_assert_msg(is_rejected(executor), "%d passes with another chunk", (int)index);
                *buffer = right;
                chunks++;
            }
        }
    }
    /* Two chunks, in each of the copies' two ends and of Adam's seven tensors. */
    ck_assert_int_eq(chunks, (intmax_t)2 * (2 + 7 + 2));
    ck_assert(!is_rejected(executor));
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(no_read_of_a_streamed_constant_can_be_removed) {
    tally tally = {0};
    ferry_program *program = streamed_net_create(4, NULL);
    ferry_memory_limit limit = {setup_shares(&setups[_i], 0) ? "cpu" : setups[_i].first,
                                STREAMED_TABLE_SIZE + 6 * STREAMED_LAYER_SIZE};
    ferry_executor *executor =
        compile_on(program, &setups[_i],
                   FERRY_OPTIONS(PINS({"matmul_*", setups[_i].first}, {"gather", "cpu"}),
                                 .memory_limits = &limit, .memory_limit_count = 1));
    ck_assert_uint_gt(ferry_executor_report(executor, "train")->streamed, 0);
    mutate(executor, &tally);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static bool uploads_state(const entry_plan *entry, const plan_action *action) {
    return action->kind == ACTION_UPLOAD &&
           entry->buffers.items[action->accesses[1].buffer].variable >= 0;
}

static const ferry_driver *real_driver;
static bool forgets; /* the upload that is being issued */

static ferry_status forget_state(void *context, const observed_action *observed,
                                 ferry_error *error) {
    (void)context, (void)error;
    forgets = !observed->issued && uploads_state(observed->entry, observed->action);
    return FERRY_OK;
}

static ferry_status upload_all_but_state(ferry_device *device, const ferry_binding *to,
                                         const void *from, ferry_error *error) {
    return forgets ? FERRY_OK : real_driver->upload(device, to, from, error);
}

/* The fault of PaddlePaddle's report: nothing copies the parameters back after the optimizer. */
START_TEST(the_reported_fault_is_caught_twice) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor =
        compile_on(program, &setups[_i], FERRY_OPTIONS(.black_list = "momentum"));
    entry_plan *entry = &executor_plan(executor)->entries.items[0];
    const entry_plan original = *entry;
    zone zone = {0};
    for (size_t index = original.actions.count; index-- > 0;) {
        if (uploads_state(&original, &original.actions.items[index])) {
            *entry = without_action(entry, (int32_t)index, &zone);
        }
    }
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL,
                 "when the step ends, simnpu should hold");
    *entry = original;
    zone_release(&zone);

    /* The executor runs with those uploads skipped, which the verifier has not seen. */
    device *npu = executor_plan(executor)->devices->items;
    real_driver = npu->driver;
    executor_observe(executor, (step_observer){forget_state, NULL, false});
    ferry_driver forgetful = *real_driver;
    forgetful.upload = upload_all_but_state;
    npu->driver = &forgetful;
    float loss = net_step(executor, 0);
    ASSERT_FAILS(net_try_step(executor, 1, &loss, &error), FERRY_ERROR_DEVICE, "a stale read");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(false_claims_about_state_are_rejected) {
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor = compile_for(program, "simnpu,cpu", NULL, "momentum");
    plan_residence *residence = &executor_plan(executor)->entries.items[0].residences.items[0];
    const plan_residence original = *residence;
    residence->holds = device_bit(residence->updater);
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL,
                 "the next step would not find");
    residence->needs = residence->holds;
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL,
                 "simnpu should hold 'fc1.weight'");
    *residence = original;
    residence->after = residence->before;
    residence->updater = -1;
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL, "is lost");
    *residence = original;
    executor_plan(executor)->variables.items[1].offsets[0] =
        executor_plan(executor)->variables.items[0].offsets[0];
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL, "overlaps");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_converted_copy_cannot_go_stale) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "read");
    ferry_output(ferry_tanh(scalar_parameter(entry, "w", 1)), "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = "simnpu", .precision = FERRY_PRECISION_F16),
                           "simnpu.type=f16", &executor, &error));
    tally tally = {0};
    mutate(executor, &tally);
    ck_assert_int_eq(tally.repairs, 2); /* the conversion and the upload */
    executor_plan(executor)->variables.items[0].half = 0;
    ASSERT_FAILS(verify_plan(executor_plan(executor), &error), FERRY_ERROR_INTERNAL, "stale");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    add_setup_test(tests, no_read_of_a_streamed_constant_can_be_removed);
    tcase_add_test(tests, a_late_update_cannot_be_overtaken);
    tcase_add_test(tests, no_chunk_can_be_lost_or_mistaken_for_another);
    tcase_add_test(tests, a_converted_copy_cannot_go_stale);
    add_setup_test(tests, no_copy_or_wait_can_be_removed);
    tcase_add_loop_test(tests, the_reported_fault_is_caught_twice, 0, 6);
    tcase_add_test(tests, false_claims_about_state_are_rejected);
}
