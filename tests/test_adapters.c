/* Adapters through the C calls: on a model in C and on an imported one, and when things fail. */
#include "formats/lora/peft.h"
#include "tests/support/small_run.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first layer's name is the end of the second's, so no list of PEFT's names it alone. */
static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)entry, (void)training;
    ferry_value x = ferry_tanh(ferry_dense(inputs[0], "fc", 64));
    return ferry_dense(ferry_tanh(ferry_dense(x, "block.fc", 4)), "head", 2);
}

static const ferry_model_input input = {"x", FERRY_F32, {1, {3}}, 0, 1};
static const ferry_model model = {sizeof model, "net", &input, 1, .apply = apply};

static ferry_status create(ferry_lora lora, const ferry_hooks *hooks, ferry_trainer **trainer,
                           ferry_error *error) {
    return ferry_trainer_create(&FERRY_TRAINING(.model = &model, .batch = 4, .lora = &lora),
                                &ON_CPU, hooks, trainer, error);
}

static ferry_trainer *trained(ferry_lora lora, int64_t steps) {
    ferry_trainer *trainer = NULL;
    ASSERT_OK(create(lora, NULL, &trainer, &error));
    ASSERT_OK(run_to(trainer, steps, NULL, &error));
    return trainer;
}

static float first_of_up(ferry_trainer *trainer) {
    float up[64 * 2];
    ASSERT_OK(ferry_read_state(ferry_trainer_executor(trainer), "fc.lora_B.weight", up, sizeof up,
                               &error));
    return up[0];
}

START_TEST(every_layer_but_the_last_gets_one) {
    ferry_trainer *trainer = trained(FERRY_LORA(.rank = 2), 0);
    const ferry_adapter *second = ferry_trainer_adapter(trainer, 1);
    ck_assert_str_eq(second->layer, "block.fc");
    ck_assert(second->inputs == 64 && second->outputs == 4 && second->scale == 2);
    ck_assert(!ferry_trainer_adapter(trainer, 2) && first_of_up(trainer) == 0);
    const ferry_state_info *state = NULL;
    for (size_t at = 0; (state = ferry_executor_state(ferry_trainer_executor(trainer), at)); at++) {
        ck_assert(state->trained ==
                  (state->role == FERRY_ROLE_PARAMETER && strstr(state->name, ".lora_")));
    }
    ASSERT_FAILS(ferry_adapters_check(trainer, NULL, scratch_path("a.gguf"), &error),
                 FERRY_ERROR_ARGUMENT, "language model");
    ferry_trainer_destroy(trainer);
    ASSERT_FAILS(create(FERRY_LORA(.alpha = 1), NULL, &trainer, &error), FERRY_ERROR_ARGUMENT,
                 "rank");
    ASSERT_FAILS(create(FERRY_LORA(.rank = 1, .alpha = NAN), NULL, &trainer, &error),
                 FERRY_ERROR_ARGUMENT, "alpha");
}
END_TEST

START_TEST(a_failed_save_leaves_the_old_adapters) {
    const char *folder = scratch_path("out");
    ferry_trainer *old = trained(FERRY_LORA(.rank = 2), 3);
    ferry_trainer *other = trained(FERRY_LORA(.rank = 2, .alpha = _i ? 1 : 0), 5);
    ASSERT_OK(ferry_adapters_save(old, NULL, folder, &error));
    contents config = read_contents(scratch_path("out/" PEFT_CONFIG));
    contents weights = read_contents(scratch_path("out/" PEFT_WEIGHTS));

    struct rlimit usual;
    ck_assert(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){weights.size - 1, usual.rlim_max});
    ferry_status over_old = ferry_adapters_save(other, NULL, folder, NULL);
    ferry_status fresh = ferry_adapters_save(other, NULL, scratch_path("new"), NULL);
    (void)setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert(over_old == FERRY_ERROR_FILE && fresh == FERRY_ERROR_FILE && scratch_count() == 1);

    float ruined[2 * 3] = {NAN};
    ASSERT_OK(ferry_write_state(ferry_trainer_executor(other), "fc.lora_A.weight", ruined,
                                sizeof ruined, &error));
    ASSERT_FAILS(ferry_adapters_save(other, NULL, folder, &error), FERRY_ERROR_DATA, "fc.lora_A");
    ck_assert(file_holds(scratch_path("out/" PEFT_CONFIG), config));
    ck_assert(file_holds(scratch_path("out/" PEFT_WEIGHTS), weights));

    /* As a crash between the renames leaves it. */
    ck_assert(
        !rename(scratch_path("out/" PEFT_CONFIG), scratch_path("out/" PEFT_CONFIG PEFT_STAGED)));
    ferry_trainer_destroy(other);
    ASSERT_FAILS(create(FERRY_LORA(.folder = folder), NULL, &other, &error), FERRY_ERROR_FILE,
                 "cut short");
    ASSERT_OK(ferry_adapters_save(old, NULL, folder, &error));
    other = trained(FERRY_LORA(.folder = folder), 0);
    ck_assert(first_of_up(other) == first_of_up(old) && first_of_up(old) != 0);
    ck_assert(!unlink(scratch_path("out/" PEFT_CONFIG)) &&
              !unlink(scratch_path("out/" PEFT_WEIGHTS)));
    ck_assert_msg(rmdir(folder) == 0, "a save left another file");
    ferry_trainer_destroy(other);
    ferry_trainer_destroy(old);
}
END_TEST

START_TEST(what_a_link_leads_to_is_left_alone) {
    ferry_trainer *trainer = trained(FERRY_LORA(.rank = 2), 1);
    const char *shared = scratch_text("shared", "another adapter's");
    ck_assert_int_eq(symlink("shared", scratch_path(PEFT_WEIGHTS)), 0);
    ASSERT_OK(ferry_adapters_save(trainer, NULL, scratch_path("."), &error));
    ck_assert_str_eq(read_contents(shared).bytes, "another adapter's");
    ferry_trainer_destroy(trainer);
}
END_TEST

START_TEST(a_layer_whose_name_ends_another_is_named_alone) {
    const char *config = "{\"peft_type\": \"LORA\", \"r\": 2, \"target_modules\": [\"fc\"],"
                         "\"exclude_modules\": [\"block.fc\"]}";
    ferry_trainer *trainer = trained(FERRY_LORA(.rank = 2, .on = "fc"), 0);
    ck_assert_ptr_nonnull(ferry_trainer_adapter(trainer, 1));
    ferry_trainer_destroy(trainer);

    zone zone = {0};
    adapter_set set = {.zone = &zone};
    ck_assert(adapters_list_layer(&set, "fc", 3, 64) &&
              adapters_list_layer(&set, "block.fc", 64, 4));
    ASSERT_OK(peft_apply_config(scratch_text("config", config), &set, &zone, &error));
    static const float zeros[64 * 2];
    adapter_values values = {adapters_find(&set, "fc"), FERRY_F32, zeros, zeros};
    peft_contents written = {&set, &values, .count = 1};
    ASSERT_OK(peft_write(scratch_path("."), &written, &zone, &error));
    ck_assert(strstr(read_contents(scratch_path(PEFT_CONFIG)).bytes, "\"target_modules\": \"fc\""));
    zone_release(&zone);
}
END_TEST

/* ---- Imported models ---- */

static const char *const quantised[] = {
    "tests/onnx/quantized/dense.qdq.onnx", "tests/onnx/quantized/dense.qop.onnx",
    "tests/onnx/quantized/dense.dynamic.onnx", "tests/onnx/quantized/dense.nbits.onnx",
    "tests/onnx/families/mlp.script.onnx"};

/* The loss of the first batch, after so many steps on it. `lora` and `saved` may be NULL. */
static double loss_after(const char *path, const ferry_lora *lora, int64_t steps, const char *saved,
                         const char *folder) {
    ferry_onnx *onnx = NULL;
    ASSERT_OK(ferry_onnx_load(path, &FERRY_ONNX_OPTIONS(.lora = lora), NULL, &onnx, &error));
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.01);
    ferry_trainer *trainer = create_trainer(
        FERRY_TRAINING(.onnx = onnx, .repeat_batch = true, .optimizer = &adam), ON_CPU, NULL);
    ASSERT_OK(run_to(trainer, steps, NULL, &error));
    ASSERT_OK(saved ? ferry_onnx_save(onnx, ferry_trainer_executor(trainer), saved, &error)
                    : FERRY_OK);
    ferry_onnx_destroy(onnx);
    ASSERT_OK(folder ? ferry_adapters_save(trainer, NULL, folder, &error) : FERRY_OK);
    ASSERT_OK(ferry_trainer_step(trainer, &error));
    double loss = ferry_trainer_progress(trainer)->loss;
    ferry_trainer_destroy(trainer);
    return loss;
}

START_TEST(an_imported_model_learns_and_keeps_its_adapters) {
    const char *path = quantised[_i], *saved = scratch_path("saved.onnx"),
               *folder = scratch_path(".");
    ferry_lora lora = FERRY_LORA(.rank = 2);
    double first = loss_after(path, &lora, 0, NULL, NULL);
    double last = loss_after(path, &lora, 20, saved, folder);
    ck_assert_double_lt(last, first - 0.02);
    ck_assert_double_eq(loss_after(saved, &lora, 0, NULL, NULL), last);
    ck_assert_double_eq(loss_after(path, &FERRY_LORA(.folder = folder), 0, NULL, NULL), last);
    ferry_onnx *onnx = NULL;
    lora.alpha = 1;
    ASSERT_FAILS(ferry_onnx_load(saved, &FERRY_ONNX_OPTIONS(.lora = &lora), NULL, &onnx, &error),
                 FERRY_ERROR_ARGUMENT, "already has an adapter");
}
END_TEST

/* ---- A lack of memory ---- */

static ferry_status load_and_save(const ferry_hooks *hooks, const char *folder,
                                  ferry_error *error) {
    ferry_trainer *trainer = NULL;
    ferry_status status = create(FERRY_LORA(.folder = folder), hooks, &trainer, error);
    status = status == FERRY_OK ? ferry_adapters_save(trainer, NULL, folder, error) : status;
    ferry_trainer_destroy(trainer);
    return status;
}

static ferry_status import(const ferry_hooks *hooks, const char *path, ferry_error *error) {
    ferry_onnx *onnx = NULL;
    ferry_status status = ferry_onnx_load(path, &FERRY_ONNX_OPTIONS(.lora = &FERRY_LORA(.rank = 2)),
                                          hooks, &onnx, error);
    ferry_onnx_destroy(onnx);
    return status;
}

START_TEST(each_allocation_may_fail) {
    ferry_trainer *trainer = trained(FERRY_LORA(.rank = 2), 1);
    ASSERT_OK(ferry_adapters_save(trainer, NULL, scratch_path("."), &error));
    ferry_trainer_destroy(trainer);
    contents weights = read_contents(scratch_path(PEFT_WEIGHTS));
    test_hooks hooks;
    long failing = 0;
    do {
        test_hooks_init(&hooks);
        hooks.failing_allocation = ++failing;
        ferry_error error = {0};
        ferry_status status = _i ? import(&hooks.hooks, quantised[1], &error)
                                 : load_and_save(&hooks.hooks, scratch_path("."), &error);
        ck_assert_msg(status == FERRY_OK ||
                          (status == FERRY_ERROR_MEMORY && hooks.allocations >= failing),
                      "allocation %ld: %s", failing, error.message);
        ck_assert_int_eq(hooks.live, 0);
    } while (hooks.allocations >= failing);
    ck_assert(file_holds(scratch_path(PEFT_WEIGHTS), weights) && scratch_count() == 2);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, every_layer_but_the_last_gets_one);
    tcase_add_loop_test(tests, a_failed_save_leaves_the_old_adapters, 0, 2);
    tcase_add_test(tests, what_a_link_leads_to_is_left_alone);
    tcase_add_test(tests, a_layer_whose_name_ends_another_is_named_alone);
    tcase_add_loop_test(tests, an_imported_model_learns_and_keeps_its_adapters, 0,
                        COUNT_OF(quantised));
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
