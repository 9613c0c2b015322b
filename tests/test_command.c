/* The command and the examples, run as a user runs them. */
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <fcntl.h>
#include <ferry/checkpoint.h>
#include <jansson.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FERRY "exec " BUILD_DIRECTORY "/ferry "
#define ROWS "tests/data/divnet_a.npy "
#define DIVNET_DATA                                                                                \
    "--data d=tests/data/divnet_d.npy " ROWS ROWS ROWS "--labels tests/data/divnet_y.npy "
/* The run that tests/data/version1.safetensors is from. */
#define DIVNET                                                                                     \
    "divnet " DIVNET_DATA "--optimizer adam --batch 4 --seed 3 --freeze 'fc1.*' --devices cpu "

typedef struct result {
    int status; /* the exit status, or minus the signal */
    const char *out, *err;
} result;

/* Runs a line of shell, in which $S is the scratch folder. */
static pid_t start(const char *line) {
    setenv("S", scratch_path(""), 1);
    const char *out = scratch_text("stdout", "");
    const char *err = scratch_text("stderr", "");
    pid_t child = fork();
    if (child == 0) {
        dup2(open(out, O_WRONLY), STDOUT_FILENO);
        dup2(open(err, O_WRONLY), STDERR_FILENO);
        execl("/bin/sh", "sh", "-c", line, NULL);
        _exit(127);
    }
    return child;
}

static result finish(pid_t child) {
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return (result){WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
                    read_contents(scratch_path("stdout")).bytes,
                    read_contents(scratch_path("stderr")).bytes};
}

static result succeed(const char *line) {
    result result = finish(start(line));
    ck_assert_msg(result.status == 0, "%s: status %d: %.900s", line, result.status, result.err);
    return result;
}

static json_t *parse(result result) {
    json_t *object = json_loads(result.out, 0, NULL);
    ck_assert_msg(json_is_object(object), "not one JSON object: %.900s", result.out);
    return object;
}

static void assert_has(const char *text, const char *part) {
    ck_assert_msg(strstr(text, part), "no \"%s\" in: %.900s", part, text);
}

#define UNPACK(...) ck_assert_int_eq(json_unpack(__VA_ARGS__), 0)

/* ---- Bad input ---- */

static const struct {
    const char *line;
    int status;
    const char *message;
} refusals[] = {
    {FERRY, 2, "name a command"},
    {FERRY "trian mlp", 2, "unknown command 'trian'; did you mean 'train'?"},
    {FERRY "train", 2, "name a model"},
    {FERRY "train mpl", 2, "unknown model 'mpl'; did you mean 'mlp'?"},
    {FERRY "train mlp --epoch 2", 2, "unknown flag '--epoch'; did you mean '--epochs'?"},
    {FERRY "train mlp --batch-size=2", 2, "did you mean '--batch'?"},
    {FERRY "train mlp --seconds 1", 2, "train does not take --seconds"},
    {FERRY "train mlp extra", 2, "unexpected word 'extra'"},
    {FERRY "train mlp --lr", 2, "--lr needs a value"},
    {FERRY "train mlp --lr 0,1", 2, "--lr takes a number"},
    {FERRY "train mlp --lr nan", 2, "--lr takes a number"},
    {FERRY "train mlp --batch 0", 2, "--batch takes a whole number from 1"},
    {FERRY "train mlp --steps 99999999999999999999", 2, "too large"},
    {FERRY "train mlp --optimizer adm", 2, "did you mean 'adam'?"},
    {FERRY "train mlp --epochs 1 --steps 1", 2, "not both"},
    {FERRY "train mlp --checkpoint $S/run --resume --overwrite", 2, "not both"},
    {FERRY "train mlp --resume", 2, "--resume needs --checkpoint"},
    {FERRY "train mlp --data " ROWS, 2, "--data needs --labels"},
    {FERRY "train mlp --output $S/mlp.onnx", 2, "--output takes a .safetensors file"},
    {FERRY "train mlp --data $S/x --labels $S/y --checkpoint $S/x", 2, "a file of its own"},
    {FERRY "train divnet --data " ROWS "--labels " ROWS, 2, "for each of a, b, c, d, or an .npz"},
    {FERRY "train mlp --data image=" ROWS "--labels " ROWS, 2,
     "no input 'image'; its inputs are x"},
    {FERRY "train " DIVNET "--label-column 1", 2, "--label-column needs a CSV, JSON Lines"},
    {FERRY "train " DIVNET "--mean 1,x", 2, "--mean takes"},
    {FERRY "train " DIVNET "--fetch logit", 2,
     "no tensor 'logit' to fetch; did you mean 'logits'?"},
    {FERRY "plan divnet --devices simnup,cpu", 2, "did you mean 'simnpu'?"},
    {FERRY "plan divnet --devices cpu --black-list reluu", 2, "did you mean 'relu'?"},
    {FERRY "plan divnet --devices simnpu,cpu --device-option simnpu.ops=matmul --strict", 1,
     "strict"},
    {FERRY "plan divnet --devices cpu --black-list reluu --black-list relu", 2, "'reluu'"},
    {FERRY "devices --strict", 2, "devices does not take --strict"},
    {FERRY "plan mlp --memory 40M", 2, "--memory takes DEVICE=SIZE"},
    {FERRY "plan mlp --memory cpu=4X", 2, "--memory takes DEVICE=SIZE"},
    {FERRY "plan mlp --devices cpu --memory cpu=1G --memory cpu=0.5KiB", 1, "512"},
    {FERRY "plan absent.onnx", 1, "absent.onnx: cannot open"},
    {FERRY "train mlp --data $S/absent --labels " ROWS, 1, "absent: cannot open"},
    {"head -c 500 " ROWS ">$S/cut; " FERRY "train mlp --data $S/cut --labels " ROWS, 1,
     "cut is truncated"},
    {FERRY "train mlp --data " ROWS "--labels " ROWS, 1,
     "has the shape [10, 32], but the model's input 'x' takes rows of [784]"},
    {"seq 0 9 >$S/y; " FERRY "train " DIVNET "--labels $S/y", 1,
     "the label 9 in row 10 is out of range"},
    {FERRY "train mlp --devices cpu --optimizer sgd --lr 1e30", 1,
     "the loss at step 2 is not finite"},
    {FERRY "train mlp --weights " ROWS, 1, "not a safetensors file"},
    {FERRY "train mlp --checkpoint $S/absent/run", 1, "cannot write: no such file"},
    {FERRY "train \"$(printf 'a\\033[2J\\n\\377')\"", 2,
     "unknown model 'a?[2J?"
     "?'"},
    {FERRY "--version >&-", 1, "cannot write to standard output"}};

START_TEST(bad_input_gets_one_line_and_its_status) {
    result result = finish(start(refusals[_i].line));
    assert_has(result.err, refusals[_i].message);
    ck_assert_int_eq(result.status, refusals[_i].status);
    ck_assert_str_eq(strchr(result.err, '\n'), "\n");
    ck_assert_str_eq(result.out, "");
}
END_TEST

/* ---- Results ---- */

START_TEST(the_manual_has_every_flag_of_the_help) {
    assert_has(succeed(FERRY "--version").out, "ferry " FERRY_VERSION);
    assert_has(succeed(FERRY "--help").out, "dscnn");
    const char *manual = read_contents("docs/command.md").bytes;
    const char *help =
        succeed("for c in devices plan train run bench; do (" FERRY "$c --help); done").out;
    assert_has(help, "usage: ferry bench MODEL");
    for (const char *at = help; (at = strstr(at, "\n  --")); at++) {
        char flag[32];
        (void)snprintf(flag, sizeof flag, "`%.*s", (int)strcspn(at + 3, " "), at + 3);
        ck_assert_msg(strstr(manual, flag), "docs/command.md lacks %s`", flag);
    }
}
END_TEST

START_TEST(devices_calls_the_simulated_one_simulated) {
    assert_has(succeed(FERRY "devices").out, "simnpu    simulated NPU");
    json_t *object = parse(succeed(FERRY "devices --json"));
    const char *name = NULL;
    int simulated = 1;
    UNPACK(object, "{s:[{s:s, s:b}]}", "devices", "name", &name, "simulated", &simulated);
    ck_assert(strcmp(name, "cpu") == 0 && !simulated);
    json_decref(object);
}
END_TEST

#define BARRED "CUSTOM_DEVICE_BLACK_LIST=momentum " FERRY

static void assert_divnet_traffic(json_t *object) {
    int feed = 0;
    int fetch = 0;
    int internal = 0;
    UNPACK(object, "{s:{s:i, s:i, s:i}}", "bytes_per_step", "feed", &feed, "fetch", &fetch,
           "internal", &internal);
    ck_assert(feed == 32 * (4 * 32 * 4 + 8) && fetch == 4 && internal == 35856);
}

START_TEST(plan_says_where_and_why) {
    const char *text = succeed(BARRED "plan divnet --devices simnpu,cpu --epochs 3").out;
    assert_has(text, "on simnpu (simulated), cpu");
    assert_has(text, "35,856 internal");
    assert_has(text, "4,482 parameters train");
    assert_has(strstr(text, "\nFallbacks"), "momentum");

    json_t *object = parse(succeed(BARRED "plan divnet --devices simnpu,cpu --json"));
    assert_divnet_traffic(object);
    const char *words[4] = {NULL};
    int sizes[2] = {0};
    UNPACK(object, "{s:[{s:s}], s:{s:i, s:i}}", "regions", "device", &words[0], "memory", "simnpu",
           &sizes[0], "cpu", &sizes[1]);
    ck_assert(strcmp(words[0], "simnpu") == 0 && sizes[0] > 4482 * 4 && sizes[1] > 4482 * 8);
    size_t index = 0;
    json_t *op = NULL;
    json_array_foreach(json_object_get(object, "ops"), index, op) {
        UNPACK(op, "{s:s, s:s, s:s, s:s}", "name", &words[0], "op", &words[1], "device", &words[2],
               "reason", &words[3]);
        ck_assert_str_eq(words[2], strcmp(words[1], "momentum") == 0 ? "cpu" : "simnpu");
    }
    ck_assert_uint_gt(index, 10);
    json_decref(object);
}
END_TEST

START_TEST(a_plan_keeps_to_a_memory_limit) {
    json_t *object =
        parse(succeed(FERRY "plan mlp --devices simnpu,cpu --memory simnpu=2.5M --json"));
    int size = 0;
    int internal = 0;
    int transfer = -1;
    UNPACK(object, "{s:{s:i}, s:{s:i}, s:[{s:i}]}", "memory", "simnpu", &size, "bytes_per_step",
           "internal", &internal, "copies", "transfer", &transfer);
    ck_assert(size > 0 && size <= 5 << 19 && internal > 0 && transfer == 0);
    json_decref(object);
}
END_TEST

START_TEST(train_gives_the_cpus_losses_with_the_optimizer_barred) {
    json_t *plain =
        parse(succeed(FERRY "train divnet --steps 40 --no-fusion --devices cpu --json"));
    result barred =
        succeed(BARRED "train divnet --steps 40 --no-fusion --devices simnpu,cpu --json");
    json_t *object = parse(barred);
    assert_divnet_traffic(object);
    ck_assert_uint_eq(json_array_size(json_object_get(object, "losses")), 40);
    ck_assert(json_equal(json_object_get(object, "losses"), json_object_get(plain, "losses")));
    assert_has(barred.err, "100%  epoch 2/2  step 40");
    ck_assert(!strchr(barred.err, '\r') && strlen(barred.err) < 1000);
    json_decref(plain);
    json_decref(object);
}
END_TEST

START_TEST(a_terminal_gets_a_bar) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0) {
        puts("skipped: the progress bar, as this system has no pseudo-terminal");
        return;
    }
    setenv("TERMINAL", ptsname(terminal), 1);
    succeed("TERM=xterm " FERRY "train divnet --devices cpu --steps 1 2>$TERMINAL");
    char shown[256] = "";
    ck_assert_int_gt(read(terminal, shown, sizeof shown - 1), 0);
    assert_has(shown, "\r[####################] 100%");
}
END_TEST

START_TEST(bench_times_whole_steps) {
    json_t *object = parse(succeed(BARRED "bench divnet --devices simnpu,cpu --seconds 0 --json"));
    double step = 0;
    double compile = 0;
    int steps = 0;
    UNPACK(object, "{s:f, s:f, s:i}", "step_us", &step, "compile_ms", &compile, "steps", &steps);
    ck_assert(step > 0 && compile > 0 && steps == 5);
    assert_divnet_traffic(object);
    json_decref(object);
}
END_TEST

START_TEST(a_table_with_words_trains_and_its_weights_load_again) {
    FILE *table = fopen(scratch_path("pets.csv"), "w");
    for (int row = 0; row < 6; row++) {
        for (int column = 0; column < 784; column++) {
            fputs(column % 2 == row % 2 ? "0,5;" : "0;", table);
        }
        fputs(row % 2 ? "chat \xe9\r\n" : "\"dog\"\"s\"\r\n", table);
    }
    ck_assert_int_eq(fclose(table), 0);
#define PETS                                                                                       \
    "train mlp --classes 2 --data $S/pets.csv --test-data $S/pets.csv --label-column -1 --json "
    json_t *trained =
        parse(succeed(FERRY PETS "--epochs 5 --fetch logits --output $S/w.safetensors"));
    json_t *loaded =
        parse(succeed(FERRY PETS "--labels $S/pets.csv --steps 0 --weights $S/w.safetensors"));
    double accuracy = 0;
    const char *classes[2];
    json_t *values = NULL;
    UNPACK(trained, "{s:f, s:[ss!], s:[{s:o}]}", "accuracy", &accuracy, "classes", &classes[0],
           &classes[1], "fetched", "values", &values);
    ck_assert(accuracy == 1 && json_array_size(values) == 12);
    ck_assert(strcmp(classes[0], "chat ?") == 0 && strcmp(classes[1], "dog\"s") == 0);
    ck_assert(
        json_equal(json_object_get(trained, "test_loss"), json_object_get(loaded, "test_loss")));
    json_decref(trained);
    json_decref(loaded);
}
END_TEST

START_TEST(an_imported_model_is_fine_tuned_written_and_told_from_another) {
#define FAMILY "tests/onnx/families/mlp."
#define TUNE                                                                                       \
    " --data " FAMILY "x.npy --labels " FAMILY "labels.npy --test-data " FAMILY                    \
    "x.npy --test-labels " FAMILY "labels.npy --devices cpu --json "
    json_t *tuned =
        parse(succeed(FERRY "train " FAMILY "script.onnx" TUNE
                            "--classes 20 --epochs 2 --checkpoint $S/run --output $S/tuned.onnx"));
    json_t *loaded = parse(succeed(FERRY "train $S/tuned.onnx" TUNE "--steps 0 --batch 3"));
    ck_assert_double_eq_tol(json_real_value(json_object_get(tuned, "test_loss")),
                            json_real_value(json_object_get(loaded, "test_loss")), 1e-5);
    ck_assert_double_gt(json_real_value(json_object_get(loaded, "test_loss")), 1);
    result other = finish(start(FERRY "train " FAMILY "dynamo.onnx" TUNE
                                      "--classes 20 --checkpoint $S/run --resume"));
    ck_assert_int_eq(other.status, 1);
    assert_has(other.err, "its model is 'ONNX graph");
    json_decref(tuned);
    json_decref(loaded);
}
END_TEST

/* ---- Checkpoints ---- */

START_TEST(a_checkpoint_of_version_1_resumes) {
    json_t *object =
        parse(succeed("cp tests/data/version1.safetensors $S/run; " FERRY "train " DIVNET
                      "--checkpoint $S/run --resume --steps 8 --json"));
    /* What the unbroken run gave when the file was made. */
    static const double expected[] = {0.721732318, 0.705863476, 0.710317135, 0.632665515};
    json_t *losses = json_object_get(object, "losses");
    ck_assert_uint_eq(json_array_size(losses), COUNT_OF(expected));
    for (size_t step = 0; step < COUNT_OF(expected); step++) {
        ck_assert_double_eq_tol(json_real_value(json_array_get(losses, step)), expected[step],
                                1e-6);
    }
    json_decref(object);
}
END_TEST

START_TEST(a_checkpoint_that_cannot_be_used_or_replaced_stays) {
#define RESUME FERRY "train " DIVNET "--checkpoint $S/run --resume --steps 8 "
    static const char *const cases[][2] = {
        {"yes 0 | head -n 10 >$S/y; " RESUME "--labels $S/y", "its data is '10 rows"},
        {RESUME "--std 2", "its data is '10 rows"},
        {RESUME, "do not match its checksum"},
        {"ulimit -f 8; " RESUME, "cannot write: file too large"},
        {FERRY "train " DIVNET "--checkpoint $S/run",
         "give --resume to go on from it, or --overwrite"},
        {"ln -s run $S/w.safetensors; " FERRY "train " DIVNET "--output $S/w.safetensors",
         "is a run's checkpoint"},
        {RESUME "--pixels a", "its list for --pixels is '', not 'a'"}};
    contents saved = read_contents("tests/data/version1.safetensors");
    saved.bytes[saved.size - 1] = (char)(saved.bytes[saved.size - 1] ^ (_i == 2));
    const char *path = scratch_write("run", saved.bytes, saved.size);
    result result = finish(start(cases[_i][0]));
    assert_has(result.err, cases[_i][1]);
    ck_assert(result.status == 1 && file_holds(path, saved));
    ck_assert_int_ne(access(scratch_path("run.partial"), F_OK), 0);
}
END_TEST

START_TEST(a_resume_needs_no_setting_of_the_optimizer_again) {
#define RUN FERRY "train divnet --devices cpu --checkpoint $S/"
#define SETTINGS " --optimizer adamw --lr 0.00001 --weight-decay 0.5 --precision f16"
    succeed(RUN "run --steps 3" SETTINGS);
    succeed(RUN "run --steps 6 --resume");
    scratch_text("whole", "another run");
    json_t *object = parse(succeed(RUN "whole --steps 6 --overwrite --json" SETTINGS));
    ck_assert(json_is_integer(json_object_get(object, "skipped_steps")));
    json_decref(object);
    ck_assert(file_holds(scratch_path("run"), read_contents(scratch_path("whole"))));
    assert_has(succeed(RUN "run --steps 7 --resume --weight-decay 0").err,
               "weight decay 0.5; going on with 0");
}
END_TEST

/* 0 while there is no checkpoint. One that exists must be whole at every moment. */
static long saved_step(void) {
    const char *path = scratch_path("run");
    ferry_checkpoint *checkpoint = NULL;
    if (access(path, F_OK) != 0) {
        return 0;
    }
    ASSERT_OK(ferry_checkpoint_open(path, NULL, &checkpoint, &error));
    long step = strtol(ferry_checkpoint_metadata(checkpoint, "ferry.step"), NULL, 10);
    ferry_checkpoint_close(checkpoint);
    return step;
}

#define ENDLESS FERRY "train " DIVNET "--checkpoint $S/run --resume --steps 999999999 --json "

static result interrupt(const char *line, int signal) {
    long before = saved_step();
    pid_t child = start(line);
    while (saved_step() == before) {
        ck_assert_int_eq(waitpid(child, NULL, WNOHANG), 0);
        usleep(500);
    }
    kill(child, signal);
    return finish(child);
}

static void assert_as_if_unbroken(void) {
    char steps[32];
    (void)snprintf(steps, sizeof steps, "%ld", saved_step() + 5);
    setenv("STEPS", steps, 1);
    succeed(ENDLESS "--steps $STEPS --output $S/run.safetensors");
    succeed(FERRY "train " DIVNET
                  "--steps $STEPS --checkpoint $S/whole --output $S/whole.safetensors");
    ck_assert(file_holds(scratch_path("run"), read_contents(scratch_path("whole"))));
    ck_assert(file_holds(scratch_path("run.safetensors"),
                         read_contents(scratch_path("whole.safetensors"))));
}

START_TEST(a_run_killed_ten_times_ends_with_the_same_bytes) {
    for (int kills = 0; kills < 10; kills++) {
        ck_assert_int_eq(interrupt(ENDLESS "--checkpoint-every 2", SIGKILL).status, -SIGKILL);
    }
    assert_as_if_unbroken();
}
END_TEST

START_TEST(a_signal_finishes_the_step_and_saves) {
    result result = interrupt(ENDLESS "--checkpoint-every 1000", _i ? SIGTERM : SIGINT);
    ck_assert_int_eq(result.status, 0);
    json_t *object = parse(result);
    ck_assert(json_is_true(json_object_get(object, "interrupted")));
    ck_assert_int_eq((long)json_array_size(json_object_get(object, "losses")), saved_step());
    json_decref(object);
    assert_as_if_unbroken();
}
END_TEST

/* ---- Examples ---- */

static double last_loss(const char *text) {
    const char *last = text;
    for (const char *at = text; (at = strstr(at, "loss ")); at++) {
        last = at + strlen("loss ");
    }
    return last == text ? NAN : strtod(last, NULL);
}

START_TEST(the_training_example_learns) {
    ck_assert_double_lt(last_loss(succeed(BUILD_DIRECTORY "/examples/train").out), 0.15);
}
END_TEST

START_TEST(the_text_example_learns_and_prints_a_sample) {
    result result = succeed("printf ab >$S/text; " BUILD_DIRECTORY "/examples/text $S/text 3 cpu");
    ck_assert_double_lt(last_loss(result.err), log(256) - 1);
    ck_assert_uint_eq(strlen(result.out), 4);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_loop_test(tests, bad_input_gets_one_line_and_its_status, 0, COUNT_OF(refusals));
    tcase_add_test(tests, the_manual_has_every_flag_of_the_help);
    tcase_add_test(tests, devices_calls_the_simulated_one_simulated);
    tcase_add_test(tests, plan_says_where_and_why);
    tcase_add_test(tests, a_plan_keeps_to_a_memory_limit);
    tcase_add_test(tests, train_gives_the_cpus_losses_with_the_optimizer_barred);
    tcase_add_test(tests, a_terminal_gets_a_bar);
    tcase_add_test(tests, bench_times_whole_steps);
    tcase_add_test(tests, a_table_with_words_trains_and_its_weights_load_again);
    tcase_add_test(tests, an_imported_model_is_fine_tuned_written_and_told_from_another);
    tcase_add_test(tests, a_checkpoint_of_version_1_resumes);
    tcase_add_test(tests, a_resume_needs_no_setting_of_the_optimizer_again);
    tcase_add_loop_test(tests, a_checkpoint_that_cannot_be_used_or_replaced_stays, 0, 7);
    tcase_add_test(tests, a_run_killed_ten_times_ends_with_the_same_bytes);
    tcase_add_loop_test(tests, a_signal_finishes_the_step_and_saves, 0, 2);
    tcase_add_test(tests, the_training_example_learns);
    tcase_add_test(tests, the_text_example_learns_and_prints_a_sample);
}
