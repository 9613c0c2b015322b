#include "tests/support/gpu_rig.h"

#include "base/text.h"
#include "diagnostics/cases.h"
#include "diagnostics/difference.h"

#include <string.h>

enum {
    POISON = 0xff, /* a NaN as a float */
    GUARD = 256,
    WORKSPACE = TRIAL_BINDINGS /* its place among the bindings */
};

typedef struct gpu_job {
    const char *name;
    trial trial;
    bool fused;
    size_t region_count;
    ferry_region *regions;
    ferry_kernel **kernels;
    ferry_binding bindings[TRIAL_BINDINGS + 1];
    char *images[TRIAL_BINDINGS + 1]; /* of each allocation, guards included */
} gpu_job;

/* Calls the rig's driver. */
#define DRIVE(rig, name, ...) (rig)->device->driver->name((rig)->device->handle, __VA_ARGS__)

ferry_status rig_try_open(gpu_rig *rig, const char *device, const char *options,
                          ferry_error *error) {
    *rig = (gpu_rig){.guard = GUARD, .device = rig->set.items};
    test_hooks_init(&rig->hooks);
    text_list items = {0};
    ck_assert(text_split(&rig->zone, options, ' ', &items));
    ferry_options all = FERRY_OPTIONS(.devices = device, .threads = 1,
                                      .device_options = (const char *const *)items.items,
                                      .device_option_count = items.count);
    TRY(devices_open(&rig->set, &all, &rig->hooks.hooks, error));
    size_t alignment = rig->device->info.buffer_alignment;
    rig->guard = alignment > GUARD ? alignment : GUARD;
    return FERRY_OK;
}

void rig_open(gpu_rig *rig, const char *device, const char *options) {
    ASSERT_OK(rig_try_open(rig, device, options, &error));
}

void rig_close(gpu_rig *rig) {
    devices_close(&rig->set);
    zone_release(&rig->zone);
    ck_assert_int_eq(rig->hooks.live, 0);
}

/* ---- Adding ---- */

trial *rig_add(gpu_rig *rig, const char *name, bool fused) {
    gpu_job *job = ZONE_ARRAY(&rig->zone, gpu_job, 1);
    ck_assert(job && VECTOR_PUSH(&rig->zone, &rig->jobs, job));
    job->name = name;
    job->fused = fused;
    job->trial.seed = rig->jobs.count;
    return &job->trial;
}

static bool takes_types(const gpu_rig *rig, const ferry_node *node) {
    bool widens = strncmp(node->op, "dequantize", strlen("dequantize")) == 0;
    bool stored = (widens || !op_find(node->op)->quantization) &&
                  type_is(node->outputs[0].type, rig->device->info.stored_types);
    for (size_t at = 0; at < node->input_count; at++) {
        stored &= type_is(node->inputs[at].type, rig->device->info.stored_types);
    }
    ferry_error why;
    bool narrow = node->input_count && type_is(node->inputs->type, TYPES_NARROW);
    return stored && (!narrow || DRIVE(rig, supports, node, &why));
}

bool gpu_decomposes(const char *op) {
    return glob_matches("resample*", op) || glob_matches("recurrence*", op);
}

trial *rig_add_case(gpu_rig *rig, const char *row) {
    op_case example;
    ASSERT_OK(op_case_parse(row, rig->float_type, &example, &error));
    if (!takes_types(rig, &example.node) || gpu_decomposes(example.op->name)) {
        return NULL;
    }
    trial *trial = rig_add(rig, row, false);
    ferry_operand inputs[MAX_CASE_INPUTS];
    for (size_t at = 0; at < example.node.input_count; at++) {
        inputs[at] = trial_input(trial, example.inputs[at].type, example.inputs[at].shape, 0, 0);
        op_case_fill(&example, at, trial->data[inputs[at].buffer]);
    }
    const ferry_node *node = trial_node(trial, example.op->name, example.attributes, true, inputs,
                                        example.node.input_count);
    /* In place wherever the op's descriptor allows it. */
    for (size_t at = 0; at < node->output_count; at++) {
        int input = example.op->overwrites[at];
        trial->buffers[node->outputs[at].buffer].overwrites = input ? inputs[input - 1].buffer : -1;
    }
    return trial;
}

/* ---- Running ---- */

static void prepare(gpu_rig *rig, gpu_job *job) {
    trial *trial = &job->trial;
    job->region_count = job->fused || trial->inner ? 1 : trial->nodes.count;
    job->regions = ZONE_ARRAY(&rig->zone, ferry_region, job->region_count);
    job->kernels = ZONE_ARRAY(&rig->zone, ferry_kernel *, job->region_count);
    for (size_t at = 0; at < trial->nodes.count; at++) {
        ferry_error why = {FERRY_OK, ""};
        ck_assert_msg(DRIVE(rig, supports, trial->nodes.items[at], &why), "%s is refused: %s",
                      job->name, why.message);
    }
    for (size_t at = 0; at < job->region_count; at++) {
        job->regions[at] = (ferry_region){sizeof(ferry_region),
                                          &trial->nodes.items[at],
                                          trial->nodes.count / job->region_count,
                                          trial->buffers,
                                          TRIAL_BINDINGS + trial->inner,
                                          .binding_count = TRIAL_BINDINGS};
        size_t size = 0, *most = &job->bindings[WORKSPACE].size;
        ASSERT_OK(DRIVE(rig, prepare, &job->regions[at], &job->kernels[at], &size, &error));
        *most = size > *most ? size : *most;
    }
}

static ferry_binding whole(const gpu_rig *rig, const ferry_binding *binding) {
    return (ferry_binding){binding->memory, 0, binding->size + 2 * rig->guard, 0};
}

static void fill_block(gpu_rig *rig, gpu_job *job, size_t at, size_t size, const void *contents) {
    ferry_binding *binding = &job->bindings[at];
    *binding = (ferry_binding){NULL, rig->guard, size, 0};
    size_t total = size + 2 * rig->guard;
    if (total) {
        job->images[at] = memset(zone_allocate(&job->trial.zone, total, 1), POISON, total);
        if (contents) {
            memcpy(job->images[at] + rig->guard, contents, size);
        }
        ASSERT_OK(DRIVE(rig, allocate, total, &binding->memory, &error));
        ferry_binding all = whole(rig, binding);
        ASSERT_OK(DRIVE(rig, upload, &all, job->images[at], &error));
    }
}

static void launch(gpu_rig *rig, gpu_job *job) {
    const trial *trial = &job->trial;
    fill_block(rig, job, WORKSPACE, job->bindings[WORKSPACE].size, NULL);
    for (size_t at = 0; at < trial->bindings; at++) {
        if (trial->buffers[at].overwrites >= 0) {
            job->bindings[at] = job->bindings[trial->buffers[at].overwrites];
        } else {
            fill_block(rig, job, at, trial->buffers[at].size, trial->data[at]);
        }
    }
    ASSERT_OK(DRIVE(rig, synchronize, &error));
    for (size_t at = 0; at < job->region_count && !rig->compile_only; at++) {
        ASSERT_OK(
            DRIVE(rig, launch, job->kernels[at], job->bindings, &job->bindings[WORKSPACE], &error));
    }
}

static bool is_poison(const char *bytes, size_t size) {
    return !size || ((unsigned char)bytes[0] == POISON && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void collect(gpu_rig *rig, gpu_job *job) {
    for (size_t at = 0; at <= WORKSPACE; at++) {
        if (job->images[at]) {
            ferry_binding all = whole(rig, &job->bindings[at]);
            ASSERT_OK(DRIVE(rig, download, job->images[at], &all, &error));
            ASSERT_OK(DRIVE(rig, synchronize, &error));
            DRIVE(rig, free, all.memory);
            ck_assert_msg(is_poison(job->images[at], rig->guard) &&
                              is_poison(job->images[at] + all.size - rig->guard, rig->guard),
                          "%s: a write outside buffer %zu", job->name, at);
        }
    }
    for (size_t at = 0; at < job->region_count; at++) {
        DRIVE(rig, release, job->kernels[at]);
    }
}

static void compare(const gpu_rig *rig, gpu_job *job) {
    trial *trial = &job->trial;
    void *expected[TRIAL_BUFFERS];
    for (size_t at = 0; at < TRIAL_BUFFERS; at++) {
        const ferry_buffer *buffer = &trial->buffers[at];
        expected[at] =
            buffer->written ? zone_allocate(&trial->zone, buffer->size, 1) : trial->data[at];
    }
    double tolerance = 0;
    for (size_t index = 0; index < trial->nodes.count; index++) {
        const ferry_node *node = trial->nodes.items[index];
        const op_descriptor *op = op_find(node->op);
        (void)op_run_reference(op, &(kernel_call){node, expected});
        tolerance = op->tolerance + (job->region_count == 1 ? tolerance : 0);
        for (const ferry_operand *y = node->outputs; y < node->outputs + node->output_count; y++) {
            if (y->buffer < TRIAL_BINDINGS && operand_size(y)) {
                int32_t taken = trial->buffers[y->buffer].overwrites;
                const char *got = job->images[taken < 0 ? y->buffer : taken] + rig->guard;
                double deviation = op_case_deviation(y, got, expected[y->buffer]);
                /* The least difference before rounding can be a whole step after it. */
                double step =
                    tolerance > 0 && type_is(y->type, TYPES_NARROW) ? type_epsilon(y->type) : 0;
                ck_assert_msg(deviation <= tolerance + step, "%s: output %d of %s is off by %g",
                              job->name, (int)(y - node->outputs), node->name, deviation);
            }
        }
    }
}

static void finish(gpu_rig *rig, gpu_job *job) {
    collect(rig, job);
    if (!rig->compile_only) {
        compare(rig, job);
    }
    trial_release(&job->trial);
}

void rig_run(gpu_rig *rig) {
    ck_assert(rig->jobs.count);
    for (size_t at = 0; at < rig->jobs.count; at++) {
        prepare(rig, rig->jobs.items[at]);
    }
    for (size_t at = 0; at < rig->jobs.count; at++) {
        launch(rig, rig->jobs.items[at]);
        ASSERT_OK(DRIVE(rig, synchronize, &error));
        finish(rig, rig->jobs.items[at]);
    }
    rig->jobs.count = 0;
}

void rig_run_faulty(gpu_rig *rig, const char *words) {
    gpu_job *job = rig->jobs.items[--rig->jobs.count];
    prepare(rig, job);
    launch(rig, job);
    ferry_event *done = NULL;
    ASSERT_OK(DRIVE(rig, create_event, &done, &error));
    ASSERT_OK(DRIVE(rig, record_event, done, FERRY_QUEUE_COMPUTE, &error));
    for (int time = 0; time < 2; time++) {
        ASSERT_FAILS(DRIVE(rig, wait_event, done, &error), FERRY_ERROR_DATA, words);
    }
    ASSERT_FAILS(DRIVE(rig, synchronize, &error), FERRY_ERROR_DATA, words);
    ASSERT_OK(DRIVE(rig, wait_event, done, &error));
    DRIVE(rig, destroy_event, done);
    finish(rig, job);
}
