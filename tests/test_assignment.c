/* Assignment tables: their format, their errors, and that a written one gives the same plan. */
#include "tests/support/nets.h"
#include "tests/support/scratch.h"
#include "tests/support/script.h"

#include <stdio.h>

#define DEVICES "simnpu,simnpu2,cpu"
#define LAYER "my \"layer\""

/* "train" and "test" each have LAYER/matmul, LAYER/add, LAYER/tanh, relu, relu_2, softmax and mean.
 */
static ferry_program *create_small(const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(0, hooks);
    for (int at = 0; at < 2; at++) {
        ferry_entry *entry = ferry_entry_create(program, at ? "test" : "train");
        ferry_value x =
            ferry_dense(ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(2, 3)), LAYER, 4);
        ferry_scope_begin(entry, LAYER);
        x = ferry_tanh(x);
        ferry_scope_end(entry);
        ferry_output(ferry_mean(ferry_softmax(ferry_relu(ferry_relu(x)), 1), FERRY_ALL_AXES, false),
                     "y");
    }
    return program;
}

/* The table is gone before the executor is used. */
static ferry_status compile_file(ferry_program *program, ferry_options options,
                                 const char *device_options, const char *path,
                                 ferry_executor **executor, ferry_error *error) {
    ferry_assignment *table = NULL;
    TRY(ferry_assignment_load(path, NULL, &table, error));
    options.assignment = table;
    options.devices = options.devices ? options.devices : DEVICES;
    ferry_status status = compile_with(program, options, device_options, executor, error);
    ferry_assignment_destroy(table);
    return status;
}

/* A letter for each op in order: 1 or 2 for an accelerator, and c for the CPU. */
static void assert_devices(const ferry_executor *executor, const char *entry,
                           const char *expected) {
    char got[16] = "";
    const ferry_op_report *const *ops = ferry_executor_report(executor, entry)->ops;
    for (size_t at = 0; ops[at]; at++) {
        got[at] = "c12"[strlen(ops[at]->device) == 3 ? 0 : strlen(ops[at]->device) - 5];
    }
    ck_assert_str_eq(got, expected);
}

static void assert_file_gives(const char *path, const char *train, const char *test) {
    ferry_program *program = create_small(NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_file(program, FERRY_OPTIONS(.threads = 1), NULL, path, &executor, &error));
    assert_devices(executor, "train", train);
    assert_devices(executor, "test", test);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

/* ---- Reading ---- */

START_TEST(a_file_of_version_1_opens) {
    assert_file_gives("tests/data/assignment_v1.txt", "22cc211", "22cc21c");
    assert_file_gives(scratch_text("empty", ""), "1111111", "1111111");
}
END_TEST

#define BYTES(text)                                                                                \
    { (text), sizeof(text) - 1 }

static const struct {
    const char *bytes;
    size_t size;
} savings[] = {BYTES("relu_2 cpu\nmean cpu"),
               BYTES("\xef\xbb\xbfrelu_2 cpu\r\nmean cpu\r\n\x1a"),
               BYTES("# one\rrelu_2\tcpu\t\r\r  mean   CPU # two\r"),
               BYTES("VERSION 01\nNode relu_2 cpu\n\xef\xbb\xbfversion 1\nOP Reduce_Mean cpu\n"),
               BYTES("\u201crelu_2\u201d\u00a0cpu\n\u2018mean\u2019\u3000\"cpu\"\u200b\n"),
               BYTES("\x93relu_2\x94\xa0"
                     "cpu # caf\xe9\nmean cpu\n"),
               BYTES("\xff\xfe*\0_\0"
                     "2\0 \0c\0p\0u\0\r\0\n\0m\0e\0a\0n\0 \0c\0p\0u\0"),
               BYTES("\xfe\xff\0*\0_\0"
                     "2\0 \0c\0p\0u\0\n\0m\0e\0a\0n\0 \0c\0p\0u")};

START_TEST(it_reads_the_same_however_it_was_saved) {
    assert_file_gives(scratch_write("table", savings[_i].bytes, savings[_i].size), "1111c1c",
                      "1111c1c");
}
END_TEST

static const struct {
    const char *line;
    ferry_status status;
    const char *words;
} faults[] = {
    {"relu", FERRY_ERROR_FILE, "'relu' needs a space and a device"},
    {"relu = cpu", FERRY_ERROR_FILE, "expected 'PATTERN DEVICE'"},
    {"node my layer/add cpu", FERRY_ERROR_FILE, "in quotes"},
    {"\"relu cpu", FERRY_ERROR_FILE, "a quote is not closed"},
    {"\"\\q\" cpu", FERRY_ERROR_FILE, "in quotes, \\ goes before"},
    {"\"\\x00\" cpu", FERRY_ERROR_FILE, "not 00"},
    {"re\x01lu cpu", FERRY_ERROR_FILE, "the byte 0x01"},
    {"version 2", FERRY_ERROR_FILE, "has version 2, and this Ferry reads version 1"},
    {"version cpu", FERRY_ERROR_FILE, "'node version DEVICE'"},
    {"relu_3 cpu", FERRY_ERROR_PLACEMENT,
     "the pin 'relu_3' matches no node; did you mean 'relu_2'"},
    {"block*/add cpu", FERRY_ERROR_PLACEMENT, "matches no node"},
    {"node relu* cpu", FERRY_ERROR_PLACEMENT, "matches no node"},
    {"op relu_2 cpu", FERRY_ERROR_PLACEMENT, "matches no node"},
    {"conv cpu", FERRY_ERROR_PLACEMENT, "matches no node"},
    {"softmax/exp cpu", FERRY_ERROR_PLACEMENT, "the parts of 'softmax' go where it is pinned"},
    {"relu simnpo", FERRY_ERROR_PLACEMENT, "not in the device list; did you mean 'simnpu'"},
    {"matmul simnpu2", FERRY_ERROR_PLACEMENT, "but simnpu2 lacks matmul"},
    {"tanh simnpu", FERRY_ERROR_PLACEMENT, "but is barred by 'simnpu:tanh'"},
    {"relu mock", FERRY_ERROR_PLACEMENT, "but mock declined it"},
    {"relu simnpu3", FERRY_ERROR_PLACEMENT, "but simnpu3 has too little memory"}};

START_TEST(each_error_gives_its_line) {
    char text[128];
    (void)snprintf(text, sizeof text, "# first\r\n\rmean cpu\n%s\nsoftmax cpu\n", faults[_i].line);
    ferry_program *program = create_small(NULL);
    ferry_executor *executor = NULL;
    ferry_error error;
    ferry_status status = compile_file(
        program,
        FERRY_OPTIONS(.devices = "simnpu,simnpu2,simnpu3,mock", .black_list = "simnpu:tanh"),
        "simnpu2.ops=add simnpu3.memory=8 mock.decline=relu", scratch_text("table.txt", text),
        &executor, &error);
    ck_assert_msg(status == faults[_i].status && strstr(error.message, "table.txt, line 4: ") &&
                      strstr(error.message, faults[_i].words),
                  "%s", status ? error.message : "no error");
    ferry_program_destroy(program);
}
END_TEST

START_TEST(other_files_and_entries_are_refused) {
    ferry_assignment *table = NULL;
    ASSERT_FAILS(ferry_assignment_load(scratch_path("absent"), NULL, &table, &error),
                 FERRY_ERROR_FILE, "absent");
    ASSERT_FAILS(ferry_assignment_parse("#\0\n\0", 4, NULL, &table, &error), FERRY_ERROR_FILE,
                 "line 1: it holds the byte 0x00");
    ferry_program *program = create_small(NULL);
    ferry_executor *executor = NULL;
    ASSERT_FAILS(
        compile_file(program, FERRY_OPTIONS(.threads = 1), NULL,
                     scratch_text("table", "entry tset\nrelu cpu"), &executor, &error),
        FERRY_ERROR_PLACEMENT,
        "line 2: the pin 'relu' is for an entry 'tset', and there is none; did you mean 'test'");
    ferry_program_destroy(program);
}
END_TEST

START_TEST(the_first_match_decides_and_a_dead_line_is_warned_of) {
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = create_small(&hooks.hooks);
    ferry_executor *executor = NULL;
    const char *path =
        scratch_text("table", "relu_2 simnpu2\nrelu cpu\nnode relu cpu\n*mean simnpu\n");
    ASSERT_OK(
        compile_file(program, FERRY_OPTIONS(PINS({"mean", "cpu"})), NULL, path, &executor, &error));
    assert_devices(executor, "train", "111c21c");
    ck_assert_str_eq(op_named(executor, "train", "relu")->reason, "pinned by 'relu' on line 2");
    ck_assert_msg(hooks.warnings == 1 && strstr(hooks.log, "line 4: '*mean' has no effect"), "%s",
                  hooks.log);
    ferry_executor_destroy(executor);

    executor = compile_for(program, DEVICES, NULL, NULL);
    assert_devices(executor, "train", "1111111");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

/* ---- Writing ---- */

static void assert_same_plan(const ferry_report *first, const ferry_report *second) {
    ck_assert_uint_eq(list_length(first->ops), list_length(second->ops));
    for (size_t at = 0; first->ops[at]; at++) {
        const ferry_op_report *a = first->ops[at], *b = second->ops[at];
        ck_assert_msg(!strcmp(a->name, b->name) && !strcmp(a->device, b->device) &&
                          a->region == b->region,
                      "%s on %s became %s on %s", a->name, a->device, b->name, b->device);
    }
    ck_assert_mem_eq(&first->traffic, &second->traffic, sizeof first->traffic);
}

/* Reads back with no black list and no pins, and destroys the executor. Gives the table. */
static const char *assert_reads_back(ferry_program *program, ferry_executor *executor,
                                     ferry_options options, const char *device_options) {
    const char *const entries[] = {"train", "test", script_entries[0], script_entries[1]};
    const char *path = scratch_path("written");
    ASSERT_OK(ferry_assignment_save(executor, path, &error));
    ferry_executor *again = NULL;
    ASSERT_OK(compile_file(program, options, device_options, path, &again, &error));
    for (size_t at = 0; at < COUNT_OF(entries); at++) {
        if (ferry_executor_report(executor, entries[at])) {
            assert_same_plan(ferry_executor_report(executor, entries[at]),
                             ferry_executor_report(again, entries[at]));
        }
    }
    contents written = read_contents(path);
    ASSERT_OK(ferry_assignment_save(again, path, &error));
    ck_assert(file_holds(path, written));
    ferry_executor_destroy(again);
    ferry_executor_destroy(executor);
    return written.bytes;
}

static const struct {
    const char *model, *options, *black_list, *words;
} placements[] = {{"mlp", NULL, "simnpu:adam,relu_grad", "simnpu2"},
                  {"mlp", "simnpu.memory=2M simnpu2.memory=1M", NULL, " cpu"},
                  {"llama", "simnpu.dense=1 simnpu.ops=matmul,add,sub,mul,div,exp,max,sum,copy",
                   NULL, "decomposed"},
                  {"llama", "simnpu.dense=1 simnpu.align=64 simnpu.memory=6M simnpu2.mode=segment",
                   "simnpu2:add", "simnpu2"}};

START_TEST(a_model_reads_back) {
    ferry_program *program = net_create(builtin_find(placements[_i].model), FERRY_ADAM, NULL);
    ferry_executor *executor =
        compile_for(program, DEVICES, placements[_i].options, placements[_i].black_list);
    ck_assert(strstr(assert_reads_back(program, executor, FERRY_OPTIONS(.devices = DEVICES),
                                       placements[_i].options),
                     placements[_i].words));
    ferry_program_destroy(program);
}
END_TEST

START_TEST(random_programs_read_back) {
    char devices[64];
    (void)snprintf(devices, sizeof devices, "%s,%s", setups[_i].first, setups[_i].second);
    for (uint64_t seed = 0; seed < 6; seed++) {
        scripted run;
        scripted_compile(&run, (uint64_t)_i * 100 + seed, false, &setups[_i]);
        assert_reads_back(run.program, run.executor,
                          FERRY_OPTIONS(.devices = devices, .no_fusion = run.no_fusion,
                                        .no_folding = run.no_folding),
                          setups[_i].options);
        run.executor = NULL;
        scripted_destroy(&run);
    }
}
END_TEST

START_TEST(entries_that_differ_get_sections) {
    ferry_program *program = create_small(NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_file(program, FERRY_OPTIONS(.threads = 1), NULL,
                           "tests/data/assignment_v1.txt", &executor, &error));
    const char *text =
        assert_reads_back(program, executor, FERRY_OPTIONS(.devices = DEVICES), NULL);
    ck_assert(strstr(text, "\nentry train\nnode mean ") &&
              strstr(text, "\nentry test\nnode mean "));
    ck_assert_ptr_null(strstr(strstr(text, "node softmax ") + 1, "node softmax "));
    ferry_program_destroy(program);
}
END_TEST

START_TEST(an_inserted_copy_gets_a_line_only_where_it_was_moved) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x = ferry_tanh(ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(3, 3)));
    ferry_output(ferry_name(ferry_relu(ferry_transpose(x, 0, 1)), "last/relu"), "y");
    ferry_executor *executor = NULL;
    ASSERT_OK(
        compile_with(program,
                     FERRY_OPTIONS(.devices = DEVICES, PINS({"last/relu", "simnpu"},
                                                            {_i ? "last/*" : "last/relu", "cpu"})),
                     "simnpu.dense=1", &executor, &error));
    assert_devices(executor, "train", _i ? "1c1" : "111");
    const char *text =
        assert_reads_back(program, executor, FERRY_OPTIONS(.devices = DEVICES), "simnpu.dense=1");
    ck_assert_int_eq(!!strstr(text, "\ncopy last/relu/dense_0 "), _i);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(any_name_reads_back_among_thousands) {
    static const char *const names[] = {
        "version",  "entry",        "node", "*",      "a*",        "ab",      "# x",
        "'",        "two\nlines\r", " ",    "a\\b\"", "caf\u00e9", "caf\xe9", "\u201cq\u201d",
        "a\u00a0b", "tanh"};
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(2));
    for (size_t at = 0; at < 3000; at++) {
        x = at % 2 ? ferry_tanh(x) : ferry_relu(x);
        x = at < COUNT_OF(names) ? ferry_name(x, names[at]) : x;
    }
    ferry_output(x, "y");
    const char *text = assert_reads_back(program, compile_for(program, DEVICES, NULL, "relu"),
                                         FERRY_OPTIONS(.devices = DEVICES), NULL);
    ck_assert(strstr(text, "node \"caf\u00e9\" ") && strstr(text, "node \"caf\\xe9\" "));
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_failure_leaves_the_old_file) {
    const char *path = scratch_text("table", "relu cpu\n");
    bool reached = true;
    for (long failing = 1; reached; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        contents before = read_contents(path);
        ferry_program *program = create_small(&hooks.hooks);
        ferry_assignment *table = NULL;
        ferry_executor *executor = NULL;
        ferry_error error;
        if (ferry_assignment_load(path, &hooks.hooks, &table, &error) != FERRY_OK ||
            ferry_compile(program,
                          &FERRY_OPTIONS(.devices = "cpu", .threads = 1, .assignment = table),
                          &executor, &error) != FERRY_OK ||
            ferry_assignment_save(executor, path, &error) != FERRY_OK) {
            ck_assert_msg(strstr(error.message, "memory") && file_holds(path, before), "%s",
                          error.message);
        }
        reached = hooks.allocations >= failing;
        if (!reached) {
            hooks.failing_allocation = 0;
            ASSERT_FAILS(ferry_assignment_save(executor, scratch_path("no/folder"), &error),
                         FERRY_ERROR_FILE, "no/folder");
        }
        ferry_executor_destroy(executor);
        ferry_assignment_destroy(table);
        ferry_program_destroy(program);
        ck_assert_int_eq(hooks.live, 0);
    }
    ck_assert(strstr(read_contents(path).bytes, "node relu_2 "));
    ck_assert_uint_eq(scratch_count(), 1);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, a_file_of_version_1_opens);
    tcase_add_loop_test(tests, it_reads_the_same_however_it_was_saved, 0, COUNT_OF(savings));
    tcase_add_loop_test(tests, each_error_gives_its_line, 0, COUNT_OF(faults));
    tcase_add_test(tests, other_files_and_entries_are_refused);
    tcase_add_test(tests, the_first_match_decides_and_a_dead_line_is_warned_of);
    tcase_add_loop_test(tests, a_model_reads_back, 0, COUNT_OF(placements));
    add_setup_test(tests, random_programs_read_back);
    tcase_add_loop_test(tests, an_inserted_copy_gets_a_line_only_where_it_was_moved, 0, 2);
    tcase_add_test(tests, entries_that_differ_get_sections);
    tcase_add_test(tests, any_name_reads_back_among_thousands);
    tcase_add_test(tests, a_failure_leaves_the_old_file);
}
