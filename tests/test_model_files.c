/* Weights that stay in a model's files: what they cost, checkpoints that count on them, and files
 * that change under a run. */
#include "formats/atomic_file.h"
#include "formats/onnx/model.h"
#include "tests/support/process.h"
#include "tests/support/scratch.h"
#include "tests/support/setups.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The model is x times `body`, which is frozen, times `head`. */
enum {
    INPUTS = 512,
    FEATURES = 4096,
    CLASSES = 2,
    BODY_SIZE = sizeof(float) * INPUTS * FEATURES
};

typedef enum storage {
    INLINE,
    MISALIGNED,
    FLOAT_LIST,
    EXTERNAL,
    STORAGE_COUNT
} storage;

static float *make_body(int salt) {
    float *body = malloc(BODY_SIZE);
    ck_assert_ptr_nonnull(body);
    for (int at = 0; at < INPUTS * FEATURES; at++) {
        body[at] = (float)((at % 1009 + salt) % 17 - 8) / 256;
    }
    return body;
}

static const char *write_file(const char *name, const void *data, size_t size) {
    ASSERT_OK(file_replace(scratch_path(name), &(file_piece){data, size, NULL}, 1, &error));
    return scratch_path(name);
}

static void write_padded(Onnx__Model *file, const float *body, bool aligned) {
    uint8_t *bytes = malloc(2 * (size_t)BODY_SIZE);
    ck_assert_ptr_nonnull(bytes);
    size_t size = 0;
    for (char *name = "abcd"; *name; name++) {
        file->producer = name;
        size = onnx__model__pack(file, bytes);
        const uint8_t *place = memmem(bytes, size, body, 64);
        if (!place || ((size_t)(place - bytes) % sizeof(float) == 0) == aligned) {
            break;
        }
    }
    (void)write_file("model.onnx", bytes, size);
    free(bytes);
}

static const char *write_model(storage storage, int salt) {
    static float head[FEATURES * CLASSES];
    float *body = make_body(salt);
    Onnx__Tensor tensors[] = {ONNX__TENSOR__INIT, ONNX__TENSOR__INIT};
    Onnx__Node nodes[] = {ONNX__NODE__INIT, ONNX__NODE__INIT};
    int64_t dims[] = {INPUTS, FEATURES, CLASSES};
    char *names[] = {"x", "body", "features", "head", "y"};
    for (size_t at = 0; at < 2; at++) {
        tensors[at].name = names[2 * at + 1];
        tensors[at].has_type = tensors[at].has_raw = true;
        tensors[at].type = 1;
        tensors[at].dims = &dims[at];
        tensors[at].n_dims = nodes[at].n_inputs = 2;
        nodes[at].op = "MatMul";
        nodes[at].inputs = &names[2 * at];
        nodes[at].outputs = &names[2 * at + 2];
        nodes[at].n_outputs = 1;
    }
    tensors[0].raw = (ProtobufCBinaryData){BODY_SIZE, (uint8_t *)body};
    tensors[0].has_raw = storage <= MISALIGNED;
    tensors[0].floats = body;
    tensors[0].n_floats = storage == FLOAT_LIST ? INPUTS * FEATURES : 0;
    tensors[1].raw = (ProtobufCBinaryData){sizeof head, (uint8_t *)head};
    Onnx__Pair location = ONNX__PAIR__INIT;
    location.key = "location";
    location.value = "model.data";
    tensors[0].external = &(Onnx__Pair *){&location};
    if (storage == EXTERNAL) {
        tensors[0].n_external = 1;
        tensors[0].has_location = true;
        tensors[0].location = 1;
        (void)write_file(location.value, body, BODY_SIZE);
    }
    Onnx__Dimension lengths[] = {ONNX__DIMENSION__INIT, ONNX__DIMENSION__INIT};
    lengths[1].has_length = true;
    lengths[1].length = INPUTS;
    Onnx__Shape shape = ONNX__SHAPE__INIT;
    shape.dims = (Onnx__Dimension *[]){&lengths[0], &lengths[1]};
    shape.n_dims = 2;
    Onnx__TensorType floats = ONNX__TENSOR_TYPE__INIT;
    floats.has_type = true;
    floats.type = 1;
    floats.shape = &shape;
    Onnx__Type type = ONNX__TYPE__INIT;
    type.tensor = &floats;
    Onnx__Declaration ports[] = {ONNX__DECLARATION__INIT, ONNX__DECLARATION__INIT};
    ports[0].name = "x";
    ports[0].type = &type;
    ports[1].name = "y";
    Onnx__Graph graph = ONNX__GRAPH__INIT;
    graph.nodes = (Onnx__Node *[]){&nodes[0], &nodes[1]};
    graph.initializers = (Onnx__Tensor *[]){&tensors[0], &tensors[1]};
    graph.inputs = &(Onnx__Declaration *){&ports[0]};
    graph.outputs = &(Onnx__Declaration *){&ports[1]};
    graph.n_nodes = graph.n_initializers = 2;
    graph.n_inputs = graph.n_outputs = 1;
    Onnx__Opset opset = ONNX__OPSET__INIT;
    opset.has_version = true;
    opset.version = 18;
    Onnx__Model file = ONNX__MODEL__INIT;
    file.graph = &graph;
    file.opsets = &(Onnx__Opset *){&opset};
    file.n_opsets = 1;
    write_padded(&file, body, storage != MISALIGNED);
    free(body);
    return scratch_path("model.onnx");
}

/* ---- Runs ---- */

typedef struct run {
    ferry_onnx *model;
    ferry_trainer *trainer;
    ferry_executor *executor;
} run;

static run start_with(const char *train, ferry_options options) {
    run run;
    ASSERT_OK(ferry_onnx_load(scratch_path("model.onnx"), &FERRY_ONNX_OPTIONS(.train = train), NULL,
                              &run.model, &error));
    ASSERT_OK(ferry_trainer_create(&FERRY_TRAINING(.onnx = run.model, .batch = 2, .no_cache = true),
                                   &options, NULL, &run.trainer, &error));
    run.executor = ferry_trainer_executor(run.trainer);
    return run;
}

static run start(void) {
    return start_with("head", FERRY_OPTIONS(.devices = "cpu"));
}

static double step(const run *run) {
    ASSERT_OK(ferry_trainer_step(run->trainer, &error));
    return ferry_trainer_progress(run->trainer)->loss;
}

static void end(const run *run) {
    ferry_trainer_destroy(run->trainer);
    ferry_onnx_destroy(run->model);
}

/* Of the step after `steps`, in a run that nothing disturbs. */
static double loss_after(int steps) {
    run run = start();
    while (steps--) {
        (void)step(&run);
    }
    double loss = step(&run);
    end(&run);
    return loss;
}

static void run_to(const run *run, int64_t steps) {
    ferry_schedule schedule = FERRY_SCHEDULE(.steps = steps, .checkpoint = scratch_path("run"));
    ASSERT_OK(ferry_trainer_run(run->trainer, &schedule, &error));
}

static bool is_complete(const char *name) {
    struct stat facts;
    ferry_checkpoint *file = NULL;
    ck_assert_int_eq(stat(scratch_path(name), &facts), 0);
    ASSERT_OK(ferry_checkpoint_open(scratch_path(name), NULL, &file, &error));
    bool complete = facts.st_size > BODY_SIZE;
    ck_assert_str_eq(ferry_checkpoint_metadata(file, "ferry.format"), complete ? "1" : "2");
    ferry_checkpoint_close(file);
    return complete;
}

static double loss_on_resuming(void) {
    run run = start();
    ASSERT_OK(ferry_trainer_resume(run.trainer, scratch_path("run"), &error));
    double loss = step(&run);
    end(&run);
    return loss;
}

static ferry_status load_weights(const run *run, const char *name, ferry_error *error) {
    ferry_checkpoint *file = NULL;
    TRY(ferry_checkpoint_open(scratch_path(name), NULL, &file, error));
    ferry_status status = ferry_checkpoint_load_weights(file, run->executor, NULL, error);
    ferry_checkpoint_close(file);
    return status;
}

static void write_body(const run *run, int salt) {
    float *body = make_body(salt);
    ASSERT_OK(ferry_write_state(run->executor, "body", body, BODY_SIZE, &error));
    free(body);
}

/* ---- Memory ---- */

/* The KiB of the file's mappings that are resident. */
static long resident_of(const char *name) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    ck_assert_ptr_nonnull(maps);
    long total = 0;
    bool named = false;
    for (char line[1024]; fgets(line, sizeof line, maps);) {
        named |= strstr(line, name) != NULL;
        if (strncmp(line, "Rss:", 4) == 0) {
            total += named ? strtol(line + 4, NULL, 10) : 0;
            named = false;
        }
    }
    (void)fclose(maps);
    return total;
}

typedef struct meter {
    _Atomic size_t largest;
    ferry_hooks hooks;
} meter;

static void *allocate_metered(void *context, size_t size, size_t alignment) {
    meter *meter = context;
    meter->largest = size > meter->largest ? size : meter->largest;
    return aligned_alloc(alignment, align_up(size ? size : 1, alignment));
}

static void free_metered(void *context, void *memory) {
    (void)context;
    free(memory);
}

START_TEST(weights_are_held_once_and_a_plan_holds_none) {
    storage storage = (enum storage)(_i % STORAGE_COUNT);
    bool plan_only = _i >= STORAGE_COUNT;
    const char *path = write_model(storage, 0);
    meter meter = {
        0, FERRY_HOOKS(.context = &meter, .allocate = allocate_metered, .free = free_metered)};
    run run;
    ASSERT_OK(ferry_onnx_load(path, &FERRY_ONNX_OPTIONS(.train = plan_only ? "body,head" : "head"),
                              &meter.hooks, &run.model, &error));
    ASSERT_OK(ferry_trainer_create(&FERRY_TRAINING(.onnx = run.model, .batch = 2),
                                   &FERRY_OPTIONS(.devices = "cpu", .plan_only = plan_only),
                                   &meter.hooks, &run.trainer, &error));
    if (!plan_only) {
        (void)step(&run);
    }
    bool copied = meter.largest >= BODY_SIZE;
    bool resident =
        resident_of(storage == EXTERNAL ? "/model.data" : "/model.onnx") > BODY_SIZE / 2048;
    ck_assert_int_eq(copied, !plan_only && storage == MISALIGNED);
    ck_assert_int_eq(resident, !plan_only && storage != MISALIGNED);
    end(&run);
}
END_TEST

/* ---- Checkpoints ---- */

START_TEST(a_run_resumes_after_its_output_has_replaced_the_model) {
    const char *path = write_model((storage)_i, 0);
    double expected = loss_after(2);
    size_t open_files = process_open_files();
    run run = start();
    run_to(&run, 2);
    ck_assert(!is_complete("run"));
    ASSERT_OK(ferry_onnx_save(run.model, run.executor, path, &error));
    ck_assert_double_eq(step(&run), expected);
    end(&run);
    ck_assert_uint_eq(process_open_files(), open_files);
    ck_assert_double_eq(loss_on_resuming(), expected);
}
END_TEST

START_TEST(a_checkpoint_refuses_other_frozen_weights) {
    (void)write_model(EXTERNAL, 0);
    run first = start();
    run_to(&first, 1);
    end(&first);
    (void)write_model(EXTERNAL, 1);
    run second = start();
    ASSERT_FAILS(ferry_trainer_resume(second.trainer, scratch_path("run"), &error),
                 FERRY_ERROR_FILE, "model.data has other values for 'body'");
    ASSERT_FAILS(load_weights(&second, "run", &error), FERRY_ERROR_FILE, "other values for 'body'");
    end(&second);
}
END_TEST

START_TEST(a_checkpoint_holds_what_was_written) {
    (void)write_model((storage)_i, 0);
    run run = start();
    write_body(&run, 1);
    run_to(&run, 2);
    ck_assert(is_complete("run"));
    ck_assert_double_eq(loss_on_resuming(), step(&run));
    write_body(&run, 0);
    run_to(&run, 4);
    ck_assert(!is_complete("run"));
    double expected = step(&run);
    write_body(&run, 1);
    ASSERT_OK(ferry_trainer_resume(run.trainer, scratch_path("run"), &error));
    ck_assert_double_eq(step(&run), expected);
    end(&run);
}
END_TEST

START_TEST(a_save_is_complete_when_asked_or_when_the_model_is_gone) {
    (void)write_model(EXTERNAL, 0);
    run run = start();
    const char *path = scratch_path("saved");
    ASSERT_OK(ferry_save(run.executor, path, &FERRY_SAVE_OPTIONS(.weights_only = true), &error));
    ck_assert(is_complete("saved"));
    ASSERT_OK(ferry_save(run.executor, path, &FERRY_SAVE_OPTIONS(.complete = true), &error));
    ck_assert(is_complete("saved"));
    ASSERT_OK(ferry_save(run.executor, scratch_path("model.data"), NULL, &error));
    ck_assert(is_complete("model.data"));
    (void)write_model(EXTERNAL, 1);
    run_to(&run, 2);
    ck_assert(is_complete("run"));
    ck_assert_double_eq(loss_on_resuming(), step(&run));
    end(&run);
}
END_TEST

START_TEST(loaded_weights_stay_in_their_file_and_may_be_saved_over_it) {
    (void)write_model(INLINE, 1);
    run other = start();
    const char *path = scratch_path("weights");
    ASSERT_OK(ferry_save(other.executor, path, &FERRY_SAVE_OPTIONS(.weights_only = true), &error));
    (void)write_model(INLINE, 0);
    run run = start();
    ASSERT_OK(load_weights(&run, "weights", &error));
    (void)step(&run), (void)step(&other);
    ck_assert_int_ge(resident_of("/weights"), BODY_SIZE / 1024);
    contents before = read_contents(path);
    ASSERT_OK(ferry_save(run.executor, path, &FERRY_SAVE_OPTIONS(.weights_only = true), &error));
    ck_assert(is_complete("weights") && !file_holds(path, before));
    ASSERT_OK(ferry_onnx_save(run.model, run.executor, scratch_path("model.onnx"), &error));
    struct run saved = start();
    assert_state_within(run.executor, other.executor, 0);
    ck_assert_double_eq(step(&run), step(&other));
    float *bodies[] = {make_body(0), make_body(1)};
    ASSERT_OK(ferry_read_state(saved.executor, "body", bodies[0], BODY_SIZE, &error));
    ck_assert(memcmp((char *)bodies[0], (char *)bodies[1], BODY_SIZE) == 0);
    free(bodies[0]), free(bodies[1]);
    end(&saved), end(&run), end(&other);
}
END_TEST

/* ---- Files that change in place ---- */

static bool spoil(const char *path, bool truncates) {
    int file = open(path, O_WRONLY | O_CLOEXEC | (truncates ? O_TRUNC : 0));
    /* The clock of a file is coarser than this test is quick. */
    struct timespec times[] = {{.tv_sec = 1}, {.tv_sec = 1}};
    return (truncates || pwrite(file, "spoilt", 6, BODY_SIZE / 2) == 6) &&
           futimens(file, times) == 0 && close(file) == 0;
}

START_TEST(a_rewrite_between_steps_is_an_error_and_harms_no_file) {
    const char *path = write_model(INLINE, 0);
    run run = start();
    run_to(&run, 1);
    contents saved = read_contents(scratch_path("run"));
    ck_assert(spoil(path, _i));
    ASSERT_FAILS(ferry_trainer_step(run.trainer, &error), FERRY_ERROR_FILE,
                 "model.onnx was rewritten");
    ASSERT_FAILS(ferry_save(run.executor, scratch_path("run"), NULL, &error), FERRY_ERROR_FILE,
                 "was rewritten");
    ASSERT_FAILS(ferry_onnx_save(run.model, run.executor, scratch_path("run"), &error),
                 FERRY_ERROR_FILE, "was rewritten");
    ck_assert(file_holds(scratch_path("run"), saved));
    end(&run);
}
END_TEST

START_TEST(a_run_that_has_copied_all_it_needs_ignores_a_rewrite) {
    const char *path = write_model(MISALIGNED, 0);
    double expected = loss_after(1);
    run run = start();
    (void)step(&run);
    ck_assert(spoil(path, true));
    ck_assert_double_eq(step(&run), expected);
    ASSERT_OK(ferry_save(run.executor, scratch_path("run"), NULL, &error));
    ck_assert(is_complete("run"));
    end(&run);
}
END_TEST

typedef struct writer {
    const char *path;
    bool truncates;
    pid_t process;
    int status;
} writer;

/* Goes on until a writer, which the first step starts, has ended. */
static bool await_writer(void *context, const ferry_progress *progress) {
    writer *writer = context;
    if (progress->steps == 1 && (writer->process = fork()) == 0) {
        _exit(!spoil(writer->path, writer->truncates));
    }
    return waitpid(writer->process, &writer->status, WNOHANG) == 0;
}

static bool grants_leases(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool granted = fcntl(file, F_SETLEASE, F_RDLCK) == 0;
    (void)close(file);
    return granted;
}

START_TEST(a_run_outlives_a_writer_that_its_lease_holds_back) {
    writer writer = {write_model(INLINE, 0), .truncates = _i};
    if (!grants_leases(writer.path)) {
        (void)fprintf(stderr, "skipped a test: this file system grants no leases\n");
        return;
    }
    run run = start_with("head", FERRY_OPTIONS(.devices = "cpu", .threads = 1));
    ferry_schedule schedule =
        FERRY_SCHEDULE(.steps = INT32_MAX, .after_step = await_writer, .context = &writer,
                       .checkpoint = scratch_path("run"), .checkpoint_every = INT32_MAX);
    ASSERT_OK(ferry_trainer_run(run.trainer, &schedule, &error));
    ck_assert_int_eq(writer.status, 0);
    ck_assert(is_complete("run"));
    (void)write_model(INLINE, 0);
    struct run calm = start_with("head", FERRY_OPTIONS(.devices = "cpu", .threads = 1));
    while (ferry_trainer_progress(calm.trainer)->steps <
           ferry_trainer_progress(run.trainer)->steps) {
        (void)step(&calm);
    }
    ck_assert_double_eq(step(&run), step(&calm));
    assert_same_state(run.executor, calm.executor);
    end(&calm), end(&run);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, weights_are_held_once_and_a_plan_holds_none, 0, 2 * STORAGE_COUNT);
    tcase_add_loop_test(tests, a_run_resumes_after_its_output_has_replaced_the_model, 0,
                        STORAGE_COUNT);
    tcase_add_test(tests, a_checkpoint_refuses_other_frozen_weights);
    tcase_add_loop_test(tests, a_checkpoint_holds_what_was_written, INLINE, MISALIGNED + 1);
    tcase_add_test(tests, a_save_is_complete_when_asked_or_when_the_model_is_gone);
    tcase_add_test(tests, loaded_weights_stay_in_their_file_and_may_be_saved_over_it);
    tcase_add_loop_test(tests, a_rewrite_between_steps_is_an_error_and_harms_no_file, 0, 2);
    tcase_add_test(tests, a_run_that_has_copied_all_it_needs_ignores_a_rewrite);
    tcase_add_loop_test(tests, a_run_outlives_a_writer_that_its_lease_holds_back, 0, 2);
}
