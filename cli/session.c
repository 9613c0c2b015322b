#include "cli/session.h"
#include "cli/output.h"

#include "cli/adapters.h"
#include "cli/job.h"
#include "cli/language.h"
#include "cli/optimizer.h"
#include "cli/preparation.h"
#include "cli/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

/* The labels that the last layer should fit: a folder's, where they are what the loss takes. */
static const ferry_array *folder_classes(const session *session) {
    const arguments *given = session->arguments;
    bool applies = (given->loss == NOT_GIVEN || given->loss == FERRY_LOSS_CROSS_ENTROPY) &&
                   !given->labels && !given->loss_input;
    return applies ? ferry_array_labels(session->folder) : NULL;
}

static ferry_status open_builtin(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    if (given->train_from || given->loss_input) {
        return COMPLAIN(
            error, FERRY_ERROR_ARGUMENT,
            "--train-from and --loss-input name tensors of an ONNX model, and %s is built in",
            given->model);
    }
    model_sizes sizes = session->builtin->sizes;
    const ferry_array_info *labels = ferry_array_describe(folder_classes(session));
    sizes.classes = labels ? (int64_t)labels->class_count : sizes.classes;
    sizes.classes = given->classes == NOT_GIVEN ? sizes.classes : given->classes;
    builtin_size(session->builtin, sizes, &session->sized);
    return FERRY_OK;
}

static ferry_status open_model(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    if (is_language_model(given->model)) {
        return language_open(session, error);
    }
    session->builtin = builtin_find(given->model);
    if (session->builtin) {
        if (access(format_words("%s/config.json", given->model).text, F_OK) == 0) {
            print_message(stderr, "ferry: warning: ",
                          format_words("%s is the built-in model; for the folder, write ./%s",
                                       given->model, given->model)
                              .text);
        }
        return open_builtin(session, error);
    }
    if (!strpbrk(given->model, "./") && access(given->model, F_OK) != 0) {
        suggestion guess = {.word = given->model};
        for (const builtin *const *model = builtin_models; *model; model++) {
            suggestion_offer(&guess, (*model)->name);
        }
        return COMPLAIN(
            error, FERRY_ERROR_ARGUMENT, "unknown model '%s'%s", given->model,
            suggestion_or(&guess, "; name a file or a folder, or one that 'ferry --help' lists")
                .text);
    }
    ferry_lora lora;
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.plugins = given->plugins.items, .plugin_count = given->plugins.count,
                           .train = given->train, .train_from = given->train_from,
                           .labels = folder_classes(session), .freeze = given->freeze,
                           .weights = weights_file(given), .lora = adapters_options(given, &lora),
                           .checkpoint = given->resume ? given->checkpoint : NULL,
                           .classes = given->classes == NOT_GIVEN ? 0 : given->classes);
    PASS_UP(ferry_onnx_load(given->model, &options, job_hooks(given), &session->onnx, error));
    if (given->command == COMMAND_TRAIN && given->data.count == 0) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "training %s needs --data", given->model);
    }
    return FERRY_OK;
}

static ferry_status create_trainer(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    const builtin *builtin = session->builtin;
    bool in_c = !session->onnx;
    channel_numbers numbers;
    double rate_share = session->language && !has_adapters(given) ? LANGUAGE_RATE_SHARE : 1;
    PASS_UP(optimizer_choose(given, builtin ? builtin->optimizer : FERRY_ADAM, rate_share,
                             &session->optimizer, error));
    ferry_training training =
        FERRY_TRAINING(.model = in_c ? &session->sized.model : NULL, .onnx = session->onnx,
                       .loss_input = given->loss_input,
                       .loss = given->loss == NOT_GIVEN ? FERRY_LOSS_CROSS_ENTROPY
                                                        : (ferry_loss)given->loss,
                       .optimizer = &session->optimizer, .train = in_c ? given->train : NULL,
                       .freeze = in_c ? given->freeze : NULL, .fetches = given->fetches.items,
                       .fetch_count = given->fetches.count, .data = session->data.dataset,
                       .test = session->test.dataset,
                       .batch = given->batch != NOT_GIVEN ? given->batch
                                : builtin                 ? builtin->batch
                                                          : 0,
                       .seed = given->seed == NOT_GIVEN ? 0 : (uint64_t)given->seed,
                       .no_shuffle = given->no_shuffle, .no_cache = given->no_cache,
                       .no_buckets = given->no_buckets, .standardise = given->standardise,
                       .validation = given->validation == NOT_GIVEN ? 0 : given->validation,
                       .keep_best = given->keep_best, .schedule_epochs = optimizer_epochs(given),
                       .repeat_batch = given->command == COMMAND_BENCH, .ranks = given->ranks,
                       .class_axis = given->class_axis == NOT_GIVEN ? 0 : (int)given->class_axis,
                       .classes_from_one = given->classes_from_one);
    ferry_lora lora;
    training.lora = in_c ? adapters_options(given, &lora) : NULL;
    PASS_UP(preparation_parse(given, &numbers, &training, error));
    ferry_options options = arguments_placement(given);
    options.plan_only = given->command == COMMAND_PLAN;
    uint64_t start = uv_hrtime();
    PASS_UP(ferry_trainer_create(&training, &options, job_hooks(given), &session->trainer, error));
    session->compile_ms = (double)(uv_hrtime() - start) / 1e6;
    return FERRY_OK;
}

static const char *model_file(const session *session, size_t index) {
    return session->language ? ferry_language_file(session->language, index)
                             : ferry_onnx_data_file(session->onnx, index);
}

/* No flag names these files, so they are known only once the model is open. */
static ferry_status check_external_data(const session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    const char *written[] = {
        given->output, given->checkpoint,      given->log, given->plot, given->dot,
        given->trace,  given->write_assignment};
    const char *path = NULL;
    for (size_t index = 0; (path = model_file(session, index)); index++) {
        for (size_t at = 0; at < sizeof written / sizeof *written; at++) {
            if (same_file(path, written[at])) {
                return COMPLAIN(
                    error, FERRY_ERROR_ARGUMENT, "%s %s %s; write to another file", written[at],
                    session->language ? "is a file of the model" : "holds the weights of",
                    given->model);
            }
        }
    }
    return FERRY_OK;
}

static ferry_status open_session(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    PASS_UP(is_language_model(given->model) ? FERRY_OK : data_folder_open(session, error));
    PASS_UP(open_model(session, error));
    PASS_UP(check_external_data(session, error));
    if (session->language) {
        PASS_UP(text_files_open(session, error));
    } else {
        PASS_UP(data_files_open(session, &given->data, given->labels, NULL, &session->data, error));
        PASS_UP(data_files_open(session, &given->test_data, given->test_labels, &session->data,
                                &session->test, error));
    }
    ferry_checkpoint *weights = NULL;
    if (weights_file(given)) {
        PASS_UP(ferry_checkpoint_open(given->weights, job_hooks(given), &weights, error));
    }
    ferry_status status = create_trainer(session, error);
    if (status == FERRY_OK && weights) {
        ferry_executor *executor = ferry_trainer_executor(session->trainer);
        status = given->partial_weights
                     ? ferry_checkpoint_load_some_weights(weights, executor, NULL, error)
                     : ferry_checkpoint_load_weights(weights, executor, NULL, error);
    }
    ferry_checkpoint_close(weights);
    return status;
}

int with_session(const arguments *arguments, ferry_status (*use)(session *, ferry_error *)) {
    session session = {.arguments = arguments};
    ferry_error error;
    ferry_status status = open_session(&session, &error);
    if (status == FERRY_OK) {
        status = use(&session, &error);
    }
    ferry_trainer_destroy(session.trainer);
    data_files_close(&session.test);
    data_files_close(&session.data);
    ferry_array_close(session.folder);
    ferry_onnx_destroy(session.onnx);
    ferry_language_close(session.language);
    return job_conclude(arguments, status, &error);
}

words session_words(const session *session) {
    const ferry_progress *progress = ferry_trainer_progress(session->trainer);
    const char *model = session->arguments->model;
    const char *slash = *model ? memrchr(model, '/', strlen(model) - 1) : NULL;
    words parts = progress->part_report ? format_words(" in parts of %" PRId64, progress->part_rows)
                                        : (words){""};
    int count = ferry_ranks_count(session->arguments->ranks);
    words ranks = count > 1 ? format_words(" over %d ranks", count) : (words){""};
    return format_words("%s with %s, batch %" PRId64 "%s%s, on %s", slash ? slash + 1 : model,
                        ferry_algorithm_name(session->optimizer.algorithm), progress->batch,
                        ranks.text, parts.text, devices_words(progress->report).text);
}

ferry_status check_own_file(const arguments *given, const char *flag, const char *path,
                            ferry_error *error) {
    if (is_input_file(given, path) || same_file(given->weights, path) ||
        same_file(given->checkpoint, path)) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "%s needs a file of its own, not %s", flag,
                        path);
    }
    return FERRY_OK;
}
