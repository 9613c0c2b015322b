/* The rules of ferry.h for NULL and for hooks, over the calls that take them. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#define ONNX_FILE "tests/abi/releases/1.0.0/stored/mlp.script.onnx"
#define ON_CPU FERRY_OPTIONS(.devices = "cpu", .threads = 1)
#define PAIR FERRY_F32, FERRY_SHAPE(2)

static ferry_value apply(const void *context, ferry_entry *entry, const ferry_value *inputs,
                         bool training) {
    (void)context, (void)entry, (void)training;
    return ferry_dense(inputs[0], "layer", 2);
}

static const ferry_model_input input = {"x", FERRY_F32, {1, {3}}, 0, 1};
static const ferry_model model = {sizeof model, "small", &input, 1, .apply = apply};
#define TRAINING(...) FERRY_TRAINING(.model = &model, __VA_ARGS__)

/* One good object of each kind, and places for results that must stay empty. */
static ferry_trainer *trainer, *no_trainer;
static ferry_executor *executor;
static ferry_checkpoint *checkpoint, *no_checkpoint;
static ferry_array *array, *no_array;
static ferry_onnx *onnx, *no_onnx;
static ferry_assignment *no_table;
static const char *path;
static float numbers[2];

static void make_objects(void) {
    path = scratch_path("run");
    ASSERT_OK(ferry_trainer_create(&TRAINING(.batch = 2), &ON_CPU, NULL, &trainer, &error));
    executor = ferry_trainer_executor(trainer);
    ASSERT_OK(ferry_save(executor, path, NULL, &error));
    ASSERT_OK(ferry_checkpoint_open(path, NULL, &checkpoint, &error));
    ASSERT_OK(ferry_array_wrap("pair", PAIR, numbers, NULL, &array, &error));
    ASSERT_OK(ferry_onnx_load(ONNX_FILE, NULL, NULL, &onnx, &error));
}

static void free_objects(void) {
    ck_assert(!no_trainer && !no_checkpoint && !no_array && !no_onnx && !no_table);
    ferry_onnx_destroy(onnx);
    ferry_array_close(array);
    ferry_checkpoint_close(checkpoint);
    ferry_trainer_destroy(trainer);
}

typedef struct row {
    const char *call;
    bool refused;
} row;

#define REFUSED(call)                                                                              \
    { #call, (call) == FERRY_ERROR_ARGUMENT }
#define EMPTY(call)                                                                                \
    { #call, !(call) }

static void assert_refused(const row *rows, size_t count) {
    for (size_t at = 0; at < count; at++) {
        ck_assert_msg(rows[at].refused, "%s is not refused", rows[at].call);
    }
}

START_TEST(null_is_refused) {
    const row rows[] = {
        REFUSED(ferry_trainer_create(&TRAINING(.batch = 2), &ON_CPU, NULL, NULL, NULL)),
        REFUSED(ferry_trainer_create(NULL, &ON_CPU, NULL, &no_trainer, NULL)),
        REFUSED(
            ferry_trainer_create(&TRAINING(.fetch_count = 1), &ON_CPU, NULL, &no_trainer, NULL)),
        REFUSED(ferry_trainer_create(&TRAINING(.fetches = &(const char *){NULL}, .fetch_count = 1),
                                     &ON_CPU, NULL, &no_trainer, NULL)),
        REFUSED(ferry_trainer_create(&TRAINING(.mean_count = 1), &ON_CPU, NULL, &no_trainer, NULL)),
        REFUSED(ferry_trainer_create(&TRAINING(.deviation_count = 1), &ON_CPU, NULL, &no_trainer,
                                     NULL)),
        REFUSED(ferry_trainer_create(&TRAINING(.batch = 2), &FERRY_OPTIONS(.memory_limit_count = 1),
                                     NULL, &no_trainer, NULL)),
        REFUSED(ferry_trainer_step(NULL, NULL)),
        REFUSED(ferry_trainer_run(NULL, &FERRY_SCHEDULE(.steps = 1), NULL)),
        REFUSED(ferry_trainer_run(trainer, NULL, NULL)),
        REFUSED(ferry_trainer_run(trainer, &FERRY_SCHEDULE(.checkpoint = path, .metadata_count = 1),
                                  NULL)),
        REFUSED(ferry_trainer_evaluate(NULL, NULL, NULL, NULL)),
        REFUSED(ferry_trainer_resume(NULL, path, NULL)),
        REFUSED(ferry_trainer_resume(trainer, NULL, NULL)),
        EMPTY(ferry_trainer_executor(NULL)),
        EMPTY(ferry_trainer_progress(NULL)),
        REFUSED(ferry_ranks_join(NULL, NULL, NULL)),

        REFUSED(ferry_save(executor, path, &FERRY_SAVE_OPTIONS(.metadata_count = 1), NULL)),
        REFUSED(ferry_save_start(executor, path, NULL, NULL, NULL)),
        REFUSED(ferry_save_check(NULL, NULL)),
        REFUSED(ferry_checkpoint_open(NULL, NULL, &no_checkpoint, NULL)),
        REFUSED(ferry_checkpoint_open(path, NULL, NULL, NULL)),
        REFUSED(ferry_checkpoint_lock(NULL, NULL, &(ferry_lock *){NULL}, NULL)),
        REFUSED(ferry_checkpoint_lock(path, NULL, NULL, NULL)),
        REFUSED(ferry_optimizer_restore(NULL, NULL, NULL, &(ferry_optimizer){0}, NULL)),
        REFUSED(ferry_optimizer_restore(path, NULL, NULL, NULL, NULL)),
        REFUSED(ferry_checkpoint_restore(NULL, executor, NULL)),
        REFUSED(ferry_checkpoint_restore(checkpoint, NULL, NULL)),
        REFUSED(ferry_checkpoint_load_weights(NULL, executor, NULL, NULL)),
        REFUSED(ferry_checkpoint_load_weights(checkpoint, NULL, NULL, NULL)),
        EMPTY(ferry_checkpoint_metadata(NULL, "ferry.format")),
        EMPTY(ferry_checkpoint_metadata(checkpoint, NULL)),

        REFUSED(ferry_array_open(NULL, NULL, NULL, &no_array, NULL)),
        REFUSED(ferry_array_open(path, NULL, NULL, NULL, NULL)),
        REFUSED(ferry_array_wrap("pair", PAIR, numbers, NULL, NULL, NULL)),
        REFUSED(ferry_array_read(NULL, FERRY_F32, numbers, sizeof numbers, NULL)),
        REFUSED(ferry_array_read(array, FERRY_F32, NULL, sizeof numbers, NULL)),
        REFUSED(ferry_array_read_rows(NULL, &(int64_t){0}, 1, FERRY_F32, numbers, 4, NULL)),
        REFUSED(ferry_array_read_rows(array, NULL, 1, FERRY_F32, numbers, 4, NULL)),
        REFUSED(ferry_array_read_rows(array, &(int64_t){0}, 1, FERRY_F32, NULL, 4, NULL)),
        REFUSED(ferry_write_npy(NULL, PAIR, numbers, NULL)),
        REFUSED(ferry_write_npy(path, PAIR, NULL, NULL)),
        EMPTY(ferry_array_describe(NULL)),
        EMPTY(ferry_array_labels(NULL)),

        REFUSED(ferry_assignment_load(path, NULL, NULL, NULL)),
        REFUSED(ferry_assignment_parse("#", 1, NULL, NULL, NULL)),
        REFUSED(ferry_assignment_parse(NULL, 1, NULL, &no_table, NULL)),
        REFUSED(ferry_assignment_save(NULL, path, NULL)),
        REFUSED(ferry_assignment_save(executor, NULL, NULL)),
        REFUSED(ferry_draw(NULL, "train", path, NULL)),
        REFUSED(ferry_draw(executor, "train", NULL, NULL)),

        REFUSED(ferry_onnx_load(ONNX_FILE, NULL, NULL, NULL, NULL)),
        REFUSED(ferry_onnx_parse(NULL, 1, NULL, NULL, &no_onnx, NULL)),
        REFUSED(ferry_onnx_parse("#", 1, NULL, NULL, NULL, NULL)),
        REFUSED(ferry_onnx_find(NULL, "x", NULL)),
        EMPTY(ferry_onnx_input(NULL, 0)),
        EMPTY(ferry_onnx_output(NULL, 0)),
        EMPTY(ferry_onnx_weight(NULL, 0)),
        EMPTY(ferry_onnx_logits(NULL, NULL)),
    };
    assert_refused(rows, COUNT_OF(rows));
}
END_TEST

START_TEST(a_null_program_is_one_that_could_not_be_made) {
    ferry_executor *none = NULL;
    ASSERT_FAILS(ferry_program_status(NULL, &error), FERRY_ERROR_MEMORY, "memory");
    ASSERT_FAILS(ferry_measure(NULL, NULL, NULL, NULL, &error), FERRY_ERROR_MEMORY, "memory");
    ASSERT_FAILS(ferry_compile(NULL, NULL, &none, &error), FERRY_ERROR_MEMORY, "memory");
}
END_TEST

static ferry_program *program;
static ferry_value x;

static void begin_program(void) {
    program = ferry_program_create(0, NULL);
    x = ferry_parameter(ferry_entry_create(program, "main"), "x", FERRY_F32, FERRY_SCALAR,
                        FERRY_FILLED(0));
}

START_TEST(a_run_refuses_null_lists_and_buffers) {
    begin_program();
    ferry_output(x, "y");
    ferry_executor *own = NULL;
    ASSERT_OK(ferry_compile(program, &ON_CPU, &own, &error));
    const row rows[] = {
        REFUSED(ferry_run(own, "main", NULL, 1, NULL, 0, NULL)),
        REFUSED(ferry_run(own, "main", NULL, 0, NULL, 1, NULL)),
        REFUSED(ferry_run(own, "main", NULL, 0, &(ferry_fetch){"y", NULL, 4}, 1, NULL)),
        REFUSED(ferry_read_state(own, "x", NULL, 4, NULL)),
        REFUSED(ferry_write_state(own, "x", NULL, 4, NULL)),
    };
    assert_refused(rows, COUNT_OF(rows));
    ASSERT_OK(ferry_run(own, "main", NULL, 0, &(ferry_fetch){"y", numbers, 4}, 1, &error));
    ferry_executor_destroy(own);
    ferry_program_destroy(program);
}
END_TEST

static bool end_program(void) {
    ferry_error error;
    bool refused = ferry_program_status(program, &error) == FERRY_ERROR_PROGRAM &&
                   strstr(error.message, "has a count but is NULL");
    ferry_program_destroy(program);
    return refused;
}

START_TEST(a_null_list_fails_the_program) {
    ferry_value y;
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 1);
#define STICKS(call)                                                                               \
    begin_program();                                                                               \
    (call);                                                                                        \
    ck_assert_msg(end_program(), "%s is not refused", #call)
    STICKS(ferry_apply(x.entry, "relu", NULL, 1, NULL, 0, &y, 1));
    STICKS(ferry_apply(x.entry, "softmax", &x, 1, NULL, 1, &y, 1));
    STICKS(ferry_apply(x.entry, "relu", &x, 1, NULL, 0, NULL, 1));
    STICKS(ferry_split(x, 0, NULL, 2, NULL));
    STICKS(ferry_gradients(x, NULL, 1, &y));
    STICKS(ferry_gradients(x, &x, 1, NULL));
    STICKS(ferry_apply_gradients(NULL, &x, 1, &sgd));
    STICKS(ferry_apply_gradients(&x, NULL, 1, &sgd));
    STICKS(ferry_onnx_apply(onnx, x.entry, FERRY_ONNX_TRAINING, NULL, 1, NULL, &y, 1));
    STICKS(ferry_onnx_apply(onnx, x.entry, FERRY_ONNX_TRAINING, &x, 1, NULL, NULL, 1));
    ferry_apply_gradients(NULL, NULL, 1, &sgd); /* which has no program to fail */
}
END_TEST

static void ignore_device(void *context, const ferry_device_listing *listing) {
    (void)context, (void)listing;
}

START_TEST(hooks_need_both_allocate_and_free) {
    test_hooks counted;
    test_hooks_init(&counted);
    ferry_hooks *half = &counted.hooks;
    if (_i) {
        half->allocate = NULL;
    } else {
        half->free = NULL;
    }
    ferry_ranks *ranks = NULL;
    ferry_prepared_op *op = NULL;
    size_t size = 0;
    ferry_op_request relu =
        FERRY_OP_REQUEST(.device = "cpu", .op = "relu", .inputs = &(ferry_tensor_type){PAIR},
                         .input_count = 1);
    program = ferry_program_create(0, half);
    const row rows[] = {
        REFUSED(ferry_program_status(program, NULL)),
        REFUSED(ferry_trainer_create(&TRAINING(.batch = 2), &ON_CPU, half, &no_trainer, NULL)),
        REFUSED(ferry_checkpoint_open(path, half, &no_checkpoint, NULL)),
        REFUSED(ferry_array_open(path, NULL, half, &no_array, NULL)),
        REFUSED(ferry_array_wrap("pair", PAIR, numbers, half, &no_array, NULL)),
        REFUSED(ferry_onnx_load(ONNX_FILE, NULL, half, &no_onnx, NULL)),
        REFUSED(ferry_onnx_parse("#", 1, NULL, half, &no_onnx, NULL)),
        REFUSED(ferry_assignment_load(path, half, &no_table, NULL)),
        REFUSED(ferry_assignment_parse("#", 1, half, &no_table, NULL)),
        REFUSED(ferry_list_devices(&ON_CPU, half, ignore_device, NULL, NULL)),
        REFUSED(ferry_ranks_join(half, &ranks, NULL)),
        REFUSED(ferry_op_prepare(&relu, &ON_CPU, half, &op, &size, NULL)),
    };
    assert_refused(rows, COUNT_OF(rows));
    ASSERT_FAILS(ferry_conform(NULL, NULL, half, &error), FERRY_ERROR_ARGUMENT, "both or neither");
    ck_assert_int_eq(counted.allocations, 0);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_checked_fixture(tests, make_objects, free_objects);
    tcase_add_test(tests, null_is_refused);
    tcase_add_test(tests, a_null_program_is_one_that_could_not_be_made);
    tcase_add_test(tests, a_run_refuses_null_lists_and_buffers);
    tcase_add_test(tests, a_null_list_fails_the_program);
    tcase_add_loop_test(tests, hooks_need_both_allocate_and_free, 0, 2);
}
