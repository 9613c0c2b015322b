/* A program as a user wrote it for release 1.0. It takes a tour of the calls that have a sized
 * struct, and then takes it again for each struct, with that one sized as by another release.
 *
 *   client PLUGIN ONNX_MODEL      in a folder that it may write to */
#include <ferry/ferry.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Structs of other sizes ---- */

enum {
    REFUSED = 10, /* exit statuses of a tour */
    NONE_CHOSEN
};

static int chosen, passed, added_bytes;
static const char *chosen_name;

/* A copy that ends where readable memory does, so that a read past its size is a crash. */
static const void *resize(const void *given, const char *name) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), own = *(const size_t *)given;
    if (passed++ != chosen) {
        return given;
    }
    chosen_name = name;
    size_t size = own + (size_t)added_bytes, room = (size / page + 1) * page;
    char *pages =
        mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + room, page, PROT_NONE) != 0) {
        abort();
    }
    char *copy = pages + room - size;
    memcpy(copy, given, size < own ? size : own);
    memcpy(copy, &size, sizeof size);
    return copy;
}

#define SIZED(...) ((const __typeof__(__VA_ARGS__) *)resize(&(__VA_ARGS__), #__VA_ARGS__))

/* ---- The tour ---- */

static ferry_error error;

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "client.c:%d: %s does not hold\n", __LINE__, #condition);              \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)

static void must(ferry_status status) {
    if (status != FERRY_OK && !chosen_name) {
        fprintf(stderr, "client: %s\n", error.message);
    }
    if (status != FERRY_OK) {
        _exit(chosen_name ? REFUSED : 1);
    }
}

static void *allocate(void *context, size_t size, size_t alignment) {
    (void)context;
    void *memory = NULL;
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

#define HOOKS SIZED(FERRY_HOOKS(.allocate = allocate, .free = release))
#define OPTIONS(...) SIZED(FERRY_OPTIONS(.threads = 1, __VA_ARGS__))

static const char *plugin_file, *model_file;

/* Plain descent on the sum of w^3, at a rate of 1/8, takes 1 to 5/8 and 2 to 1/2. */
static void descend(const ferry_options *options) {
    ferry_program *program = ferry_program_create(0, HOOKS);
    ferry_register_plugin(program, plugin_file);
    ferry_entry *entry = ferry_entry_create(program, "train");
    float weights[] = {1, 2}, loss = 0;
    ferry_value w = ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(2), FERRY_DATA(weights));
    ferry_value cubes = FERRY_NONE;
    ferry_apply(entry, "cube", &w, 1, NULL, 0, &cubes, 1);
    ferry_value sum = ferry_sum(cubes, FERRY_AXES(0), false);
    ferry_output(sum, "loss");
    ferry_optimizer sgd = ferry_optimizer_defaults(FERRY_SGD, 0.125);
    sgd.name = NULL;
    ferry_minimize(sum, SIZED(sgd));

    ferry_executor *executor = NULL;
    must(ferry_measure(program, OPTIONS(.devices = "cpu"), NULL, NULL, &error));
    must(ferry_compile(program, options, &executor, &error));
    must(ferry_run(executor, "train", NULL, 0, &(ferry_fetch){"loss", &loss, sizeof loss}, 1,
                   &error));
    must(ferry_read_state(executor, "w", weights, sizeof weights, &error));
    EXPECT(loss == 9 && weights[0] == 0.625F && weights[1] == 0.5F);
    const ferry_report *report = ferry_executor_report(executor, "train");
    EXPECT(strcmp(report->memories[0]->device, "frozen") == 0 && report->traffic.internal > 0);
    EXPECT(strcmp(report->fallbacks[0]->op, "cube") == 0 && report->threads == 1);

    ferry_checkpoint *checkpoint = NULL;
    must(ferry_save(executor, "state", SIZED(FERRY_SAVE_OPTIONS(.weights_only = true)), &error));
    must(ferry_checkpoint_open("state", HOOKS, &checkpoint, &error));
    must(ferry_reset(executor, &error));
    must(ferry_checkpoint_load_weights(checkpoint, executor, NULL, &error));
    must(ferry_read_state(executor, "w", weights, sizeof weights, &error));
    EXPECT(weights[1] == 0.5F);
    ferry_checkpoint_close(checkpoint);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

static void count_device(void *count, const ferry_device_listing *listing) {
    *(int *)count += listing->info && strcmp(listing->name, "frozen") == 0;
}

static void count_passed(void *count, const ferry_case_result *result) {
    EXPECT(result->verdict != FERRY_VERDICT_FAILED);
    *(int *)count += result->verdict == FERRY_VERDICT_PASSED;
}

static void use_loaded_plugin(void) {
#define LOADED OPTIONS(.devices = "frozen", .plugins = &plugin_file, .plugin_count = 1)
    descend(LOADED);
    int devices = 0, cases = 0;
    must(ferry_list_devices(LOADED, HOOKS, count_device, &devices, &error));
    must(ferry_conform(
        SIZED(FERRY_CONFORM_OPTIONS(.device = "frozen", .cases = &(const char *){"relu"},
                                    .case_count = 1, .visit = count_passed, .context = &cases)),
        LOADED, HOOKS, &error));
    EXPECT(devices == 1 && cases > 0);
}

/* The structs that lie behind other structs' pointers. */
static void use_linked_plugin(void) {
    const ferry_plugin *(*entry)(void) = NULL;
    *(void **)&entry = dlsym(dlopen(plugin_file, RTLD_NOW), "ferry_plugin_entry");
    const ferry_driver *driver = SIZED(*entry()->drivers[0]);
    descend(OPTIONS(.devices = "frozen", .drivers = &driver, .driver_count = 1));

    ferry_custom_op copy = *entry()->ops[0];
    const ferry_custom_kernel *kernel = SIZED(*copy.kernels[0]);
    copy.kernels = &kernel;
    const ferry_custom_op *op = SIZED(copy);
    ferry_tensor_type pair = {FERRY_F32, FERRY_SHAPE(2)};
    ferry_prepared_op *prepared = NULL;
    size_t workspace = 0;
    must(ferry_op_prepare(
        SIZED(FERRY_OP_REQUEST(.device = "cpu", .op = "cube", .inputs = &pair, .input_count = 1)),
        OPTIONS(.custom_ops = &op, .custom_op_count = 1), HOOKS, &prepared, &workspace, &error));
    float x[] = {2, 3}, y[2];
    must(ferry_op_launch(prepared, (const void *[]){x}, (void *[]){y}, workspace, &error));
    EXPECT(y[0] == 8 && y[1] == 27);
    ferry_op_release(prepared);
}

static ferry_value apply_model(const void *context, ferry_entry *entry, const ferry_value *inputs,
                               bool training) {
    (void)context, (void)entry, (void)training;
    ferry_value pooled = ferry_max_pool(inputs[0], SIZED(FERRY_WINDOW(.size = FERRY_SHAPE(2))));
    return ferry_dense(ferry_reshape(pooled, FERRY_SHAPE(-1, 2)), "head", 2);
}

static ferry_status take_step(void *trainer, ferry_error *failure) {
    return ferry_trainer_step(trainer, failure);
}

static void find_nothing(void *context, const ferry_finding *finding) {
    (void)context;
    EXPECT(!finding);
}

static void train_on_a_table(void) {
    FILE *file = fopen("table", "w");
    EXPECT(file && fputs("1,0,0,0,0\n0,0,0,1,1\n", file) >= 0 && fclose(file) == 0);
    ferry_array *table = NULL, *wrapped = NULL;
    ferry_assignment *pins = NULL;
    must(ferry_array_open("table", SIZED(FERRY_ARRAY_OPTIONS(.label_column = "-1")), HOOKS, &table,
                          &error));
    must(ferry_array_wrap("labels", FERRY_U8, FERRY_SHAPE(2), "\0\1", HOOKS, &wrapped, &error));
    must(ferry_assignment_parse("adam cpu", 8, HOOKS, &pins, &error));

    ferry_model_input input = {"x", FERRY_F32, FERRY_SHAPE(1, 4), 0, 0};
    ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, 0.1);
    ferry_trainer *trainer = NULL;
    const ferry_model *model = SIZED(
        FERRY_MODEL(.name = "pool", .inputs = &input, .input_count = 1, .apply = apply_model));
    must(ferry_trainer_create(
        SIZED(FERRY_TRAINING(.model = model, .optimizer = SIZED(adam), .batch = 2,
                             .data = {&(const ferry_array *){table}, wrapped})),
        OPTIONS(.devices = "simnpu", .assignment = pins), HOOKS, &trainer, &error));
    (void)unlink("run"); /* the last tour's, which a fresh run does not replace */
    must(ferry_trainer_run(trainer, SIZED(FERRY_SCHEDULE(.steps = 40, .checkpoint = "run")),
                           &error));
    size_t compared = 0;
    must(ferry_check(
        ferry_trainer_executor(trainer),
        SIZED(FERRY_CHECK_OPTIONS(.step = take_step, .visit = find_nothing, .context = trainer)),
        &compared, &error));
    const ferry_progress *progress = ferry_trainer_progress(trainer);
    EXPECT(compared > 0 && progress->steps == 43 && progress->loss < 0.05);
    must(ferry_trainer_resume(trainer, "run", &error));
    EXPECT(progress->steps == 40);
    ferry_trainer_destroy(trainer);
    ferry_assignment_destroy(pins);
    ferry_array_close(wrapped);
    ferry_array_close(table);
}

static void import_a_model(void) {
    ferry_onnx *model = NULL;
    must(ferry_onnx_load(model_file, SIZED(FERRY_ONNX_OPTIONS(.freeze = "*")), HOOKS, &model,
                         &error));
    EXPECT(ferry_onnx_weight(model, 0)->data && !ferry_onnx_weight(model, 0)->trained);
    ferry_onnx_destroy(model);
}

/* In a process of its own, so that a refusal need not clean up. */
static int tour(int added, int which) {
    pid_t child = fork();
    if (child == 0) {
        added_bytes = added;
        chosen = which;
        use_loaded_plugin();
        use_linked_plugin();
        train_on_a_table();
        import_a_model();
        if (chosen_name) {
            fprintf(stderr, "client: %s was not refused\n", chosen_name);
        }
        _exit(chosen_name ? 0 : NONE_CHOSEN);
    }
    int status = 0;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

int main(int count, char **words) {
    EXPECT(count == 3);
    plugin_file = words[1];
    model_file = words[2];
    EXPECT(tour(0, -1) == NONE_CHOSEN);
    int refusals = 0, others = 0;
    for (int added = -8; added <= 8; added += 16) {
        for (int which = 0, outcome = 0; (outcome = tour(added, which)) != NONE_CHOSEN; which++) {
            refusals += outcome == REFUSED;
            others += outcome != REFUSED;
            EXPECT(outcome == REFUSED || outcome == 0);
        }
    }
    EXPECT(refusals > 0 && others == 0);
    printf("test-abi: the client and its plugin run, and %d structs of other sizes are refused\n",
           refusals);
    return 0;
}
