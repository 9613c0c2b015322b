#include "tests/support/gpu_jobs.h"

#include "diagnostics/cases.h"
#include "executor/runner.h"

#include <math.h>
#include <stdio.h>

void gpu_check_overlapped_steps(const char *device, const char *options) {
    builtin model = wide_model;
    model.sizes = (model_sizes){.classes = 10, .width = 512, .blocks = 2};
    model.batch = 8;
    ferry_program *program = net_create(&model, FERRY_MOMENTUM, NULL);
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL);
    ferry_executor *on_device = compile_for(program, device, options, "momentum");
    const entry_plan *entry = executor_plan(on_device)->entries.items;
    bool late_chunks = false;
    for (size_t at = 0; at < entry->actions.count; at++) {
        late_chunks |= entry->actions.items[at].late && entry->actions.items[at].chunks;
    }
    ck_assert(late_chunks);
    /* The late actions are issued by the next step, and in the middle and at the end by a read. */
    for (int step = 0; step < 5; step++) {
        float expected = net_step(on_cpu, step), got = net_step(on_device, step);
        ck_assert_float_eq_tol(got, expected, 1e-5F * expected);
        if (step == 2 || step == 4) {
            assert_state_within(on_device, on_cpu, 1e-5);
        }
    }
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
}

/* ---- Adapters ---- */

enum {
    ROWS = 2,
    LENGTH = 12,
    STEPS = 3
};

static void train_adapters(const char *path, const ferry_options *options, double *losses) {
    int32_t ids[ROWS * LENGTH], labels[ROWS * LENGTH];
    for (int at = 0; at < ROWS * LENGTH; at++) {
        ids[at] = at * at % 41;
        labels[at] = at % 5 ? (at + 1) * (at + 1) % 41 : -100;
    }
    ferry_language *language = NULL;
    ferry_array *inputs = NULL, *targets = NULL;
    ferry_trainer *trainer = NULL;
    ferry_shape shape = FERRY_SHAPE(ROWS, LENGTH);
    ASSERT_OK(ferry_array_wrap("ids", FERRY_I32, shape, ids, NULL, &inputs, &error));
    ASSERT_OK(ferry_array_wrap("next", FERRY_I32, shape, labels, NULL, &targets, &error));
    ASSERT_OK(ferry_language_open(path, NULL, &language, &error));
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.05);
    ferry_lora lora = FERRY_LORA(.rank = 2);
    ferry_training training =
        FERRY_TRAINING(.model = ferry_language_model(language), .optimizer = &optimizer,
                       .data = {(const ferry_array *const *)&inputs, targets}, .batch = ROWS,
                       .lora = &lora);
    ASSERT_OK(ferry_trainer_create(&training, options, NULL, &trainer, &error));
    for (int step = 0; step < STEPS; step++) {
        ASSERT_OK(ferry_trainer_step(trainer, &error));
        losses[step] = ferry_trainer_progress(trainer)->loss;
    }
    ck_assert_uint_eq(internal_bytes(ferry_trainer_executor(trainer)), 0);
    ferry_trainer_destroy(trainer);
    ferry_language_close(language);
    ferry_array_close(inputs);
    ferry_array_close(targets);
}

void gpu_check_adapters(const char *device, const char *option, bool blocks,
                        ferry_precision precision) {
    const char *path = blocks ? "tests/data/language/blocks.gguf" : "tests/data/language/llama";
    double expected[STEPS], got[STEPS];
    train_adapters(path, &FERRY_OPTIONS(.devices = "cpu", .threads = 1), expected);
    train_adapters(path,
                   &FERRY_OPTIONS(.devices = device, .threads = 1, .strict = true,
                                  .precision = precision, .device_options = &option,
                                  .device_option_count = option != NULL),
                   got);
    double tolerance = precision == FERRY_PRECISION_BF16  ? 0x1p-7
                       : precision == FERRY_PRECISION_F16 ? 0x1p-10
                                                          : 1e-5;
    for (int step = 0; step < STEPS; step++) {
        ck_assert_double_eq_tol(got[step], expected[step], tolerance * expected[step]);
    }
    /* The adapters have learnt more than the tolerance would hide. */
    ck_assert_double_gt(expected[0] - expected[STEPS - 1], 2 * tolerance * expected[0]);
}

/* ---- Saving memory ---- */

/* The head is frozen and stored in bf16, as a language model's is. */
static ferry_value apply_deep(const void *context, ferry_entry *entry, const ferry_value *inputs,
                              bool training) {
    (void)training;
    const model_sizes *sizes = context;
    ferry_value x = inputs[0];
    for (int64_t layer = 0; layer < sizes->blocks; layer++) {
        x = ferry_tanh(ferry_dense(x, numbered("fc", layer, "").text, sizes->width));
    }
    x = ferry_mean(ferry_reshape(x, FERRY_SHAPE(4, -1, sizes->width)), FERRY_AXES(1), false);
    ferry_value head = ferry_state(entry, "head", FERRY_BF16,
                                   FERRY_SHAPE(sizes->classes, sizes->width), FERRY_NORMAL(0, 1));
    return ferry_linear(x, ferry_cast(head, FERRY_F32), FERRY_NONE);
}

void gpu_check_saving_memory(const char *device, const char *options) {
    builtin model = wide_model;
    model.sizes = (model_sizes){.classes = 4500, .width = 16, .blocks = 12};
    model.batch = 1024;
    model.apply = apply_deep;
    ferry_program *program = net_create(&model, FERRY_MOMENTUM, NULL);
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL), *on_device = NULL;
    ferry_options wanted = FERRY_OPTIONS(.devices = device, .strict = true, .plan_only = true);
    ASSERT_OK(compile_with(program, wanted, options, &on_device, &error));
    const ferry_memory_report *const *memory = ferry_executor_report(on_device, "train")->memories;
    memory += !(*memory)->activation_size; /* a device that shares the host's has none */
    char name[32];
    (void)snprintf(name, sizeof name, "%s", (*memory)->device);
    ferry_memory_limit limit = {name, (*memory)->state_size + (*memory)->activation_size * 3 / 4};
    ferry_executor_destroy(on_device);
    wanted = FERRY_OPTIONS(.devices = device, .strict = true, .memory_limits = &limit,
                           .memory_limit_count = 1);
    ASSERT_OK(compile_with(program, wanted, options, &on_device, &error));
    const ferry_report *report = ferry_executor_report(on_device, "train");
    size_t recomputed = 0;
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        recomputed += (*op)->recomputed;
    }
    ck_assert_uint_gt(recomputed, 0);
    ck_assert_uint_eq(report->loss_slices, 3);
    for (int step = 0; step < STEPS; step++) {
        float expected = net_step(on_cpu, step), got = net_step(on_device, step);
        ck_assert_float_eq_tol(got, expected, 1e-5F * expected);
    }
    assert_state_within(on_device, on_cpu, 1e-5);
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
}

/* ---- Decomposed ops ---- */

static ferry_value case_state(ferry_entry *entry, const char *kind, size_t row, size_t index,
                              const ferry_operand *like, ferry_initializer initializer) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s%zu.%zu", kind, row, index);
    return ferry_state(entry, name, like->type, like->shape, initializer);
}

/* Its results are assigned to state. */
static void add_case(ferry_entry *entry, size_t row, zone *zone) {
    op_case example;
    ASSERT_OK(op_case_parse(op_case_row(row), FERRY_F32, &example, &error));
    ferry_value inputs[MAX_CASE_INPUTS], outputs[MAX_OP_OUTPUTS];
    for (size_t at = 0; at < example.node.input_count; at++) {
        void *data = zone_allocate(zone, operand_size(&example.inputs[at]), 1);
        op_case_fill(&example, at, data);
        inputs[at] = case_state(entry, "input", row, at, &example.inputs[at], FERRY_DATA(data));
    }
    ferry_apply(entry, example.op->name, inputs, example.node.input_count, example.attributes,
                example.node.attribute_count, outputs, example.node.output_count);
    for (size_t at = 0; at < example.node.output_count; at++) {
        ferry_assign(case_state(entry, "result", row, at, &example.outputs[at], FERRY_FILLED(0)),
                     outputs[at]);
    }
}

void gpu_check_decomposed_ops(const char *device, const char *options) {
    zone zone = {0};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *step = ferry_entry_create(program, "step");
    size_t count = 0;
    for (size_t row = 0; row < op_case_count(); row++) {
        if (gpu_decomposes(op_case_row(row))) {
            add_case(step, row, &zone);
            count++;
        }
    }
    ck_assert_uint_gt(count, 0);
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL), *on_device = NULL;
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = device, .strict = true), options,
                           &on_device, &error));
    run_entry(on_cpu, "step", NULL);
    run_entry(on_device, "step", NULL);
    const ferry_state_info *state = NULL;
    for (size_t at = 0; (state = ferry_executor_state(on_cpu, at)); at++) {
        char *got = zone_allocate(&zone, state->size, 1);
        char *expected = zone_allocate(&zone, state->size, 1);
        ASSERT_OK(ferry_read_state(on_device, state->name, got, state->size, &error));
        ASSERT_OK(ferry_read_state(on_cpu, state->name, expected, state->size, &error));
        ferry_operand like = operand_dense(state->type, &state->shape);
        double deviation = op_case_deviation(&like, got, expected);
        ck_assert_msg(deviation <= 1e-5, "'%s' is off by %g", state->name, deviation);
    }
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
    zone_release(&zone);
}
