/* Matching --data and --labels with the model's inputs. */
#include "cli/job.h"
#include "cli/output.h"
#include "cli/session.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool same_file(const char *first, const char *second) {
    struct stat a;
    struct stat b;
    return first && second &&
           (strcmp(first, second) == 0 || (stat(first, &a) == 0 && stat(second, &b) == 0 &&
                                           a.st_dev == b.st_dev && a.st_ino == b.st_ino));
}

static bool is_among(const word_list *files, const char *path) {
    bool found = false;
    for (size_t index = 0; index < files->count; index++) {
        const char *equals = strchr(files->items[index], '=');
        found |= same_file(files->items[index], path) || (equals && same_file(equals + 1, path));
    }
    return found;
}

/* NULL past the last. */
static const char *input_name(const session *session, size_t index) {
    if (session->onnx) {
        const ferry_onnx_tensor *input = ferry_onnx_input(session->onnx, index);
        return input ? input->name : NULL;
    }
    return index < session->sized.model.input_count ? session->sized.inputs[index].name : NULL;
}

static words list_inputs(const session *session) {
    words list = {""};
    for (size_t index = 0; input_name(session, index); index++) {
        list = format_words("%s%s%s", list.text, index ? ", " : "", input_name(session, index));
    }
    return list;
}

/* Takes a word of the form INPUT=FILE. A file whose own name has an equals sign is not one. */
static ferry_status take_named(const session *session, const char *word, const char **paths,
                               bool *taken, ferry_error *error) {
    words name = format_words("%.*s", (int)strcspn(word, "="), word);
    suggestion guess = {.word = name.text};
    const char *input = NULL;
    for (size_t index = 0; index < MAX_REPEATS && (input = input_name(session, index)); index++) {
        size_t length = strlen(input);
        if (strncmp(word, input, length) == 0 && word[length] == '=') {
            if (paths[index]) {
                return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "the input '%s' has two files", input);
            }
            paths[index] = word + length + 1;
            *taken = true;
            return FERRY_OK;
        }
        suggestion_offer(&guess, input);
    }
    if (strchr(word, '=') && access(word, F_OK) != 0) {
        words inputs = format_words("; its inputs are %s", list_inputs(session).text);
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "the model has no input '%s'%s", name.text,
                        suggestion_or(&guess, inputs.text).text);
    }
    return FERRY_OK;
}

static const char TAKES_LABELS[] = ""; /* in place of an input's path */

/* A model that computes its own loss takes the labels as its input of that name, or else as the
 * last that is left. False if every input has a file. */
static bool reserve_for_labels(const session *session, size_t files, const char **paths) {
    size_t count = 0, chosen = MAX_REPEATS;
    for (; count < MAX_REPEATS && input_name(session, count); count++) {
        bool settled = chosen < count && strcmp(input_name(session, chosen), "labels") == 0;
        chosen = paths[count] || settled ? chosen : count;
    }
    if (files >= count || chosen == MAX_REPEATS ||
        (files + 1 < count && strcmp(input_name(session, chosen), "labels") != 0)) {
        return false;
    }
    paths[chosen] = TAKES_LABELS;
    return true;
}

/* Files without a name go to the inputs that are left, in order. The only one goes to all.
 * `*feeds_labels` says whether an input may take the labels, and then whether one does. */
static ferry_status assign_paths(const session *session, const word_list *given, const char **paths,
                                 bool *feeds_labels, ferry_error *error) {
    bool named[MAX_REPEATS] = {false};
    for (size_t word = 0; word < given->count; word++) {
        PASS_UP(take_named(session, given->items[word], paths, &named[word], error));
    }
    size_t unnamed = 0;
    for (size_t word = 0; word < given->count; word++) {
        unnamed += !named[word];
    }
    *feeds_labels = *feeds_labels && reserve_for_labels(session, given->count, paths);
    if (input_name(session, unnamed == 1 ? MAX_REPEATS : given->count + *feeds_labels) ||
        !input_name(session, given->count - 1)) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "the model takes one file of data for each of %s, but got %zu",
                        list_inputs(session).text, given->count);
    }
    for (size_t word = 0, input = 0; word < given->count; word++) {
        for (bool wants = !named[word]; wants && input_name(session, input); input++) {
            wants = paths[input] || unnamed == 1;
            paths[input] = paths[input] ? paths[input] : given->items[word];
        }
    }
    return FERRY_OK;
}

static ferry_status open_with_classes(const session *session, const char *path,
                                      ferry_array_options options, ferry_array **array,
                                      ferry_error *error) {
    while (ferry_onnx_class(session->onnx, options.class_count)) {
        options.class_count++;
    }
    const char **names = (const char **)calloc(options.class_count + 1, sizeof *names);
    if (!names) {
        return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    for (size_t index = 0; index < options.class_count; index++) {
        names[index] = ferry_onnx_class(session->onnx, index);
    }
    options.class_names = names;
    ferry_status status =
        ferry_array_open(path, &options, job_hooks(session->arguments), array, error);
    free((void *)names);
    return status;
}

static ferry_status open_file(session *session, const char *path, ferry_array_options options,
                              ferry_array **array, ferry_error *error) {
    options.header = arguments_header(session->arguments);
    options.threads = arguments_placement(session->arguments).threads;
    if (session->folder && same_file(path, ferry_array_describe(session->folder)->name)) {
        *array = session->folder;
        session->folder = NULL;
    } else {
        PASS_UP(open_with_classes(session, path, options, array, error));
    }
    bool only_words = ferry_array_describe(*array)->class_count > 0;
    bool is_table = ferry_array_labels(*array) && !ferry_array_describe(*array)->images;
    bool is_named = strcmp(ferry_array_describe(*array)->name, path) != 0; /* as FILE:NAME */
    if (options.label_column && !is_table && !only_words && !is_named) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "--label-column needs a CSV, JSON Lines or .npz file, and %s is not one",
                        path);
    }
    return FERRY_OK;
}

ferry_status data_folder_open(session *session, ferry_error *error) {
    const char *path = find_folder(&session->arguments->data);
    ferry_array *folder = NULL;
    PASS_UP(path ? open_file(session, path, FERRY_ARRAY_OPTIONS(.like = NULL), &folder, error)
                 : FERRY_OK);
    session->folder = folder;
    return FERRY_OK;
}

/* Images in no class's subfolder have none, which the trainer reports. */
static const ferry_array *labels_in(const ferry_array *array) {
    if (ferry_array_describe(array)->images) {
        return ferry_array_labels(array);
    }
    return ferry_array_labels(array) ? ferry_array_labels(array) : array;
}

/* Those of any file that is open, or 0. */
static int64_t known_rows(const data_files *files) {
    const ferry_array *known = files->label_file ? files->label_file : files->inputs[0];
    const ferry_shape *shape = known ? &ferry_array_describe(known)->shape : NULL;
    return shape && shape->rank > 0 ? shape->dims[0] : 0;
}

static ferry_status open_labels(session *session, const char *path, const data_files *like,
                                data_files *files, ferry_error *error) {
    const ferry_array *model = !like              ? NULL
                               : like->label_file ? like->label_file
                                                  : like->dataset.labels;
    ferry_array_options options =
        FERRY_ARRAY_OPTIONS(.label_column = session->arguments->label_column, .like = model,
                            .rows = known_rows(files), .wanted = FERRY_WANT_LABELS);
    PASS_UP(open_file(session, path, options, &files->label_file, error));
    files->dataset.labels = labels_in(files->label_file);
    return FERRY_OK;
}

/* Opens the file of one input, and gives the later inputs that share it their arrays too. */
static ferry_status open_inputs(session *session, const char *const *paths, size_t first,
                                ferry_array_options options, data_files *files,
                                ferry_error *error) {
    const char *names[MAX_REPEATS];
    size_t places[MAX_REPEATS];
    for (size_t index = first; index < MAX_REPEATS && paths[index]; index++) {
        if (paths[index] == paths[first]) {
            names[options.input_count] = input_name(session, index);
            places[options.input_count++] = index;
        }
    }
    options.inputs = names;
    options.rows = known_rows(files);
    options.columns = session->arguments->columns;
    options.drop_columns = session->arguments->drop_columns;
    PASS_UP(open_file(session, paths[first], options, &files->inputs[first], error));
    for (size_t at = 0; at < options.input_count; at++) {
        files->fed[places[at]] = ferry_array_input(files->inputs[first], at);
        if (!files->fed[places[at]]) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "the model takes one file of data for each of %s, or an .npz or JSON "
                            "Lines file that has them by name, but %s is one array",
                            list_inputs(session).text, paths[first]);
        }
    }
    return FERRY_OK;
}

ferry_status data_files_open(session *session, const word_list *inputs, const char *labels,
                             const data_files *like, data_files *files, ferry_error *error) {
    if (inputs->count == 0) {
        return FERRY_OK;
    }
    const char *paths[MAX_REPEATS] = {NULL};
    const char *column = session->arguments->label_column;
    const char *folder = column ? NULL : find_folder(inputs);
    bool own_loss = session->arguments->loss == FERRY_LOSS_MODEL;
    bool feeds_labels = own_loss && (labels || column || folder);
    PASS_UP(assign_paths(session, inputs, paths, &feeds_labels, error));
    bool takes_labels = !own_loss || feeds_labels || labels || column;
    const char *first = paths[paths[0] == TAKES_LABELS];
    const char *label_path = !takes_labels ? NULL : labels ? labels : folder ? folder : first;
    bool are_inputs = labels && !column && access(labels, F_OK) != 0; /* if FILE:NAME is one */
    files->dataset.inputs = files->fed;
    /* An array states its rows, which settles whether a table starts with a header. */
    if (!column && labels && strstr(labels, ".np") && !is_among(inputs, label_path)) {
        PASS_UP(open_labels(session, label_path, like, files, error));
    }
    for (size_t index = 0; index < MAX_REPEATS && paths[index]; index++) {
        if (files->fed[index] || paths[index] == TAKES_LABELS) {
            continue;
        }
        bool has_labels = !files->dataset.labels && same_file(paths[index], label_path);
        ferry_array_options options =
            FERRY_ARRAY_OPTIONS(.label_column = has_labels ? column : NULL,
                                .like = like ? like->fed[index] : NULL,
                                .wanted = has_labels && !are_inputs ? FERRY_WANT_BOTH
                                                                    : FERRY_WANT_INPUTS);
        PASS_UP(open_inputs(session, paths, index, options, files, error));
        const ferry_array *array = files->fed[index];
        if (has_labels && !labels && !column && !folder && !ferry_array_labels(array)) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "%s needs %s, or for a CSV file --label-column, unless it is a folder "
                            "of images",
                            like ? "--test-data" : "--data", like ? "--test-labels" : "--labels");
        }
        files->dataset.labels = has_labels ? labels_in(array) : files->dataset.labels;
    }
    return !takes_labels || files->dataset.labels || is_among(inputs, label_path)
               ? FERRY_OK
               : open_labels(session, label_path, like, files, error);
}

void data_files_close(data_files *files) {
    for (size_t index = 0; index < MAX_REPEATS; index++) {
        ferry_array_close(files->inputs[index]);
    }
    ferry_array_close(files->label_file);
}

/* Whether the word is the file, or is INPUT=FILE, FILE:NAMES or both. */
static bool names_file(const char *word, const char *path) {
    bool found = false;
    for (; word; word = strchr(word, '=') ? strchr(word, '=') + 1 : NULL) {
        found |= same_file(word, path);
        for (const char *colon = word; (colon = strchr(colon, ':')); colon++) {
            char file[PATH_MAX];
            (void)snprintf(file, sizeof file, "%.*s", (int)(colon - word), word);
            found |= same_file(file, path);
        }
    }
    return found;
}

static bool any_names_file(const word_list *files, const char *path) {
    bool found = false;
    for (size_t index = 0; index < files->count; index++) {
        found |= names_file(files->items[index], path);
    }
    return found;
}

bool is_input_file(const arguments *given, const char *path) {
    return any_names_file(&given->data, path) || any_names_file(&given->test_data, path) ||
           is_among(&given->plugins, path) || names_file(given->labels, path) ||
           names_file(given->test_labels, path) ||
           (!builtin_find(given->model) && same_file(given->model, path));
}
