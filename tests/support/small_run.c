#include "tests/support/small_run.h"

#include <sys/wait.h>

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)entry;
    ferry_value x =
        ferry_batch_norm_layer(ferry_dense_no_bias(inputs[0], "body", 4), "norm", training);
    return ferry_dense(ferry_dropout(ferry_tanh(x), "dropout", 0.25), "layer", 2);
}

static const ferry_model_input input = {"x", FERRY_F32, {1, {3}}, 0, 1};
const ferry_model small_model = {sizeof small_model, "small", &input, 1, .apply = apply};

ferry_trainer *create_trainer(ferry_training training, ferry_options options,
                              const ferry_hooks *hooks) {
    ferry_trainer *trainer = NULL;
    ASSERT_OK(ferry_trainer_create(&training, &options, hooks, &trainer, &error));
    return trainer;
}

ferry_trainer *create_small(void) {
    return create_trainer(SMALL(.seed = 1), ON_CPU, NULL);
}

ferry_status run_to(ferry_trainer *trainer, int64_t steps, const char *path, ferry_error *error) {
    return ferry_trainer_run(
        trainer, &FERRY_SCHEDULE(.steps = steps, .checkpoint = path, .overwrite = true), error);
}

contents checkpoint_after(int64_t steps, const char *path) {
    ferry_trainer *trainer = create_small();
    ASSERT_OK(run_to(trainer, steps, path, &error));
    ferry_trainer_destroy(trainer);
    return read_contents(path);
}

contents state_of(ferry_trainer *trainer) {
    const char *path = scratch_path("state");
    ASSERT_OK(ferry_save(ferry_trainer_executor(trainer), path, NULL, &error));
    return read_contents(path);
}

bool has_state(ferry_trainer *trainer, contents expected) {
    (void)state_of(trainer);
    return file_holds(scratch_path("state"), expected);
}

int wait_for(pid_t child) {
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}
