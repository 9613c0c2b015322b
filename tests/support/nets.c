#include "tests/support/nets.h"

#include "base/element.h"
#include "base/float_mode.h"
#include "base/random.h"

#include <stdlib.h>

ferry_program *net_create(const builtin *model, ferry_algorithm algorithm,
                          const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_model_input inputs[MAX_MODEL_INPUTS];
    ferry_value values[MAX_MODEL_INPUTS];
    for (size_t at = 0, count = model->list_inputs(&model->sizes, inputs); at < count; at++) {
        ferry_shape shape = {inputs[at].shape.rank + 1, {model->batch}};
        memcpy(&shape.dims[1], inputs[at].shape.dims,
               (size_t)inputs[at].shape.rank * sizeof(int64_t));
        values[at] = ferry_input(train, inputs[at].name, inputs[at].type, shape);
    }
    ferry_value logits = model->apply(&model->sizes, train, values, true);
    ferry_shape rows = ferry_shape_of(logits);
    rows.rank -= rows.rank > 0;
    ferry_value loss = ferry_cross_entropy(logits, ferry_input(train, "labels", FERRY_I64, rows));
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(algorithm, 0.01);
    ferry_minimize(loss, &optimizer);
    return program;
}

/* The test may have asked for traps. */
static void fill_input(const ferry_tensor_report *input, int step, void *data) {
    DEFAULT_FLOAT_MODE();
    uint64_t key = random_key((uint64_t)step, input->name);
    for (int64_t at = 0, elements = ferry_shape_count(&input->shape); at < elements; at++) {
        double number = random_uniform(key, (uint64_t)at);
        element_set_real(input->type, data, at, input->type == FERRY_F32 ? 1 + number : 2 * number);
    }
}

ferry_status net_try_step(ferry_executor *executor, int step, float *loss, ferry_error *error) {
    const ferry_tensor_report *const *inputs = ferry_executor_report(executor, "train")->inputs;
    ferry_feed feeds[MAX_MODEL_INPUTS + 1];
    size_t count = 0;
    for (; inputs[count]; count++) {
        const ferry_tensor_report *input = inputs[count];
        void *data = malloc(input->size);
        ck_assert_ptr_nonnull(data);
        fill_input(input, step, data);
        feeds[count] = (ferry_feed){input->name, data, input->size};
    }
    ferry_status status = ferry_run(executor, "train", feeds, count,
                                    &(ferry_fetch){"loss", loss, sizeof *loss}, 1, error);
    while (count) {
        free((void *)feeds[--count].data);
    }
    return status;
}

float net_step(ferry_executor *executor, int step) {
    float loss = 0;
    ASSERT_OK(net_try_step(executor, step, &loss, &error));
    return loss;
}
