/* ferry train. */
#include "cli/adapters.h"
#include "cli/commands.h"
#include "cli/fetched.h"
#include "cli/history.h"
#include "cli/job.h"
#include "cli/language.h"
#include "cli/progress.h"
#include "cli/summary.h"
#include "cli/text.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct outcome {
    const arguments *arguments;
    meter meter;
    curve curve;
    token_meter tokens;
    history losses;             /* these two are kept for --json alone */
    json_t *means[MAX_REPEATS]; /* of each fetch */
    int64_t steps;              /* of this run */
    double seconds;
    bool interrupted;
    ferry_traffic traffic;
    double test_loss, accuracy, validation_loss, validation_accuracy; /* NaN where there is none */
    double first_test_loss, first_validation_loss; /* before training; likewise */
} outcome;

static atomic_bool stop_requested;

static void request_stop(int signal) {
    (void)signal;
    stop_requested = true;
}

/* A second signal is no more urgent than the first: `timeout` and systemd send them in pairs. One
 * that the caller ignores, as nohup does, stays ignored. */
static void stop_on_signals(void) {
    struct sigaction stop = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGTERM, &stop, NULL);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
        sigaction(SIGHUP, &stop, NULL);
    }
    /* Ctrl-C also ends a `tee` that reads the progress, which must not end the save. */
    (void)signal(SIGPIPE, SIG_IGN);
}

static bool after_step(void *context, const ferry_progress *progress) {
    outcome *outcome = context;
    outcome->steps++;
    if (!is_leader(outcome->arguments)) {
        return !stop_requested;
    }
    meter_step(&outcome->meter, progress);
    token_meter_add(&outcome->tokens, progress->positions);
    curve_add(&outcome->curve, progress->loss);
    if (outcome->arguments->json) {
        history_add(&outcome->losses, progress->loss);
        for (size_t fetch = 0; fetch < outcome->arguments->fetches.count; fetch++) {
            outcome->means[fetch] =
                json_add(outcome->means[fetch], json_number(fetched_mean(progress, fetch)));
        }
    }
    return !stop_requested;
}

/* ---- Files ---- */

static bool ends_with(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) &&
           !strcasecmp(path + strlen(path) - strlen(suffix), suffix);
}

static bool is_checkpoint(const char *path) {
    ferry_checkpoint *file = NULL;
    bool found = ferry_checkpoint_open(path, NULL, &file, NULL) == FERRY_OK &&
                 ferry_checkpoint_metadata(file, "ferry.step");
    ferry_checkpoint_close(file);
    return found;
}

/* The lock comes first, so that what a dying run still saves is seen. */
static ferry_status claim_checkpoint(const arguments *given, ferry_lock **lock,
                                     ferry_error *error) {
    const char *path = given->checkpoint;
    struct stat found;
    PASS_UP(ferry_checkpoint_lock(path, NULL, lock, error));
    if (!given->resume && !given->overwrite && stat(path, &found) == 0 && found.st_size > 0) {
        return COMPLAIN(error, FERRY_ERROR_FILE,
                        "%s exists; give --resume to go on from it, or --overwrite to start afresh",
                        path);
    }
    return ferry_save_check(path, error);
}

/* Finds now what would otherwise lose a file, or the whole run at its end. */
static ferry_status check_destinations(const arguments *given, ferry_lock **lock,
                                       ferry_error *error) {
    const char *checkpoint = given->checkpoint;
    bool imported = !builtin_find(given->model);
    if (is_input_file(given, checkpoint) || same_file(given->output, checkpoint)) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--checkpoint needs a file of its own, not %s",
                        checkpoint);
    }
    PASS_UP(check_adapter_files(given, error));
    bool is_file = given->output && !writes_adapters(given) && !writes_language_folder(given);
    if (is_file && !ends_with(given->output, ".safetensors") &&
        !(imported && ends_with(given->output, ".onnx"))) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--output takes a .safetensors file%s, not %s",
                        imported ? " or an .onnx file" : " for a built-in model", given->output);
    }
    PASS_UP(check_own_file(given, "--log", given->log, error));
    PASS_UP(check_own_file(given, "--plot", given->plot, error));
    if (same_file(given->log, given->output) || same_file(given->plot, given->output) ||
        same_file(given->log, given->plot)) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "--output, --log and --plot each need a file of their own");
    }
    PASS_UP(given->plot ? ferry_save_check(given->plot, error) : FERRY_OK);
    PASS_UP(checkpoint ? claim_checkpoint(given, lock, error) : FERRY_OK);
    PASS_UP(is_file ? ferry_save_check(given->output, error) : FERRY_OK);
    if (given->output && !given->overwrite && is_checkpoint(given->output)) {
        return COMPLAIN(error, FERRY_ERROR_FILE,
                        "%s is a run's checkpoint; give --output another file, or --overwrite",
                        given->output);
    }
    return FERRY_OK;
}

static ferry_status resume(const session *session, ferry_error *error) {
    const char *path = session->arguments->checkpoint;
    bool exists = access(path, F_OK) == 0;
    PASS_UP(ferry_trainer_resume(session->trainer, path, error));
    if (is_leader(session->arguments)) {
        (void)fprintf(stderr, "%s %s, at step %" PRId64 "\n",
                      exists ? "resuming from" : "starting afresh without", name_words(path).text,
                      ferry_trainer_progress(session->trainer)->steps + 1);
    }
    return FERRY_OK;
}

static ferry_status write_output(const session *session, ferry_error *error) {
    const char *path = session->arguments->output;
    if (writes_adapters(session->arguments)) {
        return ferry_adapters_save(session->trainer, session->language, path, error);
    }
    ferry_executor *executor = ferry_trainer_executor(session->trainer);
    if (writes_language_folder(session->arguments)) {
        return ferry_language_save(session->language, executor, path, error);
    }
    return ends_with(path, ".onnx")
               ? ferry_onnx_save(session->onnx, executor, path, error)
               : ferry_save(executor, path, &FERRY_SAVE_OPTIONS(.weights_only = true), error);
}

/* ---- Results ---- */

static json_t *list_classes(const session *session) {
    const ferry_array *labels = session->data.dataset.labels;
    const ferry_array_info *info = labels ? ferry_array_describe(labels) : NULL;
    json_t *names = json_array();
    for (size_t index = 0; info && index < info->class_count; index++) {
        names = json_add(names, json_name(info->class_names[index]));
    }
    return names;
}

static json_t *outcome_json(const session *session, const outcome *outcome) {
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    json_t *fetched = json_array();
    for (size_t fetch = 0; outcome->steps && fetch < session->arguments->fetches.count; fetch++) {
        fetched =
            json_add(fetched, fetched_json(progress, fetch, json_incref(outcome->means[fetch])));
    }
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:I, s:b, s:o, s:o, s:o, s:i, s:I, s:o, s:o, s:o, s:o, "
        "s:b, s:o, s:I}",
        "initial_validation_loss", json_number(outcome->first_validation_loss), "initial_test_loss",
        json_number(outcome->first_test_loss), "accuracy", json_number(outcome->accuracy),
        "test_loss", json_number(outcome->test_loss), "bytes_per_step",
        json_traffic(&outcome->traffic), "steps", (json_int_t)progress->steps, "interrupted",
        outcome->interrupted, "devices", json_devices(progress->report), "classes",
        list_classes(session), "fetched", fetched, "ranks",
        ferry_ranks_count(session->arguments->ranks), "skipped_steps",
        (json_int_t)progress->skipped_steps, "epochs", json_epochs(progress), "validation_loss",
        json_number(outcome->validation_loss), "validation_accuracy",
        json_number(outcome->validation_accuracy), "best_epoch",
        progress->best_epoch ? json_integer(progress->best_epoch) : json_null(), "stopped_early",
        progress->stopped_early, "class_accuracy", json_class_scores(session), "peak_memory",
        (json_int_t)ferry_peak_memory());
}

static void print_classes(const ferry_array *labels) {
    const ferry_array_info *info = labels ? ferry_array_describe(labels) : NULL;
    if (info && info->class_count) {
        words list = {""};
        for (size_t index = 0; index < info->class_count; index++) {
            list = format_words("%s%s%zu %s", list.text, index ? ", " : "", index,
                                info->class_names[index]);
        }
        print("  classes        %s\n", list.text);
    }
}

static words before_words(double loss) {
    return isnan(loss) ? (words){""} : format_words(" (%.4g before training)", loss);
}

static void print_outcome(const session *session, const outcome *outcome) {
    const arguments *given = session->arguments;
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    print("%s %s\n", outcome->interrupted ? "Stopped" : "Trained", session_words(session).text);
    print("  steps          %s in %.1f s%s\n", count_words((uint64_t)outcome->steps).text,
          outcome->seconds, given->data.count ? "" : ", on synthetic data");
    if (outcome->steps) {
        print("  loss           %.4g\n", outcome->meter.mean_loss);
        print("  bytes a step   %s\n", traffic_words(&outcome->traffic).text);
    }
    if (outcome->steps && session->language) {
        print("  speed          %.0f tokens a second\n", token_meter_median(&outcome->tokens));
        print("  peak memory    %s\n", size_words(ferry_peak_memory()).text);
    }
    print_text(session);
    print_adapters(session);
    print_classes(session->data.dataset.labels);
    for (size_t fetch = 0; outcome->steps && fetch < given->fetches.count; fetch++) {
        print_fetched(progress, fetch);
    }
    if (progress->best_epoch) {
        print("  best epoch     %" PRId64 "%s%s\n", progress->best_epoch,
              given->keep_best ? ", whose weights are kept" : "",
              progress->stopped_early ? "; the run stopped early" : "");
    }
    if (!isnan(outcome->validation_loss)) {
        print("  validation     loss %.4g%s%s\n", outcome->validation_loss,
              before_words(outcome->first_validation_loss).text,
              isnan(outcome->validation_accuracy)
                  ? ""
                  : format_words(", accuracy %.2f%%", 100 * outcome->validation_accuracy).text);
    }
    if (!isnan(outcome->test_loss)) {
        print("  test loss      %.4g%s\n", outcome->test_loss,
              before_words(outcome->first_test_loss).text);
    }
    if (!isnan(outcome->accuracy)) {
        print("  test accuracy  %.2f%%\n", 100 * outcome->accuracy);
    }
    if (given->output) {
        print("  %-15s%s\n", writes_adapters(given) ? "saved in" : "weights",
              name_words(given->output).text);
    }
    print_curve(&outcome->curve, progress);
    print_class_scores(session, isnan(outcome->test_loss) ? "validation" : "test");
}

/* ---- The run ---- */

static ferry_status run_loop(const session *session, outcome *outcome, ferry_error *error) {
    const arguments *given = session->arguments;
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    int64_t last_step = given->steps;
    int64_t epochs = given->epochs == NOT_GIVEN ? 1 : given->epochs;
    if (last_step == NOT_GIVEN &&
        __builtin_mul_overflow(epochs, progress->steps_per_epoch, &last_step)) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--epochs is too large");
    }
    ferry_schedule schedule =
        FERRY_SCHEDULE(.steps = last_step, .checkpoint = given->checkpoint,
                       .checkpoint_every =
                           given->checkpoint_every == NOT_GIVEN ? 0 : given->checkpoint_every,
                       .after_step = after_step, .context = outcome, .overwrite = given->overwrite,
                       .lock = given->lock,
                       .patience = given->patience == NOT_GIVEN ? 0 : given->patience,
                       .log = given->log);
    outcome->meter = meter_start(progress, last_step);
    token_meter_add(&outcome->tokens, 0);
    ferry_status status = ferry_trainer_run(session->trainer, &schedule, error);
    outcome->seconds = meter_stop(&outcome->meter);
    PASS_UP(status);
    outcome->traffic = progress->traffic;
    if (progress->skipped_steps && is_leader(given)) {
        (void)fprintf(stderr, "%" PRId64 " of %" PRId64 " steps overflowed and were skipped\n",
                      progress->skipped_steps, outcome->steps);
    }
    outcome->interrupted = progress->steps < last_step && !progress->stopped_early;
    if (outcome->interrupted && is_leader(given)) {
        (void)fprintf(stderr, "stopped by a signal after step %" PRId64 "%s\n", progress->steps,
                      given->checkpoint ? ", and saved; --resume goes on from there" : "");
    }
    return FERRY_OK;
}

/* Of the weights that the run ends with. All is saved, so a signal may end this at once. */
static ferry_status evaluate(const session *session, outcome *outcome, ferry_error *error) {
    const arguments *given = session->arguments;
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
    if (outcome->steps && progress->steps % progress->steps_per_epoch == 0 && !given->keep_best) {
        outcome->validation_loss = progress->epochs[progress->epoch_count - 1].validation_loss;
        outcome->validation_accuracy =
            progress->epochs[progress->epoch_count - 1].validation_accuracy;
    } else if (given->validation > 0) {
        PASS_UP(ferry_trainer_validate(session->trainer, &outcome->validation_loss,
                                       &outcome->validation_accuracy, error));
    }
    return given->test_data.count ? ferry_trainer_evaluate(session->trainer, &outcome->test_loss,
                                                           &outcome->accuracy, error)
                                  : FERRY_OK;
}

/* Of the weights that training begins with, so a resumed run reports the same. A run of no steps
 * leaves it to its end. */
static ferry_status evaluate_first(const session *session, outcome *outcome, ferry_error *error) {
    const arguments *given = session->arguments;
    if ((!session->language && !has_adapters(given)) || given->steps == 0 || given->epochs == 0) {
        return FERRY_OK;
    }
    PASS_UP(
        given->validation > 0
            ? ferry_trainer_validate(session->trainer, &outcome->first_validation_loss, NULL, error)
            : FERRY_OK);
    PASS_UP(given->test_data.count
                ? ferry_trainer_evaluate(session->trainer, &outcome->first_test_loss, NULL, error)
                : FERRY_OK);
    double loss = given->validation > 0 ? outcome->first_validation_loss : outcome->first_test_loss;
    if (!isnan(loss) && is_leader(given)) {
        (void)fprintf(stderr, "before training, the %s loss is %.4g\n",
                      given->validation > 0 ? "validation" : "test", loss);
    }
    return FERRY_OK;
}

static ferry_status train_and_report(const session *session, outcome *outcome, ferry_error *error) {
    const arguments *given = session->arguments;
    bool checks = writes_adapters(given) && is_leader(given);
    PASS_UP(ferry_ranks_agree(
        given->ranks,
        checks ? ferry_adapters_check(session->trainer, session->language, given->output, error)
               : FERRY_OK,
        error));
    PASS_UP(evaluate_first(session, outcome, error));
    PASS_UP(given->resume ? resume(session, error) : FERRY_OK);
    stop_on_signals();
    PASS_UP(run_loop(session, outcome, error));
    PASS_UP(given->keep_best ? ferry_trainer_restore_best(session->trainer, error) : FERRY_OK);
    if (given->output && is_leader(given)) {
        PASS_UP(write_output(session, error));
    }
    PASS_UP(given->plot && is_leader(given)
                ? ferry_trainer_plot(session->trainer, given->plot, error)
                : FERRY_OK);
    PASS_UP(ferry_ranks_agree(given->ranks, FERRY_OK, error)); /* that the output is written */
    PASS_UP(outcome->interrupted ? FERRY_OK : evaluate(session, outcome, error));
    if (!is_leader(given)) {
        return FERRY_OK;
    }
    if (given->json) {
        double rate = token_meter_median(&outcome->tokens);
        return print_json_with("losses", &outcome->losses,
                               with_language_keys(session, outcome_json(session, outcome), rate),
                               error);
    }
    print_outcome(session, outcome);
    return FERRY_OK;
}

static ferry_status train(session *session, ferry_error *error) {
    size_t fetches = session->arguments->fetches.count;
    outcome outcome = {.arguments = session->arguments,
                       .losses.recent = json_array(),
                       .first_test_loss = NAN,
                       .first_validation_loss = NAN,
                       .test_loss = NAN,
                       .accuracy = NAN,
                       .validation_loss = NAN,
                       .validation_accuracy = NAN};
    for (size_t fetch = 0; fetch < fetches; fetch++) {
        outcome.means[fetch] = json_array();
    }
    ferry_status status = train_and_report(session, &outcome, error);
    history_release(&outcome.losses);
    for (size_t fetch = 0; fetch < fetches; fetch++) {
        json_decref(outcome.means[fetch]);
    }
    return status;
}

int command_train(const arguments *arguments) {
    ferry_error error;
    ferry_lock *lock = NULL;
    ferry_status status =
        is_leader(arguments) ? check_destinations(arguments, &lock, &error) : FERRY_OK;
    struct arguments locked = *arguments;
    locked.lock = lock;
    int exit_status =
        status == FERRY_OK ? with_session(&locked, train) : job_conclude(arguments, status, &error);
    ferry_checkpoint_unlock(lock);
    return exit_status;
}
