/* `ferry run`: one pass of an ONNX model over whole input files, or one for each image. */
#include "cli/commands.h"
#include "cli/predictions.h"
#include "cli/preparation.h"

#include <errno.h>
#include <ferry/ferry.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An input or an output, with its elements. */
typedef struct port {
    const ferry_onnx_tensor *info;
    const char *name;
    word_list paths;
    ferry_array *file;        /* the path that is being read, unless another input has opened it */
    const ferry_array *array; /* from that */
    ferry_type type;
    ferry_shape shape;
    void *data;
    size_t size;
    char number[24]; /* an output's name in the program, since a model may list one twice */
} port;

typedef struct session {
    const arguments *arguments;
    ferry_onnx *model;
    ferry_training preparation;
    channel_numbers numbers;
    ferry_program *program;
    ferry_executor *executor;
    port *ports; /* the inputs, then the outputs */
    size_t input_count, output_count;
    ferry_value *values;
    ferry_feed *feeds;
    ferry_fetch *fetches;
    size_t feed_count;
    const char *shared; /* the file for all inputs that have none of their own */
    size_t passes;
    bool classifies;
    json_t *predictions;
} session;

static ferry_status fail_memory(ferry_error *error) {
    return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
}

/* ---- Inputs ---- */

static ferry_status list_ports(session *session, ferry_error *error) {
    while (ferry_onnx_input(session->model, session->input_count)) {
        session->input_count++;
    }
    while (ferry_onnx_output(session->model, session->output_count)) {
        session->output_count++;
    }
    size_t count = session->input_count + session->output_count;
    session->ports = calloc(count + 1, sizeof *session->ports);
    session->values = calloc(count + 1, sizeof *session->values);
    session->feeds = calloc(count + 1, sizeof *session->feeds);
    session->fetches = calloc(count + 1, sizeof *session->fetches);
    if (!session->ports || !session->values || !session->feeds || !session->fetches) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        port *port = &session->ports[i];
        port->info = i < session->input_count
                         ? ferry_onnx_input(session->model, i)
                         : ferry_onnx_output(session->model, i - session->input_count);
        port->name = port->info->name;
    }
    return FERRY_OK;
}

static words input_names(const session *session) {
    words names = {"none"};
    size_t length = 0;
    for (size_t i = 0; i < session->input_count && length < sizeof names.text; i++) {
        length += (size_t)snprintf(names.text + length, sizeof names.text - length, "%s'%s'",
                                   i ? ", " : "", name_words(session->ports[i].name).text);
    }
    return names;
}

/* Names and paths may both hold '=', so the longest name that fits wins. */
static ferry_status assign_file(session *session, const char *word, ferry_error *error) {
    port *chosen = NULL;
    const char *path = word;
    for (size_t i = 0; i < session->input_count; i++) {
        const char *name = ferry_onnx_input(session->model, i)->name;
        size_t length = strlen(name);
        if (strncmp(word, name, length) == 0 && word[length] == '=' && word + length >= path) {
            chosen = &session->ports[i];
            path = word + length + 1;
        }
    }
    if (!chosen && session->input_count == 1 && (!strchr(word, '=') || access(word, F_OK) == 0)) {
        chosen = &session->ports[0];
    }
    if (!chosen && session->input_count > 1 && !session->shared && !strchr(word, '=')) {
        session->shared = word;
        return FERRY_OK;
    }
    if (!chosen) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "--input %s names no input; use NAME=FILE, where the model has %s", word,
                        input_names(session).text);
    }
    chosen->paths.items[chosen->paths.count++] = path;
    return FERRY_OK;
}

static ferry_status make_room(port *port, ferry_type type, ferry_shape shape, ferry_error *error) {
    port->type = type;
    port->shape = shape;
    port->size = (size_t)ferry_shape_count(&shape) * ferry_type_size(type);
    port->data = malloc(port->size + 1);
    return port->data ? FERRY_OK : fail_memory(error);
}

static ferry_status open_input(session *session, size_t index, const char *path,
                               ferry_error *error) {
    const arguments *given = session->arguments;
    port *input = &session->ports[index];
    if (!path && !session->shared) {
        words name = name_words(input->name);
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "the model needs --input %s=FILE", name.text);
    }
    const char *names[MAX_REPEATS] = {input->name};
    port *sharers[MAX_REPEATS] = {input};
    size_t count = 1;
    for (port *next = input + 1;
         !path && next < session->ports + session->input_count && count < MAX_REPEATS; next++) {
        names[count] = next->name;
        sharers[count] = next;
        count += next->paths.count == 0;
    }
    ferry_array_close(input->file);
    ferry_array_options options =
        FERRY_ARRAY_OPTIONS(.inputs = names, .input_count = count, .columns = given->columns,
                            .drop_columns = given->drop_columns, .header = arguments_header(given),
                            .threads = arguments_placement(given).threads,
                            .like = given->no_preparation
                                        ? NULL
                                        : ferry_onnx_columns(session->model, index));
    PASS_UP(ferry_array_open(path ? path : session->shared, &options, &printing_hooks, &input->file,
                             error));
    for (size_t at = 0; at < count; at++) {
        sharers[at]->array = ferry_array_input(input->file, at);
        if (!sharers[at]->array) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                            "--input %s names no input; use NAME=FILE, where the model has %s",
                            session->shared, input_names(session).text);
        }
    }
    return FERRY_OK;
}

/* As many rows are read in every pass. What there is to say of them is said in the first. */
static ferry_status read_input(session *session, size_t index, int64_t first, int64_t count,
                               ferry_error *error) {
    port *input = &session->ports[index];
    ferry_array *prepared = NULL;
    PASS_UP(ferry_array_prepare(&session->preparation, index, input->array, first, count,
                                input->data ? NULL : &printing_hooks, &prepared, error));
    const ferry_array_info *info = ferry_array_describe(prepared);
    ferry_status status = input->data ? FERRY_OK : make_room(input, info->type, info->shape, error);
    if (status == FERRY_OK) {
        status = ferry_array_read(prepared, input->type, input->data, input->size, error);
    }
    ferry_array_close(prepared);
    return status;
}

/* ---- Running ---- */

static ferry_status build(session *session, const arguments *arguments, ferry_error *error) {
    uint64_t seed = arguments->seed == NOT_GIVEN ? 0 : (uint64_t)arguments->seed;
    session->program = ferry_program_create(seed, &printing_hooks);
    if (!session->program) {
        return fail_memory(error);
    }
    ferry_options options = arguments_placement(arguments);
    PASS_UP(ferry_onnx_expect_pins(session->program, &options, error));
    ferry_entry *entry = ferry_entry_create(session->program, "run");
    for (size_t i = 0; i < session->input_count; i++) {
        const port *input = &session->ports[i];
        if (input->info->decides_shape) {
            session->values[i] = ferry_constant(entry, input->type, input->shape, input->data);
        } else {
            session->values[i] = ferry_input(entry, input->name, input->type, input->shape);
            session->feeds[session->feed_count++] =
                (ferry_feed){input->name, input->data, input->size};
        }
    }
    /* Each node does what the file says, as in any other runtime. */
    ferry_value *results = session->values + session->input_count;
    ferry_onnx_apply(session->model, entry, FERRY_ONNX_AS_WRITTEN, session->values,
                     session->input_count, NULL, results, session->output_count);
    for (size_t i = 0; i < session->output_count; i++) {
        port *output = &session->ports[session->input_count + i];
        (void)snprintf(output->number, sizeof output->number, "%zu", i);
        ferry_output(results[i], output->number);
    }
    PASS_UP(ferry_program_status(session->program, error));
    for (size_t i = 0; i < session->output_count; i++) {
        port *output = &session->ports[session->input_count + i];
        PASS_UP(make_room(output, ferry_type_of(results[i]), ferry_shape_of(results[i]), error));
        session->fetches[i] = (ferry_fetch){output->number, output->data, output->size};
    }
    return FERRY_OK;
}

static ferry_status make_folder(const char *folder, ferry_error *error) {
    char path[PATH_MAX];
    size_t length = (size_t)snprintf(path, sizeof path, "%s/", folder);
    int code = length < sizeof path ? 0 : ENAMETOOLONG;
    for (size_t i = 1; code == 0 && i < length; i++) {
        if (path[i] == '/') {
            path[i] = '\0';
            code = mkdir(path, 0777) == 0 || errno == EEXIST ? 0 : errno;
            path[i] = '/';
        }
    }
    if (code != 0) {
        return COMPLAIN(error, FERRY_ERROR_FILE, "%s: cannot make the folder: %s", folder,
                        strerror(code));
    }
    return FERRY_OK;
}

static ferry_status compile(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    PASS_UP(build(session, given, error));
    const port *input = session->ports;
    const port *output = input + session->input_count;
    session->classifies =
        session->input_count > 0 && input->shape.rank > 0 &&
        (ferry_onnx_class(session->model, 0) || ferry_array_describe(input->array)->images) &&
        holds_scores(session->model, output->type, &output->shape, input->shape.dims[0]);
    if (!session->classifies && !given->output_directory) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT,
                        "run needs --output-dir, since there are no classes to print");
    }
    ferry_options options = arguments_placement(given);
    PASS_UP(ferry_compile(session->program, &options, &session->executor, error));
    return given->output_directory ? make_folder(given->output_directory, error) : FERRY_OK;
}

/* Each pass puts its outputs after those of the passes before. */
static ferry_status extend_outputs(session *session, ferry_error *error) {
    for (size_t i = 0; i < session->output_count; i++) {
        port *output = &session->ports[session->input_count + i];
        char *data = realloc(output->data, (session->passes + 1) * output->size + 1);
        if (!data) {
            return fail_memory(error);
        }
        output->data = data;
        session->fetches[i].data = data + session->passes * output->size;
    }
    return FERRY_OK;
}

/* `file` is the one image that the inputs hold, or NULL. */
static ferry_status run_pass(session *session, const char *file, ferry_error *error) {
    PASS_UP(session->executor ? FERRY_OK : compile(session, error));
    PASS_UP(session->arguments->output_directory ? extend_outputs(session, error) : FERRY_OK);
    PASS_UP(ferry_run(session->executor, "run", session->feeds, session->feed_count,
                      session->fetches, session->output_count, error));
    session->passes++;
    const port *output = &session->ports[session->input_count];
    if (session->classifies) {
        session->predictions = predictions_add(session->predictions, session->model, output->type,
                                               &output->shape, session->fetches->data, file);
    }
    return session->predictions ? FERRY_OK : fail_memory(error);
}

/* One at a time, so that a folder of any size needs the memory of one image. */
static ferry_status run_images(session *session, ferry_error *error) {
    const port *input = session->ports;
    for (size_t index = 0; index < input->paths.count; index++) {
        PASS_UP(index ? open_input(session, 0, input->paths.items[index], error) : FERRY_OK);
        const ferry_array_info *info = ferry_array_describe(input->array);
        if (!info->images) {
            return COMPLAIN(error, FERRY_ERROR_FILE, "%s is not an image", info->name);
        }
        for (int64_t row = 0; row < info->shape.dims[0]; row++) {
            char file[PATH_MAX];
            PASS_UP(ferry_array_file(input->array, row, file, sizeof file, error));
            PASS_UP(read_input(session, 0, row, 1, error));
            PASS_UP(run_pass(session, file, error));
        }
    }
    return FERRY_OK;
}

static ferry_status run_inputs(session *session, ferry_error *error) {
    bool is_needed = !session->shared;
    for (size_t i = 0; i < session->input_count; i++) {
        is_needed |= session->ports[i].paths.count == 0;
    }
    if (!is_needed) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--input %s names no input, and none is left",
                        session->shared);
    }
    for (size_t i = 0; i < session->input_count; i++) {
        port *input = &session->ports[i];
        PASS_UP(input->array ? FERRY_OK : open_input(session, i, input->paths.items[0], error));
        if (session->input_count == 1 && ferry_array_describe(input->array)->images) {
            return run_images(session, error);
        }
        if (input->paths.count > 1) {
            return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "input '%s' is given twice",
                            name_words(input->name).text);
        }
        PASS_UP(read_input(session, i, 0, -1, error));
    }
    return run_pass(session, NULL, error);
}

/* ---- Results ---- */

static ferry_status write_output(const session *session, const port *output, json_t *list,
                                 ferry_error *error) {
    char path[PATH_MAX + sizeof output->number + sizeof "/.npy"];
    (void)snprintf(path, sizeof path, "%s/%s.npy", session->arguments->output_directory,
                   output->number);
    ferry_shape shape = output->shape;
    if (session->passes > 1) {
        shape = shape.rank ? shape : FERRY_SHAPE(1);
        shape.dims[0] *= (int64_t)session->passes;
    }
    PASS_UP(ferry_write_npy(path, output->type, shape, output->data, error));
    if (!session->arguments->json) {
        print("%s  %s  %s %s\n", path, name_words(output->name).text, ferry_type_name(output->type),
              shape_words(&shape).text);
        return FERRY_OK;
    }
    json_t *item =
        json_pack("{so so ss so}", "name", json_name(output->name), "file", json_name(path), "type",
                  ferry_type_name(output->type), "shape", json_shape(&shape));
    return json_array_append_new(list, item) == 0 ? FERRY_OK : fail_memory(error);
}

static ferry_status report(const session *session, ferry_error *error) {
    json_t *list = json_array();
    ferry_status status = list ? FERRY_OK : fail_memory(error);
    size_t written = session->arguments->output_directory ? session->output_count : 0;
    for (size_t i = 0; status == FERRY_OK && i < written; i++) {
        status = write_output(session, &session->ports[session->input_count + i], list, error);
    }
    if (status == FERRY_OK && session->arguments->json) {
        status =
            print_json(json_pack("{sO so sO}", "outputs", list, "classes",
                                 json_classes(session->model), "predictions", session->predictions),
                       error);
    } else if (status == FERRY_OK) {
        predictions_print(session->predictions);
    }
    json_decref(list);
    return status;
}

static ferry_status run(session *session, const arguments *arguments, ferry_error *error) {
    if (arguments->output_directory && !*arguments->output_directory) {
        return COMPLAIN(error, FERRY_ERROR_ARGUMENT, "--output-dir is empty");
    }
    if (is_language_model(arguments->model)) {
        return COMPLAIN(
            error, FERRY_ERROR_ARGUMENT,
            "run takes an ONNX file, and %s is not one; to score a language model, give train "
            "--steps 0 and --test-data",
            arguments->model);
    }
    PASS_UP(ferry_onnx_load(arguments->model,
                            &FERRY_ONNX_OPTIONS(.freeze = "*", .plugins = arguments->plugins.items,
                                                .plugin_count = arguments->plugins.count),
                            &printing_hooks, &session->model, error));
    session->preparation = FERRY_TRAINING(.onnx = session->model);
    PASS_UP(preparation_parse(arguments, &session->numbers, &session->preparation, error));
    PASS_UP(list_ports(session, error));
    for (size_t i = 0; i < arguments->inputs.count; i++) {
        PASS_UP(assign_file(session, arguments->inputs.items[i], error));
    }
    PASS_UP(run_inputs(session, error));
    PASS_UP(ferry_wait(session->executor, error));
    return report(session, error);
}

int command_run(const arguments *arguments) {
    session session = {arguments, .predictions = json_array()};
    ferry_error error = {FERRY_OK, ""};
    ferry_status status = run(&session, arguments, &error);
    ferry_executor_destroy(session.executor);
    ferry_program_destroy(session.program);
    ferry_onnx_destroy(session.model);
    for (size_t i = 0; session.ports && i < session.input_count + session.output_count; i++) {
        ferry_array_close(session.ports[i].file);
        free(session.ports[i].data);
    }
    json_decref(session.predictions);
    free(session.ports);
    free(session.values);
    free(session.feeds);
    free(session.fetches);
    return conclude(status, &error);
}
